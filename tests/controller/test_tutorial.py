"""The tutorial in docs/allocators.md, run as it is written."""

import asyncio
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.controller.support import Stage

PAGE = (Path(__file__).parents[2] / "docs/allocators.md").read_text()
ALLOCATOR, ITS_TEST, CONFIG, COMMAND, MANIFESTS, *_ = re.findall(r"(?s)```\w+\n(.*?)```", PAGE)


@pytest.fixture
def folder(tmp_path):
    files = {"licences.py": ALLOCATOR, "test_licences.py": ITS_TEST, "controller.yaml": CONFIG}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_its_test_passes(folder):
    pytest_program = Path(sys.executable).with_name("pytest")
    ran = subprocess.run([pytest_program], cwd=folder, capture_output=True, text=True)
    assert "1 passed" in ran.stdout, ran.stdout


@pytest.mark.kubernetes("1.34")
async def test_its_command_serves_its_pod_until_it_is_terminated(cluster, folder):
    program, *arguments = shlex.split(COMMAND)
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name(program),
        *arguments,
        f"--kubeconfig={cluster.kubeconfig}",
        cwd=folder,
        stderr=subprocess.PIPE,
    )
    try:
        await cluster.add_node("n1")
        _, claim, pod = [await cluster.create(each) for each in yaml.safe_load_all(MANIFESTS)]
        stage = Stage(cluster)
        await stage.ask(pod, ["n1"], select="n1")
        await cluster.allocated(claim)
        data = (await stage.claim("render")).status.allocation.allocator_data
        assert data == {"seats": ["seat-0", "seat-1", "seat-2"], "feature": "ray-tracing"}
        await cluster.finish_pod(pod)
        await cluster.released(claim)
    finally:
        process.terminate()
        _, log = await process.communicate()
    assert process.returncode == 0
    assert "Allocating for licences.example.com" in log.decode()
    assert "Traceback" not in log.decode()
