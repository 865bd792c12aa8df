"""A driver's view of a ResourceClaim, once it is certain to be this node's to prepare."""

from typing import Any

from dra.api.claims import DEFAULT_REQUEST, AllocationResult, DeviceResult, ResourceClaim
from dra.api.cluster import Node
from dra.node.driver import AllocatedDevice, Claim, ClaimError, Request
from dra.node.preparer import NotAllocatedError


def view(claim: ResourceClaim | None, uid: str, driver: str, node: Node) -> Claim:
    if claim is None:
        raise NotAllocatedError("it does not exist")
    if claim.uid != uid:
        raise NotAllocatedError(f"it has been replaced: its UID is {claim.uid}, not {uid}")
    allocation = claim.status.allocation
    if allocation is None:
        raise NotAllocatedError("it is not allocated")
    # The kubelet does not check this, and a pod with a preset nodeName bypasses the scheduler.
    if allocation.node_selector and not allocation.node_selector.matches(node.name, node.labels):
        raise NotAllocatedError(f"its devices are not available on node {node.name}")
    # The chart's admission policy prevents this, but a cluster may run without the chart.
    if not allocation.shareable and len(claim.status.reserved_for) > 1:
        pods = ", ".join(each.name for each in claim.status.reserved_for)
        raise ClaimError(f"it cannot be shared, but is reserved for {pods}. Delete all but one")

    results: dict[str, list[DeviceResult]] = {}
    for result in allocation.devices.results:
        if result.driver == driver:
            # Containers name the request, not the alternative that was chosen for it.
            results.setdefault(result.request.partition("/")[0], []).append(result)
    negotiated = allocation.negotiated_by == driver
    if not results:
        if not negotiated:
            raise NotAllocatedError(f"it holds no device of {driver}")
        results[DEFAULT_REQUEST] = []  # Another controller's allocation: all of it is `data`.
    requests = tuple(
        Request(
            name,
            tuple(AllocatedDevice(r.pool, allocation.device_name(r), r.admin_access) for r in its),
            _parameters(allocation, driver, {name, *(each.request for each in its)}),
        )
        for name, its in results.items()
    )
    data = allocation.allocator_data if negotiated else None
    return Claim(claim.uid, claim.namespace, claim.name, requests, data)


def _parameters(allocation: AllocationResult, driver: str, names: set[str]) -> dict[str, Any]:
    """The configs that apply to a request, merged key by key. The last one wins."""
    merged: dict[str, Any] = {}
    for config in allocation.driver_config(driver):
        if config.opaque and (not config.requests or names.intersection(config.requests)):
            if not isinstance(config.opaque.parameters, dict):
                raise ClaimError(f"its opaque parameters for {driver} must be an object")
            merged |= config.opaque.parameters
    return merged
