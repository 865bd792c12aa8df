"""Carrying a plan out, and undoing it. Nothing else places, evicts or nominates a pod.

The order of the steps is here, once. A subclass says only how each step reaches its cluster: the
API server for our own pods and for other schedulers', or a simulation for the commands.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from dra.runtime.extensions import describe_exception
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.gangs.failures import has_failed, held_up_by, is_momentary, note_failure
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.plugin_calls import ask, passed
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Status
from dra.scheduler.snapshot.placement import Nomination

log = logging.getLogger(__name__)

Step = Callable[[Decision], Awaitable[None]]


class Executor(ABC):
    """For one plan. `begin` must run before the next cycle, and `finish` once after it."""

    def __init__(self, plan: Plan, profile: Profile) -> None:
        self.plan = plan
        self._profile = profile
        self._snapshot = profile.snapshot
        self._failure: Status | None = None
        # By pod UID.
        self._bound: set[str] = set()

    def begin(self) -> None:
        """Changes only the snapshot, so that later cycles count on the plan."""
        for nomination in self.plan.nominations:
            self._nominate(nomination)
        for eviction in self.plan.evictions:
            self._snapshot.mark_evicted(eviction.victim)
        if self.plan.gang and self.plan.placements:
            self.plan.gang.starting = True
        try:
            for placement in self.plan.placements:
                self._snapshot.assume(placement)
            for decision in self.plan.decisions if self.plan.placements else ():
                if not self._failure:
                    self._note(decision, self._reserve(decision) or self._permit(decision))
        except Exception as error:
            self._failure = _internal(error)

    async def finish(self) -> bool:
        """Whether all the pods are placed. Each that is not has the cause in its decision."""
        if not self.plan.placements:
            await self._make_room_or_keep_victims()
            return False
        try:
            await self._prepare_and_bind()
        except Exception as error:
            self._failure = _internal(error)
        unbound = [each for each in self.plan.decisions if each.pod.uid not in self._bound]
        try:
            await self._undo(unbound)
        finally:
            if gang := self.plan.gang:
                gang.starting = False
        if gang and self._bound:
            self._snapshot.gangs.announce(gang)
        return not unbound

    async def _prepare_and_bind(self) -> None:
        """Pods that have failed before go first, so that a lasting fault costs the rest nothing."""
        decisions = self.plan.decisions
        suspects = [each for each in decisions if has_failed(self._snapshot, each.pod)]
        others = [each for each in decisions if not has_failed(self._snapshot, each.pod)]
        for some in filter(None, (suspects, others)):
            if not self._failure:
                await self._prepare(some)
        for decision in decisions if decisions[1:] else ():
            if not self._failure:
                self._note(decision, self._confirm(decision))
        # What refuses one binding usually refuses all, and then it is not too late to undo.
        first, *rest = *suspects, *others
        for some in filter(None, ([first], rest)):
            if not self._failure:
                await self._for_each(self._bind_one, some)

    async def _bind_one(self, decision: Decision) -> None:
        if not self._note(decision, await self._bind(decision)):
            self._bound.add(decision.pod.uid)
            self._snapshot.forget_resources(decision.pod)
            await self._post_bind(decision)

    def _note(self, decision: Decision, failure: Status | None) -> Status | None:
        """The group's failure is the first that a quick retry will not mend."""
        if failure:
            decision.failure = failure
            if not self._failure or (is_momentary(self._failure) and not is_momentary(failure)):
                self._failure = failure
        return failure

    def _confirm(self, decision: Decision) -> Status | None:
        return None

    def _reserve(self, decision: Decision) -> Status | None:
        arguments = decision.hook_arguments
        answers = (ask(plugin, "reserve", *arguments) for plugin in self._profile.at["reserve"])
        return next((status for status in answers if not passed(status)), None)

    async def _undo(self, decisions: Sequence[Decision]) -> None:
        if not (failure := self._failure):
            return
        culprits = [each for each in decisions if each.failure]
        shared = self._as_told_to_others(failure, culprits)
        lasting = [each for each in culprits if each.failure and not is_momentary(each.failure)]
        asking = {each.pod.uid for each in lasting if each.code is Code.PENDING}
        for decision in lasting:
            note_failure(self._snapshot, decision.pod)
        for decision in reversed(decisions):
            decision.failure = failure if decision.failure is failure else shared
            try:
                await self._unreserve(decision)
            except Exception:
                log.exception("Failed to unreserve pod %s", decision.pod.key)
            self._snapshot.forget_resources(decision.pod)
            self._snapshot.forget_node(decision.pod)
            if self._bound:  # The members that are bound are idle until this one is too.
                self._nominate(Nomination(decision.pod, decision.node))
            # An error says nothing against the node, and others would take the room meanwhile.
            elif decision.code not in (Code.PENDING, Code.ERROR):
                self._nominate(Nomination(decision.pod, ""))
        if self.plan.gang and not (self._bound or is_momentary(failure)):
            # A member that waits for a driver keeps its question, or nothing would wake the gang.
            await self._for_each(self._let_go, [d for d in decisions if d.pod.uid not in asking])

    def _as_told_to_others(self, failure: Status, culprits: Sequence[Decision]) -> Status:
        culprit = next((each for each in culprits if each.failure is failure), None)
        if not (self.plan.gang and culprit):
            return failure
        return held_up_by(self.plan.gang, culprit.pod, failure)

    async def _make_room_or_keep_victims(self) -> None:
        try:
            failure = await self._make_room()
        except Exception as error:
            failure = _internal(error)
        if failure:
            for decision in self.plan.decisions:
                decision.failure = failure
            self._keep_victims()

    def _keep_victims(self) -> None:
        for eviction in self.plan.evictions:
            self._snapshot.mark_evicted(eviction.victim, False)

    def _nominate(self, nomination: Nomination) -> None:
        info = self._snapshot.pods.get(nomination.pod.uid)
        if info and info.nomination[1:] != nomination[1:]:
            self._snapshot.nominate(nomination, self.plan.decisions[-1].pod.uid)
            self._publish(nomination)

    def _publish(self, nomination: Nomination) -> None:
        """Store it where it outlasts this process."""
        return

    def _permit(self, decision: Decision) -> Status | None:
        return None

    async def _for_each(self, step: Step, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            await step(decision)

    async def _prepare(self, decisions: Sequence[Decision]) -> None:
        """All that must succeed for every pod before the first is bound. Notes each failure."""
        return

    @abstractmethod
    async def _bind(self, decision: Decision) -> Status | None: ...

    async def _post_bind(self, decision: Decision) -> None:
        return

    async def _unreserve(self, decision: Decision) -> None:
        """Returns once no write for the pod can still land."""
        return

    async def _let_go(self, decision: Decision) -> None:
        """Give back what Unreserve leaves for a lone pod's next attempt."""
        return

    @abstractmethod
    async def _make_room(self) -> Status | None:
        """The plan's releases and evictions."""


def _internal(error: Exception) -> Status:
    log.error("Failed to carry a plan out", exc_info=error)
    return Status.error(f"the scheduler failed: {describe_exception(error)}")
