"""`dra scheduler`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dra.cli.election import LeaderElect, LeaseDuration, LeaseName, candidacy
from dra.cli.options import ConfigFile, Context, Kubeconfig, Policies
from dra.cli.serving import Listen, LogFormat, LogLevel, serve

Own = Annotated[
    list[str] | None,
    typer.Option(
        metavar="DRIVER",
        help="Allocate this driver's devices for every scheduler's pods, and no published device "
        "of a driver that is not listed. Repeatable. By default, the drivers that have a fence.",
    ),
]
SoleScheduler = Annotated[
    bool,
    typer.Option(
        "--sole-scheduler",
        help="State that nothing else allocates devices in this cluster. Without this, a driver's "
        "published devices are allocated only while its fence is in force.",
    ),
]
Wasm = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Add a WebAssembly plugin to every profile. Repeatable."),
]


def scheduler(
    config_file: ConfigFile = None,
    policies: Policies = None,
    own: Own = None,
    sole_scheduler: SoleScheduler = False,
    wasm: Wasm = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    listen: Listen = None,
    leader_elect: LeaderElect = True,
    lease: LeaseName = None,
    lease_duration: LeaseDuration = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Schedule the pods whose schedulerName is dra-scheduler."""
    import uvloop

    from dra.runtime.config import load_config
    from dra.scheduler.config import SchedulerConfig
    from dra.scheduler.live.scheduler import Scheduler
    from dra.scheduler.profiles import build_profiles
    from dra.scheduler.snapshot.snapshot import Snapshot
    from dra.telemetry.logs import configure_logging

    configure_logging(log_format, log_level)
    config = load_config(config_file, SchedulerConfig).with_wasm(wasm or ())
    config = config.owning(own or (), sole_scheduler=sole_scheduler)
    source = str(config_file or "--config")
    # Before connecting, so that a mistake in the file is named even without a cluster.
    build_profiles(config, Snapshot(), policies=policies or (), source=source)

    build = partial(Scheduler, config=config, policies=policies or (), source=source)
    election = candidacy(leader_elect, lease, lease_duration, ["dra-scheduler"])
    # Three requests for each pod are most of its work, and they cost less on this loop.
    serve(build, kubeconfig, context, listen, election, loop_factory=uvloop.new_event_loop)
