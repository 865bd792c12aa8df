"""Writes whose outcome the scheduler does not learn, or that outlive it."""

import pytest

from dra.kube import connect
from dra.scheduler.live.scheduler import Scheduler
from tests.scheduler.live.test_published import STATUS, add_gpus, devices_of, gpu_pod
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(since="1.31", once=True)


@pytest.fixture
async def proxy(cluster):
    await add_gpus(cluster, n1=1)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
async def impatient(cluster, proxy):
    """A scheduler that gives each request one short attempt."""
    async with connect(proxy.kubeconfig, timeout=2, attempts=1) as client:
        scheduler = await cluster.run("scheduler", lambda _: Scheduler(client, sole_scheduler=True))
        yield scheduler
        await scheduler.stop()


async def holders(cluster):
    claims = await cluster.list("ResourceClaim")
    return [c["metadata"]["name"] for c in claims if c["status"].get("allocation")]


async def land(cluster, proxy, rule):
    """Lets a held write through, and waits until the server has answered it."""
    rule.lift()
    await cluster.wait_for(lambda: rule.answered)


@pytest.mark.parametrize(("method", "path"), [("PATCH", STATUS), ("POST", "/binding")])
async def test_a_write_lands_but_its_answer_is_lost(cluster, proxy, impatient, method, path):
    lost = proxy.lose_answer(method, path)
    assert await cluster.bound(await gpu_pod(cluster, "p")) == "n1"
    await cluster.unschedulable(await gpu_pod(cluster, "q"), "0 free")
    assert (lost.hits, await holders(cluster)) == (1, ["p"])


async def test_an_allocation_that_is_late_can_no_longer_land(cluster, proxy, impatient):
    late = proxy.hold("PATCH", STATUS)
    first = await gpu_pod(cluster, "first")
    await cluster.wait_for(lambda: late.hits)
    await cluster.delete_pod(first)
    assert await cluster.bound(await gpu_pod(cluster, "second")) == "n1"
    await land(cluster, proxy, late)
    assert await holders(cluster) == ["second"]


async def test_a_dead_schedulers_allocation_cannot_land(cluster, proxy, impatient):
    late = proxy.hold("PATCH", STATUS)
    first = await gpu_pod(cluster, "first")
    await cluster.wait_for(lambda: late.hits)
    await impatient.stop()
    await cluster.delete_pod(first)
    await cluster.run_scheduler()
    await cluster.bound(await gpu_pod(cluster, "second"))
    await land(cluster, proxy, late)
    assert await holders(cluster) == ["second"]


async def test_a_dead_schedulers_binding_cannot_land_once_the_claim_has_moved(
    cluster, proxy, impatient
):
    late = proxy.hold("POST", "/binding")
    pod = await gpu_pod(cluster, "p")
    await cluster.wait_for(lambda: late.hits)
    await impatient.stop()
    await cluster.patch(
        {"kind": "Node", "metadata": {"name": "n1"}}, {"spec": {"unschedulable": True}}
    )
    await cluster.add_node("n2")
    await cluster.run_scheduler()
    await cluster.until(await cluster.get("ResourceClaim", "p"), lambda c: not c["status"])
    await land(cluster, proxy, late)
    await cluster.add_slice("n2", "gpu.example.com", ["gpu-0"])
    assert await cluster.bound(pod) == "n2"
    assert await devices_of(cluster, "p") == [("n2", "gpu-0")]


async def test_a_refused_binding_gives_the_devices_back(cluster, proxy, impatient):
    proxy.fail(403, "POST", "/pods/refused/binding", times=None)
    refused = await gpu_pod(cluster, "refused")
    await cluster.unschedulable(refused, "plugin DefaultBinder failed in bind: injected")
    assert await cluster.bound(await gpu_pod(cluster, "p")) == "n1"
    assert await holders(cluster) == ["p"]
