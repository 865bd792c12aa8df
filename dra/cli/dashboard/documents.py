"""What the page is sent. It is all worked out by the code of `status` and `explain`."""

import time
from dataclasses import asdict
from functools import cached_property
from typing import Any

from dra.api import kinds
from dra.api.allocator_causes import allocator_causes
from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.cli import explain_view, quota_view, status_json, waiting_view
from dra.cli.dashboard.kept_snapshot import KeptSnapshot
from dra.cli.inquiry import Inquiry, SchedulerOptions
from dra.cli.reading import CommandInput
from dra.scheduler.offline.cards import Card, DeviceEntry
from dra.scheduler.offline.occupancy import DeviceGroup, Occupancy, natural, occupancy
from dra.scheduler.offline.usage import usage_by_model, usage_by_namespace
from dra.scheduler.snapshot.snapshot import Snapshot

Json = dict[str, Any]


class Documents:
    """For one state of the cluster. A document about something that does not exist is None."""

    def __init__(
        self,
        reading: CommandInput,
        options: SchedulerOptions,
        jaeger: str | None,
        kept: KeptSnapshot,
    ) -> None:
        self.reading = reading
        self._options = options
        self._jaeger = jaeger
        self._kept = kept

    @cached_property
    def pods(self) -> dict[str, Pod]:
        return {obj.key: obj for obj in self.reading.objects if isinstance(obj, Pod)}

    def devices(self) -> Json:
        """The map. It has only what is drawn or searched, since there may be 40,000 cards."""
        found = self._occupancy
        labels = {key for info in self._snapshot.nodes.values() for key in info.node.labels}
        return {
            "drivers": [
                {
                    "driver": use.driver,
                    "nodes": [*map(_row, use.nodes)],
                    "pools": [*map(_row, use.pools)],
                }
                for use in found.drivers
            ],
            "restrictions": {name: why for name, why in found.nodes.items() if why},
            "negotiated": [*map(status_json.negotiated_json, found.negotiated)],
            "problems": found.problems,
            "labels": sorted(labels),
            "teams": self._teams,
        }

    def label(self, key: str) -> dict[str, str]:
        """Its value by node."""
        labels = ((name, info.node.labels) for name, info in self._snapshot.nodes.items())
        return {name: own[key] for name, own in labels if key in own}

    def node(self, name: str) -> Json | None:
        rows = [row for use in self._occupancy.drivers for row in use.nodes if row.name == name]
        if not ((info := self._snapshot.nodes.get(name)) or rows):
            return None
        return self._in_detail([card for row in rows for card in row.cards]) | {
            "restriction": self._occupancy.nodes.get(name, ""),
            "labels": info.node.labels if info else {},
        }

    def pool(self, name: str) -> Json | None:
        rows = [row for use in self._occupancy.drivers for row in use.pools if row.name == name]
        return self._in_detail([card for row in rows for card in row.cards]) if rows else None

    def teams(self) -> Json:
        all_seen = not {kinds.CLAIM, kinds.SLICE, kinds.DEVICE_CLASS} & self.reading.hidden.keys()
        return {
            "quotas": quota_view.as_json(self._snapshot.quotas, all_seen=all_seen),
            "models": [*map(asdict, usage_by_model(self._snapshot, self._occupancy))],
            "namespaces": usage_by_namespace(self._occupancy),
            "teams": self._teams,
        }

    def claim(self, key: str) -> Json | None:
        if not (claim := self._snapshot.claims.current.get(key)):
            return None
        allocation = claim.status.allocation
        results = allocation.devices.results if allocation else ()
        reserved = {each.name for each in claim.status.reserved_for if each.is_pod}
        users = {each.partition("/")[2] for each in self._snapshot.claim_users.get(key, ())}
        now = time.time() if self.reading.live else None
        held = [
            card
            for use in self._occupancy.drivers
            for card in use.cards
            if any(holder.uid == claim.uid for holder in card.holders)
        ]
        return self._in_detail(held) | {
            "state": _state_of(claim),
            "holders": sorted(reserved, key=natural),
            "wanted": sorted(users - reserved, key=natural),
            "requests": [
                {
                    "name": name,
                    "class": each.device_class_name,
                    "count": "all" if each.allocation_mode == "All" else each.count,
                    "selectors": [s.cel.expression for s in each.selectors if s.cel],
                }
                for request in claim.spec.devices.requests
                for name, each in request.alternatives()
            ],
            "results": [
                {"driver": each.driver, "pool": each.pool, "device": allocation.device_name(each)}
                for each in results
                if allocation
            ],
            "reports": [*map(asdict, allocator_causes(claim, now))],
            # One that was never in a cluster has none.
            "trace": claim.metadata.creation_timestamp
            and explain_view.trace_of(claim, self._jaeger),
        }

    def waiting(self) -> Json:
        if all(pod.status.phase != "Pending" for pod in self.pods.values()):
            return {"groups": []}
        inquiry = Inquiry(self.reading, self._options)
        groups = waiting_view.as_json(inquiry.waiting(inquiry.pods))
        for entry in (entry for group in groups for entry in group["entries"]):
            del entry["blockers"]  # They name every node, and the list does not show them.
        return {"groups": groups}

    def pod(self, pod: Pod, reading: CommandInput) -> Json:
        inquiry = Inquiry(reading, self._options)
        answer = inquiry.about(pod, self._jaeger)
        found = answer.explanation
        return inquiry.as_json(answer) | {
            "headline": explain_view.headline(found),
            "nodesInCluster": found.nodes_in_cluster,
            "ownClaims": pod.claim_keys(),
            "differs": found.differs,
        }

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self._kept.of(self.reading.objects)

    @cached_property
    def _occupancy(self) -> Occupancy:
        return occupancy(self._snapshot, all_claims_seen=kinds.CLAIM not in self.reading.hidden)

    @cached_property
    def _teams(self) -> dict[str, str]:
        """By namespace: its quota's name, or else its own."""
        teams = {
            claim.namespace: claim.namespace
            for claim in self._snapshot.devices.ledger.claims.values()
        }
        for name, quota in sorted(self._snapshot.quotas.objects.items(), reverse=True):
            teams |= dict.fromkeys(quota.spec.namespaces, name)
        return teams

    def _in_detail(self, cards: list[Card]) -> Json:
        return {
            "teams": self._teams,
            "cards": [
                _mark(card)
                | {
                    "node": card.main.device.node,
                    "pool": card.main.device.pool,
                    "devices": [_device(card, entry) for entry in card.entries],
                }
                for card in cards
            ],
        }


def _row(group: DeviceGroup) -> Json:
    return {"name": group.name, "cards": [*map(_mark, group.cards)]}


def _mark(card: Card) -> Json:
    mark: Json = {"name": card.name, "state": card.state, "model": card.model}
    if card.holders:
        mark["holders"] = [*map(status_json.holder_json, card.holders)]
    if card.faults:
        mark["faults"] = card.faults
    return mark


def _device(card: Card, entry: DeviceEntry) -> Json:
    device = entry.device
    left = device.capacity_left() if device.shareable else {}
    return status_json.device_json(card, entry) | {
        "capacity": [
            {
                "name": name.removeprefix(f"{device.driver}/"),
                "total": str(total),
                "left": str(left[name]) if left else None,
                "used": 1 - left[name].nanos / total.nanos if left and total.nanos > 0 else 0,
            }
            for name, total in device.capacity.items()
        ]
    }


def _state_of(claim: ResourceClaim) -> str:
    if claim.deleting:
        return "being deleted"
    if not claim.status.allocation:
        return "pending"
    if claim.status.deallocation_requested:
        return "being deallocated"
    return "in use" if claim.status.reserved_for else "allocated, and not in use"
