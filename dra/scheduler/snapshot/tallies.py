"""Counts by node, kept as masks while pods come and go, so that no cycle has to count.

What is fed from `watch_placements` is also right inside a trial, without AddPod or RemovePod.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from cachetools import FIFOCache

from dra.api.base import Object
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.devices.inventory.node_index import NodeIndex
from dra.scheduler.snapshot.snapshot import Snapshot

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=Object)

# A number -> the nodes that have it. The masks are disjoint and not empty.
NodesByNumber = Mapping[int, int]

EVERY_NODE = -1
_MOST_DOMAIN_COUNTS = 8


def bump(counts: dict[K, int], key: K, change: int) -> int:
    """The new count. Zeros are not kept."""
    count = counts.pop(key, 0) + change
    if count:
        counts[key] = count
    return count


def covered(by_number: NodesByNumber) -> int:
    return sum(by_number.values())


def add_up(nodes: int, parts: Iterable[NodesByNumber]) -> dict[int, int]:
    """Each of `nodes` under the sum of its numbers. A part that omits a node gives it 0."""
    totals = {0: nodes} if nodes else {}
    for part in parts:
        sums: dict[int, int] = {}
        for number, mask in (*part.items(), (0, ~covered(part))):
            for total, alike in totals.items():
                if both := alike & mask:
                    sums[total + number] = sums.get(total + number, 0) | both
        totals = sums
    return totals


class _DomainCounts:
    """A tally summed over the nodes that share a label's value."""

    def __init__(self, index: NodeIndex, label: str, counted: int) -> None:
        self.by_number: dict[int, int] = {}
        self._index = index
        self._label = label
        self._counted = counted
        self._counts: dict[str, int] = {}

    def add(self, node_name: str, change: int) -> None:
        if not self._index.bit(node_name) & self._counted:
            return
        if (value := self._index.labels(node_name).get(self._label)) is None:
            return
        domain = self._index.by_label(self._label)[value]
        count = bump(self._counts, value, change)
        if count != change:
            bump(self.by_number, count - change, -domain)
        if count:
            bump(self.by_number, count, domain)


class Tally:
    """How many of something each node has. Nodes that do not exist are in no mask."""

    def __init__(self, index: NodeIndex) -> None:
        self.by_node: dict[str, int] = {}
        self._index = index
        self._version = index.version
        self._nodes: int | None = None
        # Made when first needed, as most tallies are never asked by domain.
        self._domain_counts: FIFOCache[tuple[str, int], _DomainCounts] | None = None

    def add(self, node_name: str, change: int) -> None:
        self._drop_stale_masks()
        count = bump(self.by_node, node_name, change)
        if self._nodes is not None and count in (0, change):
            self._nodes ^= self._index.bit(node_name)
        if self._domain_counts is not None:
            for counts in self._domain_counts.values():
                counts.add(node_name, change)

    def nodes(self) -> int:
        """Those that have any."""
        self._drop_stale_masks()
        if self._nodes is None:
            self._nodes = self._index.mask(self.by_node)
        return self._nodes

    def by_domain(self, label: str, counted: int = EVERY_NODE) -> NodesByNumber:
        """Whole domains, under the sum over their `counted` nodes. Empty ones are left out."""
        self._drop_stale_masks()
        if self._domain_counts is None:
            self._domain_counts = FIFOCache(_MOST_DOMAIN_COUNTS)
        counts = self._domain_counts.get((label, counted))
        if counts is None:
            counts = self._domain_counts[label, counted] = _DomainCounts(
                self._index, label, counted
            )
            for name, count in self.by_node.items():
                counts.add(name, count)
        return counts.by_number

    def _drop_stale_masks(self) -> None:
        if self._version != self._index.version:
            self._version, self._nodes = self._index.version, None
            self._domain_counts = None


class Tallies(Generic[K]):
    """A tally for each key that some node has."""

    def __init__(self, index: NodeIndex) -> None:
        self.by_key: dict[K, Tally] = {}
        self._index = index

    def add(self, keys: Iterable[K], node_name: str, change: int) -> None:
        for key in keys:
            tally = self.by_key.get(key) or self.by_key.setdefault(key, Tally(self._index))
            tally.add(node_name, change)
            if not tally.by_node:
                del self.by_key[key]

    def nodes(self, keys: Iterable[K]) -> int:
        """Those that have any of the keys."""
        mask = 0
        for key in keys:
            if tally := self.by_key.get(key):
                mask |= tally.nodes()
        return mask


def held_by_pods(snapshot: Snapshot, keys_of: Callable[[Pod], Iterable[K]]) -> Tallies[K]:
    """Call once, in `setup`."""
    held: Tallies[K] = Tallies(snapshot.index)
    snapshot.watch_placements(
        lambda info, sign: held.add(keys_of(info.pod), info.pod.spec.node_name, sign)
    )
    return held


def follow(snapshot: Snapshot, kind: Kind[T], count: Callable[[T, int], None]) -> None:
    """`count(object, +1 or -1)` for each object of a kind, now and as they come and go."""

    def changed(old: T | None, new: T | None) -> None:
        if old:
            count(old, -1)
        if new:
            count(new, +1)

    for obj in snapshot.objects(kind).values():
        count(obj, +1)
    snapshot.watch_objects(kind, changed)
