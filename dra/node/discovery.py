"""Asks a driver for its devices, at intervals and when it says that they changed."""

import asyncio
import copy
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from dra.api.text import printable
from dra.node import slices
from dra.node.driver import Device, Driver
from dra.node.driver_calls import call_driver
from dra.runtime.extensions import describe_exception

log = logging.getLogger(__name__)


class Discovery:
    """Calls a driver's `discover`, and passes its devices on."""

    def __init__(self, driver: Driver, *listeners: Callable[[Sequence[Device]], None]) -> None:
        self._driver = driver
        self._listeners = listeners
        self._remarks: set[str] = set()

    async def run(self, interval: float, first: asyncio.Future[bool]) -> None:
        """Until cancelled. `first` learns whether the first discovery succeeded."""
        changed = asyncio.Event()
        loop = asyncio.get_running_loop()
        self._driver._rediscover = lambda: loop.call_soon_threadsafe(changed.set)
        try:
            while True:
                changed.clear()
                succeeded = await self._discover()
                if not first.done():
                    first.set_result(succeeded)
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval):
                        await changed.wait()
        finally:
            self._driver._rediscover = None

    async def _discover(self) -> bool:
        """A discovery that fails changes nothing: one bad read must not empty the node."""
        try:
            found = await call_driver(self._driver, "discover", self._driver.discover)
            # A copy, since the driver may go on to change what it returned.
            devices, flaws = slices.usable(copy.deepcopy(list(found)))
        except (Exception, SystemExit) as error:
            cause = describe_exception(error)
            self._remark([f"discovery failed, so the devices stay as they were: {cause}"], error)
            return False
        unhealthy = [
            f"{each.name} is unhealthy: {each.problem}" for each in devices if each.problem
        ]
        self._remark([*(f"not publishing {flaw}" for flaw in flaws), *unhealthy])
        for listener in self._listeners:
            listener(devices)
        return True

    def _remark(self, remarks: list[str], error: BaseException | None = None) -> None:
        """Log each one once, for as long as it stays true."""
        for remark in remarks:
            if remark not in self._remarks:
                log.warning("%s: %s", self._driver.name, printable(remark), exc_info=error)
        self._remarks = set(remarks)
