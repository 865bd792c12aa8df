"""The sets of nodes that a gang is tried on, best first. Only arithmetic on each node's room."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dra.devices.inventory.node_index import NodeIndex
from dra.scheduler.cycle.gangs.shapes import MemberShape


class Candidate(NamedTuple):
    # Lower is better: members left over, values at each preferred level, and spare room.
    rank: tuple[int, tuple[float, ...], int]
    # The value of the required label, if there is one.
    domain: str
    nodes: int


class Domains:
    def __init__(self, index: NodeIndex, shapes: Sequence[MemberShape]) -> None:
        """The first shape's room says how tight a domain is."""
        self._index = index
        self._shapes = shapes

    def holds(self, nodes: int) -> int:
        """No fewer members than fit there."""
        return sum(min(shape.room.total(nodes), len(shape.pods)) for shape in self._shapes)

    def split(self, label: str, nodes: int) -> dict[str, int]:
        """By the label's value. Nodes without it are left out."""
        masks = self._index.by_label(label)
        if nodes.bit_count() < len(masks):
            found = (self._index.labels(name).get(label) for name in self._index.names(nodes))
            masks = {value: masks[value] for value in found if value is not None}
        return {value: both for value, mask in masks.items() if (both := mask & nodes)}

    def candidates(self, domain: str, nodes: int, prefer: Sequence[str]) -> Iterator[Candidate]:
        """Room is kept for members beyond the minimum too, as far as the domain has any."""
        count = self.holds(nodes)
        for values, narrowed in self._narrowed(nodes, count, prefer):
            yield Candidate((-count, values, self._size(narrowed)), domain, narrowed)

    def _narrowed(
        self, nodes: int, count: int, levels: Sequence[str]
    ) -> Iterator[tuple[tuple[float, ...], int]]:
        """Ends with all of `nodes`, since the room in fewer may prove less than it was counted."""
        if not levels:
            yield (), nodes
            return
        parts = list(self.split(levels[0], nodes).values())
        choices = [[part] for part in parts if self.holds(part) >= count]
        for chosen in choices or filter(None, [self._fewest(parts, count)]):
            for values, narrowed in self._narrowed(sum(chosen), count, levels[1:]):
                yield (len(chosen), *values), narrowed
        if not (choices or parts):  # No node has this label, but the next may still tell.
            for values, narrowed in self._narrowed(nodes, count, levels[1:]):
                yield (float("inf"), *values), narrowed
        elif choices != [[nodes]]:
            yield (float("inf"), float("inf")), nodes

    def _fewest(self, parts: list[int], count: int) -> list[int]:
        """The largest, and for the rest the tightest that will do. Empty if all are too few."""
        parts = sorted(parts, key=lambda part: (-self.holds(part), -self._size(part)))
        taken = 0
        for position, part in enumerate(parts):
            if self.holds(taken | part) >= count:
                enough = (each for each in parts[position:] if self.holds(taken | each) >= count)
                return [*parts[:position], min(enough, key=self._size)]
            taken |= part
        return []

    def _size(self, nodes: int) -> int:
        return self._shapes[0].room.total(nodes)
