"""Keeps pods off nodes whose taints they do not tolerate, and prefers few soft taints."""

from collections.abc import Hashable, Iterable
from functools import lru_cache

from dra.api.cluster import Node
from dra.scheduler.framework import ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal, spec_fields
from dra.scheduler.framework.status import Rejections, Scores, scale
from dra.scheduler.snapshot.changes import WRITTEN
from dra.scheduler.snapshot.topology import SOFT_TAINT, barring_taint, taints_of, untolerated


class TaintToleration(Plugin):
    weight = 3

    def setup(self) -> None:
        self._groups = self.handle.snapshot.group_nodes(taints_of)

    def events(self) -> Iterable[ClusterEvent]:
        return [ClusterEvent(kinds.NODE, WRITTEN, _now_tolerable)]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(spec_fields(pod, "tolerations"))

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        return [
            (mask, _untolerated(taint.key, taint.value))
            for taints, mask in self._groups.among(nodes)
            if (taint := barring_taint(pod, taints))
        ]

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        return [
            (mask, sum(taint.effect == SOFT_TAINT for taint in untolerated(pod, taints)))
            for taints, mask in self._groups.among(nodes)
        ]

    def normalize(self, state: CycleState, pod: Pod, scores: Scores) -> Scores:
        return scale(scores, reverse=True)


@lru_cache(maxsize=1024)
def _untolerated(key: str, value: str) -> Status:
    return Status.unresolvable(
        f"node(s) had untolerated taint {{{key}: {value}}}",
        f"Give the pod a toleration for {key}, or remove that taint from a node.",
    )


def _now_tolerable(pod: Pod, old: Node | None, new: Node) -> bool:
    was_barred = old is None or barring_taint(pod, old.spec.taints) is not None
    return was_barred and barring_taint(pod, new.spec.taints) is None
