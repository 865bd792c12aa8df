"""The solver's input. Devices are bits, numbered so that a lower one is a better choice."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from dra.devices.inventory.compatibility import CompatibilityRule
from dra.devices.inventory.node_devices import Costs
from dra.devices.inventory.node_index import positions


class OutOfBudgetError(Exception):
    """The answer is unknown."""


class StepBudget:
    """Counts steps, not time, so that the same question always gets the same answer."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self.steps:
            raise OutOfBudgetError


@dataclass(frozen=True, eq=False)
class AttributeRule:
    """A constraint. Each group is the devices that have one value; lists make groups overlap."""

    distinct: bool
    groups: tuple[int, ...]

    @cached_property
    def values(self) -> Mapping[int, list[int]]:
        """The groups that each device is in."""
        values: dict[int, list[int]] = {}
        for value, group in enumerate(self.groups):
            for device in positions(group):
                values.setdefault(device, []).append(value)
        return values

    @cached_property
    def overlapping(self) -> bool:
        return sum(self.groups) != union(self.groups)


class Need(NamedTuple):
    """A request for `wanted` different devices, all among `candidates`."""

    wanted: int
    candidates: int
    claim: int = 0
    # Takes nothing, and competes only with its own claim's other needs.
    admin: bool = False
    rules: tuple[AttributeRule, ...] = ()
    # What it would take of each shared device, and of a quota's allowances.
    shares: Mapping[int, Costs] = {}
    # The rules whose attribute it derives, each as it sees that: same values, other devices.
    derived: Mapping[AttributeRule, AttributeRule] = {}

    def view(self, rule: AttributeRule) -> AttributeRule:
        return self.derived.get(rule, rule)

    def among(self, devices: int) -> "Need":
        return self._replace(candidates=self.candidates & devices)

    def competes_with(self, other: "Need") -> bool:
        return self.claim == other.claim or not (self.admin or other.admin)


@dataclass(frozen=True)
class DeviceSupply:
    """Which devices are shared, and the counters and capacity that are left, by number."""

    shared: int
    # What each device takes when it first comes into use.
    counters: Mapping[int, Costs]
    left: Sequence[int]
    names: Sequence[str]
    compatibility: Sequence[CompatibilityRule] = ()
    # The devices that draw on a quota's allowances.
    charged: int = 0

    @cached_property
    def metered(self) -> int:
        """The devices that are not simply free or taken."""
        return self.shared | self.charged | union(1 << device for device in self.counters)

    @cached_property
    def cards(self) -> list[int]:
        """Sets of devices that draw on the same counters."""
        users: dict[int, int] = {}
        for device, costs in self.counters.items():
            for resource, _ in costs:
                users[resource] = users.get(resource, 0) | 1 << device
        return merge_overlapping(users.values())

    def with_cards(self, devices: int) -> int:
        """With those that draw on the same counters or allowances."""
        devices |= union(card for card in self.cards if card & devices)
        return devices | self.charged if devices & self.charged else devices


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def merge_overlapping(masks: Iterable[int]) -> list[int]:
    merged: list[int] = []
    covered = 0
    for mask in masks:
        if mask & covered:
            mask |= union(other for other in merged if other & mask)
            merged = [other for other in merged if not other & mask]
        merged.append(mask)
        covered |= mask
    return merged
