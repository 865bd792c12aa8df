"""The check of what controllers have recorded on negotiated claims."""

from collections.abc import Iterator

from dra.api import kinds
from dra.api.allocator_causes import AllocatorCause, allocator_causes
from dra.api.claims import ResourceClaim
from dra.doctor.cluster_state import PATIENCE_SECONDS, ClusterState
from dra.doctor.findings import Finding, Results, listed


def check_allocators(state: ClusterState) -> Results:
    alike: dict[tuple[str, str, str], dict[str, AllocatorCause]] = {}
    busy: dict[str, list[str]] = {}
    for claim, cause in _standing_causes(state):
        if cause.is_progress:
            busy.setdefault(cause.driver, []).append(claim.key)
        elif cause.reason != "Unsuitable":  # A driver that is full is not at fault.
            alike.setdefault((cause.driver, cause.reason, cause.hook), {})[claim.key] = cause
    for (driver, _, _), causes in sorted(alike.items()):
        key, oldest = min(causes.items(), key=lambda item: (item[1].since, item[0]))
        problem = f"Since {oldest.since}, for claim {key}: {oldest.message.rstrip('.')}."
        if others := listed(causes.keys() - {key}):
            problem += f" Likewise for {others}."
        if _may_pass(oldest) and not state.is_overdue(oldest.since):
            yield f"Driver {driver} is trying again. {problem}"
        else:
            yield Finding("allocators", f"driver {driver}", problem, oldest.remedy)
    for driver, claims in sorted(busy.items()):
        yield f"The controller of {driver} is busy with the claims {listed(claims)}."


def causes_of(state: ClusterState, claim: ResourceClaim) -> list[AllocatorCause]:
    return allocator_causes(claim, state.now - PATIENCE_SECONDS)


def _may_pass(cause: AllocatorCause) -> bool:
    """A call fails now and then on a healthy system. An allocator that cannot start is not one."""
    failed = cause.reason in ("AllocatorFailed", "WriteFailed")
    return failed and cause.hook not in ("start", "restore")


def _standing_causes(state: ClusterState) -> Iterator[tuple[ResourceClaim, AllocatorCause]]:
    """A claim keeps its last problem after the pod that met it has gone, but nobody waits then."""
    pods = state.all(kinds.POD).values()
    wanted = {key for pod in pods if not pod.deleting for key in pod.claim_keys()}
    for claim in state.all(kinds.CLAIM).values():
        held = claim.status.allocation or claim.finalizing_drivers
        for cause in causes_of(state, claim):
            releasing = held and cause.hook in ("deallocate", "")
            if claim.key in wanted or claim.immediate or releasing or not state.sees(kinds.POD):
                yield claim, cause
