"""Taking back what a foreign pod was given, while its own scheduler may be binding it."""

import asyncio
import logging
from contextlib import suppress

from dra.api import kinds
from dra.api.claims import PUBLISHED_FINALIZER, ResourceClaim
from dra.api.pods import Pod
from dra.kube import ApiError, Conflict, NotFound
from dra.kube.claims import ClaimWriter
from dra.kube.transport import pause
from dra.scheduler.claims.negotiation import own_context
from dra.scheduler.claims.ownership import negotiators_of
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)


class ForeignClaims:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._snapshot = snapshot
        self._live = live
        self._claims = live.informer(kinds.CLAIM)
        self._writer = ClaimWriter(live.client, self._claims)
        # Up to 1.31, a pod's own scheduler negotiates for it.
        self.negotiates = not live.client.served.negotiation_built_in

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        """As stored, without those that its own scheduler has yet to negotiate."""
        return [
            claim
            for claim in filter(None, map(self._snapshot.claims.stored.get, pod.claim_keys()))
            if self.negotiates
            or claim.status.allocation
            or not negotiators_of(self._snapshot, claim)
        ]

    def is_ours(self, claim: ResourceClaim) -> bool:
        """Whether its allocation is one that we make for foreign pods, and may take back."""
        allocation = claim.status.allocation
        if allocation is None or (allocation.negotiated_by and not self.negotiates):
            return False
        return bool(self._snapshot.claims.owned) and self._snapshot.claims.may_release(claim)

    async def settle(self, pod: Pod) -> None:
        """Returns once each allocation that was sent for the pod has landed, or never will."""
        failures = 0
        for claim in self.claims_of(pod):
            while claim.status.allocation is None:
                try:
                    await self._stop_writes(claim)
                    break
                except ApiError as error:
                    failures += 1
                    if not isinstance(error, Conflict):
                        log.warning("The state of claim %s is in doubt: %s", claim.key, error)
                    await asyncio.sleep(pause(failures))

    async def give_back(self, pod: Pod) -> bool:
        """False if it turns out to be bound, and so keeps its claims. Raises ApiError."""
        await self.close_context(pod)
        current = await self._live.pods.bump_version(pod)
        if current and current.spec.node_name:
            return False
        for claim in self.claims_of(pod):
            # After a conflict the caller starts again, since the pod may be bound by then.
            await self.take_back(claim, pod)
        return True

    async def take_back(self, claim: ResourceClaim, pod: Pod) -> None:
        """The pod's reservation, and the allocation if nobody else has one. Raises ApiError."""
        stored = await self._claims.reread(claim)
        if stored is None or not self.is_ours(stored):
            return
        others = [each for each in stored.status.reserved_for if each.uid != pod.uid]
        known = self._snapshot.claims.current.get(claim.key, stored)
        with suppress(NotFound):
            if not others and all(each.uid == pod.uid for each in known.status.reserved_for):
                await self._writer.release(stored)
            elif stored.is_reserved_for(pod):
                await self._writer.reserve(stored, others)

    async def close_context(self, pod: Pod) -> None:
        """Or a driver would allocate for the same node again when the allocation is cleared."""
        if self.negotiates and (context := own_context(self._snapshot, pod)):
            await self._live.client.delete(context)

    async def _stop_writes(self, claim: ResourceClaim) -> None:
        stored = await self._claims.reread(claim)
        marked = stored and PUBLISHED_FINALIZER in stored.metadata.finalizers
        if stored and marked and stored.status.allocation is None:
            with suppress(NotFound):
                await self._writer.bump_version(stored)
