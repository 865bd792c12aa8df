"""Taking in the spans that an extension opens with the plain OpenTelemetry API.

The global provider can be set only once, so ours belongs to no `Tracing`: it gives each span to
the step in which it was opened. A provider that somebody else has set stays, and exports these
spans itself, still as children of ours.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from cachetools import FIFOCache
from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased

from dra.telemetry.logs import concealed
from dra.telemetry.spans import TracedSpan

MOST_NESTED = 128
_MOST_OPEN = 10_000
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)


def span_context(trace_id: int, span_id: int) -> trace.SpanContext:
    return trace.SpanContext(trace_id, span_id, False, _SAMPLED)


def rebuilt(
    span: ReadableSpan, resource: Resource, events: Sequence[Event], status: trace.Status
) -> ReadableSpan:
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        resource,
        span.attributes,
        events,
        span.links,
        span.kind,
        status=status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _without_values(span: ReadableSpan) -> ReadableSpan:
    """The SDK copies an exception that passes through a span into its events and its status."""
    events, status = list(span.events), span.status
    for position, event in enumerate(events):
        if event.name == "exception":
            told = dict(event.attributes or {})
            for name in told.keys() & {"exception.message", "exception.stacktrace"}:
                told[name] = concealed(str(told[name]))
            events[position] = Event(event.name, told, event.timestamp)
    if status.description:
        status = trace.Status(status.status_code, concealed(status.description))
    return rebuilt(span, span.resource, events, status)


class ChildSpans:
    """The spans under one of ours. They are held until it is known whether that one is kept."""

    def __init__(self, parent: TracedSpan, send: Callable[[ReadableSpan], None]) -> None:
        self.trace = parent.trace
        self._send = send
        self._room = MOST_NESTED
        self._held: list[ReadableSpan] = []
        # The ids of the spans that are open, and of those that were when the step was cut off.
        self._open: set[int] = set()
        self._cut_off: dict[int, str] = {}
        self._kept: bool | None = None
        self._lock = threading.Lock()  # Extensions may use threads.

    def adopt(self, span_id: int) -> bool:
        """By order of starting, so that a span that is taken has a parent that was."""
        self._room -= 1
        if self._room >= 0:
            with self._lock:
                self._open.add(span_id)
        return self._room >= 0

    def cut_off(self, cause: str) -> None:
        with self._lock:
            self._cut_off = dict.fromkeys(self._open, cause)

    def ended(self, span_id: int, span: ReadableSpan) -> None:
        with self._lock:
            self._open.discard(span_id)
            # The SDK takes a cancellation for no error.
            if cause := self._cut_off.get(span_id):
                status = trace.Status(trace.StatusCode.ERROR, cause)
                span = rebuilt(span, span.resource, span.events, status)
            if self._kept is None:
                self._held.append(span)
            elif self._kept:
                self._send(span)

    def settle(self, kept: bool) -> None:
        with self._lock:
            self._kept, held, self._held = kept, self._held, []
        for span in held if kept else ():
            self._send(span)


_current: ContextVar[ChildSpans | None] = ContextVar("nest", default=None)


def cut_off(cause: str) -> None:
    if nest := _current.get():
        nest.cut_off(cause)


def _nest_of(span: Span) -> ChildSpans | None:
    nest = _current.get()
    return nest if nest and span.get_span_context().trace_id == nest.trace.trace_id else None


class _Labeller(SpanProcessor):
    """Adds the claim's name and UID to an extension's spans."""

    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        if nest := _nest_of(span):
            span.set_attributes(nest.trace.identity())


class _Router(SpanProcessor):
    """Gives each span that an extension ends to the step in which it was opened."""

    def __init__(self) -> None:
        # By span id. It is bounded, since some spans are never ended.
        self._nests: FIFOCache[int, ChildSpans] = FIFOCache(_MOST_OPEN)
        self._lock = threading.Lock()

    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        if (nest := _nest_of(span)) and nest.adopt(span.get_span_context().span_id):
            with self._lock:
                self._nests[span.get_span_context().span_id] = nest

    def on_end(self, span: ReadableSpan) -> None:
        with self._lock:
            nest = self._nests.pop(span.context.span_id, None) if span.context else None
        if nest and span.context:
            nest.ended(span.context.span_id, _without_values(span))


@cache
def _equip_provider() -> None:
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        ours = TracerProvider(ParentBased(ALWAYS_OFF), shutdown_on_exit=False)
        ours.add_span_processor(_Router())
        trace.set_tracer_provider(ours)
    if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
        provider.add_span_processor(_Labeller())


@contextmanager
def nested_under(parent: TracedSpan, send: Callable[[ReadableSpan], None]) -> Iterator[ChildSpans]:
    _equip_provider()  # Not earlier, so that an extension can set one of its own as it starts.
    nest = ChildSpans(parent, send)
    ours = trace.NonRecordingSpan(span_context(parent.trace.trace_id, parent.span_id))
    token, their_token = _current.set(nest), context.attach(trace.set_span_in_context(ours))
    try:
        yield nest
    finally:
        context.detach(their_token)
        _current.reset(token)
