"""Keeps the members that have succeeded in the snapshot. To the main watch, they are deleted."""

import asyncio

from dra.api import kinds
from dra.api.gang_forms import membership_of
from dra.api.pods import Pod
from dra.kube import Informer
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.gangs import GANG
from dra.scheduler.snapshot.snapshot import Snapshot


class _MemberInformer(Informer[Pod]):
    """No selector can pick members out, and other finished pods may be very many."""

    def _store(self, obj: Pod) -> None:
        if obj.key in self.objects or membership_of(obj):
            super()._store(obj)


class FinishedMembers:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._snapshot = snapshot
        self._informer = _MemberInformer(
            live.client, kinds.POD, params={"fieldSelector": "status.phase=Succeeded"}
        )
        self._informer.subscribe(self._note)

    async def run(self) -> None:
        """A cluster without gangs is spared the watch."""
        if not self._snapshot.gangs:
            first_gang = asyncio.Event()
            self._snapshot.watch_objects(GANG, lambda old, new: first_gang.set())
            await first_gang.wait()
        await self._informer.run()

    def _note(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            self._snapshot.gangs.note_finished(pod.key, new)
