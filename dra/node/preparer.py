"""Prepares and unprepares claims, so that any step may be repeated or cut short.

1. A claim's record is on disk before the driver's prepare starts, and stays until its unprepare
   has returned. So whatever was begun is undone, and unprepare needs no API server.
2. A record has edits only while the claim is wholly prepared, as of the boot that it names.
3. One piece of work runs for a claim at a time, and runs to its end even if the caller leaves.
"""

import asyncio
import copy
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from dra.api.errors import exception_text
from dra.api.redaction import redacted
from dra.api.type_fields import without_type_fields
from dra.node.cdi import CdiSpecs
from dra.node.checkpoint import Checkpoint, ClaimRecord
from dra.node.driver import Claim, ClaimError, Driver, Request
from dra.node.driver_calls import call_driver
from dra.node.edits import ContainerEdits
from dra.node.telemetry import NodeTelemetry
from dra.runtime.extensions import describe_exception
from dra.telemetry.logs import concealed, concealing

log = logging.getLogger(__name__)

T = TypeVar("T")
A = TypeVar("A")


class ClaimRef(NamedTuple):
    namespace: str
    name: str
    uid: str


class PrepareResult(NamedTuple):
    claim: Claim
    cdi_names: Mapping[str, str]  # by request


class NotAllocatedError(ClaimError):
    """The API server says that this claim holds nothing on this node."""


@dataclass
class Preparer:
    """Calls a driver's `prepare` and `unprepare`, and keeps the checkpoint and CDI specs."""

    driver: Driver
    look_up: Callable[[ClaimRef], Awaitable[Claim]]
    checkpoint: Checkpoint
    specs: CdiSpecs
    boot_id: str
    telemetry: NodeTelemetry

    def __post_init__(self) -> None:
        self._running: dict[str, asyncio.Task[Any]] = {}

    async def prepare(self, ref: ClaimRef) -> PrepareResult:
        return await self._in_turn(ref.uid, self._observed("prepare", ref, self._prepare, ref))

    async def unprepare(self, ref: ClaimRef) -> None:
        await self._in_turn(ref.uid, self._observed("unprepare", ref, self._unprepare, ref.uid))

    async def sweep(self) -> None:
        """Report damaged records, and undo claims that have gone and that no container can use.

        One that is ready for use waits for the kubelet: a container may outlive its API objects.
        """
        for uid in self.checkpoint.uids():
            try:
                await self._in_turn(uid, partial(self._undo_if_abandoned, uid))
            except Exception as error:
                log.error("%s: claim %r: %s", self.driver.name, uid, error)

    async def close(self, patience: float) -> None:
        """Let running work finish. What is cancelled instead is picked up as after a crash."""
        if self._running:
            _, late = await asyncio.wait(self._running.values(), timeout=patience)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _prepare(self, ref: ClaimRef) -> PrepareResult:
        """The one place where a claim is prepared."""
        record = await asyncio.to_thread(self.checkpoint.read, ref.uid)
        claim = await self.look_up(ref)
        if record and record.claim != claim:  # Allocated anew, and the kubelet never told us.
            await self._undo(record)
            record = None
        if (edits := self._ready_edits(record)) is None:
            validated = self._validated(claim)
            await self._save(claim, edits=None)
            with self._contained(claim):
                edits = _checked(
                    await call_driver(self.driver, "prepare", self.driver.prepare, validated), claim
                )
            await self._save(claim, edits)
            log.info("%s: prepared claim %s/%s", self.driver.name, claim.namespace, claim.name)
        return PrepareResult(claim, await asyncio.to_thread(self.specs.write, claim.uid, edits))

    async def _unprepare(self, uid: str) -> None:
        if record := await asyncio.to_thread(self.checkpoint.read, uid):
            await self._undo(record)
        else:  # Someone may have moved a damaged record away.
            await asyncio.to_thread(self.specs.remove, uid)

    async def _undo(self, record: ClaimRecord) -> None:
        """The one place where a claim is unprepared."""
        claim = record.claim
        validated = self._validated(claim, strictly=False)
        await self._save(claim, edits=None)
        await asyncio.to_thread(self.specs.remove, claim.uid)
        with self._contained(claim):
            await call_driver(self.driver, "unprepare", self.driver.unprepare, validated)
        await asyncio.to_thread(self.checkpoint.remove, claim.uid)
        log.info("%s: unprepared claim %s/%s", self.driver.name, claim.namespace, claim.name)

    async def _undo_if_abandoned(self, uid: str) -> None:
        record = await asyncio.to_thread(self.checkpoint.read, uid)
        if record and self._ready_edits(record) is None:
            try:
                await self.look_up(ClaimRef(record.claim.namespace, record.claim.name, uid))
            except NotAllocatedError:
                await self._observed("unprepare", record.claim, self._undo, record)()

    @contextmanager
    def _contained(self, claim: Claim) -> Iterator[None]:
        """Whatever the driver raises becomes the claim's error, without parameters' values."""
        with concealing([request.parameters for request in claim.requests]):
            try:
                yield
            except ClaimError as error:
                raise ClaimError(concealed(exception_text(error))) from None
            except (Exception, SystemExit) as error:  # That would end every driver's event loop.
                text = concealed(describe_exception(error))
                if isinstance(error, ValidationError):
                    text = f"invalid {error.title}: {text}"
                frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
                log.error("%s raised %s\n%s", self.driver.name, text, frames)
                raise ClaimError(text) from None

    def _observed(
        self, operation: str, claim: Claim | ClaimRef, work: Callable[[A], Awaitable[T]], given: A
    ) -> Callable[[], Coroutine[Any, Any, T]]:
        return partial(self.telemetry.run, self.driver.name, operation, claim, partial(work, given))

    def _ready_edits(self, record: ClaimRecord | None) -> Mapping[str, ContainerEdits] | None:
        return record.edits if record and record.boot_id == self.boot_id else None

    async def _save(self, claim: Claim, edits: Mapping[str, ContainerEdits] | None) -> None:
        record = ClaimRecord(claim=claim, boot_id=self.boot_id, edits=edits)
        await asyncio.to_thread(self.checkpoint.write, record)

    def _validated(self, claim: Claim, *, strictly: bool = True) -> Claim:
        """The driver's own copy of a claim, with parameters as instances of its model."""
        claim = copy.deepcopy(claim)
        model = self.driver.Parameters
        if model is None:
            return claim

        def validate(request: Request) -> Request:
            values = without_type_fields(model, request.parameters)
            try:
                return replace(request, parameters=model.model_validate(values))
            except Exception as error:  # A validator may have a bug of its own.
                if strictly:
                    problems = redacted(describe_exception(error), request.parameters)
                    raise ClaimError(f"request {request.name}: bad config: {problems}") from None
                # An upgrade has made the model stricter. That must not hold the pod for ever.
                return replace(request, parameters=model.model_construct(**values))

        return replace(claim, requests=tuple(map(validate, claim.requests)))

    async def _in_turn(self, uid: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        while earlier := self._running.get(uid):
            await asyncio.wait([earlier])
        task = asyncio.create_task(work())
        self._running[uid] = task
        task.add_done_callback(lambda _: self._running.pop(uid))
        await asyncio.wait([task])  # Unlike `await task`, this does not pass a cancellation on.
        if task.cancelled():
            raise ClaimError("the driver's work was cancelled")
        return task.result()


def _checked(edits: object, claim: Claim) -> dict[str, ContainerEdits]:
    names = [request.name for request in claim.requests]
    if not isinstance(edits, Mapping) or not all(
        name in names and isinstance(each, ContainerEdits) for name, each in edits.items()
    ):
        raise ClaimError(
            "the driver's prepare must return a dictionary of ContainerEdits, "
            f"with keys from {names}"
        )
    return dict(edits)
