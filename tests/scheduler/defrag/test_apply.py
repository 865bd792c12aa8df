"""`dra defrag --apply` on a real API server, with the controllers of a Deployment."""

import asyncio
from collections import Counter
from contextlib import ExitStack
from functools import cache

import pytest

from dra.api.planned_moves import MOVES_ANNOTATION
from dra.kube import moves
from dra.scheduler.plugins.preemption.costs import EvictionCosts
from dra.testing import Cluster, ControlPlane, control_plane, shapes
from tests.scheduler.gangs.racks import marks
from tests.scheduler.live.owning import STOCK, add_fence, fence_in_force, own
from tests.scheduler.support import GPU
from tests.support.commands import dra

pytestmark = [pytest.mark.kubernetes(once=True), pytest.mark.slow]


@pytest.fixture(scope="module")
def plane_of():
    more = ("deployment-controller", "replicaset-controller")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as planes:
        patch.setattr(control_plane, "_CONTROLLERS", (*control_plane._CONTROLLERS, *more))
        yield cache(lambda version: planes.enter_context(ControlPlane(version)))


@pytest.fixture
async def cluster(plane_of, dra_version):
    async with Cluster(plane_of(dra_version)) as cluster:
        await cluster.add_device_class("gpu", driver=GPU)
        yield cluster


async def add_nodes(cluster, *names):
    for name in names:
        await cluster.add_node(name, {"rack": name[0]})
        await cluster.add_slice(name, GPU, [f"gpu-{n}" for n in range(8)])


async def replicas(cluster):
    pods = await cluster.list("Pod", labels="app")
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


async def deploy(cluster, name, gpus, nodes, grace=0, scheduler="dra-scheduler"):
    """One replica on each of the nodes, which its template does not name."""
    await cluster.add_template(name, "gpu", gpus)
    spec = shapes.pod_spec(cluster.minor, (), [name], {})
    spec |= {"schedulerName": scheduler, "terminationGracePeriodSeconds": grace}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
    deployment = await cluster.create(head | {"spec": spec})
    for number, chosen in enumerate(nodes, 1):
        for node in await cluster.list("Node"):
            await cluster.patch(node, {"spec": {"unschedulable": shapes.name_of(node) != chosen}})
        await cluster.patch(deployment, {"spec": {"replicas": number}})

        async def bound(number=number):
            pods = await cluster.list("Pod", labels=f"app={name}")
            assert sorted(p["spec"].get("nodeName", "") for p in pods) == sorted(nodes[:number])
            return True

        await cluster.wait_for(bound)
    for node in await cluster.list("Node"):
        await cluster.patch(node, {"spec": {"unschedulable": False}})


async def add_waiting(cluster, name, gpus=8, **options):
    await cluster.add_template(name, "gpu", gpus)
    pod = await cluster.add_pod(name, templates=[name], **options)
    await cluster.claim_of(pod)
    return pod


async def one_in_the_way(cluster, grace=0):
    """Returns the scheduler. Only moving the replica on a1 to a2 lets the pod `big` start."""
    await add_nodes(cluster, "a1", "a2")
    scheduler = await cluster.run_scheduler()
    on_a2 = {"kubernetes.io/hostname": "a2"}
    await cluster.bound(await add_waiting(cluster, "fixed", 4, nodeSelector=on_a2))
    await deploy(cluster, "web", 2, ["a1"], grace)
    await cluster.unschedulable(await add_waiting(cluster, "big"))
    return scheduler


def defrag(cluster, *words):
    run = asyncio.to_thread(dra, "defrag", "--kubeconfig", cluster.kubeconfig, *words)
    return asyncio.ensure_future(run)


async def kept_nodes(cluster):
    nodes = await cluster.list("Node")
    return [n for n in nodes if MOVES_ANNOTATION in n["metadata"].get("annotations", {})]


async def assert_untouched(cluster, result, why):
    assert (result.code, why in result.err, "Evicted: none" in result.err) == (1, True, True)
    assert [pod["spec"]["nodeName"] for pod in await replicas(cluster)] == ["a1"]
    assert not await kept_nodes(cluster)


async def test_the_gang_and_all_moved_pods_end_up_bound_where_the_plan_says(cluster):
    await add_nodes(cluster, "a1", "a2", "b1", "b2")
    await cluster.run_scheduler()
    # The only way to empty rack a is 2 + 2 on b1 and 3 on b2. Best fit would put a 2 on b2.
    for node, held in (("b1", 4), ("b2", 5)):
        selector = {"kubernetes.io/hostname": node}
        await cluster.bound(await add_waiting(cluster, f"on-{node}", held, nodeSelector=selector))
    await deploy(cluster, "two", 2, ["a1", "a2"])
    await deploy(cluster, "three", 3, ["a2"])
    gang = [await add_waiting(cluster, f"g-{n}", **marks("g", 2, "rack")) for n in range(2)]
    await cluster.unschedulable("g-1", "gang g needs")
    before = {shapes.name_of(pod) for pod in await replicas(cluster)}

    shown = await defrag(cluster, "-o", "json")
    assert {shapes.name_of(pod) for pod in await replicas(cluster)} == before
    result = await defrag(cluster, "--apply", "-o", "json")

    assert (result.code, result.json) == (0, shown.json), result.err
    assert {move["name"] for move in result.json["moves"]} == before
    starts = {start["name"]: start["node"] for start in result.json["starts"]}
    assert starts == {shapes.name_of(p): (await cluster.get(p))["spec"]["nodeName"] for p in gang}
    after = await replicas(cluster)
    places = Counter((pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"]) for pod in after)
    assert places == {("two", "b1"): 2, ("three", "b2"): 1}
    assert before.isdisjoint(map(shapes.name_of, after))
    assert not await kept_nodes(cluster)


async def test_the_room_is_kept_while_an_evicted_pod_stops(cluster):
    await one_in_the_way(cluster, grace=300)
    [old] = await replicas(cluster)
    applying = defrag(cluster, "--apply")
    await cluster.until(old, lambda pod: "deletionTimestamp" in pod["metadata"])
    rival = await add_waiting(cluster, "rival", 1, nodeSelector={"kubernetes.io/hostname": "a1"})
    await cluster.unschedulable(rival, "kept while pods are moved")
    await cluster.delete(old)
    assert (await applying).code == 0
    assert await cluster.bound("big") == "a1"


async def test_the_plan_takes_the_place_of_room_that_is_kept_for_the_pod(cluster):
    await add_nodes(cluster, "a1", "a2")
    keep = {"name": "KeepRoom", "settings": {"waitSeconds": 0}}
    await cluster.run_scheduler({"profiles": [{"plugins": [keep]}]})
    # It ends soon, so its node is the one to wait for. But only the other one can be emptied.
    on_a2 = {"nodeSelector": {"kubernetes.io/hostname": "a2"}, "activeDeadlineSeconds": 900}
    await cluster.bound(await add_waiting(cluster, "fixed", 1, **on_a2))
    await deploy(cluster, "web", 2, ["a1", "a1"])
    big = await add_waiting(cluster, "big")
    await cluster.unschedulable(big, "on node a2 is kept")
    result = await defrag(cluster, "--apply")
    assert (result.code, await cluster.bound(big)) == (0, "a1"), result.err
    assert [pod["spec"]["nodeName"] for pod in await replicas(cluster)] == ["a2", "a2"]


async def test_pods_of_kube_scheduler_are_moved_only_if_their_driver_is_owned(cluster, tmp_path):
    await add_nodes(cluster, "a1", "a2")
    await add_fence(cluster)
    await fence_in_force(cluster)
    await own(cluster)
    await cluster.run_kube_scheduler()
    on_a2 = {"kubernetes.io/hostname": "a2"}
    await cluster.bound(await add_waiting(cluster, "fixed", 4, nodeSelector=on_a2))
    await deploy(cluster, "web", 2, ["a1"], scheduler=STOCK)
    big = await add_waiting(cluster, "big", scheduler=STOCK)
    assert (await defrag(cluster, "-ojson")).json["moves"] == []
    (config := tmp_path / "config.yaml").write_text(f"ownership: {{drivers: [{GPU}]}}")
    result = await defrag(cluster, "--apply", "--config", config)
    assert (result.code, await cluster.bound(big)) == (0, "a1"), result.err
    assert [pod["spec"]["nodeName"] for pod in await replicas(cluster)] == ["a2"]


async def test_nobody_is_evicted_if_the_cluster_has_changed(cluster, monkeypatch):
    await one_in_the_way(cluster)
    loop, keep = asyncio.get_running_loop(), moves.MoveRun._keep_nodes

    async def take_the_place():
        await cluster.bound(await add_waiting(cluster, "rival", 3))

    async def late(self):
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(take_the_place(), loop))
        await keep(self)

    monkeypatch.setattr(moves.MoveRun, "_keep_nodes", late)
    await assert_untouched(cluster, await defrag(cluster, "--apply"), "the cluster has changed")


async def test_nobody_is_evicted_unless_a_scheduler_keeps_the_nodes(cluster, monkeypatch):
    await (await one_in_the_way(cluster)).stop()
    monkeypatch.setattr(moves, "ANSWER_SECONDS", 0.5)
    await assert_untouched(cluster, await defrag(cluster, "--apply"), "no scheduler has confirmed")


async def test_a_pod_stays_if_its_replacement_would_get_no_claim(cluster):
    await one_in_the_way(cluster)
    assert "After 1 move" in (await defrag(cluster)).out
    await cluster.delete(await cluster.get("ResourceClaimTemplate", "web"))
    assert "No moves help" in (await defrag(cluster, "--apply")).out


async def test_the_eviction_api_has_the_last_word(cluster, monkeypatch):
    """It refuses a pod that two budgets cover, whatever they allow."""
    await one_in_the_way(cluster)
    [pod] = await replicas(cluster)
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    await cluster.patch(pod, {"status": ready}, "status")
    for name in ("one", "two"):
        spec = {"minAvailable": 0, "selector": {"matchLabels": {"app": "web"}}}
        head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
        budget = await cluster.create(head | {"metadata": {"name": name}, "spec": spec})
        await cluster.until(budget, lambda each: each["status"]["disruptionsAllowed"])
    assert "No moves help" in (await defrag(cluster)).out
    # As if the second had come after the plan.
    monkeypatch.setattr(EvictionCosts, "has_several_budgets", lambda self, info: False)
    await assert_untouched(cluster, await defrag(cluster, "--apply"), "cannot be evicted")
