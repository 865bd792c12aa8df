"""Where all that a gang needs would fit, as the snapshot or a transaction on it stands.

First the plugins count, for each shape of member, how many each node could take. No count is too
low, so a domain that is short by them is never tried. The others are tried best first, by running
the ordinary cycle for each member with those before it in their places.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from dra.api.pods import Pod
from dra.scheduler.claims.alike_pods import AlikePods
from dra.scheduler.claims.needs import ClaimNeeds
from dra.scheduler.claims.quota_allowances import NominatedGang
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.gangs.domains import Candidate, Domains
from dra.scheduler.cycle.gangs.member_cycle import MemberCycle
from dra.scheduler.cycle.gangs.shapes import (
    JUDGE_ALIKE,
    MemberShape,
    alike_members,
    follow_the_first,
    keeps_to_its_node,
    one_to_a_node,
)
from dra.scheduler.cycle.plugin_calls import HookFailed, guarded
from dra.scheduler.framework import Code, CycleState, Plugin
from dra.scheduler.framework.gang_causes import GangShortage
from dra.scheduler.framework.status import Unanswered, refused_for, union
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.node_numbers import NodeNumbers
from dra.scheduler.snapshot.placement import Nomination

# Of unlike members, in one set of nodes.
_MOST_ORDERS = 3
# Nodes with room for more members than this, and than the gang has, count as equally roomy.
_MOST_COUNTED = 127


class AbandonedNodes(Counter[str]):
    """In a gang's memory: where it has had to give claims back. Other domains go first."""


@dataclass
class Attempt:
    """On one set of nodes, with the shapes in one order."""

    domain: str
    nodes: int
    order: Sequence[MemberShape]
    # The solver leaves each member's node the devices for those that are to follow there.
    looks_ahead: bool = False
    placed: list[Decision] = field(default_factory=list)
    # The last member that found no node.
    refused: Decision | None = None


@dataclass
class GangFit:
    # With a placement each, for as many members as are needed. Empty if they do not fit.
    decisions: Sequence[Decision]
    shapes: Sequence[MemberShape]
    # The rest is for a gang that does not fit.
    shortage: GangShortage | None = None
    # The one that came nearest, unless counting ruled every domain out.
    nearest: Attempt | None = None
    # Those whose events could help.
    plugins: set[str] = field(default_factory=set)


class GangSearch:
    def __init__(
        self,
        profile: MemberCycle,
        gang: Gang,
        members: Sequence[Pod],
        now: float,
        avoided: int = 0,
        needed: int = 0,
    ) -> None:
        """`members` wait, and have passed their gates. By default, the gang says how many."""
        self._profile = profile
        self._snapshot = profile.snapshot
        self._gang = gang
        self._members = members
        self._now = now
        self._avoided = avoided
        self._needed = needed or gang.needed()
        self._owed_roles = gang.owed_roles()
        self._alike = alike_members(self._snapshot, members)
        nominees = self._snapshot.nominees
        self._nominated = {
            p.uid: nominees[p.uid].nominated_node for p in members if p.uid in nominees
        }
        self._after_evictions = False

    def run(self, nodes: int = -1, *, after_evictions: bool = False) -> GangFit:
        """Changes nothing. `after_evictions` is as in a trial."""
        self._after_evictions = after_evictions
        nodes &= self._snapshot.index.all
        with self._without_own_nominations():
            shapes = [self._survey(pods, nodes) for pods in self._alike]
            shapes.sort(key=lambda shape: shape.room.total(nodes))
            fit = GangFit((), shapes)
            found = self._search(fit)
        if not fit.decisions:
            fit.shortage = self._shortage(fit, found)
            for shape in shapes:
                fit.plugins |= shape.limited_by | shape.decision.rejected_by
                if one_to_a_node(shape.pods[0]):
                    fit.plugins |= {"NodePorts", "InterPodAffinity"}
        return fit

    def refusals(self, fit: GangFit) -> list[Decision]:
        """Of members that found no node, with the word of the PostFilters that evict nobody."""
        post_filters = self._profile.member_post_filters()
        with self._without_own_nominations():
            if nearest := fit.nearest:
                again = Attempt(nearest.domain, nearest.nodes, nearest.order, nearest.looks_ahead)
                self._place(again, post_filters)
                return [again.refused] if again.refused else []
            found = []
            for shape in fit.shapes:
                state, rejections = shape.decision.state, shape.decision.rejections
                if not state.feasible or refused_for(rejections, Unanswered.UNDECIDED):
                    pod, refused = shape.pods[0], union(rejections)
                    state = self._survey_state()
                    found.append(self._profile.decide(pod, state, post_filters, nodes=refused))
            return found

    @contextmanager
    def _without_own_nominations(self) -> Iterator[None]:
        """Room that is held for one member is there for all."""
        with self._snapshot.transaction():
            for uid in self._nominated:
                self._snapshot.nominate(Nomination(self._snapshot.pods[uid].pod, ""))
            yield

    def _state(self) -> CycleState:
        state = CycleState(self._now)
        state.after_evictions = self._after_evictions
        if self._nominated:
            state.put(NominatedGang())
        return state

    def _survey_state(self) -> CycleState:
        state = self._state()
        state.skipped_filters = {plugin.name for plugin in self._profile.plugins} - JUDGE_ALIKE
        state.skipped_filters -= self._profile.always_asked
        return state

    def _survey(self, pods: Sequence[Pod], nodes: int) -> MemberShape:
        pod, state, filters = pods[0], self._survey_state(), self._profile.filters
        shape = MemberShape(pods, decision := Decision(pod, state, len(self._snapshot.index)))
        try:
            with self._snapshot.transaction():
                if failure := filters.pre_filter(state, pod):
                    decision.failure, decision.rejections = failure, [(nodes, failure)]
                    return shape
                decision.rejections = filters.rejections(state, pod, nodes)
                state.feasible = nodes & ~union(decision.rejections)
                most = 1 if one_to_a_node(pod) else max(len(pods), _MOST_COUNTED)
                self._count(shape, NodeNumbers.all_at(most, state.feasible))
        except HookFailed as failed:
            decision.failure = failed.status
        return shape

    def _count(self, shape: MemberShape, room: NodeNumbers) -> None:
        pod, state = shape.pods[0], shape.decision.state
        limits: dict[str, int] = {}
        for plugin in self._profile.at["room"] if state.feasible else ():
            if plugin.name not in state.skipped_filters:
                before, room = room, guarded(plugin, "room", plugin.room, state, pod, room)
                same = before.minus(room).below(1, state.feasible)
                limits = {name: nodes & same for name, nodes in limits.items()}
                limits[plugin.name] = state.feasible & ~same
        shape.room, shape.limited_by = room, {name for name, nodes in limits.items() if nodes}

    def _search(self, fit: GangFit) -> dict[str, int]:
        """Returns how many fit in each domain, at most."""
        index, spec = self._snapshot.index, self._gang.spec
        domains = Domains(index, fit.shapes)
        usable = reduce(or_, (shape.decision.state.feasible for shape in fit.shapes))
        parts = domains.split(spec.within, usable) if spec.within else {"": usable}
        found = {value: domains.holds(mask) for value, mask in parts.items()}
        # Once members are placed, the score draws the others to them.
        prefer = () if any(self._gang.anchors()) else spec.prefer
        candidates = [
            candidate
            for value, mask in parts.items()
            if found[value] >= self._needed
            for candidate in domains.candidates(value, mask, prefer)
        ]
        for candidate in self._in_order(candidates, parts):
            if found[candidate.domain] >= self._needed:
                found[candidate.domain] = 0
            for attempt in self._attempts(candidate, fit.shapes, domains):
                self._place(attempt)
                if len(attempt.placed) >= self._needed:
                    fit.decisions = attempt.placed
                    return found
                found[attempt.domain] = max(found[attempt.domain], len(attempt.placed))
                refused = attempt.refused
                fit.plugins |= refused.rejected_by if refused else set()
                halts = refused is not None and refused.code in (Code.ERROR, Code.PENDING)
                if halts or not fit.nearest or len(attempt.placed) > len(fit.nearest.placed):
                    fit.nearest = attempt
                if halts:
                    return {attempt.domain: len(attempt.placed)}
        return found

    def _in_order(self, candidates: list[Candidate], parts: dict[str, int]) -> list[Candidate]:
        index = self._snapshot.index
        abandoned = NodeNumbers()
        for name, times in (self._gang.memory.get(AbandonedNodes) or {}).items():
            abandoned.flip(index.bit(name), times)
        candidates.sort(
            key=lambda each: (
                abandoned.total(parts[each.domain]),
                bool(each.nodes & self._avoided),
                each.rank,
                each.domain,
            )
        )
        # Others may have been evicted for this room.
        held = index.mask(self._nominated.values())
        return sorted(candidates, key=lambda each: bool(held & ~each.nodes)) if held else candidates

    def _attempts(
        self, candidate: Candidate, shapes: Sequence[MemberShape], domains: Domains
    ) -> Iterator[Attempt]:
        """Each is run, and has failed, before the next is made."""
        nodes, index = candidate.nodes, self._snapshot.index
        while domains.holds(nodes) >= self._needed:
            order = shapes
            for _ in range(min(len(shapes), _MOST_ORDERS)):
                yield (attempt := Attempt(candidate.domain, nodes, order))
                if _lacked_devices(attempt):
                    yield Attempt(candidate.domain, nodes, order, looks_ahead=True)
                refused = attempt.refused.pod if attempt.refused else None
                first = [shape for shape in order if any(pod is refused for pod in shape.pods)]
                if first == order[:1]:
                    order = order[::-1]
                else:
                    order = [*first, *(shape for shape in order if shape not in first)]
            used = index.mask(decision.node for decision in attempt.placed)
            if not (used and follow_the_first(self._members)):
                return
            if len(shapes) == 1 and keeps_to_its_node(attempt.placed[0], self._members):
                used |= shapes[0].room.below(self._needed, nodes)
            nodes &= ~used

    def _place(self, attempt: Attempt, post_filters: Sequence[Plugin] = ()) -> None:
        snapshot, placed = self._snapshot, attempt.placed
        spare = len(self._members) - self._needed
        # A driver's devices are unknown to us, so each member asks for another node. But a claim
        # that is shared will be allocated for the node of its first user.
        asked, sharing = 0, dict[str, str]()
        owed = self._owed_roles.copy()
        with snapshot.transaction():
            for shape in attempt.order:
                taken = NodeNumbers()
                for position, pod in enumerate(shape.pods):
                    role = self._gang.form.role(pod) if owed else ""
                    if not owed[role] and len(placed) + owed.total() >= self._needed:
                        spare -= 1  # The places that are left belong to other roles.
                        continue
                    state = self._state()
                    if attempt.looks_ahead:
                        state.put(AlikePods(shape.room.minus(taken), len(shape.pods) - position))
                    shared = next(filter(None, map(sharing.get, pod.claim_keys())), "")
                    state.preferred_node = shared or self._nominated.get(pod.uid, "")
                    decision = self._profile.decide(
                        pod, state, post_filters, asked or self._avoided, attempt.nodes
                    )
                    if placement := decision.placement:
                        placed.append(decision)
                        owed[role] = max(owed[role] - 1, 0)
                        if len(placed) == self._needed:
                            return
                        snapshot.assume(placement)
                        bit = snapshot.index.bit(decision.node)
                        taken = taken.plus(NodeNumbers.all_at(1, bit))
                        if keys := _negotiated_claims(state):
                            asked |= bit
                            sharing |= dict.fromkeys(keys, decision.node)
                        continue
                    attempt.refused = decision
                    speaks_for_all = decision.rejected_by <= JUDGE_ALIKE
                    spare -= len(shape.pods) - position if speaks_for_all else 1
                    if spare < 0 or decision.code is Code.ERROR:
                        return
                    if speaks_for_all:
                        break

    def _shortage(self, fit: GangFit, found: dict[str, int]) -> GangShortage:
        label, everywhere = self._gang.spec.within, self._snapshot.index.all
        values = found or dict.fromkeys(self._snapshot.index.by_label(label), 0)
        best = min(values, key=lambda value: (-values[value], value), default=None)
        whole_nodes = len(fit.shapes) == 1 and fit.shapes[0].room.below(2, everywhere) == everywhere
        count = values.get(best, 0) if best is not None else 0
        return GangShortage(
            self._gang.name,
            self._needed,
            count,
            label,
            best if label else None,
            whole_nodes and count > 0,
        )


def _lacked_devices(attempt: Attempt) -> bool:
    """Whether a better choice of devices for those before it might have let the last member in."""
    if not (attempt.refused and "DynamicResources" in attempt.refused.rejected_by):
        return False
    needs = (each.state.get(ClaimNeeds) for each in attempt.placed)
    return any(each and each.published for each in needs) and any(
        shape.room.below(2, attempt.nodes) != attempt.nodes for shape in attempt.order
    )


def _negotiated_claims(state: CycleState) -> list[str]:
    needs = state.get(ClaimNeeds) or ClaimNeeds()
    allocations = ((claim.key, claim.status.allocation) for claim in needs.allocated)
    allocated = [key for key, allocation in allocations if allocation and allocation.negotiated_by]
    return [*allocated, *(each.claim.key for each in needs.negotiated)]
