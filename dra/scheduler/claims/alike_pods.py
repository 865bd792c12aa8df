"""What a gang's cycle tells the plugin that chooses one member's devices."""

from dataclasses import dataclass

from dra.scheduler.snapshot.node_numbers import NodeNumbers


@dataclass(frozen=True)
class AlikePods:
    """In a cycle's state: the pod is the first of `count` alike ones. Each node has `room`."""

    room: NodeNumbers
    count: int

    def on(self, node: int) -> int:
        return min(self.room.total(node), self.count)
