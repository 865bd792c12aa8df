"""Finding the cheapest set of victims.

The filters are a black box, and evicting more can make a pod fit less. So a set is proposed only
after a trial of exactly that set, and of that set without each one of its members.

Nodes come by their lower bounds, until no bound is below the best cost so far. Each gets a guess
and a greedy answer. Then all sets that would be cheaper than the best are tried, the small ones
first and on all nodes alike. If the work lasts, the result is the optimum.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dra.scheduler.framework.handle import Trial
from dra.scheduler.framework.status import Unanswered
from dra.scheduler.plugins.preemption.candidates import CandidateNodes
from dra.scheduler.plugins.preemption.costs import EvictionCost, EvictionCosts, VictimPods, pods_of
from dra.scheduler.plugins.preemption.node_candidate import NodeCandidate
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

# Work is counted, not timed, so that a decision can be repeated. One unit is about what it takes
# to move a pod in a trial. Each of the two passes may spend this much: about 1,000 trials.
WORK_PER_PASS = 20_000
_FILTER_WORK = 12
_VICTIMS_COUNTED_PER_WORK = 32
_PODS_PRICED_PER_WORK = 16
_UNDECIDED_WORK = WORK_PER_PASS // 4
# The greedy pass ends once so many nodes have an answer.
_MOST_VIABLE_NODES = 100


@dataclass(frozen=True)
class ChosenVictims:
    node: str
    pods: Sequence[PodInfo]
    cost: EvictionCost


class _UndecidedError(Exception):
    """The search for devices ran out of budget in a trial."""


class VictimSearch:
    """Lives for one attempt. After `run`, `best` has the answer."""

    # Adds the gangs that lose more members than they can spare.
    _completed: Callable[[Collection[VictimPods]], Collection[VictimPods]]

    def __init__(
        self, snapshot: Snapshot, trial: Trial, costs: EvictionCosts, sharing: int = 1
    ) -> None:
        """So many searches are `sharing` the work."""
        self._most_work = WORK_PER_PASS // sharing
        self.best: ChosenVictims | None = None
        self.undecided = False
        # The nodes on which evictions would do, if the drivers agree.
        self.unasked = 0
        self._snapshot = snapshot
        self._trial = trial
        self._costs = costs
        self._removed: dict[PodInfo, None] = {}
        self._work = 0

    def run(self, candidates: CandidateNodes, *, monotone: bool) -> None:
        """Unless `monotone`, the pod may fit without some candidates though not without all."""
        self._completed = candidates.completed
        viable, doubtful = self._greedy_pass(candidates)
        self._exact_pass(viable if monotone else viable + doubtful)

    def put_victims_back(self) -> None:
        self._remove_only(())

    def _greedy_pass(
        self, candidates: CandidateNodes
    ) -> tuple[list[NodeCandidate], list[NodeCandidate]]:
        """The nodes on which the pod fits without all candidates that could pay, and the others."""
        viable: list[NodeCandidate] = []
        doubtful: list[NodeCandidate] = []
        while len(viable) < _MOST_VIABLE_NODES:
            # Two trials a node are bounded by the candidates, so only an answer ends this early.
            if self._work > self._most_work and (self.best or self.undecided):
                break
            self._remove_only(())
            if not (candidate := candidates.next(self.best.cost if self.best else None)):
                break
            with suppress(_UndecidedError):
                self._propose(candidate, candidate.guess())
                if not self._could_improve(candidate):
                    continue
                if self._fits(candidate, options := self._affordable(candidate)):
                    self._propose(candidate, self._halve(candidate, [], options))
                    viable.append(candidate)
                else:
                    doubtful.append(candidate)
        return viable, doubtful

    def _halve(
        self, candidate: NodeCandidate, taken: list[VictimPods], options: list[VictimPods]
    ) -> list[VictimPods]:
        """Those of `options` that must join `taken`, which is not enough. Spares the last first.

        That takes a number of trials that grows with the victims, and hardly with the candidates.
        """
        if len(options) <= 1:
            return options
        cheap, costly = options[: len(options) // 2], options[len(options) // 2 :]
        if self._fits(candidate, taken + cheap):
            return self._halve(candidate, taken, cheap)
        costly = self._halve(candidate, taken + cheap, costly)
        if self._fits(candidate, taken + costly):
            return costly
        return self._halve(candidate, taken + costly, cheap) + costly

    def _exact_pass(self, candidates: list[NodeCandidate]) -> None:
        self._work = size = 0
        while candidates:
            size += 1
            candidates = [candidate for candidate in candidates if self._try_all(candidate, size)]

    def _try_all(self, candidate: NodeCandidate, size: int) -> bool:
        """Whether larger sets are worth trying on this node."""
        tried = False
        try:
            for victims in self._cheaper_sets(candidate, [], self._affordable(candidate), size):
                tried = True
                self._propose(candidate, victims)
        except _UndecidedError:
            return False
        return tried

    def _cheaper_sets(
        self,
        candidate: NodeCandidate,
        taken: list[VictimPods],
        options: list[VictimPods],
        more: int,
    ) -> Iterator[list[VictimPods]]:
        for position in range(len(options) - more + 1):
            if self._work > self._most_work or not self._could_improve(candidate):
                return
            self._work += 1
            victims = [*taken, options[position]]
            if not self._would_improve(victims):
                continue
            self._work += len(candidate.victims) // _VICTIMS_COUNTED_PER_WORK
            if not candidate.may_suffice(taken + options[position:]):
                return
            if more == 1:
                yield victims
            else:
                yield from self._cheaper_sets(candidate, victims, options[position + 1 :], more - 1)

    def _propose(self, candidate: NodeCandidate, victims: list[VictimPods]) -> None:
        if not (self._would_improve(victims) and self._fits(candidate, victims)):
            return
        node = candidate.node
        while spare := next((v for v in victims[::-1] if self._can_spare(node, victims, v)), None):
            victims = [victim for victim in victims if victim is not spare]
        if cost := self._cost(victims):
            self.best = ChosenVictims(node, list(pods_of(self._completed(victims))), cost)

    def _cost(self, victims: Collection[VictimPods]) -> EvictionCost | None:
        completed = self._completed(victims)
        if len(completed) == 1:
            return self._costs.price(*completed)
        self._work += sum(map(len, completed)) // _PODS_PRICED_PER_WORK
        return self._costs.of(completed) if completed or not victims else None

    def _can_spare(self, node: str, victims: list[VictimPods], one: VictimPods) -> bool:
        return self._passes_trial(node, [victim for victim in victims if victim is not one])

    def _would_improve(self, victims: Collection[VictimPods]) -> bool:
        cost = self._cost(victims)
        return cost is not None and (self.best is None or cost < self.best.cost)

    def _could_improve(self, candidate: NodeCandidate) -> bool:
        return self.best is None or candidate.lower_bound < self.best.cost

    def _affordable(self, candidate: NodeCandidate) -> list[VictimPods]:
        return [victim for victim in candidate.victims if self._would_improve([victim])]

    def _fits(self, candidate: NodeCandidate, victims: Collection[VictimPods]) -> bool:
        return (
            bool(victims)
            and candidate.may_suffice(victims)
            and self._passes_trial(candidate.node, victims)
        )

    def _remove_only(self, victims: Collection[VictimPods]) -> None:
        wanted = pods_of(self._completed(victims) or victims)
        for info in self._removed:
            if info not in wanted:
                self._trial.add(info.pod)
        for info in wanted:
            if info not in self._removed:
                self._trial.remove(info.pod)
        self._removed = wanted

    def _passes_trial(self, node: str, victims: Collection[VictimPods]) -> bool:
        """Raises _UndecidedError, since neither answer would be safe."""
        self._remove_only(victims)
        self._work += _FILTER_WORK + 2 * len(self._removed)
        bit = self._snapshot.index.bit(node)
        causes = [status.cause for _, status in self._trial.rejections(bit)]
        if Unanswered.UNDECIDED in causes:
            self.undecided = True
            self._work += _UNDECIDED_WORK
            raise _UndecidedError
        if Unanswered.UNASKED in causes:
            self.unasked |= bit
        return not causes
