"""A selector's syntax tree, read from and written to cel-expr-python's serialised form."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NamedTuple

from google.protobuf.any_pb2 import Any as Envelope

from dra.devices.cel.errors import unsupported
from dra.devices.cel.messages import Checked, Parsed

_PRIMITIVES = {1: "bool", 2: "int", 3: "uint", 4: "double", 5: "string", 6: "bytes"}
_WELL_KNOWN = {1: "dyn", 2: "timestamp", 3: "duration"}
_LOOP_PARTS = ("range", "start", "condition", "step", "result")
_GIVES_SCALAR = re.compile(
    r"_(==|!=|<|<=|>|>=|&&|\|\||\*|/|%)_|[!-]_|@in|@not_strictly_false|size|hasValue"
    r"|bool|int|uint|double|contains|startsWith|endsWith|matches|indexOf|lastIndexOf|includes"
    r"|sets\..*|sum|sign|compareTo|major|minor|patch|(is|as|get)[A-Z].*"
)


class Type(NamedTuple):
    """What the type checker knows of a value."""

    name: str
    parameters: tuple["Type", ...] = ()

    def mentions(self, *names: str) -> bool:
        return self.name in names or any(inner.mentions(*names) for inner in self.parameters)


DYN = Type("dyn")


@dataclass(frozen=True, slots=True)
class Expr:
    """One operation. Macros are already expanded, into "loop" and "bind".

    | kind            | name        | args                                  | value              |
    | const           | its type    |                                       | the constant       |
    | ident           | variable    |                                       |                    |
    | select, has     | field       | operand                               |                    |
    | call, method    | function    | arguments, a method's receiver first  |                    |
    | list            |             | items                                 | optional positions |
    | map             |             | key, value, key, value...             | optional positions |
    | bind            | variable    | its value, the result                 |                    |
    | loop            | accumulator | range, start, condition, step, result | the two variables  |
    """

    kind: Literal[
        "const", "ident", "select", "has", "call", "method", "list", "map", "bind", "loop"
    ]
    name: str = ""
    args: tuple["Expr", ...] = ()
    value: Any = ()
    type: Type = DYN

    @property
    def function(self) -> str:
        return self.name if self.kind in ("call", "method") else ""

    @property
    def gives_scalar(self) -> bool:
        """Surely a bool or a number, whatever the arguments turn out to be."""
        return self.kind == "has" or _GIVES_SCALAR.fullmatch(self.function) is not None

    @property
    def text(self) -> str | None:
        """The value of a string literal."""
        return self.value if self.kind == "const" and self.name == "string" else None


def call(function: str, *args: Expr) -> Expr:
    return Expr("call", function, args)


def method(function: str, *args: Expr) -> Expr:
    return Expr("method", function, args)


def literal(text: str) -> Expr:
    return Expr("const", "string", value=text)


def decode(serialised: bytes) -> Expr:
    checked = Checked.FromString(Envelope.FromString(serialised).value)
    return _decode(checked.expr, {entry.id: _decode_type(entry.type) for entry in checked.types})


def decode_unchecked(serialised: bytes) -> Expr:
    return _decode(Parsed.FromString(Envelope.FromString(serialised).value).expr, {})


def encode(node: Expr) -> bytes:
    """Without types, so that functions are chosen by their arguments at run time."""
    parsed = Parsed()
    _encode(node, parsed.expr, count(1))
    return Envelope(
        type_url="type.googleapis.com/cel.expr.ParsedExpr", value=parsed.SerializeToString()
    ).SerializeToString()


def _decode_type(message: Any) -> Type:
    for field, value in message.ListFields():
        match field.name:
            case "primitive":
                return Type(_PRIMITIVES[value])
            case "well_known":
                return Type(_WELL_KNOWN[value])
            case "list" | "map":
                return Type(field.name, tuple(_decode_type(part) for _, part in value.ListFields()))
            case "message":
                return Type(value.removeprefix("kubernetes."))
            case "abstract":
                return Type("optional", tuple(map(_decode_type, value.parameters)))
        return Type(field.name)
    return DYN


def _decode(expr: Any, types: dict[int, Type]) -> Expr:
    def node(kind: Any, name: str, *children: Any, value: Any = ()) -> Expr:
        args = tuple(_decode(child, types) for child in children)
        return Expr(kind, name, args, value, types.get(expr.id, DYN))

    field, body = expr.ListFields()[-1]
    match field.name:
        case "const":
            ((kind, constant),) = body.ListFields()
            return node("const", kind.name, value=constant)
        case "ident":
            return node("ident", body.name)
        case "select":
            return node("has" if body.test_only else "select", body.field, body.operand)
        case "call" if body.HasField("target"):
            return node("method", body.function, body.target, *body.args)
        case "call":
            return node("call", body.function, *body.args)
        case "list":
            return node("list", "", *body.elements, value=tuple(body.optional))
        case "struct" if body.message:
            raise unsupported(f"building a {body.message} message")
        case "struct":
            parts = (part for entry in body.entries for part in (entry.key, entry.value))
            optional = tuple(index for index, entry in enumerate(body.entries) if entry.optional)
            return node("map", "", *parts, value=optional)
        case "loop" if body.first == "#unused":
            return node("bind", body.accumulator, body.start, body.result)
    parts = (getattr(body, part) for part in _LOOP_PARTS)
    return node("loop", body.accumulator, *parts, value=(body.first, body.second))


def _encode(node: Expr, expr: Any, ids: Iterator[int]) -> None:
    if node.kind == "bind":
        value, result = node.args
        never, itself = Expr("const", "bool", value=False), Expr("ident", node.name)
        node = Expr(
            "loop", node.name, (Expr("list"), value, never, itself, result), ("#unused", "")
        )
    expr.id = next(ids)
    places: list[Any] = []
    match node.kind:
        case "const":
            setattr(expr.const, node.name, node.value)
        case "ident":
            expr.ident.name = node.name
        case "select" | "has":
            expr.select.field, expr.select.test_only = node.name, node.kind == "has"
            places = [expr.select.operand]
        case "call" | "method":
            expr.call.function = node.name
            places = [expr.call.target] if node.kind == "method" else []
            places += [expr.call.args.add() for _ in node.args[len(places) :]]
        case "list":
            expr.list.SetInParent()
            expr.list.optional.extend(node.value)
            places = [expr.list.elements.add() for _ in node.args]
        case "map":
            expr.struct.SetInParent()
            for index in range(len(node.args) // 2):
                entry = expr.struct.entries.add(id=next(ids), optional=index in node.value)
                places += [entry.key, entry.value]
        case "loop":
            expr.loop.accumulator = node.name
            expr.loop.first, expr.loop.second = node.value
            places = [getattr(expr.loop, part) for part in _LOOP_PARTS]
    for child, place in zip(node.args, places, strict=True):
        _encode(child, place, ids)
