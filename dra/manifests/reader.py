"""Bytes to plain values, read as kubectl would read them, within limits.

PyYAML's own loader recurses without bound, expands merges before anything can be counted, and knows
other booleans and numbers than kubectl. So we take only its parser's events, and build from those.
"""

import codecs
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NoReturn

import yaml

from dra.api.errors import InputError
from dra.api.text import printable

MOST_BYTES = 64 * 1024 * 1024
MOST_VALUES = 5_000_000
MOST_DOCUMENTS = 100_000
MOST_DEPTH = 100
# What aliases may add to one file, counting each value and each 100 characters of text as one.
MOST_REPEATED = 500_000

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# To kubectl, y and n are booleans too. Python's writers leave such names unquoted, so here they
# stay text, which a boolean field still accepts.
_WORDS: dict[str, Any] = {"": None, "~": None} | {
    spelling: meaning
    for meaning, words in ((True, "yes true on"), (False, "no false off"), (None, "null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[+-]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|[1-9][0-9]*|0)")
_FLOAT = re.compile(r"[+-]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][+-]?[0-9]+)?")
_LONGEST_NUMBER = 100
_STANDARD_TAG = "tag:yaml.org,2002:"
_BLANK = re.compile(r"[\s\ufeff]*")
# Half of a character, which nothing after us could encode.
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TOO_DEEP = f"values are nested beyond the limit of {MOST_DEPTH} levels"
_HALF_CHARACTER = "a \\u escape gives half of a character"
_HINTS = {
    b"\t": "Indent with spaces, not tabs",
    "\u00a0".encode(): "Replace the no-break spaces with plain ones",
    b"// ": "Remove the // comments",
    b"```": "Remove the ``` lines",
}
_MERGE = object()
_NO_KEY = object()


def documents(data: bytes, source: str) -> list[Any]:
    """The YAML or JSON documents in `data`; an empty one is None. Raises InputError."""
    source = printable(source)
    if len(data) > MOST_BYTES:
        raise too_large(source)
    if sum(map(data.count, (b",", b"[", b"{", b"- "))) > MOST_VALUES:
        raise _too_many(source)
    json_problem = None
    try:
        found: list[Any] = json.loads(data, cls=_JsonStream, source=source)
        return found
    except json.JSONDecodeError as error:
        json_problem = f"line {error.lineno}: not valid JSON: {error.msg}"
    except (_NotJson, UnicodeDecodeError):
        pass
    # Joining files with `cat` leaves each one's byte order mark at the start of a line.
    data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    try:
        found = list(islice(_ValueBuilder(source).documents(data), MOST_DOCUMENTS + 1))
    except yaml.YAMLError as error:
        raise InputError(f"{source}, {json_problem or _yaml_problem(error, data)}.") from None
    if len(found) > MOST_DOCUMENTS:
        raise _too_many(source, MOST_DOCUMENTS, "documents")
    return found


def too_large(source: str) -> InputError:
    return InputError(
        f"{source}: the input is over the limit of {MOST_BYTES >> 20} MiB. "
        "Export fewer namespaces or kinds."
    )


def _yaml_problem(error: yaml.YAMLError, data: bytes) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        line = data.count(b"\n", 0, getattr(error, "position", 0)) + 1
        return f"line {line}: not UTF-8 text, or it has a control character. Save it as UTF-8"
    line = error.problem_mark.line + 1
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit of its own
        return f"line {line}: {_TOO_DEEP}"
    # The parser stops a line or two after the mistake.
    nearby = b"".join(data.split(b"\n", line)[max(line - 3, 0) : line])
    hints = "".join(f". {hint}" for sign, hint in _HINTS.items() if sign in nearby)
    return f"line {line}: not valid YAML: {printable(str(error.problem), 200)}{hints}"


def _too_deep(where: str) -> InputError:
    return InputError(f"{where}: {_TOO_DEEP}.")


def _too_many(where: str, limit: int = MOST_VALUES, things: str = "values") -> InputError:
    return InputError(
        f"{where}: the file is over the limit of {limit:,} {things}. Split it, or export less."
    )


class _NotJson(Exception):
    """The text does not start as a JSON object or list does."""


class _JsonStream(json.JSONDecoder):
    """Makes `json.loads` return a list: of one value, or of several in a row as `jq` prints."""

    def __init__(self, source: str) -> None:
        self._source = source

    def decode(self, s: str, *_: Any) -> list[Any]:
        if s.lstrip()[:1] not in ("{", "["):
            raise _NotJson
        found = _json_documents(s, self._source)
        suspect = re.search(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]", s)
        if suspect and _SURROGATE.search(json.dumps(found, ensure_ascii=False)):
            raise InputError(f"{self._source}: {_HALF_CHARACTER}.")
        return found


def _json_documents(text: str, source: str) -> list[Any]:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                raise InputError(
                    f'{source}: the key "{printable(key, 100)}" is repeated. Keep one.'
                )
            result[key] = value
        return result

    decoder = json.JSONDecoder(
        object_pairs_hook=mapping, parse_int=_number, parse_float=_number, parse_constant=str
    )
    found, position = [], 0
    while (blank := _BLANK.match(text, position)) and blank.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, blank.end())
        except RecursionError:
            raise _too_deep(source) from None
        found.append(value)
        if len(found) > MOST_DOCUMENTS:
            raise _too_many(source, MOST_DOCUMENTS, "documents")
    level: list[Any] = found
    for _ in range(MOST_DEPTH):
        level = [
            child
            for value in level
            if isinstance(value, dict | list)
            for child in (value.values() if isinstance(value, dict) else value)
            if isinstance(child, dict | list)
        ]
    if level:
        raise _too_deep(source)
    return found


def _number(text: str) -> Any:
    """The text itself, if it is no number. Dates and times such as 12:30 are not."""
    digits = text.replace("_", "")
    if len(digits) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(digits):
        unsigned = digits.lstrip("+-")
        return int(digits, 8 if unsigned.isdigit() and unsigned.startswith("0") else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(value := float(digits)):
        # By way of JSON, kubectl sends 2.0 as 2.
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    return text


@dataclass(slots=True)
class _OpenCollection:
    """A list or mapping that is being read."""

    value: Any
    anchor: str | None
    weight_before: int
    height: int = 1
    key: Any = _NO_KEY
    merged: dict[str, Any] = field(default_factory=dict)


class _ValueBuilder:
    """Builds plain values from the YAML parser's events."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._event: Any = None
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, weight, height
        self._weight = 0
        self._repeated = 0

    def documents(self, data: bytes) -> Iterator[Any]:
        event: Any
        for event in yaml.parse(data, _Parser):
            self._event = event
            kind, height, anchor = type(event), 0, None
            if kind is yaml.ScalarEvent:
                value, anchor, weight = (
                    self._scalar(event),
                    event.anchor,
                    1 + len(event.value) // 100,
                )
                self._weight += weight
            elif kind in (yaml.MappingStartEvent, yaml.SequenceStartEvent):
                self._start({} if kind is yaml.MappingStartEvent else [], event.anchor)
                continue
            elif kind in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
                done = self._open.pop()
                value = done.merged | done.value if done.merged else done.value
                anchor, weight, height = done.anchor, self._weight - done.weight_before, done.height
            elif kind is yaml.AliasEvent:
                value, weight, height = self._alias(event.anchor)
            else:
                continue
            if self._weight > MOST_VALUES:
                raise _too_many(self._where())
            if anchor:
                self._anchors[anchor] = value, weight, height
            if self._open:
                self._add(value, height)
            else:
                yield value

    def _start(self, value: Any, anchor: str | None) -> None:
        if len(self._open) >= MOST_DEPTH:
            raise _too_deep(self._where())
        self._open.append(_OpenCollection(value, anchor, self._weight))
        self._weight += 1

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        if not text.isascii() and _SURROGATE.search(text):
            self._refuse(_HALF_CHARACTER)
        if event.tag is None:
            if event.style:
                return text
        elif event.tag.removeprefix(_STANDARD_TAG) in ("!", "str", "timestamp"):
            return text
        elif event.tag.removeprefix(_STANDARD_TAG) not in ("int", "float", "bool", "null"):
            self._refuse(
                f"the tag {printable(event.tag, 60)} is not supported. Write the value out"
            )
        if text in _WORDS:
            return _WORDS[text]
        if text == "<<" and self._open and self._expects_key(self._open[-1]):
            return text if event.anchor else _MERGE
        return _number(text) if text[0] in "+-.0123456789" else text

    def _alias(self, name: str) -> tuple[Any, int, int]:
        if name not in self._anchors:
            self._refuse(f"the alias *{printable(name, 60)} has no finished anchor before it")
        value, weight, height = self._anchors[name]
        self._weight += weight
        self._repeated += weight
        if self._repeated > MOST_REPEATED:
            self._refuse(f"aliases repeat more than the limit of {MOST_REPEATED:,} values")
        if len(self._open) + height > MOST_DEPTH:
            raise _too_deep(self._where())
        return _copy(value), weight, height

    @staticmethod
    def _expects_key(parent: _OpenCollection) -> bool:
        return isinstance(parent.value, dict) and parent.key is _NO_KEY

    def _add(self, value: Any, height: int) -> None:
        parent = self._open[-1]
        if height >= parent.height:
            parent.height = height + 1
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key is _NO_KEY:
            parent.key = self._key(value, parent.value)
        else:
            key, parent.key = parent.key, _NO_KEY
            if key is _MERGE:
                self._merge(parent, value)
            else:
                parent.value[key] = value

    def _key(self, key: Any, mapping: dict[str, Any]) -> Any:
        if isinstance(key, dict | list):
            self._refuse(
                "a key is a list or a mapping. If this is a {{ template }}, render it first"
            )
        if key is not _MERGE and not isinstance(key, str):
            key = json.dumps(key)
        if key in mapping:
            self._refuse(
                f'the key "{printable(key, 100)}" is repeated. '
                "Keep one, or put a line of --- between objects"
            )
        return key

    def _merge(self, parent: _OpenCollection, value: Any) -> None:
        for mapping in value if isinstance(value, list) else [value]:
            if not isinstance(mapping, dict):
                self._refuse("<< takes a mapping, or a list of mappings")
            for key, item in mapping.items():
                parent.merged.setdefault(key, item)

    def _where(self) -> str:
        return f"{self._source}, line {self._event.start_mark.line + 1}"

    def _refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self._where()}: {problem}.")


def _copy(value: Any) -> Any:
    """So that editing one use of an anchor leaves the others alone."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
