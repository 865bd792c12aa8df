"""One program's Prometheus metrics. No metric can have more than `MOST_SERIES` sets of labels."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)

MOST_SERIES = 200
# Every label has this value in the series that takes whatever the limit leaves over.
OTHER = "other"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LIBRARY_PREFIXES = (
    *("process_virtual_memory_", "process_resident_memory_", "process_start_time_"),
    *("process_cpu_seconds", "process_open_fds", "process_max_fds", "python_"),
)

Labels = tuple[str, ...]
M = TypeVar("M", Counter, Histogram)


def doubling(first: float, count: int) -> list[float]:
    return [first * 2**step for step in range(count)]


# From 1 ms to 16 s, as kube-scheduler has them.
_SECONDS = doubling(0.001, 15)


class Family(Generic[M]):
    """Call it with the values of its labels."""

    def __init__(self, metric: M) -> None:
        self._metric: M = metric
        self._series: dict[Labels, M] = {(): metric}

    def __call__(self, *values: str) -> M:
        if (series := self._series.get(values)) is None:
            if len(self._series) >= MOST_SERIES:
                return self._metric.labels(*[OTHER] * len(values))
            series = self._series[values] = self._metric.labels(*values)
        return series


class _OnScrape(Collector):
    """A metric whose value is read when Prometheus asks for it."""

    def __init__(self, read: Callable[[], Metric]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        yield self._read()


class Metrics:
    """Declares one program's metrics, and renders them for a scrape."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()

    @staticmethod
    def of_process() -> "Metrics":
        """CPU, memory and open files. Also leaves out the `_created` twin of every series."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        metrics = Metrics()
        ProcessCollector(registry=metrics._registry)
        return metrics

    def counter(self, name: str, meaning: str, *labels: str) -> Family[Counter]:
        return Family(Counter(name, meaning, labels, registry=self._registry))

    def histogram(
        self, name: str, meaning: str, *labels: str, buckets: Sequence[float] = _SECONDS
    ) -> Family[Histogram]:
        return Family(Histogram(name, meaning, labels, registry=self._registry, buckets=buckets))

    def gauge(
        self,
        name: str,
        meaning: str,
        *labels: str,
        read: Callable[[], Mapping[Labels, float]],
        most: int = MOST_SERIES,
    ) -> None:
        """`read` runs only on a scrape, so a gauge costs nothing in between."""

        def family() -> Metric:
            bounded: dict[Labels, float] = defaultdict(float)
            for position, (values, value) in enumerate(sorted(read().items()), 1):
                bounded[values if position < most else (OTHER,) * len(labels)] += value
            gauge = GaugeMetricFamily(name, meaning, labels=labels)
            for values, value in bounded.items():
                gauge.add_metric(values, value)
            return gauge

        self._registry.register(_OnScrape(family))

    def total(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """A counter that is kept elsewhere."""
        self._registry.register(_OnScrape(lambda: CounterMetricFamily(name, meaning, read())))

    def dropped_events(self, read: Callable[[], float]) -> None:
        meaning = "Kubernetes events that found no room, or that the API server did not take."
        self.total("dra_events_dropped_total", meaning, read)

    def render(self) -> bytes:
        return generate_latest(self._registry)


def render_extensions() -> bytes:
    """What extensions have put into prometheus_client's default registry."""
    try:
        return generate_latest(_Registered())
    except Exception:  # An extension's collector must not cost us our own metrics.
        log.exception("Failed to collect the metrics of extensions")
        return b""


class _Registered(Collector):
    def collect(self) -> Iterator[Metric]:
        # The library puts these there itself. We have our own `process_*`.
        return (m for m in REGISTRY.collect() if not m.name.startswith(_LIBRARY_PREFIXES))
