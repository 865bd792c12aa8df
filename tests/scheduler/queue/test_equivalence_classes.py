"""Pods with one signature wait as one class: few attempts, and none that fits is left waiting."""

import math
import random

import pytest

from dra import DevicePolicy
from dra.api import kinds
from dra.api.convert import decode_object
from dra.scheduler.config import QueueConfig, SchedulerConfig
from dra.scheduler.framework import ClusterEvent, Code, Plugin, Status
from dra.scheduler.live.foreign.pods import FOREIGN
from dra.scheduler.live.foreign.profile import foreign_profile
from dra.scheduler.offline import simulation
from dra.scheduler.profiles import build_profiles
from dra.scheduler.queue.queue import Queue
from dra.scheduler.snapshot.changes import ANY
from dra.scheduler.snapshot.node_numbers import NodeNumbers
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.support import (
    GPU,
    carry_out,
    claim,
    decision_of,
    gpus,
    model,
    node,
    pod,
)
from tests.support.seeds import seeds


class Stage:
    """The scheduler's loop, in which every write lands at once and no timer ever fires."""

    def __init__(self, *plugins, nodes=3, cpu=8, devices=4, policies=()):
        names = [f"n{number}" for number in range(nodes)]
        self.snapshot = Snapshot(
            [
                model("DeviceClass", "gpu"),
                *(node(name, {"name": name}, cpu) for name in names),
                *(gpus(name, devices) for name in names),
            ]
        )
        profiles = build_profiles(
            SchedulerConfig(), self.snapshot, plugins=plugins, policies=policies
        )
        self.profile = profiles["dra-scheduler"]
        self.profiles = profiles | {FOREIGN: foreign_profile(FOREIGN, self.profile, False, 5)}
        self.queue = Queue(self.profiles, QueueConfig(), lambda: 0, lambda *_: None, lambda: None)
        self.snapshot.listen(self.queue.notify)
        self.bound = []

    def add(self, name, count=1, **spec):
        self.create(name, count, **spec)
        return self.run()

    def create(self, name, count=1, **spec):
        if count and f"ns/{name}" not in self.snapshot.claims.current:
            self.snapshot.put(claim(name, count))
        self.snapshot.put(new := pod(name, claims=[name] * bool(count), **spec))
        self.queue.put(new, FOREIGN if "schedulerName" in spec else "")

    def delete(self, name):
        self.queue.remove(f"ns/{name}")
        self.snapshot.store(kinds.POD, f"ns/{name}", None)
        self.snapshot.store(kinds.CLAIM, f"ns/{name}", None)

    def run(self, most=math.inf):
        """The number of attempts."""
        attempts = 0
        while attempts < most and (queued := self.queue.pop()):
            attempts += 1
            if not (plan := self.queue.plan(queued, 0)):
                continue
            [decision] = plan.decisions
            if decision.node:
                carry_out(self.profiles[queued.profile], decision)
                self.queue.remove(queued.pod.key)
                self.bound.append(queued.pod.name)
            else:
                self.queue.failed(queued, decision.code, decision.rejected_by, decision.retry_after)
                self.make_room(decision)
        return attempts

    def make_room(self, decision):
        for victim in decision.room.victims if decision.room else ():
            self.delete(victim.name)


@pytest.mark.parametrize("cpu", [lambda n: 2, lambda n: f"{1000 + n}m"], ids=["same", "different"])
def test_a_freed_device_goes_to_the_first_of_a_class_and_wakes_one_more(cpu):
    stage = Stage()
    for number in range(60):
        stage.add(f"p{number}", cpu=cpu(number))
    stage.delete("p0")
    assert (stage.run(), stage.bound[12:]) == (2, ["p12"])
    for name in ("p1", "p5", "p9"):
        stage.delete(name)
    assert (stage.run(), stage.bound[13:]) == (4, ["p13", "p14", "p15"])


def test_pods_that_could_preempt_and_pods_without_claims_form_classes_too():
    stage = Stage(nodes=1)
    for name, priority in [("low", 0), ("high", 9), ("higher", 10)]:
        stage.add(name, cpu=2, priority=priority)
    for number in range(20):
        stage.add(f"wide{number}", 4, priority=5)
        stage.add(f"plain{number}", 0, cpu=4)
    stage.delete("high")
    assert (stage.run(), stage.bound[3:]) == (3, ["plain0"])


def test_a_pod_that_another_plugin_refuses_holds_up_nobody():
    class Picky(Plugin):
        def filter(self, state, pod, node):
            return Status.unschedulable("not this one") if pod.name == "refused" else None

    stage = Stage(Picky(), nodes=1, devices=1)
    for name in ("running", "refused", "welcome"):
        stage.add(name)
    stage.delete("running")
    stage.run()
    assert stage.bound == ["running", "welcome"]


@pytest.mark.parametrize("count", [0, 1])
def test_pods_that_another_plugin_refuses_join_no_class(count):
    refused = {"first", "second"}

    class Picky(Plugin):
        def events(self):
            return [ClusterEvent(kinds.NAMESPACE, ANY)]

        def filter(self, state, pod, node):
            return Status.unschedulable("not this one") if pod.name in refused else None

    stage = Stage(Picky(), nodes=1)
    for name in ("first", "second"):
        stage.add(name, count)
    refused.remove("second")
    stage.snapshot.put(model("Namespace", "ns"))
    stage.run()
    assert stage.bound == ["second"]


def test_a_pod_with_a_shared_claim_joins_no_class():
    """The device is held for its partner's claim, so only the pod that shares that can have it."""
    stage = Stage(nodes=1, devices=1)
    stage.add("running")
    stage.add("first")
    stage.snapshot.put(pod("partner", claims=["sharing"], status={"nominatedNodeName": "n0"}))
    stage.add("sharing")
    stage.delete("running")
    stage.run()
    assert stage.bound == ["running", "sharing"]


@pytest.mark.parametrize(
    "unlike", [{"labels": {"app": "b"}}, {"labels": {"app": "a"}, "namespace": "other"}]
)
def test_pods_that_a_rule_between_pods_tells_apart_are_not_alike(unlike):
    stage, shy = Stage(nodes=1), shapes.apart(shapes.term("a", "name"))
    stage.add("guard", 0, **shy)
    stage.add("running", 0, cpu=8)
    stage.add("barred", 0, cpu=1, metadata={"labels": {"app": "a"}}, **shy)
    stage.add("welcome", 0, cpu=1, metadata=unlike, **shy)
    stage.delete("running")
    stage.run()
    assert stage.bound[2:] == ["welcome"]


def test_pods_that_may_go_to_other_nodes_are_not_alike():
    stage, tolerant = Stage(nodes=0), {"tolerations": [{"key": "reserved", "operator": "Exists"}]}
    tainted = node("tainted", taints=[{"key": "reserved", "effect": "NoSchedule"}])
    for each in (tainted, gpus("tainted", 1), node("off", unschedulable=True), gpus("off", 1)):
        stage.snapshot.put(each)
    stage.add("running", **tolerant)
    stage.add("barred")
    stage.add("welcome", **tolerant)
    stage.delete("running")
    stage.run()
    assert stage.bound == ["running", "welcome"]


def test_pods_that_could_preempt_are_not_alike_for_their_devices_alone():
    stage = Stage(nodes=1, devices=1)
    stage.add("low")
    stage.add("high", 0, cpu=8, priority=9)
    stage.add("huge", cpu=9, priority=5)
    stage.add("small", cpu=1, priority=5)
    stage.delete("high")
    stage.run()
    assert stage.bound[2:] == ["small"]


def test_pods_that_a_policy_refuses_are_not_alike():
    class Favouring(DevicePolicy):
        driver = GPU

        def choose(self, request, free):
            if request.claim.name == "favourite" and len(free) > 1:
                yield free[:1]

    stage = Stage(nodes=1, devices=1, policies=[Favouring()])
    stage.add("refused")
    stage.add("favourite")
    stage.snapshot.put(gpus("n0", 2))
    stage.run()
    assert stage.bound == ["favourite"]


def test_pods_with_a_volume_of_their_own_are_not_alike():
    stage = Stage(nodes=1)
    stage.snapshot.put(decode_object(shapes.storage_class("local")))
    for name in ("first", "second"):
        owner = {"uid": f"Pod-{name}", "controller": True}
        metadata = {"namespace": "ns", "ownerReferences": [owner]}
        stage.snapshot.put(decode_object(shapes.claim(f"{name}-v0", "local", 1, metadata)))
        stage.add(name, 0, **shapes.mounting({"ephemeral": {}}))
    promised = shapes.volume("disk", "local", claimRef={"namespace": "ns", "name": "second-v0"})
    stage.snapshot.put(decode_object(promised))
    stage.run()
    assert stage.bound == ["second"]


@pytest.mark.parametrize(("priority", "attempts"), [(0, 1), (5, 0)])
def test_a_shared_claim_that_is_left_to_a_lesser_pod_wakes_a_preemptor(priority, attempts):
    stage = Stage(nodes=1, devices=1)
    stage.add("high", priority=9)
    stage.add("waiting", priority=5)
    stage.snapshot.put(joiner := pod("joiner", claims=["high"], priority=priority))
    carry_out(stage.profile, decision_of(stage.profile, joiner, 0))
    simulation.delete(stage.snapshot, stage.snapshot.pods["Pod-high"].pod)
    assert stage.run() == attempts
    assert ("Pod-joiner" in stage.snapshot.pods) == (not attempts)


def lose_claim(stage):
    stage.snapshot.store(kinds.CLAIM, "ns/first", None)


def fail_after_the_cycle(stage):
    stage.snapshot.put(gpus("elsewhere", 1))
    queued = stage.queue.pop()
    stage.queue.plan(queued, 0)
    stage.queue.failed(queued, Code.ERROR, (), None)


@pytest.mark.parametrize(
    "mishap",
    [lose_claim, fail_after_the_cycle, lambda stage: stage.delete("first")],
    ids=["gated", "failed", "deleted"],
)
def test_the_next_takes_over_from_a_representative_that_cannot_be_woken(mishap):
    stage = Stage(nodes=1, devices=1)
    for name in ("running", "first", "second"):
        stage.add(name)
    mishap(stage)
    stage.run()
    stage.delete("running")
    stage.run()
    assert stage.bound == ["running", "second"]


def test_a_pod_that_someone_else_nominates_leaves_its_class():
    stage = Stage(nodes=1, devices=1)
    for name in ("running", "first", "nominee"):
        stage.add(name)
    nominee = pod("nominee", claims=["nominee"], status={"nominatedNodeName": "n0"})
    stage.snapshot.put(nominee)
    stage.queue.put(nominee)
    stage.delete("running")
    stage.run()
    assert stage.bound == ["running", "nominee"]


@pytest.mark.parametrize(
    "barred",
    [
        node("spare", {"pool": "ours"}, unschedulable=True),
        node("spare", {"pool": "ours"}, taints=[{"key": "reserved", "effect": "NoSchedule"}]),
        node("spare", {"pool": "theirs"}),
    ],
    ids=["cordoned", "tainted", "not selected"],
)
def test_free_devices_on_a_node_that_they_cannot_use_do_not_split_the_class(barred):
    stage = Stage(nodes=1, devices=1)
    for each in (node("n0", {"pool": "ours"}), barred, gpus("spare", 2)):
        stage.snapshot.put(each)
    for number in range(30):
        stage.add(f"p{number}", cpu=f"{100 + number}m", nodeSelector={"pool": "ours"})
    stage.delete("p0")
    assert (stage.run(), stage.bound[1:]) == (2, ["p1"])
    stage.snapshot.put(node("spare", {"pool": "ours"}))
    assert (stage.run(), stage.bound[2:]) == (3, ["p2", "p3"])


def test_a_small_class_stays_small_however_many_other_pods_wait():
    stage = Stage(nodes=1, devices=1)
    stage.add("running")
    for number in range(100):
        stage.queue.put(gated := pod(f"gated{number}", schedulingGates=[{"name": "wait"}]))
        stage.snapshot.put(gated)
    for name in ("first", "second", "restless"):
        stage.add(name)
    for number in range(200):
        stage.queue.put(
            pod("restless", claims=["restless"], metadata={"labels": {"n": f"{number}"}})
        )
        stage.run()
    assert len(stage.queue.pods["ns/first"].represents.others.items) < 100


@pytest.mark.parametrize("seed", seeds(5, 25))
def test_no_pod_that_fits_or_could_preempt_is_left_waiting(seed):
    stage, chance = Stage(), random.Random(seed)
    apart = {"topologyKey": "name", "labelSelector": {"matchLabels": {"team": "a"}}}
    shy = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    rules = [{}, {}, {}, {"nodeSelector": {"name": "n0"}}, {"affinity": shy}]
    for number in range(70):
        names = [info.pod.name for info in stage.snapshot.pods.values()]
        if number > 25 and chance.random() < 0.5:
            for name in chance.sample(names, min(len(names), chance.randint(1, 2))):
                stage.delete(name)
            stage.run()
        else:
            stage.add(
                f"p{number}",
                chance.choice([0, 1, 2, 2]),
                cpu=chance.choice([1, 3]),
                priority=chance.choice([0, 0, 0, seed % 2]),
                metadata={"labels": {"team": chance.choice("ab")}},
                **chance.choice(rules),
            )
        for queued in stage.queue.pods.values():
            decision = decision_of(stage.profile, queued.pod, 0)
            assert not (decision.node or decision.room), queued.pod.name


def test_levels_compare_like_numbers():
    chance, levels = random.Random(0), NodeNumbers()
    numbers = [chance.randrange(40) for _ in range(50)]
    for position, number in enumerate(numbers):
        for each in (99, 99, number):
            levels.flip(1 << position, each)
    for amount in range(140):
        nodes = chance.getrandbits(50)
        less = sum(1 << position for position, number in enumerate(numbers) if number < amount)
        assert levels.below(amount, nodes) == less & nodes


def test_pods_without_labels_form_a_class_when_a_rule_reads_labels():
    spread = [{"topologyKey": "name", "labelSelector": {}}]
    stage = Stage(nodes=1, devices=1)
    for name in "abc":
        stage.add(name, topologySpreadConstraints=spread)
    stage.delete("a")
    stage.run()
    assert stage.bound == ["a", "b"]
