"""Model objects for pure tests, and a plugin that counts attempts."""

from collections import Counter

from dra.api import kinds
from dra.api.convert import decode_object
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.framework import Plugin
from dra.scheduler.offline.executor import OfflineExecutor
from dra.scheduler.profiles import build_profiles
from dra.scheduler.queue.queue import Place
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.support.documents import document

GPU = "gpu.example.com"


def model(kind, name, metadata=None, **fields):
    return decode_object(
        document(kind, name, {"uid": f"{kind}-{name}", **(metadata or {})}, **fields)
    )


def node(name, labels=None, cpu=4, **spec):
    status = {"allocatable": {"cpu": cpu, "pods": 110}}
    return model("Node", name, {"labels": labels}, spec=spec, status=status)


def pod(name, cpu=0, claims=(), metadata=None, status=None, **spec):
    spec = {
        "schedulerName": "dra-scheduler",
        "containers": [{"resources": {"requests": {"cpu": cpu}}}],
        "resourceClaims": [{"name": claim, "resourceClaimName": claim} for claim in claims],
        **spec,
    }
    return model("Pod", name, {"namespace": "ns", **(metadata or {})}, spec=spec, status=status)


def claim(name, count=1, metadata=None, status=None):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]
    spec = {"devices": {"requests": requests}}
    metadata = {"namespace": "ns", **(metadata or {})}
    return model("ResourceClaim", name, metadata, spec=spec, status=status)


def gpus(node_name, count):
    pool = {"name": node_name, "resourceSliceCount": 1}
    devices = [{"name": f"gpu-{number}"} for number in range(count)]
    spec = {"driver": GPU, "nodeName": node_name, "pool": pool, "devices": devices}
    return model("ResourceSlice", node_name, spec=spec)


def profile_for(objects, *plugins, config=None):
    snapshot = objects if isinstance(objects, Snapshot) else Snapshot(objects)
    profiles = build_profiles(SchedulerConfig(**(config or {})), snapshot, plugins=plugins)
    return profiles["dra-scheduler"]


def decision_of(profile, candidate, now):
    [decision] = profile.plan([candidate], now).decisions
    return decision


def begin(profile, decision):
    """What the scheduler does to its snapshot at once. Returns the executor, to `complete`."""
    executor = OfflineExecutor(Plan.of([decision]), profile)
    executor.begin()
    return executor


def carry_out(profile, decision):
    begin(profile, decision).complete()


class Attempts(Plugin):
    """Runs before DynamicResources, so it sees every attempt that the basic rules let through."""

    def setup(self):
        self.of = Counter()

    def pre_filter(self, state, pod):
        self.of[pod.name] += 1


async def caught_up(cluster, scheduler, *objects):
    """Returns once the scheduler has seen these objects and has nothing left to try."""
    program = scheduler.program

    def idle():
        for obj in objects:
            meta = obj["metadata"]
            key = "/".join(filter(None, (meta.get("namespace"), meta["name"])))
            seen = program.snapshot.objects(kinds.BY_NAME[obj["kind"]])[key]
            assert seen.revision >= int(meta["resourceVersion"])
        return all(entry.place is Place.UNSCHEDULABLE for entry in program.queue.pods.values())

    await cluster.wait_for(idle)
