"""Refuses nodes whose CSI drivers cannot attach the pod's volumes on top of those they have."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from dra.api.storage import (
    CsiDriver,
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    VolumeAttachment,
    volume_claim_keys,
)
from dra.scheduler.framework import Action, ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import Rejections
from dra.scheduler.plugins.node_volume_limits.usage import AttachedVolumes, CsiVolume
from dra.scheduler.plugins.volume_hints import is_its_volume_claim, volumes_signature
from dra.scheduler.snapshot.changes import ANY, WRITTEN
from dra.scheduler.snapshot.tallies import add_up

_FULL = Status.unschedulable(
    "node(s) could attach no more volumes",
    "Use fewer volumes, move pods with volumes away, or add a node.",
)
_NO_DRIVER = Status.unresolvable(
    "node(s) lacked the CSI driver of a volume", "Install the volume's CSI driver on a node."
)


@dataclass(frozen=True)
class _WantedVolumes:
    disks: set[CsiVolume]


class NodeVolumeLimits(Plugin):
    watches = (kinds.STORAGE_CLASS,)

    def setup(self) -> None:
        self._attached = AttachedVolumes(self.handle.snapshot)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.NODE, Action.ADD),
            ClusterEvent(kinds.POD, Action.ADD | Action.DELETE, self._pod_moved),
            ClusterEvent(kinds.CSI_NODE, ANY, self._limit_changed),
            ClusterEvent(kinds.CSI_DRIVER, Action.UPDATE | Action.DELETE, self._driver_changed),
            ClusterEvent(kinds.VOLUME_ATTACHMENT, Action.DELETE, self._detached),
            ClusterEvent(kinds.VOLUME_CLAIM, WRITTEN, self._claim_changed),
            ClusterEvent(kinds.VOLUME, Action.ADD | Action.DELETE, self._volume_came_or_went),
        ]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(volumes_signature(pod))

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if pod.spec.volumes and (disks := self._attached.disks(pod)):
            state.put(_WantedVolumes(disks))
            return None
        return Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        attached, disks = self._attached, state[_WantedVolumes].disks
        attached.refresh()
        full = lacking = 0
        for driver in {disk.driver for disk in disks}:
            # A volume that a pod on the node uses already takes no further place.
            absent = (
                {1: nodes & ~attached.mounted.nodes((d,))} for d in disks if d.driver == driver
            )
            slots = [each for each in attached.slots.by_key if each.driver == driver]
            for needed, mask in add_up(nodes, absent).items():
                tight = (r for r in slots if needed and r.left is not None and r.left < needed)
                full |= mask & attached.slots.nodes(tight)
            declared = self.handle.snapshot.objects(kinds.CSI_DRIVER).get(driver)
            if declared and declared.spec.prevent_pod_scheduling_if_missing:
                lacking |= nodes & ~attached.slots.nodes(slots)
        return [(lacking, _NO_DRIVER), (full & ~lacking, _FULL)]

    def _drivers(self, pod: Pod) -> set[str]:
        return {disk.driver for disk in self._attached.disks(pod)}

    def _pod_moved(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if old is None:
            return new is not None and bool(self._attached.disks(new) & self._attached.disks(pod))
        claims = self.handle.snapshot.objects(kinds.VOLUME_CLAIM)
        # If its claims went first, there is no telling which drivers it used.
        unknown = any(key not in claims for key in volume_claim_keys(old))
        return unknown or bool(self._drivers(old) & self._drivers(pod))

    def _limit_changed(self, pod: Pod, old: CsiNode | None, new: CsiNode | None) -> bool:
        drivers = self._drivers(pod)
        before, after = (
            {d.name: d.allocatable.count for d in node.spec.drivers if d.name in drivers}
            if node
            else {}
            for node in (old, new)
        )
        return before != after

    def _driver_changed(self, pod: Pod, old: CsiDriver, new: CsiDriver | None) -> bool:
        return old.spec.prevent_pod_scheduling_if_missing and old.name in self._drivers(pod)

    def _detached(self, pod: Pod, old: VolumeAttachment, new: None) -> bool:
        return old.spec.attacher in self._drivers(pod)

    def _claim_changed(
        self, pod: Pod, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim
    ) -> bool:
        """Once bound, a placed pod's claim and its attachment no longer count as two."""
        newly_bound = old is not None and old.spec.volume_name != new.spec.volume_name
        return newly_bound or (old is None and is_its_volume_claim(pod, old, new))

    def _volume_came_or_went(
        self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None
    ) -> bool:
        if old:
            return old.spec.csi is not None and old.spec.csi.driver in self._drivers(pod)
        claims = self.handle.snapshot.objects(kinds.VOLUME_CLAIM)
        claim = claims.get(new.spec.claim_ref.key) if new and new.spec.claim_ref else None
        return claim is not None and bool(claim.spec.volume_name)
