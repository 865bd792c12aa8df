"""DefaultPreemption: evicts what the eviction policy allows, for a pod that fits nowhere.

It keeps no record of its evictions. That room is being made shows in the cluster: the pod would
fit once the leaving pods have gone, and the claims that only they reserve are released.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import inf

from dra.scheduler.claims.preemption_inputs import DevicesInUse
from dra.scheduler.framework import (
    ClusterEvent,
    Code,
    CycleState,
    Pod,
    PostFilterResult,
    Status,
    kinds,
)
from dra.scheduler.framework.groups import GroupPostFilter, GroupResult, PendingGroup
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import (
    MAX_SCORE,
    Rejections,
    Scores,
    Unanswered,
    refused_for,
    union,
)
from dra.scheduler.plugins.preemption import hints
from dra.scheduler.plugins.preemption.candidates import CandidateNodes
from dra.scheduler.plugins.preemption.costs import EvictionCosts
from dra.scheduler.plugins.preemption.gang_search import GangRoom, GangVictimSearch, MemberTurn
from dra.scheduler.plugins.preemption.holder_index import HolderIndex
from dra.scheduler.plugins.preemption.lower_bounds import LowerBounds
from dra.scheduler.plugins.preemption.node_slots import clear_what_is_leaving, negotiates
from dra.scheduler.plugins.preemption.search import VictimSearch
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.nominees import nominees_ahead_of, nominees_behind
from dra.scheduler.snapshot.placement import Nomination

_NEXT_SAMPLE_SECONDS = 10.0
_STILL_UNDECIDED = "nobody is evicted while the search for devices is undecided"


class DefaultPreemption(GroupPostFilter):
    watches = (kinds.DISRUPTION_BUDGET,)
    # Above that of packing devices, which is drawn to the nodes that are partly freed.
    weight = 3

    def setup(self) -> None:
        self._snapshot = self.handle.snapshot
        self._policy = self.handle.eviction_policy
        self._holders = HolderIndex(self._snapshot, self._policy)
        # Of all the pods that have been queued. Such a pod may come again at any time.
        self._lowest_queued_rank = inf

    def events(self) -> Iterable[ClusterEvent]:
        return hints.events(self._snapshot, self._policy)

    def signature(self, pod: Pod) -> Hashable:
        if (rights := self._policy.signature(pod)) is None:
            return None
        return NodeLocal((rights, pod.spec.preemption_policy == "Never", _is_monotone(pod)))

    def pre_enqueue(self, pod: Pod) -> Status | None:
        self._lowest_queued_rank = min(self._lowest_queued_rank, self._policy.rank(pod))
        return None

    def _may_evict_for(self, pod: Pod) -> bool:
        """Also if it could evict only a pod that took its room, which a nomination prevents."""
        lowest = min(self._holders.lowest_rank(), self._lowest_queued_rank)
        return lowest < self._policy.rank_limit(pod) and pod.spec.preemption_policy != "Never"

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        return None if nodes & self._awaited_by_lesser_pods(pod) else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        """A nominee whose room is taken has to evict again."""
        awaited = self._awaited_by_lesser_pods(pod)
        return [(nodes & ~awaited, MAX_SCORE), (nodes & awaited, 0)]

    def post_filter(
        self, state: CycleState, pod: Pod, rejections: Rejections
    ) -> PostFilterResult | None:
        result = self._find_room(state, pod, rejections)
        if not (result and (node := result.nominated_node)):
            return result
        former = self._snapshot.pods[pod.uid].nominated_node
        if not result.victims and node == former:
            return result
        # Giving up a hold can move the others', and no change that the pod causes wakes it.
        if former and not result.victims and nominees_ahead_of(self._snapshot, pod, state.now):
            result = _room(node, retry=0.0)
        return replace(result, displaced=self._displaced(pod, node))

    def post_filter_group(self, group: PendingGroup) -> GroupResult | None:
        never = any(pod.spec.preemption_policy == "Never" for pod in group.pods)
        may_evict = not never and any(map(self._may_evict_for, group.pods))
        if not (group.gang and (may_evict or group.nominations)):
            return None
        if negotiates(group):
            return GroupResult(
                _no_room("nobody is evicted for a gang with negotiated claims").status
            )
        if not (room := self._find_gang_room(group, may_evict)):
            return GroupResult(
                _no_room(
                    "no pods were found whose eviction would make room for the whole gang"
                ).status
            )
        nominations = [Nomination(each.pod, each.node) for each in room.placements]
        on_node = {each.node: each.pod for each in nominations}
        former = {(each.pod.uid, each.node) for each in group.nominations}
        if room.victims or former != {(each.pod.uid, each.node) for each in nominations}:
            displaced = (p for node, pod in on_node.items() for p in self._displaced(pod, node))
            nominations += [Nomination(pod, "") for pod in displaced]
        where = f"on node {min(on_node)}" if len(on_node) == 1 else f"on {len(on_node)} nodes"
        reason = f"Preemption: waiting for room that is being freed {where}"
        if room.victims:
            reason = f"Preemption: evicting {len(room.victims)} pod(s) to make room {where}"
        victims = [info.pod for info in room.victims]
        return GroupResult(Status(Code.SUCCESS, reason), victims, nominations)

    def _find_gang_room(self, group: PendingGroup, may_evict: bool) -> GangRoom | None:
        snapshot, leaving = self._snapshot, list(self._holders.leaving.values())
        nominated = {each.pod.uid: each.node for each in group.nominations}
        with snapshot.transaction():
            frees_room = bool(leaving or snapshot.claims.unheld)
            clear_what_is_leaving(snapshot, leaving, group.pods)
            if frees_room and (placements := group.place(snapshot.index.all, nominated)):
                return GangRoom(placements)
            if not may_evict:
                return None
            for search_pass in self._policy.passes(group.pods):
                with search_pass:
                    costs = self._costs(leaving)
                    if room := GangVictimSearch(self, self._holders, costs, leaving, group).run():
                        return room
            return None

    def _costs(self, leaving: Iterable[PodInfo]) -> EvictionCosts:
        budgets = self._snapshot.objects(kinds.DISRUPTION_BUDGET).values()
        return EvictionCosts(self._policy, budgets, leaving)

    def _find_room(
        self, state: CycleState, pod: Pod, rejections: Rejections
    ) -> PostFilterResult | None:
        index = self._snapshot.index
        nominated = index.bit(self._snapshot.pods[pod.uid].nominated_node)
        may_evict = self._may_evict_for(pod)
        if state.beyond_trials or not (may_evict or nominated):
            return None
        nodes = union([each for each in rejections if each[1].code is Code.UNSCHEDULABLE])
        if not may_evict:
            nodes &= nominated
        if not nodes:
            return None
        leaving = list(self._holders.leaving.values())
        with self.handle.trial(state, pod) as trial:
            rest = leaving
            # First, since one node is far cheaper to try than all, and this one is usually open.
            if nodes & nominated and _is_monotone(pod):
                name = next(index.names(nominated))
                rest = [info for info in leaving if info.pod.spec.node_name != name]
                for info in leaving:
                    if info.pod.spec.node_name == name:
                        trial.remove(info.pod)
                if not trial.rejections(nominated):
                    return _room(name)
            for info in rest:
                trial.remove(info.pod)
            later = trial.rejections(nodes)
            if freeing := nodes & ~union(later):
                best = freeing & nominated or freeing & ~self._awaited_by_lesser_pods(pod)
                return _room(next(index.names(best or freeing)))
            if not may_evict:
                return None
            turn = state.get(MemberTurn) or MemberTurn(leaving, 1)
            costs = self._costs(turn.gone)
            answer = None
            for search_pass in self._policy.passes([pod]):
                with search_pass as among:
                    refused = later if among is None else trial.rejections(nodes & among)
                    search = VictimSearch(self._snapshot, trial, costs, turn.sharing)
                    result = self._preempt(state, pod, search, costs, rejections, refused)
                    if result.nominated_node or result.commit or result.status.seconds == 0:
                        return result
                    search.put_victims_back()
                answer = answer if answer and answer.status.seconds else result
            return answer

    def _preempt(
        self,
        state: CycleState,
        pod: Pod,
        search: VictimSearch,
        costs: EvictionCosts,
        now: Rejections,
        later: Rejections,
    ) -> PostFilterResult:
        """`later` is why each node would still be refused once the leaving pods have gone."""
        devices = state.get(DevicesInUse)
        # The pod may yet turn out to fit as things are.
        if any(s.cause is Unanswered.UNDECIDED and s.seconds is not None for _, s in now):
            return _no_room(_STILL_UNDECIDED)
        undecided = refused_for(later, Unanswered.UNDECIDED)
        unasked = refused_for(later, Unanswered.UNASKED)
        nominated = self._snapshot.pods[pod.uid].nominated_node
        if undecided & self._snapshot.index.bit(nominated):
            retry = 0.0 if devices and devices.try_harder() else None
            return _room(nominated, (), retry)

        bounds = LowerBounds(self._snapshot, self._holders, costs, state, pod)
        candidates = CandidateNodes(self._snapshot, pod, devices, bounds, costs)
        candidates.gather(union([e for e in later if e[1].code is Code.UNSCHEDULABLE]), state.now)
        search.run(candidates, monotone=_is_monotone(pod))

        if devices and (undecided or search.undecided) and devices.try_harder():
            return _no_room(_STILL_UNDECIDED, 0.0)
        if search.best and not unasked:
            return _room(search.best.node, [info.pod for info in search.best.pods])
        if devices and (unasked := unasked | search.unasked):
            status = Status.unschedulable("Preemption: asking the drivers before anyone is evicted")
            return PostFilterResult(status, commit=partial(devices.ask, unasked))
        if undecided or search.undecided:
            return _no_room("nobody is evicted, as the search for devices ran out of budget")
        if candidates.sampled:
            return _no_room("no victims were found on a sample of the nodes", _NEXT_SAMPLE_SECONDS)
        which = (
            "that quotas and priority let go"
            if self._snapshot.quotas.objects
            else "of lower priority"
        )
        return _no_room(f"no pods {which} were found whose eviction would make room")

    def _awaited_by_lesser_pods(self, pod: Pod) -> int:
        """And those whose room is kept: a pod that may use it is better off elsewhere."""
        kept = (info for info in self._snapshot.nominees.values() if info.backfill)
        lesser = [*nominees_behind(self._snapshot, pod), *(i for i in kept if i.pod.uid != pod.uid)]
        return self._snapshot.index.mask(info.nominated_node for info in lesser)

    def _displaced(self, pod: Pod, node: str) -> list[Pod]:
        """The lesser nominees on the node that lose it at once.

        Our own are only woken, so that they keep their hold if there is room for both. But no
        eviction that is still to be sent may go out in the name of a pod that could lose the room.
        """
        there = self._snapshot.nodes[node].pods.values()
        unsent = any(info.evicted and not info.pod.deleting for info in there)
        return [
            info.pod
            for info in nominees_behind(self._snapshot, pod)
            if info.nominated_node == node and (unsent or not info.nomination_is_ours)
        ]


def _room(node: str, victims: Sequence[Pod] = (), retry: float | None = None) -> PostFilterResult:
    reason = f"Preemption: waiting for room that is being freed on node {node}"
    if victims:
        reason = f"Preemption: evicting {len(victims)} pod(s) to make room on node {node}"
    return PostFilterResult(Status(Code.SUCCESS, reason, retry), node, victims)


def _no_room(why: str, retry: float | None = None) -> PostFilterResult:
    return PostFilterResult(Status(Code.UNSCHEDULABLE, f"Preemption: {why}", retry))


def _is_monotone(pod: Pod) -> bool:
    """Whether a further eviction never keeps it off a node."""
    return not (pod.spec.affinity.pod_affinity.required or pod.spec.topology_spread_constraints)
