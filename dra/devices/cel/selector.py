"""Compile a CEL expression about a device once, and evaluate it once for each distinct input.

cel-expr-python parses, type-checks and evaluates. Between the last two steps we find what is read
(`lookups`), put in Kubernetes' own functions (`rewrite`, `boundary`), and bound the cost (`cost`).
"""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, ClassVar, Generic, TypeVar, cast

from cachetools import FIFOCache
from cel_expr_python import cel
from google.protobuf.message import Error as ProtobufError

from dra.api.quantity import Quantity
from dra.devices.cel import boundary, checker, cost, functions, lookups, rewrite
from dra.devices.cel.errors import SelectorError
from dra.devices.cel.lookups import Reads
from dra.devices.cel.messages import POOL
from dra.devices.cel.named_values import named_values
from dra.devices.cel.quantities import Amount
from dra.devices.cel.semver import Semver
from dra.devices.cel.tree import encode
from dra.devices.cel.values import from_library, to_library

__all__ = [
    "AttributeValue",
    "DeviceFacts",
    "Reads",
    "Selector",
    "SelectorError",
    "compile_derivation",
    "compile_selector",
]

Scalar = int | bool | str | Semver
AttributeValue = Scalar | tuple[Scalar, ...]

T = TypeVar("T")

_MOST_SELECTORS = 512
_MOST_ANSWERS = 1 << 15


@dataclass(frozen=True, slots=True)
class DeviceFacts:
    """What a selector can see of a device. Both mappings are keyed by "domain/name"."""

    driver: str
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    capacity: Mapping[str, Quantity] = field(default_factory=dict)
    allow_multiple_allocations: bool = False


@dataclass(frozen=True, slots=True)
class _Failure:
    """Kept instead of the exception, whose traceback would grow each time that it is raised."""

    message: str
    key: str | None = None


_answers: FIFOCache[Hashable, Any] = FIFOCache(_MOST_ANSWERS)


class _Expression(Generic[T]):
    """A valid expression. `reads` is None if it may read any attribute or capacity."""

    # The types that it may give, by the checker's names and in words.
    _types: ClassVar[tuple[str, ...]]
    _gives: ClassVar[str]

    def __init__(self, expression: str) -> None:
        self.expression = expression
        try:
            self._tree = checker.check(expression)
            if self._tree.type.name not in (*self._types, "dyn"):
                raise SelectorError(self._wrong_type(self._tree.type.name))
            resolved, self.reads = lookups.resolve(self._tree)
            self.named = named_values(resolved)
            rewritten = rewrite.rewrite(resolved)
            boundary.require_convertible(rewritten)
            cost.require_affordable(self._tree)
            self._program = _runtime().deserialize(encode(rewritten))
        except (ProtobufError, RuntimeError):  # protobuf and Python both limit depth
            raise checker.too_deep() from None

    def evaluate(self, facts: DeviceFacts) -> T:
        """Raises SelectorError if the expression fails on this device."""
        attributes, capacity = facts.attributes, facts.capacity
        if self.reads is not None:
            attributes = _only(self.reads.attributes, attributes, facts.driver)
            capacity = _only(self.reads.capacity, capacity, facts.driver)
        key = (
            self._gives,
            self.expression,
            facts.driver,
            facts.allow_multiple_allocations,
            tuple([(name, _typed(value)) for name, value in attributes.items()]),
            tuple([(name, str(value)) for name, value in capacity.items()]),
        )
        try:
            answer = _answers[key]
        except KeyError:
            answer = _answers[key] = self._evaluate(
                DeviceFacts(facts.driver, attributes, capacity, facts.allow_multiple_allocations)
            )
        if isinstance(answer, _Failure):
            raise SelectorError(answer.message, answer.key)
        return cast("T", answer)

    def _read(self, result: cel.Value) -> T | None:
        """None if it is of the wrong type."""
        raise NotImplementedError

    def _wrong_type(self, name: str) -> str:
        return f"the expression must give {self._gives}, not {name}"

    def _evaluate(self, facts: DeviceFacts) -> T | _Failure:
        try:
            # Only a device that no API server has validated can exceed what the estimate assumed.
            if (longest := _longest(facts)) > cost.LONGEST_VALUE:
                cost.require_affordable(self._tree, longest)
            result = self._program.eval(data=_variables(facts))
        except (SelectorError, RuntimeError, ValueError) as error:
            return _explain(str(error))
        if result.type() == cel.Type.ERROR:
            return _explain(result.value())
        if (value := self._read(result)) is None:
            return _Failure(self._wrong_type(result.type().name().lower()))
        return value


class Selector(_Expression[bool]):
    _types = ("bool",)
    _gives = "a bool"

    def matches(self, facts: DeviceFacts) -> bool:
        if self.named:
            value = facts.attributes.get(self.named.attribute)
            if isinstance(value, str) and value not in self.named.values:
                return False
        return self.evaluate(facts)

    def _read(self, result: cel.Value) -> bool | None:
        return bool(result.value()) if result.type() == cel.Type.BOOL else None


class Derivation(_Expression[AttributeValue]):
    """The expression of a derived attribute."""

    _types = ("string", "int", "bool", "Semver", "list")
    _gives = "a string, an int, a bool, a version or a list of one of these"

    def _read(self, result: cel.Value) -> AttributeValue | None:
        value = from_library(result.plain_value())
        types = set(map(type, value)) if isinstance(value, list) else {type(value)}
        if len(types) > 1 or not types <= {str, int, bool, Semver}:
            return None
        return tuple(value) if isinstance(value, list) else cast("Scalar", value)


def compile_selector(expression: str) -> Selector:
    """Raises SelectorError if the expression is invalid or unsupported."""
    return cast("Selector", _valid(_compile(Selector, expression)))


def compile_derivation(expression: str) -> Derivation:
    """Raises SelectorError if the expression is invalid or unsupported."""
    return cast("Derivation", _valid(_compile(Derivation, expression)))


def _valid(compiled: _Expression[Any] | _Failure) -> _Expression[Any]:
    if isinstance(compiled, _Failure):
        raise SelectorError(compiled.message)
    return compiled


@lru_cache(maxsize=_MOST_SELECTORS)
def _compile(kind: type[_Expression[Any]], expression: str) -> _Expression[Any] | _Failure:
    try:
        return kind(expression)
    except SelectorError as error:
        return _Failure(str(error))


@cache
def _runtime() -> cel.Env:
    parameters = [cel.Type.STRING, cel.Type.List(cel.Type.DYN)]
    invoke = cel.Overload("invoke", cel.Type.DYN, parameters, impl=functions.invoke)
    return cel.NewEnv(
        descriptor_pool=POOL,
        config=cel.NewEnvConfigFromYaml(checker.EXTENSIONS),
        variables=dict.fromkeys((lookups.DEVICE, lookups.FLAT), cel.Type("map<string,dyn>")),
        functions=[cel.FunctionDecl(rewrite.INVOKE, [invoke])],
    )


def _only(names: frozenset[str], values: Mapping[str, Any], driver: str) -> dict[str, Any]:
    found = {}
    for name in names:
        qualified = name if "/" in name else f"{driver}/{name}"
        if qualified in values:
            found[qualified] = values[qualified]
    return found


def _typed(value: AttributeValue) -> object:
    """In Python, but not in CEL, True equals 1."""
    return (tuple(map(type, value)) if isinstance(value, tuple) else type(value)), value


def _longest(facts: DeviceFacts) -> int:
    lengths = [len(facts.driver), 2 * len(facts.attributes), 2 * len(facts.capacity)]
    for name in (*facts.attributes, *facts.capacity):
        lengths += map(len, name.split("/", 1))
    for value in facts.attributes.values():
        items = value if isinstance(value, tuple) else (value,)
        lengths += [len(items), *(len(str(item)) for item in items)]
    return max(lengths)


def _variables(facts: DeviceFacts) -> dict[str, Any]:
    device: dict[str, Any] = {
        "driver": facts.driver,
        "allowMultipleAllocations": facts.allow_multiple_allocations,
    }
    flat = {}
    amounts = {name: Amount.stored(value) for name, value in facts.capacity.items()}
    for group, values in (("attributes", facts.attributes), ("capacity", amounts)):
        domains = device[group] = {}
        for name, value in to_library(dict(values)).items():
            domain, _, short = name.partition("/")
            domains.setdefault(domain, {})[short] = flat[f"{group} {name}"] = value
    return {lookups.DEVICE: device, lookups.FLAT: flat}


def _explain(report: str) -> _Failure:
    report = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", report)
    if "Iteration budget" in report:
        return _Failure(f"the expression loops more than {cost.MOST_ITERATIONS:,} times")
    missing = re.fullmatch(
        r'Key not found in map : "(?:(attributes|capacity) (.*?)/)?(.*)"', report
    )
    if missing is None:
        return _Failure(report[:300])
    group, domain, name = missing.groups()
    if group is None:
        return _Failure(f'no such key "{name[:100]}"; guard the lookup with has() or in', name)
    kind = "attribute" if group == "attributes" else group
    values = f'device.{group}["{domain[:100]}"]'
    return _Failure(
        f"the device has no {kind} {domain[:100]}/{name[:100]}; guard the lookup with "
        f'has({values}.{name[:100]}) or "{name[:100]}" in {values}',
        f"{domain}/{name}",
    )
