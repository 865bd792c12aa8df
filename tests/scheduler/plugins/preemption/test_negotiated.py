"""Preemption for claims that a driver's controller allocates, on a real server."""

import asyncio
import json

import pytest

from dra import Allocator
from dra.api.contexts import advice_annotation
from dra_example.fabric import RACK, Fabric
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes("1.30", "1.34")


class Silent(Fabric):
    make_room = Allocator.make_room


class SlowToDetach(Fabric):
    def __init__(self):
        super().__init__()
        self.detaching, self.detached, self.answers = False, asyncio.Event(), 0

    async def unsuitable_nodes(self, claims, nodes):
        self.answers += 1
        return await super().unsuitable_nodes(claims, nodes)

    async def deallocate(self, claim):
        if await self.fabric.attachments(owner=claim.uid):
            self.detaching = True
            await self.detached.wait()
        await super().deallocate(claim)


async def rack(stage, allocator, cpu=None, **controller):
    """Four accelerators, all in use: two by `low`, and two by `middle`."""
    cluster = stage.cluster
    await cluster.add_node("n", {RACK: "a"}, cpu=2)
    await cluster.add_class("gpu", Fabric.driver)
    await cluster.run_controller(allocator, **controller)
    await cluster.run_scheduler()
    await stage.running("low", 1, 2, grace=30, cpu=cpu)
    await stage.running("middle", 2, 2, grace=30, cpu=cpu)


@pytest.mark.parametrize("cpu", [None, 1], ids=["devices", "cpu-too"])
async def test_the_pods_of_the_claims_that_the_allocator_names_are_evicted(stage, cluster, cpu):
    await rack(stage, Fabric(), cpu)
    await cluster.unschedulable(await stage.pod("queued", 1, 1), "unsuitable")
    urgent = await stage.pod("urgent", 9, 2, cpu=cpu)
    assert await stage.evicted(1) == {"low"}
    await cluster.delete_pod("low")
    await cluster.bound(urgent)
    assert await stage.staying() == {"middle", "urgent"}


@pytest.mark.parametrize("cpu", [None, 1], ids=["devices", "cpu-too"])
async def test_without_the_hook_nobody_is_evicted(stage, cluster, cpu):
    await rack(stage, Silent(), cpu)
    urgent = await stage.pod("urgent", 9, 2, cpu=cpu)
    await cluster.unschedulable(urgent, "no pods of lower priority" if cpu else "unsuitable")
    assert await stage.staying() == {"low", "middle"}


async def test_pods_are_evicted_for_cpu_once_the_driver_has_agreed(stage, cluster):
    await rack(stage, Silent())
    claim = await cluster.claim_of("middle")
    await cluster.delete_pod("middle")
    await cluster.released(claim)
    await stage.running("hog", 1, cpu=2)
    await stage.running("urgent", 9, 2, cpu=1)
    assert await stage.staying() == {"low", "urgent"}


async def test_no_second_round_starts_while_the_driver_is_deallocating(stage, cluster):
    await rack(stage, fabric := SlowToDetach())
    try:
        urgent = await stage.pod("urgent", 9, 2)
        await stage.evicted(1)
        await cluster.delete_pod("low")
        await cluster.wait_for(lambda: fabric.detaching)
        for _ in range(2):  # The first answer is published before the second is begun.
            answers = fabric.answers
            fabric.changed()
            await cluster.wait_for(lambda before=answers: fabric.answers > before)
        await cluster.patch(urgent, {"metadata": {"labels": {"try": "again"}}})
        await cluster.unschedulable(urgent, "being freed")
    finally:
        fabric.detached.set()
    await cluster.bound(urgent)
    assert await stage.staying() == {"middle", "urgent"}


def advised_nodes(context):
    annotations = context["metadata"].get("annotations", {})
    return set(json.loads(annotations.get(advice_annotation(Fabric.driver), "{}")).get("room", ()))


async def test_the_advice_lasts_until_the_refusal_is_withdrawn(stage, cluster):
    async with FaultProxy(cluster.kubeconfig) as proxy:
        await rack(stage, Fabric(), kubeconfig=proxy.kubeconfig)
        urgent = await stage.pod("urgent", 9, 2)
        await stage.evicted(1)
        withdrawal = proxy.hold("PATCH", "/podschedulingcontexts/urgent/status")
        await cluster.delete_pod("low")
        await cluster.wait_for(lambda: withdrawal.hits)
        context = await cluster.get("PodSchedulingContext", "urgent")
        withdrawal.lift()
        await cluster.bound(urgent)
    assert advised_nodes(context) == {"n"}


async def test_the_advice_outlasts_a_failure_of_the_hook(stage, cluster):
    class Flaky(Fabric):
        failures, failing = 0, False

        async def make_room(self, claims, nodes, candidates):
            self.failures += self.failing
            assert not self.failing
            return await super().make_room(claims, nodes, candidates)

    await rack(stage, fabric := Flaky())
    await stage.pod("urgent", 9, 2)
    await stage.evicted(1)
    fabric.failing = True
    fabric.changed()
    await cluster.wait_for(lambda: fabric.failures > 1)
    assert advised_nodes(await cluster.get("PodSchedulingContext", "urgent")) == {"n"}
