"""Seeded small clusters that share one API server, and pods to try on them.

A world has its own nodes, zones, namespaces and storage classes. Its probes select its nodes.
"""

import random

from dra.api.storage import OLD_ZONE, REGION, SELECTED_NODE
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.plugins.rules.shapes import DRIVER, HOST, REQUIRED, ZONE, container
from tests.support.documents import document

APPS = ("web", "db", "cache")
EBS, EBS_ZONE = "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone"
METERED = "metered.example.com"
SHARED = [shapes.csi_driver(METERED, storageCapacity=True), shapes.csi_driver(DRIVER)]


class World:
    def __init__(self, name, seed):
        self.name = name
        self.random = random.Random(f"{seed}-{name}")
        self.pick, self.between = self.random.choice, self.random.randint
        self.namespaces = [f"{name}-{suffix}" for suffix in "ab"]
        self.zones = [f"{name}-z{number}" for number in range(3)]
        self.nodes = [f"{name}-n{number}" for number in range(8)]
        self.runtime = f"{name}-sandbox"
        self.claims = {"bound": [], "waiting": [], "exclusive": [], "broken": ["missing"]}
        self.objects = [*self._surroundings(), *self._nodes(), *self._storage()]
        self.placed = [self._placed(number) for number in range(18)]

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, items, most=2):
        return self.random.sample(list(items), self.between(1, most))

    def probe(self, number):
        """A pod, and the features that it uses."""
        features = self.some(FEATURES)
        spec = {"nodeSelector": {"world": self.name}}
        for feature in features:
            _merge(spec, FEATURES[feature](self))
        home = "volumes" in spec or self.chance(0.8)
        metadata = {"namespace": self.namespaces[0 if home else 1]}
        spec["schedulerName"] = "default-scheduler"
        labels = self._labels() | ({"app": "new"} if "first of a group" in features else {})
        return shapes.pod(f"probe-{number}", "", labels, metadata, **spec), features

    def _surroundings(self):
        for name, team in zip(self.namespaces, ("red", "blue"), strict=True):
            yield document("Namespace", name, {"labels": {"team": team}})
        overhead = {"podFixed": {"cpu": "1", "memory": "1Gi"}}
        yield document("RuntimeClass", self.runtime, handler="sandbox", overhead=overhead)

    def _nodes(self):
        tainted, cordoned = self.random.sample(self.nodes, 2)
        for number, name in enumerate(self.nodes):
            labels = {"world": self.name, "size": str(self.between(1, 4))}
            if self.chance(0.9):
                zone = self.zones[number % 3]
                labels |= {ZONE: zone, REGION: self.name}
                labels |= {OLD_ZONE: self.pick(self.zones)} if self.chance(0.2) else {}
                labels |= {EBS_ZONE: zone} if self.chance(0.6) else {}
            labels |= {"rack": f"{self.name}-r{self.between(0, 1)}"} if self.chance(0.7) else {}
            effect = (
                self.pick(["NoSchedule", "NoExecute"]) if name == tainted else "PreferNoSchedule"
            )
            taints = [{"key": "kept", "value": self.pick("ab"), "effect": effect}]
            room = {
                "cpu": self.between(2, 5),
                "memory": f"{self.between(2, 6)}Gi",
                "pods": self.pick([3, 110, 110, 110, 110]),
                "ephemeral-storage": f"{self.between(1, 4)}Gi",
                "example.com/dongle": self.between(0, 3),
            }
            taints = taints if name == tainted or self.chance(0.1) else []
            yield shapes.node(name, labels, room, taints=taints, unschedulable=name == cordoned)
            if self.chance(0.85):
                limits = {d: self.pick([None, 1, 1, 2, 3]) for d in (DRIVER, EBS, METERED)}
                yield shapes.csi_node(name, limits, self.pick(["", "kubernetes.io/aws-ebs"]))

    def _storage(self):
        home = {"namespace": self.namespaces[0]}
        for number in range(12):
            name, kind = f"{self.name}-bound-{number}", "exclusive" if number < 3 else "bound"
            self.claims[kind].append(name)
            options = {"mode": "ReadWriteOncePod"} if kind == "exclusive" else self._whereabouts()
            if number >= 9:
                options["source"] = {"awsElasticBlockStore": {"volumeID": f"vol-{number - 9}"}}
            yield from shapes.bound(name, home["namespace"], **options)
            if self.chance(0.4):
                yield shapes.attachment(name, self.pick(self.nodes))

        local, zonal, metered, eager = (
            f"{self.name}-{c}" for c in ("local", "zonal", "metered", "eager")
        )
        yield shapes.storage_class(local)
        yield shapes.storage_class(
            zonal, self.pick([DRIVER, DRIVER, "kubernetes.io/aws-ebs"]), self.some(self.zones)
        )
        yield shapes.storage_class(metered, METERED)
        yield shapes.storage_class(eager, DRIVER, volumeBindingMode="Immediate")
        for zone in self.zones:
            largest = {"maximumVolumeSize": f"{self.between(1, 20)}Mi"} if self.chance(0.4) else {}
            made = shapes.capacity(zone, metered, {ZONE: zone}, self.between(1, 20), **largest)
            yield made | {"metadata": made["metadata"] | home}
        # Sizes differ, since kube-scheduler breaks ties between volumes and claims by chance.
        for size in self.random.sample(range(5, 30), 10):
            place = self.pick([(HOST, self.pick(self.nodes)), (ZONE, self.pick(self.zones))])
            yield shapes.volume(
                f"{self.name}-free-{size}",
                self.pick([local, local, local, zonal]),
                size,
                on=shapes.only_on(*place),
                labels={"tier": self.pick("ab")},
                **self._volume_kind(),
            )
        for number, size in enumerate(self.random.sample(range(1, 20), 10)):
            class_name, spec = (local, local, zonal, metered)[number % 4], self._volume_kind()
            if self.chance(0.2):
                spec["selector"] = {"matchLabels": {"tier": "a"}}
            selected = {SELECTED_NODE: self.pick(self.nodes)} if number == 7 else {}
            self.claims["waiting"].append(f"waiting-{size}")
            yield shapes.claim(
                f"waiting-{size}", class_name, size, home | {"annotations": selected}, **spec
            )
        self.claims["broken"] += ["eager", "classless"]
        yield shapes.claim("eager", eager, metadata=home)
        yield shapes.claim("classless", f"{self.name}-absent", metadata=home)

    def _volume_kind(self):
        return self.pick([{}] * 8 + [{"mode": "ReadWriteMany"}, {"volumeMode": "Block"}])

    def _whereabouts(self):
        zones = self.some(self.zones)
        return self.pick(
            [
                {},
                {"on": shapes.only_on(ZONE, *zones)},
                {"on": shapes.only_on(HOST, *self.some(self.nodes, 4))},
                {"labels": {ZONE: "__".join(zones), REGION: self.name}},
                {"labels": {OLD_ZONE: "__".join(zones)}},
            ]
        )

    def _labels(self):
        return {"app": self.pick(APPS), "version": self.pick("12")}

    def _placed(self, number):
        spec = {"schedulerName": "another"}
        odds = {"resources": 0.3, "ports": 0.5, "bound": 0.4, "disks": 0.4, "exclusive": 0.1}
        for feature, probability in (odds | {"waiting": 0.1, "anti-affinity": 0.15}).items():
            if self.chance(probability):
                _merge(spec, FEATURES[feature](self))
        metadata = {"namespace": self.namespaces[0 if self.chance(0.75) else 1]}
        return shapes.pod(
            f"placed-{number}", self.pick(self.nodes), self._labels(), metadata, **spec
        )

    def requests(self):
        amounts = {
            "cpu": self.pick(["250m", "1", "1500m", "2"]),
            "memory": self.pick(["512Mi", "1Gi", "2Gi"]),
            "ephemeral-storage": self.pick(["1Gi", "2Gi"]),
            "example.com/dongle": self.between(1, 2),
        }
        return {name: amounts[name] for name in self.some(amounts)}

    def resources(self):
        return {"containers": [container(f"c{n}", self.requests()) for n in self.some(range(3))]}

    def init_containers(self):
        kinds = [self.pick([{}, {"restartPolicy": "Always"}]) for _ in range(self.between(1, 3))]
        started = [container(f"i{n}", self.requests(), **kind) for n, kind in enumerate(kinds)]
        return {"initContainers": started}

    def overhead(self):
        return {"runtimeClassName": self.runtime, **self.resources()}

    def pod_level(self):
        requests = {"cpu": self.between(1, 4), "memory": f"{self.between(1, 4)}Gi"}
        return {"resources": {"requests": requests}}

    def ports(self):
        address = self.pick(["", "", "0.0.0.0", "127.0.0.1", "127.0.0.2"])
        ports = [shapes.port(self.pick([80, 81]), self.pick(["TCP", "TCP", "UDP"]), address)]
        if self.chance(0.7):
            return {"containers": [container("listener", ports=ports)]}
        kind = self.pick([{}, {"restartPolicy": "Always"}])
        return {"initContainers": [container("listener", ports=ports, **kind)]}

    def tolerations(self):
        choices = [
            {"operator": "Exists"},
            {"key": "kept", "operator": "Exists", "effect": self.pick(["NoSchedule", "NoExecute"])},
            {"key": "kept", "value": self.pick("ab")},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
        ]
        return {"tolerations": self.some(choices)}

    def node_affinity(self):
        def term():
            if self.chance(0.2):
                field = {"key": "metadata.name", "values": [self.pick(self.nodes)]}
                return {"matchFields": [field | {"operator": self.pick(["In", "NotIn"])}]}
            choices = [
                {
                    "key": ZONE,
                    "operator": self.pick(["In", "NotIn"]),
                    "values": self.some(self.zones),
                },
                {"key": "rack", "operator": self.pick(["Exists", "DoesNotExist"])},
                {"key": "size", "operator": self.pick(["Gt", "Lt"]), "values": [self.pick("23")]},
            ]
            return {"matchExpressions": self.some(choices)}

        terms = [term() for _ in range(self.between(1, 2))]
        return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}

    def selection(self, key):
        expression = {
            "key": "app",
            "operator": self.pick(["In", "NotIn"]),
            "values": self.some(APPS),
        }
        selector = self.pick(
            [{"matchLabels": {"app": self.pick(APPS)}}] * 5
            + [{"matchExpressions": [expression]}] * 3
            + [{"matchExpressions": [{"key": "app", "operator": "Exists"}]}, {}, None]
        )
        keys = {"matchLabelKeys": ["version"]} if selector is not None and self.chance(0.3) else {}
        return {"topologyKey": key, "labelSelector": selector, **keys}

    def pod_terms(self):
        terms = [self.selection(key) for key in self.some([HOST, ZONE, "rack"])]
        for term in terms:
            if "matchLabelKeys" in term and self.chance(0.5):
                term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
            if self.chance(0.25):
                term["namespaces"] = self.some(self.namespaces)
            if self.chance(0.25):
                labels = self.pick([{}, {"team": "red"}, {"team": "blue"}])
                term["namespaceSelector"] = {"matchLabels": labels}
        return terms

    def spread(self):
        constraints = [self.selection(key) for key in self.some([HOST, ZONE, "rack"])]
        for each in constraints:
            each["maxSkew"] = self.pick([1, 1, 1, 2])
            each["whenUnsatisfiable"] = "DoNotSchedule" if self.chance(0.9) else "ScheduleAnyway"
            if each["whenUnsatisfiable"] == "DoNotSchedule" and self.chance(0.3):
                each["minDomains"] = self.between(2, 5)
            each["nodeAffinityPolicy"] = self.pick([None, None, "Honor", "Ignore"])
            each["nodeTaintsPolicy"] = self.pick([None, "Honor", "Ignore"])
        narrowed = self.node_affinity() if self.chance(0.3) else {}
        return {"topologySpreadConstraints": constraints, **narrowed}

    def mounts(self, kind, most):
        names = self.some(self.claims[kind], most)
        return {"volumes": [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in names]}

    def ephemeral(self):
        class_name = f"{self.name}-{self.pick(['local', 'zonal', 'metered'])}"
        spec = shapes.claim_spec(class_name, self.between(1, 19) + 0.5)
        return {
            "volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]
        }

    def disks(self):
        mode = {"readOnly": self.chance(0.5)}
        monitors = self.some(["m1:6789", "m2:6789", "m3:6789"])
        target = {"targetPortal": "portal", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}
        sources = {
            "awsElasticBlockStore": {"volumeID": f"vol-{self.between(0, 1)}"},
            "gcePersistentDisk": {"pdName": "disk"},
            "iscsi": target,
            "rbd": {"monitors": monitors, "image": "image", "pool": self.pick(["rbd", "rbd", "b"])},
        }
        return {"volumes": [{"name": k.lower(), k: sources[k] | mode} for k in self.some(sources)]}


FEATURES = {
    "resources": World.resources,
    "init containers": World.init_containers,
    "overhead": World.overhead,
    "pod-level resources": World.pod_level,
    "ports": World.ports,
    "tolerations": World.tolerations,
    "node affinity": World.node_affinity,
    "affinity": lambda world: shapes.near(*world.pod_terms()),
    "anti-affinity": lambda world: shapes.apart(*world.pod_terms()),
    "first of a group": lambda world: shapes.near(shapes.term("new", world.pick([ZONE, "rack"]))),
    "spread": World.spread,
    "bound": lambda world: world.mounts("bound", 2),
    "waiting": lambda world: world.mounts("waiting", 3),
    "exclusive": lambda world: world.mounts("exclusive", 1),
    "broken": lambda world: world.mounts("broken", 1),
    "ephemeral": World.ephemeral,
    "disks": World.disks,
}


def _merge(spec, more):
    """Named items add up; anything else is replaced."""
    for key, value in more.items():
        if key == "affinity":
            spec[key] = spec.get(key, {}) | value
        elif key in ("containers", "initContainers", "volumes"):
            spec[key] = list({each["name"]: each for each in spec.get(key, []) + value}.values())
        else:
            spec[key] = value
    if "resources" in spec:  # The server refuses containers that ask for more than their pod.
        for each in spec.get("containers", []) + spec.get("initContainers", []):
            each["resources"]["requests"].pop("cpu", None)
            each["resources"]["requests"].pop("memory", None)
