"""Which claims stand in the way of a pod that fits nowhere. No pod is evicted here."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from dra.api.claims import AllocationResult, ResourceClaim
from dra.api.pods import Pod
from dra.api.routing import Unroutable
from dra.devices.explain.shortfalls import Shortfall
from dra.devices.inventory.driver_index import DriverIndex
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.inventory.node_index import positions
from dra.devices.inventory.slices import PoolKey
from dra.devices.solver.demand import Demand
from dra.scheduler.claims.needs import route_in
from dra.scheduler.claims.preemption_inputs import DeviceShortage, DevicesToFree
from dra.scheduler.claims.quota_allowances import claims_at_limit
from dra.scheduler.framework.status import union
from dra.scheduler.plugins.dynamic_resources.fit import ClaimFit
from dra.scheduler.snapshot.snapshot import Snapshot


class Holders:
    """The claims that hold what a pod could use on a node, or that a driver has named."""

    def __init__(self, fit: ClaimFit) -> None:
        self._fit = fit
        self._drivers: set[str] | None = None
        self._by_device_set: dict[NodeDevices, set[str]] = {}

    def on(self, node: str) -> list[str]:
        """Their UIDs."""
        fit = self._fit
        uids = {*self._at_limit, *(fit.answers.in_the_way(node) if fit.answers else ())}
        for device_set in fit.snapshot.devices.node_devices(node):
            if device_set not in self._by_device_set:
                self._by_device_set[device_set] = self._at(device_set)
            uids |= self._by_device_set[device_set]
        return sorted(uids)

    @cached_property
    def _at_limit(self) -> list[str]:
        """The team's own, on any node, if its limit is in the way."""
        fit, claims = self._fit, self._fit.snapshot.claims.current
        demands = (each.demand for each in fit.demands if each.demand)
        return [claims[key].uid for key in claims_at_limit(fit.snapshot.quotas, fit.needs, demands)]

    def shortages(self, nodes: int) -> list[DeviceShortage]:
        groups = self._fit.demands_among(nodes)
        return [each for demand, among in groups for each in self._shortages(demand, among)]

    def _shortages(self, demand: Demand, nodes: int) -> list[DeviceShortage]:
        fit, devices = self._fit, self._fit.snapshot.devices
        groups = fit.placer.shortfalls(demand, nodes)
        drivers = {
            driver_index: next(iter(driver_index.pools)).driver
            for driver_index in devices.driver_indexes()
        }
        found = []
        for mask, shortfalls in groups:
            widest = max(
                shortfalls,
                key=lambda shortfall: (not shortfall.release_options, shortfall.releases),
            )
            driver_indexes = [
                driver_index for driver_index, own in drivers.items() if own in widest.drivers
            ]
            to_free = partial(self._to_free, demand, shortfalls)
            pools = partial(_pools, driver_indexes)
            found.append(DeviceShortage(mask, widest.releases, widest.drivers, pools, to_free))
        return found

    def _to_free(
        self, demand: Demand, shortfalls: Sequence[Shortfall], node: str
    ) -> Iterator[list[DevicesToFree]]:
        ledger = self._fit.snapshot.devices.ledger
        devices = self._fit.placer.devices(demand, node)

        def holders(position: int) -> list[str]:
            device = devices[position]
            holdings = ledger.holdings(device.pool).get(device.name, ())
            return [holding.uid for holding in holdings]

        def claims(blocked: Sequence[int]) -> list[list[str]]:
            each = ([holders(position) for position in positions(mask)] for mask in blocked)
            return [[uid for uids in own for uid in uids] for own in each if all(own)]

        for shortfall in shortfalls:
            yield [
                DevicesToFree(release_option.missing, claims(release_option.blocked))
                for release_option in shortfall.release_options
            ]

    def _at(self, device_set: NodeDevices) -> set[str]:
        snapshot = self._fit.snapshot
        if self._drivers is None:
            groups = self._fit.demands_among(snapshot.index.all)
            self._drivers = {driver for demand, nodes in groups for driver in demand.drivers(nodes)}
        uids: set[str] = set()
        for pool, devices in device_set.pools.items():
            if pool.key.driver in self._drivers:
                holdings = snapshot.devices.ledger.holdings(pool.key)
                # Counters are shared with devices that this node may not see.
                names = holdings if pool.counters else (device.name for device in devices)
                uids.update(holding.uid for name in names for holding in holdings.get(name, ()))
        return uids


def _pools(driver_indexes: Sequence[DriverIndex], node: str) -> list[PoolKey]:
    return [
        pool.key
        for each in driver_indexes
        if (device_set := each.on_node(node))
        for pool in device_set.pools
    ]


def own_claims_in_the_way(fit: ClaimFit, pod: Pod) -> list[ResourceClaim]:
    """The pod's allocated claims that nobody else uses, if starting afresh could help.

    That includes giving back one driver's half while another refuses: holding on to it would
    leave devices idle, and could leave two pods waiting for each other. If other rules
    leave the pod no node, it gives back what other pods could not take from it as idle.
    """
    nominated = fit.snapshot.pods[pod.uid].nominated_node
    incomplete = bool(fit.needs.negotiated or fit.needs_published)
    select = fit.snapshot.index.select

    def in_the_way(claim: ResourceClaim, allocation: AllocationResult) -> bool:
        if not fit.asked:
            return bool(claim.status.reserved_for or (allocation.negotiated_by and not nominated))
        elsewhere = fit.asked & ~select(allocation.node_selector)
        return incomplete or claim.key in fit.failed or bool(elsewhere)

    return [
        claim
        for claim in fit.needs.allocated
        if is_only_for(fit.snapshot, claim, pod)
        and (allocation := claim.status.allocation)
        and in_the_way(claim, allocation)
    ]


def is_only_for(snapshot: Snapshot, claim: ResourceClaim, pod: Pod) -> bool:
    """Whether it is allocated, no other pod uses it, and it could be allocated again."""
    return (
        snapshot.claims.may_release(claim)
        and all(consumer.uid == pod.uid for consumer in claim.status.reserved_for)
        and not isinstance(route_in(snapshot, claim), Unroutable)
    )


def idle_claims_in_the_way(fit: ClaimFit, pod: Pod, nodes: int) -> tuple[str, list[ResourceClaim]]:
    """One of `nodes`, and the unreserved claims whose release frees it, none of them needless."""
    snapshot, claims = fit.snapshot, fit.snapshot.claims
    statuses = {uid: claims.by_uid[uid].status for uid in claims.unheld}
    idle = {uid for uid, s in statuses.items() if not (s.reserved_for or s.deallocation_requested)}

    def opened_by(released: set[str], among: int) -> int:
        with snapshot.transaction():
            for uid in released:
                claims.release(claims.by_uid[uid])
            return among & ~union(fit.clone().rejections(among, after_releases=True))

    opened = opened_by(idle, nodes) if idle and nodes else 0
    if not opened:
        return "", []
    nominated = snapshot.index.bit(snapshot.pods[pod.uid].nominated_node)
    node = next(snapshot.index.names(opened & nominated or opened))
    bit = snapshot.index.bit(node)
    idle.intersection_update(Holders(fit).on(node))
    for uid in sorted(idle, key=lambda uid: claims.by_uid[uid].key):
        if opened_by(idle - {uid}, bit):
            idle.remove(uid)
    return node, sorted((claims.by_uid[uid] for uid in idle), key=lambda claim: claim.key)
