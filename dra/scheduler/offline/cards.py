"""Devices as people count them: a card and its partitions are one, however many are published."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from dra.api.pods import ResourceHealth
from dra.api.selectors import Taint
from dra.devices.inventory.ledger import Holder
from dra.devices.inventory.slices import is_numa
from dra.devices.inventory.views import BLOCKING_EFFECTS, DeviceView
from dra.scheduler.offline.device_health import UNHEALTHY, DeviceHealth

# In order of preference.
_MODEL_ATTRIBUTES = ("productname", "model", "product", "family")
# Partitions that were made in advance have no counters, but name their card.
_PARENT_ATTRIBUTE = "parentUUID"


class DeviceState(StrEnum):
    FREE = "free"
    HELD = "held"
    # Held in part, with room for another share or partition.
    SHARED = "shared"
    # Other partitions have used up the counters that it needs.
    OVERLAPPED = "overlapped"
    UNUSABLE = "unusable"
    # It has no holder among the claims that the user may list.
    UNKNOWN = "unknown"


@dataclass(slots=True)
class DeviceEntry:
    """A published device, with whether it can be had."""

    device: DeviceView
    state: DeviceState
    # Empty if the device tells none.
    numa: str
    # Known only while a pod runs on it.
    health: ResourceHealth | None

    @staticmethod
    def of(device: DeviceView, health: DeviceHealth, all_claims_seen: bool = True) -> "DeviceEntry":
        report = health.by_device.get((device.driver, device.pool, device.name))
        return DeviceEntry(device, _state(device, all_claims_seen), _numa(device), report)

    @property
    def faults(self) -> list[str]:
        taints = (each for each in self.device.taints if each.effect in BLOCKING_EFFECTS)
        found = [f"tainted with {taint_text(each)}" for each in taints]
        if self.health and self.health.health == UNHEALTHY:
            found.append(f"unhealthy: {self.health.message}".removesuffix(": "))
        return found


class Card:
    """A device by itself, or all that draw on one counter set or have one parent."""

    __slots__ = ("entries", "faults", "holders", "main", "name", "state")

    def __init__(self, name: str, entries: Sequence[DeviceEntry]) -> None:
        self.entries = entries
        self.main = main = entries[0]
        self.name, self.state, self.holders = main.device.name, main.state, main.device.holders
        self.faults = main.faults if main.device.taints or main.health else []
        if len(entries) > 1:
            self._sum_up(name)

    def _sum_up(self, name: str) -> None:
        entries = self.entries
        self.main = max(
            entries, key=lambda entry: (entry.device.fraction, not entry.device.obstacle)
        )
        self.name = self.main.device.name if self.main.device.fraction >= 1 else name
        self.holders = tuple(dict.fromkeys(h for entry in entries for h in entry.device.holders))
        self.faults = list(dict.fromkeys(fault for entry in entries for fault in entry.faults))
        self.state = self.main.state
        if self.holders:
            room = any(entry.device.allocatable for entry in entries)
            self.state = DeviceState.SHARED if room else DeviceState.HELD

    @property
    def model(self) -> str:
        """The driver's name, if the device tells no model."""
        device = self.main.device
        attribute = _model_attribute(tuple(device.attributes))
        return str(device.attributes[attribute]) if attribute else device.driver

    @property
    def partitions(self) -> list[DeviceEntry]:
        """Without the device that stands for the whole card."""
        return [entry for entry in self.entries if entry.device.name != self.name]

    def amounts(self) -> dict[Holder, float]:
        """How much of the card each claim holds."""
        found: dict[Holder, float] = {}
        for device in (entry.device for entry in self.entries):
            size = device.fraction if device.counter_sets else 1 / len(self.entries)
            for holder in device.holders:
                found[holder] = found.get(holder, 0) + size * _share(device, holder)
        return found


def into_cards(entries: Sequence[DeviceEntry]) -> list[Card]:
    """In the order of their first devices."""
    users = Counter((e.device.pool, name) for e in entries for name in e.device.counter_sets)
    groups: dict[Hashable, tuple[str, list[DeviceEntry]]] = {}
    for entry in entries:
        device = entry.device
        key: Hashable
        if device.counter_sets:
            # A set that many cards draw on, such as a power budget, is not the card.
            name = min(device.counter_sets, key=lambda each: users[device.pool, each])
            key = device.pool, name
        elif parent := device.attributes.get(f"{device.driver}/{_PARENT_ATTRIBUTE}"):
            name, key = str(parent), str(parent)
        else:
            name, key = device.name, id(entry)
        groups.setdefault(key, (name, []))[1].append(entry)
    return [Card(name, own) for name, own in groups.values()]


def taint_text(taint: Taint) -> str:
    return f"{taint.key}={taint.value}" if taint.value else taint.key


def _share(device: DeviceView, holder: Holder) -> float:
    taken: Counter[str] = Counter()
    for share in device.shares:
        if share.holder == holder:
            taken.update(device.consumed_by(share))
    fractions = (taken[name] / q.nanos for name, q in device.capacity.items() if q.nanos > 0)
    return min(max(fractions, default=1), 1) if taken else 1


def _state(device: DeviceView, all_claims_seen: bool) -> DeviceState:
    if device.holders:
        return DeviceState.SHARED if device.allocatable else DeviceState.HELD
    if device.allocatable:
        return DeviceState.FREE if all_claims_seen else DeviceState.UNKNOWN
    return DeviceState.OVERLAPPED if device.overlapped else DeviceState.UNUSABLE


def _numa(device: DeviceView) -> str:
    """A list names the device's own NUMA node first, and then those that are as near."""
    name = next(filter(is_numa, device.attributes), "")
    value = device.attributes.get(name, "")
    return str(value[0] if isinstance(value, tuple) else value)


@lru_cache(maxsize=256)
def _model_attribute(names: tuple[str, ...]) -> str:
    by_short = {name.rpartition("/")[2].lower(): name for name in names}
    return next((by_short[each] for each in _MODEL_ATTRIBUTES if each in by_short), "")
