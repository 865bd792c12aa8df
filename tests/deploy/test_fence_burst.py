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


async def devices_by_pod(cluster):
    """Of the pods that are bound and not being deleted."""
    pods = await cluster.list("Pod", fields="spec.nodeName!=")
    node_of = {
        each["metadata"]["name"]: each["spec"]["nodeName"]
        for each in pods
        if "deletionTimestamp" not in each["metadata"]
    }
    given = {}
    for claim in await cluster.list("ResourceClaim"):
        for consumer in claim["status"].get("reservedFor", ()):
            if node := node_of.get(consumer["name"]):
                [result] = claim["status"]["allocation"]["devices"]["results"]
                assert result["pool"] == node
                given[consumer["name"]] = (node, result["device"])
    assert [device for device, times in Counter(given.values()).items() if times > 1] == []
    return given


async def assert_each_has_its_own_device(cluster, count):
    await bound(cluster, count)
    assert len(await devices_by_pod(cluster)) == count


async def assert_no_device_stays_with_two_pods(cluster):
    """A pod has none only if its allocation came too late, and it has been told so."""

    async def settled():
        assert not await cluster.list("Pod", fields="spec.nodeName=")
        served = await devices_by_pod(cluster)
        events = await cluster.list("Event")
        told = {
            each["involvedObject"]["name"]
            for each in events
            if each["reason"] in ("AllocationCleared", "Evicted")
        }
        assert {f"p{n}" for n in range(PODS)} - told <= served.keys()
        return True

    await cluster.wait_for(settled, 150)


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
    await assert_no_device_stays_with_two_pods(cluster)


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
    await assert_no_device_stays_with_two_pods(cluster)
