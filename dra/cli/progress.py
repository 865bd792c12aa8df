"""A line on the terminal that shows how far a long command has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer, current_thread, main_thread

from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from dra.cli.terminal import console_on

_QUIET_SECONDS = 1.0


@contextmanager
def showing_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of how much is done and the total. Quick work and pipes show nothing."""
    # A server's threads work for its clients, not for the terminal.
    if not (sys.stderr and sys.stderr.isatty() and current_thread() is main_thread()):
        yield lambda done, total: None
        return
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    progress = Progress(
        *columns, console=console_on(sys.stderr), transient=True, redirect_stdout=False
    )
    task = progress.add_task(label, total=None)
    later = Timer(_QUIET_SECONDS, progress.start)
    later.start()
    try:
        yield lambda done, total: progress.update(task, completed=done, total=total)
    finally:
        later.cancel()
        later.join()
        progress.live.stop()
