"""Taking parameters' values out of an exception's text, which often quotes what it was given."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pydantic import BaseModel

from dra.api.type_fields import TYPE_FIELDS

HIDDEN = "***"
# Shorter values would match parts of most messages.
_SHORTEST_VALUE = 4
_LONGEST_TEXT = 16_000
# Pydantic abbreviates a long value, so it would not be found whole.
_PYDANTIC_INPUT = re.compile(r"input_value=.*(?=, input_type=)")


def redacted(text: str, parameters: object) -> str:
    """`parameters` is JSON or pydantic models, in any nesting of lists and mappings."""
    text = _PYDANTIC_INPUT.sub(f"input_value={HIDDEN}", text[:_LONGEST_TEXT])
    spellings = {
        spelling
        for value in _values(parameters)
        if len(value) >= _SHORTEST_VALUE
        for spelling in (value, repr(value)[1:-1], json.dumps(value)[1:-1])
    }
    for spelling in sorted(spellings, key=lambda each: (-len(each), each)):
        text = text.replace(spelling, HIDDEN)
    return text


def _values(parameters: object) -> Iterator[str]:
    pending, seen = [parameters], {}
    while pending:
        each = pending.pop()
        if id(each) in seen:  # An extension may have put anything into its copy.
            continue
        seen[id(each)] = each
        if isinstance(each, BaseModel):
            pending += (value for name, value in each if name in each.model_fields_set)
        elif isinstance(each, Mapping):
            pending += (value for key, value in each.items() if key not in TYPE_FIELDS)
        elif isinstance(each, list | tuple | set | frozenset):
            pending += each
        elif isinstance(each, str | int | float) and not isinstance(each, bool):
            yield (text := str(each))
            if text.startswith(("[", "{")):  # As a ConfigMap holds lists and objects.
                with suppress(ValueError, RecursionError):
                    pending.append(json.loads(text))
