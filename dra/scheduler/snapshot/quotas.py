"""What each team is charged. It follows the snapshot, so transactions and writes in flight count.

Changes are only noted as they come, and charged when an account is next read. Until there is a
quota, nothing is even noted.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from cachetools import FIFOCache

from dra.api import kinds
from dra.api.base import Object
from dra.api.claims import AllocationResult, ExactRequest, ResourceClaim
from dra.api.contexts import PodSchedulingContext
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.api.quotas import DeviceQuota, admitted_by_kueue
from dra.api.routing import Negotiated, route
from dra.api.slices import ResourceSlice
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.slices import PoolKey, PublishedDevice
from dra.devices.quotas.accounts import Account, accounts_of
from dra.devices.quotas.charges import UNIT, charge_of_result
from dra.devices.quotas.problems import QuotaProblem, find_problems
from dra.devices.quotas.scopes import DeviceScope, layouts, scope_of
from dra.scheduler.snapshot.claims import ClaimLedger
from dra.scheduler.snapshot.nodes import PodInfo

T = TypeVar("T", bound=Object)

_MOST_REQUESTS = _MOST_UNUSED_ACCOUNTS = 4096


class _Cluster(Protocol):
    """What the ledger reads of the snapshot that it is part of."""

    pods: dict[str, PodInfo]
    devices: Inventory
    claims: ClaimLedger
    claim_users: dict[str, set[str]]

    def objects(self, kind: Kind[T]) -> Mapping[str, T]: ...

    def watch_objects(
        self, kind: Kind[T], watcher: Callable[[T | None, T | None], None]
    ) -> None: ...

    def watch_placements(self, watcher: Callable[[PodInfo, int], None]) -> None: ...

    def watch_pods(self, watcher: Callable[[str], None]) -> None: ...

    def watch_nodes(self, watcher: Callable[[str], None]) -> None: ...


@dataclass(frozen=True)
class ClaimCharge:
    amounts: Mapping[Account, int]
    # The part of them that is for devices which no slice lists.
    unlisted: Mapping[Account, int]
    # The devices that are listed; or the driver that has negotiated them.
    devices: Sequence[PublishedDevice] = ()
    negotiated_by: str = ""
    _within: dict[DeviceScope, bool] = field(default_factory=dict)

    def has_device_in(self, scope: DeviceScope) -> bool:
        """For certain."""
        if self.negotiated_by:
            return scope.negotiated_by == self.negotiated_by
        if scope not in self._within:
            self._within[scope] = any(scope.test(each.facts) is True for each in self.devices)
        return self._within[scope]


_FREE = ClaimCharge({}, {})


class QuotaLedger:
    def __init__(self, snapshot: _Cluster) -> None:
        # By name. Empty unless the cluster has a quota.
        self.objects = snapshot.objects(kinds.QUOTA)
        # The UIDs of the nominees, and of the pod being tried, that stay within a guarantee.
        self.reclaimers: set[str] = set()
        # While set, this namespace is held to its guarantees rather than its limits.
        self.reclaiming = ""
        # Told of each account whose `used` changes.
        self.watchers: list[Callable[[Account], None]] = []
        # Grows whenever the accounts are replaced.
        self.epoch = 0
        self._snapshot = snapshot
        self._watching = self._stale = False
        self._by_quota: dict[str, list[Account]] = {}
        self._by_namespace: dict[str, list[Account]] = {}
        self._uncovered: dict[tuple[str, str], Account] = {}
        # By claim key.
        self._charged: dict[str, ClaimCharge] = {}
        self._changed: set[str] = set()
        # Outlasts a release, since a trial takes the same allocation off and puts it back often.
        self._prices: dict[str, tuple[AllocationResult, ClaimCharge]] = {}
        self._reach: FIFOCache[object, tuple[list[int], list[str]]] = FIFOCache(_MOST_REQUESTS)
        self._problems: list[QuotaProblem] | None = None
        snapshot.watch_objects(kinds.QUOTA, self._quota_changed)

    def by_quota(self) -> Mapping[str, Sequence[Account]]:
        self.settle()
        return self._by_quota

    def of(self, namespace: str) -> Sequence[Account]:
        """The entries of the namespace's quota. If it is in several, those of all."""
        self.settle()
        return self._by_namespace.get(namespace, ())

    def of_pod(self, pod: Pod) -> Sequence[Account]:
        return self.of(pod.namespace) if self.objects and not admitted_by_kueue(pod) else ()

    def signature(self, pod: Pod) -> Hashable:
        """Equal for the pods of one team, until a quota changes. Empty without quotas."""
        if not self.objects:
            return ()
        return tuple(self.of_pod(pod)) or pod.namespace, admitted_by_kueue(pod), self.epoch

    def accounts(self) -> Iterator[Account]:
        """Including those for what no entry covers."""
        for own in self.by_quota().values():
            yield from own
        yield from self._uncovered.values()

    def charge_of(self, claim_key: str) -> ClaimCharge:
        self.settle()
        return self._charged.get(claim_key, _FREE)

    def problems(self) -> list[QuotaProblem]:
        by_quota = self.by_quota()
        if self._problems is None:
            self._problems = find_problems(self.objects.values(), by_quota, self._snapshot.devices)
        return self._problems

    def reached_by(self, namespace: str, request: ExactRequest) -> list[Account]:
        """The accounts that the request could be charged to, on some node."""
        own = self.of(namespace)
        expressions = tuple([each.cel and each.cel.expression for each in request.selectors])
        key = request.device_class_name, expressions, *[account.scope for account in own]
        if (found := self._reach.get(key)) is None:
            found = self._reach[key] = self._find_reach(request, own)
        entries, drivers = found
        uncovered = [self._uncovered_account(namespace, driver) for driver in drivers]
        return [] if request.admin_access else [own[n] for n in entries] + uncovered

    def negotiated_charge(self, claim: ResourceClaim, driver: str, count: int = 0) -> ClaimCharge:
        """For `count` devices, or else for as many as the claim asks for."""
        count = count or self._count_asked(claim, driver)
        own = self._by_namespace.get(claim.namespace, ())
        accounts = [each for each in own if _is_for_driver(each, driver)]
        accounts = accounts or [self._uncovered_account(claim.namespace, driver)]
        return ClaimCharge(dict.fromkeys(accounts, count * UNIT), {}, (), driver)

    @contextmanager
    def within_guarantees(self, namespace: str) -> Iterator[None]:
        before, self.reclaiming = self.reclaiming, namespace
        try:
            yield
        finally:
            self.reclaiming = before

    def forget_unused_accounts(self) -> None:
        """Of namespaces that have come and gone. Never call it during a cycle."""
        unused = sum(not account.claims for account in self._uncovered.values())
        self._stale |= unused > _MOST_UNUSED_ACCOUNTS

    def settle(self) -> None:
        if self._stale:
            self._open_accounts()
        while self._changed:
            key = self._changed.pop()
            old, new = self._charged.pop(key, _FREE), self._charge(key)
            if new.amounts:
                self._charged[key] = new
            if new is not old:
                self._book(key, old, -1)
                self._book(key, new, +1)

    def _book(self, key: str, charge: ClaimCharge, sign: int) -> None:
        for account, amount in charge.amounts.items():
            account.used += sign * amount
            account.unlisted += sign * charge.unlisted.get(account, 0)
            (account.claims.add if sign > 0 else account.claims.discard)(key)
            for watcher in self.watchers:
                watcher(account)

    def _open_accounts(self) -> None:
        self._stale = False
        self.epoch += 1
        self._by_quota = {
            name: accounts_of(quota, *self._classes())
            for name, quota in sorted(self.objects.items())
        }
        self._by_namespace, self._uncovered, self._charged = {}, {}, {}
        for name, accounts in self._by_quota.items():
            for namespace in set(self.objects[name].spec.namespaces):
                self._by_namespace.setdefault(namespace, []).extend(accounts)
        self._forget_devices()
        self._changed = set(self._snapshot.claims.current if self.objects else ())

    def _classes(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        objects = self._snapshot.objects
        return objects(kinds.RESOURCE_CLASS), objects(kinds.DEVICE_CLASS)

    def _charge(self, key: str) -> ClaimCharge:
        claim = self._snapshot.claims.current.get(key)
        if claim is None:
            self._prices.pop(key, None)
            return _FREE
        allocation = claim.status.allocation
        if allocation is None:
            return self._charge_in_advance(claim)
        users = (self._snapshot.pods.get(each.uid) for each in claim.status.reserved_for)
        if any(info and admitted_by_kueue(info.pod) for info in users):
            return _FREE
        if driver := allocation.negotiated_by:
            if any(map(admitted_by_kueue, self._users(claim))):  # It is reserved only later.
                return _FREE
            return self.negotiated_charge(claim, driver, len(allocation.devices.results))
        known = self._prices.get(key)
        if known is None or known[0] is not allocation:
            known = self._prices[key] = allocation, self.price(claim, allocation)
        return known[1]

    def _charge_in_advance(self, claim: ResourceClaim) -> ClaimCharge:
        """A driver may allocate at any moment once a node is selected, whether we run or not."""
        resource_classes, device_classes = self._classes()
        if not (resource_classes or claim.spec.controller):
            return _FREE
        users = list(self._users(claim))
        if not (claim.finalizing_drivers or any(map(self._has_node, users))):
            return _FREE
        found = route(claim, resource_classes, device_classes)
        if not isinstance(found, Negotiated) or any(map(admitted_by_kueue, users)):
            return _FREE
        return self.negotiated_charge(claim, found.driver)

    def _count_asked(self, claim: ResourceClaim, driver: str) -> int:
        if not claim.spec.parameters_ref:
            return sum(r.exactly.count or 1 for r in claim.spec.devices.requests if r.exactly)
        contexts = (self._snapshot.objects(kinds.CONTEXT).get(p.key) for p in self._users(claim))
        counts = (each.advice(driver).counts.get(claim.uid, 1) for each in contexts if each)
        return max(counts, default=1)

    def _users(self, claim: ResourceClaim) -> Iterator[Pod]:
        snapshot = self._snapshot
        for key in snapshot.claim_users.get(claim.key, ()):
            pod = snapshot.objects(kinds.POD).get(key)
            if info := pod and snapshot.pods.get(pod.uid):
                yield info.pod

    def _has_node(self, pod: Pod) -> bool:
        context = self._snapshot.objects(kinds.CONTEXT).get(pod.key)
        return bool(pod.spec.node_name or (context and context.spec.selected_node))

    def price(self, claim: ResourceClaim, allocation: AllocationResult) -> ClaimCharge:
        own = self._by_namespace.get(claim.namespace, ())
        amounts: Counter[Account] = Counter()
        unlisted: Counter[Account] = Counter()
        devices = []
        for result in allocation.devices.results:
            if result.admin_access:
                continue
            pool = self._snapshot.devices.pool(PoolKey(result.driver, result.pool))
            if pool and (device := pool.devices.get(result.device)):
                devices.append(device)
                charge = charge_of_result(pool, device, result)
                accounts = [each for each in own if each.scope and each.scope.test(device.facts)]
            else:  # As when its driver restarts. Or the team could pass its limit meanwhile.
                charge, classes = UNIT, claim.spec.class_names()
                accounts = [each for each in own if _may_cover(each, result.driver, classes)]
                unlisted.update(dict.fromkeys(accounts, charge))
            for account in accounts or [self._uncovered_account(claim.namespace, result.driver)]:
                amounts[account] += charge
        return ClaimCharge(amounts, unlisted, devices)

    def _uncovered_account(self, namespace: str, driver: str) -> Account:
        if (namespace, driver) not in self._uncovered:
            self._uncovered[namespace, driver] = Account(namespace, driver)
        return self._uncovered[namespace, driver]

    def _find_reach(
        self, request: ExactRequest, own: Sequence[Account]
    ) -> tuple[list[int], list[str]]:
        """The entries by number, and the drivers with a matching device that none covers."""
        wanted, problem = scope_of(request.device_class_name, request.selectors, *self._classes())
        if driver := wanted.negotiated_by:
            numbers = [n for n, account in enumerate(own) if _is_for_driver(account, driver)]
            return numbers, [] if numbers else [driver]
        scopes: list[DeviceScope] = [account.scope for account in own if account.scope]
        entries, drivers = set(), set()
        for layout in () if problem else layouts(self._snapshot.devices, [wanted, *scopes]):
            matching = rest = wanted.coverage(layout).certain
            for number, scope in enumerate(scopes):
                if covered := scope.coverage(layout).covered & matching:
                    entries.add(number)
                    rest &= ~covered
            if rest:
                drivers.add(layout.structure.driver)
        return sorted(entries), sorted(drivers)

    def _quota_changed(self, old: DeviceQuota | None, new: DeviceQuota | None) -> None:
        self._stale |= not (old and new and old.spec == new.spec)
        if not self._watching:
            self._watching, snapshot = True, self._snapshot
            snapshot.watch_objects(kinds.CLAIM, self._claim_changed)
            snapshot.watch_objects(kinds.SLICE, self._slice_changed)
            snapshot.watch_objects(kinds.CONTEXT, self._context_changed)
            snapshot.watch_objects(kinds.DEVICE_CLASS, self._class_changed)
            snapshot.watch_objects(kinds.RESOURCE_CLASS, self._class_changed)
            snapshot.watch_placements(self._pod_moved)
            snapshot.watch_pods(self._pod_changed)
            snapshot.watch_nodes(lambda name: self._reach.clear())

    def _note(self, claim_keys: Iterable[str]) -> None:
        if self.objects:
            self._changed.update(claim_keys)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if self.objects and (claim := new or old):
            self._changed.add(claim.key)
            if new is None and claim.key not in self._charged:  # Or unread notes would pile up.
                self._changed.remove(claim.key)
                self._prices.pop(claim.key, None)

    def _pod_moved(self, info: PodInfo, sign: int) -> None:
        if self.objects:
            claims = self._snapshot.claims
            self._changed.update(key for key in info.pod.claim_keys() if key in claims.current)
            self._changed.update(claim.key for claim in claims.extended_claims(info.pod.uid))

    def _pod_changed(self, uid: str) -> None:
        """After a restart, a pending pod may be seen later than its selected node."""
        info = self._snapshot.pods.get(uid)
        if info and info.pod.key in self._snapshot.objects(kinds.CONTEXT):
            self._note(info.pod.claim_keys())

    def _context_changed(
        self, old: PodSchedulingContext | None, new: PodSchedulingContext | None
    ) -> None:
        context = new or old
        if pod := context and self._snapshot.objects(kinds.POD).get(context.key):
            self._note(pod.claim_keys())

    def _class_changed(self, old: Object | None, new: Object | None) -> None:
        self._stale |= bool(self.objects)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        self._forget_devices()
        ledger = self._snapshot.devices.ledger
        for spec in (each.spec for each in (old, new) if each):
            for holdings in ledger.holdings(PoolKey(spec.driver, spec.pool.name)).values():
                self._note(ledger.claims[holding.uid].key for holding in holdings)

    def _forget_devices(self) -> None:
        self._prices.clear()
        self._reach.clear()
        self._problems = None


def _is_for_driver(account: Account, driver: str) -> bool:
    """An entry whose class is missing may be for any."""
    scope = account.scope
    return scope is not None and (scope.negotiated_by == driver or account.lacks_class)


def _may_cover(account: Account, driver: str, class_names: Sequence[str]) -> bool:
    scope = account.scope
    return scope is not None and (
        account.class_name in class_names or scope.may_cover_driver(driver)
    )
