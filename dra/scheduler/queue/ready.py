"""In which order the pods that are ready are tried.

The order is QueueSort's. But thousands of retries that fail must not hold up a pod that fits. So a
pod that has waited through many of them may go out of turn: every third turn is for the first pod
that has never been rejected, and every third for the pod that has been ready longest.

Out of turn, a pod avoids the nodes on which room has come free for more urgent pods. If it fits
nowhere else it yields, once, until every pod that was ready before it has been tried.
"""

from dra.scheduler.queue.changed_nodes import nodes_with_new_room
from dra.scheduler.queue.queued_pods import Place, PodHeap, QueuedPod
from dra.scheduler.queue.team_heap import TeamHeap
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.snapshot import Snapshot

# How many failed retries a pod waits through. With fewer, the order is exactly QueueSort's.
PATIENCE = 32


class ReadyPods:
    """The active and the woken pods."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._active, self._woken = TeamHeap(snapshot), TeamHeap(snapshot)
        self._never_rejected, self._longest_ready = PodHeap(), PodHeap()
        self._changes = self._failed_retries = self._turns = 0
        # By node: the number of the last change that freed room there.
        self._freed: dict[str, int] = {}

    def stamp(self, queued: QueuedPod, in_place_of: QueuedPod | None) -> None:
        """Its wait starts now. A class's next pod is woken for the same room as the one before."""
        queued.ready_at_change = in_place_of.ready_at_change if in_place_of else self._changes
        queued.ready_at_retry = self._failed_retries

    def push(self, queued: QueuedPod) -> None:
        rank = queued.rank
        (self._active if queued.place is Place.ACTIVE else self._woken).push(rank, queued)
        self._longest_ready.push((queued.ready_at_change, queued.has_yielded, rank), queued)
        if not (queued.rejections or queued.has_yielded):
            self._never_rejected.push(rank, queued)

    def note_change(self, change: Change) -> None:
        """Before the change wakes anybody."""
        self._changes += 1
        if self._freed and not self._longest_ready.first():
            self._freed.clear()
        for node in nodes_with_new_room(change):
            self._freed[node] = self._changes

    def note_failed_retry(self) -> None:
        self._failed_retries += 1

    def next(self) -> QueuedPod | None:
        """It stays here until it gets another ticket."""
        regular = self._regular()
        if not (in_turn := regular.first()):
            return None
        in_turn.contested = ()
        self._turns += 1
        heaps = regular, self._never_rejected, self._longest_ready
        other = heaps[self._turns % 3].first()
        if not (other and in_turn.rejections):
            return in_turn
        if self._failed_retries - other.ready_at_retry < PATIENCE:
            return in_turn
        other.contested = ()
        if in_turn.rank[0] < other.rank[0] or regular.is_behind_first(other):
            since = self._longest_ready.first_rank()[0]
            other.contested = {node for node, change in self._freed.items() if change >= since}
        return other

    def _regular(self) -> TeamHeap:
        active, woken = self._active.first(), self._woken.first()
        # Or a pod without back-off would take what a more urgent one was woken for.
        if not (active and woken):
            return self._active if active else self._woken
        of_active = active.pod.spec.priority, -self._active.first_beyond_guarantee()
        of_woken = woken.pod.spec.priority, -self._woken.first_beyond_guarantee()
        return self._woken if of_woken > of_active else self._active
