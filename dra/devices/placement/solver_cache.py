"""Solving each distinct node state once, within a budget."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from dra.devices.explain.diagnosis import Miss, diagnose
from dra.devices.solver.demand import Fault, Form, Option
from dra.devices.solver.node_problem import Plan, Scene, Spot
from dra.devices.solver.packing import Part, Taste
from dra.devices.solver.problem import Budget, OutOfBudgetError
from dra.devices.solver.quality import Grade, align, grade

MOST_EFFORT = 2
_NODE_STEPS = 10_000
_GROWTH = 5
# A node that is decided within this many steps does not count against its survey.
_EASY_STEPS = 1_500
_MOST_VERDICTS = 30_000

Parts = tuple[Part, ...]


class Fit(NamedTuple):
    plan: Plan
    grade: Grade
    # The plan again, in a form that needs no scene.
    spots: Sequence[tuple[Option, Sequence[Spot]]]

    @staticmethod
    def of(scene: Scene, plan: Plan) -> "Fit":
        picks = zip(scene.options(plan), plan.picks, strict=True)
        return Fit(plan, grade(scene, plan), [(o, scene.spots(o, own)) for o, own in picks])


class Undecided(NamedTuple):
    steps_tried: int


class Faulted(NamedTuple):
    part: int
    fault: Fault


Verdict = Fit | Miss | Undecided | Faulted


def node_steps(effort: int) -> int:
    growth: int = _GROWTH ** min(max(effort, 0), MOST_EFFORT)
    return _NODE_STEPS * growth


class Purse:
    """What one survey may spend on hard nodes: a node's full budget twice, then short tries."""

    def __init__(self, effort: int) -> None:
        self.effort = effort
        self.spent = 0
        self._full = node_steps(effort)
        self._on_hard_nodes = 0

    def budget(self) -> Budget:
        if self._on_hard_nodes < 2 * self._full:
            return Budget(self._full)
        return Budget(_EASY_STEPS if self._on_hard_nodes < 3 * self._full else 0)

    def settle(self, budget: Budget) -> None:
        self.spent += budget.spent
        if budget.spent > _EASY_STEPS:
            self._on_hard_nodes += budget.spent


class Verdicts:
    def __init__(self, spread: bool) -> None:
        self.taste = Taste(spread, {})
        self._known: dict[tuple[Form, Parts], Verdict] = {}

    def follow(self, scarcity: Mapping[Hashable, int]) -> None:
        if scarcity is not self.taste.scarcity:
            self.taste = self.taste._replace(scarcity=scarcity)
            self._known.clear()

    def trim(self) -> None:
        """Not done between a survey and its allocation, which may rely on what it found."""
        if len(self._known) > _MOST_VERDICTS:
            self._known.clear()

    def of(self, form: Form, parts: Parts, purse: Purse) -> Verdict:
        verdict = self._known.get((form, parts))
        if verdict is None or isinstance(verdict, Undecided):
            budget = purse.budget()
            if budget.steps <= (verdict.steps_tried if verdict else 0):
                return verdict or Undecided(0)
            verdict = self._known[form, parts] = _decide(Scene(form, parts, self.taste), budget)
            purse.settle(budget)
        return verdict


def _decide(scene: Scene, budget: Budget) -> Verdict:
    if fault := scene.fault():
        return Faulted(*fault)
    try:
        plan = next(scene.plans(budget), None)
    except OutOfBudgetError:
        budget.spent = max(budget.spent, budget.steps + 1)
        return Undecided(budget.steps)
    if plan is None:
        return diagnose(scene)
    return Fit.of(scene, align(scene, plan))
