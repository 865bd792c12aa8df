"""Dividing nodes by all that matters about their devices, so that each state is solved once."""

from collections.abc import Iterator, Sequence

from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import AttributeProjection
from dra.devices.inventory.slices import OPTIONAL_NODE_OPERATIONS
from dra.devices.placement import coarse_states
from dra.devices.placement.solver_cache import Parts
from dra.devices.quotas.scopes import widened
from dra.devices.solver.allowances import Allowances, with_charges
from dra.devices.solver.demand import DeviceMatcher, LayoutMatch
from dra.devices.solver.packing import MatchedDevices
from dra.devices.solver.problem import union


def alike_nodes(
    inventory: Inventory,
    matcher: DeviceMatcher,
    nodes: int,
    allowances: Allowances | None,
    coarse: bool,
) -> list[tuple[Parts, int]]:
    """`coarse` allows `coarse_states`."""
    nodes &= inventory.nodes.all
    groups: list[tuple[Parts, int]] = []
    covered = several = 0
    projection = matcher.projection
    if allowances:
        projection = widened(projection, (*allowances.scopes, *allowances.confined_to))
    for found in _parts(inventory, matcher, projection, nodes, allowances, coarse):
        reached = union(mask for _, mask in found)
        several |= covered & reached
        covered |= reached
        groups += [((part,), mask) for part, mask in found]
    if several:
        # Values are compared between sets there, so their numbering within each will not do.
        product: list[tuple[Parts, int]] = [((), several)]
        literal = projection._replace(literal=True)
        for found in _parts(inventory, matcher, literal, several, allowances, False):
            product = _refine(product, found)
        groups = [(parts, mask & ~several) for parts, mask in groups] + product
    return [(parts, mask) for parts, mask in [*groups, ((), nodes & ~covered)] if mask]


def maybe_nearest(inventory: Inventory, matcher: DeviceMatcher, nodes: int) -> int:
    """Without the nodes that miss as another does, but with no more left of a shared device."""
    matching = [
        (driver_index, match, states)
        for driver_index in inventory.driver_indexes()
        for layout, states in driver_index.groups(matcher.projection, named=matcher.named).items()
        if (match := matcher.match(layout))
    ]
    if len({driver_index for driver_index, _, _ in matching}) == 1:
        for _, match, states in matching:
            if coarse_states.applies_to(matcher.requirements, match):
                nodes &= coarse_states.nearest(match, states, nodes) | ~states.nodes
    return nodes


def _parts(
    inventory: Inventory,
    matcher: DeviceMatcher,
    projection: AttributeProjection,
    nodes: int,
    allowances: Allowances | None,
    coarse: bool,
) -> Iterator[list[tuple[MatchedDevices, int]]]:
    """For each driver index."""
    requirements = matcher.requirements
    # Catching up with the changes is less work than coarsening even a few nodes afresh.
    only = None if coarse and nodes.bit_count() > 1 else nodes
    for driver_index in inventory.driver_indexes():
        yield [
            (MatchedDevices(own, state), among)
            for layout, states in driver_index.groups(projection, only, matcher.named).items()
            if states.nodes & nodes and (match := matcher.match(layout))
            for own, where in _by_feature(
                inventory,
                with_charges(layout, match, requirements, allowances) if allowances else match,
                nodes,
            )
            for state, mask in (
                coarse_states.merged(own, states)
                if coarse and coarse_states.applies_to(requirements, own)
                else states
            ).items()
            if (among := mask & where)
        ]


def _by_feature(
    inventory: Inventory, match: LayoutMatch, nodes: int
) -> list[tuple[LayoutMatch, int]]:
    if limited := match.without_optional_operations:
        declaring = inventory.nodes.declaring(OPTIONAL_NODE_OPERATIONS)
        return [(match, nodes & declaring), (limited, nodes & ~declaring)]
    return [(match, nodes)]


def _refine(
    groups: Sequence[tuple[Parts, int]], found: Sequence[tuple[MatchedDevices, int]]
) -> list[tuple[Parts, int]]:
    refined = []
    for parts, rest in groups:
        for part, mask in found:
            if common := rest & mask:
                refined.append(((*parts, part), common))
                rest ^= common
                if not rest:
                    break
        if rest:
            refined.append((parts, rest))
    return refined
