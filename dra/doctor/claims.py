"""Checks of claims: devices given away twice, and claims that cannot go."""

from dra.api import kinds
from dra.api.claims import PUBLISHED_FINALIZER, ResourceClaim, driver_finalizer
from dra.doctor.allocators import causes_of
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding, Results, listed


def check_allocations(state: ClusterState) -> Results:
    for each in state.devices.overbooked():
        claims = listed(f"{holder.namespace}/{holder.name}" for holder in each.holders)
        pods = listed(f"{h.namespace}/{pod}" for h in each.holders for pod in h.pods)
        yield Finding(
            "allocations",
            f"{each.what} in pool {each.pool} of {each.driver}",
            f"It is allocated twice, or beyond what exists, to the claims {claims}"
            + (f" (pods {pods})." if pods else "."),
            "Delete all but one of these claims, and their pods. To keep it from happening "
            f"again, list {each.driver} in the chart's ownedDrivers.",
        )


def check_finalizers(state: ClusterState) -> Results:
    if not state.sees(kinds.POD):
        return
    pods = {pod.uid for pod in state.all(kinds.POD).values()}
    stuck: dict[str, list[ResourceClaim]] = {}
    for claim in state.all(kinds.CLAIM).values():
        in_use = any(not each.is_pod or each.uid in pods for each in claim.status.reserved_for)
        busy = any(cause.is_progress for cause in causes_of(state, claim))
        if not (in_use or busy) and state.is_overdue(claim.metadata.deletion_timestamp):
            for finalizer in claim.metadata.finalizers:
                stuck.setdefault(finalizer, []).append(claim)
    for finalizer, claims in sorted(stuck.items()):
        yield Finding(
            "finalizers",
            f"finalizer {finalizer}",
            f"It holds claims that are deleted and unused: {listed(c.key for c in claims)}.",
            _way_out(finalizer, claims[0]),
        )


def _way_out(finalizer: str, claim: ResourceClaim) -> str:
    if finalizer == PUBLISHED_FINALIZER:
        return "Check kube-controller-manager: its resourceclaim-controller removes this one."
    edit = f"`kubectl -n {claim.namespace} edit resourceclaim {claim.name}`"
    for driver in claim.finalizing_drivers:
        if finalizer == driver_finalizer(driver):
            return (
                f"Run the controller of {driver} until they are gone; if it runs, see what the "
                "check `allocators` finds. If it is gone for good, free the devices by hand, and "
                f"only then remove the finalizer, as with {edit}."
            )
    return f"It is not dra's. Start the program that set it, or remove it, as with {edit}."
