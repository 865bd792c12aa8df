"""`dra dashboard`."""

from typing import Annotated

import typer

from dra.cli.file_options import OptionalFiles
from dra.cli.options import ConfigFile, Context, Kubeconfig, Policies

Listen = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="By default 127.0.0.1:8642, or a free port if that is taken. Port 0 is any free one.",
    ),
]


def dashboard(
    files: OptionalFiles = None,
    listen: Listen = None,
    policies: Policies = None,
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve a read-only web page of the devices, the teams and what waits."""
    from contextlib import AsyncExitStack

    from dra.cli import terminal
    from dra.cli.dashboard.server import serving
    from dra.cli.dashboard.sources import ClusterSource, FileSource, Source
    from dra.cli.inquiry import SchedulerOptions
    from dra.kube import connect
    from dra.runtime.config import load_config
    from dra.runtime.lifecycle import run_until_signalled
    from dra.scheduler.config import SchedulerConfig
    from dra.scheduler.snapshot.snapshot import Snapshot

    config = load_config(config_file, SchedulerConfig)
    options = SchedulerOptions(config, policies or (), str(config_file or "--config"))
    terminal.print_notes(options.planner(Snapshot()).notes)
    from_files = FileSource(files, kubeconfig, context) if files else None

    async def main() -> None:
        async with AsyncExitStack() as stack:
            source: Source = from_files or ClusterSource(
                await stack.enter_async_context(connect(kubeconfig, context, attempts=2))
            )
            site = await stack.enter_async_context(serving(source, options, listen))
            if not site.is_loopback:
                warning = "the page has no login: whoever can reach this port sees what you may see"
                terminal.print_notes([warning])
            print(f"The dashboard is at {site.url} until you press Ctrl-C.", flush=True)
            await source.run()

    run_until_signalled(main())
