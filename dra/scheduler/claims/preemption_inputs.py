"""What the plugins that hand things out tell a plugin that preempts, through the CycleState."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra.devices.inventory.slices import PoolKey
from dra.scheduler.snapshot.requests import Amounts


@dataclass(frozen=True)
class CountedRequests:
    """A filter refuses every node that has less than these amounts left."""

    plugin: str
    requests: Amounts
    # These stand for devices on a node that has none of them, and are not counted there.
    backed: Collection[str] = ()


class DevicesToFree(NamedTuple):
    """One way to meet a request on one node."""

    # How many more devices must become free.
    missing: int
    # For each that can, the UIDs of the claims that must all be released first.
    claims: Sequence[Collection[str]]


@dataclass(frozen=True)
class DeviceShortage:
    """What must be released on some nodes, at the least, once the leaving pods have gone."""

    nodes: int
    # So many of the held devices in `pools(node)`. 0 if no release would help.
    releases: int
    # Whose pools those are.
    drivers: frozenset[str]
    pools: Callable[[str], Sequence[PoolKey]]
    # to_free(node): of each list, one has to be freed.
    to_free: Callable[[str], Iterable[Sequence[DevicesToFree]]]


@dataclass(frozen=True)
class DevicesInUse:
    """Which claims hold the devices that a pod lacks."""

    plugin: str
    # The nodes on which nothing but devices was lacking.
    nodes: int
    # holders(node): the UIDs of the claims whose release could help there, wherever their pods are.
    holders: Callable[[str], Collection[str]]
    # shortages(nodes): for those of them on which counting shows that devices are lacking.
    shortages: Callable[[int], Sequence[DeviceShortage]]
    # Raises the next attempt's budget for the search. False if it is at its cap.
    try_harder: Callable[[], bool]
    # Asks the drivers about these nodes. Their answer wakes the pod.
    ask: Callable[[int], Awaitable[None]]
