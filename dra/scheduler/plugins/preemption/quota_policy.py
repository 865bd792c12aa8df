"""Who may be evicted once there are quotas.

A pod that stays within its team's guarantee may evict borrowers. No eviction takes another team
below a guarantee, unless it is for a system-critical pod. So a reclaim raises how much of its
guarantee one team has and lowers that of none, and no two teams can evict each other in turns.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.api.quotas import CRITICAL_PRIORITY, admitted_by_kueue, is_critical
from dra.devices.quotas.accounts import Account
from dra.devices.quotas.charges import ROUNDING
from dra.scheduler.claims.quota_order import accounts_for
from dra.scheduler.framework import Action, ClusterEvent
from dra.scheduler.framework.eviction import EvictByPriority, SearchPass, Victim
from dra.scheduler.snapshot.changes import WRITTEN
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.quotas import ClaimCharge
from dra.scheduler.snapshot.snapshot import Snapshot


class _HeldClaim(NamedTuple):
    key: str
    charge: ClaimCharge
    # The UIDs of the pods that must all go for it to be released.
    users: frozenset[str]


@dataclass
class _Pass:
    """One search for victims. It keeps how things stood at its start, as trials move pods."""

    # How much each of the other teams' guarantees lets go.
    spare: dict[Account, int]
    # The keys of the claims whose pods may go whatever their priority. None: it is no reclaim.
    borrowed: Collection[str] | None = None
    # Whether pods with other devices may go for their low priority, too.
    spares_other_devices: bool = False
    by_pod: dict[str, list[_HeldClaim]] = field(default_factory=dict)
    by_claim: dict[str, _HeldClaim] = field(default_factory=dict)


class EvictWithinQuotas(EvictByPriority):
    """Without quotas, it is Kubernetes' rule."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._quotas = snapshot.quotas
        self._pass: _Pass | None = None
        self._watching = False

    def passes(self, preemptors: Sequence[Pod]) -> Iterator[SearchPass]:
        """The largest borrower, then ever more of them, and last by priority alone."""
        if not self._quotas.objects or all(map(is_critical, preemptors)):
            yield from super().passes(preemptors)
            return
        own = self._quotas.of_pod(preemptors[0])
        spare = self._spare()
        protected = {a: n for a, n in spare.items() if a.guaranteed and a not in own}
        if outer := self._pass:  # For one member of a gang, with the others' victims gone.
            yield self._searching(replace(outer, spare=protected), self._quotas.reclaiming)
            return
        wanted = {account for pod in preemptors for account in self._reclaimable(pod)}
        borrowers = self._borrowers(wanted, own, spare, protected) if wanted else []
        namespace, count = preemptors[0].namespace, 1
        while borrowers and count < 2 * len(borrowers):
            claims = set().union(*borrowers[:count])
            yield self._searching(_Pass(protected, claims, True), namespace)
            count *= 2
        if borrowers:
            yield self._searching(_Pass(protected, set().union(*borrowers)), namespace)
        yield self._searching(_Pass(protected), "")

    def may_evict(self, preemptor: Pod, victim: Victim) -> bool:
        by_priority = super().may_evict(preemptor, victim)
        if (search := self._pass) is None:  # A hint asks, for which a needless yes is harmless.
            return by_priority or bool(self._reclaimable(preemptor))
        if search.borrowed is None:
            return by_priority and self._keeps_guarantees(search, victim)
        held = [claim for pod in victim for claim in self._held_by(search, pod)]
        if any(claim.key in search.borrowed for claim in held):
            allowed = by_priority or not any(map(_is_beyond_reclaim, victim))
        else:
            has_devices = held or any(map(admitted_by_kueue, victim))
            allowed = by_priority and not (has_devices and search.spares_other_devices)
        return allowed and self._keeps_guarantees(search, victim)

    def cost(self, victims: Collection[Victim]) -> tuple[int, ...] | None:
        pods = [pod for victim in victims for pod in victim]
        if self._pass and not self._keeps_guarantees(self._pass, pods):
            return None
        return super().cost(victims)

    def rank_limit(self, preemptor: Pod) -> float:
        search = self._pass
        reclaims = search.borrowed is not None if search else self._reclaimable(preemptor)
        return (
            max(CRITICAL_PRIORITY, preemptor.spec.priority) if reclaims else preemptor.spec.priority
        )

    def signature(self, preemptor: Pod) -> Hashable:
        return self._quotas.signature(preemptor)

    def events(self) -> Iterable[ClusterEvent]:
        """A team that borrows more has more pods that may go. And a protected pod may leave."""
        return [
            ClusterEvent(kinds.CLAIM, WRITTEN, self._could_evict_holder, self._all_if_borrowed),
            ClusterEvent(
                kinds.POD, Action.UPDATE | Action.DELETE, self._was_protected, self._all_if_leaving
            ),
        ]

    def _all_if_borrowed(
        self, old: ResourceClaim | None, new: ResourceClaim
    ) -> Collection[str] | None:
        if not self._quotas.objects or not new.status.reserved_for:
            return ()
        if old and old.status.allocation and old.status.reserved_for == new.status.reserved_for:
            return ()
        charged = self._quotas.charge_of(new.key).amounts
        return None if any(each.borrowed for each in charged) else ()

    def _could_evict_holder(self, pod: Pod, old: object, new: ResourceClaim) -> bool:
        charged, own = self._quotas.charge_of(new.key).amounts, self._quotas.of_pod(pod)
        others = [account for account in charged if account not in own]
        return any(each.guaranteed for each in others) or bool(others and self._reclaimable(pod))

    def _all_if_leaving(self, old: Pod, new: Pod | None) -> Collection[str] | None:
        leaves = new is None or (new.deleting and not old.deleting)
        return None if leaves and self._quotas.objects else ()

    def _was_protected(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        """Perhaps. Outside a pass, `may_evict` cannot tell."""
        guaranteed = any(each.guaranteed for each in self._quotas.of_pod(old))
        return guaranteed or bool(self._reclaimable(pod))

    def _reclaimable(self, pod: Pod) -> list[Account]:
        """The guarantees that it could draw on, if it may yet stay within them."""
        # Priority gives a critical pod all that a reclaim could, and no critical pod besides.
        if is_critical(pod) or not any(each.may_reclaim for each in self._quotas.of_pod(pod)):
            return []
        return [account for account in accounts_for(self._snapshot, pod) if account.may_reclaim]

    def _spare(self) -> dict[Account, int]:
        """What is held beyond each guarantee by pods that are placed and stay."""
        quotas, claims = self._quotas, self._snapshot.claims
        spare = {a: a.used - a.unlisted - a.guaranteed + ROUNDING for a in quotas.accounts()}
        doubtful = {claims.by_uid[uid].key for uid in claims.unheld}
        for uid in self._snapshot.nominees:
            doubtful.update(c.key for c in claims.reserved_for(uid) if not self._users(c))
        for charge in map(quotas.charge_of, doubtful):
            for account, amount in charge.amounts.items():
                spare[account] -= amount - charge.unlisted.get(account, 0)
        return spare

    def _borrowers(
        self,
        wanted: Collection[Account],
        own: Collection[Account],
        spare: dict[Account, int],
        protected: dict[Account, int],
    ) -> list[set[str]]:
        """For each team, the largest borrower first: its claims with devices that are wanted."""
        scopes = {account.scope for account in wanted if account.scope}
        sizes: Counter[tuple[str, bool]] = Counter()
        found: dict[tuple[str, bool], set[str]] = {}
        for account, amount in spare.items():
            if amount > ROUNDING and account not in own:
                charges = {
                    key: charge
                    for key in account.claims
                    for charge in [self._quotas.charge_of(key)]
                    if any(map(charge.has_device_in, scopes)) and _fits(charge.amounts, protected)
                }
                if charges:
                    team = account.team, account.scope is None
                    size = min(amount, sum(each.amounts[account] for each in charges.values()))
                    sizes[team] = max(sizes[team], size)
                    found.setdefault(team, set()).update(charges)
        return [found[team] for team in sorted(found, key=lambda team: (-sizes[team], team))]

    @contextmanager
    def _searching(self, search: _Pass, reclaiming: str) -> Iterator[int | None]:
        if not self._watching:
            self._watching = True
            self._snapshot.watch_placements(self._remember)
        before, self._pass = self._pass, search
        try:
            with self._quotas.within_guarantees(reclaiming):
                yield None if search.borrowed is None else self._reach(search.borrowed)
        finally:
            self._pass = before

    def _reach(self, claim_keys: Iterable[str]) -> int:
        snapshot, nodes = self._snapshot, 0
        for claim in filter(None, map(snapshot.claims.current.get, claim_keys)):
            allocation = claim.status.allocation
            # What a driver has attached to one node, it may attach to another.
            if not allocation or allocation.negotiated_by or snapshot.devices.pools_span_nodes():
                return snapshot.index.all
            nodes |= snapshot.index.select(allocation.node_selector)
        return nodes

    def _remember(self, info: PodInfo, sign: int) -> None:
        """A pod that a trial removes still has its claims at this moment."""
        if self._pass and sign < 0:
            self._held_by(self._pass, info.pod)

    def _held_by(self, search: _Pass, pod: Pod) -> list[_HeldClaim]:
        if pod.uid not in search.by_pod:
            held = search.by_pod[pod.uid] = []
            for claim in self._snapshot.claims.reserved_for(pod.uid):
                if claim.key not in search.by_claim:
                    charge = self._quotas.charge_of(claim.key)
                    users = self._users(claim) | {pod.uid}
                    search.by_claim[claim.key] = _HeldClaim(claim.key, charge, users)
                held.append(search.by_claim[claim.key])
        return search.by_pod[pod.uid]

    def _users(self, claim: ResourceClaim) -> frozenset[str]:
        users = filter(None, (self._snapshot.pods.get(c.uid) for c in claim.status.reserved_for))
        return frozenset(i.pod.uid for i in users if i.pod.spec.node_name and not i.leaving)

    def _keeps_guarantees(self, search: _Pass, pods: Collection[Pod]) -> bool:
        gone = {pod.uid for pod in pods}
        held = {claim.key: claim for pod in pods for claim in self._held_by(search, pod)}
        freed: Counter[Account] = Counter()
        for claim in held.values():
            if claim.users <= gone:
                freed.update(claim.charge.amounts)
        return _fits(freed, search.spare)


def _fits(freed: Mapping[Account, int], spare: Mapping[Account, int]) -> bool:
    return all(amount <= spare.get(account, amount) for account, amount in freed.items() if amount)


def _is_beyond_reclaim(pod: Pod) -> bool:
    return is_critical(pod) or admitted_by_kueue(pod)
