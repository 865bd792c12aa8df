"""What evicting a set of pods costs. A set always costs more than any part of it."""

from collections import Counter
from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

from dra.api.base import parse_time
from dra.api.cluster import PodDisruptionBudget
from dra.scheduler.framework.nodes import PodInfo

# Lowest for the pod that is missed least: by priority, then unbound, then the one that ran least.
Standing = tuple[float, bool, float]
LAST: Standing = inf, True, inf


def standing(info: PodInfo) -> Standing:
    started = parse_time(info.pod.status.start_time)
    return info.pod.spec.priority, not info.assumed, -(started or inf)


class Cost(NamedTuple):
    # Evictions beyond what PodDisruptionBudgets allow.
    violations: int
    # Highest first. So any number of pods cost less than one of higher priority, and among equals
    # fewer cost less.
    priorities: tuple[int, ...]


class Costs:
    """Lives for one attempt."""

    def __init__(self, budgets: Iterable[PodDisruptionBudget], leaving: Iterable[PodInfo]) -> None:
        self._by_namespace: dict[str, list[PodDisruptionBudget]] = {}
        self._allowed: dict[str, int] = {}
        self._covering: dict[PodInfo, list[str]] = {}
        self._ranks: dict[PodInfo, tuple[int, Standing, str]] = {}
        for budget in budgets:
            self._by_namespace.setdefault(budget.namespace, []).append(budget)
            self._allowed[budget.key] = max(budget.status.disruptions_allowed, 0)
        # No budget's status can show yet the evictions that are only decided.
        for info in leaving:
            for key in () if info.pod.deleting else self._budgets_of(info):
                self._allowed[key] = max(self._allowed[key] - 1, 0)

    def of(self, victims: Collection[PodInfo]) -> Cost:
        violations = 0
        if self._allowed:
            spent = Counter(key for victim in victims for key in self._budgets_of(victim))
            violations = sum(max(count - self._allowed[key], 0) for key, count in spent.items())
        priorities = sorted((victim.pod.spec.priority for victim in victims), reverse=True)
        return Cost(violations, tuple(priorities))

    def guarded(self, info: PodInfo) -> bool:
        """Whether evicting it breaks a budget, whoever else goes."""
        return self.rank(info)[0] > 0

    def rank(self, info: PodInfo) -> tuple[int, Standing, str]:
        """Lowest for the pod that is missed least."""
        if info not in self._ranks:
            violations = sum([not self._allowed[key] for key in self._budgets_of(info)])
            self._ranks[info] = violations, standing(info), info.pod.key
        return self._ranks[info]

    def _budgets_of(self, info: PodInfo) -> list[str]:
        if info not in self._covering:
            pod = info.pod
            # A budget has counted those in `disruptedPods` already, and never counts unbound pods.
            self._covering[info] = [
                budget.key
                for budget in self._by_namespace.get(pod.namespace, ())
                if budget.spec.selector is not None
                and budget.spec.selector.matches(pod.labels)
                and pod.name not in budget.status.disrupted_pods
                and not info.assumed
            ]
        return self._covering[info]
