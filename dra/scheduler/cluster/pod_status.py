"""Keeps each pending pod's PodScheduled condition and nominated node as we last decided them."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from dra.api.base import format_time
from dra.api.nomination import annotated_nomination, awaits_running_pods
from dra.api.pods import Pod
from dra.api.text import printable
from dra.kube import ApiError, Conflict, Informer, NotFound
from dra.kube.pods import PodWriter
from dra.runtime.workqueue import Retry, WorkQueue

log = logging.getLogger(__name__)

SCHEDULED = "PodScheduled"
_LONGEST_MESSAGE = 1024
# So that a crowd of pods that do not fit cannot queue up in front of the bindings.
_MOST_WRITES_AT_ONCE = 8


@dataclass
class _WantedStatus:
    condition: tuple[str, str] | None = None
    nominated_node: str | None = None
    # For pods there to end by themselves.
    waiting: bool = False


class PodStatusWriter:
    def __init__(self, pods: Informer[Pod], writer: PodWriter) -> None:
        # Another scheduler would write its own word back, so its pods get only an annotation.
        self.speaks_for: Callable[[Pod], bool] = lambda pod: True
        self._pods = pods
        self._writer = writer
        self._wanted: dict[str, _WantedStatus] = {}
        self._queue = WorkQueue(self._write)
        self._slots = asyncio.Semaphore(_MOST_WRITES_AT_ONCE)
        self.run = self._queue.run
        pods.subscribe(self._drop_when_settled)

    def not_scheduled(
        self, pod: Pod, message: str, reason: str = "Unschedulable", delay: float = 0.0
    ) -> None:
        """With a delay, nothing is written if the pod moves on within it."""
        if self.speaks_for(pod) and (wanted := self._wanted_for(pod)):
            wanted.condition = (reason, printable(message, _LONGEST_MESSAGE))
            self._queue.add_after(pod.key, delay)

    def nominate(self, pod: Pod, node_name: str, waiting: bool = False) -> None:
        if wanted := self._wanted_for(pod):
            wanted.nominated_node, wanted.waiting = node_name, waiting
            self._queue.add(pod.key)

    def withdraw(self, pod: Pod) -> None:
        """What has not been written about why it waits no longer holds."""
        if wanted := self._wanted.get(pod.key):
            wanted.condition = None

    def _wanted_for(self, pod: Pod) -> _WantedStatus | None:
        current = self._pods.objects.get(pod.key)
        if current is None or current.uid != pod.uid or current.spec.node_name:
            return None
        return self._wanted.setdefault(pod.key, _WantedStatus())

    def _drop_when_settled(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.spec.node_name):
            self._wanted.pop(old.key, None)

    async def _write(self, key: str) -> None:
        async with self._slots:
            pod, wanted = self._pods.objects.get(key), self._wanted.get(key)
            if not (pod and wanted):
                return
            try:
                try:
                    await self._send(pod, wanted)
                except Conflict:
                    if await self._pods.reread(pod):
                        self._queue.add(key)
            except NotFound:
                pass
            except ApiError as error:
                log.warning("Cannot update the status of pod %s: %s", key, error)
                raise Retry from error

    async def _send(self, pod: Pod, wanted: _WantedStatus) -> None:
        """A nomination that moves between status and annotation is never absent from both."""
        ours = self.speaks_for(pod)
        if wanted.waiting or not ours:
            pod = await self._annotate(pod, wanted.nominated_node, wanted.waiting)
        if ours and (status := _difference(pod, wanted)):
            pod = await self._writer.patch_status(pod, status)
        if ours and not wanted.waiting and wanted.nominated_node is not None:
            await self._annotate(pod, "", False)

    async def _annotate(self, pod: Pod, node: str | None, waiting: bool) -> Pod:
        if node is None or (node, waiting) == (annotated_nomination(pod), awaits_running_pods(pod)):
            return pod
        return await self._writer.annotate_nomination(pod, node, waiting)


def _difference(pod: Pod, wanted: _WantedStatus) -> dict[str, object]:
    status: dict[str, object] = {}
    node = "" if wanted.waiting else wanted.nominated_node
    if node not in (None, pod.status.nominated_node_name):
        status["nominatedNodeName"] = node or None
    known = pod.condition(SCHEDULED)
    if wanted.condition and wanted.condition != (known and (known.reason, known.message)):
        reason, message = wanted.condition
        condition = {"type": SCHEDULED, "status": "False", "reason": reason, "message": message}
        if known is None or known.status != "False":
            condition["lastTransitionTime"] = format_time(time.time())
        status["conditions"] = [condition]
    return status
