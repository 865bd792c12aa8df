"""The demo's chapters. Each step waits for what it tells of, and fails if that does not come."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import typer

from dra.api.gangs import GANG_LABEL, SIZE_ANNOTATION, WITHIN_ANNOTATION
from dra.cli.demo.negotiation_watch import NegotiationWatch
from dra.cli.demo.nodes import Kubelets
from dra.cli.demo.printer import DemoPrinter
from dra.cli.explain import explain
from dra.cli.status import status
from dra.cli.terminal import counted
from dra.testing import Cluster
from dra.testing.shapes import Object
from dra_example.driver import AccelDriver
from dra_example.fabric import RACK, Fabric

_FIRST_WITH_SLICES = 31
_ACCEL = AccelDriver.name
_SAME_NUMA = [{"matchAttribute": f"{_ACCEL}/numaNode"}]


@dataclass
class DemoScenario:
    """Creates the demo's pods and classes in order, and prints what becomes of them."""

    cluster: Cluster
    printer: DemoPrinter
    kubelets: Kubelets
    # Pod name -> its claim's UID.
    claims: dict[str, str] = field(default_factory=dict)

    async def tell(self) -> None:
        await self._negotiation()
        if self.cluster.minor >= _FIRST_WITH_SLICES:
            await self.cluster.add_device_class("accel", driver=_ACCEL)
            await self._gang()
            await self._published()
            await self._preemption("accel", constraints=_SAME_NUMA)
        else:
            self.printer.chapter("A full fabric (published devices need Kubernetes 1.31)")
            await self._fill("fabric", {"train": 4, "notebook": 2})
            await self._waiting("fabric")
            await self._preemption("fabric")

    async def _negotiation(self) -> None:
        cluster, step = self.cluster, self.printer.step
        self.printer.chapter("A negotiated claim: only its driver knows what the fabric has")
        watch = await cluster.run(
            "watch", lambda client: NegotiationWatch(client, self.printer, Fabric.driver)
        )
        step("you", "create pod render, which claims 3 devices of the class fabric")
        pod = await self._add_pod("render", "fabric", 3, driver=Fabric.driver)
        step("scheduler", await cluster.unschedulable(pod, "class fabric does not exist"))
        step("you", "create the class fabric")
        await cluster.add_class("fabric", Fabric.driver)
        node = await cluster.bound(pod)
        await watch.stop()
        step("scheduler", f"binds render to {node}")
        step(node, f"prepares the claim: {await self._running(pod)}")
        claim = await cluster.claim_of(pod)
        step("you", "delete the pod")
        await cluster.delete(pod, grace=30)
        await cluster.gone(pod)
        step(node, "unprepares the claim")
        await cluster.released(claim)
        step("controller", "deallocates it, and the claim is gone")

    async def _gang(self) -> None:
        cluster, step = self.cluster, self.printer.step
        self.printer.chapter("A gang: its pods start together in one rack, or hold nothing")
        step("you", "create pod probe, with 1 device, on node-2")
        selector = {"kubernetes.io/hostname": "node-2"}
        probe = await self._add_pod("probe", "accel", 1, {"nodeSelector": selector})
        await self._running(probe)
        step("you", "create the gang pretrain: 2 pods with 8 devices each, within one rack")
        member = {
            "labels": {GANG_LABEL: "pretrain"},
            "annotations": {SIZE_ANNOTATION: "2", WITHIN_ANNOTATION: RACK},
        }
        pods = [await self._add_pod(f"pretrain-{n}", "accel", 8, member) for n in range(2)]
        step("scheduler", await cluster.unschedulable(pods[0], "needs 2 nodes"))
        step("you", "delete probe")
        await self._remove(probe)
        nodes = [await cluster.bound(pod) for pod in pods]
        step("scheduler", f"binds both at once, to {' and '.join(sorted(nodes))}")
        for pod in pods:
            await self._running(pod)
        await self._show("dra status", status)
        await asyncio.gather(*map(self._remove, pods))

    async def _remove(self, pod: Object) -> None:
        claim = await self.cluster.claim_of(pod)
        await self.cluster.delete(pod, grace=30)
        await self.cluster.gone(pod)
        await self.cluster.released(claim)

    async def _published(self) -> None:
        self.printer.chapter("Published devices: the nodes list them, and the scheduler packs")
        await self._fill("accel", {"notebook": 1, "train-0": 8, "serve": 4, "train-1": 8})
        await self._waiting("accel", constraints=_SAME_NUMA)

    async def _fill(self, class_name: str, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            pod = await self._add_pod(name, class_name, count)
            node = await self.cluster.bound(pod)
            self.printer.step(
                "scheduler", f"binds {name}, with {counted(count, 'device')}, to {node}"
            )
            await self._running(pod)

    async def _waiting(self, class_name: str, **options: Any) -> None:
        alike = " on one NUMA node" if options else ""
        self.printer.step("you", f"create pod finetune, which claims 4 devices{alike}")
        pod = await self._add_pod("finetune", class_name, 4, **options)
        self.printer.step("scheduler", await self.cluster.unschedulable(pod, "nodes are available"))
        await self._show("dra status", status)
        await self._show("dra explain finetune", explain, pod["metadata"]["name"])

    async def _preemption(self, class_name: str, **options: Any) -> None:
        cluster, step = self.cluster, self.printer.step
        self.printer.chapter("Preemption: an urgent pod takes devices from as few pods as it can")
        before = await self._placed()
        step("you", "create pod urgent, with a higher priority and the same claim as finetune")
        pod = await self._add_pod("urgent", class_name, 4, {"priority": 1000}, **options)
        node = await cluster.bound(pod)
        evicted = sorted(before - await self._placed())
        if len(evicted) != 1:
            raise AssertionError(f"One pod should have been evicted, but these were: {evicted}")
        step("scheduler", f"has evicted {evicted[0]}, and binds urgent to {node}")
        step(node, f"prepares the claim: {await self._running(pod)}")
        await cluster.unschedulable("finetune")
        await self._show("dra status", status)

    async def _add_pod(
        self, name: str, class_name: str, count: int, fields: Object | None = None, **options: Any
    ) -> Object:
        if class_name == "accel":
            options["requests"] = {"accel": count}
        template = await self.cluster.add_template(name, class_name, count, **options)
        pod = await self.cluster.add_pod(name, templates={"devices": template}, **fields or {})
        self.claims[name] = (await self.cluster.claim_of(pod))["metadata"]["uid"]
        return pod

    async def _running(self, pod: Object) -> str:
        """Waits for the node, and says what a container would get."""
        await self.cluster.until(pod, lambda now: now["status"]["phase"] == "Running", what="run")
        key = f"{self.cluster.namespace}/{pod['metadata']['name']}"
        names = sorted(self.kubelets.environments[key])
        return f"containers get {names[0]} and {counted(len(names) - 1, 'more variable')}"

    async def _placed(self) -> set[str]:
        pods = await self.cluster.list("Pod")
        return {pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName")}

    async def _show(self, line: str, command: Callable[..., None], *pod_name: str) -> None:
        self.printer.command(line)
        arguments = [f"{self.cluster.namespace}/{name}" for name in pod_name]
        with suppress(typer.Exit):
            await asyncio.to_thread(command, *arguments, kubeconfig=self.cluster.kubeconfig)
