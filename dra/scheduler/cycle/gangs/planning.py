"""A gang's Plan: a placement for each member that it needs, or else it holds nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.api.text import printable
from dra.scheduler.claims.quota_causes import over_limit
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.gangs.failures import held_up_by
from dra.scheduler.cycle.gangs.making_room import with_room
from dra.scheduler.cycle.gangs.member_cycle import MemberCycle
from dra.scheduler.cycle.gangs.search import AbandonedNodes, GangFit, GangSearch
from dra.scheduler.cycle.plan import Plan, Release
from dra.scheduler.framework import Code, CycleState, Status
from dra.scheduler.framework.gang_causes import GANGS
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.placement import Nomination


class GangPlanner:
    """For one cycle."""

    def __init__(
        self, profile: MemberCycle, gang: Gang, members: Sequence[Pod], now: float, avoided: int
    ) -> None:
        self._profile = profile
        self._snapshot = profile.snapshot
        self._gang = gang
        self._members = members
        self._now = now
        self._search_for = partial(GangSearch, profile, gang, members, now, avoided)
        self._search = self._search_for()

    def plan(self) -> Plan:
        profile = self._profile
        if objection := profile.pre_enqueue(self._members[0]) or profile.gang_gate.objection(
            self._gang
        ):
            return self._holding_nothing(self._all_refused(objection))
        fit = self._search.run()
        if fit.decisions:
            return replace(Plan.of(fit.decisions), gang=self._gang)
        plan = self._holding_nothing(self._refused(fit))
        settled = all(
            each.code is Code.UNSCHEDULABLE and each.retry_after != 0 for each in plan.decisions
        )
        made = self._make_room(fit, plan) if settled else None
        if made and (made.releases or any(each.room for each in made.decisions)):
            return made
        return self._replacements_that_fit(fit) or made or plan

    def _replacements_that_fit(self, fit: GangFit) -> Plan | None:
        """If they waited for each other, other pods would take the room as it comes free."""
        gang = self._gang
        if not (fit.shortage and any(gang.anchors())) or gang.may_be_scaling_up():
            return None
        most = min(fit.shortage.found, gang.needed() - 1)
        for count in dict.fromkeys((most, 1)) if most > 0 else ():
            if decisions := self._search_for(count).run().decisions:
                return replace(Plan.of(decisions), gang=gang)
        return None

    def _make_room(self, fit: GangFit, refusal: Plan) -> Plan | None:
        """`refusal` is the plan if no room can be made. The gang holds no claim by now."""
        shapes = [(shape.pods, shape.decision) for shape in fit.shapes]
        return self._release_idle_claims(refusal) or with_room(self._profile, refusal, shapes)

    def _release_idle_claims(self, refusal: Plan) -> Plan | None:
        snapshot, claims = self._snapshot, self._snapshot.claims
        unheld = (claims.by_uid[uid] for uid in sorted(claims.unheld))
        idle = [c for c in unheld if not (c.status.reserved_for or c.status.deallocation_requested)]
        if not idle:
            return None
        with snapshot.transaction():
            for claim in idle:
                claims.release(claim)
            decisions = self._search.run().decisions
        nodes = snapshot.index.mask(decision.node for decision in decisions)
        if not (released := [claim for claim in idle if self._reach(claim) & nodes]):
            return None
        reason = f"releasing {len(released)} idle claim(s) for gang {printable(self._gang.name)}"
        return replace(
            refusal,
            decisions=self._all_refused(Status.pending(reason, 0)),
            releases=(Release(released, self._members[0]),),
            nominations=tuple(Nomination(decision.pod, decision.node) for decision in decisions),
        )

    def _all_refused(self, status: Status) -> tuple[Decision, ...]:
        first, *others = self._members
        decision = Decision(first, CycleState(self._now), len(self._snapshot.index), failure=status)
        return decision, *map(decision.for_alike, others)

    def _refused(self, fit: GangFit) -> tuple[Decision, ...]:
        """One for each member."""
        refusals = {each.pod.uid: each for each in self._search.refusals(fit)}
        failure = self._failure(fit, list(refusals.values()))
        decisions = []
        for shape in fit.shapes:
            first = refusals.get(shape.pods[0].uid, shape.decision)
            for pod in shape.pods:
                own = refusals.get(pod.uid, first if pod is first.pod else None)
                decisions.append(own or first.for_alike(pod))
        for decision in decisions:
            decision.failure = failure
            if not decision.is_answered_for:
                decision.state.refused_in_trials |= {GANGS, *fit.plugins}
        return (*decisions,)

    def _failure(self, fit: GangFit, refusals: Sequence[Decision]) -> Status:
        assert fit.shortage
        name = printable(self._gang.name)
        retries = (each.retry_after for each in refusals)
        retry = min((seconds for seconds in retries if seconds is not None), default=None)
        for each in sorted(refusals, key=lambda each: each.code is not Code.ERROR):
            if failure := each.failure:
                return replace(held_up_by(self._gang, each.pod, failure), seconds=retry)
        for limit in filter(None, (over_limit(each.rejections) for each in refusals)):
            reason = f"gang {name} cannot start: {limit.summary}"
            return Status(Code.UNSCHEDULABLE, reason, retry, limit, GANGS)
        reason = f"gang {name} {fit.shortage.summary}"
        # That member's own message says more than the others' can.
        if refusals and (fit.nearest or len(fit.shapes) > 1):
            reason += f"; {refusals[0].pod.name} found no node"
        return Status(Code.UNSCHEDULABLE, reason, retry, fit.shortage, GANGS)

    def _holding_nothing(self, decisions: Sequence[Decision]) -> Plan:
        """Members that are gated let go in cycles of their own."""
        releases = []
        for decision in decisions:
            # Nobody is nominated, since the gang may not fit even with what this one would get.
            decision.post_filters = [
                (plugin, replace(result, nominated_node=""))
                for plugin, result in decision.post_filters
            ]
            if not decision.room:
                decision.post_filters += self._profile.let_go(decision.pod)
            if (room := decision.room) and room.released:
                releases.append(Release(room.released, decision.pod))
        self._note_abandoned(releases)
        # An error or a wait says nothing against the room that is held for it.
        keeps_room = decisions[0].code in (Code.ERROR, Code.PENDING)
        nominees = () if keeps_room else self._gang.waiting.values()
        return Plan(
            (*decisions,),
            releases=(*releases,),
            nominations=tuple(Nomination(info.pod, "") for info in nominees if info.nominated_node),
            gang=self._gang,
        )

    def _note_abandoned(self, releases: Sequence[Release]) -> None:
        """A driver that has refused the last member may well accept the first ones again."""
        own = (c for claims, pod in releases for c in claims if c.key in pod.claim_keys())
        if claim := next(own, None):
            memory = self._gang.memory
            abandoned = memory.get(AbandonedNodes) or memory.put(AbandonedNodes())
            abandoned[next(self._snapshot.index.names(self._reach(claim)), "")] += 1

    def _reach(self, claim: ResourceClaim) -> int:
        allocation = claim.status.allocation
        return self._snapshot.index.select(allocation.node_selector if allocation else None)
