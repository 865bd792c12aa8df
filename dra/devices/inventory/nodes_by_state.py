"""The nodes of one layout, by what is held on them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from dra.devices.inventory.node_devices import HoldState

K = TypeVar("K", bound=Hashable)

# Beyond either, all regroupings start afresh.
_MOST_CHANGES = 4096
_MOST_REGROUPINGS = 256


class NodesByState(dict[HoldState, int]):
    """Masks, none of them empty. Changed only by `flip`."""

    def __init__(self) -> None:
        self.nodes = 0
        self._changes: list[tuple[HoldState, int]] = []
        # Each with the number of changes that it includes.
        self._regroupings: dict[Hashable, tuple[int, dict[Any, int]]] = {}

    def flip(self, state: HoldState, nodes: int) -> None:
        """Put nodes under this state, or take them away from it again."""
        self.nodes ^= nodes
        _flip(self, state, nodes)
        if self._regroupings:
            self._changes.append((state, nodes))
            if len(self._changes) > _MOST_CHANGES:
                self._changes, self._regroupings = [], {}

    def regrouped(self, name: Hashable, key: Callable[[HoldState], K]) -> Mapping[K, int]:
        """The nodes by a key of their state. Kept under `name`, and caught up when read again."""
        if len(self._regroupings) > _MOST_REGROUPINGS:
            self._changes, self._regroupings = [], {}
        seen, masks = self._regroupings.get(name, (-1, {}))
        if seen < 0 or len(self._changes) - seen > len(self):
            masks, changes = {}, list(self.items())
        else:
            changes = self._changes[seen:]
        for state, nodes in changes:
            _flip(masks, key(state), nodes)
        self._regroupings[name] = len(self._changes), masks
        return masks


def _flip(masks: dict[K, int], key: K, nodes: int) -> None:
    if mask := masks.get(key, 0) ^ nodes:
        masks[key] = mask
    else:
        del masks[key]
