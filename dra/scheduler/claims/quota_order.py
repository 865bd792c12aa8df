"""Of pods that are equally urgent, that of the team furthest below its guarantee goes first."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from dra.api.claims import ExactRequest
from dra.api.pods import Pod
from dra.api.quotas import admitted_by_kueue
from dra.devices.quotas.accounts import Account
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.snapshot.snapshot import Snapshot

# The accounts that a pod could be charged to.
PodAccounts = frozenset[Account]


def accounts_for(snapshot: Snapshot, pod: Pod) -> PodAccounts:
    quotas = snapshot.quotas
    if not quotas.objects or admitted_by_kueue(pod):
        return frozenset()
    requests = _open_requests(snapshot, pod)
    return frozenset([each for own in requests for each in quotas.reached_by(pod.namespace, own)])


def beyond_guarantee(accounts: PodAccounts) -> int:
    """Negative if below it. Of several guarantees, the one with least left counts."""
    guaranteed = [account for account in accounts if account.guaranteed]
    return max([each.used - each.guaranteed for each in guaranteed or accounts], default=0)


def in_borrowing_order(
    snapshot: Snapshot, pods: Sequence[Pod], sort_key: Callable[[Pod], object]
) -> Iterator[Pod]:
    """`pods` are sorted by `sort_key`. Each is chosen once the one before it has been placed."""
    if not snapshot.quotas.objects:
        yield from pods
        return
    for _, alike in groupby(pods, sort_key):
        teams: dict[PodAccounts, deque[tuple[int, Pod]]] = {}
        for number, pod in enumerate(alike):
            teams.setdefault(accounts_for(snapshot, pod), deque()).append((number, pod))
        while teams:
            snapshot.quotas.settle()
            first = min(teams, key=lambda each: (beyond_guarantee(each), teams[each][0][0]))
            yield teams[first].popleft()[1]
            if not teams[first]:
                del teams[first]


def _open_requests(snapshot: Snapshot, pod: Pod) -> Iterator[ExactRequest]:
    for claim in claims_of(snapshot, pod):
        for request in () if claim.status.allocation else claim.spec.devices.requests:
            yield from (exact for _, exact in request.alternatives())
    for name in snapshot.extended_resources.of(pod).values():
        yield ExactRequest(device_class_name=name)
