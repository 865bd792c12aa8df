"""An attempt for a foreign pod: it ends when the claims are written."""

import logging
from collections.abc import Callable

from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Status
from dra.scheduler.live.attempt import Attempt
from dra.scheduler.live.foreign.claims import ForeignClaims
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)


class ForeignAttempt(Attempt):
    """It undoes no write: as soon as one has landed, the pod's scheduler may act on it.

    `on_end()` takes over the pod's place on its node, and says whether it still needs us.
    """

    def __init__(
        self,
        profile: Profile,
        decision: Decision,
        snapshot: Snapshot,
        live: ClusterConnection,
        claims: ForeignClaims,
        on_end: Callable[[], bool],
    ) -> None:
        super().__init__(profile, decision, snapshot, live)
        decision.binds = False
        self._claims = claims
        self._on_end = on_end

    def begin(self) -> None:
        if self.decision.node:
            self._profile.reserve(self.decision)

    async def finish(self) -> bool:
        """Whether the pod needs nothing more of us."""
        decision = self.decision
        try:
            await (self._write() if decision.node else self._make_room())
        finally:
            needed = self._on_end()
        if not needed:
            if decision.node and self._is_served():
                decision.failure = None
                self._announce()
            return True
        if self._abandoned or decision.code is Code.SUCCESS:
            decision.failure = Status.pending("its allocation was cleared", 0)
        self._report()
        return False

    async def _write(self) -> None:
        self.decision.failure = self.decision.failure or await self._prepare()
        await self._claims.settle(self._pod, self.decision.state)

    def _is_served(self) -> bool:
        claims = self._claims.claims_of(self._pod)
        return any(map(self._claims.is_ours, claims)) and all(
            claim.is_reserved_for(self._pod) for claim in claims
        )

    def _announce(self) -> None:
        pod, node = self._pod, self.decision.node
        message = f"Allocated its claims for node {node}; {pod.spec.scheduler_name} binds the pod"
        self._live.events.record(pod, "Normal", "Allocated", message)
        log.info("Allocated for pod %s of %s on %s", pod.key, pod.spec.scheduler_name, node)

    def _report(self) -> None:
        """In events only: the pod's conditions are its scheduler's."""
        decision, pod = self.decision, self._pod
        if decision.retry_after == 0 and decision.code is not Code.ERROR:
            return
        if decision.failure and decision.failure.brief:
            return
        message = decision.message(pod.namespace)
        level = logging.WARNING if decision.code is Code.ERROR else logging.DEBUG
        log.log(level, "Pod %s waits: %s", pod.key, message)
        self._live.events.record(pod, "Warning", "FailedAllocation", message)
