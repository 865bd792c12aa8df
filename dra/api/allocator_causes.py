"""A controller's reports on a claim in words, each with what would help.

The pod's condition, `explain` and `doctor` all take their wording from here.
"""

from dataclasses import dataclass
from typing import Literal

from dra.api.allocator_reports import (
    ActivityState,
    AllocatorActivity,
    AllocatorProblem,
    DeviceFailure,
    ProblemReason,
)
from dra.api.claims import ResourceClaim
from dra.api.text import printable


@dataclass(frozen=True)
class AllocatorCause:
    """Why a negotiated claim is not allocated, not released, or of no use."""

    claim: str
    driver: str
    reason: ActivityState | ProblemReason | Literal["ControllerStopped", "DeviceFailed"]
    hook: str
    since: str
    message: str
    remedy: str

    @property
    def is_progress(self) -> bool:
        """Whether a live controller is at work, as against something being wrong."""
        return self.reason in ("Queued", "Allocating", "Deallocating")


def allocator_causes(claim: ResourceClaim, now: float | None) -> list[AllocatorCause]:
    """`now` is None for a copy of unknown age, which cannot show that a controller has stopped."""
    found = problem_of(claim), _activity_of(claim, now), _failure_of(claim)
    return [cause for cause in found if cause]


def problem_of(claim: ResourceClaim) -> AllocatorCause | None:
    problem = AllocatorProblem.of(claim)
    if problem is None or _is_over(claim, problem.driver, problem.hook):
        return None
    driver, message = problem.driver, printable(problem.message)
    remedy = {
        "AllocatorFailed": (
            f"Fix what makes {problem.hook} of driver {driver} fail; its controller's log has the "
            "details. The controller keeps trying."
        ),
        "InvalidParameters": (
            "Correct the parameters, in the object that they come from. A claim's own spec cannot "
            "be edited: correct its manifest or template, and create the claim again."
        ),
        "Unsuitable": capacity_remedy(driver),
        "WriteFailed": (
            f"Let the controller of driver {driver} update claims: check its rights with "
            "`dra doctor`, and any admission policy that the message names."
        ),
    }[problem.reason]
    message += _on(problem.node)
    return AllocatorCause(
        claim.name, driver, problem.reason, problem.hook, problem.since, message, remedy
    )


def capacity_remedy(driver: str) -> str:
    return f"Free or add capacity of driver {driver}, or ask it for less."


def _activity_of(claim: ResourceClaim, now: float | None) -> AllocatorCause | None:
    activity = AllocatorActivity.of(claim)
    if activity is None or _is_over(claim, activity.driver, activity.hook):
        return None
    driver, hook, since = activity.driver, activity.hook, activity.since
    call = hook + _on(activity.node)
    if now is not None and not activity.is_current(now):
        message = f"its controller took up {call}, but has been silent since {activity.renewed}"
        remedy = f"Check that the controller of driver {driver} runs, and read its log."
        return AllocatorCause(claim.name, driver, "ControllerStopped", hook, since, message, remedy)
    message, remedy = f"{call} is running", f"Wait for driver {driver}: its controller is busy."
    if activity.state == "Queued":
        message = f"{call} is queued, with {activity.ahead} queued before it"
        remedy += f" If its allocator allows, raise its concurrency from {activity.concurrency}."
    return AllocatorCause(claim.name, driver, activity.state, hook, since, message, remedy)


def _failure_of(claim: ResourceClaim) -> AllocatorCause | None:
    failure = DeviceFailure.of(claim)
    if failure is None:
        return None
    remedy = (
        "The controller evicts the claim's pods and then releases it. If a pod stays, look for a "
        "PodDisruptionBudget in the claim's events."
        if failure.replace_pod
        else "Delete the claim's pods, and the claim if it is immediate, to get other devices."
    )
    message = f"a device has failed: {printable(failure.message)}"
    return AllocatorCause(
        claim.name, failure.driver, "DeviceFailed", "", failure.since, message, remedy
    )


def _is_over(claim: ResourceClaim, driver: str, hook: str) -> bool:
    """Reports are removed in the background, so the claim's own state can be ahead of them."""
    if hook == "deallocate":
        return driver not in claim.finalizing_drivers
    return claim.status.allocation is not None


def _on(node: str) -> str:
    return f" (node {node})" if node else ""
