"""Simulated nodes: the sample driver's real code, called by a stand-in for the kubelet."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from dra.api import kinds
from dra.api.pods import Pod
from dra.cli.demo.printer import DemoPrinter
from dra.kube import Client, Informer, NotFound
from dra.runtime.lifecycle import background, forever
from dra.runtime.workqueue import Retry, WorkQueue
from dra.testing import Cluster, Kubelet
from dra.testing.shapes import Object


class Kubelets:
    """Prepares the claims of bound pods and calls them running; undoes that when they go."""

    def __init__(
        self,
        client: Client,
        cluster: Cluster,
        kubelets: Mapping[str, Kubelet],
        printer: DemoPrinter,
    ) -> None:
        self.ready = asyncio.Event()
        # By pod key: the variables that its containers would get.
        self.environments: dict[str, dict[str, str]] = {}
        self._client = client
        self._cluster = cluster
        self._kubelets = kubelets
        self._printer = printer
        # By node.
        self._drivers: dict[str, list[str]] = {}
        # The keys of the pods that are known not to start.
        self._stuck: set[str] = set()
        self._pods = Informer(client, kinds.POD)
        self._queue = WorkQueue(self._reconcile)
        # By pod key: (node, driver, claim UID) -> the claim.
        self._prepared: dict[str, dict[tuple[str, str, str], Object]] = {}

    async def run(self) -> None:
        self._drivers = {node: await each.register() for node, each in self._kubelets.items()}
        self._pods.subscribe(self._changed)
        async with background() as tasks:
            tasks.start(self._pods.run())
            tasks.start(self._queue.run())
            await self._pods.synced.wait()
            self.ready.set()
            await forever()

    def _changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.spec.node_name in self._kubelets:
            self._queue.add(pod.key)

    async def _reconcile(self, key: str) -> None:
        pod = self._pods.objects.get(key)
        with suppress(NotFound):
            if pod is None or pod.deleting or pod.finished:
                await self._unprepare(key)
                if pod and pod.deleting:
                    await self._cluster.delete_pod(_reference(pod))
            elif pod.spec.node_name and pod.status.phase == "Pending":
                await self._prepare(pod)
                await self._cluster.patch(
                    _reference(pod), {"status": {"phase": "Running"}}, "status"
                )

    async def _prepare(self, pod: Pod) -> None:
        node = pod.spec.node_name
        for name in (key.partition("/")[2] for key in pod.claim_keys()):
            claim = await self._client.get(kinds.CLAIM, pod.namespace, name)
            if claim is None or claim.status.allocation is None:
                raise Retry
            reference = {"metadata": {"namespace": pod.namespace, "name": name, "uid": claim.uid}}
            for driver in {result.driver for result in claim.status.allocation.devices.results}:
                if driver not in self._drivers[node]:
                    self._hold_back(pod, f"the simulated nodes have no node driver {driver}")
                self._prepared.setdefault(pod.key, {})[node, driver, claim.uid] = reference
                [answer] = await self._kubelets[node].prepare(driver, reference)
                if answer.error:
                    self._hold_back(pod, f"{driver} cannot prepare claim {name}: {answer.error}")
                self.environments.setdefault(pod.key, {}).update(answer.env)

    def _hold_back(self, pod: Pod, reason: str) -> NoReturn:
        if pod.key not in self._stuck:
            self._stuck.add(pod.key)
            self._printer.note(f"{pod.key} is on {pod.spec.node_name}, but stays Pending: {reason}")
        raise Retry

    async def _unprepare(self, key: str) -> None:
        self.environments.pop(key, None)
        self._stuck.discard(key)
        for use, claim in self._prepared.pop(key, {}).items():
            node, driver, _ = use
            if not any(use in others for others in self._prepared.values()):
                [error] = await self._kubelets[node].unprepare(driver, claim)
                if error:
                    raise RuntimeError(f"{driver} cannot unprepare a claim of {key}: {error}")


def _reference(pod: Pod) -> Object:
    return {"kind": "Pod", "metadata": {"namespace": pod.namespace, "name": pod.name}}
