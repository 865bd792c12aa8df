"""Label selectors, node selectors, taints and tolerations, with their matching rules."""

import re
from collections.abc import Mapping

from dra.api.base import Guarded

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
# A toleration, unlike a selector, takes no sign and no leading zero that could be left out.
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
NAME_FIELD = "metadata.name"


class Requirement(Guarded):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """An operator that we do not know matches nothing."""
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        return (
            value is not None
            and len(self.values) == 1
            and _compares(value, self.operator, self.values[0])
        )


class LabelSelector(Guarded):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def empty(self) -> bool:
        return not (self.match_labels or self.match_expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class NodeSelectorTerm(Guarded):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.matches(labels) for requirement in self.match_expressions)
            and all(requirement.matches({NAME_FIELD: name}) for requirement in self.match_fields)
        )


class NodeSelector(Guarded):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    @staticmethod
    def only(node_name: str) -> "NodeSelector":
        by_name = Requirement(key=NAME_FIELD, operator="In", values=(node_name,))
        return NodeSelector(node_selector_terms=(NodeSelectorTerm(match_fields=(by_name,)),))

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class Taint(Guarded):
    """Of a node or of a device."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str | None = None


class Toleration(Guarded):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        if self.operator == "Exists":
            return True
        canonical = all(map(_CANONICAL_INTEGER.fullmatch, (taint.value, self.value)))
        return canonical and _compares(taint.value, self.operator, self.value)


def _compares(left: str, operator: str, right: str) -> bool:
    if not (_INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)):
        return False
    return {"Gt": int(left) > int(right), "Lt": int(left) < int(right)}.get(operator, False)
