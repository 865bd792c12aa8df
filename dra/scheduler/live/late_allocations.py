"""Allocations that land just after a fence has gone.

kube-scheduler writes an allocation up to seconds after choosing it, and does not look again. What
it chose behind the fence, we may have given away since. Nothing can stop that write once the fence
has gone, but the kubelet starts no pod whose claim has been cleared.
"""

import logging
from contextlib import suppress

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.kube import NotFound
from dra.kube.claims import ClaimWriter
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.claims import releasable
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)


class LateAllocations:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._snapshot = snapshot
        self._live = live
        self._writer = ClaimWriter(live.client, live.informer(kinds.CLAIM))
        self._once_owned: set[str] = set()
        # Claim UIDs.
        self._late: set[str] = set()

    def note(self, old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
        """Whether this change brings a late allocation."""
        ownership = self._snapshot.claims.ownership
        self._once_owned |= ownership.owned
        if old and not (new and new.status.allocation):
            self._late.discard(old.uid)
        if not (new and new.status.allocation) or (old and old.status.allocation):
            return False
        drivers = {result.driver for result in new.status.allocation.devices.results}
        if ownership.allocatable is not None and drivers & self._once_owned - ownership.allocatable:
            self._late.add(new.uid)
        return new.uid in self._late

    async def take_back(self, claim: ResourceClaim) -> bool:
        """Only if it is late, and no pod can be using it yet. Raises ApiError."""
        users = [self._snapshot.pods.get(each.uid) for each in claim.status.reserved_for]
        pods = [user.pod for user in users if user]
        if not (claim.uid in self._late and releasable(claim) and len(pods) == len(users)):
            return False
        for pod in pods:
            # This also marks the pod for `LateBindings`: its binding may be on its way.
            current = await self._live.pods.bump_version(pod)
            if current and current.spec.node_name:
                return False
        with suppress(NotFound):
            await self._writer.clear(claim)
        message = (
            f"Claim {claim.name} was given devices that were taken, just as their fence was "
            "removed, and has been cleared. If the pod is bound and does not start, delete it."
        )
        for pod in pods:
            log.warning("Pod %s: %s", pod.key, message)
            self._live.events.record(pod, "Warning", "AllocationCleared", message)
        return True
