"""The nodes that one pod leaves because `allocate` keeps failing there, and when it comes back."""

import math
from collections.abc import Collection, Mapping

_FAILURES_TO_LEAVE = 3
# Two failures are enough if they took this long together. One may be chance, however slow.
_SLOW_SECONDS = 5.0
# If the scheduler has selected no other node by then, it has none.
_RESELECTION_SECONDS = 5.0
# Past this many nodes the fault is hardly a node's, so the back-off goes on growing.
_MOST_FRESH_STARTS = 16


class FailingNodes:
    """Times are passed in."""

    def __init__(self) -> None:
        # When the pod comes back, unless another node is selected first.
        self.due = math.inf
        # By node: how often it has failed, and for how many seconds in all.
        self._failures: dict[str, tuple[int, float]] = {}
        self._left: dict[str, str] = {}
        self._has_left_one = False
        self._fresh_start = False

    def note(self, node: str, message: str, took: float) -> None:
        count, seconds = self._failures.get(node, (0, 0.0))
        self._failures[node] = count, seconds = count + 1, seconds + took
        # Nodes often share what is broken, so after the first, each gets one try.
        if self._has_left_one or count >= (2 if seconds >= _SLOW_SECONDS else _FAILURES_TO_LEAVE):
            cheap = took < _SLOW_SECONDS and len(self._failures) <= _MOST_FRESH_STARTS
            self._fresh_start = cheap or not self._has_left_one
            self._has_left_one = True
            self._left[node] = message

    def starts_afresh(self, node: str) -> bool:
        """Whether the pod has just come to an untried node, and need not wait out its back-off."""
        fresh = self._fresh_start and node not in self._failures
        self._fresh_start &= not fresh
        return fresh

    def avoided(
        self, suitable: Collection[str], selected: str, now: float, *, more_nodes: bool = False
    ) -> Mapping[str, str]:
        """Those of the `suitable` nodes to refuse, with reasons. Not one if no other is left.

        `more_nodes` says that the scheduler may have nodes that it has not asked about.
        """
        others = set(suitable) - self._left.keys()
        if selected in others or not self._left:
            self.due = math.inf
        elif now >= self.due or not (others or more_nodes):
            self._left.clear()
            self.due = math.inf
        else:
            self.due = min(self.due, now + _RESELECTION_SECONDS)
        return {node: message for node, message in self._left.items() if node in suitable}
