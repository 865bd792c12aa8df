"""The controller: any number of allocators, each with a work queue of its own."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from dra.controller.allocator import Allocator
from dra.controller.cache import ClusterCache
from dra.controller.config import ControllerConfig, configure
from dra.controller.runner import AllocatorRunner
from dra.controller.telemetry import ControllerTelemetry
from dra.kube import Client
from dra.kube.events import Recorder
from dra.runtime.config import parse_config
from dra.runtime.lifecycle import background, forever
from dra.telemetry.tracing import Tracing


class Controller:
    """Raises InputError for an unusable allocator, config or cluster."""

    def __init__(
        self,
        client: Client,
        allocators: Sequence[Allocator],
        *,
        config: ControllerConfig | Mapping[str, Any] | None = None,
        tracing: Tracing | None = None,
    ) -> None:
        # Set once every allocator serves, or has failed to start and is being tried again.
        self.ready = asyncio.Event()
        self._client = client
        self._runners: list[AllocatorRunner] = []
        self._allocators = list(allocators)
        self._config = parse_config(config or {}, ControllerConfig, "The config")
        configure(self._allocators, self._config)
        client.served.require_negotiation()
        self._telemetry = ControllerTelemetry(
            [each.driver for each in allocators], tracing or Tracing()
        )
        self.metrics = self._telemetry.metrics
        self._recorder = Recorder(client, "dra-controller")
        self.metrics.dropped_events(lambda: self._recorder.dropped)

    async def run(self) -> None:
        """Until cancelled. Each run starts from what the API server has, and nothing else."""
        cache = ClusterCache(self._client, self._recorder)
        recheck = self._config.recheck_seconds
        runners = [
            AllocatorRunner(cache, each, recheck, self._telemetry) for each in self._allocators
        ]
        self._runners = runners
        try:
            async with background() as tasks:
                tasks.start(cache.recorder.run())
                for informer in cache.informers:
                    tasks.start(informer.run())
                for informer in cache.informers:
                    await informer.synced.wait()
                for runner in runners:
                    tasks.start(runner.run())
                for runner in runners:
                    await runner.tried.wait()
                self.ready.set()
                await forever()
        finally:
            self.ready.clear()
            await self._telemetry.tracer.flush()

    async def drain(self) -> None:
        """Allocate no more, and wait until the calls under way have ended and are recorded."""
        await asyncio.gather(*(runner.drain() for runner in self._runners))
