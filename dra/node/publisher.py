"""Keeps a node's ResourceSlices equal to what its driver has discovered.

Any change moves every slice to a new generation, so that an allocator can tell a half-written
pool from a whole one. While the slices are right, nothing is sent to the API server.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dra.api import kinds
from dra.api.slices import ResourceSlice, SliceSpec
from dra.kube import ApiError, Informer, NotFound
from dra.node import slices
from dra.node.driver import Device
from dra.node.pool import StoredPool
from dra.runtime.lifecycle import background
from dra.runtime.workqueue import Retry, WorkQueue

log = logging.getLogger(__name__)

Stored = Mapping[str, ResourceSlice]


@dataclass(frozen=True)
class _SliceChanges:
    contents: list[slices.SliceContent]
    generation: int
    writes: dict[str, SliceSpec]
    deletions: list[ResourceSlice]


class Publisher:
    """Writes a driver's devices to the API server as ResourceSlices."""

    def __init__(self, pool: StoredPool) -> None:
        self.tried = asyncio.Event()  # set once the first devices are published, or that failed
        self._pool = pool
        self._informer = Informer(pool.client, kinds.SLICE, params=pool.selector)
        self._queue = WorkQueue[str](self._reconcile, longest_backoff=10)
        self._informer.subscribe(lambda old, new: self._queue.add(pool.driver))
        # Until the first discovery succeeds, the slices of an earlier process stay as they are.
        self._devices: Sequence[Device] | None = None
        self._abilities = slices.SliceFeatures()
        self._refused: list[Device] = []
        self._settled = _SliceChanges([], 0, {}, [])
        # What we last sent for each slice, and what the server made of it. Without this, we
        # would fight for ever with a webhook, or with a newer server that sets a default.
        self._answers: dict[str, tuple[SliceSpec, SliceSpec]] = {}

    def publish(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._queue.add(self._pool.driver)

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start(self._informer.run())
            await self._informer.synced.wait()
            await self._queue.run()

    async def _reconcile(self, driver: str) -> None:
        if self._devices is None:
            return
        try:
            await self._settle(self._devices)
        except ApiError as error:
            log.warning("%s: cannot publish its devices; trying again: %s", driver, error)
            raise Retry from error
        finally:
            self.tried.set()

    async def _settle(self, devices: Sequence[Device]) -> None:
        if self._is_settled(devices, self._informer.objects):
            return
        stored = await self._pool.read()  # The watch may be behind our own writes.
        if self._is_settled(devices, stored):
            return
        abilities = await self._pool.abilities()
        self._refused = await self._pool.refused(devices, abilities)
        self._abilities = abilities
        if not self._is_settled(devices, stored):
            await self._apply(self._plan(devices, stored), stored)

    def _is_settled(self, devices: Sequence[Device], stored: Stored) -> bool:
        plan = self._plan(devices, stored)
        if plan.writes or plan.deletions:
            return False
        self._settled = plan
        return True

    def _plan(self, devices: Sequence[Device], stored: Stored) -> _SliceChanges:
        offered = [device for device in devices if device not in self._refused]
        contents = slices.contents(self._pool.driver, offered, self._abilities)
        generations = [each.spec.pool.generation for each in stored.values()]
        generation = max([self._settled.generation, *generations])
        wanted = self._specs(contents, generation)
        surplus = [each for name, each in stored.items() if not (name in wanted or each.deleting)]
        wrong = {n: spec for n, spec in wanted.items() if not self._holds(stored.get(n), spec)}
        # Slices that were only deleted come back as they were, and the others are left alone.
        as_before = contents == self._settled.contents and not wrong.keys() & stored.keys()
        if surplus or (wrong and not as_before):
            return _SliceChanges(
                contents, generation + 1, self._specs(contents, generation + 1), surplus
            )
        return _SliceChanges(contents, generation, wrong, [])

    def _specs(self, contents: list[slices.SliceContent], generation: int) -> dict[str, SliceSpec]:
        driver, node = self._pool.driver, self._pool.node
        return {
            slices.slice_name(driver, node, index): slices.spec(
                driver, node, content, generation, len(contents)
            )
            for index, content in enumerate(contents)
        }

    def _holds(self, stored: ResourceSlice | None, wanted: SliceSpec) -> bool:
        return stored is not None and (
            slices.same(stored.spec, wanted)
            or self._answers.get(stored.name) == (wanted, stored.spec)
        )

    async def _apply(self, plan: _SliceChanges, stored: Stored) -> None:
        node = await self._pool.client.get(kinds.NODE, "", self._pool.node)
        if node is None:
            raise NotFound(404, f"node {self._pool.node} does not exist")
        self._answers = {name: each for name, each in self._answers.items() if name in stored}
        for name, spec in plan.writes.items():
            written = await self._pool.write(name, spec, stored.get(name), node)
            self._answers[name] = (spec, written.spec)
        for each in plan.deletions:
            await self._pool.client.delete(each)
        self._settled = plan
        log.info(
            "%s: published %d devices in %d slices, generation %d%s",
            self._pool.driver,
            sum(len(content.devices) for content in plan.contents),
            len(plan.contents),
            plan.generation,
            " (this cluster supports no partitions)" if self._omits_partitions() else "",
        )

    def _omits_partitions(self) -> bool:
        unsupported = self._abilities.counters is slices.CounterLayout.UNSUPPORTED
        return unsupported and any(device.partitions for device in self._devices or ())
