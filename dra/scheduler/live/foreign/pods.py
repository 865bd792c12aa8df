"""Follows each pending pod of another scheduler until it is bound or gone.

What is done for one follows from its stored claims alone, so a new process carries on:

    a claim waits for an owned driver    the pod is in our queue
    all are allocated, ours reserved     it is held: it counts on its node until its deadline
    anything else                        it is left alone
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.api.nomination import annotated_nomination
from dra.api.pods import Pod
from dra.kube import ApiError, Conflict
from dra.runtime.lifecycle import Background
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.claims.needs import find_claims
from dra.scheduler.claims.negotiation import own_context
from dra.scheduler.claims.readiness import unmet_condition
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.config import OwnershipConfig
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Status
from dra.scheduler.framework.gang_causes import GANGS
from dra.scheduler.live.executor import LiveExecutor
from dra.scheduler.live.foreign.claims import ForeignClaims
from dra.scheduler.live.foreign.declined_nodes import DeclinedNodes
from dra.scheduler.live.foreign.executor import ForeignExecutor
from dra.scheduler.live.foreign.late_bindings import LateBindings
from dra.scheduler.live.foreign.preemption import FIRST_REPORT, is_reported
from dra.scheduler.live.foreign.profile import foreign_profile
from dra.scheduler.live.foreign.selection import needs_us, why_stranded
from dra.scheduler.live.telemetry import SchedulerTelemetry
from dra.scheduler.queue.queue import Queue
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.ownership import OWNERSHIP
from dra.scheduler.snapshot.placement import Nomination, PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# The profile's name in the queue. No schedulerName can have a space.
FOREIGN = "other schedulers"
# How long kube-scheduler waits for volumes and for binding conditions before it gives up.
_PREPARATION_SECONDS = 600.0
# Slices come in bursts.
_SURVEY_PAUSE = 0.1
_SURVEYED = (kinds.SLICE, kinds.DEVICE_CLASS, kinds.RESOURCE_CLASS, kinds.NODE, OWNERSHIP)


@dataclass(eq=False)
class _ForeignPod:
    pod: Pod
    attempt: ForeignExecutor | None = None
    # Where it is being allocated for, or held.
    node: str = ""
    # Set while anything of ours is kept for it. On the monotonic clock.
    deadline: float | None = None
    expiring: bool = False
    over: bool = False
    told: str = ""


class ForeignPods:
    def __init__(
        self,
        config: OwnershipConfig,
        profiles: Mapping[str, Profile],
        snapshot: Snapshot,
        live: ClusterConnection,
    ) -> None:
        self._config = config
        self._own_names = set(profiles)
        self._snapshot = snapshot
        self._live = live
        self._claims = ForeignClaims(snapshot, live)
        first = next(iter(profiles.values()))
        self.profile = foreign_profile(
            FOREIGN, first, not self._claims.negotiates, config.hold_seconds
        )
        # By pod key.
        self._followed: dict[str, _ForeignPod] = {}
        self._chores = WorkQueue(self._tend, longest_backoff=10.0)
        self._survey_due = asyncio.Event()

    def open(self, queue: Queue, telemetry: SchedulerTelemetry, tasks: Background) -> None:
        """Once the cluster is listed, and before any pod is tried: holds have to count."""
        self._queue, self._telemetry = queue, telemetry
        self._snapshot.listen(self._cluster_changed)
        if self._snapshot.claims.owned:
            self._follow(tasks)
        else:
            tasks.start(self._follow_once_owning(tasks))

    async def _follow_once_owning(self, tasks: Background) -> None:
        """A fence that comes later strands other schedulers' pods, unless we serve them."""
        while not self._snapshot.claims.owned:
            self._survey_due.clear()
            await self._survey_due.wait()
        self._follow(tasks)

    def _follow(self, tasks: Background) -> None:
        self._live.pod_status.speaks_for = lambda pod: not self._is_foreign(pod)
        pods = self._live.informer(kinds.POD)
        for pod in sorted(pods.objects.values(), key=lambda p: p.metadata.creation_timestamp or ""):
            with _alone(pod):
                self._pod_changed(None, pod)
        pods.subscribe(self._pod_changed)
        self._live.informer(kinds.CLAIM).subscribe(self._claim_changed)
        tasks.start(self._chores.run())
        tasks.start(self._survey())
        tasks.start(LateBindings(self.profile, self._live, self._claims, self._is_foreign).run())

    def executor(self, plan: Plan, running: Mapping[str, LiveExecutor]) -> ForeignExecutor:
        group = {each.pod.uid: self._followed[each.pod.key] for each in plan.decisions}
        on_end = partial(self._attempt_ended, group)
        attempt = ForeignExecutor(plan, self.profile, self._live, running, self._claims, on_end)
        for foreign, decision in zip(group.values(), plan.decisions, strict=True):
            foreign.node, foreign.attempt = decision.node, attempt
        return attempt

    def gated(self, pod: Pod, objection: Status) -> None:
        """Its own scheduler knows nothing of its gang, so only we can say why it waits."""
        foreign = self._followed.get(pod.key)
        if foreign and objection.plugin == GANGS and foreign.told != objection.remedy:
            foreign.told = objection.remedy
            self._live.events.record(pod, "Warning", "FailedAllocation", objection.reason)

    def _is_foreign(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name not in self._own_names

    def _attempt_ended(self, group: Mapping[str, _ForeignPod], decision: Decision) -> bool:
        foreign = group[decision.pod.uid]
        if decision.node and not decision.failure:
            foreign.deadline = self._deadline(foreign.pod)
        foreign.attempt = None
        self._reconsider(foreign)
        self._chores.add(foreign)
        return not foreign.over and foreign.pod.key in self._queue.pods

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or not self._is_foreign(pod):
            return
        if new and not (new.spec.node_name or new.deleting or new.finished):
            if not new.spec.scheduling_gates:
                foreign = self._followed.setdefault(new.key, _ForeignPod(new))
                foreign.pod = new
                self._reconsider(foreign)
                if old and is_reported(new) and not is_reported(old):
                    self._queue.notify(Change(FIRST_REPORT, None, new))
        elif ended := self._followed.pop(pod.key, None):
            ended.pod, ended.over = pod, True
            self._dequeue(pod)
            self._snapshot.forget_node(pod)
            if ended.attempt:
                ended.attempt.abandon()
            elif ended.deadline or own_context(self._snapshot, pod):
                self._chores.add(ended)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        claim = new or old
        cleared = old and new and old.status.allocation and not new.status.allocation
        for key in sorted(self._snapshot.claim_users.get(claim.key, ()) if claim else ()):
            if foreign := self._followed.get(key):
                if old and cleared and (foreign.deadline or old.is_reserved_for(foreign.pod)):
                    self._cleared(foreign, old)
                self._reconsider(foreign)

    def _cluster_changed(self, change: Change) -> None:
        if change.kind in _SURVEYED:
            self._survey_due.set()

    async def _survey(self) -> None:
        while await self._survey_due.wait():
            self._survey_due.clear()
            for foreign in list(self._followed.values()):
                with _alone(foreign.pod):
                    self._reconsider(foreign)
                await asyncio.sleep(0)
            await asyncio.sleep(_SURVEY_PAUSE)

    def _cleared(self, foreign: _ForeignPod, claim: ResourceClaim) -> None:
        if foreign.expiring or not foreign.node:
            return
        message = (
            f"The allocation of claim {claim.name} was cleared; leaving out node {foreign.node}"
        )
        self._live.events.record(foreign.pod, "Warning", "AllocationCleared", message)
        self._refuse_node(foreign)
        if foreign.attempt:
            foreign.attempt.abandon()

    def _refuse_node(self, foreign: _ForeignPod) -> None:
        if node := self._snapshot.nodes.get(foreign.node):
            refusals = DeclinedNodes.of(self._snapshot, foreign.pod)
            refusals.refuse(node.node, time.time(), self._config.retry_seconds)
        foreign.node = ""

    def _reconsider(self, foreign: _ForeignPod) -> None:
        pod = foreign.pod
        if foreign.over or foreign.expiring:
            return
        if foreign.attempt:
            self._enqueue(pod)
            return
        claims = self._claims.claims_of(pod)
        ours = list(filter(self._claims.is_ours, claims))
        complete = all(claim.status.allocation for claim in claims)
        # A scheduler whose binding fails takes the reservation off, and tries again.
        kept = any(c.is_reserved_for(pod) for c in ours) or (ours and complete and foreign.deadline)
        if not kept:
            foreign.deadline = None
        elif foreign.deadline is None:
            foreign.deadline = self._deadline(pod)
            self._chores.add(foreign)
        self._count_on(foreign, self._node_of(foreign, claims) if kept and complete else "")
        self._note_in_gang(pod, is_ours := needs_us(self._snapshot, claims))
        if is_ours:
            self._take_nomination_over(pod)
            self._enqueue(pod)
            return
        self._dequeue(pod)
        self._end_nomination(pod)
        problem = why_stranded(self._snapshot, pod, claims)
        if problem and problem != foreign.told:
            self._live.events.record(pod, "Warning", "FailedAllocation", problem)
        foreign.told = problem

    def _note_in_gang(self, pod: Pod, is_ours: bool) -> None:
        if gang := self._snapshot.gangs.of(pod):
            gang.is_foreign = True
            is_left = not (is_ours or isinstance(find_claims(self._snapshot, pod), Status))
            if is_left != (pod.uid in gang.left_to_others):
                gang.left_to_others ^= {pod.uid}
                if pod.uid in gang.waiting:
                    self._snapshot.gangs.announce(gang)

    def _take_nomination_over(self, pod: Pod) -> None:
        """`nominatedNodeName` may only say where its scheduler would have bound it but for the
        fence. If that scheduler does evict, our cycle sees the victims, and nominates their node.
        """
        if not self._snapshot.pods[pod.uid].nomination_is_ours:
            self._snapshot.nominate(Nomination.annotated(pod))

    def _end_nomination(self, pod: Pod) -> None:
        info = self._snapshot.pods[pod.uid]
        if annotated_nomination(pod) or (info.nomination_is_ours and info.nominated_node):
            self._snapshot.nominate(Nomination(pod, ""))
            self._live.pod_status.nominate(pod, "")

    def _enqueue(self, pod: Pod) -> None:
        self._telemetry.queued(pod)
        self._queue.put(pod, FOREIGN)

    def _dequeue(self, pod: Pod) -> None:
        self._queue.remove(pod.key)
        self._telemetry.left(pod)

    def _node_of(self, foreign: _ForeignPod, claims: list[ResourceClaim]) -> str:
        """The node that we chose, as far as it can still be told."""
        index = self._snapshot.index
        reach = index.all
        for claim in claims:
            if allocation := claim.status.allocation:
                reach &= index.select(allocation.node_selector)
        if reach & index.bit(foreign.node):
            return foreign.node
        return next(index.names(reach)) if reach.bit_count() == 1 else ""

    def _count_on(self, foreign: _ForeignPod, node: str) -> None:
        foreign.node = node
        if self._snapshot.pods[foreign.pod.uid].pod.spec.node_name != node:
            self._snapshot.forget_node(foreign.pod)
            if node:
                self._snapshot.assume(PodPlacement(foreign.pod, node))

    def _deadline(self, pod: Pod) -> float:
        slow = any(map(unmet_condition, self._claims.claims_of(pod))) or any(
            volume.persistent_volume_claim or volume.ephemeral is not None
            for volume in pod.spec.volumes
        )
        return time.monotonic() + self._config.hold_seconds + slow * _PREPARATION_SECONDS

    async def _tend(self, foreign: _ForeignPod) -> None:
        pod = foreign.pod
        if foreign.attempt:
            return  # It comes up again when the attempt ends.
        try:
            if foreign.over and foreign.deadline and not pod.spec.node_name:
                await self._claims.give_back(pod)
            elif foreign.over:
                await self._claims.close_context(pod)
            elif foreign.deadline and foreign.deadline <= time.monotonic():
                await self._expire(foreign)
            elif foreign.deadline:
                self._chores.add_after(foreign, foreign.deadline - time.monotonic())
                if all(claim.status.allocation for claim in self._claims.claims_of(pod)):
                    await self._claims.close_context(pod)
        except ApiError as error:
            if not isinstance(error, Conflict):
                log.warning("Cannot tidy up after pod %s yet: %s", pod.key, error)
            raise Retry from error

    async def _expire(self, foreign: _ForeignPod) -> None:
        pod = foreign.pod
        foreign.expiring = True
        self._dequeue(pod)
        released = await self._claims.give_back(pod)
        foreign.expiring = False
        if foreign.over or not released:
            return
        message = f"{pod.spec.scheduler_name} did not bind the pod in time; released its devices"
        self._live.events.record(pod, "Warning", "HoldExpired", message)
        log.warning("Pod %s: %s", pod.key, message)
        self._refuse_node(foreign)
        DeclinedNodes.of(self._snapshot, pod).expire(time.time(), self._config.retry_seconds)
        foreign.deadline = None
        self._reconsider(foreign)


@contextmanager
def _alone(pod: Pod) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("Failed to consider pod %s", pod.key)
