"""A pod's place on a node: taken, or held for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dra.api.base import Object
from dra.api.claims import AllocationResult, ResourceClaim
from dra.api.nomination import annotated_nomination, awaits_running_pods
from dra.api.pods import Pod


class ClaimReservation(NamedTuple):
    claim: ResourceClaim
    # For a claim that has none yet.
    allocation: AllocationResult | None = None


@dataclass(frozen=True, slots=True)
class PodPlacement:
    """A pod on a node, with all that it takes there."""

    pod: Pod
    node: str
    claims: tuple[ClaimReservation, ...] = ()
    # Its volumes and volume claims, as binding them will leave them.
    volumes: tuple[Object, ...] = ()
    # What failed on other devices or nodes, as the reasons and messages of Warning events.
    warnings: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Backfill:
    """Who may still use room that is kept on a node where pods run: those that delay nothing."""

    # The eviction policy's rule, if the nominee may preempt.
    may_evict: Callable[[Pod, tuple[Pod, ...]], bool] | None = None
    # outranked_by(nominee, pod): the pod has the better right to the room, whatever its priority.
    outranked_by: Callable[[Pod, Pod], bool] | None = None
    # A pod may, if its deadline falls before this time or is no longer than so many seconds.
    until: float = 0.0
    longest: float = 0.0
    # It awaits some of the node's devices, or takes all that are free. So no others are handed out.
    all_devices: bool = False

    def admits(self, nominee: Pod, pod: Pod, now: float) -> bool:
        seconds = pod.spec.active_deadline_seconds
        if seconds is not None and (seconds <= self.longest or now + seconds <= self.until):
            return True
        if self.outranked_by and self.outranked_by(nominee, pod):
            return True
        return self.may_evict is not None and self.may_evict(nominee, (pod,))


# The terms are not stored. After a restart, nobody is admitted until the nominee has been tried.
STORED_BACKFILL = Backfill(until=-1.0, all_devices=True)


class Nomination(NamedTuple):
    """Room on a node is held for a pod that waits. In a plan, an empty `node` ends that."""

    pod: Pod
    node: str
    # Unless the room is free, or is being freed.
    backfill: Backfill | None = None

    @staticmethod
    def annotated(pod: Pod) -> "Nomination":
        terms = STORED_BACKFILL if awaits_running_pods(pod) else None
        return Nomination(pod, annotated_nomination(pod), terms)


def on_node(pod: Pod, node_name: str) -> Pod:
    if pod.spec.node_name == node_name:
        return pod
    return pod.replace(spec=pod.spec.replace(node_name=node_name))
