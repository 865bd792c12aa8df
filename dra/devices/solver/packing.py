"""The order in which a node's devices are preferred, and how full the node is."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dra.devices.inventory.node_devices import DeviceStructure, HoldState
from dra.devices.inventory.slices import PLACES, Traits
from dra.devices.solver.demand import LayoutMatch
from dra.devices.solver.problem import union


class MatchedDevices(NamedTuple):
    """One of a node's device sets, called a part: what the requests accept, and what is held."""

    match: LayoutMatch
    state: HoldState


# For each structure: its devices by position, each with the room that taking it would cost.
DeviceLosses = tuple[tuple[DeviceStructure, tuple[tuple[int, int], ...]], ...]


class PackingStrategy(NamedTuple):
    """Whether to spread or to pack, and how scarce each model of device is."""

    spread: bool
    scarcity: Mapping[Hashable, int]
    losses: DeviceLosses = ()


class RankedDevice(NamedTuple):
    """A device of one of the node's parts, with what its rank depends on."""

    part: int
    position: int
    traits: Traits
    # Not held whole, and its counters and compatibility groups allow it.
    free: bool
    # Its counter set, or itself if it is shared; None for a device that is all or nothing.
    card: Hashable
    card_in_use: bool
    scarcity: int
    loss: int


def rank_devices(parts: Sequence[MatchedDevices], strategy: PackingStrategy) -> list[RankedDevice]:
    """The devices that match any request, best first."""
    entries = [entry for n, part in enumerate(parts) for entry in _rank_part(n, part, strategy)]
    return [ranked for _, ranked in sorted(entries, key=lambda entry: entry[0])]


def fullness(parts: Sequence[MatchedDevices], states: Iterable[HoldState]) -> float:
    """From 0 to 1: how much of its devices is used up, if the parts were in these states."""
    used = total = 0.0
    for part, state in zip(parts, states, strict=True):
        structure = part.match.structure
        cards = _card_use(structure, state)
        counted = {structure.resources[costs[0][0]].card for costs in structure.counters if costs}
        used, total = used + sum(cards[card] for card in counted), total + len(counted)
        for position, capacities in enumerate(structure.capacities):
            if not structure.counters[position]:
                share = cards[capacities[0]] if capacities else 0
                used, total = used + (state.taken >> position & 1 or share), total + 1
    return used / total if total else 0


def _rank_part(
    number: int, part: MatchedDevices, strategy: PackingStrategy
) -> Iterator[tuple[tuple[object, ...], RankedDevice]]:
    match, state = part
    structure = match.structure
    incompatible = union(rule.members & ~union(rule.groups) for rule in state.compatibility)
    free = [
        not (state.taken | state.frozen | incompatible) >> position & 1
        and bool(state.in_use >> position & 1 or all(n <= state.left[r] for r, n in costs))
        for position, costs in enumerate(structure.counters)
    ]
    cards = _card_use(structure, state)
    numa, pcie = (_crowding(values, free) for values in match.values[: len(PLACES)])
    ruled_out = _ruled_out(structure, state, free)
    losses = dict(dict(strategy.losses).get(structure, ()))
    fuller = 1 if strategy.spread else -1
    for position, traits in enumerate(structure.traits):
        if not any(accepted[position] for accepted in match.accepted):
            continue
        costs, capacities = structure.counters[position], structure.capacities[position]
        in_use = state.in_use >> position & 1
        card = structure.resources[costs[0][0]].card if costs else -1
        scarcity = strategy.scarcity.get(traits.model, 0)
        loss = losses.get(position, 0)
        rank = (
            bool(traits.binding_conditions),  # These keep a pod waiting.
            loss,
            scarcity,
            fuller * cards.get(card, 0),
            fuller * (in_use + (cards[capacities[0]] if capacities else 0)),
            structure.rare >> position & 1,
            [capacity.total for capacity in traits.capacity],
            number,
            numa[position],
            pcie[position],
            card,
            ruled_out.get(position, 0),
        )
        own = (number, card, None if costs else position) if costs or traits.shared else None
        card_in_use = bool(in_use or cards.get(card))
        yield (
            rank,
            RankedDevice(
                number, position, traits, free[position], own, card_in_use, scarcity, loss
            ),
        )


def _ruled_out(
    structure: DeviceStructure, state: HoldState, free: Sequence[bool]
) -> dict[int, int]:
    """For each free partition, how many free ones its counters would leave no room for."""
    partitions = [(n, costs) for n, costs in enumerate(structure.counters) if costs and free[n]]
    # By counter and amount.
    users: dict[int, dict[int, int]] = {}
    for position, costs in partitions:
        for resource, amount in costs:
            masks = users.setdefault(resource, {})
            masks[amount] = masks.get(amount, 0) | 1 << position
    excluded = {
        (resource, taken): union(m for n, m in masks.items() if taken + n > state.left[resource])
        for resource, masks in users.items()
        for taken in masks
    }
    return {n: union(map(excluded.__getitem__, costs)).bit_count() for n, costs in partitions}


def _card_use(structure: DeviceStructure, state: HoldState) -> dict[int, float]:
    """From 0 to 1, for each counter set and shared device."""
    used: dict[int, list[float]] = {}
    for resource, left in zip(structure.resources, state.left, strict=True):
        fraction = 1 - left / resource.total if resource.total > 0 else 0
        used.setdefault(resource.card, []).append(fraction)
    return {card: sum(fractions) / len(fractions) for card, fractions in used.items()}


def _crowding(values: Sequence[Sequence[Hashable]], free: Sequence[bool]) -> list[tuple[int, ...]]:
    """Sorts devices by their group: used groups before whole ones, then the fewest free first."""
    groups = [own[0] if own else None for own in values]
    if groups.count(None) == len(groups):
        return [()] * len(groups)
    sizes = Counter(groups)
    spare = Counter(group for group, is_free in zip(groups, free, strict=True) if is_free)
    ranks = {g: (spare[g] == size, spare[g], n) for n, (g, size) in enumerate(sizes.items())}
    return [ranks[group] for group in groups]
