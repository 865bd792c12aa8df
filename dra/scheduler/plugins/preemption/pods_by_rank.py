"""The cheapest pods that between them hold some amount of one thing."""

from collections.abc import Container, Iterator, Mapping
from itertools import accumulate
from math import inf

from cachetools import FIFOCache

from dra.scheduler.framework.eviction import EvictionPolicy
from dra.scheduler.plugins.preemption.costs import EvictionCosts, TieBreak, tie_break
from dra.scheduler.snapshot.nodes import PodInfo

# The ranks of a set of pods, highest first, and the lowest tie-break that its first may have.
RankEstimate = tuple[tuple[int, ...], TieBreak]

# The pods of a workload ask alike, so a few answers serve most attempts.
_REMEMBERED_ANSWERS = 8


class PodsByRank:
    """Pods with the amount that each holds, grouped by the eviction policy's rank."""

    def __init__(self, policy: EvictionPolicy, amounts: Mapping[PodInfo, int]) -> None:
        groups: dict[int, list[PodInfo]] = {}
        for info in sorted(amounts, key=amounts.__getitem__, reverse=True):
            groups.setdefault(policy.rank(info.pod), []).append(info)
        self._policy = policy
        self._amounts = amounts
        # Lowest rank first. In each group, the largest come first.
        self._groups = dict(sorted(groups.items()))
        totals = [sum(map(amounts.__getitem__, pods)) for pods in self._groups.values()]
        self._total = sum(totals)
        self._held_below = dict(zip(self._groups, accumulate(totals, initial=0), strict=False))
        self._estimates: FIFOCache[int, RankEstimate | None] = FIFOCache(_REMEMBERED_ANSWERS)
        self._violations: FIFOCache[object, int] = FIFOCache(_REMEMBERED_ANSWERS)

    def __iter__(self) -> Iterator[PodInfo]:
        return iter(self._amounts)

    def without(self, pods: Container[PodInfo]) -> "PodsByRank":
        return PodsByRank(self._policy, {i: n for i, n in self._amounts.items() if i not in pods})

    def cheapest(self, amount: int) -> list[PodInfo]:
        """Budgets aside. Highest rank first. Empty if all of them hold too little."""
        chosen: list[PodInfo] = []
        if amount <= self._total:
            for rank, pods in reversed(self._groups.items()):
                for info in pods:
                    if amount <= self._held_below[rank]:
                        break
                    chosen.append(info)
                    amount -= self._amounts[info]
        return chosen

    def estimate(self, amount: int) -> RankEstimate | None:
        """Of `cheapest`."""
        if amount not in self._estimates:
            found = None
            if ranks := tuple([self._policy.rank(info.pod) for info in self.cheapest(amount)]):
                found = ranks, min(tie_break(self._policy, i) for i in self._groups[ranks[0]])
            self._estimates[amount] = found
        return self._estimates[amount]

    def violations(self, amount: int, costs: EvictionCosts, below: float = inf) -> int:
        """The fewest guarded pods that must go for that much, of those below some rank."""
        if not costs.spent_budgets:
            return 0
        question = amount, below, costs.spent_budgets
        if question not in self._violations:
            self._violations[question] = self._count_violations(amount, costs, below)
        return self._violations[question]

    def _count_violations(self, amount: int, costs: EvictionCosts, below: float) -> int:
        guarded = []
        for rank, pods in self._groups.items():
            for info in pods if rank < below else ():
                if costs.guarded(info):
                    guarded.append(self._amounts[info])
                elif (amount := amount - self._amounts[info]) <= 0:
                    return 0
        freed = accumulate(sorted(guarded, reverse=True), initial=0)
        return sum(total < amount for total in freed)
