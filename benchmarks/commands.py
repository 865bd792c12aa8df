"""What the commands cost on large inputs, and how that grows with the input."""

import asyncio
import json
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from benchmarks import loads, strain
from benchmarks.loads import DEVICES_PER_NODE, OURS
from benchmarks.rig import Figures, InvalidRun, fresh_rig
from dra.testing.shapes import Object

# From a number of nodes: the cluster and its pods.
Input = Callable[[int], Iterable[Object]]


async def status(nodes: int, running: int) -> Figures:
    async with fresh_rig() as rig:
        await rig.create_all(loads.cluster(nodes))
        await strain.fill(rig, ((number % nodes, number // nodes) for number in range(running)))
        return {"CPU s": await _cpu_seconds(0, "status", "--kubeconfig", str(rig.plane.kubeconfig))}


async def growth(make: Input, nodes: int, exit_code: int) -> Figures:
    """Of `dra plan`, without what it takes to start."""
    start, small, large = [await _plan(make(n), exit_code) for n in (1, nodes // 10, nodes)]
    return {
        "CPU s": large - start,
        "times that of a tenth": (large - start) / max(small - start, 0.01),
    }


async def refusal() -> Figures:
    """The pods alone are within the limit on objects, and their claims go beyond it."""
    template = loads.claim("gpu")
    template |= {"kind": "ResourceClaimTemplate", "spec": {"spec": template["spec"]}}
    pod = loads.pod("", OURS, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    spec = {"replicas": 10_000, "template": {"spec": pod["spec"]}}
    many = [loads.manifest("apps/v1", "Deployment", f"d{n}", spec=spec) for n in range(19)]
    return {"CPU s": await _plan([template, *many], 2)}


def by_uuid(nodes: int) -> Iterator[Object]:
    """A pod for each node, which names one of its devices."""
    yield from loads.cluster(nodes)
    for number in range(nodes):
        selector = f'{loads.attribute("uuid")} == "{loads.device_uuid(number, 0)}"'
        yield loads.claim(f"p{number}", 1, selector)
        yield loads.pod(f"p{number}", OURS)


def nobody_to_evict(nodes: int) -> Iterator[Object]:
    """For each node, a pod that wants all its devices, and outranks all holders but one."""
    yield from loads.priority_classes()
    yield from loads.cluster(nodes)
    for number in range(nodes):
        for index, rank in enumerate(("high", "")):
            name = strain.holder(number, index)
            yield loads.claim(name) | {"status": {"allocation": loads.allocation(number, [index])}}
            yield loads.pod(name, OURS, nodeName=loads.node_name(number), priorityClassName=rank)
        yield loads.claim(f"p{number}", DEVICES_PER_NODE)
        yield loads.pod(f"p{number}", OURS, cpu=f"{100 + number}m", priorityClassName="middle")


async def _plan(objects: Iterable[Object], exit_code: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.json")
        path.write_text(json.dumps(list(objects)))
        return await _cpu_seconds(exit_code, "plan", "-f", str(path))


async def _cpu_seconds(exit_code: int, *arguments: str) -> float:
    before = getrusage(RUSAGE_CHILDREN)
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("dra"),
        *arguments,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    _, complaint = await process.communicate()
    if process.returncode != exit_code or b"Traceback" in complaint:
        raise InvalidRun(f"dra {arguments[0]} gave {process.returncode}: {complaint.decode()}")
    after = getrusage(RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
