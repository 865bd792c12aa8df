"""Puts a pod where its volumes are, or can be made, and has them bound before the pod is."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field, PositiveFloat

from dra.api.cluster import Node
from dra.api.csi_migration import migrated_plugins
from dra.api.kinds import Kind
from dra.api.storage import (
    CsiDriver,
    CsiNode,
    CsiStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    volume_claim_keys,
)
from dra.runtime.config import Section
from dra.scheduler.framework import (
    Action,
    ClusterEvent,
    CycleState,
    Plugin,
    Pod,
    Status,
    kinds,
)
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import Rejections, union
from dra.scheduler.plugins.volume_binding.binding import Binding
from dra.scheduler.plugins.volume_binding.supply import VolumeSupply, could_serve, largest_volume
from dra.scheduler.plugins.volume_binding.unusable_claims import unusable_claim
from dra.scheduler.plugins.volume_hints import is_its_volume_claim, volumes_signature
from dra.scheduler.snapshot.changes import ANY, WRITTEN
from dra.scheduler.snapshot.placement import PodPlacement

_OUT_OF_REACH = Status.unresolvable(
    "node(s) didn't match the node affinity of a bound volume",
    "Make room on a node that the volume can reach, or use another volume.",
)
_NO_VOLUME = Status.unresolvable(
    "node(s) had no volume to bind, and none can be provisioned",
    "Create a volume, or check the storage class's allowedTopologies.",
)
_NO_CAPACITY = Status.unresolvable(
    "node(s) had too little storage capacity",
    "Request less storage, or add capacity where the pod can run.",
)


class VolumeBindingSettings(Section):
    bind_timeout_seconds: PositiveFloat = Field(
        600.0, allow_inf_nan=False, description="How long a pod waits for its volumes to be bound."
    )


@dataclass
class _Volumes:
    """In a cycle's state: the pod's bound volumes, and its claims that wait for a node."""

    bound: list[PersistentVolume] = field(default_factory=list)
    waiting: list[PersistentVolumeClaim] = field(default_factory=list)
    # Once the node is chosen.
    bindings: list[Binding] = field(default_factory=list)


class VolumeBinding(Plugin):
    Settings = VolumeBindingSettings

    def setup(self) -> None:
        self._supply = VolumeSupply(self.handle.snapshot)
        self._objects = self.handle.snapshot.objects

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.NODE, WRITTEN, _node_relabelled),
            ClusterEvent(kinds.VOLUME_CLAIM, WRITTEN, is_its_volume_claim),
            ClusterEvent(kinds.VOLUME, ANY, self._volume_changed),
            ClusterEvent(kinds.STORAGE_CLASS, WRITTEN, self._class_changed),
            ClusterEvent(kinds.CSI_CAPACITY, WRITTEN, self._capacity_changed),
            ClusterEvent(kinds.CSI_DRIVER, Action.UPDATE | Action.DELETE, self._driver_changed),
            ClusterEvent(kinds.CSI_NODE, ANY, _migration_changed),
        ]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(volumes_signature(pod))

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if not (pod.spec.volumes and volume_claim_keys(pod)):
            return Status.skip()
        for source in pod.spec.volumes:
            if objection := unusable_claim(self.handle.snapshot, pod, source):
                return objection
        volumes = state.put(_Volumes())
        for claim in self._claims(pod):
            if claim.bound:
                volumes.bound.append(self._objects(kinds.VOLUME)[claim.spec.volume_name])
            else:
                volumes.waiting.append(claim)
        return None

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        volumes = state[_Volumes]
        usable = nodes
        for volume in volumes.bound:
            usable &= self._supply.usable_on(volume)
        rejections = [(nodes & ~usable, _OUT_OF_REACH)]
        for match in self._supply.match(volumes.waiting, usable):
            left = ~union(rejections)
            rejections += [(match.unserved & left, _NO_VOLUME), (match.short & left, _NO_CAPACITY)]
        return rejections

    def extend_placement(self, state: CycleState, placement: PodPlacement) -> PodPlacement:
        volumes, node = state[_Volumes], placement.node
        volumes.bindings = [
            Binding(match.claim, match.volumes[0][0] if match.volumes else None, node)
            for match in self._supply.match(volumes.waiting, self.handle.snapshot.index.bit(node))
        ]
        return replace(placement, volumes=tuple(each.assumed() for each in volumes.bindings))

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """Failures are errors, which back off: a provisioner may refuse again and again."""
        volumes = state.get(_Volumes)
        if volumes is None or not (bindings := volumes.bindings):
            return None
        live, snapshot = self.handle.live, self.handle.snapshot

        def failure() -> str:
            if node_name not in snapshot.nodes:
                return f"node {node_name} was deleted"
            return next(filter(None, (binding.failure(live) for binding in bindings)), "")

        def unbound() -> list[str]:
            return [binding.claim.name for binding in bindings if not binding.bound_volume(live)]

        # Existing volumes first: if one of them is lost, nothing has been provisioned in vain.
        for binding in sorted(bindings, key=lambda each: each.volume is None):
            await binding.request(live)
            if problem := binding.failure(live):
                return Status.error(problem)
        watched: list[tuple[Kind[Any], str]] = [(kinds.NODE, node_name)]
        watched += [(kinds.VOLUME_CLAIM, binding.claim.key) for binding in bindings]
        watched += [(kinds.VOLUME, each.volume.name) for each in bindings if each.volume]
        timeout = self.settings.bind_timeout_seconds
        if not await live.until(lambda: failure() or not unbound(), watched, timeout):
            return Status.error(f"volume claim {unbound()[0]} was not bound within {timeout:g} s")
        if problem := failure():
            return Status.error(problem)
        for binding in bindings:
            # The claim may have got another volume than we asked for, or one in another place.
            name = binding.bound_volume(live)
            volume = live.informer(kinds.VOLUME).objects.get(name)
            volume = volume or await live.client.get(kinds.VOLUME, "", name)
            if not (volume and self._supply.usable_on(volume) & snapshot.index.bit(node_name)):
                return Status.error(
                    f"the volume of claim {binding.claim.name} is not on {node_name}"
                )
        return None

    def _claims(self, pod: Pod) -> Iterator[PersistentVolumeClaim]:
        return filter(None, map(self._objects(kinds.VOLUME_CLAIM).get, volume_claim_keys(pod)))

    def _unbound(self, pod: Pod, class_name: str) -> list[PersistentVolumeClaim]:
        return [c for c in self._claims(pod) if not c.bound and c.class_name == class_name]

    def _volume_changed(
        self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None
    ) -> bool:
        for claim in self._claims(pod):
            if claim.bound:
                if new and new.name == claim.spec.volume_name:
                    return True
            # A volume that was promised to the claim has kept it from all others.
            elif (new and could_serve(new, claim)) or (old and old.promised_to(claim)):
                return True
        return False

    def _class_changed(self, pod: Pod, old: StorageClass | None, new: StorageClass) -> bool:
        changed = old is None or old.allowed_topologies != new.allowed_topologies
        return changed and bool(self._unbound(pod, new.name))

    def _capacity_changed(
        self, pod: Pod, old: CsiStorageCapacity | None, new: CsiStorageCapacity
    ) -> bool:
        before = largest_volume(old) if old else -1
        claims = self._unbound(pod, new.storage_class_name)
        return any(before < claim.size <= largest_volume(new) for claim in claims)

    def _driver_changed(self, pod: Pod, old: CsiDriver, new: CsiDriver | None) -> bool:
        if not old.spec.storage_capacity or (new and new.spec.storage_capacity):
            return False
        classes = self._objects(kinds.STORAGE_CLASS).values()
        return any(self._unbound(pod, c.name) for c in classes if c.provisioner == old.name)


def _node_relabelled(pod: Pod, old: Node | None, new: Node) -> bool:
    return old is None or old.labels != new.labels


def _migration_changed(pod: Pod, old: CsiNode | None, new: CsiNode | None) -> bool:
    before, after = (migrated_plugins(node) if node else set() for node in (old, new))
    return before != after
