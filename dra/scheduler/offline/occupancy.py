"""Who holds which device, and how scattered the free ones are."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from dra.devices.inventory.ledger import Holder
from dra.devices.inventory.slices import is_numa
from dra.devices.inventory.views import DeviceView
from dra.scheduler.snapshot.snapshot import Snapshot


class Use(StrEnum):
    FREE = "free"
    HELD = "held"
    # Held in part, with room for another share.
    SHARED = "shared"
    # Other partitions have used up the counters that it needs.
    OVERLAPPED = "overlapped"
    UNUSABLE = "unusable"
    # It has no holder among the claims that the user may list.
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Cell:
    device: DeviceView
    use: Use
    # Empty if the device tells none.
    numa: str


@dataclass
class Row:
    """One driver's devices on one node, or in one network-attached pool."""

    name: str
    # By NUMA node, then by name.
    cells: list[Cell] = field(default_factory=list)
    # Of a pool: how many nodes reach some device of it.
    reach: int = 0

    @property
    def free(self) -> int:
        return sum(cell.use is Use.FREE for cell in self.cells)

    @property
    def idle(self) -> bool:
        return self.free == len(self.cells)

    @property
    def holders(self) -> list[Holder]:
        return list(dict.fromkeys(h for cell in self.cells for h in cell.device.holders))


@dataclass(frozen=True)
class Fragmentation:
    idle_nodes: int
    # The nodes with both free and other devices, and the free devices on them.
    partly_used_nodes: int
    scattered: int
    most_on_one_node: int
    # None if no device tells its NUMA node.
    most_on_one_numa: int | None


@dataclass
class DriverUse:
    driver: str
    nodes: list[Row]
    pools: list[Row]

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in (*self.nodes, *self.pools) for cell in row.cells]

    @property
    def fragmentation(self) -> Fragmentation:
        partly = [row for row in self.nodes if row.free and not row.idle]
        placed = [(row.name, cell) for row in self.nodes for cell in row.cells if cell.numa]
        together = Counter((name, cell.numa) for name, cell in placed if cell.use is Use.FREE)
        return Fragmentation(
            sum(row.idle for row in self.nodes),
            len(partly),
            sum(row.free for row in partly),
            max((row.free for row in self.nodes), default=0),
            max(together.values(), default=0) if placed else None,
        )


@dataclass(frozen=True)
class NegotiatedUse:
    driver: str
    holder: Holder
    devices: tuple[str, ...]
    # Where it is available; None for everywhere.
    nodes: tuple[str, ...] | None


@dataclass
class Occupancy:
    # By name, each with what keeps new pods off it: "cordoned", "tainted" or "".
    nodes: dict[str, str]
    drivers: list[DriverUse]
    negotiated: list[NegotiatedUse]
    problems: list[str]


def occupancy(
    snapshot: Snapshot, only: Collection[str] = (), *, all_claims_seen: bool = True
) -> Occupancy:
    """With `only`, just those nodes and what they can reach."""
    index = snapshot.index
    wanted = index.mask(only)
    local: dict[str, dict[str, Row]] = {}
    attached: dict[str, list[Row]] = {}
    problems: list[str] = []
    for pool in snapshot.devices.pools():
        far, reach, shown = Row(pool.name), 0, not only
        for device in pool.devices:
            mask = device.reach.mask(index)
            if only and not (mask & wanted or device.node in only):
                continue
            shown, row = True, far
            if device.node:
                row = local.setdefault(pool.driver, {}).setdefault(device.node, Row(device.node))
            else:
                reach |= mask
            row.cells.append(Cell(device, _use(device, all_claims_seen), _numa(device)))
        if far.cells:
            far.reach = reach.bit_count()
            attached.setdefault(pool.driver, []).append(far)
        if shown:
            problems += (f"{pool.driver}/{pool.name}: {problem}" for problem in pool.problems)
    for each in snapshot.devices.overbooked():
        holders = ", ".join(map(str, each.holders))
        problems.append(f"{each.driver}/{each.pool}: {each.what} is overbooked by {holders}")
    drivers = [
        DriverUse(name, _sorted([*local.get(name, {}).values()]), _sorted(attached.get(name, [])))
        for name in sorted({*local, *attached})
    ]
    names = sorted((name for name in snapshot.nodes if not only or name in only), key=natural)
    nodes = {name: _restriction(snapshot, name) for name in names}
    return Occupancy(nodes, drivers, _negotiated(snapshot, wanted if only else None), problems)


def natural(name: str) -> list[tuple[int, str]]:
    """Sorts n2 before n10."""
    return [(len(part) * (at % 2), part) for at, part in enumerate(re.split(r"([0-9]+)", name))]


def _sorted(rows: Sequence[Row]) -> list[Row]:
    for row in rows:
        row.cells.sort(key=lambda cell: (natural(cell.numa), natural(cell.device.name)))
    return sorted(rows, key=lambda row: natural(row.name))


def _use(device: DeviceView, all_claims_seen: bool) -> Use:
    if device.holders:
        return Use.SHARED if device.allocatable else Use.HELD
    if device.allocatable:
        return Use.FREE if all_claims_seen else Use.UNKNOWN
    return Use.OVERLAPPED if device.overlapped else Use.UNUSABLE


def _numa(device: DeviceView) -> str:
    return next((str(value) for name, value in device.attributes.items() if is_numa(name)), "")


def _restriction(snapshot: Snapshot, name: str) -> str:
    spec = snapshot.nodes[name].node.spec
    if spec.unschedulable:
        return "cordoned"
    return "tainted" if any(taint.effect != "PreferNoSchedule" for taint in spec.taints) else ""


def _negotiated(snapshot: Snapshot, wanted: int | None) -> list[NegotiatedUse]:
    found = []
    for claim in snapshot.claims.current.values():
        allocation = claim.status.allocation
        if not (allocation and allocation.negotiated_by):
            continue
        reach = snapshot.index.select(allocation.node_selector)
        if wanted is None or reach & wanted:
            devices = tuple(map(allocation.device_name, allocation.devices.results))
            nodes = tuple(snapshot.index.names(reach)) if allocation.node_selector else None
            found.append(NegotiatedUse(allocation.negotiated_by, Holder.of(claim), devices, nodes))
    return sorted(
        found, key=lambda use: (use.driver, use.holder.namespace, natural(use.holder.name))
    )
