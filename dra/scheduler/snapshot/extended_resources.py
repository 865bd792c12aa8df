"""Which extended resources stand for devices, and on which nodes.

A node with some of a resource in its `allocatable` has a device plugin, and the resource is counted
there. On any other node it is a request for devices of the class that answers to its name.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from dra.api.base import parse_time
from dra.api.claims import DeviceClass
from dra.api.cluster import Node
from dra.api.extended_resources import IMPLICIT_PREFIX, asked_for
from dra.api.pods import Pod
from dra.devices.inventory.node_index import NodeIndex
from dra.devices.solver.problem import union
from dra.scheduler.snapshot.nodes import NodeGroups
from dra.scheduler.snapshot.requests import Amounts

# Resource -> the name of its DeviceClass.
ClassNames = dict[str, str]


class NodeSupport(NamedTuple):
    """All that a node has to say about extended resources, but how much."""

    counted: frozenset[str]
    # Before 1.35. It ignores the implicit names, and rejects a pod for a resource that is listed
    # as 0, which is what a device plugin leaves behind.
    old_kubelet: bool
    rejected: frozenset[str]

    @staticmethod
    def of(node: Node) -> "NodeSupport":
        status = node.status
        listed = {n: q for n, q in (status.allocatable or status.capacity).items() if "/" in n}
        counted = frozenset(name for name, amount in listed.items() if amount.nanos > 0)
        version = re.match(r"v?1\.(\d{1,3})\b", status.node_info.kubelet_version)
        old = version is not None and int(version[1]) < 35
        return NodeSupport(counted, old, frozenset(listed.keys() - counted if old else ()))


class ExtendedResources:
    def __init__(
        self, classes: Mapping[str, DeviceClass], index: NodeIndex, nodes: NodeGroups[NodeSupport]
    ) -> None:
        # Whose pods get a claim from us; with None, everyone's. Other schedulers make their own.
        self.scheduler_names: Collection[str] | None = None
        # Whether the API server is known to take only one request for each container and resource.
        self.one_mapping = False
        self._index = index
        self._nodes = nodes
        self._classes = classes
        self._named: ClassNames | None = None

    def class_for(self, resource: str) -> str:
        """Empty if no class answers to it. Of several, the newest does, then the first by name."""
        if resource.startswith(IMPLICIT_PREFIX):
            name = resource.removeprefix(IMPLICIT_PREFIX)
            return name if name in self._classes else ""
        if self._named is None:
            ranked = sorted(self._classes.values(), key=_precedence, reverse=True)
            self._named = {each.spec.extended_resource_name: each.name for each in ranked}
        return self._named.get(resource, "")

    def of(self, pod: Pod) -> ClassNames:
        """Those that the pod asks for, and that a class answers to."""
        return {name: found for name in asked_for(pod) if (found := self.class_for(name))}

    def to_claim(self, pod: Pod) -> ClassNames:
        """The same, if its claim is ours to make."""
        return self.of(pod) if self.makes_claim_for(pod) else {}

    def makes_claim_for(self, pod: Pod) -> bool:
        spec, names = pod.spec, self.scheduler_names
        return not spec.node_name and (names is None or spec.scheduler_name in names)

    def counted_on(self, resource: str) -> int:
        return self._nodes_where(lambda node: resource in node.counted)

    def rejected_on(self, resource: str) -> int:
        return self._nodes_where(lambda node: resource in node.rejected)

    def old_kubelets(self) -> int:
        return self._nodes_where(lambda node: node.old_kubelet)

    def divide(self, classes: ClassNames, nodes: int) -> list[tuple[int, ClassNames]]:
        """The nodes, by which of these resources stand for devices there."""
        groups: list[tuple[int, ClassNames]] = [(nodes, {})]
        for resource, name in classes.items():
            counted = self.counted_on(resource)
            groups = [
                group
                for mask, own in groups
                for group in ((mask & ~counted, own | {resource: name}), (mask & counted, own))
                if group[0]
            ]
        return groups

    def note_class(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        self._named = None

    def _nodes_where(self, test: Callable[[NodeSupport], bool]) -> int:
        return union(mask for own, mask in self._nodes.among(self._index.all) if test(own))


def counted_requests(requests: Amounts, allocatable: Amounts, backed: Iterable[str]) -> Amounts:
    """Without those of the `backed` resources that stand for devices on such a node."""
    devices = [name for name in backed if allocatable.get(name, 0) <= 0]
    return {name: n for name, n in requests.items() if name not in devices} if devices else requests


def _precedence(device_class: DeviceClass) -> tuple[float, str]:
    return -(parse_time(device_class.metadata.creation_timestamp) or 0), device_class.name
