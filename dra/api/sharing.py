"""One model for all the objects that repeat a value, which saves much of the caches' memory."""

import marshal
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BeforeValidator

from dra.api.base import Model

_MOST_VALUES = 4096
_MOST_BYTES = 2048


def shared(model: type[Model]) -> BeforeValidator:
    """Not for a model with opaque parameters, which an extension might change in place."""

    @lru_cache(_MOST_VALUES)
    def parse(frozen: bytes) -> Model:
        return model.model_validate(marshal.loads(frozen))

    def lookup(given: Any) -> Any:
        if isinstance(given, dict):
            # If it is invalid, pydantic will say what is wrong, and where.
            with suppress(ValueError):
                # Unlike later versions, this one gives equal values the same bytes.
                if len(frozen := marshal.dumps(given, 2)) <= _MOST_BYTES:
                    return parse(frozen)
        return given

    return BeforeValidator(lookup)
