"""Claims, pods and nodes as allocators and policies see them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from dra.api import pods
from dra.api.base import Object
from dra.api.gang_forms import membership_of
from dra.api.kinds import Kind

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
class PodGang:
    """The pods that start together with this one."""

    name: str
    size: int


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    priority: int = 0
    gang: PodGang | None = None

    @staticmethod
    def of(pod: pods.Pod, gang: PodGang | None = None) -> "Pod":
        labels, annotations = dict(pod.labels), dict(pod.metadata.annotations)
        return Pod(pod.uid, pod.namespace, pod.name, labels, annotations, pod.spec.priority, gang)


def gang_of(pod: pods.Pod, groups: Callable[[Kind[Any]], Mapping[str, Object]]) -> PodGang | None:
    """`groups(kind)` has the PodGroups by key."""
    if (membership := membership_of(pod)) is None:
        return None
    name, form = membership.name, membership.form
    group = groups(form.kind).get(f"{pod.namespace}/{name}") if form.kind else None
    size = form.complete(membership.spec, group, pod).minimum
    return PodGang(name, size) if size else None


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
