"""Repeating a write that found its object changed."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from dra.kube.errors import Conflict, NotFound

T = TypeVar("T")
R = TypeVar("R")

MOST_CONFLICTS = 10


async def retry_on_conflict(
    write: Callable[[T], Awaitable[R]], current: T, reread: Callable[[], Awaitable[T]]
) -> R:
    """Call `write` with `current`, and after each Conflict or NotFound with what `reread` gives.

    `write` decides each time whether there is still anything to write, also for an object that has
    gone. After `MOST_CONFLICTS` tries, its error is raised.
    """
    for _ in range(MOST_CONFLICTS - 1):
        try:
            return await write(current)
        except (Conflict, NotFound):
            current = await reread()
    return await write(current)
