"""A server's life: standing by, leading, and draining when it is told to stop.

A leader whose term has ended exits on the spot. Unwinding would run clean-up code that writes,
and would wait for extensions that may never return. Its successor treats that as any crash.
"""

import asyncio
import logging
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn, Protocol

from dra.api.errors import InputError
from dra.kube import Client
from dra.runtime.election import Election
from dra.runtime.health import Health, Observable

log = logging.getLogger(__name__)

# With the end that follows, well within the 30 s that a pod gets by default.
DRAIN_SECONDS = 10.0
_END_SECONDS = 10.0


class Runnable(Observable, Protocol):
    """A server that can be run and drained, such as the scheduler."""

    async def run(self) -> None:
        """Until cancelled. It flushes its spans as it ends."""

    async def drain(self) -> None:
        """Begin nothing more, and return once what is under way is finished or undone."""


async def run_alone(program: Runnable, health: Health, call_seconds: float = 0.0) -> bool:
    """Until cancelled, which drains it. Returns whether it left nothing under way.

    `call_seconds` is how long a call into an extension may take. Draining waits that much longer.
    """
    health.program = program
    running = asyncio.create_task(program.run())
    drained = False
    try:
        if await _told_to_stop(running):
            drained = await _drain(program, DRAIN_SECONDS + call_seconds)
    finally:
        running.cancel()
        await asyncio.wait([running], timeout=_END_SECONDS)
        health.program = None
    if running.done() and not running.cancelled():
        running.result()
    return drained and running.done()


async def run_elected(
    program: Runnable,
    health: Health,
    client: Client,
    leases: Sequence[tuple[str, str]],
    duration: int,
    own_namespace: str | None = None,
    call_seconds: float = 0.0,
) -> None:
    """`run_alone`, once this process holds the leases and for as long as it does."""
    election = Election(client, leases, duration, _exit_at_once, own_namespace=own_namespace)
    health.metrics.gauge(
        "dra_leader",
        "1 while this replica leads, 0 while it stands by.",
        "lease",
        read=lambda: {(lease,): float(election.leading) for lease in election.leases},
    )
    client.guard_with(election.check)

    def stand_by() -> None:
        health.standing_by = True

    winning = asyncio.create_task(election.win(stand_by))
    if await _told_to_stop(winning):
        winning.cancel()
        await asyncio.wait([winning])
        await election.resign()
        return
    winning.result()
    health.standing_by = False
    keeping = asyncio.create_task(election.keep())
    # An allocator's call that was cut short may yet take effect, so then the lease runs out.
    settled = False
    try:
        with _alarm(election):
            settled = await run_alone(program, health, call_seconds)
    except InputError:  # It could not start.
        settled = True
        raise
    except asyncio.CancelledError:
        log.warning("Told to stop again. The next process ends the work under way")
    finally:
        keeping.cancel()
        await asyncio.wait([keeping])
        if settled:
            await election.resign()
    if not settled:
        os._exit(0)  # An orderly exit would wait for that call, beyond the end of our term.


async def _told_to_stop(task: asyncio.Task[None]) -> bool:
    """Wait for the task. True if we were cancelled first, which leaves the task running."""
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        if current := asyncio.current_task():
            current.uncancel()
        return True
    return False


async def _drain(program: Runnable, seconds: float) -> bool:
    log.info("Stopping, once the work under way is done")
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await program.drain()
            return True
    log.warning("Work was still under way after %g s. The next process ends it", seconds)
    return False


@contextmanager
def _alarm(election: Election) -> Iterator[None]:
    """Ends the term even if the event loop is blocked, and first of all after a pause."""

    def ring(*_: object) -> None:
        election.check()
        signal.setitimer(signal.ITIMER_REAL, max(election.seconds_left(), 0.001))

    previous = signal.signal(signal.SIGALRM, ring)
    try:
        ring()
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _exit_at_once(why: str) -> NoReturn:
    try:
        log.error("No longer the leader, so stopping at once: %s", why)
    finally:
        os._exit(2)
