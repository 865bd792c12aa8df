"""Many pods explained at once, and grouped by cause."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dra.api.kinds import Kind
from dra.api.pods import Pod, PodSpec
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.offline.cause_kinds import CauseKind
from dra.scheduler.offline.explanation import Explanation, explain_each
from dra.scheduler.offline.occupancy import natural
from dra.scheduler.offline.planner import Planner
from dra.scheduler.offline.workloads import owner_of
from dra.scheduler.snapshot.snapshot import Snapshot

_IRRELEVANT = {*PodSpec.harmless}


@dataclass
class WaitingPods:
    """Pods of one workload that ask for the same and fare alike. The first is explained."""

    pods: list[Pod]
    explanation: Explanation

    @property
    def workload(self) -> str:
        """As KIND/NAME. Empty for a pod by itself."""
        gang = self.explanation.outcome.gang
        return owner_of(self.pods[0]) or (gang and f"gang/{gang}")


def is_waiting(snapshot: Snapshot, pod: Pod) -> bool:
    """For a node, or on its node for a claim."""
    if pod.finished or pod.deleting:
        return False
    if not pod.spec.node_name:
        return True
    claims = claims_of(snapshot, pod) if pod.status.phase == "Pending" else ()
    return any(not claim.status.allocation for claim in claims)


def explain_waiting(
    planner: Planner,
    pods: Sequence[Pod],
    now: float,
    *,
    live: bool,
    hidden: Mapping[Kind[Any], str],
) -> list[WaitingPods]:
    """In a live cluster, only one of each set of alike pods is tried."""
    alike: dict[Hashable, list[Pod]] = {}
    for pod in sorted(pods, key=lambda pod: natural(pod.key)):
        alike.setdefault(_likeness(planner.snapshot, pod), []).append(pod)
    # In files, a plan may have room for only some of them.
    sets = [
        (key, own)
        for key, each in alike.items()
        for own in ([each] if live else [[pod] for pod in each])
    ]
    explanations = explain_each(planner, [own[0] for _, own in sets], now, live=live, hidden=hidden)
    found: dict[Hashable, WaitingPods] = {}
    for (key, own), explanation in zip(sets, explanations, strict=True):
        found.setdefault((key, explanation.kind), WaitingPods([], explanation)).pods += own
    return [each for each in found.values() if each.explanation.kind]


def by_cause(waiting: Iterable[WaitingPods]) -> dict[CauseKind, list[WaitingPods]]:
    """The cause of the most pods first, and those that would fit last."""
    groups: dict[CauseKind, list[WaitingPods]] = {}
    for each in waiting:
        if kind := each.explanation.kind:
            groups.setdefault(kind, []).append(each)

    def rank(kind: CauseKind) -> tuple[bool, int]:
        return kind is CauseKind.FITS, -sum(len(each.pods) for each in groups[kind])

    return {kind: groups[kind] for kind in sorted(groups, key=rank)}


def _likeness(snapshot: Snapshot, pod: Pod) -> Hashable:
    gang, owner = snapshot.gangs.of(pod), owner_of(pod)
    if not (gang or owner):
        return pod.uid
    # Each pod's token has a volume with a name of its own.
    volumes = tuple(volume.replace(name="") for volume in pod.spec.volumes)
    condition = pod.condition("PodScheduled")
    claims = [
        (claim.spec.model_dump_json(), claim.uid if claim.status.allocation else "")
        for claim in claims_of(snapshot, pod)
    ]
    # A claim that is missing is told by its name.
    entries = pod.spec.resource_claims if len(claims) < len(pod.spec.resource_claims) else ()
    return (
        pod.namespace,
        owner,
        id(gang),
        pod.spec.replace(volumes=volumes, resource_claims=entries).model_dump_json(
            exclude=_IRRELEVANT
        ),
        tuple(claims),
        condition and condition.message,
        pod.status.nominated_node_name,
    )
