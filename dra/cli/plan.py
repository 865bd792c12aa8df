"""`dra plan`."""

import sys
import time

import typer

from dra.cli.file_options import Files, Format, Output
from dra.cli.garbage import collect_seldom
from dra.cli.options import ConfigFile, Policies


def plan(
    files: Files,
    policies: Policies = None,
    config_file: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Say where the pending pods in the files would go. Needs no cluster."""
    from dra.cli import plan_view, terminal
    from dra.cli.reading import read_files
    from dra.runtime.config import load_config
    from dra.scheduler.config import SchedulerConfig
    from dra.scheduler.offline.gang_summaries import gang_summaries
    from dra.scheduler.offline.planner import Planner
    from dra.scheduler.offline.simulation import snapshot_of

    collect_seldom()
    config = load_config(config_file, SchedulerConfig)
    reading = read_files(files)
    snapshot = snapshot_of(reading.objects)
    source = str(config_file or "--config")
    planner = Planner(snapshot, config, policies=policies or (), source=source)
    lacking = plan_view.input_notes(snapshot, planner.policies)
    terminal.print_notes([*reading.notes, *planner.notes, *lacking])
    unplanned = [*reading.unplanned, *plan_view.doomed_presets(snapshot)]
    terminal.print_notes(f"not planned: {line}" for line in unplanned if output is Format.JSON)
    outcomes = planner.plan(time.time())
    if output is Format.JSON:
        pods = [plan_view.as_json(outcome) for outcome in outcomes]
        terminal.print_json({"pods": pods} | ({"unplanned": unplanned} if unplanned else {}))
    else:
        console = terminal.console_on(sys.stdout)
        plan_view.print_plan(console, outcomes, gang_summaries(snapshot), unplanned)
    raise typer.Exit(0 if all(outcome.node for outcome in outcomes) and not unplanned else 1)
