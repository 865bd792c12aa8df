"""Making room for the pods of other schedulers, beside the real kube-scheduler."""

from collections import Counter
from contextlib import suppress

import pytest

from dra.kube import ApiError
from tests.controller.support import DRIVER, Seats
from tests.scheduler.live.owning import (
    ABSENT,
    STOCK,
    add_fence,
    clear,
    event,
    fence_in_force,
    is_allocated,
    node_of,
    own,
)
from tests.scheduler.live.test_published import add_gpus, gpu_pod
from tests.scheduler.support import caught_up

pytestmark = pytest.mark.kubernetes(since="1.31")


async def fenced_gpus(cluster, **nodes):
    """Each node has 64 CPUs."""
    await add_fence(cluster)
    await add_gpus(cluster, **nodes)
    await fence_in_force(cluster)


async def running(cluster, name, node, gpus=0, **spec):
    spec["nodeSelector"] = {"kubernetes.io/hostname": node}
    pod = await (gpu_pod(cluster, name, gpus, **spec) if gpus else cluster.add_pod(name, **spec))
    await cluster.bound(pod)
    return pod


async def polite_pod(cluster, name, priority, **spec):
    """It may not preempt."""
    never = {"value": priority, "preemptionPolicy": "Never"}
    await cluster.create({"kind": "PriorityClass", "metadata": {"name": name}, **never})
    claim = await cluster.add_claim(name, "gpu")

    async def admitted():
        with suppress(ApiError):  # Admission learns of a new class a moment later.
            return await cluster.add_pod(name, [claim], priorityClassName=name, **spec)

    return await cluster.wait_for(admitted)


async def terminating(cluster):
    """With no kubelet, they stay so until the test deletes them."""
    pods = await cluster.list("Pod")
    return {p["metadata"]["name"] for p in pods if "deletionTimestamp" in p["metadata"]}


async def evicted(cluster, pod):
    await cluster.until(pod, lambda now: "deletionTimestamp" in now["metadata"], 20)


async def report(cluster, pod):
    """As a scheduler does that has found no node."""
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    await cluster.patch(pod, {"status": {"conditions": [condition]}}, "status")


async def test_an_urgent_pod_evicts_for_devices_and_gets_them_across_a_restart(cluster):
    await fenced_gpus(cluster, n1=2)
    first = await own(cluster)
    victims = [await running(cluster, name, "n1", 1) for name in "ab"]
    await cluster.run_kube_scheduler()
    rivals = [
        await polite_pod(cluster, "ours", 10),
        await polite_pod(cluster, "theirs", 10, scheduler=STOCK),
    ]
    urgent = await gpu_pod(cluster, "urgent", 2, priority=10, scheduler=STOCK)
    for victim in victims:
        await evicted(cluster, victim)
    await first.stop()

    # The rivals come first in the queue, so only the stored nomination keeps this device.
    await cluster.delete_pod(victims[0])
    await cluster.released("a")
    await caught_up(cluster, await own(cluster))
    assert not any([await is_allocated(cluster, each["metadata"]["name"]) for each in rivals])
    assert "nominatedNodeName" not in (await cluster.get(urgent))["status"]

    await cluster.delete_pod(victims[1])
    assert await cluster.bound(urgent) == "n1"


async def test_nobody_is_evicted_for_a_pod_that_may_not_preempt(cluster):
    await fenced_gpus(cluster, n1=1)
    scheduler = await own(cluster)
    await running(cluster, "holder", "n1", 1, priority=5)
    await cluster.run_kube_scheduler()
    equal = await gpu_pod(cluster, "equal", priority=5, scheduler=STOCK)
    await cluster.unschedulable(equal)
    never = await polite_pod(cluster, "never", 99, scheduler=STOCK)
    await cluster.unschedulable(never)
    orphan = await gpu_pod(cluster, "orphan", priority=10, scheduler=ABSENT)
    await event(cluster, orphan, "FailedAllocation", "until absent has tried the pod")
    await caught_up(cluster, scheduler)
    assert not await terminating(cluster)


async def test_where_kube_scheduler_can_make_room_we_evict_nobody(cluster):
    await fenced_gpus(cluster, n1=1, n2=1)
    await own(cluster)
    await running(cluster, "cheap", "n1", 1)
    big = await running(cluster, "big", "n2", cpu=60, priority=5)
    urgent = await gpu_pod(cluster, "urgent", cpu=10, priority=10, scheduler=STOCK)
    await report(cluster, urgent)
    await event(cluster, urgent, "FailedAllocation", f"waiting for {STOCK} to make room")

    await cluster.run_kube_scheduler()
    await evicted(cluster, big)
    await event(cluster, await gpu_pod(cluster, "rival", scheduler=STOCK), "FailedAllocation")
    await cluster.delete_pod(big)
    assert await cluster.bound(urgent) == "n2"
    assert not await terminating(cluster)


async def test_we_evict_for_the_devices_and_kube_scheduler_for_the_cpus(cluster):
    await fenced_gpus(cluster, n1=1)
    await own(cluster)
    holder = await running(cluster, "holder", "n1", 1)
    big = await running(cluster, "big", "n1", cpu=60)
    await cluster.run_kube_scheduler()
    urgent = await gpu_pod(cluster, "urgent", cpu=10, priority=10, scheduler=STOCK)
    await evicted(cluster, holder)
    await event(cluster, await gpu_pod(cluster, "rival", scheduler=STOCK), "FailedAllocation")
    assert await terminating(cluster) == {"holder"}

    await cluster.delete_pod(holder)
    await evicted(cluster, big)
    conditions = (await cluster.get(big))["status"]["conditions"]
    assert any(each.get("message", "").startswith(f"{STOCK}: preempting") for each in conditions)
    assert not await is_allocated(cluster, "rival")
    await cluster.delete_pod(big)
    assert await cluster.bound(urgent) == "n1"


async def test_if_its_scheduler_makes_no_room_in_time_we_do(cluster):
    await add_gpus(cluster, n1=1)
    await own(cluster, holdSeconds=0.2)
    big = await running(cluster, "big", "n1", cpu=60)
    await report(cluster, await gpu_pod(cluster, "p", cpu=10, priority=10, scheduler=ABSENT))
    await evicted(cluster, big)


async def test_a_pod_that_its_scheduler_keeps_refusing_stops_evicting(cluster):
    await add_gpus(cluster, n1=1)
    await own(cluster, retrySeconds=0.05)
    victim = await running(cluster, "v0", "n1", 1)
    pod = await gpu_pod(cluster, "p", priority=10, scheduler=ABSENT)
    await event(cluster, pod, "FailedAllocation", "until absent has tried the pod")
    await report(cluster, pod)
    for number in range(1, 4):
        await evicted(cluster, victim)
        await cluster.delete_pod(victim)
        assert await node_of(cluster, "p") == "n1"
        victim = await gpu_pod(cluster, f"v{number}")
        await cluster.unschedulable(victim)
        await clear(cluster, "p")
        await cluster.bound(victim)
    await event(cluster, pod, "FailedAllocation", "keeps refusing")
    assert not await terminating(cluster)


@pytest.mark.kubernetes(since="1.32")
async def test_we_make_all_the_room_for_a_pod_with_a_negotiated_claim(cluster):
    """kube-scheduler finds no class for it, and so looks at no node."""
    await cluster.add_node("n1")
    await cluster.add_class("seats", DRIVER)
    await cluster.run_controller(Seats())
    await own(cluster, DRIVER)
    big = await running(cluster, "big", "n1", cpu=60)
    await cluster.run_kube_scheduler()
    claim = await cluster.add_claim("seat", "seats")
    urgent = await cluster.add_pod("urgent", [claim], cpu=10, priority=10, scheduler=STOCK)
    await evicted(cluster, big)
    await cluster.delete_pod(big)
    assert await cluster.bound(urgent) == "n1"


@pytest.mark.kubernetes(since="1.34")
async def test_a_node_that_kube_scheduler_expects_is_neither_preferred_nor_held(cluster):
    await fenced_gpus(cluster, **{f"n{n}": 8 for n in range(6)})
    pods = [await gpu_pod(cluster, f"p{n}", cpu=0, scheduler=STOCK) for n in range(24)]
    stock = await cluster.run_kube_scheduler("--feature-gates=NominatedNodeNameForExpectation=true")
    for pod in pods:
        await cluster.unschedulable(pod, "fenced")
    await stock.stop()
    # It clears the field when the fence turns it down. A busy one is caught before that.
    for number, pod in enumerate(pods):
        await cluster.patch(pod, {"status": {"nominatedNodeName": f"n{number % 6}"}}, "status")

    await own(cluster)
    await cluster.run_kube_scheduler("--feature-gates=NominatedNodeNameForExpectation=true")
    assert sorted(Counter([await cluster.bound(pod) for pod in pods]).values()) == [8, 8, 8]


async def test_a_gated_pod_takes_nothing_and_is_read_again_when_its_gates_go(cluster):
    await fenced_gpus(cluster, n1=1, n2=1)
    scheduler = await own(cluster)
    await running(cluster, "holder", "n1", 1)
    dearer = await running(cluster, "dearer", "n2", 1, priority=5)
    await cluster.run_kube_scheduler()
    gates = [{"name": "kueue.x-k8s.io/admission"}]
    pod = await gpu_pod(cluster, "p", priority=10, scheduler=STOCK, schedulingGates=gates)
    await caught_up(cluster, scheduler, pod)
    assert not scheduler.program.queue.pods

    admitted = {"schedulingGates": None, "nodeSelector": {"kubernetes.io/hostname": "n2"}}
    await cluster.patch(pod, {"spec": admitted})
    await evicted(cluster, dearer)
    await cluster.delete_pod(dearer)
    assert await cluster.bound(pod) == "n2"
    assert not await terminating(cluster)
