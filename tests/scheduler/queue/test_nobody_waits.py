"""The queue against trying every pod after every change, on a clock that never reaches a timer."""

import os
import random
from functools import partial

import pytest

from dra import DevicePolicy
from dra.api import kinds
from dra.scheduler.config import QueueConfig, SchedulerConfig
from dra.scheduler.framework import ClusterEvent, Code, Plugin, Status
from dra.scheduler.live.foreign.pods import FOREIGN
from dra.scheduler.live.foreign.profile import foreign_profile
from dra.scheduler.profiles import build_profiles
from dra.scheduler.queue.queue import Place, Queue
from dra.scheduler.snapshot.changes import ANY
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import (
    GPU,
    begin,
    claim,
    decision_of,
    gpus,
    model,
    node,
    pod,
)
from tests.support.seeds import seeds

OURS = "dra-scheduler"
NODES = ["n0", "n1", "n2"]
TEAM = {"topologyKey": "name", "labelSelector": {"matchLabels": {"team": "a"}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RULES = [
    {"nodeSelector": {"zone": "east"}},
    {"tolerations": [{"key": "reserved", "operator": "Exists"}]},
    {"affinity": {"podAntiAffinity": {REQUIRED: [TEAM]}}},
    {"affinity": {"podAffinity": {REQUIRED: [TEAM]}}},
    {"topologySpreadConstraints": [TEAM]},
    {"preemptionPolicy": "Never"},
]


class Moody(Plugin):
    """Decides by a pod's name, which says nothing about any other pod."""

    def setup(self):
        self.moods = {}

    def events(self):
        return [ClusterEvent(kinds.NAMESPACE, ANY)]

    def pre_enqueue(self, pod):
        return Status.unresolvable("gated") if self.moods.get(pod.name) == "gate" else None

    def filter(self, state, pod, node):
        answers = {"refuse": Status.unschedulable("no"), "fail": Status.error("broken")}
        return answers.get(self.moods.get(pod.name))


class Curfew(Plugin):
    """Keeps teams off nodes, and says in its signature that it reads only the team."""

    def setup(self):
        self.barred = {("a", "n0"), ("b", "n1")}

    def events(self):
        return [ClusterEvent(kinds.PRIORITY_CLASS, ANY), ClusterEvent(kinds.NODE, ANY)]

    def signature(self, pod):
        return pod.labels["team"]

    def filter(self, state, pod, node):
        barred = (pod.labels["team"], node.name) in self.barred
        return Status.unresolvable("curfew") if barred else None


class Favouring(DevicePolicy):
    """Decides by a claim's name."""

    driver = GPU

    def choose(self, request, free):
        if request.claim.name[-1] not in "05" and len(free) >= request.count:
            yield free[: request.count]


class World:
    """Attempts end, and Kubernetes frees claims, at random moments after their cause."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.snapshot = Snapshot([model("DeviceClass", "gpu")])
        self.moody = Moody() if seed % 3 == 0 else None
        self.curfew = Curfew() if seed % 5 < 2 else None
        self.policies = [Favouring()] * (seed % 11 == 0)
        plugins = [*filter(None, [self.moody, self.curfew])]
        self.profiles = build_profiles(
            SchedulerConfig(), self.snapshot, plugins=plugins, policies=self.policies
        )
        self.profiles[FOREIGN] = foreign_profile(FOREIGN, self.profiles[OURS], False, 5)
        self.schedulers = [OURS, OURS, "another" if seed % 7 < 3 else OURS]
        self.queue = Queue(self.profiles, QueueConfig(), lambda: 0, lambda *_: None, lambda: None)
        self.snapshot.listen(self.queue.notify)
        self.later = []
        self.made = 0
        # Few kinds of pod, or no class would form.
        self.rules = [{}, *chance.sample(RULES, 2)]
        self.kinds = [
            {"count": chance.choice([0, 1, 2, 2]), "priority": chance.choice([0, 0, seed % 2])}
            for _ in range(3)
        ]
        for name in NODES:
            self.snapshot.put(node(name, {"name": name}, 6))
            self.snapshot.put(gpus(name, 2))

    def create(self):
        chance, name = self.chance, f"p{self.made}"
        self.made += 1
        kind = chance.choice(self.kinds)
        namespace = chance.choice(["ns", "ns", "ns", "other"])
        claims = [name] * bool(kind["count"])
        known = [c.name for c in self.snapshot.claims.current.values() if c.namespace == namespace]
        if claims and known and chance.random() < 0.1:
            claims = [chance.choice(known)]
        elif claims:
            self.snapshot.put(claim(name, kind["count"], {"namespace": namespace}))
        metadata = {"namespace": namespace, "labels": {"team": chance.choice("ab")}}
        spec = {"priority": kind["priority"], **chance.choice(self.rules)}
        spec["schedulerName"] = chance.choice(self.schedulers)
        self.store(pod(name, chance.choice([2, 2, 3]), claims, metadata, **spec))

    def store(self, changed):
        self.snapshot.put(changed)
        if not changed.spec.node_name:
            self.queue.put(changed, OURS if changed.spec.scheduler_name == OURS else FOREIGN)

    def some_pod(self, *, pending=False):
        pods = self.snapshot.objects(kinds.POD).values()
        pods = [each for each in pods if not (pending and each.spec.node_name)]
        # The oldest are the representatives of their classes.
        return pods and self.chance.choice(pods[: self.chance.choice([3, len(pods)])])

    def delete(self, gone=None):
        if gone := gone or self.some_pod():
            self.snapshot.store(kinds.POD, gone.key, None)
            self.queue.remove(gone.key)
            self.later.append(partial(self.free_claims, gone))

    def free_claims(self, gone):
        for each in self.snapshot.claims.reserved_for(gone.uid):
            self.snapshot.claims.remove_consumer(each, gone.uid)

    def relabel_pod(self):
        if old := self.some_pod():
            labels = {"team": self.chance.choice("ab")}
            self.store(old.replace(metadata=old.metadata.replace(labels=labels)))

    def nominate_from_outside(self):
        if old := self.some_pod(pending=True):
            status = old.status.replace(nominated_node_name=self.chance.choice(NODES))
            self.store(old.replace(status=status))

    def replace_claim(self):
        claims = self.snapshot.claims.current.values()
        if unallocated := [each for each in claims if not each.status.allocation]:
            old = self.chance.choice(unallocated)
            self.made += 1
            metadata = {"namespace": old.namespace, "uid": f"again-{self.made}"}
            self.snapshot.store(kinds.CLAIM, old.key, None)
            new = claim(old.name, self.chance.randint(1, 2), metadata)
            self.later.append(partial(self.snapshot.put, new))

    def change_node(self):
        chance, name = self.chance, self.chance.choice(NODES)
        labels = {"name": name, "zone": chance.choice(["east", "west"])}
        taints = [{"key": "reserved", "effect": "NoSchedule"}] * (chance.random() < 0.3)
        changed = node(name, labels, chance.choice([4, 6, 9]), taints=taints)
        self.snapshot.store(kinds.NODE, name, changed if chance.random() < 0.85 else None)

    def change_devices(self):
        self.snapshot.put(gpus(self.chance.choice(NODES), self.chance.randint(1, 4)))

    def change_class(self):
        driver = self.chance.choice([GPU, GPU, "other.example.com"])
        selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
        self.snapshot.put(model("DeviceClass", "gpu", spec={"selectors": selectors}))

    def change_mood(self):
        if self.moody and (chosen := self.some_pod(pending=True)):
            eased = self.moody.moods.pop(chosen.name, None)
            if eased:
                self.snapshot.put(model("Namespace", "ns"))
            else:
                self.moody.moods[chosen.name] = self.chance.choice(["gate", "refuse", "fail"])

    def change_curfew(self):
        if self.curfew:
            self.curfew.barred ^= {(self.chance.choice("ab"), self.chance.choice(NODES))}
            self.snapshot.put(model("PriorityClass", "curfew"))

    def cycle(self):
        if not (queued := self.queue.pop()):
            return False
        if not (plan := self.queue.plan(queued, 0)):
            return True
        executor = begin(self.profiles[queued.profile], *plan.decisions)
        for eviction in executor.plan.evictions:
            self.evict(eviction.victim)
        self.later.append(partial(self.finish, queued, executor))
        return True

    def evict(self, victim):
        self.later.append(partial(self.delete, victim))

    def finish(self, queued, executor):
        [decision] = executor.plan.decisions
        if not decision.node:
            for idle in decision.room.released if decision.room else ():
                if self.snapshot.claims.current.get(idle.key) is idle:
                    self.snapshot.claims.release(idle)
            self.queue.failed(queued, decision.code, decision.rejected_by, decision.retry_after)
        elif queued.pod.uid in self.snapshot.pods and self.chance.random() < 0.9:
            executor.complete()
            self.queue.remove(queued.pod.key)
        else:
            self.snapshot.forget_resources(queued.pod)
            self.snapshot.forget_node(queued.pod)
            self.queue.failed(queued, Code.PENDING, (), 0, unreserved=True)

    def catch_up(self):
        if behind := bool(self.later):
            self.later.pop(self.chance.randrange(len(self.later)))()
        return behind

    def step(self):
        weights = {
            self.create: 8 if len(self.queue.pods) < 12 else 1,
            self.delete: 4,
            self.cycle: 12,
            self.catch_up: 8,
            self.relabel_pod: 1,
            self.nominate_from_outside: 0.5,
            self.replace_claim: 0.5,
            self.change_node: 1.5,
            self.change_devices: 1,
            self.change_class: 0.3,
            self.change_mood: 1.5,
            self.change_curfew: 1.5,
        }
        self.chance.choices(list(weights), list(weights.values()))[0]()

    def settle(self):
        for _ in range(2000):
            if not (self.cycle() or self.catch_up()):
                return
        pytest.fail("pods wake each other without end")

    def left_waiting(self):
        for queued in self.queue.pods.values():
            profile = self.profiles[queued.profile]
            if queued.place is Place.UNSCHEDULABLE and not profile.gate(queued.pod):
                decision = decision_of(profile, queued.pod, 0)
                if decision.node or (decision.room and decision.room.victims):
                    yield queued.pod.name


class Siege(World):
    """Most pods are alike and urgent, and their victims stay until they are deleted by chance."""

    def __init__(self, seed):
        super().__init__(seed)
        self.rules = [{}, {}, {}, self.rules[1]]
        self.kinds = [{"count": count, "priority": 0} for count in (0, 1, 1, 1)]
        for _ in range(9):
            self.create()
        self.settle()
        self.kinds += [{"count": self.chance.choice([0, 1, 1, 2]), "priority": 1}] * 8

    def evict(self, victim):
        pass

    def some_pod(self, *, pending=False):
        placed = [each.pod for each in self.snapshot.pods.values() if each.pod.spec.node_name]
        if placed and not pending and self.chance.random() < 0.7:
            return self.snapshot.objects(kinds.POD)[self.chance.choice(placed).key]
        return super().some_pod(pending=pending)


@pytest.mark.parametrize("seed", seeds(8, int(os.environ.get("DRA_QUEUE_SEEDS", "30"))))
@pytest.mark.parametrize("kind", [World, Siege])
def test_no_pod_that_fits_or_could_preempt_is_left_waiting(kind, seed, monkeypatch):
    # As in a large backlog: pods go out of turn, and hear only of the plugins that decided.
    if seed % 4 < 3:
        monkeypatch.setattr("dra.scheduler.queue.queue.FEW_PODS", 0)
        monkeypatch.setattr("dra.scheduler.queue.ready.PATIENCE", 2)
    world = kind(seed)
    for _ in range(40):
        for _ in range(world.chance.randint(1, 12)):
            world.step()
        world.settle()
        assert not list(world.left_waiting())
