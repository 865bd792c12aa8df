"""The nodes on which `allocate` has refused one pod, for as long as asking again is pointless.

Without this memory, an allocator with no `unsuitable_nodes` would be offered one node for ever.
"""

import math
import random
import secrets

from dra.controller.allocator import Node
from dra.runtime.workqueue import backoff

_FIRST_PAUSE = 0.1
# Longer than the scheduler takes to select another node, if it has one.
_DOUBTED_LIFETIME = 2.0


class RefusedNodes:
    """Times are passed in. A node of None stands for immediate allocation."""

    def __init__(self, lifetime: float) -> None:
        # Changes whenever the refusals are dropped.
        self.epoch = secrets.token_hex(4)
        self._lifetime = lifetime
        self._nodes: dict[str, tuple[Node | None, str]] = {}
        self._terms: object = None
        self._last_added = math.inf
        self._doubted_lifetime = math.inf
        self._doubts = 0
        self._retry_at = math.inf
        self._rollbacks = 0

    @property
    def due(self) -> float:
        """When `refresh` will drop them."""
        # All expire together, so that a pod gets through every node before it starts again.
        expiry = self._last_added + min(self._lifetime, self._doubted_lifetime)
        return min(expiry, self._retry_at)

    def reason(self, node: Node | None) -> str | None:
        refused, reason = self._nodes.get(node.name if node else "", (None, None))
        return reason if refused == node else None  # Other labels make it another question.

    def add(self, node: Node | None, reason: str, now: float) -> None:
        self._nodes[node.name if node else ""] = (node, reason)
        self._last_added = now

    def refresh(self, terms: object, now: float) -> bool:
        """Drop them if they are due, or if what is asked has been edited. True for an edit."""
        edited = self._terms is not None and terms != self._terms
        self._terms = terms
        if edited or now >= self.due:
            self._drop()
        return edited

    def capacity_grew(self) -> None:
        self._rollbacks = self._doubts = 0
        self._drop()

    def doubt(self, *, other_failed: bool) -> None:
        """An `allocate` that ran beside this pod's was undone, and may have been in its way.

        They expire soon, but not at once: a crowd of pods would all start again at the first node.
        Pods that are refused side by side doubt each other on every round, so that gets slower.
        """
        if other_failed:
            self._doubted_lifetime = _DOUBTED_LIFETIME
        elif self._doubted_lifetime == math.inf:
            self._doubts += 1
            pause = backoff(self._doubts, _DOUBTED_LIFETIME, self._lifetime)
            self._doubted_lifetime = pause * random.uniform(1.0, 1.5)

    def other_rolled_back(self, now: float) -> None:
        """Slower each time, or two pods could wake each other with their rollbacks for ever."""
        pause = backoff(self._rollbacks, _FIRST_PAUSE, self._lifetime) if self._rollbacks else 0.0
        if self._retry_at == math.inf:
            self._rollbacks += 1
            self._retry_at = now + pause * random.uniform(0.5, 1.0)

    def _drop(self) -> None:
        self._nodes.clear()
        self._last_added = self._doubted_lifetime = self._retry_at = math.inf
        self.epoch = secrets.token_hex(4)
