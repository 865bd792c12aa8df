"""Which pods of other schedulers need us."""

from collections.abc import Sequence

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.scheduler.claims.ownership import (
    extended_limit,
    negotiators_of,
    not_owned,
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
    return extended_limit(snapshot, pod, only_owned=True)
