"""Processes of dra's own, with an extension that hangs."""

import itertools
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.replica import Replica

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

class Gate(Plugin):
    def pre_enqueue(self, pod):
        time.sleep(600)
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


SUSPENDED = """
import os, signal, time
from dra.runtime.time_limits import HookTimeout, TimeLimit

def hook(seconds):
    os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(seconds)
    return "returned"

for seconds in (0.2, 600):
    try:
        print(TimeLimit("plugin", object(), 1).call("filter", hook, seconds))
    except HookTimeout:
        print("interrupted")
"""


def test_time_for_which_the_process_is_suspended_does_not_count():
    with subprocess.Popen([sys.executable, "-c", SUSPENDED], stdout=subprocess.PIPE) as process:
        try:
            for pause in (1.2, 0):
                os.waitid(os.P_PID, process.pid, os.WSTOPPED)
                time.sleep(pause)
                process.send_signal(signal.SIGCONT)
            assert process.communicate(timeout=60)[0].split() == [b"returned", b"interrupted"]
        finally:
            process.kill()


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


@pytest.mark.slow
@pytest.mark.kubernetes(once=True)
async def test_a_plugin_that_hangs_for_every_pod_costs_no_lease(cluster, tmp_path, monkeypatch):
    (tmp_path / "hung.py").write_text(PLUGINS)
    profiles = "[{schedulerName: hung, plugins: [{name: 'hung:Gate'}]}, {}]"
    (tmp_path / "config.yaml").write_text(f"profiles: {profiles}")
    monkeypatch.chdir(tmp_path)
    await cluster.add_node("n1")
    for number in range(200):
        await cluster.add_pod(f"p{number}", scheduler="hung")
    arguments = ["scheduler", "--config=config.yaml", f"--lease={cluster.namespace}/lease"]
    replica = Replica(cluster.control_plane, arguments, cluster.kubeconfig, tmp_path / "log")
    try:
        await cluster.unschedulable("p199", "plugin Gate failed in pre_enqueue")
        # The Lease would have run out by now, had it not been renewed.
        ends = time.monotonic() + 12
        for number in itertools.takewhile(lambda _: time.monotonic() < ends, range(100)):
            await cluster.bound(await cluster.add_pod(f"good{number}"))
        replica.signal(signal.SIGTERM)
        await cluster.wait_for(lambda: replica.status is not None)
    finally:
        replica.kill()
    assert replica.status == 0, replica.log
    assert "The plugin Gate hung in pre_enqueue" in replica.log
