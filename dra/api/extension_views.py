"""Claims, pods and nodes as allocators and policies see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dra.api import pods


@dataclass(frozen=True)
class Allocation:
    """What one claim was given: for each request's name, as many device names as it asks for."""

    devices: Mapping[str, Sequence[str]]
    # Any JSON value, for the node's driver. It comes back in `restore`.
    data: Any = field(default=None, repr=False)
    # Node labels that must all match ({} for every node), or node names. None: the selected node.
    available_on: Mapping[str, str] | Sequence[str] | None = None
    shareable: bool = True


@dataclass(frozen=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    priority: int = 0

    @staticmethod
    def of(pod: pods.Pod) -> "Pod":
        labels, annotations = dict(pod.labels), dict(pod.metadata.annotations)
        return Pod(pod.uid, pod.namespace, pod.name, labels, annotations, pod.spec.priority)


# Parameters stay out of `repr`, so that logging a claim does not leak them.
@dataclass(frozen=True)
class Request:
    name: str
    count: int = 1
    parameters: Any = field(default=None, hash=False, repr=False)
    class_parameters: Any = field(default=None, hash=False, repr=False)


@dataclass(frozen=True)
class Claim:
    uid: str
    namespace: str
    name: str
    requests: tuple[Request, ...]
    parameters: Any = field(default=None, hash=False, repr=False)
    class_parameters: Any = field(default=None, hash=False, repr=False)
    pod: Pod | None = None
    allocation: Allocation | None = field(default=None, hash=False)
