"""Which node to search next, and whose eviction could help there."""

import heapq
import random
from collections.abc import Iterator

from dra.api.pods import Pod
from dra.scheduler.claims.contention import Contention, Opening, Shortage
from dra.scheduler.plugins.preemption.costs import Cost, Costs, Standing
from dra.scheduler.plugins.preemption.lower_bounds import LowerBounds, Prospect
from dra.scheduler.plugins.preemption.node_candidate import Lack, NodeCandidate
from dra.scheduler.snapshot.claims import releasable
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

# Looked at closely: this many of the most promising, then as many at random.
MOST_NODES = 500
MOST_CANDIDATES = 10_000
# Deleting a static pod's mirror stops nothing.
_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


class CandidateNodes:
    """Hands out the nodes by their floors, lowest first, and looks at no more than it must."""

    def __init__(
        self,
        snapshot: Snapshot,
        pod: Pod,
        contention: Contention | None,
        floors: LowerBounds,
        costs: Costs,
    ) -> None:
        # Whether some nodes were left out to bound the work.
        self.sampled = False
        self._snapshot = snapshot
        self._pod = pod
        self._contention = contention
        self._floors = floors
        self._costs = costs
        # Such a node's filters are run with its nominees too, and may then lack more than devices.
        self._promised = {info.nominated_node for info in snapshot.nominees.values()}
        # Two heaps: the nodes with only a first estimate, and those that have had a close look.
        self._unseen: list[Prospect] = []
        self._seen: list[tuple[tuple[Cost, Standing], str, NodeCandidate]] = []
        self._random = random.Random()
        self._sampling = False
        self._nodes = self._pods = 0
        self._users: dict[str, list[PodInfo]] = {}

    def gather(self, nodes: int, now: float) -> None:
        self._unseen = list(self._floors.of(nodes))
        heapq.heapify(self._unseen)
        self._random.seed(f"{self._pod.uid} {now}")

    def next(self, to_beat: Cost | None) -> NodeCandidate | None:
        """None once no node is left on which victims could cost less."""
        while self._unseen:
            floor, (_, standing) = self._unseen[0].floor, self._unseen[0].estimate
            if to_beat and floor >= to_beat:
                break
            if self._seen and self._seen[0][0] <= (floor, standing):
                break
            if self._unseen[0].rough:
                if prospect := self._floors.refined(heapq.heappop(self._unseen)):
                    heapq.heappush(self._unseen, prospect)
            elif self._nodes >= MOST_NODES or self._pods >= MOST_CANDIDATES:
                self._leave_some_out(to_beat)
            else:
                prospect = heapq.heappop(self._unseen)
                self._look_at(prospect.node, prospect.shortage)
        lead = heapq.heappop(self._seen)[2] if self._seen else None
        return lead if lead and not (to_beat and lead.floor >= to_beat) else None

    def _leave_some_out(self, to_beat: Cost | None) -> None:
        """The estimates have misled. One sample after another covers the whole cluster."""
        refined = filter(None, (self._floors.refined(p) if p.rough else p for p in self._unseen))
        rest = sorted(p for p in refined if not to_beat or p.floor < to_beat)
        size = 0 if self._sampling else min(MOST_NODES, len(rest))
        self.sampled |= size < len(rest)
        self._unseen = sorted(self._random.sample(rest, size))
        self._sampling = True
        self._nodes = self._pods = 0

    def _look_at(self, node: str, shortage: Shortage | None) -> None:
        pods = self._for(node)
        self._nodes += 1
        self._pods += len(pods)
        lead = NodeCandidate(node, pods, self._needs(node, pods, shortage), self._costs)
        if not lead.hopeless:
            heapq.heappush(self._seen, ((lead.floor, lead.standing()), node, lead))

    def _needs(
        self, name: str, pods: list[PodInfo], shortage: Shortage | None
    ) -> Iterator[list[Lack]]:
        node = self._snapshot.nodes[name]
        for resource, missing in self._floors.missing(name, node).items():
            users = (p for p in pods if p.pod.uid in node.pods and resource in p.requests)
            yield [Lack(missing, {frozenset([p]): p.requests[resource] for p in users})]
        for openings in shortage.openings(name) if shortage else ():
            yield [self._lack(opening) for opening in openings]

    def _lack(self, opening: Opening) -> Lack:
        frees: dict[frozenset[PodInfo], int] = {}
        for claims in opening.claims:
            users = [self._evictions_to_free(uid) for uid in claims]
            if all(users):
                group = frozenset().union(*users)
                frees[group] = frees.get(group, 0) + 1
        return Lack(opening.missing, frees)

    def _for(self, node: str) -> list[PodInfo]:
        snapshot, contention = self._snapshot, self._contention
        found: dict[PodInfo, None] = {}
        only_devices = contention and contention.nodes & snapshot.index.bit(node)
        if not only_devices or node in self._promised:
            found = dict.fromkeys(filter(self._may_evict, snapshot.nodes[node].pods.values()))
        for uid in contention.holders(node) if contention else ():
            found.update(dict.fromkeys(self._evictions_to_free(uid)))
        return list(found)

    def _evictions_to_free(self, claim_uid: str) -> list[PodInfo]:
        if claim_uid not in self._users:
            self._users[claim_uid] = self._evictable_users(claim_uid)
        return self._users[claim_uid]

    def _evictable_users(self, claim_uid: str) -> list[PodInfo]:
        """Nobody, unless all of the claim's pods can go."""
        claim = self._snapshot.claims.by_uid.get(claim_uid)
        if claim is None or not releasable(claim):
            return []
        consumers = claim.status.reserved_for
        users = (self._snapshot.pods.get(consumer.uid) for consumer in consumers)
        staying = [info for info in users if info and not info.leaving]
        possible = all(c.is_pod for c in consumers) and all(map(self._may_evict, staying))
        return staying if possible else []

    def _may_evict(self, info: PodInfo) -> bool:
        other = info.pod
        return (
            other.spec.priority < self._pod.spec.priority
            and bool(other.spec.node_name)
            and not info.leaving
            and _MIRROR_ANNOTATION not in other.metadata.annotations
        )
