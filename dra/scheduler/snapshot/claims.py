"""Claims as the scheduler must see them: what is stored, plus our writes in flight."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dra.api import kinds
from dra.api.claims import (
    PUBLISHED_FINALIZER,
    AllocationResult,
    ClaimStatus,
    Consumer,
    ResourceClaim,
)
from dra.api.extended_resources import extended_owner
from dra.api.pods import Pod
from dra.devices.inventory.inventory import Inventory
from dra.kube.fence import Fences
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.journal import Journal
from dra.scheduler.snapshot.multimap import file_under
from dra.scheduler.snapshot.ownership import OWNERSHIP, Ownership

_UNALLOCATED = ClaimStatus()


class _AssumedClaim(NamedTuple):
    """An allocation is assumed until it is stored, or until its last assumed pod is forgotten."""

    allocation: AllocationResult | None
    # By UID.
    consumers: Mapping[str, Consumer]
    # Its fence went before it was stored, so another scheduler may have chosen the same devices.
    revoked: bool = False
    # A claim that is yet to be created. The stored one takes its place, and its devices, at once.
    draft: ResourceClaim | None = None

    def without(self, pod_uid: str) -> "_AssumedClaim | None":
        rest = {uid: each for uid, each in self.consumers.items() if uid != pod_uid}
        return self._replace(consumers=rest) if rest else None


_NOTHING_ASSUMED = _AssumedClaim(None, {})


def releasable(claim: ResourceClaim) -> bool:
    """Whether it is allocated only for as long as pods need it. One allocated by hand is not."""
    allocation = claim.status.allocation
    if allocation and allocation.negotiated_by:
        return not claim.immediate
    return allocation is not None and PUBLISHED_FINALIZER in claim.metadata.finalizers


class ClaimLedger:
    """The inventory holds exactly the allocations of `current`."""

    def __init__(
        self,
        journal: Journal,
        devices: Inventory,
        staying: Callable[[str], bool],
        emit: Callable[[Change], None],
    ) -> None:
        self.stored: dict[str, ResourceClaim] = {}
        self.current: dict[str, ResourceClaim] = {}
        self.by_uid: dict[str, ResourceClaim] = {}
        # UIDs of the releasable claims that no staying pod reserves: idle, or being freed.
        self.unheld: set[str] = set()
        self.ownership = Ownership()
        self._journal = journal
        self._devices = devices
        self._staying = staying
        self._emit = emit
        self._assumed: dict[str, _AssumedClaim] = {}
        self._kept: frozenset[str] = frozenset()
        # By pod UID: the keys of the claims assumed for it, and the UIDs of all reserved for it.
        self._assumed_for: dict[str, set[str]] = {}
        self._reserved: dict[str, set[str]] = {}
        # By pod UID: the keys of the claims for its extended resources.
        self._extended: dict[str, set[str]] = {}

    @property
    def owned(self) -> frozenset[str]:
        return self.ownership.owned

    def own(self, drivers: Collection[str]) -> None:
        self._set_ownership(replace(self.ownership, listed=frozenset(drivers)))

    def set_fences(self, fences: Fences) -> None:
        """From now on, only drivers whose fence is in force are allocated."""
        self._set_ownership(replace(self.ownership, fences=fences))

    def is_revoked(self, claim: ResourceClaim) -> bool:
        """Whether the allocation that was assumed for it must be neither written nor used."""
        return claim.key in self._assumed and self._assumed[claim.key].revoked

    def may_release(self, claim: ResourceClaim) -> bool:
        """Whether it is releasable, and by us."""
        allocation = claim.status.allocation
        if self.owned and allocation and not allocation.negotiated_by:
            drivers = {result.driver for result in allocation.devices.results}
            return (drivers <= self.owned or self.is_revoked(claim)) and releasable(claim)
        return releasable(claim)

    def store(self, key: str, claim: ResourceClaim | None) -> None:
        known = self.stored.get(key)
        if known and (claim is None or claim.uid != known.uid):
            self._set(key, None, None)
        if claim:
            assumed = self._assumed.get(key)
            if assumed and claim.status.allocation:
                assumed = assumed._replace(allocation=None)
            self._set(key, claim, assumed)

    def assume(
        self, claim: ResourceClaim, pod: Pod, allocation: AllocationResult | None = None
    ) -> None:
        """Count the claim as reserved for the pod, and as allocated if `allocation` is given.

        One that does not exist yet does so for as long as it is assumed.
        """
        key = claim.key
        stored, before = self.stored.get(key), self._assumed.get(key, _NOTHING_ASSUMED)
        allocation = (
            None if stored and stored.status.allocation else before.allocation or allocation
        )
        draft = None if stored else claim.replace(status=_UNALLOCATED)
        consumers = {**before.consumers, pod.uid: Consumer.of(pod)}
        assumed = _AssumedClaim(allocation, consumers, before.revoked, draft)
        self._set(key, stored, assumed, pod.uid)

    def forget(self, pod_uid: str) -> None:
        """Drop what is assumed for the pod. What is stored stays."""
        for key in sorted(self._assumed_for.get(pod_uid, ())):
            self._set(key, self.stored.get(key), self._assumed[key].without(pod_uid), pod_uid)

    def remove_consumer(self, claim: ResourceClaim, pod_uid: str) -> None:
        """As Kubernetes does when the pod has gone: a claim is released with its last pod."""
        if claim.uid in self._kept:
            return
        stored, assumed = self.stored.get(claim.key), self._assumed.get(claim.key)
        assumed = assumed and assumed.without(pod_uid)
        if stored is None:
            self._set(claim.key, None, assumed)
            return
        others = tuple(each for each in stored.status.reserved_for if each.uid != pod_uid)
        if not (others or assumed) and releasable(stored):
            self.release(stored)
        else:
            status = stored.status.replace(reserved_for=others)
            self._set(claim.key, stored.replace(status=status), assumed)

    def release(self, claim: ResourceClaim) -> None:
        stored = self.stored.get(claim.key)
        self._set(claim.key, stored and stored.replace(status=_UNALLOCATED), None)

    def release_unheld(self) -> None:
        for uid in self.unheld - self._kept:
            self.release(self.by_uid[uid])

    def keep_allocated(self, uids: Collection[str]) -> None:
        """Until the open transaction ends, these claims outlast their pods."""
        self._journal.save((self, None), partial(setattr, self, "_kept"), self._kept)
        self._kept = self._kept.union(uids)

    def reserved_for(self, pod_uid: str) -> list[ResourceClaim]:
        return [self.by_uid[uid] for uid in sorted(self._reserved.get(pod_uid, ()))]

    def extended_claims(self, pod_uid: str) -> list[ResourceClaim]:
        """Those that were made, or are assumed, for the pod's extended resources."""
        return [self.current[key] for key in sorted(self._extended.get(pod_uid, ()))]

    def reconsider(self, pod_uid: str) -> None:
        """The pod has come or gone, or begun to leave."""
        for claim in self.reserved_for(pod_uid):
            self._classify(claim)

    def _set_ownership(self, new: Ownership) -> None:
        old, self.ownership = self.ownership, new
        for key, assumed in self._assumed.items():
            if assumed.allocation and not new.allows(assumed.allocation):
                self._assumed[key] = assumed._replace(revoked=True)
        for claim in self.current.values():
            self._classify(claim)
        self._emit(Change(OWNERSHIP, old, new))

    def _set(
        self,
        key: str,
        stored: ResourceClaim | None,
        assumed: _AssumedClaim | None,
        cause: str = "",
    ) -> None:
        """Every change goes through here."""
        was_stored, was_assumed = self.stored.pop(key, None), self._assumed.pop(key, None)
        self._journal.save((self, key), self._set, key, was_stored, was_assumed)
        for uid in was_assumed.consumers if was_assumed else ():
            file_under(self._assumed_for, uid, key, -1)
        if stored:
            self.stored[key] = stored
        if assumed:
            self._assumed[key] = assumed
            for uid in assumed.consumers:
                file_under(self._assumed_for, uid, key, +1)
        claim = stored or (assumed.draft if assumed else None)
        old, new = self.current.get(key), claim and _merged(claim, assumed)
        if old is not new:  # After a binding, all that was assumed is stored.
            self._show(key, old, new, cause)

    def _show(
        self, key: str, old: ResourceClaim | None, new: ResourceClaim | None, cause: str
    ) -> None:
        if old:
            del self.current[key], self.by_uid[old.uid]
            self.unheld.discard(old.uid)
            if owner := extended_owner(old):
                file_under(self._extended, owner.uid, key, -1)
            for consumer in old.status.reserved_for:
                file_under(self._reserved, consumer.uid, old.uid, -1)
            if old.status.allocation and not (new and new.uid == old.uid and new.status.allocation):
                self._devices.release(old.uid)
        if new:
            self.current[key] = self.by_uid[new.uid] = new
            for consumer in new.status.reserved_for:
                file_under(self._reserved, consumer.uid, new.uid, +1)
            if owner := extended_owner(new):
                file_under(self._extended, owner.uid, key, +1)
            self._classify(new)
        if new and new.status.allocation:
            self._devices.hold(new)
        self._emit(Change(kinds.CLAIM, old, new, cause))

    def _classify(self, claim: ResourceClaim) -> None:
        if self._is_unheld(claim):
            self.unheld.add(claim.uid)
        else:
            self.unheld.discard(claim.uid)

    def _is_unheld(self, claim: ResourceClaim) -> bool:
        # Kubernetes frees a claim when its last pod goes; an idle one only we would.
        return (releasable if claim.status.reserved_for else self.may_release)(claim) and all(
            consumer.is_pod and not self._staying(consumer.uid)
            for consumer in claim.status.reserved_for
        )


def _merged(claim: ResourceClaim, assumed: _AssumedClaim | None) -> ResourceClaim:
    if assumed is None or not (allocation := claim.status.allocation or assumed.allocation):
        return claim
    consumers = {c.uid: c for c in claim.status.reserved_for}
    if claim.status.allocation and assumed.consumers.keys() <= consumers.keys():
        return claim
    consumers |= assumed.consumers
    status = claim.status.replace(allocation=allocation, reserved_for=(*consumers.values(),))
    if assumed.allocation and PUBLISHED_FINALIZER not in claim.metadata.finalizers:
        finalizers = (*claim.metadata.finalizers, PUBLISHED_FINALIZER)
        return claim.replace(status=status, metadata=claim.metadata.replace(finalizers=finalizers))
    return claim.replace(status=status)
