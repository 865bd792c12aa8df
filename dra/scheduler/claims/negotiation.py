"""The scheduler's half of a negotiation: reading drivers' answers, and what to ask next.

Drivers answer only for the nodes in the context, and it holds 128. So a refused node stays in the
list while there is room, and in the pod's memory after that, until capacity may have changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from dra.api import kinds
from dra.api.allocator_causes import AllocatorCause, capacity_remedy, problem_of
from dra.api.contexts import MOST_NODES, Advice, PodSchedulingContext
from dra.api.pods import Pod
from dra.api.text import printable
from dra.scheduler.claims.memory import ClaimMemory, Refusal
from dra.scheduler.claims.needs import NegotiatedClaim
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.status import PlainCause, Rejections
from dra.scheduler.snapshot.snapshot import Snapshot

# For drivers that give no epoch. Shorter than the queue's sweep, which then asks again.
_REFUSALS_LAST_SECONDS = 60.0


class DriverRefusal(PlainCause):
    """A driver has called the nodes unsuitable."""


@dataclass(frozen=True)
class Question:
    potential_nodes: tuple[str, ...]
    # Empty while the drivers have to be heard first.
    selected_node: str

    def is_asked_by(self, context: PodSchedulingContext) -> bool:
        spec = context.spec
        return (spec.potential_nodes, spec.selected_node) == (
            self.potential_nodes,
            self.selected_node,
        )


def own_context(snapshot: Snapshot, pod: Pod) -> PodSchedulingContext | None:
    context = snapshot.objects(kinds.CONTEXT).get(pod.key)
    return context if context and context.controlled_by(pod) else None


class Answers:
    """What the drivers of a pod's pending claims have said so far."""

    def __init__(
        self, snapshot: Snapshot, pod: Pod, pending: Sequence[NegotiatedClaim], memory: ClaimMemory
    ) -> None:
        self.context = context = own_context(snapshot, pod)
        self._snapshot = snapshot
        self._pod = pod
        self._pending = pending
        self._memory = memory
        self._advice: dict[str, Advice] = {}
        # Driver -> the nodes that it refuses.
        self._unsuitable: dict[str, set[str]] = {}
        self._problems: dict[str, AllocatorCause] = {}
        self.complete = context is not None
        if context is None:
            return
        for each in pending:
            driver = each.route.driver
            answers = [answer for entry in each.entries if (answer := context.answer(entry))]
            self.complete &= bool(answers)
            self._advice[driver] = context.advice(driver)
            if problem := problem_of(each.claim):
                self._problems.setdefault(driver, problem)
            refused = self._unsuitable.setdefault(driver, set())
            refused.update(*(answer.unsuitable_nodes for answer in answers))

    def refuses(self, node: str) -> bool:
        return any(node in nodes for nodes in self._unsuitable.values())

    def answered(self) -> int:
        """The nodes on which every driver has given its word."""
        listed = self.context.spec.potential_nodes if self.context and self.complete else ()
        return self._snapshot.index.mask(listed)

    def in_the_way(self, node: str) -> list[str]:
        """The UIDs of the claims whose release the drivers say would make room there."""
        return [uid for advice in self._advice.values() for uid in advice.room.get(node, ())]

    def class_rejections(self, nodes: int) -> Rejections:
        select = self._snapshot.index.select
        return [
            (nodes & ~select(wanted), _excluded_by(name))
            for each in self._pending
            for name, wanted in each.route.node_filters
        ]

    def rejections(self, nodes: int, after_releases: bool) -> Rejections:
        """`after_releases`: a refusal falls once the claims that it names are unallocated."""
        index, allocated = self._snapshot.index, self._snapshot.claims.by_uid
        masks: dict[tuple[bool, str, str], int] = {}
        for driver, refused in self._unsuitable.items():
            advice = self._advice[driver]
            for node in refused:
                if not (bit := index.bit(node) & nodes):
                    continue
                in_the_way = advice.room.get(node, ())
                held = (allocated[uid].status.allocation for uid in in_the_way if uid in allocated)
                if after_releases and in_the_way and not any(held):
                    continue
                key = (bool(in_the_way), self._reason(driver, node), driver)
                masks[key] = masks.get(key, 0) | bit
        for node, refusal in self._memory.refused.items():
            if (bit := index.bit(node) & nodes) and index.labels(node) == refusal.labels:
                key = (False, refusal.reason, refusal.driver)
                masks[key] = masks.get(key, 0) | bit
        # Where a driver gives no advice, nobody is evicted for it. Those nodes go first, since
        # the first refusal of a node is the one that counts.
        return [(mask, self._unsuitable_status(*key)) for key, mask in sorted(masks.items())]

    def question(self, node: str, feasible: int, now: float) -> Question:
        """Also moves the refusals that the new list has no room for into the pod's memory."""
        index = self._snapshot.index
        listed = self.context.spec.potential_nodes if self.context else ()
        selected = node if self.complete or not self._must_hear_first() else ""
        if node in listed and (len(listed) >= MOST_NODES or not feasible & ~index.mask(listed)):
            return Question(listed, selected)
        candidates = (node, *islice(index.names(feasible), MOST_NODES), *filter(index.bit, listed))
        page = list(dict.fromkeys(candidates))[:MOST_NODES]
        self._remember({name for name in listed if index.bit(name)}.difference(page), now)
        return Question(tuple(sorted(page)), selected)

    def forget_outdated_refusals(self, now: float) -> bool:
        """Only when all nodes are refused, or a busy driver would keep us on the first page."""
        memory = self._memory
        expired = now - memory.refused_since > _REFUSALS_LAST_SECONDS
        if memory.refused and (expired or memory.epochs != self._epochs()):
            memory.refused = {}
            return True
        return False

    def _must_hear_first(self) -> bool:
        """Several drivers must agree on a node. Or a quota needs a count that only one can read."""
        if len({each.route.driver for each in self._pending}) > 1:
            return True
        uncounted = any(each.claim.spec.parameters_ref for each in self._pending)
        return uncounted and bool(self._snapshot.quotas.of_pod(self._pod))

    def _remember(self, dropped: set[str], now: float) -> None:
        memory = self._memory
        if not memory.refused:
            memory.refused_since, memory.epochs = now, self._epochs()
        for driver, refused in self._unsuitable.items():
            for node in refused & dropped:
                labels = self._snapshot.index.labels(node)
                memory.refused[node] = Refusal(driver, self._reason(driver, node), labels)

    def _epochs(self) -> dict[str, str]:
        return {driver: advice.epoch for driver, advice in self._advice.items()}

    def _unsuitable_status(self, advised: bool, reason: str, driver: str) -> Status:
        problem = self._problems.get(driver)
        if problem and problem.reason == "InvalidParameters":
            reason = f"node(s) not tried, as driver {driver} cannot use {problem.message}"
            return Status(Code.UNRESOLVABLE, reason, cause=DriverRefusal(problem.remedy))
        remedy = problem.remedy if problem and not advised else capacity_remedy(driver)
        code = Code.UNSCHEDULABLE if advised else Code.UNRESOLVABLE
        return Status(code, reason, cause=DriverRefusal(remedy))

    def _reason(self, driver: str, node: str) -> str:
        why = printable(self._advice[driver].reason_for(node), 200)
        return f"node(s) unsuitable for driver {driver}" + (f" ({why})" if why else "")


def _excluded_by(class_name: str) -> Status:
    return Status.unresolvable(
        f"node(s) excluded by class {class_name}",
        f"Label a node so that the suitableNodes of {class_name} select it.",
    )
