"""A first lower bound on the cost of making room, cheap enough to have for every node.

It counts the CPU, memory and devices that must be freed, and knows of budgets and gangs. It knows
nothing of a shared device's capacity, device policies, drivers or the other filters, so a pod that
those refuse takes more trials.
"""

from collections.abc import Iterator
from typing import NamedTuple

from dra.api.pods import Pod
from dra.scheduler.claims.preemption_inputs import CountedRequests, DeviceShortage, DevicesInUse
from dra.scheduler.framework import CycleState
from dra.scheduler.plugins.preemption.costs import LAST, EvictionCost, EvictionCosts, WholeGang
from dra.scheduler.plugins.preemption.holder_index import HolderIndex
from dra.scheduler.plugins.preemption.pods_by_rank import PodsByRank, RankEstimate
from dra.scheduler.plugins.preemption.victims import Victims
from dra.scheduler.snapshot.extended_resources import counted_requests
from dra.scheduler.snapshot.nodes import NodeInfo
from dra.scheduler.snapshot.nominees import nominees_ahead_of
from dra.scheduler.snapshot.requests import Amounts
from dra.scheduler.snapshot.snapshot import Snapshot


class NodeEstimate(NamedTuple):
    """What victims on a node cost at the least. The most promising node sorts first."""

    # At least so many evictions go beyond a budget.
    violations: int
    estimate: RankEstimate
    node: str
    shortage: DeviceShortage | None
    # Whether the estimate has yet to count budgets, gangs, and CPU, memory and the like.
    rough: bool

    @property
    def lower_bound(self) -> EvictionCost:
        return EvictionCost(self.violations, self.estimate[0])


class LowerBounds:
    """Lives for one attempt, in the trial from which the leaving pods are gone."""

    def __init__(
        self,
        snapshot: Snapshot,
        holders: HolderIndex,
        costs: EvictionCosts,
        state: CycleState,
        pod: Pod,
    ) -> None:
        counted = state.get(CountedRequests) or CountedRequests("", {})
        requests = counted.requests
        self.victims = Victims(snapshot, costs.policy, pod)
        self._snapshot = snapshot
        self._holders = holders
        self._costs = costs
        self._rank_limit = costs.policy.rank_limit(pod)
        self._requests = requests
        self._backed = counted.backed
        self._devices = state.get(DevicesInUse)
        self._counting_plugin = counted.plugin
        # A shortage saves a trial in which its plugin would refuse, and must wake the pod likewise.
        self._refusers = state.refused_in_trials
        self._lowest_with_claims = holders.lowest_rank(with_claims=True)
        # By node: with those of the nominees, beside which the pod has to fit too.
        self._requests_with_nominees: dict[str, Amounts] = {}
        for info in nominees_ahead_of(snapshot, pod, state.now):
            if not info.assumed:
                so_far = self._requests_with_nominees.get(info.nominated_node, requests)
                total = {key: n + info.requests.get(key, 0) for key, n in so_far.items()}
                self._requests_with_nominees[info.nominated_node] = total

    def of(self, nodes: int) -> Iterator[NodeEstimate]:
        """Rough ones. Leaves out the nodes on which possible victims hold too little."""
        if self._devices:
            for shortage in self._devices.shortages(nodes):
                self._refusers.add(self._devices.plugin)
                nodes &= ~shortage.nodes
                if shortage.releases:
                    yield from self._short_of_devices(shortage)
        for name in self._snapshot.index.names(nodes):
            if (estimate := self._for_any_pod(name)) and estimate[0][0] < self._rank_limit:
                yield NodeEstimate(0, estimate, name, None, True)

    def _short_of_devices(self, shortage: DeviceShortage) -> list[NodeEstimate]:
        """A backlog that can evict nobody looks at each node once, not once for each pod."""
        index, version = self._snapshot.index, self._snapshot.devices.version
        question = self._rank_limit, shortage.releases, shortage.drivers, version
        hopeless = self._holders.hopeless.get(question, 0)
        found = []
        for name in index.names(shortage.nodes & ~hopeless):
            estimate = self._for_devices(name, shortage)
            if estimate and estimate[0][0] < self._rank_limit:
                found.append(NodeEstimate(0, estimate, name, shortage, True))
            else:
                hopeless |= index.bit(name)
        self._holders.hopeless[question] = hopeless
        return found

    def refined(self, rough: NodeEstimate) -> NodeEstimate | None:
        _, estimate, name, shortage, _ = rough
        index, node = self._holders, self._snapshot.nodes[name]
        needs = [(index.on_node(name, node, key), n) for key, n in self.missing(name, node).items()]
        for holders, amount in needs:
            found = holders.estimate(amount)
            if not found or found[0][0] >= self._rank_limit:
                return None
            estimate = max(estimate, found)
        if shortage and len(pools := shortage.pools(name)) == 1:
            needs.append((index.in_pool(pools[0]), shortage.releases))
        for holders, amount in needs if self._snapshot.gangs else ():
            if not (found := self._with_whole_gangs(holders, amount, estimate)):
                return None
            estimate = max(estimate, found)
        violations = (holders.violations(n, self._costs, self._rank_limit) for holders, n in needs)
        return NodeEstimate(max(violations, default=0), estimate, name, shortage, False)

    def missing(self, name: str, node: NodeInfo) -> Amounts:
        has, used = node.allocatable, node.requested
        missing = {}
        requests = self._requests_with_nominees.get(name, self._requests)
        for resource, amount in counted_requests(requests, has, self._backed).items():
            if (more := amount + used.get(resource, 0) - has.get(resource, 0)) > 0:
                missing[resource] = more
                self._refusers.add(self._counting_plugin)
        return missing

    def _with_whole_gangs(
        self, holders: PodsByRank, amount: int, known: RankEstimate
    ) -> RankEstimate | None:
        """Either the other holders free that much, or at least one gang goes whole."""
        members = (info for info in holders if self._snapshot.gangs.of(info.pod))
        victims = {info: self.victims.of(info) for info in members}
        tied = {i: each for i, each in victims.items() if isinstance(each, WholeGang) or not each}
        if not tied:
            return known
        prices = (self._costs.price(gang) for gang in tied.values() if gang)
        ways = [(price.ranks, known[1]) for price in prices if price]
        return min(filter(None, [holders.without(tied).estimate(amount), *ways]), default=None)

    def _for_devices(self, name: str, shortage: DeviceShortage) -> RankEstimate | None:
        pools = shortage.pools(name)
        if len(pools) == 1:
            return self._holders.in_pool(pools[0]).estimate(shortage.releases)
        # One pod may hold devices in several, so only one victim is certain.
        each = (self._holders.in_pool(pool).estimate(1) for pool in pools)
        return min(filter(None, each), default=None)

    def _for_any_pod(self, name: str) -> RankEstimate | None:
        own = self._holders.on_node(name, self._snapshot.nodes[name], "pods").estimate(1)
        if not self._devices or self._lowest_with_claims >= self._rank_limit:
            return own
        # What stands in the way may be held from another node.
        elsewhere = (int(self._lowest_with_claims),)
        return (min(own[0], elsewhere), own[1]) if own else (elsewhere, LAST)
