"""Volumes and volume claims as we are about to write them, so that every profile sees them taken.

News of an object ends what was assumed of it. The write's version check then decides.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dra.api.base import Object
from dra.api.kinds import Kind, kind_of
from dra.scheduler.snapshot.journal import Journal

_Key = tuple[Kind[Any], str]


class _AssumedVolume(NamedTuple):
    stored: Object | None
    # By pod UID. The last one shows.
    versions: Mapping[str, Object]


class AssumedVolumes:
    def __init__(
        self,
        journal: Journal,
        objects: Mapping[Kind[Any], Mapping[str, Object]],
        show: Callable[[Kind[Any], str, Object | None, str], None],
    ) -> None:
        """`show(kind, key, object, cause)` puts a version into `objects`."""
        self._journal = journal
        self._objects = objects
        self._show = show
        self._assumed: dict[_Key, _AssumedVolume] = {}

    def assume(self, volume: Object, pod_uid: str) -> None:
        kind, name = key = kind_of(volume), volume.key
        stored, versions = self._assumed.get(key) or (self._objects[kind].get(name), {})
        self._set(key, _AssumedVolume(stored, {**versions, pod_uid: volume}))
        self._show(kind, name, volume, pod_uid)

    def forget(self, pod_uid: str) -> tuple[Object, ...]:
        """Returns what was assumed for the pod."""
        own = [(key, each) for key, each in self._assumed.items() if pod_uid in each.versions]
        for key, (stored, versions) in own:
            rest = {uid: volume for uid, volume in versions.items() if uid != pod_uid}
            self._set(key, _AssumedVolume(stored, rest) if rest else None)
            self._show(*key, next(reversed(rest.values()), stored), pod_uid)
        return tuple(each.versions[pod_uid] for _, each in own)

    def note_news(self, kind: Kind[Any], name: str) -> None:
        if (kind, name) in self._assumed:
            self._set((kind, name), None)

    def _set(self, key: _Key, assumed: _AssumedVolume | None) -> None:
        self._journal.save((self, key), self._set, key, self._assumed.pop(key, None))
        if assumed:
            self._assumed[key] = assumed
