"""Finding the test that a node fails, once the solver has found that it does not fit."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dra.devices.explain.reasons import SHORTAGES, Check, Reason, Remedy
from dra.devices.inventory.capacity import PublishedCapacity
from dra.devices.inventory.node_devices import idle_state
from dra.devices.inventory.node_index import positions
from dra.devices.solver.demand import UNDECLARED, RequestOption
from dra.devices.solver.node_problem import NodeProblem
from dra.devices.solver.problem import (
    AttributeRule,
    Need,
    OutOfBudgetError,
    StepBudget,
    lowest,
    merge_overlapping,
    union,
)
from dra.devices.solver.solve import solve

_STEPS = 1_000
# No release mends these, so one of them is the cause even if another request lacks free devices.
_LASTING = (
    Check.SELECTORS,
    Check.UNUSABLE,
    Check.UNDECLARED,
    Check.POOL,
    Check.TAINT,
    Check.ATTRIBUTE,
)


class NodeMiss(NamedTuple):
    """A reason that holds for any claims with these requirements, on any node in this state."""

    reason: Reason
    claim: int | None
    # Roughly, how many devices the node is short of.
    distance: float = 1
    # The problem's devices that would help if they were free.
    blocked: int = 0
    # Those that the reason names.
    options: tuple[RequestOption, ...] = ()
    rule: AttributeRule | None = None


class FullDevice(NamedTuple):
    """A shared device that has too little of one capacity left for a request. In billionths."""

    capacity: PublishedCapacity
    needed: int
    left: int

    @property
    def fraction(self) -> float:
        return self.left / self.needed


def diagnose(problem: NodeProblem) -> NodeMiss:
    if any(part.match.charges for part in problem.parts):
        parts = [part._replace(match=replace(part.match, charges=None)) for part in problem.parts]
        problem = NodeProblem(problem.requirements, parts, problem.strategy)
        if _may_fit(problem):
            return NodeMiss(Reason(Check.QUOTA, resolvable=True), None)
    # Releasing claims can only help if the node would fit with nothing held.
    parts = [part._replace(state=idle_state(part.match.structure)) for part in problem.parts]
    idle, resolvable = problem, False
    if parts != list(problem.parts):
        idle = NodeProblem(problem.requirements, parts, problem.strategy)
        resolvable = _may_fit(idle)
    actual, problem = problem, problem if resolvable else idle
    miss = _chief_miss(problem)
    if resolvable and (narrower := _without_hopeless_alternatives(problem, idle, miss)):
        miss = _chief_miss(narrower)
    changes = tuple(_claim_changes(problem, miss))
    reason = replace(miss.reason, resolvable=resolvable, claim_changes=changes)
    if reason.test is Check.TAINT:
        reason = replace(reason, also_held=_too_many_held(actual, miss.options[0]))
    return miss._replace(reason=reason, blocked=miss.blocked if resolvable else 0)


def _too_many_held(problem: NodeProblem, option: RequestOption) -> bool:
    """Whether the option would lack free devices even if it tolerated every taint."""
    free = sum(problem.ranking[d].free for d in positions(problem.stages[option.number].usable))
    return not option.admin and free < problem.needs[option.number].wanted


def _chief_miss(problem: NodeProblem) -> NodeMiss:
    budget = StepBudget(_STEPS)
    misses = list(_too_large(problem)) or list(_unmet_requests(problem, budget))
    misses.sort(key=lambda miss: miss.reason.test not in _LASTING)
    miss = misses[0] if misses else _conflict(problem, budget)
    distance = sum(own.distance for own in misses) or miss.distance
    if miss.reason.test not in (*_LASTING, Check.LIMIT, Check.VANISHED):
        # The first requests that cannot be met may show only a part of what the node lacks.
        shortages = list(_shortages(problem))
        miss = max([miss, *shortages], key=lambda each: each.distance)
        distance = max(distance, sum(each.distance for each in shortages))
    return miss._replace(distance=distance)


def _without_hopeless_alternatives(
    problem: NodeProblem, idle: NodeProblem, miss: NodeMiss
) -> NodeProblem | None:
    """If no release could meet the alternatives that `miss` names: with those that one could."""
    if all(len(request) == 1 for request in problem.requirements.requests):
        return None
    needs = [idle.needs[option.number] for option in miss.options]
    if miss.reason.test is not Check.LIMIT and not _unmet(idle, needs, StepBudget(_STEPS)):
        return None
    try:
        chosen = idle.options(next(idle.solutions(StepBudget(_STEPS))))
    except OutOfBudgetError:
        return None
    narrower = copy.copy(problem)
    narrower.requirements = replace(problem.requirements, requests=tuple((o,) for o in chosen))
    return narrower


def _claim_changes(problem: NodeProblem, miss: NodeMiss) -> Iterator[Remedy]:
    """Those after which the requests that it names could be met."""
    test = miss.reason.test
    if test not in (*SHORTAGES, Check.SELECTORS) or not miss.options:
        return
    needs = [problem.needs[option.number] for option in miss.options]

    def met(changed: Sequence[Need]) -> bool:
        if any(need.candidates.bit_count() < need.wanted for need in changed):
            return False
        try:
            return solve(changed, problem.supply, StepBudget(_STEPS)) is not None
        except OutOfBudgetError:
            return False

    # Of requests for the same devices, some can be left out. A GPU's NIC cannot.
    fewest = {problem.stages[o.number].matched: n for o, n in zip(miss.options, needs, strict=True)}
    if met([need._replace(wanted=1) for need in fewest.values()]):
        yield Remedy.FEWER
    if test in (Check.MATCH, Check.DISTINCT, Check.TOGETHER):
        kept = [rule for rule in problem.rules if miss.rule not in (None, rule)]
        if met([n._replace(rules=tuple(r for r in n.rules if r in kept)) for n in needs]):
            yield Remedy.DROP_CONSTRAINT
    if test is Check.SELECTORS and miss.reason.free:
        matched = problem.stages[miss.options[0].number].matched
        parts = {problem.ranking[device].part for device in positions(matched)}
        if sum(ranked.part in parts for ranked in problem.ranking) >= miss.reason.needed:
            yield Remedy.WIDEN


def blocked_devices(problem: NodeProblem, options: Sequence[RequestOption]) -> int:
    each = [problem.stages[option.number] for option in options]
    return union(stages.tolerated & ~stages.free for stages in each)


def nearest_full_device(problem: NodeProblem, option: RequestOption) -> FullDevice | None:
    """Of the devices that the option could have but for their capacity, the one with most left."""
    found = []
    for device in positions(blocked_devices(problem, [option]) & problem.supply.shared):
        ranked = problem.ranking[device]
        match, state = problem.parts[ranked.part]
        if ranked.free:
            left = (state.left[n] for n in match.structure.capacities[ranked.position])
            each = map(FullDevice, ranked.traits.capacity, problem.ref(option, device).share, left)
            lacking = (full for full in each if full.left < full.needed)
            found.append(min(lacking, key=lambda full: full.fraction))
    return max(found, key=lambda full: full.fraction, default=None)


def _shortages(problem: NodeProblem) -> Iterator[NodeMiss]:
    """For each kind of device, the requests that together want the most beyond what is free.

    A request with alternatives counts as the fewest devices of any of them.
    """
    wishes = []
    for request in problem.requirements.requests:
        devices = union(problem.stages[option.number].tolerated for option in request)
        if not (devices & problem.supply.shared or any(option.admin for option in request)):
            wishes.append((request, devices))
    for kind in merge_overlapping(devices for _, devices in wishes):
        subsets = dict.fromkeys([*(devices for _, devices in wishes if devices & kind), kind])
        groups = ([r for r, own in wishes if own and not own & ~subset] for subset in subsets)
        misses = [_too_few_free(problem, group) for group in groups if len(group) > 1]
        if short := [miss for miss in misses if miss.reason.free < miss.reason.needed]:
            yield max(short, key=lambda miss: miss.distance)


def _too_few_free(problem: NodeProblem, requests: Sequence[Sequence[RequestOption]]) -> NodeMiss:
    def wanted(option: RequestOption) -> int:
        return problem.needs[option.number].wanted

    options = [option for request in requests for option in request]
    least = [
        min(own, key=lambda o: (not problem.stages[o.number].tolerated, wanted(o)))
        for own in requests
    ]
    needed = sum(map(wanted, least))
    free = union(problem.stages[option.number].free for option in options).bit_count()
    named = [option._replace(name=option.name.partition("/")[0]) for option in least]
    return _miss(Check.FREE, named, needed, free, blocked=blocked_devices(problem, options))


def _may_fit(problem: NodeProblem) -> bool:
    return not _fails(lambda: next(problem.solutions(StepBudget(_STEPS)), None))


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        return attempt() is None
    except OutOfBudgetError:
        return False


def _unmet(problem: NodeProblem, needs: Sequence[Need], budget: StepBudget) -> bool:
    return _fails(lambda: solve(needs, problem.supply, budget))


def _miss(
    test: Check,
    options: Sequence[RequestOption],
    needed: int,
    free: int,
    detail: str = "",
    blocked: int = 0,
) -> NodeMiss:
    claims = {option.claim for option in options}
    names = tuple(dict.fromkeys(option.name for option in options))
    reason = Reason(test, requests=names, needed=needed, free=free, detail=detail)
    claim = claims.pop() if len(claims) == 1 else None
    return NodeMiss(reason, claim, max(needed - free, 1), blocked, tuple(options))


def _too_large(problem: NodeProblem, choices: Sequence[Sequence[int]] = ()) -> Iterator[NodeMiss]:
    requests = problem.requirements.requests
    choices = choices or [range(len(request)) for request in requests]
    if excess := problem.requirements.excess(choices, [need.wanted for need in problem.needs]):
        claim, what, needed, limit = excess
        options = [request[0] for request in requests if request[0].claim == claim]
        yield _miss(Check.LIMIT, options, needed, limit, what)


def _unmet_requests(problem: NodeProblem, budget: StepBudget) -> Iterator[NodeMiss]:
    """For each request that cannot be met even alone, its nearest alternative."""
    for request in problem.requirements.requests:
        misses = [miss for option in request if (miss := _unmet_option(problem, option, budget))]
        if len(misses) == len(request):
            yield min(misses, key=lambda miss: (miss.reason.test is Check.SELECTORS, miss.distance))


def _unmet_option(
    problem: NodeProblem, option: RequestOption, budget: StepBudget
) -> NodeMiss | None:
    need, stages = problem.needs[option.number], problem.stages[option.number]
    blocked = blocked_devices(problem, [option])

    def short(test: Check, devices: int, detail: str = "", blocked: int = 0) -> NodeMiss:
        return _miss(test, [option], need.wanted, devices.bit_count(), detail, blocked)

    if option.wanted is None and problem.unsettled:
        return short(Check.POOL, 0)
    if stages.matched.bit_count() < need.wanted:
        return short(Check.SELECTORS, stages.matched)
    if stages.usable.bit_count() < need.wanted:
        flaw = problem.ranking[lowest(stages.matched & ~stages.usable)].traits.problem
        test = {"": Check.POOL, UNDECLARED: Check.UNDECLARED}.get(flaw, Check.UNUSABLE)
        return short(test, stages.usable, flaw)
    if stages.tolerated.bit_count() < need.wanted:
        accepted = problem.accepted(
            option, problem.ranking[lowest(stages.usable & ~stages.tolerated)]
        )
        return short(Check.TAINT, stages.tolerated, (accepted and accepted.taint) or "")
    for rule in need.rules:
        if (having := stages.tolerated & union(need.view(rule).groups)).bit_count() < need.wanted:
            return short(Check.ATTRIBUTE, having, _attribute(problem, rule))
    if stages.free.bit_count() < need.wanted and _frozen(problem, blocked):
        return short(Check.VANISHED, stages.free)
    if not _unmet(problem, [need], budget):
        return None
    for rule in need.rules if stages.free else ():
        miss = _unmet_rule(problem, rule, [option])
        if miss.reason.free < need.wanted:
            return miss
    if stages.free.bit_count() < need.wanted:
        if full := nearest_full_device(problem, option):
            miss = short(Check.CAPACITY, stages.free, full.capacity.name, blocked)
            return miss._replace(distance=miss.distance - full.fraction)
        return short(Check.FREE, stages.free, blocked=blocked)
    if _only_incompatible(problem, [need], budget):
        return short(Check.COMPATIBILITY, stages.free, blocked=blocked)
    counters = _unmet(problem, [need._replace(rules=())], budget)
    return short(Check.COUNTERS if counters else Check.TOGETHER, stages.free, blocked=blocked)


def _only_incompatible(problem: NodeProblem, needs: Sequence[Need], budget: StepBudget) -> bool:
    """Whether they could be met but for compatibility groups."""
    ungrouped = replace(problem.supply, compatibility=())
    return bool(problem.supply.compatibility) and not _fails(
        lambda: solve(needs, ungrouped, budget)
    )


def _frozen(problem: NodeProblem, devices: int) -> bool:
    ranked = (problem.ranking[device] for device in positions(devices))
    return any(problem.parts[ranked.part].state.frozen >> ranked.position & 1 for ranked in ranked)


def _attribute(problem: NodeProblem, rule: AttributeRule) -> str:
    return problem.requirements.constraints[problem.rules.index(rule)].attribute


def _unmet_rule(
    problem: NodeProblem, rule: AttributeRule, options: Sequence[RequestOption]
) -> NodeMiss:
    attribute = _attribute(problem, rule).rpartition("/")[2]
    needs = [problem.needs[option.number] for option in options]
    stages = [problem.stages[option.number] for option in options]
    needed, blocked = sum(need.wanted for need in needs), blocked_devices(problem, options)
    # For each value, its devices as each need sees them.
    values = list(zip(*(need.view(rule).groups for need in needs), strict=True))

    def free(groups: Sequence[int]) -> list[int]:
        return [own.free & group for own, group in zip(stages, groups, strict=True)]

    if rule.distinct:
        present = [union(groups) for groups in values if any(free(groups))]
        blocked &= ~union(present)
        miss = _miss(Check.DISTINCT, options, needed, len(present), attribute, blocked)
        return miss._replace(rule=rule)

    def merit(groups: Sequence[int]) -> tuple[bool, int]:
        """Whether the value could ever do, and how much of what is needed it has free."""
        each = list(zip(needs, stages, groups, strict=True))
        large = all((own.tolerated & group).bit_count() >= need.wanted for need, own, group in each)
        useful = sum(min((own.free & group).bit_count(), need.wanted) for need, own, group in each)
        shared = problem.supply.shared  # Such a device can serve each of the requests.
        most = sum((own & shared).bit_count() for own in free(groups))
        return large, min(useful, most + (union(free(groups)) & ~shared).bit_count())

    best = max(values, key=merit, default=(0,) * len(needs))
    miss = _miss(Check.MATCH, options, needed, merit(best)[1], attribute, blocked & union(best))
    return miss._replace(rule=rule)


def _conflict(problem: NodeProblem, budget: StepBudget) -> NodeMiss:
    """Each request can be met alone. Describes the smallest alternatives that can."""

    def smallest(request: Sequence[RequestOption]) -> int:
        order = sorted(range(len(request)), key=lambda n: problem.needs[request[n].number].wanted)
        return next((n for n in order if not _unmet_option(problem, request[n], budget)), 0)

    choices = [smallest(request) for request in problem.requirements.requests]
    for miss in _too_large(problem, [[n] for n in choices]):
        return miss
    options = [
        request[n] for request, n in zip(problem.requirements.requests, choices, strict=True)
    ]
    for rule in problem.rules:
        if bound := [option for option in options if rule in problem.needs[option.number].rules]:
            miss = _unmet_rule(problem, rule, bound)
            if miss.reason.free < miss.reason.needed:
                return miss
    # Leave out each request without which the others still do not fit.
    for option in reversed(options[:]):
        others = [other for other in options if other is not option]
        if others and _unmet(problem, [problem.needs[other.number] for other in others], budget):
            options = others
    needs = [problem.needs[option.number] for option in options]
    needed = sum(need.wanted for need in needs)
    free = union(need.candidates for need in needs)
    test = Check.TOGETHER
    if free.bit_count() < needed and not free & problem.supply.shared:
        test = Check.FREE
    elif _only_incompatible(problem, needs, budget):
        test = Check.COMPATIBILITY
    elif not free & problem.supply.shared and all(
        d in problem.supply.counters for d in positions(free)
    ):
        unmetered = replace(problem.supply, counters={})
        test = test if _fails(lambda: solve(needs, unmetered, budget)) else Check.COUNTERS
    return _miss(test, options, needed, free.bit_count(), blocked=blocked_devices(problem, options))
