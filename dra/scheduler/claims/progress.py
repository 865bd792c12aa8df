"""How far PreBind got, and when. Spans and metrics are made from it afterwards."""

from dataclasses import dataclass

from dra.scheduler.claims.negotiation import Question


@dataclass(slots=True)
class Progress:
    """Times are seconds since the epoch, and 0 for what was not reached."""

    question: Question | None
    began: float
    negotiated: float = 0.0
    written: float = 0.0
    # The devices' binding conditions were met.
    ready: float = 0.0
