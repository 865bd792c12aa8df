"""What drivers publish about their devices, in the shape of resource.k8s.io/v1."""

from typing import Annotated, ClassVar

from pydantic import Field

from dra.api.base import Guarded, Object
from dra.api.claims import DeviceSelector
from dra.api.quantity import Quantity
from dra.api.selectors import NodeSelector, Taint
from dra.api.sharing import shared


class Attribute(Guarded):
    """Exactly one field is set."""

    integer: int | None = Field(None, alias="int")
    boolean: bool | None = Field(None, alias="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None


class ValidRange(Guarded):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Guarded):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Guarded):
    value: Quantity
    request_policy: RequestPolicy | None = None


class Counter(Guarded):
    value: Quantity


class CounterSet(Guarded):
    name: str
    counters: dict[str, Annotated[Counter, shared(Counter)]] = {}


class CounterUse(Guarded):
    counter_set: str
    counters: dict[str, Annotated[Counter, shared(Counter)]] = {}
    compatibility_groups: tuple[str, ...] = ()


class NodeResourceMapping(Guarded):
    capacity_key: str = ""
    capacity_multiplier: Quantity | None = None
    device_multiplier: Quantity | None = None


class NodeResourceOverhead(Guarded):
    per_pod: Quantity | None = None
    per_container: Quantity | None = None


class NodeAllocatableResource(Guarded):
    """How much of a resource of its node a device stands for, and how much it needs besides."""

    mapping: NodeResourceMapping | None = None
    overhead: NodeResourceOverhead = NodeResourceOverhead()


class FlatNodeResourceMapping(Guarded):
    """What Kubernetes 1.36 has in place of a NodeAllocatableResource."""

    capacity_key: str = ""
    allocation_multiplier: Quantity | None = None


class Device(Guarded):
    name: str
    attributes: dict[str, Annotated[Attribute, shared(Attribute)]] = {}
    capacity: dict[str, Annotated[Capacity, shared(Capacity)]] = {}
    consumes_counters: tuple[CounterUse, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    node_allocatable_resources: dict[str, NodeAllocatableResource] = Field(default_factory=dict)
    node_allocatable_resource_mappings: dict[str, FlatNodeResourceMapping] = Field(
        default_factory=dict
    )


class Pool(Guarded):
    name: str
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(Guarded):
    harmless: ClassVar[frozenset[str]] = frozenset({"partitionTypeAttribute"})

    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    skip_node_operations: tuple[str, ...] = ()


class ResourceSlice(Object):
    spec: SliceSpec


class TaintSelector(Guarded):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Guarded):
    device_selector: TaintSelector | None = None
    taint: Taint


class DeviceTaintRule(Object):
    spec: TaintRuleSpec
