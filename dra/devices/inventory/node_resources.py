"""What a device takes of its node's own CPU, memory and the like. Amounts are in billionths."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dra.api import slices
from dra.api.quantity import Quantity
from dra.devices.inventory.capacity import PublishedCapacity, qualified

_ONE = Quantity.parse(1)


class NodeResourceUse(NamedTuple):
    """Of one resource, by one device."""

    name: str
    # What the device stands for; None if it only has overhead.
    mapped: int | None
    per_pod: int
    per_container: int
    # Published in the form of Kubernetes 1.36, which the pod's status must then have too.
    flat: bool


class NodeResourceRate(NamedTuple):
    """With a `capacity`, the use's `mapped` is for each unit that is consumed of that."""

    use: NodeResourceUse
    capacity: str


def read_rates(device: slices.Device, driver: str) -> tuple[NodeResourceRate, ...]:
    """Raises ValueError, worded to follow "the device's"."""
    rates = []
    for name, old in sorted(device.node_allocatable_resource_mappings.items()):
        use = NodeResourceUse(name, _nanos(old.allocation_multiplier or _ONE), 0, 0, flat=True)
        rates.append(_rate(use, old.capacity_key, device, driver))
    for name, resource in sorted(device.node_allocatable_resources.items()):
        mapping, overhead = resource.mapping, resource.overhead
        key, mapped = "", None
        if mapping:
            key = mapping.capacity_key
            multiplier = mapping.capacity_multiplier if key else mapping.device_multiplier
            mapped = _nanos(multiplier or _ONE)
        extra = _nanos(overhead.per_pod), _nanos(overhead.per_container)
        rates.append(_rate(NodeResourceUse(name, mapped, *extra, flat=False), key, device, driver))
    return tuple(rates)


def node_resource_uses(
    rates: Sequence[NodeResourceRate],
    capacities: Sequence[PublishedCapacity],
    share: Mapping[str, int],
    admin: bool,
) -> Iterator[NodeResourceUse]:
    """`share` is by capacity key, and empty for a whole device. Admin access is only overhead."""
    for use, key in rates:
        mapped = None if admin else use.mapped
        if mapped and key:
            whole = next(capacity.total for capacity in capacities if capacity.key == key)
            mapped = -(-mapped * share.get(key, whole) // _ONE.nanos)
        if mapped is not None or use.per_pod or use.per_container:
            yield use._replace(mapped=mapped)


def _rate(use: NodeResourceUse, key: str, device: slices.Device, driver: str) -> NodeResourceRate:
    if key and qualified(key, driver) not in (qualified(own, driver) for own in device.capacity):
        raise ValueError(f"capacityKey for {use.name} is {key}, which is not one of its capacities")
    return NodeResourceRate(use, key and qualified(key, driver))


def _nanos(quantity: Quantity | None) -> int:
    return max(quantity.nanos, 0) if quantity else 0
