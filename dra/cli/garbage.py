"""Python's collector of reference cycles, set for a large heap that lasts."""

import gc


def collect_seldom() -> None:
    """The caches hold millions of objects and hardly a cycle. At the usual thresholds, the
    collector would walk them again and again while they fill.
    """
    gc.freeze()
    gc.set_threshold(100_000, 20, 10)
