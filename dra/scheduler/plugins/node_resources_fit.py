"""CPU, memory, pod count and every other counted resource."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache

from dra.api.cluster import Node
from dra.api.extended_resources import asks_for_class
from dra.scheduler.claims.preemption_inputs import CountedRequests
from dra.scheduler.framework import (
    Action,
    ClusterEvent,
    CycleState,
    Plugin,
    Pod,
    Status,
    kinds,
)
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import MAX_SCORE, Rejections, Scores
from dra.scheduler.snapshot.changes import WRITTEN
from dra.scheduler.snapshot.extended_resources import counted_requests
from dra.scheduler.snapshot.node_numbers import NodeNumbers
from dra.scheduler.snapshot.requests import Amounts, pod_requests, short_of
from dra.scheduler.snapshot.snapshot import Snapshot

_SCORED = ("cpu", "memory", "pods")


class _NodeAmounts:
    """What the nodes have of each resource, in all or still free. Catches up when it is read."""

    def __init__(self, snapshot: Snapshot, *, free: bool) -> None:
        self._snapshot = snapshot
        self._free = free
        self._changed = set(snapshot.nodes)
        self._by_resource: dict[str, NodeNumbers] = defaultdict(NodeNumbers)
        self._counted: dict[str, tuple[int, Amounts]] = {}
        snapshot.watch_nodes(self._note_change, by_pods=free)

    def of(self, resource: str) -> NodeNumbers:
        while self._changed:
            self._recount(self._changed.pop())
        return self._by_resource.get(resource) or NodeNumbers()

    def _note_change(self, name: str) -> None:
        if name in self._snapshot.nodes or name in self._counted:
            self._changed.add(name)
        else:
            self._changed.discard(name)

    def _recount(self, name: str) -> None:
        bit, before = self._counted.pop(name, (0, {}))
        for resource, amount in before.items():
            self._by_resource[resource].flip(bit, amount)
        if node := self._snapshot.nodes.get(name):
            used = node.requested if self._free else {}
            now = {key: max(size - used.get(key, 0), 0) for key, size in node.allocatable.items()}
            bit = self._snapshot.index.bit(name)
            self._counted[name] = bit, now
            for resource, amount in now.items():
                self._by_resource[resource].flip(bit, amount)


class NodeResourcesFit(Plugin):
    yields_to_packing = True

    def setup(self) -> None:
        self._allocatable = _NodeAmounts(self.handle.snapshot, free=False)
        self._free = _NodeAmounts(self.handle.snapshot, free=True)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.NODE, WRITTEN, self._node_grew),
            ClusterEvent(kinds.POD, Action.UPDATE | Action.DELETE, self._pod_made_room),
            ClusterEvent(kinds.DEVICE_CLASS, WRITTEN, asks_for_class),
        ]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(frozenset(self.handle.snapshot.pods[pod.uid].requests.items()))

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        snapshot = self.handle.snapshot
        requests = snapshot.pods[pod.uid].requests
        extended = snapshot.extended_resources
        backed = extended.of(pod)
        state.put(CountedRequests(self.name, requests, backed))
        if nodes.bit_count() == 1:  # As in a trial, whose changes the amounts need not follow.
            node = snapshot.nodes[next(snapshot.index.names(nodes))]
            requests = counted_requests(requests, node.allocatable, backed)
            short = short_of(requests, node.allocatable, node.requested)
            never = short and short_of(requests, node.allocatable, {})
            return [(nodes, _status(never or short, bool(never)))] if short else []
        refused: Rejections = []
        for amounts in (self._allocatable, self._free):
            for resource, amount in requests.items():
                among = nodes & extended.counted_on(resource) if resource in backed else nodes
                if lacking := amounts.of(resource).below(amount, among):
                    refused.append((lacking, _status(resource, amounts is self._allocatable)))
                    nodes ^= lacking
        return refused

    def room(self, state: CycleState, pod: Pod, so_far: NodeNumbers) -> NodeNumbers:
        snapshot = self.handle.snapshot
        backed = snapshot.extended_resources.of(pod)
        for resource, amount in snapshot.pods[pod.uid].requests.items():
            nodes = state.feasible
            if resource in backed:
                nodes &= snapshot.extended_resources.counted_on(resource)
            if amount > 0 and nodes:
                unlimited = so_far.among(~nodes)
                so_far = so_far.at_most(
                    self._free.of(resource).divided(amount, nodes).plus(unlimited)
                )
        return so_far

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        # Spreading by CPU would undo the packing of devices, which are the scarcer thing.
        extended = self.handle.snapshot.extended_resources
        as_devices = (nodes & ~extended.counted_on(resource) for resource in extended.of(pod))
        return Status.skip() if pod.spec.resource_claims or any(as_devices) else None

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        """The mean share that would be left. Pod count makes pods spread that request nothing."""
        requests = self.handle.snapshot.pods[pod.uid].requests
        total = NodeNumbers()
        for name in _SCORED:
            left = self._free.of(name).minus(NodeNumbers.all_at(requests.get(name, 0), nodes))
            total = total.plus(left.times(MAX_SCORE).over(self._allocatable.of(name), MAX_SCORE))
        return total.over(NodeNumbers.all_at(len(_SCORED), nodes), MAX_SCORE).by_number(nodes)

    def _node_grew(self, pod: Pod, old: Node | None, new: Node) -> bool:
        resized = old is None or old.status.allocatable != new.status.allocatable
        return resized and self._could_hold(pod, new.name)

    def _pod_made_room(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        if new is not None:
            before, after = pod_requests(old), pod_requests(new)
            if all(after.get(name, 0) >= amount for name, amount in before.items()):
                return False
        return self._could_hold(pod, old.spec.node_name)

    def _could_hold(self, pod: Pod, node_name: str) -> bool:
        """Now, or after evicting every pod that it may."""
        snapshot, policy = self.handle.snapshot, self.handle.eviction_policy
        if (node := snapshot.nodes.get(node_name)) is None:
            return False
        staying = dict(node.requested)
        for other in node.pods.values():
            if policy.may_evict(pod, policy.victim_of(other.pod)):
                for name, amount in other.requests.items():
                    staying[name] -= amount
        backed = snapshot.extended_resources.of(pod)
        requests = counted_requests(snapshot.pods[pod.uid].requests, node.allocatable, backed)
        return not short_of(requests, node.allocatable, staying)


@lru_cache(maxsize=256)
def _status(resource: str, even_when_empty: bool) -> Status:
    reason = "Too many pods" if resource == "pods" else f"Insufficient {resource}"
    if resource == "pods":
        remedy = "Remove pods from a node, raise its kubelet's maxPods, or add a node."
    elif even_when_empty:
        remedy = f"Even empty, these nodes have too little {resource}: request less, or add one."
    else:
        remedy = f"Request less {resource}, free some on a node, or add a node."
    refuse = Status.unresolvable if even_when_empty else Status.unschedulable
    return refuse(reason, remedy)
