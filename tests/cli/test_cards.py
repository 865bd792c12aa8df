"""Cards are counted once, and their faults are shown with their holders."""

import pytest

from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.commands import dra, write
from tests.support.device_bench import device, gpus
from tests.support.team_cluster import XID, partitioned, running, unhealthy, waiting


@pytest.fixture
def run(tmp_path):
    return lambda scene, *words: dra(*words, "-f", write(tmp_path, *scene.objects))


def with_partitions(count):
    scene = Scene()
    devices, sets = partitioned(count)
    scene.node("n1", devices, sharedCounters=sets)
    return scene, devices


def test_partitions_are_shown_within_their_cards(run):
    scene, _ = with_partitions(4)
    running(scene, "a", "whole", "n1", "gpu-0")
    running(scene, "a", "half", "n1", "gpu-1-half-0")
    running(scene, "b", "both", "n1", "gpu-2-half-0", "gpu-2-half-1")
    shown = run(scene, "status").out
    assert "4 cards, 1 free, 2 held, 1 shared with room" in shown
    assert "n1  1 free  A~B.  A a/whole\n" in shown
    assert "gpu-1: gpu-1-half-0 (a/half); still fits gpu-1-half-1, gpu-1-quarter-2, " in shown
    found = run(scene, "status", "-o", "json").json
    [driver] = found["drivers"]
    assert (driver["total"], driver["cards"]["total"], driver["cards"]["free"]) == (28, 4, 1)
    assert driver["fragmentation"]["mostOnOneNode"] == 1
    assert all(each["device"].startswith(each["card"]) for each in found["nodes"][0]["devices"])


def test_partitions_made_in_advance_belong_to_their_parent(run):
    scene = Scene()
    scene.node("n1", [device(f"mig-{n}", parentUUID=f"GPU-{n // 3}") for n in range(6)])
    running(scene, "a", "p", "n1", "mig-4")
    assert "2 cards, 1 free, 1 shared with room" in run(scene, "status").out


@pytest.mark.parametrize("others", [0, 50])
def test_the_holder_of_a_tainted_device_is_named(run, others):
    scene, devices = Scene(), gpus(2)
    devices[1]["taints"] = [XID]
    scene.node("n1", devices)
    for n in range(others):
        scene.node(f"other-{n}", gpus(2))
    running(scene, "a", "victim", "n1", "gpu-1")
    fault = "tainted with gpu.example.com/xid=79"
    assert f"! {fault}: n1/gpu-1, held by a/victim" in run(scene, "status").out
    shown = run(scene, "status", "-o", "json").json["nodes"][0]["devices"]
    assert [(each["state"], each["taints"]) for each in shown] == [("free", []), ("held", [XID])]
    explained = run(scene, "explain", "victim")
    assert "holds a faulty device" in explained.out
    assert f"Its device n1/gpu-1 is {fault}." in explained.out


def test_a_taint_on_a_card_concerns_its_partitions_holders_and_those_who_wait(run):
    scene, devices = with_partitions(2)
    devices[0]["taints"] = [XID]
    running(scene, "a", "small", "n1", "gpu-0-quarter-0")
    running(scene, "a", "safe", "n1", "gpu-1")
    waiting(scene, "b", "large", 6)
    faults = {
        name: run(scene, "explain", name, "-o", "json").json["faults"]
        for name in ("small", "safe", "large")
    }
    fault = "n1/gpu-0 is tainted with gpu.example.com/xid=79"
    assert faults == {
        "small": [f"Its device {fault}."],
        "safe": [],
        "large": [f"Device {fault}, and held by a/small."],
    }


@pytest.mark.parametrize(
    ("resource_id", "shown"),
    [
        ("gpu.example.com/n1/gpu-1", "! unhealthy: ECC errors: n1/gpu-1, held by a/p"),
        ("k8s.gpu.example.com/claim=1234-gpu-1", "! unhealthy: ECC errors: n1/gpu-1, held by a/p"),
        ("vendor.com/gpu=common", "a device of pod a/p is unhealthy: vendor.com/gpu=common"),
    ],
)
def test_the_kubelets_report_of_health_is_shown(run, resource_id, shown):
    scene = Scene()
    scene.node("n1", gpus(12))
    running(scene, "a", "p", "n1", "gpu-1", "gpu-11", status=unhealthy(resource_id))
    out = run(scene, "status").out
    assert shown in out
    assert out.count("ECC errors") <= 1
    assert "holds a faulty device" in run(scene, "explain", "p").out
