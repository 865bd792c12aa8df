"""Half-done work that a process leaves behind, one kind at a time."""

import asyncio

import pytest

from dra.kube import connect
from dra.scheduler.live.scheduler import Scheduler
from tests.controller.support import DRIVER, Seats
from tests.scheduler.live.test_binding import Gang
from tests.scheduler.live.test_published import STATUS, add_gpus, devices_of, gpu_pod
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(since="1.31", once=True)


@pytest.fixture
async def proxy(cluster):
    await add_gpus(cluster, n1=1)
    await cluster.add_class("seats", DRIVER)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        yield proxy


async def die_before_binding(cluster, proxy, *pods):
    """Leaves the pods' claims allocated and reserved."""
    lost = proxy.hold("POST", "/binding", times=None)
    scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
    await cluster.wait_for(lambda: lost.hits == len(pods))
    await scheduler.stop()


async def cordon(cluster, cordoned=True):
    node = {"kind": "Node", "metadata": {"name": "n1"}}
    await cluster.patch(node, {"spec": {"unschedulable": cordoned}})


@pytest.mark.parametrize("fate", ["dead", "in doubt"])
async def test_a_late_release_cannot_take_a_bound_pods_claim(cluster, proxy, fate):
    pod = await gpu_pod(cluster, "p")
    await die_before_binding(cluster, proxy, pod)
    await cordon(cluster)
    await cluster.add_node("n2")
    async with FaultProxy(cluster.kubeconfig) as way, connect(way.kubeconfig, attempts=1) as client:
        late = way.hold("PATCH", STATUS, hang_up=fate == "in doubt")
        scheduler = await cluster.run("scheduler", lambda _: Scheduler(client, sole_scheduler=True))
        await cluster.wait_for(lambda: late.hits)
        if fate == "dead":
            await scheduler.stop()
        await cordon(cluster, False)
        if fate == "dead":
            await cluster.run_scheduler()
        assert await cluster.bound(pod) == "n1"
        late.lift()
        await cluster.wait_for(lambda: late.answered)
        await scheduler.stop()
    assert (await cluster.get("ResourceClaim", "p"))["status"].get("allocation")


@pytest.mark.parametrize("kind", ["gpu", "seats"])
async def test_a_pod_that_no_longer_fits_gives_its_claim_back(cluster, proxy, kind):
    await cluster.run_controller(Seats(1))
    big = await cluster.add_pod("big", [await cluster.add_claim("big", kind)], cpu=40)
    await die_before_binding(cluster, proxy, big)
    await cluster.add_pod("squatter", cpu=40, nodeName="n1")
    await cluster.run_scheduler()
    await cluster.bound(await cluster.add_pod("small", [await cluster.add_claim("small", kind)]))


async def test_pods_that_share_a_claim_and_no_longer_fit_give_it_back(cluster, proxy):
    claim = await cluster.add_claim("shared", "gpu")
    pods = [await cluster.add_pod(name, [claim], cpu=30) for name in "ab"]
    await die_before_binding(cluster, proxy, *pods)
    await cluster.add_pod("squatter", cpu=40, nodeName="n1")
    await cluster.run_scheduler()
    await cluster.bound(await gpu_pod(cluster, "small"))


async def test_a_claim_that_is_deleted_is_not_kept_for_a_pod_that_was_never_bound(cluster, proxy):
    await die_before_binding(cluster, proxy, await gpu_pod(cluster, "p"))
    claim = await cluster.get("ResourceClaim", "p")
    await cluster.delete(claim)
    await cluster.run_scheduler()
    await cluster.gone(claim)


async def test_a_context_that_outlives_the_binding_is_deleted(cluster, proxy):
    await cluster.run_controller(Seats())
    lost = proxy.hold("DELETE", "/podschedulingcontexts/")
    scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
    await cluster.add_pod("p", [await cluster.add_claim("p", "seats")])
    await cluster.wait_for(lambda: lost.hits)
    await scheduler.stop()
    context = await cluster.get("PodSchedulingContext", "p")
    await cluster.run_scheduler()
    await cluster.gone(context)


async def test_a_draining_scheduler_waits_for_writes_and_for_nobody_else(cluster, proxy):
    gang = Gang(timeout=600)
    scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig, plugins=[gang])
    await cluster.add_pod("in-permit", labels={"gang": "a"})
    await cluster.add_pod("asking", [await cluster.add_claim("asking", "seats")])
    await cluster.wait_for(lambda: cluster.exists("PodSchedulingContext", "asking"))
    slow = proxy.hold("PATCH", STATUS)
    await gpu_pod(cluster, "writing")
    await cluster.wait_for(lambda: slow.hits)

    draining = asyncio.create_task(scheduler.program.drain())
    await cluster.wait_for(lambda: {*gang.unreserved} >= {"in-permit", "asking"})
    assert not draining.done()
    slow.lift()
    await draining
    assert (await cluster.get("Pod", "writing"))["spec"]["nodeName"] == "n1"
    assert await devices_of(cluster, "writing") == [("n1", "gpu-0")]


async def test_a_draining_controller_records_the_call_under_way_and_makes_no_other(cluster, proxy):
    seats, go_on = Seats(), asyncio.Event()
    seats.before["allocate", "first"] = go_on.wait
    controller = await cluster.run_controller(seats)
    first = await cluster.add_claim("first", "seats", immediate=True)
    await cluster.wait_for(lambda: seats.count("allocate"))
    second = await cluster.add_claim("second", "seats", immediate=True)
    await cluster.until(second, lambda claim: claim["metadata"].get("finalizers"))

    draining = asyncio.create_task(controller.program.drain())
    await asyncio.sleep(0)
    go_on.set()
    await draining
    assert (await cluster.get(first))["status"].get("allocation")
    assert seats.count("allocate") == 1
