"""`dra status`."""

import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from dra.api.errors import InputError
from dra.cli.file_options import Format, OptionalFiles, Output
from dra.cli.options import Context, Kubeconfig

if TYPE_CHECKING:
    from dra.cli.reading import CommandInput
    from dra.scheduler.snapshot.snapshot import Snapshot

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
    from dra.cli import quota_view, status_json, status_map, terminal
    from dra.cli.reading import read_cluster, read_files
    from dra.scheduler.offline.gang_summaries import gang_summaries
    from dra.scheduler.offline.occupancy import occupancy
    from dra.scheduler.snapshot.snapshot import Snapshot

    if files:
        reading = read_files(files, kubeconfig, context)
    else:
        wanted = (kinds.NODE, kinds.SLICE, kinds.CLAIM, kinds.DEVICE_CLASS, kinds.TAINT_RULE)
        also = (kinds.POD, *kinds.POD_GROUPS)
        reading = read_cluster(kubeconfig, context, (*wanted, kinds.QUOTA), also=also)
        if any(isinstance(obj, kinds.QUOTA.model) for obj in reading.objects):
            charged_by = (kinds.QUOTA, kinds.POD, kinds.RESOURCE_CLASS, kinds.CONTEXT)
            reading = read_cluster(kubeconfig, context, (*wanted, *charged_by), also=also[1:])
    snapshot = Snapshot(reading.objects)
    for name in nodes or ():
        if name not in snapshot.nodes and kinds.NODE not in reading.hidden:
            raise InputError(f"There is no node {name}. Check --node.")
    terminal.print_notes(reading.notes)
    found = occupancy(snapshot, set(nodes or ()), all_claims_seen=kinds.CLAIM not in reading.hidden)
    gangs = gang_summaries(snapshot, reasons=_planned_reasons(snapshot, reading) if files else {})
    gangs = [gang for gang in gangs if not nodes or not set(nodes).isdisjoint(gang.nodes)]
    hidden = [kind.plural for kind in reading.hidden]
    all_seen = reading.hidden.keys() <= {kinds.NODE, kinds.TAINT_RULE}
    if output is Format.JSON:
        quotas = quota_view.as_json(snapshot.quotas, all_seen=all_seen)
        more = {"gangs": [*map(asdict, gangs)], "quotas": quotas, "hidden": hidden}
        terminal.print_json(status_json.as_json(found) | more)
    else:
        console = terminal.console_on(sys.stdout)
        status_map.print_map(console, found, everything=everything or bool(nodes), hidden=hidden)
        status_map.print_gangs(console, gangs, everything=everything)
        quota_view.print_quotas(console, snapshot.quotas, all_seen=all_seen)


def _planned_reasons(snapshot: "Snapshot", reading: "CommandInput") -> dict[str, str]:
    """By pod UID. No scheduler has reported on the members in a manifest."""
    from dra.scheduler.offline.planner import Planner
    from dra.scheduler.offline.simulation import snapshot_of

    waiting = (info.pod for gang in snapshot.gangs for info in gang.waiting.values())
    if not (untried := {pod.uid for pod in waiting if not pod.condition("PodScheduled")}):
        return {}
    outcomes = Planner(snapshot_of(reading.objects)).plan(time.time())
    return {each.pod.uid: each.reason for each in outcomes if each.pod.uid in untried}
