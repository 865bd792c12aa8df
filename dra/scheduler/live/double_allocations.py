"""Noticing that somebody else has allocated the same devices."""

import asyncio
import logging

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.devices.inventory.ledger import Ledger
from dra.devices.inventory.slices import PoolKey
from dra.devices.inventory.views import Overbooking, overbookings
from dra.kube import ApiError
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.live.late_allocations import LateAllocations
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# One look at a pool covers all the claims of a burst.
_DELAY_SECONDS = 0.5


class DoubleAllocations:
    """Keeps books of its own, of stored claims only: the snapshot's include our assumptions."""

    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._snapshot = snapshot
        self._live = live
        self._claims = live.informer(kinds.CLAIM)
        self._ledger = Ledger()
        self._late = LateAllocations(snapshot, live, self._ledger)
        # Only for as long as they last.
        self._reported: dict[PoolKey, set[tuple[str, ...]]] = {}
        self._pools = WorkQueue(self._check)

    async def run(self) -> None:
        """Once the cluster is listed."""
        for claim in self._claims.objects.values():
            self._note(claim, claim)
        self._claims.subscribe(self._note)
        await self._pools.run()

    def _note(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if claim := new or old:
            results = self._ledger.record(claim.uid, new)
            delay = 0 if self._late.note(old, new) else _DELAY_SECONDS
            for result in results:
                self._pools.add_after(PoolKey(result.driver, result.pool), delay)

    async def _check(self, key: PoolKey) -> None:
        pool = self._snapshot.devices.pool(key)
        found = {
            (each.what, *(holder.uid for holder in each.holders)): each
            for each in overbookings(key, pool, self._ledger)
        }
        reported = self._reported[key] = self._reported.get(key, set()) & found.keys()

        async def handle(identity: tuple[str, ...]) -> None:
            claims = await self._confirmed(found[identity])
            if claims and not await self._late.settle(claims):
                reported.add(identity)
                self._report(found[identity], claims)

        # All at once: a late allocation can be cleared only until its pod is bound.
        errors = await asyncio.gather(*map(handle, found.keys() - reported), return_exceptions=True)
        if not reported:
            del self._reported[key]
        for error in filter(None, errors):
            if not isinstance(error, ApiError):
                raise error
            log.warning("Cannot settle an overlap in pool %s yet: %s", key, error)
            raise Retry from error

    async def _confirmed(self, found: Overbooking) -> list[ResourceClaim]:
        """None, if the watch was only behind on one of them."""
        claims = [self._ledger.claims.get(holder.uid) for holder in found.holders]
        for claim in claims:
            now = claim and await self._claims.reread(claim)
            if not (claim and now and now.status.allocation == claim.status.allocation):
                return []
        return list(filter(None, claims))

    def _report(self, found: Overbooking, claims: list[ResourceClaim]) -> None:
        what = f"{found.what} in pool {found.pool} of driver {found.driver}"
        log.error("Allocated twice: %s, to %s", what, ", ".join(claim.key for claim in claims))
        message = (
            f"The {what} is allocated beyond what exists, to {len(claims)} claim(s). Delete the "
            "pods of one, and let only one scheduler allocate this driver's devices."
        )
        for claim in claims:
            self._live.events.record(claim, "Warning", "AllocatedTwice", message)
