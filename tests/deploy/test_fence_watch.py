"""The scheduler allocates a published driver's devices only while its fence is in force."""

import asyncio
import copy

import pytest

from dra.api.claims import PUBLISHED_FINALIZER
from dra.kube.fence import (
    DIGEST_ANNOTATION,
    OWNED_DRIVERS_ANNOTATION,
    AdmissionBinding,
    AdmissionPolicy,
    stored_fences,
)
from dra.scheduler.framework import Plugin, Status
from dra_example.fabric import Fabric
from tests.deploy.chart import named, render
from tests.deploy.fencing import Fenced
from tests.deploy.support import FABRIC, GPU, allocation, fence_holds, refusal
from tests.support.proxy import FaultProxy

live = pytest.mark.kubernetes(since="1.31", once=True)
NO_FENCE = f"needs driver {GPU}, which has no fence in force"
EXEMPTION = {"name": "too", "expression": "request.userInfo.username != 'system:kube-scheduler'"}


@pytest.fixture
async def fenced(cluster):
    fenced = await Fenced(cluster).set_up()
    yield fenced
    await fenced.tear_down()


@pytest.fixture(scope="module")
def chart():
    return render({"ownedDrivers": [GPU]})


def in_force(scheduler):
    return scheduler.program.snapshot.claims.ownership.allocatable


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        ("policy spec failurePolicy", "Fail", ""),
        ("policy spec failurePolicy", "Ignore", "has been edited"),
        ("policy spec matchConditions", [EXEMPTION], "has been edited"),
        ("policy spec validations", [{"expression": "true"}], "has been edited"),
        ("policy spec matchConstraints objectSelector", {"matchLabels": {"a": "b"}}, "edited"),
        ("policy metadata annotations", {OWNED_DRIVERS_ANNOTATION: GPU}, "this release's chart"),
        ("binding spec validationActions", ["Warn", "Audit"], "no binding that denies"),
        ("binding spec policyName", "another", "no binding that denies"),
        ("binding spec matchResources", {"matchPolicy": "Equivalent", "objectSelector": {}}, ""),
        (
            "binding spec matchResources",
            {"namespaceSelector": {"matchLabels": {"a": "b"}}},
            "every",
        ),
    ],
)
def test_a_fence_counts_only_as_the_chart_wrote_it(chart, path, value, fault):
    kinds = {"policy": "ValidatingAdmissionPolicy", "binding": "ValidatingAdmissionPolicyBinding"}
    both = target = {key: copy.deepcopy(named(chart, k, "dra-fence")) for key, k in kinds.items()}
    *parents, field = path.split()
    for parent in parents:
        target = target[parent]
    target[field] = value
    fences = stored_fences(
        [AdmissionPolicy(**both["policy"])], [AdmissionBinding(**both["binding"])]
    )
    assert fences.in_force == (set() if fault else {GPU})
    assert fault in fences.fault(GPU)


@pytest.mark.kubernetes(since="1.31")
async def test_published_devices_wait_for_a_fence_and_nothing_else_does(cluster, fenced):
    await cluster.patch(
        await cluster.get("Node", "n1"), {"metadata": {"labels": {"example.com/rack": "a"}}}
    )
    await cluster.add_class("fabric", FABRIC)
    await cluster.run_controller(Fabric())
    await fenced.run_scheduler()
    foreign = await fenced.add_pod("foreign", scheduler="another")
    pod = await fenced.add_pod("ours")
    message = await cluster.unschedulable(pod, NO_FENCE)
    assert "ownedDrivers" in message
    assert "--sole-scheduler" in message
    await cluster.bound(await cluster.add_pod("plain"))
    await cluster.bound(await cluster.add_pod("asks", [await cluster.add_claim("f", "fabric")]))
    assert await fenced.device_of("ours") is None
    assert not await cluster.events(foreign)

    await fenced.put_up()
    await cluster.bound(pod)
    # Without --own too, since the fence would strand it.
    await cluster.allocated("foreign")


@live
async def test_the_first_pod_behind_a_fence_is_told_nothing(cluster, fenced):
    await fenced.put_up()
    await fence_holds(cluster, GPU)
    await fenced.run_scheduler(own=[GPU])
    await cluster.bound(pod := await fenced.add_pod("p"))
    events = await cluster.wait_for(lambda: cluster.events(pod))
    assert [each["reason"] for each in events] == ["Scheduled"]


@pytest.mark.kubernetes(since="1.34")
@pytest.mark.slow
@pytest.mark.parametrize("left_by_a_crash", [False, True])
async def test_a_fence_is_tested_for_a_pod_that_has_no_claim_yet(cluster, fenced, left_by_a_crash):
    await fenced.put_up()
    await fence_holds(cluster, GPU)
    metadata = {"name": "dra-fence-test", "namespace": "kube-system"}
    if left_by_a_crash:
        spec = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "none"}}]}}
        await cluster.create({"kind": "ResourceClaim", "metadata": metadata, "spec": spec})
    await fenced.run_scheduler(own=[GPU])
    limits = {"deviceclass.resource.kubernetes.io/gpu": 1}
    containers = [{"name": "main", "image": "work", "resources": {"limits": limits}}]
    await cluster.bound(await cluster.add_pod("p", containers=containers), timeout=20)

    async def nothing_is_left():
        return not await cluster.exists("ResourceClaim", **metadata)

    await cluster.wait_for(nothing_is_left, 20)


@live
@pytest.mark.slow
async def test_a_fence_that_is_edited_or_removed_stops_counting(cluster, fenced):
    await fenced.put_up()
    scheduler = await fenced.run_scheduler(own=[GPU])
    await cluster.bound(await fenced.add_pod("first"))

    conditions = fenced.policy["spec"]["matchConditions"]
    await cluster.patch(fenced.policy, {"spec": {"matchConditions": [*conditions, EXEMPTION]}})
    await cluster.wait_for(lambda: not in_force(scheduler))
    await cluster.unschedulable(pod := await fenced.add_pod("second"), "dra-fence has been edited")
    await cluster.patch(fenced.binding, {"spec": {"validationActions": ["Warn"]}})
    await cluster.patch(fenced.policy, {"spec": {"matchConditions": conditions}})
    await cluster.unschedulable(pod, "no binding that denies")
    await fenced.take_down()
    await cluster.unschedulable(pod, f"{NO_FENCE};")
    await fenced.put_up()
    await cluster.bound(pod)


@live
async def test_a_fence_that_is_stored_but_denies_nothing_does_not_count(cluster, fenced):
    """As if the API server had yet to load it."""
    fenced.policy = policy = copy.deepcopy(fenced.policy)
    policy["spec"]["validations"][0]["expression"] = "true"
    policy["metadata"]["annotations"][DIGEST_ANNOTATION] = AdmissionPolicy(**policy).digest
    await fenced.put_up()
    await fenced.run_scheduler()
    await cluster.unschedulable(await fenced.add_pod("p"), "does not enforce it yet")
    assert await fenced.device_of("p") is None


@live
@pytest.mark.slow
async def test_an_upgrade_from_the_first_chart_waits_for_its_role_and_its_fence(cluster, fenced):
    """That role may list policies but not watch them, and that fence has no digest."""
    rules = fenced.role["rules"]
    older = [r | {"verbs": ["list"]} if "admission" in r["apiGroups"][0] else r for r in rules]
    await cluster.patch(fenced.role, {"rules": older})
    await fenced.put_up()
    await cluster.patch(fenced.policy, {"metadata": {"annotations": {DIGEST_ANNOTATION: None}}})
    await fenced.run_scheduler(own=[GPU])
    pod = await fenced.add_pod("p")
    await cluster.unschedulable(pod, "may not list and watch validatingadmissionpolicies")
    await cluster.patch(fenced.role, {"rules": rules})
    await cluster.unschedulable(pod, "not from this release's chart: run `helm upgrade`")
    await cluster.patch(fenced.policy, {"metadata": fenced.policy["metadata"]})
    await cluster.bound(pod)


@live
async def test_allocations_from_before_the_fence_count_though_the_watch_is_behind(cluster, fenced):
    theirs = await cluster.add_claim("theirs", "gpu")
    # Its allocation might have been admitted, and be on its way to etcd.
    admitted = await cluster.add_claim("admitted", "gpu")
    admitted = await cluster.patch(admitted, {"metadata": {"finalizers": [PUBLISHED_FINALIZER]}})
    pod = await fenced.add_pod("p")
    async with FaultProxy(fenced.kubeconfig) as proxy:
        proxy.hold("WATCH", "/resourceclaims", times=None)
        scheduler = await fenced.run_scheduler(proxy.kubeconfig)
        await cluster.unschedulable(pod, NO_FENCE)
        assert await refusal(cluster, theirs, allocation(cluster, GPU), dry_run=False) == ""
        admitted = await cluster.get(admitted)
        await fenced.put_up()
        await cluster.bound(pod)
        await scheduler.stop()
    assert await fenced.device_of("p") == "gpu-1"
    assert await cluster.get(admitted) != admitted


@live
async def test_our_write_in_flight_does_not_land_once_the_fence_has_gone(cluster, fenced):
    await cluster.add_claim("to-test-with", "gpu")
    await fenced.put_up()
    async with FaultProxy(fenced.kubeconfig) as proxy:
        scheduler = await fenced.run_scheduler(proxy.kubeconfig)
        await cluster.wait_for(lambda: in_force(scheduler))
        write = proxy.hold("PATCH", "/resourceclaims/p/status")
        pod = await fenced.add_pod("p")
        await cluster.wait_for(lambda: write.hits)
        before = await cluster.get("ResourceClaim", "p")
        await fenced.take_down()
        await cluster.until(before, lambda now: now != before, 20)
        write.lift()
        await cluster.unschedulable(pod, NO_FENCE)
        await scheduler.stop()
    assert await fenced.device_of("p") is None


@live
@pytest.mark.slow
async def test_a_fence_that_cannot_be_watched_does_not_count(cluster, fenced):
    await fenced.put_up()
    async with FaultProxy(fenced.kubeconfig) as proxy:
        scheduler = await fenced.run_scheduler(proxy.kubeconfig)
        await cluster.bound(await fenced.add_pod("first"))
        outage = proxy.fail(503, None, "/validatingadmissionpolicies", times=None)
        proxy.cut_watches()
        await cluster.wait_for(lambda: not in_force(scheduler))
        pod = await fenced.add_pod("second")
        await cluster.unschedulable(pod, "does not answer about admission policies")
        outage.lift()
        await cluster.bound(pod)
        await scheduler.stop()


class Gate(Plugin):
    def __init__(self):
        self.reached, self.open = asyncio.Event(), asyncio.Event()

    async def pre_bind(self, state, pod, node_name) -> Status | None:
        self.reached.set()
        await self.open.wait()
        return None


@live
@pytest.mark.slow
async def test_a_choice_from_before_a_gap_in_the_fence_is_made_again(cluster, fenced):
    await cluster.add_claim("to-test-with", "gpu")
    await fenced.put_up()
    scheduler = await fenced.run_scheduler(plugins=[gate := Gate()])
    pod = await fenced.add_pod("p")
    await cluster.wait_for(gate.reached.is_set)
    await fenced.tear_down()
    theirs = await cluster.add_claim("theirs", "gpu")
    assert await refusal(cluster, theirs, allocation(cluster, GPU), dry_run=False) == ""
    await fenced.put_up()
    await cluster.wait_for(lambda: in_force(scheduler))
    gate.open.set()
    await cluster.bound(pod)
    assert await fenced.device_of("p") == "gpu-1"
