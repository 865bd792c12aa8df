"""The writes of a preemption: the nomination is stored first, and then the victims are deleted."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from http import HTTPStatus
from typing import TypeVar

from dra.api.nomination import stored_nomination
from dra.kube import ApiError
from dra.scheduler.claims.extended_writes import ClaimRefused, ExtendedClaimWrites
from dra.scheduler.claims.needs import claim_to_make
from dra.scheduler.claims.refused_claim import RefusedClaim
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cycle.plan import Eviction
from dra.scheduler.framework import Code, Pod, Status, kinds
from dra.scheduler.snapshot.placement import Nomination
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

T = TypeVar("T")

PREEMPTED = "PreemptionByScheduler"
_NOMINATION_SECONDS = 5.0
# A victim that was never bound is tried again after this long.
_VICTIM_RETRY_SECONDS = 0.1


class Evictor:
    def __init__(
        self, snapshot: Snapshot, live: ClusterConnection, interrupt: Callable[[Pod, Status], bool]
    ) -> None:
        """`interrupt` ends the attempt of a pod that is not bound yet, if it is still in time."""
        self._snapshot = snapshot
        self._live = live
        self._interrupt = interrupt

    async def evict(self, evictions: Sequence[Eviction], nominations: Sequence[Nomination]) -> bool:
        """False if the room is no longer wanted. Raises ApiError, once all have been tried."""
        wanted = {each.nomination.pod.uid: each.nomination for each in evictions}
        wanted |= {each.pod.uid: each for each in nominations if each.node}
        if not all(await _all_of(map(self._still_waits, wanted.values()))):
            return False
        await _all_of(map(self._try_extended_claim, wanted.values()))
        await _all_of(map(self._mark_member, evictions))
        await _all_of(map(self._evict, evictions))
        return True

    async def _try_extended_claim(self, nomination: Nomination) -> None:
        """Nobody is evicted for a claim that the cluster will then refuse, as a quota may."""
        pod = nomination.pod
        if claim := claim_to_make(self._snapshot, pod, nomination.node):
            try:
                await ExtendedClaimWrites(self._live).create(claim, dry_run=True)
            except ClaimRefused as error:
                # The next attempt gives this reason, and may find a node with a device plugin.
                refused = RefusedClaim.of(self._snapshot, pod)
                refused.note(claim, str(error), error.remedy, time.time())
                raise ApiError(HTTPStatus.FORBIDDEN, str(error)) from error

    async def _mark_member(self, eviction: Eviction) -> None:
        """So that UnfinishedEvictions can tell what is left of a gang."""
        victim = eviction.victim
        info = self._snapshot.pods.get(victim.uid)
        if info and info.membership and info.evicted and not (info.assumed or eviction.reason):
            await self._live.pods.evict(victim, PREEMPTED, self._why(eviction), only_mark=True)

    async def _still_waits(self, nomination: Nomination) -> bool:
        """First lets the nomination be stored: after a restart, nothing else holds the room."""
        pod, node = nomination.pod, nomination.node
        pods = self._live.informer(kinds.POD)

        def settled() -> bool:
            stored = pods.objects.get(pod.key)
            return stored is None or stored_nomination(stored) == node or not nominated()

        def nominated() -> bool:
            info = self._snapshot.pods.get(pod.uid)
            return info is not None and info.nominated_node == node

        await self._live.until(settled, [(kinds.POD, pod.key)], _NOMINATION_SECONDS)
        now = await pods.reread(pod)
        return now is not None and not (now.deleting or now.spec.node_name) and nominated()

    async def _evict(self, eviction: Eviction) -> None:
        victim, plugin, reason = eviction.victim, eviction.plugin, eviction.reason
        info = self._snapshot.pods.get(victim.uid)
        if info is None or not info.evicted:
            return  # It has gone, or its own attempt has failed and given the place up.
        if reason:
            await self._live.pods.evict(victim, "GangIncomplete", reason)
            self._live.events.record(victim, "Warning", "GangIncomplete", reason)
            log.warning("Evicted pod %s: %s", victim.key, reason)
            return
        pod, node, message = eviction.nomination.pod, eviction.nomination.node, self._why(eviction)
        rejection = Status(Code.UNSCHEDULABLE, message, _VICTIM_RETRY_SECONDS, plugin=plugin)
        if not self._interrupt(victim, rejection):
            await self._live.pods.evict(victim, PREEMPTED, message)
        self._live.events.record(victim, "Normal", "Preempted", message)
        log.info("Preempted pod %s for pod %s on %s", victim.key, pod.key, node)

    def _why(self, eviction: Eviction) -> str:
        pod, node = eviction.nomination.pod, eviction.nomination.node
        same = pod.namespace == eviction.victim.namespace
        who = f"pod {pod.name}" if same else "a pod in another namespace"
        grounds = "which has a higher priority"
        if pod.spec.priority <= eviction.victim.spec.priority and self._snapshot.quotas.epoch:
            grounds = "whose team takes back devices that its DeviceQuota guarantees"
        return f"Preempted by {who}, {grounds}, to make room on node {node}"


async def _all_of(steps: Iterable[Awaitable[T]]) -> list[T]:
    """Raises the first error, once all have ended."""
    results = []
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
