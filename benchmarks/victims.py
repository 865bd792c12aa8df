"""How many pods are evicted in vain while pods of all sizes and priorities come and go."""

import asyncio
import json
import random
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from benchmarks import loads
from benchmarks.loads import DEVICES_PER_NODE, OURS
from benchmarks.rig import PODS, Figures, InvalidRun, Rig, fresh_rig
from dra.kube import ApiError
from dra.runtime.lifecycle import Background, background
from dra.testing.shapes import Object, name_of

_SIZES = (1, 1, 1, 2, 2, 4, 8)
# The PriorityClasses to draw from.
TWO_TIERS = ("", "high")
THREE_TIERS = ("", "", "", "middle", "middle", "high")
_LIFE_SECONDS = (10.0, 30.0)
_STOPPING_SECONDS = 2.0
# The devices asked for, as a share of those that there are.
_DEMAND = 1.5
_YOUNG_SECONDS = 1.0
# Nothing else on the API server says whom a victim was evicted for.
_EVICTED_FOR = re.compile(r"Preempted by pod (\S+), .* on node (\S+)")


class Evicted(NamedTuple):
    preemptor: str
    node: str
    seconds_bound: float


class _Kubelets:
    """Ends each pod when its life is over, and some time after it is told to stop."""

    def __init__(self, rig: Rig, tasks: Background, *, abrupt: bool) -> None:
        self.lives: dict[str, float] = {}
        self.nodes: dict[str, str] = {}
        self.priorities: dict[str, int] = {}
        self.victims: dict[str, Evicted] = {}
        self._rig, self._tasks, self._abrupt = rig, tasks, abrupt
        self._bound_at: dict[str, float] = {}
        self._stopping: set[str] = set()

    async def run(self, version: str) -> None:
        async for line in self._rig.changes(PODS, version):
            self._see(json.loads(line)["object"])

    def _see(self, pod: Object) -> None:
        name, now = name_of(pod), time.monotonic()
        if (node := pod["spec"].get("nodeName")) and name not in self.nodes:
            self.nodes[name], self._bound_at[name] = node, now
            self.priorities[name] = pod["spec"]["priority"]
            self._tasks.start(self._end(name, self.lives[name], at_once=self._abrupt))
        for condition in pod["status"].get("conditions", ()):
            if condition["type"] == "DisruptionTarget" and name not in self.victims:
                if not (found := _EVICTED_FOR.match(condition["message"])):
                    raise InvalidRun(f"cannot tell why {name} was evicted: {condition['message']}")
                self.victims[name] = Evicted(found[1], found[2], now - self._bound_at[name])
        if "deletionTimestamp" in pod["metadata"] and name not in self._stopping:
            self._stopping.add(name)
            self._tasks.start(self._end(name, _STOPPING_SECONDS, at_once=True))

    async def _end(self, name: str, after: float, *, at_once: bool) -> None:
        await asyncio.sleep(after)
        with suppress(ApiError):  # It has gone already.
            await (
                self._rig.remove(name) if at_once else self._rig.call("DELETE", f"{PODS}/{name}")
            )


async def measure(
    nodes: int, seconds: int, classes: Sequence[str], *, abrupt: bool = False
) -> Figures:
    """`abrupt`: a pod whose life is over goes at once, so nothing announces its room."""
    chance = random.Random(0)
    device_seconds = sum(_SIZES) / len(_SIZES) * sum(_LIFE_SECONDS) / 2
    rate = _DEMAND * nodes * DEVICES_PER_NODE / device_seconds
    async with fresh_rig() as rig, background() as tasks:
        await rig.create_all([*loads.priority_classes(), *loads.cluster(nodes)])
        await rig.ready(rig.start_ours("scheduler"))
        kubelets = _Kubelets(rig, tasks, abrupt=abrupt)
        holders: dict[tuple[str, str], list[str]] = {}
        tasks.start(kubelets.run(await rig.version()))
        tasks.start(_record_holders(rig, holders))
        due = time.monotonic()
        for number in range(round(rate * seconds)):
            due += chance.expovariate(rate)
            await asyncio.sleep(due - time.monotonic())
            name, size, rank = f"p{number}", chance.choice(_SIZES), chance.choice(classes)
            kubelets.lives[name] = chance.uniform(*_LIFE_SECONDS)
            await rig.create(loads.claim(name, size))
            await rig.create(loads.pod(name, OURS, priorityClassName=rank))
        while any(each.preemptor not in kubelets.nodes for each in kubelets.victims.values()):
            await asyncio.sleep(0.1)
        return shares(kubelets.victims, kubelets.nodes, kubelets.priorities, holders.values())


async def _record_holders(rig: Rig, holders: dict[tuple[str, str], list[str]]) -> None:
    """For each device, the claims that have had it, in order. A claim has its pod's name."""
    version = (await rig.call("GET", rig.claims))["metadata"]["resourceVersion"]
    async for line in rig.changes(rig.claims, version):
        claim = json.loads(line)["object"]
        allocation = claim["status"].get("allocation")
        for result in allocation["devices"]["results"] if allocation else ():
            own = holders.setdefault((result["pool"], result["device"]), [])
            if own[-1:] != [name_of(claim)]:
                own.append(name_of(claim))


def shares(
    victims: Mapping[str, Evicted],
    nodes: Mapping[str, str],
    priorities: Mapping[str, int],
    holders: Iterable[Sequence[str]],
) -> Figures:
    """`nodes` and `priorities` are those of the pods that were bound.

    A pod was evicted in vain if none of its devices went next to a pod of higher priority.
    """
    if not victims:
        raise InvalidRun("nobody was evicted; use a larger --scale")
    made_way = {
        former
        for own in holders
        for former, later in pairwise(name for name in own if name in priorities)
        if priorities[later] > priorities[former]
    }
    elsewhere = sum(nodes[each.preemptor] != each.node for each in victims.values())
    young = sum(each.seconds_bound < _YOUNG_SECONDS for each in victims.values())
    return {
        "pods bound": len(nodes),
        "victims": len(victims),
        "% in vain": 100 * len(victims.keys() - made_way) / len(victims),
        "% for a pod bound elsewhere": 100 * elsewhere / len(victims),
        "% within 1 s of their binding": 100 * young / len(victims),
    }
