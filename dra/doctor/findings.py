"""What a check gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_MOST_NAMES = 5


@dataclass(frozen=True)
class Finding:
    """One problem that a check found, and its remedy."""

    # Such as "fence".
    check: str
    # The object or driver that it is about.
    subject: str
    problem: str
    remedy: str


# A string is a note: something worth knowing that is not a fault.
Results = Iterator[Finding | str]


def listed(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    more = len(ordered) - _MOST_NAMES
    return ", ".join(ordered[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
