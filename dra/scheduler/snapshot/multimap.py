"""Sets of names by key, for indexes that follow objects as they come and go."""

from collections.abc import Hashable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


def file_under(index: dict[K, set[str]], key: K, name: str, sign: int) -> None:
    """Add a name to a key's set, or take it out. Empty sets are not kept."""
    if sign > 0:
        index.setdefault(key, set()).add(name)
    elif names := index.get(key):
        names.discard(name)
        if not names:
            del index[key]
