"""The kinds that only shape pods: workloads make them, and admission fills them in."""

from typing import Any

from pydantic import Field

from dra.api.base import Condition, Model, Object, ObjectMeta
from dra.api.kinds import Kind
from dra.api.pods import PodSpec
from dra.api.quantity import Quantity
from dra.api.selectors import LabelSelector, Toleration
from dra.api.storage import PersistentVolumeClaim

MOST_REPLICAS = 10_000


class PodTemplate(Model):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec


class Ordinals(Model):
    start: int = Field(0, ge=0, lt=2**31)


class WorkloadSpec(Model):
    template: PodTemplate
    selector: LabelSelector = LabelSelector()
    replicas: int = Field(1, ge=0, strict=True)
    paused: bool = False
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    parallelism: int = Field(1, ge=0, strict=True)
    completions: int | None = Field(None, ge=0, strict=True)
    suspend: bool = False
    # From 1.37, the Job controller makes a PodGroup of it.
    scheduling: dict[str, Any] = {}


class WorkloadStatus(Model):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class WorkloadObject(Object):
    """A Deployment, ReplicaSet, StatefulSet or Job."""

    kind: str
    api_version: str
    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()


class Overhead(Model):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Model):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object):
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class Limit(Model):
    type: str = ""
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}


class LimitRangeSpec(Model):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object):
    spec: LimitRangeSpec = LimitRangeSpec()


class EphemeralSource(Model):
    volume_claim_template: PersistentVolumeClaim


_KINDS: list[Kind[Any]] = [
    Kind("Deployment", "deployments", WorkloadObject, "apps/v1", namespaced=True),
    Kind("ReplicaSet", "replicasets", WorkloadObject, "apps/v1", namespaced=True),
    Kind("StatefulSet", "statefulsets", WorkloadObject, "apps/v1", namespaced=True),
    Kind("Job", "jobs", WorkloadObject, "batch/v1", namespaced=True),
    Kind("LimitRange", "limitranges", LimitRange, "v1", namespaced=True),
    Kind("RuntimeClass", "runtimeclasses", RuntimeClass, "node.k8s.io/v1"),
]
SOURCE_KINDS = {kind.name: kind for kind in _KINDS}
