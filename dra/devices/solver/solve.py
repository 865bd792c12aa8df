"""The exact solver. It counts, then matches, and searches only where it must.

    choose_alternatives   which of each request's alternatives, earliest first
    solve                 which compatibility group for each counter set, and which value for each
                          matchAttribute; then matching, or `search`

Both raise OutOfBudgetError rather than give a wrong answer.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from dra.devices.solver.matching import match, may_fit
from dra.devices.solver.problem import (
    AttributeRule,
    DeviceSupply,
    Need,
    OutOfBudgetError,
    StepBudget,
    lowest,
    merge_overlapping,
    union,
)
from dra.devices.solver.search import BacktrackingSearch

# For each request, the numbers of the alternatives that are still in question.
OpenChoices = Sequence[Sequence[int]]


def solve(needs: Sequence[Need], supply: DeviceSupply, budget: StepBudget) -> list[int] | None:
    """The devices for each need, or None if they cannot all be met."""
    try:
        return _solve_compatible(needs, supply, budget)
    except RecursionError:  # Many hundreds of devices, in one tangle.
        raise OutOfBudgetError from None


def choose_alternatives(
    requests: Sequence[Sequence[Need]],
    within_limits: Callable[[OpenChoices], bool],
    supply: DeviceSupply,
    budget: StepBudget,
) -> Iterator[tuple[tuple[int, ...], list[int]]]:
    """Each choice of alternatives that can be met, with its devices, in order of preference."""

    def explore(choices: OpenChoices) -> Iterator[tuple[tuple[int, ...], list[int]]]:
        budget.spend(len(choices))
        if not (all(choices) and within_limits(choices)):
            return
        needs = [_loosest([r[n] for n in own]) for r, own in zip(requests, choices, strict=True)]
        picks = solve(needs, supply, budget)
        if picks is None:
            return
        request = next((r for r, own in enumerate(choices) if len(own) > 1), None)
        if request is None:
            yield tuple(own[0] for own in choices), picks
            return
        for number in choices[request]:
            yield from explore([*choices[:request], [number], *choices[request + 1 :]])

    def possible(options: Sequence[Need]) -> list[int]:
        if len(options) == 1:
            return [0]
        return [n for n, need in enumerate(options) if solve([need], supply, budget) is not None]

    return explore([possible(options) for options in requests])


def _loosest(options: Sequence[Need]) -> Need:
    """A need that can be met whenever one of these can."""
    if len(options) == 1:
        return options[0]
    first = options[0]
    rules = tuple(
        rule
        for rule in first.rules
        if all(rule in need.rules and need.view(rule) is first.view(rule) for need in options)
    )
    return Need(
        min(need.wanted for need in options),
        union(need.candidates for need in options),
        first.claim,
        rules=rules,
        derived=first.derived,
    )


def _solve_compatible(
    needs: Sequence[Need], supply: DeviceSupply, budget: StepBudget
) -> list[int] | None:
    """A group is chosen only for a counter set on which a solution turns out to mix them."""
    picks = _solve(needs, supply, budget)
    if picks is None or not supply.compatibility:
        return picks
    taken = union(own for need, own in zip(needs, picks, strict=True) if not need.admin)
    broken = next((rule for rule in supply.compatibility if not rule.allows(taken)), None)
    if broken is None:
        return picks
    for group in sorted(broken.groups, key=lambda group: -(group & taken).bit_count()) or [0]:
        narrowed = [need if need.admin else need.among(group | ~broken.members) for need in needs]
        if (picks := _solve_compatible(narrowed, supply, budget)) is not None:
            return picks
    return None


def _solve(needs: Sequence[Need], supply: DeviceSupply, budget: StepBudget) -> list[int] | None:
    budget.spend(len(needs))
    if not may_fit(needs, supply.shared, budget):
        return None
    picks = [0] * len(needs)
    for members in _independent(needs, supply):
        found = _solve_linked([needs[n] for n in members], supply, budget)
        if found is None:
            return None
        for number, devices in zip(members, found, strict=True):
            picks[number] = devices
    return picks


def _independent(needs: Sequence[Need], supply: DeviceSupply) -> list[list[int]]:
    """Sets of needs that share no device, counter or rule: one's failure is not another's fault."""
    if len(needs) == 1:
        return [[0]]
    rules = {rule: n for n, rule in enumerate({r: 0 for need in needs for r in need.rules})}
    touched = [
        supply.with_cards(need.candidates) << len(rules) | union(1 << rules[r] for r in need.rules)
        for need in needs
    ]
    return [[n for n, own in enumerate(touched) if own & s] for s in merge_overlapping(touched)]


def _solve_linked(
    needs: Sequence[Need], supply: DeviceSupply, budget: StepBudget
) -> list[int] | None:
    rules = dict.fromkeys(rule for need in needs for rule in need.rules)
    viable = {rule: _viable_values(rule, needs, budget) for rule in rules if not rule.distinct}
    if not viable:
        if rules or any(need.admin or need.candidates & supply.metered for need in needs):
            return BacktrackingSearch(needs, supply, budget).run()
        return match([need.wanted for need in needs], [n.candidates for n in needs], budget)
    rule = min(viable, key=lambda rule: len(viable[rule]))
    failed: set[Hashable] = set()
    for value in viable[rule]:
        if failed and _value_symmetry_key(rule, value, needs, supply, budget) in failed:
            continue
        narrowed = [
            need._replace(
                candidates=need.candidates & need.view(rule).groups[value],
                rules=tuple(other for other in need.rules if other is not rule),
            )
            if rule in need.rules
            else need
            for need in needs
        ]
        if (picks := _solve(narrowed, supply, budget)) is not None:
            return picks
        failed.add(_value_symmetry_key(rule, value, needs, supply, budget))
    return None


def _viable_values(rule: AttributeRule, needs: Sequence[Need], budget: StepBudget) -> list[int]:
    """The values that have enough devices, the one with the best device first."""
    bound = [need for need in needs if rule in need.rules]
    budget.spend(1 + len(rule.groups) * len(bound) // 8)
    groups = dict.fromkeys(range(len(rule.groups)), 0)
    for need in bound:
        own = need.view(rule).groups
        groups = {
            value: devices | usable
            for value, devices in groups.items()
            if (usable := need.candidates & own[value]).bit_count() >= need.wanted
        }
    # A device that suits every value says nothing about which is best.
    telling = ~_common(groups.values())
    return sorted(groups, key=lambda value: lowest(groups[value] & telling))


def _common(groups: Iterable[int]) -> int:
    return ~union(~group for group in groups)


def _value_symmetry_key(
    rule: AttributeRule, value: int, needs: Sequence[Need], supply: DeviceSupply, budget: StepBudget
) -> Hashable:
    """Equal for two values whose devices could trade places without any need noticing."""
    if any(need.derived for need in needs):
        return value
    group = rule.groups[value]
    if rule.overlapping or any(
        other.distinct or other.groups != rule.groups for need in needs for other in need.rules
    ):
        return group
    live = union(need.candidates for need in needs)
    if supply.with_cards(group & live) & live & ~group:
        return group
    return BacktrackingSearch([n._replace(rules=()) for n in needs], supply, budget).fingerprint(
        group & live
    )
