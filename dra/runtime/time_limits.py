"""How long an extension's hooks may take, and what follows when one takes longer.

An extension that hangs for many pods must not block the event loop for its whole limit each time.
So after an overrun it is on probation, with a much shorter limit. If even those overruns leave the
loop less than half of the time, the hooks that overran are not called until it has caught up.
"""

import asyncio
import inspect
import logging
import math
import time
import types
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

from dra.api.extension import Extension, HookTimeout, HookTimer
from dra.runtime.watchdog import Interruption, WatchedCall, watched

log = logging.getLogger(__name__)

R = TypeVar("R")

# As multiples of the limit: how long probation lasts, and the limit meanwhile.
_PROBATION, _PROBATION_LIMIT = 30, 1 / 20
# For a hook that runs once, and may load something large.
_ALLOWANCE = {"setup": 30}
# What short overruns may add to a full one without a break. A default Lease bears 8 s in all.
_BURST_SECONDS = 2.0
# For a coroutine that was cancelled for being late. Then it is dropped.
_CLEAN_UP_SECONDS = 2.0
# They give back what was taken, so they are always called.
_RELEASING = {"unreserve", "attempt_ended", "deallocate", "unprepare", "close"}


class TimeLimit(HookTimer):
    """For one extension. `seconds` is how long one of its calls may block the event loop."""

    def __init__(self, role: str, extension: object, seconds: float, name: str = "") -> None:
        self.seconds = seconds
        self._extension = f"{role} {name or type(extension).__name__}"
        self._package = type(extension).__module__.partition(".")[0]
        self._probation_ends = -math.inf
        self._overrun_hooks: set[str] = set()
        # When the loop will have been free for as long as overruns have blocked it.
        self._caught_up_at = -math.inf

    def call(self, hook: str, function: Callable[..., R], *arguments: Any) -> R:
        """Raises HookTimeout."""
        if hook in self._overrun_hooks:
            self._require_caught_up(hook)
        overruns: list[HookTimeout] = []
        try:
            return self._run(hook, overruns, function, *arguments)
        finally:
            if overruns:  # Whatever it made of the interruption, its answer is not to be trusted.
                raise overruns[0] from None

    async def wait(
        self, hook: str, seconds: float | None, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        """For a hook that may be async, and may wait for `seconds` in all. Raises HookTimeout."""
        answer = self.call(hook, function, *arguments)
        if not inspect.isawaitable(answer):
            return answer
        overruns: list[HookTimeout] = []
        try:
            async with asyncio.timeout(seconds and seconds + _CLEAN_UP_SECONDS) as final:
                async with asyncio.timeout(seconds) as first:
                    answer = await self._steps(hook, overruns, answer, final.expired)
        except (Exception, Interruption, BaseExceptionGroup):
            if not (overruns or first.expired()):
                raise
        if first.expired():
            overruns.append(HookTimeout(f"it did not finish within {seconds:g} s"))
        if overruns:
            raise overruns[0]
        return answer

    @types.coroutine
    def _steps(
        self,
        hook: str,
        overruns: list[HookTimeout],
        awaitable: Awaitable[R],
        given_up: Callable[[], bool],
    ) -> Generator[Any, Any, R]:
        """`await`, with the limit on each stretch between two suspensions."""
        steps = awaitable.__await__()
        resume: Callable[[Any], Any] = steps.send
        value: object = None
        while True:
            try:
                awaited = self._run(hook, overruns, resume, value)
            except StopIteration as done:
                result: R = done.value
                return result
            try:
                resume, value = steps.send, (yield awaited)
            except BaseException as error:
                if given_up() or isinstance(error, GeneratorExit):
                    with suppress(Exception, Interruption):
                        self._run(hook, overruns, steps.close)
                    raise
                resume, value = steps.throw, error

    def _run(
        self, hook: str, overruns: list[HookTimeout], function: Callable[..., R], *arguments: Any
    ) -> R:
        began = time.monotonic()
        on_probation = began < self._probation_ends
        seconds = self.seconds * (_PROBATION_LIMIT if on_probation else _ALLOWANCE.get(hook, 1))
        call = WatchedCall(self._extension, self._package, hook, began, began + seconds)
        try:
            return watched(call, function, *arguments)
        finally:
            if call.stack:
                now = time.monotonic()
                problem = f"it did not return within {seconds:g} s"
                if on_probation:
                    problem += f", its limit since it overran {self.seconds:g} s"
                else:
                    self._probation_ends = now + _PROBATION * self.seconds
                    log.error(
                        "The %s hung in %s: %s, at:\n%s", self._extension, hook, problem, call.stack
                    )
                self._overrun_hooks.add(hook)
                self._caught_up_at = max(self._caught_up_at, began) + 2 * (now - began)
                overruns.append(HookTimeout(problem))

    def _require_caught_up(self, hook: str) -> None:
        behind = self._caught_up_at - time.monotonic()
        if behind > self.seconds + _BURST_SECONDS and hook not in _RELEASING:
            with suppress(RuntimeError):  # With no event loop, as in `dra plan`, nothing waits.
                asyncio.get_running_loop()
                raise HookTimeout("it keeps not returning in time, so it was not called")


def limit_hooks(role: str, extension: Extension, seconds: float, name: str = "") -> None:
    """dra's own extensions bound their work themselves, and some of them wait for minutes."""
    if not type(extension).__module__.startswith("dra."):
        vars(extension)["_hook_timer"] = TimeLimit(role, extension, seconds, name)
