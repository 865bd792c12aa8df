"""What evicting a set of pods costs. A set always costs more than any part of it."""

from collections import Counter
from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

from dra.api.base import parse_time
from dra.api.cluster import PodDisruptionBudget
from dra.scheduler.snapshot.nodes import PodInfo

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


def _scope(budget: PodDisruptionBudget) -> str:
    selector = budget.spec.selector
    terms = selector and (selector.match_labels, selector.match_expressions)
    return repr((budget.namespace, terms, budget.status.disrupted_pods))


class Costs:
    """Lives for one attempt."""

    def __init__(
        self, budgets: Collection[PodDisruptionBudget], leaving: Iterable[PodInfo]
    ) -> None:
        # By namespace, and one label that their pods must have, if there is one.
        self._filed: dict[str, dict[tuple[str, str] | None, list[PodDisruptionBudget]]] = {}
        self._allowed: dict[str, int] = {}
        self._covering: dict[PodInfo, list[str]] = {}
        self._ranks: dict[PodInfo, tuple[int, Standing, str]] = {}
        for budget in budgets:
            if selector := budget.spec.selector:
                label = next(iter(selector.match_labels.items()), None)
                self._filed.setdefault(budget.namespace, {}).setdefault(label, []).append(budget)
            self._allowed[budget.key] = max(budget.status.disruptions_allowed, 0)
        # No budget's status can show yet the evictions that are only decided.
        for info in leaving:
            for key in () if info.pod.deleting else self._budgets_of(info):
                self._allowed[key] = max(self._allowed[key] - 1, 0)
        self._spent = {key for key, allowed in self._allowed.items() if not allowed}
        # With the pod, all that `guarded` depends on. As text, which is quick to compare.
        self.spent_budgets = "".join(_scope(each) for each in budgets if each.key in self._spent)

    def of(self, victims: Collection[PodInfo]) -> Cost:
        violations = 0
        if self._allowed:
            spent = Counter(key for victim in victims for key in self._budgets_of(victim))
            violations = sum(max(count - self._allowed[key], 0) for key, count in spent.items())
        priorities = sorted((victim.pod.spec.priority for victim in victims), reverse=True)
        return Cost(violations, tuple(priorities))

    def guarded(self, info: PodInfo) -> bool:
        """Whether evicting it breaks a budget, whoever else goes."""
        return bool(self._spent) and not self._spent.isdisjoint(self._budgets_of(info))

    def rank(self, info: PodInfo) -> tuple[int, Standing, str]:
        """Lowest for the pod that is missed least."""
        if info not in self._ranks:
            violations = len(self._spent.intersection(self._budgets_of(info)))
            self._ranks[info] = violations, standing(info), info.pod.key
        return self._ranks[info]

    def _budgets_of(self, info: PodInfo) -> list[str]:
        if info not in self._covering:
            pod = info.pod
            labels, filed = pod.labels, self._filed.get(pod.namespace, {})
            # A budget has counted those in `disruptedPods` already, and never counts unbound pods.
            self._covering[info] = [
                budget.key
                for label in ((None, *labels.items()) if filed and not info.assumed else ())
                for budget in filed.get(label, ())
                if budget.spec.selector
                and budget.spec.selector.matches(labels)
                and pod.name not in budget.status.disrupted_pods
            ]
        return self._covering[info]
