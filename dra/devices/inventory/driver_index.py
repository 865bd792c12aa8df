"""Keeps a driver's device sets grouped by layout and state as pools, nodes and holds change.

A driver has one index for its node-local pools and one for the others. A node has at most one set
in each, so a change to a network-attached pool does not touch thousands of node-local sets.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from weakref import WeakSet

from cachetools import LRUCache

from dra.devices.inventory.layout_index import IndexKey, LayoutIndex
from dra.devices.inventory.ledger import Ledger
from dra.devices.inventory.node_devices import (
    AttributeProjection,
    DeviceLayout,
    HoldState,
    NodeDevices,
)
from dra.devices.inventory.node_index import NodeIndex
from dra.devices.inventory.nodes_by_state import NodesByState
from dra.devices.inventory.pools import DevicePool
from dra.devices.inventory.slices import PoolKey, PublishedDevice, Reach

# Each costs memory for every node. One that was dropped costs a pass over the nodes to rebuild.
_MOST_PROJECTIONS = 32
_MOST_INDEXES = 4

# Up to this many nodes are looked up one by one, rather than sought among all states.
_FEW_NODES = 32

Groups = Mapping[DeviceLayout, NodesByState]
Named = Sequence[tuple[IndexKey, Iterable[str]]]


class _Grouping:
    """The nodes of each layout and state, under one projection. Catches up when it is read."""

    def __init__(self, projection: AttributeProjection, device_sets: Iterable[NodeDevices]) -> None:
        self.changed = set(device_sets)
        self.entries: dict[NodeDevices, tuple[DeviceLayout, HoldState, int]] = {}
        self.groups: dict[DeviceLayout, NodesByState] = {}
        self.indexes: LRUCache[IndexKey, LayoutIndex] = LRUCache(_MOST_INDEXES)
        self._projection = projection

    def catch_up(self) -> None:
        # All leave before any joins, because a node's bit may have passed from one to another.
        layouts = {
            device_set: self._leave(device_set)
            for device_set in self.changed
            if device_set in self.entries
        }
        for device_set in self.changed:
            if device_set.nodes:
                layout = layouts.get(device_set) or device_set.layout(self._projection)
                if layout not in self.groups:
                    self.groups[layout] = NodesByState()
                    for index in self.indexes.values():
                        index.add(layout)
                self.groups[layout].flip(device_set.state, device_set.nodes)
                self.entries[device_set] = layout, device_set.state, device_set.nodes
        self.changed.clear()

    def having(self, named: Named) -> Groups:
        found: dict[DeviceLayout, NodesByState] = {}
        for key, values in named:
            if key not in self.indexes:
                self.indexes[key] = LayoutIndex(key, self.groups)
            found |= {layout: self.groups[layout] for layout in self.indexes[key].having(values)}
        return found

    def _leave(self, device_set: NodeDevices) -> DeviceLayout:
        layout, state, nodes = self.entries.pop(device_set)
        states = self.groups[layout]
        states.flip(state, nodes)
        if not states:
            del self.groups[layout]
            for index in self.indexes.values():
                index.remove(layout)
        return layout


class DriverIndex:
    """Some of one driver's pools, as a `NodeDevices` for each node that sees them."""

    def __init__(self, nodes: NodeIndex, ledger: Ledger) -> None:
        self.pools: dict[PoolKey, DevicePool] = {}
        self._nodes = nodes
        self._ledger = ledger
        self._by_node: dict[str, NodeDevices] = {}
        self._grouping = lru_cache(_MOST_PROJECTIONS)(self._new_grouping)
        # Those that the cache still holds.
        self._groupings: WeakSet[_Grouping] = WeakSet()

    def on_node(self, node: str) -> NodeDevices | None:
        return self._by_node.get(node)

    def groups(
        self, projection: AttributeProjection, nodes: int | None = None, named: Named = ()
    ) -> Groups:
        """Of all nodes, or at least of these. Given `named`, at least those with such a value."""
        grouping = self._grouping(projection)
        if grouping.changed:
            grouping.catch_up()
        if nodes is None or nodes.bit_count() > _FEW_NODES:
            if named and len(grouping.groups) > _FEW_NODES:
                return grouping.having(named)
            return grouping.groups
        groups: dict[DeviceLayout, NodesByState] = defaultdict(NodesByState)
        for device_set in dict.fromkeys(map(self._by_node.get, self._nodes.names(nodes))):
            if device_set:
                layout, state, own = grouping.entries[device_set]
                groups[layout].flip(state, own)
        return groups

    def _new_grouping(self, projection: AttributeProjection) -> _Grouping:
        grouping = _Grouping(projection, self._by_node.values())
        self._groupings.add(grouping)
        return grouping

    def _touch(self, device_set: NodeDevices) -> None:
        device_set.forget_state()
        for grouping in self._groupings:
            if device_set.nodes or device_set in grouping.entries:
                grouping.changed.add(device_set)
            else:
                grouping.changed.discard(device_set)

    def _move(self, device_set: NodeDevices, nodes: int) -> None:
        if device_set.nodes != nodes:
            device_set.nodes = nodes
            self._touch(device_set)


class LocalDriverIndex(DriverIndex):
    """Pools whose devices are each on one named node. Each node has a set of its own."""

    def __init__(
        self, nodes: NodeIndex, ledger: Ledger, watchers: Sequence[Callable[[str], None]]
    ) -> None:
        super().__init__(nodes, ledger)
        self._watchers = watchers

    def set_pool(self, key: PoolKey, pool: DevicePool | None) -> None:
        old = self.pools.pop(key, None)
        if pool:
            self.pools[key] = pool
        for reach in {reach for p in (old, pool) if p for reach in p.by_reach}:
            pools = {}
            if device_set := self._by_node.pop(reach.node, None):
                pools = {p: devices for p, devices in device_set.pools.items() if p is not old}
                self._move(device_set, 0)
            if pool and reach in pool.by_reach:
                pools[pool] = pool.by_reach[reach]
            if pools:
                device_set = self._by_node[reach.node] = NodeDevices(pools, self._ledger)
                self._move(device_set, self._nodes.bit(reach.node))

    def settle(self, nodes_changed: bool) -> None:
        for node, device_set in self._by_node.items() if nodes_changed else ():
            self._move(device_set, self._nodes.bit(node))

    def holds_changed(self, pool: DevicePool, name: str) -> None:
        device = pool.devices.get(name)
        own = [device.reach] if device else []
        for reach in pool.by_reach if pool.counters else own:
            self._touch(self._by_node[reach.node])

    def _touch(self, device_set: NodeDevices) -> None:
        super()._touch(device_set)
        for watcher in self._watchers if device_set.devices else ():
            watcher(device_set.devices[0].reach.node)


class MultiNodeDriverIndex(DriverIndex):
    """The other pools. All the nodes that reach the same devices share one set."""

    def __init__(self, nodes: NodeIndex, ledger: Ledger) -> None:
        super().__init__(nodes, ledger)
        self._device_sets: dict[tuple[tuple[DevicePool, Reach], ...], NodeDevices] = {}
        self._by_pool: dict[DevicePool, list[NodeDevices]] = {}
        self._pools_changed = False

    def set_pool(self, key: PoolKey, pool: DevicePool | None) -> None:
        self._pools_changed |= bool(self.pools.pop(key, None) or pool)
        if pool:
            self.pools[key] = pool

    def settle(self, nodes_changed: bool) -> None:
        if not (nodes_changed or self._pools_changed):
            return
        self._pools_changed = False
        old, self._device_sets, self._by_node, self._by_pool = self._device_sets, {}, {}, {}
        for key, names in self._zones():
            device_set = self._device_sets[key] = (
                old.pop(key) if key in old else self._new_device_set(key)
            )
            self._move(device_set, self._nodes.mask(names))
            self._by_node.update(dict.fromkeys(names, device_set))
            for pool in device_set.pools:
                self._by_pool.setdefault(pool, []).append(device_set)
        for device_set in old.values():
            self._move(device_set, 0)

    def holds_changed(self, pool: DevicePool, name: str) -> None:
        for device_set in self._by_pool.get(pool, ()):
            self._touch(device_set)

    def _zones(self) -> Iterable[tuple[tuple[tuple[DevicePool, Reach], ...], list[str]]]:
        by_reach: dict[Reach, list[tuple[DevicePool, Reach]]] = {}
        for _, pool in sorted(self.pools.items()):
            for reach in pool.by_reach:
                by_reach.setdefault(reach, []).append((pool, reach))
        reached: dict[str, list[int]] = {}
        for number, reach in enumerate(by_reach):
            for node in self._nodes.names(reach.mask(self._nodes)):
                reached.setdefault(node, []).append(number)
        zones: dict[tuple[int, ...], list[str]] = {}
        for node, numbers in reached.items():
            zones.setdefault(tuple(numbers), []).append(node)
        segments = list(by_reach.values())
        for zone, names in zones.items():
            yield tuple(segment for number in zone for segment in segments[number]), names

    def _new_device_set(self, segments: Iterable[tuple[DevicePool, Reach]]) -> NodeDevices:
        pools: dict[DevicePool, list[PublishedDevice]] = {}
        for pool, reach in segments:
            pools.setdefault(pool, []).extend(pool.by_reach[reach])
        return NodeDevices(pools, self._ledger)
