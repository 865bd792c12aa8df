"""Other eviction policies than the default, against trying every set of victims."""

from collections import Counter
from itertools import combinations

import pytest

from dra.scheduler.framework.eviction import EvictByPriority, EvictionPolicy
from tests.scheduler.plugins.preemption.scenes import Scene
from tests.scheduler.plugins.preemption.test_properties import URGENT, Case, Uneven
from tests.scheduler.support import begin, decision_of
from tests.support.device_bench import NOW


class Gangs(EvictByPriority):
    """A gang goes whole, but its spare members can go alone."""

    def __init__(self, case):
        self.objects = {}
        self.gang = {name: case.random.choice(["x", "y", "z", name, name]) for name in case.pods}
        self.spare = {name for name in case.pods if case.random.random() < 0.2}
        self.case = case

    def members(self, name):
        alone = name in self.spare or name not in self.gang
        return {name} if alone else {n for n in self.gang if self.gang[n] == self.gang[name]}

    def victim_of(self, pod):
        return tuple(self.objects[name] for name in self.members(pod.name))

    def expected_cost(self, names):
        """None if they may not go."""
        priorities = sorted((self.case.pods[name]["priority"] for name in names), reverse=True)
        return priorities if all(each < URGENT for each in priorities) else None


class Loans(Gangs):
    """Priority plays no part: borrowers go, the cheapest in sum, and at most two of one app."""

    rank, rank_limit = EvictionPolicy.rank, EvictionPolicy.rank_limit

    def __init__(self, case):
        super().__init__(case)
        self.spare |= {name for name in case.pods if case.random.random() < 0.5}
        borrowers = [name for name in case.pods if name != "wall" and case.random.random() < 0.85]
        self.price = {name: case.random.randint(1, 9) for name in borrowers}

    def may_evict(self, preemptor, victim):
        return all(pod.name in self.price for pod in victim)

    def cost(self, victims):
        cost = self.expected_cost({pod.name for victim in victims for pod in victim})
        return cost and tuple(cost)

    def expected_cost(self, names):
        apps = Counter(self.case.pods[name]["app"] for name in names)
        allowed = names <= self.price.keys() and all(count <= 2 for count in apps.values())
        return [sum(self.price[name] for name in names)] if allowed else None


class Ages(Gangs):
    """Ranks that have nothing to do with priority, so that the lower bounds do the pruning."""

    def __init__(self, case):
        super().__init__(case)
        self.age = {name: case.random.choice([1, 1, 2, 2, 3, 9]) for name in case.pods}
        self.age |= {"wall": 9, "urgent": 9}

    def may_evict(self, preemptor, victim):
        return all(self.age[pod.name] < 9 for pod in victim)

    def rank(self, pod):
        return self.age[pod.name]

    def rank_limit(self, preemptor):
        return 9

    def expected_cost(self, names):
        ages = sorted((self.age[name] for name in names), reverse=True)
        return None if 9 in ages else ages


def allowed_sets(case, policy):
    """With their costs, cheapest first."""
    staying = case.pods.keys() - case.gone(())
    victims = {frozenset(policy.members(name) & staying) for name in staying}
    sizes = range(len(victims) + 1)
    sets = {frozenset().union(*some) for size in sizes for some in combinations(victims, size)}
    costs = {names: (case.cost(names)[0], policy.expected_cost(names)) for names in sets}
    return dict(sorted(((n, c) for n, c in costs.items() if c[1] is not None), key=lambda e: e[1]))


def check(case, policy, seen):
    snapshot, profile = case.scene.profile(eviction_policy=policy)
    policy.objects = {info.pod.name: info.pod for info in snapshot.pods.values()}
    decision = decision_of(profile, policy.objects["urgent"], NOW)
    if decision.node:
        return
    costs = allowed_sets(case, policy)
    nodes = [node for node in case.nodes if case.fits(node, frozenset(case.pods))]
    least = next((cost for s, cost in costs.items() if any(case.fits(n, s) for n in nodes)), None)
    if decision.room is None:
        assert least is None, decision.message(None)
        seen["hopeless"] += 1
        return
    node, names = decision.nominated_node, [pod.name for pod in decision.room.victims]
    victims = frozenset(names)
    assert len(victims) == len(names) and case.fits(node, victims)
    assert costs[victims] == least
    begin(profile, decision)
    again = decision_of(profile, decision.pod, NOW).room
    assert (again.nominated_node, list(again.victims)) == (node, [])
    seen["several"] += len(victims) > 1
    seen["only with its gang"] += any(case.fits(node, victims - {name}) for name in victims)
    seen["across nodes"] += len({case.pods[name]["node"] for name in victims}) > 1
    seen["as urgent"] += any(case.pods[name]["priority"] >= URGENT for name in victims)


@pytest.mark.parametrize("kind", [Gangs, Loans, Ages])
def test_the_victims_are_the_cheapest_that_the_policy_allows(kind):
    seen = Counter()
    for seed in range(110):
        case = Uneven(seed) if seed % 3 == 0 else Case(seed)
        try:
            check(case, kind(case), seen)
        except AssertionError as failure:
            pytest.fail(f"seed {seed}: {failure}")
    expected = {"hopeless", "several", "only with its gang", "across nodes"}
    assert {each for each in expected if not seen[each]} == set()
    assert bool(seen["as urgent"]) == (kind is not Gangs)


def test_a_pod_evicts_a_more_urgent_one_if_the_policy_says_so():
    class Anyone(EvictionPolicy):
        def may_evict(self, preemptor, victim):
            return True

    scene = Scene()
    scene.node("n", cpu=1)
    scene.pod("high", 9, "n", cpu=1)
    scene.pod("low", 1, cpu=1)
    assert scene.outcome("low") is None
    assert scene.outcome("low", eviction_policy=Anyone()) == ("n", ["high"])
