"""Quotas on a real API server."""

import asyncio
import subprocess
from collections import Counter

import pytest
import yaml

from dra.kube import ApiError
from dra.testing import Cluster, ControlPlane
from dra.testing.manifests import manifests_folder
from dra_example.fabric import RACK, Fabric
from tests.controller.support import DRIVER, Seats
from tests.deploy.support import diagnose
from tests.scheduler.live.owning import STOCK, add_fence, event, fence_in_force, own
from tests.scheduler.plugins.quotas.teams import KUEUE, entry, quota, shared, whole
from tests.scheduler.support import GPU, caught_up
from tests.support.commands import dra, limited_user

pytestmark = pytest.mark.kubernetes(since="1.31", once=True)


async def add_gpus(cluster, **nodes):
    await cluster.add_device_class("gpu", driver=GPU)
    for name, devices in nodes.items():
        await cluster.add_node(name)
        await cluster.add_slice(name, GPU, devices)


async def add_quota(cluster, name, *entries):
    return await cluster.create(quota(name, *entries, namespaces=[cluster.namespace]))


async def add_pods(cluster, prefix, count, template="one", **spec):
    spec["terminationGracePeriodSeconds"] = 0
    adding = (cluster.add_pod(f"{prefix}{n}", templates=[template], **spec) for n in range(count))
    return await asyncio.gather(*adding)


async def bound(cluster):
    return {
        pod["metadata"]["name"] for pod in await cluster.list("Pod") if "nodeName" in pod["spec"]
    }


async def until_used(cluster, target, used, borrowed):
    wanted = [{"name": "gpu", "used": used, "borrowed": borrowed}]
    await cluster.until(target, lambda each: each["status"]["devices"] == wanted)


async def why_waiting(cluster, pod, containing):
    await cluster.unschedulable(pod, containing)
    return (await cluster.get(pod))["status"]["conditions"][0]["reason"]


async def test_a_limit_holds_in_a_burst_and_across_a_restart_and_shows_everywhere(cluster):
    await add_gpus(cluster, n1=whole(4), n2=whole(4))
    await cluster.add_template("one", "gpu")
    research = await add_quota(cluster, "research", entry(guaranteed=2, limit=3))
    pods = await add_pods(cluster, "p", 7)
    scheduler = await cluster.run_scheduler()
    await until_used(cluster, research, 3, 1)
    await scheduler.stop()
    scheduler = await cluster.run_scheduler()
    late = await cluster.add_pod("late", templates=["one"])
    words = "research uses 3 of its limit of 3 gpu"
    assert await why_waiting(cluster, late, words) == "DeviceQuotaExceeded"
    await event(cluster, late, "FailedScheduling", words)
    await caught_up(cluster, scheduler, *pods)
    running = await bound(cluster)
    assert len(running) == 3

    metrics = scheduler.program.metrics.render().decode()
    assert 'dra_quota_borrowed_devices{entry="gpu",quota="research"} 1.0' in metrics
    labels = f'driver="{GPU}",model="h100",namespace="{cluster.namespace}"'
    assert f"dra_held_devices{{{labels}}} 3.0" in metrics
    command = [cluster.control_plane.kubectl, "--kubeconfig", cluster.kubeconfig, "--cache-dir="]
    table = await asyncio.to_thread(subprocess.check_output, [*command, "get", "devicequotas"])
    assert table.decode().split()[7:13] == ["research", "gpu=3", "gpu=2", "gpu=1", "gpu=3", "True"]
    admin = "--kubeconfig", cluster.kubeconfig
    explained = await asyncio.to_thread(dra, "explain", "late", "-n", cluster.namespace, *admin)
    assert words in " ".join(explained.out.split())
    status = await asyncio.to_thread(dra, "status", *admin)
    assert "research gpu: 3 used, 2 guaranteed, 1 borrowed, limit 3" in status.out
    user = await limited_user(cluster, everywhere=["devicequotas"])
    status = await asyncio.to_thread(dra, "status", "-o", "json", "--kubeconfig", user)
    assert status.json["quotas"][0]["devices"][0]["used"] == 3

    async def count_is(count):
        return len(await bound(cluster)) == count

    await cluster.delete_pod(running.pop())
    await cluster.wait_for(lambda: count_is(3))
    await cluster.patch(research, {"spec": {"devices": [entry(limit=5)]}})
    await cluster.wait_for(lambda: count_is(5))
    await cluster.delete(research)
    await cluster.wait_for(lambda: count_is(7))


async def test_a_broken_quota_shows_in_its_status_in_an_event_and_in_doctor(cluster):
    await add_gpus(cluster, n=whole(2))
    await cluster.run_scheduler()
    broken = await add_quota(cluster, "typo", entry(deviceClassName="gpus", limit=1))
    told = await cluster.until(broken, lambda each: each["status"]["conditions"])
    [condition] = told["status"]["conditions"]
    assert (condition["status"], condition["reason"]) == ("False", "InvalidEntry")
    await event(cluster, broken, "InvalidEntry", "class gpus does not exist")
    [finding] = [each for each in (await diagnose(cluster)).findings if each.check == "quotas"]
    assert condition["message"] == f"{finding.problem} {finding.remedy}"
    await cluster.add_device_class("gpus", driver=GPU)
    await cluster.until(broken, lambda each: each["status"]["conditions"][0]["status"] == "True")


@pytest.mark.parametrize(
    ("entries", "named"),
    [
        ([entry(limit=-1)], "limit"),
        ([entry(guaranteed=2, limit=1.5)], "guaranteed must not be above limit"),
        ([entry(), entry()], "Duplicate"),
        ([entry(deviceClassName="")], "deviceClassName"),
    ],
)
async def test_the_api_server_refuses_what_it_can_check(cluster, entries, named):
    with pytest.raises(ApiError, match=named):
        await add_quota(cluster, "bad", *entries)


@pytest.mark.kubernetes(since="1.32", once=True)
async def test_negotiated_devices_are_limited(cluster):
    await cluster.add_node("n")
    await cluster.add_class("seat", DRIVER)
    await cluster.add_template("one", "seat")
    team = await add_quota(cluster, "team", entry(deviceClassName="seat", limit=1))
    await cluster.run_controller(Seats())
    pods = await add_pods(cluster, "p", 3)
    scheduler = await cluster.run_scheduler()
    [first] = await cluster.wait_for(lambda: bound(cluster))
    await until_used(cluster, team, 1, 1)
    for pod in (each for each in pods if each["metadata"]["name"] != first):
        await cluster.unschedulable(pod, "team uses 1 of its limit of 1 gpu")
    await cluster.delete_pod(first)
    assert len(await cluster.wait_for(lambda: bound(cluster))) == 1
    scheduler.check()


@pytest.mark.kubernetes(since="1.32", once=True)
async def test_a_guarantee_protects_negotiated_devices(cluster):
    await cluster.add_node("n", {RACK: "a"})
    await cluster.add_class("gpu", Fabric.driver)
    await cluster.run_controller(Fabric())
    await cluster.run_scheduler()
    async with Cluster(cluster.control_plane) as other:
        for team in (cluster, other):
            await team.add_template("one", "gpu", 2)
        for pod in await add_pods(other, "holder", 2):
            await other.bound(pod)
        theirs = await add_quota(other, "theirs", entry(guaranteed=4))
        await until_used(cluster, theirs, 4, 0)
        [urgent] = await add_pods(cluster, "urgent", 1, priority=100)
        await cluster.unschedulable(urgent, "no pods that quotas and priority let go")
        await cluster.patch(theirs, {"spec": {"devices": [entry(guaranteed=2)]}})
        await cluster.bound(urgent)
        await until_used(cluster, theirs, 2, 0)


async def test_kueues_pods_wait_for_their_gate_and_then_for_no_quota(cluster):
    await add_gpus(cluster, n=whole(2))
    await cluster.add_template("one", "gpu")
    team = await add_quota(cluster, "team", entry(limit=1))
    await cluster.run_scheduler()
    gates = [{"name": "kueue.x-k8s.io/admission"}]
    gated = await cluster.add_pod("gated", templates=["one"], schedulingGates=gates)
    await cluster.bound(await cluster.add_pod("plain", templates=["one"]))
    await cluster.patch(gated, {"metadata": {"labels": KUEUE}, "spec": {"schedulingGates": None}})
    await cluster.bound(gated)
    await until_used(cluster, team, 1, 1)


@pytest.mark.slow
async def test_limits_and_reclaim_hold_for_the_pods_of_kube_scheduler(cluster):
    await add_fence(cluster)
    await add_gpus(cluster, n=whole(3))
    await fence_in_force(cluster)
    await cluster.run_kube_scheduler()
    await own(cluster)
    async with Cluster(cluster.control_plane) as other:
        for team in (cluster, other):
            await team.add_template("one", "gpu")
        for pod in await add_pods(other, "borrower", 3, scheduler=STOCK, priority=100):
            await other.bound(pod)
        team = await add_quota(cluster, "team", entry(guaranteed=1, limit=1))
        await cluster.bound(*await add_pods(cluster, "first", 1, scheduler=STOCK))
        left = await bound(other)
        assert len(left) == 2
        await other.delete_pod(left.pop())
        [second] = await add_pods(cluster, "second", 1, scheduler=STOCK)
        await event(cluster, second, "FailedAllocation", "team uses 1 of its limit of 1 gpu")
        await until_used(cluster, team, 1, 0)


@pytest.mark.slow
@pytest.mark.kubernetes(since="1.34", once=True)
async def test_three_teams_borrow_and_reclaim_with_gangs_and_shares(cluster):
    """Each victim is replaced at once, as by a Deployment, and outranks the pod that evicts it."""
    await add_gpus(cluster, n1=whole(4), n2=whole(3), n3=shared(1))
    scheduler = await cluster.run_scheduler()
    async with Cluster(cluster.control_plane) as b, Cluster(cluster.control_plane) as c:
        a, preempted = cluster, Counter()
        alone = "!device.allowMultipleAllocations"
        for team in (a, b, c):
            await team.add_template("one", "gpu", selector=alone)
        quarter = {"name": "gpu", "capacity": {"requests": {"memory": "20Gi"}}}
        await c.add_template("quarter", "gpu", requests=[quarter])
        quotas = [
            await add_quota(a, "a", entry(guaranteed=3, limit=4)),
            await add_quota(b, "b", entry(guaranteed=2, limit=7)),
            await add_quota(c, "c", entry(guaranteed=2.5, limit=2.75)),
        ]

        async def replace_victims():
            while True:
                names = {pod["metadata"]["name"] for pod in await b.list("Pod")}
                for name in {f"b{n}" for n in range(8)} - names:
                    preempted[name] += 1
                    await b.add_pod(
                        name, templates=["one"], priority=100, terminationGracePeriodSeconds=0
                    )
                await asyncio.sleep(0.05)

        await add_pods(b, "b", 8, priority=100)
        await until_used(cluster, quotas[1], 7, 5)
        replacing = asyncio.create_task(replace_victims())
        try:
            gang = {"labels": {"dra.internal/gang": "g"}}
            members = await add_pods(a, "g", 3, annotations={"dra.internal/gang-size": "3"}, **gang)
            for pod in (*members, *await add_pods(c, "c", 2)):
                await cluster.bound(pod)
            shares = await add_pods(c, "s", 4, "quarter")
            for target, figures in zip(quotas, [(3, 0), (2, 0), (2.75, 0.25)], strict=True):
                await until_used(cluster, target, *figures)
            await caught_up(cluster, scheduler, *shares)
            assert (len(await bound(c)), preempted.total()) == (5, 5)
        finally:
            replacing.cancel()
        for pod in members:
            await a.delete_pod(pod)
        await until_used(cluster, quotas[1], 5, 3)


@pytest.mark.slow
async def test_a_scheduler_runs_without_the_crd_and_heeds_it_once_it_comes(dra_version):
    with ControlPlane(dra_version, crds=False) as plane:
        async with Cluster(plane) as cluster:
            await add_gpus(cluster, n=whole(2))
            await cluster.add_template("one", "gpu")
            await cluster.run_scheduler()
            await cluster.bound(await cluster.add_pod("first", templates=["one"]))
            assert any("devicequotas" in note for note in (await diagnose(cluster)).notes)
            crd = manifests_folder() / "chart/crds/devicequotas.yaml"
            await cluster.create(yaml.safe_load(crd.read_text()))
            await until_used(cluster, await add_quota(cluster, "team", entry(limit=1)), 1, 1)
            await cluster.unschedulable(await cluster.add_pod("next", templates=["one"]), "limit")
