"""A first lower bound on the cost of making room, cheap enough to have for every node."""

from collections.abc import Iterator
from typing import NamedTuple

from dra.api.pods import Pod
from dra.scheduler.claims.contention import Contention, Counted, Shortage
from dra.scheduler.framework import CycleState
from dra.scheduler.plugins.preemption.costs import LAST, Cost, Costs
from dra.scheduler.plugins.preemption.holder_index import HolderIndex
from dra.scheduler.plugins.preemption.pods_by_priority import Estimate
from dra.scheduler.snapshot.extended_resources import counted_requests
from dra.scheduler.snapshot.nodes import NodeInfo
from dra.scheduler.snapshot.requests import Amounts
from dra.scheduler.snapshot.snapshot import Snapshot


class Prospect(NamedTuple):
    # At least so many evictions go beyond a budget.
    violations: int
    estimate: Estimate
    node: str
    shortage: Shortage | None
    # Whether the estimate has yet to count budgets, and CPU, memory and the like.
    rough: bool

    @property
    def floor(self) -> Cost:
        return Cost(self.violations, self.estimate[0])


class LowerBounds:
    """Lives for one attempt, in the trial from which the leaving pods are gone."""

    def __init__(
        self, snapshot: Snapshot, census: HolderIndex, costs: Costs, state: CycleState, pod: Pod
    ) -> None:
        counted = state.get(Counted) or Counted("", {})
        requests = counted.requests
        self._snapshot = snapshot
        self._census = census
        self._costs = costs
        self._priority = pod.spec.priority
        self._requests = requests
        self._backed = counted.backed
        self._contention = state.get(Contention)
        self._counter = counted.plugin
        # A shortage saves a trial in which its plugin would refuse, and must wake the pod likewise.
        self._refusers = state.refused_in_trials
        self._lowest_holder = census.lowest_priority(with_claims=True)
        # By node: with those of the nominees, beside which the pod has to fit too.
        self._crowded: dict[str, Amounts] = {}
        for uid, info in snapshot.nominees.items():
            if uid != pod.uid and not info.assumed and info.pod.spec.priority >= self._priority:
                so_far = self._crowded.get(info.nominated_node, requests)
                total = {key: n + info.requests.get(key, 0) for key, n in so_far.items()}
                self._crowded[info.nominated_node] = total

    def of(self, nodes: int) -> Iterator[Prospect]:
        """Rough ones. Leaves out the nodes on which pods of lower priority hold too little."""
        groups: list[tuple[int, Shortage | None]] = []
        if self._contention:
            for shortage in self._contention.shortages(nodes):
                self._refusers.add(self._contention.plugin)
                groups.append((shortage.nodes if shortage.releases else 0, shortage))
                nodes &= ~shortage.nodes
        for mask, short in [*groups, (nodes, None)]:
            for name in self._snapshot.index.names(mask):
                estimate = self._for_devices(name, short) if short else self._for_any_pod(name)
                if estimate and estimate[0][0] < self._priority:
                    yield Prospect(0, estimate, name, short, True)

    def refined(self, prospect: Prospect) -> Prospect | None:
        _, estimate, name, shortage, _ = prospect
        census, node = self._census, self._snapshot.nodes[name]
        lacks = [(census.users(name, node, key), n) for key, n in self.missing(name, node).items()]
        for ladder, amount in lacks:
            found = ladder.estimate(amount)
            if not found or found[0][0] >= self._priority:
                return None
            estimate = max(estimate, found)
        if shortage and len(pools := shortage.pools(name)) == 1:
            lacks.append((census.holders(pools[0]), shortage.releases))
        violations = (ladder.violations(n, self._costs, self._priority) for ladder, n in lacks)
        return Prospect(max(violations, default=0), estimate, name, shortage, False)

    def missing(self, name: str, node: NodeInfo) -> Amounts:
        has, used = node.allocatable, node.requested
        missing = {}
        requests = counted_requests(self._crowded.get(name, self._requests), has, self._backed)
        for resource, amount in requests.items():
            if (more := amount + used.get(resource, 0) - has.get(resource, 0)) > 0:
                missing[resource] = more
                self._refusers.add(self._counter)
        return missing

    def _for_devices(self, name: str, shortage: Shortage) -> Estimate | None:
        pools = shortage.pools(name)
        if len(pools) == 1:
            return self._census.holders(pools[0]).estimate(shortage.releases)
        # One pod may hold devices in several, so only one victim is certain.
        each = (self._census.holders(pool).estimate(1) for pool in pools)
        return min(filter(None, each), default=None)

    def _for_any_pod(self, name: str) -> Estimate | None:
        own = self._census.users(name, self._snapshot.nodes[name], "pods").estimate(1)
        if not self._contention or self._lowest_holder >= self._priority:
            return own
        # What stands in the way may be held from another node.
        elsewhere = (int(self._lowest_holder),)
        return (min(own[0], elsewhere), own[1]) if own else (elsewhere, LAST)
