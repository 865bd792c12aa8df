"""Few pods are evicted in vain while pods of all sizes and two priorities come and go."""

import heapq
import itertools
import random
from functools import partial

import pytest

from dra.api import kinds
from dra.scheduler.config import QueueConfig
from dra.scheduler.queue.queue import Queue
from tests.scheduler.support import begin, claim, gpus, model, node, pod, profile_for

STOPPING_SECONDS = 2
# From a pod's end until the controller manager has released its claim.
RELEASE_SECONDS = 0.02


class Churn:
    """The load of the benchmark `victims`, in virtual time."""

    def __init__(self, seed, nodes, seconds):
        names = [f"n{number}" for number in range(nodes)]
        cluster = [*(node(name, cpu=64) for name in names), *(gpus(name, 8) for name in names)]
        self.profile = profile_for([model("DeviceClass", "gpu"), *cluster])
        self.snapshot, self.now = self.profile.snapshot, 0
        profiles = {"dra-scheduler": self.profile}
        self.queue = Queue(profiles, QueueConfig(), lambda: self.now, lambda *_: None, lambda: None)
        self.snapshot.listen(self.queue.notify)
        self.events, self.order = [], itertools.count()
        self.lives, self.bound, self.victims = {}, {}, []
        chance, due = random.Random(seed), 0
        while (due := due + chance.expovariate(0.22 * nodes)) < seconds:
            size, priority = chance.choice([1, 1, 1, 2, 2, 4, 8]), chance.choice([0, 9])
            self.lives[name := f"p{len(self.lives)}"] = chance.uniform(10, 30)
            self.after(due, self.create, name, size, priority)

    def after(self, seconds, action, *arguments):
        event = self.now + seconds, next(self.order), partial(action, *arguments)
        heapq.heappush(self.events, event)

    def create(self, name, size, priority):
        self.snapshot.put(claim(name, size))
        self.snapshot.put(new := pod(name, 1, [name], priority=priority))
        self.queue.put(new)

    def stop(self, key):
        if (old := self.snapshot.objects(kinds.POD).get(key)) and not old.deleting:
            metadata = old.metadata.replace(deletion_timestamp="2026-01-01T00:00:00Z")
            self.snapshot.put(old.replace(metadata=metadata))
            self.after(STOPPING_SECONDS, self.end, key)

    def end(self, key):
        self.snapshot.store(kinds.POD, key, None)
        self.after(RELEASE_SECONDS, self.snapshot.store, kinds.CLAIM, key, None)

    def attempt(self, queued):
        if not (plan := self.queue.plan(queued, self.now)):
            return
        [decision], name, key = plan.decisions, queued.pod.name, queued.pod.key
        executor = begin(self.profile, decision)
        if decision.node:
            executor.complete()
            self.queue.remove(key)
            self.bound[name] = decision.node, self.now
            self.after(self.lives[name], self.stop, key)
            return
        for victim, *_ in plan.evictions:
            age = self.now - self.bound[victim.name][1]
            self.victims.append((name, decision.nominated_node, age))
            self.stop(victim.key)
        self.queue.failed(queued, decision.code, decision.rejected_by, decision.retry_after)

    def run(self):
        """The shares of victims whose preemptor went elsewhere, and that had just been bound."""
        while self.events:
            self.now, _, action = heapq.heappop(self.events)
            action()
            while queued := self.queue.pop():
                self.attempt(queued)
        assert self.bound.keys() == self.lives.keys()
        elsewhere = sum(self.bound[name][0] != node for name, node, _ in self.victims)
        young = sum(age < 1 for *_, age in self.victims)
        return elsewhere / len(self.victims), young / len(self.victims)


@pytest.mark.slow
def test_few_victims_make_way_for_a_pod_that_goes_elsewhere_or_have_just_been_bound():
    churn = Churn(0, nodes=20, seconds=80)
    elsewhere, young = churn.run()
    assert len(churn.victims) > 30
    assert elsewhere < 0.1
    assert young < 0.1
