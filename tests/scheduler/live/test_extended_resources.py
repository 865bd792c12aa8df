"""Pods that ask for devices in their containers' limits, on a real API server."""

import pytest

from dra.kube import connect
from dra.scheduler.live.scheduler import Scheduler
from tests.scheduler.support import GPU
from tests.support.proxy import FaultProxy
from tests.telemetry.support import Receiver, having, metrics_of

pytestmark = pytest.mark.kubernetes(since="1.34")

RESOURCE = "example.com/gpu"
IMPLICIT = "deviceclass.resource.kubernetes.io/gpu"
CREATE = ("POST", "/resourceclaims$")
ALLOCATE = ("PATCH", "/resourceclaims/[^/]+/status")
NAME_IN_POD = ("PATCH", "/pods/[^/]+/status")
BIND = ("POST", "/binding")


def container(name, count, resource=RESOURCE, **more):
    return {"name": name, "image": "work", "resources": {"limits": {resource: count}}, **more}


async def add_pod(cluster, name, count=1, resource=RESOURCE, **spec):
    return await cluster.add_pod(name, containers=[container("main", count, resource)], **spec)


async def add_class(cluster):
    return await cluster.add_device_class("gpu", driver=GPU, extendedResourceName=RESOURCE)


async def add_gpus(cluster, count, node="n1"):
    await cluster.add_node(node)
    await cluster.add_slice(node, GPU, [f"gpu-{n}" for n in range(count)])


async def devices_by_container(cluster, pod):
    """As the kubelet finds them."""
    pod = await cluster.get(pod)
    status = pod["status"]["extendedResourceClaimStatus"]
    claim = await cluster.get("ResourceClaim", status["resourceClaimName"])
    assert [each["uid"] for each in claim["status"]["reservedFor"]] == [pod["metadata"]["uid"]]
    found = {}
    for mapping in status["requestMappings"]:
        found.setdefault(mapping["containerName"], set()).update(
            result["device"]
            for result in claim["status"]["allocation"]["devices"]["results"]
            if result["request"] == mapping["requestName"]
        )
    return found


async def owners(cluster):
    claims = await cluster.list("ResourceClaim")
    return [claim["metadata"]["ownerReferences"][0]["name"] for claim in claims]


async def until_owners(cluster, expected):
    async def met():
        assert await owners(cluster) == expected
        return True

    await cluster.wait_for(met)


async def set_allocatable(cluster, node, count):
    amounts = {RESOURCE: str(count)}
    await cluster.patch(node, {"status": {"capacity": amounts, "allocatable": amounts}}, "status")


@pytest.mark.parametrize("resource", [RESOURCE, IMPLICIT])
async def test_a_pod_gets_a_claim_and_its_devices_go_to_the_next(cluster, resource):
    await add_class(cluster)
    await add_gpus(cluster, 2)
    await cluster.run_scheduler()
    first = await add_pod(cluster, "first", 2, resource)
    assert await cluster.bound(first) == "n1"
    assert await devices_by_container(cluster, first) == {"main": {"gpu-0", "gpu-1"}}
    second = await add_pod(cluster, "second", 1, resource)
    await cluster.unschedulable(second, "0 free")
    assert await owners(cluster) == ["first"]
    await cluster.delete_pod(first)
    await cluster.bound(second)
    await until_owners(cluster, ["second"])


async def test_a_finished_pod_gives_its_devices_back(cluster):
    await add_class(cluster)
    await add_gpus(cluster, 1)
    await cluster.run_scheduler()
    await cluster.bound(done := await add_pod(cluster, "done"))
    await cluster.finish_pod(done)
    await cluster.bound(await add_pod(cluster, "next"))
    await until_owners(cluster, ["next"])


async def test_init_containers_share_devices_in_a_way_that_the_server_accepts(cluster):
    await add_class(cluster)
    await add_gpus(cluster, 4)
    await cluster.run_scheduler()
    side = container("side", 1, restartPolicy="Always")
    pod = await add_pod(cluster, "p", initContainers=[container("a", 1), side, container("b", 2)])
    await cluster.bound(pod)
    devices = await devices_by_container(cluster, pod)
    assert {name: len(own) for name, own in devices.items()} == {
        "a": 1,
        "side": 1,
        "b": 2,
        "main": 1,
    }
    assert devices["a"] == devices["side"]
    assert devices["side"].isdisjoint(devices["b"] | devices["main"])


async def test_a_pod_is_woken_by_a_class_a_device_plugin_and_a_device(cluster):
    await add_gpus(cluster, 1)
    old = await cluster.add_node("old")
    await cluster.run_scheduler()
    await cluster.unschedulable(a := await add_pod(cluster, "a"), f"Insufficient {RESOURCE}")
    await add_class(cluster)
    assert await cluster.bound(a) == "n1"

    await cluster.unschedulable(b := await add_pod(cluster, "b"), "0 free")
    await set_allocatable(cluster, old, 1)
    assert await cluster.bound(b) == "old"
    assert "extendedResourceClaimStatus" not in (await cluster.get(b))["status"]

    await cluster.unschedulable(c := await add_pod(cluster, "c"), f"1 Insufficient {RESOURCE}")
    await cluster.add_slice("n1", GPU, ["another"], pool="more")
    assert await cluster.bound(c) == "n1"

    migrating = await cluster.add_node("migrating", resources={RESOURCE: 1})
    await cluster.add_slice(migrating, GPU, ["gpu-0", "gpu-1"])
    await cluster.unschedulable(d := await add_pod(cluster, "d", 2), f"2 Insufficient {RESOURCE}")
    await set_allocatable(cluster, migrating, 0)
    assert await cluster.bound(d) == "migrating"
    assert await owners(cluster) == ["a", "c", "d"]


async def test_it_preempts_a_pod_like_it(cluster):
    await add_class(cluster)
    await add_gpus(cluster, 1)
    await cluster.run_scheduler()
    await cluster.bound(low := await add_pod(cluster, "low", terminationGracePeriodSeconds=0))
    await cluster.bound(await add_pod(cluster, "high", priority=10))
    await cluster.gone(low)
    await until_owners(cluster, ["high"])


async def test_nobody_is_evicted_for_a_pod_whose_claim_a_quota_will_refuse(cluster):
    await add_class(cluster)
    await add_gpus(cluster, 1)
    running = await cluster.run_scheduler()
    await cluster.bound(low := await add_pod(cluster, "low", terminationGracePeriodSeconds=0))
    none = {"count/resourceclaims.resource.k8s.io": "0"}
    manifest = {"kind": "ResourceQuota", "metadata": {"name": "claims"}, "spec": {"hard": none}}
    quota = await cluster.create(manifest)
    await cluster.patch(quota, {"status": {"hard": none, "used": none}}, "status")
    await cluster.unschedulable(high := await add_pod(cluster, "high", priority=10), "was refused")
    assert "deletionTimestamp" not in (await cluster.get(low))["metadata"]
    await cluster.until(high, lambda pod: not pod["status"].get("nominatedNodeName"))
    assert metrics_of(running)["dra_claim_longest_wait_seconds"] > 0

    await cluster.delete(quota)
    await cluster.bound(high)
    await cluster.gone(low)


async def test_a_quota_is_a_reason_until_it_is_raised(cluster):
    await add_class(cluster)
    await add_gpus(cluster, 1)
    devices = "gpu.deviceclass.resource.k8s.io/devices"

    async def allow(count, used):
        hard = {devices: str(count)}
        await cluster.patch(quota, {"spec": {"hard": hard}})
        await cluster.patch(quota, {"status": {"hard": hard, "used": {devices: used}}}, "status")

    manifest = {"kind": "ResourceQuota", "metadata": {"name": "gpus"}}
    quota = await cluster.create(manifest | {"spec": {"hard": {devices: "0"}}})
    await allow(0, "0")
    await cluster.run_scheduler()
    high = await add_pod(cluster, "high", priority=10)
    await cluster.unschedulable(high, "0/1 nodes are available: the claim for its extended")
    assert "exceeded quota: gpus" in await cluster.unschedulable(high)
    assert await owners(cluster) == []

    await cluster.add_node("old", resources={RESOURCE: 1})
    assert await cluster.bound(high) == "old"
    await cluster.unschedulable(later := await add_pod(cluster, "later"), "exceeded quota")
    await allow(1, "0")
    assert await cluster.bound(later) == "n1"


@pytest.fixture
async def proxy(cluster):
    await add_class(cluster)
    await add_gpus(cluster, 1)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
async def impatient(cluster, proxy):
    """A scheduler that gives each request one attempt."""
    async with connect(proxy.kubeconfig, attempts=1) as client:
        scheduler = await cluster.run("scheduler", lambda _: Scheduler(client, sole_scheduler=True))
        yield scheduler
        await scheduler.stop()


async def land(cluster, rule):
    rule.lift()
    await cluster.wait_for(lambda: rule.answered)


@pytest.mark.parametrize("write", [CREATE, ALLOCATE, NAME_IN_POD], ids=str)
async def test_a_write_lands_but_its_answer_is_lost(cluster, proxy, impatient, write):
    lost = proxy.lose_answer(*write)
    await cluster.bound(pod := await add_pod(cluster, "p"))
    await cluster.unschedulable(await add_pod(cluster, "q"), "0 free")
    assert (lost.hits, await owners(cluster)) == (1, ["p"])
    assert await devices_by_container(cluster, pod) == {"main": {"gpu-0"}}


async def test_a_create_that_is_sent_twice_makes_one_claim(cluster, proxy):
    proxy.lose_answer(*CREATE)
    await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
    await cluster.bound(await add_pod(cluster, "p"))
    assert (len(proxy.requests(*CREATE)), proxy.requests("DELETE")) == (2, [])
    assert await owners(cluster) == ["p"]


@pytest.mark.parametrize("write", [CREATE, ALLOCATE], ids=str)
async def test_the_device_is_held_while_its_claim_is_written(cluster, proxy, impatient, write):
    slow = proxy.hold(*write)
    first = await add_pod(cluster, "first")
    await cluster.wait_for(lambda: slow.hits)
    await cluster.unschedulable(await add_pod(cluster, "second"), "0 free")
    await land(cluster, slow)
    await cluster.bound(first)
    assert await owners(cluster) == ["first"]


@pytest.mark.parametrize("write", [CREATE, ALLOCATE, NAME_IN_POD, BIND], ids=str)
async def test_nothing_is_left_of_a_dead_schedulers_attempt(cluster, proxy, impatient, write):
    late = proxy.hold(*write)
    pod = await add_pod(cluster, "p")
    await cluster.wait_for(lambda: late.hits)
    await impatient.stop()
    await cluster.patch(await cluster.get("Node", "n1"), {"spec": {"unschedulable": True}})
    await cluster.add_node("old", resources={RESOURCE: 1})
    await cluster.run_scheduler()
    assert await cluster.bound(pod) == "old"
    await land(cluster, late)
    await until_owners(cluster, [])
    assert "extendedResourceClaimStatus" not in (await cluster.get(pod))["status"]


async def test_a_binding_that_fails_takes_the_claim_and_the_status_back(cluster, proxy, impatient):
    proxy.fail(403, *BIND)
    held = proxy.hold(*CREATE)
    pod = await add_pod(cluster, "p")
    await cluster.wait_for(lambda: held.hits)
    second_create = proxy.hold(*CREATE)
    held.lift()
    await cluster.wait_for(lambda: second_create.hits)
    assert await owners(cluster) == []
    assert "extendedResourceClaimStatus" not in (await cluster.get(pod))["status"]
    second_create.lift()
    await cluster.bound(pod)
    assert await devices_by_container(cluster, pod) == {"main": {"gpu-0"}}


async def test_the_claims_trace_begins_with_the_pods_wait(cluster, monkeypatch):
    monkeypatch.setattr("dra.scheduler.live.spans._NOTICEABLE_SECONDS", 0)
    await add_class(cluster)
    with Receiver() as receiver:
        scheduler = await cluster.run_scheduler(tracing=receiver.tracing())
        await add_gpus(cluster, 1)
        await cluster.bound(first := await add_pod(cluster, "first"))
        await cluster.unschedulable(pod := await add_pod(cluster, "p"), "0 free")
        await cluster.delete_pod(first)
        await cluster.bound(pod)
        status = (await cluster.get(pod))["status"]["extendedResourceClaimStatus"]
        name = status["resourceClaimName"]
        await cluster.wait_for(lambda: receiver.named("bind", name))
        await scheduler.stop()
    for step, outcome in (("schedule", "selected"), ("allocate", "allocated")):
        assert len(having(receiver.named(step, name), step, outcome=outcome)) == 1
    [wait] = receiver.named("wait", name)
    assert "0 free" in wait.tags["dra.reason"]
