"""`dra doctor`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dra.cli.file_options import Format, Output
from dra.cli.options import Context, Kubeconfig

if TYPE_CHECKING:  # `dra --help` should not wait for these.
    from dra.doctor.cluster_state import ClusterState
    from dra.doctor.report import Report

Uninstall = Annotated[
    bool, typer.Option("--uninstall", help="Instead, list what removing dra now would strand.")
]


def doctor(
    uninstall: Uninstall = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check a cluster's installation, classes and claims. Exit 1 if something is wrong."""
    import asyncio

    from dra.cli.terminal import print_json
    from dra.doctor.report import examine

    state = asyncio.run(state_of(kubeconfig, context, uninstall=uninstall))
    report = examine(state, uninstall=uninstall)
    if output is Format.JSON:
        print_json(asdict(report))
    else:
        _print(report)
    if report.findings:
        raise typer.Exit(1)


async def state_of(
    kubeconfig: Path | None, context: str | None = None, *, uninstall: bool = False
) -> "ClusterState":
    import yaml

    from dra.doctor.cluster_state import read_state
    from dra.kube import connect
    from dra.testing.manifests import manifests_folder

    files = sorted((manifests_folder() / "chart" / "crds").glob("*.yaml"))
    async with connect(kubeconfig, context, attempts=2) as client:
        crds = [yaml.safe_load(file.read_text()) for file in files]
        return await read_state(client, crds, uninstall=uninstall)


def _print(report: "Report") -> None:
    from dra.cli.terminal import console_on, counted, say

    console = console_on(sys.stdout)
    for finding in report.findings:
        say(console, (f"{finding.check}: ", "bold red"), (finding.subject, "bold"))
        say(console, finding.problem, indent=2, hang=0)
        say(console, ("Remedy: ", "green"), finding.remedy, indent=2, hang=0)
        console.print()
    for note in report.notes:
        say(console, ("note: ", "yellow"), note)
    verdict = counted(len(report.findings), "finding") if report.findings else "no findings"
    say(console, f"Kubernetes {report.kubernetes}: {verdict}.")
