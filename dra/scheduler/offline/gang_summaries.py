"""Where each gang stands, as the commands show it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dra.scheduler.offline.occupancy import natural
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.snapshot import Snapshot


@dataclass(frozen=True)
class GangSummary:
    namespace: str
    name: str
    size: int
    placed: int
    waiting: int
    finished: int
    nodes: list[str]
    # For each node label of its topology, the values that its nodes have.
    domains: dict[str, list[str]]
    # Why members wait, if that is known.
    reason: str


def gang_summaries(
    snapshot: Snapshot,
    gangs: Iterable[Gang] | None = None,
    reasons: Mapping[str, str] | None = None,
) -> list[GangSummary]:
    """By default of all that have not ended. `reasons`, by pod UID, go before the scheduler's."""
    found = (
        _summary(snapshot, gang, reasons or {})
        for gang in (snapshot.gangs if gangs is None else gangs)
        if (gang.placed or gang.waiting) and name_of(gang)
    )
    return sorted(found, key=lambda each: (each.namespace, natural(each.name)))


def name_of(gang: Gang | None) -> str:
    """Empty for a PodGroup that asks for no gang."""
    return gang.name if gang and (gang.spec.minimum or gang.spec.problem) else ""


def _summary(snapshot: Snapshot, gang: Gang, reasons: Mapping[str, str]) -> GangSummary:
    spec = gang.spec
    nodes = sorted({info.pod.spec.node_name for info in gang.placed.values()}, key=natural)
    labels = [snapshot.nodes[name].node.labels for name in nodes if name in snapshot.nodes]
    domains = {
        level: sorted(values, key=natural)
        for level in (spec.within, *spec.prefer)
        if (values := {each[level] for each in labels if level in each})
    }
    conditions = (info.pod.condition("PodScheduled") for info in gang.waiting.values())
    said = (
        *(reasons.get(uid) for uid in gang.waiting),
        *(each.message for each in conditions if each and each.status == "False"),
    )
    return GangSummary(
        gang.namespace,
        gang.name,
        spec.minimum,
        len(gang.placed),
        len(gang.waiting),
        gang.finished(),
        nodes,
        domains,
        next(filter(None, said), spec.problem),
    )
