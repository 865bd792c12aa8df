"""How long a claim that has failed must wait, and other pauses that grow."""

import asyncio
from collections.abc import Callable, Container, Iterable

from dra.runtime.workqueue import backoff

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
# A failure that took long waits this many times as long, in the end.
_LONGEST_PAUSE_FACTOR = 30
# So many failures pass for chance: they cost a pod neither its place nor a long pause.
_CHANCE_FAILURES = {"allocate": 2}


def now() -> float:
    return asyncio.get_running_loop().time()


class RetryAfter(Exception):
    """Try again in `seconds`. Whoever raises it has reported the cause."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class CallFailed(RetryAfter):
    """A hook was called and failed, after `took` seconds."""

    def __init__(self, seconds: float, hook: str, message: str, took: float) -> None:
        super().__init__(seconds)
        self.hook = hook
        self.message = message
        self.took = took


class Debouncer:
    """Runs `action` after each request, but ever later while the requests keep coming."""

    def __init__(self, action: Callable[[], None], longest: float) -> None:
        self._action = action
        self._longest = longest
        self._runs = 0
        self._due = float("-inf")

    def request(self) -> None:
        idle = now() - self._due
        if idle >= 0:
            self._runs = 1 if idle > self._longest else self._runs + 1
            self._due = now() + backoff(self._runs, _FIRST_PAUSE, self._longest)
            asyncio.get_running_loop().call_at(self._due, self._action)


class ClaimBackoff:
    """Back-off by claim and step.

    The work queue's own is not enough: any event ends that, and our own writes are events.
    """

    def __init__(self) -> None:
        self._claims: dict[str, dict[str, tuple[int, float]]] = {}

    def keeps_failing(self, step: str, uids: Iterable[str]) -> bool:
        return any(self._of(uid, step)[0] > _CHANCE_FAILURES.get(step, 0) for uid in uids)

    def check(self, step: str, uids: Iterable[str]) -> None:
        """Raise RetryAfter while one of the claims has to wait."""
        wait = max((self._of(uid, step)[1] for uid in uids), default=0.0) - now()
        if wait > 0:
            raise RetryAfter(wait)

    def note(self, step: str, uids: Iterable[str], took: float = 0.0) -> RetryAfter:
        """The longer the failure `took`, the longer the pause, so that others get their turns."""
        uids = list(uids)
        failures = 1 + max((self._of(uid, step)[0] for uid in uids), default=0)
        longest = max(_LONGEST_PAUSE, _LONGEST_PAUSE_FACTOR * took)
        pause = backoff(failures, _FIRST_PAUSE, longest)
        if (beyond_chance := failures - _CHANCE_FAILURES.get(step, 0)) > 0:
            pause = max(pause, backoff(beyond_chance, took, longest))
        for uid in uids:
            self._claims.setdefault(uid, {})[step] = (failures, now() + pause)
        return RetryAfter(pause)

    def clear(self, step: str, uids: Iterable[str]) -> None:
        for uid in uids:
            if (steps := self._claims.get(uid, {})).pop(step, None) and not steps:
                del self._claims[uid]

    def keep_only(self, *known: Container[str]) -> None:
        self._claims = {
            uid: steps for uid, steps in self._claims.items() if any(uid in each for each in known)
        }

    def _of(self, uid: str, step: str) -> tuple[int, float]:
        return self._claims.get(uid, {}).get(step, (0, float("-inf")))
