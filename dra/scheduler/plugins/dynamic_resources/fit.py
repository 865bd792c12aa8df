"""Where one pod's claims can be had, as the snapshot or a transaction on it stands."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dra.api.claims import AllocationResult
from dra.api.pods import Pod
from dra.devices.explain.reasons import Check, Reason
from dra.devices.inventory.slices import OPTIONAL_NODE_OPERATIONS
from dra.devices.placement.placer import MOST_EFFORT, Demand, DemandError, DeviceSurvey, Placer
from dra.devices.placement.policy_calls import PolicyTimeout
from dra.devices.solver.packing import DeviceLosses
from dra.scheduler.claims.memory import ClaimMemory
from dra.scheduler.claims.needs import ClaimNeeds
from dra.scheduler.claims.negotiation import Answers
from dra.scheduler.claims.readiness import NOT_READY_REMEDY
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.status import Rejections, Unanswered, union
from dra.scheduler.plugins.dynamic_resources.demands import NodeDemand
from dra.scheduler.plugins.dynamic_resources.nominee_holds import NomineeHolds
from dra.scheduler.snapshot.snapshot import Snapshot

_UNDECIDED = "node(s) undecided, as the search for devices ran out of budget"
_UNASKED = "node(s) that the drivers have not answered for"
_AWAIT_NOMINEE = "Wait until the pod that has preempted others has its devices."


@dataclass
class ClaimFit:
    snapshot: Snapshot
    placer: Placer
    memory: ClaimMemory
    # What it needs on every node.
    needs: ClaimNeeds
    holds: NomineeHolds
    answers: Answers | None
    demands: Sequence[NodeDemand]
    # Claim key -> why its allocation will never be ready.
    failed: dict[str, str]
    # Whether the survey's `scores` will at most break ties.
    coarse: bool = False

    # Of the cycle's own run over all nodes, which trials work on clones of.
    asked: int = 0
    survey: DeviceSurvey | None = None

    def clone(self) -> "ClaimFit":
        return copy.copy(self)

    @property
    def needs_published(self) -> bool:
        """Whether the solver has a say on some node."""
        return any(each.demand for each in self.demands)

    def on(self, node: str) -> NodeDemand:
        bit = self.snapshot.index.bit(node)
        return next((each for each in self.demands if each.nodes & bit), NodeDemand(0, self.needs))

    def demands_among(self, nodes: int) -> Iterator[tuple[Demand, int]]:
        """Each with those of `nodes` that it is for."""
        for each in self.demands:
            if each.demand and each.nodes & nodes:
                yield each.demand, each.nodes & nodes

    def hold(self, pod: Pod) -> None:
        """Inside a transaction: keep what the nominees wait for, and the pod's own claims."""
        self.holds.assume(self.snapshot)
        for claim in self.needs.allocated:
            self.snapshot.claims.assume(claim, pod)

    def rejections_after_evictions(self, nodes: int) -> Rejections:
        """Nobody is evicted for a node that a driver might then refuse."""
        rejections = self.rejections(nodes, after_releases=True)
        if self.answers:
            unasked = nodes & ~union(rejections) & ~self.answers.answered()
            rejections.append(
                (unasked, Status(Code.UNRESOLVABLE, _UNASKED, cause=Unanswered.UNASKED))
            )
        return rejections

    def try_harder(self) -> bool:
        """Raise the next attempt's budget, unless it is at its cap."""
        before, self.memory.effort = self.memory.effort, min(self.memory.effort + 1, MOST_EFFORT)
        return self.memory.effort > before

    def rejections(self, nodes: int, *, after_releases: bool = False) -> Rejections:
        """`after_releases`: a transaction has released claims, of which drivers have not heard."""
        self.asked, self.survey = nodes, None
        rejections: Rejections = []

        def refuse(more: Rejections) -> None:
            nonlocal nodes
            for mask, status in more:
                if mask := mask & nodes:
                    rejections.append((mask, status))
                    nodes ^= mask

        refuse(self.allocation_rejections(nodes))
        if self.answers:
            refuse(self.answers.class_rejections(nodes))
            refuse(self.answers.rejections(nodes, after_releases))
            for driver in sorted(self.holds.drivers & self.needs.drivers):
                kept = f"node(s) where driver {driver} is kept for a pod that has preempted others"
                refuse([(nodes, Status.unresolvable(kept, _AWAIT_NOMINEE))])
        for each in self.demands:
            if each.objection:
                refuse([(each.nodes, each.objection)])
            if each.unowned:
                refuse([(mask & each.nodes, status) for mask, status in each.unowned.rejections()])
        for demand, among in self.demands_among(nodes):
            refuse(self._device_rejections(demand, among))
        return rejections

    def allocation_rejections(self, nodes: int) -> Rejections:
        rejections: Rejections = []
        for claim in self.needs.allocated:
            allocation = claim.status.allocation
            reach = self.snapshot.index.select(allocation.node_selector if allocation else None)
            if failure := self.failed.get(claim.key):
                rejections.append(
                    (nodes, Status.unresolvable(f"node(s) where {failure}", NOT_READY_REMEDY))
                )
            elif claim.uid in self.holds.to_release:
                reason = f"node(s) where claim {claim.name} must first make way for another pod"
                rejections.append((nodes, Status.unresolvable(reason, _AWAIT_NOMINEE)))
            elif nodes & ~reach:
                reason = f"node(s) where the allocated claim {claim.name} is not available"
                remedy = (
                    f"Make room on a node where {claim.name} is available, "
                    "or give this pod a claim of its own."
                )
                rejections.append((nodes & ~reach, Status.unresolvable(reason, remedy)))
            if allocation and any(each.skip_node_operations for each in allocation.devices.results):
                declaring = self.snapshot.index.declaring(OPTIONAL_NODE_OPERATIONS)
                rejections.append((nodes & ~declaring, _cannot_skip_operations(claim.name)))
        return rejections

    def allocate(
        self, node: str, now: float, losses: DeviceLosses = ()
    ) -> list[AllocationResult] | Reason:
        """Raises DemandError."""
        demand = self.on(node).demand
        return self.placer.allocate(demand, node, now, self.memory.effort, losses) if demand else []

    def best_scored(self, demand: Demand, nodes: int) -> int:
        """Those of `nodes` that the default choices prefer."""
        survey = self.survey
        if survey and survey.coarse and nodes.bit_count() > 1:
            survey = self.placer.survey(demand, nodes, self.memory.effort)
        scores = survey.scores if survey else ()
        return next((mask & nodes for mask, _ in scores if mask & nodes), nodes)

    def is_beyond_releases(self) -> bool:
        """Whether the solver has refused every node for what no freed device can change."""
        if self.survey is None or self.memory.refused_by_policy:
            return False
        lasting = [(mask, _status(why)) for mask, why in self.survey.refusals if not why.resolvable]
        return union(lasting) == self.snapshot.index.all

    def explain(self) -> Reason | None:
        """The nearest miss among the nodes on which nothing but published devices was lacking."""
        if self.survey is None:
            return None
        nodes = self.survey.undecided
        for mask, _ in self.survey.refusals:
            nodes |= mask
        if not nodes:
            return None
        reasons = (self.placer.explain(*each) for each in self.demands_among(nodes))
        reason = max(reasons, key=lambda each: each.resolvable)
        # It had the smallest budget, which a policy may have needed more than to refuse a node.
        if reason.undecided and not self.survey.undecided:
            return self.survey.refusals[0][1]
        # Or it has just found a fit on the nodes that were undecided.
        return None if reason.test is Check.NO_NODE else reason

    def _device_rejections(self, demand: Demand, nodes: int) -> Rejections:
        try:
            survey = self.placer.survey(demand, nodes, self.memory.effort, coarse=self.coarse)
        except PolicyTimeout as error:
            return [(nodes, Status.error(str(error)))]
        except DemandError as error:
            return [(nodes, Status.unresolvable(f"node(s) not tried: {error}", error.remedy))]
        self.survey = _joined(self.survey, survey) if self.survey else survey
        if any(reason.test in (Check.POLICY, Check.POLICY_ERROR) for _, reason in survey.refusals):
            self.memory.refused_by_policy = True
        # The next attempt has a larger budget, and waits for the pods that are easy to decide.
        retry = 0.0 if self.memory.effort < MOST_EFFORT else None
        return [
            (survey.undecided, Status(Code.UNRESOLVABLE, _UNDECIDED, retry, Unanswered.UNDECIDED)),
            *((mask, _status(reason)) for mask, reason in survey.refusals),
        ]


def _joined(one: DeviceSurvey, other: DeviceSurvey) -> DeviceSurvey:
    """They are of different nodes."""
    return DeviceSurvey(
        one.fits | other.fits,
        sorted(one.scores + other.scores, key=lambda each: -each[1]),
        one.refusals + other.refusals,
        one.undecided | other.undecided,
        one.steps + other.steps,
        {**other.warnings, **one.warnings},
        [*one.node_uses, *other.node_uses],
        [*one.preferences, *other.preferences],
        one.coarse or other.coarse,
    )


def _cannot_skip_operations(claim: str) -> Status:
    return Status.unresolvable(
        f"node(s) didn't declare the feature {OPTIONAL_NODE_OPERATIONS}, which claim {claim} needs",
        "Turn that feature on in a node's kubelet, or give this pod a claim of its own.",
    )


def _status(reason: Reason) -> Status:
    code = Code.UNSCHEDULABLE if reason.resolvable else Code.UNRESOLVABLE
    return Status(code, f"node(s) unfit ({reason.summary})", cause=reason)
