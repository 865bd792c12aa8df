"""Keeping devices for nominated pods.

Nothing is stored: each cycle works out what the nominees would be given, and assumes that inside
its transaction. So a hold follows the cluster, and survives a restart in `nominatedNodeName`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse

from dra.api.claims import DeviceResult, ResourceClaim
from dra.api.pods import Pod
from dra.devices.inventory.slices import PoolKey
from dra.devices.placement.placer import DemandError, Placer
from dra.devices.solver.demand import Claims
from dra.scheduler.claims.memory import NomineeClaims, memory_of
from dra.scheduler.claims.needs import ClaimNeeds, claims_of, find_needs
from dra.scheduler.claims.negotiation import Answers
from dra.scheduler.claims.quota_allowances import guaranteed_first
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.nominees import nominees_ahead_of, precedence, takes_all_devices
from dra.scheduler.snapshot.snapshot import Snapshot

_Nominees = Sequence[tuple[PodInfo, ClaimNeeds]]
# A claim, and the nominee that it is for.
_Held = tuple[ResourceClaim, Pod]


@dataclass
class NomineeHolds:
    # The published claims, with the allocations that they would get.
    planned: list[_Held] = field(default_factory=list)
    # Negotiated devices have no names that we could hold, so the whole driver is kept.
    drivers: set[str] = field(default_factory=set)
    # The UIDs of the pod's own claims whose release a nominee waits for. If a victim's successor
    # could join one, it would never be released.
    to_release: set[str] = field(default_factory=set)
    # The allocated claims, which would look idle.
    kept: list[_Held] = field(default_factory=list)
    # By the key of a planned claim: the UIDs of the leaving claims that hold exactly its devices.
    # Leaving those in place holds the same, and saves every attempt two changes for each device.
    predecessors: dict[str, set[str]] = field(default_factory=dict)

    def assume(self, snapshot: Snapshot) -> None:
        others = (held for held in self.planned if held[0].key not in self.predecessors)
        _assume(snapshot, [*self.kept, *others])
        if self.predecessors:
            snapshot.claims.keep_allocated(set().union(*self.predecessors.values()))


def holds_against(
    snapshot: Snapshot, placer: Placer, pod: Pod, now: float, most_consumers: int
) -> NomineeHolds:
    """What nominees of the pod's priority or higher are waiting for."""
    holds = NomineeHolds()
    if not (others := set(filterfalse(takes_all_devices, nominees_ahead_of(snapshot, pod, now)))):
        return holds
    ahead = [info for uid, info in snapshot.nominees.items() if info in others or uid == pod.uid]
    # In the order in which they were planned, the pod included, so that each gets what its own
    # evictions were for.
    nominees = [
        (nominee, needs)
        for nominee in sorted(ahead, key=lambda info: -precedence(snapshot, info.pod))
        for needs in [find_needs(snapshot, nominee.pod, most_consumers, nominee.nominated_node)]
        if isinstance(needs, ClaimNeeds)
    ]
    own = {claim.key for claim in claims_of(snapshot, pod, snapshot.pods[pod.uid].nominated_node)}
    holds.kept = [(claim, nominee.pod) for nominee, needs in nominees for claim in needs.allocated]
    freed = snapshot.claims.unheld - {claim.uid for claim, _ in holds.kept}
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
    holds.planned = [held for key, held in planned.items() if key not in own]
    leaving = freed - joined
    # What a nominee's devices take of its node is counted from the claims that are assumed for it.
    # So is what its team is charged.
    counted = snapshot.devices.takes_node_resources or snapshot.quotas.objects
    for claim, _ in () if counted else holds.planned:
        if uids := _predecessors(snapshot, claim, leaving):
            holds.predecessors[claim.key] = uids
    return holds


def _predecessors(snapshot: Snapshot, claim: ResourceClaim, leaving: Collection[str]) -> set[str]:
    """Empty unless leaving claims hold all of its devices, whole, and nothing else."""
    ledger, results = snapshot.devices.ledger, _results(claim)
    uids = set()
    for result in results:
        holdings = ledger.holdings(PoolKey(result.driver, result.pool)).get(result.device, ())
        if len(holdings) != 1 or holdings[0].uid not in leaving:
            return set()
        if result.admin_access or result.share_id or holdings[0].result.share_id:
            return set()
        uids.add(holdings[0].uid)
    former = [ledger.claims[uid] for uid in uids]
    # An idle claim does not leave by itself: any pod may have it released.
    in_use = all(each.status.reserved_for for each in former)
    return uids if in_use and sum(len(_results(each)) for each in former) == len(results) else set()


def _results(claim: ResourceClaim) -> Sequence[DeviceResult]:
    return claim.status.allocation.devices.results if claim.status.allocation else ()


def _plan(
    snapshot: Snapshot, placer: Placer, nominees: _Nominees, freed: Collection[str], now: float
) -> dict[str, _Held]:
    """By key. Leaves out the claims of a nominee that no longer fits on its node."""
    planned: dict[str, _Held] = {}
    by_pool: dict[PoolKey, list[_Held]] = {}
    for nominee, needs in nominees:
        pending = [(c, route.classes) for c, route in needs.published if c.key not in planned]
        if not pending:
            continue
        node, memory = nominee.nominated_node, memory_of(snapshot, nominee.pod)
        pools = [pool.key for each in snapshot.devices.node_devices(node) for pool in each.pools]
        by_device = (snapshot.devices.ledger.holdings(pool).values() for pool in pools)
        holdings = [holding for each in by_device for own in each for holding in own]
        staying = [holding for holding in holdings if holding.uid not in freed]
        earlier = [held for pool in pools for held in by_pool.get(pool, ())]
        limited = _is_limited(snapshot, placer, nominee.pod, pending)
        situation = None if limited else placer.situation(node)
        reclaims, before = nominee.pod.uid in snapshot.quotas.reclaimers, [c for c, _ in earlier]
        given = pending, memory.effort, situation, staying, before, reclaims
        if situation is None or memory.plan is None or memory.plan.given != given:
            with snapshot.transaction():
                # Only a policy or a quota sees beyond the node's own pools.
                near = {holding.uid for holding in holdings if holding.uid in freed}
                for uid in near if situation else freed:
                    snapshot.claims.release(snapshot.claims.by_uid[uid])
                _assume(snapshot, earlier if situation else planned.values())
                claims = _allocated(snapshot, placer, nominee, pending, now, memory.effort)
            memory.plan = NomineeClaims(given, claims)
        for claim in memory.plan.claims:
            held = planned[claim.key] = claim, nominee.pod
            for pool in dict.fromkeys(PoolKey(each.driver, each.pool) for each in _results(claim)):
                by_pool.setdefault(pool, []).append(held)
    return planned


def _is_limited(snapshot: Snapshot, placer: Placer, pod: Pod, pending: Claims) -> bool:
    try:
        return bool(snapshot.quotas.of_pod(pod) and placer.allowances(placer.demand(pending, pod)))
    except DemandError:
        return False


def _assume(snapshot: Snapshot, held: Iterable[_Held]) -> None:
    for claim, nominee in held:
        snapshot.claims.assume(claim, nominee, claim.status.allocation)


def _allocated(
    snapshot: Snapshot, placer: Placer, nominee: PodInfo, pending: Claims, now: float, effort: int
) -> list[ResourceClaim]:
    try:
        demand = placer.demand(pending, nominee.pod)
        allocate = partial(placer.allocate, demand, nominee.nominated_node, now, effort)
        allocations = guaranteed_first(snapshot.quotas, nominee.pod, allocate)
    except DemandError:
        return []
    if not isinstance(allocations, list):
        return []
    return [
        claim.replace(status=claim.status.replace(allocation=allocation))
        for (claim, _), allocation in zip(pending, allocations, strict=True)
    ]
