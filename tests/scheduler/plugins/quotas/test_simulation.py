"""Three teams with gangs, shares and churn, on the real queue and cycle, in virtual time.

Victims stop, and lose their claims, at random moments. Each is replaced at once, as by a Job. What
is checked is counted from the jobs, and not by the scheduler's ledger.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import pytest

from dra.api import kinds
from dra.scheduler.config import QueueConfig
from dra.scheduler.offline.executor import OfflineExecutor
from dra.scheduler.queue.queue import Queue
from dra.testing import shapes
from tests.scheduler.plugins.quotas.teams import Teams, ask, entry, quota, share, shared, whole
from tests.scheduler.support import profile_for

SEEDS = int(os.environ.get("DRA_QUOTA_SEEDS", "6"))
NODES, PER_NODE, SHARED = ("n0", "n1", "n2"), 4, "s"
GUARANTEED, LIMIT = {"a": 5, "b": 4, "c": 2.5}, {"a": 7, "b": 13, "c": 6.25}
WHOLE = shapes.selectors("!device.allowMultipleAllocations")
# Less than the sweep, so that only events and retries wake a pod.
LONGEST_WAIT = 100


@dataclass(eq=False)
class Job:
    team: str
    members: int
    # Of each member. Less than 1 is a share of the one shared card.
    size: float
    priority: int
    pods: list = field(default_factory=list)
    # The node of each member, once it runs.
    nodes: list = field(default_factory=list)

    @property
    def cost(self):
        return self.members * self.size


def held(jobs):
    used = Counter()
    for job in jobs:
        used[job.team] += job.size * len(job.nodes)
    return used


def fits_beside(job, running):
    free = Counter({**dict.fromkeys(NODES, PER_NODE), SHARED: 1})
    for other in running:
        for node in other.nodes:
            free[node] -= other.size
    return (
        sum(free[node] // job.size for node in (NODES if job.size >= 1 else [SHARED]))
        >= job.members
    )


def could_reclaim(job, staying, candidates):
    if fits_beside(job, [*staying, *candidates]):
        return True
    used = held([*staying, *candidates])
    return any(
        used[victim.team] - victim.cost >= GUARANTEED[victim.team]
        and could_reclaim(job, [*staying, *candidates[:n]], candidates[n + 1 :])
        for n, victim in enumerate(candidates)
    )


class Simulation:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        quotas = (quota(t, entry(guaranteed=n, limit=LIMIT[t])) for t, n in GUARANTEED.items())
        self.teams = Teams(*quotas, **{name: whole(PER_NODE) for name in NODES}, s=shared(1))
        self.snapshot, self.now = self.teams.snapshot, 0.0
        self.profile = profile_for(self.snapshot)
        profiles = {self.profile.name: self.profile}
        self.queue = Queue(profiles, QueueConfig(), lambda: self.now, lambda *_: None, lambda: None)
        self.snapshot.listen(self.queue.notify)
        self.jobs, self.job_of, self.later = [], {}, []
        self.counts = Counter()

    def submit(self, job):
        request = ask(job.size, selectors=WHOLE) if job.size >= 1 else share(int(80 * job.size))
        if job.members > 1:
            job.pods = self.teams.gang(job.team, job.members, request, priority=job.priority)
        else:
            job.pods = [self.teams.add(job.team, request, priority=job.priority)]
        self.jobs.append(job)
        for pod in job.pods:
            self.job_of[pod.uid] = job
            self.queue.put(pod)

    def stop(self, job):
        self.jobs.remove(job)
        for pod in job.pods:
            self.queue.remove(pod.key)
            stored = self.snapshot.objects(kinds.POD)[pod.key]
            metadata = stored.metadata.replace(deletion_timestamp="2026-01-01T00:00:00Z")
            self.snapshot.put(stored.replace(metadata=metadata))
            self.later.append(partial(self.end, pod.key))

    def end(self, key):
        self.snapshot.store(kinds.POD, key, None)
        self.later.append(partial(self.snapshot.store, kinds.CLAIM, key, None))

    def attempt(self, queued):
        if not (plan := self.queue.plan(queued, self.now)):
            return
        executor, job = OfflineExecutor(plan, self.profile), self.job_of[queued.pod.uid]
        executor.begin()
        if plan.placements:
            executor.complete()
            job.nodes = [each.node for each in plan.placements]
            assert len(job.nodes) == job.members
            for pod in job.pods:
                self.queue.remove(pod.key)
            self.check_limits()
            return
        self.evict(job, [eviction.victim for eviction in plan.evictions])
        for each in plan.decisions:
            answer = each.code, each.rejected_by, each.retry_after, False, each.is_answered_for
            self.queue.failed(self.queue.pods[each.pod.key], *answer)

    def evict(self, job, pods):
        victims = list(dict.fromkeys(self.job_of[pod.uid] for pod in pods))
        assert len(pods) == sum(victim.members for victim in victims)
        for victim in victims:
            self.stop(victim)
            self.submit(Job(victim.team, victim.members, victim.size, victim.priority))
            used = held(self.jobs)
            assert victim.team == job.team or used[victim.team] >= GUARANTEED[victim.team]
            if victim.priority >= job.priority:
                assert victim.team != job.team
                assert used[job.team] + job.cost <= GUARANTEED[job.team]
                self.counts["reclaimed", "for a gang" if job.members > 1 else "for a pod"] += 1
            self.counts["evicted"] += 1

    def check_limits(self):
        """Claims that are yet to be released count too."""
        used = Counter()
        for claim in self.snapshot.claims.current.values():
            for result in (
                claim.status.allocation.devices.results if claim.status.allocation else ()
            ):
                memory = result.consumed_capacity.get("memory")
                used[claim.namespace] += memory.nanos / (80 * 2**30 * 10**9) if memory else 1
        assert all(used[team] <= limit for team, limit in LIMIT.items()), used
        self.counts["at a limit"] += any(used[team] == limit for team, limit in LIMIT.items())

    def churn(self):
        chance = self.chance
        for job in [job for job in self.jobs if chance.random() < 0.15]:
            self.stop(job)
        team = chance.choice([*GUARANTEED])
        for _ in range(min(chance.randint(1, 5), 22 - len(self.jobs))):
            members, size = chance.choice(
                [(1, 1), (1, 1), (1, 2), (1, 0.25), (1, 0.5), (2, 1), (2, 2)]
            )
            self.submit(Job(team, members, size, chance.choice([0, 0, 5])))

    def settle(self):
        """With nothing new, evictions must end: two teams that took turns would go on for ever."""
        before, began = self.counts["evicted"], self.now
        for _ in range(5000):
            assert self.counts["evicted"] - before <= 2 * len(self.jobs)
            if not (self.later and self.chance.random() < 0.3) and (queued := self.queue.pop()):
                self.attempt(queued)
            elif self.later:
                self.later.pop(self.chance.randrange(len(self.later)))()
            elif (due := self.queue.next_due()) is not None and due < began + LONGEST_WAIT:
                self.now = max(self.now, due)
            else:
                return
        raise AssertionError("it never comes to rest")

    def check_at_rest(self):
        running = [job for job in self.jobs if job.nodes]
        used = held(running)
        for job in (job for job in self.jobs if not job.nodes):
            if used[job.team] + job.cost <= LIMIT[job.team]:
                assert not fits_beside(job, running), f"{job} waits beside idle devices"
            if used[job.team] + job.cost <= GUARANTEED[job.team]:
                rivals = [
                    j for j in running if j.team != job.team and (j.size < 1) == (job.size < 1)
                ]
                others = [each for each in running if each not in rivals]
                assert not could_reclaim(job, others, rivals), f"{job} could reclaim"


def simulate(seed, rounds=20):
    simulation = Simulation(seed)
    for _ in range(rounds):
        simulation.churn()
        simulation.settle()
        simulation.check_at_rest()
    return simulation.counts


def test_a_short_run():
    assert simulate(0, rounds=8)["evicted"]


@pytest.mark.slow
def test_limits_guarantees_and_borrowing_hold_under_churn():
    counts = sum((simulate(seed) for seed in range(1, SEEDS + 1)), Counter())
    print(counts)
    assert counts["reclaimed", "for a gang"] and counts["reclaimed", "for a pod"]
    assert counts["at a limit"]
