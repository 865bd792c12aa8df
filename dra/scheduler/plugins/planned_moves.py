"""Keeps the nodes of `dra defrag --apply` for its pods, and sends each of those to its node."""

from collections.abc import Collection, Hashable, Iterable

from dra.api.cluster import Node
from dra.api.planned_moves import (
    KEPT_REASON,
    MOVES_ANNOTATION,
    MovesLeft,
    NodeMoves,
    replacement_key,
)
from dra.scheduler.framework import ClusterEvent, Code, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.status import PlainCause, Rejections
from dra.scheduler.snapshot.changes import ANY

_CAUSE = PlainCause(
    f"Wait for `dra defrag --apply`, or remove the annotation {MOVES_ANNOTATION} from the nodes."
)


class PlannedMoves(Plugin):
    def setup(self) -> None:
        self._snapshot = self.handle.snapshot
        # Both by node name. The second is filled on demand.
        self._kept: dict[str, NodeMoves] = {}
        self._left: dict[str, MovesLeft] = {}
        self._snapshot.watch_nodes(self._note_node)
        self._snapshot.watch_placements(lambda info, _: self._forget(info.pod.spec.node_name))
        for name in self._snapshot.nodes:
            self._note_node(name)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.NODE, ANY, affects=_all_if_plan_changed),
            ClusterEvent(kinds.POD, ANY, affects=self._all_if_on_kept_node),
        ]

    def signature(self, pod: Pod) -> Hashable:
        key = replacement_key(pod) if self._kept else ""
        return tuple(
            (name, pod.uid in moves.starting)
            for name, moves in self._kept.items()
            if key in moves.arriving or pod.uid in moves.starting
        )

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if self._kept else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        """Nobody is preempted for a pod of the plan, since it waits until its room is free."""
        index, key = self._snapshot.index, replacement_key(pod)
        busy = {
            name: left
            for name, moves in self._kept.items()
            if state.now < moves.ends and any(left := self._progress(name))
        }
        if not busy:
            return []
        if own := [name for name, left in busy.items() if pod.uid in left.starting]:
            ready = [name for name in own if not busy[name].leaving]
        else:
            own = [name for name, left in busy.items() if key in left.arriving]
            ready = [name for name in own if not (busy[name].leaving or busy[name].starting)]
        wait = min(self._kept[name].ends for name in busy) - state.now

        def refusal(reason: str) -> Status:
            return Status(Code.UNRESOLVABLE, f"node(s) {reason}", wait, _CAUSE)

        if not own:
            return [(index.mask(busy), refusal("kept while pods are moved"))]
        return [
            (nodes & ~index.mask(own), refusal("other than the one planned for this pod")),
            (nodes & ~index.mask(ready), refusal("on which room is being made for this pod")),
        ]

    def _progress(self, name: str) -> MovesLeft:
        if name not in self._left:
            pods = self._snapshot.nodes[name].pods.values()
            self._left[name] = self._kept[name].progress(info.pod for info in pods)
        return self._left[name]

    def _forget(self, name: str) -> None:
        self._left.pop(name, None)

    def _note_node(self, name: str) -> None:
        self._forget(name)
        info, before = self._snapshot.nodes.get(name), self._kept.pop(name, None)
        if info and (moves := NodeMoves.of(info.node)):
            self._kept[name] = moves
            if moves != before and (live := self.handle.connection):
                live.events.record(info.node, "Normal", KEPT_REASON, moves.acknowledgement)

    def _all_if_on_kept_node(self, old: Pod | None, new: Pod | None) -> Collection[str] | None:
        pod = new or old
        return None if pod and pod.spec.node_name in self._kept else ()


def _all_if_plan_changed(old: Node | None, new: Node | None) -> Collection[str] | None:
    before, after = (node and NodeMoves.of(node) for node in (old, new))
    return () if before == after else None
