"""A gang or a lone pod that does not fit, as the plugins that make room see it. Internal."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from dra.api.pods import Pod
from dra.scheduler.framework.plugin import Plugin, PostFilterResult
from dra.scheduler.framework.state import CycleState
from dra.scheduler.framework.status import Rejections, Status
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.placement import Nomination, PodPlacement


class Judgement(Protocol):
    """How the cycle has judged one pod."""

    state: CycleState
    rejections: Rejections
    placement: PodPlacement | None

    @property
    def room(self) -> PostFilterResult | None: ...


class PendingGroup(Protocol):
    """While a hook runs, no room is held for its pods. Both methods change nothing."""

    # None for a lone pod, and for a member that joins by itself.
    gang: Gang | None
    pods: Sequence[Pod]
    # So many of them start together.
    needed: int
    # The sets of alike pods, each with what the filters have said of its first.
    shapes: Sequence[tuple[Sequence[Pod], Judgement]]
    # What was held for them before this cycle.
    nominations: Sequence[Nomination]
    now: float
    # Whether a plugin of its profile evicts.
    may_preempt: bool

    def place(self, nodes: int, preferred: Mapping[str, str]) -> Sequence[PodPlacement]:
        """As a later cycle would, with these nominated nodes by UID. Empty if too few fit."""
        ...

    def decide(
        self,
        pod: Pod,
        state: CycleState,
        nodes: int,
        post_filters: Sequence[Plugin] | None,
        chooses: bool = True,
    ) -> Judgement:
        """For one pod. Unless None, `post_filters` follow those that evict nobody."""
        ...


class GroupResult(NamedTuple):
    """Success or nominations end the round. With Skip, only `recheck_after` counts."""

    status: Status
    victims: Sequence[Pod] = ()
    # All that begin, go on or end: the group's own, and those of the pods that it displaces.
    nominations: Sequence[Nomination] = ()
    # A retry that, unlike the status's, does not set a pod apart from those like it.
    recheck_after: float | None = None


class GroupPostFilter(Plugin):
    # Those that do are asked first.
    evicts = True

    def post_filter_group(self, group: PendingGroup) -> GroupResult | None:
        """A gang does not fit, or no PostFilter makes room for a lone pod."""
        raise NotImplementedError
