"""Which devices a quota's entry covers. When that cannot be told, it covers them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dra.api.claims import DeviceClass, DeviceSelector, ResourceClass
from dra.devices.cel.selector import DeviceFacts, Reads, SelectorError, compile_selector
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import AttributeProjection, DeviceLayout, interned
from dra.devices.inventory.pools import DevicePool


class EntryProblem(NamedTuple):
    # Continues "Entry NAME ...".
    what: str
    remedy: str


class Coverage(NamedTuple):
    """Masks of a layout's devices."""

    covered: int
    # Those of them on which no selector failed.
    certain: int


# Devices that draw on one counter set are one card.
Cards = frozenset[Hashable]


class PoolCoverage(NamedTuple):
    cards: Cards
    # How a selector has failed on one of them, if one has.
    failure: str


class DeviceScope:
    """Interned, so that the quotas of all teams share what is known about one kind of device."""

    def __init__(self, of_class: tuple[str, ...], own: tuple[str, ...], negotiated_by: str) -> None:
        # If set, it covers all that this driver's controller allocates, and no published device.
        self.negotiated_by = negotiated_by
        self._of_class = [compile_selector(each) for each in of_class]
        self._own = [compile_selector(each) for each in own]
        self.reads = _joined(each.reads for each in (*self._of_class, *self._own))
        self._coverage: WeakKeyDictionary[DeviceLayout, Coverage] = WeakKeyDictionary()
        self._pools: WeakKeyDictionary[DevicePool, PoolCoverage] = WeakKeyDictionary()

    def test(self, facts: DeviceFacts) -> bool | SelectorError:
        """An error counts as true. A class that fails on a device never hands it out."""
        try:
            if self.negotiated_by or not all(each.matches(facts) for each in self._of_class):
                return False
        except SelectorError:
            return False
        answer: bool | SelectorError = True
        for selector in self._own:
            try:
                if not selector.matches(facts):
                    return False
            except SelectorError as error:
                answer = error
        return answer

    def may_cover_driver(self, driver: str) -> bool:
        """For a device of which nothing else is known."""
        for selector in self._of_class:
            with suppress(SelectorError):
                if not selector.matches(DeviceFacts(driver)):
                    return False
        return not self.negotiated_by

    def coverage(self, layout: DeviceLayout) -> Coverage:
        """The layout must be of a projection that `widened` has made for this scope."""
        if (known := self._coverage.get(layout)) is None:
            answers = [self.test(facts) for facts in layout.facts]
            known = self._coverage[layout] = Coverage(
                sum(bool(answer) << n for n, answer in enumerate(answers)),
                sum((answer is True) << n for n, answer in enumerate(answers)),
            )
        return known

    def in_pools(self, inventory: Inventory) -> Iterator[PoolCoverage]:
        for driver_index in inventory.driver_indexes():
            for pool in driver_index.pools.values():
                if pool not in self._pools:
                    self._pools[pool] = self._in_pool(pool)
                yield self._pools[pool]

    def _in_pool(self, pool: DevicePool) -> PoolCoverage:
        cards: set[Hashable] = set()
        failure = ""
        for device in pool.devices.values():
            if answer := self.test(device.facts):
                counters = device.counters
                cards.add((pool.key, counters[0][0].counter_set) if counters else device)
                failure = failure or ("" if answer is True else str(answer))
        return PoolCoverage(frozenset(cards), failure)


def scope_of(
    class_name: str,
    selectors: Sequence[DeviceSelector],
    resource_classes: Mapping[str, ResourceClass],
    device_classes: Mapping[str, DeviceClass],
) -> tuple[DeviceScope, EntryProblem | None]:
    """A faulty part is left out, which widens the scope."""
    problems: list[EntryProblem] = []
    if negotiated := resource_classes.get(class_name):
        what = f"has selectors, which cannot narrow the ResourceClass {class_name}"
        problem = EntryProblem(what, "Remove the selectors.") if selectors else None
        return interned(DeviceScope, (), (), negotiated.driver_name), problem
    of_class: tuple[str, ...] = ()
    if device_class := device_classes.get(class_name):
        of_class = (*_valid(device_class.spec.selectors, f" of class {class_name}", problems),)
    else:
        what = f"counts devices of every class, as its class {class_name} does not exist"
        problems.append(EntryProblem(what, "Create the class, or correct deviceClassName."))
    own = (*_valid(selectors, "", problems),)
    return interned(DeviceScope, of_class, own, ""), next(iter(problems), None)


def widened(projection: AttributeProjection, scopes: Iterable[DeviceScope]) -> AttributeProjection:
    """So that it tells apart the devices that the scopes do."""
    return projection._replace(reads=_joined([projection.reads, *(s.reads for s in scopes)]))


def layouts(inventory: Inventory, scopes: Sequence[DeviceScope]) -> Iterator[DeviceLayout]:
    """Each kind of device set in the cluster, as far as these scopes can tell."""
    projection = widened(AttributeProjection(_joined(()), (), False), scopes)
    for driver_index in inventory.driver_indexes():
        yield from driver_index.groups(projection)


def _valid(
    selectors: Sequence[DeviceSelector], owner: str, problems: list[EntryProblem]
) -> Iterator[str]:
    for number, selector in enumerate(selectors):
        try:
            if selector.cel is None:
                raise SelectorError("it has no cel expression")
            yield compile_selector(selector.cel.expression).expression
        except SelectorError as error:
            what = f"counts devices without selectors[{number}]{owner}, which is invalid: {error}"
            problems.append(EntryProblem(what, "Correct the selector."))


def _joined(each: Iterable[Reads | None]) -> Reads | None:
    attributes: frozenset[str] = frozenset()
    capacity: frozenset[str] = frozenset()
    for reads in each:
        if reads is None:
            return None
        attributes, capacity = attributes | reads.attributes, capacity | reads.capacity
    return Reads(attributes, capacity)
