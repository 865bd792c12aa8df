"""Sets of nodes as bit masks, so that a rule can test every node in a few operations."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping

from dra.api.selectors import NAME_FIELD, NodeSelector, NodeSelectorTerm, Requirement


def positions(mask: int) -> Iterator[int]:
    """The set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class NodeIndex:
    """Gives each node a bit. A removed node's bit is reused, so masks last for one `version`."""

    def __init__(self) -> None:
        self.all = 0
        # Grows whenever a node is added, removed or relabelled.
        self.version = 0
        self._positions: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._unused: list[int] = []
        self._labels: dict[str, Mapping[str, str]] = {}
        self._by_label: dict[str, dict[str, int]] = {}
        self._by_feature: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def set(self, name: str, labels: Mapping[str, str]) -> None:
        if name not in self._positions:
            position = heapq.heappop(self._unused) if self._unused else len(self._positions)
            self._positions[name], self._names[position] = position, name
            self.all |= 1 << position
        elif self._labels[name] == labels:
            return
        else:
            self._drop_labels(name)
        self._labels[name] = labels
        for key, value in labels.items():
            values = self._by_label.setdefault(key, {})
            values[value] = values.get(value, 0) | self.bit(name)
        self.version += 1

    def declare(self, name: str, features: Collection[str]) -> None:
        """The node's `declaredFeatures`, in place of those before."""
        bit = self.bit(name)
        for feature in {*features, *self._by_feature}:
            others = self._by_feature.pop(feature, 0) & ~bit
            if mask := others | bit if feature in features else others:
                self._by_feature[feature] = mask

    def declaring(self, feature: str) -> int:
        return self._by_feature.get(feature, 0)

    def remove(self, name: str) -> None:
        if name in self._positions:
            self.declare(name, ())
            self._drop_labels(name)
            position = self._positions.pop(name)
            del self._names[position]
            heapq.heappush(self._unused, position)
            self.all ^= 1 << position
            self.version += 1

    def bit(self, name: str) -> int:
        """0 for a node that does not exist."""
        position = self._positions.get(name)
        return 0 if position is None else 1 << position

    def mask(self, names: Iterable[str]) -> int:
        mask = 0
        for name in names:
            mask |= self.bit(name)
        return mask

    def names(self, mask: int) -> Iterator[str]:
        return map(self._names.__getitem__, positions(mask & self.all))

    def labels(self, name: str) -> Mapping[str, str]:
        return self._labels[name]

    def by_label(self, key: str) -> Mapping[str, int]:
        """Each value of this label, with the nodes that have it."""
        return self._by_label.get(key, {})

    def with_labels(self, labels: Mapping[str, str]) -> int:
        mask = self.all
        for key, value in labels.items():
            mask &= self.by_label(key).get(value, 0)
        return mask

    def select(self, selector: NodeSelector | None) -> int:
        """No selector means every node."""
        if selector is None:
            return self.all
        mask = 0
        for term in selector.node_selector_terms:
            mask |= self.select_term(term)
        return mask

    def select_term(self, term: NodeSelectorTerm) -> int:
        mask = self.all if term.match_expressions or term.match_fields else 0
        for requirement in term.match_expressions:
            mask &= self.meeting(requirement)
        for field in term.match_fields:
            named = self.mask(field.values)
            known = {"In": named, "NotIn": ~named} if field.key == NAME_FIELD else {}
            mask &= known.get(field.operator, 0)
        return mask

    def meeting(self, requirement: Requirement) -> int:
        """The nodes whose labels meet the requirement."""
        values = self.by_label(requirement.key)
        listed = requirement.operator in ("In", "NotIn")
        default = requirement.matches({})
        exceptions = 0
        for value in requirement.values if listed else values:
            if requirement.matches({requirement.key: value}) != default:
                exceptions |= values.get(value, 0)
        return self.all ^ exceptions if default else exceptions

    def _drop_labels(self, name: str) -> None:
        for key, value in self._labels.pop(name).items():
            values = self._by_label[key]
            values[value] ^= self.bit(name)
            if not values[value]:
                del values[value]
            if not values:
                del self._by_label[key]
