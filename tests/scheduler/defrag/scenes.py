"""Nodes whose GPUs are partly held by replicas, as documents and as a planner."""

from dra.api.convert import decode_object
from dra.scheduler.offline.defrag.plan import defragment
from dra.scheduler.offline.planner import Planner
from dra.scheduler.offline.simulation import snapshot_of
from tests.scheduler.gangs.racks import marks
from tests.scheduler.support import GPU
from tests.support.documents import document

REPLICA_SET = ("apps/v1", "ReplicaSet")


class Scene:
    def __init__(self, gpus=8, **sizes):
        """`a=[4, 1]` is a node a with the replicas a-0 and a-1. Its rack is its first letter."""
        self.documents = [self._document("DeviceClass", "gpu", spec={})]
        self._used = {}
        for name, held in sizes.items():
            self.node(name, gpus)
            for number, size in enumerate(held):
                self.running(f"{name}-{number}", name, size)

    def node(self, name, gpus=8, cpu=16, device=None, **spec):
        labels = {"rack": name[0], "kubernetes.io/hostname": name}
        status = {"allocatable": {"cpu": cpu, "memory": "1Ti", "pods": 110}}
        devices = [{"name": f"gpu-{number}", **(device or {})} for number in range(gpus)]
        pool = {"name": name, "resourceSliceCount": 1}
        published = {"driver": GPU, "nodeName": name, "pool": pool, "devices": devices}
        self._used[name] = 0
        self.documents += [
            self._document("Node", name, {"labels": labels}, spec=spec, status=status),
            self._document("ResourceSlice", name, spec=published),
        ]
        return self

    def running(self, name, node, gpus, owner=REPLICA_SET, metadata=None, share=None, **spec):
        """`share` is the number of a GPU, and how much of its memory the pod has."""
        first, self._used[node] = self._used[node], self._used[node] + gpus
        results = [
            {"request": "gpu", "driver": GPU, "pool": node, "device": f"gpu-{number}"}
            for number in range(first, first + gpus)
        ]
        if share:
            taken = {"shareID": name, "consumedCapacity": {"memory": share[1]}}
            results = [results[0] | {"device": f"gpu-{share[0]}"} | taken]
        on_node = {"key": "metadata.name", "operator": "In", "values": [node]}
        allocation = {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
        }
        consumer = {"resource": "pods", "name": name, "uid": f"Pod-{name}"}
        if owner:
            reference = {"apiVersion": owner[0], "kind": owner[1], "name": "web", "uid": "web"}
            metadata = {"ownerReferences": [reference | {"controller": True}], **(metadata or {})}
        status = {"allocation": allocation, "reservedFor": [consumer]}
        return self._pod(name, gpus, metadata, status, share and share[1], nodeName=node, **spec)

    def waiting(self, name, gpus, metadata=None, **spec):
        return self._pod(name, gpus, metadata, None, None, **spec)

    def gang(self, name, size, gpus, within="", count=None):
        for number in range(count or size):
            self.waiting(f"{name}-{number}", gpus, marks(name, size, within))
        return self

    def budget(self, allowed, name="budget", **labels):
        spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
        metadata = {"namespace": "ns", "name": name, "uid": name}
        head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata}
        self.documents.append(head | {"spec": spec, "status": status})
        return self

    def planner(self):
        return Planner(snapshot_of([decode_object(each) for each in self.documents]))

    def plan(self, **options):
        return defragment(self.planner(), 0.0, **options)

    def moves(self, **options):
        return {move.pod.name: move.to for move in self.plan(**options).moves}

    def _pod(self, name, gpus, metadata, claim_status, memory, cpu=0, **spec):
        spec = {
            "schedulerName": "dra-scheduler",
            "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}],
            **spec,
        }
        status = {"phase": "Running" if claim_status else "Pending"}
        if gpus:
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": f"gpus-{gpus}"}]
            status["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]
            exactly = {"deviceClassName": "gpu", "count": gpus}
            exactly |= {"capacity": {"requests": {"memory": memory}}} if memory else {}
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": f"Pod-{name}"}
            self.documents.append(
                self._document(
                    "ResourceClaim",
                    name,
                    {"namespace": "ns", "ownerReferences": [owner | {"controller": True}]},
                    spec={"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}},
                    status=claim_status,
                )
            )
        metadata = {"namespace": "ns", **(metadata or {})}
        self.documents.append(self._document("Pod", name, metadata, spec=spec, status=status))
        return self

    @staticmethod
    def _document(kind, name, metadata=None, **fields):
        return document(kind, name, {"uid": f"{kind}-{name}", **(metadata or {})}, **fields)
