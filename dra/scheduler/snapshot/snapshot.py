"""The cluster as a scheduling cycle sees it: what is stored, plus what we have assumed.

A cycle never awaits, so it can read this live structure without copying it. Fed from watches it
serves the scheduler; fed from files or lists it serves the commands.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from dra.api import kinds
from dra.api.base import Object, ObjectMeta
from dra.api.cluster import Node
from dra.api.kinds import Kind, kind_of
from dra.api.pods import Pod
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_index import NodeIndex
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.claims import ClaimLedger
from dra.scheduler.snapshot.nodes import NodeGroups, NodeInfo, PodInfo
from dra.scheduler.snapshot.requests import amounts, pod_requests

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)


def on_node(pod: Pod, node_name: str) -> Pod:
    if pod.spec.node_name == node_name:
        return pod
    return pod.replace(spec=pod.spec.replace(node_name=node_name))


class Snapshot:
    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self.index = NodeIndex()
        self.nodes: dict[str, NodeInfo] = {}
        # By UID: every pod that has not finished, placed or not.
        self.pods: dict[str, PodInfo] = {}
        # By UID, oldest nomination first. A pod stays here until it is seen bound.
        self.nominees: dict[str, PodInfo] = {}
        self.devices = Inventory(self.index)
        self.claims = ClaimLedger(self.devices, self._is_staying, self._emit)
        # Claim key -> the keys of the pods that name it.
        self.claim_users: dict[str, set[str]] = {}

        self._objects: dict[Kind[Any], dict[str, Any]] = defaultdict(dict)
        self._objects[kinds.CLAIM] = self.claims.current
        # Pods can be bound to a node before it exists, and after.
        self._absent_nodes: dict[str, NodeInfo] = {}
        self._listeners: list[Callable[[Change], None]] = []
        self._placement_watchers: list[Callable[[PodInfo, int], None]] = []
        self._node_watchers: list[Callable[[str], None]] = []
        self._occupancy_watchers: list[Callable[[str], None]] = []
        for obj in objects:
            self.put(obj)

    def objects(self, kind: Kind[T]) -> Mapping[str, T]:
        """By "namespace/name", or by name. Empty for a kind that no plugin watches."""
        return self._objects[kind]

    def group_nodes(self, key: Callable[[NodeInfo], K], *, by_pods: bool = False) -> NodeGroups[K]:
        """Call once, in `setup`. `by_pods` says that the key depends on the node's pods."""
        groups = NodeGroups(self.index, self.nodes, key)
        self.watch_nodes(groups.note_change, by_pods=by_pods)
        return groups

    def watch_nodes(self, watcher: Callable[[str], None], *, by_pods: bool = False) -> None:
        """For an index of nodes: `watcher(name)` is told of each that changes, comes or goes."""
        self._node_watchers.append(watcher)
        if by_pods:
            self._occupancy_watchers.append(watcher)

    def watch_placements(self, watcher: Callable[[PodInfo, int], None]) -> None:
        """For an index of placed pods: `watcher(info, +1 or -1)` is also told during trials."""
        self._placement_watchers.append(watcher)
        for info in self.pods.values():
            if info.pod.spec.node_name:
                watcher(info, +1)

    def listen(self, listener: Callable[[Change], None]) -> None:
        """`listener` hears of every change that can matter to a pending pod, after it is made."""
        self._listeners.append(listener)

    def put(self, obj: Object) -> None:
        self.store(kind_of(obj), obj.key, obj)

    def store(self, kind: Kind[Any], key: str, obj: Any, cause: str = "") -> None:
        """The stored state of an object; None if it is gone. `cause` is for assumed volumes."""
        if kind is kinds.CLAIM:
            self.claims.store(key, obj)
            return
        old = self._objects[kind].pop(key, None)
        if obj is not None:
            self._objects[kind][key] = obj
        if old is None and obj is None:
            return
        if kind is kinds.POD:
            self._store_pod(old, obj)
        elif kind is kinds.NODE:
            self._store_node(key, old, obj)
        else:
            self._store_in_inventory(kind, key, obj)
            self._emit(Change(kind, old, obj, cause))

    def assume(self, pod: Pod, node_name: str) -> None:
        info = self.pods[pod.uid]
        info.assumed = True
        self._set_pod(info, on_node(info.pod, node_name), cause=pod.uid)

    def forget(self, pod: Pod) -> None:
        if (info := self.pods.get(pod.uid)) and info.assumed:
            info.assumed = info.evicted = False
            self._set_pod(info, on_node(info.pod, ""), cause=pod.uid)

    def nominate(self, info: PodInfo, node_name: str, cause: str = "") -> None:
        """An empty name ends the nomination, which frees what was held for it."""
        former, info.nominated_node = info.nominated_node, node_name
        if former == node_name:
            return
        self.nominees.pop(info.pod.uid, None)
        if node_name:
            self.nominees[info.pod.uid] = info
        if former:
            status = info.pod.status.replace(nominated_node_name=former)
            held = on_node(info.pod, former).replace(status=status)
            self._emit(Change(kinds.POD, held, None, cause or info.pod.uid))

    def mark_evicted(self, pod: Pod, evicted: bool = True) -> None:
        if (info := self.pods.get(pod.uid)) and info.pod.spec.node_name:
            self.count_on_node(info, -1)
            info.evicted = evicted
            self.count_on_node(info, +1)
            self.claims.reconsider(pod.uid)
            if not evicted:  # Nominees may be counting on its place.
                self._emit(Change(kinds.POD, info.pod, info.pod))

    def count_on_node(self, info: PodInfo, sign: int) -> None:
        """Add a pod to its node or take it off, telling no listener. Trials use this."""
        name = info.pod.spec.node_name
        node = self.nodes.get(name) or self._absent_nodes.get(name)
        if node is None:
            node = self._absent_nodes[name] = NodeInfo(Node(metadata=ObjectMeta(name=name)))
        if sign > 0:
            node.pods[info.pod.uid] = info
        else:
            del node.pods[info.pod.uid]
        for resource, amount in info.requests.items():
            node.requested[resource] = node.requested.get(resource, 0) + sign * amount
            if not node.requested[resource]:
                del node.requested[resource]
        if not node.pods:
            self._absent_nodes.pop(name, None)
        for note_change in self._occupancy_watchers:
            note_change(name)
        for watcher in self._placement_watchers:
            watcher(info, sign)

    def _store_pod(self, old: Pod | None, new: Pod | None) -> None:
        new = None if new is None or new.finished else new
        if old and (new is None or new.uid != old.uid) and old.uid in self.pods:
            gone = self.pods.pop(old.uid)
            self.nominate(gone, "")
            self._set_pod(gone, None)
        if new is None:
            return
        info = self.pods.get(new.uid)
        if info is None:
            old = None
            info = self.pods[new.uid] = PodInfo(on_node(new, ""), {})
        info.assumed &= not new.spec.node_name
        self._set_pod(info, on_node(new, info.pod.spec.node_name) if info.assumed else new)
        nominated = new.status.nominated_node_name
        if new.spec.node_name or new.deleting:
            self.nominate(info, "")
        elif not info.nomination_is_ours and nominated != (old and old.status.nominated_node_name):
            self.nominate(info, nominated)
            if nominated:  # Its hold may take what other nominees are counting on.
                held = on_node(new, nominated)
                self._emit(Change(kinds.POD, held, held, new.uid))

    def _set_pod(self, info: PodInfo, new: Pod | None, cause: str = "") -> None:
        old, old_requests = info.pod, info.requests
        self._index_claim_users(old, new)
        if old.spec.node_name:
            self.count_on_node(info, -1)
        if new:
            info.pod = new
            info.requests = old_requests if cause else pod_requests(new)
            if new.spec.node_name:
                self.count_on_node(info, +1)
        self.claims.reconsider(old.uid)

        before = old if old.spec.node_name else None
        after = new if new and new.spec.node_name else None
        if before and after and before.spec.node_name != after.spec.node_name:
            self._emit(Change(kinds.POD, before, None, cause))
            before = None
        if before and after:
            same = (before.labels, before.deleting) == (after.labels, after.deleting)
            if same and old_requests == info.requests:
                return
        if before or after:
            self._emit(Change(kinds.POD, before, after, cause))

    def _index_claim_users(self, old: Pod, new: Pod | None) -> None:
        for key in old.claim_keys():
            if users := self.claim_users.get(key):
                users.discard(old.key)
                if not users:
                    del self.claim_users[key]
        for key in new.claim_keys() if new else ():
            self.claim_users.setdefault(key, set()).add(old.key)

    def _store_node(self, name: str, old: Node | None, new: Node | None) -> None:
        if new is None:
            self.index.remove(name)
            if (info := self.nodes.pop(name)).pods:
                self._absent_nodes[name] = info
        else:
            info = self.nodes.get(name) or self._absent_nodes.pop(name, None) or NodeInfo(new)
            self.nodes[name], info.node = info, new
            if old and _placement_facts(old) == _placement_facts(new):
                return
            info.allocatable = amounts(new.status.allocatable or new.status.capacity)
            self.index.set(name, new.labels)
        for note_change in self._node_watchers:
            note_change(name)
        self._emit(Change(kinds.NODE, old, new))

    def _store_in_inventory(self, kind: Kind[Any], name: str, obj: Any) -> None:
        devices = self.devices
        handlers: dict[Kind[Any], tuple[Callable[[Any], object], Callable[[str], object]]] = {
            kinds.SLICE: (devices.set_slice, devices.remove_slice),
            kinds.TAINT_RULE: (devices.set_taint_rule, devices.remove_taint_rule),
            kinds.DEVICE_CLASS: (devices.set_class, devices.remove_class),
        }
        if kind in handlers:
            add, remove = handlers[kind]
            remove(name) if obj is None else add(obj)

    def _is_staying(self, pod_uid: str) -> bool:
        info = self.pods.get(pod_uid)
        return info is not None and not info.leaving

    def _emit(self, change: Change) -> None:
        for listener in self._listeners:
            listener(change)


def _placement_facts(node: Node) -> object:
    """Everything but what a heartbeat changes."""
    status = node.status
    return node.labels, node.metadata.annotations, node.spec, status.allocatable, status.capacity
