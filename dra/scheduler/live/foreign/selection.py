"""Which pods of other schedulers need us."""

from collections.abc import Sequence

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.scheduler.claims.ownership import (
    negotiators_of,
    not_owned,
    owned_extended_resources,
    publishers_of,
)
from dra.scheduler.snapshot.snapshot import Snapshot


def needs_us(snapshot: Snapshot, claims: Sequence[ResourceClaim]) -> bool:
    """Whether one of these claims waits for an owned driver."""
    return any(
        (negotiators_of(snapshot, claim) or publishers_of(snapshot, claim)) & snapshot.claims.owned
        for claim in claims
        if claim.status.allocation is None
    )


def why_stranded(snapshot: Snapshot, pod: Pod, claims: Sequence[ResourceClaim]) -> str:
    """For a pod that we do not serve: why its own scheduler cannot either, if we know."""
    for claim in claims:
        if claim.status.allocation is None and (drivers := negotiators_of(snapshot, claim)):
            return f"claim {claim.name} is negotiated by {not_owned(drivers)}"
    extended = snapshot.extended_resources
    return "; ".join(
        f"{resource} stands for an owned driver's devices, which only dra's scheduler can give to "
        f"its own pods: set schedulerName to {min(extended.scheduler_names or [''])}"
        for resource in owned_extended_resources(snapshot, pod)
        if not extended.counted_on(resource)
    )
