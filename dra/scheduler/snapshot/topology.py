"""What several rules ask about nodes' labels and taints."""

from functools import lru_cache

from dra.api.cluster import Node
from dra.api.pods import Pod
from dra.api.selectors import Taint
from dra.devices.inventory.node_index import NodeIndex
from dra.scheduler.snapshot.nodes import NodeInfo

SOFT_TAINT = "PreferNoSchedule"
_MOST_MASKS = 1024


class Topology:
    """Masks that follow from labels alone, remembered until a node comes, goes or is relabelled."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._version = index.version
        self._masks = lru_cache(_MOST_MASKS)(lambda label: sum(index.by_label(label).values()))

    def labelled(self, *labels: str) -> int:
        """The nodes that have all these labels, with any value."""
        mask = self._index.all
        for label in labels:
            mask &= self._having(label)
        return mask

    def domains(self, label: str, nodes: int) -> int:
        """How many values of the label occur among `nodes`."""
        masks = self._index.by_label(label).values()
        if not self._having(label) & ~nodes:
            return len(masks)
        if nodes.bit_count() < len(masks):
            names = self._index.names(nodes & self._having(label))
            return len({self._index.labels(name)[label] for name in names})
        return sum(1 for mask in masks if mask & nodes)

    def _having(self, label: str) -> int:
        if self._version != self._index.version:
            self._version = self._index.version
            self._masks.cache_clear()
        return self._masks(label)


def selected_nodes(index: NodeIndex, pod: Pod) -> int:
    """Those that the pod's `nodeSelector` and required node affinity allow."""
    required = pod.spec.affinity.node_affinity.required
    return index.with_labels(pod.spec.node_selector) & index.select(required)


def selects(pod: Pod, node: Node) -> bool:
    required = pod.spec.affinity.node_affinity.required
    return pod.spec.node_selector.items() <= node.labels.items() and (
        required is None or required.matches(node.name, node.labels)
    )


def taints_of(info: NodeInfo) -> tuple[Taint, ...]:
    """Without the time at which each was added, which would make every node differ."""
    return tuple(Taint(key=t.key, value=t.value, effect=t.effect) for t in info.node.spec.taints)


def untolerated(pod: Pod, taints: tuple[Taint, ...]) -> list[Taint]:
    return [t for t in taints if not any(each.tolerates(t) for each in pod.spec.tolerations)]


def barring_taint(pod: Pod, taints: tuple[Taint, ...]) -> Taint | None:
    return next((taint for taint in untolerated(pod, taints) if taint.effect != SOFT_TAINT), None)
