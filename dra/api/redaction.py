"""Taking parameters' values out of an exception's text, which often quotes what it was given.

A value is hidden wherever it appears if it may be a credential: by its field's name, or because it
is a long string. Other strings are hidden only in quotes, which is how Python's own exceptions
show their input. So a sentence that an author wrote keeps its numbers and names.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel

from dra.api.type_fields import TYPE_FIELDS

HIDDEN = "***"
# Shorter values would match parts of most messages.
_SHORTEST_VALUE = 4
_LONG_STRING = 16
_SENSITIVE_FIELD = re.compile("auth|cert|cred|key|licen[cs]e|pass|pwd|secret|token", re.IGNORECASE)
_LONGEST_TEXT = 16_000
# Pydantic abbreviates a long value, so it would not be found whole.
_PYDANTIC_INPUT = re.compile(r"input_value=.*(?=, input_type=)")


@dataclass(frozen=True)
class OthersParameters:
    """Those of claims that the reader of the text does not own. All their strings are hidden."""

    values: object


def redacted(text: str, parameters: object) -> str:
    """`parameters` is JSON or pydantic models, in any nesting of lists and mappings."""
    text = _PYDANTIC_INPUT.sub(f"input_value={HIDDEN}", text[:_LONGEST_TEXT])
    for value, sensitive in sorted(set(_values(parameters)), key=lambda each: -len(each[0])):
        for spelling in (value, repr(value)[1:-1], json.dumps(value)[1:-1]):
            for quote in ("",) if sensitive else "'\"":
                text = text.replace(f"{quote}{spelling}{quote}", f"{quote}{HIDDEN}{quote}")
    return text


def _values(parameters: object, long: int = _LONG_STRING) -> Iterator[tuple[str, bool]]:
    """Each value that is long enough to hide, and whether it may be a credential."""
    pending, seen = [(parameters, False)], {}
    while pending:
        each, sensitive = pending.pop()
        if (id(each), sensitive) in seen:  # An extension may have put anything into its copy.
            continue
        seen[id(each), sensitive] = each
        if isinstance(each, OthersParameters):
            yield from _values(each.values, long=0)
        if isinstance(each, BaseModel):
            each = {name: value for name, value in each if name in each.model_fields_set}
        if isinstance(each, Mapping):
            pending += (
                (value, sensitive or bool(_SENSITIVE_FIELD.search(str(name))))
                for name, value in each.items()
                if name not in TYPE_FIELDS
            )
        elif isinstance(each, list | tuple | set | frozenset):
            pending += ((item, sensitive) for item in each)
        elif isinstance(each, str | int | float) and len(text := str(each)) >= _SHORTEST_VALUE:
            if not isinstance(each, bool):
                yield text, sensitive or (isinstance(each, str) and len(text) >= long)
            if text.startswith(("[", "{")):  # As a ConfigMap holds lists and objects.
                with suppress(ValueError, RecursionError):
                    pending.append((json.loads(text), sensitive))
