"""Small manifests, for tests of reading files."""

import copy

from dra.manifests.load import load

VERSIONS = {
    **dict.fromkeys(["Deployment", "ReplicaSet", "StatefulSet"], "apps/v1"),
    **dict.fromkeys(
        ["ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass"],
        "resource.k8s.io/v1",
    ),
    "Job": "batch/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "StorageClass": "storage.k8s.io/v1",
}


def document(kind, name, metadata=None, **fields):
    head = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind}
    return head | {"metadata": {"name": name, **(metadata or {})}} | fields


def pod(name="p", metadata=None, status=None, **spec):
    return document("Pod", name, metadata, spec={"containers": [{}], **spec}, status=status)


def owned_by(kind, name, **more):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True, **more}]}


def loaded(*documents):
    return load([("f.yaml", copy.deepcopy(list(documents)))])


def of(model, result):
    return {obj.name: obj for obj in result.objects if isinstance(obj, model)}
