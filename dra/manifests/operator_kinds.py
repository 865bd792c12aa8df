"""Other projects' workloads, each as the sets of like pods that its operator makes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dra.api.base import Condition, Model, Object, ObjectMeta
from dra.api.gangs import LEADER_WORKER_GROUP_LABEL, LEADER_WORKER_SET_LABEL
from dra.api.kinds import Kind
from dra.manifests.workload_kinds import PodTemplate, WorkloadSpec

_Count = Annotated[int, Field(ge=0, strict=True)]
_Path = tuple[str | int, ...]
_OVER = ("Completed", "Succeeded", "Failed")


@dataclass(frozen=True)
class PodSet:
    template: PodTemplate
    count: int
    # Its pods are NAME-INDEX, or NAME if `alone`.
    name: str
    # The values of the workload's `identity` labels.
    identity: tuple[str, ...]
    # The kind and name of the pods' controller.
    owner: tuple[str, str]
    alone: bool = False
    # Names the field by which it is created only once other pods run.
    later: str = ""
    # A node label, and a pod label with its value: such pods have one domain to themselves.
    exclusive: tuple[str, str, str] | None = None

    def pod_name(self, index: int) -> str:
        return self.name if self.alone and not index else f"{self.name}-{index}"


class OperatorStatus(Model):
    conditions: tuple[Condition, ...] = ()


class OperatorWorkload(Object):
    # The pod labels that tell its sets apart.
    identity: ClassVar[tuple[str, ...]]

    kind: str
    status: OperatorStatus = OperatorStatus()

    def templates(self) -> Iterator[tuple[_Path, PodTemplate]]:
        raise NotImplementedError

    def pod_sets(self) -> Iterator[PodSet]:
        raise NotImplementedError

    def unread_fields(self) -> Iterator[str]:
        """Those that are set, and that change the pods in ways that we do not follow."""
        return iter(())

    def gang_size(self, pods: int) -> int:
        """Of the PodGroup that it asks its operator for; 0 if it does not."""
        return 0

    @property
    def suspended(self) -> bool:
        return False

    @property
    def over(self) -> bool:
        return any(c.type in _OVER and c.status == "True" for c in self.status.conditions)


class JobTemplate(Model):
    metadata: ObjectMeta = ObjectMeta()
    spec: WorkloadSpec


class ReplicatedJob(Model):
    name: str
    replicas: _Count = 1
    template: JobTemplate
    depends_on: tuple[Any, ...] = ()


class JobSetStartup(Model):
    startup_policy_order: str = ""


class JobSetSpec(Model):
    replicated_jobs: tuple[ReplicatedJob, ...]
    startup_policy: JobSetStartup = JobSetStartup()
    volume_claim_policies: tuple[Any, ...] = ()
    suspend: bool = False


_JOB_SET = "jobset.sigs.k8s.io/"


class JobSet(OperatorWorkload):
    identity = (*(_JOB_SET + each for each in ("jobset-name", "replicatedjob-name", "job-index")),)

    spec: JobSetSpec

    def templates(self) -> Iterator[tuple[_Path, PodTemplate]]:
        for index, job in enumerate(self.spec.replicated_jobs):
            path = ("spec", "replicatedJobs", index, "template", "spec", "template")
            yield path, job.template.spec.template

    def pod_sets(self) -> Iterator[PodSet]:
        in_order = self.spec.startup_policy.startup_policy_order == "InOrder"
        for position, job in enumerate(self.spec.replicated_jobs):
            spec = job.template.spec
            count = spec.parallelism
            count = count if spec.completions is None else min(count, spec.completions)
            level = self._annotations(job).get(f"alpha.{_JOB_SET}exclusive-topology")
            later = "startupPolicy" if in_order and position else ""
            for index in range(job.replicas if count else 0):
                name = f"{self.name}-{job.name}-{index}"
                yield PodSet(
                    spec.template,
                    count,
                    name,
                    (self.name, job.name, str(index)),
                    ("Job", name),
                    later="dependsOn" if job.depends_on else later,
                    exclusive=(level, f"{_JOB_SET}job-key", name) if level else None,
                )

    def unread_fields(self) -> Iterator[str]:
        if self.spec.volume_claim_policies:
            yield "spec.volumeClaimPolicies"
        for job in self.spec.replicated_jobs:
            if (key := f"alpha.{_JOB_SET}node-selector") in self._annotations(job):
                yield key
            if job.template.spec.scheduling:
                yield "a Job's spec.scheduling"

    @property
    def suspended(self) -> bool:
        return self.spec.suspend

    def _annotations(self, job: ReplicatedJob) -> dict[str, str]:
        return self.metadata.annotations | job.template.metadata.annotations


class LeaderWorkerTemplate(Model):
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate
    size: int = Field(1, ge=1, strict=True)
    volume_claim_templates: tuple[Any, ...] = ()


class LeaderWorkerSetSpec(Model):
    replicas: _Count = 1
    leader_worker_template: LeaderWorkerTemplate
    startup_policy: str = ""


_LWS = "leaderworkerset.sigs.k8s.io/"


class LeaderWorkerSet(OperatorWorkload):
    identity = (LEADER_WORKER_SET_LABEL, LEADER_WORKER_GROUP_LABEL, f"{_LWS}worker-index")

    spec: LeaderWorkerSetSpec

    def templates(self) -> Iterator[tuple[_Path, PodTemplate]]:
        path, group = ("spec", "leaderWorkerTemplate"), self.spec.leader_worker_template
        yield (*path, "workerTemplate"), group.worker_template
        if group.leader_template:
            yield (*path, "leaderTemplate"), group.leader_template

    def pod_sets(self) -> Iterator[PodSet]:
        group = self.spec.leader_worker_template
        level = self.metadata.annotations.get(key := f"{_LWS}exclusive-topology")
        later = "startupPolicy" if self.spec.startup_policy == "LeaderReady" else ""
        later = key if level else later
        for replica in range(self.spec.replicas):
            leader = f"{self.name}-{replica}"
            for index in range(group.size):
                yield PodSet(
                    (None if index else group.leader_template) or group.worker_template,
                    1,
                    f"{leader}-{index}" if index else leader,
                    (self.name, str(replica), str(index)),
                    ("StatefulSet", leader if index else self.name),
                    alone=True,
                    later=later if index else "",
                    exclusive=(level, f"{_LWS}group-key", leader) if level else None,
                )

    def unread_fields(self) -> Iterator[str]:
        if self.spec.leader_worker_template.volume_claim_templates:
            yield "spec.leaderWorkerTemplate.volumeClaimTemplates"
        if (key := f"{_LWS}subgroup-exclusive-topology") in self.metadata.annotations:
            yield key


class ReplicaSpec(Model):
    replicas: _Count | None = None
    template: PodTemplate


class KubeflowScheduling(Model):
    min_available: _Count | None = None


class RunPolicy(Model):
    suspend: bool = False
    scheduling_policy: KubeflowScheduling | None = None


class KubeflowSpec(Model):
    run_policy: RunPolicy = RunPolicy()


class KubeflowJob(OperatorWorkload):
    spec: KubeflowSpec

    def gang_size(self, pods: int) -> int:
        policy = self.spec.run_policy.scheduling_policy
        return (policy.min_available or pods) if policy else 0

    @property
    def suspended(self) -> bool:
        return self.spec.run_policy.suspend


class MpiJobSpec(KubeflowSpec):
    mpi_replica_specs: dict[Literal["Launcher", "Worker"], ReplicaSpec]
    launcher_creation_policy: str = ""


_KUBEFLOW = "training.kubeflow.org/"


class MpiJob(KubeflowJob):
    identity = (f"{_KUBEFLOW}job-name", f"{_KUBEFLOW}job-role")

    spec: MpiJobSpec

    def templates(self) -> Iterator[tuple[_Path, PodTemplate]]:
        for role, each in self.spec.mpi_replica_specs.items():
            yield ("spec", "mpiReplicaSpecs", role, "template"), each.template

    def pod_sets(self) -> Iterator[PodSet]:
        if launcher := self.spec.mpi_replica_specs.get("Launcher"):
            name, identity = f"{self.name}-launcher", (self.name, "launcher")
            waits = self.spec.launcher_creation_policy == "WaitForWorkersReady"
            later = "launcherCreationPolicy" if waits else ""
            yield PodSet(
                launcher.template, 1, name, identity, ("Job", name), alone=True, later=later
            )
        if workers := self.spec.mpi_replica_specs.get("Worker"):
            name, identity = f"{self.name}-worker", (self.name, "worker")
            owner = self.kind, self.name
            yield PodSet(workers.template, workers.replicas or 0, name, identity, owner)


class PyTorchJobSpec(KubeflowSpec):
    pytorch_replica_specs: dict[Literal["Master", "Worker"], ReplicaSpec]


class PyTorchJob(KubeflowJob):
    identity = (f"{_KUBEFLOW}job-name", f"{_KUBEFLOW}replica-type")

    spec: PyTorchJobSpec

    def templates(self) -> Iterator[tuple[_Path, PodTemplate]]:
        for role, each in self.spec.pytorch_replica_specs.items():
            yield ("spec", "pytorchReplicaSpecs", role, "template"), each.template

    def pod_sets(self) -> Iterator[PodSet]:
        for role, each in self.spec.pytorch_replica_specs.items():
            count = 1 if each.replicas is None else each.replicas
            name, identity = f"{self.name}-{role.lower()}", (self.name, role.lower())
            yield PodSet(each.template, count, name, identity, (self.kind, self.name))


class RayHead(Model):
    template: PodTemplate


class RayWorkers(Model):
    group_name: str
    template: PodTemplate
    replicas: _Count = 0
    min_replicas: _Count = 0
    max_replicas: _Count = 2**31 - 1
    num_of_hosts: _Count = 1
    suspend: bool = False


class RayClusterSpec(Model):
    head_group_spec: RayHead
    worker_group_specs: tuple[RayWorkers, ...] = ()
    suspend: bool = False


class RayCluster(OperatorWorkload):
    identity = ("ray.io/cluster", "ray.io/node-type", "ray.io/group")

    spec: RayClusterSpec

    def templates(self) -> Iterator[tuple[_Path, PodTemplate]]:
        yield ("spec", "headGroupSpec", "template"), self.spec.head_group_spec.template
        for index, group in enumerate(self.spec.worker_group_specs):
            yield ("spec", "workerGroupSpecs", index, "template"), group.template

    def pod_sets(self) -> Iterator[PodSet]:
        head, owner = self.spec.head_group_spec.template, (self.kind, self.name)
        identity = (self.name, "head", "headgroup")
        yield PodSet(head, 1, f"{self.name}-head", identity, owner, alone=True)
        for group in self.spec.worker_group_specs:
            replicas = max(min(group.replicas, group.max_replicas), group.min_replicas)
            count = 0 if group.suspend else replicas * group.num_of_hosts
            name = f"{self.name}-{group.group_name}-worker"
            yield PodSet(
                group.template, count, name, (self.name, "worker", group.group_name), owner
            )

    def gang_size(self, pods: int) -> int:
        return pods if "ray.io/gang-scheduling-enabled" in self.labels else 0

    @property
    def suspended(self) -> bool:
        return self.spec.suspend


OPERATOR_KINDS: tuple[Kind[Any], ...] = tuple(
    Kind(name, f"{name.lower()}s", model, None, True, (version,))
    for name, model, version in (
        ("JobSet", JobSet, "jobset.x-k8s.io/v1alpha2"),
        ("LeaderWorkerSet", LeaderWorkerSet, "leaderworkerset.x-k8s.io/v1"),
        ("MPIJob", MpiJob, "kubeflow.org/v2beta1"),
        ("PyTorchJob", PyTorchJob, "kubeflow.org/v1"),
        ("RayCluster", RayCluster, "ray.io/v1"),
    )
)
