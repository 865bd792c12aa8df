"""The nodes on which `allocate` has refused one pod, for as long as asking again is pointless.

Without this memory, an allocator with no `unsuitable_nodes` would be offered one node for ever.
"""

import math
import random
import secrets

from dra.controller.allocator import Node
from dra.runtime.workqueue import backoff

_FIRST_PAUSE = 0.1


class RefusedNodes:
    """Times are passed in. A node of None stands for immediate allocation."""

    def __init__(self, lifetime: float) -> None:
        # Changes whenever the refusals are dropped.
        self.epoch = secrets.token_hex(4)
        self._lifetime = lifetime
        self._nodes: dict[str, tuple[Node | None, str]] = {}
        self._terms: object = None
        self._expiry = math.inf
        self._retry_at = math.inf
        self._rollbacks = 0

    @property
    def due(self) -> float:
        """When `refresh` will drop them."""
        return min(self._expiry, self._retry_at)

    def reason(self, node: Node | None) -> str | None:
        refused, reason = self._nodes.get(node.name if node else "", (None, None))
        return reason if refused == node else None  # Other labels make it another question.

    def add(self, node: Node | None, reason: str, now: float) -> None:
        self._nodes[node.name if node else ""] = (node, reason)
        # All expire together, so that a pod gets through every node before it starts again.
        self._expiry = now + self._lifetime

    def refresh(self, terms: object, now: float) -> bool:
        """Drop them if they are due, or if what is asked has been edited. True for an edit."""
        edited = self._terms is not None and terms != self._terms
        self._terms = terms
        if edited or now >= self.due:
            self._drop()
        return edited

    def capacity_grew(self) -> None:
        self._rollbacks = 0
        self._drop()

    def other_rolled_back(self, now: float, shortest_pause: float = 0.0) -> None:
        """Slower each time, or two pods could wake each other with their rollbacks for ever."""
        pause = backoff(self._rollbacks, _FIRST_PAUSE, self._lifetime) if self._rollbacks else 0.0
        if self._retry_at == math.inf:
            self._rollbacks += 1
            self._retry_at = now + max(pause, shortest_pause) * random.uniform(0.5, 1.0)

    def _drop(self) -> None:
        self._nodes.clear()
        self._expiry = self._retry_at = math.inf
        self.epoch = secrets.token_hex(4)
