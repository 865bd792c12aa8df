"""The clusters and pods of the benchmark, as manifests of resource.k8s.io/v1."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dra.testing import shapes
from dra.testing.shapes import Object

DRIVER = "gpu.example.com"
CLASS = "gpu"
NAMESPACE = "default"
RESOURCE_API = "resource.k8s.io/v1"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
OURS, STOCK = "dra-scheduler", "default-scheduler"
DEVICES_PER_NODE = 8

_NEWEST = 34
_ZONES = 5
_SELECTORS = 200
# A card's partitions: the first of its four slots that each takes, and how many.
_PARTITIONS = ((0, 4), (0, 2), (2, 2), (0, 1), (1, 1), (2, 1), (3, 1))
_SLOT_GIB = 20


def manifest(api_version: str, kind: str, name: str, **fields: Any) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def node_name(number: int) -> str:
    return f"node-{number:04}"


def node(number: int) -> Object:
    size = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    ready = {"type": "Ready", "status": "True"}
    status = {"capacity": size, "allocatable": size, "conditions": [ready]}
    made = manifest("v1", "Node", node_name(number), status=status)
    made["metadata"]["labels"] = {HOSTNAME: node_name(number), ZONE: f"zone-{number % _ZONES}"}
    return made


def device_class() -> Object:
    spec = {"selectors": shapes.selectors(f'device.driver == "{DRIVER}"')}
    return manifest(RESOURCE_API, "DeviceClass", CLASS, spec=spec)


def priority_classes() -> Iterator[Object]:
    for name, value in (("middle", 5), ("high", 9)):
        yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)


def whole_gpus(number: int) -> Iterator[Object]:
    """Eight devices in two NUMA nodes. Every fourth node has smaller ones."""
    small = number % 4 == 3
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "uuid": device_uuid(number, index),
                "model": "small" if small else "large",
                "index": index,
                "numa": index // 4,
                "firmware": 1000,
            },
            "capacity": {"memory": "24Gi" if small else "80Gi"},
        }
        for index in range(DEVICES_PER_NODE)
    ]
    yield _slice(number, devices)


def partitionable_gpus(number: int) -> Iterator[Object]:
    """Eight cards, each offered whole, in halves and in quarters."""
    devices, cards = [], []
    for card in range(DEVICES_PER_NODE):
        cards.append({"name": f"card-{card}", "counters": _slots(0, 4)})
        devices += [
            {
                "name": f"gpu-{card}-{first}-{size}",
                "attributes": {"uuid": device_uuid(number, card), "slots": size},
                "capacity": {"memory": f"{size * _SLOT_GIB}Gi"},
                "consumesCounters": [
                    {"counterSet": f"card-{card}", "counters": _slots(first, size)}
                ],
            }
            for first, size in _PARTITIONS
        ]
    yield _slice(number, devices, sharedCounters=cards)


def claim(name: str, count: int = 1, selector: str | None = None, match: str = "") -> Object:
    devices = {"requests": shapes.requests(_NEWEST, CLASS, {"gpu": count}, selector)}
    if match:
        devices["constraints"] = [{"matchAttribute": f"{DRIVER}/{match}"}]
    return manifest(RESOURCE_API, "ResourceClaim", name, spec={"devices": devices})


def pod(
    name: str,
    scheduler: str,
    *,
    cpu: str = "1",
    claims: Iterable[str] | None = None,
    group: str = "",
    minor: int = _NEWEST,
    **more: Any,
) -> Object:
    """By default it uses the claim of its own name."""
    names = [name] if claims is None else list(claims)
    spec = shapes.pod_spec(minor, names, (), {"cpu": cpu, "memory": "1Gi"})
    made = manifest("v1", "Pod", name, spec=spec | {"schedulerName": scheduler} | more)
    made["metadata"]["labels"] = {"group": group} if group else {}
    return made


def allocation(node_number: int, devices: Iterable[int]) -> Object:
    name = node_name(node_number)
    results = [
        {"request": "gpu", "driver": DRIVER, "pool": name, "device": f"gpu-{index}"}
        for index in devices
    ]
    only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    return {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [only]}}


def attribute(name: str) -> str:
    return f'device.attributes["{DRIVER}"].{name}'


# From a pod's number and its scheduler's name: its claim if it has one, and the pod.
Workload = Callable[[int, str], tuple[Object | None, Object]]


def no_claims(number: int, scheduler: str) -> tuple[None, Object]:
    return None, pod(f"p{number}", scheduler, cpu=f"{100 + number}m", claims=())


def one_device(number: int, scheduler: str) -> tuple[Object, Object]:
    return claim(f"p{number}"), pod(f"p{number}", scheduler)


def two_devices(number: int, scheduler: str) -> tuple[Object, Object]:
    large = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'
    return claim(f"p{number}", 2, large, "numa"), pod(f"p{number}", scheduler)


def all_different(number: int, scheduler: str) -> tuple[Object, Object]:
    selector = f"{attribute('firmware')} >= {number % _SELECTORS}"
    return claim(f"p{number}", 1, selector), pod(f"p{number}", scheduler, cpu=f"{100 + number}m")


def partitions(number: int, scheduler: str) -> tuple[Object, Object]:
    selector = f"{attribute('slots')} == {(1, 2, 1, 4)[number % 4]}"
    return claim(f"p{number}", 1, selector), pod(f"p{number}", scheduler)


def kept_apart(number: int, scheduler: str) -> tuple[Object, Object]:
    """Fifty groups. A group's pods never share a node, and spread evenly over the zones."""
    group = f"g{number % 50}"
    peers = {"labelSelector": {"matchLabels": {"group": group}}}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [peers | {"topologyKey": HOSTNAME}]}
    spread = peers | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return claim(f"p{number}"), pod(
        f"p{number}",
        scheduler,
        group=group,
        affinity={"podAntiAffinity": apart},
        topologySpreadConstraints=[spread],
    )


@dataclass(frozen=True)
class Load:
    title: str
    nodes: int
    workload: Workload
    # How many times kube-scheduler's rate ours has to reach.
    target: int | None = None
    devices: Callable[[int], Iterable[Object]] = whole_gpus
    pods: int = 1500
    # The feature gates that kube-scheduler needs for it, beyond its defaults.
    gates: tuple[str, ...] = ()
    # How many namespaces its pods take turns in. With none, they are all in the default one.
    teams: int = 0


LOADS = {
    "one": Load("500 nodes, one device a pod", 500, one_device, 2),
    "two": Load("500 nodes, two matched devices", 500, two_devices, 4),
    "different": Load("500 nodes, 200 selectors", 500, all_different, 3),
    "large": Load("5,000 nodes, two matched devices", 5000, two_devices, 10),
    "partitions": Load(
        "500 nodes, partitionable GPUs",
        500,
        partitions,
        devices=partitionable_gpus,
        gates=("DRAPartitionableDevices",),
    ),
    "apart": Load("500 nodes, anti-affinity and spread", 500, kept_apart),
    "plain": Load("500 nodes, pods without claims", 500, no_claims),
}


def cluster(
    nodes: int, devices: Callable[[int], Iterable[Object]] = whole_gpus
) -> Iterator[Object]:
    yield device_class()
    for number in range(nodes):
        yield node(number)
        yield from devices(number)


def team(number: int) -> str:
    return f"team-{number}"


def quota(number: int, most: int) -> Object:
    """A team that gets `most` large devices borrows half of them, and ends at its limit."""
    large = shapes.selectors(f'{attribute("model")} == "large"')
    entries = [
        {"name": "large", "selectors": large, "guaranteed": most // 2, "limit": most},
        {"name": "any", "limit": 2 * most},
    ]
    devices = [entry | {"deviceClassName": CLASS} for entry in entries]
    spec = {"namespaces": [team(number)], "devices": devices}
    return manifest("dra.internal/v1alpha1", "DeviceQuota", team(number), spec=spec)


def device_uuid(node_number: int, index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{node_number} {index}')}"


def _slots(first: int, size: int) -> Object:
    return {f"slot-{slot}": {"value": "1"} for slot in range(first, first + size)}


def _slice(number: int, devices: list[Object], **more: Any) -> Object:
    name = node_name(number)
    spec = {
        "driver": DRIVER,
        "nodeName": name,
        "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
        "devices": [shapes.device(_NEWEST, device) for device in devices],
    }
    return manifest(RESOURCE_API, "ResourceSlice", name, spec=spec | more)
