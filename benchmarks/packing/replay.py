"""Places a trace's pods with the scheduler's own cycle, and checks the result."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks import loads
from benchmarks.packing import trace
from benchmarks.packing.trace import TraceNode, TracePod
from dra.api import kinds
from dra.api.base import Object
from dra.api.convert import decode_object
from dra.api.pods import Pod
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.testing import shapes


class Replay(NamedTuple):
    # The percentage of the GPUs that is allocated once n percent have been asked for.
    allocated: list[float]
    cpu_seconds: float


class PodPlace(NamedTuple):
    pod: TracePod
    node: str
    devices: Sequence[str]


def replay(nodes: Sequence[TraceNode], pods: Sequence[TracePod]) -> Replay:
    """The scheduler sees a pod only when its turn comes. One that does not fit is deleted."""
    start, supply = time.process_time(), trace.supply(nodes)
    snapshot = Snapshot(_decoded(trace.cluster_manifests(nodes)))
    planner = Planner(snapshot)
    places, curve = [], [0.0]
    asked = allocated = 0
    for number, wish in enumerate(pods):
        objects = _decoded(trace.pod_manifests(f"p{number}", wish))
        for each in objects:
            snapshot.put(each)
        pod = objects[-1]
        assert isinstance(pod, Pod)
        [outcome] = planner.plan(0, [pod])
        if outcome.node:
            devices = [result.device for own in outcome.claims.values() for result in own]
            places.append(PodPlace(wish, outcome.node, devices))
            allocated += wish.asked
        else:
            snapshot.store(kinds.POD, pod.key, None)
            snapshot.store(kinds.CLAIM, pod.key, None)
        asked += wish.asked
        while 100 * asked >= len(curve) * supply and len(curve) <= round(100 * trace.DEMAND):
            curve.append(100 * allocated / supply)
    seconds = time.process_time() - start
    check(nodes, places)
    return Replay(curve, seconds)


def check(nodes: Sequence[TraceNode], places: Iterable[PodPlace]) -> None:
    """By the trace's own numbers, with no code of the scheduler. Raises ValueError."""
    by_name = {loads.node_name(number): node for number, node in enumerate(nodes)}
    left: Counter[tuple[str, str]] = Counter()
    for name, node in by_name.items():
        left.update({(name, "cpu"): node.cpu, (name, "memory"): node.memory})
        left.update({(name, f"gpu-{index}"): trace.WHOLE for index in range(node.gpus)})
    for pod, name, devices in places:
        wrong_model = pod.gpus and pod.models and by_name[name].model not in pod.models
        if wrong_model or len(set(devices)) != pod.gpus:
            raise ValueError(f"{pod} got {devices} of {name}, which has {by_name[name].model}")
        left.subtract({(name, "cpu"): pod.cpu, (name, "memory"): pod.memory})
        left.subtract({(name, device): pod.share for device in devices})
    for (name, resource), amount in left.items():
        if amount < 0:
            raise ValueError(f"{resource} of {name} is overbooked by {-amount}")


def _decoded(manifests: Iterable[shapes.Object]) -> list[Object]:
    return [obj for obj in map(decode_object, manifests) if obj]
