"""One snapshot that outlasts changes, since building it takes longer than drawing the map."""

from collections.abc import Sequence

from dra.api.base import Object
from dra.api.kinds import kind_of
from dra.scheduler.snapshot.snapshot import Snapshot


class KeptSnapshot:
    def __init__(self) -> None:
        self._snapshot = Snapshot()
        # By identity: objects are immutable, and a watch replaces only those that change.
        self._objects: dict[int, Object] = {}

    def of(self, objects: Sequence[Object]) -> Snapshot:
        """It is good until the next call, and is only to be read."""
        former, present = self._objects, {id(obj): obj for obj in objects}
        self._objects = {}  # After a failure, it starts afresh.
        if 2 * len(former.keys() & present.keys()) <= len(present):
            self._snapshot, former = Snapshot(), {}
        for obj in (obj for identity, obj in former.items() if identity not in present):
            self._snapshot.store(kind_of(obj), obj.key, None)
        for obj in (obj for identity, obj in present.items() if identity not in former):
            self._snapshot.put(obj)
        self._objects = present
        return self._snapshot
