"""`dra fleet`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dra.api.errors import InputError
from dra.cli.election import LeaderElect, LeaseDuration, LeaseName, candidacy
from dra.cli.options import ConfigFile, Context, Kubeconfig, Policies
from dra.cli.place import Timeout
from dra.cli.serving import Listen, LogFormat, LogLevel, serve

if TYPE_CHECKING:
    from dra.kube import Client

MemberFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A kubeconfig with a context named after each ClusterProfile. By default, the hub's.",
    ),
]
Inventory = Annotated[
    str | None,
    typer.Option(
        metavar="NAMESPACE",
        help="Where the ClusterProfiles are. By default, the namespace of the pod or the context.",
    ),
]
Interval = Annotated[
    int, typer.Option(metavar="SECONDS", min=1, max=3600, help="Between two readings of a member.")
]


def fleet(
    members: MemberFile = None,
    inventory: Inventory = None,
    interval: Interval = 30,
    timeout: Timeout = 30,
    config_file: ConfigFile = None,
    policies: Policies = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    listen: Listen = None,
    leader_elect: LeaderElect = True,
    lease: LeaseName = None,
    lease_duration: LeaseDuration = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Keep each Placement on a hub bound to clusters where its workload fits."""
    import logging

    from dra.controller.names import is_subdomain
    from dra.fleet.fit import Assessor
    from dra.fleet.server import Fleet
    from dra.kube.credentials import context_namespaces
    from dra.runtime.config import load_config
    from dra.scheduler.config import SchedulerConfig
    from dra.telemetry.logs import configure_logging

    configure_logging(log_format, log_level)
    config = load_config(config_file, SchedulerConfig)
    assessor = Assessor(config, policies or (), str(config_file or "--config"))
    for note in assessor.notes:
        logging.getLogger(__name__).warning("Planning is not exact: %s", note)
    election = candidacy(leader_elect, lease, lease_duration, ["dra-fleet"])
    if inventory and ("." in inventory or not is_subdomain(inventory, 63)):
        raise InputError(
            f"--inventory {inventory!r} names no namespace. Use lower-case letters, digits and "
            "dashes."
        )
    if members and not members.expanduser().is_file():
        raise InputError(f"{members} is not a file. Check --members.")
    if not context_namespaces(members or kubeconfig):
        raise InputError("No member can be reached. Give --members a kubeconfig with contexts.")

    def build(client: "Client", /, *, tracing: object) -> Fleet:
        return Fleet(
            client,
            assessor,
            members=members or kubeconfig,
            inventory=inventory or client.default_namespace(),
            interval=interval,
            timeout=timeout,
        )

    serve(build, kubeconfig, context, listen, election)
