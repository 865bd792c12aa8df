"""Why one pod waits, and what would help, as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from dra.api import kinds
from dra.api.allocator_causes import AllocatorCause, allocator_causes
from dra.api.extended_resources import asked_for
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.devices.explain.reasons import Reason
from dra.scheduler.claims.driver_waits import SILENT_DRIVER_REMEDY
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.claims.negotiation import own_context
from dra.scheduler.config import DEFAULT_SCHEDULER_NAME
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.gang_causes import GANGS
from dra.scheduler.framework.status import Rejections
from dra.scheduler.framework.waiting import WAITING_FOR_PERMIT
from dra.scheduler.offline.cause_kinds import CauseKind, kind_of_refusal
from dra.scheduler.offline.faulty_cards import LEAVE_FAULTY_CARD, faults_on, own_faults
from dra.scheduler.offline.gang_summaries import GangSummary, gang_summaries, name_of
from dra.scheduler.offline.planner import (
    Outcome,
    Planner,
    Verdict,
    devices_of,
    negotiating_drivers,
    pending_pods,
)
from dra.scheduler.snapshot.snapshot import Snapshot

_STORAGE = (kinds.VOLUME, kinds.VOLUME_CLAIM, kinds.STORAGE_CLASS, kinds.CSI_CAPACITY)
_STORAGE_LIMITS = (kinds.CSI_NODE, kinds.CSI_DRIVER, kinds.VOLUME_ATTACHMENT)
PRESET_REMEDY = (
    "No scheduler allocates claims for a pod that is created with spec.nodeName. "
    "Select the node with a nodeSelector on kubernetes.io/hostname instead."
)


class Standing(StrEnum):
    """Of a pod for which there is no verdict."""

    BOUND = "bound"
    # On a node, with a claim that nobody will allocate, or that its driver cannot.
    STUCK = "stuck"
    FINISHED = "finished"
    DELETING = "deleting"
    # It fits as far as we can see, but its scheduler says that it waits.
    HELD = "held"
    # A node has room, but a driver's controller reports that it cannot allocate, or has stopped.
    BLOCKED_BY_DRIVER = "blocked-by-driver"
    # Too much of the cluster is hidden from the user.
    UNKNOWN = "unknown"


_KINDS = {
    Standing.STUCK: CauseKind.STUCK,
    Standing.HELD: CauseKind.HELD,
    Standing.BLOCKED_BY_DRIVER: CauseKind.DRIVER,
    Standing.UNKNOWN: CauseKind.UNKNOWN,
}


@dataclass(frozen=True)
class Blocker:
    plugin: str
    reason: str
    # Empty if it keeps the pod from being tried on any.
    nodes: tuple[str, ...]
    remedy: str
    kind: CauseKind


@dataclass(frozen=True)
class DriverAnswer:
    driver: str
    answered: bool
    # Reason -> the nodes refused for it.
    refusals: dict[str, list[str]]


@dataclass
class Explanation:
    state: Verdict | Standing
    outcome: Outcome
    nodes_in_cluster: int
    blockers: list[Blocker] = field(default_factory=list)
    nearest_miss: str = ""
    # What plugins that make room have to add.
    remarks: list[str] = field(default_factory=list)
    drivers: list[DriverAnswer] = field(default_factory=list)
    # What controllers have recorded on its claims.
    reports: list[AllocatorCause] = field(default_factory=list)
    remedies: list[str] = field(default_factory=list)
    # The message of the pod's false PodScheduled condition.
    reported: str = ""
    # Whether `reported` says something else than we found.
    differs: bool = False
    # The warnings about scheduling it that add to `reported`.
    events: list[str] = field(default_factory=list)
    # As it stands before any plan.
    gang: GangSummary | None = None
    # Of the blockers, the one that stands most in the way.
    chief: Blocker | None = None
    # The tainted and unhealthy cards that it holds, or that others hold on the nearest miss.
    faults: list[str] = field(default_factory=list)

    @property
    def kind(self) -> CauseKind | None:
        """Why it waits. None if it does not."""
        if self.chief:
            return self.chief.kind
        return CauseKind.FITS if isinstance(self.state, Verdict) else _KINDS.get(self.state)

    @property
    def blocked(self) -> bool:
        if self.state is Standing.UNKNOWN:
            return bool(self.reported or self.events)
        return self.state in (Standing.STUCK, Standing.HELD, Standing.BLOCKED_BY_DRIVER) or (
            isinstance(self.state, Verdict) and not self.outcome.node
        )


def explain(
    planner: Planner,
    pod: Pod,
    now: float,
    *,
    live: bool = True,
    hidden: Mapping[Kind[Any], str] | None = None,
    warnings: Sequence[tuple[str, str]] = (),
) -> Explanation:
    """Changes the planner's snapshot. `hidden` is a listing's, and `warnings` are the reasons and
    messages of the pod's events.

    In a live cluster the pod is tried alone: the others that wait have had their turn. In files
    they have not, so the answer is the pod's part of the whole plan.
    """
    return explain_each(planner, [pod], now, live=live, hidden=hidden, warnings=warnings)[0]


def explain_each(
    planner: Planner,
    pods: Sequence[Pod],
    now: float,
    *,
    live: bool,
    hidden: Mapping[Kind[Any], str] | None = None,
    warnings: Sequence[tuple[str, str]] = (),
) -> list[Explanation]:
    """What `explain` says of each, with files planned only once."""
    snapshot = planner.snapshot
    begun = [_begin(snapshot, pod, now, live, hidden or {}, warnings) for pod in pods]
    outcomes: dict[str, Outcome] = {}
    found = []
    for pod, each in zip(pods, begun, strict=True):
        if isinstance(each, Explanation):
            found.append(each)
        elif live:
            with snapshot.transaction():
                found.append(each(planner.plan(now, [pod])[0]))
        else:
            outcomes = outcomes or {o.pod.uid: o for o in planner.plan(now, pending_pods(snapshot))}
            found.append(each(outcomes[pod.uid]))
    return found


def _begin(
    snapshot: Snapshot,
    pod: Pod,
    now: float,
    live: bool,
    hidden: Mapping[Kind[Any], str],
    warnings: Sequence[tuple[str, str]],
) -> Explanation | Callable[[Outcome], Explanation]:
    """Reads what a plan would change. The answer for a pending pod needs its outcome too."""
    claims = claims_of(snapshot, pod)
    reports = [each for claim in claims for each in allocator_causes(claim, now if live else None)]
    own = snapshot.gangs.of(pod)
    # With pods hidden, the members that we see may not be all.
    counted = [own] if own and hidden.get(kinds.POD, pod.namespace) == pod.namespace else []
    gang = next(iter(gang_summaries(snapshot, counted)), None)
    if pod.spec.node_name or pod.finished or pod.deleting:
        return replace(_settled(snapshot, pod, hidden, reports), gang=gang)
    # A driver allocates an immediate claim without being asked through a context.
    immediate = any(claim.immediate and not claim.status.allocation for claim in claims)
    drivers, asked = _answers(snapshot, pod), own_context(snapshot, pod) is not None
    asked |= immediate and pod.condition("PodScheduled") is not None

    def finish(outcome: Outcome) -> Explanation:
        found = Explanation(outcome.verdict, outcome, len(snapshot.index), drivers=drivers)
        found.reports, found.gang = reports, gang
        return _concluded(found, snapshot, live, asked, hidden, warnings)

    return finish


def _concluded(
    found: Explanation,
    snapshot: Snapshot,
    live: bool,
    asked: bool,
    hidden: Mapping[Kind[Any], str],
    warnings: Sequence[tuple[str, str]],
) -> Explanation:
    outcome, pod, reports = found.outcome, found.outcome.pod, found.reports
    condition = pod.condition("PodScheduled")
    if condition and condition.status == "False":
        found.reported = condition.message or condition.reason
    found.events = [
        f"{reason}: {message}"
        for reason, message in warnings
        if not (found.reported and reason == "FailedScheduling")  # The condition is never older.
    ]
    ours = outcome.decision.message(pod.namespace) if outcome.decision else outcome.reason
    found.differs = bool(found.reported) and found.reported != ours
    if unseen := _deciding_kinds(snapshot, outcome, hidden):
        reason = f"the answer depends on {', '.join(unseen)} that you may not list"
        found.state, found.outcome = (
            Standing.UNKNOWN,
            Outcome(pod, reason=reason, gang=outcome.gang),
        )
        found.remedies = [f"Ask someone who may list {', '.join(unseen)} to run this."]
    elif outcome.gate:
        found.chief = _blocker(outcome.gate)
        found.blockers = [found.chief]
    elif outcome.decision and not outcome.node:
        _add_causes(found, snapshot, outcome.decision)
    elif _faults(reports):
        found.state = Standing.BLOCKED_BY_DRIVER
    elif live and _scheduler_objects(found, asked):
        found.state = Standing.HELD
    # Where the right devices exist and are only busy, nodes without them are no sign of a fault.
    busy = any(each.kind is CauseKind.NO_FREE_DEVICES for each in found.blockers)
    found.remedies += (
        each.remedy
        for each in found.blockers
        if not (busy and each.kind is CauseKind.NO_MATCHING_DEVICES)
    )
    if reports:  # A controller that reports is not silent.
        others = (remedy for remedy in found.remedies if remedy != SILENT_DRIVER_REMEDY)
        found.remedies = [*_remedies(reports), *others]
    if live:
        found.remedies += _absentees(found, asked)
    found.remedies = [remedy for remedy in dict.fromkeys(found.remedies) if remedy]
    return found


def stranded_claims(snapshot: Snapshot, pod: Pod) -> list[str]:
    """The claims for want of which a pod that is on a node already will never start."""
    if not pod.spec.node_name or pod.status.phase != "Pending" or pod.deleting:
        return []
    negotiated = negotiating_drivers(snapshot, pod)
    claims = [c for c in claims_of(snapshot, pod) if c.name not in negotiated]
    names = [claim.name for claim in claims if not claim.status.allocation]
    templates = snapshot.objects(kinds.CLAIM_TEMPLATE)
    return names + [
        entry.name
        for entry in pod.spec.resource_claims
        if pod.claim_name(entry) is None
        and f"{pod.namespace}/{entry.resource_claim_template_name}" in templates
    ]


def _faults(reports: Sequence[AllocatorCause]) -> list[AllocatorCause]:
    """Those that keep a claim from being allocated."""
    return [each for each in reports if not each.is_progress and each.reason != "DeviceFailed"]


def _remedies(reports: Sequence[AllocatorCause]) -> list[str]:
    """Waiting is no advice while the calls fail."""
    return list(dict.fromkeys(each.remedy for each in _faults(reports) or reports))


def _settled(
    snapshot: Snapshot, pod: Pod, hidden: Mapping[Kind[Any], str], reports: list[AllocatorCause]
) -> Explanation:
    outcome = Outcome(pod, node=pod.spec.node_name, gang=name_of(snapshot.gangs.of(pod)))
    found = Explanation(Standing.BOUND, outcome, len(snapshot.index))
    if pod.finished:
        found.state = Standing.FINISHED
        return found
    found.reports, found.remedies = reports, _remedies(reports)
    outcome.claims = devices_of(snapshot, pod)
    outcome.negotiated = negotiating_drivers(snapshot, pod)
    found.faults = own_faults(snapshot, pod)
    if found.faults and not pod.deleting:
        found.remedies.append(LEAVE_FAULTY_CARD)
    if pod.deleting:
        found.state = Standing.DELETING
    elif stranded := stranded_claims(snapshot, pod):
        found.state, found.remedies = Standing.STUCK, [PRESET_REMEDY, *found.remedies]
        outcome.reason = f"claim {', '.join(stranded)} is not allocated"
    elif failing := [each.claim for each in _faults(reports) if each.claim in outcome.negotiated]:
        found.state, outcome.reason = Standing.STUCK, f"claim {failing[0]} is not allocated"
    elif missing := [key for key in pod.claim_keys() if key not in snapshot.claims.current]:
        why = "may not be listed by you" if hidden.get(kinds.CLAIM) == "" else "was not found"
        found.remarks = [f"Its claim {key} {why}." for key in missing]
    return found


def _blocker(status: Status, *, of_nodes: bool = False) -> Blocker:
    reason = status.reason or f"refused by {status.plugin}"
    kind = kind_of_refusal(status, of_nodes=of_nodes)
    return Blocker(status.plugin, reason, (), status.remedy, kind)


def _add_causes(found: Explanation, snapshot: Snapshot, decision: Decision) -> None:
    found.nearest_miss = " ".join(filter(None, (each.describe(None) for each in decision.causes)))
    found.remarks = [r.status.reason for _, r in decision.post_filters if r.status.reason]
    found.remedies += (each.remedy for each in decision.causes)
    nearest = {each.summary: each for each in decision.causes if isinstance(each, Reason)}
    for cause in decision.causes:
        if isinstance(cause, Reason) and cause.node in snapshot.nodes:
            found.faults += faults_on(snapshot, cause.node)
    if decision.failure:
        found.chief = _blocker(decision.failure)
        found.blockers = [found.chief]
        if decision.failure.plugin != GANGS:  # Of a gang, we also know why nodes have no room.
            return
    masks: dict[Blocker, int] = {}
    passing = set()
    for mask, status in _with_shared_remedies(decision.rejections, nearest):
        blocker = _blocker(status, of_nodes=True)
        masks[blocker] = masks.get(blocker, 0) | mask
        if status.code is not Code.UNRESOLVABLE:
            passing.add(blocker)
    ranked = sorted(masks, key=lambda each: -masks[each].bit_count())
    placed = {
        each: replace(each, nodes=tuple(snapshot.index.names(masks[each]))) for each in ranked
    }
    found.blockers += placed.values()
    if ranked and not found.chief:
        # Most nodes may be of a kind that the pod was never meant for.
        unmeant = {CauseKind.NO_MATCHING_DEVICES: 1, CauseKind.RULE: 2}
        found.chief = placed[
            min(ranked, key=lambda each: (each not in passing, unmeant.get(each.kind, 0)))
        ]
    if not snapshot.nodes:
        found.chief = Blocker("", "there are no nodes", (), "Add a node.", CauseKind.NO_NODES)
        found.blockers = [found.chief]


def _with_shared_remedies(rejections: Rejections, nearest: Mapping[str, Reason]) -> Rejections:
    """Nodes that lack devices in the same way are one blocker, with the best one's remedies."""
    causes = (status.cause for mask, status in rejections if mask)
    reasons = [cause for cause in causes if isinstance(cause, Reason)]
    reasons.sort(key=lambda each: (each.resolvable, len(each.remedies), not each.also_held))
    best = {each.summary: each for each in reasons}
    # A selector's error is known only of the nearest miss, and is not every node's.
    best |= {summary: each for summary, each in nearest.items() if not each.error}
    return [
        (mask, replace(s, cause=best[s.cause.summary]) if isinstance(s.cause, Reason) else s)
        for mask, s in rejections
        if mask
    ]


def _answers(snapshot: Snapshot, pod: Pod) -> list[DriverAnswer]:
    context = own_context(snapshot, pod)
    drivers = negotiating_drivers(snapshot, pod)
    found = []
    for driver in dict.fromkeys(drivers.values()):
        entries = [
            e for e in pod.spec.resource_claims if drivers.get(pod.claim_name(e) or "") == driver
        ]
        answers = [answer for e in entries if context and (answer := context.answer(e.name))]
        refusals: dict[str, list[str]] = {}
        if context:
            advice = context.advice(driver)
            for node in dict.fromkeys(n for answer in answers for n in answer.unsuitable_nodes):
                refusals.setdefault(advice.reason_for(node) or "no reason given", []).append(node)
        found.append(DriverAnswer(driver, bool(answers), refusals))
    return found


def _scheduler_objects(found: Explanation, asked: bool) -> bool:
    """Whether the scheduler keeps a pod that fits waiting, and not for what we expect it to."""
    outcome = found.outcome
    condition = outcome.pod.condition("PodScheduled")
    if found.reported and condition and condition.reason in (WAITING_FOR_PERMIT, "SchedulerError"):
        return True
    awaits_driver = outcome.negotiated and asked
    awaits_room = outcome.pod.status.nominated_node_name and (outcome.evicts or outcome.awaits)
    return bool(found.reported or found.events) and not (awaits_driver or awaits_room)


def _absentees(found: Explanation, asked: bool) -> list[str]:
    """Hints at a scheduler or a driver that does not seem to run."""
    pod, fits = found.outcome.pod, bool(found.outcome.node)
    name = pod.spec.scheduler_name
    hints = []
    if not (found.reported or found.events or asked or pod.spec.scheduling_gates):
        hints.append(
            f"No scheduler has reported on this pod. Check that one serves its schedulerName, "
            f"{name}; `dra scheduler` serves {DEFAULT_SCHEDULER_NAME} by default."
        )
    elif fits and name == "default-scheduler":
        hints.append(
            f"kube-scheduler serves this pod, and can refuse what dra would place. To use dra, "
            f"create it with schedulerName: {DEFAULT_SCHEDULER_NAME}."
        )
    elif found.state is Standing.HELD:
        hints.append(
            f"Act on what the scheduler reports. If that is out of date, check that {name} still "
            "runs. This command knows only the plugins and policies of its --config and --policy, "
            "and runs no Permit hook."
        )
    heard = {each.driver for each in found.reports}
    for each in found.drivers:
        if fits and asked and found.state is not Standing.HELD and each.driver not in heard:
            state = "has not allocated yet" if each.answered else "has not answered"
            hints.append(
                f"Driver {each.driver} {state}. Check that its controller runs, and read its log."
            )
    return hints


def _deciding_kinds(
    snapshot: Snapshot, outcome: Outcome, hidden: Mapping[Kind[Any], str]
) -> list[str]:
    """The hidden kinds that could turn the verdict round.

    What is hidden may supply what a refused pod lacks, or hold what a placed pod would get.
    """
    pod, spec = outcome.pod, outcome.pod.spec
    if spec.scheduling_gates:
        return []
    unlisted = {kind for kind, namespace in hidden.items() if namespace != pod.namespace}
    if gang := snapshot.gangs.of(pod):
        telling = (kinds.POD, gang.form.kind)
        if unseen := sorted(kind.plural for kind in unlisted if kind in telling):
            return unseen
    if outcome.gate:
        needed = kinds.CLAIM_TEMPLATE if pod.unmade_claims() else kinds.CLAIM
        return [needed.plural] if needed in unlisted else []
    supplying: set[Kind[Any]] = {kinds.NODE}
    holding: set[Kind[Any]] = {kinds.POD}
    classes = {name for claim in claims_of(snapshot, pod) for name in claim.spec.class_names()}
    classes.update(snapshot.extended_resources.of(pod).values())
    classes -= snapshot.objects(kinds.RESOURCE_CLASS).keys()
    if asked_for(pod) and not outcome.node:
        supplying.add(kinds.DEVICE_CLASS)
    if classes - snapshot.objects(kinds.DEVICE_CLASS).keys():
        supplying = {kinds.DEVICE_CLASS, kinds.RESOURCE_CLASS}
    elif classes:
        supplying.add(kinds.SLICE)
        holding |= {kinds.CLAIM, kinds.TAINT_RULE}
    if outcome.negotiated:
        holding.add(kinds.CONTEXT)
    if any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes):
        supplying.update(_STORAGE)
        holding.update(_STORAGE_LIMITS)
    deciding = supplying & unlisted
    if spec.affinity.pod_affinity.required or spec.topology_spread_constraints:
        deciding |= {kinds.POD} & unlisted
    terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required
    if any(term.namespaces or term.namespace_selector for term in terms):
        deciding |= {kinds.POD, kinds.NAMESPACE} & hidden.keys()
    if outcome.node:
        deciding |= holding & hidden.keys()
    return sorted(kind.plural for kind in deciding)
