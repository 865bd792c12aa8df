"""Where a group would fit soonest, once running pods have ended by themselves.

Counting finds the domain and the nodes with the least left to free. The pods there are then taken
away in a transaction until the group's own search places it.

A node's progress never falls while its room is kept, since the pods that may still use that room
do not count against it. So the choice moves only to nodes that are nearer to being free.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from itertools import islice
from math import inf
from typing import NamedTuple

from dra.api.base import parse_time
from dra.api.pods import Pod
from dra.scheduler.claims.needs import uses_devices
from dra.scheduler.framework.groups import PendingGroup
from dra.scheduler.plugins.preemption.node_slots import NodeSlots
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot

# Counting misleads if a rule that it does not know keeps the group out. Then the search ends once
# it has taken away so many pods, and so many more for each member.
_MOST_REMOVED, _REMOVED_FOR_EACH = 2000, 16


class Lifetime(IntEnum):
    """Of a running pod, as far as the group is concerned."""

    EVICTABLE = 0
    FINITE = 1
    SERVICE = 2
    PERMANENT = 3


_STATIC_OWNER = "Node"
_BY_OWNER = {
    **dict.fromkeys(("ReplicaSet", "StatefulSet", "ReplicationController"), Lifetime.SERVICE),
    **dict.fromkeys(("DaemonSet", _STATIC_OWNER), Lifetime.PERMANENT),
}


class _Slot(NamedTuple):
    """Room for one member. The nearest to being free sorts first."""

    awaits_service: bool
    # The part of a member for which there is no room yet, and how many pods hold the rest.
    lacking: float
    holders: int
    is_new: bool
    node: str


class AwaitedRoom(NamedTuple):
    placements: Sequence[PodPlacement]
    # Those on its nodes that have to end or be evicted.
    awaited: Sequence[PodInfo]


def deadline_of(pod: Pod, now: float) -> float:
    """When the kubelet stops it, at the latest."""
    if pod.spec.active_deadline_seconds is None:
        return inf
    bound = pod.condition("PodScheduled")
    started = pod.status.start_time or (bound.last_transition_time if bound else None)
    return (parse_time(started) or now) + pod.spec.active_deadline_seconds


class AwaitedRoomSearch:
    """Lives for one attempt, in a transaction from which the leaving pods are gone."""

    def __init__(
        self,
        snapshot: Snapshot,
        group: PendingGroup,
        slots: NodeSlots,
        may_evict: Callable[[Pod], bool],
    ) -> None:
        # How many nodes and pods it has looked at.
        self.work = 0
        self._snapshot = snapshot
        self._group = group
        self._slots = slots
        self._may_evict = may_evict
        self._former = {each.pod.uid: each.node for each in group.nominations}
        self._former_nodes = set(self._former.values())
        self._removals_left = _MOST_REMOVED + _REMOVED_FOR_EACH * group.needed

    def run(self, nodes: int) -> AwaitedRoom | None:
        ranked, needed = [], max(self._slots.needed, 1)
        for domain in self._slots.domains():
            names = list(self._snapshot.index.names(domain & nodes & self._slots.nodes))
            self.work += len(names)
            if sum(self._slots.most(name, ()) for name in names) < self._slots.needed:
                continue
            slots = sorted(slot for name in names for slot in self._slots_on(name))
            if slots and len(slots) >= self._slots.needed:
                totals = [
                    round(sum(each), 6) for each in islice(zip(*slots[:needed], strict=True), 4)
                ]
                ranked.append((totals, domain & nodes, slots[:needed], slots[needed:]))
        ranked.sort(key=lambda each: each[0])
        for _, domain, best, others in ranked:
            if self._removals_left > 0 and (room := self._try(domain, best, others)):
                return room
        return None

    def lifetime(self, info: PodInfo) -> Lifetime:
        pod = info.pod
        owner = next((each.kind for each in pod.metadata.owner_references if each.controller), "")
        if owner != _STATIC_OWNER and self._may_evict(pod):
            return Lifetime.EVICTABLE
        endless = pod.spec.active_deadline_seconds is None
        return _BY_OWNER.get(owner, Lifetime.FINITE) if endless else Lifetime.FINITE

    def _slots_on(self, node: str) -> Iterator[_Slot]:
        slots, pods = self._slots, self._pods_on(node)
        self.work += len(pods)
        staying = [(info, life) for info in pods if (life := self.lifetime(info))]
        lasting = [(info, life) for info, life in staying if life >= Lifetime.SERVICE]
        most = slots.most(node, [info for info, life in lasting if life is Lifetime.PERMANENT])
        beside_services = slots.most(node, [info for info, _ in lasting]) if lasting else most
        holders = [info for info, _ in staying]
        room = slots.room(node, holders)
        if slots.devices_wanted(node):
            holders = [info for info in holders if uses_devices(self._snapshot, info.pod)]
        for n in range(1, most + 1):
            lacking = min(max(n - room, 0), 1)
            yield _Slot(
                n > beside_services, lacking, len(holders), node not in self._former_nodes, node
            )

    def _try(
        self, domain: int, best: Sequence[_Slot], others: Sequence[_Slot]
    ) -> AwaitedRoom | None:
        """First without the pods that counting asks for, and then without twice as many more."""
        snapshot, awaited = self._snapshot, list[PodInfo]()
        nodes = dict.fromkeys([*(s.node for s in (*best, *others)), *snapshot.index.names(domain)])
        rest = (info for node in nodes for info in self._soonest_first(node))
        with snapshot.transaction():
            going, step = list(self._counted_out(best)), 1
            while True:
                awaited += [snapshot.remove(info.pod).info for info in going]
                snapshot.claims.release_unheld()
                self._removals_left -= len(going) + 1
                if placements := self._group.place(domain, self._former):
                    used = {placement.node for placement in placements}
                    return AwaitedRoom(
                        placements, [i for i in awaited if i.pod.spec.node_name in used]
                    )
                step = max(step, len(awaited) // 8)
                going, step = list(islice(rest, step)), step * 2
                if not going or self._removals_left <= 0:
                    return None

    def _counted_out(self, slots: Sequence[_Slot]) -> Iterator[PodInfo]:
        for node, wanted in Counter(slot.node for slot in slots).items():
            staying, order = set(self._pods_on(node)), self._soonest_first(node)
            going: list[PodInfo] = []
            while order and self._slots.room(node, staying) < wanted:
                staying.remove(order[0])
                going.append(order.pop(0))
            enough = min(wanted, self._slots.room(node, staying))
            for info in reversed(going):
                if self._slots.room(node, [*staying, info]) >= enough:
                    staying.add(info)
                else:
                    yield info

    def _soonest_first(self, node: str) -> list[PodInfo]:
        now = self._group.now
        order = {
            i: (self.lifetime(i), deadline_of(i.pod, now), i.pod.key) for i in self._pods_on(node)
        }
        ending = (info for info, key in order.items() if key[0] is not Lifetime.PERMANENT)
        return sorted(ending, key=order.__getitem__)

    def _pods_on(self, node: str) -> list[PodInfo]:
        return list(self._snapshot.nodes[node].pods.values())
