"""Finding the test that a node fails, once the solver has found that it does not fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dra.devices.explain.reasons import Check, Reason
from dra.devices.inventory.node_devices import idle_state
from dra.devices.inventory.node_index import positions
from dra.devices.solver.demand import Option
from dra.devices.solver.node_problem import Scene
from dra.devices.solver.problem import Budget, Need, OutOfBudgetError, Rule, lowest, union
from dra.devices.solver.solve import solve

_STEPS = 1_000
# No release mends these, so one of them is the cause even if another request lacks free devices.
_LASTING = (Check.SELECTORS, Check.UNUSABLE, Check.POOL, Check.TAINT, Check.ATTRIBUTE)


class Miss(NamedTuple):
    """A reason that holds for any claims of one form, on any node in one state."""

    reason: Reason
    claim: int | None
    # Roughly, how many devices the node is short of.
    distance: int = 1
    # The scene's devices that would help if they were free.
    blocked: int = 0


def diagnose(scene: Scene) -> Miss:
    budget = Budget(_STEPS)
    misses = list(_too_large(scene)) or list(_unmet_requests(scene, budget))
    misses.sort(key=lambda miss: miss.reason.test not in _LASTING)
    miss = misses[0] if misses else _conflict(scene, budget)
    distance = sum(own.distance for own in misses) or miss.distance
    reason = replace(miss.reason, resolvable=_resolvable(scene))
    return miss._replace(reason=reason, distance=distance)


def blocked_devices(scene: Scene, options: Sequence[Option]) -> int:
    funnels = [scene.funnels[option.number] for option in options]
    return union(funnel.tolerated & ~funnel.free for funnel in funnels)


def _resolvable(scene: Scene) -> bool:
    """Releasing claims can only help if the node would fit with nothing held."""
    idle = [part._replace(state=idle_state(part.match.structure)) for part in scene.parts]
    if idle == list(scene.parts):
        return False
    if scene.stock.shared and any(option.wanted is None for option in scene.form.options()):
        return True  # What "all" means then depends on what is held.
    return not _fails(
        lambda: next(Scene(scene.form, idle, scene.taste).plans(Budget(_STEPS)), None)
    )


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        return attempt() is None
    except OutOfBudgetError:
        return False


def _unmet(scene: Scene, needs: Sequence[Need], budget: Budget) -> bool:
    return _fails(lambda: solve(needs, scene.stock, budget))


def _miss(
    test: Check,
    options: Sequence[Option],
    needed: int,
    free: int,
    detail: str = "",
    blocked: int = 0,
) -> Miss:
    claims = {option.claim for option in options}
    names = tuple(dict.fromkeys(option.name for option in options))
    reason = Reason(test, requests=names, needed=needed, free=free, detail=detail)
    return Miss(reason, claims.pop() if len(claims) == 1 else None, max(needed - free, 1), blocked)


def _too_large(scene: Scene, choices: Sequence[Sequence[int]] = ()) -> Iterator[Miss]:
    requests = scene.form.requests
    choices = choices or [range(len(request)) for request in requests]
    if excess := scene.form.excess(choices, [need.wanted for need in scene.needs]):
        claim, what, needed, limit = excess
        options = [request[0] for request in requests if request[0].claim == claim]
        yield _miss(Check.LIMIT, options, needed, limit, what)


def _unmet_requests(scene: Scene, budget: Budget) -> Iterator[Miss]:
    """For each request that cannot be met even alone, its nearest alternative."""
    for request in scene.form.requests:
        misses = [miss for option in request if (miss := _unmet_option(scene, option, budget))]
        if len(misses) == len(request):
            yield min(misses, key=lambda miss: (miss.reason.test is Check.SELECTORS, miss.distance))


def _unmet_option(scene: Scene, option: Option, budget: Budget) -> Miss | None:
    need, funnel = scene.needs[option.number], scene.funnels[option.number]
    blocked = blocked_devices(scene, [option])

    def short(test: Check, devices: int, detail: str = "", blocked: int = 0) -> Miss:
        return _miss(test, [option], need.wanted, devices.bit_count(), detail, blocked)

    if option.wanted is None and scene.unsettled:
        return short(Check.POOL, 0)
    if funnel.matched.bit_count() < need.wanted:
        return short(Check.SELECTORS, funnel.matched)
    if funnel.usable.bit_count() < need.wanted:
        problem = scene.slots[lowest(funnel.matched & ~funnel.usable)].traits.problem
        return short(Check.UNUSABLE if problem else Check.POOL, funnel.usable, problem)
    if funnel.tolerated.bit_count() < need.wanted:
        accepted = scene.accepted(option, scene.slots[lowest(funnel.usable & ~funnel.tolerated)])
        return short(Check.TAINT, funnel.tolerated, (accepted and accepted.taint) or "")
    for rule in need.rules:
        if (having := funnel.tolerated & union(rule.groups)).bit_count() < need.wanted:
            return short(Check.ATTRIBUTE, having, _attribute(scene, rule))
    if funnel.free.bit_count() < need.wanted and _frozen(scene, blocked):
        return short(Check.VANISHED, funnel.free)
    if not _unmet(scene, [need], budget):
        return None
    for rule in need.rules:
        miss = _unmet_rule(scene, rule, [option])
        if miss.reason.free < need.wanted and need.wanted + funnel.free.bit_count() > 1:
            return miss
    if funnel.free.bit_count() < need.wanted:
        return short(Check.FREE, funnel.free, blocked=blocked)
    counters = _unmet(scene, [need._replace(rules=())], budget)
    return short(Check.COUNTERS if counters else Check.TOGETHER, funnel.free, blocked=blocked)


def _frozen(scene: Scene, devices: int) -> bool:
    slots = (scene.slots[device] for device in positions(devices))
    return any(scene.parts[slot.part].state.frozen >> slot.position & 1 for slot in slots)


def _attribute(scene: Scene, rule: Rule) -> str:
    return scene.form.constraints[scene.rules.index(rule)].attribute


def _unmet_rule(scene: Scene, rule: Rule, options: Sequence[Option]) -> Miss:
    attribute = _attribute(scene, rule).rpartition("/")[2]
    needs = [(scene.needs[o.number].wanted, scene.funnels[o.number]) for o in options]
    needed = sum(wanted for wanted, _ in needs)
    free, blocked = union(funnel.free for _, funnel in needs), blocked_devices(scene, options)
    if rule.distinct:
        present = [group for group in rule.groups if group & free]
        return _miss(
            Check.DISTINCT, options, needed, len(present), attribute, blocked & ~union(present)
        )

    def merit(group: int) -> tuple[bool, int]:
        """Whether the group could ever do, and how much of what is needed it has free."""
        large = all((funnel.tolerated & group).bit_count() >= wanted for wanted, funnel in needs)
        useful = sum(min((funnel.free & group).bit_count(), wanted) for wanted, funnel in needs)
        return large, min(useful, (free & group).bit_count())

    best = max(rule.groups, key=merit, default=0)
    return _miss(Check.MATCH, options, needed, merit(best)[1], attribute, blocked & best)


def _conflict(scene: Scene, budget: Budget) -> Miss:
    """Each request can be met alone. Describes the first alternatives that can."""
    choices = [
        next((n for n, o in enumerate(request) if not _unmet_option(scene, o, budget)), 0)
        for request in scene.form.requests
    ]
    for miss in _too_large(scene, [[n] for n in choices]):
        return miss
    options = [request[n] for request, n in zip(scene.form.requests, choices, strict=True)]
    for rule in scene.rules:
        if bound := [option for option in options if rule in scene.needs[option.number].rules]:
            miss = _unmet_rule(scene, rule, bound)
            if miss.reason.free < miss.reason.needed:
                return miss
    # Leave out each request without which the others still do not fit.
    for option in reversed(options[:]):
        others = [other for other in options if other is not option]
        if others and _unmet(scene, [scene.needs[other.number] for other in others], budget):
            options = others
    needs = [scene.needs[option.number] for option in options]
    needed = sum(need.wanted for need in needs)
    free = union(need.candidates for need in needs)
    test = Check.TOGETHER
    if free.bit_count() < needed and not free & scene.stock.shared:
        test = Check.FREE
    elif not free & scene.stock.shared and all(d in scene.stock.counters for d in positions(free)):
        unmetered = replace(scene.stock, counters={})
        test = test if _fails(lambda: solve(needs, unmetered, budget)) else Check.COUNTERS
    return _miss(test, options, needed, free.bit_count(), blocked=blocked_devices(scene, options))
