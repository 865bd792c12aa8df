"""Random clusters, checked by an oracle that shares no code with the scheduler."""

import random
from collections import Counter
from functools import cache
from itertools import combinations

import pytest

from dra.scheduler.plugins.preemption import search
from tests.scheduler.plugins.preemption.scenes import Scene, reserved, uid
from tests.scheduler.support import begin, decision_of
from tests.support.allocation_checker import Checker
from tests.support.brute_force import first_fit
from tests.support.device_bench import NOW, Bench
from tests.support.random_devices import Generator

FEATURES = {"alternatives", "counters", "distinct", "match", "reach", "shares", "all"}
URGENT = 5


class Case:
    """Two nodes, filled with pods of which some share a claim or are leaving, and an urgent pod."""

    cpus, sizes, asks = 6, (0, 1, 2, 3), (0, 0, 1, 2, 4)
    priorities = (1, 1, 1, 2, 2, 3, URGENT)

    def __init__(self, seed):
        self.random = rand = random.Random(seed)
        self.generator = Generator(seed, FEATURES, most_devices=4)
        world = self.generator.world()
        self.checker = Checker(world.nodes, world.slices, world.classes)
        self.scene = Scene(*world.classes, *world.slices)
        self.nodes = list(world.nodes)
        for name, labels in world.nodes.items():
            self.scene.node(name, cpu=self.cpus, labels=labels)
        self.pods, self.held = {}, []
        self.cpu = rand.choice(self.asks)
        self.claims = self._wanted(Bench(world)) if rand.random() < 0.9 else []
        self._fill(Bench(world))
        self.allowed = {app: rand.choice([0, 0, 1]) for app in "ab" if rand.random() < 0.6}
        for app, allowed in self.allowed.items():
            self.scene.budget(app, {"app": app}, allowed)
        names = [self.scene.add(claim)["metadata"]["name"] for claim in self.claims]
        self.scene.pod("urgent", URGENT, claims=names, cpu=self.cpu)
        self.fits = cache(self._fits)

    def _wanted(self, bench):
        for _ in range(10):
            if bench.fits(*(claims := self.generator.pod_claims())):
                break
        return claims

    def _fill(self, bench):
        rand = self.random
        for _ in range(30):
            node, claim = rand.choice(self.nodes), self.generator.claim()
            del claim["spec"]["devices"]["requests"][1:]
            claim["spec"]["devices"]["constraints"] = []
            if len(self.pods) < 7 and isinstance(found := bench.allocate(node, claim), list):
                bench.hold(*found)
                count = rand.choice([0, *[1] * 12, 2, 2, 2])
                users = [self._pod(node, [claim["metadata"]["name"]]) for _ in range(count)]
                self.held.append((self.scene.add(reserved(found[0], users)), set(users)))
        self._pod(rand.choice(self.nodes), [], priority=0)

    def _pod(self, node, claims, priority=None):
        rand, name = self.random, f"p{len(self.pods)}"
        cpu = min(rand.choice(self.sizes), self.cpus - self._used(node, ()))
        priority = rand.choice(self.priorities) if priority is None else priority
        app, leaving = rand.choice("abc"), rand.random() < 0.06
        metadata = {"labels": {"app": app}}
        metadata |= {"deletionTimestamp": "2026-01-01T00:00:00Z"} if leaving else {}
        self.scene.pod(name, priority, node, claims, cpu, metadata)
        self.pods[name] = {"node": node, "cpu": cpu, "priority": priority, "app": app}
        self.pods[name]["leaving"] = leaving
        return name

    def _used(self, node, gone):
        return sum(p["cpu"] for n, p in self.pods.items() if p["node"] == node and n not in gone)

    def gone(self, victims):
        return set(victims) | {name for name, pod in self.pods.items() if pod["leaving"]}

    def _fits(self, node, victims):
        gone = self.gone(victims)
        held = [claim for claim, users in self.held if users - gone]
        return (
            self._used(node, gone) + self.cpu <= self.cpus
            and first_fit(self.checker, self.claims, held, node) is not None
        )

    def cost(self, victims):
        apps = Counter(self.pods[name]["app"] for name in victims)
        violations = sum(max(apps[app] - allowed, 0) for app, allowed in self.allowed.items())
        return violations, sorted((self.pods[name]["priority"] for name in victims), reverse=True)

    def evictable(self):
        return {
            n for n, pod in self.pods.items() if pod["priority"] < URGENT and not pod["leaving"]
        }

    def least_cost(self):
        pods = sorted(self.evictable())
        # A request for all devices with room grows as more is freed. Others only get easier.
        growing = "'All'" in str(self.claims)
        nodes = [node for node in self.nodes if growing or self.fits(node, frozenset(pods))]
        sets = [frozenset(s) for size in range(len(pods) + 1) for s in combinations(pods, size)]
        working = (s for s in sorted(sets, key=self.cost) if any(self.fits(n, s) for n in nodes))
        return next(map(self.cost, working), None)

    def placed_afresh(self, node, victims):
        """Whether a new scheduler places the pod there, without the victims and their claims."""
        gone = self.gone(victims)
        gone |= {claim["metadata"]["name"] for claim, users in self.held if not users - gone}
        scene = Scene(*(raw for raw in self.scene.objects if raw["metadata"]["name"] not in gone))
        snapshot, profile = scene.profile()
        decision = decision_of(profile, snapshot.pods[uid("urgent")].pod, NOW)
        return bool(decision.state.feasible & snapshot.index.bit(node))


class Uneven(Case):
    """Pods of unlike size and like priority on one node, where a greedy choice goes wrong."""

    cpus, sizes, asks = 16, (1, 1, 2, 3, 5), (4, 6, 8)
    priorities = (1, 1, 1, 2)

    def _wanted(self, bench):
        return []

    def _fill(self, bench):
        self.pods["wall"] = {"node": "n1", "cpu": 16, "priority": 9, "app": "", "leaving": False}
        self.scene.pod("wall", 9, "n1", cpu=16)
        for _ in range(8):
            self._pod("n0", [], 1 if len(self.pods) == 1 else None)


def check(case, seen, optimal):
    snapshot, profile = case.scene.profile()
    pod = snapshot.pods[uid("urgent")].pod
    before = fingerprint(snapshot)
    decision = decision_of(profile, pod, NOW)
    assert fingerprint(snapshot) == before
    if decision.node:
        return
    if decision.room is None:
        assert case.least_cost() is None, decision.message(None)
        seen["hopeless"] += 1
        return
    node, victims = decision.room.nominated_node, frozenset(v.name for v in decision.room.victims)
    again = decision_of(profile, pod, NOW).room
    assert (again.nominated_node, again.victims) == (node, decision.room.victims)
    assert victims <= case.evictable()
    assert case.fits(node, victims) and case.placed_afresh(node, victims)
    for victim in victims:
        assert not case.fits(node, victims - {victim})
    if optimal:
        assert case.cost(victims) == case.least_cost()

    # As the scheduler goes on: no second round follows.
    begin(profile, decision)
    room = decision_of(profile, pod, NOW).room
    assert (room.nominated_node, list(room.victims)) == (node, [])

    seen["several" if len(victims) > 1 else "one" if victims else "none"] += 1
    seen["violation"] += case.cost(victims)[0] > 0
    seen["remote"] += any(case.pods[name]["node"] != node for name in victims)
    seen["shared"] += any(len(users) > 1 and users <= victims for _, users in case.held)
    for feature in case.generator.features if victims else ():
        seen[feature] += 1


def fingerprint(snapshot):
    nodes = {name: (set(node.pods), dict(node.requested)) for name, node in snapshot.nodes.items()}
    return nodes, dict(snapshot.devices.ledger.claims), set(snapshot.claims.unheld)


def check_all(seeds, optimal, kind=Case):
    seen = Counter()
    for seed in seeds:
        try:
            check(kind(seed), seen, optimal)
        except AssertionError as failure:
            pytest.fail(f"seed {seed}: {failure}")
    return seen


def test_victims_suffice_are_all_needed_and_cost_least():
    seen = check_all(range(130), optimal=True)
    kinds = {"hopeless", "none", "one", "several", "violation", "remote", "shared"} | FEATURES
    assert {kind for kind in kinds if seen[kind] < 3} == set()


def test_the_cheapest_set_is_found_among_pods_of_unlike_size():
    assert check_all(range(80), optimal=True, kind=Uneven)["several"] > 10


def test_victims_suffice_and_are_all_needed_when_the_work_runs_out(monkeypatch):
    monkeypatch.setattr(search, "WORK_PER_PASS", 0)
    assert check_all(range(1000, 1050), optimal=False)["several"] > 5
