"""Carrying out `report_failure`: first the annotation on the claim, then any evictions.

Evictions follow from the annotation alone, so the next controller finishes them after a crash.
"""

import logging
import time
from contextlib import suppress

from dra.api import kinds
from dra.api.allocator_reports import LONGEST_MESSAGE, DeviceFailure
from dra.api.base import format_time, object_key
from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.api.text import printable
from dra.controller.cache import ClusterCache, is_live
from dra.controller.claim_lifecycle import ClaimLifecycle
from dra.controller.hooks import HookCaller
from dra.kube import ApiError, Conflict, NotFound
from dra.runtime.workqueue import Retry

log = logging.getLogger(__name__)


class DeviceFailures:
    def __init__(self, cache: ClusterCache, hooks: HookCaller, lifecycle: ClaimLifecycle) -> None:
        self._cache = cache
        self._hooks = hooks
        self._lifecycle = lifecycle
        # By claim UID: the message and `replace_pod` of reports that are not on the claim yet.
        self._unwritten: dict[str, tuple[str, bool]] = {}

    def report(self, uid: str, reason: str, replace_pod: bool) -> None:
        """`handle` must follow."""
        claim = self._cache.claims_by_uid.get(uid)
        if not (claim and (self._lifecycle.is_ours(claim) or self._lifecycle.is_allocating(uid))):
            log.info("%s reported a failure of %r, which is not allocated", self._hooks.driver, uid)
            return
        message = printable(reason, LONGEST_MESSAGE) or "the driver gave no reason"
        _, replacing = self._unwritten.get(uid, ("", False))
        self._unwritten[uid] = (message, replace_pod or replacing)

    async def handle(self, uid: str) -> None:
        """Call it when no `allocate` is under way for the claim. Raises ApiError or Retry."""
        claim = self._cache.claims_by_uid.get(uid)
        if claim is None or not self._lifecycle.is_ours(claim):
            self._unwritten.pop(uid, None)
            return
        if reported := self._unwritten.get(uid):
            claim = await self._record(claim, *reported)
            if self._unwritten[uid] is reported:
                del self._unwritten[uid]
        failure = DeviceFailure.of(claim)
        if failure and failure.replace_pod:
            pods = [pod for pod in self._pods_of(claim) if pod.uid in failure.pods]
            if not all([await self._evict(claim, pod) for pod in pods]):
                raise Retry

    async def _record(self, claim: ResourceClaim, message: str, replace_pod: bool) -> ResourceClaim:
        last, driver = DeviceFailure.of(claim), self._hooks.driver
        failure = DeviceFailure(
            driver=driver,
            since=last.since if last else format_time(time.time()),
            message=message,
            replace_pod=replace_pod or bool(last and last.replace_pod),
            pods=tuple(each.uid for each in claim.status.reserved_for if each.is_pod),
        )
        if failure == last:
            return claim
        claim = await self._cache.writer.annotate(claim, {failure.annotation: failure.encode()})
        self._hooks.warn([claim], "DeviceFailed", f"a device has failed: {message}")
        for pod in self._pods_of(claim):
            text = f"{driver}: a device of claim {claim.name} has failed: {message}"
            self._cache.recorder.record(pod, "Warning", "DeviceFailed", text)
        return claim

    def _pods_of(self, claim: ResourceClaim) -> list[Pod]:
        keys = (object_key(claim.namespace, each.name) for each in claim.status.reserved_for)
        pods = filter(None, map(self._cache.pods.objects.get, keys))
        return [pod for pod in pods if is_live(pod) and claim.is_reserved_for(pod)]

    async def _evict(self, claim: ResourceClaim, pod: Pod) -> bool:
        """Through the Eviction API, so that a mistaken allocator cannot break a budget."""
        client = self._cache.client
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path = client.path(kinds.POD, pod.namespace, pod.name, "eviction")
        try:
            with suppress(NotFound):
                await client.request("POST", path, eviction)
                log.info("%s evicted %s, as a device has failed", self._hooks.driver, pod.key)
        except ApiError as error:
            if not isinstance(error, Conflict):  # Then our copy of the pod is behind.
                text = f"cannot evict pod {pod.name} yet: {error}"
                self._hooks.warn([claim], "EvictionFailed", text)
            return False
        return True
