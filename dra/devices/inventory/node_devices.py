"""The devices that one node sees, described so that alike nodes share one description.

A `NodeDevices` is one driver's set of devices as some nodes see it. Three things describe it. Each
is interned, so that alike sets share the object and whatever is cached under it:

    DeviceStructure   what any claim can see: traits, counters, capacity
    DeviceLayout      the structure, and the attributes that one kind of claim reads
    HoldState         what is held
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from dra.devices.cel.selector import DeviceFacts, Reads
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.compatibility import CompatibilityRule, compatibility_rules
from dra.devices.inventory.ledger import Ledger, capacity_spent, counters_spent, is_taken, vanished
from dra.devices.inventory.pools import DevicePool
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


class MeteredResource(NamedTuple):
    """An amount that devices draw on: a shared counter, or one capacity of a shared device."""

    name: str
    total: int
    # The first resource of the same counter set, or of the same shared device.
    card: int
    # Of a counter: as in `DevicePool.series_of`.
    series: tuple[str, int] = ("", 0)


@dataclass(frozen=True, eq=False)
class DeviceStructure:
    """A set of devices without their names and attributes. Masks have a bit for each device."""

    driver: str
    traits: tuple[Traits, ...]
    counters: tuple[Costs, ...]
    # The resource behind each capacity of each shared device.
    capacities: tuple[tuple[int, ...], ...]
    resources: tuple[MeteredResource, ...]
    rare: int
    # The devices of pools that are incomplete or invalid, and whether there is such a pool.
    unsettled: int
    has_unsettled_pool: bool
    # While nothing is held.
    compatibility: tuple[CompatibilityRule, ...]


@dataclass(frozen=True, eq=False)
class HoldState:
    """Which of a set's devices are held, as masks, and what is left of each resource."""

    taken: int
    # Held whole or in part, so that the device's counters are already paid for.
    in_use: int
    # Their pool's counters are not handed out, because a held device has vanished.
    frozen: int
    left: tuple[int, ...]
    compatibility: tuple[CompatibilityRule, ...]


class AttributeProjection(NamedTuple):
    """The attributes and capacities that one kind of claim can tell devices apart by."""

    reads: Reads | None  # None: everything
    compared: tuple[str, ...]
    # Otherwise compared values are numbered, which keeps only which of a set's devices agree.
    literal: bool


class DeviceLayout:
    """A structure with the projected attributes. `facts` are those of any one set that has it."""

    def __init__(self, structure: DeviceStructure, values: Values, seen: Hashable) -> None:
        self.structure = structure
        self.values = values
        self.facts: Sequence[DeviceFacts] = ()


class NodeDevices:
    """One driver's set of devices, as some nodes see it. Replaced when one of its pools is."""

    def __init__(
        self, pools: Mapping[DevicePool, Sequence[PublishedDevice]], ledger: Ledger
    ) -> None:
        self.pools = dict(sorted(pools.items(), key=lambda item: item[0].key))
        self.devices = [device for devices in self.pools.values() for device in devices]
        self.nodes = 0
        self._ledger = ledger
        self._state: HoldState | None = None
        # What each resource is: a counter, or a device's name with a capacity's.
        self._resources: list[tuple[DevicePool, CounterKey | None, str, str]] = []

    @cached_property
    def structure(self) -> DeviceStructure:
        resources: list[MeteredResource] = []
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
                        total, series = pool.counters.get(key, 0), pool.series_of(key)
                        resources.append(MeteredResource(key.name, total, card, series))
                        self._resources.append((pool, key, "", ""))
                counters.append(tuple((numbers[key], n) for key, n in device.counters if n))
                first = len(resources)
                for capacity in device.traits.capacity if device.traits.shared else ():
                    resources.append(MeteredResource(capacity.key, capacity.total, first))
                    self._resources.append((pool, None, device.name, capacity.key))
                capacities.append(tuple(range(first, len(resources))))
        return interned(
            DeviceStructure,
            next(iter(self.pools)).key.driver,
            tuple(device.traits for device in self.devices),
            tuple(counters),
            tuple(capacities),
            tuple(resources),
            rare,
            unsettled,
            any(pool.problem for pool in self.pools),
            self._compatibility(Ledger()),
        )

    @property
    def state(self) -> HoldState:
        if self._state is None:
            self._state = self._read_state()
        return self._state

    def forget_state(self) -> None:
        self._state = None

    def layout(self, projection: AttributeProjection) -> DeviceLayout:
        facts = [device.facts for device in self.devices]
        values = tuple(
            self._values(attribute, projection.literal) for attribute in projection.compared
        )
        seen = visible_facts(facts, projection.reads, self.structure.driver)
        layout = interned(DeviceLayout, self.structure, values, (projection.reads, seen))
        layout.facts = layout.facts or facts
        return layout

    def _values(self, attribute: str, literal: bool) -> tuple[tuple[Hashable, ...], ...]:
        values = [device.values(attribute) for device in self.devices]
        if literal:
            return tuple(values)
        numbers: dict[Hashable, int] = {}
        return tuple([tuple([numbers.setdefault(v, len(numbers)) for v in own]) for own in values])

    def _read_state(self) -> HoldState:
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
        compatibility = self.structure.compatibility and self._compatibility(self._ledger)
        return interned(HoldState, taken, in_use, frozen, tuple(left), compatibility)

    def _compatibility(self, ledger: Ledger) -> tuple[CompatibilityRule, ...]:
        rules: list[CompatibilityRule] = []
        first = 0
        for pool, devices in self.pools.items():
            rules += compatibility_rules(pool, devices, first, ledger.holdings(pool.key))
            first += len(devices)
        return tuple(rules)


def idle_state(structure: DeviceStructure) -> HoldState:
    left = tuple(max(r.total, 0) for r in structure.resources)
    return interned(HoldState, 0, 0, 0, left, structure.compatibility)


def visible_facts(facts: Sequence[DeviceFacts], reads: Reads | None, driver: str) -> Hashable:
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
