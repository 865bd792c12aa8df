"""Which nodes and devices a pod can take while leaving the most room for others like those known.

Only devices that belong to one node count. Every answer depends on the present objects alone.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache

from dra.devices.cel.selector import Reads
from dra.devices.inventory.driver_index import LocalDriverIndex
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_devices import AttributeProjection, DeviceLayout
from dra.devices.inventory.slices import PLACES
from dra.devices.room.cards import Alternatives, CardChange, DeviceSets, LayoutCards, fraction_taken
from dra.devices.room.measure import ROUNDING, CardColumns, Fractions, NodeRoom, RoomMeasure
from dra.devices.room.shapes import PodMix, RequestShape
from dra.devices.solver.packing import DeviceLosses
from dra.devices.solver.problem import union

# A selector that tells more kinds of node apart, as by UUID, says nothing about the next pod.
_MOST_LAYOUTS = 256
_MOST_REQUESTS = 1024
# A pod without devices ignores a difference of up to this much for each known pod.
_SLIGHT = 0.01
# A pod with devices leaves the fullest node for the sake of CPU or memory only to save more than
# this, in all and for each known pod. So a short history opens no node that is still whole.
_EVIDENCE, _WORTH_A_NODE = 16, 0.03


class RoomMeter:
    """Call `follow` before each question."""

    def __init__(self, inventory: Inventory) -> None:
        # Covers what every known request reads. `cards_on` changes with it.
        self.projection = _projection([])
        self._inventory = inventory
        self._columns = CardColumns()
        self._cards: dict[DeviceLayout, LayoutCards] = {}
        self._fractions: dict[RequestShape, Fractions] = {}
        self._general: dict[AttributeProjection, bool] = {}
        self._version, self._layouts_may_differ = -1, True
        # The requests for which `follow` has nothing to do.
        self._covered: set[Alternatives] = set()
        self._given: tuple[PodMix, Collection[tuple[int, int]]] = (), ()
        self._known: list[RequestShape] = []
        self._measure: RoomMeasure | None = None

    def follow(
        self, mix: PodMix, node_sizes: Collection[tuple[int, int]], requests: Alternatives
    ) -> bool:
        """Whether there is anything to go by, for a pod with these requests.

        `node_sizes` are the CPU and memory of the empty nodes.
        """
        if (mix, node_sizes) != self._given:
            self._given, self._measure = (mix, node_sizes), None
            self._covered.clear()
        if self._version != self._inventory.version or len(self._covered) > _MOST_REQUESTS:
            self._version, self._layouts_may_differ = self._inventory.version, True
            self._general.clear()
            self._covered.clear()
        if requests not in self._covered:
            own = [option for options in requests for option in options]
            if not (all(map(self._is_general, own)) and self._cover(own)):
                return False
            self._covered.add(requests)
        return self._measure is not None

    def cards_on(self, node: str) -> CardChange:
        """Those that have anything left."""
        return _cards_of(self._sets_on(node))

    def best_nodes(
        self, nodes: Sequence[tuple[NodeRoom, int]], cpu: int, memory: int, requests: Alternatives
    ) -> int:
        """Those on which a pod that asks for this much would cost the least room."""
        measure = self._measure
        assert measure
        losses = measure.losses([room for room, _ in nodes], cpu, memory, requests)
        pods = measure.pods
        most = min(losses)[0] + (_EVIDENCE + _WORTH_A_NODE * pods if requests else _SLIGHT * pods)
        good = [
            (own[1], mask) for own, (_, mask) in zip(losses, nodes, strict=True) if own[0] <= most
        ]
        most = min(good)[0] + ROUNDING * pods
        return union([mask for loss, mask in good if loss <= most])

    def device_losses(self, node: str, requests: Alternatives) -> DeviceLosses:
        """What it would cost to give each device to the pod. Empty if they all cost the same."""
        assert self._measure
        return self._measure.device_losses(self._sets_on(node), requests)

    def _cover(self, requests: Sequence[RequestShape]) -> bool:
        """Catch up with the mix and these requests. False if they tell too many nodes apart."""
        mix = (request for shape, _ in self._given[0] for request in shape.requests)
        if self._measure is None or self._layouts_may_differ:
            known = list(filter(self._is_general, dict.fromkeys(mix)))
            if known != self._known:
                self._known, self._measure = known, None
        unchecked = [*requests, *(self._known if self._measure is None else ())]
        # Attributes that nobody reads any more make no difference, but for the work.
        projection = _projection([self.projection, *_projections(unchecked)])
        if not self._has_few_layouts(projection):
            projection = _projection(_projections([*requests, *self._known]))
            if not self._has_few_layouts(projection):
                return False
        if projection != self.projection or self._layouts_may_differ:
            self._project(projection)
        self._measure = self._measure or self._new_measure()
        return True

    def _sets_on(self, node: str) -> DeviceSets:
        bit = self._inventory.nodes.bit(node)
        return tuple(
            (self._cards[layout], state)
            for index in self._local_indexes()
            for layout, states in index.groups(self.projection, bit).items()
            for state in states
        )

    def _local_indexes(self) -> Iterator[LocalDriverIndex]:
        return (i for i in self._inventory.driver_indexes() if isinstance(i, LocalDriverIndex))

    def _layouts(self, projection: AttributeProjection) -> list[DeviceLayout]:
        return [layout for index in self._local_indexes() for layout in index.groups(projection)]

    def _has_few_layouts(self, projection: AttributeProjection) -> bool:
        if projection not in self._general:
            self._general[projection] = len(self._layouts(projection)) <= _MOST_LAYOUTS
        return self._general[projection]

    def _is_general(self, request: RequestShape) -> bool:
        return request.matcher is not None and self._has_few_layouts(request.matcher.projection)

    def _project(self, projection: AttributeProjection) -> None:
        layouts, self._layouts_may_differ = self._layouts(projection), False
        if projection != self.projection or self._cards.keys() != set(layouts):
            self._cards = {
                layout: self._cards.get(layout) or LayoutCards(layout, projection.reads)
                for layout in layouts
            }
            self.projection, self._fractions, self._measure = projection, {}, None
            self._covered.clear()

    def _new_measure(self) -> RoomMeasure | None:
        """Without the requests that no node has devices for, and the pods that none could hold."""
        (mix, node_sizes), fractions = self._given, {}
        if len(self._fractions) > _MOST_REQUESTS:
            self._fractions.clear()
        for request in self._known:
            if request not in self._fractions:
                self._fractions[request] = self._fractions_of(request)
            if self._fractions[request]:
                fractions[request] = self._fractions[request]
        possible = tuple(
            (shape._replace(requests=requests), count)
            for shape, count in mix
            if (requests := tuple(filter(fractions.__contains__, shape.requests)))
            and any(shape.cpu <= cpu and shape.memory <= memory for cpu, memory in node_sizes)
        )
        return RoomMeasure(possible, fractions, self._columns) if possible else None

    def _fractions_of(self, request: RequestShape) -> Fractions:
        kinds = {slot.kind for cards in self._cards.values() for slot in cards.slots}
        fractions: dict[Hashable, float] = {}
        for kind in sorted(kinds, key=lambda kind: kind.order):
            if (fraction := fraction_taken(kind, request)) is not None:
                fractions[kind.model] = min(fraction, fractions.get(kind.model, fraction))
        return fractions


@lru_cache(4096)
def _cards_of(device_sets: DeviceSets) -> CardChange:
    cards = (slot.card(state) for own, state in device_sets for slot in own.slots)
    return CardChange.of(Counter(card for card in cards if card.free))


def _projections(requests: Sequence[RequestShape]) -> list[AttributeProjection]:
    return [request.matcher.projection for request in requests if request.matcher]


def _projection(covered: Iterable[AttributeProjection]) -> AttributeProjection:
    attributes = capacity = frozenset[str]()
    for reads in {each.reads for each in covered}:
        if reads is None:
            return AttributeProjection(None, PLACES, False)
        attributes, capacity = attributes | reads.attributes, capacity | reads.capacity
    return AttributeProjection(Reads(attributes, capacity), PLACES, False)
