"""Passes the result of each discovery on to the kubelet's health streams."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from dra.api.text import printable
from dra.node import wire
from dra.node.driver import Device

# In seconds: the kubelet's default, and all that 1.34 knows.
_KUBELET_TIMEOUT = 30
_MISSED_DISCOVERIES = 3
_LONGEST_MESSAGE = 1024


class HealthFeed:
    """Every discovery is sent, changed or not: the kubelet takes silence for "unknown"."""

    def __init__(self, pool: str, interval: float) -> None:
        self._pool = pool
        self._timeout = max(_KUBELET_TIMEOUT, math.ceil(_MISSED_DISCOVERIES * interval))
        self._latest: Any = None
        self._replaced = asyncio.Event()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        services = wire.HEALTH_V1, wire.HEALTH_V1ALPHA1
        return [wire.handler(service, NodeWatchResources=self.watch) for service in services]

    def update(self, devices: Sequence[Device]) -> None:
        self._latest = wire.Report(
            devices=[
                {
                    "device": {"pool_name": self._pool, "device_name": name},
                    "health": "UNHEALTHY" if device.problem else "HEALTHY",
                    "last_updated_time": int(time.time()),
                    "health_check_timeout_seconds": self._timeout,
                    "message": printable(device.problem, _LONGEST_MESSAGE),
                }
                for device in devices
                for name in device.names
            ]
        )
        self._replaced.set()
        self._replaced = asyncio.Event()

    async def watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        while True:
            replaced = self._replaced
            if self._latest is not None:
                yield self._latest
            await replaced.wait()
