"""Refuse, before it runs, a selector that could take too much time or memory.

The library limits only iterations, and a short expression can double a string at every step. So we
bound each value's size from above, and from that the work: roughly, the items touched. The
checker's types play no part, since a `dyn` value can pass for any of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from dra.devices.cel.errors import SelectorError
from dra.devices.cel.strings import LARGEST_PATTERN, pattern
from dra.devices.cel.tree import Expr

MOST_WORK = 2_000_000
MOST_ITERATIONS = 10_000  # the library stops there
LONGEST_VALUE = 64  # Kubernetes' limit on a device's strings; its lists and maps are shorter

_LONGEST_RANGE = 1_000_000  # the library's limit
_CHARACTERS_PER_ITEM = 16
_CALL = 10
_NUMBER_AS_TEXT = 70
_COMPILING_A_PATTERN = 10_000
_PICKS = ("_[_]", "_[?_]", "_?._", "first", "last")
_PASSES = ("_?_:_", "dyn", "optional.of", "optional.ofNonZeroValue", "value", "or", "orValue")
_IGNORES_ITEMS = ("size", "type", "hasValue", "_&&_", "_||_", "!_", "@not_strictly_false")
_PAIRWISE = ("sets.contains", "sets.intersects", "sets.equivalent", "distinct")
_SHORTENS_TEXT = ("charAt", "lowerAscii", "upperAscii", "substring", "trim", "find")


@dataclass(frozen=True)
class _Bound:
    """How large a value is at most, if it is a string, a list or a map."""

    text: int = 0
    count: int = 0
    entries: int = 0
    key_text: int = 0
    inner: "_Bound | None" = None

    @property
    def item(self) -> "_Bound":
        return self.inner or _SCALAR

    @cached_property
    def size(self) -> int:
        characters = self.text + self.entries * self.key_text
        items = max(self.count, self.entries) * self.inner.size if self.inner else 0
        return 1 + characters // _CHARACTERS_PER_ITEM + items


_SCALAR = _Bound()
_Scope = Mapping[str, _Bound]


def require_affordable(tree: Expr, longest: int = LONGEST_VALUE) -> None:
    """`longest` is the greatest length of a string or list in the device, or twice a map's."""
    text = _Bound(longest)
    domain = _Bound(
        entries=longest // 2, key_text=longest, inner=_Bound(longest, longest, 0, 0, text)
    )
    group = replace(domain, inner=domain)
    fields = {"driver": text, "attributes": group, "capacity": group}
    _Estimate(fields).bound(tree, {}, 1)


class _Estimate:
    """Walks a selector, adding up the most work that it could take."""

    def __init__(self, fields: _Scope) -> None:
        self._work = 0
        self._fields = fields
        self._device = _Bound(entries=4, key_text=32, inner=_union(*fields.values()))

    def bound(self, node: Expr, scope: _Scope, times: int) -> _Bound:
        """Bound the node's value, and charge for computing it `times` times."""
        work = 0
        if node.kind == "const":
            bound = _Bound(len(node.value)) if isinstance(node.value, str | bytes) else _SCALAR
        elif node.kind == "ident":
            bound = scope.get(node.name) or self._global(node.name.lstrip("."))
        elif node.kind == "bind":
            value = self.bound(node.args[0], scope, times)
            bound = self.bound(node.args[1], {**scope, node.name: value}, times)
        elif node.kind == "loop":
            bound, work = self._loop(node, scope, times)
        else:
            bound, work = _operation(node, [self.bound(arg, scope, times) for arg in node.args])
        self._work += times * (1 + work)
        if self._work > MOST_WORK:
            raise SelectorError(
                "the expression could take too long or build too large a value; "
                "use fewer nested loops, and shorter lists and strings"
            )
        return bound

    def _global(self, name: str) -> _Bound:
        if name == "device":
            return self._device
        return self._fields.get(name.removeprefix("device."), _SCALAR)

    def _loop(self, node: Expr, scope: _Scope, times: int) -> tuple[_Bound, int]:
        over, start, condition, step, result = node.args
        source, empty = self.bound(over, scope, times), self.bound(start, scope, times)
        rounds = min(max(source.count, source.entries), MOST_ITERATIONS)
        first, second = node.value
        key = _Bound(source.key_text)
        if second:
            variables = {first: key, second: source.item}
        else:
            variables = {first: _union(key, source.item) if source.count else key}
        inside = {**scope, node.name: empty, **variables}
        runs = min(times * rounds, MOST_ITERATIONS)
        self.bound(condition, inside, runs)
        # Every macro starts from an empty accumulator, and adds to it what one step gives.
        added = self.bound(step, inside, runs)
        total = replace(added, count=rounds * added.count, entries=rounds * added.entries)
        copied = total.size if total.entries else total.count // _CHARACTERS_PER_ITEM
        return self.bound(result, {**scope, node.name: total}, times), rounds * copied // 2


def _operation(node: Expr, args: list[_Bound]) -> tuple[_Bound, int]:
    name = node.function
    if node.kind == "list":
        return _Bound(count=len(args), inner=_union(*args)), 0
    if node.kind == "map":
        keys = _union(*args[::2])
        return _Bound(0, 0, len(args) // 2, keys.text, _union(*args[1::2])), keys.size * len(args)
    if node.kind == "select" or name in _PICKS:
        return args[0].item, _union(*args[1:]).size
    if name in _PASSES:
        return _union(*args), 0
    if node.kind == "has" or name in _IGNORES_ITEMS:
        return _SCALAR, args[0].text // _CHARACTERS_PER_ITEM
    result = _SCALAR if node.gives_scalar else _result(node, args)
    return result, _CALL + sum(arg.size for arg in args) + result.size + _extra_work(node, args)


def _result(node: Expr, args: list[_Bound]) -> _Bound:
    widest = _union(*args)
    first, last = (args[0], args[-1]) if args else (_SCALAR, _SCALAR)
    match node.function:
        case "_+_":
            return replace(widest, text=first.text + last.text, count=first.count + last.count)
        case "cel.@mapInsert":
            return last if len(args) == 2 else _Bound(0, 0, 1, args[1].text, last)
        case "lists.range":
            limit = node.args[0]
            known = limit.kind == "const" and limit.name == "int"
            return _Bound(count=max(limit.value, 0) if known else _LONGEST_RANGE, inner=_SCALAR)
        case "flatten":
            levels = [first.item]
            while levels[-1].inner:
                levels.append(levels[-1].item)
            return _Bound(count=first.size, inner=_union(*levels))
        case "replace":
            return _Bound(first.text + (first.text + 1) * args[2].text)
        case "join":
            return _Bound(first.count * (first.item.text + last.text))
        case "format":
            return _Bound(first.text + last.count * (last.item.text + _NUMBER_AS_TEXT))
        case "split" | "findAll":
            return _Bound(count=first.text + 1, inner=_Bound(first.text))
        case "string" | "bytes" | "strings.quote":
            return _Bound(4 * first.text + _NUMBER_AS_TEXT)
        case "quantity" | "semver" | "add" | "sub":
            return _Bound(widest.text + _NUMBER_AS_TEXT)
        case "min" | "max":
            return first.item
    return _Bound(first.text) if node.function in _SHORTENS_TEXT else widest


def _extra_work(node: Expr, args: list[_Bound]) -> int:
    """What a function does beyond reading its arguments and writing its result."""
    name = node.function
    if name in ("matches", "find", "findAll"):
        regex = node.args[1].text
        program: int = LARGEST_PATTERN if regex is None else pattern(regex).programsize
        text = _Bound(args[0].text).size
        work = program * (text * text if name == "findAll" else text)
        return work + args[0].text + (_COMPILING_A_PATTERN if regex is None else 0)
    if name in _PAIRWISE:
        return 2 * args[0].count * args[-1].size
    if name in ("contains", "indexOf", "lastIndexOf", "split", "replace"):
        return args[0].text * args[1].text // _CHARACTERS_PER_ITEM**2
    if name in ("sort", "@sortByAssociatedKeys"):
        return args[-1].size * args[-1].count.bit_length()
    return 0


def _union(*bounds: _Bound) -> _Bound:
    if len(bounds) < 2:
        return bounds[0] if bounds else _SCALAR
    inner = [bound.inner for bound in bounds if bound.inner]
    return _Bound(
        max(bound.text for bound in bounds),
        max(bound.count for bound in bounds),
        max(bound.entries for bound in bounds),
        max(bound.key_text for bound in bounds),
        _union(*inner) if inner else None,
    )
