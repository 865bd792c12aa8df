"""Whose nominations a pod has to respect."""

from dra.api.pods import Pod
from dra.api.quotas import CRITICAL_PRIORITY
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

_PRIORITIES = 2**32


def precedence(snapshot: Snapshot, pod: Pod) -> int:
    """Its priority. Nominees that reclaim a guarantee rank next below system-critical pods."""
    priority = pod.spec.priority
    if priority >= CRITICAL_PRIORITY:
        return priority + 2 * _PRIORITIES
    return priority + _PRIORITIES * (pod.uid in snapshot.quotas.reclaimers)


def nominees_ahead_of(snapshot: Snapshot, pod: Pod, now: float) -> list[PodInfo]:
    """Those whose room it may not take, oldest nomination first. It is not among them."""
    ahead = _at_least_as_urgent(snapshot, pod)
    return [i for i in ahead if not (i.backfill and i.backfill.admits(i.pod, pod, now))]


def takes_all_devices(nominee: PodInfo) -> bool:
    """Then its node's devices are kept as a whole, and no single ones are held for it."""
    return nominee.backfill is not None and nominee.backfill.all_devices and not nominee.assumed


def _at_least_as_urgent(snapshot: Snapshot, pod: Pod) -> list[PodInfo]:
    own, priority = snapshot.nominees.get(pod.uid), precedence(snapshot, pod)
    others = (info for info in snapshot.nominees.values() if info is not own)
    if snapshot.quotas.reclaimers:
        return [info for info in others if precedence(snapshot, info.pod) >= priority]
    return [info for info in others if info.pod.spec.priority >= pod.spec.priority]


def nominees_behind(snapshot: Snapshot, pod: Pod) -> list[PodInfo]:
    """Those whose room it may take, and that are still waiting for it."""
    others = {snapshot.nominees.get(pod.uid), *_at_least_as_urgent(snapshot, pod)}
    return [info for info in snapshot.nominees.values() if not (info in others or info.assumed)]
