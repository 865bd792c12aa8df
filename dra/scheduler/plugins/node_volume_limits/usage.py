"""What is attached to each node, recounted only for nodes that a change has touched."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dra.api.csi_migration import driver_for, migration_of
from dra.api.storage import (
    OLD_ZONE,
    ZONE,
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
    volume_claim_keys,
)
from dra.scheduler.framework import Pod, kinds
from dra.scheduler.snapshot.multimap import file_under
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.scheduler.snapshot.tallies import Tallies, follow, held_by_pods


class CsiVolume(NamedTuple):
    """A volume as its CSI driver knows it."""

    driver: str
    handle: str


class AttachSlots(NamedTuple):
    """What is left of one CSI driver's limit on a node."""

    driver: str
    # How many more it can attach; None if there is no limit.
    left: int | None


@dataclass(frozen=True)
class _NodeVolumes:
    """What one node has added to the tallies, so that it can be taken out again."""

    disks: frozenset[CsiVolume] = frozenset()
    slots: tuple[AttachSlots, ...] = ()


class AttachedVolumes:
    """The CSI volumes on each node. Call `refresh` before reading `mounted` and `slots`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.mounted: Tallies[CsiVolume] = Tallies(snapshot.index)
        self.slots: Tallies[AttachSlots] = Tallies(snapshot.index)
        self._snapshot = snapshot
        self._csi_nodes = snapshot.objects(kinds.CSI_NODE)
        # Both hold only nodes that have a CSINode.
        self._counted: dict[str, _NodeVolumes] = {}
        self._stale: set[str] = set()

        self._claim_users = held_by_pods(snapshot, volume_claim_keys)
        self._claims_by_volume: dict[str, set[str]] = {}
        self._attachments_by_node: dict[str, set[str]] = {}
        self._attached: Tallies[str] = Tallies(snapshot.index)
        snapshot.watch_placements(self._pod_moved)
        follow(snapshot, kinds.CSI_NODE, self._csi_node_changed)
        follow(snapshot, kinds.VOLUME_CLAIM, self._claim_changed)
        follow(snapshot, kinds.VOLUME, self._volume_changed)
        follow(snapshot, kinds.VOLUME_ATTACHMENT, self._attachment_changed)
        follow(snapshot, kinds.STORAGE_CLASS, self._class_changed)

    def disks(self, pod: Pod) -> set[CsiVolume]:
        claims = self._snapshot.objects(kinds.VOLUME_CLAIM)
        found = {self._of_claim(claims[key]) for key in volume_claim_keys(pod) if key in claims}
        for volume in pod.spec.volumes:
            if migrated := migration_of(volume.model_extra):
                found.add(CsiVolume(migrated[0].driver, migrated[1]))
        return {disk for disk in found if disk}

    def refresh(self) -> None:
        # The pods of a node that does not exist are out of reach, so it waits until it does.
        for name in [name for name in self._stale if name in self._snapshot.nodes]:
            self._stale.remove(name)
            self._forget(name)
            counted = self._counted[name] = self._count(self._csi_nodes[name])
            self.mounted.add(counted.disks, name, +1)
            self.slots.add(counted.slots, name, +1)

    def _count(self, csi_node: CsiNode) -> _NodeVolumes:
        pods = self._snapshot.nodes[csi_node.name].pods.values()
        mounted = frozenset(
            d for each in pods if each.pod.spec.volumes for d in self.disks(each.pod)
        )
        used = Counter(disk.driver for disk in mounted.union(self._attachments(csi_node.name)))
        limits = {driver.name: driver.allocatable.count for driver in csi_node.spec.drivers}
        slots = (
            AttachSlots(name, n if n is None else n - used[name]) for name, n in limits.items()
        )
        return _NodeVolumes(mounted, tuple(slots))

    def _attachments(self, node_name: str) -> Iterator[CsiVolume]:
        """They outlast their pods, until the driver has detached the volume."""
        for name in self._attachments_by_node.get(node_name, ()):
            spec = self._snapshot.objects(kinds.VOLUME_ATTACHMENT)[name].spec
            volume = self._snapshot.objects(kinds.VOLUME).get(spec.source.persistent_volume_name)
            if volume and volume.spec.csi:
                yield CsiVolume(spec.attacher, volume.spec.csi.volume_handle)

    def _of_claim(self, claim: PersistentVolumeClaim) -> CsiVolume | None:
        if volume := self._snapshot.objects(kinds.VOLUME).get(claim.spec.volume_name):
            return _of_volume(volume)
        storage_class = self._snapshot.objects(kinds.STORAGE_CLASS).get(claim.class_name)
        if storage_class is None:
            return None
        return CsiVolume(driver_for(storage_class.provisioner), f"to be made for {claim.key}")

    def _forget(self, node_name: str) -> None:
        counted = self._counted.pop(node_name, _NodeVolumes())
        self.mounted.add(counted.disks, node_name, -1)
        self.slots.add(counted.slots, node_name, -1)

    def _touch(self, node_names: Iterable[str]) -> None:
        self._stale.update(name for name in node_names if name in self._csi_nodes)

    def _touch_holders(self, tallies: Tallies[str], key: str) -> None:
        if tally := tallies.by_key.get(key):
            self._touch(tally.by_node)

    def _pod_moved(self, info: PodInfo, sign: int) -> None:
        if info.pod.spec.volumes:
            self._touch((info.pod.spec.node_name,))

    def _csi_node_changed(self, csi_node: CsiNode, sign: int) -> None:
        self._forget(csi_node.name)
        self._stale.discard(csi_node.name)
        self._touch((csi_node.name,))

    def _claim_changed(self, claim: PersistentVolumeClaim, sign: int) -> None:
        file_under(self._claims_by_volume, claim.spec.volume_name, claim.key, sign)
        self._touch_holders(self._claim_users, claim.key)

    def _volume_changed(self, volume: PersistentVolume, sign: int) -> None:
        self._touch_holders(self._attached, volume.name)
        for key in self._claims_by_volume.get(volume.name, ()):
            self._touch_holders(self._claim_users, key)

    def _attachment_changed(self, attachment: VolumeAttachment, sign: int) -> None:
        spec = attachment.spec
        file_under(self._attachments_by_node, spec.node_name, attachment.name, sign)
        self._attached.add((spec.source.persistent_volume_name,), spec.node_name, sign)
        self._touch((spec.node_name,))

    def _class_changed(self, storage_class: StorageClass, sign: int) -> None:
        self._touch(self._counted)


def _of_volume(volume: PersistentVolume) -> CsiVolume | None:
    if volume.spec.csi:
        return CsiVolume(volume.spec.csi.driver, volume.spec.csi.volume_handle)
    if not (migrated := migration_of(volume.spec.model_extra)):
        return None
    migration, disk = migrated
    # The name of a GCE disk is unique only within its zone.
    zones = volume.listed_in(OLD_ZONE) or volume.listed_in(ZONE)
    return CsiVolume(
        migration.driver, "/".join((*zones, disk)) if migration.id_field == "pdName" else disk
    )
