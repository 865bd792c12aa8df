"""Asking the plugins for room for a whole group, and turning their answer into a Plan."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dra.api.pods import Pod
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.gangs.member_cycle import MemberCycle
from dra.scheduler.cycle.gangs.search import GangSearch
from dra.scheduler.cycle.plan import Eviction, Plan
from dra.scheduler.cycle.plugin_calls import HookFailed, guarded
from dra.scheduler.framework import Code, CycleState, Plugin, PostFilterResult
from dra.scheduler.framework.groups import GroupPostFilter, GroupResult, Judgement
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.placement import Nomination, PodPlacement

_HOOK = "post_filter_group"


@dataclass
class _RefusedGroup:
    profile: MemberCycle
    gang: Gang | None
    pods: Sequence[Pod]
    needed: int
    shapes: Sequence[tuple[Sequence[Pod], Judgement]]
    nominations: Sequence[Nomination]
    now: float
    may_preempt: bool
    # The plugins that have refused a node meanwhile. Their events can open a way, too.
    refusers: set[str] = field(default_factory=set)

    def place(self, nodes: int, preferred: Mapping[str, str]) -> Sequence[PodPlacement]:
        snapshot = self.profile.snapshot
        if not self.gang:
            [pod], state = self.pods, CycleState(self.now)
            state.preferred_node = preferred.get(pod.uid, "")
            return [*filter(None, [self.decide(pod, state, nodes, None).placement])]
        with snapshot.transaction():
            for pod in self.pods:
                snapshot.nominate(Nomination(pod, preferred.get(pod.uid, "")))
            fit = GangSearch(self.profile, self.gang, self.pods, self.now).run(nodes)
        self.refusers |= fit.plugins
        return [each.placement for each in fit.decisions if each.placement]

    def decide(
        self,
        pod: Pod,
        state: CycleState,
        nodes: int,
        post_filters: Sequence[Plugin] | None,
        chooses: bool = True,
    ) -> Decision:
        asked = [] if post_filters is None else [*self.profile.member_post_filters(), *post_filters]
        decision = self.profile.decide(pod, state, asked, nodes=nodes, chooses=chooses)
        self.refusers |= decision.rejected_by
        return decision


def with_room(
    profile: MemberCycle, refusal: Plan, shapes: Sequence[tuple[Sequence[Pod], Decision]]
) -> Plan:
    """`refusal` has a decision for each pod, and ends their nominations."""
    snapshot, gang, now = profile.snapshot, refusal.gang, refusal.decisions[0].state.now
    pods = [decision.pod for decision in refusal.decisions]
    held = [info.nomination for pod in pods if (info := snapshot.nominees.get(pod.uid))]
    plugins = [plugin for plugin in profile.at[_HOOK] if isinstance(plugin, GroupPostFilter)]
    needed, evicts = gang.needed() if gang else 1, any(plugin.evicts for plugin in plugins)
    group = _RefusedGroup(profile, gang, pods, needed, shapes, held, now, evicts)
    with snapshot.transaction():
        for nomination in held:
            snapshot.nominate(Nomination(nomination.pod, ""))
        for plugin in sorted(plugins, key=lambda each: not each.evicts):
            try:
                result = guarded(plugin, _HOOK, plugin.post_filter_group, group)
            except HookFailed as failure:
                for decision in refusal.decisions:
                    decision.failure = failure.status
                return replace(refusal, nominations=())
            if result:
                _tell_decisions(refusal.decisions, plugin, result, group.refusers)
                if result.nominations or result.status.code is Code.SUCCESS:
                    return _plan(refusal, plugin, result)
    return refusal


def _tell_decisions(
    decisions: Sequence[Decision], plugin: Plugin, result: GroupResult, refusers: Collection[str]
) -> None:
    made = result.status.code is Code.SUCCESS
    nodes = {each.pod.uid: each.node for each in result.nominations if made}
    for decision in decisions:
        decision.recheck_after = result.recheck_after
        decision.keeps_room = bool(result.nominations) and not made
        if result.status.code is not Code.SKIP:
            victims = result.victims if decision is decisions[0] else ()
            own = PostFilterResult(result.status, nodes.get(decision.pod.uid, ""), victims)
            decision.post_filters.append((plugin, own))
            decision.state.refused_in_trials |= {plugin.name, *refusers}


def _plan(refusal: Plan, plugin: Plugin, result: GroupResult) -> Plan:
    nominations = {each.pod.uid: each for each in (*refusal.nominations, *result.nominations)}
    on_node = {each.node: each for each in result.nominations if each.node}
    first = next(iter(on_node.values()), Nomination(refusal.decisions[0].pod, ""))
    evictions = (
        Eviction(victim, on_node.get(victim.spec.node_name, first), plugin.name)
        for victim in result.victims
    )
    return replace(refusal, evictions=(*evictions,), nominations=(*nominations.values(),))
