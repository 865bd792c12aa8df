"""Keeps two pods from listening on one port of a node."""

from collections.abc import Hashable, Iterable, Iterator

from dra.scheduler.framework import Action, ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import Rejections
from dra.scheduler.snapshot.tallies import held_by_pods

_ALL_ADDRESSES = "0.0.0.0"
# Held beside each real address, for a pod that needs the port on all of them to look up.
_SOME_ADDRESS = "some"
_TAKEN = Status.unschedulable(
    "node(s) had a host port of the pod in use",
    "Use another hostPort or a Service, or stop the pod that has the port.",
)

# Protocol, number and address.
_Port = tuple[str, int, str]


class NodePorts(Plugin):
    def setup(self) -> None:
        self._held = held_by_pods(self.handle.snapshot, _held)

    def events(self) -> Iterable[ClusterEvent]:
        return [
            ClusterEvent(kinds.NODE, Action.ADD),
            ClusterEvent(kinds.POD, Action.DELETE, _freed_a_port),
        ]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(frozenset(_ports(pod)))

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if any(_ports(pod)) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        return [(self._held.nodes(_clashing(pod)), _TAKEN)]


def _ports(pod: Pod) -> Iterator[_Port]:
    """Of the containers that keep running."""
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    for container in (*pod.spec.containers, *sidecars):
        for port in container.ports:
            if port.host_port > 0:
                yield port.protocol or "TCP", port.host_port, port.host_ip or _ALL_ADDRESSES


def _held(pod: Pod) -> Iterator[_Port]:
    for protocol, number, address in _ports(pod):
        yield protocol, number, address
        yield protocol, number, _SOME_ADDRESS


def _clashing(pod: Pod) -> Iterator[_Port]:
    for protocol, number, address in _ports(pod):
        yield protocol, number, _ALL_ADDRESSES
        yield protocol, number, _SOME_ADDRESS if address == _ALL_ADDRESSES else address


def _freed_a_port(pod: Pod, old: Pod, new: None) -> bool:
    return not set(_held(old)).isdisjoint(_clashing(pod))
