"""`dra status -o json`."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel

from dra.api.allocator_reports import DeviceFailure
from dra.devices.inventory.ledger import Holder
from dra.scheduler.offline.occupancy import DeviceEntry, DeviceState, DriverDevices, Occupancy


def as_json(found: Occupancy) -> dict[str, Any]:
    devices: dict[str, list[dict[str, Any]]] = {name: [] for name in found.nodes}
    for row in (row for use in found.drivers for row in use.nodes):
        devices.setdefault(row.name, []).extend(map(_device, row.entries))
    return {
        "drivers": [_driver(use) for use in found.drivers],
        "nodes": [
            {"name": name, "restriction": found.nodes.get(name, ""), "devices": own}
            for name, own in devices.items()
        ],
        "networkPools": [
            {
                "driver": use.driver,
                "pool": row.name,
                "reachingNodes": row.reach,
                "devices": [_device(entry) for entry in row.entries],
            }
            for use in found.drivers
            for row in use.pools
        ],
        "negotiated": [
            {
                "driver": use.driver,
                **_holder(use.holder),
                "devices": use.devices,
                "nodes": use.nodes,
                "failure": _failure(use.failure) if use.failure else None,
            }
            for use in found.negotiated
        ],
        "problems": found.problems,
    }


def _driver(use: DriverDevices) -> dict[str, Any]:
    counts = Counter(entry.state for entry in use.entries)
    fragmentation = {to_camel(name): value for name, value in asdict(use.fragmentation).items()}
    return {
        "driver": use.driver,
        "total": counts.total(),
        **{each.value: counts[each] for each in DeviceState},
        "fragmentation": None if counts[DeviceState.UNKNOWN] else fragmentation,
    }


def _device(entry: DeviceEntry) -> dict[str, Any]:
    device = entry.device
    return {
        "driver": device.driver,
        "pool": device.pool,
        "device": device.name,
        "state": entry.state.value,
        "numa": entry.numa or None,
        "obstacle": device.obstacle,
        "holders": [_holder(holder) for holder in device.holders],
    }


def _failure(failure: DeviceFailure) -> dict[str, Any]:
    return {"message": failure.message, "since": failure.since, "replacePod": failure.replace_pod}


def _holder(holder: Holder) -> dict[str, Any]:
    return {"namespace": holder.namespace, "claim": holder.name, "pods": holder.pods}
