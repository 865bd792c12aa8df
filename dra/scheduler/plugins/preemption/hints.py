"""What can open a way for a pod that preemption could not help.

A plugin that has refused a node, in a trial too, wakes the pod when its own objection may have
gone. These are for the changes that only let evictions do more, or that spoil a nomination.
"""

from collections.abc import Collection
from itertools import starmap
from typing import Any

from dra.api.claims import ResourceClaim
from dra.api.cluster import Node
from dra.api.kinds import Kind
from dra.api.slices import ResourceSlice
from dra.scheduler.claims.hold_changes import HoldChanges, MovedHolds
from dra.scheduler.claims.needs import uses_devices
from dra.scheduler.framework import Action, ClusterEvent, Pod, kinds
from dra.scheduler.framework.eviction import EvictionPolicy
from dra.scheduler.snapshot.changes import ANY, NOMINATION, WRITTEN
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.placement import Nomination, on_node
from dra.scheduler.snapshot.snapshot import Snapshot


def events(snapshot: Snapshot, policy: EvictionPolicy) -> list[ClusterEvent]:
    def all_nominees() -> list[str]:
        return [info.pod.key for info in snapshot.nominees.values()]

    def nominees_if_victim_stays(old: Pod, new: Pod) -> Collection[str]:
        """The pod itself has not changed, only our intent to evict it."""
        return all_nominees() if old is new else ()

    def nominees_beside(old: Nomination | None, new: Nomination) -> Collection[str]:
        """Its hold may take what they are counting on. Our own are planned around the others."""
        info = snapshot.pods.get(new.pod.uid)
        ours = info and info.nomination_is_ours
        return nominees_crowded(None, on_node(new.pod, new.node)) if ours else all_nominees()

    def nominees_if_holds_move(kind: Kind[Any], moved: MovedHolds) -> ClusterEvent:
        # A pod that leaves takes no room, unless it moves one nominee's hold onto another's.
        fewest = 2 if kind is kinds.POD else 1

        def affects(old: object, new: object) -> Collection[str]:
            nominees = moved(old, new)
            return [info.pod.key for info in nominees] if len(nominees) >= fewest else ()

        return ClusterEvent(kind, ANY, affects=affects)

    def nominees_crowded(old: Pod | None, new: Pod) -> Collection[str]:
        nominees = snapshot.nominees.values()
        return [info.pod.key for info in nominees if _may_spoil(snapshot, new, info)]

    def nominees_of(old: Node, new: None) -> Collection[str]:
        nominees = snapshot.nominees.values()
        return [info.pod.key for info in nominees if info.nominated_node == old.name]

    def has_claims(pod: Pod, old: object, new: object) -> bool:
        return uses_devices(snapshot, pod)

    def could_not_be_evicted(pod: Pod, old: Pod, new: Pod | None) -> bool:
        return not policy.may_evict(pod, policy.victim_of(old))

    changed = Action.UPDATE | Action.DELETE
    return [
        ClusterEvent(kinds.POD, Action.DELETE, could_not_be_evicted),
        ClusterEvent(NOMINATION, changed, affects=lambda old, new: [old.pod.key]),
        ClusterEvent(NOMINATION, WRITTEN, affects=nominees_beside),
        ClusterEvent(kinds.POD, Action.UPDATE, affects=nominees_if_victim_stays),
        ClusterEvent(kinds.POD, WRITTEN, affects=nominees_crowded),
        ClusterEvent(kinds.POD, Action.UPDATE, could_not_be_evicted, _all_if_leaving),
        ClusterEvent(kinds.NODE, Action.DELETE, affects=nominees_of),
        ClusterEvent(kinds.NODE, WRITTEN),
        ClusterEvent(kinds.CLAIM, changed, has_claims, _all_if_given_up),
        ClusterEvent(kinds.SLICE, WRITTEN, has_claims, _all_if_devices_changed),
        *policy.events(),
        *starmap(nominees_if_holds_move, HoldChanges(snapshot).by_kind().items()),
    ]


def _may_spoil(snapshot: Snapshot, placed: Pod, nominee: PodInfo) -> bool:
    """Devices that are attached over a network, and the rules between pods, span nodes."""
    theirs, ours = placed.spec, nominee.pod.spec
    if placed.deleting:
        return bool(ours.affinity.pod_affinity.required or ours.topology_spread_constraints)
    return bool(
        theirs.node_name == nominee.nominated_node
        or (
            theirs.priority > ours.priority
            and uses_devices(snapshot, placed)
            and uses_devices(snapshot, nominee.pod)
        )
        or theirs.affinity.pod_anti_affinity.required
        or ours.affinity.pod_anti_affinity.required
        or ours.affinity.pod_affinity.required
        or ours.topology_spread_constraints
    )


def _all_if_leaving(old: Pod, new: Pod) -> Collection[str] | None:
    return None if new.deleting and not old.deleting else ()


def _all_if_given_up(old: ResourceClaim, new: ResourceClaim | None) -> Collection[str] | None:
    return None if old.status.allocation and not (new and new.status.allocation) else ()


def _all_if_devices_changed(
    old: ResourceSlice | None, new: ResourceSlice
) -> Collection[str] | None:
    return None if old is None or old.spec != new.spec else ()
