"""Allocating for the pods of other schedulers, on a real server beside the real kube-scheduler."""

import asyncio

import pytest

from dra.api.base import VERSION_BUMP_ANNOTATION
from dra.scheduler.framework import Plugin, Status
from tests.controller.support import DRIVER, Seats
from tests.scheduler.live.owning import (
    ABSENT,
    NIC,
    STOCK,
    add_fence,
    bind,
    clear,
    event,
    fence_in_force,
    is_allocated,
    node_of,
    own,
)
from tests.scheduler.live.test_published import STATUS, add_gpus, devices_of, gpu_pod
from tests.scheduler.support import GPU, Attempts, caught_up
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(since="1.31")
with_crds = pytest.mark.kubernetes(since="1.32")


class Avoid(Plugin):
    """A rule that kube-scheduler does not have."""

    def filter(self, state, pod, node):
        return Status.unresolvable("avoided") if "avoid" in node.labels else None


async def test_pods_of_both_schedulers_fill_the_devices_by_our_rules(cluster):
    await add_fence(cluster)
    await add_gpus(cluster, n1=4, n2=4, n3=4, shunned=12)
    await cluster.patch(
        await cluster.get("Node", "shunned"), {"metadata": {"labels": {"avoid": ""}}}
    )
    template = await cluster.add_template("t", "gpu")
    await fence_in_force(cluster)
    await cluster.run_kube_scheduler()
    first = await cluster.add_pod("first", templates=[template], scheduler=STOCK)
    await cluster.unschedulable(first, "fenced")

    await own(cluster, plugins=[Avoid()])
    more = (
        cluster.add_pod(f"p{n}", templates=[template], scheduler=(STOCK, "dra-scheduler")[n % 2])
        for n in range(11)
    )
    taken = set()
    for pod in [first, *await asyncio.gather(*more)]:
        node = await cluster.bound(pod)
        [device] = await devices_of(cluster, await cluster.claim_of(pod))
        assert device[0] == node != "shunned"
        taken.add(device)
    assert len(taken) == 12

    # Here kube-scheduler adds a reservation of its own to an allocation of ours.
    shared = (await cluster.claim_of(first))["metadata"]["name"]
    sharer = await cluster.add_pod("sharer", [shared], scheduler=STOCK)
    assert await cluster.bound(sharer) == await cluster.bound(first)


@with_crds
async def test_an_allocator_works_under_kube_scheduler_which_may_refuse_a_node(cluster):
    class Careless(Plugin):
        def score(self, state, pod, node):
            return 100 * (node.name == "n1")

    await cluster.add_node("n1", taints=[{"key": "k", "effect": "NoSchedule"}])
    await cluster.add_node("n2")
    await cluster.add_class("seats", DRIVER)
    await cluster.run_controller(Seats())
    blind = {"profiles": [{"plugins": [{"name": "TaintToleration", "enabled": False}]}]}
    await cluster.run_scheduler(blind, own=[DRIVER], plugins=[Careless()])
    await cluster.run_kube_scheduler()
    claim = await cluster.add_claim("seat", "seats")
    pod = await cluster.add_pod("p", [claim], scheduler=STOCK)
    assert await cluster.bound(pod) == "n2"
    await event(cluster, pod, "AllocationCleared", "node n1")

    async def context_is_deleted():
        return not await cluster.list("PodSchedulingContext")

    await cluster.wait_for(context_is_deleted)
    await cluster.delete_pod(pod)
    await cluster.released(claim)


@pytest.mark.kubernetes("1.31")
async def test_where_kube_scheduler_negotiates_we_allocate_only_published_devices(cluster):
    await add_fence(cluster)
    await add_gpus(cluster, n1=1, n2=1)
    await fence_in_force(cluster)
    await cluster.add_class("seats", DRIVER)
    await cluster.run_controller(Seats(refuses=["n1"]))
    await cluster.run_kube_scheduler()
    await own(cluster, GPU, DRIVER)
    pod = await gpu_pod(cluster, "p", 1, await cluster.add_claim("seat", "seats"), scheduler=STOCK)
    assert await cluster.bound(pod) == await node_of(cluster, "p") == "n2"


async def test_a_held_pod_takes_room_until_it_goes_and_is_never_written_to(cluster):
    await add_gpus(cluster, n1=1)
    await own(cluster)
    held = await gpu_pod(cluster, "held", cpu=40, scheduler=ABSENT)
    await event(cluster, held, "Allocated", "node n1; absent binds")
    [consumer] = (await cluster.allocated("held"))["status"]["reservedFor"]
    assert consumer["uid"] == held["metadata"]["uid"]

    waiting = await gpu_pod(cluster, "waiting", priority=1000, scheduler=ABSENT)
    await event(cluster, waiting, "FailedAllocation", "0 free")
    big = await cluster.add_pod("big", cpu=40)
    await cluster.unschedulable(big, "Insufficient cpu")
    assert [await cluster.get(held), await cluster.get(waiting)] == [held, waiting]

    await cluster.delete_pod(held)
    await cluster.released("held")
    assert await cluster.bound(big) == await node_of(cluster, "waiting") == "n1"


async def test_a_pod_is_served_once_it_is_ungated_and_the_driver_has_published(cluster):
    await cluster.add_node("n1")
    early = await gpu_pod(cluster, "early", scheduler=ABSENT)
    gated = await gpu_pod(cluster, "gated", scheduler=ABSENT, schedulingGates=[{"name": "g"}])
    await cluster.add_device_class("nic", driver=NIC)
    await cluster.add_slice("n1", NIC, ["nic"])
    theirs = await cluster.add_pod("nic", [await cluster.add_claim("nic", "nic")], scheduler=ABSENT)
    scheduler = await own(cluster)
    assert not scheduler.program.queue.pods

    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["gpu-0", "gpu-1"])
    await event(cluster, early, "Allocated")
    assert not await is_allocated(cluster, "gated")
    await cluster.patch(gated, {"spec": {"schedulingGates": None}})
    await event(cluster, gated, "Allocated")
    assert not await is_allocated(cluster, "nic")
    assert not await cluster.events(theirs)


async def test_each_refused_node_is_tried_once_until_something_changes(cluster):
    await add_gpus(cluster, n1=1, n2=1)
    attempts = Attempts()
    scheduler = await own(cluster, plugins=[attempts], retrySeconds=600)
    pod = await gpu_pod(cluster, "p", scheduler=ABSENT)
    tried = []
    for _ in range(2):
        tried.append(await node_of(cluster, "p"))
        await clear(cluster, "p")
    assert sorted(tried) == ["n1", "n2"]
    await event(cluster, pod, "FailedAllocation", "2 node(s) on which absent did not bind")
    await caught_up(cluster, scheduler)
    assert not await is_allocated(cluster, "p")
    assert attempts.of["p"] <= 5

    await cluster.patch(await cluster.get("Node", "n2"), {"metadata": {"labels": {"new": ""}}})
    assert await node_of(cluster, "p") == "n2"


async def test_a_hold_survives_a_restart_expires_and_is_tried_again_later(cluster):
    await add_gpus(cluster, n1=1)
    first = await own(cluster)
    pod = await gpu_pod(cluster, "p", cpu=40, scheduler=ABSENT)
    await event(cluster, pod, "Allocated")
    await first.stop()

    big = await cluster.add_pod("big", cpu=40)
    second = await own(cluster)
    await cluster.unschedulable(big, "Insufficient cpu")
    await second.stop()

    third = await own(cluster, holdSeconds=0.1, retrySeconds=600)
    await event(cluster, pod, "HoldExpired")
    assert await cluster.bound(big) == "n1"
    await event(cluster, pod, "FailedAllocation", "pausing")
    assert not await is_allocated(cluster, "p")
    await cluster.delete_pod(big)
    await third.stop()

    await own(cluster, holdSeconds=0.1, retrySeconds=0.1)

    async def tried_twice_more():
        events = await cluster.events(pod)
        return sum(e["count"] for e in events if e["reason"] == "Allocated") >= 3

    await cluster.wait_for(tried_twice_more)


async def test_a_pod_bound_while_our_write_is_unanswered_keeps_its_devices(cluster):
    await add_gpus(cluster, n1=1)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        proxy.lose_answer("PATCH", STATUS)
        scheduler = await own(cluster, kubeconfig=proxy.kubeconfig)
        pod = await gpu_pod(cluster, "p", scheduler=ABSENT)
        claim = await cluster.allocated("p")
        await bind(cluster, pod, "n1")
        await cluster.unschedulable(await gpu_pod(cluster, "next"), "0 free")
        await caught_up(cluster, scheduler, await cluster.get(pod))
        assert await cluster.get(claim) == claim
        await scheduler.stop()


async def test_a_write_that_lands_after_its_pod_has_gone_takes_no_device_twice(cluster):
    await add_gpus(cluster, n1=1)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        write = proxy.hold("PATCH", STATUS)
        scheduler = await own(cluster, kubeconfig=proxy.kubeconfig)
        pod = await gpu_pod(cluster, "p", scheduler=ABSENT)
        await cluster.wait_for(lambda: write.hits)
        await cluster.delete_pod(pod)
        assert await cluster.bound(await gpu_pod(cluster, "next")) == "n1"
        write.lift()
        await cluster.wait_for(lambda: write.answered)
        assert not await is_allocated(cluster, "p")
        await scheduler.stop()


async def test_a_pod_that_is_bound_as_its_hold_expires_gets_devices_again(cluster):
    await add_gpus(cluster, n1=1)
    first = await own(cluster)
    pod = await gpu_pod(cluster, "p", scheduler=ABSENT)
    await event(cluster, pod, "Allocated")
    await first.stop()
    async with FaultProxy(cluster.kubeconfig) as proxy:
        release = proxy.hold("PATCH", STATUS)
        scheduler = await own(cluster, kubeconfig=proxy.kubeconfig, holdSeconds=0.01)
        await cluster.wait_for(lambda: release.hits)
        await bind(cluster, pod, "n1")
        await caught_up(cluster, scheduler, await cluster.get(pod))
        release.lift()
        await event(cluster, pod, "Allocated", "again")
        assert await node_of(cluster, "p") == "n1"
        await scheduler.stop()


async def test_a_late_binding_to_another_node_moves_the_claim_or_is_reported(cluster):
    await add_gpus(cluster, n1=2)
    await cluster.add_node("n2")
    first = await own(cluster)
    pod = await gpu_pod(
        cluster, "p", scheduler=ABSENT, annotations={VERSION_BUMP_ANNOTATION: "expired"}
    )
    await event(cluster, pod, "Allocated", "node n1")
    await first.stop()
    await bind(cluster, pod, "n2")
    await own(cluster)
    await event(cluster, pod, "FailedAllocation", "Delete the pod")
    assert not await is_allocated(cluster, "p")
    await cluster.add_slice("n2", GPU, ["gpu-0"])
    assert await node_of(cluster, "p") == "n2"


async def test_an_expired_hold_on_a_shared_claim_leaves_it_to_the_others(cluster):
    await add_gpus(cluster, n1=1)
    idler = await gpu_pod(cluster, "shared", scheduler=ABSENT)
    first = await own(cluster)
    await event(cluster, idler, "Allocated")
    await cluster.bound(await cluster.add_pod("runner", ["shared"]))
    await first.stop()
    await own(cluster, holdSeconds=0.01)
    await event(cluster, idler, "HoldExpired")
    consumers = (await cluster.allocated("shared"))["status"]["reservedFor"]
    assert [consumer["name"] for consumer in consumers] == ["runner"]


@with_crds
async def test_a_negotiated_hold_expires_and_an_unlisted_driver_is_named(cluster):
    await cluster.add_node("n1")
    await cluster.add_class("seats", DRIVER)
    await cluster.add_class("other", "other.example.com")
    seats = Seats()
    await cluster.run_controller(seats)
    await own(cluster, DRIVER, holdSeconds=0.1, retrySeconds=600)
    pods = {
        name: await cluster.add_pod(name, [await cluster.add_claim(name, name)], scheduler=ABSENT)
        for name in ("seats", "other")
    }
    await event(cluster, pods["other"], "FailedAllocation", "add --own other.example.com")
    await event(cluster, pods["seats"], "HoldExpired")
    await cluster.released("seats")
    assert seats.history("seats") == ["allocate", "deallocate"]
    assert not await cluster.list("PodSchedulingContext")
    assert not (await cluster.get(pods["seats"]))["status"].get("conditions")
