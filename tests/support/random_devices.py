"""Seeded random inventories and claims, as resource.k8s.io/v1 objects.

A 1.34 API server with the device feature gates on accepts whatever `FEATURES_1_34` generates.
"""

import random
from dataclasses import dataclass, field

API_VERSION = "resource.k8s.io/v1"
GPU, NIC = "gpu.example.com", "nic.example.com"
DOMAIN = "example.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"

FEATURES_1_34 = frozenset(
    {
        "admin",  # The claims' namespace needs the label resource.kubernetes.io/admin-access.
        "all",
        "alternatives",
        "binding",
        "config",
        "counters",
        "distinct",
        "generations",
        "incomplete",
        "match",
        "reach",
        "shares",
        "taints",
        "taint-rules",  # These are v1alpha3.
    }
)
ALL_FEATURES = FEATURES_1_34 | {"counter-slices", "invalid", "lists"}
FEATURES_1_37 = ALL_FEATURES | {"derived", "groups"}


@dataclass
class World:
    # Labels by node name.
    nodes: dict = field(default_factory=dict)
    slices: list = field(default_factory=list)
    classes: list = field(default_factory=list)
    rules: list = field(default_factory=list)


class Generator:
    def __init__(self, seed, features=ALL_FEATURES, most_devices=5, namespace="default"):
        self.random = random.Random(seed)
        # Each seed uses only some features: with all at once, next to nothing fits.
        self.features = {f for f in sorted(features) if self.random.random() < 0.6}
        self.most_devices = most_devices
        self.namespace = namespace
        self._claims = 0

    def world(self, nodes=2):
        world = World({f"n{n}": {"rack": self.random.choice("ab")} for n in range(nodes)})
        for name in world.nodes:
            world.slices += self.pool(GPU, name, {"nodeName": name})
            if self.random.random() < 0.3:
                world.slices += self.pool(NIC, name, {"nodeName": name}, most=2)
        if self._uses("reach", 0.7):
            reach = self.random.choice([self._reach(world.nodes), {"perDeviceNodeSelection": True}])
            world.slices += self.pool(self.random.choice([GPU, NIC]), "far", reach, 3, world.nodes)
        world.classes = [self._class("any", None), self._class("gpu", GPU), self._class("nic", NIC)]
        if self._uses("taint-rules", 0.6):
            world.rules = [self.taint_rule("rule", world.nodes)]
        return world

    def pool(self, driver, name, reach, most=None, nodes=()):
        """The slices of one pool."""
        rand, most = self.random, most or self.most_devices
        sets = [self._counter_set(n) for n in range(rand.randint(1, 2))]
        sets = sets if self._uses("counters", 0.7) else []
        devices = [self._device(n, sets) for n in range(rand.randint((most + 1) // 2, most))]
        if rand.random() < 0.4:  # Alike devices bring out the solver's use of symmetry.
            devices = [rand.choice(devices[:2]) | {"name": d["name"]} for d in devices]
        if "perDeviceNodeSelection" in reach:
            devices = [device | self._reach(nodes) for device in devices]
        if self._uses("invalid", 0.05):
            devices.append(devices[0])
        cut = rand.randint(1, len(devices))
        specs = [{"devices": part} for part in (devices[:cut], devices[cut:]) if part]
        if sets and self._uses("counter-slices", 0.7):
            specs.append({"sharedCounters": sets})
        elif sets:  # Up to 1.34, counters are in the slice of the devices that consume them.
            specs = [{"devices": devices, "sharedCounters": sets}]
        pool = {"name": name, "generation": 2, "resourceSliceCount": len(specs)}
        pool["resourceSliceCount"] += self._uses("incomplete", 0.05)
        specs = [spec | {"pool": pool} for spec in specs]
        if self._uses("generations", 0.3):
            outdated = {"name": name, "generation": 1, "resourceSliceCount": 1}
            where = self._reach(nodes) if "perDeviceNodeSelection" in reach else {}
            specs.append({"pool": outdated, "devices": [self._device(9, []) | where]})
        return [
            api_object("ResourceSlice", f"{name}-{driver}-{n}", {"driver": driver} | reach | spec)
            for n, spec in enumerate(specs)
        ]

    def taint_rule(self, name, nodes):
        choices = {"driver": GPU, "pool": self.random.choice(sorted(nodes)), "device": "d1"}
        selector = dict(self.random.sample(sorted(choices.items()), self.random.randint(1, 3)))
        rule = api_object(
            "DeviceTaintRule", name, {"deviceSelector": selector, "taint": self._taint()}
        )
        return rule | {"apiVersion": "resource.k8s.io/v1alpha3"}

    def pod_claims(self):
        return [self.claim() for _ in range(self.random.choice([1, 1, 2]))]

    def crowding_claims(self, world):
        """Two claims for one node's GPUs: one uses up a shared device, the other wants them all.

        Independent draws next to never meet like this. The world gains the shared devices.
        """
        for spec in (own["spec"] for own in world.slices if own["spec"]["driver"] == GPU):
            for device in spec.get("devices", ()):
                device["allowMultipleAllocations"] = True
                device["capacity"]["bandwidth"].pop("requestPolicy", None)
                device["attributes"][f"{DOMAIN}/size"] = {"int": 1}
        share = {"capacity": {"requests": {"bandwidth": "1"}}}
        claims = [self.claim(), self.claim()]
        for claim, amount in zip(
            claims, [{"count": 1}, {"allocationMode": "All"} | share], strict=True
        ):
            exact = {"deviceClassName": "gpu", "allocationMode": "ExactCount"} | amount
            claim["spec"] = {"devices": {"requests": [{"name": "r0", "exactly": exact}]}}
        return claims

    def claim(self):
        rand = self.random
        requests = [self._request(f"r{n}") for n in range(rand.choice([1, 1, 2, 2, 3]))]
        names = [request["name"] for request in requests]
        names += [f"{r['name']}/{s['name']}" for r in requests for s in r.get("firstAvailable", ())]
        devices = {"requests": requests, "constraints": [], "config": []}
        for kind in ("match", "match", "distinct"):
            if self._uses(kind, 0.3):
                attribute = rand.choice(
                    [f"{DOMAIN}/numa", f"{DOMAIN}/numa", f"{GPU}/ring", PCIE_ROOT]
                )
                scope = rand.sample(names, rand.randint(0, min(2, len(names))))
                devices["constraints"].append({f"{kind}Attribute": attribute, "requests": scope})
        self._derive_attributes(devices)
        if self._uses("config", 0.5):
            scope = rand.sample(names, rand.randint(0, 1))
            devices["config"].append({"requests": scope} | _opaque("claim"))
        self._claims += 1
        claim = api_object("ResourceClaim", f"claim-{self._claims}", {"devices": devices})
        claim["metadata"]["namespace"] = self.namespace
        return claim

    def _derive_attributes(self, devices):
        """Some of the requests compute a compared attribute, each in its own way."""
        size = f'device.attributes["{DOMAIN}"].size'
        expressions = [f"{size} % 2", f"{size} % 3", f"[{size}, {size} + 1]"]
        names = sorted(
            {c.get("matchAttribute") or c["distinctAttribute"] for c in devices["constraints"]}
        )
        for request in devices["requests"]:
            for option in request.get("firstAvailable") or [request["exactly"]]:
                for name in names:
                    if self._uses("derived", 0.6):
                        derived = {"name": name, "expression": self.random.choice(expressions)}
                        option.setdefault("derivedAttributes", []).append(derived)

    def _uses(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def _reach(self, nodes):
        rack = {"key": "rack", "operator": "In", "values": [self.random.choice("ab")]}
        return self.random.choice(
            [
                {"allNodes": True},
                {"nodeName": self.random.choice(sorted(nodes))},
                {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [rack]}]}},
            ]
        )

    def _counter_set(self, number):
        counters = {name: {"value": str(self.random.randint(3, 6))} for name in ("cores", "memory")}
        return {"name": f"card-{number}", "counters": counters}

    def _device(self, number, sets):
        rand = self.random
        attributes = {
            f"{DOMAIN}/size": {"int": rand.randint(1, 3)},
            f"{DOMAIN}/numa": {"int": rand.randint(0, 1)},
            "ring": rand.choice([{"int": 1}, {"int": 2}, {"bool": True}, {"string": "1"}]),
            PCIE_ROOT: {"string": f"pci0000:0{rand.randint(0, 2)}"},
        }
        if self._uses("lists", 0.4):
            attributes[f"{DOMAIN}/numa"] = {"ints": rand.sample(range(3), rand.randint(1, 2))}
        if rand.random() < 0.1:
            del attributes[rand.choice([f"{DOMAIN}/numa", PCIE_ROOT])]
        if self._uses("unguarded", 0.7):
            attributes[f"{DOMAIN}/tier"] = {"int": rand.randint(1, 2)}
        device = {"name": f"d{number}", "attributes": attributes}
        device["capacity"] = {"bandwidth": {"value": str(rand.choice([4, 6, 8]))}}
        if self._uses("shares", 0.4):
            device["allowMultipleAllocations"] = True
            device["capacity"]["bandwidth"] |= rand.choice(_REQUEST_POLICIES)
        if sets and rand.random() < 0.85:
            used = rand.sample(sets, rand.choice([1, 1, 1, len(sets)]))
            device["consumesCounters"] = [self._counter_use(counter_set) for counter_set in used]
        if self._uses("taints", 0.15):
            device["taints"] = [self._taint()]
        if self._uses("binding", 0.2):
            device["bindsToNode"] = rand.random() < 0.5
            device |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
        return device

    def _counter_use(self, counter_set):
        names = self.random.sample(sorted(counter_set["counters"]), self.random.randint(1, 2))
        counters = {name: {"value": str(self.random.randint(1, 3))} for name in names}
        use = {"counterSet": counter_set["name"], "counters": counters}
        if self._uses("groups", 0.85):
            use["compatibilityGroups"] = self.random.sample("abc", self.random.randint(1, 2))
            use["counters"] = {name: {"value": "1"} for name in names}  # The groups decide.
        return use

    def _taint(self):
        key, effect = self.random.choice(["hot", "worn"]), self.random.choice(_EFFECTS)
        return {"key": f"{DOMAIN}/{key}", "value": "yes", "effect": effect}

    def _class(self, name, driver):
        spec = {"selectors": [cel(f'device.driver == "{driver}"')] if driver else []}
        if self._uses("config", 0.5):
            spec["config"] = [_opaque(name)]
        return api_object("DeviceClass", name, spec)

    def _request(self, name):
        if self._uses("alternatives", 0.5):
            options = [self._exact() | {"name": f"s{n}"} for n in range(self.random.randint(1, 3))]
            return {"name": name, "firstAvailable": options}
        admin = {"adminAccess": True} if self._uses("admin", 0.2) else {}
        return {"name": name, "exactly": self._exact() | admin}

    def _exact(self):
        rand = self.random
        exact = {"deviceClassName": rand.choice(["any"] * 5 + ["gpu"] * 6 + ["nic"])}
        if self._uses("all", 0.15):
            exact["allocationMode"] = "All"
        else:
            exact |= {"allocationMode": "ExactCount", "count": rand.choice([1, 1, 1, 2, 2, 3])}
        if rand.random() < 0.35:
            test = f"{rand.choice(['==', '>=', '<=', '!='])} {rand.randint(1, 3)}"
            exact["selectors"] = [cel(f'device.attributes["{DOMAIN}"].size {test}')]
        elif "count" in exact and self._uses("unguarded", 0.4):
            # Some devices lack this attribute.
            exact["selectors"] = [
                cel(f'device.attributes["{DOMAIN}"].tier == {rand.randint(1, 2)}')
            ]
        if self._uses("shares", 0.6):
            exact["capacity"] = {"requests": {"bandwidth": str(rand.randint(1, 5))}}
        if self._uses("taints", 0.4) or self._uses("taint-rules", 0.2):
            exact["tolerations"] = [rand.choice(_TOLERATIONS)]
        return exact


_EFFECTS = ["NoSchedule", "NoExecute"]
_TOLERATIONS = [
    {"operator": "Exists"},
    {"key": f"{DOMAIN}/hot", "operator": "Exists", "effect": "NoSchedule"},
    {"key": f"{DOMAIN}/worn", "operator": "Equal", "value": "yes"},
    {"key": f"{DOMAIN}/hot", "operator": "Equal", "value": "no"},
]
_REQUEST_POLICIES = [
    {},
    {"requestPolicy": {"default": "1", "validValues": ["1", "2", "4"]}},
    {"requestPolicy": {"default": "2", "validRange": {"min": "2", "step": "2"}}},
    {"requestPolicy": {"default": "1", "validRange": {"min": "1", "max": "3"}}},
]


def api_object(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def cel(expression):
    return {"cel": {"expression": expression}}


def _opaque(origin):
    return {"opaque": {"driver": GPU, "parameters": {"from": origin}}}
