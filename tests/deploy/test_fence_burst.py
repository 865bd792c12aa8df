"""Bursts of both schedulers' pods, beside a real kube-scheduler. dra is given no option."""

import asyncio
from collections import Counter

import pytest

from tests.deploy.fencing import Fenced
from tests.deploy.support import GPU, fence_holds

pytestmark = [pytest.mark.slow, pytest.mark.kubernetes(since="1.31", once=True)]

PODS = 200
SCHEDULERS = ("dra-scheduler", "default-scheduler")
# kube-scheduler's defaults, under which its writes fall seconds behind its decisions.
THROTTLED = ("--kube-api-qps=50", "--kube-api-burst=100")


@pytest.fixture
async def fenced(cluster):
    fenced = await Fenced(cluster).set_up(nodes=25, gpus=8)
    await cluster.add_template("gpu", "gpu")
    yield fenced
    await fenced.tear_down()


async def add_pods(cluster, numbers):
    await asyncio.gather(
        *(cluster.add_pod(f"p{n}", (), ["gpu"], scheduler=SCHEDULERS[n % 2]) for n in numbers)
    )


async def bound(cluster, at_least):
    async def enough():
        pods = await cluster.list("Pod", fields="spec.nodeName!=")
        return len(pods) >= at_least and pods

    return await cluster.wait_for(enough, 150)


async def assert_each_has_its_own_device(cluster, count):
    node_of = {p["metadata"]["name"]: p["spec"]["nodeName"] for p in await bound(cluster, count)}
    given = Counter()
    for claim in await cluster.list("ResourceClaim"):
        if allocation := claim["status"].get("allocation"):
            [result] = allocation["devices"]["results"]
            [consumer] = claim["status"]["reservedFor"]
            assert node_of.pop(consumer["name"]) == result["pool"]
            given[result["pool"], result["device"]] += 1
    # Its allocation came too late and was cleared, but nothing could stop its binding.
    for name in node_of:
        events = await cluster.events(await cluster.get("Pod", name))
        assert "AllocationCleared" in {each["reason"] for each in events}
    assert [device for device, times in given.items() if times > 1] == []
    assert len(given) == count - len(node_of)


async def test_without_a_fence_only_kube_scheduler_allocates_and_with_one_all_fit(cluster, fenced):
    await asyncio.gather(fenced.run_scheduler(), cluster.run_kube_scheduler())
    await add_pods(cluster, range(PODS))
    await cluster.unschedulable(f"p{PODS - 2}", "no fence in force")
    await assert_each_has_its_own_device(cluster, PODS // 2)
    await fenced.put_up()
    await assert_each_has_its_own_device(cluster, PODS)


@pytest.mark.parametrize("flags", [(), THROTTLED], ids=["unthrottled", "throttled"])
async def test_a_fence_that_is_removed_and_put_back_in_mid_burst(cluster, fenced, flags):
    await fenced.put_up()
    await fence_holds(cluster, GPU)
    await asyncio.gather(fenced.run_scheduler(), cluster.run_kube_scheduler(*flags))
    burst = asyncio.create_task(add_pods(cluster, range(PODS)))
    await bound(cluster, PODS // 10)
    await fenced.tear_down()
    await fenced.put_up()
    await burst
    await assert_each_has_its_own_device(cluster, PODS)


async def test_choices_from_behind_the_fence_that_land_after_it_has_gone(cluster, fenced):
    """Our pods outrank its pods, so we take the devices that it has chosen and not yet written."""
    await fenced.put_up()
    await fence_holds(cluster, GPU)
    await asyncio.gather(
        *(
            cluster.add_pod(f"p{n}", (), ["gpu"], scheduler=SCHEDULERS[n % 2], priority=1 - n % 2)
            for n in range(PODS)
        )
    )
    await cluster.claim_of(f"p{PODS - 1}")
    await cluster.run_kube_scheduler(*THROTTLED)
    await cluster.unschedulable("p1")
    await fenced.run_scheduler()
    await bound(cluster, 1)
    await fenced.tear_down()
    await fenced.put_up()
    await assert_each_has_its_own_device(cluster, PODS)
