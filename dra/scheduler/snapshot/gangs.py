"""The members of each gang, and what they ask for together."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from dra.api.base import Object, object_key
from dra.api.gang_forms import GANG_FORMS, membership_of
from dra.api.gangs import (
    PREFER_ANNOTATION,
    WITHIN_ANNOTATION,
    GangSpec,
    Membership,
    quoted,
)
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.nodes import NodeInfo, PodInfo
from dra.scheduler.snapshot.slots import Slots

# Not an API object. `new` is a Gang whose waiting members, finished members or spec have changed.
GANG: Kind[Any] = Kind("Gang", "", Object)
# Up to this many, each member is told of each other's arrival.
FEW_MEMBERS = 32

_Objects = Callable[[Kind[Any]], Mapping[str, Any]]
_PodTest = Callable[[Pod], bool]
_FIELDS = (
    *("its size", WITHIN_ANNOTATION, PREFER_ANNOTATION),
    *("spec.schedulerName", "spec.priority"),
)


class Gang:
    """Follows the snapshot, transactions included. Pods that are being deleted are not members."""

    def __init__(
        self, namespace: str, first: Membership, objects: _Objects, has_our_devices: _PodTest
    ) -> None:
        self.namespace = namespace
        self.name = first.name
        self.form = first.form
        self.instance = first.instance
        # By UID. Those that are assumed count as placed.
        self.placed: dict[str, PodInfo] = {}
        self.waiting: dict[str, PodInfo] = {}
        self.succeeded: dict[str, Pod] = {}
        # Its minimum is being bound, and may yet be undone.
        self.starting = False
        # Another scheduler binds it, and by itself places the members with these UIDs.
        self.is_foreign = False
        self.left_to_others: set[str] = set()
        # The UIDs of those that PreEnqueue has last kept out, so that a wake-up need not ask all.
        self.gated: set[str] = set()
        # The UIDs of those that are really bound, and the most members that it has had at once
        # since its minimum last changed.
        self._bound: set[str] = set()
        self._most_bound = 0
        # The minimum that it ran with, if we have seen that raised.
        self._raised_from = 0
        # What the scheduler has learnt of it. Losing that costs time, not correctness.
        self.memory = Slots()
        self._said: Counter[tuple[GangSpec, str, int]] = Counter()
        self._objects = objects
        self._has_our_devices = has_our_devices

    @property
    def spec(self) -> GangSpec:
        """Has a `problem` if its members disagree."""
        specs = [spec for spec, _, _ in self._said]
        spec = next((each for each in specs if each.problem), specs[0] if specs else GangSpec())
        if len(specs) > 1:
            rows = [(s.minimum, s.within, ",".join(s.prefer), *rest) for s, *rest in self._said]
            for field, values in zip(_FIELDS, zip(*rows, strict=True), strict=True):
                if len(distinct := sorted(set(values))) > 1:
                    spec = spec.refused(
                        f"its members disagree on {field} "
                        f"({quoted(str(distinct[0]))} and {quoted(str(distinct[1]))})",
                        "Give all members the same value.",
                    )
        kind = self.form.kind
        group = self._objects(kind).get(object_key(self.namespace, self.name)) if kind else None
        member = next(iter((self.waiting or self.placed).values()), None)
        return self.form.complete(spec, group, member.pod if member else None)

    def staying(self) -> list[PodInfo]:
        """The placed members that we are not evicting."""
        return [info for info in self.placed.values() if not info.evicted]

    def finished(self) -> int:
        """How many have succeeded in this run. An earlier job may have used the same name."""
        if not self.succeeded:
            return 0
        members = [info.pod for info in (self.staying() or self.waiting.values())]
        if not members:
            return len(self.succeeded)
        owners = {_owner(pod) for pod in members} - {""}
        began = min(pod.metadata.creation_timestamp or "" for pod in members)
        return sum(
            _owner(pod) in owners or _overlapped(pod, began, bool(self.placed))
            for pod in self.succeeded.values()
        )

    def missing(self) -> int:
        """How many it lacks of its minimum. At 0, members join one by one."""
        return max(self.spec.minimum - len(self.staying()) - self.finished(), 0)

    def needed(self) -> int:
        """How many are placed in one step. A replacement waits for none that cannot be tried."""
        missing = max(self.missing() - self.waiting_for_others(), 0)
        if not (missing and self.waiting and any(self.anchors())) or self._is_scaling_up():
            return missing if self.waiting or not self.staying() else 0
        return min(missing, len(self.waiting.keys() - self.gated - self.left_to_others) or 1)

    def _is_scaling_up(self) -> bool:
        return 0 < self._raised_from <= self._most_bound < self.spec.minimum

    def may_be_scaling_up(self) -> bool:
        """Its PodGroup has been edited, and we have not seen it whole since."""
        spec = self.spec
        return spec.may_have_grown and self._most_bound < spec.minimum

    def note_minimum(self, before: int) -> None:
        was_scaling_up = 0 < self._raised_from <= self._most_bound < before
        self._raised_from = self._raised_from if was_scaling_up else before
        self._most_bound = len(self._bound)

    def includes(self, pod: Pod) -> bool:
        """Whether it is a member, or was until its deletion began."""
        said = membership_of(pod) if pod.namespace == self.namespace else None
        own = self.name, self.form, self.instance
        return said is not None and (said.name, said.form, said.instance) == own

    def owed_roles(self) -> Counter[str]:
        """By role, how many must be among those that start it. Replacements join as they come."""
        if not (minimums := self.spec.role_minimums) or self.staying():
            return Counter()
        settled = [self.waiting[uid].pod for uid in self.left_to_others if uid in self.waiting]
        settled += self.succeeded.values() if self.finished() else ()
        return Counter(dict(minimums)) - Counter(map(self.form.role, settled))

    def waiting_for_others(self) -> int:
        return len(self.waiting.keys() & self.left_to_others) if self.left_to_others else 0

    def anchors(self) -> Iterator[PodInfo]:
        """The staying members that say where the gang is. We had no say in another's launcher."""
        for info in self.placed.values():
            is_ours = not self.is_foreign or info.assumed or self._has_our_devices(info.pod)
            if is_ours and not info.evicted:
                yield info

    def values_of(self, label: str, nodes: Mapping[str, NodeInfo]) -> Iterator[str]:
        """Of a node label, for each of the `anchors` whose node has it."""
        for info in self.anchors():
            if (node := nodes.get(info.pod.spec.node_name)) and label in node.labels:
                yield node.labels[label]

    def note(self, info: PodInfo, spec: GangSpec, sign: int) -> None:
        pod = info.pod
        members = self.placed if pod.spec.node_name else self.waiting
        said = spec, pod.spec.scheduler_name, pod.spec.priority
        self._said[said] += sign
        if sign > 0:
            members[pod.uid] = info
            if pod.spec.node_name and not info.assumed:
                self._bound.add(pod.uid)
                self._most_bound = max(self._most_bound, len(self._bound))
            return
        del members[pod.uid]
        self._bound.discard(pod.uid)
        if not self._said[said]:
            del self._said[said]


class Gangs:
    def __init__(
        self, objects: _Objects, has_our_devices: _PodTest, emit: Callable[[Change], None]
    ) -> None:
        self._objects = objects
        self._has_our_devices = has_our_devices
        self._emit = emit
        # Weak, so that a gang stays one object while a transaction has taken all members out.
        self._by_key: WeakValueDictionary[Hashable, Gang] = WeakValueDictionary()
        # By pod UID.
        self._of: dict[str, Gang] = {}
        # By pod key.
        self._succeeded: dict[str, tuple[Gang, str]] = {}

    def __iter__(self) -> Iterator[Gang]:
        return iter([g for g in self._by_key.values() if g.placed or g.waiting or g.succeeded])

    def __bool__(self) -> bool:
        """Whether any has a member that has not finished."""
        return bool(self._of)

    def of(self, pod: Pod) -> Gang | None:
        return self._of.get(pod.uid) if self._of else None

    def declared_by(self, kind: Kind[Any], namespace: str, name: str) -> list[Gang]:
        keys = ((namespace, name, form, None) for form in GANG_FORMS if form.kind is kind)
        return [gang for key in keys if (gang := self._by_key.get(key))]

    def note(self, info: PodInfo, membership: Membership, sign: int) -> None:
        gang = self._gang(info.pod, membership)
        gang.note(info, membership.spec, sign)
        if sign > 0:
            self._of[info.pod.uid] = gang
        else:
            del self._of[info.pod.uid]

    def note_finished(self, key: str, pod: Pod | None) -> None:
        """The stored state of a pod that has or had succeeded. A failed one has to be replaced."""
        if known := self._succeeded.pop(key, None):
            del known[0].succeeded[known[1]]
        if pod and pod.status.phase == "Succeeded" and (membership := membership_of(pod)):
            gang = self._gang(pod, membership)
            gang.succeeded[pod.uid] = pod
            self._succeeded[key] = gang, pod.uid
            self.announce(gang)

    def note_group(self, kind: Kind[Any], old: Object | None, new: Object | None) -> None:
        """An object that may declare a gang has come, changed or gone."""
        group = new or old
        for gang in self.declared_by(kind, group.namespace, group.name) if group else ():
            before, after = (gang.form.complete(GangSpec(), g, None).minimum for g in (old, new))
            if before != after:
                gang.note_minimum(before)
            self.announce(gang)

    def announce(self, gang: Gang) -> None:
        self._emit(Change(GANG, gang, gang))

    def _gang(self, pod: Pod, membership: Membership) -> Gang:
        key = pod.namespace, membership.name, membership.form, membership.instance
        if (gang := self._by_key.get(key)) is None:
            gang = self._by_key[key] = Gang(
                pod.namespace, membership, self._objects, self._has_our_devices
            )
        return gang


def _owner(pod: Pod) -> str:
    return next((each.uid for each in pod.metadata.owner_references if each.controller), "")


def _overlapped(pod: Pod, began: str, others_run: bool) -> bool:
    """Whether it ended after that time. If it does not say, it counts while others run."""
    ready = pod.condition("Ready")
    ended = ready and ready.last_transition_time
    return ended >= began if ended else others_run
