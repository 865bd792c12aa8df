"""Our scheduler with our controller."""

import asyncio

import pytest

from dra import Allocation
from tests.controller.support import DRIVER, Seats
from tests.scheduler.support import caught_up
from tests.support.proxy import FaultProxy

OTHER = "other.example.com"
once = pytest.mark.kubernetes(once=True)


async def start(cluster, *allocators, nodes=("n1", "n2"), config=None):
    """Each allocator gets a class that is named after the first word of its driver."""
    await asyncio.gather(
        *(cluster.add_node(name) for name in nodes),
        *(cluster.add_class(each.driver.split(".")[0], each.driver) for each in allocators),
    )
    await cluster.run_controller(*allocators)
    return await cluster.run_scheduler(config)


async def pod_with(cluster, name, *classes, **spec):
    claims = [await cluster.add_claim(f"{name}-{each}", each) for each in classes]
    return await cluster.add_pod(name, claims, **spec)


async def test_a_claim_from_a_template_is_allocated_bound_and_released(cluster):
    seats = Seats(bars=["n1"])
    await start(cluster, seats)
    pod = await cluster.add_pod("p", templates=[await cluster.add_template("t", "seats", 2)])
    assert await cluster.bound(pod) == "n2"
    claim = await cluster.claim_of(pod)
    assert [consumer["name"] for consumer in claim["status"]["reservedFor"]] == ["p"]
    assert seats.ledger == {claim["metadata"]["uid"]: 2}
    await cluster.gone({"kind": "PodSchedulingContext", "metadata": {"name": "p"}})
    await cluster.delete_pod(pod)
    await cluster.released(claim)
    assert seats.ledger == {}


async def test_when_one_driver_refuses_the_other_is_rolled_back(cluster):
    willing, picky = Seats(), Seats(driver=OTHER, refuses=["n1"])
    await start(cluster, willing, picky, nodes=["n1"])
    pod = await pod_with(cluster, "p", "seats", "other")
    await cluster.unschedulable(pod, f"1 node(s) unsuitable for driver {OTHER} (not here)")
    await cluster.wait_for(lambda: willing.history("p-seats")[-1] == "deallocate")
    await cluster.released("p-seats")

    await cluster.add_node("n2")
    assert await cluster.bound(pod) == "n2"
    assert [node for hook, _, node in willing.calls if hook == "allocate"] == ["n1", "n2"]
    assert (len(willing.ledger), len(picky.ledger)) == (1, 1)


@once
async def test_two_drivers_are_heard_before_a_node_is_selected(cluster):
    first, second = Seats(bars=["n1"]), Seats(driver=OTHER, bars=["n2"])
    await start(cluster, first, second, nodes=["n1", "n2", "n3"])
    assert await cluster.bound(await pod_with(cluster, "p", "seats", "other")) == "n3"
    assert first.history("p-seats") == second.history("p-other") == ["allocate"]


@once
async def test_pods_that_each_get_half_do_not_wait_for_each_other(cluster):
    first, second = Seats(1), Seats(1, driver=OTHER)
    await start(cluster, first, second)
    waiting = {name: await pod_with(cluster, name, "seats", "other") for name in "abc"}

    async def a_bound_pod():
        pods = await cluster.list("Pod")
        return next((p["metadata"]["name"] for p in pods if p["spec"].get("nodeName")), None)

    while waiting:
        await cluster.delete_pod(waiting.pop(await cluster.wait_for(a_bound_pod)))


async def test_the_only_suitable_node_is_beyond_the_first_pages(cluster):
    names = [f"n{number:03}" for number in range(280)]
    seats = Seats(bars=names[:-1])
    scheduler = await start(cluster, seats, nodes=names)
    assert await cluster.bound(await pod_with(cluster, "p", "seats")) == names[-1]

    seats.bars.add(names[-1])
    pod = await pod_with(cluster, "q", "seats")
    await cluster.unschedulable(pod, "0/280 nodes are available: 280 node(s) unsuitable")
    await caught_up(cluster, scheduler)
    context = await cluster.get("PodSchedulingContext", "q")
    assert "selectedNode" not in context["spec"]
    forgotten = min(set(names) - set(context["spec"]["potentialNodes"]))
    seats.bars.remove(forgotten)
    seats.changed()
    assert await cluster.bound(pod) == forgotten


async def test_a_waiting_pod_gets_what_another_gives_back(cluster):
    await start(cluster, Seats(1))
    await cluster.bound(first := await pod_with(cluster, "first", "seats"))
    second = await pod_with(cluster, "second", "seats")
    await cluster.unschedulable(
        second, "2 node(s) unsuitable for driver seats.example.com (no seat"
    )
    await cluster.finish_pod(first)
    assert await cluster.bound(second)


@once
async def test_one_of_two_claims_is_allocated_and_there_is_room_for_one_more(cluster):
    seats = Seats(2)
    await start(cluster, seats)
    node = await cluster.bound(await pod_with(cluster, "first", "seats"))
    pod = await cluster.add_pod("p", ["first-seats", await cluster.add_claim("more", "seats")])
    assert await cluster.bound(pod) == node
    assert seats.history("first-seats") == ["allocate"]


@once
@pytest.mark.parametrize("hold", [30, 0])
async def test_a_slow_driver_is_waited_for_and_its_node_stays_selected(cluster, hold):
    seats, go = Seats(), asyncio.Event()
    seats.before["allocate", "p-seats"] = go.wait
    settings = {"name": "DynamicResources", "settings": {"negotiationHoldSeconds": hold}}
    await start(cluster, seats, nodes=["n2"], config={"profiles": [{"plugins": [settings]}]})
    better = {"matchExpressions": [{"key": "better", "operator": "Exists"}]}
    preferred = [{"weight": 100, "preference": better}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    pod = await pod_with(cluster, "p", "seats", affinity=affinity)
    await cluster.unschedulable(pod, f"waiting for driver {DRIVER} to allocate on node n2")
    await cluster.add_node("n1", {"better": "yes"})
    await cluster.bound(await cluster.add_pod("bystander", nodeSelector={"better": "yes"}))
    go.set()
    assert await cluster.bound(pod) == "n2"
    assert seats.history("p-seats") == ["allocate"]


@once
async def test_a_context_that_is_deleted_is_made_again(cluster):
    await cluster.add_node("n1")
    await cluster.add_class("seats", DRIVER)
    await cluster.run_scheduler()
    await cluster.unschedulable(pod := await pod_with(cluster, "p", "seats"), "waiting for driver")
    await cluster.delete("PodSchedulingContext", "p")
    await cluster.run_controller(Seats())
    assert await cluster.bound(pod) == "n1"


async def test_an_immediate_claim_is_waited_for_and_outlives_its_pod(cluster):
    await cluster.add_node("n1")
    await cluster.add_class("seats", DRIVER)
    await cluster.run_scheduler()
    pod = await cluster.add_pod("p", [await cluster.add_claim("c", "seats", immediate=True)])
    await cluster.unschedulable(pod, "to allocate the immediate claim c")
    await cluster.run_controller(seats := Seats())
    await cluster.bound(pod)
    await cluster.delete_pod(pod)
    await cluster.bound(await cluster.add_pod("q", ["c"]))
    # The controller manager of 1.31 knows no immediate claims, and asks for deallocation if it
    # sees the claim without a pod.
    again = ["allocate", "deallocate", "allocate"]
    assert seats.history("c") in (["allocate"], *[again] * (cluster.minor == 31))


async def test_a_claim_that_cannot_be_shared_serves_one_pod_at_a_time(cluster):
    class Exclusive(Seats):
        def allocation(self, claim):
            return Allocation(super().allocation(claim).devices, shareable=False)

    await start(cluster, Exclusive())
    await cluster.bound(first := await pod_with(cluster, "first", "seats"))
    second = await cluster.add_pod("second", ["first-seats"])
    await cluster.unschedulable(second, "claim first-seats is in use, and cannot be shared")
    await cluster.delete_pod(first)
    assert await cluster.bound(second)


async def test_we_never_reserve_for_a_finished_pod_again(cluster):
    """The controller manager does, over and over, so our own requests are what is counted."""
    await cluster.add_node("n1")
    await cluster.add_class("seats", DRIVER)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        controller = await cluster.run_controller(seats := Seats(), kubeconfig=proxy.kubeconfig)
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        claim = await cluster.add_claim("shared", "seats")
        for pod in await asyncio.gather(*(cluster.add_pod(n, [claim]) for n in ("done", "stays"))):
            await cluster.bound(pod)
        writes = len(proxy.requests("PATCH", "/resourceclaims/shared"))
        await cluster.finish_pod("done")
        settled = await cluster.until(claim, lambda c: len(c["status"]["reservedFor"]) == 1)
        await cluster.bound(await pod_with(cluster, "later", "seats"))
        await caught_up(cluster, scheduler, settled)
        assert len(proxy.requests("PATCH", "/resourceclaims/shared")) == writes > 0
        assert seats.history("shared") == ["allocate"]
        await asyncio.gather(scheduler.stop(), controller.stop())


@pytest.mark.slow
async def test_more_pods_share_a_claim_than_it_can_list(cluster):
    limit = 32 if cluster.minor < 32 else 256
    await cluster.add_node("big", pods=300)
    await start(cluster, Seats(), nodes=[])
    claim = await cluster.add_claim("shared", "seats")
    await asyncio.gather(*(cluster.add_pod(f"p{n}", [claim]) for n in range(limit)))
    await cluster.until(claim, lambda c: len(c["status"]["reservedFor"]) == limit)
    last = await cluster.add_pod("last", [claim])
    await cluster.unschedulable(last, f"the limit of {limit} pods in reservedFor")
    await cluster.delete_pod("p0")
    assert await cluster.bound(last) == "big"


@pytest.mark.kubernetes(since="1.32")
async def test_a_claim_that_mixes_kinds_or_drivers_is_refused_by_name(cluster):
    await start(cluster, Seats(), Seats(driver=OTHER))
    await cluster.add_device_class("gpu", driver="gpu.example.com")
    for name, message in [("gpu", "with the published class gpu"), ("other", f"and {OTHER}")]:
        second = {"name": "b", "exactly": {"deviceClassName": name}}
        requests = [{"name": "a", "exactly": {}}, second]
        claim = await cluster.add_claim(name, "seats", requests=requests)
        await cluster.unschedulable(await cluster.add_pod(name, [claim]), message)


@pytest.mark.kubernetes("1.30")
async def test_structured_parameters_are_refused_by_name(cluster):
    await start(cluster)
    fields = {"driverName": DRIVER, "structuredParameters": True}
    await cluster.create({"kind": "ResourceClass", "metadata": {"name": "seats"}, **fields})
    await cluster.unschedulable(await pod_with(cluster, "p", "seats"), "structuredParameters")
