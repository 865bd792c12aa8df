"""Python's collector of reference cycles, set for a large heap that lasts."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_seldom() -> None:
    """The caches hold millions of objects and hardly a cycle. At the usual thresholds, the
    collector would walk them again and again while they fill.
    """
    gc.freeze()
    gc.set_threshold(100_000, 20, 10)


@contextmanager
def not_collecting() -> Iterator[None]:
    """For a moment in which many objects are made, and all are kept. For one thread at a time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
