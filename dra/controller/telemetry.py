"""The controller's spans and metrics. Both are about the calls into allocators."""

import time
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dra.api.claims import ResourceClaim
from dra.controller.allocator import Node, Unsuitable
from dra.controller.results import to_reason
from dra.controller.slots import CALL_KINDS, CallKind
from dra.telemetry.metrics import Labels, Metrics, doubling
from dra.telemetry.spans import CONTROLLER, Attributes, Span, devices_of
from dra.telemetry.tracing import Tracing

_QUESTIONS = ("unsuitable_nodes", "make_room")
_HOOKS = ("start", "restore", *_QUESTIONS, "allocate", "deallocate", "reconcile", "close")
_MOST_REASONS = 6
_NOTICEABLE_WAIT_SECONDS = 0.05
# From 1 ms to 9 minutes: attaching a device takes longer than anything in a scheduler.
_CALL_SECONDS = doubling(0.001, 20)


@dataclass
class CallOutcome:
    """The caller fills in one of them."""

    result: object = None
    failure: str = ""


class ControllerTelemetry:
    def __init__(self, drivers: Sequence[str], tracing: Tracing) -> None:
        self.metrics = metrics = Metrics()
        self.tracer = tracing.tracer(CONTROLLER, metrics)
        self._up: dict[Labels, int] = {(driver,): 0 for driver in drivers}
        self._held: dict[str, Mapping[str, ResourceClaim]] = {}
        self._in_attempt: dict[str, Container[str]] = {}
        self._current: Callable[[str], ResourceClaim | None] = lambda uid: None
        self._waiting: dict[str, Callable[[CallKind], int]] = {}
        self._running: dict[str, Callable[[str], int]] = {}
        # By (driver, UID): when a scrape first found the claim's release due.
        self._due_since: dict[tuple[str, str], float] = {}
        self._seconds = metrics.histogram(
            "dra_allocator_call_duration_seconds",
            "Calls into an allocator.",
            "driver",
            "hook",
            buckets=_CALL_SECONDS,
        )
        self._errors = metrics.counter(
            "dra_allocator_errors_total",
            "Calls that raised, timed out or returned an unusable result. A refusal is no error.",
            "driver",
            "hook",
        )
        for driver in drivers:
            for hook in _HOOKS:
                self._errors(driver, hook)  # Or `rate` would miss the first error.
        metrics.gauge(
            "dra_allocator_up",
            "1 once the allocator has started and restored its claims.",
            "driver",
            read=lambda: self._up,
        )
        metrics.gauge(
            "dra_allocator_queue_depth",
            "Calls that wait for one of the allocator's slots.",
            "driver",
            "hook",
            read=lambda: {
                (d, h): count(h) for d, count in self._waiting.items() for h in CALL_KINDS
            },
        )
        metrics.gauge(
            "dra_allocator_calls_in_flight",
            "Calls into an allocator that have not ended.",
            "driver",
            "hook",
            read=lambda: {(d, h): count(h) for d, count in self._running.items() for h in _HOOKS},
        )
        metrics.gauge(
            "dra_negotiated_devices",
            "Devices that the allocator has handed out.",
            "driver",
            read=self._devices,
        )
        metrics.gauge(
            "dra_release_longest_wait_seconds",
            "The longest that a claim has been owed its deallocation.",
            "driver",
            read=self._longest_release,
        )

    def watch(
        self,
        driver: str,
        held: Mapping[str, ResourceClaim],
        in_attempt: Container[str],
        claims: Mapping[str, ResourceClaim],
    ) -> None:
        """By UID: the claims with the driver's finalizer, those being allocated, and all claims."""
        self._held[driver], self._in_attempt[driver], self._current = held, in_attempt, claims.get

    def watch_calls(
        self, driver: str, waiting: Callable[[CallKind], int], running: Callable[[str], int]
    ) -> None:
        """Each gives the number of calls of a hook."""
        self._waiting[driver], self._running[driver] = waiting, running

    def queued(
        self,
        driver: str,
        hook: str,
        claims: Sequence[ResourceClaim],
        node: str,
        began: float,
        ahead: int,
        granted: bool,
    ) -> None:
        """A wait for a slot has ended. It began with `ahead` calls of the same hook before it."""
        if (now := time.time()) - began >= _NOTICEABLE_WAIT_SECONDS:
            told: Attributes = {
                "dra.driver": driver,
                "dra.hook": hook,
                "dra.node": node,
                "dra.queue.ahead": ahead,
            }
            outcome = "started" if granted else "withdrawn"
            self.tracer.record(Span("queue", began, now, outcome, told), claims)

    @contextmanager
    def call(
        self, driver: str, hook: str, claims: Sequence[ResourceClaim], nodes: Sequence[Node]
    ) -> Iterator[CallOutcome]:
        call, began = CallOutcome(), time.monotonic()
        with self.tracer.step("negotiate" if hook in _QUESTIONS else hook, claims) as span:
            span.outcome, span.attributes = "cancelled", {"dra.driver": driver}
            if hook == "allocate" and nodes:
                span.attributes = {**span.attributes, "dra.node": nodes[0].name}
            try:
                yield call
            finally:
                self._seconds(driver, hook).observe(time.monotonic() - began)
                if call.failure:
                    self._errors(driver, hook).inc()
                    span.outcome, span.error = "error", call.failure
            if hook in ("restore", "close"):
                self._up[driver,] = int(hook == "restore")
            elif self.tracer and claims:
                span.outcome, more = _span_fields(hook, claims, nodes, call.result)
                span.attributes = {**span.attributes, **more}

    def problem(self, driver: str, claims: Sequence[ResourceClaim], kind: str, text: str) -> None:
        """Something that the claims' owners are warned of."""
        now = time.time()
        span = Span("warning", now, now, kind, {"dra.driver": driver}, text)
        self.tracer.record(span, claims)

    def _devices(self) -> dict[Labels, int]:
        return {
            (driver,): sum(
                len(claim.status.allocation.devices.results)
                for claim in held.values()
                if claim.status.allocation
            )
            for driver, held in self._held.items()
        }

    def _longest_release(self) -> dict[Labels, float]:
        now = time.monotonic()
        self._due_since = {
            (driver, uid): self._due_since.get((driver, uid), now)
            for driver, held in self._held.items()
            for uid in held
            if uid not in self._in_attempt[driver] and _is_due(self._current(uid))
        }
        longest: dict[Labels, float] = {(driver,): 0.0 for driver in self._held}
        for (driver, _), since in self._due_since.items():
            longest[driver,] = max(longest[driver,], now - since)
        return longest


def _is_due(claim: ResourceClaim | None) -> bool:
    if claim is None or claim.status.allocation is None:
        return True
    return not claim.status.reserved_for and (claim.deleting or claim.status.deallocation_requested)


def _span_fields(
    hook: str, claims: Sequence[ResourceClaim], nodes: Sequence[Node], result: object
) -> tuple[str, Attributes]:
    """The outcome and the attributes of a call that has returned."""
    if hook == "deallocate":
        return "released", {"dra.devices": devices_of(claims[0].status.allocation)}
    if isinstance(result, dict):
        asked: Attributes = {"dra.hook": hook, "dra.nodes.offered": len(nodes)}
        if hook == "make_room":
            return "advised", {**asked, "dra.nodes.with_room": len(result)}
        reasons = Counter(result.values()).most_common(_MOST_REASONS)
        reason = "; ".join(f"{count} refused: {text}" for text, count in reasons)
        return "answered", {**asked, "dra.nodes.unsuitable": len(result), "dra.reason": reason}
    if isinstance(result, Unsuitable):
        return "refused", {"dra.reason": to_reason(result)}
    assert isinstance(result, list)
    devices = [devices_of(each) for each in result]
    if len(claims) > 1:
        devices = [f"{claim.name}: {its}" for claim, its in zip(claims, devices, strict=True)]
    return "allocated", {"dra.devices": "; ".join(devices)}
