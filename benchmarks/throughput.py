"""A backlog of pods, placed by kube-scheduler, by ours, or by a client that only writes."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks import loads
from benchmarks.loads import Load
from benchmarks.rig import Figures, InvalidRun, Process, Rig, each, fresh_rig
from benchmarks.validity import require_valid
from dra.testing.processes import free_ports
from dra.testing.shapes import Object

STOCK, OURS, CEILING, TRACED = "kube-scheduler", "dra", "ceiling", "dra, traced"
WITH_QUOTAS = "dra, with quotas"
_EXPORT_SECONDS = 10


async def measure(load: Load, contender: str) -> Figures:
    """The clock runs from the contender's first write to the last binding, and last event."""
    scheduler = loads.STOCK if contender == STOCK else loads.OURS
    cluster = list(loads.cluster(load.nodes, load.devices))
    owned, pods = zip(*(load.workload(n, scheduler) for n in range(load.pods)), strict=True)
    claims = list(filter(None, owned))
    async with fresh_rig() as rig, _collector() as (endpoint, received):
        await rig.create_all(cluster)
        if load.teams:
            await _add_teams(rig, load.teams, claims, pods, contender == WITH_QUOTAS)
        made = await rig.create_all(claims), await rig.create_all(pods)
        allocations = _first_fit(cluster, claims) if contender == CEILING else ()
        plan = list(zip(*made, allocations, strict=False))
        version = await rig.version()
        async with asyncio.TaskGroup() as tasks:
            finished = tasks.create_task(rig.bound(load.pods, version))
            if contender == CEILING:
                process = Process(os.getpid(), time.monotonic())
                tasks.create_task(each(lambda writes: rig.place(*writes), plan))
            elif contender == STOCK:
                process = rig.start_stock(*load.gates)
            else:
                tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint} if contender == TRACED else {}
                process = rig.start_ours("scheduler", **tracing)
            began = await _first(
                rig.changes(rig.all_claims, version) if claims else rig.bindings(version)
            )
            server = Process(rig.plane.pid("kube-apiserver"), 0)
            own_cpu, server_cpu = process.cpu_seconds(), server.cpu_seconds()
        figures = {
            "pods/s": load.pods / (finished.result() - began),
            "CPU ms a pod": 1000 * (process.cpu_seconds() - own_cpu) / load.pods,
            "API server's CPU ms a pod": 1000 * (server.cpu_seconds() - server_cpu) / load.pods,
        }
        if contender != CEILING:
            figures["peak MiB"] = process.mebibytes("VmHWM")
            figures["s to first write"] = began - process.started
            told, events = await rig.scheduled_events(load.pods, version)
            figures["pods/s, to the last event"] = load.pods / (told - began)
            figures["events lost"] = load.pods - events
        if contender == TRACED:
            try:
                await asyncio.wait_for(received.wait(), _EXPORT_SECONDS)
            except TimeoutError:
                raise InvalidRun("no span has arrived") from None
            if dropped := await rig.metric(process, "dra_spans_dropped_total"):
                raise InvalidRun(f"{dropped:.0f} spans were dropped, so not all was traced")
        await require_valid(rig, cluster)
    return figures


async def _add_teams(
    rig: Rig, teams: int, claims: Sequence[Object], pods: Sequence[Object], with_quotas: bool
) -> None:
    for number, pair in enumerate(zip(claims, pods, strict=True)):
        for manifest in pair:
            manifest["metadata"]["namespace"] = loads.team(number % teams)
    await rig.create_all(loads.manifest("v1", "Namespace", loads.team(n)) for n in range(teams))
    count = claims[0]["spec"]["devices"]["requests"][0]["exactly"]["count"]
    most = count * math.ceil(len(pods) / teams)
    await rig.create_all(loads.quota(n, most) for n in range(teams) if with_quotas)


async def _first(writes: AsyncIterator[bytes]) -> float:
    async for _ in writes:
        break
    return time.monotonic()


def _first_fit(cluster: Sequence[Object], claims: Sequence[Object]) -> Iterator[Object]:
    """The ceiling's allocations, made before its clock starts. Right for whole GPUs only."""
    large = (
        number
        for number, each in enumerate(each for each in cluster if each["kind"] == "ResourceSlice")
        if each["spec"]["devices"][0]["capacity"]["memory"]["value"] == "80Gi"
    )
    free = itertools.product(large, range(loads.DEVICES_PER_NODE))
    count = claims[0]["spec"]["devices"]["requests"][0]["exactly"]["count"]
    for devices in itertools.islice(zip(*[free] * count, strict=False), len(claims)):
        yield loads.allocation(devices[0][0], [index for _, index in devices])


@asynccontextmanager
async def _collector() -> AsyncIterator[tuple[str, asyncio.Event]]:
    """An OTLP endpoint that throws spans away, and whether it has had any."""
    received = asyncio.Event()

    async def take(request: web.Request) -> web.Response:
        await request.read()
        received.set()
        return web.Response()

    application = web.Application(client_max_size=2**26)
    application.router.add_post("/v1/traces", take)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    [port] = free_ports(1)
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{port}", received
    finally:
        await runner.cleanup()
