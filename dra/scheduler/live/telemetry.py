"""The scheduler's metrics, and the one object that the scheduler tells what it does."""

import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from dra.api import kinds
from dra.api.base import parse_time
from dra.api.pods import Pod
from dra.scheduler.claims.needs import uses_devices
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.framework import Code, Status
from dra.scheduler.live.quota_metrics import declare_quota_gauges
from dra.scheduler.live.spans import PodTrace, SpanRecorder, TracedAttempt, round_of
from dra.scheduler.queue.queue import Place, Queue, QueuedPod
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.telemetry.logs import about
from dra.telemetry.metrics import Labels, Metrics, doubling
from dra.telemetry.spans import SCHEDULER
from dra.telemetry.tracing import Tracing

log = logging.getLogger(__name__)

_QUEUES = {Place.ACTIVE: "active", Place.WOKEN: "backoff", Place.BACKOFF: "backoff"}
_RESULTS = {Code.SUCCESS: "scheduled", Code.ERROR: "error"}
_MOST_ATTEMPTS_IN_LABEL = 15


class SchedulerTelemetry:
    """It only reads the scheduler's state, and a fault in it changes no pod's fate."""

    def __init__(
        self, snapshot: Snapshot, queue: Queue, live: ClusterConnection, tracing: Tracing
    ) -> None:
        self.metrics = metrics = Metrics()
        metrics.dropped_events(lambda: live.events.dropped)
        self._snapshot = snapshot
        self._queue = queue
        self._tracer = tracing.tracer(SCHEDULER, metrics)
        self._spans = SpanRecorder(snapshot, self._tracer)
        # By UID: the pods that are in the queue.
        self._traces: dict[str, PodTrace] = {}
        if self._tracer and kinds.CLAIM in live.informers:
            live.informer(kinds.CLAIM).subscribe(self._spans.claim_changed)
        self._declare_counts(metrics)
        self._declare_gauges(metrics)
        declare_quota_gauges(metrics, snapshot)

    def queued(self, pod: Pod) -> None:
        if pod.uid not in self._traces:
            self._traces[pod.uid] = PodTrace(pod, time.time())

    def gated(self, pod: Pod, objection: Status) -> None:
        if trace := self._traces.get(pod.uid):
            trace.gated = True
            if self._tracer:
                with _harmless():
                    self._spans.gated(trace, pod, objection)

    def left(self, pod: Pod) -> None:
        trace = self._traces.pop(pod.uid, None)
        if trace and self._tracer:
            with _harmless():
                self._spans.gave_up(trace, "PodBound" if pod.spec.node_name else "PodDelete")

    def decided(self, queued: QueuedPod, decision: Decision) -> TracedAttempt:
        """Right after the cycle and Reserve, before the snapshot moves on."""
        trace = self._traces.get(queued.pod.uid) or PodTrace(queued.pod, decision.state.now)
        this = TracedAttempt(trace, decision, time.time())
        trace.attempts += 1
        if trace.attempts == 1:  # Time behind a gate is not the scheduler's.
            trace.clock_started = decision.state.now if trace.gated else trace.since
        trace.gated = False
        self._wakeups(queued.woken_by).inc()
        self._algorithm().observe(this.decided - decision.state.now)
        if self._tracer:
            with _harmless():
                self._spans.decided(this, queued.woken_by)
        return this

    @contextmanager
    def finishing(self, group: Sequence[TracedAttempt]) -> Iterator[None]:
        """Around the attempt's I/O."""
        pod, claims = group[0].decision.pod, self._snapshot.claims.current
        try:
            with about([claims[key] for key in pod.claim_keys() if key in claims]):
                yield
        except Exception as error:
            for this in group:
                self.crashed(this.decision.pod, error)
            raise
        with _harmless():
            for this in group:
                self._count(this, time.time())

    def crashed(self, pod: Pod, error: Exception) -> None:
        self._attempts(pod.spec.scheduler_name, "error").inc()
        if self._tracer and (trace := self._traces.get(pod.uid)):
            with _harmless():
                self._spans.crashed(trace, error)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            # The next process does not know of these waits.
            for trace in self._traces.values() if self._tracer else ():
                with _harmless():
                    self._spans.gave_up(trace, "SchedulerStop")
            await self._tracer.flush()

    def _count(self, this: TracedAttempt, now: float) -> None:
        decision, trace = this.decision, this.trace
        labels = (decision.pod.spec.scheduler_name, _RESULTS.get(decision.code, "unschedulable"))
        self._attempts(*labels).inc()
        self._attempt_seconds(*labels).observe(now - decision.state.now)
        if decision.code is Code.SUCCESS:
            self._pod_attempts().observe(trace.attempts)
            few = trace.attempts < _MOST_ATTEMPTS_IN_LABEL
            attempts = str(trace.attempts) if few else f"{_MOST_ATTEMPTS_IN_LABEL}+"
            self._pod_seconds(attempts).observe(now - trace.clock_started)
        if asked := round_of(self._snapshot, decision):
            for driver in asked.drivers:
                self._rounds(driver, asked.outcome).inc()
        if (room := decision.room) and decision.code is not Code.ERROR:
            if room.victims:
                self._preemptions().inc()
                self._victims().observe(len(room.victims))
            own = decision.pod.claim_keys()
            self._rollbacks().inc(sum(claim.key in own for claim in room.released))
        if self._tracer:
            self._spans.finished(this, asked, now)

    def _declare_counts(self, metrics: Metrics) -> None:
        self._attempts = metrics.counter(
            "scheduler_schedule_attempts_total", "Attempts to place a pod.", "profile", "result"
        )
        self._attempt_seconds = metrics.histogram(
            "scheduler_scheduling_attempt_duration_seconds",
            "One attempt, from its cycle through its binding.",
            "profile",
            "result",
        )
        self._algorithm = metrics.histogram(
            "scheduler_scheduling_algorithm_duration_seconds", "One scheduling cycle."
        )
        self._pod_attempts = metrics.histogram(
            "scheduler_pod_scheduling_attempts",
            "The attempts that a bound pod took.",
            buckets=doubling(1, 5),
        )
        self._pod_seconds = metrics.histogram(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "From a pod's passing its gates to its binding.",
            "attempts",
            buckets=doubling(0.01, 20),
        )
        self._victims = metrics.histogram(
            "scheduler_preemption_victims", "Pods evicted for one pod.", buckets=doubling(1, 7)
        )
        self._preemptions = metrics.counter(
            "dra_preemptions_total", "Times that pods were evicted."
        )
        self._rollbacks = metrics.counter(
            "dra_rollbacks_total", "Claims given back because their pod could not use them."
        )
        self._wakeups = metrics.counter(
            "dra_wakeups_total", "Attempts, by the event that led to each.", "event"
        )
        self._rounds = metrics.counter(
            "dra_negotiation_rounds_total", "Questions put to a driver.", "driver", "outcome"
        )

    def _declare_gauges(self, metrics: Metrics) -> None:
        metrics.gauge(
            "scheduler_pending_pods", "Pods that wait, by queue.", "queue", read=self._pending
        )
        metrics.gauge(
            "scheduler_unschedulable_pods",
            "Waiting pods, by each plugin that rejected them.",
            "plugin",
            "profile",
            read=lambda: Counter(
                (plugin, queued.pod.spec.scheduler_name)
                for queued in self._queue.pods.values()
                for plugin in filter(None, queued.rejected_by)
            ),
        )
        metrics.gauge(
            "dra_claim_longest_wait_seconds",
            "The age of the oldest pod that has claims, no scheduling gates and no node.",
            read=lambda: {(): _oldest(self._snapshot, (q.pod for q in self._queue.pods.values()))},
        )
        metrics.gauge(
            "dra_devices",
            "Published devices that are free, allocated, and there in all.",
            "driver",
            "state",
            read=lambda: {
                (driver, state): count
                for driver, counts in self._snapshot.devices.counts().items()
                for state, count in counts._asdict().items()
            },
        )
        metrics.gauge(
            "dra_overbooked_devices",
            "Devices, counters and capacities that are handed out beyond what exists.",
            "driver",
            read=self._overbooked,
        )

    def _pending(self) -> dict[Labels, int]:
        counts: dict[Labels, int] = {(q,): 0 for q in (*_QUEUES.values(), "unschedulable", "gated")}
        for queued in self._queue.pods.values():
            if queued.place is not Place.IN_FLIGHT:
                trace = self._traces.get(queued.pod.uid)
                otherwise = "gated" if trace and trace.gated else "unschedulable"
                counts[_QUEUES.get(queued.place, otherwise),] += 1
        return counts

    def _overbooked(self) -> dict[Labels, int]:
        devices = self._snapshot.devices
        found: dict[Labels, int] = {(driver,): 0 for driver in devices.counts()}
        found.update(Counter((each.driver,) for each in devices.overbooked()))
        return found


def _oldest(snapshot: Snapshot, pods: Iterable[Pod]) -> float:
    waiting = (p for p in pods if uses_devices(snapshot, p) and not p.spec.scheduling_gates)
    created = parse_time(
        min((pod.metadata.creation_timestamp or "" for pod in waiting), default="")
    )
    return max(time.time() - created, 0.0) if created else 0.0


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("Failed to record a span or a metric")
