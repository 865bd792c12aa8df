"""One attempt at a request, with aiohttp. There are three for each pod, so it adds little work."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from dra.kube.credentials import ApiAccess, Credentials
from dra.kube.errors import ApiError, NeverSent, error_from

_JSON = "application/json"


class _GuardedConnector(aiohttp.TCPConnector):
    """Asks the guard once there is a connection, since making one can outlast a Lease."""

    def __init__(self, guard: Callable[[], None]) -> None:
        super().__init__(limit=0)
        self._guard = guard

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        try:
            self._guard()
        except BaseException:
            connection.close()
            raise
        return connection


class HttpSession:
    """Sends a request only if `guard` returns. `timeout` bounds the wait for any answer.

    Its methods raise ApiError.
    """

    def __init__(self, credentials: Credentials, timeout: float, guard: Callable[[], None]) -> None:
        self._credentials = credentials
        self._timeout = timeout
        self._session = aiohttp.ClientSession(
            connector=_GuardedConnector(guard),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "dra", "Accept": _JSON},
            read_bufsize=2**18,
            timeout=aiohttp.ClientTimeout(total=None),
        )
        # Or aiohttp repeats an unanswered PUT or DELETE, and hides that it may have landed.
        self._session._retry_connection = False

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str | int] | None,
        data: bytes | None,
        content_type: str | None,
        timeout: float = math.inf,
    ) -> bytes:
        access = await self._credentials.current()
        payload = aiohttp.BytesPayload(data, content_type=content_type or _JSON) if data else None
        try:
            async with asyncio.timeout(min(timeout, self._timeout)):
                response = await self._send(access, method, path, params, payload)
                body = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise _unanswered(access, method, path, error) from error
        if response.status >= 300:
            raise self._refusal(access, response, body)
        return body

    @asynccontextmanager
    async def stream(
        self, path: str, params: Mapping[str, str | int], timeout: float, accept: str = _JSON
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A GET whose body may take `timeout` seconds."""
        access = await self._credentials.current()
        accepting = replace(access, headers=(*access.headers, ("Accept", accept)))
        try:
            async with (
                asyncio.timeout(min(timeout, self._timeout)) as deadline,
                await self._send(accepting, "GET", path, params, None) as response,
            ):
                if response.status >= 300:
                    raise self._refusal(access, response, await response.read())
                if timeout > self._timeout and not deadline.expired():
                    deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise _unanswered(access, "GET", path, error) from error

    def _send(
        self,
        access: ApiAccess,
        method: str,
        path: str,
        params: Mapping[str, str | int] | None,
        payload: aiohttp.Payload | None,
    ) -> Awaitable[aiohttp.ClientResponse]:
        return self._session.request(
            method,
            access.server + path,
            params=params,
            data=payload,
            headers=access.headers,
            ssl=access.tls,
            server_hostname=access.server_name,
            proxy=access.proxy,
            allow_redirects=False,
        )

    def _refusal(
        self, access: ApiAccess, response: aiohttp.ClientResponse, body: bytes
    ) -> ApiError:
        if response.status == 401:
            self._credentials.refused(access)
        error = error_from(response.status, body)
        retry_after = response.headers.get("Retry-After", "")
        error.retry_after = int(retry_after) if retry_after.isdecimal() else 0
        return error


def _unanswered(access: ApiAccess, method: str, path: str, error: Exception) -> ApiError:
    way = f" through the proxy {access.proxy.origin()}" if access.proxy else ""
    if isinstance(error, aiohttp.ClientConnectorError):
        return NeverSent(0, f"cannot connect to {access.server}{way}: {error.os_error}")
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its text has the proxy's password.
        return NeverSent(0, f"cannot connect to {access.server}{way}: HTTP {error.status}")
    if isinstance(error, TimeoutError):
        return ApiError(0, f"{access.server} did not answer {method} {path} in time")
    cause = str(error) or type(error).__name__
    return ApiError(0, f"{method} {access.server}{path} failed: {cause}")
