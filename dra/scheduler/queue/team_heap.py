"""A heap of ready pods in which the order of teams follows their use of devices."""

import heapq
from typing import Any

from dra.devices.quotas.accounts import Account
from dra.scheduler.claims.quota_order import PodAccounts, accounts_for, beyond_guarantee
from dra.scheduler.queue.queued_pods import PodHeap, QueuedPod
from dra.scheduler.snapshot.snapshot import Snapshot

# The sort key of a team's first pod, the team's use beyond its guarantee, and the pod's arrival.
_TeamRank = tuple[tuple[float, ...], int, int]


class TeamHeap:
    """Without quotas, it is one plain heap. With them, it has one for each team."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._quotas = snapshot.quotas
        self._epoch = 0
        self._plain = PodHeap()
        self._teams: dict[PodAccounts, PodHeap] = {}
        self._ranks: dict[PodAccounts, _TeamRank] = {}
        # An item holds while its rank is the team's in `_ranks`. Arrivals keep ranks distinct.
        self._order: list[tuple[_TeamRank, PodAccounts]] = []
        self._teams_of: dict[Account, set[PodAccounts]] = {}
        self._changed: set[Account] = set()
        self._quotas.watchers.append(self._changed.add)

    def push(self, rank: Any, queued: QueuedPod) -> None:
        self._follow_quotas()
        if not self._quotas.objects:
            self._plain.push(rank, queued)
            return
        team = accounts_for(self._snapshot, queued.pod)
        if team not in self._teams:
            self._teams[team] = PodHeap()
            for account in team:
                self._teams_of.setdefault(account, set()).add(team)
        self._teams[team].push(rank, queued)
        self._rank(team)

    def first(self) -> QueuedPod | None:
        self._follow_quotas()
        while self._changed:
            for team in self._teams_of.get(self._changed.pop(), ()):
                self._rank(team)
        while self._order:
            rank, team = self._order[0]
            if self._ranks.get(team) != rank:
                heapq.heappop(self._order)
            elif self._rank(team) == rank:
                return self._teams[team].first()
        return self._plain.first()

    def first_beyond_guarantee(self) -> int:
        """Right after `first`."""
        return self._order[0][0][1] if self._order else 0

    def is_behind_first(self, queued: QueuedPod) -> bool:
        """Right after `first`: whether the pod's team is further beyond its guarantee."""
        if not self._order or queued.rank[0] != self._order[0][0][0]:
            return False
        own = beyond_guarantee(accounts_for(self._snapshot, queued.pod))
        return own > self.first_beyond_guarantee()

    def _rank(self, team: PodAccounts) -> _TeamRank | None:
        if not (queued := self._teams[team].first()):
            self._ranks.pop(team, None)
            return None
        rank = queued.rank[0], beyond_guarantee(team), queued.rank[1]
        if self._ranks.get(team) != rank:
            self._ranks[team] = rank
            heapq.heappush(self._order, (rank, team))
            if len(self._order) > 2 * len(self._ranks) + 64:
                self._order = sorted((rank, team) for team, rank in self._ranks.items())
        return rank

    def _follow_quotas(self) -> None:
        self._quotas.settle()
        if self._epoch != self._quotas.epoch:
            self._epoch = self._quotas.epoch
            items = [item for heap in (self._plain, *self._teams.values()) for item in heap.items]
            self._plain, self._teams, self._ranks = PodHeap(), {}, {}
            self._order, self._teams_of = [], {}
            for rank, ticket, queued in items:
                if ticket == queued.ticket:
                    self.push(rank, queued)
