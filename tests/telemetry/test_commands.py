"""The three programs as processes: their port, their logs, and SIGTERM."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest

from dra.telemetry.ids import trace_id
from dra.testing import Kubelet
from dra.testing.processes import free_ports
from dra_example.fabric import RACK, Fabric
from tests.telemetry.support import having, samples, uid_of

DRA = Path(sys.executable).with_name("dra")


@pytest.mark.kubernetes(once=True)
async def test_they_serve_metrics_log_json_and_flush_on_sigterm(receiver, cluster, tmp_path):
    async def get(name, path):
        try:
            async with session.get(f"http://127.0.0.1:{ports[name]}/{path}") as answer:
                return answer.status == 200 and await answer.text()
        except aiohttp.ClientConnectionError:
            return False

    await cluster.add_node("n1", {RACK: "a"})
    await cluster.add_class("fabric", Fabric.driver)
    # So long that only the signal can send anything.
    variables = os.environ | receiver.environment | {"OTEL_BSP_SCHEDULE_DELAY": "3600000"}
    kubeconfig = f"--kubeconfig={cluster.kubeconfig}"
    with Kubelet(cluster.version) as kubelet, ExitStack() as exits:
        folders = [f"--kubelet-dir={kubelet.kubelet_dir}", f"--cdi-dir={kubelet.cdi_dir}"]
        commands = {
            "scheduler": [DRA, "scheduler"],
            "controller": [DRA, "controller", "--allocator=fabric"],
            "node": [sys.executable, "-m", "dra_example", "--node=n1", "--simulate=0", *folders],
        }
        ports, processes = dict(zip(commands, free_ports(3), strict=True)), []
        for name, command in commands.items():
            options = [f"--listen=127.0.0.1:{ports[name]}", "--log-format=json", kubeconfig]
            log = exits.enter_context((tmp_path / name).open("w"))
            process = subprocess.Popen([*command, *options], stderr=log, env=variables)
            processes.append(exits.enter_context(process))
            exits.callback(process.kill)
        async with aiohttp.ClientSession() as session:
            for name in commands:
                await cluster.wait_for(lambda name=name: get(name, "readyz"))
            await cluster.add_pod("waiting", [await cluster.add_claim("big", "fabric", 9)])
            claim = await cluster.add_claim("c", "fabric")
            await cluster.bound(await cluster.add_pod("p", [claim]))
            await cluster.unschedulable("waiting", "accelerators free")
            await kubelet.prepare(Fabric.driver, claim)
            ours = f"duration_seconds_count{{driver={Fabric.driver}"
            for name, series in {
                "scheduler": "scheduler_pod_scheduling_attempts_count",
                "controller": f"dra_allocator_call_{ours},hook=allocate}}",
                "node": f"dra_node_operation_{ours},operation=prepare}}",
            }.items():

                async def counted(name=name, series=series):
                    return samples(await get(name, "metrics"))[series] == 1

                await cluster.wait_for(counted)
        assert receiver.spans == []
        for process in processes:
            process.terminate()
        assert [await asyncio.to_thread(process.wait) for process in processes] == [0, 0, 0]

    for name, step in {"scheduler": "bind", "controller": "allocate", "node": "prepare"}.items():
        assert [span.service for span in receiver.named(step, "c")] == [f"dra-{name}"]
        records = map(json.loads, (tmp_path / name).read_text().splitlines())
        assert trace_id(uid_of(claim)) in [each.get("trace_id") for each in records]
    assert having(receiver.named("wait", "big"), "wait", ended_by="SchedulerStop")

    explain = [DRA, "explain", "p", "-n", cluster.namespace, kubeconfig]
    linked = os.environ | {"DRA_JAEGER_URL": "http://jaeger.example"}
    said = await asyncio.to_thread(subprocess.check_output, explain, env=linked, text=True)
    assert f"c: http://jaeger.example/trace/{trace_id(uid_of(claim))}\n" in said


def test_a_bad_variable_is_named_before_any_cluster_is_looked_for(tmp_path):
    variables = os.environ | {"OTEL_TRACES_EXPORTER": "jaeger"}
    command = [DRA, "scheduler", f"--kubeconfig={tmp_path}/absent"]
    ran = subprocess.run(command, env=variables, capture_output=True, text=True)
    warning, error = ran.stderr.splitlines()
    assert "Ignoring 'jaeger' in OTEL_TRACES_EXPORTER" in warning
    assert "absent is not a file" in error
