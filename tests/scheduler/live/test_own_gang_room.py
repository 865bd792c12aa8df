"""Room for and from the gangs of another scheduler, beside the real kube-scheduler."""

import asyncio

import pytest

from tests.scheduler.live.owning import STOCK, is_allocated, own
from tests.scheduler.live.test_own_preemption import evicted, fenced_gpus, running, terminating
from tests.scheduler.live.test_published import gpu_pod
from tests.scheduler.plugins.keep_room.test_kept_room import CONFIG
from tests.scheduler.plugins.preemption.gang_scenes import member_of
from tests.support.random_devices import GPU

pytestmark = [pytest.mark.kubernetes(since="1.32", once=True), pytest.mark.slow]


async def gang(cluster, name, size, count, **spec):
    member = member_of(name, size)
    return [await gpu_pod(cluster, f"{name}-{n}", count, **member, **spec) for n in range(size)]


@pytest.mark.parametrize("size", [1, 2])
async def test_a_pod_or_gang_of_kube_scheduler_evicts_a_whole_gang(cluster, size):
    await fenced_gpus(cluster, n1=2, n2=2, n3=2)
    await own(cluster)
    victims = await gang(cluster, "low", 3, 2)
    await asyncio.gather(*map(cluster.bound, victims))
    await cluster.run_kube_scheduler()
    urgent = await gang(cluster, "urgent", size, 2, priority=10, scheduler=STOCK)
    for victim in victims:
        await evicted(cluster, victim)
    for victim in victims:
        await cluster.delete_pod(victim)
    await asyncio.gather(*map(cluster.bound, urgent))
    assert not await terminating(cluster)


async def test_a_gang_of_kube_scheduler_keeps_the_devices_that_free_up(cluster):
    await fenced_gpus(cluster, n1=2, n2=2)
    await cluster.run_scheduler(CONFIG, own=[GPU])
    holder = await running(cluster, "holder", "n1", 1)
    await cluster.run_kube_scheduler()
    job = await gang(cluster, "job", 2, 2, scheduler=STOCK)
    for pod in job:
        await cluster.until(pod, lambda now: "/waiting" in str(now["metadata"]["annotations"]))
    await cluster.unschedulable(await gpu_pod(cluster, "small"), "kept for a larger job")
    await cluster.delete_pod(holder)
    await asyncio.gather(*map(cluster.bound, job))
    assert not await is_allocated(cluster, "small")
