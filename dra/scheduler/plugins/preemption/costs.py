"""What evicting pods costs: first the PodDisruptionBudgets, then the policy."""

from collections import Counter
from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

from dra.api.base import parse_time
from dra.api.cluster import PodDisruptionBudget
from dra.scheduler.framework.eviction import EvictionPolicy, GangVictim, Victim
from dra.scheduler.snapshot.nodes import PodInfo

# The pods of one of the policy's victims that are placed, and not leaving yet.
VictimPods = tuple[PodInfo, ...]
# Lowest for the pod that is missed least: by rank, then unbound, then the one that ran least.
TieBreak = tuple[float, bool, float]
LAST: TieBreak = inf, True, inf


class WholeGang(tuple[PodInfo, ...]):
    """The VictimPods of a gang that goes whole."""

    victim: GangVictim


def tie_break(policy: EvictionPolicy, info: PodInfo) -> TieBreak:
    started = parse_time(info.pod.status.start_time)
    return policy.rank(info.pod), not info.assumed, -(started or inf)


def pods_of(victims: Iterable[VictimPods]) -> dict[PodInfo, None]:
    """Each once and in order, since one victim may be part of another."""
    return {info: None for victim in victims for info in victim}


class EvictionCost(NamedTuple):
    # Evictions beyond what PodDisruptionBudgets allow.
    violations: int
    # The policy's cost. In a lower bound, the ranks of some pods, highest first.
    ranks: tuple[int, ...]


def _as_victim(pods: VictimPods) -> Victim:
    return pods.victim if isinstance(pods, WholeGang) else tuple([info.pod for info in pods])


def _scope(budget: PodDisruptionBudget) -> str:
    selector = budget.spec.selector
    terms = selector and (selector.match_labels, selector.match_expressions)
    return repr((budget.namespace, terms, budget.status.disrupted_pods))


class EvictionCosts:
    """Prices pods and victims during one attempt."""

    def __init__(
        self,
        policy: EvictionPolicy,
        budgets: Collection[PodDisruptionBudget],
        leaving: Iterable[PodInfo],
    ) -> None:
        self.policy = policy
        # By namespace, and one label that their pods must have, if there is one.
        self._budgets: dict[str, dict[tuple[str, str] | None, list[PodDisruptionBudget]]] = {}
        self._allowed: dict[str, int] = {}
        self._covering: dict[PodInfo, list[str]] = {}
        self._prices: dict[PodInfo, tuple[VictimPods, EvictionCost | None]] = {}
        self._sort_keys: dict[PodInfo, tuple[int, TieBreak, str]] = {}
        for budget in budgets:
            if selector := budget.spec.selector:
                label = next(iter(selector.match_labels.items()), None)
                self._budgets.setdefault(budget.namespace, {}).setdefault(label, []).append(budget)
            self._allowed[budget.key] = max(budget.status.disruptions_allowed, 0)
        # No budget's status can show yet the evictions that are only decided.
        for info in leaving if self._allowed else ():
            for key in () if info.pod.deleting else self._budgets_of(info):
                self._allowed[key] = max(self._allowed[key] - 1, 0)
        self._spent = {key for key, allowed in self._allowed.items() if not allowed}
        # With the pod, all that `guarded` depends on. As text, which is quick to compare.
        self.spent_budgets = "".join(_scope(each) for each in budgets if each.key in self._spent)

    def of(self, victims: Collection[VictimPods]) -> EvictionCost | None:
        """None if the policy does not let them all go."""
        cost = self.policy.cost([*map(_as_victim, victims)])
        return None if cost is None else EvictionCost(self._violations(pods_of(victims)), cost)

    def price(self, victim: VictimPods) -> EvictionCost | None:
        """Of that victim alone. A gang's is asked for on each of its nodes."""
        if victim[0] not in self._prices or self._prices[victim[0]][0] is not victim:
            self._prices[victim[0]] = victim, self.of([victim])
        return self._prices[victim[0]][1]

    def lower_bound(self, pods: Collection[PodInfo]) -> EvictionCost:
        """For any victims that include these pods."""
        return EvictionCost(self._violations(pods), self.ranks(pods))

    def ranks(self, pods: Iterable[PodInfo]) -> tuple[int, ...]:
        return tuple(sorted([self.policy.rank(info.pod) for info in pods], reverse=True))

    def guarded(self, info: PodInfo) -> bool:
        """Whether evicting it breaks a budget, whoever else goes."""
        return bool(self._spent) and not self._spent.isdisjoint(self._budgets_of(info))

    def has_several_budgets(self, info: PodInfo) -> bool:
        """The Eviction API refuses such a pod, whatever they allow."""
        return len(self._budgets_of(info)) > 1

    def sort_key(self, info: PodInfo) -> tuple[int, TieBreak, str]:
        """Lowest for the pod that is missed least."""
        if info not in self._sort_keys:
            violations = len(self._spent.intersection(self._budgets_of(info)))
            self._sort_keys[info] = violations, tie_break(self.policy, info), info.pod.key
        return self._sort_keys[info]

    def _violations(self, pods: Iterable[PodInfo]) -> int:
        if not self._allowed:
            return 0
        spent = Counter(key for info in pods for key in self._budgets_of(info))
        return sum(max(count - self._allowed[key], 0) for key, count in spent.items())

    def _budgets_of(self, info: PodInfo) -> list[str]:
        if info not in self._covering:
            pod = info.pod
            labels, by_label = pod.labels, self._budgets.get(pod.namespace, {})
            # A budget has counted those in `disruptedPods` already, and never counts unbound pods.
            self._covering[info] = [
                budget.key
                for label in ((None, *labels.items()) if by_label and not info.assumed else ())
                for budget in by_label.get(label, ())
                if budget.spec.selector
                and budget.spec.selector.matches(labels)
                and pod.name not in budget.status.disrupted_pods
            ]
        return self._covering[info]
