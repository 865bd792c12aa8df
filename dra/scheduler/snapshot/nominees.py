"""Whose nominations a pod has to respect."""

from dra.api.pods import Pod
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot


def nominees_ahead_of(snapshot: Snapshot, pod: Pod) -> list[PodInfo]:
    """Those whose room it may not take, oldest nomination first. It is not among them."""
    own, priority = snapshot.nominees.get(pod.uid), pod.spec.priority
    others = (info for info in snapshot.nominees.values() if info is not own)
    return [info for info in others if info.pod.spec.priority >= priority]


def nominees_behind(snapshot: Snapshot, pod: Pod) -> list[PodInfo]:
    """Those whose room it may take, and that are still waiting for it."""
    others = {snapshot.nominees.get(pod.uid), *nominees_ahead_of(snapshot, pod)}
    return [info for info in snapshot.nominees.values() if not (info in others or info.assumed)]
