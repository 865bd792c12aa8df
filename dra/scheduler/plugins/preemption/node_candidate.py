"""What evictions on one node have to free, and so the least that they can cost."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dra.scheduler.plugins.preemption.costs import Cost, Costs, Standing, standing
from dra.scheduler.plugins.preemption.pods_by_priority import PodsByPriority
from dra.scheduler.snapshot.nodes import PodInfo

# Pods that free something only together each count for a part of it, in these fractions.
_PARTS = 720_720


class Lack(NamedTuple):
    missing: int
    # What is freed once all the pods of a group have gone.
    frees: Mapping[frozenset[PodInfo], int]

    def among(self, pods: set[PodInfo]) -> "Lack":
        return Lack(self.missing, {group: n for group, n in self.frees.items() if group <= pods})

    def met_by(self, victims: set[PodInfo]) -> bool:
        return sum([n for group, n in self.frees.items() if group <= victims]) >= self.missing


class NodeCandidate:
    """`needs` are necessary conditions. Of the lacks in each, one has to be met."""

    def __init__(
        self, node: str, pods: Iterable[PodInfo], needs: Iterable[Sequence[Lack]], costs: Costs
    ) -> None:
        self.node = node
        # The candidates, those that are missed least first.
        self.pods = sorted(pods, key=costs.rank)
        self._costs = costs
        everyone = set(self.pods)
        narrowed = ((lack.among(everyone) for lack in need) for need in needs)
        self._needs = [[lack for lack in need if lack.met_by(everyone)] for need in narrowed]
        self.hopeless = not (self.pods and all(self._needs))
        floors = [
            min(map(self._floor, need), key=lambda found: found[0])
            for need in (() if self.hopeless else self._needs)
        ]
        floors.append((costs.of(self.pods[:1]), self.pods[:1]))
        # No victims here cost less.
        self.floor, self._guess = max(floors, key=lambda f: (f[0], self.may_suffice(f[1])))

    def may_suffice(self, victims: Iterable[PodInfo]) -> bool:
        """If not, a trial would fail."""
        gone = set(victims)
        return all(any(lack.met_by(gone) for lack in need) for need in self._needs)

    def standing(self) -> Standing:
        """Of the pod that would probably go, to choose between nodes of equal floors."""
        if len(self._guess) == 1:
            return standing(self.guess()[0])
        highest = self.floor.priorities[0]
        return min(standing(info) for info in self.pods if info.pod.spec.priority == highest)

    def guess(self) -> list[PodInfo]:
        """Victims that may cost no more than the floor. Those that are missed least come first."""
        victims = dict.fromkeys(self._guess)
        for victim in self._guess:
            others = victims.keys() - {victim}
            for other in self.pods[: self.pods.index(victim)]:
                if other not in victims and self.may_suffice(others | {other}):
                    del victims[victim]
                    victims[other] = None
                    break
        return sorted(victims, key=self._costs.rank)

    def _floor(self, lack: Lack) -> tuple[Cost, list[PodInfo]]:
        shares: dict[PodInfo, int] = {}
        for group, amount in lack.frees.items():
            for info in group:
                shares[info] = shares.get(info, 0) - -amount * _PARTS // len(group)
        # In a fixed order, which a set has not.
        shares = {info: shares[info] for info in self.pods if info in shares}
        found = self._cheapest_cover(shares, lack.missing * _PARTS)
        if any(len(group) > 1 for group in lack.frees):
            return max(self._cheapest_groups(lack), found, key=lambda each: each[0])
        return found

    def _cheapest_cover(
        self, shares: dict[PodInfo, int], missing: int
    ) -> tuple[Cost, list[PodInfo]]:
        ladder = PodsByPriority(shares)
        violations = ladder.violations(missing, self._costs)
        if self._costs.spent_budgets and not violations:
            ladder = PodsByPriority({i: n for i, n in shares.items() if not self._costs.guarded(i)})
        victims = ladder.cheapest(missing)
        return Cost(violations, tuple([info.pod.spec.priority for info in victims])), victims

    def _cheapest_groups(self, lack: Lack) -> tuple[Cost, list[PodInfo]]:
        """The groups that cost less than the last of these free too little."""
        priced = [(self._costs.of(group), group) for group in lack.frees]
        priced.sort(key=lambda each: each[0])
        missing, victims = lack.missing, set[PodInfo]()
        while missing > 0:
            cost, group = priced.pop(0)
            missing -= lack.frees[group]
            victims |= group
        return cost, [info for info in self.pods if info in victims]
