"""The manual's command for exporting a cluster."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest

from dra.api import kinds
from dra.api.base import GROUP
from dra.manifests.workload_kinds import SOURCE_KINDS, WorkloadObject
from tests.support.commands import dra
from tests.test_manual import blocks

COMMAND = blocks("docs/plan-input.md", "sh")[0]
# A workload's pods are exported in its place.
READ = [kind for kind in (*kinds.ALL, *SOURCE_KINDS.values()) if kind.model is not WorkloadObject]
GPU = "gpu.example.com"


def resource_names(kind):
    ours = [GROUP] if kind in (kinds.RESOURCE_CLASS, kinds.CONTEXT) else []
    return [f"{kind.plural}.{group}".rstrip(".") for group in (kind.group, *ours)]


def test_it_asks_for_exactly_the_kinds_that_are_read(tmp_path):
    wanted = [name for kind in READ for name in resource_names(kind)]
    served = " ".join([*wanted, "secrets", "pods.metrics.k8s.io", "nodes.longhorn.io"])
    kubectl = f'kubectl() {{ [ "$1" = get ] && echo "$2" || printf "%s\\n" {served}; }}\n'
    subprocess.run(["sh", "-ec", kubectl + COMMAND], cwd=tmp_path, check=True)
    assert (tmp_path / "cluster.json").read_text().strip().split(",") == wanted


async def export(cluster, folder):
    path = f"{Path(cluster.control_plane.kubectl).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "KUBECONFIG": str(cluster.kubeconfig), "HOME": str(folder)}
    shell = await asyncio.create_subprocess_exec("sh", "-ec", COMMAND, cwd=folder, env=variables)
    assert await shell.wait() == 0
    return folder / "cluster.json"


async def test_it_works_whichever_kinds_are_served(cluster, tmp_path):
    await cluster.add_node("n1")
    await cluster.add_class("seat", "seats.example.com")
    await cluster.add_pod("p", [await cluster.add_claim("c", "seat")])
    await cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}}
    )
    path = await export(cluster, tmp_path)
    exported = {item["kind"] for item in json.loads(path.read_text())["items"]}
    class_kind = "DeviceClass" if cluster.minor == 31 else "ResourceClass"
    assert exported >= {"Node", "Pod", "ResourceClaim", class_kind, "PodDisruptionBudget"}
    result = dra("explain", f"{cluster.namespace}/p", "-o", "json", "-f", path)
    assert (result.code, result.json["node"]) == (0, "n1")


@pytest.mark.kubernetes(since="1.33")
async def test_a_plan_on_it_keeps_off_a_drained_device(cluster, tmp_path):
    await cluster.add_node("n1")
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    await cluster.add_pod("p", [await cluster.add_claim("c", "gpu")])
    spec = {"deviceSelector": {"driver": GPU}, "taint": {"key": "drained", "effect": "NoSchedule"}}
    await cluster.create({"kind": "DeviceTaintRule", "metadata": {"name": "r"}, "spec": spec})
    result = dra("plan", "-f", await export(cluster, tmp_path))
    assert result.code == 1
    assert "taint" in result.out
