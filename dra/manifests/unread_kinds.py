"""Whether a plan is still whole without an object of a kind that dra does not read."""

import difflib
import re
from typing import Any

from dra.api import kinds
from dra.manifests.workload_kinds import SOURCE_KINDS

_MAKES_PODS = "it makes pods that dra cannot work out. Give them as Pods, a Deployment or a Job"
_BUILT_IN_WORKLOADS = ("CronJob", "DaemonSet", "ReplicationController")
# By API group that dra reads, its kinds that make no pods. Any other is mistyped, or new.
_WITHOUT_PODS = {
    "": "Binding ComponentStatus ConfigMap Endpoints Event PodTemplate ResourceQuota Secret "
    "Service ServiceAccount",
    "apps": "ControllerRevision",
    "batch": "",
    "node.k8s.io": "",
    "policy": "Eviction PodSecurityPolicy",
    "resource.k8s.io": "ResourceClaimParameters ResourceClassParameters ResourcePoolStatusRequest",
    "scheduling.k8s.io": "CompositePodGroup Workload",
    "storage.k8s.io": "VolumeAttributesClass",
}
# Another project's kind is known only by its looks: its name, or a field that describes a pod.
_WORKLOAD_NAME = re.compile(
    r"(Job|Run|Workflow|Deployment|Application|InferenceService|VirtualMachine|HelmRelease)$"
)
_POD_FIELDS: dict[str, type] = {
    "containers": list,
    "container": dict,
    "resourceClaims": list,
    "podTemplate": dict,
    "image": str,
    "replicas": int,
    "instances": int,
}
# Policies quote parts of pods in order to match or patch them.
_POLICY_NAME = re.compile(r"(Policy|Definition|Constraint|ConstraintTemplate)$")


def why_needed(group: str, name: str, data: dict[str, Any]) -> str:
    """Empty if the object can be skipped. Otherwise the reason, and a remedy."""
    if group not in _WITHOUT_PODS:
        # An OpenShift Template has `objects` in place of a spec.
        body = [data.get("spec"), data.get("objects")]
        looks = _WORKLOAD_NAME.search(name) or _describes_pods(body)
        return _MAKES_PODS if looks and not _POLICY_NAME.search(name) else ""
    if name in _WITHOUT_PODS[group].split():
        return ""
    if name in _BUILT_IN_WORKLOADS:
        return _MAKES_PODS
    close = difflib.get_close_matches(name[:100], [*kinds.BY_NAME, *SOURCE_KINDS, "PodGroup"], 1)
    return "dra knows no such kind. " + (f"Write {close[0]}" if close else "Check its spelling")


def _describes_pods(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_describes_pods, value))
    return isinstance(value, dict) and (
        any(isinstance(value.get(field), shape) for field, shape in _POD_FIELDS.items())
        or any(map(_describes_pods, value.values()))
    )
