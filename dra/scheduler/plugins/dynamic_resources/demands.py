"""What a pod asks of the solver. With extended resources, that depends on the node."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from dra.api.extended_resources import IMPLICIT_PREFIX
from dra.api.pods import Pod
from dra.devices.placement.placer import Demand, DemandError, Placer
from dra.scheduler.claims.needs import ClaimNeeds, with_extended_claim
from dra.scheduler.claims.ownership import Unowned
from dra.scheduler.claims.refused_claim import RefusedClaim
from dra.scheduler.framework import Code, Status
from dra.scheduler.snapshot.extended_resources import ExtendedResources
from dra.scheduler.snapshot.snapshot import Snapshot


@dataclass(frozen=True)
class NodeDemand:
    """For nodes on which the pod needs the same claims."""

    nodes: int
    needs: ClaimNeeds
    # None if it needs no published device there, or there is an objection.
    demand: Demand | None = None
    unowned: Unowned | None = None
    objection: Status | None = None

    @property
    def resources(self) -> list[str]:
        """The extended resources that stand for devices on these nodes."""
        mappings = self.needs.extended.status.request_mappings if self.needs.extended else ()
        return sorted({each.resource_name for each in mappings})


def node_demands(
    snapshot: Snapshot, placer: Placer, pod: Pod, needs: ClaimNeeds, now: float
) -> list[NodeDemand] | Status:
    """They divide the nodes between them. Or what keeps the pod off every node."""

    def demand_on(nodes: int, own: ClaimNeeds | Status) -> NodeDemand:
        if isinstance(own, Status):
            return NodeDemand(nodes, needs, objection=own)
        if own.extended and (refused := RefusedClaim.of(snapshot, pod)).claim:
            return NodeDemand(nodes, own, objection=refused.status(now))
        pending = [(claim, route.classes) for claim, route in own.published]
        try:
            demand = placer.demand(pending, pod) if pending else None
        except DemandError as error:
            return NodeDemand(nodes, own, objection=Status.unresolvable(str(error), error.remedy))
        limited = snapshot.claims.ownership.allocatable is not None
        unowned = Unowned(snapshot, pending) if pending and limited else None
        if unowned and (objection := unowned.objection()):
            return NodeDemand(nodes, own, objection=objection)
        return NodeDemand(nodes, own, demand, unowned)

    extended = snapshot.extended_resources
    demands = []
    for nodes, classes in extended.divide(extended.to_claim(pod), snapshot.index.all):
        refused = []
        for mask, objection in _kubelet_objections(extended, classes):
            if mask & nodes:
                refused.append(demand_on(mask & nodes, objection))
                nodes &= ~mask
        if nodes or not refused:
            demands.append(demand_on(nodes, with_extended_claim(snapshot, pod, needs, classes)))
        demands += refused
    objections = [each.objection for each in demands if each.objection]
    if objections and len(objections) == len(demands):
        return objections[0]
    return [
        replace(each, objection=_for_some_nodes(each.objection)) if each.objection else each
        for each in demands
    ]


def _kubelet_objections(
    extended: ExtendedResources, resources: Iterable[str]
) -> Iterator[tuple[int, Status]]:
    for resource in resources:
        if resource.startswith(IMPLICIT_PREFIX):
            reason = f"a kubelet before 1.35 would start the pod without its {resource}"
            remedy = "Give the class an extendedResourceName and ask for that, or upgrade the node."
            yield extended.old_kubelets(), Status.unresolvable(reason, remedy)
        else:
            reason = f"a kubelet before 1.35 would reject the pod, as its node lists 0 {resource}"
            remedy = f"Remove {resource} from the node's capacity and allocatable, or upgrade it."
            yield extended.rejected_on(resource), Status.unresolvable(reason, remedy)


def _for_some_nodes(objection: Status) -> Status:
    reason = f"node(s) without a device plugin, where {objection.reason}"
    return Status(Code.UNRESOLVABLE, reason, objection.seconds, objection.cause)
