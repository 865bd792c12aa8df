"""Pods that `dra scheduler` places, and what their containers really see."""

import signal

import pytest

from dra.api.convert import decode_object
from tests.kubelet.node import NAME
from tests.kubelet.workloads import (
    ACCEL,
    FABRIC,
    accel_view,
    allocation_of,
    container,
    fabric_view,
    seen_by,
)


async def start_pod(cluster, *templates, containers=()):
    containers = containers or [container("main", *({"name": name} for name in templates))]
    return await cluster.add_pod("p", templates=templates, hostNetwork=True, containers=containers)


async def delete(cluster, node, pod, *entries):
    """Only the kubelet can end a graceful deletion, and it does so after unprepare."""
    claims = [await cluster.claim_of(pod, entry) for entry in entries]
    await cluster.delete(pod, grace=1)
    await cluster.gone(pod, 150)
    assert node.leftovers() == []
    for claim in claims:
        await cluster.released(claim)


async def add_accel_class(cluster, profile, **spec):
    selector = f'device.attributes["{ACCEL}"].profile == "{profile}"'
    await cluster.add_device_class(ACCEL, selector, driver=ACCEL, **spec)


async def add_accel(cluster, profile="whole", **options):
    await add_accel_class(cluster, profile)
    await cluster.add_template("accel", ACCEL, **options)


async def add_fabric(cluster):
    await cluster.add_class(FABRIC, FABRIC)
    await cluster.add_template("fabric", FABRIC)


@pytest.mark.kubernetes(since="1.31")
async def test_a_published_device_and_its_config_reach_the_container(cluster, node):
    await add_accel(cluster, parameters={"mode": "latency"})
    pod = await start_pod(cluster, "accel")
    _, allocation = await allocation_of(cluster, pod, "accel")
    [result] = allocation.devices.results
    assert await seen_by(cluster, node, pod) == accel_view(result.device, "latency")
    assert len(node.leftovers()) == 2
    await delete(cluster, node, pod, "accel")


@pytest.mark.kubernetes(since="1.34")
async def test_a_container_that_asks_for_an_extended_resource_sees_its_device(cluster, node):
    await add_accel_class(cluster, "whole", extendedResourceName="example.com/accel")
    asks = {"resources": {"limits": {"example.com/accel": 1}}}
    first = container("first") | asks
    first["command"][-1] = first["command"][-1].replace("sleep 3600", "true")
    containers = [container("main") | asks, container("other")]
    pod = await cluster.add_pod(
        "p", hostNetwork=True, initContainers=[first], containers=containers
    )
    await cluster.bound(pod)
    [claim] = await cluster.list("ResourceClaim")
    [result] = claim["status"]["allocation"]["devices"]["results"]
    assert await seen_by(cluster, node, pod) == accel_view(result["device"])
    assert await seen_by(cluster, node, pod, "first") == accel_view(result["device"])
    assert await seen_by(cluster, node, pod, "other") == {}
    await delete(cluster, node, pod)
    await cluster.gone(claim)


@pytest.mark.kubernetes("1.34")
async def test_no_pod_goes_to_a_kubelet_that_would_mishandle_its_extended_resource(cluster, node):
    async def add_pod(name, resource):
        containers = [container("main") | {"resources": {"limits": {resource: 1}}}]
        return await cluster.add_pod(name, hostNetwork=True, containers=containers)

    async def list_on_node(amount):
        amounts = {"example.com/accel": amount}
        status = {"status": {"capacity": amounts, "allocatable": amounts}}
        await cluster.patch(await cluster.get("Node", NAME), status, "status")

    await add_accel_class(cluster, "whole", extendedResourceName="example.com/accel")
    await list_on_node("0")
    implicit = await add_pod("implicit", f"deviceclass.resource.kubernetes.io/{ACCEL}")
    await cluster.unschedulable(implicit, "would start the pod without")
    await cluster.unschedulable(pod := await add_pod("p", "example.com/accel"), "would reject")
    await list_on_node(None)
    assert await seen_by(cluster, node, pod)
    await delete(cluster, node, pod)


async def test_a_negotiated_device_and_its_allocators_data_reach_the_container(cluster, node):
    await add_fabric(cluster)
    pod = await start_pod(cluster, "fabric")
    assert await seen_by(cluster, node, pod) == await fabric_view(cluster, pod)
    await delete(cluster, node, pod, "fabric")


@pytest.mark.kubernetes(since="1.33")
async def test_with_both_kinds_each_container_gets_only_its_own_partition(cluster, node):
    await add_accel(cluster, "quarter", requests={"left": 1, "right": 1})
    await add_fabric(cluster)
    containers = [
        container("left", {"name": "accel", "request": "left"}),
        container("right", {"name": "accel", "request": "right"}, {"name": "fabric"}),
    ]
    pod = await start_pod(cluster, "accel", "fabric", containers=containers)
    _, allocation = await allocation_of(cluster, pod, "accel")
    views = {result.request: accel_view(result.device) for result in allocation.devices.results}
    assert await seen_by(cluster, node, pod, "left") == views["left"]
    fabric = await fabric_view(cluster, pod)
    assert await seen_by(cluster, node, pod, "right") == views["right"] | fabric
    await delete(cluster, node, pod, "accel", "fabric")


@pytest.mark.kubernetes(since="1.31")
async def test_bad_config_is_explained_in_the_pods_events(cluster, node):
    await add_accel(cluster, parameters={"mode": "turbo"})
    pod = await start_pod(cluster, "accel")

    async def explained():
        return any("bad config: mode" in event["message"] for event in await cluster.events(pod))

    await cluster.wait_for(explained)
    assert node.output(pod, "main") == []
    await delete(cluster, node, pod, "accel")


@pytest.mark.kubernetes(since="1.34")
async def test_a_devices_health_reaches_the_pods_status(cluster, node):
    async def until_health_is(wanted):
        def has_it(pod):
            [claim] = pod["status"]["containerStatuses"][0]["allocatedResourcesStatus"]
            return [resource["health"] for resource in claim["resources"]] == [wanted]

        await cluster.until(pod, has_it, what=f"be {wanted}")

    # Kubelet 1.34 shows health only for a claim that the pod calls by the claim's own name.
    await add_accel_class(cluster, "whole")
    claim = await cluster.add_claim("accel", ACCEL)
    containers = [container("main", {"name": "accel"})]
    pod = await cluster.add_pod("p", [claim], hostNetwork=True, containers=containers)
    [result] = decode_object(await cluster.allocated(claim)).status.allocation.devices.results
    await until_health_is("Healthy")
    (fault := node.faults / result.device).touch()
    await until_health_is("Unhealthy")
    fault.unlink()
    await delete(cluster, node, pod)
    await cluster.released(claim)


async def test_a_driver_that_is_killed_before_its_reply_answers_from_its_checkpoint(cluster, node):
    node.start_driver("tests.kubelet.dying_driver")
    await cluster.wait_for(lambda: node.registrations() >= 2)
    await add_fabric(cluster)
    pod = await start_pod(cluster, "fabric")
    await cluster.wait_for(lambda: node.exit_status("driver") == -signal.SIGKILL)
    assert ": prepared claim" in node.log("driver")
    assert node.output(pod, "main") == []

    node.start_driver()
    await cluster.wait_for(lambda: node.registrations() >= 2)
    # By itself the kubelet tries again after a minute or more. Any change to the pod hurries it.
    await cluster.patch(pod, {"metadata": {"annotations": {"example.com/retry": "now"}}})
    assert await seen_by(cluster, node, pod) == await fabric_view(cluster, pod)
    await delete(cluster, node, pod, "fabric")
    assert ": prepared claim" not in node.log("driver")
    assert ": unprepared claim" in node.log("driver")


async def test_a_restarted_kubelet_finds_the_driver_and_unprepares(cluster, node):
    async def slices():
        found = await cluster.list("ResourceSlice", fields=f"spec.nodeName={NAME}")
        return {each["metadata"]["uid"] for each in found}

    await add_fabric(cluster)
    pod = await start_pod(cluster, "fabric")
    await seen_by(cluster, node, pod)
    registrations, files = node.registrations(), node.leftovers()
    wiped = await cluster.wait_for(slices) if cluster.minor >= 31 else None

    node.start_kubelet()
    await cluster.wait_for(lambda: node.registrations() >= registrations + 2)
    if wiped:  # A kubelet that starts deletes its node's slices.

        async def published_again():
            return await slices() - wiped

        await cluster.wait_for(published_again)
    assert node.leftovers() == files
    await delete(cluster, node, pod, "fabric")
