"""Which drivers' devices a cluster's own scheduler may allocate, as far as the cluster shows."""

from collections.abc import Sequence

from dra.api.pods import Pod
from dra.kube.fence import Fences
from dra.kube.installation import ChartDeployment
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.claims.ownership import negotiators_of, owned_extended_resources, publishers_of
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.snapshot.ownership import Ownership
from dra.scheduler.snapshot.snapshot import Snapshot


def adopt_ownership(
    snapshot: Snapshot,
    config: SchedulerConfig,
    pod: Pod,
    programs: Sequence[ChartDeployment],
    fences: Fences,
) -> None:
    """Limits the snapshot as the scheduler's own is limited, if that one would serve the pod."""
    if is_served(snapshot, config, pod, programs, fences):
        ownership = _ownership(config, programs, fences)
        snapshot.claims.own(ownership.listed)
        if ownership.fences:
            snapshot.claims.set_fences(ownership.fences)


def is_served(
    snapshot: Snapshot,
    config: SchedulerConfig,
    pod: Pod,
    programs: Sequence[ChartDeployment],
    fences: Fences,
) -> bool:
    """Whether dra chooses the pod's node. For a pod that has one, whether it would do so again."""
    owned = _ownership(config, programs, fences).owned
    return bool(
        any(profile.scheduler_name == pod.spec.scheduler_name for profile in config.profiles)
        or owned_extended_resources(snapshot, pod)
        or any(
            (negotiators_of(snapshot, claim) or publishers_of(snapshot, claim)) & owned
            for claim in claims_of(snapshot, pod)
            if owned and (pod.spec.node_name or not claim.status.allocation)
        )
    )


def _ownership(
    config: SchedulerConfig, programs: Sequence[ChartDeployment], fences: Fences
) -> Ownership:
    """The flags of a scheduler that is not the chart's cannot be read. If the cluster has no fence
    either, it may be the sole one, and only its report on the pod can tell.
    """
    schedulers = [each for each in programs if each.command == "scheduler" and each.spec.replicas]
    listed = {*config.ownership.drivers, *(d for each in schedulers for d in each.option("--own"))}
    sole = config.ownership.sole_scheduler or any(
        each.has_flag("--sole-scheduler") for each in schedulers
    )
    fences_count = not (sole or fences.unreadable) and (
        schedulers or fences.drivers or fences.faults
    )
    return Ownership(frozenset(listed), fences if fences_count else None)
