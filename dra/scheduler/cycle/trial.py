"""`handle.trial`: a transaction in which a plugin moves pods, and asks the filters again."""

from collections.abc import Iterator
from contextlib import contextmanager

from dra.api.pods import Pod
from dra.scheduler.cycle.filtering import Filters
from dra.scheduler.cycle.placing import Placements
from dra.scheduler.framework import CycleState
from dra.scheduler.framework.status import Rejections
from dra.scheduler.snapshot.placement import PodPlacement, on_node
from dra.scheduler.snapshot.snapshot import RemovedPod, Snapshot


@contextmanager
def open_trial(
    snapshot: Snapshot, filters: Filters, placements: Placements, state: CycleState, pod: Pod
) -> Iterator["_OpenTrial"]:
    """Claims that are idle, or on their way to being released, count as released throughout."""
    with snapshot.transaction():
        snapshot.claims.release_unheld()
        trial = _OpenTrial(snapshot, filters, placements, state.clone(), pod)
        trial.state.after_evictions = True
        yield trial


class _OpenTrial:
    def __init__(
        self,
        snapshot: Snapshot,
        filters: Filters,
        placements: Placements,
        state: CycleState,
        pod: Pod,
    ) -> None:
        self.state = state
        self._snapshot = snapshot
        self._filters = filters
        self._placements = placements
        self._pod = pod
        self._removed: dict[str, RemovedPod] = {}

    def remove(self, pod: Pod) -> None:
        if not self._is_placed(pod):
            raise ValueError(f"pod {pod.key} is not on a node")
        removed = self._removed[pod.uid] = self._snapshot.remove(pod)
        self._snapshot.claims.release_unheld()
        self._filters.tell("remove_pod", self.state, self._pod, removed.info.pod)

    def add(self, pod: Pod) -> None:
        snapshot, node = self._snapshot, pod.spec.node_name
        if self._is_placed(pod):
            raise ValueError(f"pod {pod.key} is on a node already")
        removed = self._removed.pop(pod.uid, None)
        if removed and node in ("", removed.placement.node):
            snapshot.put_back(removed)
        else:
            if pod.uid not in snapshot.pods:
                snapshot.put(on_node(pod, ""))
            state = CycleState(self.state.now)
            state.added_to_trial = True
            found = self._placements.on_given_node(state, on_node(pod, ""), node)
            # Like room, devices are taken as far as there are any. The filters judge the rest.
            snapshot.assume(found if isinstance(found, PodPlacement) else PodPlacement(pod, node))
        self._filters.tell("add_pod", self.state, self._pod, snapshot.pods[pod.uid].pod)

    def rejections(self, nodes: int) -> Rejections:
        rejections = self._filters.rejections(self.state, self._pod, nodes)
        self.state.refused_in_trials.update(status.plugin for _, status in rejections)
        return rejections

    def _is_placed(self, pod: Pod) -> bool:
        info = self._snapshot.pods.get(pod.uid)
        return bool(info and info.pod.spec.node_name)
