"""Keeps pods off cordoned nodes."""

from collections.abc import Hashable, Iterable

from dra.api.cluster import Node
from dra.api.selectors import Taint
from dra.scheduler.framework import ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal, spec_fields
from dra.scheduler.framework.status import Rejections
from dra.scheduler.snapshot.changes import WRITTEN

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_CORDONED = Status.unresolvable(
    "node(s) were unschedulable", "Uncordon a node, with `kubectl uncordon NODE`."
)


class NodeUnschedulable(Plugin):
    def setup(self) -> None:
        self._groups = self.handle.snapshot.group_nodes(lambda info: info.node.spec.unschedulable)

    def events(self) -> Iterable[ClusterEvent]:
        return [ClusterEvent(kinds.NODE, WRITTEN, _opened)]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(spec_fields(pod, "tolerations"))

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        if any(toleration.tolerates(_CORDON) for toleration in pod.spec.tolerations):
            return []
        return [(mask, _CORDONED) for cordoned, mask in self._groups.among(nodes) if cordoned]


def _opened(pod: Pod, old: Node | None, new: Node) -> bool:
    return not new.spec.unschedulable and (old is None or old.spec.unschedulable)
