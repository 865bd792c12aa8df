"""A workload that is planned only in part selects no cluster."""

from pathlib import Path

import pytest

from dra.fleet.fit import Assessor
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import Code
from tests.cli.test_plan_unplanned import UNPLANNED
from tests.fleet.support import lone_pod
from tests.fleet.test_fit import cluster_with, parsed
from tests.support.device_bench import model


@pytest.mark.parametrize("named", ["DaemonSet", "RayService", "suspended"])
async def test_the_fit_is_unknown(named):
    objects = [*map(model, cluster_with(1).objects)]
    workload = parsed([*lone_pod(1), UNPLANNED[named]])
    fit = await Assessor(SchedulerConfig()).assess(objects, workload)
    assert fit.status.code is Code.ERROR
    assert fit.status.reason.startswith("unknown: not planned")
    assert named in fit.status.reason


async def test_a_fit_is_not_sure_without_the_wasm_plugins():
    assessor = Assessor(SchedulerConfig().with_wasm([Path("racks.wasm")]))
    fit = await assessor.assess([*map(model, cluster_with(1).objects)], parsed(lone_pod(1)))
    assert fit.status.code is Code.SUCCESS
    assert fit.status.reason == "not sure: depends on the WebAssembly plugin racks"
