"""The three kinds called PodGroup: Kubernetes' own, coscheduling's and Volcano's."""

from typing import Any, ClassVar

from pydantic import Field

from dra.api.base import Condition, Guarded, Model, Object
from dra.api.pods import Pod, PodClaim, PodClaimStatus


class GangPolicy(Guarded):
    min_count: int = Field(ge=1, strict=True)


class SchedulingPolicy(Guarded):
    basic: dict[str, Any] | None = None
    gang: GangPolicy | None = None


class TopologyConstraint(Guarded):
    key: str


class SchedulingConstraints(Guarded):
    topology: tuple[TopologyConstraint, ...] = ()


class PodGroupSpec(Guarded):
    # They only say which template it was made from.
    harmless: ClassVar[frozenset[str]] = frozenset({"podGroupTemplateRef", "workloadRef"})

    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    resource_claims: tuple[PodClaim, ...] = ()
    # A word in 1.36, and from 1.37 a mapping with one key.
    disruption_mode: str | dict[str, Any] = ""
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str = ""


class PodGroupStatus(Model):
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()


class PodGroup(Object):
    """Of scheduling.k8s.io."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()

    def shares(self, entry: PodClaim) -> bool:
        """Whether a member's claim is the group's, and so the same for all members."""
        return any(entry.wire() == each.wire() for each in self.spec.resource_claims)

    @staticmethod
    def key_for(pod: Pod) -> str:
        return f"{pod.namespace}/{pod.spec.scheduling_group.pod_group_name}"


class CoschedulingSpec(Guarded):
    # Both bound the harm of members that wait for each other, which ours never do.
    harmless: ClassVar[frozenset[str]] = frozenset({"minResources", "scheduleTimeoutSeconds"})

    min_member: int = Field(0, ge=0, strict=True)


class CoschedulingPodGroup(Object):
    spec: CoschedulingSpec = CoschedulingSpec()


class NetworkTopology(Model):
    mode: str = "hard"


class VolcanoSpec(Guarded):
    # An estimate of what the members need. We place the members themselves.
    harmless: ClassVar[frozenset[str]] = frozenset({"minResources"})

    min_member: int = Field(0, ge=0, strict=True)
    min_task_member: dict[str, int] = Field(default_factory=dict)
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None


class VolcanoStatus(Model):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    running: int = 0
    succeeded: int = 0


class VolcanoPodGroup(Object):
    spec: VolcanoSpec = VolcanoSpec()
    status: VolcanoStatus = VolcanoStatus()
