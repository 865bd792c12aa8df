"""Allocating and releasing claims, so that whatever `allocate` did is undone in the end.

- The driver's finalizer goes on before `allocate`, and comes off after `deallocate`.
- So a claim with the finalizer and no allocation is unsettled: the allocator may hold something
  for it. Every failure ends there, and `settle` is the one way out.
- A status write whose answer never came can still land. So an unsettled claim gets a new
  resourceVersion before `deallocate`.
- Nobody can reserve a claim from the moment that its release begins.
"""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from dra.api import kinds
from dra.api.claims import AllocationResult, Consumer, ResourceClaim, driver_finalizer
from dra.api.pods import Pod
from dra.controller.allocator import Node, Unsuitable
from dra.controller.cache import ClusterCache
from dra.controller.hooks import HookCaller
from dra.controller.resolution import ResolvedClaim
from dra.controller.results import with_config
from dra.controller.retries import ClaimLocks, RetryAfter
from dra.kube import ApiError, Conflict, NotFound
from dra.kube.conflicts import retry_on_conflict
from dra.telemetry.logs import about

log = logging.getLogger(__name__)


Write = Callable[[ResourceClaim], Awaitable[ResourceClaim]]


class ClaimLifecycle:
    """`on_freed(claim)` runs after each deallocation but that of a claim just refused."""

    def __init__(
        self, cache: ClusterCache, hooks: HookCaller, on_freed: Callable[[ResourceClaim], None]
    ) -> None:
        self._cache = cache
        self._writer = cache.writer
        self._hooks = hooks
        self._on_freed = on_freed
        self._finalizer = driver_finalizer(hooks.driver)
        self._locks = ClaimLocks()
        # The claims that are owed a `deallocate`, each as it last was with its allocation. This
        # outlasts a finalizer that someone else removes.
        self.held: dict[str, ResourceClaim] = {}
        cache.claims.subscribe(self._note)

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
        if unsettled := [c for c in claims if self._has_finalizer(c) and not self.is_ours(c)]:
            for claim in unsettled:
                await self._write_while(claim, self._writer.touch, self.needs_undo)
            claims, _ = await self._cache.client.list(kinds.CLAIM)
        ours = [self._cache.claims.observe(claim) for claim in claims if self.is_ours(claim)]
        return [claim for claim in ours if not self._is_being_released(claim)]

    async def allocate(
        self, resolved: Sequence[ResolvedClaim], pod: Pod | None, node: Node | None
    ) -> bool | Unsuitable:
        """False if the claims, or the wish for them, have changed meanwhile."""
        uids = [each.claim.uid for each in resolved]
        async with self._locks.hold(uids):
            self._hooks.check("allocate", uids)
            claims = self._unallocated(uids)
            if not claims or any(map(self.needs_undo, claims)):
                return False
            with self._step("allocate", claims):
                if not await self._confirm(pod, node):
                    return False
                for claim in claims:
                    self.held[claim.uid] = await self._writer.add_finalizer(claim, self._finalizer)
                async with self._hooks.turn(uids, pod.spec.priority if pod else 0):
                    claims = self._unallocated(uids)
                    if not (claims and self._is_wanted(pod, node)):
                        return False
                    outcome = await self._hooks.allocate(resolved, node)
                    # In the same turn, so that what it took before it refused stops nobody else.
                    undone = await self._undo(claims) if isinstance(outcome, Unsuitable) else []
                for claim in undone:
                    await self._remove_finalizer(claim)
                if not isinstance(outcome, Unsuitable):
                    for claim, each, result in zip(claims, resolved, outcome, strict=True):
                        await self._record(claim, self._configured(each, result), pod, node)
            self._hooks.backoff.clear("allocate", uids)
            return outcome if isinstance(outcome, Unsuitable) else True

    async def release_if_due(self, uid: str) -> None:
        """Release the claim if it is unsettled, gone or no longer needed."""
        async with self._locks.hold([uid]):
            claim = self._cache.claims_by_uid.get(uid)
            subject = claim or self.held.get(uid)
            if subject is None or (claim and not self._is_due(claim)):
                return
            self._hooks.check("deallocate", [uid])
            with self._step("deallocate", [subject]):
                if claim and not self.is_ours(claim):
                    claim = await self._writer.touch(claim)
                elif claim and not claim.status.deallocation_requested:
                    claim = await self._writer.release(claim)
                async with self._hooks.turn([uid], math.inf):
                    await self._deallocate(self.held.get(uid, subject))
                log.info("%s deallocated %s", self._hooks.driver, subject.key)
                self._on_freed(subject)
                if claim := claim and await self._write_while(
                    claim, self._writer.clear, self._is_being_released
                ):
                    await self._remove_finalizer(claim)
            self._hooks.backoff.clear("deallocate", [uid])

    def _is_due(self, claim: ResourceClaim) -> bool:
        if not self.is_ours(claim):
            return self.needs_undo(claim)
        if claim.status.reserved_for:
            return False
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
        """If this writes nothing, the claim is left unsettled."""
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

    async def _undo(self, claims: Sequence[ResourceClaim]) -> list[ResourceClaim]:
        """Returns those that it deallocated. The rest stay unsettled."""
        undone = []
        with suppress(RetryAfter):
            for claim in claims:
                await self._deallocate(claim)
                undone.append(claim)
        return undone

    async def _deallocate(self, claim: ResourceClaim) -> None:
        await self._hooks.deallocate(claim)
        self.held.pop(claim.uid, None)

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

    @contextmanager
    def _step(self, step: str, claims: Sequence[ResourceClaim]) -> Iterator[None]:
        try:
            with about(claims):
                yield
        except (Conflict, NotFound):
            raise  # Our copy is behind, and the watch is about to say so.
        except ApiError as error:
            self._hooks.warn(claims, "WriteFailed", f"cannot {step} the claim: {error}")
            raise self._hooks.backoff.note(step, [claim.uid for claim in claims]) from error

    def _note(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new is None:
            return
        newly_marked = self._has_finalizer(new) and not (old and self._has_finalizer(old))
        newly_ours = self.is_ours(new) and not (old and self.is_ours(old))
        if newly_marked or newly_ours or (new.uid in self.held and self.is_ours(new)):
            self.held[new.uid] = new
