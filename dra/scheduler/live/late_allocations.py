"""Allocations that land just after a fence has gone.

kube-scheduler writes an allocation up to seconds after choosing it, and does not look again. What
it chose behind the fence, we may have given away since. Nothing can stop that write once the fence
has gone. But the kubelet starts no pod whose claim has been cleared, and a pod that is bound
already is evicted, as the kubelet would reject one whose device plugin has run out.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

from cachetools import TTLCache

from dra.api import kinds
from dra.api.base import parse_time
from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.devices.inventory.ledger import Ledger
from dra.devices.inventory.slices import PoolKey
from dra.devices.inventory.views import overbookings
from dra.kube import NotFound
from dra.kube.claims import ClaimWriter
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.claims import releasable
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# A claim that could not be taken back within this time is left alone: its pods are at work.
_LATE_SECONDS = 30.0


class LateAllocations:
    """Takes back those that landed on taken devices. `ledger` has the stored claims."""

    def __init__(self, snapshot: Snapshot, live: ClusterConnection, ledger: Ledger) -> None:
        self._snapshot = snapshot
        self._live = live
        self._ledger = ledger
        self._writer = ClaimWriter(live.client, live.informer(kinds.CLAIM))
        self._once_owned: set[str] = set()
        # By claim UID: the UIDs of the claims that had its devices when it landed.
        self._late: TTLCache[str, set[str]] = TTLCache(math.inf, _LATE_SECONDS)

    def note(self, old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
        """Whether this change, which the ledger has by now, brings a late allocation."""
        ownership = self._snapshot.claims.ownership
        self._once_owned |= ownership.owned
        if old and not (new and new.status.allocation):
            self._late.pop(old.uid, None)
        if not (new and new.status.allocation) or (old and old.status.allocation):
            return False
        if ownership.allocatable is None:
            return False
        unfenced = self._once_owned - ownership.allocatable
        results = new.status.allocation.devices.results
        earlier: set[str] = set()
        for key in {PoolKey(each.driver, each.pool) for each in results if each.driver in unfenced}:
            for found in overbookings(key, self._snapshot.devices.pool(key), self._ledger):
                if new.uid in (holders := {each.uid for each in found.holders}):
                    earlier |= holders - {new.uid}
        if earlier:
            self._late[new.uid] = earlier
        return bool(earlier)

    async def settle(self, holders: Sequence[ResourceClaim]) -> bool:
        """True if one of these overlapping claims was cleared. Raises ApiError."""
        cleared = False
        for claim in holders:
            if earlier := [each for each in holders if each.uid in self._late.get(claim.uid, ())]:
                cleared |= await self._take_back(claim, earlier)
        return cleared

    async def _take_back(self, claim: ResourceClaim, earlier: Sequence[ResourceClaim]) -> bool:
        users = self._users(claim)
        if not releasable(claim) or len(users) < len(claim.status.reserved_for):
            return False
        # This also marks each pod for `LateBindings`: its binding may be on its way.
        pods = list(filter(None, [await self._live.pods.bump_version(user) for user in users]))
        # After a break in the watch, claims are not seen in the order of their allocation.
        if any(_first_start(pods) < _first_start(self._users(each)) for each in earlier):
            return False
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

    def _users(self, claim: ResourceClaim) -> list[Pod]:
        known = (self._snapshot.pods.get(each.uid) for each in claim.status.reserved_for)
        return [each.pod for each in known if each]

    def _tell(self, pod: Pod, reason: str, message: str) -> None:
        log.warning("Pod %s: %s: %s", pod.key, reason, message)
        self._live.events.record(pod, "Warning", reason, message)


def _first_start(pods: Iterable[Pod]) -> float:
    starts = (parse_time(pod.status.start_time) for pod in pods)
    return min(filter(None, starts), default=math.inf)
