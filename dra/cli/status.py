"""`dra status`."""

import sys
from typing import Annotated

import typer

from dra.api.errors import InputError
from dra.cli.file_options import Format, OptionalFiles, Output
from dra.cli.options import Context, Kubeconfig

Nodes = Annotated[
    list[str] | None,
    typer.Option("--node", metavar="NAME", help="Only this node, and what it reaches. Repeatable."),
]
Everything = Annotated[
    bool, typer.Option("--all", help="A line for every node and holder, however many there are.")
]


def status(
    files: OptionalFiles = None,
    nodes: Nodes = None,
    everything: Everything = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Draw the nodes' devices, and who holds them."""
    from dra.api import kinds
    from dra.cli import status_json, status_map, terminal
    from dra.cli.reading import read_cluster, read_files
    from dra.scheduler.offline.occupancy import occupancy
    from dra.scheduler.snapshot.snapshot import Snapshot

    if files:
        reading = read_files(files, kubeconfig, context)
    else:
        wanted = (kinds.NODE, kinds.SLICE, kinds.CLAIM, kinds.DEVICE_CLASS, kinds.TAINT_RULE)
        reading = read_cluster(kubeconfig, context, wanted)
    snapshot = Snapshot(reading.objects)
    for name in nodes or ():
        if name not in snapshot.nodes and kinds.NODE not in reading.hidden:
            raise InputError(f"There is no node {name}. Check --node.")
    terminal.print_notes(reading.notes)
    found = occupancy(snapshot, set(nodes or ()), all_claims_seen=kinds.CLAIM not in reading.hidden)
    hidden = [kind.plural for kind in reading.hidden]
    if output is Format.JSON:
        terminal.print_json(status_json.as_json(found) | {"hidden": hidden})
    else:
        console = terminal.console_on(sys.stdout)
        status_map.print_map(console, found, everything=everything or bool(nodes), hidden=hidden)
