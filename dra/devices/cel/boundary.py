"""Prove that nothing reaches Python which the library cannot convert.

An optional among a Python function's arguments crashes the interpreter, and types and times do not
arrive whole. The checker's types cannot rule that out, since `dyn` hides anything.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from dra.devices.cel.errors import unsupported
from dra.devices.cel.lookups import DEVICE, FLAT
from dra.devices.cel.rewrite import INVOKE
from dra.devices.cel.tree import Expr


class _Wrapping(NamedTuple):
    """The most optionals that may be nested in a value, and whether it surely is one itself."""

    layers: float = 0
    is_optional: bool = False

    def unwrapped(self) -> float:
        return max(self.layers - 1, 0)


_PLAIN = _Wrapping()
_NEVER_PLAIN = _Wrapping(math.inf)


def require_convertible(tree: Expr) -> None:
    if _wrapping(tree, {DEVICE: _PLAIN, FLAT: _PLAIN}).layers:
        raise unsupported(
            "a result that may be an optional, a type or a time", "give a plain value"
        )


def _wrapping(node: Expr, scope: Mapping[str, _Wrapping]) -> _Wrapping:
    if node.kind == "ident":
        return scope.get(node.name, _NEVER_PLAIN)  # any other name is a type's
    if node.kind == "bind":
        return _wrapping(node.args[1], {**scope, node.name: _wrapping(node.args[0], scope)})
    if node.kind == "loop":
        over, start, condition, step, result = node.args
        item = _Wrapping(_wrapping(over, scope).layers)
        inside = {**scope, node.name: _wrapping(start, scope), **dict.fromkeys(node.value, item)}
        _wrapping(condition, inside)
        return _wrapping(result, {**scope, node.name: _wrapping(step, inside)})
    return _operation(node, [_wrapping(arg, scope) for arg in node.args])


def _operation(node: Expr, args: list[_Wrapping]) -> _Wrapping:
    layers = [arg.layers for arg in args]
    if node.kind in ("list", "map"):
        for position in node.value:
            index = position if node.kind == "list" else 2 * position + 1
            layers[index] = args[index].unwrapped()
    most = max(layers, default=0)
    if node.gives_scalar:
        return _PLAIN
    match node.function:
        case name if name == INVOKE and most:
            function = node.args[0].value.strip("_@").removeprefix("cel.@")
            raise unsupported(f"{function} with what may hold an optional, a type or a time")
        case "type" | "timestamp" | "duration":
            return _NEVER_PLAIN
        case "optional.of" | "optional.ofNonZeroValue" | "optional.none" | "first" | "last":
            return _Wrapping(most + 1, True)
        case "_[?_]" | "_?._":
            return _Wrapping(most if args[0].is_optional else most + 1, True)
        case "value" | "orValue":
            return _Wrapping(max([args[0].unwrapped(), *layers[1:]]))
        case "or" | "_?_:_":
            return _Wrapping(most, all(arg.is_optional for arg in args[-2:]))
    picks = node.kind == "select" or node.function == "_[_]"
    return _Wrapping(most, picks and args[0].is_optional)
