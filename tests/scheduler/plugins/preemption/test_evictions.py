"""Preemption for published devices and for CPU, on a real server."""

import asyncio
import os

import pytest

from dra.scheduler.framework import Plugin, Status
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(since="1.32", once=True)

SMALL = {"small0", "small1", "small2", "small3"}
FREEING = "room that is being freed on node n"


async def crowd(stage, grace):
    """An 8-GPU node held by one 4-GPU pod and four 1-GPU pods, and more pods queued for it."""
    await stage.gpu_node()
    scheduler = await stage.cluster.run_scheduler()
    await stage.running("big", 1, 4, grace)
    await asyncio.gather(*(stage.running(name, 1, 1, grace) for name in SMALL))
    for name, count in [("queued1", 1), ("queued4", 4)]:
        await stage.cluster.unschedulable(await stage.pod(name, 1, count))
    return scheduler


async def test_an_urgent_pod_evicts_exactly_one_pod_and_gets_its_devices(stage, cluster):
    await crowd(stage, grace=0)
    big, freed = await cluster.get("Pod", "big"), await stage.devices("big")
    urgent = await stage.pod("urgent", 9, 4)
    assert await cluster.bound(urgent) == "n"
    assert await stage.devices(urgent) == freed
    assert await stage.staying() == SMALL | {"urgent"}
    assert "Preempted by pod urgent" in await stage.preempted_event(big)


async def test_the_same_with_a_victim_that_is_slow_to_terminate(stage, cluster):
    await crowd(stage, grace=30)
    freed = await stage.devices("big")
    urgent = await stage.pod("urgent", 9, 4)
    assert await stage.evicted(1) == {"big"}
    assert await stage.nomination("urgent") == "n"
    big = await cluster.get("Pod", "big")
    assert big["metadata"]["deletionGracePeriodSeconds"] == 30
    [mark] = [c for c in big["status"]["conditions"] if c["type"] == "DisruptionTarget"]
    assert (mark["status"], mark["reason"]) == ("True", "PreemptionByScheduler")

    await cluster.patch(urgent, {"metadata": {"labels": {"try": "again"}}})
    await cluster.unschedulable(urgent, FREEING)
    await asyncio.sleep(float(os.environ.get("DRA_TEST_TERMINATION_SECONDS", 0)))
    assert await stage.terminating() == {"big"}
    await cluster.delete_pod("big")
    await cluster.bound(urgent)
    assert await stage.devices(urgent) == freed
    assert await stage.staying() == SMALL | {"urgent"}


async def test_devices_freed_one_by_one_stay_held_across_a_restart(stage, cluster):
    scheduler = await crowd(stage, grace=30)
    urgent = await stage.pod("urgent", 9, 6)
    victims = await stage.evicted(3)
    assert len(victims & SMALL) == 2
    for turn, victim in enumerate(sorted(victims)):
        if turn == 1:
            await scheduler.stop()
        claim = await cluster.claim_of(victim)
        await cluster.delete_pod(victim)
        await cluster.released(claim)
        if turn == 1:
            await cluster.run_scheduler()
            await cluster.unschedulable(urgent, FREEING)
        await cluster.unschedulable(await stage.pod(f"late{turn}", 1, 1))
    await cluster.bound(urgent)
    assert await stage.staying() == SMALL - victims | {"urgent"}


async def test_a_pod_that_never_preempts_waits(stage, cluster):
    await stage.gpu_node(count=1)
    await cluster.run_scheduler()
    await stage.running("low", 1, 1)
    polite = {"kind": "PriorityClass", "value": 9, "preemptionPolicy": "Never"}
    await cluster.create(polite | {"metadata": {"name": "polite"}})
    pod = await stage.pod("polite", None, 1, priorityClassName="polite")
    await cluster.unschedulable(pod, "0/1 nodes")
    assert (await stage.staying(), await stage.nomination("polite")) == ({"low"}, None)
    await cluster.delete_pod("low")
    await cluster.bound(pod)


async def test_a_real_budget_protects_its_pod(stage, cluster):
    await cluster.add_node("n", cpu=2)
    await stage.pod("guarded", 1, cpu=1, nodeName="n", labels={"app": "a"})
    await stage.pod("dear", 2, cpu=1, nodeName="n")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "a"}}}
    await cluster.create({"kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec})
    await cluster.run_scheduler()
    await stage.running("urgent", 9, cpu=1)
    assert await stage.staying() == {"guarded", "urgent"}


class Gate(Plugin):
    """Holds the pod called `held` back, until it is opened."""

    def __init__(self):
        self.holding, self.open = asyncio.Event(), False

    def holds(self, pod):
        if pod.name != "held" or self.open:
            return False
        self.holding.set()
        return True


class AtPermit(Gate):
    def permit(self, state, pod, node_name):
        return Status.wait(600) if self.holds(pod) else None


class AtPreBind(Gate):
    async def pre_bind(self, state, pod, node_name):
        if self.holds(pod):
            await asyncio.Event().wait()


@pytest.mark.parametrize("kind", [AtPermit, AtPreBind])
async def test_a_victim_that_is_not_bound_yet_is_rejected_not_deleted(stage, cluster, kind):
    await stage.gpu_node(count=1)
    await cluster.run_scheduler(plugins=[gate := kind()])
    held = await stage.pod("held", 1, 1, grace=30)
    await cluster.wait_for(gate.holding.is_set)
    await stage.running("urgent", 9, 1)
    await stage.preempted_event(held)
    gate.open = True
    await cluster.delete_pod("urgent")
    await cluster.bound(held)
    # It no longer counts as leaving, so the next urgent pod has to evict it.
    await stage.pod("next", 9, 1)
    assert await stage.evicted(1) == {"held"}


async def test_a_victim_whose_attempt_is_being_undone_is_not_deleted(stage, cluster):
    class SlowToUndo(Gate):
        def permit(self, state, pod, node_name):
            return Status.unschedulable("no") if pod.name == "held" else None

        async def unreserve(self, state, pod, node_name):
            if self.holds(pod):
                await undone.wait()

    undone = asyncio.Event()
    await cluster.add_node("n", cpu=1)
    await cluster.run_scheduler(plugins=[gate := SlowToUndo()])
    held = await stage.pod("held", 1, cpu=1)
    await cluster.wait_for(gate.holding.is_set)
    urgent = await stage.pod("urgent", 9, cpu=1)
    try:
        await stage.preempted_event(held)
    finally:
        undone.set()
    await cluster.bound(urgent)
    assert await cluster.exists("Pod", "held")


async def test_the_hold_outlasts_a_failed_write_of_the_preemptor(stage, cluster):
    await stage.gpu_node(count=1)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await stage.running("low", 1, 1, grace=30)
        await cluster.unschedulable(await stage.pod("queued", 1, 1, grace=30))
        urgent = await stage.pod("urgent", 9, 1)
        await stage.evicted(1)
        proxy.fail(403, "POST", "/pods/urgent/binding", times=2)
        await cluster.delete_pod("low")
        await cluster.wait_for(lambda: len(proxy.requests("POST", "/binding")) > 2)
        assert not proxy.requests("POST", "/pods/queued/binding")
        await cluster.bound(urgent)
        await scheduler.stop()


async def test_a_displaced_nominee_loses_its_node_and_preempts_elsewhere(stage, cluster):
    for node, priority in [("n", 1), ("other", 2)]:
        await cluster.add_node(node, cpu=1)
        await stage.pod(f"on-{node}", priority, grace=30, cpu=1, nodeName=node)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        middle = await stage.pod("middle", 5, cpu=1)
        await cluster.unschedulable(middle, "evicting")
        assert await stage.evicted(1) == {"on-n"}
        # The write that clears its nomination lands only when it has the next one.
        clearing = proxy.hold("PATCH", "/pods/middle/status")
        await stage.pod("urgent", 9, cpu=1)
        known = scheduler.program.snapshot.pods[middle["metadata"]["uid"]]
        await cluster.wait_for(lambda: known.nominated_node == "other")
        clearing.lift()
        assert await stage.evicted(2) == {"on-n", "on-other"}
        await scheduler.stop()
    assert (await stage.nomination("urgent"), await stage.nomination("middle")) == ("n", "other")


async def test_a_nomination_that_no_longer_holds_is_cleared_and_frees_the_devices(stage, cluster):
    await stage.gpu_node(count=2, labels={"wanted": "yes"})
    await cluster.run_scheduler()
    await stage.running("low", 1, 1, grace=30)
    urgent = await stage.pod("urgent", 9, 2, nodeSelector={"wanted": "yes"})
    await stage.evicted(1)
    await cluster.unschedulable(queued := await stage.pod("queued", 1, 1))
    await cluster.patch(await cluster.get("Node", "n"), {"metadata": {"labels": {"wanted": None}}})
    await cluster.bound(queued)
    await cluster.until(urgent, lambda pod: "nominatedNodeName" not in pod["status"])


async def test_a_failure_to_clear_a_nomination_is_not_fatal(stage, cluster):
    await cluster.add_node("n", cpu=1)
    await stage.pod("low", 1, grace=30, cpu=1, nodeName="n")
    async with FaultProxy(cluster.kubeconfig) as proxy:
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await stage.pod("middle", 5, cpu=1)
        await stage.evicted(1)
        refusing = proxy.fail(403, "PATCH", "/pods/middle/status", times=None)
        urgent = await stage.pod("urgent", 9, cpu=1)
        await cluster.unschedulable(urgent, FREEING)
        await cluster.wait_for(lambda: refusing.hits)
        await cluster.delete_pod("low")
        await cluster.bound(urgent)
        await scheduler.stop()


async def test_a_failed_eviction_is_repeated_and_costs_no_other_pod(stage, cluster):
    await cluster.add_node("n", cpu=3)
    for name in "abc":
        await stage.pod(name, 1, cpu=1, nodeName="n")
    async with FaultProxy(cluster.kubeconfig) as proxy:
        refusing = proxy.fail(403, "DELETE", "/pods/", times=1)
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await stage.running("urgent", 9, cpu=2)
        await scheduler.stop()
    assert refusing.hits == 1
    assert await stage.staying() == {"c", "urgent"}


async def test_nobody_is_evicted_for_a_pod_that_has_gone_meanwhile(stage, cluster):
    await cluster.add_node("n", cpu=1)
    await stage.pod("low", 1, grace=30, cpu=1, nodeName="n")
    async with FaultProxy(cluster.kubeconfig) as proxy:
        nomination = proxy.hold("PATCH", "/pods/fleeting/status")
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await stage.pod("fleeting", 9, cpu=1)
        await cluster.wait_for(lambda: nomination.hits)
        await cluster.delete_pod("fleeting")
        nomination.lift()
        known = scheduler.program.snapshot.pods.values
        await cluster.wait_for(lambda: [info.leaving for info in known()] == [False])
        await scheduler.stop()
    assert await stage.staying() == {"low"}


async def test_a_pod_that_counted_on_an_abandoned_eviction_makes_its_own(stage, cluster):
    await cluster.add_node("n", cpu=2)
    await stage.pod("low", 1, grace=30, cpu=2, nodeName="n")
    async with FaultProxy(cluster.kubeconfig) as proxy:
        slow = proxy.hold("GET", "/pods/first$")
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await stage.pod("first", 5, cpu=1)
        await cluster.wait_for(lambda: slow.hits)
        await cluster.unschedulable(await stage.pod("second", 9, cpu=2), FREEING)
        slow.lift()
        assert await stage.evicted(1) == {"low"}
        assert "by pod second" in await stage.preempted_event(await cluster.get("Pod", "low"))
        await scheduler.stop()
