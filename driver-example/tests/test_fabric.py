import itertools
import random

import pytest

from dra import Claim, Node, Request, Unsuitable
from dra.testing import check_allocator
from dra_example.fabric import Fabric
from dra_example.fabric_allocator import RACK, FabricAllocator, FabricSettings
from dra_example.fabric_client import FabricError
from dra_example.fabric_manager import FabricManager

A1, A2, B1 = (Node(name, {RACK: name[0]}) for name in ("a1", "a2", "b1"))


@pytest.fixture
def manager():
    return FabricManager("sesame")


@pytest.fixture
async def settings(manager, tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    yield {"url": await manager.start(), "token_file": tmp_path / "token"}
    await manager.close()


@pytest.fixture
async def allocator(settings):
    allocator = FabricAllocator()
    allocator.settings = FabricSettings(**settings)
    await allocator.start()
    yield allocator
    await allocator.close()


def claim(name, count, allocation=None, **parameters):
    parsed = Fabric.Parameters(**parameters)
    request = Request("default", count, parsed)
    return Claim(name, "default", name, (request,), parsed, allocation=allocation)


async def test_it_keeps_the_contract(manager, settings):
    manager.seconds = (0, 0.005)
    await check_allocator(FabricAllocator, labels={RACK: "a"}, settings=settings)
    assert not manager.attachments


async def test_it_keeps_the_contract_with_the_manager_inside():
    await check_allocator(Fabric, labels={RACK: "a"})


async def test_the_nodes_of_a_rack_share_its_accelerators(allocator, manager):
    manager.racks = {"b": 2}
    (first,) = await allocator.allocate([claim("first", 3)], A1)
    assert first.data == {"rack": "a", "accelerators": ["accel-0", "accel-1", "accel-2"]}
    pair = [claim("x", 1), claim("y", 1)]
    assert await allocator.unsuitable_nodes(pair, [A2, B1, Node("loose")]) == {
        "a2": "rack a has 1 of 2 accelerators free",
        "loose": f"the node has no label {RACK}",
    }
    with pytest.raises(Unsuitable, match="rack a has 0 of 1"):
        await allocator.allocate(pair, A2)
    given = [each.devices["default"] for each in await allocator.allocate(pair, B1)]
    assert sorted(given) == [["accel-0"], ["accel-1"]]


async def test_a_claim_may_name_its_rack_and_an_immediate_one_must(allocator):
    assert list(await allocator.unsuitable_nodes([claim("c", 1, rack="b")], [A1, B1])) == ["a1"]
    (allocation,) = await allocator.allocate([claim("c", 1, rack="b")], None)
    assert allocation.available_on == {RACK: "b"}
    with pytest.raises(Unsuitable, match="no rack"):
        await allocator.allocate([claim("d", 1)], None)


@pytest.mark.parametrize("seed", range(30))
async def test_room_is_made_whenever_it_can_be_and_with_no_needless_claim(allocator, manager, seed):
    rng, manager.accelerators, held = random.Random(seed), 8, []
    for number, node in zip(range(10), itertools.cycle([A1, B1])):
        count = rng.randint(1, 3)
        if not await allocator.unsuitable_nodes([claim("next", count)], [node]):
            (allocation,) = await allocator.allocate([claim(f"c{number}", count)], node)
            held.append(claim(f"c{number}", count, allocation))

    def size(claims):
        return sum(c.requests[0].count for c in claims if c.allocation.data["rack"] == "a")

    missing = rng.randint(1, size(held))
    candidates = rng.sample(held, len(held) - 2)
    wanting = [claim("urgent", 8 - size(held) + missing)]
    victims = (await allocator.make_room(wanting, [A2], candidates))["a2"]
    assert (size(victims) >= missing) == bool(victims) == (size(candidates) >= missing)
    assert all(size(victims) - size([victim]) < missing for victim in victims)


async def test_of_equal_claims_the_least_important_makes_room(allocator):
    held = []
    for name in ("least", "most"):
        held.append(claim(name, 2, *await allocator.allocate([claim(name, 2)], A1)))
    assert await allocator.make_room([claim("urgent", 1)], [A1], held) == {"a1": held[:1]}


async def test_a_wrong_token_is_named_and_a_rotated_one_is_used(allocator, manager, settings):
    manager.token = "rotated"
    with pytest.raises(FabricError, match="GET /attachments: 401 the token is wrong"):
        await allocator.restore([])
    settings["token_file"].write_text("rotated")
    await allocator.restore([])


async def test_a_failed_attachment_holds_its_devices_until_it_is_undone(allocator, manager):
    manager.failing = 1
    with pytest.raises(FabricError, match="503"):
        await allocator.allocate([claim("c", 3)], A1)
    assert len(manager.free("a")) == 1
    await allocator.deallocate(claim("c", 3))
    assert not manager.attachments


async def test_reconcile_detaches_only_what_has_landed_late(allocator, manager):
    held = claim("held", 1, *await allocator.allocate([claim("held", 1)], A1))
    for owner in ("held", "busy", "gone"):
        await allocator.fabric.attach(owner, "a", 1)
    await allocator.reconcile([held, claim("busy", 1)])
    left = [(each.owner, each.accelerators) for each in manager.attachments.values()]
    assert left == [("held", ["accel-0"]), ("busy", ["accel-2"])]


async def test_only_a_failed_device_replaces_its_pod(allocator, manager):
    reports, held = [], []
    allocator.report_failure = lambda uid, _, replace_pod=False: reports.append((uid, replace_pod))
    for name in ("failed", "forgotten", "sound"):
        held.append(claim(name, 1, *await allocator.allocate([claim(name, 1)], A1)))
    manager.failed.add(("a", "accel-0"))
    await allocator.deallocate(held[1])
    await allocator.reconcile(held)
    assert reports == [("failed", True), ("forgotten", False)]


async def test_a_full_rack_is_still_full_after_a_restart(dra_cluster):
    cluster = dra_cluster
    await cluster.add_node("a1", {RACK: "a"})
    await cluster.add_class("fabric", Fabric.driver)
    await cluster.add_claim("first", "fabric", 3, parameters={"rack": "a"})
    await cluster.add_pod("first", ["first"], nodeName="a1")
    running = await cluster.run_controller(Fabric())
    await cluster.allocated("first")
    await running.stop()

    await cluster.run_controller(Fabric())
    second = await cluster.add_claim("second", "fabric", 2)
    await cluster.add_pod("second", [second], nodeName="a1")
    (event,) = await cluster.wait_for(lambda: cluster.events(second))
    assert "rack a has 1 of 2 accelerators free" in event["message"]
    await cluster.delete_pod("first")
    await cluster.allocated(second)
