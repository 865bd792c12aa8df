"""Carrying a decision out: binding the pod, or making room for it and saying why it waits."""

import asyncio
import logging

from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.plugin_calls import ask_async, passed, settle
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.waiting import WAITING_FOR_PERMIT, WaitingPod
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

_BRIEF_WAIT = 1.0


class Attempt:
    """`begin` changes the snapshot, before the next cycle runs. `finish` does the I/O."""

    def __init__(
        self, profile: Profile, decision: Decision, snapshot: Snapshot, live: ClusterConnection
    ) -> None:
        self.decision = decision
        self._profile = profile
        self._pod = decision.pod
        self._arguments = (decision.state, decision.pod, decision.node)
        self._snapshot = snapshot
        self._live = live
        self._waiting = profile.plugins[0].handle.waiting
        self._preparing: asyncio.Task[Status | None] | None = None
        self._abandoned = False
        self._interruptible = profile.plugins[0].handle.preparing
        self._interruption: Status | None = None

    def begin(self) -> None:
        decision = self.decision
        if not decision.node:
            self._assume_room()
            return
        self._live.pod_status.withdraw(self._pod)
        self._profile.reserve(decision)
        if not decision.failure and (timeouts := self._profile.permit(decision)):
            self._waiting[self._pod.uid] = WaitingPod(self._pod, timeouts)
            message = f"waiting for {', '.join(timeouts)} to permit the pod on {decision.node}"
            self._live.pod_status.not_scheduled(self._pod, message, WAITING_FOR_PERMIT, _BRIEF_WAIT)

    def abandon(self) -> None:
        """The pod no longer needs placing: stop waiting for it, and undo what was reserved."""
        self._abandoned = True
        if self._preparing:
            self._preparing.cancel()

    def stop_waiting(self, even_if_busy: bool) -> None:
        """The scheduler is stopping: undo the attempt if it waits for Permit or for others."""
        waits = self._pod.uid in self._waiting or self._preparing in self._live.parked
        if self._preparing and not self._interruption and (waits or even_if_busy):
            self._interrupt(Status.pending("the scheduler is stopping", retry_after=0))

    async def finish(self) -> bool:
        """Whether the pod is bound. If not, `decision` says why."""
        decision = self.decision
        if not decision.node:
            await self._make_room()
        else:
            decision.failure = decision.failure or await self._prepare() or await self._bind()
            if not decision.failure:
                await self._tell("post_bind")
                message = f"Successfully assigned {self._pod.key} to {decision.node}"
                self._live.events.record(self._pod, "Normal", "Scheduled", message)
                log.info("Bound pod %s to %s", self._pod.key, decision.node)
                return True
            await self._undo()
            # An error says nothing against the node, and others would take the room meanwhile.
            if decision.code not in (Code.PENDING, Code.ERROR):
                self._nominate(self._pod.uid, "")
        self._report()
        return False

    async def _prepare(self) -> Status | None:
        task = self._preparing = asyncio.create_task(self._permit_and_pre_bind())
        self._interruptible[self._pod.uid] = self._interrupt
        if self._abandoned:
            task.cancel()
        try:
            return await task
        except asyncio.CancelledError:
            current = asyncio.current_task()
            if current and current.cancelling():
                raise
            gone = Status.error("the pod was deleted, or bound by someone else")
            return self._interruption or gone
        finally:
            self._preparing = None
            self._waiting.pop(self._pod.uid, None)
            self._interruptible.pop(self._pod.uid, None)

    def _interrupt(self, status: Status) -> bool:
        self._interruption = status
        return self._preparing is not None and self._preparing.cancel()

    async def _permit_and_pre_bind(self) -> Status | None:
        if (held := self._waiting.get(self._pod.uid)) and (rejection := await held.verdict()):
            return rejection
        if held:
            self._live.pod_status.withdraw(self._pod)
        self._waiting.pop(self._pod.uid, None)
        for plugin in self._profile.at["pre_bind"]:
            status = await ask_async(plugin, "pre_bind", *self._arguments)
            if not passed(status):
                return status
        return None

    async def _bind(self) -> Status | None:
        for plugin in self._profile.at["bind"]:
            status = await ask_async(plugin, "bind", *self._arguments)
            if status.code is not Code.SKIP:
                return None if passed(status) else await self._unless_bound(status)
        return Status.error("every Bind plugin skipped the pod")

    async def _unless_bound(self, failure: Status) -> Status | None:
        """A binder that fails may have bound the pod all the same, and then it keeps its claims."""
        current = await self._live.pods.settle(self._pod)
        return None if current and current.spec.node_name == self.decision.node else failure

    async def _undo(self) -> None:
        # It is giving its place up anyway, so a preemptor need not delete it.
        self._interruptible[self._pod.uid] = lambda _: True
        try:
            await self._tell("unreserve")
        finally:
            self._interruptible.pop(self._pod.uid, None)
        self._snapshot.forget(self._pod)

    async def _tell(self, hook: str) -> None:
        plugins = self._profile.at[hook]
        for plugin in reversed(plugins) if hook == "unreserve" else plugins:
            status = await ask_async(plugin, hook, *self._arguments)
            if not passed(status):
                log.warning("Pod %s: %s", self._pod.key, status.reason)

    def _assume_room(self) -> None:
        if self.decision.code in (Code.ERROR, Code.PENDING):
            return
        room = self.decision.room
        self._nominate(self._pod.uid, self.decision.nominated_node)
        for pod in room.displaced if room else ():
            self._nominate(pod.uid, "")
        for victim in room.victims if room else ():
            self._snapshot.mark_evicted(victim)

    async def _make_room(self) -> None:
        for plugin, result in self.decision.post_filters:
            if result.commit and not passed(
                status := await settle(plugin, "post_filter", result.commit)
            ):
                self.decision.failure = status
                for victim in result.victims:
                    self._snapshot.mark_evicted(victim, False)

    def _nominate(self, pod_uid: str, node_name: str) -> None:
        info = self._snapshot.pods.get(pod_uid)
        if info and info.nominated_node != node_name:
            info.nomination_is_ours = True
            self._snapshot.nominate(info, node_name, self._pod.uid)
            self._live.pod_status.nominate(info.pod, node_name)

    def _report(self) -> None:
        decision = self.decision
        if self._abandoned or (decision.retry_after == 0 and decision.code is not Code.ERROR):
            return
        message = decision.message(self._pod.namespace)
        if decision.failure and decision.failure.brief:
            self._live.pod_status.not_scheduled(self._pod, message, delay=_BRIEF_WAIT)
            return
        if decision.code is Code.ERROR:
            log.warning("Pod %s: %s", self._pod.key, message)
            self._live.pod_status.not_scheduled(self._pod, message, "SchedulerError")
        else:
            log.debug("Pod %s waits: %s", self._pod.key, message)
            self._live.pod_status.not_scheduled(self._pod, message)
        self._live.events.record(self._pod, "Warning", "FailedScheduling", message)
