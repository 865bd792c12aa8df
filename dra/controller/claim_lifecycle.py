"""Allocating and releasing claims, so that whatever `allocate` did is undone in the end.

- The driver's finalizer goes on before `allocate`, and comes off after `deallocate`.
- So a claim with the finalizer and no allocation needs an undo: the allocator may hold something
  for it. An `allocate` that is refused or fails is undone in its own slot. Whatever else goes
  wrong, a crash included, `release_if_due` is the one way out.
- A status write whose answer never came can still land. So a claim that needs an undo gets a new
  resourceVersion before `deallocate`.
- Nobody can reserve a claim from the moment that its release begins.
- A claim's lock is held throughout, so calls for one claim never overlap.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from dra.api import kinds
from dra.api.allocator_reports import DeviceFailure
from dra.api.claims import AllocationResult, Consumer, ResourceClaim, driver_finalizer
from dra.api.extension_views import DeallocationReason
from dra.api.pods import Pod
from dra.controller.allocator import Node, Unsuitable
from dra.controller.cache import ClusterCache, WorkKey
from dra.controller.call_queue import CallQueue
from dra.controller.hooks import HookCaller
from dra.controller.reports import ClaimReports
from dra.controller.resolution import ResolvedClaim
from dra.controller.results import with_config
from dra.controller.retries import CallFailed, RetryAfter
from dra.controller.slots import Tier
from dra.kube import ApiError, Conflict, NotFound
from dra.kube.conflicts import retry_on_conflict
from dra.telemetry.logs import about

log = logging.getLogger(__name__)


Write = Callable[[ResourceClaim], Awaitable[ResourceClaim]]
# False if the claims, or the wish for them, have changed meanwhile.
Outcome = bool | Unsuitable | CallFailed


@dataclass(eq=False)
class AllocationAttempt:
    """One try at allocating a pod's claims on a node, or an immediate claim."""

    key: WorkKey
    resolved: Sequence[ResolvedClaim]
    pod: Pod | None
    node: Node | None
    # When the pod began to wait. It keeps that place in the queue on every try.
    since: float
    # Whether its parameters, classes and node are still as they were when it was made.
    is_unedited: Callable[[], bool]
    # Those whose `allocate` ran at the same time, and may have seen what this one took.
    overlapped: set[WorkKey] = field(default_factory=set)

    @property
    def uids(self) -> list[str]:
        return [each.claim.uid for each in self.resolved]


class ClaimLifecycle:
    """`on_undone(keys, failed)` follows the undo of an attempt, with those that it overlapped.

    `on_freed(claim)` follows every other deallocation.
    """

    def __init__(
        self,
        cache: ClusterCache,
        hooks: HookCaller,
        calls: CallQueue,
        reports: ClaimReports,
        on_freed: Callable[[ResourceClaim], None],
        on_undone: Callable[[Collection[WorkKey], bool], None],
    ) -> None:
        self._cache = cache
        self._writer = cache.writer
        self._hooks = hooks
        self._calls = calls
        self._reports = reports
        self._on_freed = on_freed
        self._on_undone = on_undone
        self._finalizer = driver_finalizer(hooks.driver)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # From the start of `allocate` until it is recorded or undone.
        self._attempts: set[AllocationAttempt] = set()
        # Of deallocations that are due, where the claim will no longer show it.
        self._reasons: dict[str, DeallocationReason] = {}
        # The claims that are owed a `deallocate`, each as it last was with its allocation. This
        # outlasts a finalizer that someone else removes.
        self.held: dict[str, ResourceClaim] = {}
        # Those of them whose `allocate` is queued or running, so that no release is due yet.
        self.in_attempt: set[str] = set()
        cache.claims.subscribe(self._note)

    def is_allocating(self, uid: str) -> bool:
        return any(uid in attempt.uids for attempt in self._attempts)

    def is_ours(self, claim: ResourceClaim) -> bool:
        """Whether this driver has allocated it."""
        allocation = claim.status.allocation
        return allocation is not None and allocation.negotiated_by == self._hooks.driver

    def needs_undo(self, claim: ResourceClaim) -> bool:
        return not self.is_ours(claim) and (self._has_finalizer(claim) or claim.uid in self.held)

    async def recover(self) -> list[ResourceClaim]:
        """The allocated claims, once no write of an earlier process can add to them.

        One whose release has begun is left out: its devices may be another claim's by now.
        """
        claims, _ = await self._cache.client.list(kinds.CLAIM)
        if unfinished := [c for c in claims if self._has_finalizer(c) and not self.is_ours(c)]:
            for claim in unfinished:
                await self._write_while(claim, self._writer.bump_version, self.needs_undo)
            claims, _ = await self._cache.client.list(kinds.CLAIM)
        ours = [self._cache.claims.observe(claim) for claim in claims if self.is_ours(claim)]
        return [claim for claim in ours if not self._is_being_released(claim)]

    async def allocate(self, attempt: AllocationAttempt) -> Outcome:
        uids = attempt.uids
        async with self._locked(uids):
            self._hooks.check("allocate", uids)
            claims = self._unallocated(uids)
            if not claims or any(map(self.needs_undo, claims)):
                return False
            with self._step("allocate", claims):
                if not await self._confirm(attempt.pod, attempt.node):
                    return False
                for claim in claims:
                    self.held[claim.uid] = await self._protect(claim)
                self.in_attempt.update(uids)
                try:
                    outcome = await self._call_and_record(attempt)
                finally:
                    self.in_attempt.difference_update(uids)
                    self._attempts.discard(attempt)
                for uid in uids:
                    if uid not in self.held and (left := self._cache.claims_by_uid.get(uid)):
                        await self._remove_finalizer(left)
            if outcome is True or isinstance(outcome, Unsuitable):
                self._hooks.backoff.clear("allocate", uids)
            return outcome

    async def release_if_due(self, uid: str) -> None:
        """Release the claim if it needs an undo, is gone or is no longer needed."""
        async with self._locked([uid]):
            claim = self._cache.claims_by_uid.get(uid)
            subject = claim or self.held.get(uid)
            if subject is None or (claim and not self._is_due(claim)) or self._calls.slots.closed:
                return
            self._hooks.check("deallocate", [uid])
            with self._step("deallocate", [subject]):
                reason = self._reasons.get(uid) or self._reason_to_release(claim, subject)
                if claim and not self.is_ours(claim):
                    claim = await self._writer.bump_version(claim)
                elif claim and not claim.status.deallocation_requested:
                    claim = await self._writer.release(claim)
                self._reasons[uid] = reason
                async with self._calls.slot("deallocate", [subject], self._tier(uid)) as granted:
                    if not granted:
                        return
                    await self._deallocate(self.held.get(uid, subject))
                log.info("%s deallocated %s", self._hooks.driver, subject.key)
                self._on_freed(subject)
                clear, applies = self._writer.clear, self._is_being_released
                if claim := claim and await self._write_while(claim, clear, applies):
                    await self._remove_finalizer(claim)
            self._hooks.backoff.clear("deallocate", [uid])

    async def reconcile(self) -> None:
        """Give the allocator every claim that may hold something. Raises RetryAfter."""
        async with self._calls.slot("reconcile", (), Tier.FIRST) as granted:
            if not granted:
                return
            allocated, changing = [], []
            for uid, held in self.held.items():
                claim = self._cache.claims_by_uid.get(uid)
                if claim and self.is_ours(claim) and not self._is_being_released(claim):
                    allocated.append(claim)
                else:
                    changing.append(claim or held)
            try:
                await self._hooks.reconcile(allocated, changing)
            except CallFailed:
                # One that ignores its time-out would take a new claim's devices for a leak.
                await self._hooks.calls_ended("reconcile")
                raise

    async def _protect(self, claim: ResourceClaim) -> ResourceClaim:
        if DeviceFailure.annotation in claim.metadata.annotations:  # Of an earlier allocation.
            claim = await self._writer.annotate(claim, {DeviceFailure.annotation: None})
        return await self._writer.add_finalizer(claim, self._finalizer)

    async def _call_and_record(self, attempt: AllocationAttempt) -> Outcome:
        """Claims for which the allocator is known to hold nothing leave `held`."""
        uids, pod, node = attempt.uids, attempt.pod, attempt.node

        def wanted() -> bool:
            still_open = bool(self._unallocated(uids))
            return still_open and self._is_wanted(pod, node) and attempt.is_unedited()

        async with self._calls.slot(
            "allocate",
            [self.held[uid] for uid in uids],
            Tier.LAST if self._hooks.backoff.keeps_failing("allocate", uids) else Tier.NORMAL,
            priority=pod.spec.priority if pod else 0,
            since=attempt.since,
            node=node.name if node else "",
            wanted=wanted,
        ) as granted:
            if not granted:
                for uid in uids:
                    del self.held[uid]
                return False
            claims = self._unallocated(uids)
            for other in self._attempts:
                other.overlapped.add(attempt.key)
                attempt.overlapped.add(other.key)
            self._attempts.add(attempt)
            try:
                results = await self._hooks.allocate(attempt.resolved, node)
            except CallFailed as failure:
                await self._undo(attempt, claims, "failed")
                return failure
            if isinstance(results, Unsuitable):
                await self._undo(attempt, claims, "refused")
                return results
        for claim, each, result in zip(claims, attempt.resolved, results, strict=True):
            await self._record(claim, self._configured(each, result), pod, node)
        return True

    async def _undo(
        self,
        attempt: AllocationAttempt,
        claims: Sequence[ResourceClaim],
        reason: DeallocationReason,
    ) -> None:
        """In the attempt's own slot, so that what it took stops nobody for longer than it must."""
        self._reasons |= dict.fromkeys(attempt.uids, reason)
        with suppress(RetryAfter):  # The rest are left to `release_if_due`.
            for claim in claims:
                await self._deallocate(claim)
                self._hooks.backoff.clear("deallocate", [claim.uid])
        self._attempts.discard(attempt)
        self._on_undone(attempt.overlapped, reason == "failed")

    async def _deallocate(self, claim: ResourceClaim) -> None:
        await self._hooks.deallocate(claim, self._reasons[claim.uid])
        self.held.pop(claim.uid, None)
        del self._reasons[claim.uid]

    def _reason_to_release(
        self, claim: ResourceClaim | None, subject: ResourceClaim
    ) -> DeallocationReason:
        last = self.held.get(subject.uid, subject)
        if not self.is_ours(last):
            return "interrupted"
        if DeviceFailure.of(last):
            return "device-failed"
        wanted = claim and not claim.deleting and (claim.immediate or self._cache.users(claim))
        return "rolled-back" if wanted else "released"

    def _tier(self, uid: str) -> Tier:
        if self._hooks.backoff.keeps_failing("deallocate", [uid]):
            return Tier.LAST
        return Tier.NORMAL if self._reasons[uid] == "released" else Tier.FIRST

    def _is_due(self, claim: ResourceClaim) -> bool:
        if not self.is_ours(claim):
            return self.needs_undo(claim)
        if claim.status.reserved_for:
            return False
        if (failure := DeviceFailure.of(claim)) and failure.replace_pod:
            return True
        needed = claim.immediate or self._cache.users(claim)
        return claim.deleting or claim.status.deallocation_requested or not needed

    def _is_being_released(self, claim: ResourceClaim) -> bool:
        return self.is_ours(claim) and claim.status.deallocation_requested

    def _has_finalizer(self, claim: ResourceClaim) -> bool:
        return self._finalizer in claim.metadata.finalizers or self.is_ours(claim)

    def _is_open(self, claim: ResourceClaim) -> bool:
        return claim.status.allocation is None and not claim.deleting

    def _is_wanted(self, pod: Pod | None, node: Node | None) -> bool:
        return pod is None or node is None or self._cache.selected_node(pod) == node.name

    async def _confirm(self, pod: Pod | None, node: Node | None) -> bool:
        """The watches are not in step: a claim's release may be known before what led to it."""
        if pod is None:
            return True
        context = None if pod.spec.node_name else self._cache.context_of(pod)
        if context and not await self._cache.contexts.reread(context):
            return False
        return bool(await self._cache.pods.reread(pod)) and self._is_wanted(pod, node)

    def _unallocated(self, uids: Sequence[str]) -> list[ResourceClaim]:
        """All of these claims as they are now, or none if one can no longer be allocated."""
        found = (self._cache.claims_by_uid.get(uid) for uid in uids)
        claims = [claim for claim in found if claim and self._is_open(claim)]
        return claims if len(claims) == len(uids) else []

    def _configured(self, each: ResolvedClaim, result: AllocationResult) -> AllocationResult:
        configured = with_config(result, each.node_config)
        if configured is None:
            text = "the parameters do not fit in the allocation, so the node's driver gets none"
            self._hooks.warn([each.claim], "ParametersTooLarge", text)
        return configured or result

    async def _record(
        self, claim: ResourceClaim, result: AllocationResult, pod: Pod | None, node: Node | None
    ) -> None:
        """If this writes nothing, the claim is left in need of an undo."""
        first = claim

        async def write(current: ResourceClaim) -> ResourceClaim:
            if current is not first and not await self._confirm(pod, node):
                return current
            return await self._writer.allocate(current, result, [Consumer.of(pod)] if pod else [])

        written = await self._write_while(
            claim, write, lambda c: self._is_open(c) and self._has_finalizer(c)
        )
        if written and self.is_ours(written):
            devices = ", ".join(map(result.device_name, result.devices.results))
            message = f"{self._hooks.driver} allocated {devices or 'it'}"
            message += f" for pod {pod.name} on node {node.name}" if pod and node else ""
            log.info("%s (%s)", message, claim.key)
            self._cache.recorder.record(written, "Normal", "Allocated", message)

    async def _remove_finalizer(self, claim: ResourceClaim) -> None:
        await self._write_while(
            claim,
            lambda current: self._writer.remove_finalizer(current, self._finalizer),
            lambda current: not self.is_ours(current),
        )

    async def _write_while(
        self, claim: ResourceClaim, write: Write, applies: Callable[[ResourceClaim], bool]
    ) -> ResourceClaim | None:
        """Write, rereading after conflicts for as long as it applies. None if the claim is gone."""

        async def attempt(current: ResourceClaim | None) -> ResourceClaim | None:
            return await write(current) if current and applies(current) else current

        return await retry_on_conflict(attempt, claim, lambda: self._cache.claims.reread(claim))

    @asynccontextmanager
    async def _locked(self, uids: Sequence[str]) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for uid in sorted(uids):  # One order for all, or pods that share claims deadlock.
                await held.enter_async_context(self._locks.setdefault(uid, asyncio.Lock()))
            yield

    @contextmanager
    def _step(self, step: str, claims: Sequence[ResourceClaim]) -> Iterator[None]:
        uids = [claim.uid for claim in claims]
        try:
            with about(claims):
                yield
        except RetryAfter:
            raise
        except (Conflict, NotFound):
            raise  # Our copy is behind, and the watch is about to say so.
        except ApiError as error:
            self._hooks.warn(claims, "WriteFailed", text := f"cannot {step} the claim: {error}")
            self._reports.note_problem(claims, "WriteFailed", text, step)
            raise self._hooks.backoff.note(step, uids) from error
        except Exception as error:  # The work queue would retry at once, for our own writes.
            log.exception("%s failed to %s %s", self._hooks.driver, step, claims[0].key)
            raise self._hooks.backoff.note(step, uids) from error

    def _note(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new is None:
            return
        newly_marked = self._has_finalizer(new) and not (old and self._has_finalizer(old))
        newly_ours = self.is_ours(new) and not (old and self.is_ours(old))
        if newly_marked or newly_ours or (new.uid in self.held and self.is_ours(new)):
            self.held[new.uid] = new
