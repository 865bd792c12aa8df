"""The manifests that are to be placed, reduced to what they would ask of any cluster."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dra.api.base import Object
from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.manifests.admission import Admission
from dra.manifests.decoding import decode
from dra.manifests.entries import at, collect, malformed
from dra.manifests.operator_kinds import OPERATOR_KINDS, OperatorWorkload
from dra.manifests.reader import documents
from dra.manifests.report import LoadReport
from dra.manifests.workload_kinds import WorkloadObject
from dra.manifests.workloads import WorkloadExpander

_POD_MAKERS: tuple[str, ...] = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "Job")
_POD_MAKERS += tuple(kind.name for kind in OPERATOR_KINDS)
_POD_NEEDS = ("ResourceClaim", "ResourceClaimTemplate", "PersistentVolumeClaim", "PodGroup")
# In `kubectl get` output, these tell of the cluster that it came from.
_HISTORY = ("uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "finalizers")


@dataclass(frozen=True)
class Workload:
    """The pods, pod controllers and claims that must all fit on one cluster."""

    # Each with where it was written.
    written: tuple[tuple[str, Object], ...]
    notes: tuple[str, ...] = ()
    # The parts that ask something of a cluster, and that `written` lacks.
    unplanned: tuple[str, ...] = ()

    def created(self, admission: Admission, report: LoadReport) -> list[Object]:
        """Every replica, and the claims and templates, as a cluster would admit them."""
        controllers = WorkloadExpander([obj for _, obj in self.written], admission, report)
        made: list[Object] = []
        for where, obj in self.written:
            if isinstance(obj, WorkloadObject | OperatorWorkload):
                made += controllers.expand(obj, where)
            else:
                made.append(admission.pod(obj, where) if isinstance(obj, Pod) else obj)
        return [admission.storage(obj) for obj in made]


def parse_workload(files: Iterable[tuple[str, list[Any]]], namespace: str) -> Workload:
    """`namespace` is for the objects that name none. Raises InputError."""
    report, own = LoadReport(), deepcopy(list(files))
    for _, each in own:
        _default_namespace(each, namespace)
    written: list[tuple[str, Object]] = []
    for entry in collect(own, report):
        if entry.kind.name not in (*_POD_MAKERS, *_POD_NEEDS):
            report.note(f"skipped {entry.kind.name}, as each cluster's own count", entry.key)
            continue
        entry.data.pop("status", None)
        for field in _HISTORY:
            entry.data["metadata"].pop(field, None)
        obj = decode(entry)
        templates = obj.templates() if isinstance(obj, OperatorWorkload) else ()
        spec = at(entry.data, "spec", "template", "spec") or at(entry.data, "spec")
        if spec.get("nodeName") or any(each.spec.node_name for _, each in templates):
            raise malformed(entry.where, "nodeName: such a pod is never scheduled. Leave it out")
        written.append((entry.where, obj))
    made = Workload(tuple(written)).created(Admission((), LoadReport()), report)
    if not any(isinstance(obj, Pod) for obj in made):
        raise InputError(
            f"The workload makes no pods. Give it one of {', '.join(_POD_MAKERS)}, "
            "with replicas and not suspended."
            + "".join(f" Note: {n}." for n in [*report.unplanned(), *report.notes()][:3])
        )
    return Workload(tuple(written), tuple(report.notes()), tuple(report.unplanned()))


@lru_cache(maxsize=256)
def stored_workload(text: str, namespace: str) -> Workload:
    """That of a Placement or a binding. It is only ever data. Raises InputError."""
    source = "spec.workload"
    return parse_workload([(source, documents(text.encode(), source))], namespace)


def _default_namespace(value: Any, namespace: str) -> None:
    if isinstance(value, list):
        for item in value:
            _default_namespace(item, namespace)
    elif isinstance(value, dict):
        _default_namespace(value.get("items"), namespace)
        if (metadata := at(value, "metadata")) and metadata.get("namespace") in (None, ""):
            metadata["namespace"] = namespace
