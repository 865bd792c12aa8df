"""Every call into an allocator: timed, isolated, checked, and reported if it fails.

A call that times out is cancelled, and keeps its slot while it cleans up. One that outlives that
too is overdue: others go on, but its claims wait for its end, because it may yet take something.
"""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Final, TypeVar

from dra.api.claims import AllocationResult, DeviceConfig, ResourceClaim
from dra.api.errors import exception_text
from dra.api.extension import HookTimeout
from dra.api.extension_views import DeallocationReason
from dra.api.redaction import OthersParameters
from dra.api.text import printable
from dra.controller import results
from dra.controller.allocator import Allocator, Claim, Node, Unsuitable
from dra.controller.reports import ClaimReports
from dra.controller.resolution import ResolvedClaim
from dra.controller.retries import CallFailed, ClaimBackoff, RetryAfter, now
from dra.controller.slots import CallSlots, Tier
from dra.controller.telemetry import ControllerTelemetry
from dra.controller.views import bare_view, held_view
from dra.kube.events import Recorder
from dra.runtime.extensions import describe_exception
from dra.runtime.time_limits import TimeLimit
from dra.telemetry.logs import about, concealed, concealing
from dra.telemetry.tracing import Tracing

log = logging.getLogger(__name__)

T = TypeVar("T")

_CLEAN_UP_SECONDS = 2.0
# How long a hook may block the event loop, which also renews the Lease.
_BLOCKING_SECONDS = 4.0
_OVERDUE_POLL_SECONDS = 0.5
_QUESTIONS_AT_ONCE = 32
# Stands in for a claim's UID in the hooks that are about none.
_NO_CLAIM = ""
_FAILED: Final = "AllocatorFailed"
_MUTATING_HOOKS = ("allocate", "deallocate")

# The tasks and threads that a hook starts inherit it.
_current_call: ContextVar[asyncio.Task[object] | None] = ContextVar("call", default=None)


class _HookError(Exception):
    """How a call went wrong, worded to follow the hook's name."""

    def __init__(self, how: str, frames: str = "") -> None:
        super().__init__(how)
        self.frames = frames


class HookCaller:
    """A failed call is reported, and raises CallFailed. One that must wait raises RetryAfter."""

    def __init__(
        self,
        allocator: Allocator,
        recorder: Recorder,
        telemetry: ControllerTelemetry | None = None,
        guard: Callable[[], None] = lambda: None,
        reports: ClaimReports | None = None,
    ) -> None:
        self.draining = False
        self._guard = guard
        self.allocator = allocator
        self.driver = allocator.driver
        self._time_limit = TimeLimit("allocator", allocator, _BLOCKING_SECONDS)
        self.backoff = ClaimBackoff()
        self.advises_on_room = type(allocator).make_room is not Allocator.make_room
        self.reconciles = type(allocator).reconcile is not Allocator.reconcile
        self._recorder = recorder
        self._reports = reports
        self._telemetry = telemetry or ControllerTelemetry([self.driver], Tracing({}))
        self._questions = CallSlots(_QUESTIONS_AT_ONCE)
        # Each with its hook's name.
        self._calls: dict[asyncio.Task[object], str] = {}
        self._overdue: dict[asyncio.Task[object], tuple[str, set[str]]] = {}

    async def start(self) -> None:
        await self._call("start", (), lambda: plain_or_async(self.allocator.start))

    async def restore(self, claims: Sequence[ResourceClaim]) -> None:
        allocated = [held_view(self.allocator, claim) for claim in claims]
        with concealing(OthersParameters([self._held_parameters(claim) for claim in claims])):
            await self._call("restore", (), lambda: self.allocator.restore(allocated))

    async def reconcile(
        self, allocated: Sequence[ResourceClaim], changing: Sequence[ResourceClaim]
    ) -> None:
        claims = [*(held_view(self.allocator, c) for c in allocated), *map(bare_view, changing)]
        with concealing([self._held_parameters(claim) for claim in allocated]):
            await self._call("reconcile", (), lambda: self.allocator.reconcile(claims))

    async def calls_ended(self, hook: str | None = None) -> None:
        """Those of this hook, or all. Overdue ones count."""
        while calls := [call for call, its in self._calls.items() if hook in (None, its)]:
            await asyncio.wait(calls)

    def running(self, hook: str) -> int:
        return sum(its == hook for its in self._calls.values())

    async def close(self) -> None:
        if self._calls:
            await asyncio.wait(self._calls, timeout=_CLEAN_UP_SECONDS)
        with suppress(RetryAfter):
            await self._call("close", (), lambda: plain_or_async(self.allocator.close))

    async def unsuitable_nodes(
        self, resolved: Sequence[ResolvedClaim], nodes: Sequence[Node]
    ) -> dict[str, str]:
        async def ask() -> dict[str, str]:
            try:
                returned = await self.allocator.unsuitable_nodes(_views(resolved), list(nodes))
            except Unsuitable as refusal:
                returned = {node.name: exception_text(refusal) for node in nodes}
            return results.to_reasons(nodes, returned)

        return await self._ask("unsuitable_nodes", resolved, ask, nodes)

    async def make_room(
        self, resolved: Sequence[ResolvedClaim], nodes: Sequence[Node], candidates: Sequence[Claim]
    ) -> dict[str, tuple[str, ...]]:
        async def ask() -> dict[str, tuple[str, ...]]:
            room = await self.allocator.make_room(_views(resolved), list(nodes), list(candidates))
            return results.to_room(nodes, candidates, room)

        others = [(r.parameters, r.class_parameters) for c in candidates for r in c.requests]
        return await self._ask("make_room", resolved, ask, nodes, OthersParameters(others))

    async def allocate(
        self, resolved: Sequence[ResolvedClaim], node: Node | None
    ) -> list[AllocationResult] | Unsuitable:
        async def take() -> list[AllocationResult] | Unsuitable:
            try:
                returned = await self.allocator.allocate(_views(resolved), node)
            except Unsuitable as refusal:
                return refusal
            return results.to_results(self.driver, _views(resolved), node, returned)

        claims = [each.claim for each in resolved]
        with concealing([_parameters(each.config) for each in resolved]):
            return await self._call("allocate", claims, take, [node] if node else [])

    async def deallocate(self, claim: ResourceClaim, reason: DeallocationReason) -> None:
        view = replace(held_view(self.allocator, claim), deallocation_reason=reason)
        with concealing(self._held_parameters(claim)):
            await self._call("deallocate", [claim], lambda: self.allocator.deallocate(view))

    def check(self, hook: str, uids: Sequence[str]) -> None:
        """Raise RetryAfter unless the hook may be called for these claims now."""
        if self.draining and hook not in ("deallocate", "close"):
            raise RetryAfter(_OVERDUE_POLL_SECONDS)
        self.backoff.check(hook, uids)
        rivals = _MUTATING_HOOKS if hook in _MUTATING_HOOKS else (hook,)
        for its_hook, its_uids in self._overdue.values():
            if its_hook in rivals and not its_uids.isdisjoint(uids):
                raise RetryAfter(_OVERDUE_POLL_SECONDS)

    def current_hook(self) -> str:
        """The hook to whose call the code that runs now belongs, if that has yet to return."""
        call = _current_call.get()
        return self._calls.get(call, "") if call else ""

    def warn(self, claims: Sequence[ResourceClaim], reason: str, text: str, more: str = "") -> None:
        message = f"{self.driver}: {text}"
        names = f" ({', '.join(claim.key for claim in claims)})" if claims else ""
        with about(claims):
            log.warning("%s%s%s", printable(message, 2000), names, more)
        if reason != _FAILED:  # That is in the call's own span.
            self._telemetry.problem(self.driver, claims, reason, text)
        for claim in claims:
            self._recorder.record(claim, "Warning", reason, message)

    async def _ask(
        self,
        hook: str,
        resolved: Sequence[ResolvedClaim],
        work: Callable[[], Awaitable[T]],
        nodes: Sequence[Node],
        other_parameters: object = None,
    ) -> T:
        claims = [each.claim for each in resolved]
        uids = [claim.uid for claim in claims]
        self.check(hook, uids)
        tier = Tier.LAST if self.backoff.keeps_failing(hook, uids) else Tier.NORMAL
        request = self._questions.request("allocate", tier)
        try:
            await request.granted
            with concealing([other_parameters, *(_parameters(each.config) for each in resolved)]):
                return await self._call(hook, claims, work, nodes)
        finally:
            self._questions.finish(request)

    def _held_parameters(self, claim: ResourceClaim) -> list[object]:
        allocation = claim.status.allocation
        return _parameters(allocation.driver_config(self.driver) if allocation else ())

    async def _call(
        self,
        hook: str,
        claims: Sequence[ResourceClaim],
        work: Callable[[], Awaitable[T]],
        nodes: Sequence[Node] = (),
    ) -> T:
        uids = [claim.uid for claim in claims] or [_NO_CLAIM]
        self.check(hook, uids)
        started, node = now(), nodes[0].name if nodes and hook == "allocate" else ""
        with self._telemetry.call(self.driver, hook, claims, nodes) as call:
            try:
                call.result = result = await self._run(hook, uids, work)
            except _HookError as failure:
                call.failure = f"{hook} {failure}"
                self.warn(claims, _FAILED, call.failure, failure.frames)
                if self._reports:
                    self._reports.note_problem(claims, _FAILED, call.failure, hook, node)
                pause = self.backoff.note(hook, uids, took := now() - started).seconds
                raise CallFailed(pause, hook, call.failure, took) from None
        if self._reports:
            self._reports.end_problem(claims, _FAILED, hook, node)
        if hook not in _MUTATING_HOOKS:  # Those have succeeded only once the claim is written.
            self.backoff.clear(hook, uids)
        return result

    async def _run(self, hook: str, uids: Sequence[str], work: Callable[[], Awaitable[T]]) -> T:
        limited: Callable[[], Awaitable[T]] = partial(self._time_limit.wait, hook, None, work)
        task = asyncio.create_task(_contained(limited, self._guard), name=f"{self.driver} {hook}")
        self._calls[task] = hook
        task.add_done_callback(self._ended)
        try:
            await asyncio.wait([task], timeout=self.allocator.timeout)
            if not task.done():
                self._telemetry.tracer.cut_off(f"timed out after {self.allocator.timeout:g} s")
        finally:
            overdue = task.cancel()
        if overdue:
            await asyncio.wait([task], timeout=min(self.allocator.timeout, _CLEAN_UP_SECONDS))
            how = f"did not return within {self.allocator.timeout:g} s"
            if task.done():
                raise _HookError(f"{how}, and was cancelled")
            self._overdue[task] = (hook, set(uids))
            raise _HookError(f"{how}, and ignores cancellation; it is not repeated until it ends")
        if task.cancelled():
            raise _HookError("raised CancelledError")
        if error := task.exception():  # From handling what it raised. That must back off too.
            raise _HookError(f"raised an exception that causes {describe_exception(error)}")
        outcome = task.result()
        if isinstance(outcome, _HookError):
            raise outcome
        return outcome

    def _ended(self, task: asyncio.Task[object]) -> None:
        del self._calls[task]
        self._overdue.pop(task, None)


async def plain_or_async(hook: Callable[[], object]) -> None:
    if inspect.isawaitable(result := hook()):
        await result


async def _contained(work: Callable[[], Awaitable[T]], guard: Callable[[], None]) -> T | _HookError:
    guard()
    _current_call.set(asyncio.current_task())
    try:
        return await work()
    except results.InvalidResult as invalid:
        return _HookError(f"returned {invalid}")
    except HookTimeout as timeout:
        return _HookError(f"blocked the event loop: {timeout}")
    except (asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:  # A SystemExit would end the event loop, and every driver.
        # Only the frames: a full traceback prints a ValidationError with its values.
        frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
        return _HookError(f"raised {concealed(describe_exception(error))}", f"\n{frames}")


def _parameters(config: Iterable[DeviceConfig]) -> list[object]:
    return [each.opaque.parameters for each in config if each.opaque]


def _views(resolved: Sequence[ResolvedClaim]) -> list[Claim]:
    return [each.view for each in resolved]
