"""Keeps a pod in the zones and regions that its bound volumes are labelled with."""

from collections.abc import Hashable, Iterable, Iterator

from dra.api.cluster import Node
from dra.api.storage import (
    OLD_REGION,
    OLD_ZONE,
    REGION,
    ZONE,
    PersistentVolume,
    volume_claim_keys,
)
from dra.scheduler.framework import Action, ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import Rejections
from dra.scheduler.plugins.volume_hints import is_its_volume_claim, volumes_signature
from dra.scheduler.snapshot.changes import WRITTEN
from dra.scheduler.snapshot.topology import Topology

# A volume's label -> the one that stands in for it on a node that lacks it.
_LABELS = {ZONE: ZONE, REGION: REGION, OLD_ZONE: ZONE, OLD_REGION: REGION}
_ELSEWHERE = Status.unresolvable(
    "node(s) were outside the zone of a volume",
    "Make room on a node in the volume's zone, or use another volume.",
)


class VolumeZone(Plugin):
    def setup(self) -> None:
        self._topology = Topology(self.handle.snapshot.index)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.NODE, WRITTEN, self._node_moved_in),
            ClusterEvent(kinds.VOLUME, WRITTEN, self._volume_relabelled),
            ClusterEvent(kinds.VOLUME_CLAIM, Action.ADD, is_its_volume_claim),
        ]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(volumes_signature(pod))

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if pod.spec.volumes and any(self._places(pod)) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        return [(self._outside(pod), _ELSEWHERE)]

    def _outside(self, pod: Pod) -> int:
        index, labelled = self.handle.snapshot.index, self._topology.labelled
        inside = index.all
        for label, places in self._places(pod):
            exact, stand_in = (
                sum(index.by_label(key).get(place, 0) for place in set(places))
                for key in (label, _LABELS[label])
            )
            inside &= exact | (stand_in & ~labelled(label))
        # A node with none of the labels is taken to be in a cluster that has only one zone.
        zoned = 0
        for label in _LABELS:
            zoned |= labelled(label)
        return zoned & ~inside

    def _volumes(self, pod: Pod) -> Iterator[PersistentVolume]:
        objects = self.handle.snapshot.objects
        for claim in map(objects(kinds.VOLUME_CLAIM).get, volume_claim_keys(pod)):
            if claim and (volume := objects(kinds.VOLUME).get(claim.spec.volume_name)):
                yield volume

    def _places(self, pod: Pod) -> Iterator[tuple[str, tuple[str, ...]]]:
        for volume in self._volumes(pod):
            for label in _LABELS:
                if label in volume.labels and (places := volume.listed_in(label)):
                    yield label, places

    def _node_moved_in(self, pod: Pod, old: Node | None, new: Node) -> bool:
        moved = old is None or any(old.labels.get(key) != new.labels.get(key) for key in _LABELS)
        return moved and not self._outside(pod) & self.handle.snapshot.index.bit(new.name)

    def _volume_relabelled(
        self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume
    ) -> bool:
        relabelled = old is None or old.labels != new.labels
        return relabelled and any(volume.name == new.name for volume in self._volumes(pod))
