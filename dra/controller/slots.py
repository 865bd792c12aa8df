"""Which of an allocator's waiting calls goes next, and how many run at once.

- Calls go by tier, then by priority, then by how long their pod has waited.
- Within a tier, allocations and releases share the slots evenly, so neither starves the other.
- Releases never hold every slot, unless there is only one.
- Nothing starts while `reconcile` runs, so that its list of claims stays complete.
"""

import asyncio
import itertools
import math
from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

CallKind = Literal["allocate", "deallocate", "reconcile"]
CALL_KINDS: tuple[CallKind, ...] = ("allocate", "deallocate", "reconcile")

_SHARE_KEPT_FROM_RELEASES = 0.25


class Tier(IntEnum):
    # Undoing an `allocate` that came to nothing, and `reconcile`.
    FIRST = 0
    NORMAL = 1
    # Claims whose calls keep failing.
    LAST = 2


@dataclass(order=True)
class SlotRequest:
    """One call's place in the queue, and then its slot."""

    rank: tuple[Tier, int, float, int]
    kind: CallKind = field(compare=False)
    # True once it has a slot; False if it was withdrawn first.
    granted: asyncio.Future[bool] = field(compare=False)
    holds_slot: bool = field(default=False, compare=False)


class CallSlots:
    def __init__(self, size: int) -> None:
        self.size = size
        self.closed = False
        self._most_releases = max(1, size - math.ceil(size * _SHARE_KEPT_FROM_RELEASES))
        self._queues: dict[CallKind, list[SlotRequest]] = {kind: [] for kind in CALL_KINDS}
        self._running: Counter[CallKind] = Counter()
        self._last_started: CallKind | None = None
        self._arrivals = itertools.count()

    def request(
        self, kind: CallKind, tier: Tier = Tier.NORMAL, priority: int = 0, since: float = 0.0
    ) -> SlotRequest:
        """Await its `granted`, and `finish` it whatever happens."""
        rank = (tier, -priority, since, next(self._arrivals))
        request = SlotRequest(rank, kind, asyncio.get_running_loop().create_future())
        insort(self._queues[kind], request)
        if self.closed:
            self.withdraw(request)
        self._grant()
        return request

    def withdraw(self, request: SlotRequest) -> None:
        """Take it out of the queue, if it is still there."""
        queue, position = self._queues[request.kind], self.ahead_of(request)
        if position < len(queue) and queue[position] is request:
            del queue[position]
            if not request.granted.cancelled():
                request.granted.set_result(False)

    def finish(self, request: SlotRequest) -> None:
        self.withdraw(request)
        if request.holds_slot:
            request.holds_slot = False
            self._running[request.kind] -= 1
            self._grant()

    def close(self) -> None:
        """Withdraw every request that waits, now or later."""
        self.closed = True
        for queue in self._queues.values():
            while queue:
                self.withdraw(queue[-1])

    def ahead_of(self, request: SlotRequest) -> int:
        return bisect_left(self._queues[request.kind], request)

    def waiting(self, kind: CallKind) -> int:
        return len(self._queues[kind])

    def _grant(self) -> None:
        while kind := self._next_kind():
            request = self._queues[kind].pop(0)
            if not request.granted.cancelled():
                request.holds_slot = True
                self._running[kind] += 1
                self._last_started = kind
                request.granted.set_result(True)

    def _next_kind(self) -> CallKind | None:
        running = self._running
        if running.total() >= self.size or running["reconcile"]:
            return None
        kinds = [kind for kind, queue in self._queues.items() if queue]
        if "deallocate" in kinds and running["deallocate"] >= self._most_releases:
            kinds.remove("deallocate")

        def precedence(kind: CallKind) -> tuple[Tier, int, bool]:
            return self._queues[kind][0].rank[0], running[kind], kind == self._last_started

        return min(kinds, key=precedence, default=None)
