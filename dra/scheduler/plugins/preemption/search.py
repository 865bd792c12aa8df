"""Finding the cheapest set of victims.

The filters are a black box, and evicting more can make a pod fit less. So a set is proposed only
after a trial of exactly that set, and of that set without each one of its members.

Nodes come by their floors, lowest first, until no floor is below the best cost so far. Each gets a
guess and a greedy answer. Then all sets that would be cheaper than the best are tried, the small
ones first and on all nodes alike. If the work lasts, the result is the optimum.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dra.scheduler.framework.handle import Trial
from dra.scheduler.framework.status import Unanswered
from dra.scheduler.plugins.preemption.candidates import CandidateNodes
from dra.scheduler.plugins.preemption.costs import Cost, Costs
from dra.scheduler.plugins.preemption.node_candidate import NodeCandidate
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

# Work is counted, not timed, so that a decision can be repeated. One unit is about what it takes
# to move a pod in a trial. Each of the two passes may spend this much.
WORK_PER_PASS = 20_000
_FILTER_WORK = 12
_PODS_COUNTED_PER_WORK = 32
_UNDECIDED_WORK = WORK_PER_PASS // 4
_MOST_VIABLE_NODES = 100


@dataclass(frozen=True)
class Choice:
    node: str
    victims: Sequence[PodInfo]
    cost: Cost


class _UndecidedError(Exception):
    pass


class VictimSearch:
    def __init__(self, snapshot: Snapshot, trial: Trial, costs: Costs) -> None:
        self.best: Choice | None = None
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
        viable, doubtful = self._greedy_pass(candidates)
        self._exact_pass(viable if monotone else viable + doubtful)

    def _greedy_pass(
        self, candidates: CandidateNodes
    ) -> tuple[list[NodeCandidate], list[NodeCandidate]]:
        """The nodes on which the pod fits without all candidates that could pay, and the others."""
        viable: list[NodeCandidate] = []
        doubtful: list[NodeCandidate] = []
        while len(viable) < _MOST_VIABLE_NODES:
            # Two trials a node are bounded by the candidates, so only an answer ends this early.
            if self._work > WORK_PER_PASS and (self.best or self.undecided):
                break
            self._remove_only(())
            if not (lead := candidates.next(self.best.cost if self.best else None)):
                break
            with suppress(_UndecidedError):
                self._propose(lead, lead.guess())
                if not self._could_improve(lead):
                    continue
                if self._fits(lead, pods := self._affordable(lead)):
                    self._propose(lead, self._halve(lead, [], pods))
                    viable.append(lead)
                else:
                    doubtful.append(lead)
        return viable, doubtful

    def _halve(
        self, lead: NodeCandidate, taken: list[PodInfo], pods: list[PodInfo]
    ) -> list[PodInfo]:
        """Those of `pods` that must join `taken`, which is not enough. Spares the last ones first.

        That takes a number of trials that grows with the victims, and hardly with the candidates.
        """
        if len(pods) <= 1:
            return pods
        cheap, dear = pods[: len(pods) // 2], pods[len(pods) // 2 :]
        if self._fits(lead, taken + cheap):
            return self._halve(lead, taken, cheap)
        dear = self._halve(lead, taken + cheap, dear)
        if self._fits(lead, taken + dear):
            return dear
        return self._halve(lead, taken + dear, cheap) + dear

    def _exact_pass(self, leads: list[NodeCandidate]) -> None:
        self._work = size = 0
        while leads:
            size += 1
            leads = [lead for lead in leads if self._try_all(lead, size)]

    def _try_all(self, lead: NodeCandidate, size: int) -> bool:
        """Whether larger sets are worth trying on this node."""
        tried = False
        try:
            for victims in self._cheaper_sets(lead, [], self._affordable(lead), size):
                tried = True
                self._propose(lead, victims)
        except _UndecidedError:
            return False
        return tried

    def _cheaper_sets(
        self, lead: NodeCandidate, taken: list[PodInfo], pods: list[PodInfo], more: int
    ) -> Iterator[list[PodInfo]]:
        for position in range(len(pods) - more + 1):
            if self._work > WORK_PER_PASS or not self._could_improve(lead):
                return
            self._work += 1
            victims = [*taken, pods[position]]
            if not self._would_improve(victims):
                continue
            self._work += len(lead.pods) // _PODS_COUNTED_PER_WORK
            if not lead.may_suffice(taken + pods[position:]):
                return
            if more == 1:
                yield victims
            else:
                yield from self._cheaper_sets(lead, victims, pods[position + 1 :], more - 1)

    def _propose(self, lead: NodeCandidate, victims: list[PodInfo]) -> None:
        if not (self._would_improve(victims) and self._fits(lead, victims)):
            return
        node = lead.node
        while spare := next((v for v in victims[::-1] if self._can_spare(node, victims, v)), None):
            victims = [victim for victim in victims if victim is not spare]
        self.best = Choice(node, victims, self._costs.of(victims))

    def _can_spare(self, node: str, victims: list[PodInfo], one: PodInfo) -> bool:
        return self._passes_trial(node, [victim for victim in victims if victim is not one])

    def _would_improve(self, victims: Collection[PodInfo]) -> bool:
        return self.best is None or self._costs.of(victims) < self.best.cost

    def _could_improve(self, lead: NodeCandidate) -> bool:
        return self.best is None or lead.floor < self.best.cost

    def _affordable(self, lead: NodeCandidate) -> list[PodInfo]:
        return [info for info in lead.pods if self._would_improve([info])]

    def _fits(self, lead: NodeCandidate, victims: Collection[PodInfo]) -> bool:
        return (
            bool(victims) and lead.may_suffice(victims) and self._passes_trial(lead.node, victims)
        )

    def _remove_only(self, victims: Collection[PodInfo]) -> None:
        wanted = dict.fromkeys(victims)
        for info in self._removed:
            if info not in wanted:
                self._trial.add(info.pod)
        for info in wanted:
            if info not in self._removed:
                self._trial.remove(info.pod)
        self._removed = wanted

    def _passes_trial(self, node: str, victims: Collection[PodInfo]) -> bool:
        """Raises _UndecidedError, since neither answer would be safe."""
        self._remove_only(victims)
        self._work += _FILTER_WORK + 2 * len(victims)
        bit = self._snapshot.index.bit(node)
        causes = [status.cause for _, status in self._trial.rejections(bit)]
        if Unanswered.UNDECIDED in causes:
            self.undecided = True
            self._work += _UNDECIDED_WORK
            raise _UndecidedError
        if Unanswered.UNASKED in causes:
            self.unasked |= bit
        return not causes
