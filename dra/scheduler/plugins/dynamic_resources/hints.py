"""Which changes can help a pod that the plugin has rejected."""

from collections.abc import Collection
from functools import partial

from dra.api import kinds
from dra.api.allocator_reports import AllocatorActivity, AllocatorProblem
from dra.api.base import Object
from dra.api.claims import ResourceClaim
from dra.api.cluster import Node
from dra.api.contexts import PodSchedulingContext
from dra.api.extended_resources import asked_for, asks_for_class, extended_owner
from dra.api.pods import Pod
from dra.api.slices import DeviceTaintRule, ResourceSlice
from dra.scheduler.claims.hold_changes import HoldChanges, MovedHolds
from dra.scheduler.claims.memory import memory_of
from dra.scheduler.claims.needs import ClaimNeeds, find_needs, uses_devices
from dra.scheduler.framework import Action, ClusterEvent
from dra.scheduler.framework.eviction import EvictionPolicy
from dra.scheduler.snapshot.changes import ANY, NOMINATION, WRITTEN
from dra.scheduler.snapshot.extended_resources import NodeSupport
from dra.scheduler.snapshot.ownership import OWNERSHIP
from dra.scheduler.snapshot.placement import Nomination
from dra.scheduler.snapshot.snapshot import Snapshot

_NOBODY: Collection[str] = ()


class Hints:
    def __init__(self, snapshot: Snapshot, policy: EvictionPolicy, most_consumers: int) -> None:
        self._snapshot = snapshot
        self._policy = policy
        self._most_consumers = most_consumers

    def events(self) -> list[ClusterEvent]:
        short, held = self._short_of_devices, self._short_of_held_devices
        return [
            ClusterEvent(kinds.CLAIM, ANY, affects=self._users_of_changed_claim),
            ClusterEvent(kinds.CLAIM, Action.UPDATE | Action.DELETE, held, _all_if_deallocated),
            ClusterEvent(kinds.CLAIM, Action.UPDATE, self._may_evict_users, _all_if_a_user_left),
            ClusterEvent(kinds.CONTEXT, ANY, affects=_owner_if_answered),
            # A deleted ResourceClass uncovers the DeviceClass of its name.
            ClusterEvent(kinds.RESOURCE_CLASS, ANY, self._uses_class),
            ClusterEvent(kinds.DEVICE_CLASS, WRITTEN, self._uses_class),
            ClusterEvent(kinds.DEVICE_CLASS, ANY, asks_for_class),
            ClusterEvent(kinds.CLAIM, Action.ADD | Action.DELETE, affects=_owner_if_extended),
            ClusterEvent(kinds.NODE, Action.UPDATE, _asks_for_any, _all_if_support_changed),
            ClusterEvent(OWNERSHIP, Action.UPDATE, short),
            ClusterEvent(kinds.SLICE, ANY, short, _all_if_spec_changed),
            ClusterEvent(
                kinds.TAINT_RULE, Action.UPDATE | Action.DELETE, short, _all_if_spec_changed
            ),
            ClusterEvent(
                kinds.NODE, WRITTEN, self._node_could_help, _all_if_labels_or_features_changed
            ),
            ClusterEvent(
                NOMINATION, Action.UPDATE | Action.DELETE, held, self._all_if_devices_were_held
            ),
            *(
                ClusterEvent(kind, ANY, self._behind_nominees, partial(_all_if_holds_move, moved))
                for kind, moved in HoldChanges(self._snapshot).by_kind().items()
            ),
        ]

    def _behind_nominees(self, pod: Pod, old: object, new: object) -> bool:
        return pod.uid not in self._snapshot.nominees and self._short_of_held_devices(pod, old, new)

    def _all_if_devices_were_held(
        self, old: Nomination, new: Nomination | None
    ) -> Collection[str] | None:
        return _all_if(uses_devices(self._snapshot, old.pod))

    def _users_of_changed_claim(
        self, old: ResourceClaim | None, new: ResourceClaim | None
    ) -> Collection[str]:
        if old and new:
            same = (old.status, old.deleting, old.immediate) == (
                new.status,
                new.deleting,
                new.immediate,
            )
            # A controller has taken it up, or goes on with it, so its pod may hold room again.
            activity = new.metadata.annotations.get(AllocatorActivity.annotation)
            same &= activity in (None, old.metadata.annotations.get(AllocatorActivity.annotation))
            # The pod's condition quotes it.
            same &= AllocatorProblem.of(old) == AllocatorProblem.of(new)
            if same and len(old.finalizing_drivers) <= len(new.finalizing_drivers):
                return _NOBODY
        claim = new or old
        return self._snapshot.claim_users.get(claim.key, _NOBODY) if claim else _NOBODY

    def _short_of_devices(self, pod: Pod, old: object, new: object) -> bool:
        return memory_of(self._snapshot, pod).short_of_devices

    def _short_of_held_devices(self, pod: Pod, old: object, new: object) -> bool:
        memory = memory_of(self._snapshot, pod)
        return memory.short_of_devices and not memory.beyond_releases

    def _may_evict_users(self, pod: Pod, old: ResourceClaim, new: ResourceClaim) -> bool:
        """Preemption does not listen for a pod that could evict nobody when it was tried."""
        users = (self._snapshot.pods.get(each.uid) for each in new.status.reserved_for)
        return self._short_of_held_devices(pod, old, new) and all(
            self._policy.may_evict(pod, self._policy.victim_of(user.pod)) for user in users if user
        )

    def _uses_class(self, pod: Pod, old: Object | None, new: Object | None) -> bool:
        changed = new or old
        claims = map(self._snapshot.claims.current.get, pod.claim_keys())
        return any(
            claim and changed and changed.name in claim.spec.class_names() for claim in claims
        )

    def _node_could_help(self, pod: Pod, old: Node | None, new: Node) -> bool:
        needs = find_needs(self._snapshot, pod, self._most_consumers)
        # An allocated claim is no objection: another node is a reason to release it.
        return isinstance(needs, ClaimNeeds) and all(
            selector.matches(new.name, new.labels)
            for each in needs.negotiated
            for _, selector in each.route.node_filters
        )


def _all_if(condition: object) -> Collection[str] | None:
    return None if condition else _NOBODY


def _all_if_holds_move(moved: MovedHolds, old: object, new: object) -> Collection[str] | None:
    return _all_if(moved(old, new))


def _all_if_deallocated(old: ResourceClaim, new: ResourceClaim | None) -> Collection[str] | None:
    """Or left idle, since an idle claim can be released for the pod."""
    before = old.status
    if new is None or before.allocation is None:
        return _all_if(before.allocation)
    left_idle = before.reserved_for and not new.status.reserved_for
    after = new.status.allocation
    return _all_if(left_idle or after is None or after.devices != before.allocation.devices)


def _all_if_a_user_left(old: ResourceClaim, new: ResourceClaim) -> Collection[str] | None:
    staying = new.status.reserved_for
    return _all_if(staying and any(each not in staying for each in old.status.reserved_for))


def _all_if_spec_changed(
    old: ResourceSlice | DeviceTaintRule | None, new: ResourceSlice | DeviceTaintRule | None
) -> Collection[str] | None:
    return _all_if(old is None or new is None or old.spec != new.spec)


def _all_if_labels_or_features_changed(old: Node | None, new: Node) -> Collection[str] | None:
    before = old and (old.labels, old.status.declared_features)
    return _all_if(before != (new.labels, new.status.declared_features))


def _all_if_support_changed(old: Node, new: Node) -> Collection[str] | None:
    return _all_if(NodeSupport.of(old) != NodeSupport.of(new))


def _asks_for_any(pod: Pod, old: Node, new: Node) -> bool:
    return bool(asked_for(pod))


def _owner_if_extended(old: ResourceClaim | None, new: ResourceClaim | None) -> Collection[str]:
    claim = new or old
    owner = claim and extended_owner(claim)
    return [f"{claim.namespace}/{owner.name}"] if claim and owner else _NOBODY


def _owner_if_answered(
    old: PodSchedulingContext | None, new: PodSchedulingContext | None
) -> Collection[str]:
    """Not for a change of the spec alone, which is our own question."""
    if new is None:
        return [old.key] if old else _NOBODY
    before = old or PodSchedulingContext()
    same = (before.status, before.metadata.annotations) == (new.status, new.metadata.annotations)
    return _NOBODY if same else [new.key]
