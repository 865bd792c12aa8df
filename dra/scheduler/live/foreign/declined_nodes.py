"""What we remember of a foreign pod's allocations that were not followed by a binding."""

from dataclasses import dataclass, field

from dra.api.cluster import Node
from dra.api.pods import Pod
from dra.runtime.workqueue import backoff
from dra.scheduler.snapshot.snapshot import Snapshot

_LONGEST_PAUSE = 600.0


@dataclass
class DeclinedNodes:
    """The nodes on which the pod's scheduler would not have it.

    They are forgotten together, once no other node is left. If each lapsed by itself, we could
    circle among our favourites and never reach a node that it accepts.
    """

    # As they were then.
    nodes: dict[str, Node] = field(default_factory=dict)
    refusals: int = 0
    rounds: int = 0
    next_round: float = 0.0
    expiries: int = 0
    not_before: float = 0.0

    @staticmethod
    def of(snapshot: Snapshot, pod: Pod) -> "DeclinedNodes":
        memory = snapshot.pods[pod.uid].memory
        return memory.get(DeclinedNodes) or memory.put(DeclinedNodes())

    def refuse(self, node: Node, now: float, first_pause: float) -> None:
        self.nodes[node.name] = node
        self.refusals += 1
        self.next_round = now + _pause(self.rounds + 1, first_pause)

    def start_round(self) -> None:
        self.nodes.clear()
        self.rounds += 1

    def expire(self, now: float, first_pause: float) -> None:
        self.expiries += 1
        self.not_before = now + _pause(self.expiries, first_pause)

    def stands(self, node: Node) -> bool:
        then = self.nodes.get(node.name)
        return then is not None and (then.labels, then.spec) == (node.labels, node.spec)


def _pause(count: int, first: float) -> float:
    return backoff(count, first, max(first, _LONGEST_PAUSE))
