"""How a scheduling cycle has judged one pod, and the one place that puts it into words."""

from collections import Counter
from dataclasses import dataclass, field

from dra.api.pods import Pod
from dra.scheduler.framework import Code, CycleState, Plugin, PostFilterResult, Status
from dra.scheduler.framework.gang_causes import GANGS
from dra.scheduler.framework.status import Cause, Rejections, union
from dra.scheduler.snapshot.placement import PodPlacement

_MOST_REASONS = 6


@dataclass
class Decision:
    pod: Pod
    state: CycleState
    nodes_in_cluster: int
    placement: PodPlacement | None = None
    # What ended the attempt for all nodes at once: an early rejection, an error, or Reserve on.
    failure: Status | None = None
    rejections: Rejections = field(default_factory=list)
    post_filters: list[tuple[Plugin, PostFilterResult]] = field(default_factory=list)
    # False for a pod that another scheduler binds.
    binds: bool = True
    # Tried again after this long, whatever the plugins say.
    recheck_after: float | None = None
    # It is nominated to a node whose pods have yet to end by themselves.
    keeps_room: bool = False
    # It has not been judged itself, as an alike member of its gang was.
    is_answered_for: bool = False

    def for_alike(self, pod: Pod) -> "Decision":
        alike = Decision(
            pod, self.state, self.nodes_in_cluster, None, self.failure, self.rejections
        )
        alike.is_answered_for = True
        return alike

    @property
    def node(self) -> str:
        """The chosen node, or empty."""
        return self.placement.node if self.placement else ""

    @property
    def hook_arguments(self) -> tuple[CycleState, Pod, str]:
        """Of every hook from Reserve on."""
        return self.state, self.pod, self.node

    @property
    def code(self) -> Code:
        if self.failure:
            return self.failure.code
        return Code.SUCCESS if self.node else Code.UNSCHEDULABLE

    @property
    def room(self) -> PostFilterResult | None:
        """How room is being made for the pod, if it is."""
        results = (result for _, result in self.post_filters)
        return next((r for r in results if r.status.code is Code.SUCCESS), None)

    @property
    def nominated_node(self) -> str:
        room = self.room
        return room.nominated_node if room else ""

    @property
    def commits(self) -> bool:
        """Whether there is I/O to do before the attempt ends, such as evictions."""
        return any(r.commit or r.victims or r.released for _, r in self.post_filters)

    @property
    def rejected_by(self) -> set[str]:
        """The plugins whose events can wake the pod."""
        if not (self.failure or self.rejections):
            return set()  # There was no node, and the queue wakes such a pod for the first.
        statuses = [self.failure] if self.failure else self._statuses()
        return {status.plugin for status in statuses} | self.state.refused_in_trials

    @property
    def retry_after(self) -> float | None:
        waits = (self.recheck_after, *(status.seconds for status in self._statuses()))
        return min((seconds for seconds in waits if seconds is not None), default=None)

    @property
    def asks_for_retry(self) -> bool:
        """Whether a plugin expects another answer without any change."""
        return any(status.seconds is not None for status in self._statuses())

    @property
    def causes(self) -> list[Cause]:
        """Those that are about the whole attempt. Each rejection has its own as well."""
        statuses = [self.failure, *(result.status for _, result in self.post_filters)]
        return [status.cause for status in statuses if status and status.cause]

    def nodes_by_reason(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for nodes, status in self.rejections:
            counts[status.reason or f"refused by {status.plugin}"] += nodes.bit_count()
        return counts

    def message(self, namespace: str | None) -> str:
        """Why the pod is not placed. Given a namespace, it names no object of another."""
        if self.failure and (self.node or self.code in (Code.ERROR, Code.PENDING)):
            return self.failure.reason
        sentences = [
            *self._opening(),
            *(each.describe(namespace) for each in self.causes),
            *(result.status.reason for _, result in self.post_filters),
        ]
        return " ".join(f"{text.rstrip('.')}." for text in sentences if text)

    def _opening(self) -> list[str]:
        failure, nodes = self.failure, self.nodes_in_cluster
        if not (failure and failure.plugin == GANGS):
            cause = failure.reason if failure else self._counted_reasons()
            return [f"0/{nodes} nodes are available: {cause}"]
        if not (refused := union(self.rejections).bit_count()):
            return [failure.reason]
        alone = f"This pod does not fit on {refused}/{nodes} nodes: {self._counted_reasons()}"
        return [failure.reason, alone]

    def _counted_reasons(self) -> str:
        ranked = sorted(self.nodes_by_reason().items(), key=lambda item: (-item[1], item[0]))
        parts = [f"{count} {reason}" for reason, count in ranked[:_MOST_REASONS]]
        if others := sum(count for _, count in ranked[_MOST_REASONS:]):
            parts.append(f"{others} for other reasons")
        return ", ".join(parts) or "the cluster has no nodes"

    def _statuses(self) -> list[Status]:
        early = [self.failure] if self.failure else [status for _, status in self.rejections]
        return early + [result.status.by(plugin.name) for plugin, result in self.post_filters]
