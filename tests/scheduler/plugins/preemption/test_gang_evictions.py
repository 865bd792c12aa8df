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


async def test_a_job_evicts_nobody_until_all_of_it_could_start(stage, cluster):
    await nodes(stage, 4, 8, "a")
    await nodes(stage, 1, 8, "b")
    await cluster.run_scheduler()
    for node, priority in {"a0": 1, "a1": 1, "a2": 1, "a3": 10, "b0": 1}.items():
        await stage.running(node, priority, 8, nodeSelector={"kubernetes.io/hostname": node})
    urgent = await gang(stage, "urgent", 4, 9, 8, "rack")
    for pod in urgent:
        await cluster.unschedulable(pod, "room for the whole gang")
    assert await stage.staying() == {"a0", "a1", "a2", "a3", "b0"}
    await cluster.delete_pod("a3")
    assert sorted(await all_bound(cluster, urgent)) == ["a0", "a1", "a2", "a3"]
    assert await stage.staying() == names(urgent) | {"b0"}


async def test_the_room_of_every_member_is_held_across_a_restart(stage, cluster):
    await nodes(stage, 3, 2)
    scheduler = await cluster.run_scheduler()
    for name in ("low-0", "low-1"):
        await stage.running(name, 1, 2, grace=30)
    urgent = await gang(stage, "urgent", 3, 9, 2, "rack")
    await stage.evicted(2)
    assert {await stage.nomination(name) for name in names(urgent)} == {"n0", "n1", "n2"}
    await scheduler.stop()
    await cluster.delete_pod("low-0")
    late = await stage.pod("late", 1, 1)
    await cluster.run_scheduler()
    await cluster.unschedulable(late)
    await cluster.unschedulable(urgent[0], "room that is being freed on 3 nodes")
    await cluster.delete_pod("low-1")
    await all_bound(cluster, urgent)
    assert await stage.staying() == names(urgent)
