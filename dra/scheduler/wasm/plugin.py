"""A guest as a plugin: the ABI's functions behind the framework's hooks."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dra.scheduler.cycle.plugin_calls import REJECTING, HookFailed, misbehaved
from dra.scheduler.framework import (
    ClusterEvent,
    Code,
    CycleState,
    Plugin,
    Pod,
    PostFilterResult,
    Status,
    kinds,
)
from dra.scheduler.framework.status import Rejections, Scores
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.wasm.call import GuestCall
from dra.scheduler.wasm.errors import GuestError
from dra.scheduler.wasm.events import INSTANCE_FREED, OWN_EVENTS, cluster_events
from dra.scheduler.wasm.guest import GuestModule
from dra.scheduler.wasm.host_services import RETRY_SECONDS, HostServices
from dra.scheduler.wasm.pool import InstancePool
from dra.scheduler.wasm.protobuf_cache import ProtobufCache
from dra.scheduler.wasm.sandbox import GuestInstance
from dra.scheduler.wasm.scores import scores_of
from dra.scheduler.wasm.session import (
    GuestSession,
    TrialMove,
    TrialMoves,
    halves,
    log_output,
    require_success,
    status_of,
)
from dra.scheduler.wasm.settings import WasmSettings

log = logging.getLogger(__name__)

# The hooks that are left out unless the guest exports one of these. PreFilter lends the instance
# and Reserve may take it back, so those two always run.
_EXPORTS_OF = {
    "add_pod": {"addpod", "removepod"},
    "remove_pod": {"addpod", "removepod"},
    "filter_nodes": {"filter", "prefilter"},
    "post_filter": {"postfilter"},
    "pre_score": {"prescore"},
    "score_nodes": {"score"},
    "permit": {"permit"},
    "pre_bind": {"prebind"},
    "bind": {"bind"},
    "post_bind": {"postbind"},
    "unreserve": {"unreserve"},
}
_AFTER_RESERVE = {"permit", "prebind", "bind", "postbind", "unreserve"}
_OVERRIDE_NOMINATION = 1


def _with_retry(status: Status) -> Status:
    """From Reserve on, a guest may refuse for a reason of its own that no event reports."""
    return replace(status, seconds=RETRY_SECONDS) if status.code in REJECTING else status


class WasmPlugin(Plugin):
    Settings = WasmSettings
    settings: WasmSettings

    def __init__(self, file: Path, name: str) -> None:
        """Raises InputError."""
        self.name = name
        self._file = file
        self._guest = GuestModule(file)
        exports, imports = self._guest.exports, self._guest.imports
        self.unused_hooks = {hook for hook, needed in _EXPORTS_OF.items() if not needed & exports}
        self._reads_pod = "currentPod" in imports
        self._reads_targets = "targetPod" in imports and "add_pod" not in self.unused_hooks
        self._reads_nodes = bool(imports & {"node", "nodeList", "nodeImageStates"})
        # By pod UID.
        self._sessions: dict[str, GuestSession] = {}

    def setup(self) -> None:
        self._snapshot = self.handle.snapshot
        self._host = HostServices(self.name, self.settings.config_bytes, self.handle)
        self.pool = InstancePool(self._create, self.settings.instances, self._wake)
        call = GuestCall(self._host)
        try:
            self.pool.idle.append(instance := self._create())
            if "enqueue" in self._guest.exports:
                instance.run("enqueue", call)
            asked = call.results.get("cluster_events", b"")
            self._events = [*OWN_EVENTS, *cluster_events(asked, self._could_help)]
        except GuestError as error:
            log_output(call)
            raise HookFailed(Status.error(f"{self._file} cannot start: {error}")) from error
        if live := self.handle.connection:
            self._protobufs = ProtobufCache.of(live)
            reads_waiting = "handle.get_waiting_pod" in self._guest.imports
            if self._reads_pod or self._reads_targets or reads_waiting:
                self._protobufs.want_pods(placed_too=self._reads_targets)
            if self._reads_nodes:
                self._protobufs.want_nodes()
            live.informer(kinds.POD).subscribe(self._pod_changed)

    def events(self) -> Iterable[ClusterEvent]:
        return self._events

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        data = self._protobufs.pod(pod, pod) if self._reads_pod else b""
        if data is None or (self._reads_nodes and not self._protobufs.nodes_are_current(pod)):
            return self._awaiting_protobuf()
        with self._failing_in("pre_filter"):
            instance = self.pool.lend(pod)
            if instance is None:
                reason = f"waiting for a free instance of plugin {self.name}"
                return Status(Code.PENDING, reason, RETRY_SECONDS, brief=True)
            exports, seconds = self._guest.exports, self.settings.attempt_seconds
            session = GuestSession(instance, exports, self._host, data, seconds)
            self._sessions[pod.uid] = session
            call = session.run("prefilter")
            status = status_of(call, call.value)
        if names := call.text("node_names"):
            session.node_names = names.split("\0")
        if status.code is Code.UNSCHEDULABLE and not {"filter", "removepod"} <= exports:
            # No trial could tell whether evictions would change its mind.
            return replace(status, code=Code.UNRESOLVABLE)
        return status

    def add_pod(self, state: CycleState, pod: Pod, added: Pod) -> None:
        self._move("add_pod", "addpod", state, pod, added)

    def remove_pod(self, state: CycleState, pod: Pod, removed: Pod) -> None:
        self._move("remove_pod", "removepod", state, pod, removed)

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        index = self._snapshot.index
        refused: dict[Status, int] = {}
        with self._session("filter", state, pod) as session:
            if session.node_names is not None:
                others = nodes & ~index.mask(session.node_names)
                refused[Status.unresolvable(f"node(s) were ruled out by {self.name}")] = others
                nodes ^= others
            for name in index.names(nodes if "filter" in session.exports else 0):
                status = session.ask("filter", node_name=name)
                if status.code is not Code.SUCCESS:
                    refused[status] = refused.get(status, 0) | index.bit(name)
        return [(mask, status) for status, mask in refused.items()]

    def post_filter(
        self, state: CycleState, pod: Pod, rejections: Rejections
    ) -> PostFilterResult | None:
        # Another plugin may have rejected the pod first, and only `prefilter` resets a guest.
        if pod.uid not in self._sessions:
            status = self.pre_filter(state, pod)
            if status and status.code is Code.PENDING:
                raise HookFailed(status.by(self.name))
        codes = {
            name: 2 if status.code is Code.UNSCHEDULABLE else 3
            for nodes, status in rejections
            for name in self._snapshot.index.names(nodes)
        }
        with self._session("post_filter", state, pod) as session:
            call = session.run("postfilter", codes=codes)
            mode, number = halves(call)
            status = status_of(call, number)
            if status.code in REJECTING:
                return PostFilterResult(status)
            require_success(status)
            # Guests of the Go SDK answer Success even if they have no PostFilter. Unless one
            # nominates a node, it has made no room, and preemption must still get its turn.
            node = call.text("nominated_node_name")
            if not (node and mode == _OVERRIDE_NOMINATION):
                return None
            if node not in self._snapshot.nodes:
                raise GuestError("it nominated a node that does not exist")
        return PostFilterResult(status, node)

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        with self._session("pre_score", state, pod) as session:
            return session.ask("prescore", feasible=list(self._snapshot.index.names(nodes)))

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        index = self._snapshot.index
        alike: dict[int, int] = {}
        with self._session("score", state, pod) as session:
            for name, score in scores_of(session, list(index.names(nodes))).items():
                alike[score] = alike.get(score, 0) | index.bit(name)
        return [(mask, score) for score, mask in alike.items()]

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        with self._session("reserve", state, pod) as session:
            status = session.ask("reserve", node_name=node_name)
        if not session.exports & _AFTER_RESERVE:
            self.attempt_ended(pod)  # A slow binding need not keep others from the instance.
        return _with_retry(status)

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        with self._session("permit", state, pod) as session:
            call = session.run("permit", node_name=node_name)
            number, milliseconds = halves(call)
            status = _with_retry(status_of(call, number))
        return Status.wait(milliseconds / 1000) if status.code is Code.WAIT else status

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return self._commit("prebind", pod, node_name)

    async def bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        # A guest has no way to bind, whatever it says, so Success too passes the pod on.
        status = self._commit("bind", pod, node_name)
        return Status.skip() if status.code is Code.SUCCESS else status

    async def post_bind(self, state: CycleState, pod: Pod, node_name: str) -> None:
        self._notify("postbind", pod, node_name)

    async def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        self._notify("unreserve", pod, node_name)

    def attempt_ended(self, pod: Pod) -> None:
        self._sessions.pop(pod.uid, None)
        self.pool.release(pod)

    def _create(self) -> GuestInstance:
        call = GuestCall(self._host)
        try:
            return GuestInstance(self._guest.module, self.settings, call)
        except GuestError:
            log_output(call)
            raise

    @contextmanager
    def _failing_in(self, hook: str) -> Iterator[None]:
        try:
            yield
        except GuestError as error:
            raise HookFailed(misbehaved(self, hook, str(error))) from None

    @contextmanager
    def _session(self, hook: str, state: CycleState, pod: Pod) -> Iterator[GuestSession]:
        session = self._sessions[pod.uid]
        moves = state.get(TrialMoves) or state.put(TrialMoves())
        with self._failing_in(hook):
            session.show(moves.of.setdefault(self.name, {}))
            yield session

    def _move(self, hook: str, export: str, state: CycleState, pod: Pod, other: Pod) -> None:
        data = self._protobufs.pod(other, pod) if self._reads_targets else b""
        if data is None:
            raise HookFailed(self._awaiting_protobuf())
        with self._session(hook, state, pod) as session:
            session.move(other.uid, TrialMove(export, data, other.spec.node_name))

    def _commit(self, export: str, pod: Pod, node_name: str) -> Status:
        try:
            return _with_retry(self._sessions[pod.uid].ask(export, node_name=node_name))
        except GuestError as error:
            return Status.error(str(error))

    def _notify(self, export: str, pod: Pod, node_name: str) -> None:
        session = self._sessions[pod.uid]
        try:
            if not session.instance.broken:  # What it had reserved goes with its memory.
                session.run(export, node_name=node_name)
        except GuestError as error:
            log.warning("Pod %s: %s", pod.key, misbehaved(self, export, str(error)).reason)

    def _awaiting_protobuf(self) -> Status:
        reason = f"waiting for the API server to send what plugin {self.name} reads"
        return Status(Code.PENDING, reason, plugin=self.name, brief=True)

    def _could_help(self, pod: Pod, old: object, new: object) -> bool:
        return pod.uid not in self.pool.waiting

    def _wake(self, pod: Pod) -> None:
        self.handle.live.notify(Change(INSTANCE_FREED, None, [pod.key]))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not old.spec.node_name and (new is None or new.deleting or new.spec.node_name):
            self.pool.withdraw(old)
