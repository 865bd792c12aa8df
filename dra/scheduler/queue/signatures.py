"""For which other pods a rejection holds, according to the plugins' `signature` hooks.

A rejection holds for every pod of the same profile and priority that has the same signatures for
the plugins that decided: those that refused a node, in a trial too, and the PostFilters, which
found no way to make room. Any other plugin could only refuse more.

Each node is credited to the first plugin that refuses it, so some refusals are not needed: a node
that is short of CPU may lack the devices too. The cycle is run again without such plugins, or pods
that differ in their CPU requests would share nothing.

A nominee's rejection holds for like nominees on all nodes but their own, provided that every
filter judges each node by itself. When in doubt, a pod is like no other.
"""

import inspect
import logging
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import NamedTuple

from dra.api.pods import Pod
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.gangs.shapes import JUDGE_ALIKE
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.plugin_calls import HookFailed, guarded, implementing
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Code, Plugin
from dra.scheduler.framework.gang_causes import GANGS, GangShortage
from dra.scheduler.framework.signatures import NodeLocal

log = logging.getLogger(__name__)

_Hook = Callable[[Plugin, Pod], Hashable]


class PodSignature:
    """The key of an equivalence class. A plugin's odd value can only make two keys differ."""

    def __init__(self, scope: Hashable, by_plugin: Mapping[str, Hashable]) -> None:
        self.plugins = frozenset(by_plugin)
        self._key = scope, frozenset(by_plugin.items())
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        try:
            return isinstance(other, PodSignature) and self._key == other._key
        except Exception:
            return False


class SharedRejection(NamedTuple):
    signature: PodSignature
    # The plugins whose events the pod must hear of, on behalf of its class.
    rejected_by: Collection[str]


class Signatures:
    """For one profile. It calls no hook for a pod that has found a node."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._hooks = {p.name: (p, hook) for p in profile.plugins if (hook := _hook_of(p))}
        self._filters = [p.name for p in implementing(profile.plugins, "filter", "filter_nodes")]
        self._post_filters = {
            p.name for p in (*profile.at["post_filter"], *profile.at["post_filter_group"])
        }
        self._logged: set[str] = set()

    def shared(self, decision: Decision, current: PodSignature | None) -> SharedRejection | None:
        """Right after the cycle. The answer has the `current` signature if that still holds."""
        if decision.nominated_node:
            return self._among_nominees(decision)
        if not _simply_waits(decision):
            return None
        pod, rejected_by = decision.pod, decision.rejected_by
        if not rejected_by | self._post_filters <= self._hooks.keys():
            return None
        known = current.plugins if current else frozenset()
        if not rejected_by <= known:
            rejected_by = self._deciding_plugins(decision, known)
        if rejected_by <= known and current and self._signature(pod, known) == current:
            return SharedRejection(current, rejected_by)
        signature = self._signature(pod, rejected_by | self._post_filters)
        return SharedRejection(signature, rejected_by) if signature else None

    def of_gang(self, plan: Plan) -> dict[str, SharedRejection]:
        """By UID, for the members that listen. Gangs of the same shapes and spec fail alike."""
        gang, first = plan.gang, plan.decisions[0]
        is_short = first.failure and isinstance(first.failure.cause, GangShortage)
        if not (gang and is_short) or gang.placed or gang.spec.role_minimums:
            return {}
        if plan.nominations or any(d.commits or d.retry_after == 0 for d in plan.decisions):
            return {}
        listeners = {n: each for n, each in enumerate(plan.decisions) if not each.is_answered_for}
        plugins = self._post_filters.union(*(each.rejected_by for each in listeners.values()))
        if not plugins <= JUDGE_ALIKE | self._post_filters:
            return {}
        plugins.discard(GANGS)
        shapes = tuple((n, self._signature(each.pod, plugins)) for n, each in listeners.items())
        if not all(signature for _, signature in shapes):
            return {}
        whole, names = (
            (gang.spec, gang.needed(), len(plan.decisions), shapes),
            dict.fromkeys(plugins),
        )
        return {
            each.pod.uid: SharedRejection(PodSignature((whole, n), names), each.rejected_by)
            for n, each in listeners.items()
        }

    def _deciding_plugins(self, decision: Decision, known: Collection[str]) -> set[str]:
        """Fewer of the plugins that rejected the pod, if those reject it by themselves."""
        pod, now, needed = decision.pod, decision.state.now, decision.rejected_by
        optional = needed - self._post_filters
        if not optional or self._signature(pod, self._post_filters) is None:
            return needed
        # All at once usually works. Else the pod's class is kept if it can be, and so are the
        # earliest rules, such as taints, in which pods differ least.
        singly = [{p.name} for p in reversed(self._profile.plugins) if p.name in optional]
        for left_out in dict.fromkeys(map(frozenset, [optional, optional - {*known}, *singly])):
            rest = (needed - left_out) | self._post_filters
            again = self._profile.judge(pod, now, rest) if left_out & needed else None
            # A plugin may have found in that run that its rejection is the pod's alone.
            if again and _simply_waits(again) and self._signature(pod, again.rejected_by):
                needed = again.rejected_by
        return needed

    def _among_nominees(self, decision: Decision) -> SharedRejection | None:
        if decision.failure or decision.retry_after is not None:
            return None
        filters = set(self._filters) - decision.state.skipped_filters
        signature = self._signature(decision.pod, filters | self._post_filters, nominee=True)
        return SharedRejection(signature, decision.rejected_by) if signature else None

    def _signature(
        self, pod: Pod, plugins: Collection[str], *, nominee: bool = False
    ) -> PodSignature | None:
        by_plugin = {}
        for name in plugins:
            value = by_plugin[name] = self._ask(name, pod)
            if value is None or (nominee and not isinstance(value, NodeLocal)):
                return None
        # The cycle itself reads the priority, to choose the nominees that count against the pod.
        return PodSignature((self._profile.name, pod.spec.priority, nominee), by_plugin)

    def _ask(self, name: str, pod: Pod) -> Hashable:
        if name not in self._hooks:
            return None
        plugin, hook = self._hooks[name]
        try:
            return guarded(plugin, "signature", self._hashable_or_none, hook, plugin, pod)
        except HookFailed:
            return None

    def _hashable_or_none(self, hook: _Hook, plugin: Plugin, pod: Pod) -> Hashable:
        """A failure is logged once, since it may repeat for thousands of pods and fails none."""
        try:
            hash(value := hook(plugin, pod))
        except Exception:
            if plugin.name not in self._logged:
                self._logged.add(plugin.name)
                message = "Plugin %s failed in signature, so such pods are tried one by one"
                log.warning(message, plugin.name, exc_info=True)
            return None
        return value


def _hook_of(plugin: Plugin) -> _Hook | None:
    """Only a method `signature(self, pod)`. A plugin may use the name for something else."""
    hook = inspect.getattr_static(type(plugin), "signature", None)
    if not inspect.isfunction(hook) or inspect.iscoroutinefunction(hook):
        return None
    # A subclass of a built-in plugin may read more than that does.
    if hook.__module__.startswith("dra.") and not type(plugin).__module__.startswith("dra."):
        return None
    return hook if list(inspect.signature(hook).parameters)[1:] == ["pod"] else None


def _simply_waits(decision: Decision) -> bool:
    """Whether every node was refused, and nothing is under way for the pod."""
    return decision.code in (Code.UNSCHEDULABLE, Code.UNRESOLVABLE) and not (
        decision.state.feasible
        or decision.state.preferred_node
        or decision.room
        or decision.commits
        or decision.keeps_room
        or decision.asks_for_retry
        or not decision.rejected_by
    )
