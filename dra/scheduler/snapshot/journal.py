"""The undo journal behind `Snapshot.transaction`."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVarTuple

Ts = TypeVarTuple("Ts")


class Journal:
    """Keeps what each thing was before its first change in a transaction.

    So a rollback costs no more for a pod that was moved a thousand times than for one move.
    """

    def __init__(self) -> None:
        # One for each open transaction, outermost first.
        self.open: list[dict[Hashable, tuple[Callable[..., None], tuple[Any, ...]]]] = []

    def save(self, key: Hashable, restore: Callable[[*Ts], None], *state: *Ts) -> None:
        """Call before a change. `restore(*state)` must work whatever has happened since."""
        if self.open:
            self.open[-1].setdefault(key, (restore, state))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.open.append({})
        try:
            yield
        finally:
            try:
                # Still open, so that the way back is as silent as the way there.
                for restore, state in reversed(list(self.open[-1].values())):
                    restore(*state)
            finally:
                self.open.pop()
