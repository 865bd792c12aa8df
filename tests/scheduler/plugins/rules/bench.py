"""A snapshot, a profile and a queue, fed with manifests and needing no server."""

from dra.api.convert import decode_object
from dra.api.kinds import BY_NAME, kind_of
from dra.scheduler.config import QueueConfig
from dra.scheduler.queue.queue import Place, Queue
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules.shapes import ZONE, node
from tests.scheduler.support import begin, decision_of, profile_for

NODES = [node("a1", {ZONE: "a"}), node("a2", {ZONE: "a"}), node("b1", {ZONE: "b"}), node("x")]
ALL = "a1 a2 b1 x"


def model(manifest):
    defaults = {"namespace": "default"} if BY_NAME[manifest["kind"]].namespaced else {}
    metadata = defaults | manifest["metadata"]
    metadata.setdefault("uid", f"{metadata.get('namespace')}-{metadata['name']}")
    status = {"status": {"phase": "Available"}} if manifest["kind"] == "PersistentVolume" else {}
    return decode_object(status | manifest | {"metadata": metadata})


def gone(manifest):
    return {"gone": manifest}


class Bench:
    def __init__(self, *manifests, nodes=NODES):
        self.snapshot = Snapshot(map(model, [*nodes, *manifests]))
        self.profile = profile_for(self.snapshot)
        profiles = {"dra-scheduler": self.profile}
        self.queue = Queue(profiles, QueueConfig(), lambda: 0, lambda *_: None, lambda: None)
        self.snapshot.listen(self.queue.notify)

    def apply(self, change):
        obj = model(change.get("gone", change))
        self.snapshot.store(kind_of(obj), obj.key, None if "gone" in change else obj)

    def decide(self, pod):
        self.apply(pod)
        return decision_of(self.profile, model(pod), 0)

    def names(self, mask):
        return " ".join(sorted(self.snapshot.index.names(mask)))

    def allowed(self, pod):
        return self.names(self.decide(pod).state.feasible)

    def place(self, pod):
        decision = self.decide(pod)
        if decision.node:
            begin(self.profile, decision)
        return decision.node

    def park(self, decision):
        self.queue.remove(decision.pod.key)
        self.queue.put(decision.pod)
        while (entry := self.queue.pop()).pod.key != decision.pod.key:
            pass
        self.queue.failed(entry, decision.code, decision.rejected_by, None)

    def parked(self, pod):
        return self.queue.pods[pod.key].place is Place.UNSCHEDULABLE
