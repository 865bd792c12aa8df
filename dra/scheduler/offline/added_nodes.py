"""More nodes like one that the cluster has: new, empty, and with the same devices."""

from itertools import count, islice
from typing import TypeVar

from dra.api import kinds
from dra.api.base import Object, ObjectMeta
from dra.api.cluster import Node
from dra.api.planned_moves import MOVES_ANNOTATION
from dra.api.selectors import NodeSelector
from dra.api.slices import Device, ResourceSlice, SliceSpec
from dra.manifests.uids import made_up_uid
from dra.scheduler.snapshot.snapshot import Snapshot

_HOSTNAME = "kubernetes.io/hostname"
# Taints that tell of one node's health or of its removal.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/disrupt",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)

Located = TypeVar("Located", SliceSpec, Device)


def add_nodes(snapshot: Snapshot, like: str, number: int) -> None:
    """They are called LIKE-new-1 and so on. They keep its labels, and so its rack and zone."""
    node, slices = snapshot.nodes[like].node, own_slices(snapshot, like)
    csi_node = snapshot.objects(kinds.CSI_NODE).get(like)
    names = (name for n in count(1) if (name := f"{like}-new-{n}") not in snapshot.nodes)
    for name in islice(names, number):
        snapshot.put(_new_node(node, name))
        for each in slices:
            snapshot.put(_new_slice(each, name))
        if csi_node:
            snapshot.put(csi_node.replace(metadata=_metadata(csi_node, name)))


def own_slices(snapshot: Snapshot, node: str) -> list[ResourceSlice]:
    """Those of the pools that reach no other node. Other pools are not the node's to bring."""
    pools = {pool.key for each in snapshot.devices.node_devices(node) for pool in each.pools}
    slices = [
        each
        for each in snapshot.objects(kinds.SLICE).values()
        if (each.spec.driver, each.spec.pool.name) in pools
    ]
    shared = {(s.spec.driver, s.spec.pool.name) for s in slices if not _is_only_on(s, node)}
    return [each for each in slices if (each.spec.driver, each.spec.pool.name) not in shared]


def _is_only_on(resource_slice: ResourceSlice, node: str) -> bool:
    spec = resource_slice.spec
    parts = spec.devices if spec.per_device_node_selection else (spec,)
    return all(part.node_name == node or _names_only(part.node_selector, node) for part in parts)


def _names_only(selector: NodeSelector | None, node: str) -> bool:
    return selector is not None and all(
        any(
            (each.operator, each.values) == ("In", (node,))
            for each in (*term.match_fields, *term.match_expressions)
        )
        for term in selector.node_selector_terms
    )


def _new_node(node: Node, name: str) -> Node:
    labels = node.labels | ({_HOSTNAME: name} if _HOSTNAME in node.labels else {})
    annotations = {k: v for k, v in node.metadata.annotations.items() if k != MOVES_ANNOTATION}
    taints = tuple(t for t in node.spec.taints if not t.key.startswith(_PASSING_TAINTS))
    return node.replace(
        metadata=_metadata(node, name).replace(labels=labels, annotations=annotations),
        spec=node.spec.replace(unschedulable=False, taints=taints),
    )


def _new_slice(resource_slice: ResourceSlice, node: str) -> ResourceSlice:
    spec = resource_slice.spec
    pool = spec.pool.replace(
        name=node if spec.pool.name == spec.node_name else f"{node}/{spec.pool.name}"
    )
    if spec.per_device_node_selection:
        spec = spec.replace(devices=tuple(_on(device, node) for device in spec.devices))
    else:
        spec = _on(spec, node)
    metadata = _metadata(resource_slice, f"{node}-{resource_slice.name}")
    return ResourceSlice(metadata=metadata, spec=spec.replace(pool=pool))


def _on(part: Located, node: str) -> Located:
    return part.replace(node_name=node, node_selector=None)


def _metadata(like: Object, name: str) -> ObjectMeta:
    return ObjectMeta(name=name, uid=made_up_uid(kinds.kind_of(like).name, "", name))
