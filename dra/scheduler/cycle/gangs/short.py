"""A gang that runs with fewer than its minimum does no work, so it may not stay that way."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    time: float | None = None


def unless_short_for_good(snapshot: Snapshot, gang: Gang, plan: Plan, patience: float) -> Plan:
    """`plan`, or one that evicts the members that are bound.

    Only a member that waits shows that the gang is short: finished ones may have been deleted.
    """
    now, pods = plan.decisions[0].state.now, [decision.pod for decision in plan.decisions]
    bound = [info.pod for info in gang.anchors() if not info.assumed]
    is_short = bool(bound and gang.needed() and not gang.spec.problem)
    if is_short and gang.spec.may_have_grown:
        is_short = _were_there_at_start(pods, bound)
    since = now
    for pod in pods:
        memory = snapshot.pods[pod.uid].memory
        own = memory.get(_ShortSince) or memory.put(_ShortSince())
        own.time = (now if own.time is None else own.time) if is_short else None
        since = since if own.time is None else min(since, own.time)
    if not is_short:
        return plan
    hopeful = bool(plan.placements) and not any(has_failed(snapshot, pod) for pod in pods)
    makes_room = plan.evictions or any(each.node for each in plan.nominations)
    if now < since + patience or hopeful or makes_room:
        for decision in plan.decisions:
            decision.recheck_after = since + patience - now if now < since + patience else patience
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


def _were_there_at_start(waiting: Sequence[Pod], bound: Sequence[Pod]) -> bool:
    """Later members may be those of a scale-up, which must not end a gang that works."""

    def bound_at(pod: Pod) -> str:
        scheduled = pod.condition("PodScheduled")
        return (scheduled and scheduled.last_transition_time) or _created(pod)

    return min(map(_created, waiting)) <= min(map(bound_at, bound))


def _created(pod: Pod) -> str:
    return pod.metadata.creation_timestamp or ""
