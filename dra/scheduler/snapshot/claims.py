"""Claims as the scheduler must see them: what is stored, plus our writes in flight."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from dra.api import kinds
from dra.api.claims import PUBLISHED_FINALIZER, AllocationResult, Consumer, ResourceClaim
from dra.api.pods import Pod
from dra.devices.inventory.inventory import Inventory
from dra.kube.fence import Fences
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.ownership import OWNERSHIP, Ownership


@dataclass
class _Assumed:
    """An allocation is assumed until it is stored, or until its last assumed pod is forgotten."""

    allocation: AllocationResult | None = None
    consumers: dict[str, Consumer] = field(default_factory=dict)
    # Its fence went before it was stored, so another scheduler may have chosen the same devices.
    revoked: bool = False


def releasable(claim: ResourceClaim) -> bool:
    """Whether it is allocated only for as long as pods need it. One allocated by hand is not."""
    allocation = claim.status.allocation
    if allocation and allocation.negotiated_by:
        return not claim.immediate
    return allocation is not None and PUBLISHED_FINALIZER in claim.metadata.finalizers


class ClaimLedger:
    """The inventory holds exactly the allocations of `current`."""

    def __init__(
        self, devices: Inventory, staying: Callable[[str], bool], emit: Callable[[Change], None]
    ) -> None:
        self.stored: dict[str, ResourceClaim] = {}
        self.current: dict[str, ResourceClaim] = {}
        self.by_uid: dict[str, ResourceClaim] = {}
        # UIDs of the releasable claims that no staying pod reserves: idle, or being freed.
        self.unheld: set[str] = set()
        self.ownership = Ownership()
        self._devices = devices
        self._staying = staying
        self._emit = emit
        self._assumed: dict[str, _Assumed] = {}
        self._reserved: dict[str, set[str]] = {}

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
        known = self.stored.pop(key, None)
        if known and (claim is None or claim.uid != known.uid):
            self._assumed.pop(key, None)
            self._refresh(key)
        if claim:
            self.stored[key] = claim
            if claim.status.allocation and key in self._assumed:
                self._assumed[key].allocation = None
            self._refresh(key)

    def assume(
        self, claim: ResourceClaim, pod: Pod, allocation: AllocationResult | None = None
    ) -> None:
        """Count the claim as reserved for the pod, and as allocated if `allocation` is given."""
        assumed = self._assumed.setdefault(claim.key, _Assumed())
        assumed.allocation = allocation or assumed.allocation
        assumed.consumers[pod.uid] = Consumer.of(pod)
        self._refresh(claim.key, pod.uid)

    def forget(self, claim: ResourceClaim, pod: Pod) -> None:
        assumed = self._assumed.get(claim.key)
        if assumed and assumed.consumers.pop(pod.uid, None):
            if not assumed.consumers:
                del self._assumed[claim.key]
            # After a binding, all that was assumed is stored.
            if assumed.consumers or self.current.get(claim.key) is not self.stored.get(claim.key):
                self._refresh(claim.key, pod.uid)

    def reserved_for(self, pod_uid: str) -> list[ResourceClaim]:
        return [self.by_uid[uid] for uid in sorted(self._reserved.get(pod_uid, ()))]

    def freed_by(self, pod_uids: Collection[str]) -> set[str]:
        """The UIDs of the claims, beyond `unheld`, that would be released if these pods went."""
        staying = filter(self._staying, pod_uids)
        claims = (claim for uid in staying for claim in self.reserved_for(uid))
        return {claim.uid for claim in claims if self._is_unheld(claim, pod_uids)}

    def reconsider(self, pod_uid: str) -> None:
        """The pod has come or gone, or begun to leave."""
        for claim in self.reserved_for(pod_uid):
            self._classify(claim)

    def _set_ownership(self, new: Ownership) -> None:
        old, self.ownership = self.ownership, new
        for assumed in self._assumed.values():
            if assumed.allocation and not new.allows(assumed.allocation):
                assumed.revoked = True
        for claim in self.current.values():
            self._classify(claim)
        self._emit(Change(OWNERSHIP, old, new))

    def _refresh(self, key: str, cause: str = "") -> None:
        old, new = self.current.pop(key, None), self._merged(key)
        if old:
            del self.by_uid[old.uid]
            self.unheld.discard(old.uid)
            for uid in {consumer.uid for consumer in old.status.reserved_for}:
                self._reserved[uid].discard(old.uid)
                if not self._reserved[uid]:
                    del self._reserved[uid]
        if new:
            self.current[key] = self.by_uid[new.uid] = new
            for consumer in new.status.reserved_for:
                self._reserved.setdefault(consumer.uid, set()).add(new.uid)
            self._classify(new)
        if new and new.status.allocation:
            self._devices.hold(new)
        elif old and old.status.allocation:
            self._devices.release(old.uid)
        self._emit(Change(kinds.CLAIM, old, new, cause))

    def _merged(self, key: str) -> ResourceClaim | None:
        claim, assumed = self.stored.get(key), self._assumed.get(key)
        if claim is None or assumed is None:
            return claim
        allocation = claim.status.allocation or assumed.allocation
        if allocation is None:
            return claim
        consumers = {c.uid: c for c in claim.status.reserved_for}
        if claim.status.allocation and assumed.consumers.keys() <= consumers.keys():
            return claim
        consumers |= assumed.consumers
        status = claim.status.replace(allocation=allocation, reserved_for=(*consumers.values(),))
        if assumed.allocation and PUBLISHED_FINALIZER not in claim.metadata.finalizers:
            finalizers = (*claim.metadata.finalizers, PUBLISHED_FINALIZER)
            return claim.replace(
                status=status, metadata=claim.metadata.replace(finalizers=finalizers)
            )
        return claim.replace(status=status)

    def _classify(self, claim: ResourceClaim) -> None:
        if self._is_unheld(claim, ()):
            self.unheld.add(claim.uid)
        else:
            self.unheld.discard(claim.uid)

    def _is_unheld(self, claim: ResourceClaim, going: Collection[str]) -> bool:
        # Kubernetes frees a claim when its last pod goes; an idle one only we would.
        return (releasable if claim.status.reserved_for else self.may_release)(claim) and all(
            consumer.is_pod and (consumer.uid in going or not self._staying(consumer.uid))
            for consumer in claim.status.reserved_for
        )
