"""How many of a group's pods a node could take if only some of its own pods stayed.

This only counts CPU, memory and devices. It says where trials are worth their cost.
"""

from collections.abc import Collection, Iterable, Iterator
from math import inf
from sys import maxsize
from typing import NamedTuple

from dra.api.pods import Pod
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.solver.demand import Demand, DemandError
from dra.scheduler.claims.needs import ClaimNeeds, find_needs
from dra.scheduler.claims.preemption_inputs import CountedRequests
from dra.scheduler.framework import Code
from dra.scheduler.framework.groups import PendingGroup
from dra.scheduler.framework.status import union
from dra.scheduler.snapshot.extended_resources import counted_requests
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot


class _DevicesWanted(NamedTuple):
    nodes: int
    # At the least.
    amount: int
    drivers: Collection[str]


class NodeSlots:
    """For the group's most common shape of pod."""

    def __init__(self, snapshot: Snapshot, group: PendingGroup, also_open: int = 0) -> None:
        self.pods, self.judgement = max(group.shapes, key=lambda shape: len(shape[0]))
        # So many of that shape must fit, even if all the other pods do.
        self.needed = group.needed - (len(group.pods) - len(self.pods))
        # The nodes that could take one, once pods have left.
        self.nodes = also_open | self.judgement.state.feasible
        self.nodes |= union(
            [r for r in self.judgement.rejections if r[1].code is Code.UNSCHEDULABLE]
        )
        self._snapshot = snapshot
        self._group = group
        self._counted = self.judgement.state.get(CountedRequests) or CountedRequests("", {})
        self.wants_all = False
        self._wanted = list(self._devices_wanted())

    def domains(self) -> list[int]:
        """All the nodes of each, in order of their label's value."""
        index, gang = self._snapshot.index, self._group.gang
        if not (gang and gang.spec.within):
            return [index.all]
        return [mask for _, mask in sorted(index.by_label(gang.spec.within).items())]

    def most(self, node: str, staying: Collection[PodInfo]) -> int:
        """Never too few."""
        return int(min(self._room(node, staying, shares=True), len(self.pods)))

    def room(self, node: str, staying: Collection[PodInfo]) -> float:
        """With fractions of a pod. A device of which a share is held counts as taken."""
        return self._room(node, staying, shares=False)

    def devices_wanted(self, node: str) -> int:
        return self._wanted_on(node).amount

    def device_sets(self, node: str) -> list[NodeDevices]:
        """Those of the drivers that the pods could use."""
        drivers = self._wanted_on(node).drivers
        sets = self._snapshot.devices.node_devices(node) if drivers else ()
        return [each for each in sets if each.structure.driver in drivers]

    def devices_held(self, node: str, pods: Iterable[PodInfo]) -> int:
        drivers, reserved_for = self._wanted_on(node).drivers, self._snapshot.claims.reserved_for
        return len(
            {
                (result.driver, result.pool, result.device)
                for info in (pods if drivers else ())
                for claim in reserved_for(info.pod.uid)
                if (allocation := claim.status.allocation)
                for result in allocation.devices.results
                if result.driver in drivers and not result.admin_access
            }
        )

    def _room(self, node: str, staying: Collection[PodInfo], *, shares: bool) -> float:
        has, counted, room = self._snapshot.nodes[node].allocatable, self._counted, inf
        for resource, amount in counted_requests(counted.requests, has, counted.backed).items():
            used = sum([info.requests.get(resource, 0) for info in staying])
            room = min(room, (has.get(resource, 0) - used) / amount)
        if wanted := self.devices_wanted(node):
            sets = self.device_sets(node)
            if not (shares and any(any(each.structure.capacities) for each in sets)):
                free = sum([len(each.devices) for each in sets]) - self.devices_held(node, staying)
                room = min(room, free / wanted)
        return max(room, 0)

    def _wanted_on(self, node: str) -> _DevicesWanted:
        if len(self._wanted) == 1 and self._wanted[0].nodes == self.nodes:
            return self._wanted[0]
        bit = self._snapshot.index.bit(node)
        return next((each for each in self._wanted if each.nodes & bit), _DevicesWanted(0, 0, ()))

    def _devices_wanted(self) -> Iterator[_DevicesWanted]:
        snapshot, pod = self._snapshot, self.pods[0]
        extended = snapshot.extended_resources
        for nodes, _ in extended.divide(extended.to_claim(pod), self.nodes) if self.nodes else ():
            needs = find_needs(snapshot, pod, maxsize, next(snapshot.index.names(nodes)))
            published = needs.published if isinstance(needs, ClaimNeeds) else []
            # A claim that the pods share is allocated once.
            own = [
                (claim, route.classes)
                for claim, route in published
                if len(self.pods) == 1 or len(snapshot.claim_users.get(claim.key, ())) <= 1
            ]
            try:
                demand = Demand(snapshot.devices, own, pod)
            except DemandError:
                continue
            requests = [r for r in demand.matcher.requirements.requests if not r[0].admin]
            self.wants_all |= any(option.wanted is None for each in requests for option in each)
            amount = sum(min(option.wanted or 1 for option in options) for options in requests)
            yield _DevicesWanted(nodes, amount, demand.drivers(nodes))


def negotiates(group: PendingGroup) -> bool:
    """A driver answers for one pod at a time, so nobody knows what room several would need."""
    needs = (judgement.state.get(ClaimNeeds) for _, judgement in group.shapes)
    return any(each and each.negotiated for each in needs)


def clear_what_is_leaving(
    snapshot: Snapshot, leaving: Iterable[PodInfo], own: Iterable[Pod]
) -> None:
    """In a transaction. The claims that a nominee or one of `own` is to use stay allocated."""
    waiting = [*own, *(info.pod for info in snapshot.nominees.values())]
    claims = (snapshot.claims.current.get(key) for pod in waiting for key in pod.claim_keys())
    snapshot.claims.keep_allocated([each.uid for each in claims if each and each.status.allocation])
    for info in leaving:
        snapshot.remove(info.pod)
    snapshot.claims.release_unheld()
