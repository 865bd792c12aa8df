"""A cluster with three teams, in which something of every sort is going on."""

from tests.scheduler.plugins.preemption.scenes import Scene, reserved
from tests.support.device_bench import claim, counter_set, device, exact, holding, shared
from tests.support.random_devices import api_object

H100, A100, L4 = "H100 80GB", "A100 40GB", "L4"
XID = {"key": "gpu.example.com/xid", "value": "79", "effect": "NoSchedule"}
TEAMS = ("research", "serving", "vision")


def cards(model, count=8):
    return [device(f"gpu-{n}", {"memory": "80Gi"}, model=model, numa=n // 4) for n in range(count)]


def partitioned(count=8):
    """The devices and counter sets of cards that can be had whole, in halves or in quarters."""

    def part(name, card, first, size):
        counters = {f"quarter-{n}": {"value": "1"} for n in range(first, first + size)}
        uses = [{"counterSet": f"set-{card}", "counters": counters}]
        kind = "gpu" if size == 4 else "mig"
        return device(name, None, {"consumesCounters": uses}, model=A100, numa=card // 4, type=kind)

    devices = []
    for n in range(count):
        devices.append(part(f"gpu-{n}", n, 0, 4))
        devices += [part(f"gpu-{n}-half-{k}", n, 2 * k, 2) for k in range(2)]
        devices += [part(f"gpu-{n}-quarter-{k}", n, k, 1) for k in range(4)]
    quarters = {f"quarter-{n}": 1 for n in range(4)}
    return devices, [counter_set(f"set-{n}", **quarters) for n in range(count)]


def owned(kind, name):
    api = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": api, "kind": kind, "name": name, "uid": name, "controller": True}
    return {"ownerReferences": [owner]}


def running(
    scene, team, name, node, *devices, status=None, metadata=None, cpu=0, where=None, **fields
):
    held = holding(name, node, *devices, namespace=team, **fields)
    scene.add(reserved(held | {"spec": claim(r=exact(len(devices), where))["spec"]}, [name]))
    metadata = {"namespace": team} | owned("ReplicaSet", name) | (metadata or {})
    scene.pod(name, 0, node, [name], cpu, metadata, {"phase": "Running"} | (status or {}))


def waiting(scene, team, name, request, metadata=None, match=None, **rest):
    scene.add(claim(name, match, namespace=team, gpu=request))
    scene.pod(name, 0, claims=[name], metadata={"namespace": team} | (metadata or {}), **rest)


def unhealthy(resource_id):
    resources = [{"resourceID": resource_id, "health": "Unhealthy", "message": "ECC errors"}]
    statuses = [{"name": "claim:gpus", "resources": resources}]
    return {"containerStatuses": [{"name": "main", "allocatedResourcesStatus": statuses}]}


def quota(team, guaranteed, limit):
    entry = {"name": "gpus", "deviceClassName": "gpu", "guaranteed": guaranteed, "limit": limit}
    made = api_object("DeviceQuota", team, {"namespaces": [team], "devices": [entry]})
    return made | {"apiVersion": "dra.internal/v1alpha1"}


def team_cluster():
    """Four racks of six nodes. No node is idle, so that a pod of eight GPUs waits for a move."""
    scene = Scene(quota("research", 48, 112), quota("serving", 48, 64), quota("vision", 24, 32))
    for k in range(21):
        node, devices = f"node-{k:02}", cards(H100)
        if k == 4:
            devices[2]["taints"] = [XID]
        scene.node(node, devices, labels={"rack": f"r{k // 6 + 1}", "zone": f"z{k // 12 + 1}"})
        shapes = [[(0, 8)], [(1, 4), (2, 2)], [(0, 4), (1, 2), (2, 2)], [(1, 2)], [(0, 4), (2, 3)]]
        first = 0
        for team, count in shapes[k % 5]:
            names = [f"gpu-{n}" for n in range(first, first + count)]
            name = f"{('train', 'chat', 'detect')[team]}-{k}"
            status = unhealthy(f"gpu.example.com/{node}/gpu-1") if name == "chat-16" else None
            running(
                scene, TEAMS[team], name, node, *names, status=status, where=f'model == "{H100}"'
            )
            first += count
    last = {"rack": "r4", "zone": "z2"}
    for node in ("node-21", "node-22"):
        devices, sets = partitioned()
        scene.node(node, devices, labels=last, sharedCounters=sets)
        running(scene, "research", f"tune-{node[-2:]}", node, "gpu-4", "gpu-5")
    running(scene, "vision", "label-0", "node-21", "gpu-0-half-0")
    running(scene, "serving", "embed-0", "node-21", "gpu-0-quarter-2")
    running(scene, "serving", "embed-1", "node-22", "gpu-1-quarter-0")
    small = [shared(f"gpu-{n}", memory="24Gi") for n in range(4)]
    for each in small:
        each["attributes"]["model"] = {"string": L4}
    scene.node("node-23", small, labels=last)
    share = {"shareID": "1", "consumedCapacity": {"memory": "6Gi"}}
    running(scene, "serving", "rank-0", "node-23", "gpu-0", **share)

    whole = exact(8, f'model == "{H100}"')
    waiting(scene, "research", "finetune-0", whole, owned("Job", "finetune"))
    gang = {"dra.internal/gang-size": "4", "dra.internal/gang-within": "rack"}
    for n in range(4):
        metadata = owned("Job", "pretrain") | {"annotations": gang}
        waiting(scene, "research", f"pretrain-{n}", whole, metadata)
    waiting(scene, "vision", "segment", exact(6, f'model == "{H100}"'))
    waiting(scene, "serving", "typo", exact(1, "model =="))
    return scene
