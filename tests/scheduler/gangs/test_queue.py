"""The queue treats a gang as one, and like gangs as one class. In virtual time."""

import pytest

from dra.api import kinds
from dra.api.pods import Pod
from dra.scheduler.config import QueueConfig
from dra.scheduler.offline import simulation
from dra.scheduler.offline.executor import OfflineExecutor
from dra.scheduler.queue.queue import Queue
from tests.scheduler.gangs.racks import members, racks
from tests.scheduler.support import gpus, pod, profile_for


class Loop:
    """The live scheduler's, on a snapshot."""

    def __init__(self, cluster):
        self.profile = profile_for(cluster)
        self.snapshot, self.now = self.profile.snapshot, 0.0
        profiles = {self.profile.name: self.profile}
        self.queue = Queue(profiles, QueueConfig(), lambda: self.now, lambda *_: 0, lambda: 0)
        self.snapshot.listen(self.queue.notify)

    def add(self, *objects):
        for obj in objects:
            self.snapshot.put(obj)
            if isinstance(obj, Pod) and not obj.spec.node_name:
                self.queue.put(obj)
        return self.run()

    def run(self):
        """How many plans it took to come to rest."""
        plans = 0
        while first := self.queue.pop():
            if plan := self.queue.plan(first, self.now):
                plans += 1
                OfflineExecutor(plan, self.profile).run()
                for each in plan.decisions:
                    if each.node:
                        self.queue.remove(each.pod.key)
                    else:
                        answer = each.code, each.rejected_by, each.retry_after
                        queued = self.queue.pods[each.pod.key]
                        self.queue.failed(queued, *answer, answered_for=each.is_answered_for)
        return plans

    def bound(self):
        return sorted(p.name for p in self.snapshot.objects(kinds.POD).values() if p.spec.node_name)


@pytest.mark.parametrize("claims_first", [True, False])
def test_members_that_arrive_one_by_one_cost_one_plan(claims_first):
    loop, gang = Loop(racks(r1=[8] * 5)), members("g", 40, 1)
    pods, claims = gang[::2], gang[1::2]
    arrivals = [*claims, *pods] if claims_first else [*pods, *claims]
    assert sum(map(loop.add, arrivals)) == 1
    assert len(loop.bound()) == 40


def test_a_claim_that_goes_and_comes_back_wakes_its_gang():
    loop = Loop(racks(r1=[8]))
    first, its_claim, *rest = members("g", 2, 1)
    loop.add(its_claim, first)
    loop.snapshot.store(kinds.CLAIM, its_claim.key, None)
    loop.add(*rest)
    assert not loop.bound()
    loop.add(its_claim)
    assert loop.bound() == ["g-0", "g-1"]


def test_like_gangs_are_tried_as_one_until_one_of_them_fits():
    loop = Loop(racks(r1=[8] * 2 + [0] * 6))
    for number in range(40):
        launcher = members(f"g{number}", 5, 0, count=1, role="launcher")
        loop.add(*launcher, *members(f"g{number}", 5, count=4))
    loop.add(gpus("r1-2", 4))  # The first gangs came while few waited, and had no class.
    assert loop.add(gpus("r1-2", 8)) == 1
    assert loop.add(*(gpus(f"r1-{n}", 8) for n in range(3, 8))) == 3
    assert {name.split("-")[0] for name in loop.bound()} == {"g0", "g1"}


@pytest.mark.parametrize(("devices", "cpu", "plans"), [([8, 0], 1, 0), ([16, 0], 6, 1)])
def test_a_pod_that_leaves_wakes_a_gang_only_if_its_cpu_counts(devices, cpu, plans):
    loop = Loop([*racks(r1=devices), other := pod("other", cpu=5, nodeName="r1-0")])
    loop.add(*members("g", 2, cpu=cpu))
    simulation.delete(loop.snapshot, other)
    assert (loop.run(), len(loop.bound())) == (plans, 2 * plans)


@pytest.mark.parametrize(("room_at", "bound"), [(59, ["g-0", "g-old0"]), (61, [])])
def test_a_gang_is_evicted_once_it_has_been_short_for_a_minute(room_at, bound):
    loop = Loop([*racks(r1=[0]), *members("g", 2, 0, count=1, role="old", nodeName="r1-0")])
    loop.add(*members("g", 2, count=1))
    loop.now = room_at
    loop.run()
    loop.add(gpus("r1-0", 8))
    loop.now = 600
    loop.run()
    assert loop.bound() == bound
