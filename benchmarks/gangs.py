"""Gangs: one large one on a large cluster, and many that wait."""

import asyncio
import gc
import time
from collections.abc import Iterator

from benchmarks import loads, strain
from benchmarks.loads import DEVICES_PER_NODE, OURS
from benchmarks.rig import PODS, Figures, InvalidRun, Process, Rig, fresh_rig
from benchmarks.validity import require_valid
from dra.api.convert import decode_object
from dra.api.gangs import GANG_LABEL, SIZE_ANNOTATION, WITHIN_ANNOTATION
from dra.api.pods import Pod
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.profiles import build_profiles
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.testing.shapes import Object, name_of

GANG, LONE = "dra", "dra, lone pods"
_DOMAIN = "block"
_ATTEMPTS = "scheduler_schedule_attempts_total"
_IDLE_SECONDS = 1.0


async def decide(nodes: int, size: int) -> Figures:
    """Two cycles on a new snapshot, with no API server. Each member takes a whole node."""
    objects = [*_cluster(nodes, 2 * size), *_members("g", size)]
    for each in objects:
        each["metadata"] |= {"uid": f"{each['kind']}-{name_of(each)}"}
        if each["kind"] in ("Pod", "ResourceClaim"):
            each["metadata"]["namespace"] = loads.NAMESPACE
    snapshot = Snapshot(models := list(map(decode_object, objects)))
    profile = build_profiles(SchedulerConfig(), snapshot)[OURS]
    first = next(each for each in models if isinstance(each, Pod))
    figures = {}
    for name in ("CPU s, with cold caches", "CPU s"):
        gc.freeze()  # As in `dra scheduler`, no collection walks the whole cluster.
        began = time.process_time()
        plan = profile.plan(profile.group_of(first), time.time())
        figures[name] = time.process_time() - began
        gc.unfreeze()
        domains = {snapshot.nodes[each.node].labels[_DOMAIN] for each in plan.placements}
        if len(plan.placements) != size or len(domains) != 1:
            raise InvalidRun(f"{len(plan.placements)} members are placed, in {domains}")
    return figures


async def bind(nodes: int, size: int, contender: str) -> Figures:
    """The clock runs from when the scheduler is ready, so it includes the deciding."""
    cluster = list(_cluster(nodes, 2 * size))
    async with fresh_rig() as rig:
        await rig.create_all(cluster)
        await rig.create_all(_members("g", size, together=contender == GANG))
        version = await rig.version()
        process = rig.start_ours("scheduler")
        async with asyncio.TaskGroup() as tasks:
            finished = tasks.create_task(rig.bound(size, version))
            began = await _listed(rig)
            cpu = process.cpu_seconds()
        figures = {
            "pods/s": size / (finished.result() - began),
            "CPU ms a pod": 1000 * (process.cpu_seconds() - cpu) / size,
        }
        await require_valid(rig, cluster)
        return figures


async def waiting(nodes: int, gangs: int, size: int, rounds: int, unlike: bool = False) -> Figures:
    """Every node has one device taken, and each member wants all of a node's.

    A round frees one, which opens a node to every gang, and is not enough for any. Unlike gangs
    each have a selector of their own, so that none can answer for another.
    """
    cluster = list(_cluster(nodes, 2 * size))
    selectors = (f"{loads.attribute('firmware')} >= {n * unlike}" for n in range(gangs))
    members = [each for n, own in enumerate(selectors) for each in _members(f"g{n}", size, own)]
    async with fresh_rig() as rig:
        await rig.create_all(cluster)
        await strain.fill(rig, ((number, 0) for number in range(nodes)))
        await rig.create_all(members)
        process = rig.start_ours("scheduler")
        await rig.ready(process)
        cpu, attempts = await _idle(process), await rig.metric(process, _ATTEMPTS)
        for number in range(rounds):
            await rig.remove(strain.holder(number * nodes // rounds, 0))
            after = await _idle(process)
        pending = [pod for pod in await rig.items(PODS) if not pod["spec"].get("nodeName")]
        if not all(pod["status"].get("conditions") for pod in pending):
            raise InvalidRun("a member has not been told why it waits")
        await require_valid(rig, cluster, {name_of(each) for each in members})
        if (attempts := (await rig.metric(process, _ATTEMPTS) - attempts) / size) < rounds:
            raise InvalidRun("a freed device has not led to an attempt")
        return {
            "CPU s a freed device": (after - cpu) / rounds,
            "gangs tried a freed device": attempts / rounds,
        }


async def _listed(rig: Rig) -> float:
    """When the scheduler has said that it begins. A health check would wait for its first cycle."""
    while "Scheduling pods for" not in rig.processes.log("dra-scheduler"):
        await asyncio.sleep(0.01)
    return time.monotonic()


async def _idle(process: Process) -> float:
    """Its CPU time, once that has all but stopped growing."""
    while True:
        before = process.cpu_seconds()
        await asyncio.sleep(_IDLE_SECONDS)
        if (after := process.cpu_seconds()) - before < 0.015:
            return after


def _cluster(nodes: int, nodes_per_domain: int) -> Iterator[Object]:
    for each in loads.cluster(nodes):
        if each["kind"] == "Node":
            number = int(name_of(each).rpartition("-")[2])
            each["metadata"]["labels"][_DOMAIN] = f"b{number // nodes_per_domain}"
        yield each


def _members(
    gang: str, size: int, selector: str | None = None, together: bool = True
) -> Iterator[Object]:
    for number in range(size):
        name = f"{gang}-{number}"
        yield loads.claim(name, DEVICES_PER_NODE, selector)
        pod = loads.pod(name, OURS)
        if together:
            pod["metadata"]["labels"] = {GANG_LABEL: gang}
            pod["metadata"]["annotations"] = {
                SIZE_ANNOTATION: str(size),
                WITHIN_ANNOTATION: _DOMAIN,
            }
        yield pod
