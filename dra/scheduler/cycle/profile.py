"""One set of plugins, and the scheduling cycle over them. Nothing here waits or does I/O."""

from collections.abc import Sequence
from typing import Any

from dra.api import kinds
from dra.api.errors import InputError
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.filtering import Filters
from dra.scheduler.cycle.plugin_calls import (
    HookFailed,
    ask,
    guarded,
    implementing,
    misbehaved,
    passed,
    with_time_limit,
)
from dra.scheduler.cycle.scoring import Totals
from dra.scheduler.framework import ClusterEvent, Code, CycleState, Plugin, PostFilterResult, Status
from dra.scheduler.framework.status import union
from dra.scheduler.snapshot.changes import Action
from dra.scheduler.snapshot.snapshot import Snapshot

_HOOKS = (
    *("start", "pre_enqueue", "sort_key", "pre_filter", "post_filter", "pre_score", "reserve"),
    *("permit", "pre_bind", "bind", "post_bind", "unreserve", "attempt_ended"),
)


class Profile:
    def __init__(self, name: str, plugins: Sequence[Plugin], snapshot: Snapshot) -> None:
        self.name = name
        self.plugins = plugins
        self.filters = Filters(snapshot, plugins)
        self.at = {hook: implementing(plugins, hook) for hook in _HOOKS}
        # By plugin name. Filled in by `set_up`.
        self.events: dict[str, list[ClusterEvent]] = {}
        self._snapshot = snapshot
        self._scorers = [p for p in implementing(plugins, "score", "score_nodes") if p.weight]

    def set_up(self) -> None:
        """Once the plugins have their handle. Raises InputError."""
        for plugin in self.plugins:
            try:
                if refusal := guarded(plugin, "setup", _set_up, plugin):
                    raise refusal
                self.events[plugin.name] = guarded(plugin, "events", _events_of, plugin)
            except HookFailed as failure:
                raise InputError(f"Profile {self.name}: {failure}. Fix or disable it.") from failure

    @property
    def kinds(self) -> set[Kind[Any]]:
        """What must be in the snapshot."""
        read = {kind for plugin in self.plugins for kind in plugin.watches}
        awaited = {event.kind for events in self.events.values() for event in events}
        return {kinds.POD, kinds.NODE} | read | awaited

    def sort_key(self, pod: Pod) -> tuple[float, ...]:
        """By the last QueueSort plugin. A pod for which it fails goes last."""
        for plugin in self.at["sort_key"][-1:]:
            try:
                return guarded(
                    plugin, "sort_key", lambda p: (*map(float, p.sort_key(pod)),), plugin
                )
            except HookFailed:
                return (float("inf"),)
        return ()

    def gate(self, pod: Pod) -> Status | None:
        """PreEnqueue's objection, if there is one."""
        answers = (ask(plugin, "pre_enqueue", pod) for plugin in self.at["pre_enqueue"])
        return next((status for status in answers if not passed(status)), None)

    def decide(self, pod: Pod, now: float) -> Decision:
        """Choose a node, or say why there is none and how to make room. Assumes nothing."""
        index = self._snapshot.index
        state = CycleState(now)
        state.preferred_node = self._snapshot.pods[pod.uid].nominated_node
        decision = Decision(pod, state, len(index))
        try:
            decision.failure = self._pre_filter(state, pod)
            if decision.failure:
                decision.rejections = [(index.all, decision.failure)]
            else:
                decision.rejections = self.filters.rejections(state, pod, index.all)
            state.feasible = index.all & ~union(decision.rejections)
            if state.feasible:
                decision.node = self._choose(state, pod)
            elif decision.code not in (Code.ERROR, Code.PENDING):
                self._post_filter(decision)
        except HookFailed as failure:
            decision.failure, decision.post_filters = failure.status, []
        return decision

    def reserve(self, decision: Decision) -> None:
        """Assume the pod and run Reserve. Whether or not that fails, bind or unreserve next."""
        self._snapshot.assume(decision.pod, decision.node)
        for plugin in self.at["reserve"]:
            status = ask(plugin, "reserve", decision.state, decision.pod, decision.node)
            if not passed(status):
                decision.failure = status
                return

    def permit(self, decision: Decision) -> dict[str, float]:
        """The plugins that want the pod to wait, each with its time-out."""
        timeouts: dict[str, float] = {}
        for plugin in self.at["permit"]:
            status = ask(plugin, "permit", decision.state, decision.pod, decision.node)
            if status.code is Code.WAIT:
                timeouts[plugin.name] = status.seconds or 0.0
            elif not passed(status):
                decision.failure = status
                return {}
        return timeouts

    def end_attempt(self, pod: Pod) -> None:
        for plugin in self.at["attempt_ended"]:
            ask(plugin, "attempt_ended", pod)

    def _pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        rejection = None
        for plugin in self.at["pre_filter"]:
            status = ask(plugin, "pre_filter", state, pod)
            if status.code is Code.SKIP:
                state.skipped_filters.add(plugin.name)
            elif status.code is Code.UNSCHEDULABLE:
                state.beyond_trials |= not implementing([plugin], "filter", "filter_nodes")
                rejection = rejection or status  # Preemption will need the other plugins' state.
            elif status.code is not Code.SUCCESS:
                return status
        return rejection

    def _post_filter(self, decision: Decision) -> None:
        arguments = (decision.state, decision.pod, decision.rejections)
        for plugin in self.at["post_filter"]:
            result = guarded(plugin, "post_filter", plugin.post_filter, *arguments)
            if result is None:
                continue
            if not (isinstance(result, PostFilterResult) and isinstance(result.status, Status)):
                raise HookFailed(misbehaved(plugin, "post_filter", "it gave no PostFilterResult"))
            if result.status.code is Code.ERROR:
                raise HookFailed(misbehaved(plugin, "post_filter", result.status.reason))
            decision.post_filters.append((plugin, result))
            if result.status.code is Code.SUCCESS:
                return

    def _choose(self, state: CycleState, pod: Pod) -> str:
        index = self._snapshot.index
        nodes = state.feasible & index.bit(state.preferred_node) or state.feasible
        if nodes.bit_count() > 1:
            nodes = self._score(state, pod, nodes).best(nodes)
        return next(index.names(nodes))

    def _score(self, state: CycleState, pod: Pod, nodes: int) -> Totals:
        skipped = set()
        for plugin in self.at["pre_score"]:
            status = ask(plugin, "pre_score", state, pod, nodes)
            if status.code is Code.SKIP:
                skipped.add(plugin.name)
            elif status.code is not Code.SUCCESS:
                problem = misbehaved(plugin, "pre_score", status.reason)
                raise HookFailed(status if status.code is Code.ERROR else problem)
        totals = Totals()
        for plugin in self._scorers:
            if plugin.name not in skipped:
                guarded(plugin, "score", _add_scores, totals, plugin, state, pod, nodes)
        return totals


def _add_scores(totals: Totals, plugin: Plugin, state: CycleState, pod: Pod, nodes: int) -> None:
    totals.add(plugin.normalize(state, pod, plugin.score_nodes(state, pod, nodes)), plugin.weight)


def _set_up(plugin: Plugin) -> InputError | None:
    """Bad input is not the plugin's fault."""
    try:
        plugin.setup()
    except InputError as error:
        return error
    return None


def _events_of(plugin: Plugin) -> list[ClusterEvent]:
    events = list(plugin.events())
    if not all(isinstance(e, ClusterEvent) and isinstance(e.kind, Kind) for e in events):
        raise TypeError("each must be a ClusterEvent of one of `kinds`")
    if not all(isinstance(e.action, Action) for e in events):
        raise TypeError("the action of each must be an Action")
    return [with_time_limit(plugin, event) for event in events]
