"""Who may be evicted for whom, and at what cost. Internal: plugins' authors do not see it yet."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import inf

from dra.api.pods import Pod
from dra.scheduler.framework.events import ClusterEvent

# Pods that are evicted together or not at all. They may be on different nodes.
Victim = tuple[Pod, ...]
# Gives the nodes that are worth searching, on which the filters may now be stricter; or None.
SearchPass = AbstractContextManager[int | None]


class GangVictim(tuple[Pod, ...]):
    """A gang that goes whole."""

    # How many it holds. All of them stop working, however few the preemptor needs.
    devices: int = 0


class EvictionPolicy(ABC):
    """Under every policy, fewer evictions beyond PodDisruptionBudgets come before a lower `cost`.

    `rank` and `rank_limit` let the search skip nodes. Their defaults are safe, but skip few.
    """

    @abstractmethod
    def may_evict(self, preemptor: Pod, victim: Victim) -> bool: ...

    def passes(self, preemptors: Sequence[Pod]) -> Iterator[SearchPass]:
        """Victims are sought inside each in turn, until some are found. Its answers may differ."""
        yield nullcontext()

    def events(self) -> Iterable[ClusterEvent]:
        """What else can let a pod evict more than it could."""
        return ()

    def victim_of(self, pod: Pod) -> Victim:
        """The pod, and all that must go if it does. It includes the victim of each of those.

        Under every policy, a gang that loses more members than it can spare goes whole besides.
        """
        return (pod,)

    def cost(self, victims: Collection[Victim]) -> tuple[int, ...] | None:
        """The search finds the victims that cost least. None if these may not all go.

        It must never be below their pods' ranks, highest first. By default it is that, but a gang
        counts once for each of its devices. One more victim must not lower it. It is called in a
        trial, so victims may be off their nodes.
        """
        ranks = [*{pod.uid: self.rank(pod) for victim in victims for pod in victim}.values()]
        for gang in (victim for victim in victims if isinstance(victim, GangVictim)):
            ranks += [self.rank(gang[0])] * (gang.devices - len(gang))
        return tuple(sorted(ranks, reverse=True))

    def rank(self, pod: Pod) -> int:
        """Any number of pods cost less than one of a higher rank. Only the pod may decide it."""
        return 0

    def rank_limit(self, preemptor: Pod) -> float:
        """`may_evict` is false for every victim with a pod of this rank or above."""
        return inf

    def signature(self, preemptor: Pod) -> Hashable:
        """All that the policy reads of a preemptor but its priority. None: it is like no other."""
        return None


class EvictByPriority(EvictionPolicy):
    """Kubernetes' rule: a pod may evict those of lower priority, and prefers the lowest."""

    def may_evict(self, preemptor: Pod, victim: Victim) -> bool:
        return all(pod.spec.priority < preemptor.spec.priority for pod in victim)

    def signature(self, preemptor: Pod) -> Hashable:
        return ()

    def rank(self, pod: Pod) -> int:
        return pod.spec.priority

    def rank_limit(self, preemptor: Pod) -> float:
        return preemptor.spec.priority
