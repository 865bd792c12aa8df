"""`python -m dra_example.fabric_manager`: a simulated fabric manager, on loopback.

Like a real one it is slow, fails at times, and goes on with a request whose caller has given up.
"""

import asyncio
import hmac
import random
import sys
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, PositiveInt, ValidationError
from typer import Option

from dra_example.fabric_client import Attachment


class _AttachmentOrder(BaseModel):
    owner: str
    rack: str
    count: PositiveInt


@dataclass
class FabricManager:
    """By default its calls are instant and never fail."""

    token: str = field(repr=False)
    # In each rack that `racks` does not name.
    accelerators: int = 4
    racks: Mapping[str, int] = field(default_factory=dict)
    # The least and the most that an attachment takes. A detachment takes a tenth.
    seconds: tuple[float, float] = (0, 0)
    # The share of attachments that fail. They keep their devices until they are detached.
    failing: float = 0
    rng: random.Random = field(default_factory=random.Random)
    attachments: dict[str, Attachment] = field(default_factory=dict)
    # Each as its rack and its name.
    failed: set[tuple[str, str]] = field(default_factory=set)

    async def start(self, port: int = 0) -> str:
        """Returns the URL."""
        app = web.Application(middlewares=[self._authenticate])
        app.router.add_get("/racks/{rack}", self.get_rack)
        app.router.add_post("/racks/{rack}/{accelerator}/fail", self.fail)
        app.router.add_get("/attachments", self.get_attachments)
        app.router.add_post("/attachments", self.attach)
        app.router.add_delete("/attachments/{id}", self.detach)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def close(self) -> None:
        await self._runner.cleanup()

    def names(self, rack: str) -> list[str]:
        return [f"accel-{slot}" for slot in range(self.racks.get(rack, self.accelerators))]

    def free(self, rack: str) -> list[str]:
        taken = {(a.rack, name) for a in self.attachments.values() for name in a.accelerators}
        taken |= self.failed
        return [name for name in self.names(rack) if (rack, name) not in taken]

    def add(self, attachment: Attachment) -> None:
        self.attachments[attachment.id] = attachment

    def remove(self, attachment: Attachment) -> None:
        del self.attachments[attachment.id]

    async def get_rack(self, request: web.Request) -> web.Response:
        return web.json_response({"free": len(self.free(request.match_info["rack"]))})

    async def fail(self, request: web.Request) -> web.Response:
        rack, name = request.match_info["rack"], request.match_info["accelerator"]
        if name not in self.names(rack):
            raise web.HTTPNotFound(text=f"rack {rack} has no {name}")
        self.failed.add((rack, name))
        return web.json_response({})

    async def get_attachments(self, request: web.Request) -> web.Response:
        owner = request.query.get("owner")
        found = [
            a.model_dump() | {"failed": [n for n in a.accelerators if (a.rack, n) in self.failed]}
            for a in self.attachments.values()
            if owner in (None, a.owner)
        ]
        return web.json_response(found)

    async def attach(self, request: web.Request) -> web.Response:
        try:
            order = _AttachmentOrder.model_validate_json(await request.read())
        except ValidationError:
            raise web.HTTPBadRequest(text="send JSON with owner, rack and count") from None
        if len(free := self.free(order.rack)) < order.count:
            text = f"rack {order.rack} has {len(free)} of {order.count} accelerators free"
            raise web.HTTPConflict(text=text)
        made = Attachment(
            id=str(uuid.uuid4()),
            owner=order.owner,
            rack=order.rack,
            accelerators=free[: order.count],
        )
        self.add(made)
        seconds, fails = self.rng.uniform(*self.seconds), self.rng.random() < self.failing
        await asyncio.sleep(seconds)
        if fails or made.id not in self.attachments:
            raise web.HTTPServiceUnavailable(text="the link did not come up")
        return web.json_response(made.model_dump())

    async def detach(self, request: web.Request) -> web.Response:
        await asyncio.sleep(self.rng.uniform(*self.seconds) / 10)
        if attachment := self.attachments.get(request.match_info["id"]):
            self.remove(attachment)
        return web.json_response({})

    @web.middleware
    async def _authenticate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
            raise web.HTTPUnauthorized(text="the token is wrong")
        return await handler(request)


def main(
    token_file: Annotated[Path, Option(help="Holds the token that callers must send.")],
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1.")] = 8470,
    accelerators: Annotated[int, Option(min=0, max=1024, help="In each rack.")] = 8,
    fastest: Annotated[float, Option(min=0, help="Seconds for the fastest attachment.")] = 2,
    slowest: Annotated[float, Option(min=0, help="Seconds for the slowest attachment.")] = 30,
    failing: Annotated[float, Option(min=0, max=1, help="The share of them that fail.")] = 0.1,
) -> None:
    """Simulate a fabric manager. It forgets its attachments when it ends."""

    async def serve() -> None:
        token = token_file.read_text().strip()
        manager = FabricManager(token, accelerators, seconds=(fastest, slowest), failing=failing)
        print(f"The fabric manager listens on {await manager.start(port)}", flush=True)
        try:
            await asyncio.Event().wait()
        finally:
            await manager.close()

    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(serve())
    except (OSError, UnicodeError) as error:
        print(f"Error: {error}. Check --token-file and --port.", file=sys.stderr)
        raise typer.Exit(2) from error


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(main)
    app(prog_name="python -m dra_example.fabric_manager")
