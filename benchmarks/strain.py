"""Our scheduler where work could grow faster than the job. Sizes are arguments, for quick runs."""

import asyncio
import json
import statistics
import time
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks import loads
from benchmarks.loads import DEVICES_PER_NODE, OURS
from benchmarks.rig import PODS, Figures, Rig, each, fresh_rig
from benchmarks.validity import require_valid
from dra.runtime.lifecycle import background
from dra.testing.shapes import Object, name_of

ATTEMPTS = "scheduler_schedule_attempts_total"
_BATCH = 500
# After the last change, for the attempts and writes that it may still cause.
_SETTLING_SECONDS = 1.0
_SECONDS_BETWEEN_VICTIMS = 0.1


async def start_up(nodes: int, running: int) -> Figures:
    """From the start of the process to the binding of the one pod that is pending."""
    cluster = list(loads.cluster(nodes))
    async with fresh_rig() as rig:
        await rig.create_all(cluster)
        await fill(rig, ((number % nodes, number // nodes) for number in range(running)))
        await rig.create_all(loads.one_device(0, OURS))
        version = await rig.version()
        process = rig.start_ours("scheduler")
        async with rig.probing(process) as waits:
            bound = await rig.bound(1, version)
        figures = {
            "s to first binding": bound - process.started,
            "CPU s": process.cpu_seconds(),
            "peak MiB": process.mebibytes("VmHWM"),
            "longest stall, s": max(waits),
        }
        await require_valid(rig, cluster)
        return figures


async def churn(nodes: int, pending: int, rounds: int) -> Figures:
    """One device is free on each node, and every pending pod wants two on one NUMA node.

    Each has its own CPU request. A round frees a device that helps none of them, then one that
    helps the first.
    """
    cluster = list(loads.cluster(nodes))
    async with fresh_rig() as rig:
        await rig.create_all(cluster)
        await fill(rig, ((n, index) for n in range(nodes) for index in range(1, DEVICES_PER_NODE)))
        names = [f"p{number}" for number in range(pending)]
        await rig.create_all(loads.claim(name, 2, match="numa") for name in names)
        await rig.create_all(loads.pod(p, OURS, cpu=f"{100 + n}m") for n, p in enumerate(names))
        version = await rig.version()
        process = rig.start_ours("scheduler")
        writes = [0]
        async with background() as tasks, rig.probing(process) as waits:
            tasks.start(_count_writes(rig, version, writes))
            while writes[0] < pending:
                await asyncio.sleep(0.1)
            told = time.monotonic() - process.started
            attempts, cpu = await rig.metric(process, ATTEMPTS), process.cpu_seconds()
            seconds, waiting = [], set(names)
            for number in range(rounds):
                await rig.remove(holder(number, DEVICES_PER_NODE - 1))
                version, began = await rig.version(), time.monotonic()
                await rig.remove(holder(number, 1))
                waiting.remove(name_of(json.loads(await anext(rig.bindings(version)))["object"]))
                seconds.append(time.monotonic() - began)
            await asyncio.sleep(_SETTLING_SECONDS)
        cpu, freed = process.cpu_seconds() - cpu, 2 * rounds
        figures = {
            "s until every pod has its condition": told,
            "attempts a freed device": (await rig.metric(process, ATTEMPTS) - attempts) / freed,
            "condition writes a freed device": (writes[0] - pending) / freed,
            "CPU ms a freed device": 1000 * cpu / freed,
            "ms from deletion to binding": 1000 * statistics.median(seconds),
            "longest stall, s": max(waits),
        }
        await require_valid(rig, cluster, waiting)
        return figures


async def preemption(nodes: int, urgent: int, lingering: bool = False) -> Figures:
    """Every device is taken. Urgent pods come all at once, and each wants two on one NUMA node.

    Lingering victims end one by one, once all have been evicted.
    """
    cluster = list(loads.cluster(nodes))
    async with fresh_rig() as rig:
        await rig.create_all([*loads.priority_classes(), *cluster])
        devices = ((n, index) for n in range(nodes) for index in range(DEVICES_PER_NODE))
        await fill(rig, devices, grace=3600 * lingering)
        names = [f"p{number}" for number in range(urgent)]
        await rig.create_all(loads.claim(name, 2, match="numa") for name in names)
        process = rig.start_ours("scheduler")
        await rig.ready(process)
        version, began, cpu = await rig.version(), time.monotonic(), process.cpu_seconds()
        async with rig.probing(process) as waits:
            ended, *_ = await asyncio.gather(
                rig.bound(urgent, version),
                _end_one_by_one(rig, version, 2 * urgent * lingering),
                rig.create_all(loads.pod(name, OURS, priorityClassName="high") for name in names),
            )
        figures = {
            "pods/s": urgent / (ended - began),
            "CPU ms a pod": 1000 * (process.cpu_seconds() - cpu) / urgent,
            "attempts a pod": await rig.metric(process, ATTEMPTS) / urgent,
            "victims a pod": (nodes * DEVICES_PER_NODE + urgent - len(await rig.items(PODS)))
            / urgent,
            "longest stall, s": max(waits),
        }
        await require_valid(rig, cluster)
        return figures


async def cycles(nodes: int, total: int) -> Figures:
    """Pods and their claims are created, bound and deleted, in batches, under ever new names."""
    cluster = list(loads.cluster(nodes))
    batch = min(_BATCH, total // 4, nodes * DEVICES_PER_NODE)
    async with fresh_rig() as rig:
        await rig.create_all(cluster)
        process = rig.start_ours("scheduler")
        await rig.ready(process)
        figures = {}
        async with rig.probing(process) as waits:
            for done in range(batch, total + 1, batch):
                await _cycle(rig, cluster, range(done - batch, done))
                if done * 4 % total < batch * 4:
                    figures[f"MiB after {done:,}"] = process.mebibytes()
        return figures | {"longest stall, s": max(waits)}


async def _cycle(rig: Rig, cluster: list[Object], numbers: range) -> None:
    def manifests() -> Iterator[Object]:
        for number in numbers:
            yield loads.claim(f"p{number}")
            yield loads.pod(f"p{number}", OURS)

    await asyncio.gather(rig.bound(len(numbers), await rig.version()), rig.create_all(manifests()))
    await require_valid(rig, cluster)
    await each(rig.remove, (f"p{number}" for number in numbers))
    while (await rig.call("GET", rig.claims, limit=1))["items"]:
        await asyncio.sleep(0.05)


async def fill(rig: Rig, devices: Iterable[tuple[int, int]], grace: int = 0, **spec: Any) -> None:
    """A running pod on each of these devices, which are a node's number and an index."""

    async def add(device: tuple[int, int]) -> None:
        name = holder(*device)
        # With no kubelet, a pod that has time to stop does not go by itself.
        pod = loads.pod(name, OURS, terminationGracePeriodSeconds=grace, **spec)
        await rig.add_running(loads.claim(name), pod, loads.allocation(device[0], device[1:]))

    await each(add, devices)


async def _end_one_by_one(rig: Rig, version: str, victims: int) -> None:
    if not victims:
        return
    leaving: dict[str, None] = {}
    async for line in rig.changes(PODS, version):
        if "deletionTimestamp" in (pod := json.loads(line)["object"])["metadata"]:
            leaving[name_of(pod)] = None
        if len(leaving) == victims:
            break
    for name in leaving:
        await rig.call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
        await asyncio.sleep(_SECONDS_BETWEEN_VICTIMS)


def holder(node: int, index: int) -> str:
    return f"running-{node}-{index}"


async def _count_writes(rig: Rig, version: str, writes: list[int]) -> None:
    async for line in rig.changes(PODS, version, "spec.nodeName="):
        writes[0] += line.startswith(b'{"type":"MODIFIED"')
