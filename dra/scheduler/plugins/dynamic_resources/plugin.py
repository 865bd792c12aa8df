"""DynamicResources: finds a node on which all of a pod's claims can be had, and secures them."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

from pydantic import Field

from dra.api.claims import AllocationResult, ResourceClaim
from dra.api.extended_resources import ExtendedClaim
from dra.api.extension_views import gang_of
from dra.devices.explain.reasons import Check, Reason
from dra.devices.placement.placer import DemandError, Placer
from dra.devices.placement.policy_calls import PolicyTimeout
from dra.devices.solver.packing import DeviceLosses
from dra.runtime.config import Section
from dra.scheduler.claims.alike_pods import AlikePods
from dra.scheduler.claims.driver_questions import DriverQuestions, foreign_context
from dra.scheduler.claims.extended_writes import ClaimRefused
from dra.scheduler.claims.memory import LONGEST_GANG_PAUSE, ClaimMemory, memory_of
from dra.scheduler.claims.needs import (
    ClaimNeeds,
    NegotiatedElsewhere,
    claims_of,
    find_claims,
    find_needs,
    leftover_claims,
)
from dra.scheduler.claims.negotiation import Answers, Question, own_context
from dra.scheduler.claims.preemption_inputs import DevicesInUse
from dra.scheduler.claims.progress import Progress
from dra.scheduler.claims.quota_allowances import (
    NominatedGang,
    PodDemands,
    allowances_for,
    guaranteed_first,
)
from dra.scheduler.claims.quota_causes import OverLimit
from dra.scheduler.claims.readiness import (
    NOT_READY_REMEDY,
    binding_failure,
    seconds_left,
    unmet_condition,
)
from dra.scheduler.claims.refused_claim import RefusedClaim
from dra.scheduler.claims.writes import ClaimWrites, claim_changed
from dra.scheduler.framework import (
    ClusterEvent,
    Code,
    CycleState,
    Plugin,
    Pod,
    PostFilterResult,
    Status,
    kinds,
)
from dra.scheduler.framework.status import PlainCause, Rejections, Scores, union
from dra.scheduler.plugins.dynamic_resources.claims_in_the_way import (
    Holders,
    idle_claims_in_the_way,
    is_only_for,
    own_claims_in_the_way,
)
from dra.scheduler.plugins.dynamic_resources.demands import node_demands
from dra.scheduler.plugins.dynamic_resources.fit import ClaimFit
from dra.scheduler.plugins.dynamic_resources.hints import Hints
from dra.scheduler.plugins.dynamic_resources.nominee_holds import holds_against
from dra.scheduler.plugins.dynamic_resources.packing import Packing
from dra.scheduler.plugins.dynamic_resources.room import allocate_first_of, room_for_copies
from dra.scheduler.plugins.dynamic_resources.signature import claims_signature
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.node_numbers import NodeNumbers
from dra.scheduler.snapshot.placement import ClaimReservation, PodPlacement

# On current clusters. A live scheduler asks its own.
_MOST_CONSUMERS = 256


class DynamicResourcesSettings(Section):
    strategy: Literal["pack", "spread"] = "pack"
    negotiation_hold_seconds: float = Field(30.0, ge=0, allow_inf_nan=False)
    binding_timeout_seconds: float = Field(600.0, gt=0, allow_inf_nan=False)


@dataclass
class _Reserved:
    question: Question | None = None
    # The keys of the claims to which this attempt has sent a reservation.
    written: set[str] = field(default_factory=set)
    # Whether it has sent the create of the claim for extended resources, and the pod's status.
    created: bool = False
    named: bool = False


class DynamicResources(Plugin):
    Settings = DynamicResourcesSettings
    weight = 2

    def setup(self) -> None:
        self._snapshot = self.handle.snapshot
        spread = self.settings.strategy == "spread"
        claims = self._snapshot.claims
        self._placer = Placer(
            self._snapshot.devices,
            self.handle.policies,
            spread,
            lambda: claims.ownership.allocatable,
            partial(allowances_for, self._snapshot.quotas),
            partial(gang_of, groups=self._snapshot.objects),
        )
        self._packing = None if spread or not self.weight else Packing(self._snapshot)
        live = self.handle.connection
        self._most_consumers = live.client.served.most_consumers if live else _MOST_CONSUMERS

    @cached_property
    def _writes(self) -> ClaimWrites:
        return ClaimWrites.of(self._snapshot, self.handle.live)

    @cached_property
    def _questions(self) -> DriverQuestions:
        return DriverQuestions(self._snapshot, self.handle.live)

    async def start(self) -> None:
        await self._writes.void_predecessors_writes()

    def events(self) -> Iterable[ClusterEvent]:
        return Hints(self._snapshot, self.handle.eviction_policy, self._most_consumers).events()

    def signature(self, pod: Pod) -> Hashable:
        return claims_signature(self._snapshot, self._placer, pod, self._most_consumers)

    def pre_enqueue(self, pod: Pod) -> Status | None:
        found = find_claims(self._snapshot, pod)
        return found if isinstance(found, Status) else None

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        snapshot = self._snapshot
        if not state.added_to_trial and (leftovers := leftover_claims(snapshot, pod)):
            return Status.unresolvable(
                f"waiting for {_names(leftovers)} of an earlier attempt to be deleted",
                "If that lasts, see which finalizers the claim has.",
            )
        extended = snapshot.extended_resources.to_claim(pod)
        if not (pod.spec.resource_claims or extended):
            if snapshot.nominees and snapshot.devices.takes_node_resources:
                # It competes for the CPU and memory that nominees' devices stand for.
                holds = holds_against(snapshot, self._placer, pod, state.now, self._most_consumers)
                holds.assume(snapshot)
            return Status.skip()
        memory = ClaimMemory() if state.added_to_trial else memory_of(snapshot, pod)
        memory.short_of_devices = memory.refused_by_policy = memory.beyond_releases = False
        needs = find_needs(snapshot, pod, self._most_consumers)
        if isinstance(needs, Status):
            return needs
        if state.get(NegotiatedElsewhere):
            needs.negotiated.clear()
        if state.now < memory.not_before:
            pause = memory.not_before - state.now
            return Status.pending(
                "pausing, as its claims keep having to be given back",
                pause,
                "Read the pod's events to see which claim fails, and its driver's log.",
            )

        answers = Answers(snapshot, pod, needs.negotiated, memory) if needs.negotiated else None
        if answers and answers.context:
            # Its drivers may be allocating there at this moment.
            state.preferred_node = answers.context.spec.selected_node or state.preferred_node
        elif answers and pod.key in snapshot.objects(kinds.CONTEXT):
            return foreign_context(pod)

        holds = holds_against(snapshot, self._placer, pod, state.now, self._most_consumers)
        memory.short_of_devices = bool(
            needs.published
            or extended
            or holds.drivers & needs.drivers
            or holds.to_release
            or holds.kept
        )
        demands = node_demands(snapshot, self._placer, pod, needs, state.now)
        if isinstance(demands, Status):
            return demands
        failures = {c.key: self._binding_failure(c, state.now) for c in needs.allocated}
        failed = {key: failure for key, failure in failures.items() if failure}
        fit = ClaimFit(snapshot, self._placer, memory, needs, holds, answers, demands, failed)
        fit.coarse = self._packing is not None
        state.put(needs)
        if snapshot.quotas.objects:
            state.put(PodDemands(snapshot, self._placer, needs, fit.demands_among))
        state.put(fit).hold(pod)
        return None

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        fit = state[ClaimFit]
        if state.after_evictions:
            return fit.rejections_after_evictions(nodes)
        return fit.rejections(nodes)

    def post_filter(
        self, state: CycleState, pod: Pod, rejections: Rejections
    ) -> PostFilterResult | None:
        leftovers = leftover_claims(self._snapshot, pod)
        # Kubernetes sees to the rest once a claim is deleted and the pod has left it.
        if stale := [each for each in leftovers if not each.deleting or each.is_reserved_for(pod)]:
            return self._try_again(pod, f"deleting {_names(stale)} of an earlier attempt", stale)
        context = own_context(self._snapshot, pod)
        selected = context and context.spec.selected_node
        reserved = self._snapshot.claims.reserved_for(pod.uid)
        commit = partial(self._give_up, pod) if selected or reserved else None
        refused = RefusedClaim.of(self._snapshot, pod)
        if refused.claim and state.now >= refused.next_dry_run and not commit:
            commit = partial(self._dry_run, refused, refused.claim)
        fit = state.get(ClaimFit)
        if fit is None:
            return PostFilterResult(Status(Code.UNRESOLVABLE), commit=commit) if commit else None
        if fit.answers and fit.answers.forget_outdated_refusals(state.now):
            return self._try_again(pod, "asking the drivers again", [])
        if own := own_claims_in_the_way(fit, pod):
            fit.memory.note_rollback(pod, state.now)
            return self._try_again(pod, f"giving back {_names(own)} to start afresh", own)
        ours = [(mask, s) for mask, s in rejections if s.plugin == self.name]
        short = union([(mask, s) for mask, s in ours if s.code is Code.UNSCHEDULABLE])
        limited = union([each for each in rejections if isinstance(each[1].cause, OverLimit)])
        node, idle = idle_claims_in_the_way(fit, pod, short | limited)
        if idle:
            return self._try_again(pod, f"releasing {len(idle)} idle claim(s)", idle, node)
        fit.memory.beyond_releases = fit.is_beyond_releases()
        nearest_miss = fit.explain()
        if fit.survey and fit.survey.undecided:
            fit.try_harder()
        ask = partial(self._canvass, fit, pod)
        held = Holders(fit)
        state.put(DevicesInUse(self.name, short, held.on, held.shortages, fit.try_harder, ask))
        hints = (each.unowned.hint() for each in fit.demands if each.unowned and fit.survey)
        hint = next(filter(None, hints), "")
        return PostFilterResult(Status(Code.UNSCHEDULABLE, hint, cause=nearest_miss), commit=commit)

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        fit = state.get(ClaimFit)
        surveyed = fit and fit.survey
        state.packs = bool(self._packing and (surveyed or self._packing.knows_device_pods()))
        return None if surveyed else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        survey = state[ClaimFit].survey
        return list(survey.preferences if self._packing else survey.scores) if survey else []

    def pack(self, state: CycleState, pod: Pod, nodes: int) -> int:
        assert self._packing
        fit, info = state.get(ClaimFit), self._snapshot.pods[pod.uid]
        if fit:
            for demand, among in fit.demands_among(nodes):
                return fit.best_scored(demand, self._packing.best_nodes(info, demand, among))
        return self._packing.best_nodes(info, None, nodes)

    def extend_placement(self, state: CycleState, placement: PodPlacement) -> PodPlacement | Status:
        fit = state[ClaimFit]
        pod, node = placement.pod, placement.node

        def allocate() -> list[AllocationResult] | Reason:
            ahead = allocate_first_of(fit, pod, state.get(AlikePods), node, state.now)
            return ahead or fit.allocate(node, state.now, self._losses(state, placement))

        try:
            quotas = self._snapshot.quotas
            allocations = guaranteed_first(quotas, pod, allocate, state.get(NominatedGang))
        except PolicyTimeout as error:
            return Status.error(str(error))
        except DemandError as error:
            return Status.unresolvable(str(error), error.remedy)
        if not isinstance(allocations, list):
            message = allocations.describe(placement.pod.namespace)
            if allocations.test is Check.POLICY_ERROR and not fit.memory.policy_failed:
                # The next attempt refuses this node in advance. A further failure backs off.
                fit.memory.policy_failed = True
                return Status(Code.UNSCHEDULABLE, message, seconds=0)
            return Status.error(message)
        needs = state.put(fit.on(placement.node).needs)
        published = (claim for claim, _ in needs.published)
        claims = (
            *map(ClaimReservation, fit.needs.allocated),
            *map(ClaimReservation, published, allocations),
        )
        warnings = tuple(fit.survey.warnings.items()) if fit.survey else ()
        return replace(placement, claims=claims, warnings=warnings)

    def room(self, state: CycleState, pod: Pod, so_far: NodeNumbers) -> NodeNumbers:
        return room_for_copies(state[ClaimFit], pod, state.feasible, so_far)

    def let_go(self, pod: Pod) -> PostFilterResult | None:
        snapshot = self._snapshot
        held = [
            claim
            for claim in claims_of(snapshot, pod)
            if is_only_for(snapshot, claim, pod) and not claim.status.deallocation_requested
        ]
        context = own_context(snapshot, pod)
        selected = context and context.spec.selected_node
        if not (held or selected or snapshot.claims.reserved_for(pod.uid)):
            return None
        reason = f"giving back {_names(held)}, as its gang cannot start" if held else ""
        commit = partial(self._before_rollback if held else self._give_up, pod)
        return PostFilterResult(Status(Code.SUCCESS, reason, 0), released=held, commit=commit)

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        fit = state.get(ClaimFit)
        if fit is None:
            return None
        reserved = state.put(_Reserved())
        fit.memory.short_of_devices, fit.memory.plan = False, None
        if fit.answers:
            reserved.question = fit.answers.question(node_name, state.feasible, state.now)
        return None

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        """Drivers first: what they refuse costs nothing to take back while it is only assumed."""
        fit, reserved = state.get(ClaimFit), state.get(_Reserved)
        if not (fit and state[ClaimNeeds].extended) and self._writes.extended.names_a_claim(pod):
            # The kubelet would wait for that claim, which an earlier attempt has deleted.
            await self._writes.extended.name_in_pod(pod, None)
        if fit is None or reserved is None:
            return None
        progress = state.put(Progress(reserved.question, time.time()))
        if reserved.question:
            hold = self.settings.negotiation_hold_seconds
            if objection := await self._questions.negotiate(
                fit.needs, pod, reserved.question, hold
            ):
                return objection
            progress.negotiated = time.time()
        if objection := await self._write_claims(state, pod, node_name):
            return objection
        claims = state[ClaimNeeds].claims
        progress.written = time.time()
        for reason, message in fit.survey.warnings.items() if fit.survey else ():
            self.handle.live.events.record(pod, "Warning", reason, message)
        for claim in claims:
            if failure := await self._await_readiness(claim, pod):
                fit.memory.note_rollback(pod, time.time())
                self.handle.live.events.record(pod, "Warning", "BindingFailed", failure)
                return Status(Code.UNSCHEDULABLE, failure, 0.05, PlainCause(NOT_READY_REMEDY))
        progress.ready = time.time()
        # The last word before the binding: any of them may have been taken away meanwhile.
        return self._writes.lost_reservation(claims, pod, node_name)

    def confirm(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        needs = state.get(ClaimNeeds)
        return self._writes.lost_reservation(needs.claims, pod, node_name) if needs else None

    async def post_bind(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if state.get(ClaimFit):
            await self._questions.close(pod)

    async def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        fit, reserved = state.get(ClaimFit), state.get(_Reserved)
        if fit is None or reserved is None:
            return
        if reserved.created and (extended := state[ClaimNeeds].extended):
            await self._writes.extended.undo(extended.claim, pod, named=reserved.named)
        for claim in fit.needs.claims:
            if claim.key in reserved.written:
                await self._writes.undo(claim, pod)

    def _losses(self, state: CycleState, placement: PodPlacement) -> DeviceLosses:
        """A nominee has none: it takes the devices that were held for it, chosen without them."""
        demand = state[ClaimFit].on(placement.node).demand
        held = state.added_to_trial or placement.pod.uid in self._snapshot.nominees
        if self._packing is None or demand is None or held:
            return ()
        return self._packing.device_losses(demand, placement.node)

    async def _write_claims(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        reserved, extended = state[_Reserved], state[ClaimNeeds].extended
        try:
            if extended and (objection := await self._create(state, extended)):
                return objection
            for claim in state[ClaimNeeds].claims:
                if objection := await self._writes.reserve(claim, pod, node_name, reserved.written):
                    return objection
            if extended:
                reserved.named = True
                await self._writes.extended.name_in_pod(pod, extended.status)
        except ClaimRefused as error:
            assert extended
            refused = RefusedClaim.of(self._snapshot, pod)
            refused.note(extended.claim, str(error), error.remedy, time.time())
            # At once, since a node with a device plugin may do.
            return replace(refused.status(time.time()), seconds=0.05)
        return None

    async def _create(self, state: CycleState, extended: ExtendedClaim) -> Status | None:
        state[_Reserved].created = True
        stored = await self._writes.extended.create(extended.claim)
        if stored is None:
            return claim_changed(extended.claim)
        needs = state[ClaimNeeds]
        *others, (_, route) = needs.published
        state.put(replace(needs, published=[*others, (stored, route)]))
        return None

    async def _dry_run(self, refused: RefusedClaim, claim: ResourceClaim) -> None:
        try:
            await self._writes.extended.create(claim, dry_run=True)
        except ClaimRefused as error:
            refused.note(claim, str(error), error.remedy, time.time())
        else:
            refused.claim = None
            self.handle.live.notify(Change(kinds.CLAIM, None, claim))  # Wakes the pod.

    async def _await_readiness(self, claim: ResourceClaim, pod: Pod) -> str:
        """Why the claim's binding conditions will not be met; empty once they are."""

        def current() -> ResourceClaim:
            return self._snapshot.claims.by_uid.get(claim.uid, claim)

        def decided() -> bool:
            return not unmet_condition(current()) or bool(self._binding_failure(current()))

        if not decided():
            timeout = seconds_left(current(), time.time(), self.settings.binding_timeout_seconds)
            message = f"waiting for {unmet_condition(current())}"
            await self._questions.wait(pod, message, decided, [(kinds.CLAIM, claim.key)], timeout)
        unmet = unmet_condition(current())
        return self._binding_failure(current()) or (unmet and f"{unmet} was not met in time")

    def _binding_failure(self, claim: ResourceClaim, now: float | None = None) -> str:
        return binding_failure(claim, now or time.time(), self.settings.binding_timeout_seconds)

    def _try_again(
        self, pod: Pod, reason: str, released: list[ResourceClaim], node: str = ""
    ) -> PostFilterResult:
        node = node or self._snapshot.pods[pod.uid].nominated_node
        # Before any release, or a driver would allocate again at once for the same node.
        commit = partial(self._withdraw_selection if released else self._give_up, pod)
        return PostFilterResult(Status(Code.SUCCESS, reason, 0), node, (), released, (), commit)

    async def _canvass(self, fit: ClaimFit, pod: Pod, nodes: int) -> None:
        await self._questions.canvass(fit.needs, pod, nodes)

    async def _withdraw_selection(self, pod: Pod) -> None:
        await self._questions.withdraw_selection(pod)

    async def _before_rollback(self, pod: Pod) -> None:
        memory_of(self._snapshot, pod).note_rollback(pod, time.time(), LONGEST_GANG_PAUSE)
        await self._withdraw_selection(pod)

    async def _give_up(self, pod: Pod) -> None:
        await self._withdraw_selection(pod)
        await self._writes.release([], pod)


def _names(claims: list[ResourceClaim]) -> str:
    return f"claim{'s' * (len(claims) > 1)} {', '.join(claim.name for claim in claims)}"
