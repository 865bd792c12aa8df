"""Reads the trace's files, and turns their rows into Kubernetes objects."""

import csv
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks import loads
from dra.api.errors import InputError
from dra.testing import shapes
from dra.testing.shapes import Object

T = TypeVar("T")

WHOLE = 1000
# How much of the GPUs the pods of one run ask for.
DEMAND = 1.3


class TraceNode(NamedTuple):
    """Millicores, MiB and whole GPUs."""

    cpu: int
    memory: int
    gpus: int
    model: str


class TracePod(NamedTuple):
    """`share` is in thousandths of each of its GPUs. Without `models`, any will do."""

    cpu: int
    memory: int
    gpus: int
    share: int
    models: tuple[str, ...]

    @property
    def asked(self) -> int:
        return self.gpus * self.share


def read_nodes(folder: Path) -> list[TraceNode]:
    def node(row: Mapping[str, str]) -> TraceNode:
        return TraceNode(*_numbers(row, "cpu_milli", "memory_mib", "gpu"), row["model"])

    path = folder / "openb_node_list_gpu_node.csv"
    nodes = _read(path, node)
    if not any(each.gpus for each in nodes):
        raise InputError(f"{path}: no node has a GPU. Use the trace's own file.")
    return nodes


def read_pods(folder: Path, mix: str) -> list[TracePod]:
    def pod(row: Mapping[str, str]) -> TracePod:
        models = sorted(set(filter(None, (row.get("gpu_spec") or "").split("|"))))
        numbers = _numbers(row, "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
        return TracePod(*numbers, tuple(models))

    path = folder / f"openb_pod_list_{mix}.csv"
    pods = _read(path, pod)
    if not any(each.asked for each in pods):
        raise InputError(f"{path}: no pod asks for a GPU. Use the trace's own file.")
    return pods


def supply(nodes: Sequence[TraceNode]) -> int:
    return WHOLE * sum(node.gpus for node in nodes)


def arrivals(pods: Sequence[TracePod], nodes: Sequence[TraceNode], seed: int) -> list[TracePod]:
    """The pods shuffled, with random ones dropped or added until they make up the demand."""
    rng, wanted = random.Random(seed), DEMAND * supply(nodes)
    order = rng.sample(pods, len(pods))
    asked = sum(pod.asked for pod in order)
    while asked > wanted:
        asked -= order.pop().asked
    while asked < wanted:
        order.append(rng.choice(pods))
        asked += order[-1].asked
    return order


def cluster_manifests(nodes: Sequence[TraceNode]) -> Iterator[Object]:
    yield loads.device_class()
    for number, node in enumerate(nodes):
        name = loads.node_name(number)
        size = {"cpu": f"{node.cpu}m", "memory": f"{node.memory}Mi", "pods": "1000"}
        yield loads.manifest("v1", "Node", name, status={"allocatable": size})
        gpu = {
            "allowMultipleAllocations": True,
            "attributes": {"model": {"string": node.model}},
            "capacity": {"share": {"value": str(WHOLE)}},
        }
        spec = {
            "driver": loads.DRIVER,
            "nodeName": name,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": [gpu | {"name": f"gpu-{index}"} for index in range(node.gpus)],
        }
        yield loads.manifest(loads.RESOURCE_API, "ResourceSlice", name, spec=spec)


def pod_manifests(name: str, pod: TracePod) -> Iterator[Object]:
    """Its claim if it has one, and then the pod."""

    def named(api_version: str, kind: str, spec: Object) -> Object:
        metadata = {"name": name, "namespace": loads.NAMESPACE, "uid": f"{kind}-{name}"}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    requests = {"cpu": f"{pod.cpu}m", "memory": f"{pod.memory}Mi"}
    spec: Object = {
        "schedulerName": loads.OURS,
        "containers": [{"name": "main", "image": "job", "resources": {"requests": requests}}],
    }
    if pod.gpus:
        exactly: Object = {
            "deviceClassName": loads.CLASS,
            "count": pod.gpus,
            "capacity": {"requests": {"share": str(pod.share)}},
        }
        if pod.models:
            exactly["selectors"] = shapes.selectors(
                f"{loads.attribute('model')} in {[*pod.models]}"
            )
        devices = {"requests": [{"name": "gpu", "exactly": exactly}]}
        yield named(loads.RESOURCE_API, "ResourceClaim", {"devices": devices})
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    yield named("v1", "Pod", spec)


def as_list(nodes: Sequence[TraceNode], pods: Sequence[TracePod]) -> Object:
    workload = (each for n, pod in enumerate(pods) for each in pod_manifests(f"p{n}", pod))
    return {"apiVersion": "v1", "kind": "List", "items": [*cluster_manifests(nodes), *workload]}


def _numbers(row: Mapping[str, str], *columns: str) -> Iterator[int]:
    for column in columns:
        if not (row[column] or "").isdecimal():
            raise ValueError(f"{column} is not a whole number")
        yield int(row[column])


def _read(path: Path, convert: Callable[[Mapping[str, str]], T]) -> list[T]:
    remedy = "Give the folder `data/csv` of hkust-adsl/kubernetes-scheduler-simulator."
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return list(map(convert, csv.DictReader(file)))
    except KeyError as error:
        raise InputError(f"{path}: it has no column {error}. {remedy}") from None
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}. {remedy}") from None
