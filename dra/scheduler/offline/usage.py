"""Cards summed up by model and by namespace."""

from collections import Counter
from dataclasses import dataclass

from dra.scheduler.offline.cards import DeviceState
from dra.scheduler.offline.occupancy import Occupancy, natural
from dra.scheduler.snapshot.snapshot import Snapshot


@dataclass
class ModelUsage:
    """Each card counts in `total` and in one other field."""

    driver: str
    model: str
    total: int = 0
    # Whole or in part.
    held: int = 0
    # Free: on a node whose cards are all free, on a partly used one, or on one that takes no pod.
    idle: int = 0
    scattered: int = 0
    stranded: int = 0
    unusable: int = 0
    unknown: int = 0


_FIELDS = {
    DeviceState.HELD: "held",
    DeviceState.SHARED: "held",
    DeviceState.OVERLAPPED: "held",
    DeviceState.UNUSABLE: "unusable",
    DeviceState.UNKNOWN: "unknown",
}


def usage_by_model(snapshot: Snapshot, found: Occupancy) -> list[ModelUsage]:
    closed = _closed_nodes(snapshot)
    counts: dict[tuple[str, str], Counter[str]] = {}
    for use in found.drivers:
        groups = [
            *(
                (g, "stranded" if g.name in closed else "idle" if g.idle else "scattered")
                for g in use.nodes
            ),
            *((g, "idle") for g in use.pools),
        ]
        for group, if_free in groups:
            for card in group.cards:
                own = counts.setdefault((use.driver, card.model), Counter())
                own[_FIELDS.get(card.state, if_free)] += 1
    return [
        ModelUsage(driver, model, own.total(), **own)
        for (driver, model), own in sorted(counts.items())
    ]


def usage_by_namespace(found: Occupancy) -> dict[str, dict[str, float]]:
    """How many cards of each model. A share or a partition counts as its part of a card."""
    held: dict[str, dict[str, float]] = {}
    for card in (card for use in found.drivers for card in use.cards if card.holders):
        for holder, amount in card.amounts().items():
            own = held.setdefault(holder.namespace, {})
            own[card.model] = own.get(card.model, 0) + amount
    return {namespace: held[namespace] for namespace in sorted(held, key=natural)}


def _closed_nodes(snapshot: Snapshot) -> set[str]:
    """Cordoned, or with less left of some resource than any pod with a claim requests."""
    users = [
        info.requests
        for uid, info in snapshot.pods.items()
        if info.pod.spec.resource_claims or snapshot.claims.reserved_for(uid)
    ]
    least = {
        name: min((requests.get(name, 0) for requests in users), default=0)
        for name in ("cpu", "memory", "pods")
    }
    return {
        name
        for name, node in snapshot.nodes.items()
        if node.node.spec.unschedulable
        or any(
            amount and node.allocatable.get(each, 0) - node.requested.get(each, 0) < amount
            for each, amount in least.items()
        )
    }
