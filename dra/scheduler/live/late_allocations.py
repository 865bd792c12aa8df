"""Allocations that land just after a fence has gone.

kube-scheduler writes an allocation up to seconds after choosing it, and does not look again. What
it chose behind the fence, we may have given away since. Nothing can stop that write once the fence
has gone. But the kubelet starts no pod whose claim has been cleared, and a pod that is bound
already is evicted, as the kubelet would reject one whose device plugin has run out.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.kube import NotFound
from dra.kube.claims import ClaimWriter
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.claims import releasable
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# An overlap that shows only later has another cause, and its pods are at work.
_LATE_SECONDS = 30.0


class LateAllocations:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._snapshot = snapshot
        self._live = live
        self._writer = ClaimWriter(live.client, live.informer(kinds.CLAIM))
        self._once_owned: set[str] = set()
        # By claim UID: when it was seen, on the monotonic clock.
        self._late: dict[str, float] = {}

    def note(self, old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
        """Whether this change brings a late allocation."""
        ownership = self._snapshot.claims.ownership
        self._once_owned |= ownership.owned
        if old and not (new and new.status.allocation):
            self._late.pop(old.uid, None)
        if not (new and new.status.allocation) or (old and old.status.allocation):
            return False
        drivers = {result.driver for result in new.status.allocation.devices.results}
        if ownership.allocatable is not None and drivers & self._once_owned - ownership.allocatable:
            self._late[new.uid] = time.monotonic()
        return new.uid in self._late

    async def settle(self, holders: Sequence[ResourceClaim]) -> bool:
        """The first of these claims keeps the device. True if one was cleared. Raises ApiError."""
        since = time.monotonic() - _LATE_SECONDS
        in_order = sorted(holders, key=lambda claim: self._late.get(claim.uid, since))
        late = [claim for claim in in_order[1:] if self._late.get(claim.uid, since) > since]
        return any([await self._take_back(claim) for claim in late])

    async def _take_back(self, claim: ResourceClaim) -> bool:
        users = [self._snapshot.pods.get(each.uid) for each in claim.status.reserved_for]
        if not (releasable(claim) and all(users)):
            return False
        # This also marks each pod for `LateBindings`: its binding may be on its way.
        current = [await self._live.pods.bump_version(user.pod) for user in users if user]
        pods = list(filter(None, current))
        taken = f"Claim {claim.name} was given devices that were taken, just as their fence went"
        if any(pod.spec.node_name for pod in pods):
            # It may have started, so Kubernetes frees the claim only once the pod has ended.
            for pod in pods:
                await self._live.pods.evict(pod, "AllocatedTwice", taken)
                self._tell(pod, "Evicted", taken)
            return False
        with suppress(NotFound):
            await self._writer.clear(claim)
        for pod in pods:
            advice = "If the pod is bound and does not start, delete it."
            self._tell(pod, "AllocationCleared", f"{taken}. {advice}")
        return True

    def _tell(self, pod: Pod, reason: str, message: str) -> None:
        log.warning("Pod %s: %s: %s", pod.key, reason, message)
        self._live.events.record(pod, "Warning", reason, message)
