"""Nominees beside each other, on a clock that never reaches a timer: none waits for lost room."""

from functools import partial

import pytest

from dra.api import kinds
from dra.api.convert import decode_object
from dra.scheduler.queue.queue import Place
from tests.scheduler.queue.test_nobody_waits import NODES, Siege
from tests.scheduler.support import GPU, claim, decision_of, model, node, pod
from tests.support.device_bench import holding

ODD = f'device.attributes["{GPU}"].odd'


class Neighbours(Siege):
    """Nominees share nodes, claims and sometimes a pool, and some can use only half the devices."""

    def __init__(self, seed):
        self.attached = seed % 4 == 0
        super().__init__(seed)
        self.change_odd_class()
        for name in NODES:
            self.snapshot.put(node(name, {"name": name}, 20))
            self.publish(name, 4)
        self.kinds = [{"count": count, "priority": 0} for count in (1, 1, 2)]
        for _ in range(7):
            self.create()
        self.settle()
        self.kinds += [{"count": n, "priority": p} for n in (1, 1, 2) for p in (1, 1, 2)]

    def publish(self, name, count):
        devices = [
            {"name": f"gpu-{n}", "attributes": {"odd": {"bool": n % 2 == 1}}} for n in range(count)
        ]
        reach = {"allNodes": True} if self.attached and name == NODES[0] else {"nodeName": name}
        pool = {"name": name, "resourceSliceCount": 1}
        spec = {"driver": GPU, "pool": pool, "devices": devices, **reach}
        self.snapshot.put(model("ResourceSlice", name, spec=spec))

    def create(self):
        chance, name = self.chance, f"p{self.made}"
        self.made += 1
        kind = chance.choice(self.kinds)
        known = [key.removeprefix("ns/") for key in self.snapshot.claim_users]
        claims = chance.sample(known, 1) if known and chance.random() < 0.3 else []
        if not claims or chance.random() < 0.5:
            made = claim(name, kind["count"] or 1)
            if kind["priority"] and chance.random() < 0.5:
                request = {"name": "gpu", "exactly": {"deviceClassName": "odd"}}
                spec = {"devices": {"requests": [request]}}
                made = model("ResourceClaim", name, {"namespace": "ns"}, spec=spec)
            self.snapshot.put(made)
            claims.append(name)
        spec = {"priority": kind["priority"], **chance.choice(self.rules)}
        self.store(pod(name, chance.choice([1, 2, 6]), claims, **spec))

    def change_devices(self):
        self.publish(self.chance.choice(NODES), self.chance.randint(2, 5))

    def change_odd_class(self):
        selectors = [{"cel": {"expression": self.chance.choice([ODD, f"!{ODD}"])}}]
        self.snapshot.put(model("DeviceClass", "odd", spec={"selectors": selectors}))

    def some_device(self):
        return self.chance.choice(NODES), f"gpu-{self.chance.randrange(4)}"

    def allocate_by_hand(self):
        self.snapshot.store(kinds.CLAIM, "default/manual", None)
        self.snapshot.put(decode_object(holding("manual", *self.some_device())))

    def taint_a_device(self):
        pool, device = self.some_device()
        taint = {"key": "k", "effect": "NoSchedule"}
        spec = {"deviceSelector": {"pool": pool, "device": device}, "taint": taint}
        rule = model("DeviceTaintRule", "rule", spec=spec)
        self.snapshot.store(kinds.TAINT_RULE, "rule", self.chance.choice([rule, None]))

    def evict(self, victim):
        self.later.append(partial(self.begin_to_terminate, victim))

    def begin_to_terminate(self, victim=None):
        old = self.snapshot.objects(kinds.POD).get(victim.key) if victim else self.some_pod()
        if old and victim and not old.spec.node_name:
            self.delete(old)
        elif old and old.spec.node_name:
            metadata = old.metadata.replace(deletion_timestamp="2026-01-01T00:00:00Z")
            self.store(old.replace(metadata=metadata))

    def step(self):
        rare = [self.allocate_by_hand, self.taint_a_device, self.change_odd_class]
        self.chance.choice([*rare, self.begin_to_terminate, self.create, *[super().step] * 20])()

    def holding_lost_room(self):
        for queued in self.queue.pods.values():
            profile = self.profiles[queued.profile]
            held = self.snapshot.pods[queued.pod.uid].nominated_node
            moody = self.moody and queued.pod.name in self.moody.moods  # It refuses with no event.
            if (
                held
                and not moody
                and queued.place is Place.UNSCHEDULABLE
                and not profile.gate(queued.pod)
            ):
                decision = decision_of(profile, queued.pod, 0)
                if decision.nominated_node != held and decision.code.name != "ERROR":
                    yield queued.pod.name


@pytest.mark.parametrize("seed", [6, 7, 18, 20])
def test_a_nominee_whose_room_is_lost_is_tried_again_at_once(seed):
    world = Neighbours(seed)
    for _ in range(15):
        for _ in range(world.chance.randint(1, 6)):
            world.step()
        world.settle()
        assert not list(world.left_waiting())
        assert not list(world.holding_lost_room())
