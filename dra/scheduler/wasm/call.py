"""One call of a guest's function: what it may ask for, and what it has answered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dra.scheduler.wasm.host_services import HostServices


@dataclass(slots=True)
class GuestCall:
    host: HostServices

    pod: bytes = b""
    target_pod: bytes = b""
    node_name: str = ""
    feasible: Sequence[str] = ()
    # Both by node name.
    codes: Mapping[str, int] = field(default_factory=dict)
    scores: Mapping[str, int] = field(default_factory=dict)

    # What the function returned, and what it set, by the setter's name after "result.".
    value: int = 0
    results: dict[str, bytes] = field(default_factory=dict)
    # The end of what it wrote to standard output and error.
    output: bytes = b""
    # Log lines and events so far.
    messages: int = 0
    listed_nodes: bool = False

    def text(self, result: str) -> str:
        return self.results.get(result, b"").decode(errors="replace")
