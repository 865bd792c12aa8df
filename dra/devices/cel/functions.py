"""The functions that run in Python. Each call is matched to an overload by its arguments' types."""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

from dra.devices.cel import strings
from dra.devices.cel.quantities import Amount
from dra.devices.cel.semver import Semver
from dra.devices.cel.values import equal, from_library, to_library, type_name

_Overloads = dict[tuple[type, ...], Callable[..., Any]]


def invoke(name: str, arguments: list[Any]) -> Any:
    """What this raises becomes a CEL error, which `||` and `&&` may still absorb."""
    values = from_library(arguments)
    for types, function in OVERLOADS[name].items():
        if len(types) == len(values) and all(
            wanted in (object, type(value)) for wanted, value in zip(types, values, strict=True)
        ):
            return to_library(function(*values))
    given = ", ".join(map(type_name, values))
    raise ValueError(f"{name.strip('@_')} does not apply to ({given})")


def _equals(left: Any, right: Any) -> bool:
    answer = equal(left, right)
    if answer is None:
        maker = "semver" if isinstance(left, Semver) else "quantity"
        raise ValueError(
            f"a {type_name(left)} cannot be compared with a value of type {type_name(right)}; "
            f'write that value as {maker}("...")'
        )
    return answer


def _equal_optionals(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(map(_equals, left, right))


def _contains(items: Any, wanted: Any) -> bool:
    return any(equal(wanted, item) for item in items)


def _in_literals(wanted: Any, items: list[Any]) -> bool:
    """Kubernetes looks these up by hash, which fails for a version."""
    return _equals(wanted, items[0]) if isinstance(wanted, Semver) else _contains(items, wanted)


def _contains_all(items: list[Any], wanted: list[Any]) -> bool:
    return all(_contains(items, item) for item in wanted)


def _positions(items: list[Any], wanted: Any) -> list[int]:
    return [index for index, item in enumerate(items) if equal(item, wanted)] or [-1]


def _distinct(items: list[Any]) -> list[Any]:
    kept: list[Any] = []
    for item in items:
        if not _contains(kept, item):
            kept.append(item)
    return kept


def _ordered(items: list[Any]) -> list[Any]:
    types = set(map(type, items))
    if not (types <= {int, float} or types in ({str}, {bool}, {bytearray})):
        raise ValueError("the list's items have no common order")
    return items


def _extreme(choose: Callable[[list[Any]], Any]) -> _Overloads:
    def extreme(items: list[Any]) -> Any:
        if not items:
            raise ValueError(f"{choose.__name__} of an empty list")
        return choose(_ordered(items))

    return {(list,): extreme}


def _sum(items: list[Any], zero: float) -> Any:
    def add(total: Any, item: Any) -> Any:
        if type(item) is not type(total):
            raise ValueError("sum needs a list of ints, or of doubles")
        if isinstance(item, int) and not -(2**63) <= total + item < 2**63:
            raise ValueError("integer overflow")
        return total + item

    return reduce(add, items) if items and type(items[0]) is float else reduce(add, items, zero)


def _insert(target: dict[Any, Any], entries: dict[Any, Any]) -> dict[Any, Any]:
    if not target.keys().isdisjoint(entries):
        raise ValueError("insert failed: the key already exists")
    return target | entries


def _version(text: str, loosely: bool = False) -> Semver:
    return Semver.parse_loosely(text) if loosely else Semver.parse(text)


def _succeeds(parse: Callable[..., Any]) -> Callable[..., bool]:
    def succeeds(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return succeeds


def _comparison(compare: Callable[[Any, Any], Any]) -> _Overloads:
    return {(Semver, Semver): compare, (Amount, Amount): lambda a, b: compare(a.nanos, b.nanos)}


def _three_way(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


def _each(function: Callable[..., Any], *signatures: tuple[type, ...]) -> _Overloads:
    return dict.fromkeys(signatures, function)


def _version_part(name: str) -> _Overloads:
    return {(Semver,): lambda version: (getattr(version, name) + 2**63) % 2**64 - 2**63}


OVERLOADS: dict[str, _Overloads] = {
    "_==_": {(object, object): _equals},
    "_!=_": {(object, object): lambda left, right: not equal(left, right)},
    "@optional_==_": {(list, list): _equal_optionals},
    "@optional_!=_": {(list, list): lambda a, b: len(a) != len(b) or not all(map(equal, a, b))},
    "@in": _each(lambda item, items: _contains(items, item), (object, list), (object, dict)),
    "@in_literals": {(object, list): _in_literals},
    "compareTo": _comparison(_three_way),
    "isLessThan": _comparison(operator.lt),
    "isGreaterThan": _comparison(operator.gt),
    # Quantities
    "quantity": {(str,): Amount.parse},
    "isQuantity": {(str,): _succeeds(Amount.parse)},
    "sign": {(Amount,): lambda amount: _three_way(amount.nanos, 0)},
    "isInteger": {(Amount,): Amount.is_integer},
    "asInteger": {(Amount,): Amount.as_integer},
    "asApproximateFloat": {(Amount,): Amount.as_float},
    "add": _each(lambda a, b: a.plus(Amount.of(b)), (Amount, Amount), (Amount, int)),
    "sub": _each(lambda a, b: a.plus(Amount.of(b), -1), (Amount, Amount), (Amount, int)),
    # Versions
    "semver": _each(_version, (str,), (str, bool)),
    "isSemver": _each(_succeeds(_version), (str,), (str, bool)),
    **{part: _version_part(part) for part in ("major", "minor", "patch")},
    # Strings
    "matches": {(str, str): lambda text, regex: bool(strings.pattern(regex).search(text))},
    "find": {(str, str): lambda text, regex: "".join(strings.find_all(text, regex, 1))},
    "findAll": _each(strings.find_all, (str, str), (str, str, int)),
    "split": _each(strings.split, (str, str), (str, str, int)),
    "strings.quote": {(str,): strings.quote},
    "format": {(str, list): strings.format_text},
    "@conversion": {(str, object): strings.convertible},
    "@string": {(object,): strings.double_text},
    "indexOf": {
        **_each(strings.index_of, (str, str), (str, str, int)),
        (list, object): lambda items, wanted: _positions(items, wanted)[0],
    },
    "lastIndexOf": {
        **_each(strings.last_index_of, (str, str), (str, str, int)),
        (list, object): lambda items, wanted: _positions(items, wanted)[-1],
    },
    # Lists, sets and maps
    "includes": {
        (list, object): lambda items, wanted: _positions(items, wanted) != [-1],
        (object, object): lambda value, wanted: bool(equal(value, wanted)),
    },
    "isSorted": {(list,): lambda items: not any(a > b for a, b in pairwise(_ordered(items)))},
    "min": _extreme(min),
    "max": _extreme(max),
    "sum": _each(_sum, (list, int), (list, float)),
    "distinct": {(list,): _distinct},
    "sets.contains": {(list, list): _contains_all},
    "sets.equivalent": {(list, list): lambda a, b: _contains_all(a, b) and _contains_all(b, a)},
    "sets.intersects": {(list, list): lambda a, b: any(_contains(b, item) for item in a)},
    "cel.@mapInsert": {
        (dict, dict): _insert,
        (dict, object, object): lambda target, key, value: _insert(target, {key: value}),
    },
}
