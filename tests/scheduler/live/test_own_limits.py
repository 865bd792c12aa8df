"""Keeping off drivers that are not owned, and noticing when others do not keep off ours."""

import pytest

from dra.api.claims import PUBLISHED_FINALIZER
from dra.api.errors import InputError
from dra.scheduler.config import SchedulerConfig
from tests.scheduler import support
from tests.scheduler.live.owning import ABSENT, NIC, event, own
from tests.scheduler.live.test_published import add_gpus, allocate_by_hand
from tests.scheduler.support import (
    GPU,
    begin,
    decision_of,
    model,
    node,
    pod,
    profile_for,
)

published = pytest.mark.kubernetes(since="1.31")
ADD_NIC = f"add --own {NIC}"


def device_class(name, driver=None, **spec):
    selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}] if driver else []
    return model("DeviceClass", name, spec={"selectors": selectors, **spec})


def claim_for(name, *requests, **fields):
    named = [{"name": f"r{number}", **request} for number, request in enumerate(requests)]
    metadata = {"namespace": "ns", "finalizers": [PUBLISHED_FINALIZER]}
    return model("ResourceClaim", name, metadata, spec={"devices": {"requests": named}}, **fields)


def exactly(class_name, **more):
    return {"exactly": {"deviceClassName": class_name, **more}}


def decide(*objects, drivers=(GPU,), subject=None):
    """One node with a GPU and a NIC, and a pod with the claim `c`."""
    pool = {"name": "n1", "resourceSliceCount": 1}
    nics = {"driver": NIC, "nodeName": "n1", "pool": pool, "devices": [{"name": "nic"}]}
    subject = subject or pod("p", claims=["c"])
    cluster = [
        node("n1"),
        support.gpus("n1", 1),
        model("ResourceSlice", "nics", spec=nics),
        device_class("gpu", GPU, extendedResourceName="example.com/gpu"),
        device_class("nic", NIC),
        device_class("any"),
    ]
    profile = profile_for([*cluster, *objects, subject], config={"ownership": {"drivers": drivers}})
    decision = decision_of(profile, subject, 0)
    if decision.node:
        begin(profile, decision)
    return decision, profile.snapshot


NIC_FIRST = {"firstAvailable": [{"name": n, "deviceClassName": n} for n in ("nic", "gpu")]}


@pytest.mark.parametrize("request_", [exactly("any"), NIC_FIRST])
@pytest.mark.parametrize("owned", [GPU, NIC])
def test_of_the_drivers_that_match_only_an_owned_one_is_used(request_, owned):
    _, snapshot = decide(claim_for("c", request_), drivers=[owned])
    [result] = snapshot.claims.current["ns/c"].status.allocation.devices.results
    assert result.driver == owned


@pytest.mark.parametrize(
    "requests",
    [
        [exactly("nic")],
        [exactly("gpu"), exactly("nic")],
        [exactly("any", count=2)],
        [exactly("any", allocationMode="All")],
    ],
)
def test_a_pod_that_needs_another_driver_is_told_which_to_add(requests):
    decision, _ = decide(claim_for("c", *requests))
    assert not decision.node
    assert ADD_NIC in decision.message("ns")
    assert decide(claim_for("c", *requests), drivers=[GPU, NIC])[0].node == "n1"


@pytest.mark.parametrize(("drivers", "released"), [([GPU], []), ([GPU, NIC], ["idle"])])
def test_an_idle_claim_with_another_drivers_device_is_not_freed(drivers, released):
    results = [
        {"request": "r0", "driver": driver, "pool": "n1", "device": device}
        for driver, device in ((GPU, "gpu-0"), (NIC, "nic"))
    ]
    status = {"allocation": {"devices": {"results": results}}}
    idle = claim_for("idle", exactly("any", count=2), status=status)
    decision, _ = decide(idle, claim_for("c", exactly("gpu")), drivers=drivers)
    assert [claim.name for claim in (decision.room.released if decision.room else ())] == released


def test_an_extended_resource_of_another_driver_is_refused_like_a_claim():
    requests = {"deviceclass.resource.kubernetes.io/nic": 1}
    decision, _ = decide(subject=pod("p", containers=[{"resources": {"requests": requests}}]))
    assert not decision.node
    assert ADD_NIC in decision.message("ns")


@pytest.mark.parametrize("name", ["", f"{GPU},{NIC}", "two words", "x" * 64])
def test_what_is_not_one_drivers_name_is_refused(name):
    with pytest.raises(InputError, match=r"--own: .* is not one driver's name"):
        SchedulerConfig().owning([name])


@pytest.mark.kubernetes(since="1.34")
async def test_another_schedulers_pod_is_told_of_both_limits(cluster):
    await cluster.add_node("n1")
    await cluster.add_device_class("gpu", driver=GPU, extendedResourceName="example.com/gpu")
    await cluster.add_device_class("nic", driver=NIC)
    await cluster.add_slice("n1", GPU, ["gpu"])
    await cluster.add_slice("n1", NIC, ["nic"])
    await own(cluster)
    container = {"name": "c", "image": "i", "resources": {"limits": {"example.com/gpu": 1}}}
    extended = await cluster.add_pod("extended", scheduler=ABSENT, containers=[container])
    claims = [await cluster.add_claim(name, name) for name in ("gpu", "nic")]
    both = await cluster.add_pod("both", claims, scheduler=ABSENT)
    await event(cluster, extended, "FailedAllocation", "set schedulerName to dra-scheduler")
    await event(cluster, both, "FailedAllocation", ADD_NIC)
    assert [await cluster.get(claim) for claim in claims] == claims


@published
async def test_a_device_that_is_allocated_twice_raises_one_event_a_claim_and_a_metric(cluster):
    await add_gpus(cluster, n1=3)
    scheduler = await cluster.run_scheduler()
    alone = await allocate_by_hand(cluster, "alone", "gpu-0", [])
    pair = [await allocate_by_hand(cluster, name, "gpu-1", []) for name in "ab"]
    for claim in pair:
        await event(cluster, claim, "AllocatedTwice", "device gpu-1 in pool n1")
    gauge = f'dra_overbooked_devices{{driver="{GPU}"}} 1.0'
    assert gauge in scheduler.program.metrics.render().decode()

    later = [await allocate_by_hand(cluster, name, "gpu-2", []) for name in "cd"]
    await event(cluster, later[1], "AllocatedTwice")
    assert [each["count"] for each in await cluster.events(pair[0])] == [1]
    assert not await cluster.events(alone)
