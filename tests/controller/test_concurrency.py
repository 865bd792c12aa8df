"""Slots, order, failing nodes, `reconcile` and stopping, against a real API server."""

import asyncio
import time

import pytest

from dra import Unsuitable
from dra.api.allocator_reports import AllocatorActivity
from tests.controller.support import DRIVER, Seats, uid
from tests.telemetry.support import metrics_of

pytestmark = pytest.mark.kubernetes(once=True)


def gauge(running, name, hook):
    return metrics_of(running)[f"dra_allocator_{name}{{driver={DRIVER},hook={hook}}}"]


def queued(running, count, hook="allocate"):
    return lambda: gauge(running, "queue_depth", hook) == count


def started(seats):
    return [name for hook, name, _ in seats.calls if hook == "allocate"]


async def test_as_many_calls_run_as_are_allowed_and_the_rest_show_that_they_wait(cluster, stage):
    seats, go = Seats(), asyncio.Event()
    seats.before = {("allocate", name): go.wait for name in "abcde"}
    config = {"allocators": {DRIVER: {"concurrency": 3}}}
    running = await cluster.run_controller(seats, config=config)
    for count, name in enumerate("abcde", 1):
        await stage.pod(name, select="n1")
        await cluster.wait_for(lambda n=count: seats.count("allocate") == min(n, 3))
        await cluster.wait_for(queued(running, max(0, count - 3)))
    assert gauge(running, "calls_in_flight", "allocate") == 3
    owed = f"dra_release_longest_wait_seconds{{driver={DRIVER}}}"
    assert [metrics_of(running)[owed] for _ in range(2)] == [0, 0]
    first, last = [await stage.reported(name, AllocatorActivity) for name in "ae"]
    assert (first.state, first.node) == ("Allocating", "n1")
    assert (last.state, last.ahead, last.concurrency) == ("Queued", 1, 3)
    assert last.is_current(time.time()) and not last.is_current(time.time() + 60)
    go.set()
    for name in "abcde":
        await cluster.allocated(name)
        await stage.not_reported(name, AllocatorActivity)


async def test_a_failed_call_is_undone_first_and_its_pod_keeps_its_place(cluster, stage):
    seats, go = Seats(), asyncio.Event()

    async def fail_once():
        del seats.before["allocate", "urgent"]
        await go.wait()
        raise OSError

    async def until_urgent_is_back():
        await cluster.wait_for(queued(running, 3))

    seats.before = {("allocate", "urgent"): fail_once, ("allocate", "a"): until_urgent_is_back}
    running = await cluster.run_controller(seats)
    await stage.pod("urgent", select="n1", pod={"priority": 10})
    await cluster.wait_for(lambda: seats.count("allocate"))
    for count, name in enumerate("abc", 1):
        await stage.pod(name, select="n1")
        await cluster.wait_for(queued(running, count))
    go.set()
    await cluster.allocated("c")
    assert [(hook, name) for hook, name, _ in seats.calls if hook != "unsuitable_nodes"] == [
        *(("allocate", "urgent"), ("deallocate", "urgent"), ("allocate", "a")),
        *(("allocate", "urgent"), ("allocate", "b"), ("allocate", "c")),
    ]


async def test_hung_releases_leave_a_slot_for_a_new_pod(cluster, stage):
    seats, go = Seats(), asyncio.Event()
    seats.concurrency, seats.timeout = 3, 3600
    seats.before = {("deallocate", name): go.wait for name in "abc"}
    running = await cluster.run_controller(seats)
    for name in "abc":
        await stage.pod(name, select="n1")
        await cluster.allocated(name)
    await asyncio.gather(*map(cluster.delete_pod, "abc"))
    await cluster.wait_for(queued(running, 1, "deallocate"))
    await stage.caught_up()
    go.set()
    await cluster.wait_for(lambda: len(seats.ledger) == 1)


async def test_a_queued_claim_that_is_deleted_goes_at_once_and_sees_no_call(cluster, stage):
    seats, go = Seats(), asyncio.Event()
    seats.timeout, seats.before["allocate", "a"] = 3600, go.wait
    running = await cluster.run_controller(seats)
    await stage.pod("a", select="n1")
    await cluster.wait_for(lambda: seats.count("allocate"))
    await stage.pod("b", select="n1")
    await cluster.wait_for(queued(running, 1))
    await cluster.delete(claim := await cluster.get("ResourceClaim", "b"))
    await cluster.gone(claim)
    assert seats.history("b") == []
    go.set()


@pytest.mark.parametrize("edited", ["parameters", "class", "node"])
async def test_a_queued_call_gets_what_was_edited_while_it_waited(cluster, stage, edited):
    class Noting(Seats):
        async def unsuitable_nodes(self, claims, nodes):
            note("asked", claims[0], nodes[0])
            return {}

        async def allocate(self, claims, node):
            note("allocated", claims[0], node)
            return await super().allocate(claims, node)

    def note(what, claim, node):
        seen[what, claim.name] = {claim.class_parameters.get("zone"), node.labels["zone"]}

    seen, seats, go = {}, Noting(), asyncio.Event()
    seats.timeout, seats.before["allocate", "a"] = 3600, go.wait
    its_class = await cluster.add_class("zoned", DRIVER, {"zone": "a"})
    other_class = await cluster.add_class("other", DRIVER, {"zone": "new"})
    running = await cluster.run_controller(seats)
    await stage.pod("a", select="n1")
    await cluster.wait_for(lambda: seats.count("allocate"))
    await stage.pod("b", select="n1", class_name="zoned")
    await stage.pod("witness", class_name="zoned")
    await cluster.wait_for(queued(running, 1))
    if edited == "parameters":
        parameters = await cluster.get("ConfigMap", its_class["parametersRef"]["name"])
        await cluster.patch(parameters, {"data": {"zone": "new"}})
    elif edited == "class":
        await cluster.patch(its_class, {"parametersRef": other_class["parametersRef"]})
    else:
        node = await cluster.get("Node", "n1")
        await cluster.patch(node, {"metadata": {"labels": {"zone": "new"}}})
    await cluster.wait_for(lambda: "new" in seen["asked", "witness"])
    go.set()
    await cluster.allocated("b")
    assert "new" in seen["allocated", "b"] and seats.history("b") == ["allocate"]


@pytest.mark.parametrize("ending", [OSError, Unsuitable])
async def test_a_pod_refused_for_what_another_call_held_is_tried_again(cluster, stage, ending):
    class BooksFirst(Seats):
        async def allocate(self, claims, node):
            if claims[0].name != "first":
                return await super().allocate(claims, node)
            if not go.is_set():
                self.ledger[claims[0].uid] = 1
                await go.wait()
            raise ending

    seats, go = BooksFirst(1), asyncio.Event()
    seats.concurrency = 2
    await cluster.run_controller(seats, config={"recheckSeconds": 3600})
    await stage.pod("first", select="n1", nodes=["n1"])
    await cluster.wait_for(lambda: seats.ledger)
    await stage.pod("second", select="n1", nodes=["n1"])
    await stage.answered("second", ["n1"])
    go.set()
    await cluster.allocated("second")


async def test_a_failing_node_is_refused_with_the_error_until_none_other_is_left(cluster, stage):
    async def fail():
        raise OSError("chassis down")

    seats = Seats()
    seats.before["allocate", "a"] = fail
    await cluster.run_controller(seats)
    await stage.pod("a", select="n1")
    await stage.reason("a", "allocate raised OSError: chassis down")
    await stage.answered("a", ["n1"])
    await stage.select("a", "n2")
    await stage.answered("a", [])
    nodes = [node for hook, _, node in seats.calls if hook == "allocate"]
    assert nodes[:4] == ["n1", "n1", "n1", "n2"]


class Sweeping(Seats):
    """Its `reconcile` waits for `proceed`, and then trusts the list that it was given."""

    concurrency = 4

    def __init__(self):
        super().__init__()
        self.lists, self.proceed = [], asyncio.Event()
        self.proceed.set()

    async def reconcile(self, claims):
        self.lists.append({claim.name: bool(claim.allocation) for claim in claims})
        await self.proceed.wait()
        for orphan in self.ledger.keys() - {claim.uid for claim in claims}:
            del self.ledger[orphan]


async def test_reconcile_frees_what_lands_late_and_nothing_that_is_under_way(cluster, stage):
    seats, go = Sweeping(), asyncio.Event()
    seats.timeout, seats.before["allocate", "running"] = 3600, go.wait
    running = await cluster.run_controller(seats, config={"recheckSeconds": 0.2})
    await stage.pod("done", select="n1")
    await cluster.allocated("done")
    await stage.pod("running", select="n1")
    await cluster.wait_for(lambda: seats.count("allocate", "running"))

    seats.proceed.clear()
    seats.lists.clear()
    await cluster.wait_for(lambda: seats.lists)
    assert seats.lists == [{"done": True, "running": False}]
    seats.ledger["landed late"] = 1
    go.set()
    await cluster.allocated("running")
    await stage.pod("new", select="n1")
    await cluster.wait_for(queued(running, 1))
    seats.proceed.set()
    claims = [await cluster.allocated(name) for name in ("done", "running", "new")]
    assert set(seats.ledger) == set(map(uid, claims))


async def test_no_call_starts_beside_a_reconcile_that_ignores_its_time_out(cluster, stage, caplog):
    class Stubborn(Sweeping):
        timeout = 0.2

        async def reconcile(self, claims):
            try:
                await super().reconcile(claims)
            except asyncio.CancelledError:
                await super().reconcile(claims)

    seats = Stubborn()
    seats.proceed.clear()
    running = await cluster.run_controller(seats)
    await cluster.wait_for(lambda: "ignores cancellation" in caplog.text)
    await stage.pod("a", select="n1")
    await cluster.wait_for(queued(running, 1))
    seats.timeout = 60
    seats.proceed.set()
    assert list(seats.ledger) == [] and uid(await cluster.allocated("a")) in seats.ledger


async def test_draining_records_what_runs_and_starts_nothing_that_is_queued(cluster, stage):
    seats, go = Seats(), asyncio.Event()
    seats.before["allocate", "a"] = go.wait
    running = await cluster.run_controller(seats)
    await stage.pod("a", select="n1")
    await cluster.wait_for(lambda: seats.count("allocate"))
    await stage.pod("b", select="n1")
    await cluster.wait_for(queued(running, 1))
    draining = asyncio.create_task(running.program.drain())
    await cluster.wait_for(queued(running, 0))
    go.set()
    await draining
    done, left = await stage.claim("a"), await stage.claim("b")
    assert done.status.allocation and started(seats) == ["a"]
    assert not left.metadata.finalizers and not AllocatorActivity.of(left)
