"""Moves free nothing in total, so a cluster that is simply too full needs no search."""

from collections import Counter
from collections.abc import Sequence

from dra.api import kinds
from dra.api.pods import Pod
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.claims.ownership import publishers_of
from dra.scheduler.snapshot.snapshot import Snapshot


class Supply:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # Moves can change how many shares and partitions are free, or which alternative a pod has.
        self._uncounted = {
            each.spec.driver
            for each in snapshot.objects(kinds.SLICE).values()
            if any(d.allow_multiple_allocations or d.consumes_counters for d in each.spec.devices)
        } | {
            result.driver
            for claim in snapshot.claims.current.values()
            if claim.status.allocation
            for result in claim.status.allocation.devices.results
            if "/" in result.request
        }

    def is_too_small_for(self, pods: Sequence[Pod]) -> bool:
        return self._lacks_devices(pods) or self._lacks_resources(pods)

    def _lacks_devices(self, pods: Sequence[Pod]) -> bool:
        snapshot = self._snapshot
        wanted: Counter[frozenset[str]] = Counter()
        for claim in {c.key: c for pod in pods for c in claims_of(snapshot, pod)}.values():
            drivers = frozenset(() if claim.status.allocation else publishers_of(snapshot, claim))
            for request in claim.spec.devices.requests if drivers else ():
                options = (each for _, each in request.alternatives())
                wanted[drivers] += min(
                    (0 if o.admin_access else o.count for o in options), default=0
                )
        counts = snapshot.devices.counts()
        return any(
            sum(counts[driver].free for driver in drivers & counts.keys()) < number
            for drivers, number in wanted.items()
            if drivers.isdisjoint(self._uncounted)
        )

    def _lacks_resources(self, pods: Sequence[Pod]) -> bool:
        snapshot, nodes = self._snapshot, self._snapshot.nodes.values()
        wanted: Counter[str] = Counter()
        for pod in pods:
            backed = snapshot.extended_resources.of(pod)
            wanted.update(
                {k: n for k, n in snapshot.pods[pod.uid].requests.items() if k not in backed}
            )
        return any(
            sum(max(n.allocatable.get(key, 0) - n.requested.get(key, 0), 0) for n in nodes) < amount
            for key, amount in wanted.items()
        )
