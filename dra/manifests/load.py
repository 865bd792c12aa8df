"""The objects that a cluster would hold once its controllers had acted on the documents."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dra.api.base import Object
from dra.api.pods import Pod
from dra.manifests import implied_objects
from dra.manifests.admission import Admission
from dra.manifests.decoding import decode
from dra.manifests.entries import collect
from dra.manifests.operator_kinds import OperatorWorkload
from dra.manifests.pod_claims import with_claims
from dra.manifests.report import LoadReport
from dra.manifests.uids import with_uids
from dra.manifests.workload_kinds import SOURCE_KINDS, WorkloadObject
from dra.manifests.workloads import WorkloadExpander


@dataclass(frozen=True)
class LoadedObjects:
    """`objects` are in file order, with made-up nodes and namespaces last. Notes are printable."""

    objects: list[Object]
    notes: list[str]
    assumed_nodes: list[str]
    # A line for each part of the input that a plan needs, and that `objects` lack.
    unplanned: list[str]


def load(files: Iterable[tuple[str, list[Any]]]) -> LoadedObjects:
    """`files` are names and their documents, which may be edited. Raises InputError."""
    report = LoadReport()
    entries = collect(files, report)
    written = [decode(entry) for entry in entries]
    admission = Admission(written, report)
    workloads = WorkloadExpander(written, admission, report)

    objects: list[Object] = []
    for entry, obj in zip(entries, written, strict=True):
        if isinstance(obj, WorkloadObject | OperatorWorkload):
            objects += workloads.expand(obj, entry.where)
        elif isinstance(obj, Pod):
            objects.append(admission.pod(obj, f"Pod {obj.key}"))
        elif entry.kind.name not in SOURCE_KINDS:
            objects.append(obj)
    nodes = implied_objects.assumed_nodes(objects, report)
    objects += [*nodes, *implied_objects.missing_namespaces(objects)]
    objects = with_claims(with_uids(objects, report), report)
    objects = [implied_objects.completed(admission.storage(obj), report) for obj in objects]
    if report.empty_files and not any(isinstance(o, Pod) and not o.spec.node_name for o in objects):
        for source in report.empty_files:  # Most likely, the command that wrote it has failed.
            report.leave_unplanned("there is no pod to plan, and there are no objects in", source)
    return LoadedObjects(objects, report.notes(), [node.name for node in nodes], report.unplanned())
