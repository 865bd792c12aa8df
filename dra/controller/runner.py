"""Running one allocator: its start, its work queue, and the events that feed the queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection

from dra.api.base import Object
from dra.api.claims import ResourceClaim
from dra.api.cluster import Node
from dra.api.contexts import PodSchedulingContext
from dra.api.pods import Pod
from dra.controller.allocator import Allocator
from dra.controller.cache import ClusterCache, WorkKey
from dra.controller.call_queue import CallQueue
from dra.controller.claim_lifecycle import ClaimLifecycle
from dra.controller.device_failures import DeviceFailures
from dra.controller.hooks import HookCaller
from dra.controller.negotiation import Negotiator
from dra.controller.reports import ANNOTATIONS, ClaimReports
from dra.controller.retries import CallFailed, Debouncer, RetryAfter, now
from dra.controller.telemetry import ControllerTelemetry
from dra.kube import ApiError, Conflict, NotFound
from dra.runtime.lifecycle import background
from dra.runtime.workqueue import Retry, WorkQueue

log = logging.getLogger(__name__)

_API_RETRY_SECONDS = 2.0
# Answering all waiting pods again takes time, so a burst of reasons to do so is taken as one.
_REST_PER_WAITER = 0.002


class AllocatorRunner:
    """Create it before the informers run, so that it sees every claim that they do."""

    def __init__(
        self,
        cache: ClusterCache,
        allocator: Allocator,
        recheck_seconds: float,
        telemetry: ControllerTelemetry,
    ) -> None:
        # Set once it serves, or has failed to start for the first time.
        self.tried = asyncio.Event()
        self._cache = cache
        self._recheck_seconds = recheck_seconds
        self._reports = reports = ClaimReports(cache, allocator.driver)
        self._hooks = hooks = HookCaller(
            allocator, cache.recorder, telemetry, cache.client.guard, reports
        )
        self._calls = CallQueue(allocator.driver, allocator.concurrency, reports, telemetry)
        self._queue = WorkQueue(self._serve)
        self._lifecycle = lifecycle = ClaimLifecycle(
            cache, hooks, self._calls, reports, self._on_freed, self._on_undone
        )
        self._negotiator = Negotiator(
            cache, hooks, lifecycle, reports, self._queue.add_after, recheck_seconds
        )
        self._device_failures = DeviceFailures(cache, hooks, lifecycle)
        telemetry.watch(allocator.driver, lifecycle.held, lifecycle.in_attempt, cache.claims_by_uid)
        telemetry.watch_calls(allocator.driver, self._calls.slots.waiting, hooks.running)
        # Why the allocator does not serve yet.
        self._start_failure: CallFailed | None = None
        self._answers_stale = asyncio.Event()
        self._changed_in_hook = Debouncer(self._on_capacity, recheck_seconds)
        self._loop = asyncio.get_running_loop()
        cache.claims.subscribe(self._on_claim)
        cache.pods.subscribe(self._on_pod)
        cache.contexts.subscribe(self._on_context)
        cache.nodes.subscribe(self._on_node)
        cache.resource_classes.subscribe(self._on_class)
        cache.device_classes.subscribe(self._on_class)

    async def run(self) -> None:
        allocator = self._hooks.allocator
        allocator._on_failure = lambda *report: self._loop.call_soon_threadsafe(
            self._on_device_failure, *report
        )
        try:
            async with background() as tasks:
                tasks.start(self._reports.run())
                await self._until_done(self._hooks.start)
                await self._serve_until_cancelled()
        finally:
            allocator._on_failure = None

    async def drain(self) -> None:
        """Calls that run may finish. Those that are queued are left to the next process."""
        self._hooks.draining = True
        self._calls.slots.close()
        await self._queue.drain()
        await self._hooks.calls_ended()
        await self._reports.drain()

    async def _serve_until_cancelled(self) -> None:
        allocator = self._hooks.allocator
        try:
            allocator._on_changed = self._on_changed
            await self._until_done(self._restore)
            self._start_failure = None
            for hook in ("start", "restore"):
                claims = list(self._cache.claims.objects.values())
                self._reports.end_problem(claims, "AllocatorFailed", hook)
            log.info("Allocating for %s", allocator.driver)
            self.tried.set()
            async with background() as tasks:
                tasks.start(self._answer_again())
                if self._hooks.reconciles:
                    tasks.start(self._reconcile_periodically())
                await self._queue.run()
        finally:
            allocator._on_changed = None
            await self._negotiator.parameters.close()
            await self._hooks.close()

    async def _restore(self) -> None:
        await self._hooks.restore(await self._lifecycle.recover())

    async def _until_done(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await step()
            except CallFailed as failure:
                self._start_failure, pause = failure, failure.seconds
                for claim in self._cache.claims.objects.values():
                    self._report_start_failure(claim)
            except RetryAfter as retry:
                pause = retry.seconds
            except ApiError as error:
                log.warning("%s cannot take over its claims yet: %s", self._hooks.driver, error)
                pause = _API_RETRY_SECONDS
            self.tried.set()
            await asyncio.sleep(pause)

    def _report_start_failure(self, claim: ResourceClaim) -> None:
        if (failure := self._start_failure) and self._cache.route_for(self._hooks.driver, claim):
            self._reports.note_problem([claim], "AllocatorFailed", failure.message, failure.hook)

    async def _reconcile_periodically(self) -> None:
        while True:
            pause = self._recheck_seconds
            try:
                await self._lifecycle.reconcile()
            except RetryAfter as retry:
                pause = max(pause, retry.seconds)
            await asyncio.sleep(pause)

    async def _serve(self, key: WorkKey) -> None:
        try:
            if key.kind == "pod":
                await self._negotiator.serve_pod(key)
            else:
                await self._lifecycle.release_if_due(key.id)
                await self._device_failures.handle(key.id)
                await self._negotiator.serve_claim(key)
                if key.id not in self._cache.claims_by_uid:
                    self._hooks.backoff.keep_only(self._cache.claims_by_uid, self._lifecycle.held)
        except RetryAfter as retry:
            self._queue.add_after(key, retry.seconds)
        except ApiError as error:
            if not isinstance(error, Conflict | NotFound):
                log.warning("%s will try %s %s again: %s", self._hooks.driver, *key, error)
            raise Retry from error

    async def _answer_again(self) -> None:
        waiting = self._negotiator.waiting
        while True:
            await self._answers_stale.wait()
            self._answers_stale.clear()
            for key in sorted(waiting, key=lambda key: -waiting[key].priority):
                self._queue.add(key)
            await asyncio.sleep(_REST_PER_WAITER * len(waiting))

    def _on_changed(self) -> None:
        hook = self._hooks.current_hook()
        if not hook:
            self._loop.call_soon_threadsafe(self._on_capacity)
        elif hook not in ("restore", "deallocate"):  # Answers follow those anyway.
            # Answering calls hooks, so one that always says this would keep us spinning.
            self._loop.call_soon_threadsafe(self._changed_in_hook.request)

    def _on_capacity(self) -> None:
        for waiter in self._negotiator.waiting.values():
            waiter.refusals.capacity_grew()
        self._answers_stale.set()

    def _on_device_failure(self, uid: str, reason: str, replace_pod: bool) -> None:
        self._device_failures.report(uid, reason, replace_pod)
        self._queue.add(WorkKey("claim", uid))

    def _on_undone(self, overlapped: Collection[WorkKey], failed: bool) -> None:
        """Calls that ran meanwhile may have been refused for what the undone one had taken."""
        for waiter in filter(None, map(self._negotiator.waiting.get, overlapped)):
            waiter.refusals.doubt(other_failed=failed)
        self._answers_stale.set()

    def _on_freed(self, freed: ResourceClaim) -> None:
        claim = self._cache.claims_by_uid.get(freed.uid)
        still_waiting = set()
        if claim and not claim.deleting:
            still_waiting = {WorkKey("pod", pod.key) for pod in self._cache.users(claim)}
            still_waiting |= {WorkKey("claim", claim.uid)} if claim.immediate else set()
        if not still_waiting:
            self._on_capacity()
            return
        for key, waiter in self._negotiator.waiting.items():
            if key not in still_waiting:
                waiter.refusals.other_rolled_back(now())
        self._answers_stale.set()

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old and new and _without_reports(old) == _without_reports(new):
            return
        if new:
            self._reports.drop_outdated(new)
        if claim := new or old:
            self._add_claim(claim)
        if not (old and new):
            return
        # Answers given meanwhile may have counted what a refused `allocate` held briefly.
        if self._hooks.driver in {*old.finalizing_drivers} - {*new.finalizing_drivers}:
            self._answers_stale.set()
        # Advice on making room rests on who holds what.
        if (
            self._hooks.advises_on_room
            and self._lifecycle.is_ours(new)
            and old.status != new.status
        ):
            self._answers_stale.set()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or not pod.spec.resource_claims:
            return
        if old and new and _relevant_fields(old) == _relevant_fields(new):
            return
        self._add_pod(pod)
        for key in pod.claim_keys():
            if (claim := self._cache.claims.objects.get(key)) and claim.uid in self._lifecycle.held:
                self._queue.add(WorkKey("claim", claim.uid))

    def _on_context(
        self, old: PodSchedulingContext | None, new: PodSchedulingContext | None
    ) -> None:
        # Drivers' answers are no news, unless one has erased another's.
        if old and new and _question(old) == _question(new) and _keeps_answers(old, new):
            return
        if (context := new or old) and (pod := self._cache.pods.objects.get(context.key)):
            self._add_pod(pod)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.labels == new.labels):
            self._answers_stale.set()

    def _on_class(self, old: Object | None, new: Object | None) -> None:
        changed = new or old
        for claim in self._cache.claims.objects.values():
            if changed and not claim.status.allocation and changed.name in claim.spec.class_names():
                self._add_claim(claim)

    def _add_pod(self, pod: Pod) -> None:
        self._queue.add(WorkKey("pod", pod.key))
        for claim in filter(None, map(self._cache.claims.objects.get, pod.claim_keys())):
            self._calls.withdraw_if_unwanted(claim.uid)

    def _add_claim(self, claim: ResourceClaim) -> None:
        self._report_start_failure(claim)
        self._calls.withdraw_if_unwanted(claim.uid)
        self._queue.add(WorkKey("claim", claim.uid))
        for pod in self._cache.users(claim):
            self._queue.add(WorkKey("pod", pod.key))


def _without_reports(claim: ResourceClaim) -> object:
    """All of a claim that can change, but for what we write in the background."""
    meta = claim.metadata
    annotations = {k: v for k, v in meta.annotations.items() if k not in ANNOTATIONS}
    identity = (claim.uid, claim.deleting, meta.finalizers, meta.owner_references)
    return *identity, claim.status, claim.labels, annotations


def _relevant_fields(pod: Pod) -> object:
    """All of a pod that can change and that matters here."""
    state = (pod.finished, pod.deleting, pod.spec.node_name, pod.status.resource_claim_statuses)
    return *state, pod.labels, pod.metadata.annotations


def _question(context: PodSchedulingContext) -> object:
    return context.spec, context.deleting, context.metadata.owner_references


def _keeps_answers(old: PodSchedulingContext, new: PodSchedulingContext) -> bool:
    return all(new.answer(entry.name) for entry in old.status.resource_claims)
