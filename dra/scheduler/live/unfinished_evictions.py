"""Deletes what is left of a victim gang after a crash, or a deletion that failed.

All of its members are marked before the first is deleted. So a marked member of a gang that is
short has been left behind, and its preemptor may no longer have a reason to evict it.
"""

import logging

from dra.api import kinds
from dra.api.pods import Pod
from dra.kube import ApiError, NotFound
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.live.eviction import PREEMPTED
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# The attempt that marked the pod usually deletes it well within this.
_HEAD_START_SECONDS = 1.0


class UnfinishedEvictions:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._snapshot = snapshot
        self._live = live
        self._pods = live.informer(kinds.POD)
        self._queue = WorkQueue(self._finish)

    async def run(self) -> None:
        self._pods.subscribe(self._changed)
        for pod in self._pods.objects.values():
            self._changed(None, pod)
        await self._queue.run()

    def _changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._is_marked(new):
            self._queue.add_after(new.key, _HEAD_START_SECONDS)

    def _is_marked(self, pod: Pod) -> bool:
        mark = self._snapshot.gangs.of(pod) and pod.condition("DisruptionTarget")
        return bool(mark and (mark.status, mark.reason) == ("True", PREEMPTED))

    async def _finish(self, key: str) -> None:
        pod = self._pods.objects.get(key)
        if not (pod and self._is_marked(pod) and (gang := self._snapshot.gangs.of(pod))):
            return
        if self._snapshot.pods[pod.uid].evicted:
            raise Retry
        if gang.spec.evicted_whole and len(gang.placed) + gang.finished() < gang.spec.minimum:
            try:
                await self._live.client.delete(pod)
            except NotFound:
                return
            except ApiError as error:
                log.warning("Cannot delete pod %s of an evicted gang yet: %s", key, error)
                raise Retry from error
            log.info("Deleted pod %s, which was left of an evicted gang", key)
