"""One node's devices, as one form of demand sees them, laid out for the solver."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra.devices.inventory.node_devices import Costs
from dra.devices.inventory.node_index import positions
from dra.devices.solver.demand import Accepted, Fault, Form, Match, Option
from dra.devices.solver.packing import Part, Slot, Taste, rank_devices
from dra.devices.solver.problem import Budget, Need, Rule, Stock, union
from dra.devices.solver.solve import choose_alternatives


class Plan(NamedTuple):
    """For each request, the number of its alternative, and its devices as the scene's bits."""

    choices: tuple[int, ...]
    picks: Sequence[int]


class Spot(NamedTuple):
    """A device by its place in the node's sites, with what is taken of it if it is shared."""

    part: int
    position: int
    share: tuple[int, ...]


@dataclass(slots=True)
class Funnel:
    """The devices that pass each test for an option, and all the tests before it."""

    matched: int = 0
    usable: int = 0
    tolerated: int = 0
    free: int = 0


class Scene:
    def __init__(self, form: Form, parts: Sequence[Part], taste: Taste) -> None:
        self.form = form
        self.parts = parts
        self.taste = taste
        self.slots = rank_devices(parts, taste)
        self.unsettled = any(part.match.structure.has_unsettled_pool for part in parts)
        self._offsets = [0]
        for part in parts:
            self._offsets.append(self._offsets[-1] + len(part.state.left))
        self.stock = self._stock()
        self.rules = [Rule(distinct, self.groups(name)) for distinct, name in form.constraints]
        # For each option.
        self.funnels: list[Funnel] = []
        self.needs = [self._need(option) for option in form.options()]

    def plans(self, budget: Budget) -> Iterator[Plan]:
        """One for each choice of alternatives that fits, the most preferred first."""
        requests = [[self.needs[o.number] for o in request] for request in self.form.requests]
        wanted = [need.wanted for need in self.needs]
        found = choose_alternatives(
            requests, lambda choices: not self.form.excess(choices, wanted), self.stock, budget
        )
        return (Plan(*plan) for plan in found)

    def options(self, plan: Plan) -> list[Option]:
        return [request[n] for request, n in zip(self.form.requests, plan.choices, strict=True)]

    def groups(self, attribute: str) -> tuple[int, ...]:
        """The devices with each value."""
        column = self.form.compared.index(attribute)
        groups: dict[Hashable, int] = {}
        for bit, slot in enumerate(self.slots):
            for value in self.parts[slot.part].match.values[column][slot.position]:
                groups[value] = groups.get(value, 0) | 1 << bit
        return tuple(groups.values())

    def accepted(self, option: Option, slot: Slot) -> Accepted | None:
        return self.parts[slot.part].match.accepted[option.number][slot.position]

    def spot(self, option: Option, device: int) -> Spot:
        slot = self.slots[device]
        accepted = self.accepted(option, slot)
        return Spot(slot.part, slot.position, accepted.share if accepted else ())

    def spots(self, option: Option, devices: int) -> list[Spot]:
        """In the order in which they are published."""
        return sorted(self.spot(option, device) for device in positions(devices))

    def fault(self) -> tuple[int, Fault] | None:
        """A selector's failure on a device that is in question, with the number of its part."""
        for number, (match, state) in enumerate(self.parts):
            for fault in match.faults:
                option = list(self.form.options())[fault.option]
                if option.admin or option.wanted is None or not state.taken >> fault.device & 1:
                    return number, fault
        return None

    def _stock(self) -> Stock:
        shared = 0
        counters = {}
        for bit, slot in enumerate(self.slots):
            match, state = self.parts[slot.part]
            shared |= slot.traits.shared << bit
            costs = match.structure.counters[slot.position]
            if costs and not state.in_use >> slot.position & 1:
                offset = self._offsets[slot.part]
                counters[bit] = tuple((r + offset, n) for r, n in costs) if offset else costs
        left = [amount for part in self.parts for amount in part.state.left]
        names = [r.name for part in self.parts for r in part.match.structure.resources]
        return Stock(shared, counters, left, names)

    def _need(self, option: Option) -> Need:
        funnel = Funnel()
        self.funnels.append(funnel)
        shares = {}
        for number, slot in enumerate(self.slots):
            if (accepted := self.accepted(option, slot)) is None:
                continue
            bit, match, room = 1 << number, self.parts[slot.part].match, True
            if accepted.share and not option.admin:
                shares[number] = self._share(match, slot, accepted)
                room = all(amount <= self.stock.left[r] for r, amount in shares[number])
                if option.wanted is None and not room:
                    continue  # As in Kubernetes, "all" leaves out a shared device that is full.
            funnel.matched |= bit
            if not (slot.traits.problem or match.structure.unsettled >> slot.position & 1):
                funnel.usable |= bit
                if accepted.taint is None:
                    funnel.tolerated |= bit
                    funnel.free |= bit if option.admin or (slot.free and room) else 0
        rules = tuple(self.rules[number] for number in option.constraints)
        candidates = 0 if option.wanted is None and self.unsettled else funnel.free
        for rule in rules:
            candidates &= union(rule.groups)
        wanted = option.wanted or funnel.matched.bit_count() or 1
        return Need(wanted, candidates, option.claim, option.admin, rules, shares)

    def _share(self, match: Match, slot: Slot, accepted: Accepted) -> Costs:
        resources, offset = match.structure.capacities[slot.position], self._offsets[slot.part]
        return tuple((r + offset, n) for r, n in zip(resources, accepted.share, strict=True) if n)
