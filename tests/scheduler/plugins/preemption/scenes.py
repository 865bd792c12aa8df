"""Small clusters as plain dicts, and the decision for a pod in one."""

from dra.api.claims import PUBLISHED_FINALIZER
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import Plugin
from dra.scheduler.profiles import build_profiles
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import decision_of
from tests.support.device_bench import NOW, claim, holding, model, node_slice
from tests.support.documents import document
from tests.support.random_devices import GPU, api_object, cel


def uid(name, namespace="default"):
    return f"{namespace}-{name}"


def reserved(raw, pods):
    """An allocated claim as the scheduler leaves it."""
    namespace = raw["metadata"]["namespace"]
    users = [{"resource": "pods", "name": name, "uid": uid(name, namespace)} for name in pods]
    metadata = raw["metadata"] | {"finalizers": [PUBLISHED_FINALIZER]}
    return raw | {"metadata": metadata, "status": raw["status"] | {"reservedFor": users}}


class Counting(Plugin):
    trials = 0

    def filter_nodes(self, state, pod, nodes):
        self.trials += state.after_evictions
        return []


class Scene:
    def __init__(self, *objects):
        gpu = api_object("DeviceClass", "gpu", {"selectors": [cel(f'device.driver == "{GPU}"')]})
        self.objects = [gpu, *objects]

    def add(self, raw):
        self.objects.append(raw)
        return raw

    def node(self, name, devices=(), cpu=64, labels=None, **slice_spec):
        labels = {"kubernetes.io/hostname": name} | (labels or {})
        room = {"allocatable": {"cpu": str(cpu), "pods": "250"}}
        self.add(document("Node", name, {"labels": labels}, status=room))
        if devices:
            self.add(node_slice(name, devices, **slice_spec))

    def pod(self, name, priority, node="", claims=(), cpu=0, metadata=None, status=None, **spec):
        spec |= {
            "priority": priority,
            "nodeName": node,
            "containers": [{"resources": {"requests": {"cpu": str(cpu)}}}],
            "resourceClaims": [{"name": each, "resourceClaimName": each} for each in claims],
        }
        metadata = {"namespace": "default"} | (metadata or {})
        return self.add(document("Pod", name, metadata, spec=spec, status=status or {}))

    def holder(self, name, priority, node, *numbers, pool=None, **rest):
        """A running pod with a claim of its name for the GPUs with these numbers."""
        namespace = rest.get("metadata", {}).get("namespace", "default")
        self.held(name, pool or node, numbers, [name], namespace)
        return self.pod(name, priority, node, [name], **rest)

    def held(self, name, pool, numbers, pods=(), namespace="default"):
        devices = [f"gpu-{number}" for number in numbers]
        return self.add(reserved(holding(name, pool, *devices, namespace=namespace), pods))

    def wanting(self, name, priority, count, match=None, **rest):
        self.add(claim(name, match, gpu=count))
        return self.pod(name, priority, claims=[name], **rest)

    def budget(self, name, labels, allowed=0, namespace="default", **status):
        spec, status = (
            {"selector": {"matchLabels": labels}},
            status | {"disruptionsAllowed": allowed},
        )
        raw = document("PodDisruptionBudget", name, {"namespace": namespace}, spec=spec)
        self.add(raw | {"apiVersion": "policy/v1", "status": status})

    def profile(self, **options):
        snapshot = Snapshot(map(model, self.objects))
        return snapshot, build_profiles(SchedulerConfig(), snapshot, **options)["dra-scheduler"]

    def decide(self, name, now=NOW, **options):
        snapshot, profile = self.profile(**options)
        return decision_of(profile, snapshot.pods[uid(name)].pod, now)

    def outcome(self, name, **options):
        """The nominated node and the victims' names; None if no room is being made."""
        decision = self.decide(name, **options)
        assert not decision.node
        assert decision.code.name != "ERROR", decision.message(None)
        room = decision.room
        return room and (room.nominated_node, sorted(victim.name for victim in room.victims))
