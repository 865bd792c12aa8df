"""What deciding for a gang needs of a Profile."""

from collections.abc import Sequence
from typing import Protocol

from dra.api.pods import Pod
from dra.scheduler.config import GangConfig
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.cycle.filtering import Filters
from dra.scheduler.cycle.gangs.gate import GangGate
from dra.scheduler.framework import CycleState, Plugin, PostFilterResult, Status
from dra.scheduler.snapshot.snapshot import Snapshot


class MemberCycle(Protocol):
    snapshot: Snapshot
    plugins: Sequence[Plugin]
    filters: Filters
    at: dict[str, list[Plugin]]
    gang_config: GangConfig
    gang_gate: GangGate
    always_asked: set[str]

    def decide(
        self,
        pod: Pod,
        state: CycleState,
        post_filters: Sequence[Plugin],
        avoided: int = 0,
        nodes: int = -1,
        chooses: bool = True,
    ) -> Decision: ...

    def member_post_filters(self) -> list[Plugin]: ...

    def let_go(self, pod: Pod) -> list[tuple[Plugin, PostFilterResult]]: ...

    def pre_enqueue(self, pod: Pod) -> Status | None: ...
