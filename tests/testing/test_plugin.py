import subprocess
import sys
from pathlib import Path

import pytest

MARKED = """
import pytest
only = pytest.mark.kubernetes

def test_all(dra_control_plane): pass
@only("1.30", "1.31")
def test_named(dra_control_plane): pass
@only(since="1.32")
def test_since(dra_control_plane): pass
@only(once=True)
@only(until="1.33")
def test_once(dra_control_plane): pass
@only("1.29")
def test_unselected(dra_control_plane): pass
def test_plain(): pass
"""

CRASHING = """
import asyncio, pytest

class Faulty:
    def __init__(self, client):
        self.ready, self.crash = asyncio.Event(), asyncio.Event()
    async def run(self):
        self.ready.set()
        await self.crash.wait()
        raise RuntimeError("boom")

@pytest.mark.asyncio
async def test_unnoticed_crash(dra_cluster):
    running = await dra_cluster.run("scheduler", Faulty)
    running.program.crash.set()
    await asyncio.sleep(0.5)
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, *arguments):
        (tmp_path / "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_markers_deselect_and_tests_are_grouped_by_version(run_pytest):
    output = run_pytest(MARKED, "--collect-only", "--kubernetes", "1.34,1.30,1.32")
    assert [line.split("::test_")[1] for line in output.splitlines() if "::" in line] == [
        "plain",
        *("all[1.30]", "named[1.30]"),
        *("all[1.32]", "since[1.32]", "once[1.32]"),
        *("all[1.34]", "since[1.34]"),
    ]
    assert "8 deselected" in output


@pytest.mark.parametrize(
    ("source", "option", "message"),
    [
        (MARKED, "1.3", "--kubernetes: Unknown Kubernetes version '1.3'"),
        (MARKED.replace("since=", "from_="), "all", "'from_' is not in kubernetes("),
        (MARKED.replace('"1.30"', "1.30"), "1.34", "test_named[1.34]: Unknown Kubernetes version"),
    ],
    ids=["option", "keyword", "float"],
)
def test_a_mistake_gives_one_message(run_pytest, source, option, message):
    output = run_pytest(source, "--collect-only", "--kubernetes", option)
    assert message in output
    assert "Traceback" not in output


@pytest.mark.slow
def test_a_crash_fails_its_own_test_and_the_documented_example_passes_after_it(run_pytest):
    manual = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    example = manual.split("```python")[1].split("```")[0]
    output = run_pytest(CRASHING + example)
    assert "The scheduler crashed: RuntimeError('boom')" in output
    assert "1 failed, 1 passed in" in output


def test_the_package_does_not_need_pytest():
    code = "import sys; sys.modules['pytest'] = None; from dra.testing import *"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
