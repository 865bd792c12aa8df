"""A pod's topology spread constraints. There are no default ones: they would fight packing."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra.api.cluster import Node
from dra.api.pods import SpreadConstraint
from dra.api.selectors import Requirement
from dra.scheduler.framework import ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import spec_fields
from dra.scheduler.framework.status import MAX_SCORE, Rejections, Scores
from dra.scheduler.snapshot.changes import ANY
from dra.scheduler.snapshot.pod_counts import PodCounts, PodMatcher, requirements
from dra.scheduler.snapshot.tallies import NodesByNumber, add_up, covered
from dra.scheduler.snapshot.topology import (
    Topology,
    barring_taint,
    selected_nodes,
    selects,
    taints_of,
)

_UNLABELLED = Status.unresolvable(
    "node(s) lacked a label that the pod is spread by",
    "Give the nodes the label that the spread constraint's topologyKey names.",
)
_SKEWED = Status.unschedulable(
    "node(s) would exceed the pod's maxSkew",
    "Make room in the emptiest domain, raise maxSkew, or use ScheduleAnyway.",
)
_SOFT = "ScheduleAnyway"
# Scores are summed as whole numbers of this fraction, and rounded once.
_PRECISION = 1000


class _SpreadRule(NamedTuple):
    """One of the pod's constraints, with the pods that it counts."""

    constraint: SpreadConstraint
    peers: PodMatcher
    # 1 if the pod matches its own selector.
    own_count: int


@dataclass(frozen=True)
class _HardRules:
    """In a cycle's state: the constraints that a node must meet."""

    # Each rule with the nodes that count for it, and whether they make up enough domains.
    rules: Sequence[tuple[_SpreadRule, int, bool]]


class PodTopologySpread(Plugin):
    weight = 2

    def setup(self) -> None:
        snapshot = self.handle.snapshot
        self._pod_counts = PodCounts(snapshot, count_terminating=False)
        self._topology = Topology(snapshot.index)
        self._tainted = snapshot.group_nodes(taints_of)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.POD, ANY, self._peer_changed),
            ClusterEvent(kinds.NODE, ANY, _domain_changed),
        ]

    def signature(self, pod: Pod) -> Hashable:
        fields = "topology_spread_constraints", "node_selector", "affinity", "tolerations"
        return pod.namespace, frozenset(pod.labels.items()), spec_fields(pod, *fields)

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if not (rules := _rules(pod, soft=False)):
            return Status.skip()
        labelled = self._labelled(rules)
        rules_in_force = []
        for rule in rules:
            label, least = rule.constraint.topology_key, rule.constraint.min_domains or 1
            counted = labelled & self._included(pod, rule.constraint)
            enough = least == 1 or self._topology.domains(label, counted) >= least
            rules_in_force.append((rule, counted, enough))
        state.put(_HardRules(rules_in_force))
        return None

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        rules_in_force = state[_HardRules].rules
        skewed = 0
        for rule, counted, enough_domains in rules_in_force:
            by_count = self._nodes_by_count(rule, counted)
            fewest = 0
            if enough_domains and not counted & ~covered(by_count):
                fewest = min(by_count, default=0)
            most = fewest + rule.constraint.max_skew - rule.own_count
            skewed |= sum(mask for count, mask in by_count.items() if count > most)
        labelled = self._labelled(rule for rule, _, _ in rules_in_force)
        return [(nodes & ~labelled, _UNLABELLED), (skewed & labelled, _SKEWED)]

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        constraints = pod.spec.topology_spread_constraints
        return None if any(c.when_unsatisfiable == _SOFT for c in constraints) else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        """How crowded each node's domains are. Nodes that lack a label are left out."""
        rules = _rules(pod, soft=True)
        labelled = self._labelled(rules)
        parts = []
        for rule in rules:
            # A pod weighs more where there are many domains, as each then holds few.
            domains = self._topology.domains(rule.constraint.topology_key, nodes & labelled)
            each = round(math.log(domains + 2) * _PRECISION)
            by_count = self._nodes_by_count(rule, labelled & self._included(pod, rule.constraint))
            parts.append({count * each: mask for count, mask in by_count.items()})
        # A generous maxSkew waters the differences down.
        slack = sum(max(rule.constraint.max_skew - 1, 0) for rule in rules)
        totals = add_up(nodes & labelled, parts)
        return [(mask, round(total / _PRECISION) + slack) for total, mask in totals.items()]

    def normalize(self, state: CycleState, pod: Pod, scores: Scores) -> Scores:
        crowding = [score for _, score in scores]
        least, most = min(crowding, default=0), max(crowding, default=0)
        return [
            (mask, MAX_SCORE * (most + least - score) // most if most else MAX_SCORE)
            for mask, score in scores
        ]

    def _nodes_by_count(self, rule: _SpreadRule, counted: int) -> NodesByNumber:
        return self._pod_counts.tally(rule.peers).by_domain(rule.constraint.topology_key, counted)

    def _labelled(self, rules: Iterable[_SpreadRule]) -> int:
        return self._topology.labelled(*(rule.constraint.topology_key for rule in rules))

    def _included(self, pod: Pod, constraint: SpreadConstraint) -> int:
        index = self.handle.snapshot.index
        nodes = index.all
        if constraint.node_affinity_policy == "Honor":
            nodes = selected_nodes(index, pod)
        if constraint.node_taints_policy == "Honor":
            groups = self._tainted.among(nodes)
            nodes = sum(mask for taints, mask in groups if not barring_taint(pod, taints))
        return nodes

    def _peer_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        """One fewer lowers a domain's count, and one more may raise the minimum."""
        matches = self._pod_counts.matches
        if not any(other and other.namespace == pod.namespace for other in (old, new)):
            return False
        return any(matches(old, r.peers) != matches(new, r.peers) for r in _rules(pod, soft=False))


def _rules(pod: Pod, *, soft: bool) -> list[_SpreadRule]:
    constraints = pod.spec.topology_spread_constraints
    return [_rule(pod, c) for c in constraints if (c.when_unsatisfiable == _SOFT) == soft]


def _rule(pod: Pod, constraint: SpreadConstraint) -> _SpreadRule:
    namespaces = frozenset({pod.namespace})
    if constraint.label_selector is None:
        return _SpreadRule(constraint, PodMatcher(None, namespaces), 0)
    same = tuple(
        Requirement(key=key, operator="In", values=(pod.labels[key],))
        for key in constraint.match_label_keys
        if key in pod.labels
    )
    required = requirements(constraint.label_selector) + same
    own_count = int(all(requirement.matches(pod.labels) for requirement in required))
    # Here, unlike anywhere else in Kubernetes, an empty selector counts no placed pod.
    return _SpreadRule(constraint, PodMatcher(required or None, namespaces), own_count)


def _domain_changed(pod: Pod, old: Node | None, new: Node | None) -> bool:
    hard = [c for c in pod.spec.topology_spread_constraints if c.when_unsatisfiable != _SOFT]

    def as_seen(node: Node | None) -> object:
        """All that the constraints see of a node. None if it is in no domain."""
        if node is None or any(c.topology_key not in node.labels for c in hard):
            return None
        selected = selects(pod, node)
        barred = barring_taint(pod, node.spec.taints) is not None
        return [
            (
                node.labels[c.topology_key],
                c.node_affinity_policy == "Honor" and selected,
                c.node_taints_policy == "Honor" and barred,
            )
            for c in hard
        ]

    return as_seen(old) != as_seen(new)
