"""The nodes on which a pod would take its team past a limit, however many devices were free.

On the other nodes the solver keeps to the limits, and so chooses devices that are within them.
"""

from dataclasses import replace

from dra.api.pods import Pod
from dra.devices.placement.placer import Demand, Placer
from dra.devices.quotas.accounts import Account
from dra.scheduler.claims.needs import ClaimNeeds, claims_of
from dra.scheduler.claims.quota_allowances import (
    PodDemands,
    allowances_for,
    allowances_of,
    left_to,
    negotiated_amounts,
    tight_accounts,
)
from dra.scheduler.claims.quota_causes import OverLimit
from dra.scheduler.framework.status import Code, Rejections, Status
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.quotas import QuotaLedger
from dra.scheduler.snapshot.snapshot import Snapshot

_BEYOND_GUARANTEE = Status.unresolvable(
    "node(s) where the team would borrow", "Stay within the team's guarantee."
)


def limit_rejections(quotas: QuotaLedger, wanted: PodDemands, pod: Pod, nodes: int) -> Rejections:
    if cause := negotiated_excess(quotas, wanted.needs, pod) or _gang_excess(
        quotas, wanted, pod, nodes
    ):
        return [(nodes, _status(quotas, cause))]
    over: list[tuple[int, Demand]] = []
    within = nodes
    for demand, among in wanted.among(nodes):
        if allowances := allowances_for(quotas, demand):
            allowed = wanted.placer.fits_if_empty(demand, among, allowances)
            within &= ~among | allowed
            if mask := wanted.placer.fits_if_empty(demand, among & ~allowed, None):
                over.append((mask, demand))
    if quotas.reclaiming:
        return [(nodes & ~within, _BEYOND_GUARANTEE)]
    causes = [(mask, _cause(quotas, wanted.placer, demand, mask)) for mask, demand in over]
    if causes and not within:
        # Nodes without such devices get the same answer, which is the one that matters.
        cause = max((cause for _, cause in causes), key=lambda each: each.resolvable)
        causes = [(nodes, replace(cause, everywhere=True))]
    return [(mask, _status(quotas, cause)) for mask, cause in causes]


def _status(quotas: QuotaLedger, cause: OverLimit) -> Status:
    if quotas.reclaiming:
        return _BEYOND_GUARANTEE
    code = Code.UNSCHEDULABLE if cause.resolvable else Code.UNRESOLVABLE
    return Status(code, f"node(s) ruled out, as {cause.summary}", cause=cause)


def _cause(quotas: QuotaLedger, placer: Placer, demand: Demand, nodes: int) -> OverLimit:
    tight = tight_accounts(quotas, demand)

    def refused(lefts: dict[Account, int]) -> int:
        return (nodes & ~placer.fits_if_empty(demand, nodes, allowances_of(lefts))).bit_count()

    account = max(tight, key=lambda each: (refused({each: tight[each]}), each.used))
    resolvable = refused({each: each.limit or 0 for each in tight}) < nodes.bit_count()
    return OverLimit.of(account, everywhere=False, resolvable=resolvable)


def _gang_excess(quotas: QuotaLedger, wanted: PodDemands, pod: Pod, nodes: int) -> OverLimit | None:
    """Before any member is placed: whether those like this one would pass a limit between them."""
    gang = wanted.snapshot.gangs.of(pod)
    if gang is None or gang.placed:
        return None
    lefts = {each: left_to(quotas, pod.namespace, each) for each in quotas.of_pod(pod)}
    limited = {account: left for account, left in lefts.items() if left is not None}
    copies = _alike_and_needed(wanted.snapshot, gang, pod) if limited else 0
    demands = list(wanted.among(nodes))
    negotiated = negotiated_amounts(quotas, wanted.needs)

    def fits(lefts: dict[Account, int]) -> bool:
        allowances = allowances_of({account: left // copies for account, left in lefts.items()})
        published = bool(nodes & ~sum(among for _, among in demands)) or any(
            wanted.placer.fits_if_empty(demand, among, allowances) for demand, among in demands
        )
        return published and all(negotiated[each] * copies <= n for each, n in lefts.items())

    for account, left in limited.items() if copies > 1 else ():
        if not fits({account: left}) and fits({}):
            resolvable = fits({account: account.limit or 0})
            cause = OverLimit.of(account, everywhere=True, resolvable=resolvable)
            return replace(cause, of_gang=True)
    return None


def _alike_and_needed(snapshot: Snapshot, gang: Gang, pod: Pod) -> int:
    """How many members that ask for the same devices, on the same nodes, must start at once."""

    def wishes(member: Pod) -> object:
        claims = [each for each in claims_of(snapshot, member) if not each.status.allocation]
        if any(len(snapshot.claim_users.get(each.key, ())) > 1 for each in claims):
            return member.uid
        spec, requests = member.spec, snapshot.pods[member.uid].requests
        where = spec.node_selector, spec.affinity, spec.tolerations
        return [each.spec for each in claims], requests, where

    own = wishes(pod)
    return gang.needed() - sum(wishes(info.pod) != own for info in gang.waiting.values())


def negotiated_excess(quotas: QuotaLedger, needs: ClaimNeeds, pod: Pod) -> OverLimit | None:
    for account, amount in negotiated_amounts(quotas, needs).items():
        left = left_to(quotas, pod.namespace, account)
        if left is not None and amount > left:
            return OverLimit.of(account, everywhere=True, resolvable=amount <= (account.limit or 0))
    return None
