"""The published devices of a cluster, and who holds them.

Changes are only noted as they come. Pools and device sets are rebuilt when next read, and only
those that changed. Every answer depends on the present objects alone, never on their history.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

from dra.api.claims import DeviceClass, ResourceClaim
from dra.api.slices import DeviceTaintRule, ResourceSlice
from dra.devices.inventory import views
from dra.devices.inventory.driver_index import DriverIndex, LocalDriverIndex, MultiNodeDriverIndex
from dra.devices.inventory.ledger import Ledger
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.inventory.node_index import NodeIndex
from dra.devices.inventory.pools import DevicePool, TaintRule
from dra.devices.inventory.slices import PoolKey, PublishedSlice, read_slice
from dra.devices.inventory.views import DeviceCounts, Overbooking, PoolView

_MOST_SCARCITY = 3


class Inventory:
    """Takes slices, taint rules, classes and allocations, and keeps the indexes up to date."""

    def __init__(self, nodes: NodeIndex) -> None:
        self.nodes = nodes
        self.ledger = Ledger()
        self._version = 0
        self._node_watchers: list[Callable[[str], None]] = []
        self._nodes_version = nodes.version
        self._slice_pools: dict[str, PoolKey] = {}
        self._slices: dict[PoolKey, dict[str, PublishedSlice]] = {}
        self._rules: dict[str, TaintRule] = {}
        self._classes: dict[str, DeviceClass] = {}
        self._stale: set[PoolKey] = set()
        self._pools: dict[PoolKey, DevicePool] = {}
        self._spanning: set[PoolKey] = set()
        self._taking_node_resources: set[PoolKey] = set()
        self._counts: dict[PoolKey, DeviceCounts] = {}
        self._drivers: dict[str, tuple[LocalDriverIndex, MultiNodeDriverIndex]] = {}
        self._driver_indexes: list[DriverIndex] = []
        self._models: dict[str, Counter[Hashable]] = {}
        self._scarcity: dict[Hashable, int] = {}

    @property
    def version(self) -> int:
        """Grows with each change to the pools or nodes. Holds do not count."""
        self._settle()
        return self._version

    def watch_nodes(self, watcher: Callable[[str], None]) -> None:
        """`watcher(name)` is told when a node's own devices change, at the latest when read."""
        self._node_watchers.append(watcher)

    def set_slice(self, resource_slice: ResourceSlice) -> None:
        published = read_slice(resource_slice)
        self.remove_slice(published.name)
        self._slice_pools[published.name] = published.pool
        self._slices.setdefault(published.pool, {})[published.name] = published
        self._stale.add(published.pool)

    def remove_slice(self, name: str) -> None:
        if key := self._slice_pools.pop(name, None):
            del self._slices[key][name]
            self._stale.add(key)
            if not self._slices[key]:
                del self._slices[key]
                if key not in self._pools:
                    self._stale.remove(key)

    def set_taint_rule(self, rule: DeviceTaintRule) -> None:
        if rule.name not in self._rules or self._rules[rule.name].spec != rule.spec:
            self.remove_taint_rule(rule.name)
            self._rules[rule.name] = TaintRule(rule)
            self._retaint(self._rules[rule.name])

    def remove_taint_rule(self, name: str) -> None:
        if rule := self._rules.pop(name, None):
            self._retaint(rule)

    def set_class(self, device_class: DeviceClass) -> None:
        self.remove_class(device_class.name)
        self._classes[device_class.name] = device_class

    def remove_class(self, name: str) -> None:
        self._classes.pop(name, None)
        for rule in self._rules.values():
            if rule.class_name == name:
                self._retaint(rule)

    def hold(self, claim: ResourceClaim) -> None:
        """Record the claim's allocation, or that it has none, in place of any earlier one."""
        self._record(claim.uid, claim)

    def release(self, uid: str) -> None:
        self._record(uid, None)

    def pool(self, key: PoolKey) -> DevicePool | None:
        self._settle()
        return self._pools.get(key)

    def pools(self) -> list[PoolView]:
        self._settle()
        return [views.view_pool(pool, self.ledger) for _, pool in sorted(self._pools.items())]

    def counts(self) -> dict[str, DeviceCounts]:
        """By driver."""
        self._settle()
        found: dict[str, list[DeviceCounts]] = {}
        for key, pool in self._pools.items():
            if key not in self._counts:
                self._counts[key] = views.count_pool(pool, self.ledger.holdings(key))
            found.setdefault(key.driver, []).append(self._counts[key])
        return {
            driver: DeviceCounts(*map(sum, zip(*counts, strict=True)))
            for driver, counts in sorted(found.items())
        }

    def overbooked(self) -> list[Overbooking]:
        """The devices, counters and capacity that are handed out beyond what exists."""
        self._settle()
        return [
            found
            for key in sorted(self.ledger.pools())
            for found in views.overbookings(key, self._pools.get(key), self.ledger)
        ]

    def driver_indexes(self) -> Sequence[DriverIndex]:
        self._settle()
        return self._driver_indexes

    def pools_span_nodes(self) -> bool:
        """Whether an allocation on one node can take devices or counters from another."""
        self._settle()
        return bool(self._spanning)

    @property
    def takes_node_resources(self) -> bool:
        """Whether some device stands for, or needs, its node's own CPU, memory or the like."""
        if self._stale:
            self._settle()
        return bool(self._taking_node_resources)

    def node_devices(self, node: str) -> list[NodeDevices]:
        return [
            device_set
            for driver_index in self.driver_indexes()
            if (device_set := driver_index.on_node(node))
        ]

    def scarcity(self) -> Mapping[Hashable, int]:
        """For each scarce model, how many times over its driver's commonest model doubles it.

        The same object for as long as it is equal.
        """
        self._settle()
        return self._scarcity

    def _retaint(self, rule: TaintRule) -> None:
        self._stale.update(filter(rule.covers, self._slices))

    def _record(self, uid: str, claim: ResourceClaim | None) -> None:
        for result in self.ledger.record(uid, claim):
            key = PoolKey(result.driver, result.pool)
            if pool := self._pools.get(key):
                self._counts.pop(key, None)
                for driver_index in self._drivers[key.driver]:
                    if key in driver_index.pools:
                        driver_index.holds_changed(pool, result.device)

    def _settle(self) -> None:
        nodes_changed = self._nodes_version != self.nodes.version
        if not (self._stale or nodes_changed):
            return
        for key in self._stale:
            self._rebuild(key)
        self._stale.clear()
        self._version += 1
        self._nodes_version = self.nodes.version
        self._driver_indexes = []
        for driver, driver_indexes in sorted(self._drivers.items()):
            for driver_index in driver_indexes:
                driver_index.settle(nodes_changed)
                if driver_index.pools:
                    self._driver_indexes.append(driver_index)
            if not any(driver_index.pools for driver_index in driver_indexes):
                del self._drivers[driver], self._models[driver]
        if (scarcity := self._rank_models()) != self._scarcity:
            self._scarcity = scarcity

    def _rebuild(self, key: PoolKey) -> None:
        if key.driver not in self._drivers:
            self._models[key.driver] = Counter()
            self._drivers[key.driver] = (
                LocalDriverIndex(self.nodes, self.ledger, self._node_watchers),
                MultiNodeDriverIndex(self.nodes, self.ledger),
            )
        models = self._models[key.driver]
        self._counts.pop(key, None)
        if old := self._pools.pop(key, None):
            models.subtract(device.traits.model for device in old.devices.values())
        pool = None
        if key in self._slices:
            rules = (rule for _, rule in sorted(self._rules.items()))
            pool = self._pools[key] = DevicePool(
                key, self._slices[key].values(), rules, self._classes
            )
            models.update(device.traits.model for device in pool.devices.values())
        self._spanning.discard(key)
        if pool and (len(pool.by_reach) > 1 or not pool.local):
            self._spanning.add(key)
        self._taking_node_resources.discard(key)
        if pool and any(device.traits.node_resources for device in pool.devices.values()):
            self._taking_node_resources.add(key)
        local, wide = self._drivers[key.driver]
        local.set_pool(key, pool if pool and pool.local else None)
        wide.set_pool(key, pool if pool and not pool.local else None)

    def _rank_models(self) -> dict[Hashable, int]:
        scarcity = {}
        for driver, counted in self._models.items():
            models = self._models[driver] = +counted
            commonest = max(models.values(), default=0)
            for model, count in models.items():
                if doublings := (commonest // count).bit_length() - 1:
                    scarcity[model] = min(doublings, _MOST_SCARCITY)
        return scarcity
