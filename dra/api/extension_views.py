"""Claims, pods and nodes as allocators and policies see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from dra.api import pods

ParametersT = TypeVar("ParametersT", covariant=True, default=Any)
ClassParametersT = TypeVar("ClassParametersT", covariant=True, default=Any)
_ABSENT: Any = None

DeallocationReason = Literal[
    "released", "rolled-back", "device-failed", "refused", "failed", "interrupted"
]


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
class Request(Generic[ParametersT, ClassParametersT]):
    name: str
    count: int = 1
    parameters: ParametersT = field(default=_ABSENT, hash=False, repr=False)
    class_parameters: ClassParametersT = field(default=_ABSENT, hash=False, repr=False)
    class_name: str = ""


@dataclass(frozen=True)
class Claim(Generic[ParametersT, ClassParametersT]):
    uid: str
    namespace: str
    name: str
    requests: tuple[Request[ParametersT, ClassParametersT], ...]
    parameters: ParametersT = field(default=_ABSENT, hash=False, repr=False)
    class_parameters: ClassParametersT = field(default=_ABSENT, hash=False, repr=False)
    pod: Pod | None = None
    allocation: Allocation | None = field(default=None, hash=False)
    # That of the first request, like `class_parameters`.
    class_name: str = ""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    # `kubectl apply` copies the parameters into one of them.
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    # Set only in `deallocate`.
    deallocation_reason: DeallocationReason | None = None
