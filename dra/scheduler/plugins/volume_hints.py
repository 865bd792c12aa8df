"""Queueing hints that several plugins share."""

from dra.api.pods import Pod
from dra.api.storage import PersistentVolumeClaim, volume_claim_keys


def is_its_volume_claim(
    pod: Pod, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim
) -> bool:
    return new.namespace == pod.namespace and new.key in volume_claim_keys(pod)
