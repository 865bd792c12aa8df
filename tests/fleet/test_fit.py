"""Whether a workload fits on one cluster, given as objects."""

import asyncio
import json

import pytest

from dra.api.errors import InputError
from dra.fleet.fit import Assessor, Promise
from dra.fleet.workload import parse_workload, stored_workload
from dra.manifests.workload_kinds import LimitRange
from dra.scheduler.config import PluginEntry, SchedulerConfig
from dra.scheduler.framework import Code, Plugin
from tests.fleet.support import lone_pod, pod_spec, replicated, template
from tests.scheduler.plugins.preemption.scenes import Scene, reserved
from tests.support.device_bench import claim, gpus, holding, model, node_slice
from tests.support.documents import document, owned_by

HERE = {"namespace": "default"}


def cluster_with(*per_node):
    scene = Scene()
    for number, count in enumerate(per_node):
        scene.node(f"n{number}", gpus(count))
    return scene


def run_on(scene, name, numbers, node="n0", metadata=None):
    """A bound pod with a claim that was made from the template."""
    held = holding(f"{name}-x1", node, *(f"gpu-{n}" for n in numbers))
    scene.add(reserved(held | {"spec": claim(gpu=len(numbers))["spec"]}, [name]))
    status = {"resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": f"{name}-x1"}]}
    spec = pod_spec(nodeName=node)
    scene.add(document("Pod", name, HERE | (metadata or {}), spec=spec, status=status))


def of_deployment(name="train"):
    return owned_by("ReplicaSet", f"{name}-5d9") | {"labels": {"pod-template-hash": "5d9"}}


def parsed(documents):
    return parse_workload([("w.yaml", documents)], "default")


async def assess(scene, workload, *promises, more=(), namespace=None, **options):
    objects = [*map(model, scene.objects), *more]
    promised = [p if isinstance(p, Promise) else Promise(parsed(p)) for p in promises]
    assessor = Assessor(SchedulerConfig(), **options)
    fit = await assessor.assess(objects, parsed(workload), promised, namespace)
    assert options or fit.status.code is not Code.ERROR, fit
    return fit


async def fits(*arguments, **options):
    return (await assess(*arguments, **options)).status.code is Code.SUCCESS


class ByName(Plugin):
    def sort_key(self, pod):
        return (ord(pod.name),)


@pytest.mark.parametrize("pending_there", [False, True])
async def test_pods_are_planned_in_the_order_of_the_queue_sort_plugin(pending_there):
    """Three, two and two fill these nodes. Two, two and three do not fit."""
    pods = [template(2, "two"), template(3, "three")]
    for name, size in (("b", "two"), ("c", "two"), ("a", "three")):
        entries = [{"name": "gpus", "resourceClaimTemplateName": size}]
        pods.append(document("Pod", name, HERE, spec=pod_spec(resourceClaims=entries)))
    usual = SchedulerConfig()
    sorting = usual.profiles[0].replace(plugins=(PluginEntry(name=f"{__name__}:ByName"),))
    objects, workload = [*map(model, cluster_with(4, 3).objects)], parsed(pods)
    if pending_there:
        objects += [obj for _, obj in workload.written]
        workload = parsed(lone_pod(1))
    usual_fit, sorted_fit = [
        (await Assessor(config).assess(objects, workload)).status.code is Code.SUCCESS
        for config in (usual, usual.replace(profiles=(sorting,)))
    ]
    # Pending pods that fill the cluster leave no device for the workload.
    assert (usual_fit, sorted_fit) == (pending_there, not pending_there)


async def test_eight_free_gpus_must_be_on_one_node():
    whole = await assess(cluster_with(8, 2), lone_pod(8))
    assert (whole.status.code, whole.status.reason, whole.score) == (Code.SUCCESS, "", 2)
    split = await assess(cluster_with(4, 4), lone_pod(8))
    assert "does not fit: default/train: 0/2 nodes" in split.status.reason


@pytest.mark.parametrize("kind", ["Job", "Deployment", "StatefulSet", "ReplicaSet"])
async def test_every_replica_must_fit(kind):
    assert await fits(cluster_with(4, 4), replicated(kind, 2, 3))
    short = await assess(cluster_with(4, 5), replicated(kind, 3, 3))
    assert "there is room for 2 of 3 pods" in short.status.reason


async def test_nobody_is_evicted_and_no_claim_released():
    urgent = lone_pod(8, priorityClassName="high")
    scene = cluster_with(8)
    scene.add(document("PriorityClass", "high", value=1000))
    assert await fits(scene, urgent)
    idle = Scene(*scene.objects[1:])
    idle.held("idle", "n0", [0])
    scene.holder("low", 0, "n0", 0)
    for occupied in (scene, idle):
        reason = (await assess(occupied, urgent)).status.reason
        assert reason.startswith("does not fit")
        assert "evict" not in reason
        assert "releasing" not in reason


async def test_only_the_clusters_own_objects_count():
    scene = cluster_with(4)
    without_template = lone_pod(1, priorityClassName="high", runtimeClassName="kata")[1:]
    brought = document("PriorityClass", "high", value=1)
    assert (await assess(scene, [brought, *without_template])).status.reason == (
        "does not fit: the cluster has no PriorityClass high, "
        "ResourceClaimTemplate default/gpus, RuntimeClass kata"
    )
    assert not await fits(scene, [*lone_pod(8), document("Node", "x"), node_slice("x", gpus(8))])
    scene.add(template(4) | {"metadata": {"name": "gpus"} | HERE})
    assert await fits(scene, lone_pod(8)[1:])
    assert not await fits(scene, lone_pod(8))
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "65"}}]}
    greedy = LimitRange.model_validate(document("LimitRange", "l", HERE, spec=limits))
    assert not await fits(scene, lone_pod(1), more=[greedy])


@pytest.mark.parametrize(
    ("workload", "name", "metadata"),
    [
        (lone_pod(8), "train", {}),
        (replicated("Job", 1, 8), "train-abc", owned_by("Job", "train")),
        (replicated("StatefulSet", 1, 8), "train-0", owned_by("StatefulSet", "train")),
        (replicated("Deployment", 1, 8), "train-5d9-abc", of_deployment()),
    ],
)
async def test_it_may_be_what_fills_the_cluster(workload, name, metadata):
    ours, theirs = cluster_with(8), cluster_with(8)
    run_on(ours, name, range(8), metadata=metadata)
    fit = await assess(ours, workload)
    assert (fit.status.code, fit.running) == (Code.SUCCESS, True)
    assert not await fits(ours, workload, Promise(parsed(workload), holds=False))
    run_on(theirs, "other", range(8), metadata=of_deployment("train-other"))
    assert not await fits(theirs, workload)


async def test_only_the_missing_replicas_need_room():
    scene = cluster_with(8)
    run_on(scene, "train-5d9-abc", range(4), metadata=of_deployment())
    fit = await assess(scene, replicated("Deployment", 2, 4))
    assert (fit.status.code, fit.status.reason, fit.running) == (Code.SUCCESS, "", False)
    assert "room for 2 of 3" in (await assess(scene, replicated("Deployment", 3, 4))).status.reason
    grown = await assess(scene, replicated("Deployment", 1, 8))
    assert grown.status.reason == "not sure: it counts on replacing 1 of its earlier pods"


async def test_a_namesake_that_asks_for_something_else_keeps_its_devices():
    scene = cluster_with(8)
    scene.holder("train", 0, "n0", 0, 1)

    def named(count):
        entries = [{"name": "train", "resourceClaimName": "train"}]
        return [claim("train", gpu=count), *lone_pod(1, resourceClaims=entries)]

    assert not await fits(scene, named(7))
    fit = await assess(scene, named(6))
    assert (fit.status.code, fit.running, fit.score) == (Code.SUCCESS, False, 0)


async def test_unlike_pods_of_one_controller_do_not_stand_for_each_other():
    scene, job = cluster_with(8), owned_by("Job", "train")
    run_on(scene, "leader", [0], metadata=job)
    run_on(scene, "other", [1], metadata=job)
    large = pod_spec(resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "large"}])
    pods = [document("Pod", "leader", job, spec=pod_spec()), document("Pod", "w", job, spec=large)]
    assert not await fits(scene, [template(1), template(7, "large"), *pods])
    assert await fits(scene, [template(1), template(6, "large"), *pods])


async def test_a_bound_pod_whose_allocation_was_not_listed_is_not_seen_running():
    scene = cluster_with(8)
    run_on(scene, "train", range(8))
    del scene.objects[-2]["status"]
    assert not (await assess(scene, lone_pod(8))).running


async def test_a_dump_brings_no_allocation_along():
    entries = [{"name": "c", "resourceClaimName": "c"}]
    dumped = holding("c", "n0", "gpu-0") | {"spec": claim(gpu=8)["spec"]}
    assert not await fits(cluster_with(4), [dumped, *lone_pod(1, resourceClaims=entries)])


async def test_pending_pods_go_first_if_they_fit():
    scene = cluster_with(8)
    scene.wanting("hopeless", 0, 9)
    assert await fits(scene, lone_pod(8))
    scene.wanting("waiting", -5, 1)
    assert not await fits(scene, lone_pod(8))
    assert await fits(scene, lone_pod(7))


async def test_room_that_is_being_made_for_a_pod_is_not_free():
    scene = cluster_with(8)
    scene.holder("victim", 0, "n0", 0, metadata={"deletionTimestamp": "2020-01-01T00:00:00Z"})
    assert await fits(scene, lone_pod(7))
    scene.wanting("urgent", 10, 8, status={"nominatedNodeName": "n0"})
    assert not await fits(scene, lone_pod(7))


async def test_a_promise_holds_devices_until_it_is_in_use():
    same = lone_pod(5)
    assert await fits(cluster_with(5, 5), same, same)
    assert not await fits(cluster_with(5, 5), same, same, same)
    assert await fits(cluster_with(5), same, Promise(parsed(same), holds=False))
    started = cluster_with(5, 5)
    run_on(started, "train", range(5))
    assert await fits(started, lone_pod(5, "next"), same), "it must not count twice"


async def test_room_that_a_promised_rollout_would_free_is_no_sure_fit():
    scene = cluster_with(8)
    run_on(scene, "train-5d9-abc", range(8), metadata=of_deployment())
    fit = await assess(scene, lone_pod(7, "next"), replicated("Deployment", 1, 1))
    assert fit.status.reason == "not sure: it counts on another Placement replacing earlier pods"


async def test_a_scheduling_gate_neither_refuses_a_workload_nor_ends_its_promise():
    gated = lone_pod(8, schedulingGates=[{"name": "example.com/queue"}])
    scene = cluster_with(8)
    assert await fits(scene, gated)
    for delivered in gated:
        scene.add(delivered | {"metadata": delivered["metadata"] | HERE})
    assert await fits(scene, lone_pod(8, "next"))
    assert not await fits(scene, lone_pod(8, "next"), lone_pod(8))
    own = await assess(scene, lone_pod(8))
    assert (own.status.code, own.running) == (Code.SUCCESS, False)


async def test_a_negotiated_claim_is_no_sure_fit():
    scene = cluster_with(0)
    negotiated = document("ResourceClass", "gpu", driverName="fabric.example.com")
    scene.add(negotiated | {"apiVersion": "dra.internal/v1alpha1"})
    workload = json.loads(json.dumps(lone_pod(8)).replace('"selectors": [], ', ""))
    assert (await assess(scene, workload)).status.reason == (
        "not sure: claim train-gpus depends on its driver fabric.example.com"
    )


async def test_a_reason_can_leave_out_other_namespaces():
    scene = cluster_with(8)
    scene.holder("hush", 0, "n0", 0, metadata={"namespace": "secret"})
    assert "hush" in (await assess(scene, lone_pod(8))).status.reason
    assert "hush" not in (await assess(scene, lone_pod(8), namespace="default")).status.reason


async def test_a_long_plan_takes_turns_and_has_a_limit():
    assessor, objects = Assessor(SchedulerConfig()), [*map(model, cluster_with(8).objects)]
    long, short = (
        asyncio.create_task(assessor.assess(objects, parsed(replicated("Job", pods, 1))))
        for pods in (200, 1)
    )
    assert (await short).status.code is Code.SUCCESS
    assert not long.done()
    long.cancel()
    spent = await assess(cluster_with(8), lone_pod(1), cpu_seconds=1e-9)
    assert spent.status.reason.startswith("unknown: planning took over")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: [", "spec.workload"),
        ("/etc/hostname", "this is text"),
        ("a: !!python/name:os.getcwd", "spec.workload"),
        ("[" * 5000 + "]" * 5000, "spec.workload"),
        (json.dumps([document("ConfigMap", "c")]), "makes no pods.*skipped ConfigMap"),
        (json.dumps(lone_pod(1, nodeName="n0")), "Pod team/train: nodeName"),
        (json.dumps(replicated("Job", 10**6, 1)), "over the limit"),
        (json.dumps(lone_pod(-1)), "count: must be a positive"),
    ],
    ids=range(8),
)
def test_a_bad_workload(text, cause):
    with pytest.raises(InputError, match=cause):
        stored_workload(text, "team")
