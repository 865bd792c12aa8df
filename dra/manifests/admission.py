"""What an API server fills in when an object is created, as far as placement depends on it."""

from collections import defaultdict
from collections.abc import Iterable

from dra.api.base import Object
from dra.api.cluster import PriorityClass
from dra.api.pods import Affinity, Container, Pod, PodAffinity, PodAffinityTerm, PodSpec, Resources
from dra.api.quantity import Quantity
from dra.api.selectors import Requirement
from dra.api.storage import PersistentVolume, PersistentVolumeClaim, Phase, StorageClass
from dra.manifests.report import LoadReport
from dra.manifests.workload_kinds import LimitRange, RuntimeClass

_BUILT_IN_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_DEFAULT_STORAGE = "storageclass.kubernetes.io/is-default-class"


class Admission:
    """Applies the input's PriorityClasses, RuntimeClasses, LimitRanges and StorageClasses."""

    def __init__(self, objects: Iterable[Object], report: LoadReport) -> None:
        self._report = report
        self._priorities = {
            name: PriorityClass(value=v) for name, v in _BUILT_IN_PRIORITIES.items()
        }
        self._runtimes: dict[str, RuntimeClass] = {}
        self._default_requests: dict[str, dict[str, Quantity]] = defaultdict(dict)
        default_storage = []
        for obj in objects:
            match obj:
                case PriorityClass():
                    self._priorities[obj.name] = obj
                case RuntimeClass():
                    self._runtimes[obj.name] = obj
                case StorageClass() if obj.metadata.annotations.get(_DEFAULT_STORAGE) == "true":
                    default_storage.append(obj)
                case LimitRange():
                    for limit in obj.spec.limits:
                        if limit.type == "Container":
                            requests = limit.min | limit.max | limit.default | limit.default_request
                            self._default_requests[obj.namespace] |= requests
        defaults = [each for each in self._priorities.values() if each.global_default]
        self._default_priority = min(defaults, key=lambda each: each.value, default=PriorityClass())
        default_storage.sort(key=lambda each: each.name)
        self._default_storage = max(
            default_storage, key=lambda each: each.metadata.creation_timestamp or "", default=None
        )

    def pod(self, pod: Pod, title: str) -> Pod:
        """`title` is what notes call it."""
        spec = pod.spec
        # A pod that a server has stored was admitted under the rules of its day.
        new = not (pod.metadata.creation_timestamp or pod.metadata.resource_version)
        requests = self._default_requests[pod.namespace] if new else {}
        spec = spec.replace(
            containers=tuple(_container(c, spec, requests) for c in spec.containers),
            init_containers=tuple(_container(c, spec, requests) for c in spec.init_containers),
        )
        if spec.resources:
            spec = spec.replace(resources=_pod_resources(spec.resources, spec))
        if new:
            spec = self._with_runtime(spec).replace(affinity=_affinity(spec.affinity, pod.labels))
        return pod.replace(spec=self._with_priority(spec, title))

    def storage(self, obj: Object) -> Object:
        if isinstance(obj, PersistentVolume) and not (obj.status.phase or obj.spec.claim_ref):
            return obj.replace(status=Phase(phase="Available"))
        if (
            isinstance(obj, PersistentVolumeClaim)
            and self._default_storage
            and obj.spec.storage_class_name is None
            and not obj.spec.volume_name
        ):
            return obj.replace(spec=obj.spec.replace(storage_class_name=self._default_storage.name))
        return obj

    def _with_priority(self, spec: PodSpec, title: str) -> PodSpec:
        if "priority" in spec.model_fields_set:
            return spec
        name = spec.priority_class_name
        found = self._priorities.get(name) if name else self._default_priority
        if found is None:
            self._report.note(f"PriorityClass {name} is not in the input, so priority is 0", title)
            return spec
        if "preemption_policy" not in spec.model_fields_set:
            spec = spec.replace(preemption_policy=found.preemption_policy)
        return spec.replace(priority=found.value, priority_class_name=name or found.name)

    def _with_runtime(self, spec: PodSpec) -> PodSpec:
        runtime = self._runtimes.get(str((spec.model_extra or {}).get("runtimeClassName")))
        if runtime is None:
            return spec
        return spec.replace(
            overhead=runtime.overhead.pod_fixed or spec.overhead,
            node_selector=runtime.scheduling.node_selector | spec.node_selector,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )


def _container(container: Container, pod: PodSpec, defaults: dict[str, Quantity]) -> Container:
    resources, ports = container.resources, container.ports
    if pod.host_network:
        ports = tuple(
            port.replace(host_port=port.host_port or port.container_port) for port in ports
        )
    requests = defaults | resources.limits | resources.requests
    return container.replace(resources=resources.replace(requests=requests), ports=ports)


def _pod_resources(resources: Resources, pod: PodSpec) -> Resources:
    """A pod's own limit stands in only for a request that no container makes."""
    requested = {
        name for c in pod.containers + pod.init_containers for name in c.resources.requests
    }
    limits = {name: limit for name, limit in resources.limits.items() if name not in requested}
    return resources.replace(requests=limits | resources.requests)


def _affinity(affinity: Affinity, labels: dict[str, str]) -> Affinity:
    """Turn matchLabelKeys and mismatchLabelKeys into requirements on the pod's own values."""

    def term(old: PodAffinityTerm) -> PodAffinityTerm:
        added = tuple(
            Requirement(key=key, operator=operator, values=(labels[key],))
            for operator, keys in (("In", old.match_label_keys), ("NotIn", old.mismatch_label_keys))
            for key in keys
            if key in labels
        )
        if not added or old.label_selector is None:
            return old
        expressions = old.label_selector.match_expressions + added
        return old.replace(label_selector=old.label_selector.replace(match_expressions=expressions))

    def terms(old: PodAffinity) -> PodAffinity:
        preferred = (p.replace(pod_affinity_term=term(p.pod_affinity_term)) for p in old.preferred)
        return old.replace(required=tuple(map(term, old.required)), preferred=tuple(preferred))

    return affinity.replace(
        pod_affinity=terms(affinity.pod_affinity),
        pod_anti_affinity=terms(affinity.pod_anti_affinity),
    )
