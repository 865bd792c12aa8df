"""Decides what it means that a selector fails on some device.

Such a device does not match, and the pod's owner is told. The failure ends the attempt only if
the request is for all devices, as nobody can say which those are, or if the selector works on no
device of the cluster, which is a typo.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dra.devices.explain.diagnosis import NodeMiss
from dra.devices.inventory.slices import PublishedDevice
from dra.devices.placement.solver_cache import Parts
from dra.devices.solver.demand import CORRECT_SELECTOR, Demand, DemandError, RequestOption
from dra.devices.solver.problem import lowest


class FailedSelector(NamedTuple):
    """A selector of this option has failed, on the device that the message names."""

    option: RequestOption
    message: str

    def bears_on(self, miss: NodeMiss) -> bool:
        """Whether the node is short of devices for this request, in any of its alternatives."""
        requests = {name.partition("/")[0] for name in miss.reason.requests}
        own = self.option.name.partition("/")[0]
        return own in requests and miss.claim in (None, self.option.claim)


def failed_selectors(
    demand: Demand,
    groups: Sequence[tuple[Parts, int]],
    device_at: Callable[[int, int, int], PublishedDevice],
) -> list[FailedSelector]:
    """One failure of each selector that has any. Raises DemandError for those that end the attempt.

    `device_at(nodes, part, position)` is that device on one of the nodes.
    """
    found: dict[tuple[int, int], FailedSelector] = {}
    failing = [each for each in groups if any(part.match.failures for part in each[0])]
    # In the nodes' order, so that every attempt names the same device.
    for parts, nodes in sorted(failing, key=lambda each: lowest(each[1])):
        for number, part in enumerate(parts):
            for failure in part.match.failures:
                if (key := (failure.option, failure.selector)) in found:
                    continue
                option = list(demand.matcher.requirements.options())[failure.option]
                message = demand.describe(failure, str(device_at(nodes, number, failure.device)))
                if option.wanted is None or demand.always_fails(failure):
                    raise DemandError(message, CORRECT_SELECTOR)
                found[key] = FailedSelector(option, message)
    return list(found.values())
