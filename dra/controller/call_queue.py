"""Waiting for a slot, where others can see it: on the claims, in their traces and in metrics."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from dra.api.claims import ResourceClaim
from dra.controller.reports import ClaimReports
from dra.controller.slots import CallKind, CallSlots, SlotRequest, Tier
from dra.controller.telemetry import ControllerTelemetry


class CallQueue:
    """Every `allocate`, `deallocate` and `reconcile` of one allocator is called in a `slot`."""

    def __init__(
        self, driver: str, concurrency: int, reports: ClaimReports, telemetry: ControllerTelemetry
    ) -> None:
        self.slots = CallSlots(concurrency)
        self._driver = driver
        self._reports = reports
        self._telemetry = telemetry
        # By claim UID: its request, and whether that still has a purpose.
        self._waiting: dict[str, tuple[SlotRequest, Callable[[], bool]]] = {}

    @asynccontextmanager
    async def slot(
        self,
        kind: CallKind,
        claims: Sequence[ResourceClaim],
        tier: Tier,
        *,
        priority: int = 0,
        since: float = 0.0,
        node: str = "",
        wanted: Callable[[], bool] = lambda: True,
    ) -> AsyncIterator[bool]:
        """Gives False, with no slot, if the call is no longer wanted or the controller stops."""
        slots, began = self.slots, time.time()
        request = slots.request(kind, tier, priority, since)
        ahead = slots.ahead_of(request)
        self._waiting |= {claim.uid: (request, wanted) for claim in claims}

        def position() -> int | None:
            return None if request.granted.done() else slots.ahead_of(request)

        try:
            with self._reports.activity(claims, kind, node, slots.size, position) as started:
                granted = await request.granted and wanted()
                self._telemetry.queued(self._driver, kind, claims, node, began, ahead, granted)
                if granted:
                    started()
                yield granted
        finally:
            slots.finish(request)
            for claim in claims:
                del self._waiting[claim.uid]

    def withdraw_if_unwanted(self, uid: str) -> None:
        """Or a claim whose pod has gone would keep its finalizer until its turn came."""
        request, wanted = self._waiting.get(uid, (None, None))
        if request and wanted and not wanted():
            self.slots.withdraw(request)
