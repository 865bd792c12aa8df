"""Pods, as far as placing them goes."""

from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field, model_validator

from dra.api.base import Condition, Guarded, Model, Object
from dra.api.quantity import Quantity
from dra.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Toleration
from dra.api.sharing import shared


class ContainerClaim(Model):
    name: str = ""


class Resources(Model):
    requests: dict[str, Quantity] = Field(default_factory=dict)
    limits: dict[str, Quantity] = Field(default_factory=dict)
    claims: tuple[ContainerClaim, ...] = ()


class ContainerPort(Model):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = Field("", alias="hostIP")
    protocol: str = "TCP"


class RestartRule(Model):
    action: str = ""


class VolumeMount(Model):
    bind_mount_options: tuple[str, ...] = ()


class Container(Model):
    name: str = ""
    image: str = ""
    resources: Annotated[Resources, shared(Resources)] = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()


class PreferredNodeTerm(Guarded):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinityTerms(Guarded):
    required: NodeSelector | None = Field(
        None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredNodeTerm, ...] = Field(
        (), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinityTerm(Guarded):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Guarded):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Guarded):
    required: tuple[PodAffinityTerm, ...] = Field(
        (), alias="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredPodTerm, ...] = Field(
        (), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Guarded):
    node_affinity: NodeAffinityTerms = NodeAffinityTerms()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Guarded):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class VolumeClaimSource(Model):
    claim_name: str
    read_only: bool = False


class Volume(Model):
    """Its other sources are in `model_extra`, by their names in the API."""

    model_config = ConfigDict(extra="allow")

    name: str = ""
    persistent_volume_claim: VolumeClaimSource | None = None
    ephemeral: dict[str, Any] | None = None


class PodClaim(Guarded):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""

    @model_validator(mode="before")
    @classmethod
    def _flatten_source(cls, entry: Any) -> Any:
        """Up to 1.30 the reference is nested."""
        if isinstance(entry, dict) and isinstance(entry.get("source"), dict):
            return {name: v for name, v in entry.items() if name != "source"} | entry["source"]
        return entry


class SchedulingGate(Model):
    name: str


class SchedulingGroup(Guarded):
    pod_group_name: str = ""


class PodSpec(Guarded):
    harmless: ClassVar[frozenset[str]] = frozenset(
        {
            "automountServiceAccountToken",
            "dnsConfig",
            "dnsPolicy",
            "enableServiceLinks",
            "ephemeralContainers",
            "evictionResponders",
            "hostAliases",
            "hostIPC",
            "hostPID",
            "hostname",
            "hostnameOverride",
            "imagePullSecrets",
            "os",
            "readinessGates",
            "restartPolicy",
            "runtimeClassName",
            "securityContext",
            "serviceAccount",
            "serviceAccountName",
            "setHostnameAsFQDN",
            "shareProcessNamespace",
            "subdomain",
            "terminationGracePeriodSeconds",
        }
    )

    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    node_selector: dict[str, str] = Field(default_factory=dict)
    affinity: Annotated[Affinity, shared(Affinity)] = Affinity()
    tolerations: tuple[Annotated[Toleration, shared(Toleration)], ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = Field(default_factory=dict)
    host_network: bool = False
    host_users: bool = True
    volumes: tuple[Volume, ...] = ()
    active_deadline_seconds: int | None = None
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_group: SchedulingGroup = SchedulingGroup()


class PodClaimStatus(Model):
    name: str
    resource_claim_name: str = ""


class RequestMapping(Model):
    """A container takes an extended resource from this request of the pod's claim."""

    container_name: str
    resource_name: str
    request_name: str


class ExtendedClaimStatus(Model):
    resource_claim_name: str = ""
    request_mappings: tuple[RequestMapping, ...] = ()


class ResourceHealth(Model):
    resource_id: str = Field("", alias="resourceID")
    health: str = ""
    message: str = ""


class ResourceStatus(Model):
    name: str = ""
    resources: tuple[ResourceHealth, ...] = ()


class ContainerStatus(Model):
    name: str = ""
    allocated_resources_status: tuple[ResourceStatus, ...] = ()
    allocated_resources: dict[str, Quantity] = Field(default_factory=dict)
    resources: Resources | None = None


class MappedResource(Model):
    name: str
    quantity: Quantity


class OverheadResource(Model):
    name: str
    per_pod: Quantity = Quantity(0)
    per_container: Quantity = Quantity(0)


class NodeResourceClaimStatus(Model):
    """What the devices of one claim take of the node's own resources, on behalf of this pod."""

    resource_claim_name: str
    containers: tuple[str, ...] = ()
    # Kubernetes 1.36 has this in place of the two that follow.
    resources: dict[str, Quantity] = Field(default_factory=dict)
    mapping: tuple[MappedResource, ...] = ()
    overhead: tuple[OverheadResource, ...] = ()


class PodStatus(Model):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: str | None = None
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedClaimStatus | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    # For the pod as a whole: what the kubelet has admitted, and what is in force.
    allocated_resources: dict[str, Quantity] = Field(default_factory=dict)
    resources: Resources | None = None
    node_resource_claims: tuple[NodeResourceClaimStatus, ...] = Field(
        (), alias="nodeAllocatableResourceClaimStatuses"
    )


class Pod(Object):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def condition(self, type: str) -> Condition | None:
        return next((c for c in self.status.conditions if c.type == type), None)

    def claim_name(self, entry: PodClaim) -> str | None:
        """None while the claim has yet to be generated; empty if the entry needs no claim."""
        if not entry.resource_claim_template_name:
            return entry.resource_claim_name
        statuses = self.status.resource_claim_statuses
        return next((s.resource_claim_name for s in statuses if s.name == entry.name), None)

    def unmade_claims(self) -> list[PodClaim]:
        """Those that have yet to be made from their templates."""
        return [entry for entry in self.spec.resource_claims if self.claim_name(entry) is None]

    def claim_keys(self) -> list[str]:
        """The keys of the claims that it is known to use so far, each once."""
        names = dict.fromkeys(map(self.claim_name, self.spec.resource_claims))
        # Until it is bound, that may be left over from an attempt that failed.
        if (extended := self.status.extended_resource_claim_status) and self.spec.node_name:
            names[extended.resource_claim_name] = None
        return [f"{self.namespace}/{name}" for name in names if name]
