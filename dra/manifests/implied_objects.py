"""Nodes and namespaces that the input implies, or gives only in part."""

from collections.abc import Iterator, Sequence

from dra.api.base import Condition, Object, ObjectMeta
from dra.api.cluster import Namespace, Node, NodeStatus
from dra.api.pods import Pod
from dra.api.quantity import Quantity
from dra.api.selectors import NAME_FIELD
from dra.api.slices import Device, ResourceSlice, SliceSpec
from dra.manifests.report import LoadReport

_AMPLE = Quantity.parse("1Pi")
_ROOM = {"cpu": Quantity.parse("1M"), "memory": _AMPLE, "pods": Quantity.parse("1M")}


def assumed_nodes(objects: Sequence[Object], report: LoadReport) -> list[Node]:
    """One for each name that only a slice gives."""
    known = {obj.name for obj in objects if isinstance(obj, Node)}
    named = (name for obj in objects if isinstance(obj, ResourceSlice) for name in _reach(obj))
    room = dict.fromkeys(_other_resources(objects), _AMPLE) | _ROOM
    status = NodeStatus(
        allocatable=room, capacity=room, conditions=(Condition(type="Ready", status="True"),)
    )
    nodes = []
    for name in dict.fromkeys(named):
        if name and name not in known:
            report.count(f"Node {name}", 1, len(room))
            report.note(
                "nodes known only from a slice are assumed to have ample CPU, memory and disk, no "
                "extended resources, no taints, and no label but their hostname",
                name,
            )
            metadata = ObjectMeta(name=name, labels={"kubernetes.io/hostname": name})
            nodes.append(Node(metadata=metadata, status=status))
    return nodes


def missing_namespaces(objects: Sequence[Object]) -> list[Namespace]:
    known = {obj.name for obj in objects if isinstance(obj, Namespace)}
    used = dict.fromkeys(obj.namespace for obj in objects if obj.namespace)
    return [Namespace(metadata=ObjectMeta(name=name)) for name in used if name not in known]


def completed(obj: Object, report: LoadReport) -> Object:
    """A namespace with the label of its name, or a node with what every kubelet reports."""
    if isinstance(obj, Namespace):
        labels = obj.labels | {"kubernetes.io/metadata.name": obj.name}
        return obj.replace(metadata=obj.metadata.replace(labels=labels))
    if isinstance(obj, Node):
        room = obj.status.allocatable or obj.status.capacity
        if unstated := [name for name in _ROOM if name not in room]:
            report.note(f"nodes that state no {' or '.join(unstated)} have ample room", obj.name)
            room = {"ephemeral-storage": _AMPLE} | _ROOM | room
        return obj.replace(status=obj.status.replace(allocatable=room))
    return obj


def _reach(resource_slice: ResourceSlice) -> Iterator[str]:
    parts: list[SliceSpec | Device] = [resource_slice.spec, *resource_slice.spec.devices]
    for part in parts:
        yield part.node_name
        for term in part.node_selector.node_selector_terms if part.node_selector else ():
            for field in term.match_fields:
                if (field.key, field.operator) == (NAME_FIELD, "In"):
                    yield from field.values


def _other_resources(objects: Sequence[Object]) -> list[str]:
    """Disk, and the huge pages that pods ask for. Only a Node can state an extended resource."""
    names: set[str] = set()
    for spec in (obj.spec for obj in objects if isinstance(obj, Pod)):
        names.update(spec.overhead, spec.resources.requests if spec.resources else ())
        names.update(*(c.resources.requests for c in spec.containers + spec.init_containers))
    return ["ephemeral-storage", *sorted(name for name in names if name.startswith("hugepages-"))]
