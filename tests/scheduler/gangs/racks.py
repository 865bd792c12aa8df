"""Racks of GPU nodes and gangs for them, as model objects."""

from dra.api.gangs import GANG_LABEL, PREFER_ANNOTATION, SIZE_ANNOTATION, WITHIN_ANNOTATION
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import claim, gpus, model, node, pod

GPU_CLASS = model("DeviceClass", "gpu", spec={})


def racks(**free):
    """`r1=[8, 4]` is a rack with the nodes r1-0 and r1-1. The zone is its name's first letter."""
    objects = [GPU_CLASS]
    for rack, counts in free.items():
        for number, count in enumerate(counts):
            name = f"{rack}-{number}"
            labels = {"rack": rack, "zone": rack[0], "kubernetes.io/hostname": name}
            objects += [node(name, labels, cpu=16), gpus(name, count)]
    return objects


def marks(gang, size, within="", prefer=""):
    annotations = {SIZE_ANNOTATION: str(size), WITHIN_ANNOTATION: within, PREFER_ANNOTATION: prefer}
    return {
        "labels": {GANG_LABEL: gang},
        "annotations": {k: v for k, v in annotations.items() if v},
    }


def members(gang, size, devices=8, within="", prefer="", count=None, role="", shares=(), **spec):
    """`count` pods, by default `size`, each with a claim of its own for so many devices."""
    objects = []
    for number in range(size if count is None else count):
        name = f"{gang}-{role}{number}"
        claims = [*([name] if devices else []), *shares]
        objects.append(pod(name, claims=claims, metadata=marks(gang, size, within, prefer), **spec))
        objects += [claim(name, devices)] if devices else []
    return objects


def planned(*parts):
    """The outcomes of `dra plan`, by pod name."""
    snapshot = Snapshot([obj for part in parts for obj in part])
    return {outcome.pod.name: outcome for outcome in Planner(snapshot).plan(0.0)}


def nodes_of(outcomes, gang="g"):
    return sorted(o.node for name, o in outcomes.items() if name.startswith(f"{gang}-") and o.node)


def racks_of(outcomes, gang="g"):
    return [name.split("-")[0] for name in nodes_of(outcomes, gang)]
