"""What the policies said on each node, for as long as they would say it there again.

That holds only for policies whose answer follows from the devices and the request's count. Even
theirs is kept for its own node alone.
"""

from collections.abc import Callable, Sequence

from dra.devices.explain.diagnosis import Miss
from dra.devices.inventory.node_devices import Site
from dra.devices.placement.solver_cache import Fit, Parts, Undecided
from dra.devices.policy import DevicePolicy
from dra.devices.solver.demand import Form

_MOST_ANSWERS = 50_000

# With the node, and the effort: `allocate` asks again, and must have the budget to.
_Question = tuple[Form, Parts, str, int]


def reads_only_devices(policy: DevicePolicy) -> bool:
    """Internal, and not inherited: a subclass may read anything."""
    return bool(vars(type(policy)).get("_reads_only_devices"))


class Recall:
    def __init__(self) -> None:
        # With the fit without policies, and the sites, which are replaced when a slice changes.
        self._known: dict[_Question, tuple[Fit, Sequence[Site | None], Fit | Miss]] = {}

    def answer(
        self,
        question: _Question,
        default: Fit,
        sites: Sequence[Site | None],
        ask: Callable[[str], Fit | Miss | Undecided],
    ) -> Fit | Miss | Undecided:
        known = self._known.get(question)
        if known and known[0] is default and known[1] == sites:
            return known[2]
        _, parts, node, _ = question
        outcome = ask(node)
        # If nothing is held here, whether a refusal is resolvable depends on other nodes.
        settled = isinstance(outcome, Fit) or any(part.state.in_use for part in parts)
        if settled and not isinstance(outcome, Undecided):
            if len(self._known) >= _MOST_ANSWERS:
                self._known.clear()
            self._known[question] = default, sites, outcome
        return outcome
