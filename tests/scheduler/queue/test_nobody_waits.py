"""The queue against trying every pod after every change, on a clock that never reaches a timer."""

import random
from functools import partial

import pytest

from dra.api import kinds
from dra.scheduler.config import QueueConfig
from dra.scheduler.framework import ClusterEvent, Code, Plugin, Status
from dra.scheduler.queue.queue import Place, Queue
from dra.scheduler.queue.signatures import Likeness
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
    profile_for,
)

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


class World:
    """Attempts end, and Kubernetes frees claims, at random moments after their cause."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.snapshot = Snapshot([model("DeviceClass", "gpu")])
        self.moody = Moody() if seed % 3 == 0 else None
        self.profile = profile_for(self.snapshot, *filter(None, [self.moody]))
        self.likeness = Likeness(self.profile, self.snapshot)
        profiles = {"dra-scheduler": self.profile}
        self.queue = Queue(profiles, QueueConfig(), lambda: 0, lambda *_: None, lambda: None)
        self.snapshot.listen(self.queue.notify)
        self.later = []
        self.made = 0
        # Few kinds of pod, or no line would form.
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
        self.store(pod(name, chance.choice([2, 2, 3]), claims, metadata, **spec))

    def store(self, changed):
        self.snapshot.put(changed)
        if not changed.spec.node_name:
            self.queue.put(changed)

    def some_pod(self, *, pending=False):
        pods = self.snapshot.objects(kinds.POD).values()
        pods = [each for each in pods if not (pending and each.spec.node_name)]
        # The oldest are the first in their lines.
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

    def cycle(self):
        if not (entry := self.queue.pop()):
            return False
        decision = decision_of(self.profile, entry.pod, 0)
        keys = self.likeness.of(decision)
        self.queue.decided(entry, keys, decision.nominated_node, decision.commits)
        executor = begin(self.profile, decision)
        for eviction in executor.plan.evictions:
            self.evict(eviction.victim)
        self.later.append(partial(self.finish, entry, executor))
        return True

    def evict(self, victim):
        self.later.append(partial(self.delete, victim))

    def finish(self, entry, executor):
        [decision] = executor.plan.decisions
        if not decision.node:
            for idle in decision.room.released if decision.room else ():
                if self.snapshot.claims.current.get(idle.key) is idle:
                    self.snapshot.claims.release(idle)
            self.queue.failed(entry, decision.code, decision.rejected_by, decision.retry_after)
        elif entry.pod.uid in self.snapshot.pods and self.chance.random() < 0.9:
            executor.complete()
            self.queue.remove(entry.pod.key)
        else:
            self.snapshot.forget_resources(entry.pod)
            self.snapshot.forget_node(entry.pod)
            self.queue.failed(entry, Code.PENDING, (), 0, turned_back=True)

    def catch_up(self):
        if behind := bool(self.later):
            self.later.pop(self.chance.randrange(len(self.later)))()
        return behind

    def step(self):
        weights = {
            self.create: 8 if len(self.queue.entries) < 12 else 1,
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
        }
        self.chance.choices(list(weights), list(weights.values()))[0]()

    def settle(self):
        for _ in range(2000):
            if not (self.cycle() or self.catch_up()):
                return
        pytest.fail("pods wake each other without end")

    def left_waiting(self):
        for entry in self.queue.entries.values():
            if entry.place is Place.PARKED and not self.profile.gate(entry.pod):
                decision = decision_of(self.profile, entry.pod, 0)
                if decision.node or (decision.room and decision.room.victims):
                    yield entry.pod.name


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


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("kind", [World, Siege])
def test_no_pod_that_fits_or_could_preempt_is_left_waiting(kind, seed):
    world = kind(seed)
    for _ in range(40):
        for _ in range(world.chance.randint(1, 12)):
            world.step()
        world.settle()
        assert not list(world.left_waiting())
