"""Which held devices must be released, at the least, before a demand could fit on a node.

The conditions are necessary, not sufficient: only the solver says that something fits. They leave
out policies, a shared device's capacity, and all but one constraint of a request.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from cachetools import FIFOCache

from dra.devices.inventory.node_devices import DeviceStructure
from dra.devices.inventory.node_index import positions
from dra.devices.solver.demand import DeviceRequirements, RequestOption
from dra.devices.solver.packing import MatchedDevices
from dra.devices.solver.problem import union

# Summed over the remembered answers, each of which has a mask for each of its node's devices.
_MOST_DEVICES = 65_536


class ReleaseOption(NamedTuple):
    """One way to end a shortfall. Bits number the devices of the node's parts in turn."""

    # How many of the blocked devices must become free.
    missing: int
    # For each of them, the held devices that keep it from being so: itself, or its rivals.
    blocked: tuple[int, ...]

    @property
    def releases(self) -> int:
        """At least this many held devices have to be released."""
        sizes = sorted(mask.bit_count() for mask in self.blocked)
        if sum(sizes) == union(self.blocked).bit_count():
            return sum(sizes[: self.missing])
        return sizes[self.missing - 1]


class Shortfall(NamedTuple):
    """A request that cannot be met until the devices of one of its release options are free."""

    release_options: tuple[ReleaseOption, ...]
    # The least over its options, and whose devices they are.
    releases: int
    drivers: frozenset[str]


class ShortfallCache:
    """The shortfalls of each node state that was asked about."""

    def __init__(self) -> None:
        # Each value is the node's number of devices, as its size, and the shortfalls.
        self._known: FIFOCache[Hashable, tuple[int, tuple[Shortfall, ...]]] = FIFOCache(
            _MOST_DEVICES, getsizeof=itemgetter(0)
        )

    def of(
        self, requirements: DeviceRequirements, parts: tuple[MatchedDevices, ...]
    ) -> tuple[Shortfall, ...]:
        try:
            return self._known[requirements, parts][1]
        except KeyError:
            found = _shortfalls(requirements, parts)
            size = 1 + sum(len(part.match.structure.traits) for part in parts)
            self._known[requirements, parts] = min(size, _MOST_DEVICES), found
            return found


def _shortfalls(
    requirements: DeviceRequirements, parts: tuple[MatchedDevices, ...]
) -> tuple[Shortfall, ...]:
    blockers = list(_blockers(parts))
    drivers = [part.match.structure.driver for part in parts for _ in part.match.structure.traits]
    found = []
    for choices in _counting_conditions(requirements, parts):
        release_options = []
        for wanted, devices in choices:
            blocked = tuple(blockers[n] for n in positions(devices) if blockers[n])
            if devices.bit_count() >= wanted:
                release_options.append(
                    ReleaseOption(wanted - devices.bit_count() + len(blocked), blocked)
                )
        if all(release_option.missing > 0 for release_option in release_options):
            held = union(
                mask for release_option in release_options for mask in release_option.blocked
            )
            releases = min(
                (release_option.releases for release_option in release_options), default=0
            )
            found.append(
                Shortfall(
                    tuple(release_options), releases, frozenset(drivers[n] for n in positions(held))
                )
            )
    return tuple(found)


def _counting_conditions(
    requirements: DeviceRequirements, parts: Sequence[MatchedDevices]
) -> Iterator[list[tuple[int, int]]]:
    """Each is a choice between ways to have a number of different devices among a set."""
    least = []
    for request in requirements.requests:
        if any(option.admin for option in request):
            continue
        accepted = [(option.wanted or 1, _accepted(option, parts), option) for option in request]
        least.append((min(n for n, _, _ in accepted), union(own for _, own, _ in accepted)))
        yield [
            (n, own & group) for n, own, o in accepted for group in _groups(requirements, o, parts)
        ]
    # Requests that draw on the same devices add up, unless they can share one.
    traits = (traits for part in parts for traits in part.match.structure.traits)
    shared = union(own.shared << n for n, own in enumerate(traits))
    for devices in dict.fromkeys(own for _, own in least):
        counts = [count for count, own in least if not own & ~devices]
        if len(counts) > 1 and not devices & shared:
            yield [(sum(counts), devices)]


def _accepted(option: RequestOption, parts: Sequence[MatchedDevices]) -> int:
    answers = (answer for part in parts for answer in part.match.accepted[option.number])
    return union(1 << n for n, answer in enumerate(answers) if answer and answer.taint is None)


def _groups(
    requirements: DeviceRequirements, option: RequestOption, parts: Sequence[MatchedDevices]
) -> list[int]:
    """Its devices all come from one of these."""
    for distinct, attribute in (requirements.constraints[number] for number in option.constraints):
        if not distinct:
            columns = (part.match.values_of(attribute, requirements, option) for part in parts)
            groups: dict[Hashable, int] = {}
            for n, values in enumerate(own for column in columns for own in column):
                for value in values:
                    groups[value] = groups.get(value, 0) | 1 << n
            return list(groups.values())
    return [-1]


def _blockers(parts: Sequence[MatchedDevices]) -> Iterator[int]:
    offset = 0
    for match, state in parts:
        for traits, rivals in zip(match.structure.traits, _rivals(match.structure), strict=True):
            yield 0 if traits.shared else (rivals & state.in_use) << offset
        offset += len(match.structure.traits)


@lru_cache(maxsize=256)
def _rivals(structure: DeviceStructure) -> list[int]:
    """For each device: itself, and those beside which its counters cannot be paid."""
    users: dict[int, list[tuple[int, int]]] = {}
    for position, costs in enumerate(structure.counters):
        for resource, amount in costs:
            users.setdefault(resource, []).append((position, amount))
    return [
        1 << position
        | union(
            1 << other
            for resource, amount in costs
            for other, theirs in users[resource]
            if amount + theirs > structure.resources[resource].total
        )
        for position, costs in enumerate(structure.counters)
    ]
