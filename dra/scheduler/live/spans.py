"""The scheduler's spans, made afterwards from decisions and timestamps.

A pod's steps go into the trace of each of its claims. An attempt that only repeats the verdict of
the one before has no span: the wait goes on, and counts it.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.runtime.extensions import describe_exception
from dra.scheduler.claims.needs import ClaimNeeds, claims_of
from dra.scheduler.claims.negotiation import own_context
from dra.scheduler.claims.progress import Progress
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.framework import Code, PostFilterResult, Status
from dra.scheduler.live.gang_spans import GangTrace
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.telemetry.spans import Attributes, Span, devices_of
from dra.telemetry.tracing import Tracer

_IN_QUEUE = "waiting for its turn in the queue"
_TURN = "PodsTurn"
# A shorter wait has no span, if every pod has one like it.
_NOTICEABLE_SECONDS = 0.05
# Within a binding cycle, a shorter pause may be no more than a busy event loop.
_HELD_SECONDS = 1.0
_MOST_VERDICTS = 12


@dataclass(slots=True)
class PodTrace:
    """One pod's time in the queue."""

    pod: Pod
    # When its present wait began, and why; no reason while an attempt is being carried out.
    since: float
    reason: str = _IN_QUEUE
    # Attempts during this wait that changed nothing.
    repeats: int = 0
    attempts: int = 0
    rounds: int = 0
    gated: bool = False
    # Whether it has had a span. Until then it may have waited only for its claims to be made.
    told: bool = False
    clock_started: float = 0.0
    # As last seen: a claim may be deleted before its pod.
    claims: Sequence[ResourceClaim] = ()


@dataclass(slots=True)
class TracedAttempt:
    trace: PodTrace
    decision: Decision
    decided: float
    # By victim's UID: its claims, which may have gone by the time that the eviction returns.
    evicted: dict[str, list[ResourceClaim]] = field(default_factory=dict)
    # Set while its `schedule` span waits for a claim that PreBind makes: what woke the pod.
    woken_by: str | None = None


class NegotiationRound(NamedTuple):
    drivers: list[str]
    outcome: str
    reason: str = ""


def round_of(snapshot: Snapshot, decision: Decision) -> NegotiationRound | None:
    """How the question that the attempt put to drivers has fared, if it put one."""
    progress = decision.state.get(Progress)
    if not (progress and progress.question):
        return None
    needs = decision.state[ClaimNeeds]
    drivers = sorted(needs.drivers)
    now = (snapshot.claims.by_uid.get(each.claim.uid) for each in needs.negotiated)
    if progress.negotiated or all(claim and claim.status.allocation for claim in now):
        return NegotiationRound(drivers, "allocated")
    if decision.code is Code.ERROR:
        return NegotiationRound(drivers, "error")
    context, node = own_context(snapshot, decision.pod), progress.question.selected_node
    unheard = []
    for each in needs.negotiated:
        driver = each.route.driver
        answers = [answer for name in each.entries if context and (answer := context.answer(name))]
        if context and any(node in answer.unsuitable_nodes for answer in answers):
            reason = context.advice(driver).reason_for(node) or "it gave no reason"
            return NegotiationRound(
                drivers, "refused", f"{driver}: {reason}" if drivers[1:] else reason
            )
        if not answers:
            unheard.append(driver)
    return NegotiationRound(drivers, "unanswered" if node or unheard else "answered")


class SpanRecorder:
    def __init__(self, snapshot: Snapshot, tracer: Tracer) -> None:
        self._snapshot = snapshot
        self._tracer = tracer

    def claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        before, after = (claim.status.allocation if claim else None for claim in (old, new))
        if new and not old and not after:
            self._tracer.sampled(new)
        # Kubernetes releases published claims, so there is only the moment at which we hear of it.
        if old and before and not after and not before.negotiated_by:
            now = time.time()
            attributes = {"dra.devices": devices_of(before)}
            self._tracer.record(Span("deallocate", now, now, "released", attributes), [old])

    def gated(self, trace: PodTrace, pod: Pod, objection: Status) -> None:
        if self._follow(trace, pod) and objection.reason != trace.reason:
            now = time.time()
            attributes = {"dra.reason": objection.reason, "dra.plugin": objection.plugin}
            span = self._span(trace, "schedule", now, now, "gated", attributes)
            self._link_to_gang(span, pod)
            self._end_wait(trace, span)
        trace.reason = objection.reason

    def gave_up(self, trace: PodTrace, event: str) -> None:
        if trace.reason and self._follow(trace, trace.pod):
            if wait := self._wait(trace, time.time(), event):
                self._tracer.record(wait, trace.claims)
            trace.reason = ""

    def crashed(self, trace: PodTrace, error: Exception) -> None:
        if self._follow(trace, trace.pod):
            now = time.time()
            span = self._span(trace, "schedule", now, now, "error", {})
            span.error = describe_exception(error)
            self._end_wait(trace, span)
            trace.since, trace.reason = now, span.error

    def decided(self, this: TracedAttempt, woken_by: str) -> None:
        trace, decision, room = this.trace, this.decision, this.decision.room
        this.evicted = {pod.uid: self._claims_of(pod) for pod in (room.victims if room else ())}
        needs = decision.state.get(ClaimNeeds)
        if needs and needs.extended:
            this.woken_by = woken_by
        elif self._follow(trace, decision.pod):
            self._schedule(this, woken_by)
        elif not decision.node and self._snapshot.extended_resources.to_claim(decision.pod):
            # There is no trace before the claim. It will show one wait, with the last reason.
            trace.reason, trace.repeats = decision.message(None), trace.repeats + 1

    def _schedule(self, this: TracedAttempt, woken_by: str) -> None:
        trace, decision, room = this.trace, this.decision, this.decision.room
        message = "" if decision.node else decision.message(None)
        if message == trace.reason != "" and not (room and (room.victims or room.released)):
            trace.repeats += 1
            return
        attributes: Attributes = {
            "dra.node": decision.node,
            "dra.nodes.considered": decision.nodes_in_cluster,
            "dra.nodes.feasible": decision.state.feasible.bit_count(),
            "dra.reason": message,
            **_verdicts(decision),
        }
        outcome = "selected" if decision.node else _outcome(decision)
        span = self._span(trace, "schedule", decision.state.now, this.decided, outcome, attributes)
        span.error = message if outcome == "error" else ""
        span.links = [claim.uid for claim in self._claims_of(decision.pod)]
        gang = self._link_to_gang(span, decision.pod) if trace.claims else None
        if gang and gang.is_news(decision):
            said = {"dra.reason": gang.verdict, **_named(decision.pod)}
            whole = Span("schedule", span.start, span.end, outcome, said, span.error)
            whole.links = [claim.uid for claim in trace.claims]
            self._tracer.record(whole, [gang])
        self._end_wait(trace, span, woken_by)
        trace.reason = message

    def _link_to_gang(self, span: Span, pod: Pod) -> GangTrace | None:
        if (gang := self._snapshot.gangs.of(pod)) is None:
            return None
        trace = GangTrace.of(gang, span.start)
        self._tracer.start_gang(trace, trace.root)
        span.links = [trace.uid, *span.links]
        span.attributes = {**span.attributes, "dra.gang": gang.name}
        return trace

    def finished(self, this: TracedAttempt, asked: NegotiationRound | None, now: float) -> None:
        trace, decision = this.trace, this.decision
        if this.woken_by is not None:
            # An attempt that failed has deleted its claim already.
            made = [claim for claim in decision.state[ClaimNeeds].claims if claim.revision]
            trace.claims = [claim for claim in made if self._tracer.sampled(claim)]
            self._schedule(this, this.woken_by)
        if room := decision.room:
            self._tell_of_room(this, room, now)
        if not trace.claims:
            return
        if decision.node:
            for span, claims in self._binding_cycle(this, asked, now):
                self._tracer.record(span, claims)
        if decision.code is not Code.SUCCESS and (decision.node or decision.code is Code.ERROR):
            reason = asked.reason if asked and asked.reason else decision.message(None)
            if reason != trace.reason:
                # A pod that is tried again at once waits for nothing else.
                trace.since = now
                trace.reason = _IN_QUEUE if decision.retry_after == 0 else reason

    def _binding_cycle(
        self, this: TracedAttempt, asked: NegotiationRound | None, end: float
    ) -> Iterable[tuple[Span, Sequence[ResourceClaim]]]:
        """The steps that were reached. A failure belongs to the last of them."""
        trace, decision, start = this.trace, this.decision, this.decided
        everyone, node = trace.claims, {"dra.node": decision.node}
        if progress := decision.state.get(Progress):
            if progress.began - start > _HELD_SECONDS:
                why = "held by Permit, another plugin's PreBind, or load"
                held = {"dra.reason": why, "dra.ended_by": "PodAllowed"}
                yield self._span(trace, "wait", start, progress.began, "", held), everyone
            start = progress.began
            if asked:
                yield self._negotiation(this, asked, progress, progress.negotiated or end), everyone
                if not (start := progress.negotiated):
                    return
            for claim, _ in decision.state[ClaimNeeds].published:
                if not claim.revision:  # It was never created.
                    continue
                span = self._span(trace, "allocate", start, progress.written or end, "", node)
                stored = self._snapshot.claims.by_uid.get(claim.uid, claim).status.allocation
                if progress.written:
                    span.outcome = "allocated"
                    span.attributes = {**span.attributes, "dra.devices": devices_of(stored)}
                yield span if progress.written else _failed(span, decision), [claim]
            start = progress.written or start
            if progress.written and (progress.ready or end) - start > _HELD_SECONDS:
                unready = {
                    "dra.reason": "waiting for the devices' binding conditions",
                    "dra.ended_by": "DevicesReady" if progress.ready else "AttemptFailed",
                }
                ready = progress.ready or end
                yield self._span(trace, "wait", start, ready, "", unready), everyone
                start = ready
        if decision.binds:
            span = self._span(trace, "bind", start, end, "bound", node)
            yield _failed(span, decision) if decision.failure else span, everyone

    def _negotiation(
        self, this: TracedAttempt, asked: NegotiationRound, progress: Progress, end: float
    ) -> Span:
        assert progress.question
        this.trace.rounds += 1
        attributes: Attributes = {
            "dra.round": this.trace.rounds,
            "dra.driver": ", ".join(asked.drivers),
            "dra.node": progress.question.selected_node,
            "dra.nodes.offered": len(progress.question.potential_nodes),
            "dra.reason": asked.reason,
        }
        span = self._span(this.trace, "negotiate", progress.began, end, asked.outcome, attributes)
        # A pod whose question was only overtaken is tried again at once.
        timed_out = asked.outcome == "unanswered" and this.decision.retry_after != 0
        span.error = this.decision.message(None) if asked.outcome == "error" or timed_out else ""
        return span

    def _tell_of_room(self, this: TracedAttempt, room: PostFilterResult, end: float) -> None:
        trace, decision = this.trace, this.decision

        def tell(
            name: str,
            outcome: str,
            attributes: Attributes,
            claims: Sequence[ResourceClaim],
            linked: Iterable[ResourceClaim] = (),
        ) -> None:
            span = Span(name, this.decided, end, outcome, attributes)
            span.links = [claim.uid for claim in linked]
            # A rejection in PreFilter is a failure too, but only an error is the commit's.
            failed = decision.code is Code.ERROR
            self._tracer.record(_failed(span, decision) if failed else span, claims)

        node, pod = {"dra.node": room.nominated_node}, decision.pod
        if room.victims:
            victims = {"dra.victims": ", ".join(victim.key for victim in room.victims)}
            theirs = (claim for claims in this.evicted.values() for claim in claims)
            tell("preempt", "evicted", {**node, **victims, **_named(pod)}, trace.claims, theirs)
        for victim in room.victims:
            attributes = {**node, "dra.preemptor": pod.key, **_named(victim)}
            tell("preempted", "evicted", attributes, this.evicted[victim.uid], trace.claims)
        for claim in room.released:
            devices = {"dra.devices": devices_of(claim.status.allocation)}
            if claim.key in pod.claim_keys() or claim.controlled_by(pod):
                why = {"dra.reason": decision.message(None)}
                tell("rollback", "released", {**devices, **why, **_named(pod)}, [claim])
            else:
                why = {"dra.reason": "idle, and in the way", "dra.preemptor": pod.key}
                tell("preempted", "released", {**devices, **why}, [claim], trace.claims)

    def _end_wait(self, trace: PodTrace, then: Span, event: str = _TURN) -> None:
        """If the trace has no room for `then`, the wait goes on."""
        wait = self._wait(trace, then.start, event) if trace.reason else None
        if self._tracer.record(then, trace.claims, wait):
            trace.since, trace.repeats, trace.told = then.end, 0, True
        else:
            trace.repeats += 1

    def _wait(self, trace: PodTrace, end: float, event: str) -> Span | None:
        routine = trace.reason == _IN_QUEUE or not trace.told
        if routine and end - trace.since < _NOTICEABLE_SECONDS:
            return None
        attributes: Attributes = {
            "dra.reason": trace.reason,
            "dra.ended_by": _TURN if trace.reason == _IN_QUEUE and event == "PodAdd" else event,
            "dra.retries": trace.repeats or "",
        }
        return self._span(trace, "wait", trace.since, end, "", attributes)

    def _span(
        self, trace: PodTrace, name: str, start: float, end: float, outcome: str, more: Attributes
    ) -> Span:
        return Span(name, start, end, outcome, {**more, **_named(trace.pod)})

    def _follow(self, trace: PodTrace, pod: Pod) -> bool:
        """Whether any of the pod's claims has a trace."""
        trace.pod = pod
        if claims := self._claims_of(pod):
            trace.claims = [claim for claim in claims if self._tracer.sampled(claim)]
        return bool(trace.claims)

    def _claims_of(self, pod: Pod) -> list[ResourceClaim]:
        stored = self._snapshot.claims.stored
        return [stored[c.key] for c in claims_of(self._snapshot, pod) if c.key in stored]


def _named(pod: Pod) -> Attributes:
    return {"k8s.pod.name": pod.name}


def _outcome(decision: Decision) -> str:
    return {Code.ERROR: "error", Code.PENDING: "pending"}.get(decision.code, "unschedulable")


def _failed(span: Span, decision: Decision) -> Span:
    span.outcome = _outcome(decision)
    if decision.code is Code.ERROR:
        span.error = decision.message(None)
    else:
        span.attributes = {**span.attributes, "dra.reason": decision.message(None)}
    return span


def _verdicts(decision: Decision) -> dict[str, str]:
    """For each plugin that refused nodes: how many, and why."""
    counts: Counter[tuple[str, str]] = Counter()
    for nodes, status in decision.rejections:
        counts[f"dra.verdict.{status.plugin}", status.reason] += nodes.bit_count()
    verdicts: dict[str, list[str]] = {}
    for (name, reason), count in counts.most_common(_MOST_VERDICTS):
        verdicts.setdefault(name, []).append(f"{count} refused: {reason}")
    return {name: "; ".join(parts) for name, parts in verdicts.items()}
