"""Plain writes over kept connections, at half of aiohttp's CPU: there are three for each pod.

One request at a time on a connection, and a connection is kept only after a whole answer. Reads,
watches and whatever needs a proxy or quoting stay with aiohttp.
"""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import httptools
from yarl import URL

from dra.kube.credentials import Access
from dra.kube.errors import NeverSent

# After longer, something on the way may have dropped the connection without a word.
_IDLE_SECONDS = 15.0
_PLAIN_PATH = re.compile(r"/[\w./%:~-]*", re.ASCII)
_PLAIN_HEADER = re.compile(r"[ -~]*")


class Answer(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class Express:
    def __init__(self) -> None:
        self._access: Access | None = None
        self._lane: _Lane | None = None
        self._closed = False

    def lane(self, access: Access, path: str) -> "_Lane | None":
        """None if the request has to take the general way."""
        if access is not self._access and not self._closed:
            self._access, url = access, _plain_url(access)
            if url and self._lane and self._lane.leads_to(access):
                self._lane.access = access
            else:
                self._replace(_Lane(access, url) if url else None)
        return self._lane if _PLAIN_PATH.fullmatch(path) else None

    def close(self) -> None:
        """Requests that are under way go on."""
        self._closed = True
        self._replace(None)

    def _replace(self, lane: "_Lane | None") -> None:
        if self._lane:
            self._lane.close()
        self._lane = lane


def _plain_url(access: Access) -> URL | None:
    if access.proxy or not _PLAIN_HEADER.fullmatch(access.authorization or ""):
        return None
    try:
        url = URL(access.server)
        plain = url.scheme in ("http", "https") and url.raw_host and url.raw_user is None
    except ValueError:
        return None
    return url if plain else None


class _Lane:
    """The connections to one server, with one set of certificates."""

    def __init__(self, access: Access, url: URL) -> None:
        self.access = access
        self._url = url
        self._prefix = url.raw_path.rstrip("/")
        self._head = f"Host: {url.host_port_subcomponent}\r\nUser-Agent: dra\r\n"
        self._head += "Accept: application/json\r\n"
        # The last used last.
        self._idle: deque[_Connection] = deque()
        self._closed = False

    def leads_to(self, access: Access) -> bool:
        return _destination(self.access) == _destination(access)

    async def send(
        self, method: str, path: str, data: bytes, content_type: str, guard: Callable[[], None]
    ) -> Answer:
        """Raises NeverSent, or OSError if the outcome is unknown."""
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._head}"
        if self.access.authorization:
            head += f"Authorization: {self.access.authorization}\r\n"
        head += f"Content-Type: {content_type}\r\nContent-Length: {len(data)}\r\n\r\n"
        connection = self._reuse() or await self._connect()
        try:
            guard()
            answer = await connection.exchange(head.encode() + data)
        except BaseException:  # Its answer may yet come, and must not pass for the next one's.
            connection.close()
            raise
        if self._closed:
            connection.close()
        self._idle.append(connection)
        return answer

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    def _reuse(self) -> "_Connection | None":
        stale = asyncio.get_running_loop().time() - _IDLE_SECONDS
        while self._idle and self._idle[0].last_used < stale:
            self._idle.popleft().close()
        while self._idle:
            if (connection := self._idle.pop()).open:
                return connection
        return None

    async def _connect(self) -> "_Connection":
        access, host = self.access, str(self._url.raw_host)
        secure = self._url.scheme == "https"
        loop = asyncio.get_running_loop()
        # Other loops, such as uvloop, try a host's addresses in turn and refuse this argument.
        racing = {"happy_eyeballs_delay": 0.25} if isinstance(loop, asyncio.BaseEventLoop) else {}
        try:
            _, connection = await loop.create_connection(
                _Connection,
                host,
                int(self._url.port or 0),
                ssl=access.tls if secure else None,
                server_hostname=(access.server_name or host).rstrip(".") if secure else None,
                **cast(dict[str, Any], racing),
            )
        except OSError as error:
            raise NeverSent(0, f"cannot connect to {access.server}: {error}") from error
        return connection


def _destination(access: Access) -> object:
    return access.server, access.tls, access.server_name


class _Connection(asyncio.Protocol):
    """The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.open = True
        self.last_used = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._awaited: asyncio.Future[Answer] | None = None
        self._body: list[bytes] = []
        self._retry_after = ""
        self._has_length = False
        # Of an answer that only the end of the connection ends.
        self._endless_status = 0

    def exchange(self, request: bytes) -> asyncio.Future[Answer]:
        self._awaited = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return self._awaited

    def close(self) -> None:
        self.open = False
        if not self._transport.is_closing():
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the answer is not HTTP")

    def eof_received(self) -> None:
        self.open = False
        if self._endless_status:
            self._finish(self._endless_status)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(str(error or "the server closed the connection"))
        del self._parser  # It refers back to us, and the cycle would keep the TLS buffers.

    def on_message_begin(self) -> None:
        if self._awaited is None:  # It must not pass for the answer to the next request.
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"retry-after":
            self._retry_after = value.decode("latin-1")
        elif name in (b"content-length", b"transfer-encoding"):
            self._has_length = True

    def on_headers_complete(self) -> None:
        self._endless_status = 0 if self._has_length else self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:  # Others only come before the answer.
            self._finish(status)
            if not self._parser.should_keep_alive():
                self.close()
        self._body, self._retry_after, self._has_length, self._endless_status = [], "", False, 0

    def _finish(self, status: int) -> None:
        awaited, self._awaited = self._awaited, None
        if awaited and not awaited.done():
            self.last_used = awaited.get_loop().time()
            awaited.set_result(Answer(status, b"".join(self._body), self._retry_after))

    def _fail(self, cause: str) -> None:
        awaited, self._awaited = self._awaited, None
        if awaited and not awaited.done():
            awaited.set_exception(ConnectionError(cause))
        self.close()
