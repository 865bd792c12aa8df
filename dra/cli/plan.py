"""`dra plan`."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer

from dra.api.errors import InputError
from dra.cli.file_options import Format, OptionalFiles, Output
from dra.cli.options import ConfigFile, Context, Kubeconfig, Policies

_MOST_ADDED_NODES = 10_000

Live = Annotated[
    bool, typer.Option("--live", help="Start from the cluster as it is, with any files on top.")
]
AddNodes = Annotated[
    list[str] | None,
    typer.Option(metavar="NODE=N", help="With N more empty nodes like NODE. Repeatable."),
]


def plan(
    files: OptionalFiles = None,
    live: Live = False,
    add_nodes: AddNodes = None,
    policies: Policies = None,
    config_file: ConfigFile = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say where the pending pods would go. With -f alone, it needs no cluster."""
    from dra.cli import plan_view, terminal
    from dra.cli.progress import showing_progress
    from dra.cli.reading import read_cluster, read_files, with_files
    from dra.runtime.config import load_config
    from dra.scheduler.config import SchedulerConfig
    from dra.scheduler.offline import added_nodes
    from dra.scheduler.offline.gang_summaries import gang_summaries
    from dra.scheduler.offline.planner import Planner
    from dra.scheduler.offline.simulation import snapshot_of

    config = load_config(config_file, SchedulerConfig)
    more_nodes = _parse_added(add_nodes or ())
    if live:
        reading = read_cluster(kubeconfig, context)
        if unseen := ", ".join(kind.plural for kind in reading.hidden):
            raise InputError(f"--live needs all {unseen}. Ask for the right to list them.")
        reading = with_files(reading, files) if files else reading
    elif not files:
        raise InputError("There is nothing to plan. Give -f, --live or both.")
    elif kubeconfig or context:
        raise InputError("Without --live, no cluster is read. Add it, or drop its other options.")
    else:
        reading = read_files(files)
    snapshot = snapshot_of(reading.objects)
    for like in more_nodes.keys() - snapshot.nodes.keys():
        raise InputError(f"There is no node {like}. Check --add-nodes.")
    for like, number in more_nodes.items():
        added_nodes.add_nodes(snapshot, like, number)
    source = str(config_file or "--config")
    planner = Planner(snapshot, config, policies=policies or (), source=source)
    lacking = plan_view.input_notes(snapshot, planner.policies)
    terminal.print_notes([*reading.notes, *planner.notes, *lacking])
    unplanned = [*reading.unplanned, *plan_view.doomed_presets(snapshot)]
    terminal.print_notes(f"not planned: {line}" for line in unplanned if output is Format.JSON)
    with showing_progress("Planning") as show:
        outcomes = planner.plan(time.time(), progress=show)
    if output is Format.JSON:
        pods = [plan_view.as_json(outcome) for outcome in outcomes]
        terminal.print_json({"pods": pods} | ({"unplanned": unplanned} if unplanned else {}))
    else:
        console = terminal.console_on(sys.stdout)
        plan_view.print_plan(console, outcomes, gang_summaries(snapshot), unplanned)
    raise typer.Exit(0 if all(outcome.node for outcome in outcomes) and not unplanned else 1)


def _parse_added(values: Sequence[str]) -> Counter[str]:
    added: Counter[str] = Counter()
    for value in values:
        like, _, number = value.rpartition("=")
        if not (like and number.isascii() and number.isdecimal()):
            raise InputError(f'--add-nodes takes NODE=N, as in node-1=4, not "{value[:100]}".')
        added[like] += int(number[:20])
    if added.total() > _MOST_ADDED_NODES:
        raise InputError(f"--add-nodes is over the limit of {_MOST_ADDED_NODES:,}. Add fewer.")
    return added
