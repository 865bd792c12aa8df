"""Making a valid plan a good one, and comparing the plans of different nodes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dra.devices.inventory.node_devices import State
from dra.devices.inventory.node_index import positions
from dra.devices.inventory.slices import PLACES
from dra.devices.solver.node_problem import Plan, Scene
from dra.devices.solver.packing import fullness
from dra.devices.solver.problem import Budget, Need, OutOfBudgetError, Rule, union
from dra.devices.solver.solve import solve

_ALIGNMENT_STEPS = 1_000
_BEST_SCORE = 100
# Less than one more of a node's eight devices in use is worth.
_OVERSIZE_PENALTY = 0.03


class Grade(NamedTuple):
    # Lower is better, and outweighs any packing: the alternatives, then what the devices cost.
    tier: tuple[tuple[int, ...], bool, int]
    # From 0 to 1.
    packing: float
    # The devices' capacities, added up. Of nodes that are otherwise alike, the smallest is best.
    size: int


def align(scene: Scene, plan: Plan) -> Plan:
    """Bring the devices onto one NUMA node and PCIe root, as far as that costs nothing else.

    Tries the whole pod, then each claim, then each request.
    """
    needs = [scene.needs[option.number] for option in scene.options(plan)]
    picks = plan.picks
    if sum(need.wanted for need in needs) < 2:
        return plan
    budget = Budget(_ALIGNMENT_STEPS)
    with suppress(OutOfBudgetError):
        for groups in _places(scene):
            aligned: set[int] = set()
            for scope in _scopes(needs):
                if aligned.issuperset(scope):
                    continue
                rule = Rule(False, groups)
                tighter = [
                    need._replace(rules=(*need.rules, rule)) if number in scope else need
                    for number, need in enumerate(needs)
                ]
                found: Sequence[int] | None = picks
                if not _together(union(picks[number] for number in scope), groups):
                    found = solve(tighter, scene.stock, budget)
                if found is not None and _cost(scene, found) <= _cost(scene, picks):
                    needs, picks = tighter, found
                    aligned.update(scope)
    return Plan(plan.choices, picks)


def grade(scene: Scene, plan: Plan) -> Grade:
    waits, scarcity, cards_opened = _cost(scene, plan.picks)
    apart = sum(not _together(union(plan.picks), groups) for groups in _places(scene))
    closeness = 1 - apart / len(PLACES)
    full = fullness(scene.parts, _states_after(scene, plan))
    if scene.taste.spread:
        packing = 0.9 * (1 - full)
    else:
        in_use = any(part.state.in_use for part in scene.parts)
        packing = 0.3 * in_use + 0.3 * (in_use and not cards_opened) + 0.3 * full
    chosen = (scene.slots[device].traits for device in positions(union(plan.picks)))
    size = sum(capacity.total for traits in chosen for capacity in traits.capacity)
    return Grade((plan.choices, waits > 0, scarcity), packing + 0.1 * closeness, size)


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


def _places(scene: Scene) -> Iterator[tuple[int, ...]]:
    """The groups of each level of topology. A device that tells no place is in every group."""
    for place in PLACES:
        if len(groups := scene.groups(place)) > 1:
            anywhere = (1 << len(scene.slots)) - 1 & ~union(groups)
            yield tuple(group | anywhere for group in groups)


def _scopes(needs: Sequence[Need]) -> list[tuple[int, ...]]:
    numbers = range(len(needs))
    claims = [tuple(n for n in numbers if needs[n].claim == need.claim) for need in needs]
    scopes = dict.fromkeys([tuple(numbers), *claims, *((n,) for n in numbers)])
    return [scope for scope in scopes if sum(needs[n].wanted for n in scope) > 1]


def _together(devices: int, groups: Sequence[int]) -> bool:
    return any(not devices & ~group for group in groups)


def _cost(scene: Scene, picks: Sequence[int]) -> tuple[int, int, int]:
    slots = [scene.slots[device] for device in positions(union(picks))]
    opened = {slot.card for slot in slots if slot.card and not slot.card_in_use}
    return (
        sum(bool(slot.traits.binding_conditions) for slot in slots),
        max((slot.scarcity for slot in slots), default=0),
        0 if scene.taste.spread else len(opened),
    )


def _states_after(scene: Scene, plan: Plan) -> Iterator[State]:
    left = list(scene.stock.left)
    taken = [part.state.taken for part in scene.parts]
    chosen = 0
    for option, picks in zip(scene.options(plan), plan.picks, strict=True):
        for device in positions(0 if option.admin else picks):
            costs = scene.needs[option.number].shares.get(device, ())
            if not chosen >> device & 1:
                costs += scene.stock.counters.get(device, ())
            for resource, amount in costs:
                left[resource] -= amount
            slot = scene.slots[device]
            taken[slot.part] |= (not slot.traits.shared) << slot.position
            chosen |= 1 << device
    for part, mask in zip(scene.parts, taken, strict=True):
        size = len(part.state.left)
        yield State(mask, mask | part.state.in_use, part.state.frozen, tuple(left[:size]))
        left = left[size:]
