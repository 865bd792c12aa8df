"""A gang that runs with fewer than its minimum does no work, so it may not stay that way."""

from collections.abc import Sequence
from dataclasses import dataclass

from dra.api.base import parse_time
from dra.api.pods import Pod
from dra.api.text import printable
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.gangs.failures import has_failed
from dra.scheduler.cycle.plan import Eviction, Plan
from dra.scheduler.framework import CycleState, Status
from dra.scheduler.framework.gang_causes import GANGS
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.placement import Nomination
from dra.scheduler.snapshot.snapshot import Snapshot


@dataclass
class _ShortSince:
    """In a waiting member's memory. After a restart, the gang has the whole time again."""

    time: float
    # Since when it has had a node, and failed to be bound there.
    failing: float | None = None


def unless_short_for_good(snapshot: Snapshot, gang: Gang, plan: Plan, patience: float) -> Plan:
    """`plan`, or one that evicts the members that are bound.

    Only a member that waits shows that the gang is short: finished ones may have been deleted.
    """
    now, pods = plan.decisions[0].state.now, [decision.pod for decision in plan.decisions]
    bound = [info.pod for info in gang.anchors() if not info.assumed]
    spec, memories = gang.spec, [snapshot.pods[pod.uid].memory for pod in pods]
    is_short = bool(bound and gang.needed() and not spec.problem)
    if is_short and (gang.may_be_scaling_up() or not spec.evicted_whole):
        is_short = _were_there_at_start(pods, bound)
    if not is_short:
        for memory in memories:
            memory.discard(_ShortSince)
        return plan
    clocks = [each.get(_ShortSince) or each.put(_ShortSince(now)) for each in memories]
    since = min(clock.time for clock in clocks)
    if plan.placements:
        for pod, clock in zip(pods, clocks, strict=True):
            if clock.failing is None and has_failed(snapshot, pod):
                clock.failing = now
        since = min(now if clock.failing is None else clock.failing for clock in clocks)
    elif now >= since + patience and (coming := _room_comes(snapshot, gang, plan, now)):
        since = coming
        for memory in memories:
            memory.put(_ShortSince(since))
    if now < since + patience:
        for decision in plan.decisions:
            decision.recheck_after = since + patience - now
        return plan
    reason = (
        f"gang {printable(gang.name)} has been short of its {gang.spec.minimum} members "
        f"for {patience:g} s, and gives its devices back"
    )
    failure = Status.pending(reason, 1.0, "Start the whole gang again.").by(GANGS)
    return Plan(
        tuple(Decision(pod, CycleState(now), len(snapshot.index), None, failure) for pod in pods),
        evictions=tuple(Eviction(each, Nomination(pods[0], ""), GANGS, reason) for each in bound),
        nominations=tuple(Nomination(pod, "") for pod in pods),
        gang=gang,
    )


def _room_comes(snapshot: Snapshot, gang: Gang, plan: Plan, now: float) -> float | None:
    """When, if room is being made, or a former member has yet to use up its grace period."""
    if plan.evictions or any(each.node for each in plan.nominations):
        return now
    pods = (info.pod for info in snapshot.pods.values())
    leaving = (pod for pod in pods if pod.deleting and pod.spec.node_name and gang.includes(pod))
    ends = (parse_time(pod.metadata.deletion_timestamp) for pod in leaving)
    return max((end for end in ends if end and end > now), default=None)


def _were_there_at_start(waiting: Sequence[Pod], bound: Sequence[Pod]) -> bool:
    """Later ones must not end a gang that works: it has grown, or it can lose single pods."""

    def bound_at(pod: Pod) -> str:
        scheduled = pod.condition("PodScheduled")
        return (scheduled and scheduled.last_transition_time) or _created(pod)

    return min(map(_created, waiting)) <= min(map(bound_at, bound))


def _created(pod: Pod) -> str:
    return pod.metadata.creation_timestamp or ""
