"""One trace for each claim.

- With tracing off, nothing of OpenTelemetry is imported, and a `Tracer` is false.
- A claim's root goes out before its first span, and is the same from every process.
- A trace is bounded: of the spans with one service, name and outcome, the first `FREE_SPANS` are
  kept, and then one each time that their number has doubled. For rounds of negotiation that repeat
  the one before, the doubling applies from the start.
"""

import asyncio
import logging
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from cachetools import LRUCache

from dra.api.base import parse_time
from dra.api.claims import ResourceClaim
from dra.telemetry.ids import Subject, ids_of
from dra.telemetry.logs import about
from dra.telemetry.metrics import Metrics
from dra.telemetry.settings import Settings, read_settings, unusable_variables
from dra.telemetry.spans import ROOT, Span, Trace, TracedSpan

if TYPE_CHECKING:
    from dra.telemetry.export_queue import ExportQueue
    from dra.telemetry.nesting import ChildSpans

log = logging.getLogger(__name__)

FREE_SPANS = 32
_MOST_TRACES = 20_000
_FLUSH_SECONDS = 3.0
_LOW_BITS = 2**64 - 1

# Our own, because an extension may seed the shared one, and ids must differ between processes.
_random = random.Random()


class Tracing:
    """Where spans go, as the OTEL_* variables in `environ` say. A bad one only gets a warning.

    The programs of one event loop can share one. It needs no closing.
    """

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self._traces: LRUCache[str, Trace] = LRUCache(_MOST_TRACES)
        self._queue: ExportQueue | None = None
        self._sampled_below = 0
        if settings := read_settings(os.environ if environ is None else environ):
            self._queue = _new_queue(settings)
            self._sampled_below = round(settings.ratio * (_LOW_BITS + 1))

    def tracer(self, service: str, metrics: Metrics | None = None) -> "Tracer":
        if metrics and (queue := self._queue):
            metrics.total(
                "dra_spans_dropped_total",
                "Spans that the collector did not take, or that there was no room for.",
                lambda: queue.dropped,
            )
        return Tracer(self, self._queue, service)

    async def flush(self, timeout: float = _FLUSH_SECONDS) -> None:
        """Send what has been recorded, but wait no longer than `timeout`."""
        if self._queue:
            await asyncio.to_thread(self._queue.flush, timeout)

    def trace_of(self, claim: Subject) -> Trace:
        uid = claim.uid
        if trace := self._traces.get(uid):
            return trace
        trace_id, root_id = ids_of(uid)
        # The rule of OpenTelemetry's ratio sampler.
        sampled = trace_id & _LOW_BITS < self._sampled_below
        trace = Trace(trace_id, root_id, sampled, uid, claim.namespace, claim.name)
        self._traces[uid] = trace
        return trace


class Tracer:
    """One service's way into the traces."""

    def __init__(self, tracing: Tracing, queue: "ExportQueue | None", service: str) -> None:
        self.flush = tracing.flush
        self._tracing = tracing
        self._queue = queue
        self._service = service

    def __bool__(self) -> bool:
        return self._queue is not None

    def sampled(self, claim: Subject) -> bool:
        """Whether the claim has a trace. Given a whole claim, this starts it."""
        return self._open(claim) is not None

    def start_gang(self, gang: Subject, root: Span) -> None:
        """It is always sampled, as the trace of a member's claim is about to link to it."""
        trace = self._tracing.trace_of(gang)
        trace.sampled = trace.of_gang = True
        if self._queue and not trace.rooted:
            trace.rooted = True
            self._queue.put_root(TracedSpan(root, trace, trace.root_id))

    def record(self, span: Span, claims: Sequence[Subject], lead: Span | None = None) -> bool:
        """Whether any trace has kept it. `lead` comes before it, and only where it is kept."""
        kept = False
        for claim in claims:
            if trace := self._open(claim):
                kept |= self._keep(TracedSpan(span, trace, _new_id()), lead)
        return kept

    @contextmanager
    def step(self, name: str, claims: Sequence[Subject]) -> Iterator[Span]:
        """A span for the block, which fills in the outcome. Extensions' spans nest under it.

        They can have only one parent, so they are in the trace of the first claim that has one.
        """
        span = Span(name, time.time(), 0.0)
        placed = [TracedSpan(span, trace, _new_id()) for c in claims if (trace := self._open(c))]
        nest: ChildSpans | None = None
        try:
            with ExitStack() as contexts:
                contexts.enter_context(about(claims))
                if placed and self._queue:
                    nest = contexts.enter_context(self._queue.nest(self._service, placed[0]))
                yield span
        finally:
            span.end = time.time()
            kept = [self._keep(each) for each in placed]
            if nest:
                nest.settle(kept[0])

    def cut_off(self, cause: str) -> None:
        """The present step is being cancelled. Its nested spans that are open will be errors."""
        if self._queue:
            from dra.telemetry.nesting import cut_off

            cut_off(cause)

    def _open(self, claim: Subject) -> Trace | None:
        if self._queue is None:
            return None
        trace = self._tracing.trace_of(claim)
        if not trace.sampled:
            return None
        if not trace.rooted and isinstance(claim, ResourceClaim):
            trace.rooted = True
            self._queue.put_root(TracedSpan(_root(claim), trace, trace.root_id))
        return trace

    def _keep(self, placed: TracedSpan, lead: Span | None = None) -> bool:
        assert self._queue
        key, counts = (self._service, placed.span.name, placed.span.outcome), placed.trace.counts
        before, last_kept = counts.get(key, (0, 0))
        count = before + 1
        if (count > FREE_SPANS or self._repeats_round(placed)) and count < 2 * last_kept:
            counts[key] = (count, last_kept)
            return False
        counts[key] = (count, count)
        placed.skipped = before - last_kept
        if lead:
            self._queue.put(self._service, TracedSpan(lead, placed.trace, _new_id()))
        self._queue.put(self._service, placed)
        return True

    def _repeats_round(self, placed: TracedSpan) -> bool:
        """Whether it is a round of negotiation that says the same as the last of its kind."""
        span, rounds = placed.span, placed.trace.last_rounds
        if span.name != "negotiate":
            return False
        key = (self._service, span.outcome)
        said = hash(
            (span.error, *(pair for pair in span.attributes.items() if pair[0] != "dra.round"))
        )
        last, rounds[key] = rounds.get(key), said
        return said == last


def _new_queue(settings: Settings) -> "ExportQueue | None":
    for name in unusable_variables(os.environ):
        del os.environ[name]  # The libraries read these themselves, some on import, and raise.
    try:
        from dra.telemetry.export_queue import ExportQueue

        return ExportQueue(settings)
    except Exception as error:
        log.warning("Tracing is off: %s. Check the OTEL_* variables.", error)
        return None


def _new_id() -> int:
    return _random.getrandbits(64) or 1


def _root(claim: ResourceClaim) -> Span:
    """Made only of what never changes in a claim. It has no length, as its end is not known."""
    created = parse_time(claim.metadata.creation_timestamp) or time.time()
    return Span(ROOT, created, created, "", {"dra.classes": ", ".join(claim.spec.class_names())})
