"""The lower bounds save trials, and never change what the victims cost."""

import random
from collections import Counter
from contextlib import contextmanager
from itertools import combinations

import pytest

from dra.api import kinds
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework.eviction import EvictByPriority
from dra.scheduler.offline import simulation
from dra.scheduler.plugins.dynamic_resources import nominee_holds
from dra.scheduler.plugins.dynamic_resources.fit import ClaimFit
from dra.scheduler.plugins.preemption.costs import EvictionCosts
from dra.scheduler.plugins.preemption.lower_bounds import LowerBounds
from dra.scheduler.profiles import build_profiles
from dra.scheduler.snapshot.slots import Slots
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.preemption.scenes import Counting, Scene, reserved, uid
from tests.scheduler.support import begin, carry_out, decision_of
from tests.support.device_bench import (
    NOW,
    claim,
    counter_set,
    exact,
    gpus,
    holding,
    model,
    node_slice,
    partition,
    shared,
)

# A card of two halves, which is also offered whole.
CARD = [
    partition("whole", "card", low=1, high=1),
    partition("low", "card", low=1),
    partition("high", "card", high=1),
]
URGENT = 6


class World:
    """Full nodes, and urgent pods that come one after another while the earlier victims go."""

    def __init__(self, seed):
        self.random = rand = random.Random(seed)
        self.scene = Scene()
        for node in "abcd":
            self._node(node)
        for app in "ab":
            self.scene.budget(app, {"app": app}, rand.choice([0, 0, 1, 2]))
        for number in range(URGENT):
            self._urgent(f"u{number}")
        self.snapshot, self.profile = self.scene.profile()

    def _node(self, node):
        rand = self.random
        if rand.random() < 0.25:
            cards = [counter_set("card", low=1, high=1)]
            self.scene.node(node, CARD, cpu=12, sharedCounters=cards)
            shares = rand.choice([[["whole"]], [["low"], ["high"]], [["low"]]])
        else:
            self.scene.node(node, gpus(6), cpu=12)
            shares = [[] for _ in range(4)]
            for number in rand.sample(range(6), rand.choice([5, 6, 6])):
                rand.choice(shares).append(f"gpu-{number}")
        for number, devices in enumerate(shares):
            name = f"{node}{number}"
            users = [name, f"{name}-too"][: 1 + (rand.random() < 0.15)]
            if devices:
                self.scene.add(reserved(holding(name, node, *devices), users))
            for user in users:
                metadata = {"labels": {"app": rand.choice("abccc")}}
                status = {"startTime": f"2026-01-{rand.randint(10, 28)}T00:00:00Z"}
                priority, claims = rand.choice([1, 1, 1, 2, 2, 3, 7]), [name] if devices else []
                self.scene.pod(user, priority, node, claims, rand.randint(1, 3), metadata, status)

    def _urgent(self, name):
        rand = self.random
        requests = rand.choice(
            [
                {},
                {"gpu": rand.randint(1, 4)},
                {"gpu": rand.randint(2, 3), "match": "numa"},
                {"one": 1, "two": 2},
                {"gpu": [exact(4), exact(2)]},
            ]
        )
        claims = [self.scene.add(claim(name, **requests))["metadata"]["name"]] if requests else []
        cpu = rand.choice([0, 3, 6] if claims else [6, 9])
        self.scene.pod(name, rand.choice([3, 5, 5]), claims=claims, cpu=cpu)

    def costs(self):
        leaving = [info for info in self.snapshot.pods.values() if info.leaving]
        budgets = self.snapshot.objects(kinds.DISRUPTION_BUDGET).values()
        return EvictionCosts(EvictByPriority(), budgets, leaving)

    def least_cost(self, state, pod):
        """By trials of every set on every node, cheapest first."""
        sets = []
        for name, node in self.snapshot.nodes.items():
            lower = [i for i in node.pods.values() if i.pod.spec.priority < pod.spec.priority]
            pods = [info for info in lower if not info.leaving]
            sets += [(name, s) for n in range(len(pods) + 1) for s in combinations(pods, n)]
        costs = self.costs()
        leaving = [info for info in self.snapshot.pods.values() if info.leaving]
        for name, victims in sorted(sets, key=lambda each: costs.of([each[1]])):
            with self._trial(state, pod) as trial:
                for info in (*leaving, *victims):
                    trial.remove(info.pod)
                if not trial.rejections(self.snapshot.index.bit(name)):
                    return costs.of([victims])
        return None

    @contextmanager
    def _trial(self, state, pod):
        """As inside the pod's cycle."""
        with self.snapshot.transaction():
            if fit := state.get(ClaimFit):
                fit.hold(pod)
            with self.profile.trial(state, pod) as trial:
                yield trial

    def attempt(self, name, seen):
        snapshot, info = self.snapshot, self.snapshot.pods[uid(name)]
        pod = info.pod
        decision = decision_of(self.profile, pod, NOW)
        assert held(decision) == held(self._afresh(pod))
        seen["holds"] += len(held(decision)) > 1
        if decision.node:
            carry_out(self.profile, decision)
            seen["placed"] += 1
            return
        room = decision.room
        cost = room and self.costs().of([(snapshot.pods[victim.uid],) for victim in room.victims])
        assert cost == self.least_cost(decision.state, pod), decision.message(None)
        seen[min(len(room.victims), 3) if room else "hopeless"] += 1
        seen["violation"] += bool(cost and cost.violations)
        begin(self.profile, decision)

    def _afresh(self, pod):
        """The decision of a profile that remembers nothing of the nominees' devices."""
        memories = {info: info.memory for info in self.snapshot.nominees.values()}
        for info in memories:
            info.memory = Slots()
        decision = decision_of(self.profile, pod, NOW)
        for info, memory in memories.items():
            info.memory = memory
        return decision

    def move_on(self):
        """Some victims go, and some are reprieved."""
        for info in [info for info in self.snapshot.pods.values() if info.leaving]:
            if (fate := self.random.random()) < 0.4:
                simulation.delete(self.snapshot, info.pod)
            elif fate < 0.5:
                self.snapshot.mark_evicted(info.pod, False)


def held(decision):
    fit = decision.state.get(ClaimFit)
    return fit.holds.planned if fit else []


def check(seed, seen):
    world = World(seed)
    for number in (0, 1, 2, 0, 3, 1, 4, 5):
        info = world.snapshot.pods.get(uid(f"u{number}"))
        if info and not info.pod.spec.node_name:
            world.attempt(f"u{number}", seen)
            world.move_on()


def test_the_victims_cost_what_trying_every_set_on_every_node_finds():
    seen = Counter()
    for seed in range(40):
        try:
            check(seed, seen)
        except AssertionError as failure:
            pytest.fail(f"seed {seed}: {failure}")
    assert {
        kind for kind in ("placed", "holds", "hopeless", "violation", 0, 1, 2, 3) if seen[kind] < 5
    } == set()


def test_leaving_claims_that_stand_in_for_a_hold_change_no_decision(monkeypatch):
    def story(seed):
        world = World(seed)
        for number in (0, 1, 2, 0, 3, 1, 4, 5, 2, 3):
            info = world.snapshot.pods.get(uid(f"u{number}"))
            if info and not info.pod.spec.node_name:
                decision = decision_of(world.profile, info.pod, NOW)
                plan = begin(world.profile, decision).plan
                fit = decision.state.get(ClaimFit)
                stand_ins.append(bool(fit and fit.holds.predecessors))
                yield plan.placements, plan.evictions, plan.nominations

    stand_ins = []
    stories = [list(story(seed)) for seed in range(25)]
    assert sum(stand_ins) > 20
    monkeypatch.setattr(nominee_holds, "_predecessors", lambda *_: set())
    assert stories == [list(story(seed)) for seed in range(25)]


def test_a_nominee_whose_room_is_still_coming_changes_nothing_on_other_nodes():
    scene = full_cluster(4)
    names = [scene.wanting(f"u{number}", 9, 8)["metadata"]["name"] for number in range(4)]
    snapshot, profile = scene.profile()
    for name in names:
        begin(profile, decision := decision_of(profile, snapshot.pods[uid(name)].pod, NOW))
    touched = set()
    snapshot.watch_nodes(touched.add, by_pods=True)
    snapshot.watch_objects(kinds.CLAIM, lambda old, new: touched.add(new.name.partition("-")[0]))
    assert decision_of(profile, decision.pod, NOW).nominated_node == decision.nominated_node
    assert touched == {decision.nominated_node}


def full_cluster(nodes):
    scene = Scene()
    for node in (f"n{number:02}" for number in range(nodes)):
        scene.node(node, gpus(8), cpu=8)
        for number in range(8):
            scene.holder(f"{node}-{number}", 1, node, number, cpu=1)
    return scene


@pytest.mark.parametrize(("count", "cpu"), [(3, 0), (0, 3), (2, 3)])
def test_trials_do_not_grow_with_the_cluster(count, cpu):
    trials = []
    for nodes in (2, 20):
        scene = full_cluster(nodes)
        scene.wanting("urgent", 9, count, "numa", cpu=cpu) if count else scene.pod(
            "urgent", 9, cpu=cpu
        )
        _, victims = scene.outcome("urgent", plugins=[counting := Counting()])
        assert len(victims) == 3
        trials.append(counting.trials)
    assert trials[0] == trials[1] <= 6


def test_among_equals_on_different_nodes_the_youngest_that_is_enough_goes():
    scene = Scene()
    for node, days in {"a": (11, 19), "b": (13, 10), "c": (12, 18)}.items():
        scene.node(node, cpu=3)
        for cpu, day in zip((2, 1), days, strict=True):
            status = {"startTime": f"2026-01-{day}T00:00:00Z"}
            scene.pod(f"{node}{cpu}", 1, node, cpu=cpu, status=status)
    scene.pod("urgent", 9, cpu=2)
    assert scene.outcome("urgent") == ("b", ["b2"])


def test_pods_that_can_evict_nobody_look_at_each_node_once(monkeypatch):
    scene = Scene()
    for node in "abc":
        scene.node(node, gpus(2))
        scene.holder(f"low-{node}", 1, node, 0)
        scene.holder(f"high-{node}", 9, node, 1)
    for name, priority in (("first", 5), ("second", 5), ("highest", 10)):
        scene.wanting(name, priority, 2)
    snapshot, profile = scene.profile()
    seen, estimate = [], LowerBounds._for_devices
    monkeypatch.setattr(
        LowerBounds, "_for_devices", lambda *given: seen.append(given[1]) or estimate(*given)
    )
    for name in ("first", "second"):
        assert decision_of(profile, snapshot.pods[uid(name)].pod, NOW).room is None
    assert sorted(seen) == ["a", "b", "c"]
    assert decision_of(profile, snapshot.pods[uid("highest")].pod, NOW).room.victims


def test_a_claim_that_changes_hands_after_an_attempt_is_seen_by_the_next():
    scene = Scene()
    scene.node("n", gpus(2))
    scene.holder("low", 1, "n", 0)
    scene.held("other", "n", [1], ["high"])
    scene.pod("high", 9, "n", ["other"])
    scene.wanting("urgent", 5, 2)
    snapshot, profile = scene.profile()
    urgent = snapshot.pods[uid("urgent")].pod
    assert decision_of(profile, urgent, NOW).room is None
    snapshot.put(model(reserved(holding("other", "n", "gpu-1"), ["low"])))
    assert [victim.name for victim in decision_of(profile, urgent, NOW).room.victims] == ["low"]


def test_cpu_sets_no_lower_bound_when_no_filter_counts_it():
    scene = Scene()
    scene.node("n", gpus(1), cpu=1)
    scene.holder("low", 1, "n", 0)
    scene.wanting("urgent", 9, 1, cpu=2)
    plugins = [{"name": "NodeResourcesFit", "enabled": False}]
    config = SchedulerConfig.model_validate({"profiles": [{"plugins": plugins}]})
    snapshot = Snapshot(map(model, scene.objects))
    profile = build_profiles(config, snapshot)["dra-scheduler"]
    room = decision_of(profile, snapshot.pods[uid("urgent")].pod, NOW).room
    assert [victim.name for victim in room.victims] == ["low"]


def test_a_shortage_that_saves_a_trial_still_names_its_plugin_for_waking():
    scene = Scene()
    scene.node("n", cpu=4)
    scene.node("m", cpu=0)
    scene.pod("high", 9, "n", cpu=4)
    scene.pod("low", 1, "n")["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
    scene.pod("urgent", 5, cpu=1)["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
    decision = scene.decide("urgent")
    assert decision.room is None
    assert "NodeResourcesFit" in decision.state.refused_in_trials


@pytest.mark.parametrize(("count", "cpu"), [(3, 0), (0, 3)])
def test_a_spent_budget_over_all_pods_is_not_looked_up_for_all_again(monkeypatch, count, cpu):
    scene = full_cluster(20)
    scene.budget("all", {})
    scene.wanting("urgent", 9, count) if count else scene.pod("urgent", 9, cpu=cpu)
    snapshot, profile = scene.profile()
    urgent = snapshot.pods[uid("urgent")].pod
    decision_of(profile, urgent, NOW)
    # Its controller writes it again whenever one of its pods comes or goes.
    budget = snapshot.objects(kinds.DISRUPTION_BUDGET)["default/all"]
    snapshot.put(budget.replace(metadata=budget.metadata.replace(resource_version="7")))
    nodes, guarded = set(), EvictionCosts.guarded

    def noting(self, info):
        nodes.add(info.pod.spec.node_name)
        return guarded(self, info)

    monkeypatch.setattr(EvictionCosts, "guarded", noting)
    assert len(decision_of(profile, urgent, NOW).room.victims) == 3
    assert len(nodes) <= 2


@pytest.mark.parametrize(
    "changed",
    [{"labels": {"app": "c"}}, {"allowed": 1}, {"disruptedPods": {"a": "2026-01-01T00:00:00Z"}}],
    ids=["selector", "allowed", "disrupted"],
)
def test_a_budget_that_changes_after_an_attempt_is_seen_by_the_next(changed):
    scene = Scene()
    for node, priority in {"a": 1, "b": 2}.items():
        scene.node(node, gpus(1))
        scene.holder(node, priority, node, 0, metadata={"labels": {"app": node}})
    scene.budget("moving", {"app": "a"})
    scene.wanting("urgent", 9, 1)
    snapshot, profile = scene.profile()
    urgent = snapshot.pods[uid("urgent")].pod
    assert decision_of(profile, urgent, NOW).room.nominated_node == "b"
    scene.budget("moving", **{"labels": {"app": "a"}} | changed)
    snapshot.put(model(scene.objects[-1]))
    assert decision_of(profile, urgent, NOW).room.nominated_node == "a"


def test_a_pod_elsewhere_that_has_its_claim_through_an_extended_resource_can_be_a_victim():
    scene = Scene()
    scene.node("n")
    scene.node("m", cpu=0)
    scene.add(node_slice("fabric", [shared("link", rate="10")], nodeName=None, allNodes=True))
    share = {"shareID": "s", "consumedCapacity": {"rate": "10"}}
    scene.add(reserved(holding("implied", "fabric", "link", **share), ["low"]))
    scene.pod("low", 1, "m")["spec"]["containers"][0]["resources"]["requests"] = {"a.io/link": 1}
    scene.wanting("urgent", 9, 1, cpu=1)
    assert scene.outcome("urgent") == ("n", ["low"])
