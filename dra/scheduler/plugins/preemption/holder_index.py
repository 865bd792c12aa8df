"""Indexes of the placed pods: who is leaving, and who holds what at which rank."""

from collections import Counter
from collections.abc import Hashable
from math import inf

from cachetools import LRUCache

from dra.api.claims import ResourceClaim
from dra.devices.inventory.slices import PoolKey
from dra.scheduler.framework import kinds
from dra.scheduler.framework.eviction import EvictionPolicy
from dra.scheduler.plugins.preemption.pods_by_rank import PodsByRank
from dra.scheduler.snapshot.nodes import NodeInfo, PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

_MOST_QUESTIONS = 64


class HolderIndex:
    """Each entry is built when it is first asked for, and dropped when one of its pods changes."""

    def __init__(self, snapshot: Snapshot, policy: EvictionPolicy) -> None:
        # By UID.
        self.leaving: dict[str, PodInfo] = {}
        # By what was asked: the nodes whose possible victims held too few devices.
        self.hopeless: LRUCache[Hashable, int] = LRUCache(_MOST_QUESTIONS)
        self._snapshot = snapshot
        self._policy = policy
        self._nobody = PodsByRank(policy, {})
        # How many pods have each rank, with claims and without.
        self._ranks: Counter[tuple[int, bool]] = Counter()
        # By node and resource.
        self._on_nodes: dict[str, dict[str, PodsByRank]] = {}
        self._in_pools: dict[PoolKey, PodsByRank] = {}
        snapshot.watch_placements(self._count)
        snapshot.watch_objects(kinds.CLAIM, self._note_change)

    def lowest_rank(self, *, with_claims: bool = False) -> float:
        return min((rank for rank, claims in self._ranks if claims or not with_claims), default=inf)

    def on_node(self, name: str, node: NodeInfo, resource: str) -> PodsByRank:
        """The staying pods of a node, by what they request."""
        if not node.pods:
            return self._nobody
        by_resource = self._on_nodes.get(name) or self._on_nodes.setdefault(name, {})
        if resource not in by_resource:
            staying = (info for info in node.pods.values() if not info.leaving)
            by_resource[resource] = PodsByRank(
                self._policy, {i: n for i in staying if (n := i.requests.get(resource))}
            )
        return by_resource[resource]

    def in_pool(self, pool: PoolKey) -> PodsByRank:
        """The staying pods, on any node, by how many of the pool's devices their claims hold."""
        if known := self._in_pools.get(pool):
            return known
        snapshot = self._snapshot
        holds: dict[PodInfo, int] = {}
        for holdings in snapshot.devices.ledger.holdings(pool).values():
            for holding in holdings:
                for consumer in snapshot.claims.by_uid[holding.uid].status.reserved_for:
                    info = snapshot.pods.get(consumer.uid)
                    if info and info.pod.spec.node_name and not info.leaving:
                        holds[info] = holds.get(info, 0) + 1
        return (
            self._in_pools.setdefault(pool, PodsByRank(self._policy, holds))
            if holds
            else self._nobody
        )

    def _count(self, info: PodInfo, sign: int) -> None:
        spec, uid = info.pod.spec, info.pod.uid
        # Another scheduler may have made a claim for an extended resource.
        has_claims = bool(spec.resource_claims) or "/" in "".join(info.requests)
        rank = self._policy.rank(info.pod), has_claims
        self._ranks[rank] += sign
        if not self._ranks[rank]:
            del self._ranks[rank]
        if sign < 0:
            self.leaving.pop(uid, None)
        elif info.leaving:
            self.leaving[uid] = info
        self._on_nodes.pop(spec.node_name, None)
        if self._in_pools or self.hopeless:
            for claim in self._snapshot.claims.reserved_for(uid):
                self._forget_pools(claim)

    def _note_change(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if self._in_pools or self.hopeless:
            self._forget_pools(old)
            self._forget_pools(new)

    def _forget_pools(self, claim: ResourceClaim | None) -> None:
        allocation = claim.status.allocation if claim else None
        for result in allocation.devices.results if allocation else ():
            self._in_pools.pop(PoolKey(result.driver, result.pool), None)
            self.hopeless.clear()
