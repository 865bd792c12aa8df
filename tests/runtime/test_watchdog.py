"""Processes of dra's own, with an extension that hangs."""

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


BLOCKED_BY_A_TASK = """
import asyncio, time
from dra.runtime import lifecycle, time_limits, watchdog
watchdog._LONGEST_BLOCKED_SECONDS = 0.3

async def poll_hardware():
    time.sleep(600)

async def start():
    await asyncio.create_task(poll_hardware())

limit = time_limits.TimeLimit("driver", object(), 1)
lifecycle.run_until_signalled(limit.wait("start", None, start))
"""


def test_a_server_exits_if_an_extensions_own_task_blocks_its_loop():
    command = [sys.executable, "-c", BLOCKED_BY_A_TASK]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, "in poll_hardware" in ended.stderr) == (2, True)
