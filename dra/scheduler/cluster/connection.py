"""What plugins need of a running scheduler. Commands that only decide have none of it."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from dra.api import kinds
from dra.api.base import Object
from dra.api.kinds import Kind
from dra.kube import Client, Informer
from dra.kube.events import Recorder
from dra.kube.pods import PodWriter
from dra.scheduler.cluster.pod_status import PodStatusWriter
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.slots import Slots

T = TypeVar("T", bound=Object)

COMPONENT = "dra-scheduler"
_LONGEST_EVENT_DELAY = 0.25
# To the watch, a pod that finishes is deleted.
UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Service(Protocol):
    async def run(self) -> None: ...


class ClusterConnection:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.informers: dict[Kind[Any], Informer[Any]] = {}
        self.events = Recorder(client, COMPONENT, self._lull)
        self.pods = PodWriter(client, self.informer(kinds.POD))
        self.pod_status = PodStatusWriter(self.informer(kinds.POD), self.pods)
        # The tasks that are inside `until`: they wait for others, with nothing under way.
        self.parked: set[asyncio.Task[Any] | None] = set()
        # By class: what plugins share, and the scheduler runs beside the informers. Add in `setup`.
        self.services: dict[type, Service] = {}
        # By class: what plugins and executors share, and need not run.
        self.shared = Slots()
        # Tells the queue of a change that is not in the snapshot, such as one of a plugin's own.
        self.notify: Callable[[Change], None] = lambda change: None
        self._waiters: dict[tuple[Kind[Any], str], set[asyncio.Event]] = {}

    def informer(self, kind: Kind[T]) -> Informer[T]:
        """The one informer of a kind that a plugin watches. It feeds the snapshot."""
        if kind not in self.informers:
            params = UNFINISHED if kind is kinds.POD else None
            optional = self.client.served.is_custom(kind)
            informer = Informer(self.client, kind, params=params, optional=optional)
            informer.subscribe(lambda old, new: self._wake(kind, new or old))
            self.informers[kind] = informer
        return self.informers[kind]

    async def until(
        self, holds: Callable[[], object], watched: Iterable[tuple[Kind[Any], str]], timeout: float
    ) -> bool:
        """Wait for a condition on the objects with these kinds and keys. False on time-out."""
        changed = asyncio.Event()
        keys = set(watched)
        for key in keys:
            self._waiters.setdefault(key, set()).add(changed)
        self.parked.add(task := asyncio.current_task())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not holds():
                        changed.clear()
                        await changed.wait()
            return bool(holds())
        finally:
            self.parked.discard(task)
            for key in keys:
                self._waiters[key].discard(changed)
                if not self._waiters[key]:
                    del self._waiters[key]

    def _wake(self, kind: Kind[Any], obj: Object | None) -> None:
        for waiter in self._waiters.get((kind, obj.key if obj else ""), ()):
            waiter.set()

    async def _lull(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_EVENT_DELAY):
                await self.client.idle.wait()
