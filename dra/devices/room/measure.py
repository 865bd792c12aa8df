"""The room on a node, as a number: the devices that the mix's pods could still put to use there.

It adds up two things:

- For each kind of pod, how many more would fit, times the devices that one uses and the number of
  such pods. This falls when a placement leaves remainders that the kind cannot use.
- The same for the average pod of each model of card. Unlike kinds on their own, this sees that a
  node short of CPU is just right for pods that need little, if others need much.

So the unit is one device that is lost to one known pod.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dra.devices.inventory.node_devices import HoldState
from dra.devices.room.cards import (
    Alternatives,
    Card,
    CardChange,
    DeviceSets,
    LayoutCards,
    devices_for,
    outcomes,
    ways_to_place,
)
from dra.devices.room.shapes import PodMix, RequestShape
from dra.devices.solver.packing import DeviceLosses

Table = NDArray[np.float32]
# By model of card: how much of a card one of a request's devices is.
Fractions = Mapping[Hashable, float]

# Losses are equal if they differ by no more than this for each known pod.
ROUNDING = 1e-5
# What the average pods count for, against the kinds. From 2 to 6 packs Alibaba's trace alike.
_AVERAGE_WEIGHT = 3
# Average pods come in slices, this many to a card, so that they fit wherever anything is left.
_SLICES = 1024
_MOST_MODELS = 16
_MOST_COLUMNS = 160
_MOST_ROWS = 50_000
# Stands for the number of pods that fit into a resource of which they ask nothing.
_UNLIMITED = 1e12


class NodeRoom(NamedTuple):
    """What a node has left: millicores, MiB and cards."""

    cpu: int
    memory: int
    cards: CardChange


class CardColumns:
    """Cards as rows of numbers: the devices left for each request, and the slices of each model.

    Columns outlast the mix that asked for them, so that a change of mix seldom costs the rows.
    """

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self._cards: dict[Card, Table] = {}
        self._rows: dict[CardChange, bytes] = {}

    def include(self, columns: Sequence[Hashable]) -> None:
        if new := [each for each in dict.fromkeys(columns) if each not in self.numbers]:
            kept = [*self.numbers, *new]
            kept = kept if len(kept) <= _MOST_COLUMNS else list(dict.fromkeys(columns))
            self.numbers = {column: number for number, column in enumerate(kept)}
            self._cards, self._rows = {}, {}

    def of_card(self, card: Card) -> Table:
        if (row := self._cards.get(card)) is None:
            slices = round(card.free * _SLICES)
            numbers = [
                devices_for(card, column)
                if isinstance(column, RequestShape)
                else slices * (column == card.kind.model)
                for column in self.numbers
            ]
            row = self._cards[card] = np.array(numbers, np.float32)
        return row

    def table(self, changes: Sequence[CardChange]) -> Table:
        if len(self._rows) + len(self._cards) > _MOST_ROWS:
            self._cards, self._rows = {}, {}
        known = self._rows.get
        rows = b"".join([known(each) or self._add_row(each) for each in changes])
        return np.frombuffer(rows, np.float32).reshape(len(changes), -1)

    def _add_row(self, change: CardChange) -> bytes:
        total = np.zeros(len(self.numbers), np.float32)
        for card, count in change.counts:
            total += self.of_card(card) if count == 1 else count * self.of_card(card)
        row = self._rows[change] = total.tobytes()
        return row


class _Term(NamedTuple):
    """A kind of pod, or a slice of an average one."""

    weight: float
    cpu: float
    memory: float
    # Each column that it draws on, with how much.
    needs: Sequence[tuple[Hashable, int]]


class RoomMeasure:
    """For one mix, on the present models of card. Valid until `columns` are given to another."""

    def __init__(
        self, mix: PodMix, fractions: Mapping[RequestShape, Fractions], columns: CardColumns
    ) -> None:
        """Each shape has a request, and each request accepts some model."""
        sizes = {request: request.wanted * min(own.values()) for request, own in fractions.items()}
        terms = [
            _Term(
                count * sum(sizes[request] for request in shape.requests),
                shape.cpu,
                shape.memory,
                [(request, request.wanted) for request in shape.requests],
            )
            for shape, count in mix
        ]
        terms += _average_pods(mix, fractions, sizes)
        columns.include([column for term in terms for column, _ in term.needs])
        self.pods = sum(count for _, count in mix)
        self._columns = columns
        self._losses: dict[Hashable, dict[NodeRoom, tuple[float, float]]] = {}
        self._device_losses: dict[Hashable, DeviceLosses] = {}
        self._card_rooms: dict[Card, float] = {}
        self._remembered = 0
        self._kinds = len(mix)
        self._weights = np.array([term.weight for term in terms], np.float32)
        self._per_cpu = _reciprocals([term.cpu for term in terms])
        self._per_memory = _reciprocals([term.memory for term in terms])
        # For the first need of each term, then the second, and so on. A term repeats its last.
        self._needs = []
        for number in range(max(len(term.needs) for term in terms)):
            needs = [term.needs[min(number, len(term.needs) - 1)] for term in terms]
            wanted = np.array([[each] for _, each in needs], np.float32)
            self._needs.append((np.array([columns.numbers[each] for each, _ in needs]), wanted))
        self._per_device = np.zeros(len(columns.numbers))
        for shape, count in mix:
            for request in shape.requests:
                self._per_device[columns.numbers[request]] += (
                    count * sizes[request] / request.wanted
                )

    def losses(
        self, rooms: Sequence[NodeRoom], cpu: int, memory: int, requests: Alternatives
    ) -> list[tuple[float, float]]:
        """What a pod would cost on each node: in all, and if only devices counted."""
        self._limit_memory()
        known = self._losses.setdefault((cpu, memory, requests), {})
        if new := [room for room in rooms if room not in known]:
            known.update(zip(new, self._new_losses(new, cpu, memory, requests), strict=True))
            self._remembered += len(new)
        return list(map(known.__getitem__, rooms))

    def device_losses(self, device_sets: DeviceSets, requests: Alternatives) -> DeviceLosses:
        """Each device on its own, whatever else the node has. Empty if they are all the same."""
        self._limit_memory()
        if (found := self._device_losses.get((device_sets, requests))) is None:
            options = {option for each in requests for option in each}
            each = [(cards, self._on_cards(cards, state, options)) for cards, state in device_sets]
            differ = len({loss for _, own in each for loss in own.values()}) > 1
            found = tuple((cards.structure, tuple(own.items())) for cards, own in each if differ)
            self._device_losses[device_sets, requests] = found
        return found

    def _limit_memory(self) -> None:
        if self._remembered + len(self._device_losses) + len(self._card_rooms) > _MOST_ROWS:
            self._losses, self._device_losses, self._card_rooms, self._remembered = {}, {}, {}, 0

    def _on_cards(
        self, cards: LayoutCards, state: HoldState, options: Collection[RequestShape]
    ) -> dict[int, int]:
        losses: dict[int, int] = {}
        for slot in cards.slots:
            card = slot.card(state)
            for device, after in (each for option in options for each in outcomes(card, option)):
                loss = round((self._on_card(card) - self._on_card(after)) / (ROUNDING * self.pods))
                losses[slot.devices[device]] = min(loss, losses.get(slot.devices[device], loss))
        return losses

    def _on_card(self, card: Card) -> float:
        if (room := self._card_rooms.get(card)) is None:
            room = float((self._columns.of_card(card) * self._per_device).sum())
            self._card_rooms[card] = room
        return room

    def _new_losses(
        self, rooms: Sequence[NodeRoom], cpu: int, memory: int, requests: Alternatives
    ) -> Iterator[tuple[float, float]]:
        cpus, memories, cards = zip(*rooms, strict=True)
        ways = [ways_to_place(each, requests) for each in cards]
        counts = np.array(list(map(len, ways)))
        # For each way to place the pod, the number of its node.
        nodes = np.repeat(np.arange(len(ways)), counts)
        table = self._columns.table(cards)
        changed = table[nodes] + self._columns.table(list(chain.from_iterable(ways)))
        before, after = self._pods_by_devices(table), self._pods_by_devices(changed)
        kinds = slice(self._kinds)
        of_devices = _weighted(self._weights[kinds], before[kinds, nodes] - after[kinds])
        free = np.array([cpus, memories], np.float32)
        left = np.maximum(free[:, nodes] - np.array([[cpu], [memory]], np.float32), 0)
        in_all = self._on_nodes(before, free)[nodes] - self._on_nodes(after, left)
        # On each node, it will be given the devices that cost least.
        starts = counts.cumsum() - counts
        least = np.minimum.reduceat(of_devices, starts)
        in_all[of_devices > least[nodes] + ROUNDING * self.pods] = np.inf
        return zip(np.minimum.reduceat(in_all, starts).tolist(), least.tolist(), strict=True)

    def _pods_by_devices(self, cards: Table) -> Table:
        """For each term and node, how many pods its cards would do for."""
        by_column = np.ascontiguousarray(cards.T)
        first, *others = (by_column[columns] / wanted for columns, wanted in self._needs)
        for other in others:
            np.minimum(first, other, out=first)
        return np.asarray(np.floor(first, out=first), np.float32)

    def _on_nodes(self, pods: Table, free: Table) -> Table:
        # The halves keep an exact fit from being lost to rounding.
        cpu, memory = free + 0.5
        fitting = self._per_cpu * cpu
        np.minimum(fitting, self._per_memory * memory, out=fitting)
        np.minimum(fitting, pods, out=fitting)
        return _weighted(self._weights, np.floor(fitting, out=fitting))


def _average_pods(
    mix: PodMix, fractions: Mapping[RequestShape, Fractions], sizes: Mapping[RequestShape, float]
) -> list[_Term]:
    # By model, over the pods that accept it: their number, CPU, memory, cards, and devices.
    sums: dict[Hashable, list[float]] = {}
    for shape, count in mix:
        counted = set()
        for request in shape.requests:
            for model, fraction in fractions[request].items():
                own = sums.setdefault(model, [0] * 5)
                if model not in counted:
                    counted.add(model)
                    own[0] += count
                    own[1] += count * shape.cpu
                    own[2] += count * shape.memory
                own[3] += count * request.wanted * fraction * _SLICES
                own[4] += count * sizes[request]
    terms = [
        _Term(_AVERAGE_WEIGHT * pods * size / slices, cpu / slices, memory / slices, [(model, 1)])
        for model, (pods, cpu, memory, slices, size) in sums.items()
        if slices
    ]
    return sorted(terms, key=lambda term: -term.weight)[:_MOST_MODELS]


def _reciprocals(amounts: Sequence[float]) -> Table:
    return np.array([[1 / amount if amount else _UNLIMITED] for amount in amounts], np.float32)


def _weighted(weights: Table, rows: Table) -> Table:
    # Not `@`, whose threads would spin on a scheduler's few cores.
    return np.asarray(np.einsum("k,kn->n", weights, rows), np.float32)
