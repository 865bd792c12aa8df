"""Which pod is tried next. Pure: time comes from the clock that it is given.

A pod is in exactly one place:

    active     waits its turn, in QueueSort order
    woken      an event may have helped it; it is tried when its back-off ends, or sooner if
               nothing is active
    backoff    its attempt ended in an error; only time moves it
    parked     rejected or gated; only its rejectors' events, its own retry or the sweep move it
    in flight  being tried or bound; events are logged, and replayed if it is rejected

Parked pods that are alike stand in one line. A change that concerns all pods wakes only its first.
The next is woken as soon as the first has had any other answer than the line's, or has gone.
Nominees form lines of their own, in which each is still woken by what concerns its own node.

A pod is turned back if it is rejected when it already counts on a node. Its coming and going are
changes too, so two such pods could wake each other without end. Between them, a wake-up is put off
until a back-off has passed.
"""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Protocol

from dra.api.base import VERSION_BUMP_ANNOTATION
from dra.api.pods import Pod
from dra.runtime.workqueue import backoff
from dra.scheduler.config import QueueConfig
from dra.scheduler.framework import ClusterEvent, Code, Status
from dra.scheduler.queue.entries import Entry, Heap, Line, Place
from dra.scheduler.queue.parking import NOBODY, Parking
from dra.scheduler.snapshot.changes import Change

__all__ = ["Entry", "Place", "Queue"]

_FIRST_ERROR_BACKOFF = 0.1


class Rules(Protocol):
    """What the queue needs of a profile."""

    @property
    def events(self) -> Mapping[str, Iterable[ClusterEvent]]: ...

    def sort_key(self, pod: Pod) -> tuple[float, ...]: ...

    def gate(self, pod: Pod) -> Status | None: ...


class Queue:
    def __init__(
        self,
        profiles: Mapping[str, Rules],
        config: QueueConfig,
        clock: Callable[[], float],
        on_gated: Callable[[Pod, Status], None],
        on_work: Callable[[], None],
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self._profiles = profiles
        self._config = config
        self._clock = clock
        self._on_gated = on_gated
        self._on_work = on_work
        self._tickets = itertools.count(1)
        self._active, self._woken, self._timers = Heap(), Heap(), Heap()
        self._parking = Parking({name: profile.events for name, profile in profiles.items()})
        self._lines: dict[Hashable, Line] = {}
        # By pod UID: how often since a change that was no pod's attempt last woke it.
        self._turned_back: dict[str, int] = {}
        # The parked pods that one of those would have woken, in order.
        self._put_off_entries: dict[Entry, None] = {}

    def put(self, pod: Pod, profile: str = "") -> None:
        """A pod that is ours to place, new or changed. By default, its profile is its scheduler."""
        entry = self.entries.get(pod.key)
        if entry is None or entry.pod.uid != pod.uid:
            self.remove(pod.key)
            profile = profile or pod.spec.scheduler_name
            entry = self.entries[pod.key] = Entry(pod, next(self._tickets), profile)
            self._admit(entry, Place.ACTIVE)
            return
        old, entry.pod = entry.pod, pod
        # A nominee holds room: its line cannot answer for it, and if it is gated it must let go.
        known = ("", old.status.nominated_node_name, entry.own_node)
        stands_out = pod.status.nominated_node_name not in known
        if stands_out or _placement_facts(old) != _placement_facts(pod):
            if entry.place is Place.IN_FLIGHT:
                entry.changed_in_flight = True
            elif entry.place is Place.PARKED:
                self._wake(entry, "PodUpdate")

    def remove(self, key: str) -> None:
        if entry := self.entries.pop(key, None):
            self._leave(entry)
            self._step_out(entry)
            # If it has been placed after all, its coming was a lasting change.
            if self._turned_back.pop(entry.pod.uid, 0) and entry.place is Place.IN_FLIGHT:
                for other in list(self._put_off_entries):
                    self._wake(other, "PodAdd")

    def pop(self) -> Entry | None:
        """The next pod to try. It is in flight until `failed` or `remove`."""
        now = self._clock()
        while (due := self._timers.first()) and due[0] <= now:
            if due[2].place is not Place.WOKEN:
                due[2].woken_by = "Timer"
            self._admit(due[2], Place.ACTIVE)
        active, woken = (item and item[2] for item in (self._active.first(), self._woken.first()))
        entry = active or woken
        # Or a pod without back-off would take what a more urgent one was woken for. The limit
        # keeps urgent pods that never fit from starving the rest.
        if active and woken and woken.pod.spec.priority > active.pod.spec.priority:
            entry = woken if now - active.since < self._config.initial_backoff_seconds else active
        if entry:
            self._move(entry, Place.IN_FLIGHT)
            self._parking.set_out(entry)
            entry.changed_in_flight = False
        return entry

    def decided(
        self, entry: Entry, likenesses: Sequence[Hashable], own_node: str = "", busy: bool = False
    ) -> None:
        """Right after its cycle. A pod with one of these keys fits nowhere now, if this has any.

        A `busy` pod stays in flight for a while, where it cannot act on a change for its line.
        """
        line, entry.own_node = entry.leads, own_node
        if line and not busy and line.likeness in likenesses and line.behind.first():
            entry.likeness = line.likeness
        else:
            self._step_out(entry)
            entry.likeness = likenesses[0] if likenesses else None

    def next_due(self) -> float | None:
        """When `pop` may next have a pod, if nothing else happens."""
        due = self._timers.first()
        return due[0] if due else None

    def failed(
        self,
        entry: Entry,
        code: Code,
        rejected_by: Collection[str],
        retry_after: float | None,
        turned_back: bool = False,
    ) -> None:
        if self.entries.get(entry.pod.key) is not entry:
            return
        if code is Code.ERROR:
            self._back_off(entry)
            return
        entry.errors, entry.quiet_until = 0, 0.0
        entry.backoff_ends = self._clock()
        if code is not Code.PENDING:
            entry.rejections += 1
            entry.backoff_ends += self._delay(entry.rejections)
        if turned_back:
            self._turn_back(entry, retry_after)
        if retry_after == 0 or entry.changed_in_flight or self._parking.lost_track_of(entry):
            updated = entry.changed_in_flight and retry_after != 0
            self._wake(entry, "PodUpdate" if updated else "Retry")
            return
        rejected_by = rejected_by or (NOBODY,)
        too_soon = False
        for change in self._parking.helpful_in_flight(entry, rejected_by):
            if not (too_soon := self._is_too_soon(entry, change)):
                self._wake_for(entry, change)
                return
        self._park(entry, rejected_by, retry_after)
        self._line_up(entry)
        if too_soon:
            self._put_off(entry)

    def notify(self, change: Change) -> None:
        for entry in self._parking.helped_by(change):
            if self._is_too_soon(entry, change):
                self._put_off(entry)
            else:
                self._wake_for(entry, change)

    def _delay(self, times: int) -> float:
        config = self._config
        return backoff(times, config.initial_backoff_seconds, config.max_backoff_seconds)

    def _turn_back(self, entry: Entry, retry_after: float | None) -> None:
        times = self._turned_back[entry.pod.uid] = self._turned_back.get(entry.pod.uid, 0) + 1
        delay = self._delay(times) if retry_after is None else min(self._delay(times), retry_after)
        entry.quiet_until = self._clock() + delay

    def _is_too_soon(self, entry: Entry, change: Change) -> bool:
        return change.cause in self._turned_back and self._clock() < entry.quiet_until

    def _put_off(self, entry: Entry) -> None:
        """It stays parked, so that any other change still wakes it at once."""
        if entry not in self._put_off_entries:
            self._put_off_entries[entry] = None
            self._set_timer(entry, entry.quiet_until)

    def _wake_for(self, entry: Entry, change: Change) -> None:
        if not change.cause:
            self._turned_back.pop(entry.pod.uid, None)
            entry.quiet_until = 0.0
        self._wake(entry, str(change))

    def _line_up(self, entry: Entry) -> None:
        if entry.likeness is None:
            return
        line = self._lines.setdefault(entry.likeness, Line(entry.likeness, entry))
        first = line.first
        if first is not entry:
            if first.place is Place.PARKED and self._rank(entry) < self._rank(first):
                line.first, entry, first.leads = entry, first, None
            line.behind.push(self._rank(entry), entry)
            self._parking.stand_back(entry)
        line.first.leads = line

    def _step_out(self, entry: Entry) -> None:
        """It no longer answers for its line, so the next pod has to find out for itself."""
        line, entry.leads, entry.likeness = entry.leads, None, None
        if line is None:
            return
        while item := line.behind.first():
            self._wake(following := item[2], entry.woken_by)
            if following.place in (Place.ACTIVE, Place.WOKEN):
                line.first, following.leads = following, line
                return
        del self._lines[line.likeness]

    def _rank(self, entry: Entry) -> tuple[tuple[float, ...], int]:
        return self._profiles[entry.profile].sort_key(entry.pod), entry.arrival

    def _wake(self, entry: Entry, cause: str) -> None:
        entry.woken_by = cause
        self._admit(entry, Place.WOKEN if self._clock() < entry.backoff_ends else Place.ACTIVE)

    def _admit(self, entry: Entry, place: Place) -> None:
        if objection := self._profiles[entry.profile].gate(entry.pod):
            self._step_out(entry)
            if objection.code is Code.ERROR:
                self._back_off(entry)
            else:
                self._park(entry, (objection.plugin,), objection.seconds)
            self._on_gated(entry.pod, objection)
            return
        self._move(entry, place)
        heap = self._active if place is Place.ACTIVE else self._woken
        heap.push(self._rank(entry), entry)
        if place is Place.WOKEN:
            self._set_timer(entry, entry.backoff_ends)
        self._on_work()

    def _back_off(self, entry: Entry) -> None:
        self._step_out(entry)
        entry.errors += 1
        self._move(entry, Place.BACKOFF)
        delay = backoff(entry.errors, _FIRST_ERROR_BACKOFF, self._config.max_backoff_seconds)
        self._set_timer(entry, entry.since + delay)

    def _park(self, entry: Entry, rejected_by: Collection[str], retry_after: float | None) -> None:
        self._move(entry, Place.PARKED)
        self._parking.park(entry, rejected_by)
        delay = self._config.sweep_seconds
        if retry_after is not None:
            delay = min(delay, max(retry_after, 0.001))
        self._set_timer(entry, entry.since + delay)

    def _set_timer(self, entry: Entry, when: float) -> None:
        self._timers.push(when, entry)
        self._on_work()

    def _move(self, entry: Entry, place: Place) -> None:
        self._leave(entry)
        entry.place, entry.since = place, self._clock()

    def _leave(self, entry: Entry) -> None:
        entry.ticket = next(self._tickets)
        self._put_off_entries.pop(entry, None)
        self._parking.leave(entry)


def _placement_facts(pod: Pod) -> object:
    """What plugins may decide by. Our own writes to the pod change none of it."""
    annotations = {
        k: v for k, v in pod.metadata.annotations.items() if k != VERSION_BUMP_ANNOTATION
    }
    return pod.spec, pod.labels, annotations, pod.status.resource_claim_statuses
