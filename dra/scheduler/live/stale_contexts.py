"""Deletes the contexts that outlive their pod's binding: after a crash, or a write that failed."""

import logging
from collections.abc import Collection

from dra.api import kinds
from dra.api.base import Object
from dra.kube import ApiError
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.claims.negotiation import own_context
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# The attempt that bound the pod usually deletes its context well within this.
_HEAD_START_SECONDS = 1.0


class StaleContexts:
    def __init__(
        self, snapshot: Snapshot, live: ClusterConnection, scheduler_names: Collection[str]
    ) -> None:
        self._snapshot = snapshot
        self._live = live
        self._scheduler_names = scheduler_names
        self._pods = live.informer(kinds.POD)
        self._queue = WorkQueue(self._tidy)

    async def run(self) -> None:
        if contexts := self._live.informers.get(kinds.CONTEXT):
            contexts.subscribe(self._changed)
            self._pods.subscribe(self._changed)
            for context in contexts.objects.values():
                self._changed(None, context)
            await self._queue.run()

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if new and new.key in self._snapshot.objects(kinds.CONTEXT):
            pod = self._pods.objects.get(new.key)
            if pod and pod.spec.node_name and pod.spec.scheduler_name in self._scheduler_names:
                self._queue.add_after(new.key, _HEAD_START_SECONDS)

    async def _tidy(self, key: str) -> None:
        pod = self._pods.objects.get(key)
        if not (pod and pod.spec.node_name and (context := own_context(self._snapshot, pod))):
            return
        # A pod that came with its nodeName may still be negotiating.
        claims = map(self._snapshot.claims.stored.get, pod.claim_keys())
        if all(claim and claim.is_reserved_for(pod) for claim in claims):
            try:
                await self._live.client.delete(context)
            except ApiError as error:
                log.warning("Cannot delete the context of pod %s yet: %s", key, error)
                raise Retry from error
