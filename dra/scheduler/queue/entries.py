"""What the queue keeps of each pod, and the heaps and lines in which it stands."""

import heapq
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from dra.api.pods import Pod


class Place(Enum):
    ACTIVE = auto()
    WOKEN = auto()
    BACKOFF = auto()
    PARKED = auto()
    IN_FLIGHT = auto()


@dataclass(eq=False)
class Entry:
    pod: Pod
    arrival: int
    profile: str
    place: Place = Place.ACTIVE
    # Tells the heaps' items for this place from those left over from earlier ones.
    ticket: int = 0
    since: float = 0.0
    rejections: int = 0
    errors: int = 0
    backoff_ends: float = 0.0
    # Until when other pods that are turned back cannot wake it.
    quiet_until: float = 0.0
    rejected_by: Collection[str] = ()
    # What last moved it towards an attempt.
    woken_by: str = "PodAdd"
    changed_in_flight: bool = False
    # What it shares with other pods that its last cycle's answer holds for, if anything.
    likeness: Hashable = None
    # The node to which that cycle nominated it. No other pod of its line answers for that one.
    own_node: str = ""
    # The line in which it is first.
    leads: "Line | None" = None
    stands_back: bool = False


_Item = tuple[Any, int, Entry]


@dataclass
class Heap:
    """An entry leaves by getting another ticket. Its item stays until the heap has doubled."""

    items: list[_Item] = field(default_factory=list)
    live_when_tidied: int = 0

    def push(self, rank: Any, entry: Entry) -> None:
        heapq.heappush(self.items, (rank, entry.ticket, entry))
        if len(self.items) > 2 * self.live_when_tidied + 64:
            self.items = sorted(item for item in self.items if item[1] == item[2].ticket)
            self.live_when_tidied = len(self.items)

    def first(self) -> _Item | None:
        while self.items and self.items[0][1] != self.items[0][2].ticket:
            heapq.heappop(self.items)
        return self.items[0] if self.items else None


@dataclass
class Line:
    likeness: Hashable
    first: Entry
    behind: Heap = field(default_factory=Heap)
