"""One set of plugins, and the scheduling cycle over them: a group of pods in, a Plan out.

Nothing here waits or does I/O, and a transaction leaves the snapshot as it was.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dra.api import kinds
from dra.api.errors import InputError
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.scheduler.config import GangConfig
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.filtering import Filters
from dra.scheduler.cycle.gangs.gate import GangGate
from dra.scheduler.cycle.gangs.making_room import with_room
from dra.scheduler.cycle.gangs.planning import GangPlanner
from dra.scheduler.cycle.gangs.shapes import JUDGE_ALIKE
from dra.scheduler.cycle.gangs.short import unless_short_for_good
from dra.scheduler.cycle.placing import Placements
from dra.scheduler.cycle.plan import Plan
from dra.scheduler.cycle.plugin_calls import (
    HookFailed,
    ask,
    guarded,
    implementing,
    misbehaved,
    passed,
    with_time_limit,
)
from dra.scheduler.cycle.scoring import Scorers
from dra.scheduler.cycle.trial import open_trial
from dra.scheduler.framework import ClusterEvent, Code, CycleState, Plugin, PostFilterResult, Status
from dra.scheduler.framework.groups import GroupPostFilter
from dra.scheduler.framework.status import union
from dra.scheduler.snapshot.changes import Action
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot

_HOOKS = (
    *("start", "pre_enqueue", "sort_key", "post_filter", "reserve", "permit"),
    *("pre_bind", "bind", "post_bind", "unreserve", "attempt_ended"),
)


class Profile:
    def __init__(
        self, name: str, plugins: Sequence[Plugin], snapshot: Snapshot, gangs: GangConfig
    ) -> None:
        self.name = name
        self.gang_config = gangs
        self.plugins = plugins
        self.snapshot = snapshot
        self.filters = Filters(snapshot, plugins)
        self.placements = Placements(snapshot, plugins)
        self.trial = partial(open_trial, snapshot, self.filters, self.placements)
        self.at = {hook: implementing(plugins, hook) for hook in _HOOKS}
        for hook in ("room", "let_go", "confirm"):
            self.at[hook] = [p for p in implementing(plugins, hook) if p.name in JUDGE_ALIKE]
        self.at["post_filter_group"] = [p for p in plugins if isinstance(p, GroupPostFilter)]
        # By plugin name. Filled in by `set_up`.
        self.events: dict[str, list[ClusterEvent]] = {}
        self.gang_gate = GangGate(self.pre_enqueue)
        # Besides those that judge alike members alike: the plugins that a gang's count asks.
        self.always_asked: set[str] = set()
        self._scorers = Scorers(plugins)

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
        """PreEnqueue's objection. A pod that holds something first gets a cycle, to let go."""
        objection = self.pre_enqueue(pod)
        if gang := self.snapshot.gangs.of(pod):
            self.gang_gate.note(gang, pod, is_gated=bool(objection))
            objection = objection or self.gang_gate.objection(gang)
        if not objection or objection.code is Code.ERROR:
            return objection
        return None if self._holds_something(pod) or (gang and self.let_go(pod)) else objection

    def group_of(self, pod: Pod) -> list[Pod]:
        """What to `plan` when it is this pod's turn. It is among them."""
        gang = self.snapshot.gangs.of(pod)
        if gang and self.gang_gate.goes_together(gang):
            group = self.gang_gate.group(gang, pod.spec.scheduler_name)
            if any(member.uid == pod.uid for member in group):
                return group
        return [pod]

    def plan(
        self, group: Sequence[Pod], now: float, preferred_node: str = "", avoided_nodes: int = 0
    ) -> Plan:
        """All of the pods or none. Each is judged with those before it in their places.

        Room is made only for a lone pod or a whole gang, since other evictions could be in vain.
        One of `avoided_nodes` is chosen only if no other node is feasible.
        """
        gang = self.snapshot.gangs.of(group[0])
        if gang and (self.gang_gate.goes_together(gang) or self._is_kept_out(gang, group[0])):
            plan = GangPlanner(self, gang, group, now, avoided_nodes).plan()
        else:
            plan = self._plan_in_turn(group, now, preferred_node, avoided_nodes)
            decision = plan.decisions[0]
            if len(group) == 1 and decision.code is Code.UNSCHEDULABLE and not decision.room:
                plan = with_room(self, plan, [(group, decision)])
        patience = self.gang_config.short_seconds
        return unless_short_for_good(self.snapshot, gang, plan, patience) if gang else plan

    def _plan_in_turn(
        self, group: Sequence[Pod], now: float, preferred_node: str, avoided_nodes: int
    ) -> Plan:
        decisions: list[Decision] = []
        post_filters = self.at["post_filter"] if len(group) == 1 else []
        with self.snapshot.transaction():
            for pod in group:
                if decisions:
                    if not (placement := decisions[-1].placement):
                        break
                    self.snapshot.assume(placement)
                state = CycleState(now)
                state.preferred_node = self.snapshot.pods[pod.uid].nominated_node or preferred_node
                decisions.append(self.decide(pod, state, post_filters, avoided_nodes))
        return Plan.of(decisions)

    def judge(self, pod: Pod, now: float, plugins: Collection[str]) -> Decision:
        """What if only these plugins filtered? It finds the feasible nodes, and chooses none."""
        state = CycleState(now)
        state.skipped_filters = {p.name for p in self.plugins if p.name not in plugins}
        return self.decide(pod, state, self.at["post_filter"], chooses=False)

    def plan_on(self, pod: Pod, node: str, now: float) -> Plan:
        """Only the devices and volumes, for a pod that somebody else has bound."""
        decision = Decision(pod, CycleState(now), 1)
        try:
            _record(decision, self.placements.on_given_node(decision.state, pod, node))
        except HookFailed as failure:
            decision.failure = failure.status
        return Plan.of([decision])

    def end_attempt(self, pod: Pod) -> None:
        for plugin in self.at["attempt_ended"]:
            ask(plugin, "attempt_ended", pod)

    def member_post_filters(self) -> list[Plugin]:
        """Those that evict nobody."""
        return [
            plugin
            for plugin in self.at["post_filter"]
            if plugin in self.placements.plugins or plugin.name in self.always_asked
        ]

    def let_go(self, pod: Pod) -> list[tuple[Plugin, PostFilterResult]]:
        """How a member whose gang cannot start gives back what it holds."""
        return [(plugin, result) for plugin in self.at["let_go"] if (result := plugin.let_go(pod))]

    def pre_enqueue(self, pod: Pod) -> Status | None:
        answers = (ask(plugin, "pre_enqueue", pod) for plugin in self.at["pre_enqueue"])
        return next((status for status in answers if not passed(status)), None)

    def _is_kept_out(self, gang: Gang, pod: Pod) -> bool:
        return bool(self.gang_gate.objection(gang) or self.pre_enqueue(pod))

    def _holds_something(self, pod: Pod) -> bool:
        return pod.uid in self.snapshot.nominees or bool(self.snapshot.claims.reserved_for(pod.uid))

    def decide(
        self,
        pod: Pod,
        state: CycleState,
        post_filters: Sequence[Plugin],
        avoided: int = 0,
        nodes: int = -1,
        chooses: bool = True,
    ) -> Decision:
        """One pod's turn in a cycle, among `nodes`."""
        index = self.snapshot.index
        decision = Decision(pod, state, len(index))
        nodes &= index.all
        if self._holds_something(pod) and (objection := self.pre_enqueue(pod)):
            decision.failure = replace(objection, code=Code.UNRESOLVABLE)
            post_filters = [each for each in post_filters if each in self.placements.plugins]
        try:
            # What is held for nominees depends on the pod, so it ends with the pod's turn.
            with self.snapshot.transaction():
                decision.failure = decision.failure or self.filters.pre_filter(state, pod)
                if decision.failure:
                    decision.rejections = [(nodes, decision.failure)]
                else:
                    decision.rejections = self.filters.rejections(state, pod, nodes)
                state.feasible = nodes & ~union(decision.rejections)
                if state.feasible and chooses:
                    node = self._choose(state, pod, avoided)
                    _record(decision, self.placements.after_filters(state, pod, node))
                elif not state.feasible and decision.code not in (Code.ERROR, Code.PENDING):
                    self._post_filter(decision, post_filters)
        except HookFailed as failure:
            decision.failure, decision.post_filters = failure.status, []
        return decision

    def _post_filter(self, decision: Decision, plugins: Sequence[Plugin]) -> None:
        arguments = (decision.state, decision.pod, decision.rejections)
        for plugin in plugins:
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

    def _choose(self, state: CycleState, pod: Pod, avoided: int) -> str:
        index = self.snapshot.index
        nodes = state.feasible & index.bit(state.preferred_node)
        nodes = nodes or state.feasible & ~avoided or state.feasible
        if nodes.bit_count() > 1:
            nodes = self._scorers.best(state, pod, nodes)
        return next(index.names(nodes))


def _record(decision: Decision, found: PodPlacement | Status) -> None:
    if isinstance(found, PodPlacement):
        decision.placement = found
    else:
        decision.failure = found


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
