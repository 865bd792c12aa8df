"""`--listen`: /metrics, /healthz and /readyz.

They are served by the program's own event loop, so an answer shows that the loop still turns.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web

from dra.api.errors import InputError
from dra.telemetry.metrics import CONTENT_TYPE, Metrics, render_extensions

_ADDRESS = re.compile(
    r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9.-]*)):(?P<port>[0-9]{1,5})"
)


class Observable(Protocol):
    """What /readyz and /metrics read from a program."""

    @property
    def ready(self) -> asyncio.Event: ...

    @property
    def metrics(self) -> Metrics: ...


class Health:
    """What the endpoints report. Whoever runs the program keeps it up to date."""

    def __init__(self) -> None:
        self.program: Observable | None = None
        # A replica that waits for its turn to lead is ready, or a rolling update would never end.
        self.standing_by = False
        # Those of the process, which outlast any one program.
        self.metrics = Metrics.of_process()

    @property
    def ready(self) -> bool:
        return self.standing_by or (self.program is not None and self.program.ready.is_set())

    def render_metrics(self) -> bytes:
        of_program = self.program.metrics.render() if self.program else b""
        return self.metrics.render() + of_program + render_extensions()


def parse_address(address: str, *, any_port: bool = False) -> tuple[str | None, int]:
    """The host, or None for all interfaces, and the port. Raises InputError."""
    found = _ADDRESS.fullmatch(address)
    if not found or int(found["port"]) not in range(0 if any_port else 1, 2**16):
        raise InputError(
            f"Cannot listen on {address!r}. Give HOST:PORT, such as 127.0.0.1:8080, "
            "or :PORT for all interfaces."
        )
    return found["v6"] or found["host"] or None, int(found["port"])


@asynccontextmanager
async def listening(address: str | None) -> AsyncIterator[Health]:
    """Serve for the length of the block. Without an address, no port is opened."""
    health = Health()
    if address is None:
        yield health
        return
    async with serving_application(_application(health), address):
        yield health


@asynccontextmanager
async def serving_application(
    application: web.Application, address: str, *, any_port: bool = False
) -> AsyncIterator[int]:
    """Yields the port. With `any_port`, 0 stands for a free one. Raises InputError."""
    host, port = parse_address(address, any_port=any_port)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "the host is unknown"
            raise InputError(f"Cannot listen on {address}: {cause}. Choose another.") from error
        yield int(min(runner.addresses, key=len)[1])  # IPv4's, if there are both.
    finally:
        await runner.cleanup()


def _application(health: Health) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=health.render_metrics(), headers={"Content-Type": CONTENT_TYPE})

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        if not health.ready:
            return web.Response(status=503, text="starting\n")
        return web.Response(text="standing by\n" if health.standing_by else "ok\n")

    application = web.Application()
    application.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)]
    )
    return application
