"""Layouts by the values of one attribute, for selectors that name their devices."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dra.devices.cel.selector import SelectorError, compile_selector
from dra.devices.inventory.node_devices import DeviceLayout


class IndexKey(NamedTuple):
    attribute: str
    # The selectors that come before the one that names values, such as the class's.
    earlier: tuple[str, ...]


class LayoutIndex:
    """Leaves out only layouts whose devices the selectors would all refuse, with no error."""

    def __init__(self, key: IndexKey, layouts: Iterable[DeviceLayout]) -> None:
        self._attribute = key.attribute
        self._earlier = [compile_selector(expression) for expression in key.earlier]
        # Under None: those that matter whichever values are named.
        self._by_value: dict[str | None, dict[DeviceLayout, None]] = defaultdict(dict)
        for layout in layouts:
            self.add(layout)

    def add(self, layout: DeviceLayout) -> None:
        for value in self._values(layout):
            self._by_value[value][layout] = None

    def remove(self, layout: DeviceLayout) -> None:
        for value in set(self._values(layout)):
            del self._by_value[value][layout]
            if not self._by_value[value]:
                del self._by_value[value]

    def having(self, values: Iterable[str]) -> Iterator[DeviceLayout]:
        for value in (None, *sorted(values)):
            yield from self._by_value.get(value, ())

    def _values(self, layout: DeviceLayout) -> Iterator[str | None]:
        if layout.structure.has_unsettled_pool:
            yield None
        for facts in layout.facts:
            try:
                if all(selector.matches(facts) for selector in self._earlier):
                    value = facts.attributes.get(self._attribute)
                    yield value if isinstance(value, str) else None
            except SelectorError:
                yield None
