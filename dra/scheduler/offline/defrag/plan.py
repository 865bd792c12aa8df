"""`defragment`: a snapshot in, moves out. It does no I/O, and leaves the snapshot as it was.

Waiting pods and gangs get their moves one after another, in queue order. Then one search for all
of them together tries to do better. Whatever is returned has been planned once more, in the order
in which a cluster would see it: all evictions, then the waiting pods, then the replacements.
"""

import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from dra.api.planned_moves import MOVES_ANNOTATION, Move, Start
from dra.api.pods import Pod
from dra.scheduler.cycle.gangs.shapes import alike_members
from dra.scheduler.framework import CycleState
from dra.scheduler.offline.defrag.evictions import MoveCost
from dra.scheduler.offline.defrag.movable import (
    Guarantees,
    MovablePods,
    MoveLimits,
    delete_pod,
    replace_pod,
)
from dra.scheduler.offline.defrag.search import Arrangement, MoveSearch
from dra.scheduler.offline.defrag.supply import Supply
from dra.scheduler.offline.groups import needed_members, placements_for
from dra.scheduler.offline.planner import Planner, negotiating_drivers, pending_pods
from dra.scheduler.plugins.preemption.costs import pods_of
from dra.scheduler.snapshot.placement import Nomination, PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot

# In cycles: to find the first moves for one pod or gang.
_CYCLES, _CYCLES_PER_MEMBER = 5_000, 100
# To find better ones: shared among the waiting pods, and then for all of them together.
_PATIENCE, _JOINT_CYCLES = 500, 5_000


@dataclass
class MovePlan:
    moves: list[Move] = field(default_factory=list)
    # The pods that start after the moves, and those that fit as things are.
    starts: list[Start] = field(default_factory=list)
    fit_now: list[Start] = field(default_factory=list)
    # The rest: no moves help them, or the search has ended before it could tell.
    waiting: list[Pod] = field(default_factory=list)
    undecided: list[Pod] = field(default_factory=list)
    # Whether the search has shown that `starts` takes no fewer moves.
    is_fewest: bool = True


def defragment(
    planner: Planner,
    now: float,
    pods: Collection[Pod] | None = None,
    limits: MoveLimits | None = None,
    seconds: float = 30.0,
    clock: Callable[[], float] = time.monotonic,
) -> MovePlan:
    """For these pending pods and their gangs; by default, for all."""
    deadline = clock() + seconds
    with planner.snapshot.transaction():
        return _Defragmenter(planner, now, limits or MoveLimits(), lambda: clock() > deadline).run(
            pods
        )


def obstacle(planner: Planner, plan: MovePlan, now: float, limits: MoveLimits) -> str:
    """Why a plan from an earlier snapshot does not hold for this one. Empty if it does."""
    snapshot = planner.snapshot
    for pod, _ in (*plan.moves, *plan.starts):
        info = snapshot.pods.get(pod.uid)
        if not info or info.leaving or info.pod.spec.node_name != pod.spec.node_name:
            return f"pod {pod.key} has gone, or has been placed"
    with snapshot.transaction():
        _let_leavers_go(snapshot)
        movable, moved = MovablePods(snapshot, limits, ()), {move.pod.uid for move in plan.moves}
        sources = {move.pod.spec.node_name for move in plan.moves} & snapshot.nodes.keys()
        units = {unit.pods: None for node in sorted(sources) for unit in movable.on(node)}
        victims = tuple(each for each in units if each[0].pod.uid in moved)
        if {info.pod.uid for info in pods_of(victims)} != moved or not movable.allow(victims):
            return "the pods may no longer all be moved"
        starting = [snapshot.pods[start.pod.uid].pod for start in plan.starts]
        if gated := next((pod for pod in starting if planner.profile_of(pod).gate(pod)), None):
            return f"pod {gated.key} cannot be tried now"
        nodes = {pod.uid: node for pod, node in (*plan.starts, *plan.moves)}
        # In a snapshot a replacement has its pod's UID, so the plan's own marks would misread it.
        for name in {*nodes.values(), *sources} & snapshot.nodes.keys():
            node = snapshot.nodes[name].node
            unmarked = node.metadata.annotations | {MOVES_ANNOTATION: ""}
            snapshot.put(node.replace(metadata=node.metadata.replace(annotations=unmarked)))
        fits = _carry_out(planner, Arrangement(victims, nodes), now)
        return "" if fits else "the pods no longer fit where they were to go"


class _Defragmenter:
    def __init__(
        self, planner: Planner, now: float, limits: MoveLimits, is_late: Callable[[], bool]
    ) -> None:
        self._planner = planner
        self._snapshot = planner.snapshot
        self._now = now
        self._limits = limits
        self._is_late = is_late
        # By UID: the pods about which a search has ended too soon to tell.
        self._undecided: set[str] = set()

    def run(self, asked: Collection[Pod] | None) -> MovePlan:
        snapshot = self._snapshot
        pending = self._planner.in_queue_order(pending_pods(snapshot))
        gangs = {snapshot.gangs.of(pod) for pod in asked or ()} - {None}
        uids = {pod.uid for pod in (pending if asked is None else asked)}
        wanted = [pod for pod in pending if pod.uid in uids or snapshot.gangs.of(pod) in gangs]
        _let_leavers_go(snapshot)
        # The scheduler will place these by itself, and as it sees fit.
        for group in self._groups(pending):
            for placement in self._place(group):
                snapshot.assume(placement)
        plan = MovePlan(fit_now=[Start(p, node) for p in wanted if (node := self._node_of(p))])
        waiting = [pod for pod in wanted if not self._node_of(pod)]
        found, plan.is_fewest = Arrangement(), True
        if goals := list(filter(self._can_be_planned, waiting)):
            movable = MovablePods(snapshot, self._limits, {pod.uid for pod in pending})
            profile_of = self._planner.profile_of
            self._search = MoveSearch(snapshot, profile_of, movable, self._now, self._is_late)
            self._supply = Supply(snapshot)
            found, plan.is_fewest = self._best(goals)
        moved = {info.pod.uid: info.pod for info in pods_of(found.victims)}
        plan.moves = [Move(moved[uid], node) for uid, node in found.nodes.items() if uid in moved]
        waiting_by_uid = {pod.uid: pod for pod in waiting}
        starts = ((waiting_by_uid.pop(uid, None), node) for uid, node in found.nodes.items())
        plan.starts = [Start(pod, node) for pod, node in starts if pod]
        for pod in waiting_by_uid.values():
            (plan.undecided if pod.uid in self._undecided else plan.waiting).append(pod)
        return plan

    def _best(self, goals: Sequence[Pod]) -> tuple[Arrangement, bool]:
        steps, unplaced, is_fewest = self._one_after_another(goals)
        while not self._holds(found := _joined(steps)):
            self._undecided.update(steps.pop().nodes)
            is_fewest = False
        by_uid = {pod.uid: pod for pod in goals}
        started = [by_uid[uid] for uid in found.nodes if uid in by_uid]
        # Room that was made for one pod in the cheapest way may be what another one needed.
        for group in unplaced if started else ():
            both = [*started, *group]
            if self._is_late() or self._supply.is_too_small_for(both):
                continue
            better, is_proven = self._together(both, None)
            if not better:
                break
            found, started, is_fewest = better, both, is_proven
        if not is_fewest:
            better, is_fewest = self._together(started, found)
            found = better or found
        return found, is_fewest

    def _together(
        self, pods: Sequence[Pod], known: Arrangement | None
    ) -> tuple[Arrangement | None, bool]:
        to_beat = known.cost if known else None
        return self._find(pods, Arrangement(), _JOINT_CYCLES, _JOINT_CYCLES, to_beat)

    def _find(
        self,
        pods: Sequence[Pod],
        earlier: Arrangement,
        cycles: int,
        patience: int,
        to_beat: MoveCost | None = None,
    ) -> tuple[Arrangement | None, bool]:
        with self._snapshot.transaction():
            _end_nominations(self._snapshot, (pod.uid for pod in pods))
            found, is_proven = self._search.run(pods, earlier, cycles, patience, to_beat)
        best = next(filter(self._holds, found), None)
        return best, is_proven and (not found or best is found[0])

    def _one_after_another(
        self, goals: Sequence[Pod]
    ) -> tuple[list[Arrangement], list[list[Pod]], bool]:
        """Each group's moves, the groups that got none, and whether there can be no fewer."""
        steps: list[Arrangement] = []
        unplaced: list[list[Pod]] = []
        earlier, is_fewest = Arrangement(), True
        alike = alike_members(self._snapshot, goals)
        shapes = {pod.uid: number for number, pods in enumerate(alike) for pod in pods}
        # Whether it is certain that no moves help such a group.
        refused: dict[Hashable, bool] = {}
        with self._snapshot.transaction():
            for group in self._groups(goals):
                if any(pod.uid not in shapes for pod in group):
                    continue
                pods = needed_members(self._planner.profile_of(group[0]), group)
                key = self._likeness(pods[0]), *(shapes[pod.uid] for pod in pods)
                if key not in refused:
                    step, is_proven = self._step(
                        group, pods, earlier, _PATIENCE * len(pods) // len(goals)
                    )
                    if step:
                        _carry_out(self._planner, step, self._now)
                        is_fewest = is_proven and not steps
                        steps.append(step)
                        earlier = earlier.plus(step)
                        continue
                    refused[key] = is_proven
                    unplaced.append(pods)
                if not refused[key]:
                    self._undecided.update(pod.uid for pod in group)
        return steps, unplaced, is_fewest

    def _step(
        self, group: Sequence[Pod], pods: Sequence[Pod], earlier: Arrangement, patience: int
    ) -> tuple[Arrangement | None, bool]:
        if self._is_late():
            return None, False
        if earlier.victims and (placements := self._place(group)):
            step = Arrangement(nodes={each.pod.uid: each.node for each in placements})
            if self._holds(step):
                return step, True
        if self._supply.is_too_small_for(pods):
            return None, True
        return self._find(pods, earlier, _CYCLES + _CYCLES_PER_MEMBER * len(pods), patience)

    def _groups(self, pods: Sequence[Pod]) -> Iterator[list[Pod]]:
        """Each is found once those before it are placed, so a gang's spare members follow it."""
        tried: set[str] = set()
        for pod in pods:
            profile = self._planner.profile_of(pod)
            if pod.uid in tried or self._node_of(pod) or profile.gate(pod):
                continue
            yield (group := profile.group_of(pod))
            if not any(map(self._node_of, group)):
                tried.update(each.uid for each in group)
            elif not self._node_of(pod):
                yield [pod]

    def _place(self, group: Sequence[Pod]) -> list[PodPlacement]:
        return placements_for(self._planner.profile_of(group[0]), group, self._now)

    def _holds(self, arrangement: Arrangement) -> bool:
        with self._snapshot.transaction():
            return _carry_out(self._planner, arrangement, self._now)

    def _can_be_planned(self, pod: Pod) -> bool:
        """Nobody is moved on the chance that a driver will agree."""
        return self._limits.follows_plans(pod) and not negotiating_drivers(self._snapshot, pod)

    def _likeness(self, pod: Pod) -> Hashable:
        """What the search reads of a pod, besides what makes members of a gang alike."""
        spec, gang = pod.spec, self._snapshot.gangs.of(pod)
        if spec.topology_spread_constraints or any(
            volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes
        ):
            return pod.uid
        return gang, spec.priority, spec.scheduler_name, pod.namespace, *sorted(pod.labels.items())

    def _node_of(self, pod: Pod) -> str:
        return self._snapshot.pods[pod.uid].pod.spec.node_name


def _joined(steps: Sequence[Arrangement]) -> Arrangement:
    whole = Arrangement()
    for step in steps:
        whole = whole.plus(step)
    return whole


def _carry_out(planner: Planner, arrangement: Arrangement, now: float) -> bool:
    """On the snapshot. False if some pod does not fit on its node, or a guarantee is broken."""
    snapshot, guarantees = planner.snapshot, Guarantees(planner.snapshot)
    moved = {info.pod.uid: info.pod for info in pods_of(arrangement.victims)}
    _end_nominations(snapshot, arrangement.nodes)
    for pod in moved.values():
        replace_pod(snapshot, pod)
    for uid in sorted(arrangement.nodes, key=moved.__contains__):
        pod, node = snapshot.pods[uid].pod, snapshot.index.bit(arrangement.nodes[uid])
        profile = planner.profile_of(pod)
        if profile.pre_enqueue(pod):
            return False
        if not (placement := profile.decide(pod, CycleState(now), (), nodes=node).placement):
            return False
        snapshot.assume(placement)
    return guarantees.are_kept()


def _let_leavers_go(snapshot: Snapshot) -> None:
    for pod in [info.pod for info in snapshot.pods.values() if info.leaving]:
        delete_pod(snapshot, pod)
    snapshot.claims.release_unheld()


def _end_nominations(snapshot: Snapshot, uids: Iterable[str]) -> None:
    """The plan takes the place of the room that is kept for its pods. Others keep theirs."""
    for info in filter(None, map(snapshot.nominees.get, uids)):
        snapshot.nominate(Nomination(info.pod, ""))
