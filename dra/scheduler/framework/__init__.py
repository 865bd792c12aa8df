"""What a scheduler plugin is written against. docs/plugins.md is the guide."""

from dra.api import kinds
from dra.api.pods import Pod
from dra.scheduler.framework.events import ClusterEvent
from dra.scheduler.framework.handle import Handle
from dra.scheduler.framework.plugin import Plugin, PostFilterResult
from dra.scheduler.framework.state import CycleState
from dra.scheduler.framework.status import Code, Status
from dra.scheduler.snapshot.changes import NOMINATION, Action
from dra.scheduler.snapshot.nodes import NodeInfo

__all__ = [
    "NOMINATION",
    "Action",
    "ClusterEvent",
    "Code",
    "CycleState",
    "Handle",
    "NodeInfo",
    "Plugin",
    "Pod",
    "PostFilterResult",
    "Status",
    "kinds",
]
