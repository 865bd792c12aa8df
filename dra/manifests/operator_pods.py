"""The pods that another project's operator would still create, given those in the input."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dra.api.base import Object, ObjectMeta, OwnerReference
from dra.api.gang_forms import membership_of
from dra.api.gangs import GANG_LABEL, SIZE_ANNOTATION
from dra.api.pods import Pod, PodAffinityTerm
from dra.api.selectors import LabelSelector, Requirement
from dra.manifests.entries import malformed
from dra.manifests.operator_kinds import OperatorWorkload, PodSet
from dra.manifests.report import LoadReport
from dra.manifests.workload_kinds import MOST_REPLICAS, WorkloadObject

# By namespace, then the values of some labels.
_Counts = Counter[tuple[str | None, ...]]


class OperatorPods:
    def __init__(self, objects: Sequence[Object], report: LoadReport) -> None:
        self._objects = objects
        self._report = report
        self._existing: dict[tuple[str, ...], _Counts] = {}
        # The Jobs and StatefulSets that an operator has made are expanded by themselves.
        self._expanded = {
            (obj.namespace, obj.kind, obj.name)
            for obj in objects
            if isinstance(obj, WorkloadObject) and obj.metadata.owner_references
        }

    def missing(self, workload: OperatorWorkload, where: str) -> list[tuple[PodSet, Pod, int]]:
        """For each set, a pod without a name and how many are lacking. Raises InputError."""
        title = f"{workload.kind} {workload.key}"
        if workload.deleting or workload.over:
            self._report.note("over or being deleted, so no pods are planned", title)
            return []
        if workload.suspended:
            self._report.suspended(workload, title)
            return []
        sets, total = [], 0
        for each in workload.pod_sets():
            total += each.count
            if total > MOST_REPLICAS:
                raise malformed(where, f"spec: over the limit of {MOST_REPLICAS:,} new pods")
            sets.append(each)
        for field in workload.unread_fields():
            self._report.leave_unplanned(f"the effect of {field}. Give the pods as Pods", title)
        pods = [_pod(workload, each) for each in sets]
        existing = self._count(workload.identity)
        wanted = [
            0
            if (workload.namespace, *each.owner) in self._expanded
            else max(each.count - existing[workload.namespace, *each.identity], 0)
            for each in sets
        ]
        size = workload.gang_size(total)
        if size and sum(wanted) == total and not any(map(membership_of, pods)):
            self._report.note("planned as a gang, if its operator makes the PodGroup", title)
            pods = [_in_gang(pod, workload.name, size) for pod in pods]
        for field in _deadlocks(sets, pods):
            self._report.leave_unplanned(
                f"a gang that can never start: because of {field}, some members are created only "
                "once others run. Remove that, or leave those pods out of the gang",
                title,
            )
        return [each for each in zip(sets, pods, wanted, strict=True) if each[2]]

    def _count(self, labels: tuple[str, ...]) -> _Counts:
        """A pod that has failed is replaced, and one that has succeeded is not."""
        if labels not in self._existing:
            self._existing[labels] = Counter(
                (pod.namespace, *map(pod.labels.get, labels))
                for pod in self._objects
                if isinstance(pod, Pod) and not pod.deleting and pod.status.phase != "Failed"
            )
        return self._existing[labels]


def _pod(workload: OperatorWorkload, pods: PodSet) -> Pod:
    template, (kind, name) = pods.template, pods.owner
    labels = template.metadata.labels | dict(zip(workload.identity, pods.identity, strict=True))
    if kind == "Job":
        labels |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), name)
    spec = template.spec
    if pods.exclusive:
        level, key, value = pods.exclusive
        labels[key] = value

        def term(*requirements: Requirement) -> PodAffinityTerm:
            selector = LabelSelector(match_expressions=requirements)
            return PodAffinityTerm(topology_key=level, label_selector=selector)

        own = term(Requirement(key=key, operator="In", values=(value,)))
        others = term(
            Requirement(key=key, operator="Exists"),
            Requirement(key=key, operator="NotIn", values=(value,)),
        )
        near, apart = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
        affinity = spec.affinity.replace(
            pod_affinity=near.replace(required=(*near.required, own)),
            pod_anti_affinity=apart.replace(required=(*apart.required, others)),
        )
        spec = spec.replace(affinity=affinity)
    uid = workload.uid if pods.owner == (workload.kind, workload.name) else ""
    metadata = ObjectMeta(
        namespace=workload.namespace,
        labels=labels,
        annotations=template.metadata.annotations,
        owner_references=(OwnerReference(kind=kind, name=name, uid=uid, controller=True),),
    )
    return Pod(metadata=metadata, spec=spec)


def _in_gang(pod: Pod, name: str, size: int) -> Pod:
    metadata = pod.metadata.replace(
        labels=pod.labels | {GANG_LABEL: name},
        annotations=pod.metadata.annotations | {SIZE_ANNOTATION: str(size)},
    )
    return pod.replace(metadata=metadata)


def _deadlocks(sets: Sequence[PodSet], pods: Sequence[Pod]) -> Iterator[str]:
    """The fields that delay a pod without which its gang's first pods are too few."""
    members = [(each, membership_of(pod)) for each, pod in zip(sets, pods, strict=True)]
    first: Counter[str] = Counter()
    for each, member in members:
        if member and not each.later:
            first[member.name] += each.count
    for each, member in members:
        if member and each.later and 0 < first[member.name] < member.spec.minimum:
            yield each.later
