"""Which claims hold which devices, and what that uses up.

Holds name their devices, and are never matched to a slice in advance. So what is used up depends
only on the present claims and slices, and not on the order in which they came.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra.api.claims import DeviceResult, ResourceClaim
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.pools import DevicePool
from dra.devices.inventory.slices import CounterKey, PoolKey, PublishedDevice


@dataclass(frozen=True, order=True)
class Holder:
    """A claim that holds devices, with the names of the pods that it is reserved for."""

    namespace: str
    name: str
    uid: str
    pods: tuple[str, ...] = ()

    @staticmethod
    def of(claim: ResourceClaim) -> "Holder":
        pods = tuple(consumer.name for consumer in claim.status.reserved_for if consumer.is_pod)
        return Holder(claim.namespace, claim.name, claim.uid, pods)

    def __str__(self) -> str:
        if self.pods:
            return f"{self.namespace}/{self.pods[0]}"
        return f"claim {self.namespace}/{self.name}"


class Holding(NamedTuple):
    """One result of an allocation, with the UID of its claim."""

    uid: str
    result: DeviceResult


# By device name.
Holdings = Mapping[str, Sequence[Holding]]


class Ledger:
    """The allocated claims, indexed by the pools and devices that they hold."""

    def __init__(self) -> None:
        self.claims: dict[str, ResourceClaim] = {}
        self._pools: dict[PoolKey, dict[str, list[Holding]]] = {}

    def holdings(self, pool: PoolKey) -> Holdings:
        return self._pools.get(pool, {})

    def pools(self) -> Iterator[PoolKey]:
        return iter(self._pools)

    def record(self, uid: str, claim: ResourceClaim | None) -> Sequence[DeviceResult]:
        """Make `claim` the one with this UID. Returns the results that came or went."""
        former = self.claims.get(uid)
        if claim and former and claim.status.allocation is former.status.allocation:
            self.claims[uid] = claim
            return ()
        before, after = _held(self.claims.pop(uid, None)), _held(claim)
        if claim and after:
            self.claims[uid] = claim
        if before == after:
            return ()
        for result in before:
            key = PoolKey(result.driver, result.pool)
            devices = self._pools[key]
            devices[result.device].remove(Holding(uid, result))
            if not devices[result.device]:
                del devices[result.device]
            if not devices:
                del self._pools[key]
        for result in after:
            devices = self._pools.setdefault(PoolKey(result.driver, result.pool), {})
            devices.setdefault(result.device, []).append(Holding(uid, result))
        return before + after


def _held(claim: ResourceClaim | None) -> list[DeviceResult]:
    allocation = claim.status.allocation if claim else None
    if allocation is None or allocation.negotiated_by:
        return []
    return [result for result in allocation.devices.results if not result.admin_access]


def is_taken(device: PublishedDevice, holdings: Sequence[Holding]) -> bool:
    """Whether it is held whole. A hold from before the device could be shared is such a one."""
    if device.traits.shared:
        return any(holding.result.share_id is None for holding in holdings)
    return bool(holdings)


def capacity_spent(holdings: Sequence[Holding]) -> Counter[str]:
    spent: Counter[str] = Counter()
    for _, result in holdings:
        for name, amount in result.consumed_capacity.items():
            spent[qualified(name, result.driver)] += max(amount.nanos, 0)
    return spent


def counters_spent(pool: DevicePool, holdings: Holdings) -> Counter[CounterKey]:
    spent: Counter[CounterKey] = Counter()
    for name in holdings if pool.counters else ():
        if device := pool.devices.get(name):
            for counter, amount in device.counters:
                spent[counter] += amount
    return spent


def vanished(pool: DevicePool, holdings: Holdings) -> list[str]:
    """Held devices that the pool no longer lists. Nobody knows which counters they use."""
    return sorted(name for name in holdings if name not in pool.devices)
