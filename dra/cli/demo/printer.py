"""How the demo speaks."""

import sys
import time

from dra.cli.terminal import Piece, console_on, say

_COLOURS = {"you": "magenta", "scheduler": "cyan", "controller": "green"}


class DemoPrinter:
    def __init__(self) -> None:
        self.console = console_on(sys.stdout)
        self._chapters = 0
        self._began = time.monotonic()

    def chapter(self, title: str) -> None:
        self._chapters += 1
        self._began = time.monotonic()
        self.heading(f"{self._chapters}. {title}")

    def heading(self, title: str) -> None:
        self.console.line()
        say(self.console, (title, "bold"))

    def note(self, *pieces: Piece) -> None:
        say(self.console, *pieces, indent=2)

    def step(self, actor: str, what: str) -> None:
        """With the time since the chapter began."""
        clock = f"{time.monotonic() - self._began:5.2f} s  "
        who = f"{actor:<11}", _COLOURS.get(actor, "yellow")
        say(self.console, (clock, "dim"), who, what, indent=2, hang=20)

    def command(self, line: str) -> None:
        self.console.line()
        say(self.console, (f"$ {line}", "bold"))
