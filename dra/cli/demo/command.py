"""`dra demo`."""

import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from dra.api.errors import InputError

Version = Annotated[str, typer.Option("--kubernetes", metavar="VERSION", help="From 1.29 to 1.34.")]


def demo(version: Version = "1.34") -> None:
    """Show the whole story on a real local control plane, with simulated nodes."""
    if not (find_spec("cryptography") and find_spec("rattler")):
        raise InputError(
            "The demo needs cryptography and py-rattler, which the container image leaves out. "
            "Run `pip install cryptography py-rattler`."
        )
    from dra.cli.demo.environment import run_demo

    raise typer.Exit(run_demo(version, stay=sys.stdin.isatty() and sys.stdout.isatty()))
