"""The tightest set of devices, by a configured list of topology attributes."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from operator import add

from pydantic import BaseModel, ConfigDict, Field

from dra.devices.policy import Device, DevicePolicy, PolicyRequest

# For each attribute, loosest first, each device's value. A device is its position in these.
_Levels = Sequence[Sequence[Hashable]]
_Devices = tuple[int, ...]


class TopologySettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    driver: str = Field(min_length=1)
    # From the closest bond to the loosest, such as link island, PCIe switch, NUMA node.
    attributes: list[str] = Field(min_length=1)
    # Refuse a node rather than spread a request over several values of this attribute.
    within: str | None = None


class TightestSet(DevicePolicy):
    """Spans the fewest groups of the loosest attribute, then of the next, down to the closest."""

    Settings = TopologySettings
    settings: TopologySettings
    # So a node is asked again only once its devices, or what is held of them, have changed.
    _reads_only_devices = True

    @property
    def driver(self) -> str:  # type: ignore[override]
        return self.settings.driver if self.settings else ""

    def choose(self, request: PolicyRequest, free: Sequence[Device]) -> Iterator[Sequence[Device]]:
        levels = tuple(_values(free, name) for name in reversed(self.settings.attributes))
        within = self.settings.within
        regions = _groups(range(len(free)), _values(free, within) if within else [0] * len(free))
        for chosen in _ranked(levels, regions, request.count):
            yield [free[n] for n in chosen]
        # The claim's other requests and constraints may leave none of those.
        members = [[free[n] for n in region] for region in regions]
        if any(set(request.default) <= set(region) for region in members):
            yield request.default
        for region in members:
            yield from combinations(region, request.count)

    def score(self, request: PolicyRequest, chosen: Sequence[Device]) -> float:
        """Each level is a digit in base `count`, so that a looser one always counts for more."""
        spread = 0.0
        for attribute in self.settings.attributes:
            spread = (spread + max(_values(chosen, attribute))) / len(chosen)
        return 100 * (1 - spread)


def _values(devices: Sequence[Device], attribute: str) -> tuple[int, ...]:
    """Numbered, so that alike nodes give one key. A device that lacks it is close to no other."""
    numbers: dict[Hashable, int] = {}
    values = (d.attributes.get(attribute.removeprefix(f"{d.driver}/"), d) for d in devices)
    keys = (frozenset(value) if isinstance(value, list) else value for value in values)
    return tuple(numbers.setdefault(key, len(numbers)) for key in keys)


def _groups(devices: Sequence[int], values: Sequence[Hashable]) -> tuple[_Devices, ...]:
    groups: dict[Hashable, list[int]] = {}
    for device in devices:
        groups.setdefault(values[device], []).append(device)
    return tuple(map(tuple, groups.values()))


@lru_cache(maxsize=4096)
def _ranked(levels: _Levels, regions: tuple[_Devices, ...], count: int) -> list[_Devices]:
    """The best set of each region, and of each group in case a constraint rules out the others."""
    scopes = [*regions, *(g for r in regions for values in levels for g in _groups(r, values))]
    sets = {_best_sets(scope, count, levels)[count]: 0 for scope in scopes if len(scope) >= count}
    return sorted(sets, key=lambda chosen: _looseness(chosen, range(len(levels[0])), levels))


def _best_sets(devices: _Devices, most: int, levels: _Levels) -> dict[int, _Devices]:
    """The tightest set of each size: a knapsack over the groups of the loosest level."""
    if not levels:
        return {size: devices[:size] for size in range(min(most, len(devices)) + 1)}
    best: dict[int, tuple[tuple[int, ...], _Devices]] = {0: ((0,) * 2 * len(levels), ())}
    for group in _groups(devices, levels[0]):
        parts = _best_sets(group, most, levels[1:]).values()
        priced = [(_looseness(part, group, levels), part) for part in parts if part]
        for cost, chosen in list(best.values()):
            for extra, part in priced:
                size, total = len(chosen) + len(part), tuple(map(add, cost, extra))
                if size <= most and (size not in best or total < best[size][0]):
                    best[size] = total, chosen + part
    return {size: chosen for size, (_, chosen) in best.items()}


def _looseness(chosen: _Devices, free: Sequence[int], levels: _Levels) -> tuple[int, ...]:
    """The groups spanned at each level; then their sizes, so that large ones stay whole."""
    spans, sizes = [], []
    for values in levels:
        spanned = {values[device] for device in chosen}
        spans.append(len(spanned))
        sizes.append(sum(values[device] in spanned for device in free))
    return (*spans, *sizes)
