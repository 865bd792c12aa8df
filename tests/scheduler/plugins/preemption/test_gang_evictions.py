"""Gangs that evict and are evicted, on a real server."""

import asyncio

import pytest

from tests.scheduler.plugins.preemption.gang_scenes import member_of
from tests.support.proxy import FaultProxy

pytestmark = [pytest.mark.kubernetes(since="1.32", once=True), pytest.mark.slow]


async def nodes(stage, count, gpus, rack="n"):
    for n in range(count):
        await stage.gpu_node(f"{rack}{n}", gpus, labels={"rack": rack})


async def gang(stage, name, size, priority, count, within="", **spec):
    member = member_of(name, size, within)
    return [await stage.pod(f"{name}-{n}", priority, count, **member, **spec) for n in range(size)]


async def all_bound(cluster, pods):
    return await asyncio.gather(*map(cluster.bound, pods))


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


async def test_a_small_pod_evicts_two_notebooks_and_not_one_rank_of_a_job(stage, cluster):
    await nodes(stage, 8, 8)
    await cluster.run_scheduler()
    await all_bound(cluster, job := await gang(stage, "job", 7, 1, 8))
    await asyncio.gather(*(stage.running(f"notebook-{n}", 1, 1) for n in range(8)))
    await stage.running("urgent", 9, 2)
    staying = await stage.staying()
    assert names(job) <= staying
    assert sum(name.startswith("notebook") for name in staying) == 6


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_gang_goes_whole_though_a_deletion_fails(stage, cluster, restarts):
    await nodes(stage, 3, 2)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await all_bound(cluster, job := await gang(stage, "job", 3, 1, 2))
        refusing = proxy.fail(403, "DELETE", "/pods/job-2", times=None if restarts else 1)
        await stage.running("urgent", 9, 2)
        if restarts:
            await scheduler.stop()
            assert await stage.staying() == {"job-2", "urgent"}
            scheduler = await cluster.run_scheduler()
        await cluster.gone(job[2])
        await scheduler.stop()
    assert refusing.hits
    assert await stage.staying() == {"urgent"}


async def test_no_member_is_deleted_until_all_are_marked(stage, cluster):
    await nodes(stage, 2, 2)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await all_bound(cluster, job := await gang(stage, "job", 2, 1, 2))
        refusing = proxy.fail(403, "PATCH", "/pods/job-1/status", times=None)
        urgent = await stage.pod("urgent", 9, 2)
        await cluster.wait_for(lambda: refusing.hits > 1)
        assert await stage.staying() == names(job)
        refusing.lift()
        await cluster.bound(urgent)
        await asyncio.gather(*map(cluster.gone, job))
        await scheduler.stop()
