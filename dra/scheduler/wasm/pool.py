"""A bounded set of instances, each lent to one pod at a time."""

from collections.abc import Callable

from dra.api.pods import Pod
from dra.scheduler.wasm.sandbox import GuestInstance


class InstancePool:
    def __init__(
        self, create: Callable[[], GuestInstance], size: int, wake: Callable[[Pod], None]
    ) -> None:
        # Both by pod UID.
        self.lent: dict[str, GuestInstance] = {}
        self.waiting: dict[str, Pod] = {}
        # The most recently freed is last.
        self.idle: list[GuestInstance] = []
        # The UIDs of those whose attempt, still under way, found no instance.
        self._refused: set[str] = set()
        self._create = create
        self._size = size
        self._wake = wake

    def lend(self, pod: Pod) -> GuestInstance | None:
        """If there is none, the pod is woken in its turn. Raises GuestError."""
        self._take_back(pod)
        if len(self.lent) >= self._size:
            self.waiting[pod.uid] = pod
            self._refused.add(pod.uid)
            return None
        self.waiting.pop(pod.uid, None)
        instance = self.lent[pod.uid] = self.idle.pop() if self.idle else self._create()
        return instance

    def release(self, pod: Pod) -> None:
        """Also for a pod that has no instance: if it was woken for one, the turn passes on."""
        self._take_back(pod)
        if pod.uid not in self._refused:  # It waits for something else, and would waste its turn.
            self.waiting.pop(pod.uid, None)
        self._refused.discard(pod.uid)
        if self.waiting and len(self.lent) < self._size:
            first = max(self.waiting.values(), key=lambda waiter: waiter.spec.priority)
            self._wake(self.waiting.pop(first.uid))

    def withdraw(self, pod: Pod) -> None:
        """The pod needs no further attempt. One that is under way keeps its instance."""
        self.waiting.pop(pod.uid, None)
        if pod.uid not in self.lent:
            self.release(pod)

    def _take_back(self, pod: Pod) -> None:
        if instance := self.lent.pop(pod.uid, None):
            if instance.broken:
                instance.close()
            else:
                self.idle.append(instance)
