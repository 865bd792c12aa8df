"""A fresh control plane, the programs that are measured on it, and the instruments."""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import aiohttp

from benchmarks.loads import NAMESPACE
from dra.kube import Client, connect
from dra.kube.client import JSON_PATCH, MERGE_PATCH, resource_path
from dra.runtime.lifecycle import background
from dra.testing import ControlPlane, features
from dra.testing.binaries import kubernetes_binaries, program
from dra.testing.processes import Processes, free_ports
from dra.testing.shapes import Object, name_of

T = TypeVar("T")
# What one run has measured, by name and unit.
Figures = dict[str, float]

PODS = resource_path("v1", "pods", NAMESPACE)
ALL_PODS = resource_path("v1", "pods")
_AT_ONCE = 32
_PATIENCE = 1800
_EVENT_PATIENCE = 5
_NAMESPACED = ("Pod", "ResourceClaim")
_FINALIZER = "resource.kubernetes.io/delete-protection"


class InvalidRun(Exception):
    """The run's figures must not be used."""


@dataclass
class Process:
    """Reads /proc, so the benchmark runs only on Linux."""

    pid: int
    started: float
    # Of its health server, if it is one of ours.
    url: str = ""

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mebibytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024


class Rig:
    def __init__(
        self, plane: ControlPlane, client: Client, http: aiohttp.ClientSession, processes: Processes
    ) -> None:
        self.plane = plane
        self.client = client
        self.resource_api = features.resource_apis(plane.minor)[0]
        self.claims = resource_path(self.resource_api, "resourceclaims", NAMESPACE)
        self.all_claims = resource_path(self.resource_api, "resourceclaims")
        self.processes = processes
        self._http = http
        self._names: list[str] = []

    async def call(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        patch = JSON_PATCH if isinstance(body, list) else MERGE_PATCH
        content_type = patch if method == "PATCH" else None
        return json.loads(await self.client.request(method, path, body, params, content_type))

    async def create(self, manifest: Object) -> Object:
        kind = manifest["kind"]
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        namespace = manifest["metadata"].get("namespace", NAMESPACE * (kind in _NAMESPACED))
        path = resource_path(manifest["apiVersion"], plural, namespace)
        made: Object = await self.call("POST", path, manifest)
        return made

    async def create_all(self, manifests: Iterable[Object]) -> list[Object]:
        return await each(self.create, manifests)

    async def items(self, path: str) -> list[Object]:
        return list((await self.call("GET", path))["items"])

    async def remove(self, name: str) -> None:
        """A pod, and the claim of its name."""
        await self.call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
        await self.call("DELETE", f"{self.claims}/{name}")

    async def place(self, claim: Object, pod: Object, allocation: Object) -> None:
        """The three writes that place a pod, with the preconditions that a scheduler needs."""
        path = f"{self.claims}/{name_of(claim)}"
        mark = {"finalizers": [_FINALIZER], "resourceVersion": claim["metadata"]["resourceVersion"]}
        claim = await self.call("PATCH", path, {"metadata": mark})
        await self.allocate(claim, pod, allocation)
        node = allocation["devices"]["results"][0]["pool"]
        metadata = {key: pod["metadata"][key] for key in ("name", "uid", "resourceVersion")}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        await self.call("POST", f"{PODS}/{name_of(pod)}/binding", binding)

    async def allocate(self, claim: Object, pod: Object, allocation: Object) -> None:
        consumer = {"resource": "pods", "name": name_of(pod), "uid": pod["metadata"]["uid"]}
        del claim["metadata"]["managedFields"]  # The server keeps its own, and reads less.
        claim["status"] = {"allocation": allocation, "reservedFor": [consumer]}
        await self.call("PUT", f"{self.claims}/{name_of(claim)}/status", claim)

    async def add_running(self, claim: Object, pod: Object, allocation: Object) -> None:
        claim["metadata"]["finalizers"] = [_FINALIZER]
        pod["spec"]["nodeName"] = allocation["devices"]["results"][0]["pool"]
        # In this order, or the controller manager would find the reservation's pod missing.
        await self.allocate(await self.create(claim), await self.create(pod), allocation)

    async def version(self) -> str:
        return str((await self.call("GET", PODS, limit=1))["metadata"]["resourceVersion"])

    async def changes(
        self, path: str, version: str, fields: str = ""
    ) -> AsyncGenerator[bytes, None]:
        """Watch events as they come, unparsed, so that watching costs the contenders little."""
        while True:  # The server may end a watch that it cannot feed fast enough.
            params = {"watch": "true", "resourceVersion": version, "fieldSelector": fields}
            line = b""
            async with aclosing(self.client.lines(path, params, _PATIENCE)) as lines:
                async for line in lines:
                    if line.startswith(b'{"type":"ERROR"'):
                        raise InvalidRun(f"the watch of {path} failed: {line.decode()}")
                    yield line
            if line:
                version = json.loads(line)["object"]["metadata"]["resourceVersion"]

    async def bindings(self, version: str) -> AsyncIterator[bytes]:
        async for line in self.changes(ALL_PODS, version, "spec.nodeName!="):
            if line.startswith(b'{"type":"ADDED"'):
                yield line

    async def bound(self, count: int, version: str) -> float:
        """When this many pods had been bound since `version`."""
        async for _ in self.bindings(version):
            if not (count := count - 1):
                break
        return time.monotonic()

    async def scheduled_events(self, count: int, version: str) -> tuple[float, int]:
        """When the last was written, and how many were. A scheduler may drop some."""
        last, seen = time.monotonic(), 0
        events = self.changes(resource_path("v1", "events"), version, "reason=Scheduled")
        async with aclosing(events):
            with suppress(TimeoutError):
                while seen < count:
                    await asyncio.wait_for(anext(events), _EVENT_PATIENCE)
                    last, seen = time.monotonic(), seen + 1
        return last, seen

    def start_ours(self, command: str, *flags: str, **variables: str) -> Process:
        address = f"127.0.0.1:{free_ports(1)[0]}"
        # Programs are kept by file name, so each needs its own.
        link = self.processes.folder / f"dra-{command}"
        link.unlink(missing_ok=True)
        link.symlink_to(Path(sys.executable).with_name("dra"))
        common = ["--kubeconfig", str(self.plane.kubeconfig), "--listen", address]
        common.append("--no-leader-elect")
        if command == "scheduler":
            common.append("--sole-scheduler")
        variables["PYTHONPATH"] = str(Path(__file__).parent.parent)
        return self._start(link, [command, *common, *flags], f"http://{address}", variables)

    def start_stock(self, *gates: str) -> Process:
        """With no gate that the load can do without, since each may cost it time."""
        binaries = kubernetes_binaries(self.plane.version, None)
        opened = ",".join(f"{gate}=true" for gate in ("DynamicResourceAllocation", *gates))
        flags = [
            f"--kubeconfig={self.plane.kubeconfig}",
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
            "--kube-api-qps=100000",
            "--kube-api-burst=100000",
            f"--feature-gates={opened}",
        ]
        return self._start(program(binaries, "kube-scheduler"), flags, "", {})

    async def ready(self, process: Process) -> float:
        """Seconds from its start."""
        while True:
            with suppress(aiohttp.ClientError):
                async with self._http.get(f"{process.url}/readyz") as answer:
                    if answer.status == 200:
                        return time.monotonic() - process.started
            await asyncio.sleep(0.05)

    async def metric(self, process: Process, prefix: str) -> float:
        """The sum of the series whose lines start like this."""
        async with self._http.get(f"{process.url}/metrics") as answer:
            lines = (await answer.text()).splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    @asynccontextmanager
    async def probing(self, process: Process) -> AsyncIterator[list[float]]:
        """How long each of 20 health checks a second took, which shows the event loop's stalls."""
        waits: list[float] = []
        over = asyncio.Event()

        async def probe() -> None:
            while not (over.is_set() and waits):
                began = time.monotonic()
                with suppress(aiohttp.ClientConnectorError):  # It has yet to open its port.
                    async with self._http.get(f"{process.url}/healthz") as answer:
                        await answer.read()
                    waits.append(time.monotonic() - began)
                await asyncio.sleep(0.05)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(probe())
            yield waits
            over.set()  # Not cancelled, since the check under way may be the longest.

    async def supervise(self) -> None:
        while True:
            await asyncio.sleep(1)
            for name in self._names:
                if name not in self.processes:
                    raise InvalidRun(f"{name} exited:\n{self.processes.log(name)[-2000:]}")

    def _start(self, path: Path, flags: list[str], url: str, variables: dict[str, str]) -> Process:
        started = time.monotonic()
        self.processes.start(path, flags, **variables)
        self._names.append(path.name)
        return Process(self.processes.pid(path.name), started, url)


@asynccontextmanager
async def fresh_rig(version: str = "1.34") -> AsyncIterator[Rig]:
    with ControlPlane(version) as plane, Processes() as processes:
        async with (
            connect(plane.kubeconfig, timeout=120) as client,
            aiohttp.ClientSession() as http,
            asyncio.timeout(_PATIENCE),
            background() as tasks,
        ):
            rig = Rig(plane, client, http, processes)
            tasks.start(rig.supervise())
            yield rig


async def each(work: Callable[[T], Awaitable[Any]], items: Iterable[T]) -> list[Any]:
    """The results in order, with a fixed number under way."""
    results: dict[int, Any] = {}
    numbered = enumerate(items)

    async def worker() -> None:
        for number, item in numbered:
            results[number] = await work(item)

    await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))
    return [results[number] for number in range(len(results))]
