"""Asking for a claim to be bound or provisioned, and seeing it through.

We write only our half: the volume's reference to the claim, or the claim's selected node. The
volume controller and the provisioner do the rest. A write is never taken back, since either may
have acted on it.
"""

from dataclasses import dataclass
from typing import Any

from dra.api.storage import SELECTED_NODE, ClaimReference, PersistentVolume, PersistentVolumeClaim
from dra.kube.conflicts import retry_on_conflict
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.framework import kinds
from dra.scheduler.plugins.volume_binding.supply import could_serve

# Lets the volume controller undo the reference if the claim ends up with another volume.
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


@dataclass(frozen=True)
class Binding:
    """The volume that a claim is to get for a pod on this node."""

    claim: PersistentVolumeClaim
    # None if one is to be provisioned.
    volume: PersistentVolume | None
    node_name: str

    def assumed(self) -> PersistentVolume | PersistentVolumeClaim:
        """The object that `request` writes, as it will then be."""
        claim = self.claim
        if self.volume:
            reference = ClaimReference(namespace=claim.namespace, name=claim.name, uid=claim.uid)
            return self.volume.replace(spec=self.volume.spec.replace(claim_ref=reference))
        annotations = claim.metadata.annotations | {SELECTED_NODE: self.node_name}
        return claim.replace(metadata=claim.metadata.replace(annotations=annotations))

    async def request(self, live: ClusterConnection) -> None:
        """Writes nothing if someone else has decided meanwhile; `failure` then says so."""
        target = self.volume or self.claim
        informer = live.informer(kinds.kind_of(target))

        async def attempt(current: PersistentVolume | PersistentVolumeClaim | None) -> None:
            if current and current.uid == target.uid and (changes := self._changes(current)):
                informer.observe(await live.client.patch(current, changes))

        known = informer.objects.get(target.key)
        await retry_on_conflict(attempt, known, lambda: informer.reread(target))

    def bound_volume(self, live: ClusterConnection) -> str:
        """Empty until the claim is bound."""
        claim = self._current_claim(live)
        return claim.spec.volume_name if claim and claim.bound else ""

    def failure(self, live: ClusterConnection) -> str:
        """Why the claim is not going to be bound as we asked; empty while it may be."""
        claim, title = self._current_claim(live), f"volume claim {self.claim.name}"
        if claim is None or claim.deleting:
            return f"{title} was deleted"
        if claim.spec.volume_name:
            return ""
        if self.volume:
            volume = live.informer(kinds.VOLUME).objects.get(self.volume.name)
            kept = volume and volume.promised_to(claim)
            return "" if kept else f"the volume chosen for {title} is no longer available"
        if claim.selected_node != self.node_name:
            return f"{title} is not being provisioned for node {self.node_name} after all"
        return ""

    def _current_claim(self, live: ClusterConnection) -> PersistentVolumeClaim | None:
        claim = live.informer(kinds.VOLUME_CLAIM).objects.get(self.claim.key)
        return claim if claim and claim.uid == self.claim.uid else None

    def _changes(self, current: PersistentVolume | PersistentVolumeClaim) -> dict[str, Any]:
        claim = self.claim
        if isinstance(current, PersistentVolumeClaim):
            decided = current.spec.volume_name or current.selected_node is not None
            return {} if decided else {"metadata": {"annotations": {SELECTED_NODE: self.node_name}}}
        if current.spec.claim_ref or not could_serve(current, claim):
            return {}
        reference = {"apiVersion": "v1", "kind": kinds.VOLUME_CLAIM.name, "uid": claim.uid}
        return {
            "metadata": {"annotations": {_BOUND_BY_CONTROLLER: "yes"}},
            "spec": {"claimRef": reference | {"namespace": claim.namespace, "name": claim.name}},
        }
