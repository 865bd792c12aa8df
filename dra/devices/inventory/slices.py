"""What the inventory keeps of a ResourceSlice: a small fraction of the size of its model."""

import sys
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar, cast

from dra.api import slices
from dra.api.selectors import NodeSelector, Taint
from dra.devices.cel.selector import AttributeValue, DeviceFacts
from dra.devices.cel.semver import Semver
from dra.devices.inventory.capacity import PublishedCapacity, qualified
from dra.devices.inventory.node_index import NodeIndex
from dra.devices.inventory.node_resources import NodeResourceRate, read_rates

H = TypeVar("H", bound=Hashable)

# Stand-ins for whichever attribute tells a device's place. No real attribute has such a name.
NUMA, PCIE_ROOT = "<numa>", "<pcie>"
PLACES = (NUMA, PCIE_ROOT)
_STANDARD = {NUMA: "resource.kubernetes.io/numaNode", PCIE_ROOT: "resource.kubernetes.io/pcieRoot"}
# What a node must declare for devices with `skipNodeOperations`.
OPTIONAL_NODE_OPERATIONS = "DRAOptionalNodeOperations"
# Devices without `compatibilityGroups` go together as if they were in a group with no name.
UNGROUPED = frozenset({""})
_NUMA_NAMES = frozenset({"numa", "numanode", "numanodeid"})
_MODEL_NAMES = frozenset({"model", "productname", "product", "family", "type", "profile"})


class PoolKey(NamedTuple):
    driver: str
    name: str

    def __str__(self) -> str:
        return f"{self.driver}/{self.name}"


class CounterKey(NamedTuple):
    counter_set: str
    name: str


class Reach(NamedTuple):
    """The nodes from which a device can be used. With nothing set, there are none."""

    node: str = ""
    selector: NodeSelector | None = None
    all_nodes: bool = False

    def mask(self, nodes: NodeIndex) -> int:
        if self.node:
            return nodes.bit(self.node)
        return nodes.select(self.selector) if self.selector or self.all_nodes else 0


class Traits(NamedTuple):
    """All that bears on a choice of devices, apart from attributes, counters and reach."""

    shared: bool
    capacity: tuple[PublishedCapacity, ...]
    taints: tuple[Taint, ...]
    binding_conditions: tuple[str, ...]
    # Devices of one model have the same driver, capacity and descriptive attributes.
    model: Hashable
    node_resources: tuple[NodeResourceRate, ...]
    skip_node_operations: tuple[str, ...]
    # Why the device cannot be used. Names neither the device nor its node.
    problem: str


@dataclass(frozen=True, slots=True, eq=False)
class PublishedDevice:
    pool: PoolKey
    name: str
    facts: DeviceFacts
    traits: Traits
    reach: Reach
    counters: tuple[tuple[CounterKey, int], ...]
    # Each of its counter sets, with its compatibility groups there.
    groups: tuple[tuple[str, frozenset[str]], ...]
    binds_to_node: bool
    binding_failure_conditions: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.pool}/{self.name}"

    def values(self, attribute: str) -> tuple[Hashable, ...]:
        attributes = self.facts.attributes
        value = attributes.get(_STANDARD.get(attribute) or qualified(attribute, self.pool.driver))
        if value is None and attribute == NUMA:
            value = next((v for name, v in attributes.items() if is_numa(name)), None)
        return () if value is None else comparable(value)


@dataclass(frozen=True, slots=True)
class PublishedSlice:
    name: str
    pool: PoolKey
    generation: int
    slice_count: int
    reach: Reach
    devices: tuple[PublishedDevice, ...]
    counter_sets: tuple[tuple[str, Mapping[str, int]], ...]
    # Applies to its devices, and to whichever devices draw on its counters.
    problem: str


def read_slice(resource_slice: slices.ResourceSlice) -> PublishedSlice:
    spec = resource_slice.spec
    pool = PoolKey(sys.intern(spec.driver), spec.pool.name)
    reach = Reach(spec.node_name, spec.node_selector, spec.all_nodes)
    problem = unimplemented("the slice", spec.replace(devices=()).unknown_fields("spec."))
    return PublishedSlice(
        resource_slice.name,
        pool,
        spec.pool.generation,
        spec.pool.resource_slice_count,
        reach,
        tuple(_read_device(device, spec, pool, reach, problem) for device in spec.devices),
        tuple(
            (counters.name, {name: c.value.nanos for name, c in counters.counters.items()})
            for counters in spec.shared_counters
        ),
        problem,
    )


def comparable(value: AttributeValue) -> tuple[Hashable, ...]:
    """As constraints see it: a set, in which values of different types differ."""
    items = value if isinstance(value, tuple) else (value,)
    return tuple({(type(item).__name__, str(item)): None for item in items})


def unimplemented(owner: str, fields: Iterator[str]) -> str:
    field = next(fields, "")
    return field and f"{owner} sets {field}, which dra does not implement"


@lru_cache(maxsize=1024)
def is_numa(attribute: str) -> bool:
    return _short(attribute) in _NUMA_NAMES


def is_place(attribute: str) -> bool:
    return attribute == _STANDARD[PCIE_ROOT] or is_numa(attribute)


def _read_device(
    device: slices.Device, spec: slices.SliceSpec, pool: PoolKey, reach: Reach, problem: str
) -> PublishedDevice:
    driver = pool.driver
    if spec.per_device_node_selection:
        reach = Reach(device.node_name, device.node_selector, device.all_nodes)
    if not problem and _may_have_unknown_fields(device):
        problem = unimplemented("the device", device.unknown_fields())
    if reach.selector and len(reach.selector.node_selector_terms) > 1:
        problem = problem or "the device's nodeSelector has more than one term"
    if not any(reach):
        problem = problem or "the device has no nodeName, nodeSelector or allNodes"
    attributes: dict[str, AttributeValue] = {}
    for name, attribute in device.attributes.items():
        try:
            if (value := _value(attribute)) is not None:
                attributes[qualified(name, driver)] = value
        except ValueError:
            problem = problem or f"the device's attribute {name} is not a semantic version"
    capacity = tuple(
        PublishedCapacity.read(name, driver, c) for name, c in sorted(device.capacity.items())
    )
    described = tuple(sorted(item for item in attributes.items() if _tells_model(item[0])))
    shared = device.allow_multiple_allocations
    model = (driver, tuple((c.key, c.total) for c in capacity), described)
    counters: dict[CounterKey, int] = {}
    groups: dict[str, frozenset[str]] = {}
    for use in device.consumes_counters:
        groups[use.counter_set] = frozenset(use.compatibility_groups) or UNGROUPED
        for name, counter in use.counters.items():
            key = CounterKey(use.counter_set, name)
            counters[key] = counters.get(key, 0) + max(counter.value.nanos, 0)
    amounts = {qualified(name, driver): c.value for name, c in device.capacity.items()}
    rates: tuple[NodeResourceRate, ...] = ()
    try:
        rates = read_rates(device, driver)
    except ValueError as error:
        problem = problem or f"the device's {error}"
    conditions, skipped = device.binding_conditions, spec.skip_node_operations
    return PublishedDevice(
        pool,
        sys.intern(device.name),
        DeviceFacts(driver, attributes, amounts, shared),
        _one_copy(
            Traits(shared, capacity, device.taints, conditions, model, rates, skipped, problem)
        ),
        reach,
        _one_copy(tuple(counters.items())),
        _one_copy(tuple(groups.items())),
        device.binds_to_node,
        device.binding_failure_conditions,
    )


def _may_have_unknown_fields(device: slices.Device) -> bool:
    """Spares most devices the walk over every field, which would dominate start-up."""
    return bool(
        device.model_extra
        or device.taints
        or device.node_selector
        or device.node_allocatable_resources
        or device.node_allocatable_resource_mappings
        or any(attribute.model_extra for attribute in device.attributes.values())
        or any(c.model_extra or c.request_policy for c in device.capacity.values())
        or any(
            use.model_extra or any(counter.model_extra for counter in use.counters.values())
            for use in device.consumes_counters
        )
    )


def _value(attribute: slices.Attribute) -> AttributeValue | None:
    if attribute.string is not None:
        return sys.intern(attribute.string)
    if attribute.integer is not None:
        return attribute.integer
    if attribute.boolean is not None:
        return attribute.boolean
    if attribute.version is not None:
        return _version(attribute.version)
    if attribute.versions:
        return tuple(map(_version, attribute.versions))
    return attribute.ints or attribute.bools or attribute.strings or None


_version = lru_cache(maxsize=1024)(Semver.parse)


def _short(attribute: str) -> str:
    return attribute.rpartition("/")[2].lower()


@lru_cache(maxsize=1024)
def _tells_model(attribute: str) -> bool:
    return _short(attribute) in _MODEL_NAMES


def _one_copy(value: H) -> H:
    return cast("H", _first_equal(value))


@lru_cache(maxsize=4096)
def _first_equal(value: Hashable) -> Hashable:
    return value
