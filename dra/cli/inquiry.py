"""Asking why pods wait, of what a command has read. `dra explain` and the dashboard both do."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dra.api.pods import Pod
from dra.cli import defrag_view, explain_view
from dra.cli.move_limits import move_limits
from dra.cli.reading import CommandInput
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.offline.cluster_ownership import adopt_ownership, is_served
from dra.scheduler.offline.explanation import Explanation, explain
from dra.scheduler.offline.planner import Planner, Verdict
from dra.scheduler.offline.room_advice import RoomAdvice, room_advice
from dra.scheduler.offline.simulation import snapshot_of
from dra.scheduler.offline.waiting import WaitingPods, explain_waiting, is_waiting
from dra.scheduler.snapshot.snapshot import Snapshot


@dataclass(frozen=True)
class SchedulerOptions:
    """What the scheduler is given, as far as the user has told."""

    config: SchedulerConfig
    policies: Sequence[str]
    # Names the config in errors.
    source: str

    def planner(self, snapshot: Snapshot) -> Planner:
        return Planner(snapshot, self.config, policies=self.policies, source=self.source)


@dataclass
class PodAnswer:
    explanation: Explanation
    traces: list[dict[str, str]]
    # Whether it does not fit, or may not.
    blocked: bool
    advice: RoomAdvice


class Inquiry:
    """For one question, since asking changes the snapshot."""

    def __init__(
        self, reading: CommandInput, options: SchedulerOptions, snapshot: Snapshot | None = None
    ) -> None:
        self.reading = reading
        self.options = options
        self.snapshot = snapshot or snapshot_of(reading.objects)
        self.pods = [obj for obj in reading.objects if isinstance(obj, Pod)]

    @cached_property
    def planner(self) -> Planner:
        return self.options.planner(self.snapshot)

    def about(self, pod: Pod, jaeger: str | None = None) -> PodAnswer:
        reading, planner = self.reading, self.planner
        self._adopt_ownership(pod)
        # One that was never in a cluster has no trace.
        claims = [c for c in claims_of(self.snapshot, pod) if c.metadata.creation_timestamp]
        now, advice = time.time(), RoomAdvice()
        with self.snapshot.transaction():
            found = explain(
                planner,
                pod,
                now,
                live=reading.live,
                hidden=reading.hidden,
                warnings=reading.warnings,
            )
        # Advice is checked by a plan, which needs the whole cluster and every plugin.
        if found.state is Verdict.DOES_NOT_FIT and not (
            reading.hidden or reading.unplanned or planner.notes
        ):
            limits = move_limits(self.snapshot, self.options.config, reading)
            advice = room_advice(planner, pod, now, limits)
        # What was not planned could take the room that the pod is given.
        unplanned = reading.unplanned if found.outcome.node and not pod.spec.node_name else []
        found.remarks += (f"This may not hold, since the plan leaves out {x}." for x in unplanned)
        traces = [explain_view.trace_of(claim, jaeger) for claim in claims]
        return PodAnswer(found, traces, found.blocked or bool(unplanned), advice)

    def waiting(self, pods: Sequence[Pod]) -> list[WaitingPods]:
        """Those of the pods that wait."""
        reading, config = self.reading, self.options.config
        others: list[Pod] = []
        served: list[Pod] = []
        for pod in (pod for pod in pods if is_waiting(self.snapshot, pod)):
            fences = reading.fences
            ours = fences and is_served(self.snapshot, config, pod, reading.programs, fences)
            (served if ours else others).append(pod)
        found = []
        # Ownership cannot be taken back, so the pods that it does not bind go first.
        for some in filter(None, (others, served)):
            planner = self.planner
            self._adopt_ownership(some[0])
            now, live = time.time(), reading.live
            found += explain_waiting(planner, some, now, live=live, hidden=reading.hidden)
        return found

    def omissions(self) -> dict[str, Any]:
        """For JSON: what the answer could not take into account."""
        hidden = [kind.plural for kind in self.reading.hidden]
        return {"hidden": hidden, "unplanned": self.reading.unplanned}

    def as_json(self, answer: PodAnswer) -> dict[str, Any]:
        document = explain_view.as_json(answer.explanation) | defrag_view.advice_json(answer.advice)
        return document | {"traces": answer.traces} | self.omissions()

    def _adopt_ownership(self, pod: Pod) -> None:
        if fences := self.reading.fences:
            adopt_ownership(self.snapshot, self.options.config, pod, self.reading.programs, fences)
