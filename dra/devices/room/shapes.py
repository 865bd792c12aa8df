"""The kinds of pod that a cluster sees, and how many there are of each."""

import heapq
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dra.devices.cel.selector import SelectorError
from dra.devices.inventory.node_devices import interned
from dra.devices.solver.demand import DeviceFilter, DeviceMatcher, lone_matcher

# Twice as many pack Alibaba's trace no better.
_MOST_SHAPES = 64
# Pods whose CPU and memory agree in this many leading bits are one kind.
_AMOUNT_BITS = 4
# Counts are cut to this many bits, so that most pods come and go without changing the mix.
_COUNT_BITS = 3


@dataclass(frozen=True, eq=False)
class RequestShape:
    """A request for some devices, apart from its name and constraints. Interned."""

    filter: DeviceFilter
    wanted: int

    @staticmethod
    def of(device_filter: DeviceFilter, wanted: int) -> "RequestShape":
        return interned(RequestShape, device_filter._replace(derivations=()), wanted)

    @cached_property
    def matcher(self) -> DeviceMatcher | None:
        """None if a selector is invalid."""
        try:
            return lone_matcher(self.filter)
        except SelectorError:
            return None

    @cached_property
    def order(self) -> str:
        """Breaks ties in the same way after a restart."""
        return repr((self.filter, self.wanted))


class PodShape(NamedTuple):
    """What a pod asks of a node: millicores, MiB and devices."""

    cpu: int
    memory: int
    requests: tuple[RequestShape, ...]


# Each shape with its number of pods.
PodMix = tuple[tuple[PodShape, int], ...]


class ShapeCounts:
    """Counts pods as they come and go. The mix depends on the present ones alone."""

    def __init__(self) -> None:
        # By kind: the pods of each exact shape, and the largest shape with the cut count.
        self._exact: dict[PodShape, Counter[PodShape]] = {}
        self._kinds: dict[PodShape, tuple[PodShape, int]] = {}
        self._ranks: dict[PodShape, tuple[object, ...]] = {}
        self._changed: set[PodShape] = set()
        self._mix: PodMix = ()

    def add(self, shape: PodShape, change: int) -> None:
        cpu, memory = (_leading(amount, _AMOUNT_BITS) for amount in shape[:2])
        kind = PodShape(cpu, memory, shape.requests)
        exact = self._exact.setdefault(kind, Counter())
        exact[shape] += change
        if not exact[shape]:
            del exact[shape]
        self._changed.add(kind)
        if not exact:
            del self._exact[kind]
            if kind not in self._kinds:
                self._changed.remove(kind)

    def mix(self) -> PodMix:
        """The kinds that ask for the most devices. The same object for as long as it is equal."""
        if sum(map(self._recount, self._changed)):
            commonest = heapq.nlargest(_MOST_SHAPES, self._ranks, key=self._ranks.__getitem__)
            if (mix := tuple(map(self._kinds.__getitem__, commonest))) != self._mix:
                self._mix = mix
        self._changed.clear()
        return self._mix

    def _recount(self, kind: PodShape) -> bool:
        """Whether that made a difference."""
        if (exact := self._exact.get(kind)) is None:
            del self._kinds[kind], self._ranks[kind]
            return True
        count = _leading(exact.total(), _COUNT_BITS)
        before, self._kinds[kind] = self._kinds.get(kind), (max(exact), count)
        if before == self._kinds[kind]:
            return False
        devices = count * sum(request.wanted for request in kind.requests)
        # The hash makes the choice among equally common kinds a sample of all their sizes.
        self._ranks[kind] = devices, hash(kind[:2]), kind[:2], [r.order for r in kind.requests]
        return True


def _leading(number: int, bits: int) -> int:
    rest = max(number.bit_length() - bits, 0)
    return number >> rest << rest
