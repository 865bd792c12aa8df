"""An inventory and a placer, driven with v1 dicts, and short ways to write those dicts."""

from dra.api.convert import decode_object
from dra.devices.explain.reasons import Reason
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_index import NodeIndex
from dra.devices.placement.placer import Placer
from tests.support.random_devices import API_VERSION, GPU, World, api_object, cel

NOW = 1_700_000_000


def device(name, capacity=None, spec=None, **attributes):
    kinds = {bool: "bool", int: "int", str: "string", list: "ints"}
    return {
        "name": name,
        "attributes": {key: {kinds[type(value)]: value} for key, value in attributes.items()},
        "capacity": {key: {"value": value} for key, value in (capacity or {}).items()},
    } | (spec or {})


def partition(name, card, **counters):
    use = {"counterSet": card, "counters": _counters(counters)}
    return device(name, spec={"consumesCounters": [use]}, card=card, **counters)


def counter_set(name, **counters):
    return {"name": name, "counters": _counters(counters)}


def shared(name, **capacity):
    return device(name, capacity, {"allowMultipleAllocations": True})


def gpus(count):
    """Four to a NUMA node and two to a PCIe root."""
    found = [device(f"gpu-{n}", index=n, numa=n // 4) for n in range(count)]
    for n, own in enumerate(found):
        own["attributes"]["resource.kubernetes.io/pcieRoot"] = {"string": f"pci{n // 2}"}
    return found


def node_slice(node, devices, driver=GPU, name=None, **spec):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices} | spec
    return api_object("ResourceSlice", name or f"{node}-{driver}", spec)


def exact(count=1, where=None, **fields):
    """`where` is a test of one of the driver's attributes, such as "index < 4"."""
    amount = {"allocationMode": "All"} if count == "all" else {"count": count}
    selectors = [cel(f'device.attributes["{GPU}"].{where}')] if where else []
    return {"deviceClassName": "gpu", "selectors": selectors} | amount | fields


def claim(name="c", match=None, distinct=None, namespace="default", config=(), **requests):
    """Each request is a count, an `exact`, or a list of those for firstAvailable."""

    def read(request):
        return request if isinstance(request, dict) else exact(request)

    listed = [
        {"name": key, "firstAvailable": [read(o) | {"name": f"s{n}"} for n, o in enumerate(value)]}
        if isinstance(value, list)
        else {"name": key, "exactly": read(value)}
        for key, value in requests.items()
    ]
    tests = {"matchAttribute": match, "distinctAttribute": distinct}
    constraints = [{key: v if "/" in v else f"{GPU}/{v}"} for key, v in tests.items() if v]
    devices = {"requests": listed, "constraints": constraints, "config": list(config)}
    made = api_object("ResourceClaim", name, {"devices": devices})
    made["metadata"]["namespace"] = namespace
    return made


def holding(name, pool, *devices, namespace="default", pod=None, driver=GPU, **fields):
    """A claim that someone has allocated."""
    results = [
        {"request": "r", "driver": driver, "pool": pool, "device": d} | fields for d in devices
    ]
    users = [{"resource": "pods", "name": pod, "uid": pod}] if pod else []
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": users}
    return claim(name, namespace=namespace) | {"status": status}


def model(raw):
    metadata = raw["metadata"]
    uid = f"{metadata.get('namespace')}-{metadata['name']}"
    return decode_object(raw | {"metadata": {"uid": uid} | metadata})


def _counters(amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}


class Bench:
    def __init__(self, world, held=(), **placer):
        self.world = world
        self.nodes = NodeIndex()
        self.inventory = Inventory(self.nodes)
        self.placer = Placer(self.inventory, **placer)
        self.classes = {c["metadata"]["name"]: model(c) for c in world.classes}
        for name, labels in world.nodes.items():
            self.nodes.set(name, labels)
        for device_class in self.classes.values():
            self.inventory.set_class(device_class)
        for rule in world.rules:
            self.inventory.set_taint_rule(model(rule))
        for resource_slice in world.slices:
            self.inventory.set_slice(model(resource_slice))
        self.hold(*held)

    @staticmethod
    def of(*slices, classes=(), rules=(), **rest):
        """With a node for each slice that names one, and the classes `gpu` and `any`."""
        nodes = {s["spec"]["nodeName"]: {} for s in slices if s["spec"].get("nodeName")}
        gpu = api_object("DeviceClass", "gpu", {"selectors": [cel(f'device.driver == "{GPU}"')]})
        classes = [gpu, api_object("DeviceClass", "any", {}), *classes]
        return Bench(World(nodes, list(slices), classes, list(rules)), **rest)

    def hold(self, *claims):
        for raw in claims:
            self.inventory.hold(model(raw))

    def demand(self, *claims):
        return self.placer.demand([(model(raw), self.classes) for raw in claims], None)

    def survey(self, *claims, effort=0):
        return self.placer.survey(self.demand(*claims), self.nodes.all, effort)

    def fits(self, *claims):
        return set(self.nodes.names(self.survey(*claims).fits))

    def explain(self, *claims):
        return self.placer.explain(self.demand(*claims), self.nodes.all)

    def allocate(self, node, *claims, effort=0):
        """The claims with their allocations, or the reason."""
        found = self.placer.allocate(self.demand(*claims), node, NOW, effort)
        if isinstance(found, Reason):
            return found
        return [
            raw | {"apiVersion": API_VERSION, "status": {"allocation": allocation.wire()}}
            for raw, allocation in zip(claims, found, strict=True)
        ]

    def place(self, *claims):
        """Allocate on the best node and hold. Returns the node and the devices' names, or None."""
        scores = self.survey(*claims).scores
        if not scores:
            return None
        node = next(self.nodes.names(scores[0][0]))
        self.placed = self.allocate(node, *claims)
        self.hold(*self.placed)
        allocations = [raw["status"]["allocation"] for raw in self.placed]
        return node, [result["device"] for a in allocations for result in a["devices"]["results"]]
