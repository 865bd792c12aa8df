"""A gang's own trace, to whose root the traces of its members' claims link."""

from dataclasses import dataclass

from dra.api.base import parse_time
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.snapshot.gangs import Gang
from dra.telemetry.spans import GANG_ROOT, Span


@dataclass
class GangTrace:
    """In the gang's memory. It is a `Subject`."""

    # Of the oldest member when the trace began, so a restart usually finds the same trace.
    member_uid: str
    namespace: str
    name: str
    root: Span
    # The cycle and the verdict that it last told of.
    cycle: float = 0.0
    verdict: str = ""

    @property
    def uid(self) -> str:
        return f"gang/{self.member_uid}"

    @staticmethod
    def of(gang: Gang, decision_time: float) -> "GangTrace":
        known = gang.memory.get(GangTrace)
        if known and (known.member_uid in gang.waiting or known.member_uid in gang.placed):
            return known
        members = [info.pod for info in (*gang.placed.values(), *gang.waiting.values())]
        oldest = min(members, key=lambda pod: (pod.metadata.creation_timestamp or "", pod.name))
        created = parse_time(oldest.metadata.creation_timestamp) or decision_time
        root = Span(GANG_ROOT, created, created)
        return gang.memory.put(GangTrace(oldest.uid, gang.namespace, gang.name, root))

    def is_news(self, decision: Decision) -> bool:
        """True once for a cycle, and only if that has placed members or has a new verdict."""
        verdict = decision.failure.reason if decision.failure else ""
        if decision.state.now == self.cycle or (verdict == self.verdict and not decision.node):
            return False
        self.cycle, self.verdict = decision.state.now, verdict
        return True
