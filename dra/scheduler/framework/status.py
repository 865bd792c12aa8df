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


class Cause(Protocol):
    """Why a plugin refuses, as data. Code reads this, and never the words of a `reason`.

    It is hashable, and is put into words only when somebody is told.
    """

    @property
    def remedy(self) -> str: ...

    def describe(self, namespace: str | None) -> str:
        """What it adds to the reason, if anything. It names no object outside `namespace`."""
        ...


@dataclass(frozen=True, slots=True)
class PlainCause:
    """The cause of a refusal whose reason says all but what would help."""

    remedy: str

    def __post_init__(self) -> None:
        if not isinstance(self.remedy, str):
            raise TypeError(f"a remedy must be a string, not {type(self.remedy).__name__}")

    def describe(self, namespace: str | None) -> str:
        return ""


class Unanswered(Enum):
    """The causes of refusals that are not a "no". Nobody is evicted on the strength of one."""

    # The search for devices ran out of budget.
    UNDECIDED = "Simplify the claims: fewer alternatives and constraints."
    # A driver has yet to say whether the node would do.
    UNASKED = "Check that the driver's controller runs; read its log."

    @property
    def remedy(self) -> str:
        return self.value

    def describe(self, namespace: str | None) -> str:
        return ""


@dataclass(frozen=True)
class Status:
    """`reason` goes into the pod's condition, so it must not name other namespaces' objects."""

    code: Code
    reason: str = ""
    # With a rejection: try again after this long even without an event. With Wait: the time-out.
    seconds: float | None = None
    cause: Cause | None = None
    # Filled in by the scheduler.
    plugin: str = ""
    # Internal, with Pending: the wait is usually over in a moment, so it is told only if it lasts.
    brief: bool = False

    @property
    def remedy(self) -> str:
        """What would help. Empty if the plugin does not say."""
        if self.cause:
            return self.cause.remedy
        return "Fix or disable the plugin or policy that failed." if self.code is Code.ERROR else ""

    @staticmethod
    def success() -> "Status":
        return _SUCCESS

    @staticmethod
    def skip() -> "Status":
        return _SKIP

    @staticmethod
    def unschedulable(reason: str, remedy: str = "") -> "Status":
        return Status(Code.UNSCHEDULABLE, reason, None, _plain(remedy))

    @staticmethod
    def unresolvable(reason: str, remedy: str = "") -> "Status":
        return Status(Code.UNRESOLVABLE, reason, None, _plain(remedy))

    @staticmethod
    def pending(reason: str, retry_after: float | None = None, remedy: str = "") -> "Status":
        return Status(Code.PENDING, reason, retry_after, _plain(remedy))

    @staticmethod
    def wait(seconds: float) -> "Status":
        return Status(Code.WAIT, seconds=seconds)

    @staticmethod
    def error(reason: str, remedy: str = "") -> "Status":
        return Status(Code.ERROR, reason, None, _plain(remedy))

    def by(self, plugin: str) -> "Status":
        return Status(self.code, self.reason, self.seconds, self.cause, plugin, self.brief)


def _plain(remedy: str) -> PlainCause | None:
    return PlainCause(remedy) if remedy else None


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


def refused_for(rejections: Rejections, cause: Cause) -> int:
    return union([each for each in rejections if each[1].cause == cause])


def scale(scores: Scores, *, reverse: bool = False) -> Scores:
    """Stretch non-negative scores so that the highest is MAX_SCORE (or, reversed, 0)."""
    highest = max((score for _, score in scores), default=0) or 1
    scaled = [(nodes, score * MAX_SCORE // highest) for nodes, score in scores]
    return [(nodes, MAX_SCORE - score) for nodes, score in scaled] if reverse else scaled
