"""How a scheduling cycle has judged one pod, and the one place that puts it into words."""

from collections import Counter
from dataclasses import dataclass, field

from dra.api.pods import Pod
from dra.scheduler.framework import Code, CycleState, Plugin, PostFilterResult, Status
from dra.scheduler.framework.status import Cause, Rejections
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
        return min((s.seconds for s in self._statuses() if s.seconds is not None), default=None)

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
        cause = self.failure.reason if self.failure else self._counted_reasons()
        sentences = [
            f"0/{self.nodes_in_cluster} nodes are available: {cause}",
            *(each.describe(namespace) for each in self.causes),
            *(result.status.reason for _, result in self.post_filters),
        ]
        return " ".join(f"{text.rstrip('.')}." for text in sentences if text)

    def _counted_reasons(self) -> str:
        ranked = sorted(self.nodes_by_reason().items(), key=lambda item: (-item[1], item[0]))
        parts = [f"{count} {reason}" for reason, count in ranked[:_MOST_REASONS]]
        if others := sum(count for _, count in ranked[_MOST_REASONS:]):
            parts.append(f"{others} for other reasons")
        return ", ".join(parts) or "the cluster has no nodes"

    def _statuses(self) -> list[Status]:
        early = [self.failure] if self.failure else [status for _, status in self.rejections]
        return early + [result.status.by(plugin.name) for plugin, result in self.post_filters]
