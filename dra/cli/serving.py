"""What the servers share: logs, tracing, the port, and stopping."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol

import typer

if TYPE_CHECKING:  # `dra --help` should not wait for these.
    from dra.cli.election import ElectionOptions
    from dra.kube import Client
    from dra.runtime.leadership import Runnable
    from dra.runtime.lifecycle import LoopFactory
    from dra.telemetry.tracing import Tracing

Listen = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="Serve /metrics, /healthz and /readyz here. :PORT means all interfaces.",
    ),
]
LogFormat = Annotated[str, typer.Option(metavar="FORMAT", help="text or json.")]
LogLevel = Annotated[str, typer.Option(metavar="LEVEL", help="debug, info, warning or error.")]


class RunnableFactory(Protocol):
    def __call__(self, client: "Client", /, *, tracing: "Tracing") -> "Runnable": ...


def serve(
    build: RunnableFactory,
    kubeconfig: Path | None,
    context: str | None,
    listen: str | None,
    candidacy: "ElectionOptions | None" = None,
    call_seconds: float = 0.0,
    loop_factory: "LoopFactory | None" = None,
) -> None:
    """Run the program until a signal ends it. `call_seconds` is as in `run_alone`.

    Raises InputError.
    """
    from dra.kube import connect
    from dra.kube.lease import LEASE_NAMESPACE
    from dra.runtime.health import listening
    from dra.runtime.leadership import run_alone, run_elected
    from dra.runtime.lifecycle import run_until_signalled
    from dra.telemetry.tracing import Tracing

    # Before connecting, so that a mistake in the variables is named even without a cluster.
    tracing = Tracing()

    async def main() -> None:
        async with listening(listen) as health, connect(kubeconfig, context) as client:
            program = build(client, tracing=tracing)
            if candidacy is None:
                await run_alone(program, health, call_seconds)
                return
            leases = [(candidacy.namespace or LEASE_NAMESPACE, name) for name in candidacy.names]
            own = None if candidacy.namespace else client.default_namespace()
            await run_elected(
                program, health, client, leases, candidacy.duration, own, call_seconds
            )

    run_until_signalled(main(), loop_factory)
