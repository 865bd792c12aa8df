"""`explain`, `doctor`, `status` and the pod's condition say what a controller has recorded."""

import asyncio
import time

import pytest
from pydantic import BaseModel, ConfigDict

from dra import Allocation
from dra.api.allocator_reports import AllocatorActivity, AllocatorProblem, DeviceFailure
from dra.api.base import format_time
from tests.cli.test_explain import explain
from tests.controller.support import DRIVER, Seats, uid
from tests.deploy.support import diagnose, subjects
from tests.support.commands import dra

pytestmark = pytest.mark.kubernetes(once=True)

MISLEADING = ("Check that", "Free or add capacity")


class Fabric(Seats):
    class Parameters(BaseModel):
        model_config = ConfigDict(extra="forbid")
        speed: int = 1

    def allocation(self, claim):
        return Allocation({"default": ["Chassis A/GPU_1"]})


async def unauthorized():
    raise PermissionError("401 Unauthorized \x1b[2J")


async def start(cluster, fabric, *names, pod=None, **claim):
    await cluster.add_node("n1")
    await cluster.add_class("seats", DRIVER)
    await cluster.run_scheduler()
    if fabric:
        await cluster.run_controller(fabric)
    for name in names:
        await add(cluster, name, pod, **claim)


async def add(cluster, name, pod=None, **claim):
    await cluster.add_pod(name, [await cluster.add_claim(name, "seats", **claim)], **(pod or {}))


async def recorded(cluster, name, report):
    claim = await cluster.get("ResourceClaim", name)
    return await cluster.until(
        claim, lambda claim: report.annotation in claim["metadata"].get("annotations", {}), 10
    )


async def explained(cluster, name):
    words = "--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace
    result = await explain(cluster, name)
    assert not any(text in result.out for text in (*MISLEADING, "\x1b")), result.out
    return result, (await explain(cluster, name, *words, "-ojson")).json


@pytest.mark.parametrize(
    ("hook", "options", "state"),
    [
        ("allocate", {}, "blocked-by-driver"),
        ("unsuitable_nodes", {}, "blocked-by-driver"),
        ("allocate", {"immediate": True}, "blocked-by-driver"),
        ("allocate", {"pod": {"nodeName": "n1"}}, "stuck"),
    ],
)
@pytest.mark.slow
async def test_a_hook_that_raises_is_the_cause(cluster, hook, options, state):
    fabric = Fabric()
    fabric.before[hook, "p"] = unauthorized
    await start(cluster, fabric, "p", **options)
    await recorded(cluster, "p", AllocatorProblem)
    result, data = await explained(cluster, "p")
    assert (result.code, data["state"]) == (1, state)
    assert f"{hook} raised PermissionError: 401" in result.out
    assert [(r["claim"], r["reason"]) for r in data["reports"]] == [("p", "AllocatorFailed")]
    if state != "stuck":
        await cluster.unschedulable("p", "401 Unauthorized", timeout=10)

    young = await diagnose(cluster)
    assert not young.findings
    assert any("401" in note for note in young.notes)
    [finding] = (await diagnose(cluster, later=120)).findings
    assert finding.check == "allocators"
    assert "401" in finding.problem

    if "immediate" not in options:  # The claim keeps the report, but nothing waits for it.
        await cluster.delete_pod("p")
        assert ("allocators", f"driver {DRIVER}") not in subjects(
            await diagnose(cluster, later=120)
        )


async def test_a_typo_in_parameters_is_not_a_lack_of_capacity(cluster):
    await start(cluster, Fabric(), "p", parameters={"sped": 2})
    await recorded(cluster, "p", AllocatorProblem)
    result, data = await explained(cluster, "p")
    assert result.code == 1
    assert "sped" in result.out
    assert ["Correct" in remedy for remedy in data["remedies"]] == [True]
    assert "sped" in await cluster.unschedulable("p", "not tried", timeout=10)
    [finding] = (await diagnose(cluster)).findings
    assert "sped" in finding.problem
    assert "Correct" in finding.remedy


@pytest.mark.parametrize("immediate", [False, True])
@pytest.mark.slow
async def test_a_busy_controller_is_not_missing(cluster, immediate):
    fabric, go = Fabric(), asyncio.Event()
    fabric.before["allocate", "first"] = go.wait
    await start(cluster, fabric, "first", immediate=immediate)
    await recorded(cluster, "first", AllocatorActivity)
    await add(cluster, "second", immediate=immediate)
    await recorded(cluster, "second", AllocatorActivity)
    await cluster.unschedulable("second", "" if immediate else "queued", timeout=10)
    for name, reason in {"first": "Allocating", "second": "Queued"}.items():
        result, data = await explained(cluster, name)
        assert (result.code, data["state"]) == (0, "depends-on-driver")
        assert [report["reason"] for report in data["reports"]] == [reason]
    assert "concurrency" in result.out
    # Late enough for an unanswered pod to count, and not for the report to have lapsed.
    report = await diagnose(cluster, later=61)
    assert not report.findings
    assert any("busy" in note for note in report.notes)
    go.set()


async def test_a_controller_that_died_in_a_call_is_missing(cluster):
    await start(cluster, None, "p")
    then = format_time(time.time() - 600)
    activity = AllocatorActivity(
        driver=DRIVER,
        since=then,
        renewed=then,
        valid_seconds=10,
        state="Allocating",
        hook="allocate",
    )
    annotations = {activity.annotation: activity.encode()}
    await cluster.patch(
        await cluster.get("ResourceClaim", "p"), {"metadata": {"annotations": annotations}}
    )
    result = await explain(cluster, "p")
    assert result.code == 1
    assert "Check that the controller" in result.out
    assert ("allocators", f"driver {DRIVER}") in subjects(await diagnose(cluster))


@pytest.mark.slow
async def test_a_failing_release_is_the_cause_for_the_next_pod(cluster):
    fabric = Fabric()
    fabric.before["deallocate", "p"] = unauthorized
    await start(cluster, fabric, "p")
    await cluster.bound("p")
    await cluster.delete_pod("p")
    await recorded(cluster, "p", AllocatorProblem)
    assert "deallocate raised" in (await diagnose(cluster, later=120)).findings[0].problem
    await cluster.add_pod("q", ["p"])
    await cluster.unschedulable("q", "401 Unauthorized", timeout=10)
    result, _ = await explained(cluster, "q")
    assert result.code == 1
    assert "deallocate raised" in result.out


@pytest.mark.slow
async def test_a_failed_device_shows_under_the_allocators_name_for_it(cluster):
    await start(cluster, fabric := Fabric(), "p", "healthy")
    await cluster.bound("p")
    await cluster.bound("healthy")
    fabric.report_failure(uid(await cluster.get("ResourceClaim", "p")), "the link is down")
    await recorded(cluster, "p", DeviceFailure)

    result, data = await explained(cluster, "p")
    assert all(text in result.out for text in ("Chassis A/GPU_1", "the link is down"))
    assert data["claims"]["p"][0]["device"] == "Chassis A/GPU_1"
    assert [report["reason"] for report in data["reports"]] == ["DeviceFailed"]

    words = "status", "--kubeconfig", cluster.kubeconfig
    assert "the link is down" in (await asyncio.to_thread(dra, *words)).out
    held = (await asyncio.to_thread(dra, *words, "-ojson")).json["negotiated"]
    failures = {each["claim"]: each["failure"] and each["failure"]["message"] for each in held}
    assert failures == {"p": "the link is down", "healthy": None}
    [finding] = (await diagnose(cluster)).findings
    assert "the link is down" in finding.problem
