"""The sample allocator and its fabric manager, which here keeps a ledger of every change.

The manager outlives the controllers, and takes any leader's requests.
"""

import asyncio
import os
from collections import Counter
from itertools import count
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from dra_example.fabric_allocator import FabricAllocator, FabricSettings
from dra_example.fabric_manager import FabricManager
from tests.faults.history import current_revision

DRIVER = "ports.example.com"
DEVICES_PER_NODE = 2

_TIMEOUT = 1.5
_LATE_EVERY = 7


class Entry(NamedTuple):
    """From now on the claim holds these devices, and no others."""

    uid: str
    devices: list[str]
    # The cluster's, just before.
    revision: int


class Ledger(FabricManager):
    """Each node is a rack. While `failing`, some requests also land after their time-out."""

    def __init__(self, etcd, rng):
        super().__init__("token", seconds=(0, 0.4), failing=0.1, rng=rng)
        self.entries = []
        self.counts = Counter()
        # Requests to attach or detach that have arrived and are not answered.
        self.under_way = 0
        self._arrivals = {"POST": count(1), "DELETE": count(1)}
        self._etcd = etcd
        self._revision = 0
        # The IDs of the attachments that were made after their caller had given up.
        self._late = set()
        self._caller_is_gone = False

    def names(self, rack):
        return [f"{rack}-port-{number}" for number in range(DEVICES_PER_NODE)]

    def held(self):
        """The devices of each claim that has any."""
        held = {}
        for each in self.attachments.values():
            held.setdefault(each.owner, []).extend(each.accelerators)
        return held

    def landed_late(self):
        """The devices that only `reconcile` can free."""
        late = (each for each in self.attachments.values() if each.id in self._late)
        return {name for each in late for name in each.accelerators}

    def add(self, attachment):
        super().add(attachment)
        self._enter(attachment.owner)
        if self._caller_is_gone:
            self._late.add(attachment.id)
            self.counts["attachments that landed late"] += 1

    def remove(self, attachment):
        super().remove(attachment)
        self._enter(attachment.owner)

    async def attach(self, request):
        try:
            return await self._serve(request, super().attach)
        except web.HTTPServiceUnavailable:
            self.counts["attachments that failed"] += 1
            raise

    async def detach(self, request):
        return await self._serve(request, super().detach)

    async def _serve(self, request, handler):
        self.counts["requests that overlapped another"] += self.under_way > 0
        self.under_way += 1
        try:
            await request.read()
            is_late = self.failing and next(self._arrivals[request.method]) % _LATE_EVERY == 0
            self.counts["requests held beyond their time-out"] += bool(is_late)
            delay = _TIMEOUT * self.rng.uniform(1.1, 3) if is_late else self.rng.uniform(0, 0.03)
            await asyncio.sleep(delay)
            async with aiohttp.ClientSession() as session:
                revision = await current_revision(session, self._etcd)
            self._revision = max(self._revision, revision)
            # `attach` reaches `add` without yielding, since the body has been read.
            self._caller_is_gone = request.transport is None or request.transport.is_closing()
            return await handler(request)
        finally:
            self.under_way -= 1

    def _enter(self, uid):
        self.entries.append(Entry(uid, self.held().get(uid, []), self._revision))


class Ports(FabricAllocator):
    """Notes which process begins each call that changes the fabric."""

    driver = DRIVER
    concurrency = 4
    timeout = _TIMEOUT

    class Settings(FabricSettings):
        callers: Path

    async def allocate(self, claims, node):
        self._sign()
        return await super().allocate(claims, node)

    async def deallocate(self, claim):
        self._sign()
        await super().deallocate(claim)

    async def reconcile(self, claims):
        self._sign()
        await super().reconcile(claims)

    def _sign(self):
        with self.settings.callers.open("a") as file:
            file.write(f"{os.getpid()}\n")
