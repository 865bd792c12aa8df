"""Turns one node's devices and a pod's requirements into the solver's input."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra.devices.inventory.compatibility import CompatibilityRule
from dra.devices.inventory.node_devices import Costs
from dra.devices.inventory.node_index import positions
from dra.devices.solver.demand import Accepted, DeviceRequirements, LayoutMatch, RequestOption
from dra.devices.solver.packing import MatchedDevices, PackingStrategy, RankedDevice, rank_devices
from dra.devices.solver.problem import AttributeRule, DeviceSupply, Need, StepBudget, union
from dra.devices.solver.solve import choose_alternatives


class Solution(NamedTuple):
    """For each request, the number of its alternative, and its devices as the problem's bits."""

    choices: tuple[int, ...]
    picks: Sequence[int]


class DeviceRef(NamedTuple):
    """A device by its place in the node's sets, with what is taken of it if it is shared."""

    part: int
    position: int
    share: tuple[int, ...]


@dataclass(slots=True)
class FilterStages:
    """The devices that pass each test for an option, and all the tests before it."""

    matched: int = 0
    usable: int = 0
    tolerated: int = 0
    free: int = 0


class NodeProblem:
    """Whether these requirements fit on these devices. Bit n is the device `ranking[n]`."""

    def __init__(
        self,
        requirements: DeviceRequirements,
        parts: Sequence[MatchedDevices],
        strategy: PackingStrategy,
    ) -> None:
        self.requirements = requirements
        self.parts = parts
        self.strategy = strategy
        self.ranking = rank_devices(parts, strategy)
        self.unsettled = any(part.match.structure.has_unsettled_pool for part in parts)
        self._offsets = [0]
        for part in parts:
            self._offsets.append(self._offsets[-1] + len(part.state.left))
        self.supply = self._supply()
        # By option number: as `Need.derived`.
        self._derived: dict[int, dict[AttributeRule, AttributeRule]] = {}
        self.rules = [self._rule(number) for number in range(len(requirements.constraints))]
        # For each option.
        self.stages: list[FilterStages] = []
        self.needs = [self._need(option) for option in requirements.options()]

    def solutions(self, budget: StepBudget) -> Iterator[Solution]:
        """One for each choice of alternatives that fits, the most preferred first."""
        requests = [
            [self.needs[o.number] for o in request] for request in self.requirements.requests
        ]
        wanted = [need.wanted for need in self.needs]
        found = choose_alternatives(
            requests,
            lambda choices: not self.requirements.excess(choices, wanted),
            self.supply,
            budget,
        )
        return (Solution(*solution) for solution in found)

    def options(self, solution: Solution) -> list[RequestOption]:
        return [
            request[n]
            for request, n in zip(self.requirements.requests, solution.choices, strict=True)
        ]

    def groups(self, attribute: str) -> tuple[int, ...]:
        """The devices with each published value."""
        return tuple(self._by_value(attribute).values())

    def accepted(self, option: RequestOption, ranked: RankedDevice) -> Accepted | None:
        return self.parts[ranked.part].match.accepted[option.number][ranked.position]

    def ref(self, option: RequestOption, device: int) -> DeviceRef:
        ranked = self.ranking[device]
        accepted = self.accepted(option, ranked)
        return DeviceRef(ranked.part, ranked.position, accepted.share if accepted else ())

    def refs(self, option: RequestOption, devices: int) -> list[DeviceRef]:
        """In the order in which they are published."""
        return sorted(self.ref(option, device) for device in positions(devices))

    def _by_value(self, attribute: str, option: RequestOption | None = None) -> dict[Hashable, int]:
        columns = [
            part.match.values_of(attribute, self.requirements, option) for part in self.parts
        ]
        groups: dict[Hashable, int] = {}
        for bit, ranked in enumerate(self.ranking):
            for value in columns[ranked.part][ranked.position]:
                groups[value] = groups.get(value, 0) | 1 << bit
        return groups

    def _rule(self, number: int) -> AttributeRule:
        distinct, attribute = self.requirements.constraints[number]
        published = self._by_value(attribute)
        derived = {
            option.number: self._by_value(attribute, option)
            for option in self.requirements.options()
            if attribute in option.derived and number in option.constraints
        }
        values = dict.fromkeys(value for own in (published, *derived.values()) for value in own)
        rule = AttributeRule(distinct, tuple(published.get(value, 0) for value in values))
        # Equal views are one object, so that the solver sees which needs are alike.
        views = {rule.groups: rule}
        for option, own in derived.items():
            groups = tuple(own.get(value, 0) for value in values)
            view = views.setdefault(groups, AttributeRule(distinct, groups))
            if view is not rule:
                self._derived.setdefault(option, {})[rule] = view
        return rule

    def _compatibility(self) -> Iterator[CompatibilityRule]:
        def renumbered(part: int, devices: int) -> int:
            return union(
                1 << bit
                for bit, ranked in enumerate(self.ranking)
                if ranked.part == part and devices >> ranked.position & 1
            )

        for number, part in enumerate(self.parts):
            for members, groups in part.state.compatibility:
                own = dict.fromkeys(renumbered(number, group) for group in groups)
                yield CompatibilityRule(renumbered(number, members), tuple(filter(None, own)))

    def _supply(self) -> DeviceSupply:
        shared = 0
        counters = {}
        for bit, ranked in enumerate(self.ranking):
            match, state = self.parts[ranked.part]
            shared |= ranked.traits.shared << bit
            costs = match.structure.counters[ranked.position]
            if costs and not state.in_use >> ranked.position & 1:
                offset = self._offsets[ranked.part]
                counters[bit] = tuple((r + offset, n) for r, n in costs) if offset else costs
        left = [amount for part in self.parts for amount in part.state.left]
        names = [r.name for part in self.parts for r in part.match.structure.resources]
        charged = 0
        if charges := next(filter(None, (part.match.charges for part in self.parts)), None):
            left += charges.left
            names += (f"<allowance {number}>" for number in range(len(charges.left)))
            charged = union(
                1 << bit
                for bit, ranked in enumerate(self.ranking)
                if (own := self.parts[ranked.part].match.charges)
                and any(costs[ranked.position] for costs in own.costs)
            )
        return DeviceSupply(shared, counters, left, names, list(self._compatibility()), charged)

    def _need(self, option: RequestOption) -> Need:
        stages = FilterStages()
        self.stages.append(stages)
        shares: dict[int, Costs] = {}
        forbidden = 0
        for number, ranked in enumerate(self.ranking):
            if (accepted := self.accepted(option, ranked)) is None:
                continue
            bit, match, room = 1 << number, self.parts[ranked.part].match, True
            if accepted.share and not option.admin:
                shares[number] = self._share(match, ranked, accepted)
                room = all(amount <= self.supply.left[r] for r, amount in shares[number])
            if match.charges:
                costs = match.charges.costs[option.number][ranked.position]
                forbidden |= bit if costs is None else 0
                drawn = tuple((self._offsets[-1] + r, n) for r, n in costs or () if n)
                shares[number] = shares.get(number, ()) + drawn
            stages.matched |= bit
            if not (ranked.traits.problem or match.structure.unsettled >> ranked.position & 1):
                stages.usable |= bit
                if accepted.taint is None:
                    stages.tolerated |= bit
                    stages.free |= bit if option.admin or (ranked.free and room) else 0
        rules = tuple(self.rules[number] for number in option.constraints)
        candidates = 0 if option.wanted is None and self.unsettled else stages.free & ~forbidden
        derived = self._derived.get(option.number, {})
        for rule in rules:
            candidates &= union(derived.get(rule, rule).groups)
        wanted = option.wanted or stages.matched.bit_count() or 1
        return Need(wanted, candidates, option.claim, option.admin, rules, shares, derived)

    def _share(self, match: LayoutMatch, ranked: RankedDevice, accepted: Accepted) -> Costs:
        resources, offset = (
            match.structure.capacities[ranked.position],
            self._offsets[ranked.part],
        )
        return tuple((r + offset, n) for r, n in zip(resources, accepted.share, strict=True) if n)
