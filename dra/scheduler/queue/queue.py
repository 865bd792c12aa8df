"""Which pod is tried next. Pure: time comes from the clock that it is given.

Rejected pods with one signature form an equivalence class. A change that concerns all pods wakes
only its representative. The next pod takes over as soon as that one is placed, is gone or is
rejected for other reasons. A nominee is still woken by what concerns its own node.

The members of a gang wait as pods do. Whichever has its turn takes the others along, and one of
each shape listens for them afterwards. Through those, like gangs form classes too.

A pod is unreserved if it is rejected when it already counts on a node. Its coming and going are
changes too, so two such pods could wake each other without end. Between them, a wake-up is delayed
until a back-off has passed.
"""

import itertools
from collections.abc import Callable, Collection, Mapping
from functools import cache

from dra.api import kinds
from dra.api.base import VERSION_BUMP_ANNOTATION
from dra.api.pods import Pod
from dra.runtime.workqueue import backoff
from dra.scheduler.config import QueueConfig
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.gang_causes import GANGS
from dra.scheduler.queue.changed_nodes import ANY_NODE
from dra.scheduler.queue.queued_pods import READY, EquivalenceClass, Place, PodHeap, QueuedPod
from dra.scheduler.queue.ready import ReadyPods
from dra.scheduler.queue.signatures import PodSignature, Signatures
from dra.scheduler.queue.unschedulable import NOBODY, UnschedulablePods
from dra.scheduler.snapshot.changes import Change

__all__ = ["Place", "Queue", "QueuedPod"]

_FIRST_ERROR_BACKOFF = 0.1
# Up to this many waiting pods, a pod is also tried again when only its message could change.
FEW_PODS = 100


class Queue:
    """An attempt is `pop`, `plan`, and then `failed` or `remove`."""

    def __init__(
        self,
        profiles: Mapping[str, Profile],
        config: QueueConfig,
        clock: Callable[[], float],
        on_gated: Callable[[Pod, Status], None],
        on_work: Callable[[], None],
    ) -> None:
        # By key.
        self.pods: dict[str, QueuedPod] = {}
        self._profiles = profiles
        self._config = config
        self._clock = clock
        self._on_gated = on_gated
        self._on_work = on_work
        self._tickets = itertools.count(1)
        self._ready, self._timers = ReadyPods(next(iter(profiles.values())).snapshot), PodHeap()
        self._unschedulable = UnschedulablePods({name: p.events for name, p in profiles.items()})
        self._signatures = cache(Signatures)
        self._classes: dict[PodSignature, EquivalenceClass] = {}
        # By pod UID: how often since a change that was no pod's attempt last woke it.
        self._times_unreserved: dict[str, int] = {}
        # The pods that one of those would have woken, in order.
        self._delayed: dict[QueuedPod, None] = {}

    def put(self, pod: Pod, profile: str = "") -> None:
        """A pod that is ours to place, new or changed. By default, its profile is its scheduler."""
        queued = self.pods.get(pod.key)
        if queued is None or queued.pod.uid != pod.uid:
            self.remove(pod.key)
            profile = profile or pod.spec.scheduler_name
            queued = self.pods[pod.key] = QueuedPod(pod, next(self._tickets), profile)
            self._admit(queued, Place.ACTIVE)
            return
        old, queued.pod = queued.pod, pod
        # A nominee holds room: its class cannot answer for it, and if it is gated it must let go.
        known = ("", old.status.nominated_node_name, queued.own_node)
        newly_nominated = pod.status.nominated_node_name not in known
        if newly_nominated or _placement_facts(old) != _placement_facts(pod):
            if queued.place is Place.IN_FLIGHT:
                queued.changed_in_flight = True
            elif queued.place is Place.UNSCHEDULABLE:
                self._wake(queued, "PodUpdate")

    def remove(self, key: str) -> None:
        if queued := self.pods.pop(key, None):
            self._leave(queued)
            self._leave_class(queued)
            # If it has been placed after all, its coming was a lasting change.
            if self._times_unreserved.pop(queued.pod.uid, 0) and queued.place is Place.IN_FLIGHT:
                for other in list(self._delayed):
                    self._wake(other, "PodAdd")

    def pop(self) -> QueuedPod | None:
        """The next pod to try. It is in flight from now on."""
        now = self._clock()
        while (due := self._timers.first()) and self._timers.first_rank() <= now:
            if due.place is not Place.WOKEN:
                due.woken_by = "Timer"
            self._admit(due, Place.ACTIVE)
        if queued := self._ready.next():
            self._take_off(queued)
        return queued

    def plan(self, queued: QueuedPod, now: float) -> Plan | None:
        """Runs the pod's cycle. None if it has to let others go first, and is back.

        Every pod that has a decision in the plan is in flight.
        """
        profile = self._profiles[queued.profile]
        if not (group := self._group_of(queued)):
            return None
        index = profile.snapshot.index
        contested = index.all if ANY_NODE in queued.contested else index.mask(queued.contested)
        plan = profile.plan([each.pod for each in group], now, avoided_nodes=contested)
        chosen = index.mask(each.node or each.nominated_node for each in plan.decisions)
        if chosen & contested and not queued.has_yielded:
            queued.has_yielded = True
            self._admit(queued, Place.ACTIVE)
            return None

        if plan.gang:
            self._take_along(queued, plan)
            return plan

        [decision] = plan.decisions
        own, shared, queued.companions = queued.represents, None, ()
        if not decision.node:
            shared = self._signatures(profile).shared(decision, own.signature if own else None)
        # A pod that has evictions to carry out stays in flight, where it cannot act for its class.
        if not (shared and own and shared.signature == own.signature) or decision.commits:
            self._leave_class(queued)
        queued.signature, queued.deciding_plugins = shared or (None, ())
        queued.own_node = decision.nominated_node
        return plan

    def next_due(self) -> float | None:
        """When `pop` may next have a pod, if nothing else happens."""
        due: float | None = self._timers.first_rank()
        return due

    def failed(
        self,
        queued: QueuedPod,
        code: Code,
        rejected_by: Collection[str],
        retry_after: float | None,
        unreserved: bool = False,
        answered_for: bool = False,
    ) -> None:
        if self.pods.get(queued.pod.key) is not queued:
            return
        queued.has_yielded = False
        if queued.rejections and not answered_for:
            self._ready.note_failed_retry()
        if code is Code.ERROR:
            self._back_off(queued)
            return
        queued.errors, queued.quiet_until = 0, 0.0
        queued.backoff_ends = self._clock()
        if code is not Code.PENDING:
            queued.rejections += 1
            queued.backoff_ends += self._delay(queued.rejections)
        if unreserved:
            self._note_unreserved(queued, retry_after)
        if (
            retry_after == 0
            or queued.changed_in_flight
            or self._unschedulable.lost_track_of(queued)
        ):
            updated = queued.changed_in_flight and retry_after != 0
            self._wake(queued, "PodUpdate" if updated else "Retry")
            return
        rejected_by = rejected_by or (NOBODY,)
        awaited = {*queued.deciding_plugins}
        if not awaited or len(self.pods) <= FEW_PODS:
            awaited.update(rejected_by)
        too_soon = False
        for change in self._unschedulable.helpful_in_flight(queued, awaited):
            if not (too_soon := self._is_too_soon(queued, change)):
                self._wake_for(queued, change)
                return
        self._await_change(queued, rejected_by, awaited, retry_after)
        self._join_class(queued)
        if answered_for:
            self._unschedulable.mark_represented(queued)
        if too_soon:
            self._delay_wake_up(queued)

    def notify(self, change: Change) -> None:
        self._ready.note_change(change)
        if change.kind is kinds.QUOTA:
            self._quota_changed(change)
        for queued in self._unschedulable.helped_by(change):
            if self._is_too_soon(queued, change):
                self._delay_wake_up(queued)
            else:
                self._wake_for(queued, change)

    def _take_off(self, queued: QueuedPod) -> None:
        self._move(queued, Place.IN_FLIGHT)
        self._unschedulable.start_logging(queued)
        queued.changed_in_flight = False

    def _group_of(self, queued: QueuedPod) -> list[QueuedPod]:
        """Empty if the pod has gone back to wait, since its gang has moved on meanwhile."""
        profile = self._profiles[queued.profile]
        if not profile.snapshot.gangs.of(queued.pod):
            return [queued]
        if profile.gate(queued.pod):
            self._admit(queued, Place.ACTIVE)
            return []
        group = [self.pods[pod.key] for pod in profile.group_of(queued.pod) if pod.key in self.pods]
        if busy := [each for each in group if each is not queued and each.place is Place.IN_FLIGHT]:
            busy[0].changed_in_flight = True
            self._await_change(queued, (GANGS,), (GANGS,), self._config.max_backoff_seconds)
            return []
        return group

    def _take_along(self, first: QueuedPod, plan: Plan) -> None:
        companions = {decision.pod.uid for decision in plan.decisions}
        members = [self.pods[decision.pod.key] for decision in plan.decisions]
        for queued in members:
            if queued is not first:
                self._take_off(queued)
            queued.woken_by, queued.companions, queued.own_node = first.woken_by, companions, ""
        signatures = self._signatures(self._profiles[first.profile])
        rejections = signatures.of_gang(plan) if len(self.pods) > FEW_PODS else {}
        for queued in members:
            own, shared = queued.represents, rejections.get(queued.pod.uid)
            # An older gang may have joined while this one was woken.
            overtakes = own and (other := own.others.first()) and other.rank < queued.rank
            if overtakes or not (shared and own and shared.signature == own.signature):
                self._leave_class(queued)
            queued.signature, queued.deciding_plugins = shared or (None, ())
        for pod, node, _ in plan.nominations:
            if pod.uid in companions:
                self.pods[pod.key].own_node = node
        if first.pod.uid not in companions:
            self._admit(first, Place.ACTIVE)

    def _quota_changed(self, change: Change) -> None:
        """Whatever keeps a pod waiting, it may have gained the right to evict."""
        if change.old and change.new and change.old.spec == change.new.spec:
            return
        for queued in list(self.pods.values()):
            if queued.place is Place.IN_FLIGHT:
                queued.changed_in_flight = True
            elif queued.place is Place.UNSCHEDULABLE and not queued.is_represented:
                self._wake(queued, str(change))

    def _delay(self, times: int) -> float:
        config = self._config
        return backoff(times, config.initial_backoff_seconds, config.max_backoff_seconds)

    def _note_unreserved(self, queued: QueuedPod, retry_after: float | None) -> None:
        uid = queued.pod.uid
        times = self._times_unreserved[uid] = self._times_unreserved.get(uid, 0) + 1
        delay = self._delay(times) if retry_after is None else min(self._delay(times), retry_after)
        queued.quiet_until = self._clock() + delay

    def _is_too_soon(self, queued: QueuedPod, change: Change) -> bool:
        return change.cause in self._times_unreserved and self._clock() < queued.quiet_until

    def _delay_wake_up(self, queued: QueuedPod) -> None:
        """It stays unschedulable, so that any other change still wakes it at once."""
        if queued not in self._delayed:
            self._delayed[queued] = None
            self._set_timer(queued, queued.quiet_until)

    def _wake_for(self, queued: QueuedPod, change: Change) -> None:
        if not change.cause:
            self._times_unreserved.pop(queued.pod.uid, None)
            queued.quiet_until = 0.0
        self._wake(queued, str(change))

    def _join_class(self, queued: QueuedPod) -> None:
        if (signature := queued.signature) is None:
            return
        own = self._classes.setdefault(signature, EquivalenceClass(signature, queued))
        first = own.representative
        if first is not queued:
            if first.place is Place.UNSCHEDULABLE and queued.rank < first.rank:
                own.representative, queued, first.represents = queued, first, None
            own.others.push(queued.rank, queued)
            self._unschedulable.mark_represented(queued)
        own.representative.represents = own

    def _leave_class(self, queued: QueuedPod) -> None:
        """If it was the representative, the next pod has to find out for itself."""
        own, queued.represents = queued.represents, None
        queued.signature, queued.deciding_plugins = None, ()
        if own is None:
            return
        while successor := own.others.first():
            self._wake(successor, queued.woken_by, in_place_of=queued)
            if successor.place in READY:
                own.representative, successor.represents = successor, own
                return
        del self._classes[own.signature]

    def _wake(self, queued: QueuedPod, cause: str, in_place_of: QueuedPod | None = None) -> None:
        queued.woken_by = cause
        place = Place.WOKEN if self._clock() < queued.backoff_ends else Place.ACTIVE
        self._admit(queued, place, in_place_of)

    def _admit(self, queued: QueuedPod, place: Place, in_place_of: QueuedPod | None = None) -> None:
        profile = self._profiles[queued.profile]
        if objection := profile.gate(queued.pod):
            self._leave_class(queued)
            if objection.code is Code.ERROR:
                self._back_off(queued)
            else:
                plugins = (objection.plugin,)
                self._await_change(queued, plugins, plugins, objection.seconds)
            self._on_gated(queued.pod, objection)
            return
        if queued.place not in READY:
            self._ready.stamp(queued, in_place_of)
        self._move(queued, place)
        queued.rank = profile.sort_key(queued.pod), queued.arrival
        self._ready.push(queued)
        if place is Place.WOKEN:
            self._set_timer(queued, queued.backoff_ends)
        self._on_work()

    def _back_off(self, queued: QueuedPod) -> None:
        self._leave_class(queued)
        queued.errors += 1
        self._move(queued, Place.BACKOFF)
        delay = backoff(queued.errors, _FIRST_ERROR_BACKOFF, self._config.max_backoff_seconds)
        self._set_timer(queued, self._clock() + delay)

    def _await_change(
        self,
        queued: QueuedPod,
        rejected_by: Collection[str],
        awaited: Collection[str],
        retry_after: float | None,
    ) -> None:
        self._move(queued, Place.UNSCHEDULABLE)
        self._unschedulable.add(queued, rejected_by, awaited)
        delay = self._config.sweep_seconds
        if retry_after is not None:
            delay = min(delay, max(retry_after, 0.001))
        self._set_timer(queued, self._clock() + delay)

    def _set_timer(self, queued: QueuedPod, when: float) -> None:
        self._timers.push(when, queued)
        self._on_work()

    def _move(self, queued: QueuedPod, place: Place) -> None:
        self._leave(queued)
        queued.place = place

    def _leave(self, queued: QueuedPod) -> None:
        queued.ticket = next(self._tickets)
        self._delayed.pop(queued, None)
        self._unschedulable.remove(queued)


def _placement_facts(pod: Pod) -> object:
    """What plugins may decide by. Our own writes to the pod change none of it."""
    annotations = {
        k: v for k, v in pod.metadata.annotations.items() if k != VERSION_BUMP_ANNOTATION
    }
    return pod.spec, pod.labels, annotations, pod.status.resource_claim_statuses
