"""Which held devices must be released, at the least, before a demand could fit on a node.

The conditions are necessary, not sufficient: only the solver says that something fits. They leave
out policies, a shared device's capacity, and all but one constraint of a request.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from dra.devices.inventory.node_devices import Structure
from dra.devices.inventory.node_index import positions
from dra.devices.solver.demand import Form, Option
from dra.devices.solver.packing import Part
from dra.devices.solver.problem import union

# Summed over the remembered answers, each of which has a mask for each of its node's devices.
_MOST_DEVICES = 65_536


class Way(NamedTuple):
    """Devices are bits, which number those of the node's parts one after the other."""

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


class Gap(NamedTuple):
    """A request that cannot be met as things are. One of its ways has to be opened."""

    ways: tuple[Way, ...]
    # The least over its ways, and whose devices they are.
    releases: int
    drivers: frozenset[str]


class Gaps:
    def __init__(self) -> None:
        self._known: dict[tuple[Form, tuple[Part, ...]], tuple[Gap, ...]] = {}
        self._devices = 0

    def of(self, form: Form, parts: tuple[Part, ...]) -> tuple[Gap, ...]:
        if (found := self._known.get((form, parts))) is None:
            if self._devices > _MOST_DEVICES:
                self._known, self._devices = {}, 0
            found = self._known[form, parts] = _gaps(form, parts)
            self._devices += 1 + sum(len(part.match.structure.traits) for part in parts)
        return found


def _gaps(form: Form, parts: tuple[Part, ...]) -> tuple[Gap, ...]:
    blockers = list(_blockers(parts))
    drivers = [part.match.structure.driver for part in parts for _ in part.match.structure.traits]
    found = []
    for choices in _wishes(form, parts):
        ways = []
        for wanted, devices in choices:
            blocked = tuple(blockers[n] for n in positions(devices) if blockers[n])
            if devices.bit_count() >= wanted:
                ways.append(Way(wanted - devices.bit_count() + len(blocked), blocked))
        if all(way.missing > 0 for way in ways):
            held = union(mask for way in ways for mask in way.blocked)
            releases = min((way.releases for way in ways), default=0)
            found.append(Gap(tuple(ways), releases, frozenset(drivers[n] for n in positions(held))))
    return tuple(found)


def _wishes(form: Form, parts: Sequence[Part]) -> Iterator[list[tuple[int, int]]]:
    """Each is a choice between ways to have a number of different devices among a set."""
    least = []
    for request in form.requests:
        if any(option.admin for option in request):
            continue
        accepted = [(option.wanted or 1, _accepted(option, parts), option) for option in request]
        least.append((min(n for n, _, _ in accepted), union(own for _, own, _ in accepted)))
        yield [(n, own & group) for n, own, o in accepted for group in _groups(form, o, parts)]
    # Requests that draw on the same devices add up, unless they can share one.
    traits = (traits for part in parts for traits in part.match.structure.traits)
    shared = union(own.shared << n for n, own in enumerate(traits))
    for devices in dict.fromkeys(own for _, own in least):
        counts = [count for count, own in least if not own & ~devices]
        if len(counts) > 1 and not devices & shared:
            yield [(sum(counts), devices)]


def _accepted(option: Option, parts: Sequence[Part]) -> int:
    answers = (answer for part in parts for answer in part.match.accepted[option.number])
    return union(1 << n for n, answer in enumerate(answers) if answer and answer.taint is None)


def _groups(form: Form, option: Option, parts: Sequence[Part]) -> list[int]:
    """Its devices all come from one of these."""
    for distinct, attribute in (form.constraints[number] for number in option.constraints):
        if not distinct:
            column = form.compared.index(attribute)
            groups: dict[Hashable, int] = {}
            for n, values in enumerate(own for part in parts for own in part.match.values[column]):
                for value in values:
                    groups[value] = groups.get(value, 0) | 1 << n
            return list(groups.values())
    return [-1]


def _blockers(parts: Sequence[Part]) -> Iterator[int]:
    offset = 0
    for match, state in parts:
        for traits, rivals in zip(match.structure.traits, _rivals(match.structure), strict=True):
            yield 0 if traits.shared else (rivals & state.in_use) << offset
        offset += len(match.structure.traits)


@lru_cache(maxsize=256)
def _rivals(structure: Structure) -> list[int]:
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
