"""Bursts and churn of pods on too few devices and CPUs, and the kubelet's part in ending them."""

import asyncio
import time
from contextlib import suppress
from itertools import count

from dra.kube import ApiError
from dra_example.fabric_allocator import RACK
from tests.faults.checker import (
    CPUS_PER_NODE,
    EXTENDED_RESOURCE,
    GANG,
    GANG_SIZE,
    GANG_WITHIN,
    NODES,
    claim_names,
    gang_of,
    gangs,
    has_finished,
    is_extended,
    node_of,
    uid,
)
from tests.faults.history import CLAIMS, PODS
from tests.faults.ledger import DEVICES_PER_NODE, DRIVER

GPU = "gpu.example.com"
_MOST_PODS = 16
_TICK = 0.05
_SECONDS_TO_BE_SEEN = 2


class Workload:
    """While `arriving`, pods come and nodes are cordoned. While `leaving`, bound pods end."""

    def __init__(self, cluster, now, rng, schedulers):
        self.arriving = self.leaving = False
        self.cordoned = set()
        # Of what arrives. Among many lone pods, few gangs get a turn.
        self.gang_share = 0.2
        self._cluster = cluster
        self._now = now
        self._rng = rng
        self._schedulers = schedulers
        self._kinds = ("gpu", "port") if cluster.minor > 30 else ("port",)
        self._extended = cluster.minor >= 34
        # Of six. Before 1.32, kube-scheduler negotiates for its own pods and heeds no quota.
        unlimited = "port" if cluster.minor < 32 and len(schedulers) > 1 else ""
        self.limits = {kind: 4 for kind in self._kinds if kind != unlimited}
        self._numbers = count()
        self._ends = {}
        # By name: its members and when they were made. None if that was cut short.
        self._gangs = {}

    async def set_up(self):
        cluster = self._cluster
        await cluster.add_class("port", DRIVER)
        if "gpu" in self._kinds:
            named = {"extendedResourceName": EXTENDED_RESOURCE} if self._extended else {}
            await cluster.add_device_class("gpu", driver=GPU, **named)
        for node in NODES:
            await cluster.add_node(node, {RACK: node}, cpu=CPUS_PER_NODE)
            if "gpu" in self._kinds:
                names = [f"{node}-gpu-{number}" for number in range(DEVICES_PER_NODE)]
                await cluster.add_slice(node, GPU, names)
        for kind in self._kinds:
            await cluster.add_template(f"{kind}-1", kind, 1)
            await cluster.add_template(f"{kind}-2", kind, 2)
            await cluster.add_claim(f"{kind}-1-shared-a", kind)
            await cluster.add_claim(f"{kind}-1-shared-b", kind)
        entries = [{"name": k, "deviceClassName": k, "limit": n} for k, n in self.limits.items()]
        spec = {"namespaces": [cluster.namespace], "devices": entries}
        await cluster.create({"kind": "DeviceQuota", "metadata": {"name": "team"}, "spec": spec})
        # Makes the PriorityClass, which must not be cut short by a fault.
        await cluster.add_pod("first", cpu=1, priority=10)

    async def run(self):
        while True:
            with suppress(ApiError):  # The API server is away at times.
                await self._end_pods()
                await self._end_broken_gangs()
                await self._cordon()
                if self.arriving:
                    await self._add_pods()
            await asyncio.sleep(_TICK)

    async def delete_claims(self):
        """Those for extended resources must go by themselves."""
        for name, claim in list(self._now[CLAIMS].items()):
            if not is_extended(claim):
                await self._cluster.delete("ResourceClaim", name)

    async def _add_pods(self):
        room = _MOST_PODS - len(self._now[PODS])
        if room > 0 and self._rng.random() < 0.15:
            for _ in range(self._rng.choice((1, 1, room))):
                is_gang = self._rng.random() < self.gang_share
                await (self._add_gang() if is_gang else self._add_pod())

    async def _add_gang(self):
        rng, gang = self._rng, f"g{next(self._numbers)}"
        within = rng.random() < 0.3
        size = 2 if within else rng.randint(2, 4)
        kinds = rng.sample(self._kinds, rng.randint(1, len(self._kinds)))
        spec = {
            "labels": {GANG: gang},
            "annotations": {GANG_SIZE: str(size), **({GANG_WITHIN: RACK} if within else {})},
            "scheduler": rng.choice(self._schedulers),
            "priority": 10 if rng.random() < 0.1 else None,
        }
        self._gangs[gang] = None
        for number in range(size):
            templates = [f"{kind}-1" for kind in kinds]
            await self._cluster.add_pod(f"{gang}-{number}", (), templates, cpu=1, **spec)
        self._gangs[gang] = {f"{gang}-{number}" for number in range(size)}, time.monotonic()

    async def _end_broken_gangs(self):
        """As a job's controller would, once a member is lost or could not be created."""
        for gang, members in gangs(self._now).items():
            names = {each["metadata"]["name"] for each in members}
            made = self._gangs[gang]
            if made and (made[0] == names or time.monotonic() < made[1] + _SECONDS_TO_BE_SEEN):
                continue
            for name in names:
                await self._cluster.delete_pod(name)

    async def _add_pod(self):
        rng, shared, own = self._rng, [], []
        for kind in rng.sample(self._kinds, rng.randint(1, len(self._kinds))):
            if rng.random() < 0.3:
                shared.append(f"{kind}-1-shared-{rng.choice('ab')}")
                own += [f"{kind}-1"] * (rng.random() < 0.3)
            else:
                own.append(f"{kind}-{rng.choice((1, 1, 1, 2))}")
        priority = 10 if rng.random() < 0.05 else None
        name, cpu = f"p{next(self._numbers)}", rng.choice((1, 1, 1, 2, 3))
        spec = {"cpu": cpu, "priority": priority, "scheduler": rng.choice(self._schedulers)}
        # Behind the fence, only our own pods can have an extended resource.
        if self._extended and spec["scheduler"] == "dra-scheduler" and rng.random() < 0.4:
            own = [each for each in own if not each.startswith("gpu")]
            limits = {"cpu": cpu, EXTENDED_RESOURCE: rng.choice((1, 1, 2))}
            shared = [each for each in shared if not each.startswith("gpu")]
            spec["containers"] = [
                {"name": "main", "image": "work", "resources": {"limits": limits}}
            ]
        await self._cluster.add_pod(name, shared, own, **spec)

    async def _end_pods(self):
        rng, now = self._rng, time.monotonic()
        for name, pod in list(self._now[PODS].items()):
            if has_finished(pod) or pod["metadata"].get("deletionTimestamp"):
                await self._cluster.delete_pod(name)
            elif not node_of(pod):
                if self.arriving and rng.random() < 0.003:
                    await self._cluster.delete("Pod", name, grace=1)
            elif gang_of(pod) and not all(map(node_of, gangs(self._now)[gang_of(pod)])):
                continue
            elif self.leaving and now > self._ends.setdefault(uid(pod), now + rng.uniform(0, 1)):
                # Kubernetes itself flaps over a finished pod that shares a claim.
                shares = any("shared" in entry for entry in claim_names(pod))
                if shares or rng.random() < 0.7:
                    await self._cluster.delete_pod(name)
                else:
                    await self._cluster.finish_pod(name)

    async def _cordon(self):
        """So that a pod no longer fits where its claims have just been allocated."""
        for node in NODES:
            cordon = node not in self.cordoned
            chance = (0.005 if cordon else 0.05) if self.arriving else not cordon
            if self._rng.random() < chance:
                self.cordoned.add(node)
                target = {"kind": "Node", "metadata": {"name": node}}
                await self._cluster.patch(target, {"spec": {"unschedulable": cordon}})
                if not cordon:
                    self.cordoned.remove(node)
