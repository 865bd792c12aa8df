"""The changes in a cluster that can help a pod which a plugin has rejected."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.scheduler.snapshot.changes import Action


@dataclass(frozen=True)
class ClusterEvent:
    """Pod events are about pods on nodes: ADD when one is placed, DELETE when it frees its place.

    A pod is always woken by a change to itself, and never by a node's heartbeat.
    `old` is None for ADD and `new` is None for DELETE. A hint that raises counts as yes.
    """

    kind: Kind[Any]
    action: Action
    # hint(pod, old, new): could this change help this pod? Without one, it always could.
    hint: Callable[[Pod, Any, Any], bool] | None = None
    # affects(old, new): the only pods ("namespace/name") worth asking about, or None for all.
    # Called once for a change, where the hint is called once for each parked pod.
    affects: Callable[[Any, Any], Collection[str] | None] | None = None
