"""A ready-made check that an allocator keeps its contract. It needs no cluster.

An allocator's books are private, so the check counts how many claims fit after each step.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from dra.api.base import ObjectMeta
from dra.api.claims import (
    DEFAULT_REQUEST,
    ClaimSpec,
    ClaimStatus,
    DeviceClaim,
    DeviceRequest,
    ExactRequest,
    ResourceClaim,
)
from dra.controller import results, views
from dra.controller.allocator import Allocator, Node, Pod, Unsuitable
from dra.controller.config import AllocatorConfig, ControllerConfig, configure
from dra.controller.hooks import plain_or_async
from dra.kube.parameters import ParametersError
from dra.runtime.extensions import describe_exception

T = TypeVar("T")

_MOST_CLAIMS = 64


async def check_allocator(
    make: Callable[[], Allocator],
    *,
    labels: Mapping[str, str] | None = None,
    settings: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    class_parameters: Mapping[str, Any] | None = None,
) -> None:
    """Raise AssertionError unless allocators from `make` survive repeats and a restart.

    They get claims for one device, on one node with these `labels`. At least one must fit, and
    leaks show only if fewer than 64 do.
    """
    subject = _AllocatorUnderTest(
        make, Node("node-1", dict(labels or {})), settings, parameters, class_parameters
    )
    await subject.start()
    try:
        await _check(subject)
    finally:
        with suppress(AssertionError):
            await subject.release_all()
        await subject.close()


async def _check(subject: "_AllocatorUnderTest") -> None:
    await subject.deallocate(subject.new_claim(), "a claim that was never allocated")
    capacity = await subject.fill()
    _require(capacity > 0, f"not one claim fits ({subject.refusal}); pass labels or settings")
    names_differ = subject.names_differ()

    async def fits_as_before(after: str) -> None:
        fit = await subject.fill()
        _require(fit == capacity, f"{capacity} claims fitted at first, but {fit} after {after}")
        _require(
            subject.names_differ() or not names_differ, f"a device has two owners after {after}"
        )

    await subject.deallocate(subject.new_claim(), "a claim that was never allocated")
    await fits_as_before("deallocating a claim that was never allocated")

    for claim in await subject.release_all():
        await subject.deallocate(claim, "a claim that was deallocated already")
    await fits_as_before("deallocating each twice")

    await subject.release_all(bare=True)
    await fits_as_before("deallocating each by its UID alone")

    first = next(iter(subject.held.values()))
    _require(await subject.allocate(first), f"a repeated allocate was refused ({subject.refusal})")
    await subject.release_all()
    claim = subject.new_claim()
    for _ in range(2):
        _require(
            await subject.allocate(claim), f"a repeated allocate was refused ({subject.refusal})"
        )
    await fits_as_before("allocating one of them twice")

    await subject.release_all(keep=(capacity + 1) // 2)
    await subject.close()
    await subject.start()
    await fits_as_before("a restart, counting those passed to restore")
    await subject.release_all()
    await fits_as_before("deallocating the claims from before a restart")


class _AllocatorUnderTest:
    """Calls an allocator as the controller would, and remembers the claims that it holds."""

    def __init__(
        self,
        make: Callable[[], Allocator],
        node: Node,
        settings: Mapping[str, Any] | None,
        parameters: Mapping[str, Any] | None,
        class_parameters: Mapping[str, Any] | None,
    ) -> None:
        self.held: dict[str, ResourceClaim] = {}
        self.refusal = ""
        self._make = make
        self._node = node
        self._section = AllocatorConfig(settings=None if settings is None else dict(settings))
        self._parameters = {views.FROM_CLASS: class_parameters, views.FROM_CLAIM: parameters}

    async def start(self) -> None:
        self._allocator = allocator = self._make()
        sections = {getattr(allocator, "driver", ""): self._section}
        configure([allocator], ControllerConfig(allocators=sections))
        allocated = [views.held_view(allocator, claim) for claim in self.held.values()]
        await self._call("start", plain_or_async(allocator.start))
        await self._call("restore", allocator.restore(allocated))

    async def close(self) -> None:
        await self._call("close", plain_or_async(self._allocator.close))

    def new_claim(self) -> ResourceClaim:
        uid = str(uuid.uuid4())
        request = DeviceRequest(name=DEFAULT_REQUEST, exactly=ExactRequest(device_class_name="c"))
        return ResourceClaim(
            metadata=ObjectMeta(namespace="default", name=f"claim-{uid[:8]}", uid=uid),
            spec=ClaimSpec(devices=DeviceClaim(requests=(request,))),
        )

    async def allocate(self, claim: ResourceClaim) -> bool:
        allocator, node = self._allocator, self._node
        config = [views.opaque(allocator.driver, s, p) for s, p in self._parameters.items() if p]
        try:
            pod = Pod(f"pod-{claim.uid}", claim.namespace, claim.name)
            claims = [views.pending_view(allocator, claim, config, pod)]
            if claim.uid not in self.held:
                said = await self._call(
                    "unsuitable_nodes", allocator.unsuitable_nodes(claims, [node])
                )
                for reason in results.to_reasons([node], said).values():
                    raise Unsuitable(reason)
            returned = await self._call("allocate", allocator.allocate(claims, node))
            (result,) = results.to_results(allocator.driver, claims, node, returned)
        except Unsuitable as refusal:
            self.refusal = str(refusal)
            if claim.uid not in self.held:
                await self.deallocate(claim, "a claim that was refused")
            return False
        except results.InvalidResult as nonsense:
            raise AssertionError(f"The allocator returned {nonsense}.") from None
        except ParametersError as error:
            raise AssertionError(f"No claim can be made: {error}. Pass parameters.") from None
        status = ClaimStatus(allocation=results.with_config(result, config) or result)
        self.held[claim.uid] = claim.replace(status=status)
        return True

    async def deallocate(self, claim: ResourceClaim, what: str) -> None:
        view = views.held_view(self._allocator, claim)
        await self._call(f"deallocate of {what}", self._allocator.deallocate(view))

    async def fill(self) -> int:
        """Allocate until refused, and return how many claims are then held."""
        while len(self.held) < _MOST_CLAIMS and await self.allocate(self.new_claim()):
            pass
        return len(self.held)

    async def release_all(self, *, bare: bool = False, keep: int = 0) -> Sequence[ResourceClaim]:
        claims = list(self.held.values())[keep:]
        for claim in claims:
            del self.held[claim.uid]
            if bare:
                unallocated = claim.replace(status=ClaimStatus())
                await self.deallocate(unallocated, "a claim with no allocation and no parameters")
            else:
                await self.deallocate(claim, "an allocated claim")
        return claims

    def names_differ(self) -> bool:
        allocations = filter(None, (claim.status.allocation for claim in self.held.values()))
        return len({each.devices.results[0].device for each in allocations}) == len(self.held)

    async def _call(self, what: str, call: Awaitable[T]) -> T:
        try:
            return await asyncio.wait_for(call, self._allocator.timeout)
        except Exception as error:
            if isinstance(error, Unsuitable) and what in ("allocate", "unsuitable_nodes"):
                raise
            raise AssertionError(f"{what} failed: {describe_exception(error)}") from error


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(f"The allocator breaks its contract: {problem}.")
