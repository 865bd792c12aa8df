"""The aiohttp sessions of a transport."""

from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.connector import Connection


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


def new_session(guard: Callable[[], None] = lambda: None) -> aiohttp.ClientSession:
    """A request is sent only if `guard` returns."""
    session = aiohttp.ClientSession(
        connector=_GuardedConnector(guard),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "dra", "Accept": "application/json"},
        read_bufsize=2**18,
        timeout=aiohttp.ClientTimeout(total=None),
    )
    # Or aiohttp repeats a PUT or DELETE whose answer is lost, and hides that it may have landed.
    session._retry_connection = False
    return session
