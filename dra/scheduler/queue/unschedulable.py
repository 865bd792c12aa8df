"""Which rejected pods a change could help, according to the plugins that rejected them."""

import itertools
import logging
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from dra.api import kinds
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.scheduler.framework import Action, ClusterEvent
from dra.scheduler.queue.changed_nodes import concerns
from dra.scheduler.queue.queued_pods import QueuedPod
from dra.scheduler.snapshot.changes import Change

log = logging.getLogger(__name__)

# A pod that no plugin rejected had no node to be rejected for.
NOBODY = ""
_MOST_LOGGED_CHANGES = 10_000

# A profile's name and a plugin's.
_Owner = tuple[str, str]


class UnschedulablePods:
    """Changes are logged while pods are in flight, since those may yet be rejected."""

    def __init__(self, events: Mapping[str, Mapping[str, Iterable[ClusterEvent]]]) -> None:
        """`events` is by profile, then by plugin."""
        # By pod key, under each plugin whose changes can name the pod.
        self._by_name: dict[_Owner, dict[str, QueuedPod]] = {}
        # Those of them that are also asked about a change which names no pod.
        self._listening: dict[_Owner, dict[str, QueuedPod]] = {}
        self._owners: dict[str, set[_Owner]] = {}
        self._listeners: dict[tuple[Kind[Any], Action], list[tuple[_Owner, ClusterEvent]]] = {}
        # By pod key, earliest first: how many changes had been logged when its attempt began.
        self._in_flight: dict[str, int] = {}
        self._log: deque[Change] = deque(maxlen=_MOST_LOGGED_CHANGES)
        self._changes_logged = 0
        any_node = {NOBODY: [ClusterEvent(kinds.NODE, Action.ADD)]}
        for profile, by_plugin in events.items():
            for plugin, awaited in {**by_plugin, **any_node}.items():
                self._by_name[profile, plugin], self._listening[profile, plugin] = {}, {}
                for event in awaited:
                    for action in event.action:
                        listeners = self._listeners.setdefault((event.kind, action), [])
                        listeners.append(((profile, plugin), event))

    def start_logging(self, queued: QueuedPod) -> None:
        self._in_flight[queued.pod.key] = self._changes_logged

    def add(
        self, queued: QueuedPod, rejected_by: Collection[str], awaited: Collection[str]
    ) -> None:
        """Of the plugins' changes that concern all pods, it hears of those of the `awaited`."""
        profile, key = queued.profile, queued.pod.key
        queued.rejected_by = [name for name in rejected_by if (profile, name) in self._by_name]
        owners = {(profile, name) for name in (*awaited, *_may_name(queued))}
        self._owners[key] = owners & self._by_name.keys()
        for owner in self._owners[key]:
            self._by_name[owner][key] = queued
            if owner[1] in awaited:
                self._listening[owner][key] = queued

    def mark_represented(self, queued: QueuedPod) -> None:
        """Only a change that names this pod, or concerns its own node, helps it now."""
        queued.is_represented = True
        for owner in () if queued.own_node else self._owners[queued.pod.key]:
            self._listening[owner].pop(queued.pod.key, None)

    def remove(self, queued: QueuedPod) -> None:
        """It is neither unschedulable nor in flight any more."""
        for owner in self._owners.pop(queued.pod.key, ()):
            del self._by_name[owner][queued.pod.key]
            self._listening[owner].pop(queued.pod.key, None)
        queued.rejected_by, queued.is_represented = (), False
        if self._in_flight.pop(queued.pod.key, None) is not None:
            # Under load some pod is always in flight, and the log keeps outdated objects alive.
            earliest = next(iter(self._in_flight.values()), self._changes_logged)
            while len(self._log) > self._changes_logged - earliest:
                self._log.popleft()

    def helped_by(self, change: Change) -> Iterator[QueuedPod]:
        """A pod that is still unschedulable after its turn may come again."""
        listeners = self._listeners.get((change.kind, change.action), ())
        if listeners and self._in_flight:
            self._log.append(change)
            self._changes_logged += 1
        for owner, event in listeners:
            if pods := self._by_name[owner]:
                yield from _helped(event, change, pods, self._listening[owner])

    def lost_track_of(self, queued: QueuedPod) -> bool:
        """Whether it has been in flight for more changes than the log holds."""
        return self._missed(queued) > len(self._log)

    def helpful_in_flight(
        self, queued: QueuedPod, rejected_by: Collection[str]
    ) -> Iterator[Change]:
        """The latest first."""
        owners = {(queued.profile, plugin) for plugin in rejected_by}
        alone = {queued.pod.key: queued}
        for change in itertools.islice(reversed(self._log), self._missed(queued)):
            for owner, event in self._listeners[change.kind, change.action]:
                if owner in owners and _helped(event, change, alone, alone):
                    yield change

    def _missed(self, queued: QueuedPod) -> int:
        return self._changes_logged - self._in_flight[queued.pod.key]


def _helped(
    event: ClusterEvent,
    change: Change,
    pods: Mapping[str, QueuedPod],
    listening: Mapping[str, QueuedPod],
) -> list[QueuedPod]:
    try:
        keys = event.affects(change.old, change.new) if event.affects else None
        if keys is None:
            asked: Iterable[QueuedPod] = [
                e
                for e in listening.values()
                if not e.is_represented or concerns(change, e.own_node)
            ]
        else:
            asked = [pods[key] for key in keys if key in pods]
    except Exception:
        log.exception("A plugin's `affects` for %s raised", change)
        asked = pods.values()
    others = (e for e in asked if change.cause != e.pod.uid and change.cause not in e.companions)
    return [e for e in others if _hint(event, change, e.pod)]


def _hint(event: ClusterEvent, change: Change, pod: Pod) -> bool:
    try:
        return event.hint is None or bool(event.hint(pod, change.old, change.new))
    except Exception:
        log.exception("A plugin's hint for %s raised", change)
        return True


def _may_name(queued: QueuedPod) -> Collection[str]:
    """A change that names the pod, such as one to its claim, may change its signature."""
    return {*queued.rejected_by, *(queued.signature.plugins if queued.signature else ())}
