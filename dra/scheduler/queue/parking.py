"""Which rejected pods a change could help, according to the plugins that rejected them."""

import itertools
import logging
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from dra.api import kinds
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.api.selectors import NAME_FIELD
from dra.scheduler.framework import Action, ClusterEvent
from dra.scheduler.queue.entries import Entry
from dra.scheduler.snapshot.changes import NOMINATION, Change

log = logging.getLogger(__name__)

# A pod that no plugin rejected had no node to be rejected for.
NOBODY = ""
_MOST_LOGGED_CHANGES = 10_000

# A profile's name and a plugin's.
_Owner = tuple[str, str]


class Parking:
    """Changes are logged while pods are in flight, since those may yet be rejected."""

    def __init__(self, events: Mapping[str, Mapping[str, Iterable[ClusterEvent]]]) -> None:
        """`events` is by profile, then by plugin."""
        self._parked: dict[_Owner, dict[str, Entry]] = {}
        # The same, without those that stand behind another and have no node of their own.
        self._foremost: dict[_Owner, dict[str, Entry]] = {}
        self._listeners: dict[tuple[Kind[Any], Action], list[tuple[_Owner, ClusterEvent]]] = {}
        # By pod key, earliest first: how many changes had been logged when it set out.
        self._in_flight: dict[str, int] = {}
        self._log: deque[Change] = deque(maxlen=_MOST_LOGGED_CHANGES)
        self._changes_logged = 0
        any_node = {NOBODY: [ClusterEvent(kinds.NODE, Action.ADD)]}
        for profile, by_plugin in events.items():
            for plugin, awaited in {**by_plugin, **any_node}.items():
                self._parked[profile, plugin], self._foremost[profile, plugin] = {}, {}
                for event in awaited:
                    for action in event.action:
                        listeners = self._listeners.setdefault((event.kind, action), [])
                        listeners.append(((profile, plugin), event))

    def set_out(self, entry: Entry) -> None:
        self._in_flight[entry.pod.key] = self._changes_logged

    def park(self, entry: Entry, rejected_by: Collection[str]) -> None:
        profile = entry.profile
        entry.rejected_by = [name for name in rejected_by if (profile, name) in self._parked]
        for plugin in entry.rejected_by:
            self._parked[profile, plugin][entry.pod.key] = entry
            self._foremost[profile, plugin][entry.pod.key] = entry

    def stand_back(self, entry: Entry) -> None:
        """Only a change that names this parked pod, or concerns its own node, helps it now."""
        entry.stands_back = True
        for plugin in () if entry.own_node else entry.rejected_by:
            del self._foremost[entry.profile, plugin][entry.pod.key]

    def leave(self, entry: Entry) -> None:
        """It is neither parked nor in flight any more."""
        for plugin in entry.rejected_by:
            del self._parked[entry.profile, plugin][entry.pod.key]
            self._foremost[entry.profile, plugin].pop(entry.pod.key, None)
        entry.rejected_by, entry.stands_back = (), False
        if self._in_flight.pop(entry.pod.key, None) is not None:
            # Under load some pod is always in flight, and the log keeps outdated objects alive.
            earliest = next(iter(self._in_flight.values()), self._changes_logged)
            while len(self._log) > self._changes_logged - earliest:
                self._log.popleft()

    def helped_by(self, change: Change) -> Iterator[Entry]:
        """A pod that is still parked after its turn may come again."""
        listeners = self._listeners.get((change.kind, change.action), ())
        if listeners and self._in_flight:
            self._log.append(change)
            self._changes_logged += 1
        for owner, event in listeners:
            if parked := self._parked[owner]:
                yield from _helped(event, change, parked, self._foremost[owner])

    def lost_track_of(self, entry: Entry) -> bool:
        """Whether it has been in flight for more changes than the log holds."""
        return self._missed(entry) > len(self._log)

    def helpful_in_flight(self, entry: Entry, rejected_by: Collection[str]) -> Iterator[Change]:
        """The latest first."""
        owners = {(entry.profile, plugin) for plugin in rejected_by}
        alone = {entry.pod.key: entry}
        for change in itertools.islice(reversed(self._log), self._missed(entry)):
            for owner, event in self._listeners[change.kind, change.action]:
                if owner in owners and _helped(event, change, alone, alone):
                    yield change

    def _missed(self, entry: Entry) -> int:
        return self._changes_logged - self._in_flight[entry.pod.key]


def _helped(
    event: ClusterEvent, change: Change, entries: Mapping[str, Entry], foremost: Mapping[str, Entry]
) -> list[Entry]:
    try:
        keys = event.affects(change.old, change.new) if event.affects else None
        if keys is None:
            asked: Iterable[Entry] = [
                e for e in foremost.values() if not e.stands_back or _concerns(change, e.own_node)
            ]
        else:
            asked = [entries[key] for key in keys if key in entries]
    except Exception:
        log.exception("A plugin's `affects` for %s raised", change)
        asked = entries.values()
    return [e for e in asked if e.pod.uid != change.cause and _hint(event, change, e.pod)]


def _concerns(change: Change, node_name: str) -> bool:
    """False only if it is of a pod or an allocation that is certainly on other nodes."""
    versions = [each for each in (change.old, change.new) if each]
    if change.kind is kinds.POD:
        return any(pod.spec.node_name == node_name for pod in versions)
    if change.kind is NOMINATION:
        return any(nomination.node == node_name for nomination in versions)
    if change.kind is not kinds.CLAIM:
        return True
    reaches = [each.status.allocation.node_selector for each in versions if each.status.allocation]
    if not (reaches and all(reaches)):
        return True
    return any(
        all(field.matches({NAME_FIELD: node_name}) for field in term.match_fields)
        for reach in reaches
        for term in reach.node_selector_terms
    )


def _hint(event: ClusterEvent, change: Change, pod: Pod) -> bool:
    try:
        return event.hint is None or bool(event.hint(pod, change.old, change.new))
    except Exception:
        log.exception("A plugin's hint for %s raised", change)
        return True
