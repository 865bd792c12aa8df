"""A workload that is planned only in part selects no cluster."""

import pytest

from dra.fleet.fit import Assessor
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import Code
from tests.cli.test_plan_unplanned import UNPLANNED
from tests.fleet.support import lone_pod
from tests.fleet.test_fit import cluster_with, parsed
from tests.support.device_bench import model


@pytest.mark.parametrize("named", ["DaemonSet", "RayCluster", "suspended"])
async def test_the_fit_is_unknown(named):
    objects = [*map(model, cluster_with(1).objects)]
    workload = parsed([*lone_pod(1), UNPLANNED[named]])
    fit = await Assessor(SchedulerConfig()).assess(objects, workload)
    assert fit.status.code is Code.ERROR
    assert fit.status.reason.startswith("unknown: not planned")
    assert named in fit.status.reason
