"""Who holds which device, and how scattered the free ones are."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from dra.api.allocator_reports import DeviceFailure
from dra.devices.inventory.ledger import Holder
from dra.scheduler.offline.cards import Card, DeviceEntry, DeviceState, into_cards
from dra.scheduler.offline.device_health import DeviceHealth
from dra.scheduler.snapshot.snapshot import Snapshot


@dataclass
class DeviceGroup:
    """One driver's devices on one node, or in one network-attached pool."""

    name: str
    # By NUMA node, then by name.
    entries: list[DeviceEntry] = field(default_factory=list)
    # Of a pool: how many nodes reach some device of it.
    reach: int = 0

    @cached_property
    def cards(self) -> list[Card]:
        return into_cards(self.entries)

    @cached_property
    def free(self) -> int:
        return sum(card.state is DeviceState.FREE for card in self.cards)

    @property
    def idle(self) -> bool:
        return self.free == len(self.cards)


@dataclass(frozen=True)
class Fragmentation:
    """How scattered one driver's free cards are over the nodes."""

    idle_nodes: int
    # The nodes with both free and other devices, and the free devices on them.
    partly_used_nodes: int
    scattered: int
    most_on_one_node: int
    # None if no device tells its NUMA node.
    most_on_one_numa: int | None


@dataclass
class DriverDevices:
    """All that one driver publishes."""

    driver: str
    nodes: list[DeviceGroup]
    pools: list[DeviceGroup]

    @property
    def entries(self) -> list[DeviceEntry]:
        return [entry for group in (*self.nodes, *self.pools) for entry in group.entries]

    @property
    def cards(self) -> list[Card]:
        return [card for group in (*self.nodes, *self.pools) for card in group.cards]

    @property
    def fragmentation(self) -> Fragmentation:
        partly = [group for group in self.nodes if group.free and not group.idle]
        placed = [
            (group.name, card) for group in self.nodes for card in group.cards if card.main.numa
        ]
        together = Counter(
            (name, card.main.numa) for name, card in placed if card.state is DeviceState.FREE
        )
        return Fragmentation(
            sum(group.idle for group in self.nodes),
            len(partly),
            sum(group.free for group in partly),
            max((group.free for group in self.nodes), default=0),
            max(together.values(), default=0) if placed else None,
        )


@dataclass(frozen=True)
class NegotiatedDevices:
    """What a driver's own allocator has given to one claim."""

    driver: str
    holder: Holder
    devices: tuple[str, ...]
    # Where it is available; None for everywhere.
    nodes: tuple[str, ...] | None
    failure: DeviceFailure | None


@dataclass
class Occupancy:
    """What `dra status` shows."""

    # By name, each with what keeps new pods off it: "cordoned", "tainted" or "".
    nodes: dict[str, str]
    drivers: list[DriverDevices]
    negotiated: list[NegotiatedDevices]
    problems: list[str]


def occupancy(
    snapshot: Snapshot, only: Collection[str] = (), *, all_claims_seen: bool = True
) -> Occupancy:
    """With `only`, just those nodes and what they can reach."""
    index = snapshot.index
    wanted = index.mask(only)
    local: dict[str, dict[str, DeviceGroup]] = {}
    attached: dict[str, list[DeviceGroup]] = {}
    problems: list[str] = []
    pods = (info.pod for info in snapshot.pods.values())
    health = DeviceHealth(snapshot, (p for p in pods if not only or p.spec.node_name in only))
    for pool in snapshot.devices.pools():
        remote, reach, shown = DeviceGroup(pool.name), 0, not only
        for device in pool.devices:
            mask = device.reach.mask(index) if only or not device.node else 0
            if only and not (mask & wanted or device.node in only):
                continue
            shown, group = True, remote
            if device.node:
                groups = local.setdefault(pool.driver, {})
                group = groups[device.node] = groups.get(device.node) or DeviceGroup(device.node)
            else:
                reach |= mask
            group.entries.append(DeviceEntry.of(device, health, all_claims_seen))
        if remote.entries:
            remote.reach = reach.bit_count()
            attached.setdefault(pool.driver, []).append(remote)
        if shown:
            problems += (f"{pool.driver}/{pool.name}: {problem}" for problem in pool.problems)
    for each in snapshot.devices.overbooked():
        holders = ", ".join(map(str, each.holders))
        problems.append(f"{each.driver}/{each.pool}: {each.what} is overbooked by {holders}")
    drivers = [
        DriverDevices(
            name, _sorted([*local.get(name, {}).values()]), _sorted(attached.get(name, []))
        )
        for name in sorted({*local, *attached})
    ]
    names = sorted((name for name in snapshot.nodes if not only or name in only), key=natural)
    nodes = {name: _restriction(snapshot, name) for name in names}
    negotiated = _negotiated(snapshot, wanted if only else None)
    failures = [
        f"{use.driver}: a device of claim {use.holder.namespace}/{use.holder.name} has failed: "
        + use.failure.message
        for use in negotiated
        if use.failure
    ]
    failures += (
        f"a device of pod {pod.key} is unhealthy: {report.resource_id}"
        for pod, report in health.unmatched
    )
    return Occupancy(nodes, drivers, negotiated, failures + problems)


@lru_cache(maxsize=1024)
def natural(name: str) -> tuple[tuple[int, str], ...]:
    """Sorts n2 before n10."""
    parts = re.split(r"([0-9]+)", name)
    return tuple((len(part) * (at % 2), part) for at, part in enumerate(parts))


def _sorted(groups: Sequence[DeviceGroup]) -> list[DeviceGroup]:
    for group in groups:
        group.entries.sort(key=lambda entry: (natural(entry.numa), natural(entry.device.name)))
    return sorted(groups, key=lambda group: natural(group.name))


def _restriction(snapshot: Snapshot, name: str) -> str:
    spec = snapshot.nodes[name].node.spec
    if spec.unschedulable:
        return "cordoned"
    return "tainted" if any(taint.effect != "PreferNoSchedule" for taint in spec.taints) else ""


def _negotiated(snapshot: Snapshot, wanted: int | None) -> list[NegotiatedDevices]:
    found = []
    for claim in snapshot.claims.current.values():
        allocation = claim.status.allocation
        if not (allocation and allocation.negotiated_by):
            continue
        reach = snapshot.index.select(allocation.node_selector)
        if wanted is None or reach & wanted:
            devices = tuple(map(allocation.device_name, allocation.devices.results))
            nodes = tuple(snapshot.index.names(reach)) if allocation.node_selector else None
            driver, failure = allocation.negotiated_by, DeviceFailure.of(claim)
            found.append(NegotiatedDevices(driver, Holder.of(claim), devices, nodes, failure))
    return sorted(
        found, key=lambda use: (use.driver, use.holder.namespace, natural(use.holder.name))
    )
