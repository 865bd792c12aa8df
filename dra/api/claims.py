"""Claims and classes, in the shape of resource.k8s.io/v1 plus the fields of negotiation."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from dra.api.base import GROUP, GROUP_VERSION, Condition, Guarded, Model, Object, ObjectMeta
from dra.api.nesting import cut_short
from dra.api.pods import Pod
from dra.api.quantity import Quantity
from dra.api.selectors import NodeSelector, Toleration
from dra.api.sharing import shared

# With this finalizer, the controller manager releases a claim when its last pod has gone.
PUBLISHED_FINALIZER = "resource.kubernetes.io/delete-protection"
_DRIVER_FINALIZER_SUFFIX = "/deletion-protection"

ALLOCATION_MODE_ANNOTATION = f"{GROUP}/allocation-mode"
# The name of a v1alpha2 claim's only request.
DEFAULT_REQUEST = "default"
# The pool in the results of a negotiated allocation.
NEGOTIATED_POOL = "negotiated"
MOST_RESULTS = 32
_ENVELOPE_KIND = "NegotiatedAllocation"


def driver_finalizer(driver: str) -> str:
    return driver + _DRIVER_FINALIZER_SUFFIX


class CelSelector(Guarded):
    expression: str


class DeviceSelector(Guarded):
    cel: CelSelector | None = None


class Opaque(Guarded):
    driver: str
    parameters: Annotated[Any, AfterValidator(lambda value: cut_short(value))] = None


class DeviceConfig(Guarded):
    """Of a class, of a claim (with `requests`) or of an allocation (with `source` too)."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: Opaque | None = None


class CapacityRequests(Guarded):
    requests: dict[str, Quantity] = Field(default_factory=dict)


class DerivedAttribute(Guarded):
    """What constraints see under this name, for the devices of one request."""

    name: str
    expression: str


class ExactRequest(Guarded):
    """A request's `exactly`, or one of its `firstAvailable` (which has a name)."""

    name: str = ""
    device_class_name: str
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = Field(default_factory=CapacityRequests)
    derived_attributes: tuple[DerivedAttribute, ...] = ()


class DeviceRequest(Guarded):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    def alternatives(self) -> list[tuple[str, ExactRequest]]:
        """Best first, each with the name that its results carry."""
        if self.exactly:
            return [(self.name, self.exactly)]
        return [(f"{self.name}/{option.name}", option) for option in self.first_available]


class Constraint(Guarded):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Guarded):
    requests: tuple[Annotated[DeviceRequest, shared(DeviceRequest)], ...] = ()
    constraints: tuple[Annotated[Constraint, shared(Constraint)], ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class ParametersRef(Model):
    api_group: str = ""
    kind: str
    name: str
    namespace: str = ""


class ClaimSpec(Guarded):
    devices: DeviceClaim = DeviceClaim()
    controller: str = ""
    parameters_ref: ParametersRef | None = None
    allocation_mode: str = "WaitForFirstConsumer"

    def class_names(self) -> list[str]:
        options = (option for r in self.devices.requests for _, option in r.alternatives())
        return list(dict.fromkeys(option.device_class_name for option in options))


class DeviceResult(Guarded):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str | None = Field(None, alias="shareID")
    consumed_capacity: dict[str, Quantity] = Field(default_factory=dict)
    skip_node_operations: tuple[str, ...] = ()


class AllocatedDevices(Guarded):
    results: tuple[DeviceResult, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class AllocationResult(Guarded):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: Annotated[NodeSelector | None, shared(NodeSelector)] = None
    allocation_timestamp: str | None = None
    controller: str = ""

    @property
    def negotiated_by(self) -> str:
        """The driver whose controller allocated it; empty for published devices."""
        envelope = self._envelope()
        return envelope.driver if envelope else self.controller

    @property
    def allocator_data(self) -> Any:
        """What the allocator left for the node's driver."""
        envelope = self._envelope()
        return envelope.parameters.get("data") if envelope else None

    @property
    def shareable(self) -> bool:
        envelope = self._envelope()
        return envelope is None or envelope.parameters.get("shareable") is not False

    def device_name(self, result: DeviceResult) -> str:
        """As its driver calls it. An allocator's names need not be the labels that results take."""
        envelope = self._envelope()
        names = envelope.parameters.get("names") if envelope else None
        name = names.get(result.device) if isinstance(names, dict) else None
        return name if isinstance(name, str) else result.device

    def driver_config(self, driver: str) -> Iterator[DeviceConfig]:
        """The class's and the claim's config for this driver, weakest first."""
        for config in self.devices.config[1 if self._envelope() else 0 :]:
            if config.opaque and config.opaque.driver == driver:
                yield config

    def _envelope(self) -> Opaque | None:
        # First and FromClass, so that nothing copied from a user's claim can pass for it.
        for config in self.devices.config[:1]:
            content = config.opaque.parameters if config.opaque else None
            if (
                config.source == "FromClass"
                and isinstance(content, dict)
                and (content.get("apiVersion"), content.get("kind"))
                == (GROUP_VERSION, _ENVELOPE_KIND)
            ):
                return config.opaque
        return None


def negotiation_envelope(
    driver: str, data: Any, *, shareable: bool, names: Mapping[str, str] | None = None
) -> DeviceConfig:
    """The first config of a negotiated allocation: what the current API has no field for."""
    content = {"apiVersion": GROUP_VERSION, "kind": _ENVELOPE_KIND, "shareable": shareable}
    if names:
        content["names"] = dict(names)
    if data is not None:
        content["data"] = data
    return DeviceConfig(source="FromClass", opaque=Opaque(driver=driver, parameters=content))


class Consumer(Guarded):
    api_group: str = ""
    resource: str
    name: str
    uid: str

    @staticmethod
    def of(pod: Object) -> "Consumer":
        return Consumer(resource="pods", name=pod.name, uid=pod.uid)

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods" and not self.api_group


class DeviceStatus(Model):
    driver: str
    pool: str
    device: str
    share_id: str | None = Field(None, alias="shareID")
    conditions: tuple[Condition, ...] = ()


class ClaimStatus(Model):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()
    deallocation_requested: bool = False
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Object):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def immediate(self) -> bool:
        annotated = self.metadata.annotations.get(ALLOCATION_MODE_ANNOTATION)
        return "Immediate" in (self.spec.allocation_mode, annotated)

    @property
    def finalizing_drivers(self) -> list[str]:
        """The drivers that may have outside state for it, and so must deallocate it."""
        suffix = _DRIVER_FINALIZER_SUFFIX
        return [f.removesuffix(suffix) for f in self.metadata.finalizers if f.endswith(suffix)]

    def made_for(self, pod: Pod) -> bool:
        """From a template: for this pod, or for all members of its PodGroup."""
        group = ("PodGroup", pod.spec.scheduling_group.pod_group_name)
        return any(
            owner.controller and (owner.uid == pod.uid or (owner.kind, owner.name) == group)
            for owner in self.metadata.owner_references
        )

    def is_reserved_for(self, pod: Object) -> bool:
        return any(consumer.uid == pod.uid for consumer in self.status.reserved_for)


class TemplateSpec(Model):
    metadata: ObjectMeta = ObjectMeta()
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object):
    spec: TemplateSpec = TemplateSpec()


class DeviceClassSpec(Guarded):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    suitable_nodes: NodeSelector | None = None
    extended_resource_name: str = ""


class DeviceClass(Object):
    spec: DeviceClassSpec = DeviceClassSpec()


class ResourceClass(Object):
    driver_name: str
    parameters_ref: ParametersRef | None = None
    suitable_nodes: NodeSelector | None = None
    structured_parameters: bool = False
