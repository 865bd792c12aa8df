"""How `dra defrag --apply` tells the scheduler what a node is kept for.

It is an annotation on the node, since keeping a node takes the right to cordon it.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import Field, ValidationError

from dra.api.base import GROUP, Model, OwnerReference, parse_time
from dra.api.cluster import Node
from dra.api.extended_resources import asked_for
from dra.api.pods import Pod

MOVES_ANNOTATION = f"{GROUP}/planned-moves"
# Of the event by which the scheduler says that it keeps a node.
KEPT_REASON = "KeptForMoves"


class Move(NamedTuple):
    """A pod on a node, and where its replacement goes. That may be the same node."""

    pod: Pod
    to: str


class Start(NamedTuple):
    pod: Pod
    node: str


class NodeMoves(Model):
    """One node's part of a plan. Pods leave, then the waiting ones start, then others arrive."""

    # Tells one run of the command from another.
    run: str
    until: str
    # By UID.
    leaving: tuple[str, ...] = ()
    starting: tuple[str, ...] = ()
    # By `replacement_key`: how many such pods the node has in the end, with those that stay.
    arriving: dict[str, int] = Field(default_factory=dict)

    @staticmethod
    def of(node: Node) -> "NodeMoves | None":
        """One that cannot be read keeps nothing, since it could never expire."""
        if not (text := node.metadata.annotations.get(MOVES_ANNOTATION)):
            return None
        try:
            return NodeMoves.model_validate_json(text)
        except ValidationError:
            return None

    @property
    def ends(self) -> float:
        return parse_time(self.until) or 0.0

    @property
    def acknowledgement(self) -> str:
        return f"Kept until {self.until} for the moves of dra defrag, run {self.run}"

    def progress(self, pods: Iterable[Pod]) -> "MovesLeft":
        """`pods` are those on the node that have not finished."""
        there = {pod.uid: pod for pod in pods}
        staying = (p for p in there.values() if not (p.deleting or p.uid in self.leaving))
        counts = Counter(replacement_key(p) for p in staying if p.uid not in self.starting)
        return MovesLeft(
            frozenset(there.keys() & self.leaving),
            frozenset(self.starting) - there.keys(),
            frozenset(key for key, wanted in self.arriving.items() if counts[key] < wanted),
        )


class MovesLeft(NamedTuple):
    """What has yet to happen on a node, named as in NodeMoves."""

    leaving: frozenset[str]
    starting: frozenset[str]
    arriving: frozenset[str]


def controller_of(pod: Pod) -> OwnerReference | None:
    return next((each for each in pod.metadata.owner_references if each.controller), None)


def replacement_key(pod: Pod) -> str:
    """The same for a pod and its replacement, which has no name or UID until it is made."""
    if not (owner := controller_of(pod)):
        return ""
    if owner.kind == "StatefulSet":
        return f"{owner.uid}/{pod.name}"
    claims = [
        (c.resource_claim_name, c.resource_claim_template_name) for c in pod.spec.resource_claims
    ]
    asked = repr((claims, sorted(asked_for(pod))))
    return f"{owner.uid}/{hashlib.sha256(asked.encode()).hexdigest()[:8]}"
