"""A job that waits for its team's limit keeps no room: other teams may use the idle devices."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from dra.api.pods import Pod
from dra.devices.quotas.accounts import Account
from dra.scheduler.claims.quota_causes import OverLimit
from dra.scheduler.framework.status import Rejections, union
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot


class TeamLimits:
    """What the job could evict does not count against them."""

    def __init__(self, snapshot: Snapshot, pod: Pod, may_evict: Callable[[Pod], bool]) -> None:
        self._snapshot = snapshot
        self._may_evict = may_evict
        accounts = snapshot.quotas.of_pod(pod)
        self._limits = {each: each.limit for each in accounts if each.limit is not None}

    def closed_nodes(self, rejections: Rejections) -> int:
        limited = union([each for each in rejections if isinstance(each[1].cause, OverLimit)])
        return 0 if not limited or any(any(self._could_free(a)) for a in self._limits) else limited

    def allow(self, placements: Iterable[PodPlacement]) -> bool:
        """While the pods that the job waits for still run."""
        quotas, wanted = self._snapshot.quotas, Counter[Account]()
        quotas.settle()
        claims = {each.claim.key: each for placement in placements for each in placement.claims}
        for claim, allocation in claims.values() if self._limits else ():
            wanted.update(quotas.price(claim, allocation).amounts if allocation else {})
        excess = {a: a.used + wanted[a] - limit for a, limit in self._limits.items() if wanted[a]}
        return all(n <= 0 or n <= sum(self._could_free(a)) for a, n in excess.items())

    def _could_free(self, account: Account) -> Iterator[int]:
        snapshot = self._snapshot
        snapshot.quotas.settle()
        for key in account.claims:
            reserved = snapshot.claims.current[key].status.reserved_for
            users = filter(None, (snapshot.pods.get(each.uid) for each in reserved))
            if all(info.leaving or self._may_evict(info.pod) for info in users):
                yield snapshot.quotas.charge_of(key).amounts[account]
