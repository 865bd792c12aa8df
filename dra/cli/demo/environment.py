"""Starting everything that the demo needs, and taking it down again."""

import asyncio
import logging
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml

from dra.api.errors import InputError
from dra.api.text import printable
from dra.cli.dashboard.server import serving
from dra.cli.dashboard.sources import ClusterSource
from dra.cli.demo.nodes import Kubelets
from dra.cli.demo.printer import DemoPrinter
from dra.cli.demo.scenario import DemoScenario
from dra.cli.inquiry import SchedulerOptions
from dra.kube import ApiError
from dra.kube.lease import LEASE_NAMESPACE, LeaseClient
from dra.node import Device, NodeServer
from dra.runtime.lifecycle import background, run_until_signalled
from dra.scheduler.config import SchedulerConfig
from dra.telemetry.ids import JAEGER_VARIABLE
from dra.telemetry.tracing import Tracing
from dra.testing import Cluster, ControlPlane, Kubelet
from dra.testing.jaeger import Jaeger
from dra_example.driver import AccelDriver, FabricDriver
from dra_example.fabric import RACK, Fabric
from dra_example.simulated import Simulated

_RACKS = {"node-1": "a", "node-2": "a", "node-3": "b"}
_FABRIC = {"a": 2, "b": 4}
_ACCELERATORS_A_NODE = 8
# Long, so that no standby takes over while the demo is suspended.
_LEASE_SECONDS, _RENEW_SECONDS = 3600, 10


class _Unsplit(Simulated):
    """Without partitions, so that the map has one mark for each accelerator."""

    def devices(self) -> Sequence[Device]:
        return [replace(device, counters={}, partitions=()) for device in super().devices()]


def run_demo(version: str, *, stay: bool) -> int:
    """The exit code. With `stay`, the cluster stays up after the scenario, until a signal."""
    logging.basicConfig(level=logging.ERROR)  # Advice for operators would interrupt the scenario.
    printer = DemoPrinter()
    told = asyncio.Event()
    plane = ControlPlane(version)
    printer.heading(f"Starting Kubernetes {version} and Jaeger, on loopback")
    try:
        with plane, ExitStack() as exits:
            jaeger = _start_jaeger(exits, printer)
            run_until_signalled(_play(plane, jaeger, printer, told, stay))
    except AssertionError as failure:
        lines = map(printable, str(failure).splitlines())
        print("dra: a step of the demo failed.", *lines, sep="\n", file=sys.stderr)
        return 1
    return 0 if told.is_set() else 128 + signal.SIGINT


def _start_jaeger(exits: ExitStack, printer: DemoPrinter) -> Jaeger | None:
    """The demo does not need it, and a machine with Kubernetes in a folder may have no network."""
    try:
        return exits.enter_context(Jaeger())
    except InputError as error:
        printer.note(("Going on without traces. ", "bold"), printable(str(error)))
        return None


async def _play(
    plane: ControlPlane,
    jaeger: Jaeger | None,
    printer: DemoPrinter,
    told: asyncio.Event,
    stay: bool,
) -> None:
    printer.note(
        ("Real: ", "bold"),
        f"etcd, kube-apiserver, kube-controller-manager, {'Jaeger, ' if jaeger else ''}dra's "
        "scheduler and controller, and the sample driver's code that publishes and prepares "
        "devices.",
    )
    printer.note(
        ("Simulated: ", "bold"),
        f"{len(_RACKS)} nodes, their accelerators, the fabric, and the kubelet. No container runs.",
    )
    tracing = jaeger.tracing() if jaeger else Tracing({})
    async with AsyncExitStack() as stack:
        cluster = Cluster(plane)
        cluster.namespace = "demo"
        await stack.enter_async_context(cluster)
        fabric = Fabric()
        fabric.settings = Fabric.Settings(racks=_FABRIC)
        renewals = await stack.enter_async_context(background())
        for lease in ("dra-scheduler", f"dra-controller-{fabric.driver}"):
            renewals.start(_hold_lease(cluster, lease))
        await cluster.run_controller(fabric, tracing=tracing)
        await cluster.run_scheduler(tracing=tracing)
        kubelets = {name: await _add_node(stack, cluster, name, tracing) for name in _RACKS}
        build = partial(Kubelets, cluster=cluster, kubelets=kubelets, printer=printer)
        nodes = await cluster.run("nodes", build)
        stack.push_async_callback(nodes.stop)

        scenario = DemoScenario(cluster, printer, nodes.program)
        await scenario.tell()
        if jaeger:
            await tracing.flush()
            await _link_traces(scenario, jaeger, stay)
        source, options = ClusterSource(cluster.client), SchedulerOptions(SchedulerConfig(), (), "")
        site = await stack.enter_async_context(
            serving(source, options, None, jaeger.url if jaeger else None)
        )
        renewals.start(source.run())
        printer.heading("The dashboard" + ("" if stay else " (while the demo runs)"))
        printer.note(site.url)
        told.set()
        if stay:
            _invite(printer, cluster, jaeger)
            await cluster.wait_for(lambda: False, timeout=float("inf"))


async def _hold_lease(cluster: Cluster, name: str) -> None:
    """So that a copy which the user starts stands by, and `dra doctor` finds the programs."""
    lease = LeaseClient(cluster.client, LEASE_NAMESPACE, name, _RENEW_SECONDS)
    while True:
        with suppress(ApiError):
            await lease.hold(await lease.read(), "dra-demo", _LEASE_SECONDS)
        await asyncio.sleep(_RENEW_SECONDS)


async def _link_traces(scenario: DemoScenario, jaeger: Jaeger, stay: bool) -> None:
    printer = scenario.printer
    printer.heading("Each claim's life in Jaeger" + ("" if stay else " (while the demo runs)"))
    for name, uid in scenario.claims.items():
        arrived = partial(asyncio.to_thread, jaeger.spans, uid)
        await scenario.cluster.wait_for(arrived, what=f"the trace of {name}")
        printer.note(f"{name:<11} ", jaeger.link(uid))


async def _add_node(
    stack: AsyncExitStack, cluster: Cluster, name: str, tracing: Tracing
) -> Kubelet:
    await cluster.add_node(name, {RACK: _RACKS[name]})
    kubelet = stack.enter_context(Kubelet(cluster.version))
    server = NodeServer(
        [
            AccelDriver(_Unsplit(_ACCELERATORS_A_NODE)),
            FabricDriver(kubelet.kubelet_dir / "fabric"),
        ],
        node=name,
        kubeconfig=cluster.kubeconfig,
        kubelet_dir=kubelet.kubelet_dir,
        cdi_dir=kubelet.cdi_dir,
        tracing=tracing,
    )
    await stack.enter_async_context(server.serving())
    return kubelet


def _invite(printer: DemoPrinter, cluster: Cluster, jaeger: Jaeger | None) -> None:
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    kubeconfig = cluster.kubeconfig.with_name("demo.kubeconfig")
    kubeconfig.touch(mode=0o600)
    kubeconfig.write_text(yaml.safe_dump(config))
    folders = (cluster.control_plane.kubectl.parent, Path(sys.executable).parent)
    traces = f" {JAEGER_VARIABLE}={jaeger.url}" if jaeger else ""
    printer.heading("The cluster stays up until you press Ctrl-C. In another terminal:")
    for line in (
        f"export KUBECONFIG={shlex.quote(str(kubeconfig))}{traces}",
        f'export PATH="$PATH":{":".join(shlex.quote(str(folder)) for folder in folders)}',
        "kubectl get pods,resourceclaims",
        "kubectl delete pod urgent",
        "dra explain finetune",
    ):
        print(f"  {line}", flush=True)  # Not wrapped, so that it can be copied.
