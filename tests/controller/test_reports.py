"""What hooks are told, and what the controller records of problems and failed devices."""

import asyncio

import pytest

from dra.api.allocator_reports import AllocatorProblem, DeviceFailure
from tests.controller.support import DRIVER, Seats, uid

once = pytest.mark.kubernetes(once=True)


async def unauthorized():
    raise PermissionError("401 Unauthorized")


async def test_hooks_see_the_class_the_metadata_and_why_a_claim_is_deallocated(cluster, stage):
    class Noting(Seats):
        async def deallocate(self, claim):
            reasons.setdefault(claim.name, claim.deallocation_reason)
            await super().deallocate(claim)

    reasons, seats = {}, Noting(refuses=["n2"])
    seats.before["allocate", "failed"] = unauthorized
    await stage.pod("released", select="n1")
    metadata = {"labels": {"team": "x"}, "annotations": {"note": "y"}}
    await cluster.patch(await cluster.get("ResourceClaim", "released"), {"metadata": metadata})
    half_done = await cluster.add_claim("interrupted", "seats")
    await cluster.patch(half_done, {"metadata": {"finalizers": [f"{DRIVER}/deletion-protection"]}})
    await cluster.run_controller(seats)
    for name, node in (("rolled-back", "n1"), ("failed", "n1"), ("refused", "n2")):
        await stage.pod(name, select=node)
    await asyncio.gather(cluster.allocated("released"), cluster.allocated("rolled-back"))
    await asyncio.gather(cluster.delete_pod("released"), stage.roll_back("rolled-back"))
    await cluster.wait_for(lambda: len(reasons) == 5)
    assert all(name == reason for name, reason in reasons.items()), reasons
    for hook in ("allocate", "deallocate"):
        claim = seats.seen[hook, "released"]
        assert (claim.class_name, claim.requests[0].class_name) == ("seats", "seats")
        assert (claim.labels, claim.annotations["note"]) == ({"team": "x"}, "y")


@once
async def test_a_failed_hook_is_recorded_on_the_claim_until_it_succeeds(cluster, stage):
    seats = Seats()
    hooks = ("unsuitable_nodes", "allocate", "deallocate")
    seats.before = {(hook, "a"): unauthorized for hook in hooks[:2]}
    await cluster.run_controller(seats)
    await stage.pod("a", select="n1", nodes=["n1"])
    for hook in hooks:
        if hook == "deallocate":
            await cluster.allocated("a")
            await stage.not_reported("a", AllocatorProblem)
            seats.before[hook, "a"] = unauthorized
            await cluster.delete_pod("a")
        problem = await stage.reported("a", AllocatorProblem, hook=hook)
        assert (problem.driver, problem.reason) == (DRIVER, "AllocatorFailed")
        assert problem.message == f"{hook} raised PermissionError: 401 Unauthorized"
        assert problem.node == ("n1" if hook == "allocate" else "")
        del seats.before[hook, "a"]
    await stage.not_reported("a", AllocatorProblem)


@once
async def test_a_failure_is_not_the_cause_once_its_node_is_unsuitable_anyway(cluster, stage):
    seats = Seats()
    seats.before["allocate", "a"] = unauthorized
    await cluster.run_controller(seats)
    await stage.pod("a", select="n1", nodes=["n1"])
    await stage.reported("a", AllocatorProblem, hook="allocate")
    seats.bars.add("n1")
    await stage.reason("a", "barred")
    await stage.not_reported("a", AllocatorProblem)


@once
async def test_a_failure_of_make_room_is_over_once_nobody_is_left_to_evict(cluster, stage):
    class Advising(Seats):
        async def make_room(self, claims, nodes, candidates):
            await unauthorized()

    await cluster.run_controller(Advising(bars=["n1"]))
    await stage.pod("low", select="n2")
    await cluster.allocated("low")
    await stage.pod("high", nodes=["n1"], pod={"priority": 10})
    await stage.reported("high", AllocatorProblem, hook="make_room")
    await cluster.delete_pod("low")
    await stage.not_reported("high", AllocatorProblem)


@once
async def test_claims_say_why_their_allocator_cannot_start(cluster, stage):
    class LockedOut(Seats):
        start = staticmethod(unauthorized)

    await stage.pod("earlier")
    await cluster.run_controller(seats := LockedOut())
    await stage.pod("later")
    for name in ("earlier", "later"):
        assert "401" in (await stage.reported(name, AllocatorProblem, hook="start")).message
    seats.start = lambda: None
    for name in ("earlier", "later"):
        await stage.not_reported(name, AllocatorProblem)


@pytest.mark.kubernetes("1.30")
async def test_bad_parameters_are_recorded_until_they_are_corrected(cluster, stage):
    await cluster.run_controller(Seats())
    await stage.pod("a", parameters={"count": "many"})
    problem = await stage.reported("a", AllocatorProblem, reason="InvalidParameters")
    assert "count must be a positive integer" in problem.message
    ref = (await stage.claim("a")).spec.parameters_ref
    await cluster.patch(await cluster.get("ConfigMap", ref.name), {"data": {"count": "1"}})
    await stage.not_reported("a", AllocatorProblem)


@once
async def test_a_failed_device_shows_on_the_claim_and_the_pod_which_stays(cluster, stage):
    running = await cluster.run_controller(seats := Seats())
    pod = await stage.pod("a", select="n1")
    claim = await cluster.allocated("a")
    seats.report_failure("no such claim", "ignored", replace_pod=True)
    await asyncio.to_thread(seats.report_failure, uid(claim), "link\ndown")
    failure = await stage.reported("a", DeviceFailure)
    assert (failure.message, failure.replace_pod) == ("link\\ndown", False)
    await stage.warning("a", "a device has failed")
    (event,) = await cluster.wait_for(lambda: cluster.events(pod))
    assert (event["type"], event["reason"]) == ("Warning", "DeviceFailed")

    await running.stop()
    await cluster.run_controller(Seats(ledger=seats.ledger))
    await stage.caught_up()
    assert DeviceFailure.of(await stage.claim("a")) == failure
    assert "deletionTimestamp" not in (await cluster.get("Pod", "a"))["metadata"]


async def test_a_replaced_pods_successor_gets_a_new_allocation_of_the_same_claim(cluster, stage):
    await cluster.run_controller(seats := Seats())
    await cluster.run_scheduler()
    claim = await cluster.add_claim("c", "seats")
    await cluster.bound(old := await cluster.add_pod("old", [claim]))
    await cluster.patch(old, {"status": {"phase": "Running"}}, "status")
    seats.report_failure(uid(claim), "ECC errors", replace_pod=True)
    await cluster.until(old, lambda pod: pod["metadata"].get("deletionTimestamp"))
    new = await cluster.add_pod("new", [claim])
    await cluster.unschedulable(new, "a device of claim c has failed: ECC errors")
    await cluster.delete_pod(old)
    await cluster.bound(new)
    assert seats.history("c") == ["allocate", "deallocate", "allocate"]
    assert seats.seen["deallocate", "c"].deallocation_reason == "device-failed"
    assert DeviceFailure.of(await stage.claim("c")) is None


@once
async def test_the_next_controller_finishes_an_eviction_that_a_budget_held_up(cluster, stage):
    spec = {"minAvailable": 1, "selector": {}}
    budget = await cluster.create(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "all"},
            "spec": spec,
        }
    )
    await cluster.patch(budget, {"status": {"observedGeneration": 1}}, "status")
    running = await cluster.run_controller(seats := Seats())
    await cluster.add_claim("a", "seats")
    pod = await cluster.add_pod("a", ["a"], nodeName="n1")
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    await cluster.patch(pod, {"status": ready}, "status")
    seats.report_failure(uid(await cluster.allocated("a")), "gone", replace_pod=True)
    assert (await stage.warning("a", "disruption budget"))["reason"] == "EvictionFailed"
    await running.stop()
    await cluster.delete(budget)
    await cluster.run_controller(Seats(ledger=seats.ledger))
    await cluster.until(pod, lambda pod: pod["metadata"].get("deletionTimestamp"))
