"""Alike nominees wait in one line for other nodes, and each for itself for its own."""

import pytest

from dra.api import kinds
from dra.api.convert import decode_object
from dra.scheduler.offline import simulation
from dra.scheduler.queue.queue import Place
from dra.scheduler.snapshot.placement import on_node
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.queue.test_equivalence_classes import Stage
from tests.scheduler.support import GPU, begin, claim, gpus, model, node, pod


class SlowStage(Stage):
    """Victims stay until the test ends them."""

    def __init__(self, nodes, **more):
        super().__init__(nodes=nodes, devices=1, **more)
        for number in range(nodes):
            self.add(f"low{number}", cpu=8, nodeSelector={"name": f"n{number}"})
        self.bound.clear()

    def make_room(self, decision):
        begin(self.profile, decision)

    def end(self, name):
        simulation.delete(self.snapshot, self.snapshot.pods[f"Pod-{name}"].pod)
        return self.run()

    def nominee_of(self, node_name):
        nominees = self.snapshot.nominees.values()
        return next(each.pod.name for each in nominees if each.nominated_node == node_name)


def besieged(nodes, count=1, **spec):
    stage = SlowStage(nodes)
    for number in range(nodes):
        stage.add(f"urgent{number}", count, cpu=1 if count else 8, priority=9, **spec)
    assert len(stage.snapshot.nominees) == nodes
    return stage


@pytest.mark.parametrize("count", [0, 1], ids=["for CPU", "for devices"])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_victim_that_ends_costs_a_few_attempts_however_many_nominees_wait(count, order):
    stage = besieged(20, count)
    for number in order(range(20)):
        nominee = stage.nominee_of(f"n{number}")
        assert stage.end(f"low{number}") <= 3
        assert stage.bound[-1] == nominee


def test_nominees_take_a_node_that_opens_before_a_lesser_pod_can():
    stage = besieged(4)
    stage.add("lesser", cpu=1)
    for each in (gpus("spare", 3), node("spare", cpu=8)):
        stage.snapshot.put(each)
    stage.snapshot.put(pod("peer", 8, priority=9, nodeName="spare"))
    stage.run()
    assert not stage.bound
    stage.end("peer")
    assert stage.bound == ["urgent0", "urgent1", "urgent2"]


def test_a_first_that_is_busy_evicting_does_not_cost_its_line_an_opening(monkeypatch):
    stage = besieged(3)
    for name, occupant in (("spare", pod("peer", 8, priority=9)), ("next", pod("low", 8))):
        stage.snapshot.put(gpus(name, 1))
        stage.snapshot.put(node(name, cpu=8))
        stage.snapshot.put(on_node(occupant, name))
    stage.add("lesser", cpu=1)
    first = stage.queue.pods["ns/urgent0"]
    assert first.represents

    # It loses its node, and its evictions on the next one take their time.
    failed = stage.queue.failed
    monkeypatch.setattr(stage.queue, "failed", lambda e, *how: e is first or failed(e, *how))
    stage.snapshot.store(kinds.NODE, first.own_node, None)
    stage.run()
    assert (first.place, first.own_node) == (Place.IN_FLIGHT, "next")

    stage.end("peer")
    assert stage.bound == ["urgent1"]


def test_the_write_of_its_own_nomination_does_not_wake_a_nominee():
    stage = besieged(2)
    for info in list(stage.snapshot.nominees.values()):
        status = info.pod.status.replace(nominated_node_name=info.nominated_node)
        stage.queue.put(info.pod.replace(status=status))
    assert stage.run() == 0


def nominate_a_stranger(stage):
    status = {"nominatedNodeName": "n1"}
    stage.snapshot.put(pod("stranger", 8, priority=9, status=status, schedulerName="other"))


def let_a_neighbour_ask_for_more(stage):
    stage.snapshot.store(kinds.CLAIM, "ns/neighbour", None)
    stage.snapshot.put(claim("neighbour", 2, {"uid": "again"}))


@pytest.mark.parametrize("spoil", [nominate_a_stranger, let_a_neighbour_ask_for_more])
def test_a_nominee_whose_room_another_nominee_comes_to_hold_preempts_elsewhere(spoil):
    stage = SlowStage(2)
    stage.snapshot.put(gpus("n1", 2))
    stage.snapshot.put(claim("neighbour"))
    status = {"nominatedNodeName": "n1"}
    stage.snapshot.put(pod("neighbour", 1, ["neighbour"], status=status, priority=9))
    stage.snapshot.mark_evicted(stage.snapshot.pods["Pod-low1"].pod)
    stage.add("urgent", cpu=1, priority=9)
    assert stage.snapshot.pods["Pod-urgent"].nominated_node == "n1"
    spoil(stage)
    stage.run()
    assert stage.nominee_of("n0") == "urgent"


def network_attached(stage):
    pool = {"name": "fabric", "resourceSliceCount": 1}
    spec = {"driver": GPU + "2", "allNodes": True, "pool": pool, "devices": [{"name": "port"}]}
    stage.snapshot.put(model("ResourceSlice", "fabric", spec=spec))


def one_pool_on_two_nodes(stage):
    for name in ("a", "b"):
        pool = {"name": "rack", "resourceSliceCount": 2}
        spec = {"driver": GPU, "nodeName": name, "pool": pool, "devices": [{"name": name}]}
        stage.snapshot.put(model("ResourceSlice", name, spec=spec))


def exclusive_volume(stage):
    for raw in shapes.bound("c", "ns", "ReadWriteOncePod"):
        stage.snapshot.put(decode_object(raw))
    return shapes.mounting("c")


@pytest.mark.parametrize(
    "tie",
    [
        network_attached,
        one_pool_on_two_nodes,
        exclusive_volume,
        lambda stage: shapes.apart(shapes.term("other", "name")),
        lambda stage: shapes.spread("other", "name"),
    ],
    ids=["network", "counters", "volume", "anti-affinity", "spread"],
)
def test_a_nominee_whose_node_may_depend_on_another_stands_in_no_line(tie):
    stage = SlowStage(2)
    spec = tie(stage) or {}
    for name in ("first", "second"):
        stage.add(name, cpu=1, priority=9, **spec)
    assert len(stage.snapshot.nominees) == 2
    assert not any(entry.is_represented for entry in stage.queue.pods.values())


def test_a_line_forms_again_once_no_pool_spans_nodes():
    stage = SlowStage(2)
    one_pool_on_two_nodes(stage)
    assert stage.snapshot.devices.pools_span_nodes()
    for name in ("a", "b"):
        stage.snapshot.store(kinds.SLICE, name, None)
    for name in ("first", "second"):
        stage.add(name, cpu=1, priority=9)
    assert stage.queue.pods["ns/second"].is_represented
