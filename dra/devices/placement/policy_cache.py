"""Remembers the policies' answer on each node, for as long as they would give it there again.

That holds only for policies whose answer follows from the devices and the request's count. Even
theirs is kept for its own node alone.
"""

from collections.abc import Callable, Sequence

from dra.devices.explain.diagnosis import NodeMiss
from dra.devices.inventory.node_devices import NodeDevices
from dra.devices.placement.solver_cache import NodeFit, Parts, Undecided
from dra.devices.policy import DevicePolicy
from dra.devices.solver.demand import DeviceRequirements

_MOST_ANSWERS = 50_000

# With the node, and the effort: `allocate` asks again, and must have the budget to.
_Question = tuple[DeviceRequirements, Parts, str, int]


def reads_only_devices(policy: DevicePolicy) -> bool:
    """Internal, and not inherited: a subclass may read anything."""
    return bool(vars(type(policy)).get("_reads_only_devices"))


class PolicyCache:
    def __init__(self) -> None:
        # With the fit without policies, and the device sets, which a changed slice replaces.
        self._known: dict[
            _Question, tuple[NodeFit, Sequence[NodeDevices | None], NodeFit | NodeMiss]
        ] = {}

    def answer(
        self,
        question: _Question,
        default: NodeFit,
        device_sets: Sequence[NodeDevices | None],
        ask: Callable[[str], NodeFit | NodeMiss | Undecided],
    ) -> NodeFit | NodeMiss | Undecided:
        known = self._known.get(question)
        if known and known[0] is default and known[1] == device_sets:
            return known[2]
        _, parts, node, _ = question
        outcome = ask(node)
        # If nothing is held here, whether a refusal is resolvable depends on other nodes.
        settled = isinstance(outcome, NodeFit) or any(part.state.in_use for part in parts)
        if settled and not isinstance(outcome, Undecided):
            if len(self._known) >= _MOST_ANSWERS:
                self._known.clear()
            self._known[question] = default, device_sets, outcome
        return outcome
