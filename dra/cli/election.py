"""The options of leader election."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from dra.api.errors import InputError

_DEFAULT_SECONDS = 15

LeaderElect = Annotated[
    bool,
    typer.Option(
        "--leader-elect/--no-leader-elect",
        help="Act only while holding a Lease, so that two copies never act at once.",
    ),
]
LeaseName = Annotated[
    str | None,
    typer.Option(
        "--lease",
        metavar="[NAMESPACE/]NAME",
        help="By default dra-scheduler, dra-fleet, or dra-controller-DRIVER for each driver, "
        "in kube-system and in the namespace of the pod or the context.",
    ),
]
LeaseDuration = Annotated[
    int | None,
    typer.Option(
        metavar="SECONDS",
        min=2,
        max=3600,
        help=f"How long a standby waits for a silent leader. By default {_DEFAULT_SECONDS}.",
    ),
]


@dataclass(frozen=True)
class ElectionOptions:
    """The Leases that a program must hold before it acts."""

    # Empty unless --lease names one.
    namespace: str
    names: Sequence[str]
    duration: int


def candidacy(
    elect: bool, lease: str | None, duration: int | None, default_names: Sequence[str]
) -> ElectionOptions | None:
    """Raises InputError."""
    from dra.controller.names import is_subdomain

    if not elect:
        if lease is not None or duration is not None:
            raise InputError(
                "--lease and --lease-duration do nothing with --no-leader-elect. Leave out either."
            )
        return None
    if lease is None:
        return ElectionOptions("", default_names, duration or _DEFAULT_SECONDS)
    namespace, slash, name = lease.rpartition("/")
    if not is_subdomain(name) or (slash and (not is_subdomain(namespace, 63) or "." in namespace)):
        raise InputError(
            f"--lease {lease!r} names no Lease. Give NAME or NAMESPACE/NAME in lower-case letters, "
            "digits and dashes, such as dra/dra-scheduler."
        )
    return ElectionOptions(namespace, [name], duration or _DEFAULT_SECONDS)
