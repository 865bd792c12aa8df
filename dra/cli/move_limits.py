"""What a command's input says about which pods can be moved."""

from functools import partial

from dra.api.job_failures import evictions_left
from dra.api.planned_moves import controller_of
from dra.cli.reading import CommandInput
from dra.kube.fence import Fences
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.offline.cluster_ownership import is_served
from dra.scheduler.offline.defrag.movable import MoveLimits
from dra.scheduler.snapshot.snapshot import Snapshot


def move_limits(snapshot: Snapshot, config: SchedulerConfig, reading: CommandInput) -> MoveLimits:
    """Files may leave a pod's Job out. In a cluster, one that we cannot see can spare no pod."""
    jobs = [job for job in reading.jobs if not job.deleting]
    if not reading.live:
        return MoveLimits(evictions_left=evictions_left(jobs))
    owners = filter(None, (controller_of(info.pod) for info in snapshot.pods.values()))
    unseen = {owner.uid for owner in owners if owner.kind == "Job"} - {job.uid for job in jobs}
    fences = reading.fences or Fences()
    return MoveLimits(
        partial(is_served, snapshot, config, programs=reading.programs, fences=fences),
        dict.fromkeys(unseen, 0) | evictions_left(jobs),
        knows_templates=True,
    )
