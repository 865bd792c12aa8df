"""Keeps a driver's sites grouped by layout and state as pools, nodes and holds change."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

from dra.devices.inventory.ledger import Ledger
from dra.devices.inventory.node_devices import Layout, Lens, Site, State
from dra.devices.inventory.node_index import NodeIndex
from dra.devices.inventory.pools import Pool
from dra.devices.inventory.slices import PoolKey, PublishedDevice, Reach

_MOST_LENSES = 32

Groups = Mapping[Layout, Mapping[State, int]]


class _Grouping:
    """The nodes of each layout and state, through one lens. Catches up when it is read."""

    def __init__(self, lens: Lens, sites: Iterable[Site]) -> None:
        self.changed = set(sites)
        self.entries: dict[Site, tuple[Layout, State, int]] = {}
        self.groups: dict[Layout, dict[State, int]] = {}
        self._lens = lens

    def catch_up(self) -> None:
        # All leave before any joins, because a node's bit may have passed from one to another.
        layouts = {site: self._leave(site) for site in self.changed if site in self.entries}
        for site in self.changed:
            if site.nodes:
                layout = layouts.get(site) or site.layout(self._lens)
                states = self.groups.setdefault(layout, {})
                states[site.state] = states.get(site.state, 0) | site.nodes
                self.entries[site] = layout, site.state, site.nodes
        self.changed.clear()

    def _leave(self, site: Site) -> Layout:
        layout, state, nodes = self.entries.pop(site)
        states = self.groups[layout]
        states[state] ^= nodes
        if not states[state]:
            del states[state]
        if not states:
            del self.groups[layout]
        return layout


class Channel:
    def __init__(self, nodes: NodeIndex, ledger: Ledger) -> None:
        self.pools: dict[PoolKey, Pool] = {}
        self._nodes = nodes
        self._ledger = ledger
        self._by_node: dict[str, Site] = {}
        self._groupings: OrderedDict[Lens, _Grouping] = OrderedDict()

    def site(self, node: str) -> Site | None:
        return self._by_node.get(node)

    def groups(self, lens: Lens, node: str | None = None) -> Groups:
        """Of all nodes, or at least of this one."""
        grouping = self._groupings.get(lens)
        if grouping is None:
            grouping = self._groupings[lens] = _Grouping(lens, self._by_node.values())
            if len(self._groupings) > _MOST_LENSES:
                self._groupings.popitem(last=False)
        self._groupings.move_to_end(lens)
        if grouping.changed:
            grouping.catch_up()
        if node is None:
            return grouping.groups
        if (site := self._by_node.get(node)) is None:
            return {}
        layout, state, nodes = grouping.entries[site]
        return {layout: {state: nodes}}

    def _touch(self, site: Site) -> None:
        site.forget_state()
        for grouping in self._groupings.values():
            if site.nodes or site in grouping.entries:
                grouping.changed.add(site)
            else:
                grouping.changed.discard(site)

    def _move(self, site: Site, nodes: int) -> None:
        if site.nodes != nodes:
            site.nodes = nodes
            self._touch(site)


class LocalChannel(Channel):
    """Pools whose devices are each on one named node. A site is a node."""

    def set_pool(self, key: PoolKey, pool: Pool | None) -> None:
        old = self.pools.pop(key, None)
        if pool:
            self.pools[key] = pool
        for reach in {reach for p in (old, pool) if p for reach in p.by_reach}:
            pools = {}
            if site := self._by_node.pop(reach.node, None):
                pools = {p: devices for p, devices in site.pools.items() if p is not old}
                self._move(site, 0)
            if pool and reach in pool.by_reach:
                pools[pool] = pool.by_reach[reach]
            if pools:
                site = self._by_node[reach.node] = Site(pools, self._ledger)
                self._move(site, self._nodes.bit(reach.node))

    def settle(self, nodes_changed: bool) -> None:
        for node, site in self._by_node.items() if nodes_changed else ():
            self._move(site, self._nodes.bit(node))

    def holds_changed(self, pool: Pool, name: str) -> None:
        device = pool.devices.get(name)
        own = [device.reach] if device else []
        for reach in pool.by_reach if pool.counters else own:
            self._touch(self._by_node[reach.node])


class WideChannel(Channel):
    """The other pools. A site is all the nodes that reach the same devices."""

    def __init__(self, nodes: NodeIndex, ledger: Ledger) -> None:
        super().__init__(nodes, ledger)
        self._sites: dict[tuple[tuple[Pool, Reach], ...], Site] = {}
        self._by_pool: dict[Pool, list[Site]] = {}
        self._pools_changed = False

    def set_pool(self, key: PoolKey, pool: Pool | None) -> None:
        self._pools_changed |= bool(self.pools.pop(key, None) or pool)
        if pool:
            self.pools[key] = pool

    def settle(self, nodes_changed: bool) -> None:
        if not (nodes_changed or self._pools_changed):
            return
        self._pools_changed = False
        old, self._sites, self._by_node, self._by_pool = self._sites, {}, {}, {}
        for key, names in self._zones():
            site = self._sites[key] = old.pop(key) if key in old else self._new_site(key)
            self._move(site, self._nodes.mask(names))
            self._by_node.update(dict.fromkeys(names, site))
            for pool in site.pools:
                self._by_pool.setdefault(pool, []).append(site)
        for site in old.values():
            self._move(site, 0)

    def holds_changed(self, pool: Pool, name: str) -> None:
        for site in self._by_pool.get(pool, ()):
            self._touch(site)

    def _zones(self) -> Iterable[tuple[tuple[tuple[Pool, Reach], ...], list[str]]]:
        by_reach: dict[Reach, list[tuple[Pool, Reach]]] = {}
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

    def _new_site(self, segments: Iterable[tuple[Pool, Reach]]) -> Site:
        pools: dict[Pool, list[PublishedDevice]] = {}
        for pool, reach in segments:
            pools.setdefault(pool, []).extend(pool.by_reach[reach])
        return Site(pools, self._ledger)
