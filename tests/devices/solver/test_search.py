"""The solver alone against brute force, on problems full of the symmetries that it prunes by."""

import random
from collections import Counter
from itertools import combinations

from dra.devices.inventory.node_index import positions
from dra.devices.solver.problem import AttributeRule, DeviceSupply, Need, StepBudget
from dra.devices.solver.solve import solve


def random_problem(rand):
    """Copies of one card, some of them a little different."""
    cards, size = rand.randint(2, 3), rand.randint(1, 3)
    metered, sharing = rand.random() < 0.6, rand.random() < 0.4
    uses = [
        {r: rand.randint(1, 3) for r in rand.sample((0, 1), rand.randint(1, 2))}
        for _ in range(size)
    ]
    is_shared = [sharing and rand.random() < 0.7 for _ in range(size)]
    amounts = [rand.randint(3, 5) for _ in range(2 + size)]
    devices = range(cards * size)
    left = [amount - (rand.random() < 0.1) for _ in range(cards) for amount in amounts]
    first = [device // size * len(amounts) for device in devices]
    counters = {d: tuple((first[d] + r, n) for r, n in uses[d % size].items()) for d in devices}
    shared = sum(1 << d for d in devices if is_shared[d % size])
    supply = DeviceSupply(
        shared, counters if metered else {}, left, [f"kind{n}" for n in range(len(amounts))] * cards
    )
    by_card = tuple((1 << size) - 1 << card * size for card in range(cards))
    by_place = tuple(sum(1 << d for d in devices if d % size == n) for n in range(size))
    by_list = tuple(group | 1 << rand.choice(devices) for group in by_card)
    rules = [
        AttributeRule(rand.random() < 0.25, rand.choice([by_card] * 4 + [by_place, by_list]))
        for _ in range(3)
    ]
    needs = []
    for claim in range(rand.randint(2, 4)):
        candidates = sum(rand.sample(by_place, rand.randint(1, size)))
        candidates &= ~((rand.random() < 0.3) << rand.choice(devices))
        share, admin = rand.randint(1, 3), rand.random() < 0.1
        shares = {d: ((first[d] + 2 + d % size, share),) for d in positions(0 if admin else shared)}
        own = tuple(rule for rule in rules if rand.random() < 0.25)
        fresh = Need(rand.choice([1, 1, 2]), candidates, claim // 2, admin, own, shares)
        needs.append(needs[-1] if needs and rand.random() < 0.25 else fresh)
    return needs, supply


def valid(needs, picks, supply):
    taken = [(need, d) for need, devices in zip(needs, picks, strict=False) for d in devices]
    for (one, d), (other, e) in combinations(taken, 2):
        rivals = one.claim == other.claim or not (one.admin or other.admin)
        if d == e and rivals and not supply.shared >> d & 1:
            return False
    spent = Counter()
    for device in {d for need, d in taken if not need.admin}:
        spent.update(dict(supply.counters.get(device, ())))
    for need, device in taken:
        spent.update(dict(need.shares.get(device, ())))
    for rule in {rule for need in needs for rule in need.rules}:
        bound = [d for need, d in taken if rule in need.rules]
        members = [sum(group >> d & 1 for d in bound) for group in rule.groups]
        if max(members) > 1 if rule.distinct else max(members) < len(bound):
            return False
    return all(amount <= supply.left[resource] for resource, amount in spent.items())


def feasible(needs, supply, picks=()):
    if len(picks) == len(needs):
        return True
    need = needs[len(picks)]
    return any(
        valid(needs, (*picks, devices), supply) and feasible(needs, supply, (*picks, devices))
        for devices in combinations(positions(need.candidates), need.wanted)
    )


def check(seed):
    needs, supply = random_problem(random.Random(seed))
    found = solve(needs, supply, StepBudget(100_000))
    if found is None:
        assert not feasible(needs, supply), seed
        return False
    for need, devices in zip(needs, found, strict=True):
        assert (devices.bit_count(), devices & ~need.candidates) == (need.wanted, 0), seed
    assert valid(needs, [list(positions(devices)) for devices in found], supply), seed
    return True


def test_pruning_loses_no_solution():
    outcomes = Counter(map(check, range(3000)))
    assert min(outcomes[True], outcomes[False]) > 750


def test_a_planted_solution_with_no_slack_is_found():
    """Greed seldom finds these, so they show up pruning of choices that only look alike."""
    for seed in range(300):
        rand = random.Random(seed)
        left, needs = [0] * 3, []
        for _ in range(rand.randint(4, 7)):
            share, wanted = rand.randint(2, 7), rand.choice([1, 1, 2])
            for device in rand.sample(range(3), wanted):
                left[device] += share
            needs.append(Need(wanted, 0b111, shares={d: ((d, share),) for d in range(3)}))
        supply = DeviceSupply(0b111, {}, left, ["memory"] * 3)
        found = solve(needs, supply, StepBudget(100_000))
        assert found, seed
        assert valid(needs, [list(positions(devices)) for devices in found], supply), seed


def test_groups_are_not_alike_if_one_shares_a_counter_with_an_outside_device():
    supply = DeviceSupply(0, {0: ((0, 1),), 1: ((1, 1),), 2: ((0, 1),)}, [1, 1], ["cores"] * 2)
    needs = [Need(1, 0b011, rules=(AttributeRule(False, (0b001, 0b010)),)), Need(1, 0b100)]
    assert solve(needs, supply, StepBudget(1000)) == [0b010, 0b100]
