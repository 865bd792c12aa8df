"""Keeps the status of PodGroups as their own scheduler would.

Coscheduling's is left out: a controller of its own writes that.
"""

import asyncio
import logging
import time
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from dra.api import kinds
from dra.api.base import Condition, Object, format_time
from dra.api.gang_forms import GANG_FORMS, membership_of
from dra.api.gangs import GangSpec
from dra.api.kinds import Kind, kind_of
from dra.api.pod_groups import PodGroup, VolcanoPodGroup
from dra.api.pods import Pod
from dra.kube import ApiError, Conflict, NotFound
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cluster.pod_status import SCHEDULED
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.gangs import GANG
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# Volcano's jobs have no pods until their group is admitted, so nothing says whose a group is.
VOLCANO_PROFILE = "volcano"
# Members change in bursts.
_DELAY_SECONDS = 0.25
_MOST_WRITES_AT_ONCE = 4

_Key = tuple[Kind[Any], str]


class GroupProgress(NamedTuple):
    minimum: int
    bound: list[Pod]
    waiting: list[Pod]
    succeeded: int
    # Why members wait, as the reason and message of a condition.
    refusal: tuple[str, str] | None

    @property
    def started(self) -> bool:
        return len(self.bound) + self.succeeded >= max(self.minimum, 1)


class PodGroupStatuses:
    def __init__(
        self, snapshot: Snapshot, live: ClusterConnection, scheduler_names: Collection[str]
    ) -> None:
        self._snapshot = snapshot
        self._live = live
        self._scheduler_names = scheduler_names
        wanted = [kinds.POD_GROUP, *[kinds.VOLCANO_GROUP] * (VOLCANO_PROFILE in scheduler_names)]
        self._kinds: list[Kind[Any]] = [kind for kind in wanted if kind in live.informers]
        self._queue: WorkQueue[_Key] = WorkQueue(self._reconcile)
        self._slots = asyncio.Semaphore(_MOST_WRITES_AT_ONCE)

    async def run(self) -> None:
        if not self._kinds:
            return
        self._live.informer(kinds.POD).subscribe(self._pod_changed)
        self._snapshot.listen(self._gang_changed)
        for kind in self._kinds:
            groups = self._live.informers[kind]
            groups.subscribe(partial(self._group_changed, kind))
            for key in groups.objects:
                self._queue.add((kind, key))
        await self._queue.run()

    def _group_changed(self, kind: Kind[Any], old: Object | None, new: Object | None) -> None:
        if new:
            self._queue.add_after((kind, new.key), _DELAY_SECONDS if old else 0)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and (membership := membership_of(pod)):
            self._add(membership.form.kind, pod.namespace, membership.name)

    def _gang_changed(self, change: Change) -> None:
        if change.kind is GANG:
            self._add(change.new.form.kind, change.new.namespace, change.new.name)

    def _add(self, kind: Kind[Any] | None, namespace: str, name: str) -> None:
        if kind and kind in self._kinds:
            self._queue.add_after((kind, f"{namespace}/{name}"), _DELAY_SECONDS)

    async def _reconcile(self, key: _Key) -> None:
        async with self._slots:
            informer = self._live.informers[key[0]]
            if (group := informer.objects.get(key[1])) is None or group.deleting:
                return
            try:
                await self._write(group, progress_of(self._snapshot, group))
            except NotFound:
                pass
            except Conflict as error:
                raise Retry from error
            except ApiError as error:
                log.warning("Cannot update the status of PodGroup %s: %s", group.key, error)
                raise Retry from error

    async def _write(self, group: PodGroup | VolcanoPodGroup, progress: GroupProgress) -> None:
        client, now = self._live.client, format_time(time.time())
        if isinstance(group, VolcanoPodGroup):
            if status := volcano_status(group, progress, now):
                try:
                    await client.patch(group, {"status": status}, "status")
                except NotFound:  # The CRD that Volcano ships has no such subresource.
                    await client.patch(group, {"status": status})
            return
        members = (*progress.bound, *progress.waiting)
        if members and all(pod.spec.scheduler_name in self._scheduler_names for pod in members):
            version = client.served.api_version(kinds.POD_GROUP)
            if status := upstream_status(group, version, progress, now):
                await client.patch(group, {"status": status}, "status")


def progress_of(snapshot: Snapshot, group: Object) -> GroupProgress:
    kind = kind_of(group)
    form = next(form for form in GANG_FORMS if form.kind is kind)
    spec, succeeded = form.complete(GangSpec(), group, None), 0
    bound: list[Pod] = []
    waiting: list[Pod] = []
    for gang in snapshot.gangs.declared_by(kind, group.namespace, group.name):
        spec, succeeded = gang.spec, gang.finished()
        waiting = [info.pod for info in gang.waiting.values()]
        for info in gang.placed.values():
            (waiting if info.assumed else bound).append(info.pod)
    conditions = (pod.condition(SCHEDULED) for pod in sorted(waiting, key=lambda pod: pod.name))
    reasons = ("Unschedulable", "SchedulerError")
    refusal = next(((c.reason, c.message) for c in conditions if c and c.reason in reasons), None)
    if spec.problem:
        refusal = "Unschedulable", f"gang {group.name} cannot start: {spec.problem}. {spec.remedy}"
    return GroupProgress(spec.minimum, bound, waiting, succeeded, refusal)


def volcano_status(group: VolcanoPodGroup, progress: GroupProgress, now: str) -> dict[str, Any]:
    """The fields that differ. Its job controller creates pods once the phase is past Pending."""
    old, active = group.status, progress.bound or progress.waiting
    if old.phase == "Completed" and not active:
        return {}
    conditions: tuple[Condition, ...] = ()
    if progress.started:
        phase = "Running" if active else "Completed"
        conditions = (Condition(type="Scheduled", status="True", reason="GangPlaced"),)
    elif progress.refusal:
        phase = "Unknown" if progress.bound else "Inqueue" if active else "Pending"
        reason, message = progress.refusal
        conditions = (
            Condition(type="Unschedulable", status="True", reason=reason, message=message),
        )
    else:
        phase = "Inqueue"
    running = sum(pod.status.phase == "Running" for pod in progress.bound)
    wanted = {"phase": phase, "running": running, "succeeded": progress.succeeded}
    status: dict[str, Any] = {k: v for k, v in wanted.items() if v != getattr(old, k)}
    stamped = tuple(_stamped(each, old.conditions, now) for each in conditions)
    if [each.wire() for each in stamped] != [each.wire() for each in old.conditions]:
        status["conditions"] = [each.wire() for each in stamped]
    return status


def upstream_status(
    group: PodGroup, api_version: str, progress: GroupProgress, now: str
) -> dict[str, Any]:
    """Empty if nothing differs. The condition tells of the group's start, so it stays True."""
    name = "PodGroupScheduled" if api_version.endswith("v1alpha2") else "PodGroupInitiallyScheduled"
    old = group.status.conditions
    known = next((each for each in old if each.type == name), None)
    if known and known.status == "True":
        return {}
    if progress.started:
        new = Condition(type=name, status="True", reason="Scheduled")
    elif progress.refusal:
        reason, message = progress.refusal
        new = Condition(type=name, status="False", reason=reason, message=message)
    else:
        return {}
    new = _stamped(new, old, now)
    if known and known.wire() == new.wire():
        return {}
    others = (each for each in old if each is not known)
    return {"conditions": [{"message": ""} | each.wire() for each in (*others, new)]}


def _stamped(new: Condition, old: Collection[Condition], now: str) -> Condition:
    same = (c.last_transition_time for c in old if (c.type, c.status) == (new.type, new.status))
    return new.replace(last_transition_time=next(same, None) or now)
