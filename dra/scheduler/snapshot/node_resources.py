"""What a pod's devices take of their node's own resources, as the pod's status records it."""

from collections.abc import Iterable, Iterator, Sequence

from dra.api.claims import ResourceClaim
from dra.api.extended_resources import asked_for, extended_owner
from dra.api.pods import MappedResource, NodeResourceClaimStatus, OverheadResource, Pod
from dra.api.quantity import Quantity
from dra.devices.inventory.capacity import qualified
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_resources import NodeResourceUse, node_resource_uses
from dra.devices.inventory.slices import PoolKey

ClaimUses = tuple[ResourceClaim, Sequence[NodeResourceUse]]


def uses_of(inventory: Inventory, claim: ResourceClaim) -> list[NodeResourceUse]:
    """Of its allocated devices, as they are published now."""
    allocation = claim.status.allocation
    uses: list[NodeResourceUse] = []
    for result in allocation.devices.results if allocation else ():
        pool = inventory.pool(PoolKey(result.driver, result.pool))
        if pool and (device := pool.devices.get(result.device)):
            consumed = result.consumed_capacity.items()
            share = {qualified(name, result.driver): amount.nanos for name, amount in consumed}
            rates, capacities = device.traits.node_resources, device.traits.capacity
            uses += node_resource_uses(rates, capacities, share, result.admin_access)
    return uses


def with_allocated_devices(inventory: Inventory, pod: Pod, claims: Iterable[ResourceClaim]) -> Pod:
    relevant = claims if inventory.takes_node_resources else ()
    return with_uses(pod, ((claim, uses_of(inventory, claim)) for claim in relevant))


def with_uses(pod: Pod, claims: Iterable[ClaimUses]) -> Pod:
    statuses = (_status(pod, claim, uses) for claim, uses in claims if uses)
    return with_statuses(pod, tuple(sorted(statuses, key=lambda each: each.resource_claim_name)))


def with_statuses(pod: Pod, statuses: tuple[NodeResourceClaimStatus, ...]) -> Pod:
    if pod.status.node_resource_claims == statuses:
        return pod
    return pod.replace(status=pod.status.replace(node_resource_claims=statuses))


def _status(
    pod: Pod, claim: ResourceClaim, uses: Sequence[NodeResourceUse]
) -> NodeResourceClaimStatus:
    flat: dict[str, Quantity] = {}
    mapping, overhead = [], []
    for name in sorted({use.name for use in uses}):
        own = [use for use in uses if use.name == name]
        if mapped := [use.mapped for use in own if use.mapped is not None]:
            if all(use.flat for use in own):
                flat[name] = Quantity(sum(mapped))
            else:
                mapping.append(MappedResource(name=name, quantity=Quantity(sum(mapped))))
        per_pod, per_container = sum(u.per_pod for u in own), sum(u.per_container for u in own)
        if per_pod or per_container:
            overhead.append(
                OverheadResource(
                    name=name, per_pod=Quantity(per_pod), per_container=Quantity(per_container)
                )
            )
    return NodeResourceClaimStatus(
        resource_claim_name=claim.name,
        containers=tuple(_containers_using(pod, claim)),
        resources=flat,
        mapping=tuple(mapping),
        overhead=tuple(overhead),
    )


def _containers_using(pod: Pod, claim: ResourceClaim) -> Iterator[str]:
    entries = {each.name for each in pod.spec.resource_claims if pod.claim_name(each) == claim.name}
    extended = set(asked_for(pod)) if extended_owner(claim) else set()
    for container in (*pod.spec.init_containers, *pod.spec.containers):
        resources = container.resources
        if extended & resources.requests.keys() or any(c.name in entries for c in resources.claims):
            yield container.name
