"""Opaque parameters often have an apiVersion and a kind, which a driver's model need not list."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

TYPE_FIELDS = ("apiVersion", "kind")


def without_type_fields(
    model: type[BaseModel], values: Mapping[str, Any], ignored: Collection[str] = TYPE_FIELDS
) -> dict[str, Any]:
    """`ignored` keys are left out unless the model has them, so that it may forbid extras."""
    declared = {*model.model_fields, *(field.alias for field in model.model_fields.values())}
    return {key: value for key, value in values.items() if key in declared or key not in ignored}
