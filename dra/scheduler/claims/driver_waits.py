"""The status of a pod that waits for drivers, with what their controllers have reported."""

from collections.abc import Iterable

from dra.api.allocator_causes import problem_of
from dra.api.allocator_reports import AllocatorActivity
from dra.api.claims import ResourceClaim
from dra.scheduler.framework import Status
from dra.scheduler.framework.status import Unanswered

SILENT_DRIVER_REMEDY = Unanswered.UNASKED.remedy


def waiting_for_driver(
    waiting: str, claims: Iterable[ResourceClaim], retry_after: float | None = None
) -> Status:
    """It leaves out the place in the queue, or each step forward would be a write to the pod."""
    queued = False
    for claim in claims:
        if problem := problem_of(claim):
            return Status.pending(f"{waiting}: {problem.message}", retry_after, problem.remedy)
        activity = AllocatorActivity.of(claim)
        queued |= activity is not None and activity.state == "Queued"
    waiting += ": queued behind other calls" * queued
    return Status.pending(waiting, retry_after, SILENT_DRIVER_REMEDY)
