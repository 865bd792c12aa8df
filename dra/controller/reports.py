"""Keeping the activity and problem annotations of one driver's claims up to date.

They are written in the background, so that no call waits for them or fails with them.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from dra.api.allocator_reports import (
    LONGEST_MESSAGE,
    LONGEST_VALIDITY,
    ActivityState,
    AllocatorActivity,
    AllocatorProblem,
    AllocatorReport,
    ProblemReason,
)
from dra.api.base import format_time
from dra.api.claims import ResourceClaim
from dra.api.text import printable
from dra.controller.cache import ClusterCache
from dra.kube import ApiError, NotFound
from dra.kube.client import MERGE_PATCH
from dra.runtime.workqueue import Retry, WorkQueue

log = logging.getLogger(__name__)

R = TypeVar("R", bound=AllocatorReport)

ANNOTATIONS = (AllocatorActivity.annotation, AllocatorProblem.annotation)

# Work that is over sooner than this is not worth two writes.
_NOTICEABLE_SECONDS = 0.5
# A long queue may still be a fast one, which those writes would slow down. The longest delay is
# well within the time for which the scheduler keeps a pod's room by default.
_DELAY_PER_ACTIVE_CLAIM = 0.05
_LONGEST_DELAY = 10.0
_SHORTEST_VALIDITY = 10
_RENEWALS_PER_VALIDITY = 3
# With many claims, each report lasts longer instead.
_MOST_RENEWALS_PER_SECOND = 10
_WRITES_AT_ONCE = 4


class ClaimReports:
    def __init__(self, cache: ClusterCache, driver: str) -> None:
        self._cache = cache
        self._driver = driver
        self._queue = WorkQueue(self._write)
        self._writing = asyncio.Semaphore(_WRITES_AT_ONCE)
        # By UID and annotation: what is not known to be written yet. None removes it.
        self._unwritten: dict[str, dict[str, AllocatorReport | None]] = {}
        self._active: set[str] = set()

    async def run(self) -> None:
        await self._queue.run()

    async def drain(self) -> None:
        await self._queue.drain()

    @contextmanager
    def activity(
        self,
        claims: Sequence[ResourceClaim],
        hook: str,
        node: str,
        concurrency: int,
        position: Callable[[], int | None],
    ) -> Iterator[Callable[[], None]]:
        """Around a call and its wait. Call what it gives when the wait is over.

        `position()` is the number of calls ahead, or None once this one runs.
        """
        loop, since = asyncio.get_running_loop(), time.time()
        running: ActivityState = "Allocating" if hook == "allocate" else "Deallocating"
        timer: asyncio.TimerHandle

        def renew() -> None:
            nonlocal timer
            needed = len(self._active) * _RENEWALS_PER_VALIDITY // _MOST_RENEWALS_PER_SECOND
            validity = min(max(_SHORTEST_VALIDITY, needed), LONGEST_VALIDITY)
            ahead = position()
            activity = AllocatorActivity(
                driver=self._driver,
                since=format_time(since),
                state=running if ahead is None else "Queued",
                hook=hook,
                node=node,
                ahead=ahead or 0,
                concurrency=concurrency,
                renewed=format_time(time.time()),
                valid_seconds=validity,
            )
            for claim in claims:
                self._set(claim, AllocatorActivity, activity)
            timer = loop.call_later(validity / _RENEWALS_PER_VALIDITY, renew)

        def started() -> None:
            nonlocal timer, since
            since, due = time.time(), min(timer.when(), loop.time() + _NOTICEABLE_SECONDS)
            timer.cancel()
            timer = loop.call_at(due, renew)

        delay = min(_DELAY_PER_ACTIVE_CLAIM * len(self._active), _LONGEST_DELAY)
        timer = loop.call_later(max(delay, _NOTICEABLE_SECONDS), renew)
        self._active.update(claim.uid for claim in claims)
        try:
            yield started
        finally:
            timer.cancel()
            for claim in claims:
                self._active.discard(claim.uid)
                self._set(claim, AllocatorActivity, None)

    def note_problem(
        self,
        claims: Sequence[ResourceClaim],
        reason: ProblemReason,
        message: str,
        hook: str = "",
        node: str = "",
    ) -> None:
        for claim in claims:
            last = self._get(claim, AllocatorProblem)
            goes_on = last and (last.reason, last.hook) == (reason, hook)
            problem = AllocatorProblem(
                driver=self._driver,
                since=last.since if last and goes_on else format_time(time.time()),
                reason=reason,
                hook=hook,
                node=node,
                message=printable(message, LONGEST_MESSAGE),
            )
            self._set(claim, AllocatorProblem, problem)

    def end_problem(
        self, claims: Sequence[ResourceClaim], reason: ProblemReason, hook: str = "", node: str = ""
    ) -> None:
        for claim in claims:
            last = self._get(claim, AllocatorProblem)
            if last and (last.reason, last.hook, last.node) == (reason, hook, node):
                self._set(claim, AllocatorProblem, None)

    def end_moot_failure(self, claims: Sequence[ResourceClaim], suitable: Collection[str]) -> None:
        """A failed attempt is not why a claim waits once its node is unsuitable in any case."""
        for claim in claims:
            last = self._get(claim, AllocatorProblem)
            failed = last and last.hook == "allocate" and last.reason != "Unsuitable"
            if last and failed and not (last.node in suitable if last.node else suitable):
                self._set(claim, AllocatorProblem, None)

    def drop_outdated(self, claim: ResourceClaim) -> None:
        """What the claim's own state has overtaken, or an earlier process has left behind."""
        if claim.uid not in self._active:
            self._set(claim, AllocatorActivity, None)
        if problem := self._get(claim, AllocatorProblem):
            released = self._driver not in claim.finalizing_drivers
            if released if problem.hook == "deallocate" else claim.status.allocation:
                self._set(claim, AllocatorProblem, None)

    def _get(self, claim: ResourceClaim, kind: type[R]) -> R | None:
        """This driver's report, as it will be once all is written."""
        unwritten = self._unwritten.get(claim.uid, {})
        if kind.annotation in unwritten:
            report = unwritten[kind.annotation]
        else:
            report = kind.of(self._cache.claims_by_uid.get(claim.uid, claim))
        return report if isinstance(report, kind) and report.driver == self._driver else None

    def _set(self, claim: ResourceClaim, kind: type[R], report: R | None) -> None:
        if report != self._get(claim, kind):
            self._unwritten.setdefault(claim.uid, {})[kind.annotation] = report
            self._queue.add(claim.uid)

    async def _write(self, uid: str) -> None:
        async with self._writing:
            sent = dict(self._unwritten.get(uid, {}))
            if sent and (claim := self._cache.claims_by_uid.get(uid)):
                try:
                    await self._patch(claim, sent)
                except ApiError as error:
                    log.warning("%s cannot annotate %s yet: %s", self._driver, claim.key, error)
                    raise Retry from error
            if self._unwritten.get(uid) == sent:
                del self._unwritten[uid]

    async def _patch(
        self, claim: ResourceClaim, reports: dict[str, AllocatorReport | None]
    ) -> None:
        texts = {name: report and report.encode() for name, report in reports.items()}
        # With the UID, it cannot land on another claim of this name.
        body = {"metadata": {"uid": claim.uid, "annotations": texts}}
        with suppress(NotFound):
            answer = await self._cache.client.send_patch(claim, body, "", MERGE_PATCH)
            self._cache.claims.observe_answer(answer)
