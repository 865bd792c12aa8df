"""Keeps each DeviceQuota's status current. Nothing is ever read back from it."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from dra.api import kinds
from dra.api.base import Condition, format_time
from dra.api.quotas import DeviceQuota, EntryStatus, QuotaStatus, QuotaSummary
from dra.api.text import printable
from dra.devices.quotas.accounts import Account
from dra.devices.quotas.charges import to_devices
from dra.devices.quotas.problems import QuotaProblem
from dra.kube import ApiError, Conflict, NotFound
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

_VALID = "Valid"
_LONGEST_MESSAGE = 4096
_ROUND_PAUSE, _ERROR_PAUSE = 0.5, 5.0
# After each write, unless no other request is under way: a burst of pods must cost few writes.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class QuotaStatusWriter:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        self._quotas = snapshot.quotas
        self._live = live
        self._due = asyncio.Event()
        self._due.set()
        self._listening = False
        self._snapshot = snapshot
        snapshot.watch_objects(kinds.QUOTA, lambda old, new: self._due.set())

    async def run(self) -> None:
        while await self._due.wait():
            self._due.clear()
            self._quotas.forget_unused_accounts()
            if self._quotas.objects and not self._listening:
                self._listening = True
                self._snapshot.listen(self._changed)
            try:
                await self._write_all()
            except Exception as error:
                trace = not isinstance(error, ApiError)
                log.warning("Cannot update the status of DeviceQuotas: %s", error, exc_info=trace)
                self._due.set()
                await asyncio.sleep(_ERROR_PAUSE)
            await asyncio.sleep(_ROUND_PAUSE)

    def _changed(self, change: Change) -> None:
        self._due.set()

    async def _write_all(self) -> None:
        problems: dict[str, list[QuotaProblem]] = {}
        for problem in self._quotas.problems() if self._quotas.objects else ():
            problems.setdefault(problem.quota, []).append(problem)
        epoch, failure = self._quotas.epoch, None
        for name in list(self._quotas.objects):
            accounts = self._quotas.by_quota().get(name)
            if accounts is None or (self._quotas.epoch != epoch and self._is_new(name)):
                continue  # The problems are of an earlier spec. Another round follows.
            try:
                await self._write(self._quotas.objects[name], accounts, problems.get(name, ()))
            except (Conflict, NotFound):
                self._due.set()
            except ApiError as error:
                failure = error
                await self._pause()
        if failure:
            raise failure

    def _is_new(self, name: str) -> bool:
        quota = self._quotas.objects[name]
        return quota.status.observed_generation != quota.metadata.generation

    async def _write(
        self, quota: DeviceQuota, accounts: Sequence[Account], problems: Sequence[QuotaProblem]
    ) -> None:
        status = _status(quota, accounts, problems)
        if status == quota.status:
            return
        changes = {"status": status.model_dump(mode="json", by_alias=True)}
        stored = await self._live.client.patch(quota, changes, "status")
        self._live.informer(kinds.QUOTA).observe(stored)
        if problems and status.conditions != quota.status.conditions:
            self._live.events.record(quota, "Warning", problems[0].reason, problems[0].message)
        await self._pause()

    async def _pause(self) -> None:
        await asyncio.sleep(_SHORTEST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_PAUSE):
                await self._live.client.idle.wait()


def _status(
    quota: DeviceQuota, accounts: Sequence[Account], problems: Sequence[QuotaProblem]
) -> QuotaStatus:
    def column(amounts: Sequence[int | None]) -> str:
        figures = zip(accounts, amounts, strict=True)
        return ",".join(f"{each.name}={to_devices(n)}" for each, n in figures if n is not None)

    valid = str(not problems)
    since = (c.last_transition_time for c in quota.status.conditions if c.status == valid)
    condition = Condition(
        type=_VALID,
        status=valid,
        reason=problems[0].reason if problems else _VALID,
        message=printable(" ".join(each.message for each in problems), _LONGEST_MESSAGE),
        last_transition_time=next(since, None) or format_time(time.time()),
    )
    return QuotaStatus(
        observed_generation=quota.metadata.generation,
        devices=tuple(
            EntryStatus(name=a.name, used=to_devices(a.used), borrowed=to_devices(a.borrowed))
            for a in accounts
        ),
        summary=QuotaSummary(
            used=column([each.used for each in accounts]),
            guaranteed=column([each.guaranteed for each in accounts]),
            borrowed=column([each.borrowed for each in accounts]),
            limit=column([each.limit for each in accounts]),
        ),
        conditions=(condition,),
    )
