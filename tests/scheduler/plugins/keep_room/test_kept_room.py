"""Room that is kept for a job, on a real server."""

import asyncio

import pytest

from tests.scheduler.plugins.preemption.stage import Stage
from tests.scheduler.plugins.preemption.test_gang_evictions import all_bound, gang, nodes

pytestmark = [pytest.mark.kubernetes(since="1.32", once=True), pytest.mark.slow]

CONFIG = {"profiles": [{"plugins": [{"name": "KeepRoom", "settings": {"waitSeconds": 2}}]}]}
KEEPS, KEPT_FROM = "is kept for it", "kept for a larger job"


async def crowded(cluster):
    stage = Stage(cluster)
    await nodes(stage, 2, 2)
    scheduler = await cluster.run_scheduler(CONFIG)
    for n in range(4):
        await stage.running(f"small-{n}", 1, 1)
    return stage, scheduler


async def keeping(cluster, pod):
    await cluster.unschedulable(pod, KEEPS)
    stored = await cluster.until(
        pod, lambda now: now["metadata"].get("annotations", {}).get("dra.internal/nominated-node")
    )
    assert "nominatedNodeName" not in stored["status"]


async def test_a_gang_keeps_what_frees_up_across_a_restart_and_then_starts(cluster):
    stage, scheduler = await crowded(cluster)
    job = await gang(stage, "job", 2, 1, 2, "rack")
    await asyncio.gather(*(keeping(cluster, pod) for pod in job))
    await cluster.delete_pod("small-0")
    await cluster.unschedulable(await stage.pod("late", 1, 1), KEPT_FROM)

    await scheduler.stop()
    await cluster.delete_pod("small-1")
    scheduler = await cluster.run_scheduler(CONFIG)
    await cluster.unschedulable(await stage.pod("later", 1, 1), KEPT_FROM)

    await stage.running("short", 1, 1, activeDeadlineSeconds=2)
    await stage.running("evictable", 0, 1)
    for name in ("short", "small-2", "small-3"):
        await cluster.delete_pod(name)
    await all_bound(cluster, job)
    assert await stage.staying() == {"job-0", "job-1"}


async def test_the_next_large_pod_takes_over_and_small_pods_run_once_none_waits(cluster):
    stage, _ = await crowded(cluster)
    await keeping(cluster, first := await stage.pod("first", 1, 2))
    await cluster.unschedulable(second := await stage.pod("second", 1, 2))
    claim = await cluster.claim_of("small-0")
    await cluster.delete_pod("small-0")
    await cluster.released(claim)
    await cluster.delete_pod(first)
    await keeping(cluster, second)
    await cluster.unschedulable(late := await stage.pod("late", 1, 1), KEPT_FROM)
    await cluster.delete_pod(second)
    await cluster.bound(late)
