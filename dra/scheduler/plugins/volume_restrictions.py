"""Volumes that cannot be shared: ReadWriteOncePod claims, and disks named in the pod itself."""

from collections.abc import Hashable, Iterable, Iterator

from dra.api.cluster import Node
from dra.api.storage import volume_claim_keys
from dra.scheduler.framework import Action, ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.status import Rejections
from dra.scheduler.plugins.volume_hints import is_its_volume_claim, volumes_signature
from dra.scheduler.snapshot.tallies import held_by_pods

_STOP_ITS_USER = "Stop the pod that uses the volume, or use another volume."
_DISK_TAKEN = Status.unschedulable("node(s) had a disk of the pod in use", _STOP_ITS_USER)
_CLAIM_TAKEN = Status.unschedulable(
    "node(s) ruled out by a ReadWriteOncePod claim that is in use", _STOP_ITS_USER
)

# What identifies it, and whether it is used in a way that others may share.
_Disk = tuple[tuple[str, ...], bool]


class VolumeRestrictions(Plugin):
    def setup(self) -> None:
        self._disks = held_by_pods(self.handle.snapshot, _disks)
        self._claims = held_by_pods(self.handle.snapshot, volume_claim_keys)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.POD, Action.DELETE, self._freed_a_volume),
            ClusterEvent(kinds.NODE, Action.ADD | Action.DELETE, self._node_came_or_went),
            ClusterEvent(kinds.VOLUME_CLAIM, Action.ADD, is_its_volume_claim),
        ]

    def signature(self, pod: Pod) -> Hashable:
        return volumes_signature(pod)

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        restricted = pod.spec.volumes and (any(_disks(pod)) or self._exclusive_claims(pod))
        return None if restricted else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        if self._claims.nodes(self._exclusive_claims(pod)):
            return [(nodes, _CLAIM_TAKEN)]
        return [(self._disks.nodes(_clashing(pod)), _DISK_TAKEN)]

    def _exclusive_claims(self, pod: Pod) -> set[str]:
        claims = map(self.handle.snapshot.objects(kinds.VOLUME_CLAIM).get, volume_claim_keys(pod))
        return {c.key for c in claims if c and "ReadWriteOncePod" in c.spec.access_modes}

    def _freed_a_volume(self, pod: Pod, old: Pod, new: None) -> bool:
        return not (
            self._exclusive_claims(pod).isdisjoint(volume_claim_keys(old))
            and set(_disks(old)).isdisjoint(_clashing(pod))
        )

    def _node_came_or_went(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        exclusive = self._exclusive_claims(pod)
        return not self._claims.nodes(exclusive) and bool(new or exclusive)


def _disks(pod: Pod) -> Iterator[_Disk]:
    for volume in pod.spec.volumes:
        for kind, source in (volume.model_extra or {}).items():
            if not isinstance(source, dict):
                continue
            read_only = bool(source.get("readOnly"))
            if kind == "awsElasticBlockStore":
                yield (kind, str(source.get("volumeID"))), False
            elif kind == "gcePersistentDisk":
                yield (kind, str(source.get("pdName"))), read_only
            elif kind == "iscsi":
                yield (kind, str(source.get("iqn"))), read_only
            elif kind == "rbd":
                image = str(source.get("pool") or "rbd"), str(source.get("image"))
                monitors = source.get("monitors")
                for monitor in monitors if isinstance(monitors, list) else ():
                    yield (kind, str(monitor), *image), read_only


def _clashing(pod: Pod) -> Iterator[_Disk]:
    for disk, shareable in _disks(pod):
        yield disk, False
        if not shareable:
            yield disk, True
