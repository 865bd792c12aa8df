"""The states of a volume claim that keep its pod off every node."""

from dra.api.pods import Volume
from dra.api.storage import volume_claim_key
from dra.scheduler.framework import Pod, Status, kinds
from dra.scheduler.snapshot.snapshot import Snapshot

_CREATE_AGAIN = "Once the volume claim has gone, create it again."


def unusable_claim(snapshot: Snapshot, pod: Pod, source: Volume) -> Status | None:
    """None also for a volume that has no claim."""
    if not (key := volume_claim_key(pod, source)):
        return None
    name = key.rpartition("/")[2]

    def refuse(why: str, remedy: str) -> Status:
        return Status.unresolvable(f"volume claim {name} {why}", remedy)

    claim = snapshot.objects(kinds.VOLUME_CLAIM).get(key)
    ephemeral = source.persistent_volume_claim is None
    if claim is None and ephemeral:
        return refuse(
            "has yet to be made from its template", "Check that kube-controller-manager runs."
        )
    if claim is None:
        return refuse("does not exist", f"Create the PersistentVolumeClaim {name}.")
    if claim.deleting:
        return refuse("is being deleted", _CREATE_AGAIN)
    if ephemeral and not claim.controlled_by(pod):
        return refuse(
            "was not made for this pod; delete it, or rename the ephemeral volume",
            f"Delete the PersistentVolumeClaim {name}, or rename the ephemeral volume.",
        )
    if claim.bound or claim.status.phase == "Lost":
        volume = snapshot.objects(kinds.VOLUME).get(claim.spec.volume_name)
        if volume is None or claim.status.phase == "Lost":
            return refuse("has lost its volume", _CREATE_AGAIN)
        for field in volume.spec.node_affinity.unknown_fields("spec.nodeAffinity."):
            return refuse(
                f"has a volume that sets {field}, which dra does not implement",
                "Upgrade dra, or use another volume.",
            )
        return None
    storage_class = snapshot.objects(kinds.STORAGE_CLASS).get(claim.class_name)
    if claim.class_name and not (storage_class or claim.spec.volume_name):
        return refuse(
            f"is not bound, and its StorageClass {claim.class_name} does not exist",
            f"Create the StorageClass {claim.class_name}, or use another.",
        )
    waits = storage_class and storage_class.volume_binding_mode == "WaitForFirstConsumer"
    if waits and not claim.spec.volume_name:
        return None
    return refuse(
        "is not bound yet", "Check that the storage class's provisioner runs, or create a volume."
    )
