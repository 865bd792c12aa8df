"""`dra plan`, as a process of its own, with a plugin that hangs."""

import signal
import subprocess
import sys

import pytest

PLUGINS = """
import itertools, time
from dra.scheduler.framework import Plugin

class Sleeps(Plugin):
    def pre_filter(self, state, pod):
        time.sleep(600)

class Swallows(Plugin):
    def pre_filter(self, state, pod):
        while True:
            try:
                time.sleep(600)
            except BaseException:
                pass

class HoldsTheGil(Plugin):
    def pre_filter(self, state, pod):
        sum(itertools.repeat(0))
"""
CLUSTER = """
{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {allocatable: {pods: 9}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {schedulerName: dra-scheduler}}
"""
IMPATIENT = """
from dra.cli.app import main
from dra.runtime import watchdog
watchdog._STUCK_SECONDS, watchdog._LONGEST_STUCK_SECONDS = 0.3, 1
main()
"""


@pytest.mark.parametrize(
    ("plugin", "code", "said"),
    [
        ("Sleeps", 1, "plugin Sleeps failed in pre_filter"),
        ("Swallows", 2, "plugin Swallows is stuck in pre_filter"),
        ("HoldsTheGil", -signal.SIGPROF, 'hung.py", line 19 in pre_filter'),
    ],
)
def test_a_plan_ends_and_says_who_hung(tmp_path, plugin, code, said):
    (tmp_path / "hung.py").write_text(PLUGINS)
    (tmp_path / "in.yaml").write_text(CLUSTER)
    config = f"{{hookSeconds: 0.1, profiles: [{{plugins: [{{name: 'hung:{plugin}'}}]}}]}}"
    (tmp_path / "config.yaml").write_text(config)
    command = [sys.executable, "-c", IMPATIENT, "plan", "-f", "in.yaml", "--config", "config.yaml"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert said in " ".join((ended.stdout + ended.stderr).split())
    assert ended.returncode == code
