"""The objects that a cluster would hold once its controllers had acted on the documents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dra.api.base import Object
from dra.api.cluster import Node
from dra.api.job_failures import JOB, Job
from dra.api.pods import Pod
from dra.manifests import implied_objects
from dra.manifests.admission import Admission
from dra.manifests.compute_domains import with_channel_templates
from dra.manifests.decoding import decode
from dra.manifests.entries import apply_over_cluster, collect
from dra.manifests.operator_kinds import OperatorWorkload
from dra.manifests.pod_claims import with_claims
from dra.manifests.report import LoadReport
from dra.manifests.uids import with_owner_uids, with_uids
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
    jobs: list[Job]


def load(files: Iterable[tuple[str, list[Any]]], cluster: Sequence[Object] = ()) -> LoadedObjects:
    """`files` are names and their documents, which may be edited. Raises InputError.

    They are applied on top of `cluster`, whose objects come first.
    """
    report = LoadReport()
    entries = collect(files, report)
    stored = apply_over_cluster(entries, cluster, report)
    written = [decode(entry) for entry in entries]
    admission = Admission([*stored, *written], report)
    workloads = WorkloadExpander([*stored, *written], admission, report)

    # All are counted before any is made.
    parts: list[Iterable[Object]] = []
    for entry, obj in zip(entries, written, strict=True):
        if isinstance(obj, WorkloadObject | OperatorWorkload):
            parts.append(workloads.expand(obj, entry.where))
        elif isinstance(obj, Pod):
            parts.append([admission.pod(obj, f"Pod {obj.key}")])
        elif entry.kind.name not in SOURCE_KINDS:
            parts.append([obj])
    objects = [obj for part in parts for obj in part]
    # A slice in a cluster may have outlived its node.
    known = [obj for obj in stored if isinstance(obj, Node)]
    nodes = implied_objects.assumed_nodes([*known, *objects], report)
    objects = list(with_channel_templates([*stored, *objects], report))
    objects += [*nodes, *implied_objects.missing_namespaces(objects)]
    objects = with_claims(with_uids(objects, report), report)
    given = {obj.uid for obj in stored}
    objects = [
        obj if obj.uid in given else implied_objects.completed(admission.storage(obj), report)
        for obj in objects
    ]
    if report.empty_files and not any(isinstance(o, Pod) and not o.spec.node_name for o in objects):
        for source in report.empty_files:  # Most likely, the command that wrote it has failed.
            report.leave_unplanned("there is no pod to plan, and there are no objects in", source)
    decoded = [decode(replace(entry, kind=JOB)) for entry in entries if entry.kind.name == JOB.name]
    jobs = with_owner_uids([job for job in decoded if isinstance(job, Job)], JOB.name, objects)
    names = [node.name for node in nodes]
    return LoadedObjects(objects, report.notes(), names, report.unplanned(), jobs)
