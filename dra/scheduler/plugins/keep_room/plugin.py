"""KeepRoom: keeps small pods from starving a gang or a large pod.

After a set wait, the first such group that could fit is nominated to nodes on which pods still run.
Those nominations have terms of `Backfill`, and are all the state there is.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from pydantic import Field

from dra.api.base import parse_time
from dra.runtime.config import Section
from dra.scheduler.claims.needs import uses_devices
from dra.scheduler.framework import (
    Action,
    ClusterEvent,
    Code,
    CycleState,
    Pod,
    Status,
    kinds,
)
from dra.scheduler.framework.eviction import Victim
from dra.scheduler.framework.groups import GroupPostFilter, GroupResult, PendingGroup
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import Rejections, union
from dra.scheduler.plugins.keep_room.limits import TeamLimits
from dra.scheduler.plugins.keep_room.search import (
    AwaitedRoom,
    AwaitedRoomSearch,
    Lifetime,
    deadline_of,
)
from dra.scheduler.plugins.preemption.node_slots import NodeSlots, clear_what_is_leaving, negotiates
from dra.scheduler.snapshot.changes import ANY, NOMINATION, WRITTEN
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.nominees import nominees_ahead_of, takes_all_devices
from dra.scheduler.snapshot.placement import STORED_BACKFILL, Backfill, Nomination
from dra.scheduler.snapshot.requests import extended_devices

_KEPT = Status.unresolvable(
    "node(s) whose devices are kept for a larger job that has waited long",
    "Wait until that job has started, or give the pod a short activeDeadlineSeconds.",
)
# Each ending pod wakes the group, so in a large cluster its searches are spaced: by this many
# seconds for each node and pod that the last one looked at, which is about 50 times their cost.
_PAUSE_FOR_WORK, _SHORTEST_PAUSE = 0.0005, 0.25
# Any number of groups may be hopeless, while only one keeps room.
_LONGER_IF_HOPELESS = 10


class KeepRoomSettings(Section):
    wait_seconds: float = Field(300.0, ge=0, allow_inf_nan=False)


@dataclass
class _NextSearch:
    not_before: float = 0.0


class KeepRoom(GroupPostFilter):
    Settings = KeepRoomSettings
    evicts = False

    def setup(self) -> None:
        self._snapshot = self.handle.snapshot
        self._policy = self.handle.eviction_policy

    def events(self) -> Iterable[ClusterEvent]:
        def keepers(old: object, new: object) -> Collection[str]:
            return [info.pod.key for info in self._keepers()]

        def keepers_there(old: Pod | None, new: Pod) -> Collection[str]:
            return [i.pod.key for i in self._keepers() if i.nominated_node == new.spec.node_name]

        def all_if_room_may_be_had(
            old: Nomination, new: Nomination | None
        ) -> Collection[str] | None:
            return None if old.backfill or not self._keepers() else ()

        return [
            ClusterEvent(NOMINATION, Action.UPDATE | Action.DELETE, affects=all_if_room_may_be_had),
            ClusterEvent(kinds.POD, Action.DELETE, affects=keepers),
            ClusterEvent(kinds.POD, WRITTEN, affects=keepers_there),
            ClusterEvent(kinds.NODE, ANY, affects=keepers),
            ClusterEvent(kinds.SLICE, ANY, affects=keepers),
        ]

    def signature(self, pod: Pod) -> Hashable:
        """Every rule that counts nominees depends on this, through `Backfill`."""
        if (rights := self._policy.signature(pod)) is None:
            return None
        return NodeLocal(
            (rights, pod.spec.active_deadline_seconds, uses_devices(self._snapshot, pod))
        )

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        snapshot = self._snapshot
        if not (snapshot.nominees and uses_devices(snapshot, pod)):
            return Status.skip()
        keepers = filter(takes_all_devices, nominees_ahead_of(snapshot, pod, state.now))
        kept = state.put(_KeptNodes(snapshot.index.mask(info.nominated_node for info in keepers)))
        return None if kept.mask else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        return [(nodes & state[_KeptNodes].mask, _KEPT)]

    def post_filter_group(self, group: PendingGroup) -> GroupResult | None:
        pod, since = group.pods[0], _waiting_since(group.pods)
        # A gang that runs short of members gives its room up instead.
        runs_short = (gang := self._snapshot.gangs.of(pod)) and gang.placed and gang.needed()
        if since == inf or runs_short or negotiates(group):
            return None
        rejections = [each for _, judgement in group.shapes for each in judgement.rejections]
        kept = union([each for each in rejections if each[1].plugin == self.name])
        slots = NodeSlots(self._snapshot, group, also_open=kept)
        if not (slots.nodes and (group.needed > 1 or self._is_large(pod, slots))):
            return None
        if (left := since + self.settings.wait_seconds - group.now) > 0:
            return GroupResult(Status.skip(), recheck_after=left)
        # One that is only stored may be of a pod that nobody tries. If not, it will speak up.
        others = [info for info in self._keepers() if info.backfill != STORED_BACKFILL]
        if others and self._turn(others[0].pod) < self._turn(pod):
            return _NOTHING
        return self._keep_room(group, slots, others)

    def _keep_room(
        self, group: PendingGroup, slots: NodeSlots, displaced: Sequence[PodInfo]
    ) -> GroupResult:
        snapshot, pod = self._snapshot, group.pods[0]
        evicts = group.may_preempt and pod.spec.preemption_policy != "Never"

        def may_evict(victim: Pod) -> bool:
            return evicts and self._could_evict(pod, (victim,))

        limits = TeamLimits(snapshot, pod, may_evict)
        slots.nodes &= ~limits.closed_nodes(slots.judgement.rejections)
        memory = (group.gang or snapshot.pods[pod.uid]).memory
        pause = memory.get(_NextSearch) or memory.put(_NextSearch())
        held = [each for each in group.nominations if each.backfill]
        held_nodes = snapshot.index.mask(each.node for each in held)
        alike = {each.uid for each in slots.pods}
        still_good = len(held) == len(group.nominations) and all(
            snapshot.index.bit(each.node) & slots.nodes for each in held if each.pod.uid in alike
        )
        if (left := pause.not_before - group.now) > 0 and still_good and not (displaced and held):
            return self._result(held, (), left)
        search = AwaitedRoomSearch(snapshot, group, slots, may_evict)
        # Others were evicted for these, so they start first.
        promised = (
            snapshot.index.mask(
                info.nominated_node
                for info in snapshot.nominees.values()
                if not (info.backfill or info.assumed)
                and info.pod.spec.priority >= pod.spec.priority
            )
            & ~held_nodes
        )
        ends = [Nomination(info.pod, "") for info in displaced]
        with snapshot.transaction():
            for nomination in ends:
                snapshot.nominate(nomination)
            leaving = [i for i in snapshot.pods.values() if i.leaving and i.pod.spec.node_name]
            clear_what_is_leaving(snapshot, leaving, group.pods)
            room = search.run(snapshot.index.all & ~promised)
            room = room if room and limits.allow(room.placements) else None
            nominations = (
                list(self._nominations(group, slots, search, room, evicts)) if room else []
            )
        seconds = search.work * _PAUSE_FOR_WORK
        if seconds >= _SHORTEST_PAUSE:
            pause.not_before = group.now + seconds * (
                1 if room or promised else _LONGER_IF_HOPELESS
            )
        # The room that it takes over may be enough, and nothing that it causes wakes it.
        return self._result(nominations, ends, 0.0 if ends else None) if room else _NOTHING

    def _result(
        self,
        nominations: Sequence[Nomination],
        ends: Sequence[Nomination],
        due: float | None,
    ) -> GroupResult:
        if not nominations:
            return _NOTHING._replace(recheck_after=due)
        nodes = sorted({each.node for each in nominations})
        where = (
            f"node {nodes[0]}" if len(nodes) == 1 else f"{len(nodes)} nodes, such as {nodes[0]},"
        )
        reason = f"The room that frees up on {where} is kept for it"
        status = Status(Code.UNSCHEDULABLE, reason)
        return GroupResult(status, nominations=(*ends, *nominations), recheck_after=due)

    def _nominations(
        self,
        group: PendingGroup,
        slots: NodeSlots,
        search: AwaitedRoomSearch,
        room: AwaitedRoom,
        evicts: bool,
    ) -> Iterator[Nomination]:
        running = (info for info in room.awaited if search.lifetime(info) is not Lifetime.EVICTABLE)
        ends = {deadline_of(info.pod, group.now) for info in running}
        terms = Backfill(
            self._could_evict if evicts else None,
            self._outranked_by,
            until=max(ends - {inf}, default=0.0),
            # Nobody can say when the group could start, so it may lose one more wait at the most.
            longest=self.settings.wait_seconds if inf in ends else 0.0,
        )
        in_use = {info.pod.spec.node_name for info in room.awaited}
        members = Counter(placement.node for placement in room.placements)
        for placement in room.placements:
            node, pod = placement.node, placement.pod
            there = self._snapshot.nodes[node].pods.values()
            free = sum(len(each.devices) for each in slots.device_sets(node))
            free -= slots.devices_held(node, there) + members[node] * slots.devices_wanted(node)
            takes_all = bool(placement.claims) and (node in in_use or free <= 0)
            yield Nomination(pod, node, replace(terms, all_devices=takes_all))

    def _is_large(self, pod: Pod, slots: NodeSlots) -> bool:
        """Whether smaller pods could take each piece of room that frees up."""
        node = next(self._snapshot.index.names(slots.nodes))
        requests, has = (
            self._snapshot.pods[pod.uid].requests,
            self._snapshot.nodes[node].allocatable,
        )
        return (
            max(slots.devices_wanted(node), extended_devices(requests)) > 1
            or slots.wants_all
            or any(each.structure.resources for each in slots.device_sets(node))
            or any(2 * requests.get(name, 0) > has.get(name, inf) for name in ("cpu", "memory"))
        )

    def _could_evict(self, nominee: Pod, victim: Victim) -> bool:
        """For certain. Outside a search, a policy may say yes to whatever a quota might allow."""
        policy, of_pod = self._policy, self._snapshot.quotas.of_pod
        return policy.may_evict(nominee, victim) and all(
            policy.rank(pod) < policy.rank(nominee)
            and not any(each.guaranteed and each not in of_pod(nominee) for each in of_pod(pod))
            for pod in victim
        )

    def _outranked_by(self, nominee: Pod, pod: Pod) -> bool:
        """A borrower keeps no room from a team that could take it back."""
        borrows = nominee.uid not in self._snapshot.quotas.reclaimers
        return borrows and self._policy.rank_limit(pod) > self._policy.rank(nominee)

    def _keepers(self) -> list[PodInfo]:
        nominees = self._snapshot.nominees.values()
        return [info for info in nominees if info.backfill and not info.assumed]

    def _turn(self, pod: Pod) -> tuple[int, float, str]:
        gang = self._snapshot.gangs.of(pod)
        pods = [info.pod for info in gang.waiting.values()] if gang and gang.needed() else [pod]
        return -pod.spec.priority, _waiting_since(pods), min(each.key for each in pods)


@dataclass(frozen=True)
class _KeptNodes:
    mask: int


_NOTHING = GroupResult(Status(Code.UNSCHEDULABLE))


def _waiting_since(pods: Iterable[Pod]) -> float:
    """Infinite for pods from files that no API server has stored."""
    first = min(filter(None, (pod.metadata.creation_timestamp for pod in pods)), default=None)
    return parse_time(first) or inf
