"""The pods that a workload's controller would still create, given those in the input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice

from dra.api.base import Object, ObjectMeta, OwnerReference
from dra.api.claims import ResourceClaimTemplate
from dra.api.gangs import GANG_ANNOTATIONS
from dra.api.pods import Pod, Volume, VolumeClaimSource
from dra.api.storage import PersistentVolumeClaim
from dra.manifests.admission import Admission
from dra.manifests.entries import malformed
from dra.manifests.operator_kinds import OperatorWorkload
from dra.manifests.operator_pods import OperatorPods
from dra.manifests.report import LoadReport
from dra.manifests.workload_kinds import MOST_REPLICAS, WorkloadObject

_JOB_IS_OVER = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
_Id = tuple[str, str, str]  # kind, namespace, name


class WorkloadExpander:
    def __init__(self, objects: Sequence[Object], admission: Admission, report: LoadReport) -> None:
        self._admission = admission
        self._report = report
        self._workloads = {_id(obj): obj for obj in objects if isinstance(obj, WorkloadObject)}
        self._volume_claims = {o.key for o in objects if isinstance(o, PersistentVolumeClaim)}
        self._templates = {o.key for o in objects if isinstance(o, ResourceClaimTemplate)}
        self._operators = OperatorPods(objects, report)
        self._taken: set[str] = set()
        self._owned: dict[_Id, list[Pod]] = defaultdict(list)
        self._orphans: dict[str, list[Pod]] = defaultdict(list)
        for pod in objects:
            if isinstance(pod, Pod):
                self._taken.add(pod.key)
                owner = self._owner(pod)
                (self._owned[owner] if owner else self._orphans[pod.namespace]).append(pod)

    def expand(self, workload: WorkloadObject | OperatorWorkload, where: str) -> Iterable[Object]:
        """New pods, and a StatefulSet's new volume claims. Counted now, and made when read."""
        if not GANG_ANNOTATIONS.isdisjoint(workload.metadata.annotations):
            text = "gang annotations count only on a pod template, not on the workload itself"
            self._report.note(text, f"{workload.kind} {workload.key}")
        if isinstance(workload, OperatorWorkload):
            return self._of_operator(workload, where)
        managed = workload.kind == "ReplicaSet" and self._owner(workload) in self._workloads
        if managed or workload.deleting:
            return []
        spec, title = workload.spec, f"{workload.kind} {workload.key}"
        wanted = spec.replicas if workload.kind == "StatefulSet" else self._missing(workload, title)
        if wanted > MOST_REPLICAS:
            field = "parallelism" if workload.kind == "Job" else "replicas"
            raise malformed(where, f"spec.{field}: over the limit of {MOST_REPLICAS:,} new pods")
        if wanted and spec.scheduling:
            text = "the gang of a Job's spec.scheduling. Give it as a PodGroup"
            self._report.leave_unplanned(text, title)
        template = self._admission.pod(_template(workload), title)
        self._report.count(where, wanted * (1 + len(spec.volume_claim_templates)), _size(template))
        if workload.kind == "StatefulSet":
            new = wanted - len(self._owned[_id(workload)])
            self._foresee_claims(where, template, max(new, 0))
            return self._stateful(workload, template)
        self._foresee_claims(where, template, wanted)
        return self._copies(template, self._names(workload), wanted)

    def _of_operator(self, workload: OperatorWorkload, where: str) -> Iterator[Pod]:
        made = []
        for pods, template, wanted in self._operators.missing(workload, where):
            self._report.count(where, wanted, _size(template))
            template = self._admission.pod(template, f"{workload.kind} {workload.key}")
            self._foresee_claims(where, template, wanted)
            made.append(self._copies(template, map(pods.pod_name, count()), wanted))
        return chain(*made)

    def _foresee_claims(self, where: str, template: Pod, pods: int) -> None:
        spec = template.spec
        # A PodGroup's members may share theirs.
        own = () if spec.scheduling_group.pod_group_name else spec.resource_claims
        keys = (f"{template.namespace}/{entry.resource_claim_template_name}" for entry in own)
        each = sum(key in self._templates for key in keys)
        each += sum(bool(volume.ephemeral) for volume in spec.volumes)
        self._report.foresee(where, 0 if spec.node_name else pods * each)

    def _copies(self, template: Pod, names: Iterable[str], wanted: int) -> Iterator[Pod]:
        free = (name for name in names if self._take(template.namespace, name))
        return (_named(template, name) for name in islice(free, wanted))

    def _owner(self, obj: Object) -> _Id | None:
        """Its controller. A Deployment stands in for its ReplicaSets."""
        owner = next((ref for ref in obj.metadata.owner_references if ref.controller), None)
        if owner is None:
            return None
        direct = (owner.kind, obj.namespace, owner.name)
        if owner.kind != "ReplicaSet" or not isinstance(obj, Pod):
            return direct
        if direct in self._workloads:
            above = self._owner(self._workloads[direct])
        else:
            above = ("Deployment", obj.namespace, owner.name.rpartition("-")[0])
        return above if above in self._workloads else direct

    def _missing(self, workload: WorkloadObject, title: str) -> int:
        spec = workload.spec
        pods = list(self._owned[_id(workload)])
        if not spec.selector.empty:
            # A Deployment's ReplicaSet selects on the hash too, and so adopts no ordinary pod.
            pods += [
                pod
                for pod in self._orphans[workload.namespace]
                if spec.selector.matches(pod.labels)
                and (workload.kind != "Deployment" or "pod-template-hash" in pod.labels)
            ]
        if spec.suspend or (spec.paused and not pods):
            self._report.suspended(workload, title)
            return 0
        wanted = _job_pods(workload, pods) if workload.kind == "Job" else spec.replicas
        return max(wanted - sum(not (pod.finished or pod.deleting) for pod in pods), 0)

    def _names(self, workload: WorkloadObject) -> Iterator[str]:
        """A StatefulSet of the same name has the right to NAME-0."""
        contested = ("StatefulSet", workload.namespace, workload.name) in self._workloads
        return (f"{workload.name}-{'r' if contested else ''}{index}" for index in count())

    def _take(self, namespace: str, name: str) -> bool:
        free = f"{namespace}/{name}" not in self._taken
        self._taken.add(f"{namespace}/{name}")
        return free

    def _stateful(self, workload: WorkloadObject, template: Pod) -> Iterator[Object]:
        spec = workload.spec
        for ordinal in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
            name = f"{workload.name}-{ordinal}"
            volumes = {}
            for source in spec.volume_claim_templates:
                metadata = source.metadata.replace(
                    name=f"{source.name}-{name}", namespace=workload.namespace
                )
                claim = PersistentVolumeClaim(metadata=metadata, spec=source.spec)
                volumes[source.name] = Volume(
                    name=source.name,
                    persistent_volume_claim=VolumeClaimSource(claim_name=claim.name),
                )
                if (
                    claim.key not in self._volume_claims
                    and f"{claim.namespace}/{name}" not in self._taken
                ):
                    self._volume_claims.add(claim.key)
                    yield claim
            if self._take(workload.namespace, name):
                others = (volume for volume in template.spec.volumes if volume.name not in volumes)
                pod = template.replace(
                    spec=template.spec.replace(volumes=(*volumes.values(), *others))
                )
                identity = {
                    "statefulset.kubernetes.io/pod-name": name,
                    "apps.kubernetes.io/pod-index": str(ordinal),
                }
                yield _named(pod, name, identity)


def _id(workload: WorkloadObject) -> _Id:
    return workload.kind, workload.namespace, workload.name


def _size(pod: Pod) -> int:
    spec = pod.spec
    parts = (spec.containers, spec.init_containers, spec.volumes, spec.resource_claims)
    return len(pod.labels) + sum(map(len, parts))


def _job_pods(job: WorkloadObject, pods: list[Pod]) -> int:
    """How many should be running."""
    if any(c.type in _JOB_IS_OVER and c.status == "True" for c in job.status.conditions):
        return 0
    succeeded = max(job.status.succeeded, sum(pod.status.phase == "Succeeded" for pod in pods))
    if job.spec.completions is None:
        return 0 if succeeded else job.spec.parallelism
    return min(job.spec.parallelism, job.spec.completions - succeeded)


def _template(workload: WorkloadObject) -> Pod:
    template = workload.spec.template
    labels = template.metadata.labels
    if workload.kind == "Job":
        labels = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), workload.name) | labels
    owner = OwnerReference(
        api_version=workload.api_version,
        kind=workload.kind,
        name=workload.name,
        uid=workload.uid,
        controller=True,
    )
    metadata = ObjectMeta(
        namespace=workload.namespace,
        labels=labels,
        annotations=template.metadata.annotations,
        owner_references=(owner,),
    )
    return Pod(metadata=metadata, spec=template.spec)


def _named(pod: Pod, name: str, labels: dict[str, str] | None = None) -> Pod:
    return pod.replace(metadata=pod.metadata.replace(name=name, labels=pod.labels | (labels or {})))
