"""The dashboard's HTTP server. It answers only GET, and only under names that are its own."""

import asyncio
import ipaddress
import json
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from importlib.resources import files
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from cachetools import LRUCache
from yarl import URL

from dra.api.errors import InputError
from dra.cli.dashboard.documents import Documents
from dra.cli.dashboard.kept_snapshot import KeptSnapshot
from dra.cli.dashboard.sources import Source
from dra.cli.garbage import not_collecting
from dra.cli.inquiry import SchedulerOptions
from dra.runtime.health import parse_address, serving_application

log = logging.getLogger(__name__)

_DEFAULT_ADDRESS, _ANY_PORT = "127.0.0.1:8642", "127.0.0.1:0"
_MOST_KEPT = 64
_MOST_REST = 5.0
_LOADING_SECONDS = 0.05
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_QUICK: dict[str, Callable[[Documents, str], Any]] = {
    "devices": lambda documents, _: documents.devices(),
    "teams": lambda documents, _: documents.teams(),
    "label": Documents.label,
    "node": Documents.node,
    "pool": Documents.pool,
    "claim": Documents.claim,
}


class Site(NamedTuple):
    url: str
    is_loopback: bool


@asynccontextmanager
async def serving(
    source: Source, options: SchedulerOptions, listen: str | None, jaeger: str | None = None
) -> AsyncIterator[Site]:
    """The caller runs the source. Raises InputError."""
    host, _ = parse_address(listen or _DEFAULT_ADDRESS, any_port=True)
    api = _Api(source, options, jaeger)
    async with AsyncExitStack() as stack:
        stack.callback(api.close)

        async def start(address: str) -> int:
            site = serving_application(_application(api, host), address, any_port=True)
            return await stack.enter_async_context(site)

        try:
            port = await start(listen or _DEFAULT_ADDRESS)
        except InputError:
            if listen:
                raise
            port = await start(_ANY_PORT)
        stack.callback(asyncio.create_task(api.prepare()).cancel)
        shown = "127.0.0.1" if host in (None, "0.0.0.0") else host
        yield Site(f"{URL.build(scheme='http', host=shown or '', port=port)}/", _is_loopback(host))


def is_own_host(header: str, listening_on: str | None) -> bool:
    """Another site can point a name of its own at this address, and so read the answers. It cannot
    do that with an IP address. The port is not compared, since a tunnel changes it.
    """
    try:
        host = URL(f"//{header}").host if "@" not in header else None
    except ValueError:
        return False
    if not host:
        return False
    if _is_loopback(host) or host == (listening_on or "").lower():
        return True
    return not _is_loopback(listening_on) and bool(
        _ip(host) or host == socket.gethostname().lower()
    )


def _ip(host: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host or "")
    except ValueError:
        return None


def _is_loopback(host: str | None) -> bool:
    address = _ip(host)
    return address.is_loopback if address else host == "localhost"


def _application(api: "_Api", host: str | None) -> web.Application:
    static = {
        each.name: each.read_bytes()
        for each in files("dra.cli.dashboard").joinpath("static").iterdir()
    }

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not is_own_host(request.headers.get("Host", ""), host):
            raise web.HTTPForbidden(text="Unknown Host. Open the address that dra has printed.\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def page(request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        content_type = _TYPES.get(name.rpartition(".")[2])
        if name not in static or not content_type:
            raise web.HTTPNotFound
        return web.Response(body=static[name], content_type=content_type, charset="utf-8")

    application = web.Application(middlewares=[guard])
    application.add_routes(
        [
            web.get("/api/status", api.status),
            web.get("/api/{document}", api.document),
            web.get("/{name:[^/]*}", page),
        ]
    )
    return application


class _Api:
    """Works out a document when a page first asks for it, and keeps it until a change."""

    def __init__(self, source: Source, options: SchedulerOptions, jaeger: str | None) -> None:
        self._source = source
        self._options = options
        self._jaeger = jaeger
        # So that a page does not take a restarted server's versions for its predecessor's.
        self._run = secrets.token_hex(4)
        self._version = 0
        self._kept = KeptSnapshot()
        self._documents: Documents | None = None
        self._answers: LRUCache[tuple[str, str], asyncio.Future[tuple[int, str]]]
        self._answers = LRUCache(_MOST_KEPT)
        self._rest_until = 0.0
        # One thread each, as a snapshot is not for two. The map never waits for a plan.
        self._quick, self._planning = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def close(self) -> None:
        for executor in (self._quick, self._planning):
            executor.shutdown(wait=False, cancel_futures=True)

    async def prepare(self) -> None:
        """Draws the first map while the user opens the page."""
        while not (documents := self._current()):
            await asyncio.sleep(_LOADING_SECONDS)
        await self._kept_answer(documents, "devices", "")

    async def status(self, request: web.Request) -> web.Response:
        documents = self._current()
        reading = documents.reading if documents else None
        unplanned = [f"not planned: {line}" for line in reading.unplanned] if reading else []
        return web.json_response(
            {
                "version": documents and f"{self._run}-{self._version}",
                "source": self._source.title,
                "problem": self._source.problem,
                "live": bool(reading and reading.live),
                "notes": [*(reading.notes if reading else ()), *unplanned],
                "hidden": {k.plural: scope for k, scope in reading.hidden.items()}
                if reading
                else {},
            }
        )

    async def document(self, request: web.Request) -> web.Response:
        kind, name = request.match_info["document"], request.query.get("name", "")
        if kind not in (*_QUICK, "waiting", "pod"):
            raise web.HTTPNotFound
        if not (documents := self._documents or self._current()):
            raise web.HTTPServiceUnavailable(text="The cluster has not been read yet.\n")
        status, text = await self._kept_answer(documents, kind, name)
        return web.json_response(text=text, status=status)

    async def _kept_answer(self, documents: Documents, kind: str, name: str) -> tuple[int, str]:
        if (kind, name) not in self._answers:
            self._answers[kind, name] = asyncio.ensure_future(self._answer(documents, kind, name))
        return await asyncio.shield(self._answers[kind, name])

    def _current(self) -> Documents | None:
        version = self._source.version
        if version != self._version and time.monotonic() >= self._rest_until:
            self._documents = Documents(
                self._source.read(), self._options, self._jaeger, self._kept
            )
            self._version, self._answers = version, LRUCache(_MOST_KEPT)
        return self._documents

    async def _answer(self, documents: Documents, kind: str, name: str) -> tuple[int, str]:
        work: Callable[[], Any]
        if kind == "pod":
            pod = documents.pods.get(name)
            reading = await self._source.completed(documents.reading, pod) if pod else None
            work = lambda: pod and reading and documents.pod(pod, reading)  # noqa: E731
        elif kind == "waiting":
            work = documents.waiting
        else:
            work = lambda: _QUICK[kind](documents, name)  # noqa: E731
        quick = kind in _QUICK
        executor = self._quick if quick else self._planning
        return await asyncio.get_running_loop().run_in_executor(
            executor, self._encoded, work, quick
        )

    def _encoded(self, work: Callable[[], Any], quick: bool) -> tuple[int, str]:
        began = time.monotonic()
        try:
            with not_collecting() if quick else nullcontext():
                return 200, json.dumps(work(), separators=(",", ":"))
        except Exception as error:
            log.exception("Failed to work out an answer")
            return 500, json.dumps({"error": str(error) or repr(error)})
        finally:
            # A large cluster changes all the time. This leaves time for following it.
            ended = time.monotonic()
            self._rest_until = max(self._rest_until, ended + min(ended - began, _MOST_REST))
