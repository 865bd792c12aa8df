"""PodGroups of each kind, and the fields by which a pod names one."""

from tests.support.documents import document

COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
VOLCANO = "scheduling.volcano.sh/v1beta1"
UPSTREAM_136, UPSTREAM_137 = "scheduling.k8s.io/v1alpha2", "scheduling.k8s.io/v1beta1"
KUEUE = "kueue.x-k8s.io/"


def pod_group(version, size=2, name="g", metadata=None, **spec):
    upstream = version in (UPSTREAM_136, UPSTREAM_137)
    policy = {"schedulingPolicy": {"gang": {"minCount": size}}} if upstream else {"minMember": size}
    return document("PodGroup", name, metadata, apiVersion=version, spec=policy | spec)


def naming(version, name="g", **annotations):
    """A member's metadata, and its part of the spec."""
    metadata = {"labels": {}, "annotations": annotations}
    if version == COSCHEDULING:
        metadata["labels"]["scheduling.x-k8s.io/pod-group"] = name
    elif version == VOLCANO:
        annotations["scheduling.k8s.io/group-name"] = name
    else:
        return metadata, {"schedulingGroup": {"podGroupName": name}}
    return metadata, {}


def definition(version, *, status_subresource=False):
    """A CRD that keeps every field."""
    group, name = version.split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": name, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    if status_subresource:
        served["subresources"] = {"status": {}}
    names = {"kind": "PodGroup", "plural": "podgroups"}
    return document(
        "CustomResourceDefinition",
        f"podgroups.{group}",
        apiVersion="apiextensions.k8s.io/v1",
        spec={"group": group, "scope": "Namespaced", "names": names, "versions": [served]},
    )
