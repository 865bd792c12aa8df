"""What evictions on one node have to free, and so the least that they can cost."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dra.scheduler.plugins.preemption.costs import (
    EvictionCost,
    EvictionCosts,
    TieBreak,
    VictimPods,
    pods_of,
    tie_break,
)
from dra.scheduler.plugins.preemption.pods_by_rank import PodsByRank
from dra.scheduler.snapshot.nodes import PodInfo

# Pods that free something only together each count for a part of it, in these fractions.
_PARTS = 720_720

# A lower bound, and the pods from which it comes.
_Bound = tuple[EvictionCost, list[PodInfo]]


class AmountToFree(NamedTuple):
    """Of one resource, or of the devices that one request could use."""

    missing: int
    # What is freed once all the pods of a group have gone.
    frees: Mapping[frozenset[PodInfo], int]

    def among(self, pods: set[PodInfo]) -> "AmountToFree":
        frees = {group: amount for group, amount in self.frees.items() if group <= pods}
        return AmountToFree(self.missing, frees)

    def freed_by(self, gone: set[PodInfo]) -> bool:
        return sum([n for group, n in self.frees.items() if group <= gone]) >= self.missing


class NodeCandidate:
    """A node, and the victims that could help on it.

    `needs` are necessary conditions: of the amounts in each, one has to be freed. They count pods,
    not victims. The bounds hold all the same, since a victim costs no less than any of its pods.
    """

    def __init__(
        self,
        node: str,
        victims: Mapping[PodInfo, VictimPods],
        needs: Iterable[Sequence[AmountToFree]],
        costs: EvictionCosts,
    ) -> None:
        self.node = node
        self._costs = costs
        self._victim_of = victims
        self._pods = sorted(victims, key=costs.sort_key)
        distinct = dict.fromkeys(map(victims.__getitem__, self._pods))
        self._prices = {victim: cost for victim in distinct if (cost := costs.price(victim))}
        # Those that are missed least come first.
        self.victims = sorted(self._prices, key=self._prices.__getitem__)
        everyone = {info for info, victim in victims.items() if victim in self._prices}
        narrowed = ((each.among(everyone) for each in need) for need in needs)
        self._needs = [[each for each in need if each.freed_by(everyone)] for need in narrowed]
        self.hopeless = not (self.victims and all(self._needs))
        # No victims here cost less.
        self.lower_bound = EvictionCost(0, ())
        self._likely: list[VictimPods] = []
        if not self.hopeless:
            self._find_lower_bound()

    def may_suffice(self, victims: Iterable[VictimPods]) -> bool:
        """If not, a trial would fail."""
        gone = set[PodInfo]().union(*victims)
        return all(any(each.freed_by(gone) for each in need) for need in self._needs)

    def tie_break(self) -> TieBreak:
        """Of the pod that would probably go, to choose between nodes of equal lower bounds."""
        policy = self._costs.policy
        if len(self._likely) == 1:
            return max(tie_break(policy, info) for info in self.guess()[0])
        highest = self._costs.ranks(pods_of(self._likely))[0]
        pods = (info for info in pods_of(self.victims) if policy.rank(info.pod) == highest)
        return min(tie_break(policy, info) for info in pods)

    def guess(self) -> list[VictimPods]:
        """Victims that may cost no more than the lower bound, in the order of `victims`."""
        chosen = set(self._likely)
        for victim in self._likely:
            others = chosen - {victim}
            for other in self.victims[: self.victims.index(victim)]:
                if other not in chosen and self.may_suffice(others | {other}):
                    chosen = others | {other}
                    break
        return [victim for victim in self.victims if victim in chosen]

    def _find_lower_bound(self) -> None:
        by_need = (min(map(self._bound, need), key=lambda b: b[0]) for need in self._needs)
        bounds = [
            (cost, list(dict.fromkeys(map(self._victim_of.__getitem__, pods))))
            for cost, pods in by_need
        ]
        bounds.append((self._prices[self.victims[0]], self.victims[:1]))
        self.lower_bound, self._likely = max(bounds, key=lambda b: (b[0], self.may_suffice(b[1])))

    def _bound(self, amount: AmountToFree) -> _Bound:
        shares: dict[PodInfo, int] = {}
        for group, freed in amount.frees.items():
            for info in group:
                shares[info] = shares.get(info, 0) - -freed * _PARTS // len(group)
        # In a fixed order, which a set has not.
        shares = {info: shares[info] for info in self._pods if info in shares}
        found = self._bound_by_shares(shares, amount.missing * _PARTS)
        if any(len(group) > 1 for group in amount.frees):
            return max(self._bound_by_groups(amount), found, key=lambda each: each[0])
        return found

    def _bound_by_shares(self, shares: dict[PodInfo, int], missing: int) -> _Bound:
        costs = self._costs
        holders = PodsByRank(costs.policy, shares)
        violations = holders.violations(missing, costs)
        if costs.spent_budgets and not violations:
            unguarded = {info: n for info, n in shares.items() if not costs.guarded(info)}
            holders = PodsByRank(costs.policy, unguarded)
        pods = holders.cheapest(missing)
        return EvictionCost(violations, costs.ranks(pods)), pods

    def _bound_by_groups(self, amount: AmountToFree) -> _Bound:
        """The groups that cost less than the last of these free too little."""
        priced = [(self._costs.lower_bound(group), group) for group in amount.frees]
        priced.sort(key=lambda each: each[0])
        missing, pods = amount.missing, set[PodInfo]()
        while missing > 0:
            cost, group = priced.pop(0)
            missing -= amount.frees[group]
            pods |= group
        return cost, [info for info in self._pods if info in pods]
