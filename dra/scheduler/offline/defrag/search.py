"""The cheapest moves after which some pods all start: a depth-first branch and bound.

Each pod in turn goes to a node as it is, or to one from which pods are evicted. Their replacements
are placed next in the same way, so chains and swaps are found too. Every step is a real cycle in
a transaction. The first round tries one place for each pod, and evicts nobody for a replacement.
Each further round allows more of both, until one has left nothing out or the budget is spent.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from dra.api.pods import Pod
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.gangs.shapes import alike_members
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import CycleState
from dra.scheduler.framework.signatures import spec_fields
from dra.scheduler.offline.defrag.evictions import EvictionSets, MoveCost, lack_by_node
from dra.scheduler.offline.defrag.movable import Guarantees, MovablePods, Unit, replace_pod
from dra.scheduler.plugins.preemption.costs import VictimPods
from dra.scheduler.snapshot.snapshot import Snapshot

# So many steps of counting take as long as a cycle.
_TICKS_PER_CYCLE = 50


@dataclass(frozen=True)
class Arrangement:
    victims: tuple[VictimPods, ...] = ()
    # By UID, in the order of placing: the nodes of the waiting pods and of the replacements.
    nodes: dict[str, str] = field(default_factory=dict)
    cost: MoveCost = field(default_factory=MoveCost)

    def plus(self, other: "Arrangement") -> "Arrangement":
        cost = self.cost.plus(other.cost.priorities)
        return Arrangement(self.victims + other.victims, self.nodes | other.nodes, cost)


@dataclass(frozen=True)
class _Task:
    pod: Pod
    # Of the waiting pod that this is, or that it makes room for. No higher one is moved.
    priority: int
    # That pod's place among those that wait.
    position: int
    is_replacement: bool = False
    nodes: int = -1
    avoided: int = 0


@dataclass(frozen=True)
class _Branch:
    done: Arrangement
    tasks: tuple[_Task, ...]
    # How many pods have been evicted for replacements since the last waiting pod was placed.
    chained: int = 0


class _BudgetSpent(Exception):
    pass


class MoveSearch:
    """It leaves the snapshot as it was."""

    def __init__(
        self,
        snapshot: Snapshot,
        profile_of: Callable[[Pod], Profile],
        movable: MovablePods,
        now: float,
        is_late: Callable[[], bool],
    ) -> None:
        self._snapshot = snapshot
        self._profile_of = profile_of
        self._movable = movable
        self._sets = EvictionSets(movable.on, self._tick)
        # The shapes of the pods that have found no place, and the sets without such pods.
        self._homeless: set[Hashable] = set()
        self._easy_sets = self._sets
        self._shapes: dict[str, Hashable] = {}
        self._now = now
        self._is_late = is_late

    def run(
        self,
        pods: Sequence[Pod],
        earlier: Arrangement,
        cycles: int,
        patience: int,
        to_beat: MoveCost | None = None,
    ) -> tuple[list[Arrangement], bool]:
        """What was found, best first, and whether nothing better exists.

        `earlier` has been carried out on the snapshot. The search ends after `cycles`, or after
        `patience` of them have brought nothing better.
        """
        self._earlier, self._best, self._patience = earlier, to_beat, patience
        self._ticks_left = cycles * _TICKS_PER_CYCLE
        self._found: list[Arrangement] = []
        self._guarantees = Guarantees(self._snapshot)
        self._entered: Counter[int] = Counter()
        self._alike = {
            pod.uid: (number, pod.spec.priority, self._snapshot.gangs.of(pod) or pod.uid)
            for number, alike in enumerate(alike_members(self._snapshot, pods))
            for pod in alike
        }
        tasks = tuple(_Task(pod, pod.spec.priority, n) for n, pod in enumerate(pods))
        self._round, self._left_out = -1, True
        with suppress(_BudgetSpent):
            while self._left_out:
                self._round, self._left_out = self._round + 1, False
                self._seen: set[Hashable] = set()
                self._descend(_Branch(Arrangement(), tasks))
            return self._found, True
        return self._found, False

    def _descend(self, root: _Branch) -> None:
        """Each generator holds a transaction open. A large gang is too deep for recursion."""
        stack = [self._branches(root)]
        try:
            while stack:
                if (branch := next(stack[-1], None)) is None:
                    stack.pop()
                elif branch.tasks:
                    stack.append(self._branches(branch))
                elif self._guarantees.are_kept():
                    self._found.insert(0, branch.done)
                    self._best = branch.done.cost
                    self._ticks_left = self._patience * _TICKS_PER_CYCLE
        finally:
            for each in reversed(stack):
                each.close()

    def _branches(self, branch: _Branch) -> Generator[_Branch, None, None]:
        task, tries = branch.tasks[0], 0
        if not task.is_replacement:
            self._entered[task.position] += 1
            if label := self._label_to_choose(task):
                yield from self._in_each_domain(branch, label)
                return
        with closing(self._placements(branch)) as placements:
            for child in placements:
                if tries >= 2**self._round:
                    self._left_out = True
                    return
                entered = self._entered[task.position + 1]
                if self._is_new(child):
                    yield child
                # Evictions whose own replacements found no place say nothing of the other ways.
                evicts = len(child.done.victims) > len(branch.done.victims)
                tries += not evicts or self._entered[task.position + 1] > entered

    def _placements(self, branch: _Branch) -> Generator[_Branch, None, None]:
        """The snapshot is as each says for as long as it is the last one yielded."""
        task, snapshot = branch.tasks[0], self._snapshot
        untried, refused = task.nodes & snapshot.index.all, None
        while untried and self._is_better(branch.done.cost):
            decision = self._decide(task, untried)
            untried &= decision.state.feasible
            refused = task.nodes & ~untried if refused is None else refused
            if not decision.placement:
                break
            untried &= ~snapshot.index.bit(decision.node)
            with snapshot.transaction():
                snapshot.assume(decision.placement)
                yield self._after(branch, decision.node, (), ())
        if refused is None or not refused & snapshot.index.all:
            return
        if task.is_replacement and branch.chained >= self._round:
            if refused == task.nodes and not self._round:
                self._note_homeless(task.pod)
            self._left_out |= self._best is None or branch.done.cost.moves < self._best.moves
            return
        yield from self._after_evictions(branch, refused)

    def _after_evictions(self, branch: _Branch, nodes: int) -> Iterator[_Branch]:
        task, snapshot = branch.tasks[0], self._snapshot
        if self._best and branch.done.cost.moves >= self._best.moves:
            return
        victims = (*self._earlier.victims, *branch.done.victims)
        gone = {victim[0] for victim in victims}
        self._tick(_TICKS_PER_CYCLE + nodes.bit_count() // 2)
        lacks = lack_by_node(self._profile_of(task.pod), task.pod, nodes, self._now)
        # By node. More evictions than one of these are never needed for this pod's sake.
        sufficient: dict[str, list[set[VictimPods]]] = defaultdict(list)
        for cost, node, units in self._sets_to_try().cheapest_first(
            lacks, task.priority, lambda unit: unit.pods[0] not in gone and self._may_try(unit)
        ):
            if not self._is_better(branch.done.cost.plus(cost.priorities)):
                return
            if task.is_replacement and branch.chained + cost.moves > self._round:
                self._left_out = True
                return
            chosen = [unit.pods for unit in units]
            if not units or any(each.issubset(chosen) for each in sufficient[node]):
                continue
            if not (all(map(self._may_try, units)) and self._movable.allow([*victims, *chosen])):
                continue
            with snapshot.transaction():
                self._tick(cost.moves * _TICKS_PER_CYCLE // 2)
                evicted = [info.pod for victim in chosen for info in victim]
                replacements = [replace_pod(snapshot, pod) for pod in evicted]
                if placement := self._decide(task, snapshot.index.bit(node)).placement:
                    sufficient[node].append({*chosen})
                    snapshot.assume(placement)
                    yield self._after(branch, node, units, replacements)

    def _after(
        self, branch: _Branch, node: str, units: Sequence[Unit], replacements: Sequence[Pod]
    ) -> _Branch:
        task = branch.tasks[0]
        victims = tuple(unit.pods for unit in units)
        step = Arrangement(victims, {task.pod.uid: node}, MoveCost.of(units))
        # The rest of a gang will want the room in its domain.
        avoided = task.avoided if task.nodes == -1 else task.nodes
        more = (_Task(p, task.priority, task.position, True, -1, avoided) for p in replacements)
        chained = branch.chained + len(replacements) if task.is_replacement else 0
        return _Branch(branch.done.plus(step), (*more, *branch.tasks[1:]), chained)

    def _label_to_choose(self, task: _Task) -> str:
        gang = self._snapshot.gangs.of(task.pod)
        return gang.spec.within if gang and task.nodes == -1 and not any(gang.anchors()) else ""

    def _in_each_domain(self, branch: _Branch, label: str) -> Iterator[_Branch]:
        """First those in which a node for each member takes the fewest moves."""
        task, index, gangs = branch.tasks[0], self._snapshot.index, self._snapshot.gangs
        gang = gangs.of(task.pod)
        size = sum(gangs.of(each.pod) is gang for each in branch.tasks)
        feasible = self._decide(task, index.all).state.feasible
        lacks = lack_by_node(self._profile_of(task.pod), task.pod, ~feasible, self._now)
        domains: dict[str, list[str]] = defaultdict(list)
        for node in (*index.names(feasible), *lacks):
            domains[index.labels(node)[label]].append(node)

        def moves_for(node: str) -> int | None:
            if node not in lacks:
                return 0
            if least := self._easy_sets.least(node, lacks[node], task.priority):
                return least[1].moves
            least = self._sets_to_try().least(node, lacks[node], task.priority)
            return least[1].moves + 1 if least else None

        def estimate(value: str) -> tuple[int, int, str]:
            moves = sorted(n for n in map(moves_for, domains[value]) if n is not None)
            return max(size - len(moves), 0), sum(moves[:size]), value

        heap = sorted(map(estimate, domains))
        while heap:
            known = heapq.heappop(heap)
            nodes_short, _, value = fresh = estimate(known[2])
            if fresh > known:  # Some pods have turned out to have no place.
                heapq.heappush(heap, fresh)
            elif nodes_short and not self._round:
                self._left_out = True
                return
            else:
                nodes = index.by_label(label)[value]
                own = (
                    replace(t, nodes=nodes) if gangs.of(t.pod) is gang else t for t in branch.tasks
                )
                yield replace(branch, tasks=(*own,))

    def _decide(self, task: _Task, nodes: int) -> Decision:
        self._tick(_TICKS_PER_CYCLE)
        profile = self._profile_of(task.pod)
        return profile.decide(task.pod, CycleState(self._now), (), task.avoided, nodes)

    def _is_better(self, cost: MoveCost) -> bool:
        return self._best is None or cost < self._best

    def _is_new(self, branch: _Branch) -> bool:
        """Alike members that have only changed places make no new arrangement."""
        places = Counter((self._alike.get(u, u), node) for u, node in branch.done.nodes.items())
        key = frozenset(places.items()), frozenset(task.pod.uid for task in branch.tasks)
        known = key in self._seen
        self._seen.add(key)
        return not known

    def _sets_to_try(self) -> EvictionSets:
        if self._round or not self._homeless:
            return self._sets
        self._left_out = True
        return self._easy_sets

    def _note_homeless(self, pod: Pod) -> None:
        if (shape := self._shape(pod)) not in self._homeless:
            self._homeless.add(shape)
            self._easy_sets = EvictionSets(self._easy_units, self._tick)

    def _easy_units(self, node: str) -> Iterator[Unit]:
        units = self._movable.on(node)
        return (unit for unit in units if self._shape(unit.pods[0].pod) not in self._homeless)

    def _may_try(self, unit: Unit) -> bool:
        """The first round moves no pod like one that has found no place."""
        if self._round or not self._homeless or self._shape(unit.pods[0].pod) not in self._homeless:
            return True
        self._left_out = True
        return False

    def _shape(self, pod: Pod) -> Hashable:
        if pod.uid not in self._shapes:
            self._shapes[pod.uid] = self._find_shape(pod)
        return self._shapes[pod.uid]

    def _find_shape(self, pod: Pod) -> Hashable:
        claims = claims_of(self._snapshot, pod)
        return (
            self._snapshot.gangs.of(pod),
            frozenset(self._snapshot.pods[pod.uid].requests.items()),
            spec_fields(pod, "node_selector", "affinity", "tolerations"),
            *(v.persistent_volume_claim for v in pod.spec.volumes if v.persistent_volume_claim),
            *(claim.spec.model_dump_json(exclude_defaults=True) for claim in claims),
        )

    def _tick(self, ticks: int = 1) -> None:
        self._ticks_left -= ticks
        if self._ticks_left < 0 or self._is_late():
            raise _BudgetSpent
