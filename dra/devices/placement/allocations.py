"""Writes a solution as the allocations that the kubelet and the controller manager expect."""

import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dra.api.base import format_time
from dra.api.claims import (
    AllocatedDevices,
    AllocationResult,
    DeviceConfig,
    DeviceResult,
    Opaque,
    ResourceClaim,
)
from dra.api.quantity import Quantity
from dra.api.selectors import NodeSelector, NodeSelectorTerm
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.inventory.slices import PublishedDevice
from dra.devices.solver.demand import Demand, RequestOption, applies
from dra.devices.solver.node_problem import DeviceRef


class RequestPick(NamedTuple):
    """What one request gets."""

    option: RequestOption
    # Each device, with what is taken of each capacity if it is shared.
    devices: Sequence[tuple[PublishedDevice, tuple[int, ...]]]
    # From policies.
    configs: tuple[Opaque, ...] = ()
    score: float = 0

    @staticmethod
    def at(
        device_sets: Sequence[NodeDevices], option: RequestOption, refs: Sequence[DeviceRef]
    ) -> "RequestPick":
        return RequestPick(
            option, [(device_sets[part].devices[n], share) for part, n, share in refs]
        )


def allocations(
    demand: Demand, picks: Sequence[RequestPick], node: str, now: float
) -> list[AllocationResult]:
    found = []
    for number, claim in enumerate(demand.claims):
        own = [pick for pick in picks if pick.option.claim == number]
        devices = [device for pick in own for device, _ in pick.devices]
        waits = any(device.traits.binding_conditions for device in devices)
        results = tuple(result for pick in own for result in _results(demand, claim, pick))
        found.append(
            AllocationResult(
                devices=AllocatedDevices(results=results, config=_config(demand, claim, own)),
                node_selector=_node_selector(devices, node),
                allocation_timestamp=format_time(now) if waits else None,
            )
        )
    return found


def _results(demand: Demand, claim: ResourceClaim, pick: RequestPick) -> Iterator[DeviceResult]:
    for device, share in pick.devices:
        share_id = None
        if device.traits.shared:
            # Derived, so that the same input gives the same allocation.
            unique = f"{claim.uid} {claim.key} {pick.option.name} {device}"
            share_id = str(uuid.uuid5(uuid.NAMESPACE_OID, unique))
        yield DeviceResult(
            request=pick.option.name,
            driver=device.pool.driver,
            pool=device.pool.name,
            device=device.name,
            admin_access=pick.option.admin,
            tolerations=demand.sources[pick.option.number][0].tolerations,
            binding_conditions=device.traits.binding_conditions,
            binding_failure_conditions=device.binding_failure_conditions,
            share_id=share_id,
            consumed_capacity={
                capacity.name: Quantity(amount)
                for capacity, amount in zip(device.traits.capacity, share, strict=False)
            },
            skip_node_operations=device.traits.skip_node_operations,
        )


def _config(
    demand: Demand, claim: ResourceClaim, picks: Sequence[RequestPick]
) -> tuple[DeviceConfig, ...]:
    """Weakest first: the classes', the claim's, the policies'."""
    classes = {}
    users: dict[str, list[str]] = {}
    for pick in picks:
        device_class = demand.sources[pick.option.number][1]
        classes[device_class.name] = device_class
        users.setdefault(device_class.name, []).append(pick.option.name)
    configs = [
        config.replace(source="FromClass", requests=tuple(users[name]))
        for name, device_class in classes.items()
        for config in device_class.spec.config
    ]
    configs += (
        config.replace(source="FromClaim")
        for config in claim.spec.devices.config
        if not config.requests or any(applies(config, pick.option.name) for pick in picks)
    )
    configs += (
        DeviceConfig(source="FromClaim", requests=(pick.option.name,), opaque=config)
        for pick in picks
        for config in pick.configs
    )
    return tuple(configs)


def _node_selector(devices: Sequence[PublishedDevice], node: str) -> NodeSelector | None:
    """Where all the devices can be used."""
    if any(device.reach.node or device.binds_to_node for device in devices):
        return NodeSelector.only(node)
    selectors = [device.reach.selector for device in devices if device.reach.selector]
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    if not terms:
        return None
    everywhere = NodeSelectorTerm(
        match_expressions=tuple(dict.fromkeys(r for t in terms for r in t.match_expressions)),
        match_fields=tuple(dict.fromkeys(r for t in terms for r in t.match_fields)),
    )
    return NodeSelector(node_selector_terms=(everywhere,))
