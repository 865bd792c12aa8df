"""Keeping devices for nominated pods.

Nothing is stored: each cycle checks what the nominees would be given, so a hold follows the
cluster, and survives a restart in the pods' `nominatedNodeName`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.devices.placement.placer import DemandError, Placer
from dra.devices.solver.demand import Claims
from dra.scheduler.claims.memory import NomineeClaims, memory_of
from dra.scheduler.claims.needs import ClaimNeeds, find_needs
from dra.scheduler.claims.negotiation import Answers
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

_Nominees = Sequence[tuple[PodInfo, ClaimNeeds]]


@dataclass
class NomineeHolds:
    # The nominees' published claims, with the allocations that they would get.
    claims: list[ResourceClaim] = field(default_factory=list)
    # Negotiated devices have no names that we could hold, so the whole driver is kept.
    drivers: set[str] = field(default_factory=set)
    # The UIDs of the pod's own claims whose release a nominee waits for. If a victim's successor
    # could join one, it would never be released.
    to_release: set[str] = field(default_factory=set)
    # The UIDs of the nominees' allocated claims, which look idle until they are reserved.
    kept: set[str] = field(default_factory=set)


def holds_against(
    snapshot: Snapshot, placer: Placer, pod: Pod, now: float, most_consumers: int
) -> NomineeHolds:
    """What nominees of the pod's priority or higher are waiting for."""
    holds = NomineeHolds()
    ahead = [n for n in snapshot.nominees.values() if n.pod.spec.priority >= pod.spec.priority]
    if all(nominee.pod.uid == pod.uid for nominee in ahead):
        return holds
    # In the order in which they were planned, the pod included, so that each gets what its own
    # evictions were for.
    nominees = [
        (nominee, needs)
        for nominee in sorted(ahead, key=lambda info: -info.pod.spec.priority)
        if isinstance(needs := find_needs(snapshot, nominee.pod, most_consumers), ClaimNeeds)
    ]
    own = set(pod.claim_keys())
    holds.kept = {claim.uid for _, needs in nominees for claim in needs.allocated}
    freed = snapshot.claims.unheld - holds.kept
    joined = freed & {claim.uid for claim in map(snapshot.claims.current.get, own) if claim}
    for nominee, needs in nominees:
        if nominee.pod.uid == pod.uid:
            break
        holds.drivers |= needs.drivers
        if joined and needs.negotiated:
            memory = memory_of(snapshot, nominee.pod)
            answers = Answers(snapshot, nominee.pod, needs.negotiated, memory)
            holds.to_release |= joined.intersection(answers.in_the_way(nominee.nominated_node))

    planned = _plan(snapshot, placer, nominees, freed, now)
    if joined:
        beside = _plan(snapshot, placer, nominees, freed - joined, now)
        if planned.keys() - own <= beside.keys():
            planned = beside
        else:
            holds.to_release |= joined
    holds.claims = [claim for key, claim in planned.items() if key not in own]
    return holds


def _plan(
    snapshot: Snapshot, placer: Placer, nominees: _Nominees, freed: Collection[str], now: float
) -> dict[str, ResourceClaim]:
    """By key. Leaves out the claims of a nominee that no longer fits on its node."""
    planned: dict[str, ResourceClaim] = {}
    by_pool: dict[str, list[ResourceClaim]] = {}
    for nominee, needs in nominees:
        pending = [(c, route.classes) for c, route in needs.published if c.key not in planned]
        if not pending:
            continue
        node, memory = nominee.nominated_node, memory_of(snapshot, nominee.pod)
        given = pending, node, memory.effort, placer.situation(node, freed, by_pool)
        if memory.plan is None or memory.plan.given != given:
            with placer.what_if(freed, list(planned.values()), snapshot.index.bit(node)):
                claims = _allocated(placer, nominee, pending, now, memory.effort)
            memory.plan = NomineeClaims(given, claims)
        for claim in memory.plan.claims:
            planned[claim.key] = claim
            allocation = claim.status.allocation
            for pool in {r.pool for r in allocation.devices.results} if allocation else ():
                by_pool.setdefault(pool, []).append(claim)
    return planned


def _allocated(
    placer: Placer, nominee: PodInfo, pending: Claims, now: float, effort: int
) -> list[ResourceClaim]:
    try:
        demand = placer.demand(pending, nominee.pod)
        allocations = placer.allocate(demand, nominee.nominated_node, now, effort)
    except DemandError:
        return []
    if not isinstance(allocations, list):
        return []
    return [
        claim.replace(status=claim.status.replace(allocation=allocation))
        for (claim, _), allocation in zip(pending, allocations, strict=True)
    ]
