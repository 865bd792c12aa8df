"""Gangs on a real API server: whole, or holding nothing."""

import asyncio
from collections import Counter

import pytest

from dra import Unsuitable
from dra.api.gangs import GANG_LABEL
from tests.controller.support import Seats
from tests.scheduler.gangs.racks import marks
from tests.scheduler.live.owning import STOCK, add_fence, event, fence_in_force, own
from tests.scheduler.support import GPU, Attempts, caught_up
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(once=True)


async def add_racks(cluster, **sizes):
    """Nodes with 8 GPUs each, named like r1-0."""

    async def add(rack, number):
        await cluster.add_node(f"{rack}-{number}", {"rack": rack})
        await cluster.add_slice(f"{rack}-{number}", GPU, [f"gpu-{n}" for n in range(8)])

    await cluster.add_device_class("gpu", driver=GPU)
    await asyncio.gather(*(add(rack, n) for rack, size in sizes.items() for n in range(size)))


async def add_member(cluster, name, size, within="", classes=(("gpu", 8),), shares=(), **spec):
    """Its gang is the start of its name."""
    claims = [await cluster.add_claim(f"{name}-{each}", each, count) for each, count in classes]
    gang = marks(name.split("-")[0], size, within)
    return await cluster.add_pod(name, [*claims, *shares], **gang, **spec)


async def add_gang(cluster, name, size, within="", count=None, **options):
    names = [f"{name}-{number}" for number in range(count or size)]
    return [await add_member(cluster, each, size, within, **options) for each in names]


async def all_bound(cluster, pods):
    return sorted([await cluster.bound(pod) for pod in pods])


async def holdings(cluster, gang="g"):
    """How many of its pods are bound, and how many of its claims allocated."""
    pods = [p for p in await cluster.list("Pod") if p["metadata"]["name"].startswith(f"{gang}-")]
    claims = [c for c in await cluster.list("ResourceClaim") if c["metadata"]["name"][0] == gang]
    bound = sum(bool(pod["spec"].get("nodeName")) for pod in pods)
    return bound, sum("allocation" in claim.get("status", {}) for claim in claims)


async def holds_nothing(cluster, gang="g"):
    async def nothing():
        return await holdings(cluster, gang) == (0, 0)

    await cluster.wait_for(nothing)


async def test_a_job_passes_over_a_rack_with_three_free_nodes(cluster):
    await add_racks(cluster, r1=3, r2=6, r3=4)
    await cluster.add_template("gpus", "gpu", 8)
    await cluster.run_scheduler()
    pods = [
        await cluster.add_pod(f"g-{n}", templates=["gpus"], **marks("g", 4, "rack"))
        for n in range(4)
    ]
    assert await all_bound(cluster, pods) == ["r3-0", "r3-1", "r3-2", "r3-3"]


async def test_two_jobs_on_six_nodes_take_turns(cluster):
    await add_racks(cluster, r1=6)
    await cluster.run_scheduler()
    a, b = [], []
    for number in range(4):
        a.append(await add_member(cluster, f"a-{number}", 4))
        b.append(await add_member(cluster, f"b-{number}", 4))
        if number == 2:
            await cluster.unschedulable("a-0", "gang a has only 3 of the 4 members")
    await all_bound(cluster, a)
    for pod in b:
        await cluster.unschedulable(pod, "gang b needs 4 nodes; the cluster has 2")
    assert await holdings(cluster, "b") == (0, 0)
    for pod in a[:2]:
        await cluster.delete_pod(pod)
    await all_bound(cluster, b)


async def test_a_waiting_gang_is_tried_once_for_a_change_and_then_rests(cluster):
    await add_racks(cluster, r1=2)
    pods = await add_gang(cluster, "g", 4, "rack", count=5)
    scheduler = await cluster.run_scheduler(plugins=[attempts := Attempts()])
    await cluster.unschedulable(pods[-1], "the best, r1, has 2")
    for number in (2, 3):
        await cluster.add_node(f"r1-{number}", {"rack": "r1"})
        added = await cluster.add_slice(f"r1-{number}", GPU, [f"gpu-{n}" for n in range(8)])
        if number == 2:
            await cluster.unschedulable(pods[1], "the best, r1, has 3")
            await caught_up(cluster, scheduler, added)
            assert not attempts.of, "counting alone has ruled the rack out"
    await all_bound(cluster, pods[:4])
    await cluster.unschedulable(pods[4], "0/4 nodes are available")
    await cluster.delete_pod(pods[0])
    await cluster.bound(pods[4])


async def test_members_that_disagree_wait_until_the_odd_one_goes(cluster):
    await add_racks(cluster, r1=2)
    await cluster.run_scheduler()
    odd = await add_member(cluster, "g-odd", 3)
    pods = await add_gang(cluster, "g", 2)
    await cluster.unschedulable(pods[1], 'disagree on its size ("2" and "3")')
    await cluster.patch(odd, {"metadata": {"labels": {GANG_LABEL: "other"}}})
    await all_bound(cluster, pods)


async def test_members_that_ask_for_an_extended_resource_are_undone_and_placed_together(cluster):
    await add_racks(cluster, r1=1, r2=2)
    await cluster.add_node("r1-plugin", {"rack": "r1"}, resources={"example.com/gpu": 4})
    await cluster.add_device_class("named", driver=GPU, extendedResourceName="example.com/gpu")
    main = {"name": "main", "image": "work", "resources": {"limits": {"example.com/gpu": 4}}}
    async with FaultProxy(cluster.kubeconfig) as proxy:
        rule = proxy.fail(403, "POST", "/binding")
        await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        pods = await add_gang(cluster, "g", 3, "rack", classes=(), containers=[main])
        assert await all_bound(cluster, pods) == ["r1-0", "r1-0", "r1-plugin"]
        assert (rule.hits, await holdings(cluster)) == (1, (3, 2))


async def test_members_share_a_claim(cluster):
    await add_racks(cluster, r1=2)
    await cluster.run_scheduler()
    await cluster.add_claim("common", "gpu", 2)
    pods = await add_gang(cluster, "g", 3, classes=[("gpu", 2)], shares=["common"])
    assert len(set(await all_bound(cluster, pods))) == 1
    assert len((await cluster.allocated("common"))["status"]["reservedFor"]) == 3


@pytest.mark.parametrize("path", ["/resourceclaims/g-2-gpu/status", "/binding"])
async def test_a_write_that_is_always_refused_leaves_the_room_to_others(cluster, path):
    await add_racks(cluster, r1=3)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        rule = proxy.fail(403, None, path, times=None)
        await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        pods = await add_gang(cluster, "g", 3)
        await cluster.unschedulable(pods[1], "gang g is held up by its member")
        await holds_nothing(cluster)
        rule.lift()
        await all_bound(cluster, pods)


async def test_a_binding_that_fails_after_others_keeps_its_room_and_is_retried(cluster):
    await add_racks(cluster, r1=3)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        rule = proxy.fail(403, "POST", "/g-2/binding", times=None)
        await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        pods = await add_gang(cluster, "g", 3)
        await cluster.wait_for(lambda: rule.hits > 1)
        await cluster.add_claim("other", "gpu", 8)
        await cluster.unschedulable(await cluster.add_pod("other", ["other"]))
        rule.lift()
        await all_bound(cluster, pods)


@pytest.mark.slow
async def test_a_gang_that_stays_short_gives_its_devices_back(cluster):
    await add_racks(cluster, r1=3)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        proxy.fail(403, "POST", "/g-2/binding", times=None)
        await cluster.run_scheduler({"gangs": {"shortSeconds": 0.5}}, kubeconfig=proxy.kubeconfig)
        pods = await add_gang(cluster, "g", 3, terminationGracePeriodSeconds=0)
        await event(cluster, pods[0], "GangIncomplete", "short of its 3 members")
        await cluster.unschedulable(pods[2], "has only 1 of the 3")
        await holds_nothing(cluster)


@pytest.mark.slow
async def test_a_finishing_gang_is_not_short(cluster):
    await add_racks(cluster, r1=2)
    config = {"gangs": {"shortSeconds": 0.2}}
    scheduler = await cluster.run_scheduler(config)
    done, running = pods = await add_gang(cluster, "g", 2)
    await all_bound(cluster, pods)
    await cluster.finish_pod(done)
    await scheduler.stop()
    too_large = await add_member(cluster, "g-late", 2, classes=[("gpu", 9)])
    scheduler = await cluster.run_scheduler(config)
    [gang] = scheduler.program.snapshot.gangs
    await cluster.wait_for(lambda: gang.succeeded)
    await cluster.unschedulable(too_large)
    await asyncio.sleep(0.5)  # Nothing is to happen, so there is nothing to wait for.
    assert "deletionTimestamp" not in (await cluster.get(running))["metadata"]


@pytest.mark.slow
@pytest.mark.parametrize("stays_whole", [True, False])
@pytest.mark.parametrize("path", ["/resourceclaims/g-2-gpu/status", "/g-0/binding", "/g-2/binding"])
async def test_a_restart_at_any_point_ends_whole_or_holding_nothing(cluster, path, stays_whole):
    await add_racks(cluster, r1=3)
    config = {"gangs": {"shortSeconds": 0.3}}
    async with FaultProxy(cluster.kubeconfig) as proxy:
        rule = proxy.hold(None, path)
        scheduler = await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        pods = await add_gang(cluster, "g", 3, "rack", terminationGracePeriodSeconds=0)
        await cluster.wait_for(lambda: rule.hits)
        await cluster.allocated("g-1-gpu")
        await scheduler.stop()
        if not stays_whole:
            await cluster.patch(
                await cluster.get("Node", "r1-2"), {"spec": {"unschedulable": True}}
            )
        await cluster.run_scheduler(config)
        await (all_bound(cluster, pods) if stays_whole else holds_nothing(cluster))


@pytest.mark.slow
async def test_no_claim_is_given_back_while_an_earlier_binding_can_land(cluster):
    await add_racks(cluster, r1=2)
    pods = await add_gang(cluster, "g", 2)
    async with FaultProxy(cluster.kubeconfig) as first, FaultProxy(cluster.kubeconfig) as second:
        binding = first.hold("POST", "/binding")
        scheduler = await cluster.run_scheduler(kubeconfig=first.kubeconfig)
        await cluster.wait_for(lambda: binding.hits)
        await scheduler.stop()
        for node in await cluster.list("Node"):
            await cluster.patch(node, {"spec": {"unschedulable": True}})
        await cluster.run_scheduler(kubeconfig=second.kubeconfig)
        await holds_nothing(cluster)
        writes = [seen for seen in second.requests("PATCH") if b"/fence" in seen.body]
        released = next(
            s for s in second.requests(None, "/resourceclaims/.*/status") if s not in writes
        )
        for pod in pods:
            path = f"/pods/{pod['metadata']['name']}/status"
            assert any(seen.path.endswith(path) and seen.time < released.time for seen in writes)
        binding.lift()
        await cluster.wait_for(lambda: binding.answered)
        assert await holdings(cluster) == (0, 0)


class SeatsByNode(Seats):
    """One claim to a node, which it tells only when it is asked to allocate."""

    def __init__(self, **options):
        super().__init__(**options)
        self.node_of = {}

    async def allocate(self, claims, node):
        [claim] = claims
        if any(self.node_of[uid] == node.name for uid in self.ledger if uid != claim.uid):
            raise Unsuitable("taken")
        self.node_of[claim.uid] = node.name
        return await super().allocate(claims, node)


BOTH = [("gpu", 1), ("seats", 1)]


async def with_seats(cluster, seats, config=None, **racks):
    await add_racks(cluster, **racks)
    await cluster.add_class("seats", seats.driver)
    await cluster.run_controller(seats)
    return await cluster.run_scheduler(config)


@pytest.mark.slow
async def test_members_share_a_negotiated_claim(cluster):
    await with_seats(cluster, seats := Seats(), r1=3)
    await cluster.add_claim("common", "seats")
    await all_bound(cluster, await add_gang(cluster, "g", 3, classes=BOTH, shares=["common"]))
    assert seats.history("common") == ["allocate"]


async def test_each_member_asks_its_driver_for_another_node(cluster):
    await with_seats(cluster, seats := SeatsByNode(), r1=3)
    pods = await add_gang(cluster, "g", 3, "rack", classes=BOTH)
    assert await all_bound(cluster, pods) == ["r1-0", "r1-1", "r1-2"]
    assert Counter(hook for hook, _, _ in seats.calls)["allocate"] == 3


@pytest.mark.slow
async def test_when_a_driver_refuses_one_member_all_are_undone_and_another_rack_is_tried(cluster):
    seats = SeatsByNode(refuses=["r1-2"])
    await with_seats(cluster, seats, r1=3)
    pods = await add_gang(cluster, "g", 3, "rack", classes=BOTH)
    await cluster.wait_for(lambda: seats.count("deallocate") >= 2)
    await holds_nothing(cluster)
    for number in range(4):
        await cluster.add_node(f"r2-{number}", {"rack": "r2"})
        await cluster.add_slice(f"r2-{number}", GPU, [f"gpu-{n}" for n in range(8)])
    assert {node[:2] for node in await all_bound(cluster, pods)} == {"r2"}
    assert len(seats.ledger) == 3


@pytest.mark.slow
async def test_while_a_driver_is_silent_about_one_member_the_others_hold_nothing(cluster):
    seats = Seats()
    settings = {"name": "DynamicResources", "settings": {"negotiationHoldSeconds": 0.3}}
    await with_seats(cluster, seats, {"profiles": [{"plugins": [settings]}]}, r1=2)
    await cluster.add_class("other", (other := Seats(driver="other.example.com")).driver)
    pods = [
        await add_member(cluster, "g-0", 2, classes=BOTH),
        await add_member(cluster, "g-1", 2, classes=[("other", 1)]),
    ]
    await cluster.wait_for(lambda: seats.count("deallocate"))
    await holds_nothing(cluster)
    await cluster.run_controller(other)
    await all_bound(cluster, pods)


@pytest.mark.slow
async def test_kube_scheduler_binds_a_gang_that_we_have_allocated_for(cluster):
    await add_racks(cluster, r1=2, r2=3)
    await add_fence(cluster)
    await fence_in_force(cluster)
    await own(cluster)
    await cluster.run_kube_scheduler()
    on_r1 = {"nodeSelector": {"rack": "r1"}, "scheduler": STOCK}
    await cluster.bound(await add_member(cluster, "g-launcher", 4, "rack", classes=(), **on_r1))
    pods = await add_gang(cluster, "g", 4, "rack", count=2, scheduler=STOCK)
    await event(cluster, pods[1], "FailedAllocation", "has only 2 of the 3 members")
    assert await holdings(cluster) == (1, 0)
    pods.append(await add_member(cluster, "g-2", 4, "rack", scheduler=STOCK))
    assert await all_bound(cluster, pods) == ["r2-0", "r2-1", "r2-2"]

    waiting = await add_gang(cluster, "h", 3, scheduler=STOCK)
    await event(cluster, waiting[2], "FailedAllocation", "needs 3 nodes; the cluster has 2")
    assert await holdings(cluster, "h") == (0, 0)
    await cluster.delete_pod(pods[0])
    await all_bound(cluster, waiting)


@pytest.mark.slow
@pytest.mark.parametrize("times", [1, None])
async def test_a_failed_write_for_kube_scheduler_ends_whole_or_holding_nothing(cluster, times):
    await add_racks(cluster, r1=3)
    await add_fence(cluster)
    await fence_in_force(cluster)
    await cluster.run_kube_scheduler()
    async with FaultProxy(cluster.kubeconfig) as proxy:
        rule = proxy.fail(403, None, "/resourceclaims/g-2-gpu/status", times=times)
        config = {"gangs": {"shortSeconds": 60 if times else 1}}
        await cluster.run_scheduler(config, own=[GPU], kubeconfig=proxy.kubeconfig)
        pods = await add_gang(cluster, "g", 3, scheduler=STOCK, terminationGracePeriodSeconds=0)
        if times:
            await all_bound(cluster, pods)
        else:
            await event(cluster, pods[0], "GangIncomplete", "short of its 3 members")
            await holds_nothing(cluster)
        assert rule.hits
