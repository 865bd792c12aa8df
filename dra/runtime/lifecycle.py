"""Running a program's tasks together, and stopping them on a signal."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from dra.runtime.watchdog import exit_when_stuck


class Background:
    """Tasks that run for as long as the `background()` block that made them."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._tasks: set[asyncio.Task[object]] = set()

    def start(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = self._group.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()


@asynccontextmanager
async def background() -> AsyncIterator[Background]:
    """The first task to fail ends the block, with its own exception and not a group."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = Background(group)
            yield tasks
            tasks.cancel()
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def forever() -> None:
    await asyncio.Event().wait()


LoopFactory = Callable[[], asyncio.AbstractEventLoop]


def run_until_signalled(
    main: Coroutine[Any, Any, None], loop_factory: LoopFactory | None = None
) -> None:
    """Run `main`. SIGINT, SIGTERM and SIGHUP cancel it, and that is a normal end."""

    async def supervised() -> None:
        exit_when_stuck(asyncio.get_running_loop())
        task = asyncio.ensure_future(main)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(supervised())
