"""Follow `device` through a selector: learn what it reads, and make its lookups Kubernetes'.

In Kubernetes an unknown domain is an empty map, which no value of the library can express. So each
lookup of a domain is rewritten, and a use that hides one from us is refused.

Soundness: a part of the device is either consumed by an operation that `_follow` understands, or
passes through `_release`, which gives up on knowing what is read.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from dra.devices.cel.errors import SelectorError, unsupported
from dra.devices.cel.tree import Expr, call, literal, method

# A flat map from "attributes domain/name" and "capacity domain/name" to the value. A failed lookup
# in it names the whole key, where one in the nested maps names only the last part.
FLAT = "@flat"
DEVICE = "@device"

_GROUPS = ("attributes", "capacity")
_FIELDS = ("driver", *_GROUPS, "allowMultipleAllocations")
_LOOKUPS = ("_[_]", "_[?_]", "_?._")
_OWN_DOMAIN = ""


@dataclass(frozen=True, slots=True)
class Reads:
    """Names that a selector can read. As in a slice, one without a domain is the driver's."""

    attributes: frozenset[str]
    capacity: frozenset[str]


class _Part(NamedTuple):
    """Which part of the device a value is: all, one field, or one domain in a field."""

    field: str | None = None
    domain: str | None = None


_Scope = Mapping[str, _Part | None]
_DRIVER = _Part("driver")


def resolve(tree: Expr) -> tuple[Expr, Reads | None]:
    """The rewritten tree, and what it reads if that is known."""
    resolver = _Resolver()
    tree = resolver.value(tree, {})
    if resolver.reads_anything:
        return tree, None
    return tree, Reads(*(frozenset(resolver.names[group]) for group in _GROUPS))


class _Resolver:
    """Rewrites the lookups in `device`, and collects the names that they read."""

    def __init__(self) -> None:
        self.names: dict[str, set[str]] = {group: set() for group in _GROUPS}
        self.reads_anything = False

    def value(self, node: Expr, scope: _Scope, *, inspected: bool = False) -> Expr:
        return self._release(*self._follow(node, scope), inspected=inspected)

    def _release(self, node: Expr, part: _Part | None, *, inspected: bool = False) -> Expr:
        """Lose track of a value. `inspected` says that it goes no further than this use."""
        if part is not None and part.field in (None, *_GROUPS):
            self.reads_anything = True
            if part.field is None or (part.domain is None and not inspected):
                raise unsupported(
                    f"passing device{'.' + part.field if part.field else ''} around as a value",
                    'look a domain up first, as in device.attributes["example.com"]',
                )
        return node

    def _follow(self, node: Expr, scope: _Scope) -> tuple[Expr, _Part | None]:
        if node.kind == "ident":
            return self._variable(node, scope)
        if node.kind == "bind":
            bound, part = self._follow(node.args[0], scope)
            result, part = self._follow(node.args[1], {**scope, node.name: part})
            return replace(node, args=(bound, result)), part
        if node.kind == "loop":
            return self._loop(node, scope), None
        if node.kind in ("select", "has") or node.function in (*_LOOKUPS, "@in"):
            return self._lookup(node, scope)
        if node.function in ("dyn", "value", "orValue", "hasValue"):
            # Every part that we track is present, so these only unwrap it.
            first, part = self._follow(node.args[0], scope)
            node = replace(node, args=(first, *(self.value(a, scope) for a in node.args[1:])))
            return node, None if node.function == "hasValue" else part
        inspected = node.function in ("size", "_==_", "_!=_", "type")
        args = tuple(self.value(arg, scope, inspected=inspected) for arg in node.args)
        return replace(node, args=args), None

    def _variable(self, node: Expr, scope: _Scope) -> tuple[Expr, _Part | None]:
        if node.name in scope:
            return node, scope[node.name]
        root, _, field = node.name.lstrip(".").partition(".")
        if root != "device":
            return node, None
        if not field:
            return replace(node, name=DEVICE), _Part()
        return Expr("select", field, (Expr("ident", DEVICE),), type=node.type), _Part(field)

    def _loop(self, node: Expr, scope: _Scope) -> Expr:
        over, start, condition, step, result = node.args
        after = {**scope, node.name: None}
        inside = {**after, **dict.fromkeys(node.value)}
        args = (
            self.value(over, scope, inspected=True),
            self.value(start, scope),
            self.value(condition, inside),
            self.value(step, inside),
            self.value(result, after),
        )
        return replace(node, args=args)

    def _lookup(self, node: Expr, scope: _Scope) -> tuple[Expr, _Part | None]:
        tests = node.kind == "has" or node.function == "@in"
        operands = (*node.args, literal(node.name))[:2]
        source, key = reversed(operands) if node.function == "@in" else operands
        source, part = self._follow(source, scope)
        key, key_part = self._follow(key, scope)
        key = self._release(key, key_part)
        args = (key, source) if node.function == "@in" else (source, key)
        node = replace(node, args=args[: len(node.args)])

        if part is None or part.field not in (None, *_GROUPS):
            return node, None
        if part.field is None:
            if key.text not in _FIELDS or node.function in ("_[_]", "_[?_]", "@in"):
                fields = ", ".join(f"device.{field}" for field in _FIELDS)
                name = f" {key.text[:64]!r}" if key.text else ""
                raise SelectorError(f"device has no such field{name}; there are {fields}")
            return node, None if tests else _Part(key.text)
        if part.domain is not None:
            return self._name(node, part.field, part.domain, key.text, tests), None
        if node.function == "@in":
            self.reads_anything = True
            return node, None
        if tests:
            return Expr("const", "bool", value=True, type=node.type), None

        found = method("orValue", call("_[?_]", source, key), Expr("map"))
        if node.type.name == "optional":
            found = call("optional.of", found)
        if key_part == _DRIVER and key.type.name != "optional":
            return replace(found, type=node.type), _Part(part.field, _OWN_DOMAIN)
        if key.text and "/" not in key.text:
            return replace(found, type=node.type), _Part(part.field, key.text)
        self.reads_anything = True
        return replace(found, type=node.type), None

    def _name(self, node: Expr, group: str, domain: str, name: str | None, tests: bool) -> Expr:
        if name is None or "/" in name:
            self.reads_anything = True
            return node
        self.names[group].add(f"{domain}/{name}" if domain else name)
        if tests or node.type.name == "optional":
            return node
        key = literal(f"{group} {domain}/{name}")
        if domain == _OWN_DOMAIN:
            driver = Expr("select", "driver", (Expr("ident", DEVICE),))
            key = call("_+_", call("_+_", literal(f"{group} "), driver), literal(f"/{name}"))
        return Expr("call", "_[_]", (Expr("ident", FLAT), key), type=node.type)
