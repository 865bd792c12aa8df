"""Read-only descriptions of the inventory, for people and metrics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from dra.api.quantity import Quantity
from dra.api.selectors import Taint
from dra.devices.cel.selector import AttributeValue
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.compatibility import OpenGroups, incompatible_set, open_groups
from dra.devices.inventory.ledger import (
    Holder,
    Holding,
    Holdings,
    Ledger,
    capacity_spent,
    counters_spent,
    is_taken,
    vanished,
)
from dra.devices.inventory.pools import DevicePool
from dra.devices.inventory.slices import CounterKey, PoolKey, PublishedDevice, Reach

BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")

# By set: each counter with its total.
_CounterSets = dict[str, list[tuple[CounterKey, int]]]


@dataclass(frozen=True)
class Share:
    """What one claim holds of a shared device."""

    holder: Holder
    share_id: str
    consumed: Mapping[str, Quantity]


@dataclass(frozen=True)
class DeviceView:
    driver: str
    pool: str
    name: str
    reach: Reach
    # Both are keyed by "domain/name".
    attributes: Mapping[str, AttributeValue]
    capacity: Mapping[str, Quantity]
    counter_sets: tuple[str, ...]
    # Of a partition: how much of its card it takes, as the mean over the card's counters.
    fraction: float
    taints: tuple[Taint, ...]
    shareable: bool
    holders: tuple[Holder, ...]
    shares: tuple[Share, ...]
    # Why a request without tolerations could get nothing of it; empty if it could.
    obstacle: str
    # Whether that is only that other partitions have used up a counter that it needs, or are of
    # another compatibility group.
    overlapped: bool

    @property
    def node(self) -> str:
        """Empty unless the device is on one named node."""
        return self.reach.node

    @property
    def allocatable(self) -> bool:
        return not self.obstacle

    def consumed_by(self, share: Share) -> dict[str, int]:
        """In billionths, keyed as `capacity` is."""
        return {qualified(name, self.driver): each.nanos for name, each in share.consumed.items()}

    def capacity_left(self) -> dict[str, Quantity]:
        """Of a shareable device."""
        if self.holders and not self.shares:
            return dict.fromkeys(self.capacity, Quantity(0))
        taken = [self.consumed_by(share) for share in self.shares]
        return {
            name: Quantity(max(total.nanos - sum(each.get(name, 0) for each in taken), 0))
            for name, total in self.capacity.items()
        }


@dataclass(frozen=True)
class PoolView:
    driver: str
    name: str
    generation: int
    problems: tuple[str, ...]
    devices: tuple[DeviceView, ...]


class _Obstacle(NamedTuple):
    text: str
    overlapped: bool = False


class DeviceCounts(NamedTuple):
    """A shared device with room is both free and allocated; a tainted one may be neither."""

    total: int
    free: int
    allocated: int


@dataclass(frozen=True)
class Overbooking:
    """Something of a pool that is allocated beyond what exists."""

    driver: str
    pool: str
    # "device gpu-0", "capacity d/memory of device gpu-0" or "counter memory of set gpu-0".
    what: str
    holders: tuple[Holder, ...]


def holders_of(holdings: Iterable[Holding], ledger: Ledger) -> tuple[Holder, ...]:
    return tuple(sorted(Holder.of(ledger.claims[uid]) for uid in {h.uid for h in holdings}))


def view_pool(pool: DevicePool, ledger: Ledger) -> PoolView:
    holdings = ledger.holdings(pool.key)
    problems = [f"the pool {pool.problem}"] if pool.problem else []
    problems += dict.fromkeys(d.traits.problem for d in pool.devices.values() if d.traits.problem)
    problems += (f"device {name} is held but not published" for name in vanished(pool, holdings))
    counters: _CounterSets = defaultdict(list)
    for key, total in pool.counters.items():
        if total > 0:
            counters[key.counter_set].append((key, total))
    devices = tuple(
        _view_device(counters, device, obstacle, holdings.get(device.name, ()), ledger)
        for device, obstacle in _obstacles(pool, holdings)
    )
    return PoolView(*pool.key, pool.generation, tuple(problems), devices)


def count_pool(pool: DevicePool, holdings: Holdings) -> DeviceCounts:
    free = sum(not obstacle for _, obstacle in _obstacles(pool, holdings))
    return DeviceCounts(len(pool.devices), free, sum(name in holdings for name in pool.devices))


def overbookings(key: PoolKey, pool: DevicePool | None, ledger: Ledger) -> Iterator[Overbooking]:
    def found(what: str, held: Iterable[Holding]) -> Overbooking:
        return Overbooking(*key, what, holders_of(held, ledger))

    holdings = ledger.holdings(key)
    devices = pool.devices if pool else {}
    for name, held in sorted(holdings.items()):
        device = devices.get(name)
        whole = is_taken(device, held) if device else any(not h.result.share_id for h in held)
        if whole and len(held) > 1:
            yield found(f"device {name}", held)
        elif device and device.traits.shared:
            spent = capacity_spent(held)
            for capacity in device.traits.capacity:
                if spent[capacity.key] > capacity.total:
                    yield found(f"capacity {capacity.key} of device {name}", held)
    if pool:
        for counter, amount in sorted(counters_spent(pool, holdings).items()):
            if amount > pool.counters.get(counter, amount):
                users = (name for name, d in devices.items() if dict(d.counters).get(counter))
                held = [holding for name in users for holding in holdings.get(name, ())]
                yield found(f"counter {counter.name} of set {counter.counter_set}", held)
        for counter_set, groups in sorted(open_groups(pool, holdings).items()):
            if not groups:
                users = (name for name, d in devices.items() if counter_set in dict(d.groups))
                held = [holding for name in users for holding in holdings.get(name, ())]
                yield found(f"counter set {counter_set}, in incompatible groups,", held)


def _view_device(
    counters: _CounterSets,
    device: PublishedDevice,
    obstacle: _Obstacle | None,
    held: Sequence[Holding],
    ledger: Ledger,
) -> DeviceView:
    shares = [
        Share(Holder.of(ledger.claims[uid]), result.share_id, result.consumed_capacity)
        for uid, result in held
        if result.share_id
    ]
    return DeviceView(
        *device.pool,
        device.name,
        device.reach,
        device.facts.attributes,
        device.facts.capacity,
        tuple(name for name, _ in device.groups) if device.counters else (),
        _fraction(counters, device) if device.counters else 1,
        device.traits.taints,
        device.traits.shared,
        holders_of(held, ledger) if held else (),
        tuple(sorted(shares, key=lambda share: (share.holder, share.share_id))) if shares else (),
        obstacle.text if obstacle else "",
        bool(obstacle and obstacle.overlapped),
    )


def _fraction(counters: _CounterSets, device: PublishedDevice) -> float:
    taken = dict(device.counters)
    return max(
        fmean([min(taken.get(key, 0) / total, 1) for key, total in counters[name]] or [1])
        for name, _ in device.groups
    )


def _obstacles(
    pool: DevicePool, holdings: Holdings
) -> Iterator[tuple[PublishedDevice, _Obstacle | None]]:
    spent = counters_spent(pool, holdings)
    known = not (pool.counters and vanished(pool, holdings))
    left = {key: total - spent[key] for key, total in pool.counters.items()} if known else None
    still_open = open_groups(pool, holdings)
    for name, device in pool.devices.items():
        problem = f"the pool {pool.problem}" if pool.problem else device.traits.problem
        held = holdings.get(name, ())
        yield device, _Obstacle(problem) if problem else _obstacle(device, held, left, still_open)


def _obstacle(
    device: PublishedDevice,
    held: Sequence[Holding],
    left: Mapping[CounterKey, int] | None,
    still_open: OpenGroups,
) -> _Obstacle | None:
    if is_taken(device, held):
        return _Obstacle("held")
    for taint in device.traits.taints:
        if taint.effect in BLOCKING_EFFECTS:
            return _Obstacle(f"tainted with {taint.key}")
    if held:
        spent = capacity_spent(held)
        for capacity in device.traits.capacity:
            if spent[capacity.key] + (capacity.granted(1) or 0) > capacity.total:
                return _Obstacle(f"capacity {capacity.name} is used up")
        return None
    for counter, amount in device.counters:
        if left is None:
            return _Obstacle("its counters are unknown while a device that vanished is held")
        if amount > max(left[counter], 0):
            text = f"counter {counter.name} of set {counter.counter_set} is used up"
            return _Obstacle(text, overlapped=True)
    if name := incompatible_set(device, still_open):
        text = f"counter set {name} is in use by another compatibility group"
        return _Obstacle(text, overlapped=True)
    return None
