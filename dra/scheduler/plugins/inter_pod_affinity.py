"""Affinity and anti-affinity between pods: the pod's own terms, and placed pods' terms about it.

The API server folds `matchLabelKeys` and `mismatchLabelKeys` into a term's selector when the pod
is created, as the reader of manifests does. They keep the values of that moment.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dra.api.cluster import Namespace, Node
from dra.api.pods import PodAffinityTerm
from dra.scheduler.framework import ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.status import Rejections, Scores, scale
from dra.scheduler.snapshot.changes import ANY
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.pod_counts import MatcherIndex, PodCounts, PodMatcher, requirements
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.scheduler.snapshot.tallies import Tally, add_up, covered
from dra.scheduler.snapshot.topology import Topology

_NOT_NEAR = Status.unresolvable(
    "node(s) didn't meet the pod's affinity to other pods",
    "Start a pod that the pod affinity selects, or make the affinity preferred.",
)
_TOO_NEAR = Status.unschedulable(
    "node(s) didn't meet the pod's anti-affinity to other pods",
    "Add a node in another domain, or make the anti-affinity preferred.",
)
_BARRED = Status.unschedulable(
    "node(s) were barred by another pod's anti-affinity",
    "Change this pod's labels, or the anti-affinity that keeps it away.",
)
# What a placed pod's required affinity counts for, towards a pod that it matches.
_REQUIRED_WEIGHT = 1


class _AffinityTerm(NamedTuple):
    """The pods that a term selects, and the topology key that it compares nodes by."""

    matcher: PodMatcher
    label: str
    # Negative for anti-affinity.
    weight: int


@dataclass(frozen=True)
class _AffinityTerms:
    """A pod's required affinity, its required anti-affinity, and its preferences of both."""

    near: tuple[_AffinityTerm, ...] = ()
    apart: tuple[_AffinityTerm, ...] = ()
    preferred: tuple[_AffinityTerm, ...] = ()


_NO_TERMS = _AffinityTerms()


class _PlacedTerms:
    """The distinct terms of placed pods, each with a tally of the pods that have it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._tallies: dict[_AffinityTerm, Tally] = {}
        self._index: MatcherIndex[_AffinityTerm] = MatcherIndex()

    def add(self, terms: Iterable[_AffinityTerm], node_name: str, sign: int) -> None:
        for term in terms:
            tally = self._tallies.get(term)
            if tally is None:
                tally = self._tallies[term] = Tally(self._snapshot.index)
                self._index.add(term.matcher, term, tally)
            tally.add(node_name, sign)
            if not tally.by_node:
                del self._tallies[term]
                self._index.remove(term.matcher, term)

    def about(self, pod: Pod) -> Iterator[tuple[_AffinityTerm, Tally]]:
        for term, tally in self._index.candidates(pod):
            if term.matcher.matches(pod, self._snapshot.objects(kinds.NAMESPACE)):
                yield term, tally


class InterPodAffinity(Plugin):
    weight = 2

    def setup(self) -> None:
        snapshot = self.handle.snapshot
        self._pod_counts = PodCounts(snapshot, count_terminating=True)
        self._topology = Topology(snapshot.index)
        self._anti_affinities, self._scored_terms = _PlacedTerms(snapshot), _PlacedTerms(snapshot)
        snapshot.watch_placements(self._count)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.POD, ANY, self._pod_changed),
            ClusterEvent(kinds.NODE, ANY, self._node_changed),
            ClusterEvent(kinds.NAMESPACE, ANY, self._namespace_changed),
        ]

    def signature(self, pod: Pod) -> Hashable:
        terms = _terms_of(pod)
        return pod.namespace, frozenset(pod.labels.items()), terms.near, terms.apart

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        terms = state.put(_terms_of(pod))
        if terms.near or terms.apart or any(self._anti_affinities.about(pod)):
            return None
        nominees = self.handle.snapshot.nominees.values()
        return None if any(self._bars(each.pod, pod) for each in nominees) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        terms = state[_AffinityTerms]
        too_near = barred = 0
        for term in terms.apart:
            too_near |= covered(self._pod_counts.tally(term.matcher).by_domain(term.label))
        for term, tally in self._anti_affinities.about(pod):
            barred |= covered(tally.by_domain(term.label))
        not_near = nodes & ~self._near(pod, terms.near) if terms.near else 0
        too_near &= ~not_near
        barred &= ~(not_near | too_near)
        return [(not_near, _NOT_NEAR), (too_near, _TOO_NEAR), (barred, _BARRED)]

    def pre_score(self, state: CycleState, pod: Pod, nodes: int) -> Status | None:
        return (
            None
            if state[_AffinityTerms].preferred or any(self._scored_terms.about(pod))
            else Status.skip()
        )

    def score_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Scores:
        own = (
            (term, self._pod_counts.tally(term.matcher)) for term in state[_AffinityTerms].preferred
        )
        parts = (
            {count * term.weight: mask for count, mask in tally.by_domain(term.label).items()}
            for term, tally in (*own, *self._scored_terms.about(pod))
            if term.weight
        )
        return [(mask, score) for score, mask in add_up(nodes, parts).items()]

    def normalize(self, state: CycleState, pod: Pod, scores: Scores) -> Scores:
        lowest = min(score for _, score in scores)
        return scale([(mask, score - lowest) for mask, score in scores])

    def _near(self, pod: Pod, terms: tuple[_AffinityTerm, ...]) -> int:
        """Only a pod that matches all the terms counts for any of them."""
        query = [term.matcher for term in terms]
        tally = self._pod_counts.tally(*query)
        occupied = [covered(tally.by_domain(term.label)) for term in terms]
        allowed = self._topology.labelled(*(term.label for term in terms))
        # The first of a group that wants to be together has to start somewhere.
        if any(occupied) or not self._pod_counts.matches(pod, *query):
            for mask in occupied:
                allowed &= mask
        return allowed

    def _count(self, info: PodInfo, sign: int) -> None:
        if (terms := _terms_of(info.pod)) is not _NO_TERMS:
            self._anti_affinities.add(terms.apart, info.pod.spec.node_name, sign)
            self._scored_terms.add(terms.near + terms.preferred, info.pod.spec.node_name, sign)

    def _bars(self, holder: Pod, pod: Pod) -> bool:
        return any(self._pod_counts.matches(pod, term.matcher) for term in _terms_of(holder).apart)

    def _pod_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        terms, matches = _terms_of(pod), self._pod_counts.matches
        if query := [term.matcher for term in terms.near]:
            before, after = matches(old, *query), matches(new, *query)
            # If the last one goes, a pod that matches its own terms may start anywhere.
            if before != after and (after or matches(pod, *query)):
                return True
        if any(matches(old, t.matcher) and not matches(new, t.matcher) for t in terms.apart):
            return True
        return old is not None and new is None and self._bars(old, pod)

    def _node_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if old is None or new is None:
            return True  # One that goes takes its pods out of their domains.
        terms = _terms_of(pod)
        relevant = (
            *terms.near,
            *terms.apart,
            *(term for term, _ in self._anti_affinities.about(pod)),
        )
        return any(old.labels.get(term.label) != new.labels.get(term.label) for term in relevant)

    def _namespace_changed(self, pod: Pod, old: Namespace | None, new: Namespace | None) -> bool:
        if old and new and old.labels == new.labels:
            return False
        terms = _terms_of(pod)
        own = any(each and each.name == pod.namespace for each in (old, new))
        return own or any(term.matcher.namespace_labels for term in terms.near + terms.apart)


def _terms_of(pod: Pod) -> _AffinityTerms:
    near, apart = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    if not (near.required or near.preferred or apart.required or apart.preferred):
        return _NO_TERMS
    return _AffinityTerms(
        tuple(_term(pod, term, _REQUIRED_WEIGHT) for term in near.required),
        tuple(_term(pod, term, 0) for term in apart.required),
        tuple(
            _term(pod, each.pod_affinity_term, sign * each.weight)
            for sign, affinity in ((+1, near), (-1, apart))
            for each in affinity.preferred
        ),
    )


def _term(owner: Pod, term: PodAffinityTerm, weight: int) -> _AffinityTerm:
    labels, namespace_labels = term.label_selector, term.namespace_selector
    implied = () if namespace_labels else (owner.namespace,)
    matcher = PodMatcher(
        requirements(labels) if labels else None,
        frozenset(term.namespaces or implied),
        requirements(namespace_labels) if namespace_labels else None,
    )
    return _AffinityTerm(matcher, term.topology_key, weight)
