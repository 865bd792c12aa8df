"""Spans on their way to the collector, which can never hold a program up or fill its memory.

The SDK's batch processor is not used: it cannot bound a flush, and the Zipkin exporter gives a
whole batch the service of its first span.
"""

import logging
import threading
import time
from collections import deque
from contextlib import AbstractContextManager
from functools import partial

from opentelemetry.sdk.trace import ReadableSpan

from dra.telemetry.export import ROOTS, SpanSender
from dra.telemetry.nesting import ChildSpans, nested_under
from dra.telemetry.settings import Settings
from dra.telemetry.spans import TracedSpan

log = logging.getLogger(__name__)

_WARNING_INTERVAL = 60.0


class ExportQueue:
    """Its thread runs only while there is something to send."""

    def __init__(self, settings: Settings) -> None:
        self.dropped = 0
        self._settings = settings
        self._sender = SpanSender(settings)
        self._waiting: deque[tuple[str, TracedSpan | ReadableSpan]] = deque()
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None
        self._quiet_until = 0.0

    def put(self, service: str, span: TracedSpan | ReadableSpan) -> None:
        with self._lock:
            if len(self._waiting) >= self._settings.queue_size:
                self._drop([span])
                return
            self._waiting.append((service, span))
            if len(self._waiting) == self._settings.batch_size:
                self._hurry.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="dra-spans", daemon=True)
                self._thread.start()

    def put_root(self, root: TracedSpan) -> None:
        self.put(ROOTS, root)

    def nest(self, service: str, parent: TracedSpan) -> AbstractContextManager[ChildSpans]:
        return nested_under(parent, partial(self.put, service))

    def flush(self, timeout: float) -> None:
        if thread := self._thread:
            self._hurry.set()
            thread.join(timeout)

    def _work(self) -> None:
        while True:
            self._hurry.wait(self._settings.delay_seconds)
            self._hurry.clear()
            due = len(self._waiting)
            for _ in range(0, due, self._settings.batch_size):
                self._send_batch()
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return

    def _send_batch(self) -> None:
        by_service: dict[str, list[TracedSpan | ReadableSpan]] = {}
        for _ in range(min(len(self._waiting), self._settings.batch_size)):
            service, span = self._waiting.popleft()
            by_service.setdefault(service, []).append(span)
        for service, spans in by_service.items():
            if problem := self._sender.send(service, spans):
                with self._lock:
                    self._drop(spans)
                if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _WARNING_INTERVAL
                    log.warning("Spans are being lost: %s. Check the collector.", problem)

    def _drop(self, spans: list[TracedSpan | ReadableSpan]) -> None:
        self.dropped += len(spans)
        for span in spans:
            if isinstance(span, TracedSpan) and span.is_root:
                span.trace.rooted = False  # So that the claim's later spans are no orphans.
