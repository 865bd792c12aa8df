"""Manifests that are valid on a real server, and short enough for tables."""

from tests.support.documents import document

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
DRIVER = "disks.example.com"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_STORAGE = {"apiVersion": "storage.k8s.io/v1"}


def node(name, labels=None, allocatable=None, **spec):
    room = {"cpu": 4, "memory": "8Gi", "pods": 110, **(allocatable or {})}
    metadata = {"labels": {HOST: name, **(labels or {})}}
    return document(
        "Node", name, metadata, spec=spec, status={"allocatable": room, "capacity": room}
    )


def container(name="main", requests=None, **fields):
    limits = {key: amount for key, amount in (requests or {}).items() if "/" in key}
    resources = {"requests": requests or {}, "limits": limits}
    return {"name": name, "image": "none", "resources": resources, **fields}


def pod(name="p", on="", labels=None, metadata=None, **spec):
    spec = {"schedulerName": "dra-scheduler", "nodeName": on, "containers": [container()], **spec}
    return document("Pod", name, {"labels": labels or {}, **(metadata or {})}, spec=spec)


def port(number, protocol="TCP", address=""):
    return {"containerPort": number, "hostPort": number, "protocol": protocol, "hostIP": address}


def listening(*ports):
    return {"containers": [container(ports=list(ports))]}


def term(app, key=HOST, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: list(terms)}}}


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def spread(app, key=HOST, **fields):
    constraint = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | term(app, key, **fields)
    return {"topologySpreadConstraints": [constraint]}


def mounting(*sources):
    """Each is a claim's name, or a volume's source."""
    volumes = [
        {"persistentVolumeClaim": {"claimName": each}} if isinstance(each, str) else each
        for each in sources
    ]
    return {"volumes": [{"name": f"v{number}", **each} for number, each in enumerate(volumes)]}


def only_on(key, *values):
    expression = {"key": key, "operator": "In", "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def claim_spec(class_name, size=1, mode="ReadWriteOnce", **spec):
    resources = {"requests": {"storage": f"{size}Mi"}}
    return {"storageClassName": class_name, "accessModes": [mode], "resources": resources, **spec}


def claim(name, class_name="", size=1, metadata=None, **spec):
    spec = claim_spec(class_name, size, **spec)
    return document("PersistentVolumeClaim", name, metadata, spec=spec)


def volume(name, class_name="", size=1, *, on=None, labels=None, source=None, **spec):
    spec = {
        "storageClassName": class_name,
        "capacity": {"storage": f"{size}Mi"},
        "accessModes": [spec.pop("mode", "ReadWriteOnce")],
        **(source or {"csi": {"driver": DRIVER, "volumeHandle": name}}),
        **({"nodeAffinity": {"required": on}} if on else {}),
        **spec,
    }
    return document("PersistentVolume", name, {"labels": labels or {}}, spec=spec)


def bound(name, namespace="default", mode="ReadWriteOnce", **options):
    """A volume and a claim of one name, which refer to each other."""
    return [
        volume(name, mode=mode, claimRef={"namespace": namespace, "name": name}, **options),
        claim(name, metadata={"namespace": namespace}, mode=mode, volumeName=name),
    ]


def storage_class(name, provisioner="kubernetes.io/no-provisioner", zones=(), **fields):
    expressions = [{"key": ZONE, "values": list(zones)}]
    allowed = [{"matchLabelExpressions": expressions}] if zones else []
    fields = {"volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": allowed, **fields}
    return document("StorageClass", name, provisioner=provisioner, **fields)


def csi_node(name, limits, migrated=""):
    drivers = [
        {"name": driver, "nodeID": name, **({} if n is None else {"allocatable": {"count": n}})}
        for driver, n in limits.items()
    ]
    metadata = {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}}
    return document("CSINode", name, metadata, spec={"drivers": drivers}) | _STORAGE


def csi_driver(name, **spec):
    return document("CSIDriver", name, spec=spec) | _STORAGE


def capacity(name, class_name, labels, size, **fields):
    fields |= {"storageClassName": class_name, "nodeTopology": {"matchLabels": labels}}
    return document("CSIStorageCapacity", name, capacity=f"{size}Mi", **fields) | _STORAGE


def attachment(volume_name, node_name, driver=DRIVER):
    source = {"persistentVolumeName": volume_name}
    spec = {"attacher": driver, "nodeName": node_name, "source": source}
    return document("VolumeAttachment", f"{volume_name}-{node_name}", spec=spec) | _STORAGE
