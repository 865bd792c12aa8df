"""Remembers the policies' answer on each node, for as long as they would give it there again.

That holds only for policies whose answer follows from the devices and the request's count. Even
theirs is kept for its own node alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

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


@dataclass(slots=True)
class _CachedOutcome:
    outcome: NodeFit | NodeMiss | None = None
    # It holds while these stay the same. A changed slice replaces a device set.
    default: NodeFit | None = None
    device_sets: Sequence[NodeDevices | None] = ()


class PolicyCache:
    """The outcome on each node with the policies' say. `default` is the one without."""

    def __init__(self) -> None:
        self._entry = lru_cache(_MOST_ANSWERS)(lambda *_: _CachedOutcome())

    def answer(
        self,
        question: _Question,
        default: NodeFit,
        device_sets: Sequence[NodeDevices | None],
        ask: Callable[[str], NodeFit | NodeMiss | Undecided],
    ) -> NodeFit | NodeMiss | Undecided:
        known = self._entry(*question)
        if known.outcome and known.default is default and known.device_sets == device_sets:
            return known.outcome
        _, parts, node, _ = question
        outcome = ask(node)
        # If nothing is held here, whether a refusal is resolvable depends on other nodes.
        settled = isinstance(outcome, NodeFit) or any(part.state.in_use for part in parts)
        if settled and not isinstance(outcome, Undecided):
            known.outcome, known.default, known.device_sets = outcome, default, device_sets
        return outcome
