"""Builds a pool from the newest generation of its slices, checks it, and applies taint rules."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from dra.api.claims import DeviceClass
from dra.api.slices import DeviceTaintRule
from dra.devices.cel.selector import SelectorError, compile_selector
from dra.devices.inventory.slices import (
    UNGROUPED,
    CounterKey,
    PoolKey,
    PublishedDevice,
    PublishedSlice,
    Reach,
    is_place,
    unimplemented,
)


class TaintRule:
    def __init__(self, rule: DeviceTaintRule) -> None:
        self.spec = rule.spec
        self._problem = unimplemented(f"taint rule {rule.name}", rule.spec.unknown_fields("spec."))

    @property
    def class_name(self) -> str | None:
        return self.spec.device_selector.device_class_name if self.spec.device_selector else None

    def covers(self, pool: PoolKey) -> bool:
        selector = self.spec.device_selector
        if selector is None:
            return bool(self._problem)  # The unknown field may be what selects.
        return selector.driver in (None, pool.driver) and selector.pool in (None, pool.name)

    def apply(self, device: PublishedDevice, classes: Mapping[str, DeviceClass]) -> PublishedDevice:
        """For a device of a pool that the rule covers."""
        if not self._selects(device, classes):
            return device
        traits = device.traits
        taints = (*traits.taints, self.spec.taint)
        problem = traits.problem or self._problem
        return replace(device, traits=traits._replace(taints=taints, problem=problem))

    def _selects(self, device: PublishedDevice, classes: Mapping[str, DeviceClass]) -> bool:
        selector = self.spec.device_selector
        if selector is None:
            return True
        if selector.device not in (None, device.name):
            return False
        tests = selector.selectors
        if selector.device_class_name is not None:
            if selector.device_class_name not in classes:
                return False
            tests = classes[selector.device_class_name].spec.selectors + tests
        try:
            return all(
                compile_selector(t.cel.expression).matches(device.facts) for t in tests if t.cel
            )
        except SelectorError:
            return True  # A rule that may mean this device keeps it out of use.


class DevicePool:
    def __init__(
        self,
        key: PoolKey,
        slices: Collection[PublishedSlice],
        rules: Iterable[TaintRule],
        classes: Mapping[str, DeviceClass],
    ) -> None:
        self.key = key
        self.generation = max(s.generation for s in slices)
        current = sorted(
            (s for s in slices if s.generation == self.generation), key=lambda s: s.name
        )
        devices = _with_counter_problems([d for s in current for d in s.devices], current)
        for rule in rules:
            if rule.covers(key):
                devices = [rule.apply(device, classes) for device in devices]
        self.devices = {device.name: device for device in devices}
        self.counters = {
            CounterKey(counter_set, name): amount
            for s in current
            for counter_set, counters in s.counter_sets
            for name, amount in counters.items()
        }
        # The counter sets on which some device has compatibility groups.
        self.grouped_sets = {name for d in devices for name, own in d.groups if own != UNGROUPED}
        # No device of a pool with a problem is handed out.
        self.problem = _incomplete(current) or self._invalid(current, devices)
        self.by_reach: dict[Reach, list[PublishedDevice]] = {}
        for device in self.devices.values():
            self.by_reach.setdefault(device.reach, []).append(device)
        if self.problem:
            # Requests for all devices wait wherever the missing ones may turn up.
            for reach in (s.reach for s in current if any(s.reach)):
                self.by_reach.setdefault(reach, [])

    @property
    def local(self) -> bool:
        """Whether each device is on one named node."""
        return all(reach.node for reach in self.by_reach)

    def series_of(self, counter: CounterKey) -> tuple[str, int]:
        """The name and the total of the series that the counter is in, or else its own.

        Numbered counters of which one device takes several, such as memory-slice-0 to -7, are
        places on one card. Taking all of one place is not taking the whole card.
        """
        return self._series.get(counter, (counter.name, 0))

    @cached_property
    def _series(self) -> Mapping[CounterKey, tuple[str, int]]:
        spanned: set[CounterKey] = set()
        for counters in {device.counters for device in self.devices.values()}:
            taken = Counter(_unnumbered(key) for key, amount in counters if amount)
            spanned.update(series for series, count in taken.items() if count > 1)
        series = {key: _unnumbered(key) for key in self.counters}
        series = {key: own if own in spanned else key for key, own in series.items()}
        totals: Counter[CounterKey] = Counter()
        for key, own in series.items():
            totals[own] += self.counters[key]
        return {key: (own.name, totals[own]) for key, own in series.items()}

    @cached_property
    def rare(self) -> Collection[str]:
        """The devices with an attribute value that is at most half as common as another."""
        devices = self.devices.values()
        rare: list[str] = []
        for name in {name for device in devices for name in device.facts.attributes}:
            values = [device.facts.attributes.get(name) for device in devices]
            if 1 < len(set(values)) < len(values) and not is_place(name):
                counts = Counter(values)
                usual = max(counts.values())
                rare += (
                    device.name
                    for device, value in zip(devices, values, strict=True)
                    if value is not None and 2 * counts[value] <= usual
                )
        return frozenset(rare) or ()

    def _invalid(self, slices: Sequence[PublishedSlice], devices: Sequence[PublishedDevice]) -> str:
        if len(devices) > len(self.devices):
            return f"is invalid: it lists device {_repeated(d.name for d in devices)} twice"
        sets = [name for s in slices for name, _ in s.counter_sets]
        if len(sets) > len(set(sets)):
            return f"is invalid: it lists counter set {_repeated(sets)} twice"
        for device in devices:
            for name, _ in device.groups:
                if name in self.grouped_sets and all(
                    key.counter_set != name for key, _ in device.counters
                ):
                    return f"is invalid: device {device.name} consumes no counter of set {name}"
            for counter, _ in device.counters:
                if counter not in self.counters:
                    return (
                        f"is invalid: device {device.name} consumes counter {counter.name} "
                        f"of set {counter.counter_set}, which does not exist"
                    )
        return ""


def _incomplete(slices: Sequence[PublishedSlice]) -> str:
    for expected in (s.slice_count for s in slices):
        # Only a file can leave the count out.
        if 0 < expected < len(slices):
            return f"is invalid: it has {len(slices)} slices, but resourceSliceCount is {expected}"
        if expected > len(slices):
            return f"is incomplete: it has {len(slices)} of {expected} slices (resourceSliceCount)"
    return ""


@lru_cache(maxsize=4096)
def _unnumbered(key: CounterKey) -> CounterKey:
    return CounterKey(key.counter_set, key.name.rstrip("0123456789"))


def _repeated(names: Iterable[str]) -> str:
    return Counter(names).most_common(1)[0][0]


def _with_counter_problems(
    devices: list[PublishedDevice], slices: Sequence[PublishedSlice]
) -> list[PublishedDevice]:
    problems = {name: s.problem for s in slices if s.problem for name, _ in s.counter_sets}
    for position, device in enumerate(devices if problems else ()):
        for counter, _ in device.counters:
            if problem := problems.get(counter.counter_set):
                devices[position] = replace(device, traits=device.traits._replace(problem=problem))
    return devices
