"""Interrupting a call into an extension that has passed its deadline.

One thread watches the calls under way and signals the main thread, where the handler raises
Interruption. It does so only in the extension's own code, so dra meets it exactly where it meets
any exception of the extension's. While the extension is inside dra, the interruption is put off
until the extension next calls a function.

SIGALRM is left to the election and to pytest-timeout. Compiled code that holds the GIL stops the
thread too, so the thread keeps winding up two CPU timers, which run out only in that case.
"""

import asyncio
import atexit
import faulthandler
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from types import FrameType
from typing import Any, TypeVar

log = logging.getLogger(__name__)

R = TypeVar("R")

_TICK_SECONDS = 0.05
# An interrupted extension may clean up for this long before it is interrupted again.
_REPEAT_SECONDS = 1.0
# Past its deadline, a call counts as stuck after this long: in its own code, or in all.
_STUCK_SECONDS, _LONGEST_STUCK_SECONDS = 3.0, 30.0
# A task that an extension has started is not a watched call, but it can block the loop too.
_BLOCKED_SECONDS, _LONGEST_BLOCKED_SECONDS = 5.0, 60.0
# An exception in the middle of these would leave a change half made, or a lock held.
_UNINTERRUPTIBLE = ("dra", "logging")
_DEBUGGERS = {"bdb", "pdb", "pydevd", "_pydevd_bundle"}


class Interruption(BaseException):
    """Not an Exception, so that an extension's `except Exception` lets it pass."""


@dataclass(slots=True)
class WatchedCall:
    # Such as "plugin Mine", and the top-level package of its class.
    extension: str
    package: str
    hook: str
    began: float
    deadline: float
    outer: "WatchedCall | None" = None
    # Set when it is interrupted, or found late on a thread that cannot be: its stack then.
    stack: str = ""
    interrupt_again_at: float = 0.0
    # Counted in ticks, so that a process that was suspended does not seem stuck.
    late_seconds: float = 0.0
    own_late_seconds: float = 0.0


# By thread: the innermost call. Calls nest when a plugin's trial runs other extensions.
_calls: dict[int, WatchedCall] = {}
_thread: threading.Thread | None = None
_starting = threading.Lock()
_handles_signal = False
_may_exit = False
_loop: asyncio.AbstractEventLoop | None = None


def exit_when_stuck(loop: asyncio.AbstractEventLoop | None = None) -> None:
    """For a process of dra's own. In another, such as pytest, a stuck call is only logged."""
    global _may_exit, _loop
    _may_exit, _loop = True, loop


def watched(call: WatchedCall, function: Callable[..., R], *arguments: Any) -> R:
    """Raises Interruption, unless the function swallows it."""
    if not _handles_signal:
        _start()
    thread = threading.get_ident()
    call.outer = _calls.get(thread)
    _calls[thread] = call
    try:
        return function(*arguments)
    finally:
        if call.outer:
            _calls[thread] = call.outer
        else:
            del _calls[thread]
            if sys.getprofile() is _interrupt_at_next_call:
                sys.setprofile(None)


def _start() -> None:
    global _thread, _handles_signal
    with _starting:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGVTALRM, _on_signal)
            _handles_signal = True
        if _thread is None:
            stop = threading.Event()
            _thread = threading.Thread(target=_watch, args=[stop], name="watchdog", daemon=True)
            _thread.start()
            # A timer that outlived its handler would kill the interpreter as it shuts down.
            atexit.register(_thread.join, 1)
            atexit.register(stop.set)


def _watch(stop: threading.Event) -> None:
    # Prints every stack without the GIL, and then the signal's default action ends the process.
    if last_resort := _may_exit and signal.getsignal(signal.SIGPROF) is signal.SIG_DFL:
        faulthandler.register(signal.SIGPROF, file=2, chain=True)

    def wind_up(running: bool) -> None:
        if _handles_signal:
            signal.setitimer(signal.ITIMER_VIRTUAL, running * 4 * _TICK_SECONDS, _TICK_SECONDS)
        if last_resort:
            signal.setitimer(signal.ITIMER_PROF, running * _LONGEST_STUCK_SECONDS)

    loop_check, pauses = _LoopCheck(), _Pauses()
    wind_up(True)
    while not stop.wait(_TICK_SECONDS):
        pauses.tick()
        wind_up(True)
        for thread, call in _calls.copy().items():
            if late := _first_late(call):
                _attend_to(thread, late, innermost=late is call)
        if _loop and _loop.is_running():
            loop_check.tick(_loop)
    wind_up(False)


class _Pauses:
    """Gives calls back the time for which the whole process stood still, as after Ctrl-Z."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def tick(self) -> None:
        wall, cpu = time.monotonic(), time.process_time()
        # Compiled code that holds the GIL delays a tick too, but that shows as CPU time.
        paused = (wall - self._wall) - (cpu - self._cpu) - _TICK_SECONDS
        self._wall, self._cpu = wall, cpu
        if paused > _TICK_SECONDS:
            call: WatchedCall | None
            for call in _calls.copy().values():
                while call:
                    call.deadline += min(paused, wall - call.began)
                    call = call.outer


class _LoopCheck:
    """Notices that the main thread's event loop has stopped running callbacks."""

    def __init__(self) -> None:
        self._ticks = 0

    def tick(self, loop: asyncio.AbstractEventLoop) -> None:
        self._ticks += 1
        # One question a second, so that an idle loop stays idle.
        blocked = self._ticks - round(1 / _TICK_SECONDS)
        if blocked == 0:
            with suppress(RuntimeError):  # It has just been closed.
                loop.call_soon_threadsafe(self._answered)
        elif blocked == round(_BLOCKED_SECONDS / _TICK_SECONDS):
            self._report(logging.WARNING, f"{_BLOCKED_SECONDS:g} s")
        elif blocked == round(_LONGEST_BLOCKED_SECONDS / _TICK_SECONDS):
            how_long = f"{_LONGEST_BLOCKED_SECONDS:g} s, so this process exits"
            if self._report(logging.CRITICAL, how_long):
                os._exit(2)

    def _answered(self) -> None:
        self._ticks = 0

    def _report(self, level: int, how_long: str) -> bool:
        top = sys._current_frames()[threading.main_thread().ident or 0]
        frames = [frame for frame, _ in traceback.walk_stack(top)]
        if _in_debugger(frames):
            return False
        log.log(
            level, "The event loop has been blocked for %s:\n%s", how_long, _describe(frames[:10])
        )
        return True


def _first_late(call: WatchedCall | None) -> WatchedCall | None:
    now = time.monotonic()
    while call and now < call.deadline:
        call = call.outer
    return call


def _attend_to(thread: int, call: WatchedCall, innermost: bool) -> None:
    frames = _frames(sys._current_frames().get(thread))
    if not frames or _in_debugger(frames):
        return
    if thread == threading.main_thread().ident:
        signal.pthread_kill(thread, signal.SIGVTALRM)
    else:  # Python runs signal handlers on the main thread only.
        call.stack = call.stack or _describe(frames)
    call.late_seconds += _TICK_SECONDS
    if innermost and _in_own_code(call, frames):
        call.own_late_seconds += _TICK_SECONDS
    if call.own_late_seconds > _STUCK_SECONDS or call.late_seconds > _LONGEST_STUCK_SECONDS:
        call.late_seconds = call.own_late_seconds = float("-inf")  # Reported once.
        try:
            log.critical(
                "The %s is stuck in %s and cannot be interrupted%s. Fix or disable it:\n%s",
                *(call.extension, call.hook, ", so this process exits" * _may_exit),
                _describe(frames),
            )
        finally:
            if _may_exit:
                os._exit(2)


def _on_signal(_: int, frame: FrameType | None) -> None:
    if _first_late(_calls.get(threading.get_ident())):
        _interrupt(frame)
        if sys.getprofile() is None:
            sys.setprofile(_interrupt_at_next_call)


def _interrupt_at_next_call(frame: FrameType, event: str, _: object) -> None:
    """Before a function's first instruction nothing is half done. Clean-up must still run."""
    if (
        event == "call"
        and frame.f_code.co_name not in ("__exit__", "__aexit__", "__del__")
        and frame.f_back
        and _package(frame.f_back) not in _UNINTERRUPTIBLE
    ):
        _interrupt(frame.f_back)


def _interrupt(frame: FrameType | None) -> None:
    """Raises Interruption if the innermost call is due for one, and `frame` is a safe place."""
    call, now = _calls.get(threading.get_ident()), time.monotonic()
    if call and now >= max(call.deadline, call.interrupt_again_at):
        frames = _frames(frame)
        if _in_own_code(call, frames) and not _in_debugger(frames):
            call.stack = call.stack or _describe(frames)
            call.interrupt_again_at = now + _REPEAT_SECONDS
            raise Interruption


def _frames(frame: FrameType | None) -> list[FrameType]:
    """Those of the innermost watched call, innermost first."""
    frames = []
    while frame and frame.f_code is not watched.__code__:
        frames.append(frame)
        frame = frame.f_back
    return frames if frame else []


def _in_own_code(call: WatchedCall, frames: list[FrameType]) -> bool:
    """In the extension or a library that it has called, and not in one that dra has called."""
    # Our frames at the outer end only pass the call on.
    packages = list(dropwhile("dra".__eq__, map(_package, reversed(frames))))[::-1]
    inner = list(takewhile(lambda package: package not in _UNINTERRUPTIBLE, packages))
    # In contextlib, a `with` block of ours may be about to be undone.
    if not inner or inner[0] == "contextlib":
        return False
    return len(inner) == len(packages) or call.package in inner


def _in_debugger(frames: list[FrameType]) -> bool:
    return not _DEBUGGERS.isdisjoint(map(_package, frames))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _describe(frames: list[FrameType]) -> str:
    stack = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in reversed(frames))
    return "".join(stack.format()).rstrip()
