"""The functions that a guest may import. Every parameter and result is an i32.

A getter returns the full length of its value, and writes the value only if it fits the buffer.
"""

import json
import struct
from collections.abc import Callable
from functools import partial

from wasmtime import Caller, Memory

from dra.scheduler.wasm.call import GuestCall
from dra.scheduler.wasm.errors import GuestError

API, SCHEDULER, KLOG = "k8s.io/api", "k8s.io/scheduler", "k8s.io/klog"
WASI = "wasi_snapshot_preview1"

_MOST_MESSAGES = 100
_MOST_OUTPUT = 1024
_MOST_VECTORS = 1024
_LARGEST_READ = 16 * 2**20
_BAD_DESCRIPTOR, _NOT_SUPPORTED = 8, 58


class HostCallContext:
    """A host function's view of the call, and of the guest's memory."""

    __slots__ = ("_caller", "_memory", "call")

    def __init__(self, call: GuestCall, caller: Caller, memory: Memory) -> None:
        self.call = call
        self._caller = caller
        self._memory = memory

    def read(self, pointer: int, length: int) -> bytes:
        span = self._span(pointer, length)
        if length > _LARGEST_READ:
            raise GuestError(f"it passed {length} bytes at once, and the limit is {_LARGEST_READ}")
        return bytes(span)

    def text(self, pointer: int, length: int) -> str:
        return self.read(pointer, length).decode(errors="replace")

    def write(self, pointer: int, value: bytes) -> None:
        self._span(pointer, len(value))[:] = value

    def write_if_it_fits(self, value: bytes, buffer: int, limit: int) -> int:
        if 0 < len(value) <= limit:
            self.write(buffer, value)
        return len(value)

    def may_report(self) -> bool:
        self.call.messages += 1
        return self.call.messages <= _MOST_MESSAGES

    def _span(self, pointer: int, length: int) -> memoryview:
        if not length:
            return memoryview(bytearray())
        size = self._memory.data_len(self._caller)
        if pointer + length > size:
            raise GuestError(f"bad pointer: {length} bytes at {pointer} lie outside its memory")
        whole = self._memory.get_buffer_ptr(self._caller, size)
        return memoryview(whole).cast("B")[pointer : pointer + length]


def _getter(
    value: Callable[[GuestCall], bytes], guest: HostCallContext, buffer: int, limit: int
) -> int:
    return guest.write_if_it_fits(value(guest.call), buffer, limit)


def _setter(result: str, guest: HostCallContext, pointer: int, length: int) -> None:
    guest.call.results[result] = guest.read(pointer, length)


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _node(guest: HostCallContext, name: int, length: int, buffer: int, limit: int) -> int:
    return guest.write_if_it_fits(guest.call.host.node(guest.text(name, length)), buffer, limit)


def _node_list(call: GuestCall) -> bytes:
    call.listed_nodes = True
    return call.host.node_list()


def _image_states(guest: HostCallContext, name: int, length: int, buffer: int, limit: int) -> int:
    states = guest.call.host.image_states(guest.text(name, length))
    return guest.write_if_it_fits(_json(states), buffer, limit)


def _record_event(guest: HostCallContext, pointer: int, length: int) -> None:
    if guest.may_report():
        guest.call.host.record_event(guest.read(pointer, length))


def _reject_waiting_pod(
    guest: HostCallContext, uid: int, length: int, buffer: int, limit: int
) -> None:
    rejected = guest.call.host.reject_waiting_pod(guest.text(uid, length))
    guest.write_if_it_fits(struct.pack("<Q", rejected), buffer, limit)


def _get_waiting_pod(
    guest: HostCallContext, uid: int, length: int, buffer: int, limit: int
) -> None:
    pod = guest.call.host.waiting_pod(guest.text(uid, length))
    guest.write_if_it_fits(pod or bytes(8), buffer, limit)


def _log(
    guest: HostCallContext,
    severity: int,
    message: int,
    length: int,
    pairs: int = 0,
    pairs_length: int = 0,
) -> None:
    if guest.may_report():
        items = guest.text(pairs, pairs_length).split("\0")
        details = (f"{key}={value}" for key, value in zip(items[::2], items[1::2], strict=False))
        line = " ".join((guest.text(message, length).rstrip("\n"), *details))
        guest.call.host.log(severity, line)


def _fd_write(
    guest: HostCallContext, descriptor: int, vectors: int, count: int, written: int
) -> int:
    """A guest's runtime prints why it panics, so the end of the output goes into the log."""
    if descriptor not in (1, 2):
        return _BAD_DESCRIPTOR
    total = 0
    table = guest.read(vectors, 8 * min(count, _MOST_VECTORS))
    for pointer, length in struct.iter_unpack("<II", table):
        kept = min(length, _MOST_OUTPUT)
        output = guest.call.output + guest.read(pointer + length - kept, kept)
        guest.call.output = output[-_MOST_OUTPUT:]
        total += length
    guest.write(written, struct.pack("<I", total % 2**32))
    return 0


_GETTERS: dict[tuple[str, str], Callable[[GuestCall], bytes]] = {
    (API, "nodeList"): _node_list,
    (SCHEDULER, "get_config"): lambda call: call.host.config,
    (SCHEDULER, "currentPod"): lambda call: call.pod,
    (SCHEDULER, "targetPod"): lambda call: call.target_pod,
    (SCHEDULER, "currentNodeName"): lambda call: call.node_name.encode(),
    (SCHEDULER, "filteredNodeList"): lambda call: _json(call.feasible),
    (SCHEDULER, "nodeToStatusMap"): lambda call: _json(call.codes),
    (SCHEDULER, "nodeScoreList"): lambda call: _json(call.scores),
}
_RESULTS = (
    *("status_reason", "node_names", "nominated_node_name"),
    *("normalized_score_list", "cluster_events"),
)

# (module, name) -> (the function, how many parameters it has, how many results).
HOST_FUNCTIONS: dict[tuple[str, str], tuple[Callable[..., int | None], int, int]] = {
    **{name: (partial(_getter, value), 2, 1) for name, value in _GETTERS.items()},
    **{(SCHEDULER, f"result.{name}"): (partial(_setter, name), 2, 0) for name in _RESULTS},
    (API, "node"): (_node, 4, 1),
    (SCHEDULER, "nodeImageStates"): (_image_states, 4, 1),
    (SCHEDULER, "handle.eventrecorder.eventf"): (_record_event, 2, 0),
    (SCHEDULER, "handle.reject_waiting_pod"): (_reject_waiting_pod, 4, 0),
    (SCHEDULER, "handle.get_waiting_pod"): (_get_waiting_pod, 4, 0),
    (KLOG, "log"): (_log, 3, 0),
    (KLOG, "logs"): (_log, 5, 0),
    (KLOG, "severity"): (lambda guest: guest.call.host.log_severity(), 0, 1),
    (WASI, "fd_write"): (_fd_write, 4, 1),
    # It would sleep in the host, where the time limit cannot end it.
    (WASI, "poll_oneoff"): (lambda guest, *_: _NOT_SUPPORTED, 4, 1),
}
