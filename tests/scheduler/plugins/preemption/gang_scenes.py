"""Racks of GPU nodes with gangs on them, and an oracle that only counts GPUs and CPUs."""

import random
from collections import Counter
from itertools import combinations, product
from typing import NamedTuple

from dra.api.gangs import GANG_LABEL, SIZE_ANNOTATION, WITHIN_ANNOTATION
from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.device_bench import gpus

URGENT = 5


def member_of(gang, minimum, within=""):
    """A pod's metadata."""
    annotations = {SIZE_ANNOTATION: str(minimum)} | ({WITHIN_ANNOTATION: within} if within else {})
    return {"labels": {GANG_LABEL: gang}, "annotations": annotations}


class Running(NamedTuple):
    node: str
    gpus: int
    cpu: int
    priority: int
    gang: str


class Racks(Scene):
    """Node `b1` is the second of rack `b`."""

    def __init__(self, size=8, cpu=64, **racks):
        super().__init__()
        self.size, self.cpu = size, cpu
        self.rack = {f"{rack}{n}": rack for rack, count in racks.items() for n in range(count)}
        self.running, self.minimum, self._taken = {}, {}, Counter()
        for name, rack in self.rack.items():
            self.node(name, gpus(size), cpu, {"rack": rack})

    def run(self, name, node, count, priority=1, cpu=0, gang="", **rest):
        numbers = range(self._taken[node], self._taken[node] + count)
        self._taken[node] += count
        self.running[name] = Running(node, count, cpu, priority, gang)
        if count:
            return self.holder(name, priority, node, *numbers, cpu=cpu, **rest)
        return self.pod(name, priority, node, cpu=cpu, **rest)

    def run_gang(self, gang, nodes, count, priority=1, minimum=None, cpu=0):
        self.minimum[gang] = minimum or len(nodes)
        for n, node in enumerate(nodes):
            metadata = member_of(gang, self.minimum[gang])
            self.run(f"{gang}-{n}", node, count, priority, cpu, gang, metadata=metadata)

    def wait_gang(self, gang, counts, priority=URGENT, within="rack", cpu=0, metadata=(), **spec):
        metadata = member_of(gang, len(counts), within) | dict(metadata)
        for n, count in enumerate(counts):
            if count:
                self.wanting(f"{gang}-{n}", priority, count, cpu=cpu, metadata=metadata, **spec)
            else:
                self.pod(f"{gang}-{n}", priority, cpu=cpu, metadata=metadata, **spec)

    def holds(self, wanted, nodes, gone=()):
        """Whether each pair of GPUs and CPUs fits on its node."""
        used_gpus, used_cpu = Counter(), Counter()
        staying = [(p.node, p.gpus, p.cpu) for name, p in self.running.items() if name not in gone]
        for node, count, cpu in staying + [(n, *w) for n, w in zip(nodes, wanted, strict=True)]:
            used_gpus[node] += count
            used_cpu[node] += cpu
        return all(used_gpus[n] <= self.size and used_cpu[n] <= self.cpu for n in nodes)

    def fits(self, wanted, within, gone=()):
        domains = {}
        for node, rack in self.rack.items():
            domains.setdefault(rack if within else "", []).append(node)
        ways = (way for nodes in domains.values() for way in product(nodes, repeat=len(wanted)))
        return any(self.holds(wanted, way, gone) for way in ways)

    def left_of(self, gang, gone):
        return sum(pod.gang == gang for name, pod in self.running.items() if name not in gone)

    def breaks_a_gang(self, gone):
        return any(0 < self.left_of(gang, gone) < n for gang, n in self.minimum.items())

    def evictable(self):
        return {name for name, pod in self.running.items() if pod.priority < URGENT}

    def allowed_sets(self, among):
        sets = (set(s) for n in range(len(among) + 1) for s in combinations(sorted(among), n))
        return [each for each in sets if not self.breaks_a_gang(each)]

    def cost(self, gone):
        """A gang that goes whole counts once for each GPU, or for each pod if those are more."""
        pods = [self.running[name] for name in gone]
        ranks = [pod.priority for pod in pods]
        for gang in self.minimum:
            if (members := [p for p in pods if p.gang == gang]) and not self.left_of(gang, gone):
                ranks += [members[0].priority] * (sum(p.gpus for p in members) - len(members))
        return sorted(ranks, reverse=True)


class RandomRacks(Racks):
    """Nearly full, of lone pods, gangs, and gangs with members to spare."""

    def __init__(self, seed):
        self.random = rand = random.Random(seed)
        super().__init__(4, 8, a=rand.choice([2, 3]), b=2)
        for number in range(40):
            size = rand.choice([1, 1, 1, 2, 2, 3])
            count, cpu = rand.choice([0, 1, 2, 2, 3, 4, 4]), rand.choice([0, 1, 3])
            nodes = rand.choices(list(self.rack), k=size)
            priority = rand.choice([1, 1, 1, 2, URGENT])
            if len(self.running) + size > 10 or not self.holds([(count, cpu)] * size, nodes):
                continue
            if size == 1:
                self.run(f"p{number}", nodes[0], count, priority, cpu)
            else:
                self.run_gang(f"g{number}", nodes, count, priority, rand.randint(1, size + 1), cpu)
                self.minimum[f"g{number}"] = min(self.minimum[f"g{number}"], size)
