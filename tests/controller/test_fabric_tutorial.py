"""docs/fabric-tutorial.md, run as it is written, but with a faster manager on a free port."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from dra.testing import Cluster, ControlPlane
from dra.testing.binaries import install
from dra.testing.processes import free_ports
from dra_example.fabric_allocator import RACK
from dra_example.fabric_client import FabricClient

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/fabric-tutorial.md").read_text()
FILES = {
    "python": ["pcie.py", "test_pcie.py"],
    "yaml": ["controller.yaml", "worker.yaml", "values.yaml"],
}


def blocks(language, port):
    return re.findall(rf"(?s)```{language}\n(.*?)\n```", PAGE.replace("8470", str(port)))


@pytest.fixture
def port(tmp_path):
    [port] = free_ports(1)
    for language, names in FILES.items():
        for name, text in zip(names, blocks(language, port), strict=True):
            (tmp_path / name).write_text(text)
    return port


@pytest.mark.slow
def test_its_test_passes(port, tmp_path):
    pytest_program = Path(sys.executable).with_name("pytest")
    ran = subprocess.run([pytest_program], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in ran.stdout, ran.stdout


@pytest.mark.slow
@pytest.mark.kubernetes("1.34")
async def test_its_commands_attach_break_release_and_install(dra_version, port, tmp_path):
    start, controller, attach, fail, clean_up, ship = blocks("sh", port)
    make_token, manager = start.splitlines()

    @asynccontextmanager
    async def running(script):
        helm = install("helm", ["kubernetes-helm 4.*"])
        folders = (Path(sys.executable).parent, plane.kubectl.parent, helm, os.environ["PATH"])
        variables = {"PATH": ":".join(map(str, folders)), "KUBECONFIG": str(plane.kubeconfig)}
        variables |= {"HOME": str(tmp_path), "CHECKOUT": str(ROOT)}
        process = await asyncio.create_subprocess_exec(
            "bash", "-ec", script, cwd=tmp_path, env=variables, stdout=subprocess.PIPE
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

    async def run(script):
        async with running(script) as process:
            output, _ = await process.communicate()
        assert process.returncode == 0, script
        return output.decode()

    with ControlPlane(dra_version) as plane:
        async with Cluster(plane) as cluster:
            await run(f"kubectl config set-context --current --namespace={cluster.namespace}")
            await run(make_token)
            await cluster.add_node("n1", {RACK: "a"})
            await cluster.run_scheduler()
            async with (
                running(f"exec {manager} --fastest 0.1 --slowest 1"),
                running(f"exec {controller}"),
            ):
                await run(attach)
                await run(fail)

                async def one_is_evicted():
                    pods = await cluster.list("Pod")
                    return sum("deletionTimestamp" in pod["metadata"] for pod in pods) == 1

                await cluster.wait_for(one_is_evicted)
                events, delete = clean_up.splitlines()
                assert "accel-0 does not answer" in await cluster.wait_for(lambda: run(events))
                await run(delete.replace("--now", "--force"))  # No kubelet would confirm it.
                fabric = FabricClient(f"http://127.0.0.1:{port}", (tmp_path / "token").read_text)

                async def is_empty():
                    return not await fabric.attachments()

                await cluster.wait_for(is_empty)
                await fabric.close()
            await run(ship)
            [deployment] = await cluster.list("Deployment", namespace="pcie")
            assert deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] == 90
