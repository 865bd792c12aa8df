"""`dra explain` with no name, and with a workload's."""

import asyncio
from dataclasses import replace

import pytest

from dra.cli import explain_view
from dra.cli.inquiry import Inquiry, SchedulerOptions
from dra.cli.reading import read_files
from dra.scheduler.config import SchedulerConfig
from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.commands import CLUSTER, TRAINING, dra, write
from tests.support.device_bench import exact, gpus
from tests.support.random_devices import GPU
from tests.support.team_cluster import H100, XID, owned, running, team_cluster, waiting


def grouped(document):
    return {
        group["kind"]: [name for entry in group["entries"] for name in entry["pods"]]
        for group in document["groups"]
    }


def test_all_that_waits_is_grouped_by_cause(tmp_path):
    path = write(tmp_path, *team_cluster().objects)
    result = dra("explain", "-f", path, "-o", "json")
    assert result.code == 1
    assert grouped(result.json) == {
        "gang-no-room": [f"pretrain-{n}" for n in range(4)],
        "no-free-devices": ["finetune-0"],
        "invalid-selector": ["typo"],
        "quota": ["segment"],
    }
    shown = dra("explain", "-f", path, "-n", "research").out
    assert "research/pretrain-0 and 3 more (job/pretrain)" in shown
    assert "typo" not in shown


def test_the_last_word_may_be_a_file():
    assert grouped(dra("explain", "-o", "json", "-f", CLUSTER, TRAINING).json) == {
        "constraint": ["train-2"],
        "fits": ["train-0", "train-1"],
    }
    result = dra("explain", "-f", CLUSTER)
    assert (result.code, result.out) == (0, "No pod waits.\n")


@pytest.mark.parametrize(
    ("kind", "request_", "rest"),
    [
        ("no-free-devices", 2, {}),
        ("device-taint", exact(1, "index == 3"), {}),
        ("no-matching-devices", exact(1, "index == 9"), {}),
        ("invalid-selector", exact(1, "index =="), {}),
        ("invalid-selector", exact(1, "absent == 1"), {}),
        ("claim", exact(1, deviceClassName="absent"), {}),
        ("node-resources", 1, {"cpu": 65}),
        ("rule", 1, {"nodeSelector": {"absent": "x"}}),
        ("gated", 1, {"schedulingGates": [{"name": "g"}]}),
    ],
)
def test_each_reason_has_its_kind(tmp_path, kind, request_, rest):
    """Most nodes have no devices, which is not why the pod waits."""
    scene, devices = Scene(), gpus(4)
    devices[3]["taints"] = [XID]
    scene.node("n1", devices)
    scene.node("bare-1")
    scene.node("bare-2")
    running(scene, "a", "holder", "n1", "gpu-0", "gpu-1")
    waiting(scene, "a", "p", request_, **rest)
    found = dra("explain", "p", "-f", write(tmp_path, *scene.objects), "-o", "json").json
    assert found["kind"] == kind
    assert kind in [blocker["kind"] for blocker in found["blockers"]]


@pytest.mark.parametrize("name", ["job/train", "Job/train", "jobs/train", "job.batch/train"])
def test_a_workload_is_explained_by_its_blocked_pod(name):
    result = dra("explain", name, "-f", CLUSTER, TRAINING, "-o", "json")
    assert (result.code, result.json["name"]) == (1, "train-2")
    assert grouped(result.json) == {"constraint": ["train-2"], "fits": ["train-0", "train-1"]}


def test_workloads_are_found_from_their_pods(tmp_path):
    scene = Scene()
    scene.node("n1", gpus(1))
    hashed = owned("ReplicaSet", "web-5d9") | {"labels": {"pod-template-hash": "5d9"}}
    waiting(scene, "a", "web-5d9-x", 2, hashed)
    member = {"labels": {"dra.internal/gang": "g"}, "annotations": {"dra.internal/gang-size": "2"}}
    waiting(scene, "a", "member", 1, member)
    waiting(scene, "job", "train", 1)
    path = write(tmp_path, *scene.objects)

    def explained(*words):
        return dra("explain", *words, "-f", path)

    assert explained("deploy/web").out.startswith("deployment/web has 1 pod: 1 waiting.")
    assert explained("gang/g", "-o", "json").json["kind"] == "gang-incomplete"
    assert explained("job/train").out.startswith("job/train would fit")
    assert "Did you mean -n a?" in explained("deploy/web", "-n", "b").err
    assert explained("job/absent").code == 2


def test_in_a_cluster_each_pod_gets_the_answer_that_it_gets_alone(tmp_path):
    scene = team_cluster()
    for name in ("a", "b", "c", "d", "e"):
        waiting(scene, "default", name, 6)
    scene.wanting("urgent", 100, exact(8, f'model == "{H100}"'))
    reading = replace(read_files([str(write(tmp_path, *scene.objects))]), live=True)
    options = SchedulerOptions(SchedulerConfig(), (), "")
    inquiry = Inquiry(reading, options)
    together = inquiry.waiting(inquiry.pods)
    assert len(together) == 10
    assert any(each.explanation.outcome.evicts for each in together)
    for each in together:
        alone = Inquiry(reading, options).about(each.pods[0]).explanation
        assert explain_view.as_json(each.explanation) == explain_view.as_json(alone)


@pytest.mark.kubernetes(since="1.31", once=True)
async def test_a_live_cluster(cluster):
    await cluster.add_node("n1")
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.run_scheduler()
    await cluster.bound(await cluster.add_pod("first", [await cluster.add_claim("a", "gpu")]))
    await cluster.unschedulable(await cluster.add_pod("p", [await cluster.add_claim("b", "gpu")]))
    words = ("explain", "-o", "json", "--kubeconfig", cluster.kubeconfig)
    result = await asyncio.to_thread(dra, *words)
    assert (result.code, grouped(result.json)) == (1, {"no-free-devices": ["p"]})
