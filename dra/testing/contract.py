"""A ready-made check that an allocator keeps its contract. It needs no cluster.

An allocator's books are private, so the check counts how many claims fit after each step.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from dra.controller.allocator import Allocator, Node
from dra.testing.allocator_harness import MOST_CLAIMS, AllocatorHarness, ContractFault, new_claim

# A call is cancelled after each of so many turns of the event loop, and parts of its duration.
_CANCELLATION_POINTS = 8
# Seconds, beyond a call's usual duration, for what a cancelled call has set off to land.
_SETTLING_SECONDS = (0.02, 0.2)


async def check_allocator(
    make: Callable[[], Allocator],
    *,
    labels: Mapping[str, str] | None = None,
    settings: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    class_parameters: Mapping[str, Any] | None = None,
) -> None:
    """Raise AssertionError, with the fault and a remedy, if `make`'s allocators break the contract.

    They get claims on one node with these `labels`. At least one must fit, and leaks show only if
    fewer than 64 do. Give them a stand-in for the outside system: `reconcile` is told of no claims
    but the check's own.
    """
    harness = AllocatorHarness(
        make, Node("node-1", dict(labels or {})), settings, parameters, class_parameters
    )
    with _remedy("Pass the settings that it needs, and start what it connects to"):
        await harness.start()
    try:
        await _ContractCheck(harness).run()
    finally:
        with suppress(ContractFault):
            await harness.release_all()
        with _remedy("Let close undo start, and no more"):
            await harness.close()


class _ContractCheck:
    """Each step starts and ends with a full node."""

    def __init__(self, harness: AllocatorHarness) -> None:
        self._harness = harness
        self._capacity = 0
        # If they do not at first, the allocator shares its devices or does not name them.
        self._names_differ = False

    async def run(self) -> None:
        await self._first_fill()
        await self._deallocations()
        await self._repeated_allocate()
        await self._larger_calls()
        await self._immediate_claim()
        await self._outdated_advice()
        await self._make_room()
        await self._reconcile()
        await self._restart()
        await self._cancelled_allocate()
        await self._cancelled_deallocate()
        if self._harness.allocator.concurrency > 1:
            await self._overlapping_calls()

    async def _first_fill(self) -> None:
        harness = self._harness
        with _remedy("Let deallocate do nothing for a UID that holds nothing"):
            await harness.deallocate(new_claim(), "a claim that was never allocated")
        with _remedy("Return an Allocation for each claim within `timeout`, or raise Unsuitable"):
            self._capacity = await harness.fill()
        with _remedy("Pass labels, settings or parameters with which one does"):
            _require(self._capacity > 0, f"not one claim fits ({harness.refusal})")
        self._names_differ = harness.names_differ()

    async def _deallocations(self) -> None:
        harness = self._harness
        with _remedy("Let deallocate free all that claim.uid holds, which may be nothing"):
            await harness.deallocate(new_claim(), "a claim that was never allocated")
            await self._fits_as_before("deallocating a claim that was never allocated")
            for claim in await harness.release_all():
                await harness.deallocate(claim, "a claim that was deallocated already")
            await self._fits_as_before("deallocating each twice")
        with _remedy("Find what to free by claim.uid: claim.allocation may be None"):
            await harness.release_all(bare=True)
            await self._fits_as_before("deallocating each by its UID alone")

    async def _repeated_allocate(self) -> None:
        harness = self._harness
        with _remedy("Let allocate first reuse or free what claim.uid already holds"):
            repeated = await harness.allocate(next(iter(harness.held.values())))
            await harness.release_all()
            claim = new_claim()
            repeated = repeated and await harness.allocate(claim) and await harness.allocate(claim)
            _require(repeated, f"a repeated allocate was refused ({harness.refusal})")
            await self._fits_as_before("allocating one of them twice")

    async def _larger_calls(self) -> None:
        with _remedy("Book and return request.count devices, or raise Unsuitable"):
            await self._fill_with("a claim with count 2", [2])
        with _remedy("Book and return an Allocation for each of `claims`, or raise Unsuitable"):
            await self._fill_with("two claims in one call", [1, 1])

    async def _fill_with(self, what: str, counts: Sequence[int]) -> None:
        """From empty and from one claim, so that once there is room for only half a call."""
        harness = self._harness
        for keep in (0, 1):
            await harness.release_all(keep=keep)
            with _given(what):
                while len(harness.held) < MOST_CLAIMS:
                    if not await harness.allocate(*map(new_claim, counts)):
                        break
            self._one_owner_each(what)
            await harness.release_all()
            await self._fits_as_before(f"deallocating {what}")

    async def _immediate_claim(self) -> None:
        harness = self._harness
        with _remedy("An immediate claim has no node and no pod: serve it, or raise Unsuitable"):
            await harness.release_all()
            with _given("node=None"):
                await harness.allocate(new_claim(), immediate=True)
            await harness.release_all()
            await self._fits_as_before("deallocating a claim with node=None")

    async def _outdated_advice(self) -> None:
        harness = self._harness
        with _remedy("Let allocate check again what unsuitable_nodes has, and raise Unsuitable"):
            with _given("a node that has filled up since unsuitable_nodes"):
                await harness.allocate(new_claim(), ask_first=False)
            self._one_owner_each("an allocate on a full node")
            await harness.release_all(keep=self._capacity)

    async def _make_room(self) -> None:
        with _remedy("Let make_room return {node name: [candidates]}, or {}, and free nothing"):
            await self._harness.make_room(new_claim())
            await self._fits_as_before("make_room")

    async def _reconcile(self) -> None:
        with _remedy("Let reconcile keep what the allocations of `claims` name"):
            await self._harness.reconcile()
            await self._fits_as_before("reconcile")
        with _remedy("Let reconcile leave alone a claim whose allocation is None"):
            await self._harness.reconcile(bare=True)
            await self._fits_as_before("reconcile with claims that are being worked on")

    async def _restart(self) -> None:
        harness = self._harness
        with _remedy("Let restore rebuild the books, by claim.uid, from each claim.allocation"):
            await harness.release_all(keep=(self._capacity + 1) // 2)
            await harness.close()
            await harness.start()
            await self._fits_as_before("a restart, counting those passed to restore")
            await harness.release_all()
            await self._fits_as_before("deallocating the claims from before a restart")

    async def _cancelled_allocate(self) -> None:
        harness = self._harness
        with _remedy(
            "A time-out cancels a call at any await. Record claim.uid with a device before you "
            "wait for it, or let reconcile free what no claim owns"
        ):
            await harness.release_all()
            for moment in self._moments("allocate"):
                claim = new_claim()
                await _cancel(harness.allocate(claim, ask_first=False), moment)
                await harness.deallocate(claim, "a claim whose allocate was cancelled", "failed")
            await self._fits_in_the_end("cancelling allocate and deallocating its claim")

    async def _cancelled_deallocate(self) -> None:
        harness = self._harness
        with _remedy(
            "A time-out cancels a call at any await. Forget a device only once it is free, or let "
            "reconcile free what no claim owns"
        ):
            for moment in self._moments("deallocate"):
                if harness.held or await harness.allocate(new_claim()):
                    claim = next(iter(harness.held.values()))
                    await _cancel(harness.deallocate(claim), moment)
                    await harness.deallocate(claim, "a claim whose deallocate was cancelled")
            await self._fits_in_the_end("cancelling deallocate and repeating it")

    async def _overlapping_calls(self) -> None:
        harness, concurrency = self._harness, self._harness.allocator.concurrency
        slots, what = asyncio.Semaphore(concurrency), f"{concurrency} calls at once"

        async def in_slot(call: Awaitable[object]) -> None:
            async with slots:
                await call

        async def overlap(calls: Sequence[Awaitable[object]]) -> None:
            with _given(what):
                for error in await asyncio.gather(*map(in_slot, calls), return_exceptions=True):
                    if error:
                        raise error
            await self._fits_as_before(what)

        def allocate() -> Awaitable[bool]:
            return harness.allocate(new_claim(), ask_first=False)

        with _remedy(
            "Book a device before the first await and free it after the last, let the outside "
            "system pick it, or set concurrency = 1"
        ):
            await harness.release_all()
            await overlap([allocate() for _ in range(min(self._capacity + 1, MOST_CLAIMS))])
            await overlap([harness.deallocate(claim) for claim in harness.held.values()])
            await harness.release_all(keep=(self._capacity + 1) // 2)
            held = harness.held.values()
            await overlap([call for c in held for call in (harness.deallocate(c), allocate())])

    def _moments(self, hook: str) -> list[Callable[[], Awaitable[None]]]:
        points = range(1, _CANCELLATION_POINTS + 1)
        part = self._harness.seconds[hook] / (_CANCELLATION_POINTS + 1)
        return [
            *(partial(_turns, point) for point in points),
            *(partial(asyncio.sleep, point * part) for point in points),
        ]

    async def _fits_in_the_end(self, after: str) -> None:
        harness = self._harness
        for seconds in _SETTLING_SECONDS:
            await asyncio.sleep(seconds + harness.seconds["allocate"])
            await harness.reconcile()
            if await harness.fill() >= self._capacity:
                break
        await self._fits_as_before(after)

    async def _fits_as_before(self, after: str) -> None:
        capacity, fit = self._capacity, await self._harness.fill()
        _require(fit == capacity, f"{capacity} claims fitted at first, but {fit} after {after}")
        self._one_owner_each(after)

    def _one_owner_each(self, after: str) -> None:
        differ = self._harness.names_differ()
        _require(differ or not self._names_differ, f"a device has two owners after {after}")


async def _turns(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)


async def _cancel(call: Coroutine[Any, Any, object], moment: Callable[[], Awaitable[None]]) -> None:
    """A call may answer its cancellation with any exception, as it may in the controller."""
    task = asyncio.create_task(call)
    try:
        await moment()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ContractFault(problem)


@contextmanager
def _given(what: str) -> Iterator[None]:
    try:
        yield
    except ContractFault as fault:
        raise ContractFault(f"given {what}, {fault}") from fault.__cause__


@contextmanager
def _remedy(remedy: str) -> Iterator[None]:
    try:
        yield
    except ContractFault as fault:
        message = f"The allocator breaks its contract: {fault}. {remedy}."
        raise AssertionError(message) from fault.__cause__
