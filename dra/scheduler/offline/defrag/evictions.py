"""The sets of pods whose going might let one more pod onto a node, cheapest first.

Only counting is done here: of devices, CPU and the like. It rules out no set that would do.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count
from typing import NamedTuple

from dra.api.pods import Pod
from dra.scheduler.claims.preemption_inputs import DevicesInUse
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, CycleState
from dra.scheduler.framework.status import union
from dra.scheduler.offline.defrag.movable import DEVICES, Unit
from dra.scheduler.snapshot.extended_resources import counted_requests

# By resource: how much has to be freed.
Lack = Mapping[str, int]


class MoveCost(NamedTuple):
    """Fewer moves are better, and then lower priorities."""

    moves: int = 0
    # Highest first.
    priorities: tuple[int, ...] = ()

    @staticmethod
    def of(units: Iterable[Unit]) -> "MoveCost":
        return MoveCost().plus([unit.priority for unit in units for _ in unit.pods])

    def plus(self, priorities: Sequence[int]) -> "MoveCost":
        both = sorted((*self.priorities, *priorities), reverse=True)
        return MoveCost(len(both), (*both,))


class EvictionSet(NamedTuple):
    cost: MoveCost
    node: str
    # Empty if `cost` is only a lower bound for all that follow.
    units: tuple[Unit, ...] = ()


def lack_by_node(profile: Profile, pod: Pod, nodes: int, now: float) -> dict[str, Lack]:
    """For those of `nodes` on which evictions could help. The pod must fit on none of them."""
    snapshot, state = profile.snapshot, CycleState(now)
    decision = profile.decide(pod, state, profile.member_post_filters(), nodes=nodes, chooses=False)
    nodes = union([each for each in decision.rejections if each[1].code is Code.UNSCHEDULABLE])
    devices = state.get(DevicesInUse)
    groups = [(s.nodes, s.releases) for s in devices.shortages(nodes)] if devices and nodes else []
    rest = nodes & ~sum(mask for mask, _ in groups)
    requests, backed = snapshot.pods[pod.uid].requests, snapshot.extended_resources.of(pod)
    found: dict[str, Lack] = {}
    for mask, releases in [(rest, 0), *(group for group in groups if group[1])]:
        for name in snapshot.index.names(mask):
            has, used = snapshot.nodes[name].allocatable, snapshot.nodes[name].requested
            lack = found[name] = {DEVICES: releases} if releases else {}
            for key, amount in counted_requests(requests, has, backed).items():
                if amount and (more := amount + used.get(key, 0) - has.get(key, 0)) > 0:
                    lack[key] = more
    return found


class EvictionSets:
    def __init__(self, units_on: Callable[[str], Iterable[Unit]], tick: Callable[[], None]) -> None:
        """`tick` is called for each small step, and may raise."""
        self._units_on = units_on
        self._tick = tick
        self._bounds: dict[object, tuple[int, MoveCost] | None] = {}

    def least(self, node: str, lack: Lack, priority: int) -> tuple[int, MoveCost] | None:
        """How many units it takes, and what they cost, at the least. None if all are too few."""
        key = node, priority, *lack.items()
        if key not in self._bounds:
            units = [unit for unit in self._units_on(node) if unit.priority <= priority]
            size = max([1, *(_fewest(units, *each) for each in lack.items())])
            self._bounds[key] = (size, _least_cost(units, size)) if size <= len(units) else None
        return self._bounds[key]

    def cheapest_first(
        self, lacks: Mapping[str, Lack], priority: int, is_available: Callable[[Unit], bool]
    ) -> Iterator[EvictionSet]:
        """Among equals, those that move fewer devices come first."""
        heap: list[tuple[MoveCost, int, int, str, int | tuple[Unit, ...]]] = []
        order = count()
        for node, lack in lacks.items():
            if least := self.least(node, lack, priority):
                heap.append((least[1], lack.get(DEVICES, 0), next(order), node, least[0]))
        heapq.heapify(heap)
        while heap:
            cost, devices, position, node, entry = heapq.heappop(heap)
            if not isinstance(entry, int):
                yield EvictionSet(cost, node, entry)
                continue
            yield EvictionSet(cost, node)
            units = [u for u in self._units_on(node) if u.priority <= priority and is_available(u)]
            for chosen in self._enough(units, entry, lacks[node]):
                moved = sum(unit.frees[DEVICES] for unit in chosen)
                heapq.heappush(heap, (MoveCost.of(chosen), moved, -next(order), node, chosen))
            if entry < len(units):
                larger = _least_cost(units, entry + 1)
                heapq.heappush(heap, (larger, devices, position, node, entry + 1))

    def _enough(self, units: Sequence[Unit], size: int, lack: Lack) -> Iterator[tuple[Unit, ...]]:
        self._tick()
        if any(_fewest(units, *each) > min(size, len(units)) for each in lack.items()):
            return
        if not size:
            yield ()
            return
        for position, unit in enumerate(units[: max(len(units) - size + 1, 0)]):
            left = {key: n - unit.frees[key] for key, n in lack.items() if n > unit.frees[key]}
            for rest in self._enough(units[position + 1 :], size - 1, left):
                yield unit, *rest


def _fewest(units: Sequence[Unit], resource: str, amount: int) -> int:
    """More than there are, if all of them free too little."""
    totals = accumulate(sorted([unit.frees[resource] for unit in units], reverse=True))
    return next((n for n, total in enumerate(totals, 1) if total >= amount), len(units) + 1)


def _least_cost(units: Sequence[Unit], size: int) -> MoveCost:
    moves = sum(sorted([len(unit.pods) for unit in units])[:size])
    return MoveCost().plus(sorted([u.priority for u in units for _ in u.pods])[:moves])
