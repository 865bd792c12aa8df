"""A node's spans and metrics: one of each for every prepare and unprepare."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from dra.node.driver import ClaimError
from dra.runtime.extensions import describe_exception
from dra.telemetry.ids import Subject
from dra.telemetry.metrics import Metrics, doubling
from dra.telemetry.spans import NODE
from dra.telemetry.tracing import Tracing

T = TypeVar("T")

_OUTCOMES = {"prepare": "prepared", "unprepare": "unprepared"}


class NodeTelemetry:
    def __init__(self, node: str, drivers: Sequence[str], tracing: Tracing) -> None:
        self.ready = asyncio.Event()
        self.metrics = metrics = Metrics()
        self.tracer = tracing.tracer(NODE, metrics)
        self._node = node
        self._seconds = metrics.histogram(
            "dra_node_operation_duration_seconds",
            "Preparing or unpreparing one claim.",
            "driver",
            "operation",
            buckets=doubling(0.001, 17),
        )
        self._errors = metrics.counter(
            "dra_node_errors_total", "Claims that failed at it.", "driver", "operation"
        )
        for driver in drivers:
            for operation in _OUTCOMES:
                self._errors(driver, operation)  # Or `rate` would miss the first error.

    async def run(
        self, driver: str, operation: str, claim: Subject, work: Callable[[], Awaitable[T]]
    ) -> T:
        began = time.monotonic()
        with self.tracer.step(operation, [claim]) as span:
            span.outcome = "cancelled"
            span.attributes = {"dra.driver": driver, "dra.node": self._node}
            try:
                result = await work()
            except Exception as error:
                self._errors(driver, operation).inc()
                plain = isinstance(error, ClaimError) and str(error)
                span.outcome, span.error = "error", plain or describe_exception(error)
                raise
            finally:
                self._seconds(driver, operation).observe(time.monotonic() - began)
            span.outcome = _OUTCOMES[operation]
            return result
