"""A pod that could now preempt, or whose nomination may have lapsed, is tried again at once."""

import pytest

from tests.scheduler.plugins.preemption.scenes import Scene
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.plugins.rules.bench import Bench, gone
from tests.scheduler.plugins.rules.shapes import DRIVER, ZONE, mounting, node, pod, term
from tests.support.device_bench import gpus, holding
from tests.support.random_devices import api_object

WEB = {"app": "web"}
N, M = (
    node("n", {ZONE: "a"}, allocatable={"cpu": 4}),
    node("m", {ZONE: "a"}, allocatable={"cpu": 1}),
)
LEAVING = {"deletionTimestamp": "2020-01-01T00:00:00Z"}


def needing(cpu, priority):
    return {"containers": [shapes.container(requests={"cpu": cpu})], "priority": priority}


HOG = pod("hog", "n", **needing(4, 1))
FOE = pod("foe", "m", WEB, priority=1)
ATTACHED = shapes.attachment("d", "n")

# Node n is refused for CPU, which an eviction would cure. What else is there, the spec that hides
# a second obstacle behind that, and the change that removes it.
HIDDEN = {
    "affinity": ([], shapes.near(term("db", ZONE)), pod("db", "m", {"app": "db"}, priority=1)),
    "anti-affinity": ([FOE], shapes.apart(term("web", ZONE)), gone(FOE)),
    "spread": ([FOE], shapes.spread("web", ZONE, minDomains=2), pod("foe", "m", priority=1)),
    "attachment": (
        [*shapes.bound("c"), *shapes.bound("d"), shapes.csi_node("n", {DRIVER: 1}), ATTACHED],
        mounting("c"),
        gone(ATTACHED),
    ),
}


@pytest.mark.parametrize(("objects", "spec", "change"), HIDDEN.values(), ids=HIDDEN)
def test_the_rule_that_kept_a_pod_from_preempting_wakes_it(objects, spec, change):
    bench = Bench(HOG, *objects, nodes=[N, M])
    urgent = pod(labels=WEB, **spec, **needing(4, 9))
    decision = bench.decide(urgent)
    assert not (decision.node or decision.room)
    bench.park(decision)
    bench.apply(pod("bystander", "m", priority=1))
    assert bench.parked(decision.pod)
    bench.apply(change)
    assert not bench.parked(decision.pod)
    assert [victim.name for victim in bench.decide(urgent).room.victims] == ["hog"]


def test_a_peer_that_begins_to_terminate_lets_a_pod_preempt():
    bench = Bench(pod("low", "n", **needing(2, 1)), pod("peer", "n", **needing(2, 9)), nodes=[N])
    bench.park(decision := bench.decide(urgent := pod(**needing(4, 9))))
    bench.apply(pod("peer", "n", metadata=LEAVING, **needing(2, 9)))
    assert not bench.parked(decision.pod)
    assert [victim.name for victim in bench.decide(urgent).room.victims] == ["low"]


def test_a_pod_is_woken_when_a_hold_moves_off_the_claim_that_it_wants_to_join():
    scene = Scene()
    scene.node("n", gpus(2))
    scene.held("shared", "n", [0], ["gone"])
    other = scene.holder("other", 9, "n", 1)
    scene.wanting("urgent", 9, 1, status={"nominatedNodeName": "n"})
    joiner = scene.pod("joiner", 1, claims=["shared"], schedulerName="dra-scheduler")
    bench = Bench(*scene.objects, nodes=[])
    bench.park(decision := bench.decide(joiner))
    assert not decision.node
    bench.apply(other | {"metadata": other["metadata"] | LEAVING})
    assert not bench.parked(decision.pod)
    assert bench.decide(joiner).node == "n"


def test_a_nominee_sleeps_on_while_its_victim_begins_to_terminate():
    scene = Scene()
    scene.node("n", gpus(1))
    victim = scene.holder("victim", 1, "n", 0)
    status = {"nominatedNodeName": "n"}
    urgent = scene.wanting("urgent", 9, 1, status=status, schedulerName="dra-scheduler")
    bench = Bench(*scene.objects, nodes=[])
    bench.park(decision := bench.decide(urgent))
    bench.apply(victim | {"metadata": victim["metadata"] | LEAVING})
    assert bench.parked(decision.pod)


SPOILERS = {
    "intruder": pod("intruder", "n", **needing(2, 20)),
    "neighbour": pod("hermit", "m", priority=20, **shapes.apart(term("web", ZONE))),
    "node gone": gone(N),
}


@pytest.mark.parametrize("change", SPOILERS.values(), ids=SPOILERS)
def test_a_nominee_whose_room_is_lost_preempts_elsewhere(change):
    leaving = pod("leaving", "n", metadata=LEAVING, **needing(2, 1))
    other = [node("o", allocatable={"cpu": 4}), pod("low", "o", **needing(4, 1))]
    bench = Bench(leaving, *other, nodes=[N, M])
    urgent = pod(labels=WEB, **needing(4, 9)) | {"status": {"nominatedNodeName": "n"}}
    decision = bench.decide(urgent)
    assert (decision.room.nominated_node, decision.room.victims) == ("n", ())
    bench.park(decision)
    bench.apply(pod("bystander", "m", priority=1))
    assert bench.parked(decision.pod)
    bench.apply(change)
    assert not bench.parked(decision.pod)
    assert bench.decide(urgent).room.nominated_node == "o"


TAINT = {"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "k", "effect": "NoSchedule"}}
SHIFTS = {
    "allocation": holding("by-hand", "n", "gpu-0"),
    "taint rule": api_object("DeviceTaintRule", "rule", TAINT),
}


@pytest.mark.parametrize("change", SHIFTS.values(), ids=SHIFTS)
def test_a_nominee_is_woken_when_another_hold_moves_onto_its_device(change):
    scene, status = Scene(), {"nominatedNodeName": "n"}
    scene.node("n", gpus(2))
    scene.holder("victim", 1, "n", 1, metadata=LEAVING)
    scene.wanting("first", 9, 1, status=status)
    second = scene.wanting("second", 5, 1, status=status, schedulerName="dra-scheduler")
    bench = Bench(*scene.objects, nodes=[])
    bench.park(decision := bench.decide(second))
    assert decision.nominated_node == "n"
    bench.apply(holding("elsewhere", "m", "gpu-0"))
    assert bench.parked(decision.pod)
    bench.apply(change)
    assert not bench.parked(decision.pod)
    assert bench.decide(second).nominated_node == ""
