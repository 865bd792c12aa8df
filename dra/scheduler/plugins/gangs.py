"""What a gang asks of each member. The cycle itself decides for the members together."""

from collections.abc import Collection, Hashable, Iterable

from dra.api.claims import ResourceClaim
from dra.api.cluster import Node
from dra.api.gangs import WITHIN_ANNOTATION
from dra.api.text import printable
from dra.scheduler.framework import Action, ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.status import Rejections, Scores, scale
from dra.scheduler.snapshot.changes import WRITTEN
from dra.scheduler.snapshot.gangs import FEW_MEMBERS, GANG, Gang
from dra.scheduler.snapshot.tallies import add_up
from dra.scheduler.snapshot.topology import Topology


class Gangs(Plugin):
    """Keeps a member in the domain of those that are placed, and near them."""

    # Above all other built-in scores together.
    weight = 100
    watches = kinds.POD_GROUPS

    def setup(self) -> None:
        self._snapshot = self.handle.snapshot
        self._topology = Topology(self._snapshot.index)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(GANG, Action.UPDATE, affects=_members_worth_asking),
            ClusterEvent(kinds.NODE, WRITTEN, self._may_be_in_domain, _all_if_relabelled),
            ClusterEvent(kinds.CLAIM, Action.ADD, affects=self._users),
            # A driver may allocate after its gang has given up. The claim has to be given back.
            ClusterEvent(kinds.CLAIM, Action.UPDATE, affects=self._users_if_allocated),
        ]

    def signature(self, pod: Pod) -> Hashable:
        return self._snapshot.gangs.of(pod) or ()

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        gang = self._snapshot.gangs.of(pod)
        return None if gang and gang.spec.within else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        if not (gang := self._snapshot.gangs.of(pod)):
            return []
        label = gang.spec.within
        if (value := next(gang.values_of(label, self._snapshot.nodes), None)) is None:
            unlabelled = Status.unresolvable(
                f"node(s) without the label {printable(label)}, which its gang needs",
                f"Label the nodes, or correct {WITHIN_ANNOTATION}.",
            )
            return [(nodes & ~self._topology.labelled(label), unlabelled)]
        outside = Status.unresolvable(
            f"node(s) outside its gang's {printable(label)}, {printable(value)}",
            f"Free or add room in {printable(value)}, or start the whole gang again.",
        )
        return [(nodes & ~self._snapshot.index.with_labels({label: value}), outside)]

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        gang = self._snapshot.gangs.of(pod)
        return None if gang and gang.placed and gang.spec.prefer else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        """A point for each level at which the node adds no new value."""
        snapshot, gang = self._snapshot, self._snapshot.gangs.of(pod)
        assert gang
        near = (
            {1: sum(snapshot.index.by_label(label)[value] for value in values)}
            for label in gang.spec.prefer
            if (values := set(gang.values_of(label, snapshot.nodes)))
        )
        return scale([(mask, score) for score, mask in add_up(nodes, near).items()])

    def _may_be_in_domain(self, pod: Pod, old: Node | None, new: Node) -> bool:
        gang = self._snapshot.gangs.of(pod)
        if gang is None or len(gang.waiting) < gang.needed():
            return False
        return not gang.spec.within or gang.spec.within in new.labels

    def _users(self, old: ResourceClaim | None, new: ResourceClaim) -> Collection[str]:
        return self._snapshot.claim_users.get(new.key, ())

    def _users_if_allocated(self, old: ResourceClaim, new: ResourceClaim) -> Collection[str]:
        stored = self._snapshot.claims.stored.get(new.key, new)
        allocated = stored.status.allocation and not old.status.allocation
        return self._users(old, new) if allocated else ()


def _members_worth_asking(old: Gang, gang: Gang) -> Collection[str]:
    """Asking all at each arrival would cost the square of a large gang's size."""
    if FEW_MEMBERS < len(gang.waiting) < gang.needed():
        return ()
    return [info.pod.key for info in gang.waiting.values()]


def _all_if_relabelled(old: Node | None, new: Node) -> Collection[str] | None:
    return None if old is None or old.labels != new.labels else ()
