"""`dra demo`."""

import sys
from typing import Annotated

import typer

Version = Annotated[str, typer.Option("--kubernetes", metavar="VERSION", help="From 1.29 to 1.34.")]


def demo(version: Version = "1.34") -> None:
    """Show the whole story on a real local control plane, with simulated nodes."""
    from dra.cli.demo.environment import run_demo

    raise typer.Exit(run_demo(version, stay=sys.stdin.isatty() and sys.stdout.isatty()))
