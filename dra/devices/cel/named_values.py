"""Finding that a selector names its devices, as by UUID, so that the others need no evaluation."""

from typing import NamedTuple

from dra.devices.cel.lookups import FLAT
from dra.devices.cel.tree import Expr


class NamedValues(NamedTuple):
    """The selector is false for a device on which this attribute is any other string."""

    attribute: str
    values: frozenset[str]


def named_values(node: Expr) -> NamedValues | None:
    """Of a tree whose lookups are resolved."""
    if node.function == "_&&_":  # In CEL, false wins over an error on either side.
        return next(filter(None, map(named_values, node.args)), None)
    if node.function == "_||_":
        left, right = map(named_values, node.args)
        if left and right and left.attribute == right.attribute:
            return NamedValues(left.attribute, left.values | right.values)
    if node.function == "_==_":
        left_side, right_side = node.args
        return _compared(left_side, right_side) or _compared(right_side, left_side)
    if node.function == "@in" and node.args[1].kind == "list":
        return _compared(node.args[0], *node.args[1].args)
    return None


def _compared(lookup: Expr, *constants: Expr) -> NamedValues | None:
    if lookup.function != "_[_]" or (lookup.args[0].kind, lookup.args[0].name) != ("ident", FLAT):
        return None
    group, _, attribute = (lookup.args[1].text or "").partition(" ")
    texts = [each.text for each in constants if each.text is not None]
    if group != "attributes" or len(texts) < len(constants):
        return None
    return NamedValues(attribute, frozenset(texts))
