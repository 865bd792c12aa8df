"""Negotiated claims: how long one pod takes, and how fast a burst goes through."""

import asyncio
import json
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from benchmarks import loads
from benchmarks.allocators import REFUSED_BY, First, Second
from benchmarks.rig import PODS, Figures, InvalidRun, Rig, fresh_rig
from benchmarks.validity import require_valid
from dra.testing import features, shapes
from dra.testing.shapes import Object

_NODES = 10
_BURST_NODES = 100
# Long enough for the last pod's clean-up, so that each sample finds the programs idle.
_REST_SECONDS = 0.1


async def latencies(version: str, samples: int, *, stock: bool = False) -> Figures:
    """Medians over pods that come one at a time. Our controller serves both schedulers."""
    async with fresh_rig(version) as rig:
        scheduler = loads.STOCK if stock else loads.OURS
        cluster = [loads.node(number) for number in range(_NODES)]
        cluster[0]["metadata"]["labels"][REFUSED_BY] = Second.driver
        await _start(rig, cluster, stock)
        await _one_claim(rig, "warm-up", scheduler)
        timed: dict[str, Callable[[Rig, str, str], Awaitable[float]]] = {"one claim": _one_claim}
        if not stock:
            timed |= {"class arrives": _class_arrives, "rollback": _rollback}
        figures = {}
        for title, sample in timed.items():
            seconds = []
            for number in range(samples):
                await asyncio.sleep(_REST_SECONDS)
                seconds.append(await sample(rig, f"{title.split()[0]}-{number}", scheduler))
            figures[f"{title}, ms"] = 1000 * statistics.median(seconds)
            figures[f"{title}, slowest ms"] = 1000 * max(seconds)
        await require_valid(rig, cluster)
        return figures


async def burst(pods: int, *, stock: bool) -> Figures:
    """On 1.30. The clock runs from the first pod's creation to the last one's binding."""
    async with fresh_rig("1.30") as rig:
        scheduler = loads.STOCK if stock else loads.OURS
        cluster = [loads.node(number) for number in range(_BURST_NODES)]
        await _start(rig, cluster, stock)
        await _one_claim(rig, "warm-up", scheduler)
        names = [f"p{number}" for number in range(pods)]
        await rig.create_all(negotiated_claim(rig, name, "first") for name in names)
        version, began = await rig.version(), time.monotonic()
        ended, _ = await asyncio.gather(
            rig.bound(pods, version),
            rig.create_all(loads.pod(name, scheduler, minor=rig.plane.minor) for name in names),
        )
        await require_valid(rig, cluster)
        return {"pods/s": pods / (ended - began), "s": ended - began}


async def _start(rig: Rig, nodes: Sequence[Object], stock: bool) -> None:
    classes = [
        negotiated_class(rig, "first", First.driver),
        negotiated_class(rig, "second", Second.driver),
    ]
    await rig.create_all([*nodes, *classes])
    flags = [f"--allocator={each.__module__}:{each.__name__}" for each in (First, Second)]
    controller = rig.start_ours("controller", *flags)
    if stock:
        rig.start_stock()
    else:
        await rig.ready(rig.start_ours("scheduler"))
    await rig.ready(controller)


async def _one_claim(rig: Rig, name: str, scheduler: str) -> float:
    """From the pod's creation to its binding."""
    await rig.create(negotiated_claim(rig, name, "first"))
    return await _until_bound_after(rig, loads.pod(name, scheduler, minor=rig.plane.minor))


async def _class_arrives(rig: Rig, name: str, scheduler: str) -> float:
    """From the creation of the class that a pod has been waiting for to the pod's binding."""
    await rig.create(negotiated_claim(rig, name, name))
    version = await rig.version()
    await rig.create(loads.pod(name, scheduler, minor=rig.plane.minor))
    async for line in rig.changes(PODS, version, f"metadata.name={name}"):
        if b'"reason":"Unschedulable"' in line:
            break
    return await _until_bound_after(rig, negotiated_class(rig, name, First.driver))


async def _rollback(rig: Rig, name: str, scheduler: str) -> float:
    """From creation to binding, for a pod whose favourite node one of its two drivers refuses."""
    claims = [f"{name}-first", f"{name}-second"]
    await rig.create_all(negotiated_claim(rig, each, each.rpartition("-")[2]) for each in claims)
    favourite = {"matchExpressions": [{"key": REFUSED_BY, "operator": "Exists"}]}
    wishes = [{"weight": 100, "preference": favourite}]
    more: dict[str, Any] = {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}}
    }
    pod = loads.pod(name, scheduler, claims=claims, minor=rig.plane.minor, **more)
    version = await rig.version()
    seconds = await _until_bound_after(rig, pod)

    refused = loads.node_name(0)
    places = []
    async for line in rig.changes(rig.claims, version, f"metadata.name={claims[0]}"):
        if allocation := json.loads(line)["object"].get("status", {}).get("allocation"):
            places.append(refused in json.dumps(allocation))
            if not places[-1]:
                break
    if not any(places):
        raise InvalidRun(f"claim {claims[0]} was never allocated on {refused}, so not rolled back")
    return seconds


async def _until_bound_after(rig: Rig, manifest: Object) -> float:
    bound = asyncio.ensure_future(rig.bound(1, await rig.version()))
    await asyncio.sleep(_REST_SECONDS)  # For the watch to open.
    began = time.monotonic()
    await rig.create(manifest)
    return await bound - began


def negotiated_class(rig: Rig, name: str, driver: str) -> Object:
    ours = rig.plane.minor >= features.FIRST_WITH_CRDS
    api = features.CRD_API if ours else rig.resource_api
    return loads.manifest(api, "ResourceClass", name, driverName=driver)


def negotiated_claim(rig: Rig, name: str, class_name: str) -> Object:
    spec: Object = {"resourceClassName": class_name}
    if (minor := rig.plane.minor) >= features.FIRST_WITH_CRDS:
        spec = {"devices": {"requests": shapes.requests(minor, class_name, {"default": 1}, None)}}
    return loads.manifest(rig.resource_api, "ResourceClaim", name, spec=spec)
