"""Authenticated HTTP with time-outs and back-off."""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, Callable, Mapping

from dra.kube.credentials import Credentials
from dra.kube.errors import ApiError, NeverSent

Params = Mapping[str, str | int]

_MOST_REQUESTS_AT_ONCE = 64
_LONGEST_PAUSE = 10.0
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


class Transport:
    """Sends requests by path, limits how many are under way, and repeats those that fail."""

    def __init__(self, credentials: Credentials, *, timeout: float, attempts: int) -> None:
        # Imported late: aiohttp is slow to load, and commands on files never need it.
        from dra.kube.session import HttpSession

        self.namespace = credentials.namespace
        # Called just before each attempt at a write. It returns only if that may be sent.
        self.guard: Callable[[], None] = lambda: None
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
        self._session = HttpSession(credentials, timeout, lambda: None)
        self._guarded_session = HttpSession(credentials, timeout, lambda: self.guard())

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
        return await self._session.request(method, path, None, data, None, timeout)

    async def lines(self, path: str, params: Params, timeout: float) -> AsyncGenerator[bytes, None]:
        """The whole lines of a streamed answer, however long. One cut short is dropped."""
        async with self._session.stream(path, params, timeout) as response:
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
        async with self._session.stream(path, params, timeout, accept) as response:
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
                session = self._session if method == "GET" else self._guarded_session
                return await session.request(method, path, params, data, content_type)
        finally:
            self._requests -= 1
            if self._requests < _MOST_REQUESTS_AT_ONCE:
                self.uncongested.set()
            if not self._requests:
                self.idle.set()


def pause(failures: int) -> float:
    """Seconds to wait after this many failures in a row, spread so that clients do not bunch."""
    return min(0.1 * 2.0 ** min(failures - 1, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1.25)
