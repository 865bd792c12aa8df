"""Where a pod's nomination is stored.

A scheduler clears `nominatedNodeName` when it finds no room to make, so what we nominate for
another scheduler's pod goes in an annotation. That has the pod's UID, so a copy inherits nothing.

So does room that is kept on a node where pods still run. An autoscaler would take
`nominatedNodeName` to mean that the pod needs no new node.
"""

from dra.api.base import GROUP
from dra.api.pods import Pod

_ANNOTATION = f"{GROUP}/nominated-node"
_WAITING = "/waiting"


def stored_nomination(pod: Pod) -> str:
    return annotated_nomination(pod) or pod.status.nominated_node_name


def annotated_nomination(pod: Pod) -> str:
    node_name, _, uid = pod.metadata.annotations.get(_ANNOTATION, "").partition("/")
    return node_name if uid.removesuffix(_WAITING) == pod.uid else ""


def awaits_running_pods(pod: Pod) -> bool:
    """Whether its stored nomination is for room that is not being freed yet."""
    return pod.metadata.annotations.get(_ANNOTATION, "").endswith(f"/{pod.uid}{_WAITING}")


def nomination_annotations(pod: Pod, node_name: str, waiting: bool) -> dict[str, str | None]:
    """For a merge patch. An empty name ends the nomination."""
    return {_ANNOTATION: f"{node_name}/{pod.uid}{_WAITING * waiting}" if node_name else None}
