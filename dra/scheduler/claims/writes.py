"""Writing what was reserved in memory to the claims, and taking it back.

Devices stay assumed until the stored claim shows them, or until it is certain that it never will.
"""

import asyncio
import logging
from collections.abc import Iterable
from weakref import WeakValueDictionary

from dra.api import kinds
from dra.api.claims import PUBLISHED_FINALIZER, Consumer, ResourceClaim
from dra.api.extended_resources import extended_owner
from dra.api.pods import Pod
from dra.kube import ApiError, Conflict, NotFound
from dra.kube.claims import ClaimWriter
from dra.kube.conflicts import MOST_CONFLICTS
from dra.kube.transport import pause
from dra.scheduler.claims.extended_writes import ExtendedClaimWrites
from dra.scheduler.claims.needs import reservation_objection
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.framework import Status
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

_UNBOUND = {"fieldSelector": "spec.nodeName="}


class ClaimWrites:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self.extended = ExtendedClaimWrites(live)
        self._snapshot = snapshot
        self._live = live
        self._informer = live.informer(kinds.CLAIM)
        self._writer = ClaimWriter(live.client, self._informer)
        # Pods that share a claim take turns, instead of failing each other's preconditions.
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @staticmethod
    def of(snapshot: Snapshot, live: ClusterConnection) -> "ClaimWrites":
        """One for each connection, so that all who write to a claim take turns."""
        return live.shared.get(ClaimWrites) or live.shared.put(ClaimWrites(snapshot, live))

    async def void_predecessors_writes(self) -> None:
        """Stop an earlier process's writes from landing where we would not write first.

        Those are an allocation, and the release of a claim that we could bind a pod with as it is.
        """

        async def bump_version(claim: ResourceClaim) -> None:
            try:
                await self._writer.bump_version(claim)
            except (Conflict, NotFound):
                log.debug("Claim %s has changed anyway", claim.key)

        claims, _ = await self._live.client.list(kinds.CLAIM)
        pods, _ = await self._live.client.list(kinds.POD, params=_UNBOUND)
        unbound = {pod.uid for pod in pods}

        def exposed(claim: ResourceClaim) -> bool:
            if claim.status.allocation is None:
                return PUBLISHED_FINALIZER in claim.metadata.finalizers
            return any(consumer.uid in unbound for consumer in claim.status.reserved_for)

        await asyncio.gather(*map(bump_version, filter(exposed, claims)))

    async def reserve(
        self, claim: ResourceClaim, pod: Pod, node_name: str, written: set[str]
    ) -> Status | None:
        """Store the reservation, and the assumed allocation if the claim has none yet.

        The claim's key goes into `written` before the first write that could land.
        """
        async with self._turn(claim):
            for _ in range(MOST_CONFLICTS):
                stored = self._stored(claim)
                if stored is None or self._unusable(claim, pod, node_name):
                    return claim_changed(claim)
                if stored.is_reserved_for(pod):
                    return None
                consumers = (*stored.status.reserved_for, Consumer.of(pod))
                assumed = self._snapshot.claims.current[claim.key].status.allocation
                try:
                    if stored.status.allocation or assumed is None:
                        written.add(claim.key)
                        await self._writer.reserve(stored, consumers)
                        return None
                    stored = await self._writer.add_finalizer(stored, PUBLISHED_FINALIZER)
                    # While we waited, someone else's allocation may have displaced ours.
                    usable = self._is_newest(stored) and not self._unusable(claim, pod, node_name)
                    if stored.status.allocation is None and usable:
                        written.add(claim.key)
                        await self._writer.allocate(stored, assumed, consumers)
                        return None
                except Conflict:
                    if await self._informer.reread(claim) is None:
                        return claim_changed(claim)
        return Status.error(f"claim {claim.name} keeps changing")

    def lost_reservation(
        self, claims: Iterable[ResourceClaim], pod: Pod, node_name: str
    ) -> Status | None:
        for claim in claims:
            stored = self._stored(claim)
            if not (stored and stored.is_reserved_for(pod)) or self._unusable(
                claim, pod, node_name
            ):
                return claim_changed(claim)
        return None

    async def undo(self, claim: ResourceClaim, pod: Pod, keep_allocation: bool = False) -> None:
        """Returns only when the pod's reservation is gone, and none can still land."""
        failures = 0
        while True:
            try:
                async with self._turn(claim):
                    await self._undo_once(claim, pod, keep_allocation)
                return
            except NotFound:
                return
            except ApiError as error:
                failures += 1
                if not isinstance(error, Conflict):
                    log.warning("Cannot give back claim %s yet: %s", claim.key, error)
                await asyncio.sleep(pause(failures))

    async def release(self, claims: Iterable[ResourceClaim], pod: Pod) -> None:
        """Each only if it is still as it was when that was decided.

        The pod fits nowhere, so it also leaves the `reservedFor` of its other claims. A claim for
        its own extended resources is deleted.
        """
        claims = list(claims)
        leftovers = [each for each in claims if extended_owner(each) and each.controlled_by(pod)]
        if leftovers or self._snapshot.claims.reserved_for(pod.uid):
            # An earlier process may have sent a binding that counts on them.
            current = await self._live.pods.bump_version(pod)
            if current is None or current.spec.node_name:
                return
        for claim in leftovers:
            claims.remove(claim)
            await self.extended.delete(claim)
        for claim in claims:
            try:
                await self._writer.release(claim)
            except (Conflict, NotFound):
                await self._informer.reread(claim)
                continue
            except ApiError as error:
                # Or it could land after the next attempt has bound the pod with the claim as it is.
                if error.maybe_applied and claim.is_reserved_for(pod):
                    await self.undo(claim, pod)
                raise
            why = "it was idle, and in the way of a pod"
            if claim.key in pod.claim_keys():
                why = f"pod {pod.name} cannot run with this allocation"
            self._live.events.record(claim, "Normal", "Released", f"Released, because {why}")
        for claim in self._snapshot.claims.reserved_for(pod.uid):
            await self.undo(claim, pod, keep_allocation=True)

    async def _undo_once(self, claim: ResourceClaim, pod: Pod, keep_allocation: bool) -> None:
        stored = await self._informer.reread(claim)
        if stored is None:
            return
        if not stored.is_reserved_for(pod):
            await self._writer.bump_version(stored)
            return
        known = self._snapshot.claims.current.get(claim.key, stored)
        wanted = keep_allocation or any(each.uid != pod.uid for each in known.status.reserved_for)
        others = [consumer for consumer in stored.status.reserved_for if consumer.uid != pod.uid]
        ours = self._snapshot.claims.may_release(stored)
        if wanted or others or stored.finalizing_drivers or not ours:
            await self._writer.reserve(stored, others)
        else:
            await self._writer.clear(stored)

    def _unusable(self, claim: ResourceClaim, pod: Pod, node_name: str) -> bool:
        """Whether things have changed so that the pod cannot have the claim on this node."""
        stored, node = self._stored(claim), self._snapshot.nodes.get(node_name)
        if stored is None or stored.deleting or node is None:
            return True
        if self._snapshot.claims.is_revoked(claim):
            return True
        allocation = self._snapshot.claims.current[claim.key].status.allocation
        reach = allocation.node_selector if allocation else None
        if allocation is None or (reach and not reach.matches(node_name, node.labels)):
            return True
        most = self._live.client.served.most_consumers
        return reservation_objection(stored, pod, most) is not None

    def _stored(self, claim: ResourceClaim) -> ResourceClaim | None:
        stored = self._snapshot.claims.stored.get(claim.key)
        return stored if stored and stored.uid == claim.uid else None

    def _is_newest(self, claim: ResourceClaim) -> bool:
        stored = self._stored(claim)
        return stored is not None and stored.revision == claim.revision

    def _turn(self, claim: ResourceClaim) -> asyncio.Lock:
        return self._turns.setdefault(claim.uid, asyncio.Lock())


def claim_changed(claim: ResourceClaim) -> Status:
    return Status.pending(
        f"claim {claim.name} or the node changed during the attempt",
        0.05,
        "Wait: the pod is tried again at once.",
    )
