"""Running the filters, on the snapshot as it is or as a trial changes it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dra.api.pods import Pod
from dra.scheduler.cycle.plugin_calls import HookFailed, checked, guarded, implementing, passed
from dra.scheduler.framework import Code, CycleState, Plugin
from dra.scheduler.framework.status import Rejections, union
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.requests import pod_requests
from dra.scheduler.snapshot.snapshot import Snapshot, on_node


class Filters:
    def __init__(self, snapshot: Snapshot, plugins: Sequence[Plugin]) -> None:
        self.snapshot = snapshot
        self.followers = implementing(plugins, "add_pod", "remove_pod")
        self._filters = implementing(plugins, "filter", "filter_nodes")

    def rejections(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        """Each refused node has the status of the first plugin to refuse it. Raises HookFailed.

        A node must do both with the pods that are nominated to it and without them: they take
        room, but may never come.
        """
        rejections = self._run(state, pod, nodes)
        if self.snapshot.nominees:
            feasible = nodes & ~union(rejections)
            for name, nominees in self._nominees_ahead_of(pod).items():
                if bit := self.snapshot.index.bit(name) & feasible:
                    with self.trial(state, pod, after_evictions=state.after_evictions) as trial:
                        for nominee in nominees:
                            trial.add(on_node(nominee, name))
                        rejections += self._run(trial.state, pod, bit)
        return rejections

    @contextmanager
    def trial(
        self, state: CycleState, pod: Pod, *, after_evictions: bool = True
    ) -> Iterator["_Trial"]:
        trial = _Trial(self, state.clone(), pod)
        trial.state.after_evictions = after_evictions
        try:
            yield trial
        finally:
            trial.undo()

    def _run(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        rejections: Rejections = []
        for plugin in self._filters:
            if nodes and plugin.name not in state.skipped_filters:
                refused = guarded(plugin, "filter", _refusals, plugin, state, pod, nodes)
                nodes &= ~union(refused)
                rejections += refused
        return rejections

    def _nominees_ahead_of(self, pod: Pod) -> dict[str, list[Pod]]:
        by_node: dict[str, list[Pod]] = {}
        for uid, info in self.snapshot.nominees.items():
            if uid != pod.uid and not info.assumed and info.pod.spec.priority >= pod.spec.priority:
                by_node.setdefault(info.nominated_node, []).append(info.pod)
        return by_node


def _refusals(plugin: Plugin, state: CycleState, pod: Pod, nodes: int) -> Rejections:
    refused: Rejections = []
    for mask, answer in plugin.filter_nodes(state, pod, nodes):
        if mask := mask & nodes:
            status = checked(plugin, "filter", answer)
            if status.code is Code.ERROR:
                raise HookFailed(status)
            if not passed(status):
                refused.append((mask, status))
                nodes ^= mask
    return refused


class _Trial:
    def __init__(self, filters: Filters, state: CycleState, pod: Pod) -> None:
        self.state = state
        self._filters = filters
        self._snapshot = filters.snapshot
        self._pod = pod
        self._removed: dict[str, PodInfo] = {}
        self._added: dict[str, PodInfo] = {}

    def remove(self, pod: Pod) -> None:
        info = self._added.pop(pod.uid, None)
        if info is None:
            if pod.uid in self._removed or not self._snapshot.pods[pod.uid].pod.spec.node_name:
                raise ValueError(f"pod {pod.key} is not on a node")
            info = self._removed[pod.uid] = self._snapshot.pods[pod.uid]
        self._snapshot.count_on_node(info, -1)
        self._tell("remove_pod", info.pod)

    def add(self, pod: Pod) -> None:
        info = self._removed.pop(pod.uid, None)
        if info is None:
            known = self._snapshot.pods.get(pod.uid)
            if pod.uid in self._added or (known and known.pod.spec.node_name):
                raise ValueError(f"pod {pod.key} is on a node already")
            info = PodInfo(pod, known.requests if known else pod_requests(pod))
            self._added[pod.uid] = info
        self._snapshot.count_on_node(info, +1)
        self._tell("add_pod", info.pod)

    def rejections(self, nodes: int) -> Rejections:
        rejections = self._filters.rejections(self.state, self._pod, nodes)
        self.state.refused_in_trials.update(status.plugin for _, status in rejections)
        return rejections

    def undo(self) -> None:
        for info in self._added.values():
            self._snapshot.count_on_node(info, -1)
        for info in self._removed.values():
            self._snapshot.count_on_node(info, +1)

    def _tell(self, hook: str, other: Pod) -> None:
        for plugin in self._filters.followers:
            if plugin.name not in self.state.skipped_filters:
                guarded(plugin, hook, getattr(plugin, hook), self.state, self._pod, other)
