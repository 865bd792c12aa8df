"""Authenticated HTTP with time-outs and back-off."""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from dra.kube.credentials import Access, Credentials
from dra.kube.errors import ApiError, NeverSent, error_from

if TYPE_CHECKING:  # Imported late: it is slow to load, and commands on files never need it.
    import aiohttp

Params = Mapping[str, str | int]

_MOST_REQUESTS_AT_ONCE = 64
_LONGEST_PAUSE = 10.0
_JSON = "application/json"
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


class Transport:
    def __init__(self, credentials: Credentials, *, timeout: float, attempts: int) -> None:
        from dra.kube.sessions import new_session

        self._credentials = credentials
        self.namespace = credentials.namespace
        # Called just before each attempt at a write. It returns only if that may be sent.
        self.guard: Callable[[], None] = lambda: None
        self._timeout = timeout
        self._attempts = attempts
        # Not the connector's limit, which watches would use up.
        self._slots = asyncio.Semaphore(_MOST_REQUESTS_AT_ONCE)
        self._requests = 0
        # Set while no request is under way, watches aside.
        self.idle = asyncio.Event()
        self.idle.set()
        # Set while a further request would not have to wait for a slot.
        self.uncongested = asyncio.Event()
        self.uncongested.set()
        self._session = new_session()
        self._guarded_session = new_session(lambda: self.guard())

    async def close(self) -> None:
        await self._guarded_session.close()
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        params: Params | None = None,
        content_type: str | None = None,
    ) -> bytes:
        """Writes are repeated like reads, so each must have a precondition or be idempotent."""
        data = None if body is None else _compact_json(body).encode()
        maybe_applied = False
        attempt = 0
        while True:
            attempt += 1
            try:
                return await self._attempt(method, path, params, data, content_type)
            except ApiError as error:
                refused = error.status in range(400, 500) or isinstance(error, NeverSent)
                maybe_applied |= method != "GET" and not refused
                stale_token = error.status == 401 and attempt == 1
                if attempt >= self._attempts or not (error.transient or stale_token):
                    error.maybe_applied = maybe_applied
                    raise
                await asyncio.sleep(max(pause(attempt), min(error.retry_after, _LONGEST_PAUSE)))

    async def urgent_request(self, method: str, path: str, body: object, timeout: float) -> bytes:
        """One attempt, which neither waits for a slot nor asks the guard."""
        data = None if body is None else json.dumps(body).encode()
        async with self._open(method, path, None, timeout, data, guarded=False) as response:
            return await response.read()

    async def lines(self, path: str, params: Params, timeout: float) -> AsyncGenerator[bytes, None]:
        """The whole lines of a streamed answer, however long. One cut short is dropped."""
        async with self._open("GET", path, params, timeout) as response:
            parts: list[bytes] = []
            async for chunk in response.content.iter_any():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    line, parts = b"".join((*parts, end)), []
                    if line:
                        yield line
                parts.append(rest)

    async def chunks(
        self, path: str, params: Params, timeout: float, accept: str
    ) -> AsyncGenerator[bytes, None]:
        """An answer of another media type than JSON, as it arrives. One attempt."""
        async with self._open("GET", path, params, timeout, accept=accept) as response:
            async for chunk in response.content.iter_any():
                yield chunk

    async def _attempt(
        self,
        method: str,
        path: str,
        params: Params | None,
        data: bytes | None,
        content_type: str | None,
    ) -> bytes:
        self._requests += 1
        self.idle.clear()
        if self._requests >= _MOST_REQUESTS_AT_ONCE:
            self.uncongested.clear()
        try:
            async with self._slots:
                opened = self._open(method, path, params, self._timeout, data, content_type)
                async with opened as response:
                    return await response.read()
        finally:
            self._requests -= 1
            if self._requests < _MOST_REQUESTS_AT_ONCE:
                self.uncongested.set()
            if not self._requests:
                self.idle.set()

    def _refusal(self, access: Access, status: int, body: bytes, retry_after: str) -> ApiError:
        if status == 401:
            self._credentials.refused(access)
        error = error_from(status, body)
        error.retry_after = int(retry_after) if retry_after.isdecimal() else 0
        return error

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Params | None,
        timeout: float,
        data: bytes | None = None,
        content_type: str | None = None,
        guarded: bool = True,
        accept: str | None = None,
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        import aiohttp

        access = await self._credentials.current()
        headers = list(access.headers)
        if data:
            headers.append(("Content-Type", content_type or _JSON))
        if accept:
            headers.append(("Accept", accept))
        session = self._guarded_session if guarded and method != "GET" else self._session
        try:
            async with (
                asyncio.timeout(min(timeout, self._timeout)) as deadline,
                session.request(
                    method,
                    access.server + path,
                    params=params,
                    data=data,
                    headers=headers,
                    ssl=access.tls,
                    server_hostname=access.server_name,
                    proxy=access.proxy,
                    allow_redirects=False,
                ) as response,
            ):
                if timeout > self._timeout and not deadline.expired():  # For a stream's body.
                    deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    raise self._refusal(access, response.status, await response.read(), retry_after)
                yield response
        except aiohttp.ClientConnectorError as error:
            raise _unconnected(access, error.os_error) from error
        except aiohttp.ClientHttpProxyError as error:  # Its text has the proxy's password.
            raise _unconnected(access, f"HTTP {error.status}") from error
        except (aiohttp.ClientError, OSError) as error:
            raise _unanswered(access, method, path, error) from error


def _unconnected(access: Access, cause: object) -> NeverSent:
    way = f" through the proxy {access.proxy.origin()}" if access.proxy else ""
    return NeverSent(0, f"cannot connect to {access.server}{way}: {cause}")


def _unanswered(access: Access, method: str, path: str, error: Exception) -> ApiError:
    if isinstance(error, TimeoutError):
        return ApiError(0, f"{access.server} did not answer {method} {path} in time")
    cause = str(error) or type(error).__name__
    return ApiError(0, f"{method} {access.server}{path} failed: {cause}")


def pause(failures: int) -> float:
    """Seconds to wait after this many failures in a row, spread so that clients do not bunch."""
    return min(0.1 * 2.0 ** min(failures - 1, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1.25)
