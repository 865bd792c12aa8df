"""Published devices on a real server: what is written, shared, released and waited for."""

import asyncio

import pytest

from dra.api.claims import PUBLISHED_FINALIZER
from tests.controller.support import DRIVER, Seats
from tests.scheduler.support import GPU, Attempts, caught_up
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(since="1.31")
newest = pytest.mark.kubernetes(since="1.34")
STATUS = "/resourceclaims/.*/status"


async def add_gpus(cluster, **nodes):
    """For each node, a number of devices or the devices themselves."""
    await cluster.add_device_class("gpu", driver=GPU)
    for name, devices in nodes.items():
        await cluster.add_node(name)
        listed = [f"gpu-{n}" for n in range(devices)] if isinstance(devices, int) else devices
        await cluster.add_slice(name, GPU, listed)


async def gpu_pod(cluster, name, count=1, *more, **spec):
    return await cluster.add_pod(name, [await cluster.add_claim(name, "gpu", count), *more], **spec)


async def devices_of(cluster, claim):
    allocation = (await cluster.allocated(claim))["status"]["allocation"]
    return [(result["pool"], result["device"]) for result in allocation["devices"]["results"]]


async def test_kubernetes_releases_what_we_allocate_and_the_next_pod_gets_it(cluster):
    await add_gpus(cluster, n1=2)
    await cluster.run_scheduler()
    config = {"nested": {"nothing": None}}
    opaque = {"opaque": {"driver": GPU, "parameters": config}}
    claim = await cluster.add_claim("first", "gpu", 2, config=[opaque])
    assert await cluster.bound(await cluster.add_pod("first", [claim])) == "n1"
    claim = await cluster.get(claim)
    assert claim["metadata"]["finalizers"] == [PUBLISHED_FINALIZER]
    [copied] = claim["status"]["allocation"]["devices"]["config"]
    assert (copied["source"], copied["opaque"]["parameters"]) == ("FromClaim", config)

    second = await gpu_pod(cluster, "second")
    await cluster.unschedulable(second, f"has 0 free; 2 more are held by {cluster.namespace}/first")
    await cluster.delete_pod("first")
    await cluster.released(claim)
    assert await cluster.bound(second) == "n1"


async def test_a_burst_of_pods_meets_as_many_devices(cluster):
    await add_gpus(cluster, **{f"n{number}": 8 for number in range(5)})
    await cluster.run_scheduler()
    template = await cluster.add_template("t", "gpu")
    pods = await asyncio.gather(
        *(cluster.add_pod(f"p{n}", templates=[template]) for n in range(40))
    )
    owned = set()
    for pod in pods:
        [(pool, device)] = await devices_of(cluster, await cluster.claim_of(pod))
        assert await cluster.bound(pod) == pool
        owned.add((pool, device))
    assert len(owned) == 40


async def test_two_pods_share_a_claim_whose_allocation_is_still_being_written(cluster):
    await add_gpus(cluster, n1=1, n2=1)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        write = proxy.hold("PATCH", STATUS)
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        first = await gpu_pod(cluster, "first")
        await cluster.wait_for(lambda: write.hits)
        second = await cluster.add_pod("second", ["first"])
        await cluster.wait_for(
            lambda: scheduler.program.snapshot.pods[second["metadata"]["uid"]].assumed
        )
        write.lift()
        [(pool, _)] = await devices_of(cluster, "first")
        assert await cluster.bound(first) == await cluster.bound(second) == pool
        await scheduler.stop()


async def test_two_pods_share_a_network_device_and_each_has_a_gpu(cluster):
    await add_gpus(cluster, n1=1, n2=1)
    await cluster.add_device_class("nic", driver="nic.example.com")
    await cluster.add_slice(None, "nic.example.com", ["nic"])
    shared = await cluster.add_claim("shared", "nic")
    pods = [await gpu_pod(cluster, name, 1, shared) for name in "ab"]
    await cluster.run_scheduler()
    assert {await cluster.bound(pod) for pod in pods} == {"n1", "n2"}


async def test_a_pod_holds_both_kinds_of_claim(cluster):
    await add_gpus(cluster, n1=1, n2=1)
    await cluster.add_class("seats", DRIVER)
    await cluster.run_controller(Seats(refuses=["n1"]))
    await cluster.run_scheduler()
    pod = await gpu_pod(cluster, "p", 1, await cluster.add_claim("seat", "seats"))
    assert await cluster.bound(pod) == "n2"
    assert await devices_of(cluster, "p") == [("n2", "gpu-0")]
    assert await cluster.bound(await gpu_pod(cluster, "q")) == "n1"


async def allocate_by_hand(cluster, name, device, finalizers):
    claim = await cluster.add_claim(name, "gpu")
    await cluster.patch(claim, {"metadata": {"finalizers": finalizers}})
    result = {"request": "default", "driver": GPU, "pool": "n1", "device": device}
    status = {"allocation": {"devices": {"results": [result]}}}
    return await cluster.patch(claim, {"status": status}, "status")


async def test_only_as_many_idle_claims_are_freed_as_are_in_the_way(cluster):
    await add_gpus(cluster, n1=3)
    await allocate_by_hand(cluster, "theirs", "gpu-0", [])
    for number in (1, 2):
        await allocate_by_hand(cluster, f"idle-{number}", f"gpu-{number}", [PUBLISHED_FINALIZER])
    await cluster.run_scheduler()
    await cluster.unschedulable(await gpu_pod(cluster, "hopeless", 3))
    await cluster.bound(await gpu_pod(cluster, "p"))
    claims = await cluster.list("ResourceClaim")
    holding = {c["metadata"]["name"] for c in claims if c["status"].get("allocation")}
    assert len(holding) == 3
    assert {"theirs", "p"} < holding


async def test_only_the_deletion_of_an_allocated_claim_is_seen(cluster):
    await add_gpus(cluster, n1=1)
    theirs = await allocate_by_hand(cluster, "theirs", "gpu-0", [])
    await cluster.run_scheduler()
    await cluster.unschedulable(pod := await gpu_pod(cluster, "p"), "0 free")
    await cluster.delete(theirs)
    assert await cluster.bound(pod) == "n1"


async def test_new_devices_and_classes_wake_a_pod_and_unrelated_claims_do_not(cluster):
    await cluster.add_node("n1")
    scheduler = await cluster.run_scheduler(plugins=[attempts := Attempts()])
    await cluster.unschedulable(pod := await gpu_pod(cluster, "p"), "class gpu does not exist")
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.unschedulable(pod, "too few devices match")
    await caught_up(cluster, scheduler, await cluster.add_claim("unrelated", "gpu"))
    assert attempts.of["p"] == 2
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    assert await cluster.bound(pod) == "n1"


async def test_a_selector_error_fails_that_pod_alone(cluster):
    await add_gpus(cluster, n1=1)
    await cluster.run_scheduler()
    claim = await cluster.add_claim("odd", "gpu", selector=f'device.attributes["{GPU}"].size > 1')
    message = await cluster.unschedulable(await cluster.add_pod("odd", [claim]), "size")
    assert "odd" in message
    assert "gpu-0" in message
    assert await cluster.bound(await gpu_pod(cluster, "p")) == "n1"


async def test_the_condition_names_nothing_of_another_namespace(cluster):
    await add_gpus(cluster, n1=1)
    await cluster.run_scheduler()
    await cluster.bound(await gpu_pod(cluster, "secret-project"))
    elsewhere = f"{cluster.namespace}-2"
    await cluster.create({"kind": "Namespace", "metadata": {"name": elsewhere}})
    for made in (
        await cluster.add_claim("c", "gpu"),
        await cluster.add_pod("p", ["c"], scheduler="none"),
    ):
        spec = made["spec"] | ({"schedulerName": "dra-scheduler"} if made["kind"] == "Pod" else {})
        metadata = {"name": made["metadata"]["name"], "namespace": elsewhere}
        copy = await cluster.create({"kind": made["kind"], "metadata": metadata, "spec": spec})
    assert "secret" not in await cluster.unschedulable(copy, "another namespace")


@newest
async def test_a_taint_rule_keeps_a_device_unused_until_it_goes(cluster):
    await add_gpus(cluster, n1=1)
    spec = {"deviceSelector": {"driver": GPU}, "taint": {"key": "repair", "effect": "NoSchedule"}}
    rule = await cluster.create(
        {"kind": "DeviceTaintRule", "metadata": {"name": "r"}, "spec": spec}
    )
    await cluster.run_scheduler()
    await cluster.unschedulable(pod := await gpu_pod(cluster, "p"), "repair")
    await cluster.delete(rule)
    assert await cluster.bound(pod) == "n1"


SLOW = {"name": "gpu-0", "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}


async def report(cluster, claim, condition):
    when = "2026-01-01T00:00:00Z"
    true = {"type": condition, "status": "True", "reason": "Test", "lastTransitionTime": when}
    devices = [{"driver": GPU, "pool": "n1", "device": "gpu-0", "conditions": [true]}]
    await cluster.patch(claim, {"status": {"devices": devices}}, "status")


async def failure_event(cluster, pod, containing):
    async def seen():
        events = await cluster.events(pod)
        return any(e["reason"] == "BindingFailed" and containing in e["message"] for e in events)

    await cluster.wait_for(seen)


@newest
async def test_binding_conditions_are_awaited_and_a_failure_starts_afresh(cluster):
    await add_gpus(cluster, n1=[SLOW])
    scheduler = await cluster.run_scheduler()
    pod = await gpu_pod(cluster, "p")
    await cluster.unschedulable(pod, "waiting for condition Attached of device gpu-0")
    await report(cluster, claim := await cluster.allocated("p"), "Broken")
    await failure_event(cluster, pod, "reports Broken")
    await cluster.until(claim, lambda c: c["status"]["allocation"] and "devices" not in c["status"])

    await scheduler.stop()
    await cluster.run_scheduler()
    assert "nodeName" not in (await cluster.get(pod))["spec"]
    await report(cluster, claim, "Attached")
    assert await cluster.bound(pod) == "n1"


@newest
async def test_binding_conditions_time_out(cluster):
    await add_gpus(cluster, n1=[SLOW])
    settings = {"name": "DynamicResources", "settings": {"bindingTimeoutSeconds": 0.1}}
    await cluster.run_scheduler({"profiles": [{"plugins": [settings]}]})
    await failure_event(cluster, pod := await gpu_pod(cluster, "p"), "was not met")
    await cluster.delete_pod(pod)
    await cluster.until(await cluster.get("ResourceClaim", "p"), lambda c: not c["status"])


async def test_a_selector_that_fails_on_other_devices_is_one_warning(cluster):
    linked = {"name": "linked", "attributes": {"link": {"string": "fast"}}}
    await add_gpus(cluster, n1=["plain", linked], n2=["plain"])
    await cluster.run_scheduler()
    selector = f'device.attributes["{GPU}"].link == "fast"'
    claim = await cluster.add_claim("c", "gpu", selector=selector)
    assert await cluster.bound(await cluster.add_pod("p", [claim])) == "n1"
    assert await devices_of(cluster, claim) == [("n1", "linked")]

    async def events_once_scheduled():
        events = await cluster.list("Event")
        return any(event["reason"] == "Scheduled" for event in events) and events

    events = await cluster.wait_for(events_once_scheduled)
    [warning] = [event for event in events if event["type"] == "Warning"]
    assert warning["reason"] == "SelectorFailed"
    assert f"the device has no attribute {GPU}/link" in str(warning)
