"""What a scheduling cycle wants done. Only an executor does it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.framework import Code
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.placement import Nomination, PodPlacement


class Eviction(NamedTuple):
    victim: Pod
    # Who gets the room, and where.
    nomination: Nomination
    plugin: str
    # Given if it is not for anybody's sake.
    reason: str = ""


class Release(NamedTuple):
    """Claims to deallocate, for the sake of a pod."""

    claims: Sequence[ResourceClaim]
    pod: Pod


@dataclass(frozen=True)
class Plan:
    """Either a placement for every pod of the group, or what is done to make room."""

    # The reasons: how each pod was judged. Without placements, only the pod that did not fit.
    decisions: tuple[Decision, ...]
    placements: tuple[PodPlacement, ...] = ()
    evictions: tuple[Eviction, ...] = ()
    releases: tuple[Release, ...] = ()
    nominations: tuple[Nomination, ...] = ()
    # Whose members were decided together. If they do not fit, each has a decision.
    gang: Gang | None = None

    @staticmethod
    def of(decisions: Sequence[Decision]) -> "Plan":
        """A group's decisions, up to the first that found no node."""
        last = decisions[-1]
        if last.placement:
            return Plan((*decisions,), (*filter(None, (each.placement for each in decisions)),))
        # An error or a wait says nothing against the node that is held for the pod.
        if last.code in (Code.ERROR, Code.PENDING):
            return Plan((last,))
        nomination = Nomination(last.pod, last.nominated_node)
        if not (room := last.room):
            return Plan((last,), nominations=(nomination,))
        plugin = last.post_filters[-1][0].name
        return Plan(
            (last,),
            evictions=tuple(Eviction(victim, nomination, plugin) for victim in room.victims),
            releases=(Release(room.released, last.pod),) if room.released else (),
            nominations=(nomination, *(Nomination(pod, "") for pod in room.displaced)),
        )
