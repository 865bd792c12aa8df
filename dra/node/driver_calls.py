"""Calling a driver, so that a hook that blocks the event loop does not do so for ever."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from dra.node.driver import Driver
from dra.runtime.time_limits import TimeLimit

T = TypeVar("T")

# By then the kubelet has given up on its request.
_BLOCKING_SECONDS = 45.0


async def call_driver(
    driver: Driver, hook: str, method: Callable[..., Awaitable[T]], *arguments: Any
) -> T:
    """Raises HookTimeout. There is no Lease to keep, so each call gets the whole limit."""
    limit = TimeLimit("driver", driver, _BLOCKING_SECONDS)
    return cast(T, await limit.wait(hook, None, method, *arguments))
