"""What DynamicResources reads of a pod, as long as the solver alone decides about it."""

from collections.abc import Hashable
from typing import Any

from dra.api.pods import Pod
from dra.devices.placement.placer import Placer
from dra.scheduler.claims.memory import memory_of
from dra.scheduler.claims.needs import ClaimNeeds, find_needs, leftover_claims
from dra.scheduler.claims.refused_claim import RefusedClaim
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.snapshot.snapshot import Snapshot

# A driver's parameters are only passed on.
_UNREAD: dict[str, Any] = {"devices": {"config": {"__all__": {"opaque"}}}}


def claims_signature(snapshot: Snapshot, placer: Placer, pod: Pod, most_consumers: int) -> Hashable:
    """None unless its claims are unallocated, published and its own."""
    needs, memory = find_needs(snapshot, pod, most_consumers), memory_of(snapshot, pod)
    if not isinstance(needs, ClaimNeeds) or needs.allocated or needs.negotiated:
        return None
    claims = [claim for claim, _ in needs.published]
    shared = any(len(snapshot.claim_users.get(claim.key, ())) > 1 for claim in claims)
    if shared or memory.effort or memory.refused_by_policy:
        return None
    if leftover_claims(snapshot, pod) or RefusedClaim.of(snapshot, pod).claim:
        return None
    extended = _extended_requests(pod)
    specs = tuple(c.spec.model_dump_json(exclude=_UNREAD, exclude_defaults=True) for c in claims)
    signature = specs, extended, snapshot.quotas.signature(pod)
    spans_nodes = snapshot.devices.pools_span_nodes() or snapshot.quotas.of_pod(pod)
    if (claims or extended) and (placer.consults or spans_nodes):
        return signature
    return NodeLocal(signature)


def _extended_requests(pod: Pod) -> tuple[Hashable, ...]:
    """Any of them may stand for a DeviceClass. Init containers borrow from those that follow."""
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    return tuple(
        (n, n < len(pod.spec.init_containers), container.restart_policy, name, amount.nanos)
        for n, container in enumerate(containers)
        for name, amount in container.resources.requests.items()
        if "/" in name
    )
