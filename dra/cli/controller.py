"""`dra controller`."""

from functools import partial
from typing import Annotated

import typer

from dra.cli.election import LeaderElect, LeaseDuration, LeaseName, candidacy
from dra.cli.options import ConfigFile, Context, Kubeconfig
from dra.cli.serving import Listen, LogFormat, LogLevel, serve

Allocators = Annotated[
    list[str],
    typer.Option(
        "--allocator",
        metavar="NAME",
        help="An allocator: module:Class, or an entry point in dra.allocators. Repeatable.",
    ),
]


def controller(
    references: Allocators,
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    listen: Listen = None,
    leader_elect: LeaderElect = True,
    lease: LeaseName = None,
    lease_duration: LeaseDuration = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Run allocators, which serve negotiated claims."""
    from dra.controller.allocator import Allocator
    from dra.controller.config import ControllerConfig, configure
    from dra.controller.server import Controller
    from dra.runtime.config import load_config
    from dra.runtime.extensions import load_extension
    from dra.telemetry.logs import configure_logging

    configure_logging(log_format, log_level)
    config = load_config(config_file, ControllerConfig)
    allocators = [
        load_extension(reference, Allocator, "dra.allocators")  # type: ignore[type-abstract]
        for reference in references
    ]
    # Before connecting, so that a mistake in the file is named even without a cluster.
    configure(allocators, config, str(config_file or "--config"))

    # A lease for each driver, so that deployments that overlap in one never both serve it.
    names = [f"dra-controller-{allocator.driver}" for allocator in allocators]
    election = candidacy(leader_elect, lease, lease_duration, names)
    build = partial(Controller, allocators=allocators, config=config)
    longest_call = max(allocator.timeout for allocator in allocators)
    serve(build, kubeconfig, context, listen, election, longest_call)
