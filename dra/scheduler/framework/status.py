"""What a hook answers, and what each answer does to the pod."""

from dataclasses import dataclass
from enum import Enum
from typing import Protocol


class Code(Enum):
    SUCCESS = "Success"
    # Parked until one of the plugin's events; evicting other pods might help.
    UNSCHEDULABLE = "Unschedulable"
    # The same, but evicting would not help.
    UNRESOLVABLE = "UnschedulableAndUnresolvable"
    # Parked while something outside works on it. Woken without back-off; PostFilter does not run.
    PENDING = "Pending"
    # From Permit: hold the pod, with its reservations, until it is allowed or rejected.
    WAIT = "Wait"
    # From PreFilter or PreScore: leave out this plugin's Filter or Score. From Bind: not mine.
    SKIP = "Skip"
    # Something is broken. Retried after a back-off, with no event needed.
    ERROR = "Error"


class Detail(Protocol):
    """A longer explanation, rendered only when somebody is told."""

    @property
    def remedy(self) -> str: ...

    def describe(self, namespace: str | None) -> str:
        """Given a namespace, it names no object of another."""
        ...


@dataclass(frozen=True)
class Status:
    """`reason` goes into the pod's condition, so it must not name other namespaces' objects."""

    code: Code
    reason: str = ""
    # With a rejection: try again after this long even without an event. With Wait: the time-out.
    seconds: float | None = None
    detail: Detail | None = None
    # Filled in by the scheduler.
    plugin: str = ""
    # Internal, with Pending: the wait is usually over in a moment, so it is told only if it lasts.
    brief: bool = False

    @staticmethod
    def success() -> "Status":
        return _SUCCESS

    @staticmethod
    def skip() -> "Status":
        return _SKIP

    @staticmethod
    def unschedulable(reason: str) -> "Status":
        return Status(Code.UNSCHEDULABLE, reason)

    @staticmethod
    def unresolvable(reason: str) -> "Status":
        return Status(Code.UNRESOLVABLE, reason)

    @staticmethod
    def pending(reason: str, retry_after: float | None = None) -> "Status":
        return Status(Code.PENDING, reason, retry_after)

    @staticmethod
    def wait(seconds: float) -> "Status":
        return Status(Code.WAIT, seconds=seconds)

    @staticmethod
    def error(reason: str) -> "Status":
        return Status(Code.ERROR, reason)

    def by(self, plugin: str) -> "Status":
        return Status(self.code, self.reason, self.seconds, self.detail, plugin, self.brief)


_SUCCESS = Status(Code.SUCCESS)
_SKIP = Status(Code.SKIP)

# Disjoint sets of nodes, as masks of the snapshot's index.
Rejections = list[tuple[int, Status]]
Scores = list[tuple[int, int]]

MAX_SCORE = 100


def union(rejections: Rejections) -> int:
    mask = 0
    for nodes, _ in rejections:
        mask |= nodes
    return mask


def scale(scores: Scores, *, reverse: bool = False) -> Scores:
    """Stretch non-negative scores so that the highest is MAX_SCORE (or, reversed, 0)."""
    highest = max((score for _, score in scores), default=0) or 1
    scaled = [(nodes, score * MAX_SCORE // highest) for nodes, score in scores]
    return [(nodes, MAX_SCORE - score) for nodes, score in scaled] if reverse else scaled
