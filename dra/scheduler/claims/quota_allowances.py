"""What a pod's team may still take. It is read afresh each time, as trials change it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dra.api.claims import MOST_RESULTS, AllocationResult
from dra.api.pods import Pod
from dra.devices.explain.reasons import Reason
from dra.devices.placement.placer import Placer
from dra.devices.quotas.accounts import Account
from dra.devices.quotas.charges import UNIT
from dra.devices.solver.allowances import Allowances
from dra.devices.solver.demand import Demand
from dra.scheduler.claims.needs import ClaimNeeds
from dra.scheduler.snapshot.quotas import QuotaLedger
from dra.scheduler.snapshot.snapshot import Snapshot


class PodDemands(NamedTuple):
    """In a cycle's state: what the pod asks of drivers and of the solver, for the limits' check."""

    snapshot: Snapshot
    placer: Placer
    needs: ClaimNeeds
    # among(nodes): each demand, with those of the nodes that it is for.
    among: Callable[[int], Iterable[tuple[Demand, int]]]


class NominatedGang:
    """In a member's state: room was made for its gang, whose search sets the nominations aside."""


def left_to(quotas: QuotaLedger, namespace: str, account: Account) -> int | None:
    """None if it is unlimited. An entry that guarantees nothing is only a limit."""
    reclaiming = quotas.reclaiming == namespace and account.guaranteed
    cap = account.guaranteed if reclaiming else account.limit
    return None if cap is None else max(cap - account.used, 0)


def tight_accounts(quotas: QuotaLedger, demand: Demand, copies: int = 1) -> dict[Account, int]:
    """What is left of each that the demand could exhaust, for one of so many like it."""
    if not (demand.pod and (accounts := quotas.of_pod(demand.pod))):
        return {}
    requests = demand.matcher.requirements.requests
    most = UNIT * sum(max(each.wanted or MOST_RESULTS for each in own) for own in requests)
    lefts = ((each, left_to(quotas, demand.pod.namespace, each)) for each in accounts)
    return {each: n // copies for each, n in lefts if n is not None and n < most * copies}


def claims_at_limit(quotas: QuotaLedger, needs: ClaimNeeds, demands: Iterable[Demand]) -> set[str]:
    """The keys of the team's claims whose release would leave more of a limit that is tight."""
    if not quotas.objects or quotas.reclaiming:
        return set()
    accounts = {account for demand in demands for account in tight_accounts(quotas, demand)}
    for account, amount in negotiated_amounts(quotas, needs).items():
        if account.limit is not None and account.used + amount > account.limit:
            accounts.add(account)
    return {key for account in accounts for key in account.claims}


def negotiated_amounts(quotas: QuotaLedger, needs: ClaimNeeds) -> Counter[Account]:
    """What the drivers are yet to allocate, less what is charged since they were last asked."""
    amounts: Counter[Account] = Counter()
    for each in needs.negotiated:
        amounts.subtract(quotas.charge_of(each.claim.key).amounts)
        amounts.update(quotas.negotiated_charge(each.claim, each.route.driver).amounts)
    return amounts


def allowances_for(quotas: QuotaLedger, demand: Demand, copies: int = 1) -> Allowances | None:
    """None if quotas cannot make a difference, so that the solver's answers are shared."""
    if not (quotas.objects and demand.pod):
        return None
    allowances = allowances_of(tight_accounts(quotas, demand, copies))
    if quotas.reclaiming != (namespace := demand.pod.namespace):
        return allowances if allowances.scopes else None
    guaranteed = [each for each in quotas.of(namespace) if each.guaranteed and not each.problem]
    return allowances._replace(
        confined=frozenset(_options_reaching(quotas, namespace, demand, guaranteed)),
        confined_to=tuple(each.scope for each in guaranteed if each.scope),
    )


def guaranteed_first(
    quotas: QuotaLedger,
    pod: Pod,
    allocate: Callable[[], list[AllocationResult] | Reason],
    gang: NominatedGang | None = None,
) -> list[AllocationResult] | Reason:
    """A reclaimer's victims may free other devices too. With those it would be a borrower, and
    the victims' successors could evict it in turn.
    """
    may_have_reclaimed = gang and any(each.may_reclaim for each in quotas.of_pod(pod))
    if (may_have_reclaimed or pod.uid in quotas.reclaimers) and not quotas.reclaiming:
        with quotas.within_guarantees(pod.namespace):
            if isinstance(found := allocate(), list):
                return found
    return allocate()


def allowances_of(lefts: dict[Account, int]) -> Allowances:
    scoped = [(account.scope, left) for account, left in lefts.items() if account.scope]
    return Allowances(tuple(scope for scope, _ in scoped), tuple(left for _, left in scoped))


def _options_reaching(
    quotas: QuotaLedger, namespace: str, demand: Demand, accounts: Sequence[Account]
) -> Iterator[int]:
    """All those of each request that can have a guaranteed device. It must then take one, or
    nothing would protect the pod from the pods that it has evicted.
    """
    for options in demand.matcher.requirements.requests:
        requests = (demand.sources[option.number][0] for option in options)
        if any(each in accounts for own in requests for each in quotas.reached_by(namespace, own)):
            yield from (option.number for option in options)
