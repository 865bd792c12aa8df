"""Every write to a pod."""

import asyncio
import time
import uuid
from collections.abc import Mapping
from functools import partial

from dra.api import kinds
from dra.api.base import VERSION_BUMP_ANNOTATION, format_time
from dra.api.nomination import nomination_annotations
from dra.api.pods import Pod
from dra.kube.client import STRATEGIC_PATCH, Client
from dra.kube.conflicts import MOST_CONFLICTS, retry_on_conflict
from dra.kube.errors import ApiError, Conflict, NotFound
from dra.kube.informer import Informer
from dra.kube.transport import pause


class PodWriter:
    def __init__(self, client: Client, pods: Informer[Pod]) -> None:
        self._client = client
        self._pods = pods

    async def patch_status(self, pod: Pod, status: Mapping[str, object]) -> Pod:
        """Conditions merge by type. Raises Conflict if the pod has changed."""
        patched = await self._client.patch(pod, {"status": status}, "status", STRATEGIC_PATCH)
        return self._pods.observe(patched)

    async def annotate_nomination(self, pod: Pod, node_name: str, waiting: bool) -> Pod:
        """An empty name ends it. Raises Conflict if the pod has changed."""
        mark = {"metadata": {"annotations": nomination_annotations(pod, node_name, waiting)}}
        return self._pods.observe(await self._client.patch(pod, mark, "status"))

    async def evict(self, pod: Pod, reason: str, message: str, *, only_mark: bool = False) -> None:
        """Mark this very pod as disrupted, then delete it. Budgets are the caller's business."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": reason,
            "message": message,
            "lastTransitionTime": format_time(time.time()),
        }

        async def attempt(current: Pod | None) -> None:
            if current and not (current.deleting or current.finished):
                mark = current.condition("DisruptionTarget")
                if not (mark and (mark.status, mark.message) == ("True", message)):
                    await self.patch_status(current, {"conditions": [condition]})
                if not only_mark:
                    await self._client.delete(current)

        reread = partial(self._pods.reread, pod)
        await retry_on_conflict(attempt, await reread(), reread)

    async def bump_version(self, pod: Pod) -> Pod | None:
        """The pod as it is once no binding sent so far can still land; None if it is gone."""
        while (current := await self._pods.reread(pod)) and not current.spec.node_name:
            mark = {"metadata": {"annotations": {VERSION_BUMP_ANNOTATION: uuid.uuid4().hex}}}
            try:
                return self._pods.observe(await self._client.patch(current, mark, "status"))
            except (Conflict, NotFound):
                continue
        return current

    async def bind(self, pod: Pod, node_name: str) -> None:
        """Returns if the pod is on that node. Raises ApiError only if it is not, and will not be.

        The caller gives the pod's claims up after a failure, so doubt has to be settled first.
        """
        known = self._pods.objects.get(pod.key)
        current: Pod | None = known if known and known.uid == pod.uid else pod
        for _ in range(MOST_CONFLICTS):
            if current is None or current.deleting:
                raise NotFound(404, f"pod {pod.key} is gone, or being deleted")
            if current.spec.node_name:
                break
            try:
                await self._send_binding(current, node_name)
                return
            except ApiError as error:
                if error.maybe_applied:
                    current = await self.settle(pod)
                elif isinstance(error, Conflict):
                    current = await self._pods.reread(pod)
                else:
                    raise
        if not (current and current.spec.node_name == node_name):
            where = current and current.spec.node_name
            raise Conflict(
                409, f"it was bound to {where}" if where else "the binding keeps failing"
            )

    async def _send_binding(self, pod: Pod, node_name: str) -> None:
        # The version is what lets `bump_version` stop a binding that is still on its way.
        version = pod.metadata.resource_version
        binding = {
            "metadata": {"name": pod.name, "uid": pod.uid, "resourceVersion": version},
            "target": {"kind": "Node", "name": node_name},
        }
        path = self._client.path(kinds.POD, pod.namespace, pod.name, "binding")
        await self._client.request("POST", path, binding)

    async def settle(self, pod: Pod) -> Pod | None:
        """`bump_version`, for as long as it takes."""
        failures = 0
        while True:
            try:
                return await self.bump_version(pod)
            except ApiError:
                failures += 1
                await asyncio.sleep(pause(failures))
