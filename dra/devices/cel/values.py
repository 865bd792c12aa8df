"""Values on their way between the library and Python, and Kubernetes' equality of them."""

from functools import lru_cache
from typing import Any

from dra.devices.cel.messages import HIDDEN_FIELD, QuantityMessage, SemverMessage
from dra.devices.cel.quantities import Amount
from dra.devices.cel.semver import Semver


def to_library(value: Any) -> Any:
    if isinstance(value, Amount):
        return QuantityMessage(**{HIDDEN_FIELD: f"{value.nanos} {value.exponent} {value.wide:d}"})
    if isinstance(value, Semver):
        return SemverMessage(**{HIDDEN_FIELD: str(value)})
    if isinstance(value, list | tuple):
        return [to_library(item) for item in value]
    if isinstance(value, dict):
        return {key: to_library(item) for key, item in value.items()}
    return value


def from_library(value: Any) -> Any:
    if isinstance(value, list):
        return [from_library(item) for item in value]
    if isinstance(value, dict):
        return {key: from_library(item) for key, item in value.items()}
    if isinstance(value, QuantityMessage):
        nanos, exponent, wide = map(int, getattr(value, HIDDEN_FIELD).split())
        return Amount(nanos, exponent, bool(wide))
    if isinstance(value, SemverMessage):
        return _version(getattr(value, HIDDEN_FIELD))
    return value


def equal(left: Any, right: Any) -> bool | None:
    """None is an error: a quantity or version on the left meets another type.

    Kubernetes reports that from `==` alone. Searches and `!=` take it for a difference, while
    comparisons of lists and maps overlook it.
    """
    if left is None or right is None:
        return left is right
    if type(left) is not type(right):
        if isinstance(left, Amount | Semver):
            return None
        return {type(left), type(right)} == {int, float} and float(left) == float(right)
    if isinstance(left, Amount):
        return bool(left.nanos == right.nanos)
    if isinstance(left, list):
        return len(left) == len(right) and False not in map(equal, left, right)
    if isinstance(left, dict):
        return _keys(left) == _keys(right) and all(
            equal(item, right[key]) is not False for key, item in left.items()
        )
    return bool(left == right)


def type_name(value: Any) -> str:
    names = {Amount: "quantity", Semver: "version", str: "string", float: "double", dict: "map"}
    return names.get(type(value), type(value).__name__)


def _keys(mapping: dict[Any, Any]) -> set[tuple[type, Any]]:
    return {(type(key), key) for key in mapping}


_version = lru_cache(maxsize=256)(Semver.parse)
