"""Which rejected pods are alike: while one of them fits nowhere, neither does another.

The queue keeps such pods in one line and wakes only the first, so that a freed device costs one
attempt for each kind of pod that waits. When in doubt, a pod is like no other.
"""

from collections.abc import Hashable
from typing import Any

from dra.api.pods import PodSpec
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.plugin_calls import implementing
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework.status import union
from dra.scheduler.plugins.dynamic_resources.fit import ClaimFit
from dra.scheduler.plugins.inter_pod_affinity import InterPodAffinity
from dra.scheduler.plugins.node_affinity import NodeAffinity
from dra.scheduler.plugins.node_unschedulable import NodeUnschedulable
from dra.scheduler.plugins.pod_topology_spread import PodTopologySpread
from dra.scheduler.plugins.preemption.plugin import DefaultPreemption
from dra.scheduler.plugins.registry import EARLY_PLUGINS, LATE_PLUGINS
from dra.scheduler.plugins.taint_toleration import TaintToleration
from dra.scheduler.plugins.volume_restrictions import VolumeRestrictions
from dra.scheduler.snapshot.snapshot import Snapshot

_READ_LABELS = {InterPodAffinity.__name__, PodTopologySpread.__name__}
_SPAN_NODES = {*_READ_LABELS, VolumeRestrictions.__name__}
# These rules come first, and read only these fields.
_READ_WHERE = {NodeUnschedulable.__name__, TaintToleration.__name__, NodeAffinity.__name__}
_WHERE: dict[str, Any] = {"tolerations": True, "node_selector": True, "affinity": {"node_affinity"}}
# What differs between a workload's pods, and no built-in filter reads.
_UNREAD: dict[str, Any] = {
    **dict.fromkeys((*PodSpec.harmless, "resource_claims"), True),
    **{part: {"__all__": {"name"}} for part in ("containers", "init_containers", "volumes")},
}


class Likeness:
    def __init__(self, profile: Profile, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # Other plugins may decide by anything, even by the pod's name.
        foreign = [p for p in profile.plugins if type(p) not in (*EARLY_PLUGINS, *LATE_PLUGINS)]
        self._foreign = {plugin.name for plugin in foreign}
        self._foreign_filters = bool(implementing(foreign, "pre_filter", "filter", "filter_nodes"))
        self._foreign_relief = bool(implementing(foreign, "post_filter"))
        self._preemption = [p for p in profile.plugins if isinstance(p, DefaultPreemption)]

    def of(self, decision: Decision) -> list[Hashable]:
        """The keys that the pod shares with those like it, the most widely shared first."""
        pod, fit = decision.pod, decision.state.get(ClaimFit)
        nominee = self._awaits_only_its_node(decision, fit)
        if not (nominee or self._simply_waits(decision)) or (fit and not self._only_published(fit)):
            return []
        wants = fit and fit.wants()
        spec = pod.spec
        may_evict = any(preemption.may_evict_for(pod) for preemption in self._preemption)
        keys: list[Hashable] = []
        if fit and not (may_evict or nominee):
            short = spec.scheduler_name, spec.priority, spec.preemption_policy, wants
            with self._snapshot.transaction():
                fit.hold(pod)
                if everywhere := fit.ruled_out_everywhere():
                    keys.append(short)
                if everywhere or self._ruled_out_where_it_may_go(decision, fit):
                    where = spec.model_dump_json(include=_WHERE, exclude_defaults=True)
                    keys.append((short, where))
        if not (
            (may_evict and self._foreign_filters)
            or (fit and fit.placer.consults)
            or any(volume.ephemeral is not None for volume in spec.volumes)
        ):
            unread = decision.state.skipped_filters >= _READ_LABELS
            labels = None if unread else frozenset(pod.labels.items())
            rest = spec.model_dump_json(exclude=_UNREAD, exclude_defaults=True)
            keys.append((nominee, pod.namespace, labels, rest, wants))
        return keys

    def _simply_waits(self, decision: Decision) -> bool:
        """Whether built-in filters refused every node, and nothing is under way for the pod."""
        return not (
            decision.node
            or decision.failure
            or decision.room
            or decision.retry_after is not None
            or decision.state.preferred_node
            or decision.commits
            or self._foreign_relief
            or self._foreign & decision.rejected_by
        )

    def _awaits_only_its_node(self, decision: Decision, fit: ClaimFit | None) -> bool:
        """Whether it is nominated, and nothing on one node can decide about it on another."""
        return bool(decision.nominated_node) and not (
            decision.failure
            or decision.retry_after is not None
            or self._foreign_filters
            or self._foreign_relief
            or not decision.state.skipped_filters >= _SPAN_NODES
            or (fit and self._snapshot.devices.pools_span_nodes())
        )

    def _ruled_out_where_it_may_go(self, decision: Decision, fit: ClaimFit) -> bool:
        """Or the free devices of one cordoned node would set apart all pods that differ in size."""
        barred = union([each for each in decision.rejections if each[1].plugin in _READ_WHERE])
        if not (barred and all(each.demand for each in fit.demands)) or fit.placer.consults:
            return False
        claims, trial = self._snapshot.claims, fit.clone()
        for claim in [claims.by_uid[uid] for uid in claims.unheld]:
            if not claim.status.reserved_for:
                claims.release(claim)
        nodes = self._snapshot.index.all & ~barred
        trial.rejections(nodes)
        survey = trial.survey
        return not nodes or (survey is not None and not (survey.fits or survey.undecided))

    def _only_published(self, fit: ClaimFit) -> bool:
        """Whether its claims are its own, and the solver alone has decided about them."""
        needs, users = fit.needs, self._snapshot.claim_users
        return not (
            needs.allocated
            or needs.negotiated
            or fit.memory.effort
            or any(each.objection for each in fit.demands)
            or any(len(users.get(claim.key, ())) > 1 for claim, _ in needs.published)
        )
