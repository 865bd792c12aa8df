"""Devices that stand for CPU, memory and the like need that much room on their node as well."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

from dra.api.claims import ResourceClaim
from dra.kube.conflicts import retry_on_conflict
from dra.scheduler.claims.needs import ClaimNeeds
from dra.scheduler.claims.writes import ClaimWrites
from dra.scheduler.framework import Action, ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal, spec_fields
from dra.scheduler.framework.status import Rejections
from dra.scheduler.plugins.dynamic_resources.fit import ClaimFit
from dra.scheduler.snapshot.changes import ANY, WRITTEN
from dra.scheduler.snapshot.extended_resources import counted_requests
from dra.scheduler.snapshot.node_resources import ClaimUses, uses_of, with_uses
from dra.scheduler.snapshot.placement import on_node
from dra.scheduler.snapshot.requests import pod_requests, short_of, uncovered_at_pod_level


class DeviceNodeResources(Plugin):
    """Follows DynamicResources, and judges the devices that that would choose on each node."""

    def events(self) -> Iterable[ClusterEvent]:
        changed = Action.UPDATE | Action.DELETE
        return [
            ClusterEvent(kinds.NODE, WRITTEN),
            ClusterEvent(kinds.POD, changed),
            # Other devices may be chosen then, or the claim's last user may have gone.
            ClusterEvent(kinds.CLAIM, changed, _was_allocated),
            ClusterEvent(kinds.SLICE, ANY),
            ClusterEvent(kinds.DEVICE_CLASS, WRITTEN),
        ]

    def signature(self, pod: Pod) -> Hashable:
        # Which devices a policy chooses may depend on anything about the pod.
        if self.handle.policies:
            return None
        spec = pod.spec
        containers = map(len, (spec.init_containers, spec.containers))
        sizes = tuple(
            (each.resources.model_dump_json(), each.restart_policy)
            for each in (*spec.init_containers, *spec.containers)
        )
        claims = tuple(each.name for each in spec.resource_claims)
        return NodeLocal((*containers, sizes, claims, spec_fields(pod, "resources", "overhead")))

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        fit = state.get(ClaimFit)
        return None if fit and self.handle.snapshot.devices.takes_node_resources else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        snapshot, fit = self.handle.snapshot, state[ClaimFit]
        allocated = [(claim, uses_of(snapshot.devices, claim)) for claim in fit.needs.allocated]
        for claim, uses in allocated:
            users = snapshot.claims.current.get(claim.key, claim).status.reserved_for
            if any(use.mapped is not None for use in uses) and any(u.uid != pod.uid for u in users):
                return [(nodes, _not_shareable(claim))]
        return [
            rejection
            for among, chosen in _chosen_uses(fit, nodes)
            if any(uses for _, uses in (*allocated, *chosen))
            for rejection in self._rejections(with_uses(pod, [*allocated, *chosen]), among)
        ]

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """The kubelet sizes the pod's cgroups by this status, and other schedulers count it."""
        snapshot = self.handle.snapshot
        info, stored = snapshot.pods.get(pod.uid), snapshot.objects(kinds.POD).get(pod.key)
        if not (info and stored):
            return None
        wanted = info.pod.status.node_resource_claims
        if wanted == stored.status.node_resource_claims:
            return None
        live = self.handle.live
        pods = live.informer(kinds.POD)

        async def write(current: Pod | None) -> None:
            if current and not current.spec.node_name:
                # A merge patch, as that replaces what an earlier attempt has left in the list.
                status = {"nodeAllocatableResourceClaimStatuses": [each.wire() for each in wanted]}
                pods.observe(await live.client.patch(current, {"status": status}, "status"))

        known: Pod | None = stored
        await retry_on_conflict(write, known, partial(pods.reread, pod))
        needs = state.get(ClaimNeeds) or ClaimNeeds()
        return ClaimWrites.of(snapshot, live).lost_reservation(needs.claims, pod, node_name)

    def _rejections(self, pod: Pod, nodes: int) -> Rejections:
        snapshot = self.handle.snapshot
        names = list(snapshot.index.names(nodes))
        placed = on_node(pod, names[0])
        if resource := uncovered_at_pod_level(placed):
            reason = f"node(s) where its devices take more {resource} than spec.resources leaves"
            remedy = f"Raise the pod's spec.resources.requests.{resource}, or remove it."
            return [(nodes, Status.unresolvable(reason, remedy))]
        total, backed = pod_requests(placed), snapshot.extended_resources.of(pod)
        short: dict[tuple[str, bool], int] = {}
        for node in map(snapshot.nodes.__getitem__, names):
            requests = counted_requests(total, node.allocatable, backed)
            if resource := short_of(requests, node.allocatable, node.requested):
                never = short_of(requests, node.allocatable, {})
                key = never or resource, bool(never)
                short[key] = short.get(key, 0) | snapshot.index.bit(node.name)
        return [(mask, _insufficient(*key)) for key, mask in short.items()]


def _chosen_uses(fit: ClaimFit, nodes: int) -> Iterator[tuple[int, list[ClaimUses]]]:
    """The nodes, divided by what the devices for the unallocated claims would take."""
    for uses, mask in fit.survey.node_uses if fit.survey else ():
        for demand, among in fit.demands_among(mask & nodes):
            claims = enumerate(demand.claims)
            yield among, [(claim, [use for n, use in uses if n == own]) for own, claim in claims]
        nodes &= ~mask
    if nodes:
        yield nodes, []


def _was_allocated(pod: Pod, old: ResourceClaim, new: ResourceClaim | None) -> bool:
    return old.status.allocation is not None


def _not_shareable(claim: ResourceClaim) -> Status:
    return Status.unresolvable(
        f"node(s) not tried: claim {claim.name} stands for node resources, and is in use",
        f"Stop the pod that uses {claim.name}, or give this pod a claim of its own.",
    )


def _insufficient(resource: str, even_when_empty: bool) -> Status:
    refuse = Status.unresolvable if even_when_empty else Status.unschedulable
    free = "" if even_when_empty else f"free some {resource} on a node, "
    return refuse(
        f"Insufficient {resource} for the pod and its devices",
        f"Request less {resource} or smaller devices, {free}or add a node.",
    )
