"""Which nodes a change is about."""

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.scheduler.snapshot.changes import NOMINATION, Change

# Stands for nodes that cannot be named. No node has this name.
ANY_NODE = "*"


def concerns(change: Change, node_name: str) -> bool:
    """False only if it is of a pod or an allocation that is certainly on other nodes."""
    versions = [each for each in (change.old, change.new) if each]
    if change.kind is kinds.POD:
        return any(pod.spec.node_name == node_name for pod in versions)
    if change.kind is NOMINATION:
        return any(nomination.node == node_name for nomination in versions)
    if change.kind is not kinds.CLAIM:
        return True
    nodes = [name for claim in versions for name in _allocated_on(claim)]
    return not nodes or node_name in nodes or ANY_NODE in nodes


def nodes_with_new_room(change: Change) -> list[str]:
    old, new = change.old, change.new
    if change.kind is kinds.POD and new is None:
        return [old.spec.node_name]
    if change.kind is kinds.CLAIM and old and not (new and new.status.reserved_for):
        return _allocated_on(old)
    if change.kind is kinds.NODE and new:
        return [new.name]
    if change.kind is kinds.SLICE and new:
        return [new.spec.node_name or ANY_NODE]
    return []


def _allocated_on(claim: ResourceClaim) -> list[str]:
    if not (allocation := claim.status.allocation):
        return []
    if not allocation.node_selector:
        return [ANY_NODE]
    return [
        name
        for term in allocation.node_selector.node_selector_terms
        for name in next((f.values for f in term.match_fields if f.operator == "In"), [ANY_NODE])
    ]
