"""The `dra` command."""

import sys
from typing import Annotated

import typer

from dra.api.errors import InputError
from dra.api.text import printable
from dra.cli.controller import controller
from dra.cli.dashboard.command import dashboard
from dra.cli.defrag import defrag
from dra.cli.demo.command import demo
from dra.cli.doctor import doctor
from dra.cli.explain import explain
from dra.cli.file_options import TakesFiles
from dra.cli.fleet import fleet
from dra.cli.garbage import collect_seldom
from dra.cli.place import place
from dra.cli.plan import plan
from dra.cli.scheduler import scheduler
from dra.cli.status import status
from dra.runtime.watchdog import exit_when_stuck

app = typer.Typer(
    help="Programmable device allocation for Kubernetes.",
    epilog="Exit 0: done. Exit 1: does not fit, or a finding. Exit 2: bad input, or no cluster.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    rich_markup_mode=None,  # Its tables show a flag as if it took a value.
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(short_help="Show the whole story on a real local control plane.")(demo)
app.command()(scheduler)
app.command()(controller)
app.command(cls=TakesFiles)(plan)
app.command(cls=TakesFiles)(explain)
app.command(cls=TakesFiles)(status)
app.command(cls=TakesFiles)(defrag)
app.command(cls=TakesFiles, short_help="Serve a read-only web page of devices and what waits.")(
    dashboard
)
app.command()(doctor)
app.command(cls=TakesFiles, short_help="Say which clusters can run a workload.")(place)
app.command(short_help="Keep workloads bound to clusters where they fit.")(fleet)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("dra", version("dra-controller"))
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


@app.callback()
def _commands(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    exit_when_stuck()
    collect_seldom()
    run()


def run() -> None:
    """The command, without the settings that hold for the whole process."""
    try:
        app()
    except InputError as error:
        print("dra:", *map(printable, str(error).splitlines()), file=sys.stderr)
        sys.exit(2)
