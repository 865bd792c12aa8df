"""A pod's `nodeSelector` and its node affinity, required and preferred."""

from collections.abc import Hashable, Iterable

from dra.api.cluster import Node
from dra.scheduler.framework import ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal, spec_fields
from dra.scheduler.framework.status import Rejections, Scores, scale
from dra.scheduler.snapshot.changes import WRITTEN
from dra.scheduler.snapshot.tallies import add_up
from dra.scheduler.snapshot.topology import selected_nodes, selects

_MISMATCH = Status.unresolvable(
    "node(s) didn't match Pod's node affinity/selector",
    "Compare the pod's nodeSelector and node affinity with the nodes' labels.",
)


class NodeAffinity(Plugin):
    weight = 2

    def events(self) -> Iterable[ClusterEvent]:
        return [ClusterEvent(kinds.NODE, WRITTEN, _now_matches)]

    def signature(self, pod: Pod) -> Hashable:
        required = pod.spec.affinity.node_affinity.required
        return NodeLocal(
            (spec_fields(pod, "node_selector"), required and required.model_dump_json())
        )

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        restricted = pod.spec.node_selector or pod.spec.affinity.node_affinity.required
        return None if restricted else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        return [(nodes & ~selected_nodes(self.handle.snapshot.index, pod), _MISMATCH)]

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        return None if pod.spec.affinity.node_affinity.preferred else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        select = self.handle.snapshot.index.select_term
        terms = pod.spec.affinity.node_affinity.preferred
        parts = ({term.weight: select(term.preference)} for term in terms if term.weight > 0)
        return [(mask, score) for score, mask in add_up(nodes, parts).items()]

    def normalize(self, state: CycleState, pod: Pod, scores: Scores) -> Scores:
        return scale(scores)


def _now_matches(pod: Pod, old: Node | None, new: Node) -> bool:
    return selects(pod, new) and not (old and selects(pod, old))
