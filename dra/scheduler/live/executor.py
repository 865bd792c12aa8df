"""How a plan's steps reach the API server: the async hooks, evictions, releases and reports."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property

from dra.api.base import object_key
from dra.api.kinds import kind_of
from dra.api.pod_groups import CoschedulingPodGroup, PodGroup, VolcanoPodGroup
from dra.kube import ApiError
from dra.scheduler.claims.quota_causes import OVER_LIMIT, over_limit
from dra.scheduler.claims.writes import ClaimWrites
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.executor import Executor, Step
from dra.scheduler.cycle.gangs.failures import is_momentary
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.plugin_calls import ask, ask_async, passed, settle
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Plugin, Pod, PostFilterResult, Status
from dra.scheduler.framework.gang_causes import GangShortage
from dra.scheduler.framework.waiting import WAITING_FOR_PERMIT, WaitingPod
from dra.scheduler.live.eviction import Evictor
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.placement import Nomination

log = logging.getLogger(__name__)

AnyPodGroup = PodGroup | CoschedulingPodGroup | VolcanoPodGroup

_BRIEF_WAIT = 1.0
_GONE = Status.error("a pod was deleted, or bound by someone else")


class _Told:
    """In a member's memory: what its condition says."""

    of_shortage = False


class LiveExecutor(Executor):
    """`running` has the executors that are under way, by the UIDs of their pods."""

    def __init__(
        self,
        plan: Plan,
        profile: Profile,
        live: ClusterConnection,
        running: Mapping[str, "LiveExecutor"],
    ) -> None:
        super().__init__(plan, profile)
        # Whether a gang that is still short of room is told by how much. That is many writes.
        self.updates_shortages = True
        self._live = live
        self._running = running
        self._waiting = profile.plugins[0].handle.waiting
        self._preparing: list[asyncio.Task[None]] = []
        self._interruption: Status | None = None
        self._abandoned = self._undoing = False
        self._pod_group = self._stored_pod_group() if plan.placements else None

    async def run(self) -> list[Decision]:
        """`finish`, and tell users why a pod still waits. Returns the decisions of those pods."""
        await self.finish()
        waiting = [each for each in self.plan.decisions if each.code is not Code.SUCCESS]
        for decision in () if self._abandoned else filter(self._is_news, waiting):
            self._report(decision)
        return waiting

    def abandon(self) -> None:
        """A pod no longer needs placing: stop waiting for it, and undo what was reserved."""
        self._abandoned = True
        self._cancel()

    def stop_waiting(self, even_if_busy: bool) -> None:
        """The scheduler is stopping: undo the plan if it waits for Permit or for others."""
        held = any(each.pod.uid in self._waiting for each in self.plan.placements)
        parked = not self._live.parked.isdisjoint(self._preparing)
        if not self._interruption and (held or parked or even_if_busy):
            self.interrupt(Status.pending("the scheduler is stopping", retry_after=0))

    def interrupt(self, status: Status) -> bool:
        """Whether its pods give their places up without being bound."""
        if self._cancel():
            self._interruption = status
            return True
        return self._undoing

    def _publish(self, nomination: Nomination) -> None:
        self._live.pod_status.nominate(nomination.pod, nomination.node, bool(nomination.backfill))

    def _permit(self, decision: Decision) -> Status | None:
        self._live.pod_status.withdraw(decision.pod)
        timeouts: dict[str, float] = {}
        for plugin in self._profile.at["permit"]:
            status = ask(plugin, "permit", *decision.hook_arguments)
            if status.code is Code.WAIT:
                timeouts[plugin.name] = status.seconds or 0.0
            elif not passed(status):
                return status
        if timeouts:
            self._waiting[decision.pod.uid] = WaitingPod(decision.pod, timeouts)
            message = f"waiting for {', '.join(timeouts)} to permit the pod on {decision.node}"
            self._live.pod_status.not_scheduled(
                decision.pod, message, WAITING_FOR_PERMIT, _BRIEF_WAIT
            )
        return None

    async def _for_each(self, step: Step, decisions: Sequence[Decision]) -> None:
        if len(decisions) == 1:
            await step(decisions[0])
            return
        # None may be left under way when the undoing begins.
        for outcome in await asyncio.gather(*map(step, decisions), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    def _stored_pod_group(self) -> AnyPodGroup | None:
        gang = self._snapshot.gangs.of(self.plan.decisions[0].pod)
        if not (gang and gang.form.kind):
            return None
        return self._snapshot.objects(gang.form.kind).get(object_key(gang.namespace, gang.name))

    async def _prepare_and_bind(self) -> None:
        if self._pod_group and not self._failure:
            self._failure = await self._outdated(self._pod_group)
        await super()._prepare_and_bind()

    async def _outdated(self, group: AnyPodGroup) -> Status | None:
        """The watch of pods may be ahead of that of PodGroups, and the minimum higher by now."""
        kind, by_name = kind_of(group), {"fieldSelector": f"metadata.name={group.name}"}
        try:  # The account may list them, but not get one.
            found, _ = await self._live.client.list(kind, group.namespace, by_name)
        except ApiError as error:
            return Status.error(f"cannot read its PodGroup: {error}")
        current = self._live.informer(kind).observe(found[0]) if found else None
        if current and current.spec == group.spec:
            return None
        return Status.pending("its PodGroup has changed", 0 if current else _BRIEF_WAIT)

    async def _prepare(self, decisions: Sequence[Decision]) -> None:
        tasks = self._preparing = [asyncio.create_task(self._prepare_one(d)) for d in decisions]
        if self._abandoned or self._interruption:
            self._cancel()
        try:
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            self._preparing = []
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        if any(task.cancelled() for task in tasks):
            self._failure = self._interruption or self._failure or _GONE

    async def _prepare_one(self, decision: Decision) -> None:
        failure = self._note(decision, await self._permit_and_pre_bind(decision))
        # Else the others go on, so that one round brings the drivers' answers for all.
        if failure and not is_momentary(failure):
            self._cancel()

    def _cancel(self) -> bool:
        """Whether any PreBind was still under way."""
        others = (task for task in self._preparing if task is not asyncio.current_task())
        return sum(task.cancel() for task in others) > 0

    def _confirm(self, decision: Decision) -> Status | None:
        if self._abandoned:
            return _GONE
        arguments = decision.hook_arguments
        answers = (ask(plugin, "confirm", *arguments) for plugin in self._profile.at["confirm"])
        return next((status for status in answers if not passed(status)), None)

    async def _permit_and_pre_bind(self, decision: Decision) -> Status | None:
        uid = decision.pod.uid
        if (held := self._waiting.get(uid)) and (rejection := await held.verdict()):
            return rejection
        if self._waiting.pop(uid, None):
            self._live.pod_status.withdraw(decision.pod)
        for plugin in self._profile.at["pre_bind"]:
            status = await ask_async(plugin, "pre_bind", *decision.hook_arguments)
            if not passed(status):
                return status
        return None

    async def _bind(self, decision: Decision) -> Status | None:
        for plugin in self._profile.at["bind"]:
            status = await ask_async(plugin, "bind", *decision.hook_arguments)
            if status.code is Code.SUCCESS:
                return None
            if status.code is not Code.SKIP:
                # A binder that fails may have bound the pod all the same. Then it keeps its claims.
                current = await self._live.pods.settle(decision.pod)
                return None if current and current.spec.node_name == decision.node else status
        return Status.error("every Bind plugin skipped the pod")

    async def _post_bind(self, decision: Decision) -> None:
        await self._tell("post_bind", decision)
        pod, node = decision.pod, decision.node
        message = f"Successfully assigned {pod.key} to {node}"
        self._live.events.record(pod, "Normal", "Scheduled", message)
        log.info("Bound pod %s to %s", pod.key, node)

    async def _unreserve(self, decision: Decision) -> None:
        self._undoing = True
        self._waiting.pop(decision.pod.uid, None)
        await self._tell("unreserve", decision)

    async def _tell(self, hook: str, decision: Decision) -> None:
        plugins = self._profile.at[hook]
        for plugin in reversed(plugins) if hook == "unreserve" else plugins:
            status = await ask_async(plugin, hook, *decision.hook_arguments)
            if not passed(status):
                log.warning("Pod %s: %s", decision.pod.key, status.reason)

    async def _let_go(self, decision: Decision) -> None:
        """If this fails, the gang's next cycle finds what is left."""
        results = self._profile.let_go(decision.pod)
        try:
            if not await _commit(results) and (held := [c for _, r in results for c in r.released]):
                await ClaimWrites.of(self._snapshot, self._live).release(held, decision.pod)
        except ApiError as error:
            log.warning("Cannot give back the claims of pod %s yet: %s", decision.pod.key, error)

    async def _make_room(self) -> Status | None:
        if self.plan.gang and await self._turns_out_bound(self.plan.gang):
            return Status.pending("a member of its gang has been bound meanwhile", 0)
        for decision in self.plan.decisions:
            if failure := await _commit(decision.post_filters):
                return failure
        try:
            for claims, pod in self.plan.releases:
                await ClaimWrites.of(self._snapshot, self._live).release(claims, pod)
            evictor = Evictor(self._snapshot, self._live, self._interrupt_other)
            if self.plan.evictions and not await evictor.evict(
                self.plan.evictions, self.plan.nominations
            ):
                self._keep_victims()
        except ApiError as error:
            return Status.error(f"cannot make room: {error}")
        return None

    async def _turns_out_bound(self, gang: Gang) -> bool:
        """An earlier process may have sent one member's binding, which counts on all the claims."""
        giving_back = (each.pod for each in self.plan.decisions if each.room)
        if not any(self._snapshot.claims.reserved_for(pod.uid) for pod in giving_back):
            return False
        waiting = [info.pod for info in gang.waiting.values()]
        settled = await asyncio.gather(*map(self._live.pods.settle, waiting))
        return any(pod and pod.spec.node_name for pod in settled)

    def _interrupt_other(self, pod: Pod, status: Status) -> bool:
        other = self._running.get(pod.uid)
        return other is not None and other.interrupt(status)

    def _is_news(self, decision: Decision) -> bool:
        info = self._snapshot.pods.get(decision.pod.uid)
        if not (info and info.membership):
            return True
        told = info.memory.get(_Told) or info.memory.put(_Told())
        cause = decision.failure and decision.failure.cause
        before, told.of_shortage = told.of_shortage, isinstance(cause, GangShortage)
        return self.updates_shortages or not (before and told.of_shortage)

    @cached_property
    def _why_unschedulable(self) -> str:
        """If one member of a gang is over a limit, a new node helps none."""
        limited = any(over_limit(each.rejections) for each in self.plan.decisions)
        return OVER_LIMIT if limited else "Unschedulable"

    def _report(self, decision: Decision) -> None:
        if decision.retry_after == 0 and decision.code is not Code.ERROR:
            return
        pod, pod_status = decision.pod, self._live.pod_status
        message = decision.message(pod.namespace)
        if decision.failure and decision.failure.brief:
            pod_status.not_scheduled(pod, message, delay=_BRIEF_WAIT)
            return
        if decision.code is Code.ERROR:
            log.warning("Pod %s: %s", pod.key, message)
            pod_status.not_scheduled(pod, message, "SchedulerError")
        else:
            log.debug("Pod %s waits: %s", pod.key, message)
            pod_status.not_scheduled(pod, message, self._why_unschedulable)
        self._live.events.record(pod, "Warning", "FailedScheduling", message)


async def _commit(results: Sequence[tuple[Plugin, PostFilterResult]]) -> Status | None:
    for plugin, result in results:
        if result.commit and not passed(
            status := await settle(plugin, "post_filter", result.commit)
        ):
            return status
    return None
