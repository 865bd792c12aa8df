"""Carrying a plan out for another scheduler's pod: it ends when the claims are written."""

import logging
from collections.abc import Callable, Mapping

from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Pod, Status
from dra.scheduler.live.executor import LiveExecutor
from dra.scheduler.live.foreign.claims import ForeignClaims

log = logging.getLogger(__name__)


class ForeignExecutor(LiveExecutor):
    """It undoes no write: as soon as one has landed, the pod's scheduler may act on it.

    `on_end(decision)` takes over a pod's place on its node, and says whether it still needs us.
    """

    def __init__(
        self,
        plan: Plan,
        profile: Profile,
        live: ClusterConnection,
        running: Mapping[str, LiveExecutor],
        claims: ForeignClaims,
        on_end: Callable[[Decision], bool] = lambda decision: False,
    ) -> None:
        super().__init__(plan, profile, live, running)
        for decision in plan.decisions:
            decision.binds = False
        self._claims = claims
        self._on_end = on_end
        # One member's binding or failure stops no other's writes, since none is taken back.
        self._may_cancel = len(plan.decisions) == 1

    async def run(self) -> list[Decision]:
        """Returns the decisions of the pods that need more of us."""
        try:
            await self.finish()
        finally:
            needed = {each.pod.uid: each for each in self.plan.decisions if self._on_end(each)}
        for decision in self.plan.decisions:
            if decision.pod.uid in needed:
                if self._abandoned or decision.code is Code.SUCCESS:
                    decision.failure = Status.pending("its allocation was cleared", 0)
                if self._is_news(decision):
                    self._report(decision)
            elif decision.node and self._is_served(decision.pod):
                decision.failure = None
                self._announce(decision.pod, decision.node)
        return list(needed.values())

    def _confirm(self, decision: Decision) -> Status | None:
        """Its scheduler may have bound the first members by now."""
        return None

    def _cancel(self) -> bool:
        return self._may_cancel and super()._cancel()

    def interrupt(self, status: Status) -> bool:
        self._may_cancel = True
        return super().interrupt(status)

    async def _let_go(self, decision: Decision) -> None:
        """The members that have their claims are held, and the others are tried again."""

    async def _bind(self, decision: Decision) -> Status | None:
        await self._claims.settle(decision.pod)
        return None

    async def _post_bind(self, decision: Decision) -> None:
        """The pod's own scheduler has yet to bind it."""

    async def _unreserve(self, decision: Decision) -> None:
        await self._claims.settle(decision.pod)

    def _is_served(self, pod: Pod) -> bool:
        claims = self._claims.claims_of(pod)
        return any(map(self._claims.is_ours, claims)) and all(
            claim.is_reserved_for(pod) for claim in claims
        )

    def _announce(self, pod: Pod, node: str) -> None:
        message = f"Allocated its claims for node {node}; {pod.spec.scheduler_name} binds the pod"
        self._live.events.record(pod, "Normal", "Allocated", message)
        log.info("Allocated for pod %s of %s on %s", pod.key, pod.spec.scheduler_name, node)

    def _report(self, decision: Decision) -> None:
        """In events only: the pod's conditions are its scheduler's."""
        pod = decision.pod
        if decision.retry_after == 0 and decision.code is not Code.ERROR:
            return
        if decision.failure and decision.failure.brief:
            return
        message = decision.message(pod.namespace)
        level = logging.WARNING if decision.code is Code.ERROR else logging.DEBUG
        log.log(level, "Pod %s waits: %s", pod.key, message)
        self._live.events.record(pod, "Warning", "FailedAllocation", message)
