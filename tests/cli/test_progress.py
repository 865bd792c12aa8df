import os
import sys

import pytest

from dra.cli import progress


@pytest.fixture
def terminal(monkeypatch):
    """The screen's end, and the program's."""
    monkeypatch.setenv("TERM", "xterm")
    screen, program = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader, os.fdopen(program, "w") as writer:
        yield reader, writer


def test_long_work_shows_how_far_it_has_come(terminal, monkeypatch):
    screen, stderr = terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    shown = b""
    with progress.showing_progress("Planning") as show:
        show(1, 4)
        while b"25%" not in shown:
            shown += screen.read(4096)
    assert b"Planning" in shown


def test_quick_work_shows_nothing(terminal, monkeypatch):
    screen, stderr = terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 3600)
    with progress.showing_progress("Planning") as show:
        show(1, 4)
    print("end", file=stderr, flush=True)
    assert screen.read(3) == b"end"


def test_a_pipe_gets_nothing_even_if_colour_is_forced(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.showing_progress("Planning") as show:
        show(1, 4)
    assert capsys.readouterr().err == ""
