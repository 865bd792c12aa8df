"""The cheapest pods that between them hold some amount of one thing."""

from collections.abc import Mapping
from itertools import accumulate
from math import inf

from dra.scheduler.plugins.preemption.costs import Costs, Standing, standing
from dra.scheduler.snapshot.nodes import PodInfo

# The priorities of a set of pods, highest first, and the least standing that its first may have.
Estimate = tuple[tuple[int, ...], Standing]

_MOST_ESTIMATES = 8


class PodsByPriority:
    def __init__(self, holds: Mapping[PodInfo, int]) -> None:
        rungs: dict[int, list[PodInfo]] = {}
        for info in sorted(holds, key=holds.__getitem__, reverse=True):
            rungs.setdefault(info.pod.spec.priority, []).append(info)
        self._holds = holds
        # One for each priority, lowest first. On a rung, the largest come first.
        self._rungs = [rungs[priority] for priority in sorted(rungs)]
        self._sums = [0, *accumulate(sum(map(holds.__getitem__, rung)) for rung in self._rungs)]
        self._least: dict[int, Standing] = {}
        self._estimates: dict[int, Estimate | None] = {}
        self._last_violations: tuple[object, int] = None, 0

    def cheapest(self, amount: int) -> list[PodInfo]:
        """Budgets aside. Highest priority first. Empty if all of them hold too little."""
        chosen: list[PodInfo] = []
        if amount <= self._sums[-1]:
            for number in reversed(range(len(self._rungs))):
                for info in self._rungs[number]:
                    if amount <= self._sums[number]:
                        break
                    chosen.append(info)
                    amount -= self._holds[info]
        return chosen

    def estimate(self, amount: int) -> Estimate | None:
        """Of `cheapest`. A few are remembered, since the pods of a workload ask alike."""
        if amount not in self._estimates:
            if len(self._estimates) >= _MOST_ESTIMATES:
                self._estimates.clear()
            priorities = tuple([info.pod.spec.priority for info in self.cheapest(amount)])
            found = (priorities, self._least_standing(priorities[0])) if priorities else None
            self._estimates[amount] = found
        return self._estimates[amount]

    def violations(self, amount: int, costs: Costs, below: float = inf) -> int:
        """The fewest guarded pods that must go for that much, of those below some priority."""
        question = amount, below, costs.spent_budgets
        if self._last_violations[0] != question:
            self._last_violations = question, self._count_violations(amount, costs, below)
        return self._last_violations[1]

    def _count_violations(self, amount: int, costs: Costs, below: float) -> int:
        guarded = []
        for rung in self._rungs:
            for info in rung if rung[0].pod.spec.priority < below else ():
                if costs.guarded(info):
                    guarded.append(self._holds[info])
                elif (amount := amount - self._holds[info]) <= 0:
                    return 0
        freed = accumulate(sorted(guarded, reverse=True), initial=0)
        return sum(total < amount for total in freed)

    def _least_standing(self, priority: int) -> Standing:
        if priority not in self._least:
            rung = next(rung for rung in self._rungs if rung[0].pod.spec.priority == priority)
            self._least[priority] = min(map(standing, rung))
        return self._least[priority]
