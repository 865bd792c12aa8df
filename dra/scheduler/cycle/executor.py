"""Carrying a plan out, and undoing it. Nothing else places, evicts or nominates a pod.

The order of the steps is here, once. A subclass says only how each step reaches its cluster: the
API server for our own pods and for other schedulers', or a simulation for the commands.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence

from dra.runtime.extensions import describe_exception
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.plugin_calls import ask, passed
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Status
from dra.scheduler.snapshot.placement import Nomination

log = logging.getLogger(__name__)


class Executor(ABC):
    """For one plan. `begin` must run before the next cycle, and `finish` once after it."""

    def __init__(self, plan: Plan, profile: Profile) -> None:
        self.plan = plan
        self._profile = profile
        self._snapshot = profile.snapshot
        self._failure: Status | None = None

    def begin(self) -> None:
        """Changes only the snapshot, so that later cycles count on the plan."""
        for nomination in self.plan.nominations:
            self._nominate(nomination)
        for eviction in self.plan.evictions:
            self._snapshot.mark_evicted(eviction.victim)
        try:
            for placement in self.plan.placements:
                self._snapshot.assume(placement)
            for decision in self.plan.decisions if self.plan.placements else ():
                self._failure = self._failure or self._reserve(decision) or self._permit(decision)
        except Exception as error:
            self._failure = _internal(error)

    async def finish(self) -> bool:
        """Whether all the pods are placed. Each that is not has the cause in its decision."""
        if not self.plan.placements:
            await self._make_room_or_keep_victims()
            return False
        unbound = list(self.plan.decisions)
        try:
            for decision in unbound:
                self._failure = self._failure or await self._prepare(decision)
            while unbound and not self._failure:
                self._failure = await self._bind(unbound[0])
                if not self._failure:
                    self._snapshot.forget_resources((bound := unbound.pop(0)).pod)
                    await self._post_bind(bound)
        except Exception as error:
            self._failure = _internal(error)
        await self._undo(unbound)
        return not unbound

    def _reserve(self, decision: Decision) -> Status | None:
        arguments = decision.hook_arguments
        answers = (ask(plugin, "reserve", *arguments) for plugin in self._profile.at["reserve"])
        return next((status for status in answers if not passed(status)), None)

    async def _undo(self, decisions: Sequence[Decision]) -> None:
        for decision in reversed(decisions):
            decision.failure = self._failure
            try:
                await self._unreserve(decision)
            except Exception:
                log.exception("Failed to unreserve pod %s", decision.pod.key)
            self._snapshot.forget_resources(decision.pod)
            self._snapshot.forget_node(decision.pod)
            # An error says nothing against the node, and others would take the room meanwhile.
            if decision.code not in (Code.PENDING, Code.ERROR):
                self._nominate(Nomination(decision.pod, ""))

    async def _make_room_or_keep_victims(self) -> None:
        try:
            failure = await self._make_room()
        except Exception as error:
            failure = _internal(error)
        if failure:
            self.plan.decisions[-1].failure = failure
            self._keep_victims()

    def _keep_victims(self) -> None:
        for eviction in self.plan.evictions:
            self._snapshot.mark_evicted(eviction.victim, False)

    def _nominate(self, nomination: Nomination) -> None:
        info = self._snapshot.pods.get(nomination.pod.uid)
        if info and info.nominated_node != nomination.node:
            self._snapshot.nominate(nomination, self.plan.decisions[-1].pod.uid)
            self._publish(nomination)

    def _publish(self, nomination: Nomination) -> None:
        """Store it where it outlasts this process."""
        return

    def _permit(self, decision: Decision) -> Status | None:
        return None

    async def _prepare(self, decision: Decision) -> Status | None:
        """All that must succeed for every pod before the first is bound."""
        return None

    @abstractmethod
    async def _bind(self, decision: Decision) -> Status | None: ...

    async def _post_bind(self, decision: Decision) -> None:
        return

    async def _unreserve(self, decision: Decision) -> None:
        """Returns once no write for the pod can still land."""
        return

    @abstractmethod
    async def _make_room(self) -> Status | None:
        """The plan's releases and evictions."""


def _internal(error: Exception) -> Status:
    log.error("Failed to carry a plan out", exc_info=error)
    return Status.error(f"the scheduler failed: {describe_exception(error)}")
