"""What the queue keeps of each pod, and the heaps and classes in which it waits."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from dra.api.pods import Pod
from dra.scheduler.queue.signatures import PodSignature


class Place(Enum):
    """Where in the queue a pod is. It is in exactly one place."""

    # It waits for its turn, in QueueSort order.
    ACTIVE = auto()
    # A change may have helped it. It is tried when its back-off ends, or sooner if no pod that is
    # as urgent is active.
    WOKEN = auto()
    # Its attempt ended in an error. Only time moves it.
    BACKOFF = auto()
    # Rejected or gated. It waits for a change that could help, its own retry or the sweep.
    UNSCHEDULABLE = auto()
    # Being tried or bound. Changes are logged, and replayed if it is rejected.
    IN_FLIGHT = auto()


READY = (Place.ACTIVE, Place.WOKEN)


@dataclass(eq=False)
class QueuedPod:
    pod: Pod
    arrival: int
    profile: str
    place: Place = Place.IN_FLIGHT
    # Tells the heaps' items for this place from those left over from earlier ones.
    ticket: int = 0
    # The profile's sort key when it last became ready, and the order of arrival.
    rank: tuple[tuple[float, ...], int] = ((), 0)
    rejections: int = 0
    errors: int = 0
    backoff_ends: float = 0.0
    # Until when the attempts of other pods that were unreserved cannot wake it.
    quiet_until: float = 0.0
    rejected_by: Collection[str] = ()
    # What last moved it towards an attempt.
    woken_by: str = "PodAdd"
    changed_in_flight: bool = False

    # When it became ready, as counts of the changes and of the failed retries until then.
    ready_at_change: int = 0
    ready_at_retry: int = 0
    # While it is tried out of turn: the nodes with room that more urgent pods were woken for.
    contested: Collection[str] = ()
    # It has been sent back once for wanting such room.
    has_yielded: bool = False

    # Of the pods for which its last rejection holds too, if there can be any.
    signature: PodSignature | None = None
    # The plugins that are enough to keep it waiting.
    deciding_plugins: Collection[str] = ()
    # The node to which its last cycle nominated it. No other pod answers for that one.
    own_node: str = ""
    represents: "EquivalenceClass | None" = None
    is_represented: bool = False
    # The UIDs of the members with which it was last tried. Their attempt is its own.
    companions: Collection[str] = ()


_Item = tuple[Any, int, QueuedPod]


@dataclass
class PodHeap:
    """A pod leaves by getting another ticket. Its item stays until the heap has doubled."""

    items: list[_Item] = field(default_factory=list)
    live_when_tidied: int = 0

    def push(self, rank: Any, queued: QueuedPod) -> None:
        heapq.heappush(self.items, (rank, queued.ticket, queued))
        if len(self.items) > 2 * self.live_when_tidied + 64:
            self.items = sorted(item for item in self.items if item[1] == item[2].ticket)
            self.live_when_tidied = len(self.items)

    def first(self) -> QueuedPod | None:
        while self.items and self.items[0][1] != self.items[0][2].ticket:
            heapq.heappop(self.items)
        return self.items[0][2] if self.items else None

    def first_rank(self) -> Any:
        return self.items[0][0] if self.first() else None


@dataclass
class EquivalenceClass:
    """Rejected pods with one signature. While the representative fits nowhere, no other does."""

    signature: PodSignature
    representative: QueuedPod
    others: PodHeap = field(default_factory=PodHeap)
