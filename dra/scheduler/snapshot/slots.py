"""Typed storage that several plugins share."""

from typing import Any, TypeVar

T = TypeVar("T")


class Slots:
    """Holds one value of each class, so that reading is typed and plugins cannot collide."""

    def __init__(self) -> None:
        self._values: dict[type, Any] = {}

    def put(self, value: T) -> T:
        self._values[type(value)] = value
        return value

    def get(self, of_class: type[T]) -> T | None:
        return self._values.get(of_class)

    def discard(self, of_class: type) -> None:
        self._values.pop(of_class, None)

    def __getitem__(self, of_class: type[T]) -> T:
        value: T = self._values[of_class]
        return value
