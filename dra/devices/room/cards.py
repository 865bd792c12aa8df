"""A node's devices as cards, and what a request would leave of them.

A card is a device, or all the partitions that draw on the same counters. Nothing here knows of
constraints between devices: it estimates, and only the solver decides what fits. Everything is
interned, so that alike cards share their answers, on whichever node and in whichever slot.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from dra.devices.cel.selector import Reads
from dra.devices.inventory.node_devices import (
    Costs,
    DeviceLayout,
    HoldState,
    interned,
    visible_facts,
)
from dra.devices.inventory.node_index import positions
from dra.devices.inventory.slices import Traits
from dra.devices.room.shapes import RequestShape
from dra.devices.solver.problem import merge_overlapping, union

_MOST_ANSWERS = 50_000
# Of requests that take next to nothing of a shared device.
_MOST_SHARES = 1024


class CardDevice(NamedTuple):
    """One device of a card. Resources are numbered within the card."""

    traits: Traits
    counters: Costs
    capacities: tuple[int, ...]
    usable: bool


class CardKind:
    """Cards that no known request can tell apart."""

    def __init__(
        self, devices: tuple[CardDevice, ...], totals: tuple[int, ...], seen: Hashable
    ) -> None:
        self.devices = devices
        self.totals = totals
        self.model = frozenset(device.traits.model for device in devices)
        self.order = repr((devices, totals, seen))
        # What says how full it is: its counters, or else its capacities.
        counters = sorted({resource for device in devices for resource, _ in device.counters})
        self.gauges = [each for each in counters or range(len(totals)) if totals[each] > 0]
        # Those whose counters are paid for once, by the first share.
        self.pay_once = union(
            1 << n for n, device in enumerate(devices) if device.counters and device.traits.shared
        )
        # Any one card of this kind, to apply selectors to: its layout, and its devices there.
        self.example: tuple[DeviceLayout, Sequence[int]] | None = None


@dataclass(frozen=True, eq=False)
class Card:
    """A card with what is left of it. Masks have a bit for each of its devices."""

    kind: CardKind
    left: tuple[int, ...]
    blocked: int
    paid: int

    @cached_property
    def free(self) -> float:
        """From 0 to 1."""
        kind = self.kind
        if self.blocked.bit_count() == len(kind.devices):
            return 0
        fractions = [self.left[each] / kind.totals[each] for each in kind.gauges]
        return sum(fractions) / len(fractions) if fractions else 1

    def without(self, device: int, share: Costs) -> "Card | None":
        """Once a request has got this device. None if it cannot."""
        bit, own = 1 << device, self.kind.devices[device]
        left = list(self.left)
        for resource, amount in share if self.paid & bit else share + own.counters:
            left[resource] -= amount
        if self.blocked & bit or min(left, default=0) < 0:
            return None
        blocked = self.blocked if own.traits.shared else self.blocked | bit
        return interned(Card, self.kind, tuple(left), blocked, self.paid | bit & self.kind.pay_once)


@dataclass(frozen=True, eq=False)
class CardChange:
    """How many more or fewer a node has of each card. From no cards, that is all that it has."""

    counts: frozenset[tuple[Card, int]]

    @staticmethod
    def of(counts: Counter[Card]) -> "CardChange":
        return interned(CardChange, frozenset(each for each in counts.items() if each[1]))


class CardSlot(NamedTuple):
    """Where a card's devices and resources are in its layout."""

    kind: CardKind
    devices: Sequence[int]
    resources: Sequence[int]

    def card(self, state: HoldState) -> Card:
        blocked = state.taken | state.frozen
        for rule in state.compatibility:
            blocked |= rule.members & ~union(rule.groups)
        return interned(
            Card,
            self.kind,
            tuple([state.left[each] for each in self.resources]),
            blocked and self._own(blocked),
            self.kind.pay_once and self.kind.pay_once & self._own(state.in_use),
        )

    def _own(self, devices: int) -> int:
        return sum([(devices >> position & 1) << n for n, position in enumerate(self.devices)])


class LayoutCards:
    """A layout, divided into cards."""

    def __init__(self, layout: DeviceLayout, reads: Reads | None) -> None:
        self.structure = layout.structure
        self.slots = list(_slots(layout, reads))


# A node's own devices, for each driver.
DeviceSets = tuple[tuple[LayoutCards, HoldState], ...]


def _slots(layout: DeviceLayout, reads: Reads | None) -> Iterator[CardSlot]:
    structure = layout.structure
    users: dict[int, int] = {}
    for position, costs in enumerate(structure.counters):
        for resource, _ in costs:
            card = structure.resources[resource].card
            users[card] = users.get(card, 0) | 1 << position
    alone = (1 << position for position, costs in enumerate(structure.counters) if not costs)
    for members in (*merge_overlapping(users.values()), *alone):
        own = list(positions(members))
        counters = {resource for n in own for resource, _ in structure.counters[n]}
        resources = sorted(counters.union(*(structure.capacities[n] for n in own)))
        numbers = {resource: number for number, resource in enumerate(resources)}
        devices = tuple(
            CardDevice(
                structure.traits[n],
                tuple((numbers[resource], amount) for resource, amount in structure.counters[n]),
                tuple(numbers[resource] for resource in structure.capacities[n]),
                not (structure.traits[n].problem or structure.unsettled >> n & 1),
            )
            for n in own
        )
        totals = tuple(max(structure.resources[each].total, 0) for each in resources)
        seen = visible_facts([layout.facts[n] for n in own], reads, structure.driver)
        kind = interned(CardKind, devices, totals, (structure.driver, seen, reads))
        kind.example = kind.example or (layout, own)
        yield CardSlot(kind, own, resources)


@lru_cache(_MOST_ANSWERS)
def accepted(kind: CardKind, request: RequestShape) -> Sequence[tuple[int, Costs]]:
    """The devices that the request could have, each with what it would take of its capacity."""
    assert kind.example
    layout, own = kind.example
    if not (match := request.matcher and request.matcher.match(layout)):
        return []
    return [
        (n, tuple(zip(device.capacities, found.share, strict=True)))
        for n, device in enumerate(kind.devices)
        if device.usable and (found := match.accepted[0][own[n]]) and found.taint is None
    ]


@lru_cache(_MOST_ANSWERS)
def outcomes(card: Card, request: RequestShape) -> Sequence[tuple[int, Card]]:
    """Each device that the request could have now, with the card as that would leave it."""
    each = ((n, card.without(n, share)) for n, share in accepted(card.kind, request))
    return [(n, after) for n, after in each if after]


@lru_cache(_MOST_ANSWERS)
def devices_for(card: Card, request: RequestShape) -> int:
    """How many times over the card could give such a request one of its devices."""
    count = 0
    for device, share in accepted(card.kind, request):
        times = 1
        # The devices of one request differ, so then a second share of this one may be of no use.
        if card.kind.devices[device].traits.shared and request.wanted == 1:
            times = min([_MOST_SHARES, *(card.left[r] // amount for r, amount in share if amount)])
        if times and (after := card.without(device, tuple((r, times * n) for r, n in share))):
            card, count = after, count + times
    return count


def fraction_taken(kind: CardKind, request: RequestShape) -> float | None:
    """How much of an idle card one of the request's devices is. None if it accepts none."""
    idle = interned(Card, kind, kind.totals, 0, 0)
    return min((idle.free - after.free for _, after in outcomes(idle, request)), default=None)


# For each of a pod's requests, its alternatives.
Alternatives = tuple[tuple[RequestShape, ...], ...]


@lru_cache(_MOST_ANSWERS)
def ways_to_place(cards: CardChange, requests: Alternatives) -> Sequence[CardChange]:
    """One for each choice of the first device; further ones come from the fullest card.

    A request that these cards cannot meet is taken to be met by devices outside the node.
    """
    devices: list[RequestShape] = []
    for options in requests:
        for option in options:
            if sum([devices_for(card, option) * n for card, n in cards.counts]) >= option.wanted:
                devices += [option] * option.wanted
                break
    if not devices:
        return [CardChange.of(Counter())]
    firsts = [way for card, _ in cards.counts for way in _ways_of_one(card, devices[0])]
    if len(devices) == 1:
        return firsts
    return list({_completed(cards, first, devices[1:]) for first in firsts})


@lru_cache(_MOST_ANSWERS)
def _ways_of_one(card: Card, request: RequestShape) -> Iterable[CardChange]:
    return {_swapped(Counter(), card, after) for _, after in outcomes(card, request)}


def _completed(cards: CardChange, way: CardChange, devices: Sequence[RequestShape]) -> CardChange:
    before, change = dict(cards.counts), Counter(dict(way.counts))
    for request in devices:
        present = (card for card in {*before, *change} if before.get(card, 0) + change[card])
        if able := [card for card in present if outcomes(card, request)]:
            card = min(able, key=lambda c: (c.free, c.kind.order, c.left, c.blocked, c.paid))
            way = _swapped(change, card, outcomes(card, request)[0][1])
    return way


def _swapped(change: Counter[Card], card: Card, after: Card) -> CardChange:
    change[card] -= 1
    change[after] += 1
    return CardChange.of(change)
