"""Clusters with quotas, as manifests and as a snapshot that is planned on."""

from dra.api import kinds
from dra.api.convert import decode_object
from dra.devices.quotas.charges import to_devices
from dra.scheduler.offline import simulation
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.testing import shapes
from tests.scheduler.support import GPU, model, node, pod

KUEUE = {"kueue.x-k8s.io/podset": "main"}
CRITICAL = 2_000_000_000


def of_model(name):
    return shapes.selectors(f'device.attributes["{GPU}"].model == "{name}"')


def entry(name="gpu", **fields):
    """An entry that is named after a model covers that model."""
    narrowed = {"selectors": of_model(name)} if name.endswith("100") else {}
    return {"name": name, "deviceClassName": "gpu", **narrowed, **fields}


def quota(team, *entries, namespaces=None):
    return {
        "apiVersion": "dra.internal/v1alpha1",
        "kind": "DeviceQuota",
        "metadata": {"name": team},
        "spec": {"namespaces": namespaces or [team], "devices": [*entries]},
    }


def ask(count=1, of=None, **fields):
    narrowed = {"selectors": of_model(of)} if of else {}
    return {"deviceClassName": "gpu", "count": count, **narrowed, **fields}


def share(gibibytes, **capacity):
    return ask(capacity={"requests": {"memory": f"{gibibytes}Gi", **capacity}})


def first_of(*options):
    return {"firstAvailable": [each | {"name": f"o{n}"} for n, each in enumerate(options)]}


def whole(count, of="h100", **attributes):
    attributes = {"model": of, **attributes}
    return [{"name": f"{of}-{n}", "attributes": attributes} for n in range(count)]


def shared(count):
    """Of 80Gi. A request that names no cores takes a hundredth of them."""
    cores = {"value": "100", "requestPolicy": {"default": "1"}}
    more = {"allowMultipleAllocations": True, "capacity": {"memory": "80Gi", "cores": cores}}
    return [each | more for each in whole(count)]


def device_class(name, selector=f'device.driver == "{GPU}"', **spec):
    return model("DeviceClass", name, spec={"selectors": shapes.selectors(selector), **spec})


def resource_slice(node_name, devices, driver=GPU, **spec):
    where = {"nodeName": node_name} if node_name else {"allNodes": True}
    name = f"{node_name or 'all'}-{driver}"
    pool = {"name": name, "resourceSliceCount": 1}
    devices = [shapes.device(34, each) for each in devices]
    spec = {"driver": driver, "pool": pool, "devices": devices, **where, **spec}
    return model("ResourceSlice", name, spec=spec)


class Teams:
    """A namespace has the name of its team, and so does the beginning of a pod's name."""

    def __init__(self, *quotas, cpu=64, **nodes):
        self.snapshot = Snapshot([device_class("gpu", extendedResourceName="example.com/gpu")])
        for name, devices in nodes.items():
            self.put(node(name, {"name": name}, cpu), resource_slice(name, devices))
        self.put(*quotas)
        self._made = 0

    def put(self, *objects):
        for each in objects:
            self.snapshot.put(decode_object(each) if isinstance(each, dict) else each)

    def claim(self, team, name, *requests, **devices):
        requests = [
            {"name": f"r{n}", **(each if "firstAvailable" in each else {"exactly": each})}
            for n, each in enumerate(requests)
        ]
        spec = {"devices": {"requests": requests, **devices}}
        self.put(model("ResourceClaim", name, {"namespace": team}, spec=spec))
        return name

    def add(self, team, *requests, claims=(), labels=None, annotations=None, **spec):
        self._made += 1
        name = f"{team}-{self._made}"
        claims = [*claims, *([self.claim(team, name, *requests)] if requests else [])]
        metadata = {"namespace": team, "labels": labels, "annotations": annotations}
        self.put(made := pod(name, spec.pop("cpu", 0), claims, metadata, **spec))
        return made

    def gang(self, team, size, *requests, **spec):
        spec["labels"] = {"dra.internal/gang": f"gang-{self._made}"}
        spec["annotations"] = {"dra.internal/gang-size": str(size)}
        return [self.add(team, *requests, **spec) for _ in range(size)]

    def plan(self, *pods):
        outcomes = {each.pod.uid: each for each in Planner(self.snapshot).plan(0, pods)}
        return [outcomes[each.uid] for each in pods]

    def attempt(self, team, *requests, **spec):
        [outcome] = self.plan(self.add(team, *requests, **spec))
        return outcome

    def run(self, team, times=1, request=None, **spec):
        pods = [self.add(team, request or ask(), **spec) for _ in range(times)]
        for outcome in self.plan(*pods):
            assert outcome.node and not outcome.evicts, outcome.reason
        return pods

    def end(self, *pods):
        for each in pods:
            simulation.delete(self.snapshot, each)

    def remove(self, kind, key):
        self.snapshot.store(kinds.BY_NAME[kind], key, None)

    def used(self, team):
        return {each.name: to_devices(each.used) for each in self.snapshot.quotas.by_quota()[team]}

    def problems(self):
        return [(each.quota, each.reason) for each in self.snapshot.quotas.problems()]


def devices(outcome):
    return sorted(result.device for own in outcome.claims.values() for result in own)


def evicted(outcome):
    return sorted(victim.namespace for victim in outcome.evicts)
