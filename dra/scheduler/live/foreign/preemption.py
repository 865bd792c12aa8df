"""Preemption for foreign pods. Each lack has one scheduler that evicts for it.

kube-scheduler evicts for CPU, memory and its other rules, but only on a node whose devices are free
already. So we evict only if there is no such node, and only the holders of devices. Those are then
kept for the pod while its scheduler makes the rest of the room.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dra.api.base import Object
from dra.api.kinds import Kind
from dra.scheduler.claims.needs import ClaimNeeds
from dra.scheduler.cluster.pod_status import SCHEDULED
from dra.scheduler.cycle.filtering import Filters
from dra.scheduler.cycle.placing import Placements
from dra.scheduler.cycle.trial import open_trial
from dra.scheduler.framework import (
    Action,
    ClusterEvent,
    Code,
    CycleState,
    Plugin,
    Pod,
    PostFilterResult,
    Status,
)
from dra.scheduler.framework.eviction import EvictionPolicy, Victim
from dra.scheduler.framework.groups import GroupPostFilter, GroupResult, PendingGroup
from dra.scheduler.framework.status import Rejections, union
from dra.scheduler.live.foreign.declined_nodes import DeclinedNodes
from dra.scheduler.plugins.preemption.costs import pods_of
from dra.scheduler.plugins.preemption.victims import Victims

# Not an API object: `new` is a pod that its own scheduler has just tried for the first time.
FIRST_REPORT: Kind[Any] = Kind("SchedulerReport", "", Object)
# After so many allocations that were not followed by a binding, evicting is likely to be in vain.
_MOST_REFUSALS = 3


def is_reported(pod: Pod) -> bool:
    """Whether its own scheduler has tried it, and so exists."""
    condition = pod.condition(SCHEDULED)
    return condition is not None and condition.reason != "SchedulingGated"


@dataclass
class _Patience:
    """Until when the pod's scheduler is left to evict, now that the devices are free."""

    ends: float | None = None


class _AlreadyChosen(EvictionPolicy):
    """For victims that `policy` has allowed, perhaps only within one of its passes."""

    def __init__(self, policy: EvictionPolicy) -> None:
        self._policy = policy

    def may_evict(self, preemptor: Pod, victim: Victim) -> bool:
        return True

    def victim_of(self, pod: Pod) -> Victim:
        return self._policy.victim_of(pod)


class ForeignPreemption(GroupPostFilter):
    """Stands in for `preemption`, and cuts its answer down to our share."""

    def __init__(
        self, preemption: GroupPostFilter, devices: Sequence[Plugin], patience: float
    ) -> None:
        self.name, self.handle = preemption.name, preemption.handle
        self._preemption = preemption
        self._patience = patience
        self._snapshot = snapshot = self.handle.snapshot
        self._device_filters = Filters(snapshot, devices)
        self._device_trial = partial(
            open_trial, snapshot, self._device_filters, Placements(snapshot, devices)
        )

    def events(self) -> Iterable[ClusterEvent]:
        reported = ClusterEvent(FIRST_REPORT, Action.ADD, affects=lambda old, new: [new.key])
        return [*self._preemption.events(), reported]

    def post_filter(
        self, state: CycleState, pod: Pod, rejections: Rejections
    ) -> PostFilterResult | None:
        memory = self._snapshot.pods[pod.uid].memory
        waited = memory.get(_Patience) or _Patience()
        patience = memory.put(_Patience())
        room = self._preemption.post_filter(state, pod, rejections)
        if room is None or not room.victims:
            return room
        if objection := self._objection(pod, state.now):
            return objection
        # kube-scheduler knows no class of such a claim, so it looks at no node.
        if (needs := state.get(ClaimNeeds)) and needs.negotiated:
            return room
        theirs = self._room_beside_free_devices(state, pod, rejections, room)
        if theirs is None:
            victims = self._device_holders(state, pod, room)
            reason = f"evicting {len(victims)} pod(s) to free devices on node {room.nominated_node}"
            return _with(room, victims, reason)
        node = theirs.nominated_node
        if self._device_filters.rejections(state.clone(), pod, self._snapshot.index.bit(node)):
            return _with(theirs, (), f"waiting for devices that are being freed on node {node}")
        patience.ends = waited.ends or state.now + self._patience
        if state.now >= patience.ends:
            return theirs
        reason = f"waiting for {pod.spec.scheduler_name} to make room on node {node}"
        return _with(theirs, (), reason, patience.ends - state.now)

    def post_filter_group(self, group: PendingGroup) -> GroupResult | None:
        """We evict for all that a gang lacks, as its scheduler would only for single members."""
        room = self._preemption.post_filter_group(group)
        for pod in group.pods if room and room.victims else ():
            if objection := self._objection(pod, group.now):
                return GroupResult(objection.status)
        return room

    def _objection(self, pod: Pod, now: float) -> PostFilterResult | None:
        """If its scheduler might not use the room."""
        name, declined = pod.spec.scheduler_name, DeclinedNodes.of(self._snapshot, pod)
        if not is_reported(pod):
            return _no_eviction(f"until {name} has tried the pod")
        if declined.refusals >= _MOST_REFUSALS:
            return _no_eviction(f"for a pod that {name} keeps refusing to bind")
        if declined.nodes and now < declined.next_round:
            return _no_eviction(f"just after {name} has refused a node", declined.next_round - now)
        if declined.nodes:
            declined.start_round()
            return PostFilterResult(Status(Code.SUCCESS, "trying the refused nodes again", 0))
        return None

    def _room_beside_free_devices(
        self, state: CycleState, pod: Pod, rejections: Rejections, best: PostFilterResult
    ) -> PostFilterResult | None:
        """On a node whose devices are free, or are being freed. The nominated one goes first."""
        index = self._snapshot.index
        nodes = union([each for each in rejections if each[1].code is Code.UNSCHEDULABLE])
        with self._device_trial(state, pod) as trial:
            nodes &= ~union(trial.rejections(nodes))
        nominated = index.bit(self._snapshot.pods[pod.uid].nominated_node)
        for among in filter(None, (nodes & nominated, nodes & ~nominated)):
            if among & index.bit(best.nominated_node):
                return best
            there = [(mask & among, status) for mask, status in rejections if mask & among]
            room = self._preemption.post_filter(state, pod, there)
            if room and room.victims:
                return room
        return None

    def _device_holders(self, state: CycleState, pod: Pod, room: PostFilterResult) -> list[Pod]:
        """The victims without whose going the devices would not suffice, and who goes with them.

        With any further one, the devices could be free while that pod still terminates. The other
        scheduler would then choose victims of its own for the same CPUs.
        """
        node, policy = self._snapshot.index.bit(room.nominated_node), self.handle.eviction_policy
        # Before the trial, which takes them off their nodes.
        victims = Victims(self._snapshot, _AlreadyChosen(policy), pod)
        together = {each.uid: victims.of(self._snapshot.pods[each.uid]) for each in room.victims}
        needed = []
        with self._device_trial(state, pod) as trial:
            for victim in room.victims:
                trial.remove(victim)
            for victim in sorted(room.victims, key=policy.rank, reverse=True):
                trial.add(victim)
                if trial.rejections(node):
                    trial.remove(victim)
                    needed.append(together[victim.uid])
        return [info.pod for info in pods_of(victims.completed(needed))]


def _with(
    room: PostFilterResult, victims: Sequence[Pod], reason: str, retry: float | None = None
) -> PostFilterResult:
    status = Status(Code.SUCCESS, f"Preemption: {reason}", retry)
    return replace(room, status=status, victims=victims)


def _no_eviction(why: str, retry: float | None = None) -> PostFilterResult:
    status = Status(Code.UNSCHEDULABLE, f"Preemption: nobody is evicted {why}", retry)
    return PostFilterResult(status)
