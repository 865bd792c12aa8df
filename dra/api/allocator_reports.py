"""What a controller records on a negotiated claim, each as JSON in an annotation.

The scheduler, `explain`, `doctor` and `status` read these. They are annotations because a
claim's status has no such fields on most Kubernetes versions.
"""

from typing import ClassVar, Literal, Self

from pydantic import Field, ValidationError

from dra.api.base import GROUP, Model, parse_time
from dra.api.claims import ResourceClaim

LONGEST_MESSAGE = 1000
LONGEST_VALIDITY = 600

ActivityState = Literal["Queued", "Allocating", "Deallocating"]
ProblemReason = Literal["AllocatorFailed", "InvalidParameters", "Unsuitable", "WriteFailed"]


class AllocatorReport(Model):
    annotation: ClassVar[str]

    driver: str
    # RFC 3339, as all times here.
    since: str

    @classmethod
    def of(cls, claim: ResourceClaim) -> Self | None:
        """A report that cannot be read counts as none."""
        text = claim.metadata.annotations.get(cls.annotation)
        try:
            return cls.model_validate_json(text) if text else None
        except ValidationError:
            return None

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


class AllocatorActivity(AllocatorReport):
    """A controller has the claim queued, or is in a call for it. It renews this while it lives."""

    annotation = f"{GROUP}/allocator-activity"

    state: ActivityState
    # The call that is queued or running: allocate or deallocate.
    hook: str
    node: str = ""
    # While queued: the calls of the same hook that wait before it, and how many may run at once.
    ahead: int = 0
    concurrency: int = 1
    renewed: str
    valid_seconds: int = Field(gt=0, le=LONGEST_VALIDITY)

    def is_current(self, now: float) -> bool:
        """False if the controller has stopped renewing it, as far as the two clocks agree."""
        return now <= (parse_time(self.renewed) or 0.0) + self.valid_seconds


class AllocatorProblem(AllocatorReport):
    """The last thing that kept the claim from being allocated or released, until that is over."""

    annotation = f"{GROUP}/allocator-problem"

    reason: ProblemReason
    # The hook that failed or refused, or whose result was not written. Empty for parameters.
    hook: str = ""
    node: str = ""
    message: str


class DeviceFailure(AllocatorReport):
    """The allocator has reported that a device of the claim's present allocation has failed."""

    annotation = f"{GROUP}/device-failure"

    message: str
    # No further pod may use the allocation, and it is released once nothing reserves it.
    replace_pod: bool = False
    # The UIDs of the pods that had the claim reserved at the time.
    pods: tuple[str, ...] = ()

    @classmethod
    def of(cls, claim: ResourceClaim) -> Self | None:
        allocation = claim.status.allocation
        failure = super().of(claim) if allocation else None
        ours = failure and allocation and failure.driver == allocation.negotiated_by
        return failure if ours else None
