"""The cluster as a scheduling cycle sees it: what is stored, plus what we have assumed.

A cycle never awaits, so it can read this live structure without copying it. Fed from watches it
serves the scheduler; fed from files or lists it serves the commands.

`transaction` is the one way to ask "what if". Any change may be made inside one, and all are undone
when it ends. Indexes (`watch_*`) follow both ways. Listeners hear nothing of it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from dra.api import kinds
from dra.api.base import Object, ObjectMeta
from dra.api.cluster import Node
from dra.api.gang_forms import membership_of
from dra.api.kinds import Kind, kind_of
from dra.api.nomination import stored_nomination
from dra.api.pods import Pod
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_index import NodeIndex
from dra.scheduler.snapshot.changes import NOMINATION, Change
from dra.scheduler.snapshot.claims import ClaimLedger
from dra.scheduler.snapshot.extended_resources import ExtendedResources, NodeSupport
from dra.scheduler.snapshot.gangs import Gangs
from dra.scheduler.snapshot.journal import Journal
from dra.scheduler.snapshot.multimap import file_under
from dra.scheduler.snapshot.node_resources import with_allocated_devices, with_statuses
from dra.scheduler.snapshot.nodes import NodeGroups, NodeInfo, PodInfo
from dra.scheduler.snapshot.placement import (
    Backfill,
    ClaimReservation,
    Nomination,
    PodPlacement,
    on_node,
)
from dra.scheduler.snapshot.quotas import QuotaLedger
from dra.scheduler.snapshot.requests import amounts, pod_requests
from dra.scheduler.snapshot.volumes import AssumedVolumes

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)


class RemovedPod(NamedTuple):
    """What `Snapshot.put_back` needs."""

    info: PodInfo
    placement: PodPlacement


class Snapshot:
    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self.index = NodeIndex()
        self.nodes: dict[str, NodeInfo] = {}
        # By UID: every pod that has not finished, placed or not.
        self.pods: dict[str, PodInfo] = {}
        # By UID, oldest nomination first. A pod stays here until it is seen bound.
        self.nominees: dict[str, PodInfo] = {}
        self.devices = Inventory(self.index)
        self._journal = Journal()
        self.claims = ClaimLedger(self._journal, self.devices, self._is_staying, self._emit)
        self.gangs = Gangs(self.objects, self._has_our_devices, self._emit)
        # Claim key -> the keys of the pods that name it.
        self.claim_users: dict[str, set[str]] = {}

        self._objects: dict[Kind[Any], dict[str, Any]] = defaultdict(dict)
        self._objects[kinds.CLAIM] = self.claims.current
        self._volumes = AssumedVolumes(self._journal, self._objects, self._set_object)
        # Pods can be bound to a node before it exists, and after.
        self._absent_nodes: dict[str, NodeInfo] = {}
        self._listeners: list[Callable[[Change], None]] = []
        self._object_watchers: dict[Kind[Any], list[Callable[[Any, Any], None]]] = {}
        self._placement_watchers: list[Callable[[PodInfo, int], None]] = []
        self._pod_watchers: list[Callable[[str], None]] = []
        self._node_watchers: list[Callable[[str], None]] = []
        self._occupancy_watchers: list[Callable[[str], None]] = []
        support = self.group_nodes(lambda info: NodeSupport.of(info.node))
        classes = self._objects[kinds.DEVICE_CLASS]
        self.extended_resources = ExtendedResources(classes, self.index, support)
        self.watch_objects(kinds.DEVICE_CLASS, self.extended_resources.note_class)
        self.quotas = QuotaLedger(self)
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

    def watch_pods(self, watcher: Callable[[str], None]) -> None:
        """For an index of all pods: `watcher(uid)` is told of each that changes, comes or goes."""
        self._pod_watchers.append(watcher)

    def watch_placements(self, watcher: Callable[[PodInfo, int], None]) -> None:
        """For an index of placed pods: `watcher(info, +1 or -1)` as each comes or goes."""
        self._placement_watchers.append(watcher)
        for info in self.pods.values():
            if info.pod.spec.node_name:
                watcher(info, +1)

    def watch_objects(self, kind: Kind[T], watcher: Callable[[T | None, T | None], None]) -> None:
        """For an index of any kind but pods and nodes: `watcher(old, new)`."""
        self._object_watchers.setdefault(kind, []).append(watcher)

    def listen(self, listener: Callable[[Change], None]) -> None:
        """`listener` hears of every lasting change that can matter to a pending pod, after it."""
        self._listeners.append(listener)

    def transaction(self) -> AbstractContextManager[None]:
        """Whatever is changed inside the block is undone after it. Blocks nest, and never await."""
        return self._journal.transaction()

    def put(self, obj: Object) -> None:
        self.store(kind_of(obj), obj.key, obj)

    def store(self, kind: Kind[Any], key: str, obj: Any) -> None:
        """The stored state of an object; None if it is gone."""
        if kind is kinds.CLAIM:
            self.claims.store(key, obj)
        elif kind is kinds.POD:
            self._store_pod(self._replace_object(kind, key, obj), obj)
        else:
            self._volumes.note_news(kind, key)
            self._set_object(kind, key, obj)

    def assume(self, placement: PodPlacement) -> None:
        """Count a pod on its node, with its devices and volumes, before any of that is stored."""
        pod = placement.pod
        info = self.pods[pod.uid]
        if info.assumed or not info.pod.spec.node_name:
            self._save_pod(pod.uid)
            info.assumed = True
            self._set_pod(info, on_node(info.pod, placement.node), cause=pod.uid)
        self._assume_resources(placement)
        if info.assumed and (
            info.pod.status.node_resource_claims or self.devices.takes_node_resources
        ):
            claims = self.claims.reserved_for(pod.uid)
            self._set_pod(info, with_allocated_devices(self.devices, info.pod, claims), pod.uid)

    def forget_resources(self, pod: Pod) -> None:
        """Once the writes to the pod's claims and volumes have landed, or never will."""
        self.claims.forget(pod.uid)
        self._volumes.forget(pod.uid)

    def forget_node(self, pod: Pod) -> None:
        """Take an assumed pod off its node. One that is seen bound stays."""
        if (info := self.pods.get(pod.uid)) and info.assumed:
            self._save_pod(pod.uid)
            info.assumed = info.evicted = False
            self._set_pod(info, on_node(info.pod, ""), cause=pod.uid)

    def remove(self, pod: Pod) -> RemovedPod:
        """As it will be once the pod has gone: the claims that only it reserves are released."""
        info, claims = self.pods[pod.uid], self.claims.reserved_for(pod.uid)
        self._drop_pod(pod.uid)
        for claim in claims:
            self.claims.remove_consumer(claim, pod.uid)
        held = tuple(ClaimReservation(claim, claim.status.allocation) for claim in claims)
        volumes = self._volumes.forget(pod.uid)
        return RemovedPod(info, PodPlacement(info.pod, info.pod.spec.node_name, held, volumes))

    def put_back(self, removed: RemovedPod) -> None:
        """Undo one `remove` of this transaction, in any order. The pod gets what it had."""
        self._save_pod(removed.info.pod.uid)
        self._link(removed.info)
        self._assume_resources(removed.placement)

    def nominate(self, nomination: Nomination, cause: str = "") -> None:
        """For the executor. From now on, what the pod's status says is at best an echo of this."""
        self._save_pod(nomination.pod.uid)
        info = self.pods[nomination.pod.uid]
        info.nomination_is_ours = True
        self._set_nomination(info, nomination.node, nomination.backfill, cause)

    def mark_evicted(self, pod: Pod, evicted: bool = True) -> None:
        if (info := self.pods.get(pod.uid)) and info.pod.spec.node_name:
            self._save_pod(pod.uid)
            self._count_on_node(info, -1)
            info.evicted = evicted
            self._count_on_node(info, +1)
            self.claims.reconsider(pod.uid)
            if not evicted:  # Nominees may be counting on its place.
                self._emit(Change(kinds.POD, info.pod, info.pod))

    def _assume_resources(self, placement: PodPlacement) -> None:
        for claim, allocation in placement.claims:
            self.claims.assume(claim, placement.pod, allocation)
        for volume in placement.volumes:
            self._volumes.assume(volume, placement.pod.uid)

    def _set_nomination(
        self, info: PodInfo, node_name: str, backfill: Backfill | None = None, cause: str = ""
    ) -> None:
        pod, former, former_terms = info.nomination
        if (former, former_terms) == (node_name, backfill):
            return
        if self._journal.open:
            self._journal.save(NOMINATION, self._restore_nominees, dict(self.nominees))
        info.nominated_node, info.backfill = node_name, backfill
        if former != node_name:
            self.nominees.pop(pod.uid, None)
        if node_name:
            self.nominees[pod.uid] = info
        old = Nomination(pod, former, former_terms) if former else None
        new = info.nomination if node_name else None
        self._emit(Change(NOMINATION, old, new, cause or pod.uid))
        if former:  # A nominee takes room in every filter, so to those it has freed a place.
            self._emit(Change(kinds.POD, on_node(pod, former), None, cause or pod.uid))

    def _restore_nominees(self, nominees: dict[str, PodInfo]) -> None:
        self.nominees.clear()
        self.nominees.update(nominees)

    def _save_pod(self, uid: str) -> None:
        if self._journal.open:
            info = self.pods.get(uid)
            fields = dict(vars(info)) if info else {}
            self._journal.save((PodInfo, uid), self._restore_pod, uid, info, fields)

    def _restore_pod(self, uid: str, info: PodInfo | None, fields: dict[str, Any]) -> None:
        if now := self.pods.get(uid):
            if now is info and vars(now) == fields:
                return
            self._unlink(now)
        if info:
            vars(info).update(fields)
            self._link(info)

    def _link(self, info: PodInfo) -> None:
        self.pods[info.pod.uid] = info
        self._index_pod(info, +1)
        self.claims.reconsider(info.pod.uid)

    def _unlink(self, info: PodInfo) -> None:
        del self.pods[info.pod.uid]
        self._index_pod(info, -1)
        self.claims.reconsider(info.pod.uid)

    def _index_pod(self, info: PodInfo, sign: int) -> None:
        for note_change in self._pod_watchers:
            note_change(info.pod.uid)
        for key in info.pod.claim_keys():
            file_under(self.claim_users, key, info.pod.key, sign)
        if info.membership:
            self.gangs.note(info, info.membership, sign)
        if info.pod.spec.node_name:
            self._count_on_node(info, sign)

    def _count_on_node(self, info: PodInfo, sign: int) -> None:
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

    def _has_our_devices(self, pod: Pod) -> bool:
        return any(map(self.claims.may_release, self.claims.reserved_for(pod.uid)))

    def _store_pod(self, old: Pod | None, new: Pod | None) -> None:
        if finished := new if new and new.finished else old if old and old.finished else None:
            self.gangs.note_finished(finished.key, new)
        new = None if new is None or new.finished else new
        if old and (new is None or new.uid != old.uid) and old.uid in self.pods:
            self._drop_pod(old.uid)
        if new is None:
            return
        self._save_pod(new.uid)
        info = self.pods.get(new.uid)
        if info is None:
            old = None
            info = self.pods[new.uid] = PodInfo(on_node(new, ""), {})
        info.assumed &= not new.spec.node_name
        self._set_pod(info, _placed_like(new, info.pod) if info.assumed else new)
        if new.spec.node_name or new.deleting:
            self._set_nomination(info, "")
        elif not info.nomination_is_ours and _nominated(new) != (old and _nominated(old)):
            self._set_nomination(info, *_nominated(new))

    def _drop_pod(self, uid: str) -> None:
        self._save_pod(uid)
        gang = self.gangs.of(self.pods[uid].pod)
        self._unlink(info := self.pods[uid])
        self._set_nomination(info, "")
        if gang:
            self.gangs.announce(gang)
        if info.pod.spec.node_name:
            self._emit(Change(kinds.POD, info.pod, None))

    def _set_pod(self, info: PodInfo, new: Pod, cause: str = "") -> None:
        old, old_requests, membership = info.pod, info.requests, info.membership
        former_gang = self.gangs.of(old) if membership else None
        self._index_pod(info, -1)
        info.pod = new
        only_moved = cause and not (
            old.status.node_resource_claims or new.status.node_resource_claims
        )
        info.requests = old_requests if only_moved else pod_requests(new)
        if not cause:
            info.membership = None if new.deleting else membership_of(new)
        self._index_pod(info, +1)
        self.claims.reconsider(old.uid)
        if info.membership != membership:
            for gang in filter(None, dict.fromkeys((former_gang, self.gangs.of(new)))):
                self.gangs.announce(gang)

        before = old if old.spec.node_name else None
        after = new if new.spec.node_name else None
        if before and after and before.spec.node_name != after.spec.node_name:
            self._emit(Change(kinds.POD, before, None, cause))
            before = None
        if before and after:
            same = (before.labels, before.deleting) == (after.labels, after.deleting)
            if same and old_requests == info.requests:
                return
        if before or after:
            self._emit(Change(kinds.POD, before, after, cause))

    def _replace_object(self, kind: Kind[Any], key: str, obj: Any) -> Any:
        """Returns the one before."""
        old = self._objects[kind].pop(key, None)
        if obj is not None:
            self._objects[kind][key] = obj
        # A pod's effects on the rest are restored with its PodInfo.
        restore = self._replace_object if kind is kinds.POD else self._set_object
        self._journal.save((kind, key), restore, kind, key, old)
        return old

    def _set_object(self, kind: Kind[Any], key: str, obj: Any, cause: str = "") -> None:
        old = self._replace_object(kind, key, obj)
        if old is None and obj is None:
            return
        if kind is kinds.NODE:
            self._store_node(key, old, obj)
        else:
            self._store_in_inventory(kind, key, obj)
            self.gangs.note_group(kind, old, obj)
            self._emit(Change(kind, old, obj, cause))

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
            self.index.declare(name, new.status.declared_features)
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
        for watcher in self._object_watchers.get(change.kind, ()):
            watcher(change.old, change.new)
        for listener in () if self._journal.open else self._listeners:
            listener(change)


def _nominated(pod: Pod) -> tuple[str, Backfill | None]:
    """No room is held for a pod that nobody will try."""
    node = "" if pod.spec.scheduling_gates else stored_nomination(pod)
    return node, Nomination.annotated(pod).backfill if node else None


def _placed_like(pod: Pod, assumed: Pod) -> Pod:
    return with_statuses(on_node(pod, assumed.spec.node_name), assumed.status.node_resource_claims)


def _placement_facts(node: Node) -> object:
    """Everything but what a heartbeat changes."""
    status = node.status
    offers = status.allocatable, status.capacity, status.declared_features, status.node_info
    return node.labels, node.metadata.annotations, node.spec, offers
