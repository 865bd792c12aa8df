"""One pod's use of an instance, for one attempt.

A trial clones the cycle's state, but a guest's is in its memory and has no copy. So each state
remembers which pods its trial has moved, and before a call the guest is told of whatever moves,
or their opposites, make its picture that state's.
"""

import logging
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dra.api.text import printable
from dra.scheduler.framework import Code, Status
from dra.scheduler.wasm.call import GuestCall
from dra.scheduler.wasm.errors import GuestError
from dra.scheduler.wasm.host_services import HostServices
from dra.scheduler.wasm.sandbox import GuestInstance

log = logging.getLogger(__name__)

# In the ABI's order.
CODES = (Code.SUCCESS, Code.ERROR, Code.UNSCHEDULABLE, Code.UNRESOLVABLE, Code.WAIT, Code.SKIP)
_LONGEST_REASON = 512
# They undo or conclude, so they run even when the attempt's time is spent.
_LAST_CALLS = ("unreserve", "postbind")


class TrialMove(NamedTuple):
    """A pod that a trial has added to a node or removed from it."""

    export: str
    pod: bytes
    node_name: str

    @property
    def opposite(self) -> "TrialMove":
        return self._replace(export="addpod" if self.export == "removepod" else "removepod")


# By pod UID and node name.
MovesByPod = dict[tuple[str, str], TrialMove]


@dataclass
class TrialMoves:
    """In the cycle's state, for all guests. By plugin name."""

    of: dict[str, MovesByPod] = field(default_factory=dict)

    def clone(self) -> "TrialMoves":
        return TrialMoves({name: dict(moves) for name, moves in self.of.items()})


@dataclass
class GuestSession:
    """The calls that one attempt makes to its instance."""

    instance: GuestInstance
    exports: set[str]
    host: HostServices
    pod: bytes
    allowed_seconds: float
    spent_seconds: float = 0.0
    listed_nodes: bool = False
    # Those to which `prefilter` has narrowed the choice, if it has.
    node_names: list[str] | None = None
    # What the guest has been told.
    moves: MovesByPod = field(default_factory=dict)

    def run(self, export: str, **inputs: Any) -> GuestCall:
        """A function that the guest does not export succeeds. Raises GuestError."""
        call = GuestCall(self.host, self.pod, **inputs)
        if export not in self.exports:
            return call
        if self.instance.broken:
            raise GuestError("its instance has trapped earlier in this attempt")
        if self.spent_seconds > self.allowed_seconds and export not in _LAST_CALLS:
            raise GuestError(f"its calls took over {self.allowed_seconds:g} s in one attempt")
        began = time.monotonic()
        try:
            self.instance.run(export, call)
        except GuestError:
            log_output(call)
            raise
        finally:
            self.spent_seconds += time.monotonic() - began
        self.listed_nodes |= call.listed_nodes
        return call

    def ask(self, export: str, **inputs: Any) -> Status:
        call = self.run(export, **inputs)
        return status_of(call, call.value)

    def show(self, moves: MovesByPod) -> None:
        """Make the guest's picture that of the state which has these moves."""
        if moves is not self.moves:
            for key, move in reversed(self.moves.items()):
                if moves.get(key) != move:
                    self._tell(move.opposite)
            for key, move in moves.items():
                if self.moves.get(key) != move:
                    self._tell(move)
            self.moves = moves

    def move(self, uid: str, move: TrialMove) -> None:
        """Within the state that was last shown."""
        self._tell(move)
        if self.moves.pop((uid, move.node_name), None) is None:
            self.moves[uid, move.node_name] = move

    def _tell(self, move: TrialMove) -> None:
        require_success(self.ask(move.export, target_pod=move.pod, node_name=move.node_name))


def halves(call: GuestCall) -> tuple[int, int]:
    """Of an i64: the high one signed, the low one not."""
    return divmod(call.value, 2**32)


def status_of(call: GuestCall, number: int) -> Status:
    """Raises GuestError for an error status."""
    if not number:
        return Status.success()
    reason = printable(call.text("status_reason")[:_LONGEST_REASON], _LONGEST_REASON)
    if number not in range(len(CODES)):
        raise GuestError(f"it returned the unknown status {number}")
    if CODES[number] is Code.ERROR:
        raise GuestError(reason or "it returned an error status")
    return Status(CODES[number], reason or f"refused by {call.host.name}")


def require_success(status: Status) -> None:
    if status.code is not Code.SUCCESS:
        raise GuestError(f"it may not return {status.code.value} here ({status.reason})")


def log_output(call: GuestCall) -> None:
    """In the log only: a pod's owner need not see a guest's insides."""
    if output := call.output.decode(errors="replace").strip():
        log.warning("Plugin %s printed: %s", call.host.name, printable(output))
