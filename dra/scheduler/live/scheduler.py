"""The live scheduler: watches feed the snapshot, and a loop takes pods from the queue."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from dra.api import kinds
from dra.api.base import Object
from dra.api.errors import InputError
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.devices.policy import DevicePolicy
from dra.kube import ApiError, Client
from dra.kube.pod_group_discovery import await_groups_once_named
from dra.runtime.config import parse_config
from dra.runtime.extensions import describe_exception
from dra.runtime.lifecycle import Background, background
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.cycle.plugin_calls import awaited
from dra.scheduler.framework import Code, Plugin, Status
from dra.scheduler.live.double_allocations import DoubleAllocations
from dra.scheduler.live.executor import LiveExecutor
from dra.scheduler.live.fence_watch import FenceWatch
from dra.scheduler.live.finished_members import FinishedMembers
from dra.scheduler.live.foreign.pods import FOREIGN, ForeignPods
from dra.scheduler.live.pod_group_statuses import PodGroupStatuses
from dra.scheduler.live.quota_status import QuotaStatusWriter
from dra.scheduler.live.spans import TracedAttempt
from dra.scheduler.live.stale_contexts import StaleContexts
from dra.scheduler.live.stale_extended_claims import StaleExtendedClaims
from dra.scheduler.live.telemetry import SchedulerTelemetry
from dra.scheduler.live.unfinished_evictions import UnfinishedEvictions
from dra.scheduler.live.unknown_drivers import warn_of_unknown_drivers
from dra.scheduler.profiles import build_profiles
from dra.scheduler.queue.queue import FEW_PODS, Queue, QueuedPod
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.telemetry.tracing import Tracing

log = logging.getLogger(__name__)

# Every pod with a claim template is gated for a moment, which is not worth a write.
_GATED_REPORT_DELAY = 1.0
_CYCLES_SECONDS, _SLOW_CYCLE_SECONDS = 0.04, 0.1
# How long a scheduler that is stopping lets PreBind go on, and how often it looks.
_DRAIN_PATIENCE, _DRAIN_POLL = 5.0, 0.02


class Scheduler:
    def __init__(
        self,
        client: Client,
        config: SchedulerConfig | Mapping[str, Any] | None = None,
        *,
        policies: Sequence[str | DevicePolicy] = (),
        plugins: Sequence[Plugin] = (),
        own: Sequence[str] = (),
        sole_scheduler: bool = False,
        source: str = "the config",
        tracing: Tracing | None = None,
    ) -> None:
        """Raises InputError. `plugins` are added to the first profile."""
        if not isinstance(config, SchedulerConfig):
            config = parse_config(config or {}, SchedulerConfig, source)
        config = config.owning(own, sole_scheduler=sole_scheduler)
        client.served.require_claims()
        self.ready = asyncio.Event()
        self.snapshot = Snapshot()
        self._live = ClusterConnection(client)
        self._profiles = build_profiles(
            config,
            self.snapshot,
            policies=policies,
            plugins=plugins,
            live=self._live,
            source=source,
        )
        self.snapshot.extended_resources.scheduler_names = self._profiles
        self.snapshot.extended_resources.one_mapping = client.served.one_request_mapping
        needs_fence = kinds.SLICE in client.served and not config.ownership.sole_scheduler
        self._fences = FenceWatch(self.snapshot, self._live) if needs_fence else None
        self._work = asyncio.Event()
        self._draining = False
        self._foreign = ForeignPods(config.ownership, self._profiles, self.snapshot, self._live)
        self._all_profiles = {**self._profiles, FOREIGN: self._foreign.profile}
        self.queue = Queue(
            self._all_profiles, config.queue, time.monotonic, self._gated, self._work.set
        )
        # By pod UID.
        self._attempts: dict[str, LiveExecutor] = {}

        self.snapshot.listen(self.queue.notify)
        self._live.notify = self.queue.notify
        for kind in set().union(*(profile.kinds for profile in self._profiles.values())):
            if kind in client.served or client.served.is_custom(kind):
                self._live.informer(kind).subscribe(partial(self._store, kind))
        await_groups_once_named(self._live.informer(kinds.POD), self._live.informers)
        self._telemetry = SchedulerTelemetry(
            self.snapshot, self.queue, self._live, tracing or Tracing()
        )
        self.metrics = self._telemetry.metrics

    async def run(self) -> None:
        """Until cancelled. Raises InputError if the cluster refuses what starting needs."""
        await self._start_plugins()
        async with self._telemetry.running(), background() as tasks:
            for service in self._live.services.values():
                tasks.start(service.run())
            informers = self._live.informers.values()
            for informer in informers:
                tasks.start(informer.run())
            for informer in informers:
                await informer.synced.wait()
            if self._fences:
                tasks.start(self._fences.run())
                await self._fences.settled.wait()
            tasks.start(self._live.events.run())
            tasks.start(self._live.pod_status.run())
            tasks.start(QuotaStatusWriter(self.snapshot, self._live).run())
            tasks.start(DoubleAllocations(self.snapshot, self._live).run())
            tasks.start(FinishedMembers(self.snapshot, self._live).run())
            tasks.start(UnfinishedEvictions(self.snapshot, self._live).run())
            tasks.start(PodGroupStatuses(self.snapshot, self._live, self._profiles).run())
            tasks.start(StaleContexts(self.snapshot, self._live, self._profiles).run())
            tasks.start(StaleExtendedClaims(self.snapshot, self._live, self._profiles).run())
            tasks.start(warn_of_unknown_drivers(self.snapshot, self._live))
            self._foreign.open(self.queue, self._telemetry, tasks)
            self._enqueue_listed_pods()
            log.info("Scheduling pods for %s", ", ".join(self._profiles))
            self.ready.set()
            while True:
                await self._run_cycles(tasks)

    async def drain(self) -> None:
        """Run no further cycle, and wait until each attempt has bound its pod or is undone."""
        self._draining = True
        began = time.monotonic()
        while self._attempts:
            for executor in set(self._attempts.values()):
                executor.stop_waiting(time.monotonic() - began > _DRAIN_PATIENCE)
            await asyncio.sleep(_DRAIN_POLL)

    async def _start_plugins(self) -> None:
        for profile in self._profiles.values():
            for plugin in profile.at["start"]:
                try:
                    await awaited(plugin, "start", plugin.start)
                except InputError:
                    raise
                except Exception as error:
                    api = isinstance(error, ApiError)
                    remedy = "Check this account's permissions" if api else "Fix or disable it"
                    raise InputError(
                        f"The plugin {plugin.name} cannot start: "
                        f"{error if api else describe_exception(error)}. {remedy}."
                    ) from error

    def _enqueue_listed_pods(self) -> None:
        pods = self._live.informer(kinds.POD)
        for pod in sorted(pods.objects.values(), key=lambda p: p.metadata.creation_timestamp or ""):
            self._enqueue(None, pod)
        pods.subscribe(self._enqueue)

    def _store(self, kind: Kind[Any], old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            self.snapshot.store(kind, changed.key, new)

    def _enqueue(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or pod.spec.scheduler_name not in self._profiles:
            return
        if new and not (new.spec.node_name or new.deleting or new.finished):
            self._telemetry.queued(new)
            self.queue.put(new)
            return
        self.queue.remove(pod.key)
        self._telemetry.left(pod)
        if executor := self._attempts.get(pod.uid):
            planned = [each.node for each in executor.plan.placements if each.pod.uid == pod.uid]
            if not (new and new.spec.node_name in planned):
                executor.abandon()

    async def _next(self) -> QueuedPod:
        while self._draining or (queued := self.queue.pop()) is None:
            self._work.clear()
            due = None if self._draining else self.queue.next_due()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if due is None else due - time.monotonic()):
                    await self._work.wait()
        return queued

    async def _run_cycles(self, tasks: Background) -> None:
        """Several in a row cost less than as many between other work. Then the rest gets a turn."""
        queued: QueuedPod | None = await self._next()
        began, spent = time.monotonic(), 0.0
        while queued:
            self._try(queued, tasks)
            spent = time.monotonic() - began
            queued = self.queue.pop() if spent < _CYCLES_SECONDS else None
        # A request takes several turns, so with one each, slow cycles could outlast a lease.
        await asyncio.sleep(spent / 10 if spent > _SLOW_CYCLE_SECONDS else 0)
        # Pods wait in the queue, where priority counts, and not in front of the API server.
        await self._live.client.uncongested.wait()

    def _try(self, first: QueuedPod, tasks: Background) -> None:
        profile, group = self._all_profiles[first.profile], [first]
        try:
            if not (plan := self.queue.plan(first, time.time())):
                profile.end_attempt(first.pod)
                return
            group = [self.queue.pods[decision.pod.key] for decision in plan.decisions]
            executor = (
                self._foreign.executor(plan, self._attempts)
                if first.profile == FOREIGN
                else LiveExecutor(plan, profile, self._live, self._attempts)
            )
            executor.updates_shortages = (
                len(self.queue.pods) <= FEW_PODS or first.woken_by == "Timer"
            )
            executor.begin()
        except Exception as error:
            log.exception("Failed to schedule pod %s", first.pod.key)
            for queued in group:
                self._telemetry.crashed(queued.pod, error)
                self.queue.failed(queued, Code.ERROR, (), None)
                profile.end_attempt(queued.pod)
            return
        self._attempts.update((queued.pod.uid, executor) for queued in group)
        traced = list(map(self._telemetry.decided, group, plan.decisions))
        tasks.start(self._finish(group, executor, traced))

    async def _finish(
        self, group: Sequence[QueuedPod], executor: LiveExecutor, traced: Sequence[TracedAttempt]
    ) -> None:
        """A bound pod stays in flight until the watch shows it bound."""
        try:
            with self._telemetry.finishing(traced):
                waiting = {decision.pod.uid: decision for decision in await executor.run()}
            for queued in group:
                if decision := waiting.get(queued.pod.uid):
                    answer = (decision.code, decision.rejected_by, decision.retry_after)
                    self.queue.failed(
                        queued, *answer, bool(decision.node), decision.is_answered_for
                    )
        except Exception:
            log.exception("Failed to finish with pod %s", group[0].pod.key)
            for queued in group:
                self.queue.failed(queued, Code.ERROR, (), None)
        finally:
            for queued in group:
                self._all_profiles[queued.profile].end_attempt(queued.pod)
                del self._attempts[queued.pod.uid]

    def _gated(self, pod: Pod, objection: Status) -> None:
        self._telemetry.gated(pod, objection)
        self._foreign.gated(pod, objection)
        # The API server has given a pod with scheduling gates its condition already.
        if not pod.spec.scheduling_gates:
            reason = "SchedulerError" if objection.code is Code.ERROR else "Unschedulable"
            self._live.pod_status.not_scheduled(pod, objection.reason, reason, _GATED_REPORT_DELAY)
