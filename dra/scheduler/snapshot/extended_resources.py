"""Which extended resources stand for devices, and on which nodes.

A node with some of a resource in its `allocatable` has a device plugin, and the resource is counted
there. On any other node it is a request for devices of the class that answers to its name.
"""

from collections.abc import Collection, Iterable, Mapping

from dra.api.base import parse_time
from dra.api.claims import DeviceClass
from dra.api.extended_resources import IMPLICIT_PREFIX, asked_for
from dra.api.pods import Pod
from dra.scheduler.snapshot.requests import Amounts

# Resource -> the name of its DeviceClass.
ClassNames = dict[str, str]


class ExtendedResources:
    def __init__(self, classes: Mapping[str, DeviceClass]) -> None:
        # Whose pods get a claim from us; with None, everyone's. Other schedulers make their own.
        self.scheduler_names: Collection[str] | None = None
        # Whether the API server takes only one request for each container and resource.
        self.one_mapping = False
        self._classes = classes
        self._named: ClassNames | None = None
        # By resource: the nodes that count it.
        self._counted: dict[str, int] = {}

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
        return self._counted.get(resource, 0)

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

    def note_node(self, bit: int, before: Amounts, after: Amounts) -> None:
        """Its allocatable has changed."""
        for resource in counted(before) ^ counted(after):
            self._counted[resource] = self._counted.get(resource, 0) ^ bit
            if not self._counted[resource]:
                del self._counted[resource]


def counted(allocatable: Amounts) -> set[str]:
    """The extended resources that a node with this allocatable counts."""
    return {name for name, amount in allocatable.items() if "/" in name and amount > 0}


def counted_requests(requests: Amounts, allocatable: Amounts, backed: Iterable[str]) -> Amounts:
    """Without those of the `backed` resources that stand for devices on such a node."""
    devices = [name for name in backed if allocatable.get(name, 0) <= 0]
    return {name: n for name, n in requests.items() if name not in devices} if devices else requests


def _precedence(device_class: DeviceClass) -> tuple[float, str]:
    return -(parse_time(device_class.metadata.creation_timestamp) or 0), device_class.name
