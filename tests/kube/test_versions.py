"""Every served version becomes the one model, and takes the same writes."""

import pytest

from dra.api import kinds
from dra.api.claims import (
    AllocatedDevices,
    AllocationResult,
    Consumer,
    DeviceResult,
    driver_finalizer,
    negotiation_envelope,
)
from dra.api.routing import route
from dra.api.selectors import NodeSelector
from dra.kube import Conflict, Informer
from dra.kube.claims import ClaimWriter
from dra.kube.contexts import write_question
from dra.testing import Cluster, ControlPlane

DRIVER = "fabric.example.com"
SERVED = {29: "v1alpha2", 30: "v1alpha2", 31: "v1alpha3", 32: "v1beta1", 33: "v1beta2", 34: "v1"}
RACK = {"key": "rack", "operator": "In", "values": ["a"]}
IN_RACK = NodeSelector.model_validate({"nodeSelectorTerms": [{"matchExpressions": [RACK]}]})


async def test_the_selected_versions(cluster):
    await check_version(cluster)


@pytest.mark.parametrize("version", ["1.29", "1.31", "1.32", "1.33"])
@pytest.mark.slow
async def test_the_versions_that_other_tests_seldom_meet(version):
    with ControlPlane(version) as plane:
        async with Cluster(plane) as cluster:
            await check_version(cluster)


async def check_version(cluster):
    served = cluster.client.served.api_version(kinds.CLAIM)
    assert served == cluster.resource_api == f"resource.k8s.io/{SERVED[cluster.minor]}"
    await cluster.add_class("fabric", DRIVER, {"speed": "high"}, suitable_nodes={"rack": "a"})
    await cluster.add_claim("c", "fabric", 2, parameters={"mode": "x"}, immediate=True)
    await cluster.add_template("t", "fabric")
    await cluster.add_pod("p", {"named": "c"}, {"made": "t"})
    await check_negotiated_claims(cluster)
    await check_context(cluster)
    await check_allocation(cluster)
    if cluster.minor >= 31:
        await check_published_devices(cluster)


async def read(cluster, kind, name):
    return await cluster.client.get(kind, cluster.namespace if kind.namespaced else "", name)


async def by_name(cluster, kind):
    served = kind in cluster.client.served
    return {each.name: each for each in (await cluster.client.list(kind))[0]} if served else {}


async def check_negotiated_claims(cluster):
    generated = (await cluster.claim_of("p"))["metadata"]["name"]
    claims = await by_name(cluster, kinds.CLAIM)
    assert claims["c"] == await read(cluster, kinds.CLAIM, "c")
    assert (claims["c"].immediate, claims[generated].immediate) == (True, False)
    assert (await read(cluster, kinds.CLAIM_TEMPLATE, "t")).spec.spec == claims[generated].spec
    pod = await read(cluster, kinds.POD, "p")
    entries = [
        (entry.name, entry.resource_claim_name, entry.resource_claim_template_name)
        for entry in pod.spec.resource_claims
    ]
    assert [tuple(filter(None, entry)) for entry in entries] == [("named", "c"), ("made", "t")]

    classes = [await by_name(cluster, kind) for kind in (kinds.RESOURCE_CLASS, kinds.DEVICE_CLASS)]
    routed = route(claims["c"], *classes)
    assert (routed.driver, routed.node_filters) == (DRIVER, [("fabric", IN_RACK)])

    spec = claims["c"].spec
    (request,) = spec.devices.requests
    assert (request.name, request.exactly.device_class_name) == ("default", "fabric")
    if cluster.minor < 31:
        parameters = await cluster.get(spec.parameters_ref.kind, spec.parameters_ref.name)
        assert parameters["data"] == {"mode": "x", "count": "2"}
    else:
        assert request.exactly.count == 2
        assert spec.devices.config[0].opaque.parameters == {"mode": "x"}


async def check_context(cluster):
    pod = await read(cluster, kinds.POD, "p")
    asked = await write_question(cluster.client, pod, None, ["n1", "n2"], "")
    selected = await write_question(cluster.client, pod, asked, ["n1"], "n1")
    assert selected.controlled_by(pod)
    assert (selected.spec.potential_nodes, selected.spec.selected_node) == (("n1",), "n1")
    with pytest.raises(Conflict):
        await write_question(cluster.client, pod, asked, ["n2"], "n2")


async def check_allocation(cluster):
    writer = ClaimWriter(cluster.client, Informer(cluster.client, kinds.CLAIM))
    result = DeviceResult(request="default", driver=DRIVER, pool="negotiated", device="a-0")
    envelope = negotiation_envelope(DRIVER, {"port": 1, "spare": None}, shareable=True)
    devices = AllocatedDevices(results=(result,), config=(envelope,))
    allocation = AllocationResult(devices=devices, node_selector=IN_RACK)
    pod = await read(cluster, kinds.POD, "p")

    stale = await read(cluster, kinds.CLAIM, "c")
    claim = await writer.add_finalizer(stale, driver_finalizer(DRIVER))
    with pytest.raises(Conflict):
        await writer.allocate(stale, allocation)
    claim = await writer.allocate(claim, allocation, [Consumer.of(pod)])
    stored = claim.status.allocation
    assert (stored.devices, stored.node_selector, stored.negotiated_by) == (
        devices,
        IN_RACK,
        DRIVER,
    )
    assert claim.is_reserved_for(pod)

    claim = await writer.release(claim)
    assert claim.status.deallocation_requested == (cluster.minor < 32)
    await writer.remove_finalizer(await writer.clear(claim), driver_finalizer(DRIVER))
    await cluster.released("c")


async def check_published_devices(cluster):
    device = {
        "name": "gpu-0",
        "attributes": {"index": 0, "fast": True, "model": "a", "firmware": {"version": "1.2.3"}},
        "capacity": {"memory": "80Gi"},
    }
    if cluster.minor >= 33:
        device["taints"] = [{"key": "worn", "effect": "NoSchedule"}]
    await cluster.add_slice("n1", DRIVER, [device], name="s")
    spec = (await read(cluster, kinds.SLICE, "s")).spec
    (found,) = spec.devices
    assert (spec.node_name, spec.pool.name, list(spec.unknown_fields())) == ("n1", "n1", [])
    assert {name: value.wire() for name, value in found.attributes.items()} == {
        "index": {"int": 0},
        "fast": {"bool": True},
        "model": {"string": "a"},
        "firmware": {"version": "1.2.3"},
    }
    assert found.capacity["memory"].wire() == {"value": "80Gi"}
    assert [taint.key for taint in found.taints] == (["worn"] if cluster.minor >= 33 else [])
    assert (kinds.TAINT_RULE in cluster.client.served) == (cluster.minor >= 33)
