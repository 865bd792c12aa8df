"""What a pod takes on a node besides room: the plugins that hand out devices and volumes say."""

from collections.abc import Sequence

from dra.api.pods import Pod
from dra.scheduler.cycle.filtering import Filters
from dra.scheduler.cycle.plugin_calls import checked, guarded, implementing
from dra.scheduler.framework import CycleState, Plugin, Status
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot

_HOOK = "extend_placement"


class Placements:
    """Both methods raise HookFailed."""

    def __init__(self, snapshot: Snapshot, plugins: Sequence[Plugin]) -> None:
        self.plugins = implementing(plugins, _HOOK)
        self._snapshot = snapshot
        self._filters = Filters(snapshot, self.plugins)

    def after_filters(self, state: CycleState, pod: Pod, node: str) -> PodPlacement | Status:
        placement = PodPlacement(pod, node)
        for plugin in self.plugins:
            if plugin.name not in state.skipped_filters:
                answer = guarded(plugin, _HOOK, plugin.extend_placement, state, placement)
                if not isinstance(answer, PodPlacement):
                    return checked(plugin, _HOOK, answer)
                placement = answer
        return placement

    def on_given_node(self, state: CycleState, pod: Pod, node: str) -> PodPlacement | Status:
        """The node is somebody else's choice, so no other rule is asked."""
        with self._snapshot.transaction():
            if objection := self._filters.pre_filter(state, pod):
                return objection
            for _, status in self._filters.rejections(state, pod, self._snapshot.index.bit(node)):
                return status
            return self.after_filters(state, pod, node)
