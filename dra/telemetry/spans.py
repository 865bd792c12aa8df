"""Spans as plain records, which are cheap to make. The export thread does the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dra.api.claims import AllocationResult
from dra.api.text import printable
from dra.telemetry.ids import ids_of

SCHEDULER, CONTROLLER, NODE = "dra-scheduler", "dra-controller", "dra-node"
ROOT, GANG_ROOT = "claim", "gang"

_LONGEST_TEXT = 2000
_MOST_LINKS = 32

Attributes = Mapping[str, str | int]


@dataclass(slots=True)
class Span:
    """One step, told once and recorded in the traces of all the claims that it is about.

    Times are seconds since the epoch. Empty attributes are left out.
    """

    name: str
    start: float
    end: float
    # One of a few fixed words.
    outcome: str = ""
    attributes: Attributes = field(default_factory=dict)
    # The cause, if the step failed.
    error: str = ""
    # The UIDs of other claims, or of a gang, that have to do with it.
    links: Sequence[str] = ()


@dataclass(slots=True, eq=False)
class Trace:
    """What a process remembers of one claim's trace."""

    trace_id: int
    root_id: int
    sampled: bool
    uid: str
    namespace: str
    name: str
    rooted: bool = False
    of_gang: bool = False
    # By (service, span name, outcome): how many there have been, and how many when one was kept.
    counts: dict[tuple[str, str, str], tuple[int, int]] = field(default_factory=dict)
    # By (service, outcome): a hash of what the last round of negotiation said.
    last_rounds: dict[tuple[str, str], int] = field(default_factory=dict)

    def identity(self) -> dict[str, str]:
        """The attributes that all its spans have."""
        if self.of_gang:
            return {"dra.gang": self.name, "k8s.namespace.name": self.namespace}
        return {
            "k8s.resourceclaim.name": self.name,
            "k8s.resourceclaim.uid": self.uid,
            "k8s.namespace.name": self.namespace,
        }


@dataclass(slots=True)
class TracedSpan:
    """A span in one trace. Its methods give what is exported."""

    span: Span
    trace: Trace
    span_id: int
    # How many like it were left out before it.
    skipped: int = 0

    @property
    def is_root(self) -> bool:
        return self.span_id == self.trace.root_id

    def nanoseconds(self) -> tuple[int, int]:
        start, end = round(self.span.start * 1e6), round(self.span.end * 1e6)
        # Jaeger suspects the clock of a child that is no longer than its parent.
        return start * 1000, max(end, start if self.is_root else start + 2) * 1000

    def links(self) -> list[tuple[int, int]]:
        """The ids of the other claims' roots."""
        others = [uid for uid in self.span.links if uid != self.trace.uid]
        return [ids_of(uid) for uid in others[:_MOST_LINKS]]

    def attributes(self, links: Sequence[tuple[int, int]]) -> Attributes:
        given: dict[str, str | int] = {
            **self.trace.identity(),
            "dra.outcome": self.span.outcome,
            **self.span.attributes,
        }
        if self.skipped:
            given["dra.skipped"] = self.skipped
        if links:  # Zipkin has no links.
            given["dra.linked_traces"] = " ".join(f"{trace_id:032x}" for trace_id, _ in links)
        return {
            name: printable(value, _LONGEST_TEXT) if isinstance(value, str) else value
            for name, value in given.items()
            if value != ""
        }

    def error(self) -> str:
        return printable(self.span.error, _LONGEST_TEXT)


def devices_of(allocation: AllocationResult | None) -> str:
    """Only their names: the rest of an allocation may hold parameters."""
    results = allocation.devices.results if allocation else ()
    if allocation and allocation.negotiated_by:
        return ", ".join(map(allocation.device_name, results))
    return ", ".join(f"{result.driver}/{result.pool}/{result.device}" for result in results)
