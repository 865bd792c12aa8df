"""Solving each distinct node state once, within a budget."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from dra.devices.explain.diagnosis import NodeMiss, diagnose
from dra.devices.inventory.node_resources import NodeResourceUse, node_resource_uses
from dra.devices.solver.demand import DeviceRequirements, RequestOption
from dra.devices.solver.node_problem import DeviceRef, NodeProblem, Solution
from dra.devices.solver.packing import DeviceLosses, MatchedDevices, PackingStrategy
from dra.devices.solver.problem import OutOfBudgetError, StepBudget
from dra.devices.solver.quality import Grade, align, grade

# One node gets 10,000 steps at effort 0, 50,000 at 1 and 250,000 at 2.
MOST_EFFORT = 2
_NODE_STEPS = 10_000
_GROWTH = 5
# A node that takes more steps than this is hard. Only hard nodes count against their survey.
_EASY_STEPS = 1_500
# Far more than one survey reads, as the allocation that follows may rely on what that has found.
_MOST_RESULTS = 30_000

Parts = tuple[MatchedDevices, ...]
# What the chosen devices take of their node's own resources, each with its claim's number.
NodeUses = tuple[tuple[int, NodeResourceUse], ...]


class NodeFit(NamedTuple):
    """The best solution that was found for one node state."""

    solution: Solution
    grade: Grade
    # The solution again, in a form that needs no `NodeProblem`.
    refs: Sequence[tuple[RequestOption, Sequence[DeviceRef]]]
    node_uses: NodeUses

    def scored(self, policy_score: float) -> "NodeFit":
        tier = self.grade.tier._replace(policy_rank=-policy_score)
        return self._replace(grade=self.grade._replace(tier=tier))

    @staticmethod
    def of(problem: NodeProblem, solution: Solution) -> "NodeFit":
        picks = zip(problem.options(solution), solution.picks, strict=True)
        refs = [(option, problem.refs(option, own)) for option, own in picks]
        uses = tuple(use for each in refs for use in _node_uses(problem.parts, *each))
        return NodeFit(solution, grade(problem, solution), refs, uses)


def _node_uses(
    parts: Sequence[MatchedDevices], option: RequestOption, refs: Sequence[DeviceRef]
) -> Iterator[tuple[int, NodeResourceUse]]:
    for part, position, amounts in refs:
        traits = parts[part].match.structure.traits[position]
        if traits.node_resources:
            share = {own.key: n for own, n in zip(traits.capacity, amounts, strict=False)}
            uses = node_resource_uses(traits.node_resources, traits.capacity, share, option.admin)
            yield from ((option.claim, use) for use in uses)


class Undecided(NamedTuple):
    """The budget ran out before the solver knew."""

    steps_tried: int


SolverResult = NodeFit | NodeMiss | Undecided


def node_steps(effort: int) -> int:
    growth: int = _GROWTH ** min(max(effort, 0), MOST_EFFORT)
    return _NODE_STEPS * growth


class SearchBudget:
    """What one survey may spend on hard nodes: a node's full budget twice, then short tries."""

    def __init__(self, effort: int) -> None:
        self.effort = effort
        self.spent = 0
        self._full = node_steps(effort)
        self._on_hard_nodes = 0

    def budget(self) -> StepBudget:
        if self._on_hard_nodes < 2 * self._full:
            return StepBudget(self._full)
        return StepBudget(_EASY_STEPS if self._on_hard_nodes < 3 * self._full else 0)

    def settle(self, budget: StepBudget) -> None:
        self.spent += budget.spent
        if budget.spent > _EASY_STEPS:
            self._on_hard_nodes += budget.spent


@dataclass(slots=True)
class _CachedResult:
    """Updated in place when a larger budget gives a better answer."""

    result: SolverResult


class SolverCache:
    """The solver's result for each node state that was asked about."""

    def __init__(self, spread: bool) -> None:
        self.strategy = PackingStrategy(spread, {})
        # Read once for each state in a survey, where cachetools would cost a sixth of the time.
        self._entry = lru_cache(_MOST_RESULTS)(lambda *_: _CachedResult(Undecided(0)))

    def follow(self, scarcity: Mapping[Hashable, int]) -> None:
        if scarcity is not self.strategy.scarcity:
            self.strategy = self.strategy._replace(scarcity=scarcity)
            self._entry.cache_clear()

    def of(
        self,
        requirements: DeviceRequirements,
        parts: Parts,
        search_budget: SearchBudget,
        losses: DeviceLosses = (),
    ) -> SolverResult:
        entry = self._entry(requirements, parts, losses)
        if isinstance(entry.result, Undecided):
            budget = search_budget.budget()
            if budget.steps > entry.result.steps_tried:
                strategy = self.strategy._replace(losses=losses)
                entry.result = _decide(NodeProblem(requirements, parts, strategy), budget)
                search_budget.settle(budget)
        return entry.result


def _decide(problem: NodeProblem, budget: StepBudget) -> SolverResult:
    try:
        solution = next(problem.solutions(budget), None)
    except OutOfBudgetError:
        budget.spent = max(budget.spent, budget.steps + 1)
        return Undecided(budget.steps)
    if solution is None:
        return diagnose(problem)
    return NodeFit.of(problem, align(problem, solution))
