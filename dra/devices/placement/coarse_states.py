"""Shares leave nearly every node in a state of its own, and most of the difference is no matter.

To a lone request without constraints, a shared device has enough left or it has not. So whether
the request fits, and why not, is solved for a few coarse states that stand for all the others.
"""

from collections.abc import Mapping
from functools import lru_cache, partial

from dra.devices.inventory.node_devices import HoldState, interned
from dra.devices.inventory.nodes_by_state import NodesByState
from dra.devices.inventory.slices import Traits
from dra.devices.solver.demand import DeviceRequirements, LayoutMatch
from dra.devices.solver.problem import union

_MOST_STATES = 100_000


@lru_cache(4096)
def applies_to(requirements: DeviceRequirements, match: LayoutMatch) -> bool:
    structure = match.structure
    return (
        any(structure.capacities)
        and len(match.accepted) == 1
        and not (requirements.constraints or any(structure.counters))
        and not (structure.unsettled or any(map(_is_special, structure.traits)))
    )


def merged(match: LayoutMatch, states: NodesByState) -> Mapping[HoldState, int]:
    """The nodes by their coarse states."""
    return states.regrouped(match, lambda state: _coarse(match, state)[0])


def nearest(match: LayoutMatch, states: NodesByState, nodes: int) -> int:
    """For each coarse state, the first of `nodes` among those that come nearest to fitting."""
    found: dict[HoldState, tuple[float, int]] = {}
    by_fraction = states.regrouped((match, "fraction"), partial(_coarse, match))
    for (coarse, fraction), mask in by_fraction.items():
        if (mask := mask & nodes) and fraction > found.get(coarse, (-1, 0))[0]:
            found[coarse] = fraction, mask
    return union(mask & -mask for _, mask in found.values())


@lru_cache(4096)
def _are_alike(match: LayoutMatch) -> bool:
    return len(set(zip(match.structure.traits, match.accepted[0], strict=True))) == 1


def _is_special(traits: Traits) -> bool:
    return bool(traits.node_resources or traits.skip_node_operations or traits.problem)


@lru_cache(_MOST_STATES)
def _coarse(match: LayoutMatch, state: HoldState) -> tuple[HoldState, float]:
    """Also the most that a device which is too full has left, as a fraction of the request."""
    structure = match.structure
    left = [max(resource.total, 0) for resource in structure.resources]
    lacking = []
    for position, accepted in enumerate(match.accepted[0]):
        if accepted and accepted.taint is None and not state.taken >> position & 1:
            shares = zip(structure.capacities[position], accepted.share, strict=True)
            if short := [(state.left[r] / n, r) for r, n in shares if state.left[r] < n]:
                lacking.append(min(short))
    fraction, _ = max(lacking, default=(0, 0))
    if len({structure.resources[resource].name for _, resource in lacking}) > 1:
        return state, fraction  # Which capacity the reason names depends on all the amounts.
    emptied, taken = [resource for _, resource in lacking], state.taken
    if _are_alike(match):  # Then it does not matter which are taken and which are too full.
        held, size = taken.bit_count(), len(structure.capacities[0])
        emptied = [(held + n) * size + resource % size for n, resource in enumerate(emptied)]
        taken = (1 << held) - 1
    for resource in emptied:
        left[resource] = 0
    fields = taken, taken, state.frozen, tuple(left), state.compatibility
    return interned(HoldState, *fields), fraction
