"""A plugin's way to the rest of the scheduler."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from dra.api.pods import Pod
from dra.scheduler.framework.eviction import EvictByPriority, EvictionPolicy

if TYPE_CHECKING:  # Importing the framework stays cheap for commands that need no cluster.
    from dra.devices.policy import DevicePolicy
    from dra.scheduler.cluster.connection import ClusterConnection
    from dra.scheduler.framework.state import CycleState
    from dra.scheduler.framework.status import Rejections
    from dra.scheduler.framework.waiting import WaitingPod
    from dra.scheduler.snapshot.snapshot import Snapshot


class Trial(Protocol):
    """A transaction on the snapshot, undone when its `with` block ends."""

    def remove(self, pod: Pod) -> None:
        """Take a placed pod off its node, free its devices, and tell the plugins' RemovePod."""

    def add(self, pod: Pod) -> None:
        """Put a pod on its `spec.node_name`, with devices and volumes, and tell AddPod."""

    def rejections(self, nodes: int) -> "Rejections":
        """Run the filters as the cycle does. Empty if the pod would fit on all of `nodes`."""
        ...


@dataclass
class Handle:
    snapshot: "Snapshot"
    # trial(state, pod): what if pods were evicted? Their claims count as released.
    trial: "Callable[[CycleState, Pod], AbstractContextManager[Trial]]"
    policies: "Sequence[DevicePolicy]" = ()
    # By UID: the pods held in Permit, of every profile.
    waiting: "dict[str, WaitingPod]" = field(default_factory=dict)
    # None under `dra plan` and `dra explain`, which call no async hook.
    connection: "ClusterConnection | None" = None
    # Internal: who may be evicted for whom.
    eviction_policy: EvictionPolicy = field(default_factory=EvictByPriority)

    @property
    def live(self) -> "ClusterConnection":
        if self.connection is None:
            raise RuntimeError("only async hooks may talk to the cluster")
        return self.connection
