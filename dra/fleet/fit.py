"""Whether a whole workload fits on one cluster, with nobody evicted.

The pods that are pending there go first, then what was promised to others, then the workload.

All planning runs on one thread, since the solver's caches have no locks. A plan takes it for one
pod or gang at a time, so a large one holds up neither the event loop nor the other plans.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from dra.api.base import Object
from dra.api.pods import Pod
from dra.fleet.member_snapshot import MemberSnapshot, WorkloadPods
from dra.fleet.workload import Workload
from dra.scheduler.config import PluginEntry, SchedulerConfig
from dra.scheduler.framework import Code, Status
from dra.scheduler.offline.planner import Outcome, Planner, Verdict, pending_pods
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

T = TypeVar("T")

DOES_NOT_FIT = "does not fit"

_THREAD = ThreadPoolExecutor(1, "planner")
_PREEMPTION = "DefaultPreemption"
# Each holds a snapshot of its own.
_MOST_PLANS_AT_ONCE = 8


@dataclass(frozen=True)
class Fit:
    """Whether a workload fits on a cluster. A success with a reason is uncertain."""

    status: Status
    # The devices that would stay free, of the drivers that the workload uses.
    score: int = 0
    # Every replica is bound there already.
    running: bool = False

    @staticmethod
    def unknown(why: str) -> "Fit":
        return Fit(Status.error(f"unknown: {why}"))


@dataclass(frozen=True)
class Promise:
    """A workload for which another Placement's binding reserves room on the cluster."""

    workload: Workload
    # False once it has been seen running. Its pods then hold the devices, and are nobody else's.
    holds: bool = True


async def off_loop(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work)


class Assessor:
    """Finds out whether a workload fits on a cluster, within a budget of CPU time."""

    def __init__(
        self,
        config: SchedulerConfig,
        policies: Sequence[str] = (),
        source: str = "the config",
        cpu_seconds: float = 30.0,
    ) -> None:
        """Raises InputError, which names the config by `source`."""
        self._planner = partial(
            Planner,
            config=_without_preemption(config),
            policies=policies,
            source=source,
            makes_room=False,
        )
        self.notes = self._planner(Snapshot()).notes
        self._cpu_seconds = cpu_seconds
        self._slots = asyncio.Semaphore(_MOST_PLANS_AT_ONCE)

    async def assess(
        self,
        objects: Sequence[Object],
        workload: Workload,
        promises: Sequence[Promise] = (),
        namespace: str | None = None,
    ) -> Fit:
        """Given a namespace, the reason names no holder of another."""
        try:
            async with self._slots:
                plan = _MemberPlan(self._cpu_seconds)
                await plan.begin(objects, self._planner)
                for promise in promises:
                    await plan.keep(promise)
                return await plan.assess(workload, namespace)
        except TimeoutError:
            return Fit.unknown(f"planning took over {self._cpu_seconds:g} s of CPU time")
        except Exception:
            log.exception("Failed to plan on a cluster")
            return Fit.unknown("planning failed; see the log")


class _MemberPlan:
    """One run of the planner on one cluster, in steps that leave the event loop free."""

    def __init__(self, cpu_seconds: float) -> None:
        self._seconds_left = cpu_seconds
        self._now = time.time()
        # By UID.
        self._outcomes: dict[str, Outcome] = {}
        # Whether a promise has taken pods out of the snapshot that still run.
        self._awaits_rollout = False

    async def begin(self, objects: Sequence[Object], build: Callable[[Snapshot], Planner]) -> None:
        self._member = await self._step(partial(MemberSnapshot, objects))
        self._snapshot = self._member.snapshot
        self._planner = await self._step(partial(build, self._snapshot))
        await self._try_each(await self._in_queue_order(pending_pods(self._snapshot)))

    async def keep(self, promise: Promise) -> None:
        add_workload = partial(self._member.add_workload, only_existing=not promise.holds)
        added = await self._step(partial(add_workload, promise.workload))
        self._awaits_rollout |= bool(added.replaced)
        await self._place(added.pending)

    async def assess(self, workload: Workload, namespace: str | None) -> Fit:
        added = await self._step(partial(self._member.add_workload, workload))
        if added.lacking:
            lacking = ", ".join(added.lacking)
            return Fit(Status.unresolvable(f"{DOES_NOT_FIT}: the cluster has no {lacking}"))
        await self._place(added.pending)
        return await self._step(partial(self._verdict, added, workload.unplanned, namespace))

    async def _place(self, pods: list[Pod]) -> None:
        """Again while any finds a node, since affinity may need another to go first."""
        waiting, before = self._unplaced(await self._in_queue_order(pods)), None
        while len(waiting) != before:
            await self._try_each(waiting)
            waiting, before = self._unplaced(waiting), len(waiting)

    async def _in_queue_order(self, pods: list[Pod]) -> list[Pod]:
        return await self._step(partial(self._planner.in_queue_order, pods))

    def _unplaced(self, pods: list[Pod]) -> list[Pod]:
        return [pod for pod in pods if not self._snapshot.pods[pod.uid].pod.spec.node_name]

    async def _try_each(self, pods: list[Pod]) -> None:
        """A gang has one turn, that of its first member."""
        groups: dict[object, list[Pod]] = {}
        for pod in pods:
            groups.setdefault(self._snapshot.gangs.of(pod) or pod.key, []).append(pod)
        for group in groups.values():
            await self._step(partial(self._try, group))

    def _try(self, pods: list[Pod]) -> None:
        self._outcomes |= {each.pod.uid: each for each in self._planner.plan(self._now, pods)}

    def _verdict(self, added: WorkloadPods, unplanned: Sequence[str], namespace: str | None) -> Fit:
        outcomes = [self._outcomes[pod.uid] for pod in added.pending]
        if failed := [outcome for outcome in outcomes if not outcome.node]:
            first, total = failed[0], len(added.running) + len(outcomes)
            if first.verdict is not Verdict.DOES_NOT_FIT:
                return Fit.unknown(f"pod {first.pod.key}: {first.reason}")
            why = _why_not(first, namespace)
            # A gang's reason has its own count.
            counts = total > 1 and not (first.gang and len(failed) == total)
            room = f"there is room for {total - len(failed)} of {total} pods. " * counts
            return Fit(Status.unschedulable(f"{DOES_NOT_FIT}: {room}{first.pod.key}: {why}"))
        if unplanned:
            return Fit.unknown(f"not planned: {unplanned[0]}")
        doubt = next((f"not sure: {each.reason}" for each in outcomes if each.reason), "")
        if outcomes and added.replaced and not doubt:
            doubt = f"not sure: it counts on replacing {len(added.replaced)} of its earlier pods"
        if outcomes and self._awaits_rollout and not doubt:
            doubt = "not sure: it counts on another Placement replacing earlier pods"
        used = {r.driver for each in outcomes for results in each.claims.values() for r in results}
        free = sum(
            device.allocatable and not device.holders
            for pool in self._snapshot.devices.pools()
            if pool.driver in used or not used
            for device in pool.devices
        )
        return Fit(Status(Code.SUCCESS, doubt), free, running=not outcomes)

    async def _step(self, work: Callable[[], T]) -> T:
        def timed() -> T:
            started = time.thread_time()
            result = work()
            self._seconds_left -= time.thread_time() - started
            return result

        if self._seconds_left <= 0:
            raise TimeoutError
        return await off_loop(timed)


def _why_not(outcome: Outcome, namespace: str | None) -> str:
    """Without the room that a scheduler would set out to make, since this plan makes none."""
    if outcome.decision is None:
        return outcome.reason
    others = [e for e in outcome.decision.post_filters if e[1].status.code is not Code.SUCCESS]
    return replace(outcome.decision, post_filters=others).message(namespace)


def _without_preemption(config: SchedulerConfig) -> SchedulerConfig:
    off = PluginEntry(name=_PREEMPTION, enabled=False)
    profiles = (
        profile.replace(plugins=(*(e for e in profile.plugins if e.name != _PREEMPTION), off))
        for profile in config.profiles
    )
    return config.replace(profiles=tuple(profiles))
