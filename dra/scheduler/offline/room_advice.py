"""What would let a pod start: moves, or more nodes. Each answer has been checked by a plan."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from dra.api.planned_moves import Move
from dra.api.pods import Pod
from dra.scheduler.framework import CycleState
from dra.scheduler.offline.added_nodes import add_nodes
from dra.scheduler.offline.defrag.evictions import lack_by_node
from dra.scheduler.offline.defrag.movable import MoveLimits
from dra.scheduler.offline.defrag.plan import defragment
from dra.scheduler.offline.groups import needed_members, placements_for
from dra.scheduler.offline.planner import Planner, Verdict, pending_pods

# For each of the two searches. `dra defrag` tries for longer.
_SECONDS = 5.0


class AddNodes(NamedTuple):
    like: str
    number: int


@dataclass
class RoomAdvice:
    moves: list[Move] = field(default_factory=list)
    add_nodes: AddNodes | None = None


def room_advice(
    planner: Planner,
    pod: Pod,
    now: float,
    limits: MoveLimits | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> RoomAdvice:
    """For a pending pod that does not fit. The snapshot is left as it was."""
    profile = planner.profile_of(pod)
    if profile.gate(pod):
        return RoomAdvice()
    plan = defragment(planner, now, [pod], limits, _SECONDS, clock)
    moves = plan.moves if any(start.pod.uid == pod.uid for start in plan.starts) else []
    deadline = clock() + _SECONDS
    return RoomAdvice(moves, _NodeAdvice(planner, pod, now, lambda: clock() > deadline).find())


class _NodeAdvice:
    def __init__(self, planner: Planner, pod: Pod, now: float, is_late: Callable[[], bool]) -> None:
        self._planner = planner
        self._snapshot = planner.snapshot
        self._profile = planner.profile_of(pod)
        self._pod = pod
        self._now = now
        self._is_late = is_late

    def find(self) -> AddNodes | None:
        """Pods that are ahead in the queue take new nodes first, so the count is for them too."""
        queue = self._planner.in_queue_order(pending_pods(self._snapshot))
        group = self._profile.group_of(self._pod)
        own = {pod.uid for pod in group}
        pending = queue[: 1 + max(n for n, pod in enumerate(queue) if pod.uid in own)]
        size = len(needed_members(self._profile, group))
        best: AddNodes | None = None
        with self._snapshot.transaction():
            gang = self._snapshot.gangs.of(self._pod)
            others = (p for p in pending if p.uid not in own)
            self._planner.plan(
                self._now, [p for p in others if not gang or p.uid not in gang.waiting]
            )
            for like in self._unlike_nodes(group):
                most = best.number - 1 if best else size
                if number := self._fewest(partial(self._group_fits, group, like), most):
                    best = AddNodes(like, number)
                if self._is_late() or (best and best.number == 1):
                    break
        if best is None:
            return None
        most = len(pending)
        number = self._fewest(partial(self._is_planned, pending, best.like), most, best.number)
        return AddNodes(best.like, number) if number else None

    def _unlike_nodes(self, group: Sequence[Pod]) -> Iterator[str]:
        """One of each make. For a gang, from the domain that has most room already."""
        snapshot, index, pod = self._snapshot, self._snapshot.index, group[0]
        decision = self._profile.decide(pod, CycleState(self._now), (), chooses=False)
        feasible = set(index.names(decision.state.feasible))
        suitable = {
            *feasible,
            *lack_by_node(self._profile, pod, ~decision.state.feasible, self._now),
        }
        label = gang.spec.within if (gang := snapshot.gangs.of(pod)) else ""
        room = Counter(index.labels(name).get(label) for name in feasible)

        def rank(name: str) -> tuple[bool, int, str]:
            return name not in suitable, -room[index.labels(name).get(label)], name

        seen: set[Hashable] = set()
        for name in sorted(snapshot.nodes, key=rank):
            node = snapshot.nodes[name]
            sizes = (len(each.devices) for each in snapshot.devices.node_devices(name))
            taints = (taint.key for taint in node.node.spec.taints)
            make = name in suitable, *node.allocatable.items(), *sizes, *taints
            if make not in seen:
                seen.add(make)
                yield name

    def _fewest(self, suffices: Callable[[int], bool], most: int, least: int = 1) -> int:
        """0 if `most` are too few. Once it is late, any number that suffices will do."""
        low, high = least - 1, min(least, most)
        while high > low and not suffices(high):
            low, high = high, most if self._is_late() else min(2 * high, most)
        if high <= low:
            return 0
        while high - low > 1 and not self._is_late():
            middle = (low + high) // 2
            low, high = (low, middle) if suffices(middle) else (middle, high)
        return high

    def _group_fits(self, group: Sequence[Pod], like: str, number: int) -> bool:
        with self._snapshot.transaction():
            add_nodes(self._snapshot, like, number)
            return bool(placements_for(self._profile, group, self._now))

    def _is_planned(self, pending: Sequence[Pod], like: str, number: int) -> bool:
        with self._snapshot.transaction():
            add_nodes(self._snapshot, like, number)
            outcomes = self._planner.plan(self._now, pending)
        return any(o.pod.uid == self._pod.uid and o.verdict is Verdict.FITS for o in outcomes)
