"""Send to Python the calls that the library cannot answer as Kubernetes does."""

from dataclasses import replace

from dra.devices.cel import strings
from dra.devices.cel.errors import SelectorError, unsupported
from dra.devices.cel.functions import OVERLOADS
from dra.devices.cel.messages import HIDDEN_FIELD
from dra.devices.cel.tree import Expr, call, literal

# The library cannot pass an argument of any type, but can pass a list of them.
INVOKE = "@invoke"

_OPAQUE = ("dyn", "Quantity", "Semver")
# These return an item, and a uint would come back from Python as an int.
_RETURNS_ITEMS = ("min", "max", "sum", "distinct", "cel.@mapInsert")
_NATIVE_UNLESS_OPAQUE = (
    *("_==_", "_!=_", "@in", "distinct"),
    *("sets.contains", "sets.equivalent", "sets.intersects"),
)


def rewrite(node: Expr, *, in_format: bool = False) -> Expr:
    _validate(node, in_format)
    name = node.function
    in_format = in_format or name == "format"
    node = replace(node, args=tuple(rewrite(arg, in_format=in_format) for arg in node.args))
    if name in strings.STRICT_FORMS and node.args[0].type.name in ("string", "bool", "dyn"):
        return replace(node, args=(_invoke("@conversion", literal(name), *node.args),))
    if name == "string" and node.args[0].type.name in ("double", "duration", "timestamp", "dyn"):
        return replace(node, args=(_invoke("@string", *node.args),))
    if name == "@in" and node.args[0].type.name == "dyn" and _lists_literals(node.args[1]):
        return replace(_invoke("@in_literals", *node.args), type=node.type)
    if name not in OVERLOADS or _library_is_right(node):
        return node

    args = node.args
    if name in ("_==_", "_!=_") and all(arg.type.name == "optional" for arg in args):
        name, args = f"@optional{name}", tuple(map(_as_list, args))
    if name in _RETURNS_ITEMS and any(arg.type.mentions("uint") for arg in args):
        raise unsupported(f"{name.removeprefix('cel.@')} with uint values")
    if name == "sum":
        zero = Expr("const", "double" if node.type.name == "double" else "int", value=0)
        args = (*args, zero)
    return replace(_invoke(name, *args), type=node.type)


def _library_is_right(node: Expr) -> bool:
    """A comparison can go wrong only where a quantity or a version may take part."""
    if node.function not in _NATIVE_UNLESS_OPAQUE:
        return False
    if node.function == "_==_":
        return not node.args[0].type.mentions(*_OPAQUE)
    if node.function == "@in" and node.args[1].type.name == "map":
        return True
    if node.function == "_!=_" and any(arg.type.name in ("list", "map") for arg in node.args):
        return not node.args[0].type.mentions(*_OPAQUE)
    return not all(arg.type.mentions(*_OPAQUE) for arg in node.args)


def _lists_literals(node: Expr) -> bool:
    return node.kind == "list" and {item.kind for item in node.args} == {"const"}


def _invoke(name: str, *args: Expr) -> Expr:
    return call(INVOKE, literal(name), Expr("list", args=args))


def _as_list(optional: Expr) -> Expr:
    """An optional as a list of one value or none."""
    return Expr("list", args=(optional,), value=(0,))


def _validate(node: Expr, in_format: bool) -> None:
    """Kubernetes' checks of literals, and our own of what could bypass `rewrite`."""
    if HIDDEN_FIELD in (node.name, node.text):
        raise SelectorError(f"the name {HIDDEN_FIELD} is reserved")
    if node.function == "getMilliseconds" and node.args[0].type.name != "timestamp":
        raise unsupported("getMilliseconds of a duration")
    if node.function in ("matches", "find", "findAll") and node.args[1].text is not None:
        try:
            strings.pattern(node.args[1].text)
        except ValueError as error:
            raise SelectorError(str(error)) from None
    if node.kind in ("list", "map") and not in_format:
        for items in [node.args] if node.kind == "list" else [node.args[::2], node.args[1::2]]:
            types = sorted({item.type.name for item in items} - {"dyn", "optional"})
            if len(types) > 1:
                raise SelectorError(f"a {node.kind} literal must not mix {' and '.join(types)}")
