"""For how many alike pods a node has published devices: the solver is asked for all at once."""

from dra.api.claims import AllocationResult
from dra.api.pods import Pod
from dra.devices.placement.placer import Demand
from dra.scheduler.claims.alike_pods import AlikePods
from dra.scheduler.plugins.dynamic_resources.demands import NodeDemand
from dra.scheduler.plugins.dynamic_resources.fit import ClaimFit
from dra.scheduler.snapshot.node_numbers import NodeNumbers

# Between two of these, a node counts as having room for all but one of the greater.
_COPIES = (2, 3, 4, 5, 6, 7, 8, 9, 13, 17, 33)


def room_for_copies(fit: ClaimFit, pod: Pod, feasible: int, so_far: NodeNumbers) -> NodeNumbers:
    """Policies are not asked, since they can only refuse more."""
    for each in fit.demands:
        nodes = feasible & each.nodes
        for copies in _COPIES:
            nodes &= ~so_far.below(copies, nodes)
            if not (nodes and (demand := _with_copies(fit, each, pod, copies))):
                break
            short = fit.placer.ruled_out(demand, nodes)
            so_far = so_far.among(~short).plus(NodeNumbers.all_at(copies - 1, short))
    return so_far


def allocate_first_of(
    fit: ClaimFit, pod: Pod, alike: AlikePods | None, node: str, now: float
) -> list[AllocationResult] | None:
    """The pod's part of an allocation for as many as can be. None if that is for itself alone."""
    if alike is None or fit.placer.consults:
        return None
    on = fit.on(node)
    for copies in range(min(alike.on(fit.snapshot.index.bit(node)), _COPIES[-1]), 1, -1):
        if demand := _with_copies(fit, on, pod, copies):
            found = fit.placer.allocate(demand, node, now, fit.memory.effort)
            if isinstance(found, list):
                return found[: len(on.needs.published)]
    return None


def _with_copies(fit: ClaimFit, on: NodeDemand, pod: Pod, copies: int) -> Demand | None:
    """The pod's claims first. None if it has none that each such pod would need for itself."""
    claims = [(claim, route.classes) for claim, route in on.needs.published]
    users = fit.snapshot.claim_users
    own = [each for each in claims if len(users.get(each[0].key, ())) <= 1]
    return fit.placer.demand(claims + own * (copies - 1), pod) if own and on.demand else None
