"""What wakes a pod that a guest has rejected, or that waits for the guest's sake."""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dra.api import kinds
from dra.api.base import Object
from dra.api.cluster import Node
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.scheduler.framework import Action, ClusterEvent
from dra.scheduler.wasm.errors import GuestError

# Kinds of change that no informer reports. The first two carry the keys of the pods to wake.
PROTOBUF_ARRIVED = Kind("Protobuf", "", Object)
INSTANCE_FREED = Kind("WasmInstance", "", Object)
# The snapshot passes over a node's conditions, which a guest may read.
NODE_CONDITION = Kind("NodeCondition", "", Node)

OWN_EVENTS = tuple(
    ClusterEvent(kind, Action.ADD, affects=lambda old, keys: keys)
    for kind in (PROTOBUF_ARRIVED, INSTANCE_FREED)
)

# In the ABI's order. The number after the last means all of them.
_KINDS: tuple[Kind[Any], ...] = (
    *(kinds.POD, kinds.NODE, kinds.VOLUME, kinds.VOLUME_CLAIM, kinds.CONTEXT, kinds.CLAIM),
    *(kinds.STORAGE_CLASS, kinds.CSI_NODE, kinds.CSI_DRIVER, kinds.CSI_CAPACITY),
)
_ADD, _DELETE, _ALLOCATABLE, _LABEL, _TAINT, _CONDITION = (1 << bit for bit in range(6))
_UPDATE = _ALLOCATABLE | _LABEL | _TAINT | _CONDITION
_DEFAULT_KINDS = (*_KINDS[:4], kinds.STORAGE_CLASS, kinds.CSI_NODE)
_NODE_PARTS: dict[int, Callable[[Node], object]] = {
    _ALLOCATABLE: lambda node: node.status.allocatable,
    _LABEL: lambda node: node.labels,
    _TAINT: lambda node: (node.spec.taints, node.spec.unschedulable),
}

Hint = Callable[[Pod, Any, Any], bool]


def cluster_events(encoded: bytes, hint: Hint) -> Iterator[ClusterEvent]:
    """Those that `enqueue` has asked for, or else the ABI's defaults. Raises GuestError."""
    for kind, bits in _decode(encoded).items():
        flags = {Action.ADD: _ADD, Action.DELETE: _DELETE, Action.UPDATE: _UPDATE}
        for action in (action for action, flag in flags.items() if bits & flag):
            in_part = kind is kinds.NODE and action is Action.UPDATE and ~bits & _UPDATE
            yield ClusterEvent(kind, action, hint, partial(_if_changed, bits) if in_part else None)
        if kind is kinds.NODE and bits & _CONDITION:
            yield ClusterEvent(NODE_CONDITION, Action.UPDATE, hint)


def _decode(encoded: bytes) -> dict[Kind[Any], int]:
    if not encoded:
        return dict.fromkeys(_DEFAULT_KINDS, _ADD | _DELETE | _UPDATE)
    if len(encoded) % 8:
        raise GuestError("its cluster events are not pairs of 32-bit numbers")
    wanted: dict[Kind[Any], int] = {}
    for number, bits in struct.iter_unpack("<II", encoded):
        if number > len(_KINDS):
            raise GuestError(
                f"it asks for events of resource {number}, which the ABI does not have"
            )
        for kind in _KINDS[number : number + 1] or _KINDS:
            wanted[kind] = wanted.get(kind, 0) | bits
    return wanted


def _if_changed(bits: int, old: Node, new: Node) -> tuple[()] | None:
    changed = any(bits & bit and part(old) != part(new) for bit, part in _NODE_PARTS.items())
    return None if changed else ()
