"""A running scheduler and other projects' PodGroups. Their controllers do not run."""

import pytest

from dra import Allocation, Allocator, DevicePolicy
from dra.api import kinds
from dra.api.convert import decode_object
from dra.api.extension_views import PodGang
from dra.api.pod_groups import PodGroup, VolcanoPodGroup
from dra.api.pods import Pod
from dra.kube import ApiError
from dra.scheduler.live.pod_group_statuses import GroupProgress, upstream_status, volcano_status
from dra.scheduler.live.scheduler import Scheduler
from tests.scheduler.support import GPU, node, pod, profile_for
from tests.support.pod_groups import (
    COSCHEDULING,
    UPSTREAM_136,
    UPSTREAM_137,
    VOLCANO,
    definition,
    naming,
    pod_group,
)
from tests.support.proxy import FaultProxy

live = pytest.mark.kubernetes(since="1.34", once=True)
AS_VOLCANO = {"profiles": [{"schedulerName": "volcano"}]}


async def add_members(cluster, version, *names, **options):
    metadata, _ = naming(version)
    return [await cluster.add_pod(name, cpu=1, **metadata, **options) for name in names]


async def status_with(cluster, group, **wanted):
    def holds(now):
        return wanted.items() <= now.get("status", {}).items()

    return (await cluster.until(group, holds, timeout=20))["status"]


@live
@pytest.mark.slow
async def test_the_crd_and_the_group_may_come_after_the_pods(cluster):
    await cluster.add_node("n1", cpu=2)
    await cluster.run_scheduler()
    pods = await add_members(cluster, COSCHEDULING, "a", "b")
    await cluster.unschedulable("a", "its PodGroup (scheduling.x-k8s.io) does not exist")
    await cluster.create(definition(COSCHEDULING))
    group = await cluster.create(pod_group(COSCHEDULING, 3))
    await cluster.unschedulable("a", "has only 2 of the 3")
    await cluster.patch(group, {"spec": {"minMember": 2}})
    assert [await cluster.bound(member, timeout=10) for member in pods] == ["n1", "n1"]
    assert "status" not in await cluster.get(group)


@live
@pytest.mark.slow
@pytest.mark.parametrize("subresource", [False, True])
async def test_volcanos_group_is_admitted_before_it_has_pods_and_follows_them(cluster, subresource):
    await cluster.create(definition(VOLCANO, status_subresource=subresource))
    group = await cluster.create(pod_group(VOLCANO, queue="research"))
    await cluster.add_node("n1", cpu=1)
    await cluster.run_scheduler(config=AS_VOLCANO)
    [condition] = (await status_with(cluster, group, phase="Pending"))["conditions"]
    assert "spec.queue" in condition["message"]
    await cluster.patch(group, {"spec": {"queue": "default"}})
    await status_with(cluster, group, phase="Inqueue", conditions=[])
    pods = await add_members(cluster, VOLCANO, "a", "b", scheduler="volcano")
    await cluster.until(group, lambda now: "needs 2 nodes" in str(now["status"]), timeout=20)
    await cluster.add_node("n2", cpu=1)
    await status_with(cluster, group, phase="Running")
    await cluster.finish_pod(pods[0])
    await status_with(cluster, group, phase="Running", succeeded=1)
    await cluster.finish_pod(pods[1])
    await status_with(cluster, group, phase="Completed", succeeded=2)


@live
@pytest.mark.slow
async def test_without_a_profile_named_volcano_its_groups_are_only_read(cluster):
    await cluster.create(definition(VOLCANO))
    group = await cluster.create(pod_group(VOLCANO))
    await cluster.add_node("n1", cpu=2)
    await cluster.run_scheduler()
    for member in await add_members(cluster, VOLCANO, "a", "b"):
        await cluster.bound(member)
    assert "status" not in await cluster.get(group)


@live
@pytest.mark.slow
async def test_kubernetes_own_group_gets_its_condition(cluster, monkeypatch):
    """A CRD stands in for the kind. The server drops the pod's field, so the watch puts it back."""
    version = "scheduling.example.com/v1beta1"
    monkeypatch.setitem(vars(kinds.POD_GROUP), "versions", (version,))
    await cluster.create(definition(version, status_subresource=True))
    group = await cluster.create(pod_group(UPSTREAM_137) | {"apiVersion": version})
    await cluster.add_node("n1", cpu=1)

    def build(client):
        decode = client.decode

        def with_group(kind, raw):
            named = b'"schedulingGroup":{"podGroupName":"g"},"schedulerName":'
            return decode(kind, raw.replace(b'"schedulerName":', named))

        client.decode = with_group
        return Scheduler(client, sole_scheduler=True)

    await cluster.run("scheduler", build)
    for name in "ab":
        await cluster.add_pod(name, cpu=1)
    refused = await cluster.until(group, lambda now: "needs 2" in str(now), timeout=20)
    await cluster.add_node("n2", cpu=1)
    started = await cluster.until(group, lambda now: "'True'" in str(now), timeout=20)
    conditions = [each["status"]["conditions"] for each in (refused, started)]
    assert [(c["type"], c["status"], c["reason"]) for [c] in conditions] == [
        ("PodGroupInitiallyScheduled", "False", "Unschedulable"),
        ("PodGroupInitiallyScheduled", "True", "Scheduled"),
    ]


@live
@pytest.mark.slow
async def test_a_role_that_lacks_pod_groups_stops_only_their_members(cluster, caplog):
    await cluster.create(definition(COSCHEDULING))
    await cluster.create(pod_group(COSCHEDULING, 1))
    await cluster.add_node("n1", cpu=2)

    def build(client):
        request = client.request

        async def refusing(method, path, *more):
            if path.endswith("/podgroups"):
                raise ApiError(403, "podgroups is forbidden")
            return await request(method, path, *more)

        client.request = refusing
        return Scheduler(client, sole_scheduler=True)

    await cluster.run("scheduler", build)
    await add_members(cluster, COSCHEDULING, "member")
    await cluster.unschedulable("member", "its PodGroup")
    await cluster.bound(await cluster.add_pod("lone"))
    assert caplog.text.count("podgroups is forbidden") == 1


@live
@pytest.mark.slow
async def test_a_scale_up_is_not_judged_by_a_pod_group_that_is_out_of_date(cluster):
    await cluster.create(definition(VOLCANO))
    group = await cluster.create(pod_group(VOLCANO, 1))
    await cluster.add_node("n1", cpu=2)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        proxy.hold("WATCH", "/podgroups")
        proxy.fail(403, "GET", "/podgroups/g", times=None)  # As with the chart's role.
        await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        [first] = await add_members(cluster, VOLCANO, "a")
        await cluster.bound(first)
        await cluster.patch(group, {"spec": {"minMember": 3}})
        await add_members(cluster, VOLCANO, "b")
        await cluster.unschedulable("b", "has only 1 of the 2")
        await add_members(cluster, VOLCANO, "c")
        await cluster.unschedulable("b", "needs 2 nodes; the cluster has 1")


@live
@pytest.mark.slow
async def test_a_crd_that_no_pod_names_is_seldom_looked_for(cluster, monkeypatch):
    monkeypatch.setattr("dra.kube.informer._UNSERVED_PAUSE", 0.01)
    async with FaultProxy(cluster.kubeconfig) as proxy:
        await cluster.run_scheduler(kubeconfig=proxy.kubeconfig)
        await add_members(cluster, COSCHEDULING, "a")
        await cluster.wait_for(lambda: len(proxy.requests("GET", "scheduling.x-k8s.io")) > 10)
        assert len(proxy.requests("GET", "volcano.sh")) == 1


@live
@pytest.mark.slow
async def test_extensions_see_a_pods_gang(cluster):
    seen = set()

    class Seats(Allocator):
        driver = "seats.example.com"

        async def allocate(self, claims, node):
            [claim] = claims
            seen.add(("allocator", claim.pod.name, claim.pod.gang))
            return [Allocation({each.name: [claim.uid] for each in claim.requests})]

        async def deallocate(self, claim):
            pass

    class First(DevicePolicy):
        driver = GPU

        def choose(self, request, free):
            seen.add(("policy", request.claim.pod.name, request.claim.pod.gang))
            yield free[: request.count]

    await cluster.create(definition(COSCHEDULING))
    await cluster.create(pod_group(COSCHEDULING))
    await cluster.add_node("n1", cpu=4)
    await cluster.add_class("seat", Seats.driver)
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["d0", "d1", "d2"])
    templates = [await cluster.add_template(name, name) for name in ("seat", "gpu")]
    await cluster.run_controller(Seats())
    await cluster.run_scheduler(policies=[First()])
    pods = await add_members(cluster, COSCHEDULING, "a", "b", templates=templates)
    for member in (*pods, await cluster.add_pod("lone", templates=templates)):
        await cluster.bound(member, timeout=15)
    gangs = {"a": PodGang("g", 2), "b": PodGang("g", 2), "lone": None}
    assert seen == {(who, *each) for who in ("allocator", "policy") for each in gangs.items()}


@pytest.mark.parametrize(
    ("generation", "created", "cpu", "evicted"),
    [(2, "11:00", 3, 0), (2, "10:00", 3, 2), (1, "11:00", 2, 2)],
)
def test_a_scale_up_that_does_not_fit_leaves_the_running_members_alone(
    generation, created, cpu, evicted
):
    def member(name, time, **spec):
        metadata = naming(COSCHEDULING)[0] | {"creationTimestamp": f"2026-01-01T{time}:00Z"}
        return pod(name, 1, metadata=metadata, **spec)

    group = pod_group(COSCHEDULING, 4, metadata={"namespace": "ns", "generation": generation})
    running = [member(name, "10:00", nodeName="n1") for name in "ab"]
    new = [member(name, created) for name in "cd"]
    profile = profile_for([node("n1", cpu=cpu), decode_object(group), *running, *new])
    first, last = (profile.plan(new, now) for now in (0.0, 3600.0))
    assert (first.placements, first.evictions, len(last.evictions)) == ((), (), evicted)


REFUSED = ("Unschedulable", "no room")


@pytest.mark.parametrize(
    ("before", "bound", "waiting", "succeeded", "refusal", "after"),
    [
        ("", 0, 0, 0, None, "Inqueue"),
        ("Inqueue", 0, 2, 0, REFUSED, "Inqueue"),
        ("Running", 2, 1, 0, REFUSED, "Running"),
        ("Running", 1, 1, 0, REFUSED, "Unknown"),
        ("Running", 1, 0, 1, None, "Running"),
        ("Running", 0, 0, 0, None, "Inqueue"),
        ("Completed", 0, 0, 0, None, "Completed"),
        ("Completed", 0, 2, 0, None, "Inqueue"),
    ],
)
def test_volcanos_phase_and_that_it_is_written_once(
    before, bound, waiting, succeeded, refusal, after
):
    progress = GroupProgress(2, [Pod()] * bound, [Pod()] * waiting, succeeded, refusal)
    status = {"phase": before}
    status |= volcano_status(VolcanoPodGroup(status=status), progress, "first")
    assert status["phase"] == after
    assert volcano_status(VolcanoPodGroup(status=status), progress, "later") == {}


def test_upstreams_condition_is_written_once_and_stays_true():
    refused, started = (
        GroupProgress(1, [], [Pod()], 0, REFUSED),
        GroupProgress(1, [Pod()], [], 0, None),
    )
    for first in (refused, started):
        status = upstream_status(PodGroup(), UPSTREAM_136, first, "first")
        assert status["conditions"][0]["type"] == "PodGroupScheduled"
        assert upstream_status(PodGroup(status=status), UPSTREAM_136, refused, "later") == {}
