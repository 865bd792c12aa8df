"""Which nominees' holds on devices a change may move.

Holds are worked out afresh in each cycle, one nominee after another. So even a change that only
frees something can move one hold onto what the next nominee was counting on, or off what another
pod is waiting for.
"""

from collections.abc import Callable, Collection
from typing import Any

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.api.cluster import Node
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.devices.inventory.slices import PoolKey
from dra.scheduler.claims.needs import uses_devices
from dra.scheduler.snapshot.changes import NOMINATION
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.ownership import OWNERSHIP
from dra.scheduler.snapshot.placement import Nomination
from dra.scheduler.snapshot.snapshot import Snapshot

# Given an object before and after a change.
MovedHolds = Callable[[Any, Any], list[PodInfo]]


class HoldChanges:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def by_kind(self) -> dict[Kind[Any], MovedHolds]:
        return {
            kinds.POD: self._for_pod,
            kinds.CLAIM: self._for_claim,
            kinds.NODE: self._for_node,
            NOMINATION: self._for_nomination,
            kinds.SLICE: self._for_spec,
            kinds.TAINT_RULE: self._for_spec,
            kinds.DEVICE_CLASS: self._for_spec,
            kinds.RESOURCE_CLASS: self._for_anything,
            OWNERSHIP: self._for_anything,
        }

    def _for_pod(self, old: Pod | None, new: Pod | None) -> list[PodInfo]:
        """Its claims begin or cease to count as being freed."""
        pod = new or old
        if pod is None or (old and new and old is not new and old.deleting == new.deleting):
            return []
        return self._near(self._snapshot.claims.reserved_for(pod.uid))

    def _for_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> list[PodInfo]:
        if old and new and (old.status, old.deleting) == (new.status, new.deleting):
            return []
        return self._near([claim for claim in (old, new) if claim])

    def _for_node(self, old: Node | None, new: Node | None) -> list[PodInfo]:
        if old and new and old.labels == new.labels:
            return []
        return self._on({node.name for node in (old, new) if node})

    def _for_nomination(self, old: Nomination | None, new: Nomination | None) -> list[PodInfo]:
        holding = [each for each in (old, new) if each and uses_devices(self._snapshot, each.pod)]
        if holding and self._are_linked(holding[0].pod):
            return self._nominees()
        return self._on({each.node for each in holding})

    def _for_spec(self, old: Any, new: Any) -> list[PodInfo]:
        return [] if old and new and old.spec == new.spec else self._nominees()

    def _for_anything(self, old: object, new: object) -> list[PodInfo]:
        return self._nominees()

    def _near(self, claims: Collection[ResourceClaim]) -> list[PodInfo]:
        """For the nominees that name these claims, or whose nodes reach their pools."""
        snapshot = self._snapshot
        if not (claims and snapshot.nominees):
            return []
        users = {key for claim in claims for key in snapshot.claim_users.get(claim.key, ())}
        pools = {
            PoolKey(result.driver, result.pool)
            for claim in claims
            if claim.status.allocation
            for result in claim.status.allocation.devices.results
        }
        return self._on(
            {
                info.nominated_node
                for info in snapshot.nominees.values()
                if info.pod.key in users or (pools and pools & self._pools(info.nominated_node))
            }
        )

    def _on(self, nodes: Collection[str]) -> list[PodInfo]:
        nominees = self._nominees() if nodes else []
        here = [info for info in nominees if info.nominated_node in nodes]
        return nominees if any(self._are_linked(info.pod) for info in here) else here

    def _are_linked(self, nominee: Pod) -> bool:
        """Whether its hold may have a bearing on a hold on another node."""
        users = self._snapshot.claim_users
        shared = (users.get(key, set()) - {nominee.key} for key in nominee.claim_keys())
        return self._snapshot.devices.pools_span_nodes() or any(shared)

    def _pools(self, node: str) -> set[PoolKey]:
        device_sets = self._snapshot.devices.node_devices(node)
        return {pool.key for each in device_sets for pool in each.pools}

    def _nominees(self) -> list[PodInfo]:
        snapshot = self._snapshot
        return [info for info in snapshot.nominees.values() if uses_devices(snapshot, info.pod)]
