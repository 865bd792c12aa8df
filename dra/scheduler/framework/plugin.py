"""The extension points, in the order in which they run.

The plain hooks decide: they run on the event loop against the snapshot, so they must be quick and
do no I/O. The async hooks commit, concurrently for many pods. Returning None means Success.
A hook that raises fails that pod's attempt with an Error, and no other pod.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from dra.api.claims import ResourceClaim
from dra.api.extension import Extension
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.scheduler.framework.events import ClusterEvent
from dra.scheduler.framework.handle import Handle
from dra.scheduler.framework.state import CycleState
from dra.scheduler.framework.status import Rejections, Scores, Status
from dra.scheduler.snapshot.node_numbers import NodeNumbers
from dra.scheduler.snapshot.nodes import NodeInfo
from dra.scheduler.snapshot.placement import PodPlacement


@dataclass(frozen=True)
class PostFilterResult:
    """Success means that room is being made, and no later PostFilter runs.

    Whatever the code, the status's reason and detail are added to the pod's message, its
    `seconds` sets a retry, and `commit` is awaited before the pod is queued again.
    """

    status: Status
    # Held for the pod from now on. A pod for which no plugin succeeds loses its nomination.
    nominated_node: str = ""
    # For the executor to evict and to release, after `commit`. Victims count as leaving at once.
    victims: Sequence[Pod] = ()
    released: Sequence[ResourceClaim] = ()
    # Other pods whose nominations end.
    displaced: Sequence[Pod] = ()
    commit: Callable[[], Awaitable[None]] | None = None


class Plugin(Extension):
    """Override only the hooks that you need. Sets of nodes are masks of `snapshot.index`."""

    # Of its scores, unless the config file gives another.
    weight: int = 1
    # Kinds that it reads from the snapshot, besides pods, nodes and those of its events.
    watches: ClassVar[Sequence[Kind[Any]]] = ()
    # Internal: hooks that its class overrides, but in which this instance takes no part.
    unused_hooks: Collection[str] = ()
    # Internal: its score is no user's preference, so where a pod is packed it only breaks ties.
    yields_to_packing: ClassVar[bool] = False
    # Only built-in plugins have these. In a user's plugin, such a name is a helper's.
    _internal_hooks: ClassVar[Collection[str]] = frozenset(
        {"pack", "extend_placement", "room", "let_go", "confirm", "attempt_ended"}
    )

    # Set before `setup`.
    name: str
    handle: Handle

    def setup(self) -> None:
        """Once, before any other hook."""

    async def start(self) -> None:
        """Once in a live scheduler, before the cluster is listed."""

    def events(self) -> Iterable[ClusterEvent]:
        """What wakes a pod that this plugin has rejected. Nothing else does, but a slow sweep."""
        return ()

    # Optional: `def signature(self, pod) -> Hashable` is all that the filters, PostFilter and hints
    # read of a pod, or None if the pod is like no other. Rejected pods with equal signatures wait
    # as one class. It has no default here, which would hide an attribute of a plugin's other bases.

    def pre_enqueue(self, pod: Pod) -> Status | None:
        """A rejection keeps the pod from being tried at all."""

    def sort_key(self, pod: Pod) -> tuple[float, ...]:
        """QueueSort: the lowest key is tried first, and equal keys in order of arrival."""
        return ()

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        """A rejection applies to every node. Skip leaves out Filter, AddPod and RemovePod."""

    def add_pod(self, state: CycleState, pod: Pod, added: Pod) -> None:
        """A trial has put `added` on a node. `state` is the trial's clone."""

    def remove_pod(self, state: CycleState, pod: Pod, removed: Pod) -> None:
        """A trial has taken `removed` off its node."""

    def filter(self, state: CycleState, pod: Pod, node: NodeInfo) -> Status | None:
        """Can the pod run on this node?"""

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        """Filter for all nodes in one call: the subsets of `nodes` that are refused."""
        snapshot = self.handle.snapshot
        refused: dict[Status, int] = {}
        for name in snapshot.index.names(nodes):
            if (status := self.filter(state, pod, snapshot.nodes[name])) is not None:
                refused[status] = refused.get(status, 0) | snapshot.index.bit(name)
        return [(mask, status) for status, mask in refused.items()]

    def post_filter(
        self, state: CycleState, pod: Pod, rejections: Rejections
    ) -> PostFilterResult | None:
        """No node is feasible. This plugin's PreFilter may not have run."""

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        """Skip leaves out Score. Nothing is scored when there is no choice to make."""

    def score(self, state: CycleState, pod: Pod, node: NodeInfo) -> int:
        """Higher is better. From 0 to 100, unless `normalize` makes it so."""
        return 0

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        """Score for all nodes in one call. Nodes that are left out score 0."""
        snapshot = self.handle.snapshot
        alike: dict[int, int] = {}
        for name in snapshot.index.names(nodes):
            score = self.score(state, pod, snapshot.nodes[name])
            alike[score] = alike.get(score, 0) | snapshot.index.bit(name)
        return [(mask, score) for score, mask in alike.items()]

    def normalize(self, state: CycleState, pod: Pod, scores: Scores) -> Scores:
        return scores

    def pack(self, state: CycleState, pod: Pod, nodes: int) -> int:
        """Internal: some of the nodes that tie for the best score, if `state.packs`."""
        return nodes

    def extend_placement(self, state: CycleState, placement: PodPlacement) -> PodPlacement | Status:
        """Internal: add the devices or volumes that the pod gets on its node. Changes nothing."""
        return placement

    def room(self, state: CycleState, pod: Pod, so_far: NodeNumbers) -> NodeNumbers:
        """Internal, after Filter: lower each node's count of such pods, but never too far."""
        return so_far

    def let_go(self, pod: Pod) -> PostFilterResult | None:
        """Internal: how a waiting member of a gang gives back what it holds. Changes nothing."""

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """Note in memory what the pod takes. It is on the node in the snapshot by now."""

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """`Status.wait(seconds)` holds the pod in `handle.waiting`."""

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """Make the node ready for the pod. Cancelled if the pod is deleted."""

    def confirm(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """Internal: whether PreBind's work still stands, after that of the pod's whole group."""

    async def bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """Skip passes the pod to the next plugin."""
        return Status.skip()

    async def post_bind(self, state: CycleState, pod: Pod, node_name: str) -> None:
        """The pod is bound."""

    async def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        """After any failure from Reserve on: once, in reverse order, even without a `reserve`."""

    def attempt_ended(self, pod: Pod) -> None:
        """Internal: last in every attempt of a live scheduler, however far it got."""
