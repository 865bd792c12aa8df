"""Slow and failing attachments, with our scheduler choosing the nodes."""

import asyncio
import random
import time
from collections import Counter

import pytest

from dra import Allocation, Allocator, Unsuitable
from dra.api.allocator_reports import AllocatorActivity
from dra.controller import reports
from tests.controller.support import DRIVER, Seats, Stage
from tests.stored.licences import Licences

once = pytest.mark.kubernetes(once=True)


class Chassis(Allocator):
    """Each chassis has `size` devices. `attach(name, chassis)` stands for the slow call."""

    driver = DRIVER
    concurrency = 64
    timeout = 120

    def __init__(self, size, attach):
        self.size, self.attach, self.books = size, attach, {}

    def free(self, chassis):
        return sorted({f"{chassis}-{n}" for n in range(self.size)} - set(self.books.values()))

    async def allocate(self, claims, node):
        ((claim,), chassis) = claims, node.labels["chassis"]
        if not (free := self.free(chassis)):
            raise Unsuitable("the chassis is full")
        self.books[claim.uid] = free[0]
        await self.attach(claim.name, chassis)
        return [Allocation({claim.requests[0].name: free[:1]})]

    async def deallocate(self, claim):
        self.books.pop(claim.uid, None)


class ChassisWithAnswers(Chassis):
    async def unsuitable_nodes(self, claims, nodes):
        return {node.name: "full" for node in nodes if not self.free(node.labels["chassis"])}


async def start(cluster, allocator, chassis, nodes_each):
    await asyncio.gather(
        cluster.add_class("seats", DRIVER),
        *(cluster.add_node(f"{c}{n}", {"chassis": c}) for c in chassis for n in range(nodes_each)),
    )
    await cluster.run_controller(allocator)
    await cluster.run_scheduler()


async def pod_preferring(cluster, name, chassis, **spec):
    there = {"matchExpressions": [{"key": "chassis", "operator": "In", "values": [chassis]}]}
    preferred = [{"weight": 100, "preference": there}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    claim = await cluster.add_claim(name, "seats")
    return await cluster.add_pod(name, [claim], affinity=affinity, **spec)


async def test_a_pod_leaves_a_chassis_that_keeps_failing(cluster):
    tries = Counter()

    async def attach(name, chassis):
        tries[chassis] += 1
        if chassis == "a":
            raise OSError("switch down")

    await start(cluster, fabric := Chassis(1, attach), "ab", nodes_each=4)
    assert (await cluster.bound(await pod_preferring(cluster, "p", "a"))).startswith("b")
    assert (tries, list(fabric.books.values())) == ({"a": 3 + 3, "b": 1}, ["b-0"])


@once
@pytest.mark.slow
async def test_a_pod_comes_back_if_the_other_nodes_no_longer_have_room(cluster):
    async def attach(name, chassis):
        if (tries := tries_made.pop()) == 1:
            await cluster.add_pod("filler", cpu=64, nodeName="b0")
        if tries <= 3:
            raise OSError

    tries_made = [4, 3, 2, 1]
    await start(cluster, Chassis(1, attach), "ab", nodes_each=1)
    assert await cluster.bound(await pod_preferring(cluster, "p", "a", cpu=1)) == "a0"


@once
@pytest.mark.slow
@pytest.mark.parametrize("controller_lives", [True, False])
async def test_a_pod_keeps_its_room_only_while_its_controller_lives(
    cluster, monkeypatch, controller_lives
):
    monkeypatch.setattr(reports, "_SHORTEST_VALIDITY", 3)
    seats, go, stage = Seats(), asyncio.Event(), Stage(cluster)
    seats.timeout = 3600
    seats.before = {("allocate", name): go.wait for name in ("running", "queued")}
    await asyncio.gather(cluster.add_node("n1", cpu=2), cluster.add_class("seats", DRIVER))
    running = await cluster.run_controller(seats)
    plugin = {"name": "DynamicResources", "settings": {"negotiationHoldSeconds": 2}}
    await cluster.run_scheduler({"profiles": [{"plugins": [plugin]}]})
    for name in ("running", "queued"):
        await cluster.add_pod(name, [await cluster.add_claim(name, "seats")], cpu=1, priority=10)
        await stage.reported(name, AllocatorActivity)
    rival = await cluster.add_pod("rival", cpu=1)
    await cluster.unschedulable(rival, "cpu")
    if not controller_lives:
        # As if killed: it can no longer take its reports back.
        monkeypatch.setattr(reports.ClaimReports, "_set", lambda *_: None)
        await running.stop()
        await cluster.bound(rival)
        return
    past_the_hold = time.time() + 5

    async def renewed_since():
        return (await stage.reported("queued", AllocatorActivity)).is_current(past_the_hold + 3)

    await cluster.wait_for(renewed_since)
    go.set()
    await asyncio.gather(cluster.bound("running"), cluster.bound("queued"))
    assert not (await cluster.get("Pod", "rival"))["spec"].get("nodeName")
    assert seats.history("running") == seats.history("queued") == ["allocate"]


async def test_the_released_tutorials_allocator_runs_with_calls_that_never_overlap(cluster):
    class Watched(Licences):
        running = most = 0

        async def slowly(self, call):
            self.running += 1
            self.most = max(self.most, self.running)
            try:
                await asyncio.sleep(0.02)
                return await call
            finally:
                self.running -= 1

        async def allocate(self, claims, node):
            return await self.slowly(super().allocate(claims, node))

        async def deallocate(self, claim):
            await self.slowly(super().deallocate(claim))

    await asyncio.gather(cluster.add_node("n1"), cluster.add_class("licence", Licences.driver))
    await cluster.run_controller(licences := Watched())
    await cluster.run_scheduler()

    async def run_one(name):
        await cluster.bound(await cluster.add_pod(name, [await cluster.add_claim(name, "licence")]))
        seats = [seat for its in licences.books.values() for seat in its]
        assert len(seats) == len(set(seats)) <= 2
        await cluster.delete_pod(name)
        await cluster.released(name)

    await asyncio.gather(*(run_one(f"p{n}") for n in range(6)))
    assert (licences.most, licences.books) == (1, {})


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Chassis, ChassisWithAnswers])
async def test_fifty_pods_that_want_one_chassis_fill_five_without_waiting_for_each_other(
    cluster, kind
):
    """No attachment ends before all fifty are under way, so none may wait for another."""
    rng, under_way, all_under_way = random.Random(1), set(), asyncio.Event()
    failing = set(rng.sample([f"p{n}" for n in range(50)], 5))

    async def attach(name, chassis):
        if name in failing:
            failing.remove(name)
            await asyncio.sleep(rng.random())
            raise OSError
        under_way.add(name)
        if len(under_way) == 50:
            all_under_way.set()
        await all_under_way.wait()

    await start(cluster, fabric := kind(10, attach), "abcde", nodes_each=2)
    pods = await asyncio.gather(*(pod_preferring(cluster, f"p{n}", "a") for n in range(50)))
    await asyncio.wait_for(all_under_way.wait(), 50)
    nodes = await asyncio.gather(*map(cluster.bound, pods))
    assert Counter(node[0] for node in nodes) == dict.fromkeys("abcde", 10)
    assert len(set(fabric.books.values())) == 50
