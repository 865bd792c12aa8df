"""Where the pods are that a selector matches, without a scan over all pods or all selectors."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from cachetools import LRUCache

from dra.api import kinds
from dra.api.cluster import Namespace
from dra.api.pods import Pod
from dra.api.selectors import LabelSelector, Requirement
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot
from dra.scheduler.snapshot.tallies import Tally, follow

K = TypeVar("K", bound=Hashable)

Requirements = tuple[Requirement, ...]
# Something that a pod has and that can be looked up: a label, its namespace, or just existing.
Trait = tuple[str, ...]

_EXISTING: Trait = ()
_MOST_QUERIES = 2048


def requirements(selector: LabelSelector) -> Requirements:
    """The selector in a form that can be a key."""
    labels = sorted(selector.match_labels.items())
    equal = (Requirement(key=key, operator="In", values=(value,)) for key, value in labels)
    return (*equal, *selector.match_expressions)


@dataclass(frozen=True)
class PodMatcher:
    """Selects pods by their labels and namespace, in a form that can be a key."""

    # None matches no pod.
    labels: Requirements | None
    namespaces: frozenset[str]
    # Adds the namespaces whose labels match.
    namespace_labels: Requirements | None = None

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Requirements are slow to hash, and a cache hashes a key several times."""
        return hash((self.labels, self.namespaces, self.namespace_labels))

    def matches(self, pod: Pod, namespaces: Mapping[str, Namespace]) -> bool:
        if not _meets(self.labels, pod.labels):
            return False
        if pod.namespace in self.namespaces:
            return True
        namespace = namespaces.get(pod.namespace)
        return _meets(self.namespace_labels, namespace.labels if namespace else {})

    def anchors(self) -> set[Trait]:
        """Every pod that matches has exactly one of these."""
        if self.labels is None:
            return set()
        for requirement in self.labels:
            if requirement.operator == "In":
                return {(requirement.key, value) for value in requirement.values}
        if self.namespace_labels is None:
            return {(namespace,) for namespace in self.namespaces}
        return {_EXISTING}


_Query = tuple[PodMatcher, ...]


def _meets(required: Requirements | None, labels: Mapping[str, str]) -> bool:
    return required is not None and all(each.matches(labels) for each in required)


def _traits(pod: Pod) -> tuple[Trait, ...]:
    return (_EXISTING, (pod.namespace,), *pod.labels.items())


class MatcherIndex(Generic[K]):
    """Tallies that each belong to a matcher, found by the pods that it could match."""

    def __init__(self) -> None:
        self._by_anchor: dict[Trait, dict[K, Tally]] = {}

    def add(self, matcher: PodMatcher, key: K, tally: Tally) -> None:
        for anchor in matcher.anchors():
            self._by_anchor.setdefault(anchor, {})[key] = tally

    def remove(self, matcher: PodMatcher, key: K) -> None:
        for anchor in matcher.anchors():
            del self._by_anchor[anchor][key]
            if not self._by_anchor[anchor]:
                del self._by_anchor[anchor]

    def candidates(self, pod: Pod) -> Iterator[tuple[K, Tally]]:
        for trait in _traits(pod) if self._by_anchor else ():
            if found := self._by_anchor.get(trait):
                yield from found.items()


class _QueryCache(LRUCache[_Query, Tally]):
    """The tallies of the latest queries, with an index that holds exactly those."""

    def __init__(self) -> None:
        super().__init__(_MOST_QUERIES)
        self.index: MatcherIndex[_Query] = MatcherIndex()

    def __setitem__(self, query: _Query, tally: Tally) -> None:
        super().__setitem__(query, tally)
        self.index.add(query[0], query, tally)

    def __delitem__(self, query: _Query) -> None:
        super().__delitem__(query)
        self.index.remove(query[0], query)


class PodCounts:
    """How many placed pods match a query on each node. Make one in `setup`.

    A query is counted when first asked, and then kept current.
    """

    def __init__(self, snapshot: Snapshot, *, count_terminating: bool) -> None:
        self._index = snapshot.index
        self._namespaces = snapshot.objects(kinds.NAMESPACE)
        self._count_terminating = count_terminating
        self._placed: dict[Trait, set[PodInfo]] = {}
        self._tallies = _QueryCache()
        snapshot.watch_placements(self._count)
        follow(snapshot, kinds.NAMESPACE, self._forget_namespace_queries)

    def tally(self, *query: PodMatcher) -> Tally:
        """Of the placed pods that match all the matchers. Ask again after any change."""
        try:
            return self._tallies[query]
        except KeyError:
            tally = self._tallies[query] = Tally(self._index)
        for anchor in query[0].anchors():
            for info in self._placed.get(anchor, ()):
                if self.matches(info.pod, *query):
                    tally.add(info.pod.spec.node_name, +1)
        return tally

    def matches(self, pod: Pod | None, *query: PodMatcher) -> bool:
        if pod is None or not self._counts(pod):
            return False
        return all(matcher.matches(pod, self._namespaces) for matcher in query)

    def _counts(self, pod: Pod) -> bool:
        return self._count_terminating or not pod.deleting

    def _count(self, info: PodInfo, sign: int) -> None:
        for trait in _traits(info.pod):
            if sign > 0:
                self._placed.setdefault(trait, set()).add(info)
            else:
                self._placed[trait].remove(info)
                if not self._placed[trait]:
                    del self._placed[trait]
        for query, tally in self._tallies.index.candidates(info.pod):
            if self.matches(info.pod, *query):
                tally.add(info.pod.spec.node_name, sign)

    def _forget_namespace_queries(self, changed: Namespace, sign: int) -> None:
        if (changed.name,) in self._placed:
            for query in [q for q in self._tallies if any(each.namespace_labels for each in q)]:
                del self._tallies[query]
