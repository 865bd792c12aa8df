"""Improves a valid solution's topology, and scores the solutions of different nodes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dra.devices.inventory.node_devices import HoldState
from dra.devices.inventory.node_index import positions
from dra.devices.inventory.slices import PLACES
from dra.devices.solver.node_problem import NodeProblem, Solution
from dra.devices.solver.packing import fullness
from dra.devices.solver.problem import AttributeRule, Need, OutOfBudgetError, StepBudget, union
from dra.devices.solver.solve import solve

_ALIGNMENT_STEPS = 1_000
_BEST_SCORE = 100
# Less than one more of a node's eight devices in use is worth.
_OVERSIZE_PENALTY = 0.03


class QualityTier(NamedTuple):
    """What outweighs any packing, in order. Lower is better."""

    alternatives: tuple[int, ...]
    # The policies' scores, added up and negated.
    policy_rank: float
    waits_for_binding: bool
    scarcity: int


class Grade(NamedTuple):
    """How good a solution is, in terms that can be compared between nodes."""

    tier: QualityTier
    # From 0 to 1.
    packing: float
    # The devices' capacities, added up. Of nodes that are otherwise alike, the smallest is best.
    size: int


def align(problem: NodeProblem, solution: Solution) -> Solution:
    """Bring the devices onto one NUMA node and PCIe root, as far as that costs nothing else.

    Tries the whole pod, then each claim, then each request.
    """
    needs = [problem.needs[option.number] for option in problem.options(solution)]
    picks = solution.picks
    if sum(need.wanted for need in needs) < 2:
        return solution
    budget = StepBudget(_ALIGNMENT_STEPS)
    with suppress(OutOfBudgetError):
        for groups in _places(problem):
            aligned: set[int] = set()
            for scope in _scopes(needs):
                if aligned.issuperset(scope):
                    continue
                rule = AttributeRule(False, groups)
                tighter = [
                    need._replace(rules=(*need.rules, rule)) if number in scope else need
                    for number, need in enumerate(needs)
                ]
                found: Sequence[int] | None = picks
                if not _together(union(picks[number] for number in scope), groups):
                    found = solve(tighter, problem.supply, budget)
                if found is not None and _cost(problem, found) <= _cost(problem, picks):
                    needs, picks = tighter, found
                    aligned.update(scope)
    return Solution(solution.choices, picks)


def grade(problem: NodeProblem, solution: Solution) -> Grade:
    waits, _, scarcity, cards_opened = _cost(problem, solution.picks)
    apart = sum(not _together(union(solution.picks), groups) for groups in _places(problem))
    closeness = 1 - apart / len(PLACES)
    full = fullness(problem.parts, _states_after(problem, solution))
    if problem.strategy.spread:
        packing = 0.9 * (1 - full)
    else:
        in_use = any(part.state.in_use for part in problem.parts)
        packing = 0.3 * in_use + 0.3 * (in_use and not cards_opened) + 0.3 * full
    chosen = (problem.ranking[device].traits for device in positions(union(solution.picks)))
    size = sum(capacity.total for traits in chosen for capacity in traits.capacity)
    return Grade(
        QualityTier(solution.choices, 0, waits > 0, scarcity), packing + 0.1 * closeness, size
    )


def scores(grades: Mapping[Grade, int]) -> list[tuple[int, int]]:
    """Masks with their scores, best first. Each tier that occurs has a band of its own."""
    smallest: dict[Hashable, int] = {}
    for tier, _, size in sorted(grades):
        smallest[tier] = min(size, smallest.get(tier, size))
    ranks = {tier: rank for rank, tier in enumerate(smallest)}
    width = max((_BEST_SCORE + 1) // max(len(ranks), 1), 1)
    masks: dict[int, int] = {}
    for (tier, packing, size), mask in grades.items():
        loss = min(1 - packing + _OVERSIZE_PENALTY * (size > smallest[tier]), 1)
        score = max(_BEST_SCORE - ranks[tier] * width - round(loss * (width - 1)), 0)
        masks[score] = masks.get(score, 0) | mask
    return [(masks[score], score) for score in sorted(masks, reverse=True)]


def preference_scores(grades: Mapping[Grade, int]) -> list[tuple[int, int]]:
    """As `scores`, but only by what the pod or a policy prefers, and by the wait for binding."""
    masks: dict[tuple[tuple[int, ...], float, bool], int] = {}
    for (tier, _, _), mask in grades.items():
        masks[tier[:3]] = masks.get(tier[:3], 0) | mask
    width = max((_BEST_SCORE + 1) // max(len(masks), 1), 1)
    ranked = enumerate(sorted(masks))
    return [(masks[tier], max(_BEST_SCORE - rank * width, 0)) for rank, tier in ranked]


def _places(problem: NodeProblem) -> Iterator[tuple[int, ...]]:
    """The groups of each level of topology. A device that tells no place is in every group."""
    for place in PLACES:
        if len(groups := problem.groups(place)) > 1:
            anywhere = (1 << len(problem.ranking)) - 1 & ~union(groups)
            yield tuple(group | anywhere for group in groups)


def _scopes(needs: Sequence[Need]) -> list[tuple[int, ...]]:
    numbers = range(len(needs))
    claims = [tuple(n for n in numbers if needs[n].claim == need.claim) for need in needs]
    scopes = dict.fromkeys([tuple(numbers), *claims, *((n,) for n in numbers)])
    return [scope for scope in scopes if sum(needs[n].wanted for n in scope) > 1]


def _together(devices: int, groups: Sequence[int]) -> bool:
    return any(not devices & ~group for group in groups)


def _cost(problem: NodeProblem, picks: Sequence[int]) -> tuple[int, int, int, int]:
    ranked = [problem.ranking[device] for device in positions(union(picks))]
    opened = {ranked.card for ranked in ranked if ranked.card and not ranked.card_in_use}
    return (
        sum(bool(ranked.traits.binding_conditions) for ranked in ranked),
        sum(ranked.loss for ranked in ranked),
        max((ranked.scarcity for ranked in ranked), default=0),
        0 if problem.strategy.spread else len(opened),
    )


def _states_after(problem: NodeProblem, solution: Solution) -> Iterator[HoldState]:
    left = list(problem.supply.left)
    taken = [part.state.taken for part in problem.parts]
    chosen = 0
    for option, picks in zip(problem.options(solution), solution.picks, strict=True):
        for device in positions(0 if option.admin else picks):
            costs = problem.needs[option.number].shares.get(device, ())
            if not chosen >> device & 1:
                costs += problem.supply.counters.get(device, ())
            for resource, amount in costs:
                left[resource] -= amount
            ranked = problem.ranking[device]
            taken[ranked.part] |= (not ranked.traits.shared) << ranked.position
            chosen |= 1 << device
    for part, mask in zip(problem.parts, taken, strict=True):
        size = len(part.state.left)
        yield replace(
            part.state, taken=mask, in_use=mask | part.state.in_use, left=tuple(left[:size])
        )
        left = left[size:]
