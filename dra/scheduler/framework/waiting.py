"""Pods that Permit plugins hold back."""

import asyncio
from collections.abc import Mapping

from dra.api.pods import Pod
from dra.scheduler.framework.status import Code, Status

# The reason of the PodScheduled condition of such a pod.
WAITING_FOR_PERMIT = "WaitingForPermit"
_LONGEST_WAIT = 15 * 60.0


class WaitingPod:
    """Goes on when every plugin that said Wait has allowed it. The first rejection is final."""

    def __init__(self, pod: Pod, timeouts: Mapping[str, float]) -> None:
        self.pod = pod
        self._timeouts = {name: min(seconds, _LONGEST_WAIT) for name, seconds in timeouts.items()}
        self._rejection: Status | None = None
        self._changed = asyncio.Event()

    @property
    def undecided(self) -> bool:
        return bool(self._timeouts) and self._rejection is None

    def allow(self, plugin: str) -> None:
        self._timeouts.pop(plugin, None)
        self._changed.set()

    def reject(self, plugin: str, reason: str, retry_after: float | None = None) -> None:
        if self.undecided:
            self._rejection = Status(Code.UNSCHEDULABLE, reason, retry_after, plugin=plugin)
            self._changed.set()

    async def verdict(self) -> Status | None:
        """The rejection, or None if it may be bound."""
        began = asyncio.get_running_loop().time()
        while self.undecided:
            plugin, seconds = min(self._timeouts.items(), key=lambda item: item[1])
            self._changed.clear()
            try:
                async with asyncio.timeout_at(began + seconds):
                    await self._changed.wait()
            except TimeoutError:
                if plugin in self._timeouts:
                    self.reject(plugin, f"{plugin} did not permit the pod within {seconds:g} s")
        return self._rejection
