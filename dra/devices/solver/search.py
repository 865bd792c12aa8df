"""Choosing devices where matching is not enough: counters, shared capacity, distinctAttribute.

All three are resources that a choice draws on; a distinct value is one of which there is a single
unit. The search tries the greedy choice, and only then branches. It prunes by bounds, and when a
choice fails it rules out every choice that differs from it only by a symmetry.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from dra.devices.inventory.node_devices import Costs
from dra.devices.inventory.node_index import positions
from dra.devices.solver.matching import match, may_fit
from dra.devices.solver.problem import (
    AttributeRule,
    DeviceSupply,
    Need,
    StepBudget,
    lowest,
    merge_overlapping,
    union,
)


@dataclass(slots=True)
class _PartialChoice:
    """A state of the search. The first three lists have an entry for each need."""

    wanted: list[int]
    candidates: list[int]
    picks: list[int]
    left: list[int]
    # Devices whose counters are paid for.
    opened: int = 0

    def copy(self) -> "_PartialChoice":
        return _PartialChoice(
            self.wanted[:], self.candidates[:], self.picks[:], self.left[:], self.opened
        )

    def unmet(self) -> list[int]:
        return [need for need, wanted in enumerate(self.wanted) if wanted]


class BacktrackingSearch:
    """Finds devices for needs whose rules are all distinct ones."""

    def __init__(self, needs: Sequence[Need], supply: DeviceSupply, budget: StepBudget) -> None:
        self._needs = needs
        self._supply = supply
        self._budget = budget
        self._left = list(supply.left)
        self._kinds: list[Hashable] = list(supply.names)
        self._first_value: dict[AttributeRule, int] = {}
        for rule in dict.fromkeys(rule for need in needs for rule in need.rules):
            self._first_value[rule] = len(self._left)
            self._left += [1] * len(rule.groups)
            self._kinds += [rule] * len(rule.groups)

    def run(self) -> list[int] | None:
        wanted = [need.wanted for need in self._needs]
        candidates = [need.candidates for need in self._needs]
        return self._extend(_PartialChoice(wanted, candidates, [0] * len(wanted), self._left))

    def fingerprint(self, devices: int) -> Hashable:
        """Equal for two sets of devices that can trade places, if they share no resource."""
        candidates = [need.candidates for need in self._needs]
        wanted = [need.wanted for need in self._needs]
        return self._fingerprint(_PartialChoice(wanted, candidates, [], self._left), devices)

    def _extend(self, partial: _PartialChoice) -> list[int] | None:
        if picks := self._greedy(partial.copy()):
            return picks
        while self._narrow(partial):
            need = self._hardest_first(partial)[0]
            device = lowest(partial.candidates[need])
            child = partial.copy()
            self._take(child, need, device)
            if picks := self._extend(child):
                return picks
            twins = self._twin_devices(partial, device)
            for other in self._twin_needs(partial, need):
                partial.candidates[other] &= ~twins
        return None

    def _greedy(self, partial: _PartialChoice) -> list[int] | None:
        for need in self._hardest_first(partial):
            for device in positions(partial.candidates[need]):
                self._budget.spend(1)
                if all(n <= partial.left[r] for r, n in self._costs(partial, need, device)):
                    self._take(partial, need, device)
                    if not partial.wanted[need]:
                        break
            else:
                return None
        return partial.picks

    def _hardest_first(self, partial: _PartialChoice) -> list[int]:
        """The needs with the fewest candidates to spare, and of those the bulkiest."""

        def ease(need: int) -> tuple[int, float]:
            candidates = partial.candidates[need]
            costs = self._costs(partial, need, lowest(candidates)) if candidates else ()
            bulk = sum(amount / max(self._left[resource], 1) for resource, amount in costs)
            return candidates.bit_count() - partial.wanted[need], -bulk

        return sorted(partial.unmet(), key=ease)

    def _take(self, partial: _PartialChoice, need: int, device: int) -> None:
        for resource, amount in self._costs(partial, need, device):
            partial.left[resource] -= amount
        bit, taker = 1 << device, self._needs[need]
        partial.picks[need] |= bit
        partial.wanted[need] -= 1
        partial.candidates[need] &= ~bit
        if not taker.admin:
            partial.opened |= bit
        if not bit & self._supply.shared:
            for number, other in enumerate(self._needs):
                if taker.competes_with(other):
                    partial.candidates[number] &= ~bit

    def _costs(self, partial: _PartialChoice, number: int, device: int) -> Costs:
        need = self._needs[number]
        costs = need.shares.get(device, ())
        for rule in need.rules:
            first = self._first_value[rule]
            costs += tuple((first + value, 1) for value in need.view(rule).values[device])
        if need.admin or partial.opened >> device & 1:
            return costs
        return costs + self._supply.counters.get(device, ())

    def _narrow(self, partial: _PartialChoice) -> bool:
        """Drop the candidates that no longer fit. False if the rest cannot be enough."""
        least: Counter[Hashable] = Counter()
        reachable: set[int] = set()
        for need in partial.unmet():
            self._budget.spend(1 + 2 * partial.candidates[need].bit_count())
            fitting = {}
            for device in positions(partial.candidates[need]):
                costs = self._costs(partial, need, device)
                if all(amount <= partial.left[resource] for resource, amount in costs):
                    fitting[device] = dict(costs)
                    reachable.update(fitting[device])
                else:
                    partial.candidates[need] ^= 1 << device
            if self._room(partial, need, fitting) < partial.wanted[need]:
                return False
            for kind, amount in self._cheapest(fitting).items():
                least[kind] += amount * partial.wanted[need]
        for resource in reachable:
            least[self._kinds[resource]] -= partial.left[resource]
        if any(shortfall > 0 for shortfall in least.values()):
            return False
        needs = [
            self._needs[n]._replace(wanted=partial.wanted[n], candidates=partial.candidates[n])
            for n in partial.unmet()
        ]
        return may_fit(needs, self._supply.shared, self._budget) and self._enough_values(needs)

    def _room(self, partial: _PartialChoice, need: int, fitting: dict[int, dict[int, int]]) -> int:
        """The most that the need could get: each card is limited by what all its parts use."""
        room = len(fitting)
        for card in self._supply.cards:
            costs = [fitting[device] for device in positions(card & partial.candidates[need])]
            limits = [
                partial.left[resource] // least
                for resource in (costs[0] if len(costs) > 1 else ())
                if (least := min(other.get(resource, 0) for other in costs))
            ]
            room -= len(costs) - min([len(costs), *limits])
        return room

    def _cheapest(self, fitting: dict[int, dict[int, int]]) -> dict[Hashable, int]:
        """The least that any candidate takes of each kind of resource."""
        cheapest: dict[Hashable, int] | None = None
        for device, costs in fitting.items():
            # Another need may be the one that pays a shared device's counters.
            waived = dict(
                self._supply.counters.get(device, ()) * (self._supply.shared >> device & 1)
            )
            totals: dict[Hashable, int] = {}
            for resource, amount in costs.items():
                if resource not in waived:
                    kind = self._kinds[resource]
                    totals[kind] = totals.get(kind, 0) + amount
            if cheapest is not None:
                totals = {
                    kind: min(n, totals[kind]) for kind, n in cheapest.items() if kind in totals
                }
            cheapest = totals
        return cheapest or {}

    def _enough_values(self, needs: Sequence[Need]) -> bool:
        for rule in self._first_value:
            bound = [need for need in needs if rule in need.rules]
            values = [
                union(1 << v for n in positions(need.candidates) for v in need.view(rule).values[n])
                for need in bound
            ]
            if match([need.wanted for need in bound], values, self._budget) is None:
                return False
        return True

    def _twin_needs(self, partial: _PartialChoice, need: int) -> list[int]:
        anyone_admin = any(other.admin for other in self._needs)

        def symmetry_key(n: int) -> object:
            other = self._needs[n]
            rivalry = (other.admin, other.claim) if anyone_admin else None
            costs = other.rules, other.derived, other.shares
            return partial.wanted[n], partial.candidates[n], costs, rivalry

        return [other for other in partial.unmet() if symmetry_key(other) == symmetry_key(need)]

    def _twin_devices(self, partial: _PartialChoice, device: int) -> int:
        """The devices that are interchangeable with this one, in its card or one just like it."""
        cards = self._live_cards(partial)
        own = next(card for card in cards if card >> device & 1)
        role = self._role(partial, device, lambda resource: resource)
        places = [
            place
            for place, other in enumerate(positions(own))
            if self._role(partial, other, lambda resource: resource) == role
        ]
        fingerprint = self._fingerprint(partial, own)
        twins = 0
        for card in cards:
            if card == own or (
                card.bit_count() == own.bit_count()
                and self._fingerprint(partial, card) == fingerprint
            ):
                members = list(positions(card))
                twins |= union(1 << members[place] for place in places)
        return twins

    def _live_cards(self, partial: _PartialChoice) -> list[int]:
        """The remaining candidates, split into sets that share no resource."""
        users: dict[int, int] = {}
        live = 0
        for need in partial.unmet():
            live |= partial.candidates[need]
            self._budget.spend(partial.candidates[need].bit_count())
            for device in positions(partial.candidates[need]):
                for resource, _ in self._costs(partial, need, device):
                    users[resource] = users.get(resource, 0) | 1 << device
        cards = merge_overlapping(set(users.values()))
        return cards + [1 << device for device in positions(live & ~union(cards))]

    def _fingerprint(self, partial: _PartialChoice, devices: int) -> Hashable:
        numbers: dict[int, int] = {}

        def renumber(resource: int) -> int:
            return numbers.setdefault(resource, len(numbers))

        roles = [self._role(partial, device, renumber) for device in positions(devices)]
        if not numbers:
            return frozenset(Counter(roles).items())
        return tuple(roles), tuple(partial.left[resource] for resource in numbers)

    def _role(self, partial: _PartialChoice, device: int, rename: Callable[[int], int]) -> Hashable:
        """Who may take the device, and at what cost."""

        def renamed(costs: Costs) -> Iterator[tuple[int, int]]:
            return ((rename(resource), amount) for resource, amount in costs)

        takers = [need for need in partial.unmet() if partial.candidates[need] >> device & 1]
        self._budget.spend(1 + len(takers))
        costs = tuple((need, *renamed(self._costs(partial, need, device))) for need in takers)
        if not self._supply.shared >> device & 1:
            return costs
        # Of a shared device's costs, its counters are paid only once.
        once = 0 if partial.opened >> device & 1 else len(self._supply.counters.get(device, ()))
        return costs, once
