"""What the snapshot knows about each pod and each node."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dra.api.cluster import Node
from dra.api.gangs import Membership
from dra.api.pods import Pod
from dra.devices.inventory.node_index import NodeIndex
from dra.scheduler.snapshot.placement import Backfill, Nomination
from dra.scheduler.snapshot.requests import Amounts
from dra.scheduler.snapshot.slots import Slots

K = TypeVar("K", bound=Hashable)


@dataclass(eq=False)
class PodInfo:
    # Its `spec.node_name` is set while it is assumed, too.
    pod: Pod
    requests: Amounts
    # Placed by us, and not yet seen bound.
    assumed: bool = False
    nominated_node: str = ""
    backfill: Backfill | None = None
    # We have set or cleared its nomination, so what is stored is at best an echo of that.
    nomination_is_ours: bool = False
    # We have decided to evict it, whether or not that shows yet.
    evicted: bool = False
    # What it says of its gang. None once it is being deleted.
    membership: Membership | None = None
    # For plugins: lasts across attempts, and goes when the pod goes.
    memory: Slots = field(default_factory=Slots)

    @property
    def nomination(self) -> Nomination:
        return Nomination(self.pod, self.nominated_node, self.backfill)

    @property
    def leaving(self) -> bool:
        return self.evicted or self.pod.deleting


@dataclass(eq=False)
class NodeInfo:
    node: Node
    allocatable: Amounts = field(default_factory=dict)
    # The sum over `pods`.
    requested: Amounts = field(default_factory=dict)
    # By UID: bound by any scheduler, or assumed by us.
    pods: dict[str, PodInfo] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self.node.labels


class NodeGroups(Generic[K]):
    """Nodes grouped by a key, so that a plugin judges each distinct key once, not each node.

    Keys are recomputed only for nodes that have changed.
    """

    def __init__(
        self, index: NodeIndex, nodes: Mapping[str, NodeInfo], key: Callable[[NodeInfo], K]
    ) -> None:
        self._changed = set(nodes)
        self._index = index
        self._nodes = nodes
        self._key = key
        self._members: dict[str, tuple[K, int]] = {}
        self._masks: dict[K, int] = {}

    def note_change(self, name: str) -> None:
        if name in self._nodes or name in self._members:
            self._changed.add(name)
        else:
            self._changed.discard(name)

    def among(self, nodes: int) -> Iterable[tuple[K, int]]:
        """Each key, with those of `nodes` that have it."""
        if self._changed:
            self._regroup()
        if nodes.bit_count() == 1:
            return [self._members[name] for name in self._index.names(nodes)]
        return [(key, both) for key, mask in self._masks.items() if (both := mask & nodes)]

    def _regroup(self) -> None:
        # Removals first: a new node may have taken over the bit of one that has gone.
        for name in self._changed:
            if member := self._members.pop(name, None):
                key, bit = member
                self._masks[key] ^= bit
                if not self._masks[key]:
                    del self._masks[key]
        for name in self._changed:
            if node := self._nodes.get(name):
                key, bit = self._members[name] = self._key(node), self._index.bit(name)
                self._masks[key] = self._masks.get(key, 0) | bit
        self._changed.clear()
