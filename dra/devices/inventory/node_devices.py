"""Nodes grouped by what a claim can tell about their devices.

A site is the devices of one driver that some nodes see. Three things describe it, and each is
interned, so that alike sites share the object and whatever is cached under it:

    structure   what any claim can see: traits, counters, capacity
    layout      the structure, and the attributes that one kind of claim reads (its lens)
    state       what is held

A channel is a driver's node-local sites, or its other ones. A node has at most one site in each
channel, so a change to a network-attached pool does not touch thousands of node-local sites.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from dra.devices.cel.selector import DeviceFacts, Reads
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.ledger import Ledger, capacity_spent, counters_spent, is_taken, vanished
from dra.devices.inventory.pools import Pool
from dra.devices.inventory.slices import CounterKey, PublishedDevice, Traits

T = TypeVar("T")
# Pairs of a resource's number (a counter, or a shared device's capacity) and an amount.
Costs = tuple[tuple[int, int], ...]
# For each attribute, each device's values.
Values = tuple[tuple[tuple[Hashable, ...], ...], ...]

_interned: WeakValueDictionary[object, Any] = WeakValueDictionary()


def interned(kind: type[T], *fields: Hashable) -> T:
    """The one living `kind(*fields)`. It hashes by identity, however large its fields are."""
    key = (kind, fields)
    found: T | None = _interned.get(key)
    if found is None:
        found = _interned[key] = kind(*fields)
    return found


class Resource(NamedTuple):
    name: str
    total: int
    # The first resource of the same counter set, or of the same shared device.
    card: int


@dataclass(frozen=True, eq=False)
class Structure:
    driver: str
    traits: tuple[Traits, ...]
    counters: tuple[Costs, ...]
    # The resource behind each capacity of each shared device.
    capacities: tuple[tuple[int, ...], ...]
    resources: tuple[Resource, ...]
    rare: int
    # The devices of pools that are incomplete or invalid, and whether there is such a pool.
    unsettled: int
    has_unsettled_pool: bool


@dataclass(frozen=True, eq=False)
class State:
    taken: int
    # Held whole or in part, so that the device's counters are already paid for.
    in_use: int
    # Their pool's counters are not handed out, because a held device has vanished.
    frozen: int
    left: tuple[int, ...]


class Lens(NamedTuple):
    reads: Reads | None  # None: everything
    compared: tuple[str, ...]
    # Otherwise compared values are numbered, which keeps only which of a site's devices agree.
    literal: bool


class Layout:
    """`facts` are those of any one of the sites that have this layout."""

    def __init__(self, structure: Structure, values: Values, seen: Hashable) -> None:
        self.structure = structure
        self.values = values
        self.facts: Sequence[DeviceFacts] = ()


class Site:
    """Replaced when one of its pools is."""

    def __init__(self, pools: Mapping[Pool, Sequence[PublishedDevice]], ledger: Ledger) -> None:
        self.pools = dict(sorted(pools.items(), key=lambda item: item[0].key))
        self.devices = [device for devices in self.pools.values() for device in devices]
        self.nodes = 0
        self._ledger = ledger
        self._state: State | None = None
        # What each resource is: a counter, or a device's name with a capacity's.
        self._resources: list[tuple[Pool, CounterKey | None, str, str]] = []

    @cached_property
    def structure(self) -> Structure:
        resources: list[Resource] = []
        counters: list[Costs] = []
        capacities = []
        rare = unsettled = 0
        for pool, devices in self.pools.items():
            numbers: dict[CounterKey, int] = {}
            cards: dict[str, int] = {}
            for device in devices:
                bit = 1 << len(counters)
                rare |= bit if device.name in pool.rare else 0
                unsettled |= bit if pool.problem else 0
                for key, _ in device.counters:
                    if key not in numbers:
                        numbers[key] = len(resources)
                        card = cards.setdefault(key.counter_set, len(resources))
                        resources.append(Resource(key.name, pool.counters.get(key, 0), card))
                        self._resources.append((pool, key, "", ""))
                counters.append(tuple((numbers[key], n) for key, n in device.counters if n))
                first = len(resources)
                for capacity in device.traits.capacity if device.traits.shared else ():
                    resources.append(Resource(capacity.key, capacity.total, first))
                    self._resources.append((pool, None, device.name, capacity.key))
                capacities.append(tuple(range(first, len(resources))))
        return interned(
            Structure,
            next(iter(self.pools)).key.driver,
            tuple(device.traits for device in self.devices),
            tuple(counters),
            tuple(capacities),
            tuple(resources),
            rare,
            unsettled,
            any(pool.problem for pool in self.pools),
        )

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = self._read_state()
        return self._state

    def forget_state(self) -> None:
        self._state = None

    def layout(self, lens: Lens) -> Layout:
        facts = [device.facts for device in self.devices]
        values = tuple(self._values(attribute, lens.literal) for attribute in lens.compared)
        seen = _seen(facts, lens.reads, self.structure.driver)
        layout = interned(Layout, self.structure, values, (lens.reads, seen))
        layout.facts = layout.facts or facts
        return layout

    def _values(self, attribute: str, literal: bool) -> tuple[tuple[Hashable, ...], ...]:
        values = [device.values(attribute) for device in self.devices]
        if literal:
            return tuple(values)
        numbers: dict[Hashable, int] = {}
        return tuple([tuple([numbers.setdefault(v, len(numbers)) for v in own]) for own in values])

    def _read_state(self) -> State:
        taken = in_use = frozen = 0
        bit = 1
        spent = {}
        for pool, devices in self.pools.items():
            holdings = self._ledger.holdings(pool.key)
            unknown = False
            if pool.counters:
                spent[pool] = counters_spent(pool, holdings)
                unknown = bool(vanished(pool, holdings))
            for device in devices:
                if held := holdings.get(device.name):
                    in_use |= bit
                    taken |= bit if is_taken(device, held) else 0
                elif unknown and device.counters:
                    frozen |= bit
                bit <<= 1
        left = []
        for resource, source in zip(self.structure.resources, self._resources, strict=True):
            pool, counter, name, capacity = source
            if counter:
                used = spent[pool][counter] if pool in spent else 0
            else:
                used = capacity_spent(self._ledger.holdings(pool.key).get(name, ()))[capacity]
            left.append(max(resource.total - used, 0))
        return interned(State, taken, in_use, frozen, tuple(left))


def idle_state(structure: Structure) -> State:
    return interned(State, 0, 0, 0, tuple(max(r.total, 0) for r in structure.resources))


def _seen(facts: Sequence[DeviceFacts], reads: Reads | None, driver: str) -> Hashable:
    """What selectors can see. In `repr`, unlike in `==`, True is not 1 and 1Ki is not 1024."""
    if reads is None:
        return repr([(f.attributes, f.capacity) for f in facts])
    attributes, capacity = _keys(reads.attributes, driver), _keys(reads.capacity, driver)
    return repr(
        [f.attributes.get(key) for key in attributes for f in facts]
        + [str(f.capacity.get(key)) for key in capacity for f in facts]
    )


def _keys(names: Iterable[str], driver: str) -> list[str]:
    return sorted(qualified(name, driver) for name in names)
