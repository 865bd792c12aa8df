"""Which nodes a volume can be used on, and where one can be found or made for a claim."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from dra.api.csi_migration import migrated_plugins, migration_of, translated_affinity
from dra.api.selectors import Requirement
from dra.api.storage import (
    CsiNode,
    CsiStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from dra.scheduler.framework import kinds
from dra.scheduler.snapshot.multimap import file_under
from dra.scheduler.snapshot.pod_counts import requirements
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.scheduler.snapshot.tallies import Tallies, follow

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


@dataclass
class VolumeMatch:
    """How one claim is served. The masks are disjoint."""

    claim: PersistentVolumeClaim
    volumes: list[tuple[PersistentVolume, int]] = field(default_factory=list)
    # Where nothing exists or can be made, and where only capacity is lacking.
    unserved: int = 0
    short: int = 0


def could_serve(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Wherever the volume is."""
    offered, wanted = volume.spec, claim.spec
    if (
        volume.deleting
        or volume.size < claim.size
        or volume.class_name != claim.class_name
        or offered.volume_mode != wanted.volume_mode
        or offered.volume_attributes_class_name != wanted.volume_attributes_class_name
    ):
        return False
    if offered.claim_ref:
        return volume.promised_to(claim)
    return (
        volume.status.phase == "Available"
        and all(mode in offered.access_modes for mode in wanted.access_modes)
        and (wanted.selector is None or wanted.selector.matches(volume.labels))
    )


def _traits(volume: PersistentVolume) -> Hashable:
    """What `could_serve` reads of a free volume, besides its size, class and labels."""
    spec = volume.spec
    modes = spec.access_modes, spec.volume_mode, spec.volume_attributes_class_name
    return volume.deleting, volume.status.phase, *modes


def largest_volume(capacity: CsiStorageCapacity) -> int:
    limit = capacity.maximum_volume_size or capacity.capacity
    return limit.value if limit else -1


class VolumeSupply:
    """The free volumes and the storage capacity, kept current as the snapshot changes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._index = snapshot.index
        self._volumes = snapshot.objects(kinds.VOLUME)
        # By class, in order: the size, name and traits of each volume that no claim has.
        self._free: dict[str, list[tuple[int, str, Hashable]]] = {}
        # Claim key -> the names of the volumes that refer to it.
        self._promised: dict[str, set[str]] = {}
        self._capacities: dict[str, set[str]] = {}
        self._migrated: Tallies[str] = Tallies(snapshot.index)
        # By the key of a free volume or of a capacity, for one version of the index.
        self._reach: dict[str, int] = {}
        self._version = self._index.version
        follow(snapshot, kinds.VOLUME, self._count_volume)
        follow(snapshot, kinds.CSI_CAPACITY, self._count_capacity)
        follow(snapshot, kinds.CSI_NODE, self._count_csi_node)

    def usable_on(self, volume: PersistentVolume) -> int:
        """For a volume that is bound."""
        nodes = self._affine(volume)
        migrated = migration_of(volume.spec.model_extra)
        if migrated and (migration := migrated[0]).zone_label:
            taken_over = self._migrated.nodes((migration.plugin,))
            translated = self._index.select(translated_affinity(volume, migration.zone_label))
            return (nodes & ~taken_over) | (translated & taken_over)
        return nodes

    def match(self, claims: Sequence[PersistentVolumeClaim], nodes: int) -> list[VolumeMatch]:
        """On each node, the smallest claim chooses first, and takes the smallest volume."""
        if self._version != self._index.version:
            self._version = self._index.version
            self._reach.clear()
        taken: dict[str, int] = {}
        return [self._match(each, nodes, taken) for each in sorted(claims, key=lambda c: c.size)]

    def _match(
        self, claim: PersistentVolumeClaim, nodes: int, taken: dict[str, int]
    ) -> VolumeMatch:
        match = VolumeMatch(claim)
        if claim.selected_node is not None:
            match.unserved = nodes & ~self._index.bit(claim.selected_node)
            self._provision(match, nodes & ~match.unserved)
            return match
        for name in sorted(self._promised.get(claim.key, ())):
            # The volume controller will bind these two, whatever we would prefer.
            if could_serve(volume := self._volumes[name], claim):
                match.volumes.append((volume, nodes & self._affine(volume)))
                match.unserved = nodes & ~self._affine(volume)
                return match
        free, selector = self._free.get(claim.class_name, []), claim.spec.selector
        suitable: dict[Hashable, bool] = {}
        for _, name, traits in free[bisect_left(free, (claim.size,)) :]:
            if not nodes:
                break
            if name not in self._reach:
                self._reach[name] = self._affine(self._volumes[name])
            reached = nodes & self._reach[name]
            if name in taken:
                reached &= ~taken[name]
            if not reached:
                continue
            if selector or traits not in suitable:
                suitable[traits] = could_serve(self._volumes[name], claim)
            if suitable[traits]:
                match.volumes.append((self._volumes[name], reached))
                taken[name] = taken.get(name, 0) | reached
                nodes ^= reached
        self._provision(match, nodes)
        return match

    def _provision(self, match: VolumeMatch, nodes: int) -> None:
        storage_class = self._snapshot.objects(kinds.STORAGE_CLASS)[match.claim.class_name]
        allowed = nodes & self._allowed(storage_class)
        match.unserved |= nodes & ~allowed
        driver = self._snapshot.objects(kinds.CSI_DRIVER).get(storage_class.provisioner)
        if not (driver and driver.spec.storage_capacity):
            return
        capacities, size = self._snapshot.objects(kinds.CSI_CAPACITY), match.claim.size
        for key in self._capacities.get(storage_class.name, ()):
            if not allowed:
                break
            if largest_volume(capacities[key]) >= size:
                if key not in self._reach:
                    self._reach[key] = self._served_by(capacities[key])
                allowed &= ~self._reach[key]
        match.short = allowed

    def _allowed(self, storage_class: StorageClass) -> int:
        if storage_class.provisioner in _NO_PROVISIONER:
            return 0
        allowed = 0 if storage_class.allowed_topologies else self._index.all
        for term in storage_class.allowed_topologies:
            if expressions := term.match_label_expressions:
                allowed |= self._meeting(
                    [Requirement(key=e.key, operator="In", values=e.values) for e in expressions]
                )
        return allowed

    def _served_by(self, capacity: CsiStorageCapacity) -> int:
        return self._meeting(requirements(capacity.node_topology)) if capacity.node_topology else 0

    def _meeting(self, required: Sequence[Requirement]) -> int:
        nodes = self._index.all
        for requirement in required:
            nodes &= self._index.meeting(requirement)
        return nodes

    def _affine(self, volume: PersistentVolume) -> int:
        affinity = volume.spec.node_affinity
        return 0 if any(affinity.unknown_fields()) else self._index.select(affinity.required)

    def _count_volume(self, volume: PersistentVolume, sign: int) -> None:
        self._reach.pop(volume.key, None)
        if volume.spec.claim_ref:
            file_under(self._promised, volume.spec.claim_ref.key, volume.name, sign)
        elif sign > 0:
            free = self._free.setdefault(volume.class_name, [])
            insort(free, (volume.size, volume.name, _traits(volume)))
        else:
            free = self._free[volume.class_name]
            del free[bisect_left(free, (volume.size, volume.name))]
            if not free:
                del self._free[volume.class_name]

    def _count_capacity(self, capacity: CsiStorageCapacity, sign: int) -> None:
        self._reach.pop(capacity.key, None)
        file_under(self._capacities, capacity.storage_class_name, capacity.key, sign)

    def _count_csi_node(self, csi_node: CsiNode, sign: int) -> None:
        self._migrated.add(migrated_plugins(csi_node), csi_node.name, sign)
