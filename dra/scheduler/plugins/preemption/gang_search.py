"""Finding the victims without which all that a gang needs would fit.

In each domain the members take turns: one that has no room gets its cheapest victims, as a lone pod
would. Then the victims that later ones have made needless are spared. A set is proposed only after
the gang's own search has placed it without exactly those pods.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from dra.api.pods import Pod
from dra.scheduler.framework import CycleState, Plugin
from dra.scheduler.framework.groups import PendingGroup
from dra.scheduler.plugins.preemption.costs import EvictionCost, EvictionCosts, VictimPods, pods_of
from dra.scheduler.plugins.preemption.holder_index import HolderIndex
from dra.scheduler.plugins.preemption.lower_bounds import LowerBounds
from dra.scheduler.plugins.preemption.node_slots import NodeSlots
from dra.scheduler.plugins.preemption.victims import Victims
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.requests import extended_devices
from dra.scheduler.snapshot.snapshot import RemovedPod, Snapshot

# No further domain is begun after so many members' turns: with an answer, and without one.
TURNS_TO_IMPROVE, TURNS_TO_FIND = 64, 512
# A member looks for victims on so many of the most promising nodes, and only then on all.
_NODES_AT_FIRST = 32
_FEWEST_SHARES = 8
# Sparing victims may place this many members in all, or the whole gang a few times.
_MEMBERS_PLACED_TO_SPARE, _FEWEST_TRIES_TO_SPARE = 2048, 8
_FREE = EvictionCost(0, ())


class GangRoom(NamedTuple):
    placements: Sequence[PodPlacement]
    victims: Sequence[PodInfo] = ()
    cost: EvictionCost = _FREE


@dataclass(frozen=True)
class MemberTurn:
    """In the state of a member for which victims are sought."""

    # Those that are leaving, or go for other members. Budgets count them.
    gone: Collection[PodInfo]
    # So many searches share the work that one lone pod's may take.
    sharing: int


class _OpenNode(NamedTuple):
    # The least that room for one member costs.
    cost: EvictionCost
    name: str
    # The most members that evictions could make room for.
    slots: int


class GangVictimSearch:
    """Lives for one attempt, in a transaction from which the leaving pods are gone."""

    def __init__(
        self,
        preemption: Plugin,
        holders: HolderIndex,
        costs: EvictionCosts,
        leaving: Collection[PodInfo],
        group: PendingGroup,
    ) -> None:
        self._snapshot: Snapshot = preemption.handle.snapshot
        self._preemption = preemption
        self._holders = holders
        self._costs = costs
        self._leaving = leaving
        self._group = group
        self._slots = NodeSlots(self._snapshot, group)
        self._victims = Victims(self._snapshot, costs.policy, self._slots.pods[0])
        self._turns = 0

    def run(self) -> GangRoom | None:
        best = None
        for domain, nodes in self._promising_domains():
            if self._turns >= (TURNS_TO_IMPROVE if best else TURNS_TO_FIND):
                break
            if not (found := self._take_turns(domain, nodes)):
                continue
            room = self._without_needless(domain, *found)
            if room and (best is None or room.cost < best.cost):
                best = room
        return best

    def _promising_domains(self) -> list[tuple[int, list[_OpenNode]]]:
        """Each with its open nodes, the cheapest first."""
        index, needed = self._snapshot.index, self._slots.needed
        least, ranked = dict(self._least_costs()), []
        reachable = index.mask(least)
        for domain in self._slots.domains():
            names = index.names(domain & reachable)
            nodes = sorted(_OpenNode(least[name], name, self._most_on(name)) for name in names)
            slots = list(islice((n.cost for n in nodes for _ in range(n.slots)), max(needed, 0)))
            if len(slots) >= needed:
                ranked.append((slots[::-1], domain, nodes))
        ranked.sort(key=lambda each: each[0])
        return [(domain, nodes) for _, domain, nodes in ranked]

    def _least_costs(self) -> Iterator[tuple[str, EvictionCost]]:
        pod, state = self._slots.pods[0], self._state_like_the_survey()
        free = self._group.decide(pod, state, self._slots.nodes, None, chooses=False).state.feasible
        yield from ((name, _FREE) for name in self._snapshot.index.names(free))
        if full := self._slots.nodes & ~free:
            self._group.decide(pod, state := self._state_like_the_survey(), full, ())
            bounds = LowerBounds(self._snapshot, self._holders, self._costs, state, pod)
            for estimate in filter(None, map(bounds.refined, bounds.of(full))):
                yield estimate.node, estimate.lower_bound

    def _state_like_the_survey(self) -> CycleState:
        """Without the rules by which members may depend on each other."""
        state = CycleState(self._group.now)
        state.skipped_filters = set(self._slots.judgement.state.skipped_filters)
        return state

    def _most_on(self, node: str) -> int:
        if (most := self._slots.most(node, ())) <= 1:
            return most
        there = self._snapshot.nodes[node].pods.values()
        return self._slots.most(node, [info for info in there if not self._victims.of(info)])

    def _take_turns(
        self, domain: int, nodes: Sequence[_OpenNode]
    ) -> tuple[list[VictimPods], dict[str, str]] | None:
        """The victims in the order taken, and each member's node by UID."""
        group, snapshot = self._group, self._snapshot
        gone, chosen, used = list[PodInfo](), dict[str, str](), Counter[str]()
        spare = len(group.pods) - group.needed
        with snapshot.transaction():
            for pod in self._largest_first():
                self._turns += 1
                if not (placement := self._place(pod, domain)):
                    unused = (node.name for node in nodes if used[node.name] < node.slots)
                    first = snapshot.index.mask(islice(unused, _NODES_AT_FIRST))
                    for among in filter(None, (first, domain & ~first)):
                        if placement := self._evict_for(pod, among, gone):
                            break
                if placement:
                    snapshot.assume(placement)
                    chosen[pod.uid] = placement.node
                    used[placement.node] += 1
                    if len(chosen) == group.needed:
                        break
                elif (spare := spare - 1) < 0:
                    return None
        victims = list(dict.fromkeys(map(self._victims.of, gone)))
        return (victims, chosen) if all(victims) else None

    def _largest_first(self) -> list[Pod]:
        def size(pod: Pod) -> tuple[int, int]:
            requests = self._snapshot.pods[pod.uid].requests
            claims = filter(None, map(self._snapshot.claims.current.get, pod.claim_keys()))
            asked = (each for claim in claims for each in claim.spec.devices.requests)
            devices = sum(min(e.count or 1 for _, e in each.alternatives()) for each in asked)
            return devices + extended_devices(requests), requests.get("cpu", 0)

        shapes = sorted(
            (pods for pods, _ in self._group.shapes), key=lambda p: size(p[0]), reverse=True
        )
        return [pod for pods in shapes for pod in pods]

    def _place(self, pod: Pod, nodes: int) -> PodPlacement | None:
        return self._group.decide(pod, CycleState(self._group.now), nodes, None).placement

    def _evict_for(self, pod: Pod, nodes: int, gone: list[PodInfo]) -> PodPlacement | None:
        snapshot, state = self._snapshot, CycleState(self._group.now)
        state.put(MemberTurn([*self._leaving, *gone], max(self._group.needed, _FEWEST_SHARES)))
        if not (room := self._group.decide(pod, state, nodes, [self._preemption]).room):
            return None
        for victim in room.victims:
            gone.append(snapshot.remove(victim).info)
        snapshot.claims.release_unheld()
        return self._place(pod, snapshot.index.bit(room.nominated_node))

    def _without_needless(
        self, domain: int, victims: list[VictimPods], chosen: Mapping[str, str]
    ) -> GangRoom | None:
        """Tries the earliest first, and twice as many at once after each that can be spared."""
        removed: dict[PodInfo, RemovedPod] = {}
        tries = max(_MEMBERS_PLACED_TO_SPARE // self._group.needed, _FEWEST_TRIES_TO_SPARE)

        def place_without(some: Collection[VictimPods]) -> Sequence[PodPlacement]:
            self._remove_only(pods_of(self._victims.completed(some) or some), removed)
            return self._group.place(domain, chosen)

        with self._snapshot.transaction():
            placements = place_without(victims)
            position, step = 0, 1
            while placements and position < len(victims) and (tries := tries - 1) >= 0:
                fewer = victims[:position] + victims[position + step :]
                if found := place_without(fewer):
                    victims, placements, step = fewer, found, step * 2
                else:
                    position, step = position + (step == 1), 1
        if not (placements and victims):
            return GangRoom(placements) if placements else None
        completed = self._victims.completed(victims)
        cost = self._costs.of(completed) if completed else None
        return GangRoom(placements, list(pods_of(completed)), cost) if cost else None

    def _remove_only(self, wanted: Collection[PodInfo], removed: dict[PodInfo, RemovedPod]) -> None:
        for info in [info for info in removed if info not in wanted]:
            self._snapshot.put_back(removed.pop(info))
        for info in wanted:
            if info not in removed:
                removed[info] = self._snapshot.remove(info.pod)
        self._snapshot.claims.release_unheld()
