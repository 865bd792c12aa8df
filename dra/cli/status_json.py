"""`dra status -o json`."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel

from dra.api.allocator_reports import DeviceFailure
from dra.devices.inventory.ledger import Holder
from dra.scheduler.offline.cards import Card, DeviceEntry, DeviceState
from dra.scheduler.offline.occupancy import DeviceGroup, DriverDevices, NegotiatedDevices, Occupancy


def as_json(found: Occupancy) -> dict[str, Any]:
    devices: dict[str, list[dict[str, Any]]] = {name: [] for name in found.nodes}
    for row in (row for use in found.drivers for row in use.nodes):
        devices.setdefault(row.name, []).extend(_devices(row))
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
                "devices": _devices(row),
            }
            for use in found.drivers
            for row in use.pools
        ],
        "negotiated": [*map(negotiated_json, found.negotiated)],
        "problems": found.problems,
    }


def _driver(use: DriverDevices) -> dict[str, Any]:
    counts = Counter(entry.state for entry in use.entries)
    cards = Counter(card.state for card in use.cards)
    fragmentation = {to_camel(name): value for name, value in asdict(use.fragmentation).items()}
    return {
        "driver": use.driver,
        "total": counts.total(),
        **{each.value: counts[each] for each in DeviceState},
        "cards": {"total": cards.total(), **{each.value: cards[each] for each in DeviceState}},
        "fragmentation": None if counts[DeviceState.UNKNOWN] else fragmentation,
    }


def _devices(row: DeviceGroup) -> list[dict[str, Any]]:
    cards = {id(entry): card for card in row.cards for entry in card.entries}
    return [device_json(cards[id(entry)], entry) for entry in row.entries]


def device_json(card: Card, entry: DeviceEntry) -> dict[str, Any]:
    device = entry.device
    return {
        "driver": device.driver,
        "pool": device.pool,
        "device": device.name,
        "card": card.name,
        "state": entry.state.value,
        "numa": entry.numa or None,
        "obstacle": device.obstacle,
        "taints": [{"key": t.key, "value": t.value, "effect": t.effect} for t in device.taints],
        "health": entry.health and entry.health.health,
        "holders": [holder_json(holder) for holder in device.holders],
    }


def negotiated_json(use: NegotiatedDevices) -> dict[str, Any]:
    return {
        "driver": use.driver,
        **holder_json(use.holder),
        "devices": use.devices,
        "nodes": use.nodes,
        "failure": _failure(use.failure) if use.failure else None,
    }


def _failure(failure: DeviceFailure) -> dict[str, Any]:
    return {"message": failure.message, "since": failure.since, "replacePod": failure.replace_pod}


def holder_json(holder: Holder) -> dict[str, Any]:
    return {"namespace": holder.namespace, "claim": holder.name, "pods": holder.pods}
