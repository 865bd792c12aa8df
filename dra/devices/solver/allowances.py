"""What a pod may still take under its team's quotas, in the form that the solver reads.

To the solver an allowance is one more resource that devices draw on, like a counter.
"""

from functools import lru_cache
from typing import NamedTuple

from dra.devices.inventory.node_devices import Costs, DeviceLayout, interned
from dra.devices.quotas.charges import charge_of_choice
from dra.devices.quotas.scopes import DeviceScope
from dra.devices.solver.demand import Charges, DeviceRequirements, LayoutMatch, RequestOption
from dra.devices.solver.problem import union


class Allowances(NamedTuple):
    scopes: tuple[DeviceScope, ...]
    # For each scope.
    left: tuple[int, ...]
    # The numbers of the options that may have only devices which one of `confined_to` covers.
    confined: frozenset[int] = frozenset()
    confined_to: tuple[DeviceScope, ...] = ()


@lru_cache(maxsize=4096)
def with_charges(
    layout: DeviceLayout,
    match: LayoutMatch,
    requirements: DeviceRequirements,
    allowances: Allowances,
) -> LayoutMatch:
    """`match` itself if the allowances make no difference to it."""
    covered = [scope.coverage(layout).covered for scope in allowances.scopes]
    within = union(scope.coverage(layout).certain for scope in allowances.confined_to)

    def costs_of(option: RequestOption, position: int) -> Costs | None:
        accepted = match.accepted[option.number][position]
        if accepted is None or option.admin:
            return ()
        if option.number in allowances.confined and not within >> position & 1:
            return None
        charge = charge_of_choice(layout.structure, position, accepted.share)
        costs = tuple((n, charge) for n, mask in enumerate(covered) if mask >> position & 1)
        return None if any(charge > allowances.left[n] for n, _ in costs) else costs

    costs = tuple(
        tuple(costs_of(option, position) for position in range(len(layout.facts)))
        for option in requirements.options()
    )
    if all(each == () for own in costs for each in own):
        return match
    fields = match.structure, match.values, match.accepted, match.failures
    return interned(LayoutMatch, *fields, Charges(allowances.left, costs))
