"""A pod's place on a node: taken, or held for it."""

from dataclasses import dataclass
from typing import NamedTuple

from dra.api.base import Object
from dra.api.claims import AllocationResult, ResourceClaim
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


class Nomination(NamedTuple):
    """Room on a node is held for a pod that waits. In a plan, an empty `node` ends that."""

    pod: Pod
    node: str


def on_node(pod: Pod, node_name: str) -> Pod:
    if pod.spec.node_name == node_name:
        return pod
    return pod.replace(spec=pod.spec.replace(node_name=node_name))
