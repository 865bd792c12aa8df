"""The queueing hint and the signature that the volume plugins share."""

from collections.abc import Hashable

from dra.api.pods import Pod
from dra.api.storage import PersistentVolumeClaim, volume_claim_keys


def is_its_volume_claim(
    pod: Pod, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim
) -> bool:
    return new.namespace == pod.namespace and new.key in volume_claim_keys(pod)


def volumes_signature(pod: Pod) -> Hashable:
    """An ephemeral volume's claim is named after its pod, so the keys count too."""
    sources = (volume.model_dump_json(exclude={"name"}) for volume in pod.spec.volumes)
    return tuple(volume_claim_keys(pod)), tuple(sources)
