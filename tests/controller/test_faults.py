"""Faulty allocators, lost writes and restarts: nothing leaks, and nobody else is held up."""

import asyncio
import json
import sys
import time
from functools import partial

import pytest

from dra import Allocation, Unsuitable
from dra.controller.server import Controller
from dra.kube import ApiError, connect
from dra.runtime.lifecycle import background
from tests.controller.support import DRIVER, FINALIZER, Seats, uid
from tests.support.proxy import FaultProxy

OTHER = "other.example.com"
STATUS = "/resourceclaims/a/status"
once = pytest.mark.kubernetes(once=True)


async def hang():
    await asyncio.Event().wait()


def raising(error):
    async def act():
        raise error

    return act


@pytest.fixture
async def proxy(cluster):
    async with FaultProxy(cluster.kubeconfig) as proxy:
        yield proxy


@once
async def test_each_kind_of_failure_is_reported_undone_and_retried(cluster, stage):
    class Muddled(Seats):
        def allocation(self, claim):
            if ("nonsense", claim.name) in self.before:
                return Allocation({"default": [""]})
            return super().allocation(claim)

    async def exits():
        sys.exit(3)

    faults = {
        ("allocate", "raises"): (raising(OSError("down")), "allocate raised OSError: down"),
        ("allocate", "exits"): (exits, "allocate raised SystemExit: 3"),
        ("allocate", "cancels"): (raising(asyncio.CancelledError()), "raised CancelledError"),
        ("nonsense", "babbles"): (None, "allocate returned the device name ''"),
        ("unsuitable_nodes", "mute"): (raising(KeyError(1)), "unsuitable_nodes raised KeyError"),
    }
    seats = Muddled()
    seats.before = {key: act for key, (act, _) in faults.items()}
    await cluster.run_controller(seats)
    for (_, name), (_, message) in faults.items():
        await stage.pod(name, select="n1", nodes=["n1"])
        assert (await stage.warning(name, message))["reason"] == "AllocatorFailed"
    await stage.caught_up()
    await cluster.wait_for(lambda: len(seats.ledger) == 1)
    await stage.answered("raises", ())
    seats.before.clear()
    for _, name in faults:
        await cluster.allocated(name)
    history = seats.history("babbles")
    assert history == ["allocate", "deallocate"] * (len(history) // 2) + ["allocate"]


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


class Untraceable(Exception):
    """Fails whoever handles it, and not only whoever prints it."""

    @property
    def __traceback__(self):
        raise RuntimeError("no frames")


class SilentRefusal(Unspeakable, Unsuitable):
    pass


@once
async def test_retries_back_off_whatever_is_raised_although_each_writes_to_the_claim(
    cluster, stage
):
    errors = {"plain": OSError, "unspeakable": Unspeakable, "untraceable": Untraceable}
    times = {name: [] for name in errors}

    async def fail(name):
        times[name].append(asyncio.get_running_loop().time())
        raise errors[name]

    seats = Seats()
    seats.before = {("allocate", name): partial(fail, name) for name in errors}
    seats.before["allocate", "refused"] = raising(SilentRefusal())
    await cluster.run_controller(seats)
    for name in (*errors, "refused"):
        await stage.pod(name, select="n1", nodes=["n1"])
    await cluster.wait_for(lambda: all(len(each) >= 4 for each in times.values()))
    assert all(each[3] - each[0] >= 0.25 + 0.5 + 1 for each in times.values())
    await stage.warning("unspeakable", "allocate raised Unspeakable")
    await stage.answered("refused", ["n1"])


@once
async def test_a_hung_call_holds_up_its_driver_for_one_time_out_and_no_other(cluster, stage):
    seats, others = Seats(), Seats(driver=OTHER)
    seats.timeout = 3600
    seats.before["allocate", "stuck"] = hang
    running = await cluster.run_controller(seats, others)
    await cluster.add_class("others", OTHER)
    await stage.pod("stuck", select="n1")
    await cluster.wait_for(lambda: seats.count("allocate"))
    await stage.pod("foreign", select="n1", class_name="others")
    await stage.pod("asking")
    await asyncio.gather(cluster.allocated("foreign"), stage.answered("asking", ()))

    await running.stop()
    seats.timeout = 0.5
    await cluster.run_controller(seats)
    await cluster.wait_for(lambda: seats.count("allocate", "stuck") >= 2)
    await stage.caught_up()
    await stage.warning("stuck", "allocate did not return within 0.5 s, and was cancelled")


@once
async def test_a_call_that_blocks_the_event_loop_is_interrupted(cluster, stage, monkeypatch):
    async def block():
        time.sleep(600)

    monkeypatch.setattr("dra.controller.hooks._BLOCKING_SECONDS", 0.5)
    seats = Seats()
    seats.before["allocate", "stuck"] = block
    await cluster.run_controller(seats)
    await stage.pod("stuck", select="n1")
    await stage.warning("stuck", "allocate blocked the event loop")
    await stage.pod("good", select="n1")
    await cluster.allocated("good")


@once
async def test_a_call_that_ignores_cancellation_keeps_the_finalizer_until_it_ends(cluster, stage):
    ending = asyncio.Event()

    async def straggle():
        try:
            await hang()
        except asyncio.CancelledError:
            await ending.wait()

    seats = Seats()
    seats.timeout = 0.5
    seats.before["allocate", "a"] = straggle
    await cluster.run_controller(seats)
    await stage.pod("a", select="n1")
    await stage.warning("a", "ignores cancellation")
    claim = await cluster.get("ResourceClaim", "a")
    await cluster.delete(claim)
    await stage.caught_up()
    assert seats.history("a") == ["allocate"]
    assert await cluster.exists(claim)
    ending.set()
    await cluster.gone(claim)
    assert seats.history("a") == ["allocate", "deallocate"]
    assert uid(claim) not in seats.ledger


async def test_a_failing_deallocate_keeps_the_finalizer_and_bars_reservations(cluster, stage):
    seats = Seats()
    seats.before["deallocate", "a"] = raising(Unsuitable("not now"))
    running = await cluster.run_controller(seats)
    await stage.pod("a", select="n1")
    await cluster.allocated("a")
    await cluster.delete_pod("a")
    await stage.warning("a", "deallocate raised Unsuitable: not now")
    claim = await stage.claim("a")
    assert claim.metadata.finalizers == (FINALIZER,)
    assert claim.status.deallocation_requested or not claim.status.allocation
    await running.stop()
    seats.before.clear()
    await cluster.run_controller(seats)
    await cluster.released("a")
    assert (seats.restored, seats.ledger) == ([], {})


@once
async def test_an_allocator_that_cannot_start_is_retried_and_stops_no_other(cluster, stage):
    class Flaky(Seats):
        failing = "start"

        async def start(self):
            await self.step("start")

        async def restore(self, allocated):
            await self.step("restore")

        async def close(self):
            await self.step("close")

        async def step(self, hook):
            self.calls.append((hook, "", None))
            if hook == self.failing:
                raise ConnectionError

    running = await cluster.run_controller(flaky := Flaky(driver=OTHER), Seats())
    await cluster.add_class("others", OTHER)
    await stage.pod("a", select="n1", class_name="others")
    flaky.failing = "restore"
    await cluster.wait_for(lambda: flaky.count("restore"))
    await stage.caught_up()
    assert {hook for hook, _, _ in flaky.calls} == {"start", "restore"}
    flaky.failing = None
    await cluster.allocated("a")
    await running.stop()
    assert (flaky.count("close"), flaky.calls[-1][0]) == (1, "close")


async def test_a_restart_restores_what_is_allocated_and_undoes_the_rest(cluster, stage):
    class Dying(Seats):
        async def allocate(self, claims, node):
            allocations = await super().allocate(claims, node)
            if claims[0].name == "half":
                await hang()
            return allocations

    running = await cluster.run_controller(first := Dying())
    for name in ("kept", "ended"):
        await stage.pod(name, select="n1", count=2, parameters={"tier": "gold"})
        await cluster.allocated(name)
    await stage.pod("half", select="n1")
    await cluster.wait_for(lambda: len(first.ledger) == 3)
    await running.stop()
    await asyncio.gather(cluster.delete_pod("half"), cluster.delete_pod("ended"))
    await cluster.delete("DeviceClass" if cluster.minor == 31 else "ResourceClass", "seats")

    await cluster.run_controller(second := Seats(ledger=first.ledger))
    kept = next(claim for claim in second.restored if claim.name == "kept")
    assert {claim.name for claim in second.restored} - {"ended"} == {"kept"}
    assert kept.allocation == Allocation({"default": ["default-0", "default-1"]}, None, ["n1"])
    assert (kept.requests[0].count, kept.parameters["tier"]) == (2, "gold")
    await asyncio.gather(cluster.released("half"), cluster.released("ended"))
    assert list(second.ledger) == [kept.uid]


async def test_an_allocation_whose_answer_is_lost_is_kept(cluster, stage, proxy):
    lost = proxy.lose_answer("PATCH", STATUS)
    running = await cluster.run_controller(seats := Seats(), kubeconfig=proxy.kubeconfig)
    await stage.pod("a", select="n1")
    await cluster.allocated("a")
    await stage.answered("a", ())
    await running.stop()
    assert (lost.hits, seats.history("a"), len(seats.ledger)) == (1, ["allocate"], 1)


async def send_again(cluster, seen):
    """The status code with which the API server takes a write that the proxy held up."""
    try:
        body, content_type = json.loads(seen.body), seen.headers["Content-Type"]
        await cluster.client.request(seen.method, seen.path, body, None, content_type)
    except ApiError as error:
        return error.status
    return 200


async def test_a_late_write_cannot_land_once_deallocate_has_begun(cluster, stage, proxy):
    outcomes = []

    async def deliver_late():
        outcomes.append(await send_again(cluster, proxy.requests("PATCH", STATUS)[0]))

    seats = Seats()
    seats.before["deallocate", "a"] = deliver_late
    proxy.drop("PATCH", STATUS)
    async with connect(proxy.kubeconfig, attempts=1) as client, background() as tasks:
        tasks.start(Controller(client, [seats]).run())
        await stage.pod("a", select="n1")
        await stage.warning("a", "cannot allocate the claim")
        await cluster.allocated("a")
    assert outcomes == [409]
    assert seats.history("a") == ["allocate", "deallocate", "allocate"]


async def test_a_dead_controllers_write_cannot_land_after_restore(cluster, stage, proxy):
    outcomes = []

    class Successor(Seats):
        async def restore(self, allocated):
            outcomes.append((allocated, await send_again(cluster, late)))

    held = proxy.hold("PATCH", STATUS)
    running = await cluster.run_controller(first := Seats(), kubeconfig=proxy.kubeconfig)
    await stage.pod("a", select="n1")
    await cluster.wait_for(lambda: held.hits)
    await running.stop()
    (late,) = proxy.requests("PATCH", STATUS)
    await cluster.run_controller(second := Successor(ledger=first.ledger))
    await cluster.allocated("a")
    assert outcomes == [([], 409)]
    assert second.history("a") == ["deallocate", "allocate"]


async def test_a_released_claim_is_not_allocated_from_a_stale_context(cluster, stage, proxy):
    await stage.pod("a", select="n1")
    proxy.hold("WATCH", "podschedulingcontexts", times=None)
    running = await cluster.run_controller(seats := Seats(), kubeconfig=proxy.kubeconfig)
    await cluster.allocated("a")
    await stage.answered("a", ())
    await stage.select("a", None)
    await stage.roll_back("a")
    await cluster.wait_for(lambda: seats.count("unsuitable_nodes") > 1)
    await cluster.add_claim("marker", "seats", immediate=True)
    await cluster.allocated("marker")
    await running.stop()
    assert seats.history("a") == ["allocate", "deallocate"]


async def test_a_claim_edited_during_allocate_still_gets_that_allocation(cluster, stage):
    async def edit():
        claim = await cluster.get("ResourceClaim", "a")
        await cluster.patch(claim, {"metadata": {"labels": {"edited": "yes"}}})

    async def delete():
        await cluster.delete("ResourceClaim", "b")

    seats = Seats()
    seats.before = {("allocate", "a"): edit, ("allocate", "b"): delete}
    await cluster.run_controller(seats)
    await asyncio.gather(stage.pod("a", select="n1"), stage.pod("b", select="n1"))
    claim = await cluster.allocated("a")
    await cluster.wait_for(lambda: seats.count("deallocate", "b"))
    await cluster.released("b")
    assert list(seats.ledger) == [uid(claim)]
    assert seats.history("a") == ["allocate"]


async def test_a_claim_deleted_by_force_is_still_deallocated(cluster, stage):
    await cluster.run_controller(seats := Seats())
    await stage.pod("a", select="n1")
    await cluster.delete(await cluster.allocated("a"), force=True)
    await cluster.wait_for(lambda: not seats.ledger)
    assert seats.seen["deallocate", "a"].allocation.devices == {"default": ["default-0"]}


async def test_an_unreserved_claim_is_released_only_when_no_pod_wants_it(cluster, stage):
    await cluster.run_controller(seats := Seats())
    await stage.pod("a", select="n1")
    await cluster.patch(await cluster.allocated("a"), {"status": {"reservedFor": None}}, "status")
    await stage.caught_up()
    assert (await stage.claim("a")).status.allocation.negotiated_by == DRIVER
    await cluster.delete_pod("a")
    await cluster.released("a")
    assert seats.history("a") == ["allocate", "deallocate"]
