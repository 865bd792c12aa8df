"""Which node to search next, and whose eviction could help there."""

import heapq
import random
from collections.abc import Collection, Iterator

from dra.api.pods import Pod
from dra.scheduler.claims.preemption_inputs import DeviceShortage, DevicesInUse, DevicesToFree
from dra.scheduler.plugins.preemption.costs import EvictionCost, EvictionCosts, TieBreak
from dra.scheduler.plugins.preemption.lower_bounds import LowerBounds, NodeEstimate
from dra.scheduler.plugins.preemption.node_candidate import AmountToFree, NodeCandidate
from dra.scheduler.snapshot.claims import releasable
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

# The pods of the most promising nodes are examined until one of these is reached, and then as many
# on nodes taken at random. If there are no victims, a later attempt takes another sample.
MOST_NODES = 500
MOST_CANDIDATES = 10_000


class CandidateNodes:
    """Hands out the nodes by their lower bounds, and examines no more of them than it must."""

    def __init__(
        self,
        snapshot: Snapshot,
        pod: Pod,
        devices: DevicesInUse | None,
        bounds: LowerBounds,
        costs: EvictionCosts,
    ) -> None:
        # Whether some nodes were left out to bound the work.
        self.sampled = False
        self._snapshot = snapshot
        self._pod = pod
        self._devices = devices
        self._bounds = bounds
        self._costs = costs
        # Such a node's filters are run with its nominees too, and may then lack more than devices.
        self._nominated = {info.nominated_node for info in snapshot.nominees.values()}
        # Two heaps: the nodes with only an estimate, and those whose pods have been examined.
        self._estimated: list[NodeEstimate] = []
        self._examined: list[tuple[tuple[EvictionCost, TieBreak], str, NodeCandidate]] = []
        self._random = random.Random()
        self._sampling = False
        self._nodes = self._pods = 0
        self._users: dict[str, list[PodInfo]] = {}
        self._victim_of = bounds.victims.of
        self.completed = bounds.victims.completed

    def gather(self, nodes: int, now: float) -> None:
        self._estimated = list(self._bounds.of(nodes))
        heapq.heapify(self._estimated)
        self._random.seed(f"{self._pod.uid} {now}")

    def next(self, to_beat: EvictionCost | None) -> NodeCandidate | None:
        """None once no node is left on which victims could cost less."""
        while self._estimated:
            first = self._estimated[0]
            if to_beat and first.lower_bound >= to_beat:
                break
            if self._examined and self._examined[0][0] <= (first.lower_bound, first.estimate[1]):
                break
            if first.rough:
                if refined := self._bounds.refined(heapq.heappop(self._estimated)):
                    heapq.heappush(self._estimated, refined)
            elif self._nodes >= MOST_NODES or self._pods >= MOST_CANDIDATES:
                self._leave_some_out(to_beat)
            else:
                self._examine(heapq.heappop(self._estimated))
        best = heapq.heappop(self._examined)[2] if self._examined else None
        return best if best and not (to_beat and best.lower_bound >= to_beat) else None

    def _leave_some_out(self, to_beat: EvictionCost | None) -> None:
        """The estimates have misled. One sample after another covers the whole cluster."""
        refined = (self._bounds.refined(each) if each.rough else each for each in self._estimated)
        rest = sorted(e for e in refined if e and (not to_beat or e.lower_bound < to_beat))
        size = 0 if self._sampling else min(MOST_NODES, len(rest))
        self.sampled |= size < len(rest)
        self._estimated = sorted(self._random.sample(rest, size))
        self._sampling = True
        self._nodes = self._pods = 0

    def _examine(self, estimate: NodeEstimate) -> None:
        node = estimate.node
        victims = {info: self._victim_of(info) for info in self._evictable_for(node)}
        self._nodes += 1
        self._pods += len(victims)
        needs = self._needs(node, victims, estimate.shortage)
        candidate = NodeCandidate(node, victims, needs, self._costs)
        if not candidate.hopeless:
            order = candidate.lower_bound, candidate.tie_break()
            heapq.heappush(self._examined, (order, node, candidate))

    def _needs(
        self, name: str, pods: Collection[PodInfo], shortage: DeviceShortage | None
    ) -> Iterator[list[AmountToFree]]:
        node = self._snapshot.nodes[name]
        for resource, missing in self._bounds.missing(name, node).items():
            users = (p for p in pods if p.pod.uid in node.pods and resource in p.requests)
            yield [AmountToFree(missing, {frozenset([p]): p.requests[resource] for p in users})]
        for alternatives in shortage.to_free(name) if shortage else ():
            yield [self._in_pods(each) for each in alternatives]

    def _in_pods(self, devices: DevicesToFree) -> AmountToFree:
        frees: dict[frozenset[PodInfo], int] = {}
        for claims in devices.claims:
            users = [self._evictions_to_free(uid) for uid in claims]
            if all(users):
                group = frozenset().union(*users)
                frees[group] = frees.get(group, 0) + 1
        return AmountToFree(devices.missing, frees)

    def _evictable_for(self, node: str) -> Iterator[PodInfo]:
        snapshot, devices = self._snapshot, self._devices
        lacks_only_devices = devices and devices.nodes & snapshot.index.bit(node)
        # Once it has the devices, it may lack the CPU or memory that they stand for.
        may_lack_room = node in self._nominated or snapshot.devices.takes_node_resources
        if not lacks_only_devices or may_lack_room:
            yield from filter(self._victim_of, snapshot.nodes[node].pods.values())
        for uid in devices.holders(node) if devices else ():
            yield from self._evictions_to_free(uid)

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
        possible = all(c.is_pod for c in consumers) and all(map(self._victim_of, staying))
        return staying if possible else []
