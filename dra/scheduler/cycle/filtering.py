"""PreFilter and Filter: which nodes a pod may go to."""

from collections.abc import Sequence

from dra.api.pods import Pod
from dra.scheduler.cycle.plugin_calls import (
    HookFailed,
    ask,
    checked,
    guarded,
    implementing,
    passed,
)
from dra.scheduler.framework import Code, CycleState, Plugin, Status
from dra.scheduler.framework.status import Rejections, union
from dra.scheduler.snapshot.nominees import nominees_ahead_of
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot


class Filters:
    def __init__(self, snapshot: Snapshot, plugins: Sequence[Plugin]) -> None:
        self._snapshot = snapshot
        self.pre_filters = implementing(plugins, "pre_filter")
        self._filters = implementing(plugins, "filter", "filter_nodes")
        self._followers = implementing(plugins, "add_pod", "remove_pod")

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        """What keeps the pod off every node, if anything does."""
        rejection = None
        for plugin in self.pre_filters:
            if plugin.name in state.skipped_filters:
                continue
            status = ask(plugin, "pre_filter", state, pod)
            if status.code is Code.SKIP:
                state.skipped_filters.add(plugin.name)
            elif status.code is Code.UNSCHEDULABLE:
                state.beyond_trials |= plugin not in self._filters
                rejection = rejection or status  # Preemption will need the other plugins' state.
            elif status.code is not Code.SUCCESS:
                return status
        return rejection

    def rejections(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        """Each refused node has the status of the first plugin to refuse it. Raises HookFailed.

        A node must do both with the pods that are nominated to it and without them: they take
        room, but may never come.
        """
        snapshot = self._snapshot
        rejections = self._run(state, pod, nodes)
        if snapshot.nominees:
            feasible = nodes & ~union(rejections)
            for name, nominees in self._nominees_ahead_of(pod, feasible, state.now).items():
                with snapshot.transaction():
                    crowded = state.clone()
                    for nominee in nominees:
                        # Without devices: those span nodes, so PreFilter has held them for all.
                        snapshot.assume(PodPlacement(nominee, name))
                        self.tell("add_pod", crowded, pod, snapshot.pods[nominee.uid].pod)
                    rejections += self._run(crowded, pod, snapshot.index.bit(name))
        return rejections

    def tell(self, hook: str, state: CycleState, pod: Pod, other: Pod) -> None:
        """AddPod or RemovePod."""
        for plugin in self._followers:
            if plugin.name not in state.skipped_filters:
                guarded(plugin, hook, getattr(plugin, hook), state, pod, other)

    def _run(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        rejections: Rejections = []
        for plugin in self._filters:
            if nodes and plugin.name not in state.skipped_filters:
                refused = guarded(plugin, "filter", _refusals, plugin, state, pod, nodes)
                nodes &= ~union(refused)
                rejections += refused
        return rejections

    def _nominees_ahead_of(self, pod: Pod, nodes: int, now: float) -> dict[str, list[Pod]]:
        by_node: dict[str, list[Pod]] = {}
        for info in nominees_ahead_of(self._snapshot, pod, now) if nodes else ():
            if not info.assumed and self._snapshot.index.bit(info.nominated_node) & nodes:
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
