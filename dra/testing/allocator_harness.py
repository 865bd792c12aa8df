"""Calls an allocator as the controller would, with no cluster, and remembers what it holds."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dra.api.base import ObjectMeta
from dra.api.claims import (
    DEFAULT_REQUEST,
    ClaimSpec,
    ClaimStatus,
    DeviceClaim,
    DeviceConfig,
    DeviceRequest,
    ExactRequest,
    ResourceClaim,
)
from dra.api.extension_views import DeallocationReason
from dra.controller import results, views
from dra.controller.allocator import Allocator, Claim, Node, Pod, Unsuitable
from dra.controller.config import AllocatorConfig, ControllerConfig, configure
from dra.controller.hooks import plain_or_async
from dra.kube.parameters import ParametersError
from dra.runtime.extensions import describe_exception

T = TypeVar("T")

MOST_CLAIMS = 64


class ContractFault(Exception):
    """What the allocator did wrong. Whoever knows what was being tried adds the remedy."""


def new_claim(count: int = 1) -> ResourceClaim:
    uid = str(uuid.uuid4())
    exactly = ExactRequest(device_class_name="c", count=count)
    request = DeviceRequest(name=DEFAULT_REQUEST, exactly=exactly)
    return ResourceClaim(
        metadata=ObjectMeta(namespace="default", name=f"claim-{uid[:8]}", uid=uid),
        spec=ClaimSpec(devices=DeviceClaim(requests=(request,))),
    )


class AllocatorHarness:
    """Its methods raise ContractFault."""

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
        # By hook: how long its last call took that returned.
        self.seconds: dict[str, float] = {}
        self._make = make
        self._node = node
        self._section = AllocatorConfig(settings=None if settings is None else dict(settings))
        self._parameters = {views.FROM_CLASS: class_parameters, views.FROM_CLAIM: parameters}

    async def start(self) -> None:
        self.allocator = allocator = self._make()
        sections = {getattr(allocator, "driver", ""): self._section}
        configure([allocator], ControllerConfig(allocators=sections))
        await self._call("start", plain_or_async(allocator.start))
        await self._call("restore", allocator.restore(self._held_views()))

    async def close(self) -> None:
        await self._call("close", plain_or_async(self.allocator.close))

    async def allocate(
        self, *claims: ResourceClaim, ask_first: bool = True, immediate: bool = False
    ) -> bool:
        """Whether they were allocated. A refusal is undone, unless the call was a repeat."""
        allocator, node = self.allocator, None if immediate else self._node
        pending = self._pending_views(claims, immediate)
        is_repeat = claims[0].uid in self.held
        try:
            if node and ask_first and not is_repeat:
                asking = allocator.unsuitable_nodes(pending, [node])
                said = await self._call("unsuitable_nodes", asking)
                for reason in results.to_reasons([node], said).values():
                    raise Unsuitable(reason)
            returned = await self._call("allocate", allocator.allocate(pending, node))
            made = results.to_results(allocator.driver, pending, node, returned)
        except Unsuitable as refusal:
            self.refusal = str(refusal)
            for claim in () if is_repeat else claims:
                await self.deallocate(claim, "a claim that was refused", "refused")
            return False
        except results.InvalidResult as nonsense:
            raise ContractFault(f"it returned {nonsense}") from None
        for claim, result in zip(claims, made, strict=True):
            status = ClaimStatus(allocation=results.with_config(result, self._config()) or result)
            self.held[claim.uid] = claim.replace(status=status)
        return True

    async def deallocate(
        self,
        claim: ResourceClaim,
        what: str = "an allocated claim",
        reason: DeallocationReason = "released",
    ) -> None:
        self.held.pop(claim.uid, None)
        view = replace(views.held_view(self.allocator, claim), deallocation_reason=reason)
        await self._call("deallocate", self.allocator.deallocate(view), f" of {what}")

    async def make_room(self, claim: ResourceClaim) -> None:
        nodes, candidates = [self._node], self._held_views()
        asking = self.allocator.make_room(self._pending_views([claim]), nodes, candidates)
        try:
            results.to_room(nodes, candidates, await self._call("make_room", asking))
        except results.InvalidResult as nonsense:
            raise ContractFault(f"make_room returned {nonsense}") from None

    async def reconcile(self, *, bare: bool = False) -> None:
        """With `bare`, every claim is passed as one that is being worked on."""
        claims = list(map(views.bare_view, self.held.values())) if bare else self._held_views()
        await self._call("reconcile", self.allocator.reconcile(claims))

    async def fill(self) -> int:
        """Allocate until refused, and return how many claims are then held."""
        while len(self.held) < MOST_CLAIMS and await self.allocate(new_claim()):
            pass
        return len(self.held)

    async def release_all(self, *, bare: bool = False, keep: int = 0) -> Sequence[ResourceClaim]:
        claims = list(self.held.values())[keep:]
        for claim in claims:
            if bare:
                unallocated = claim.replace(status=ClaimStatus())
                what = "a claim with no allocation and no parameters"
                await self.deallocate(unallocated, what, "interrupted")
            else:
                await self.deallocate(claim)
        return claims

    def names_differ(self) -> bool:
        names = [
            name
            for claim in self._held_views()
            if (allocation := claim.allocation)
            for name in allocation.devices[DEFAULT_REQUEST]
        ]
        return len(set(names)) == len(names)

    def _config(self) -> list[DeviceConfig]:
        driver = self.allocator.driver
        return [views.opaque(driver, source, p) for source, p in self._parameters.items() if p]

    def _pending_views(
        self, claims: Sequence[ResourceClaim], immediate: bool = False
    ) -> list[Claim]:
        first = claims[0]
        pod = None if immediate else Pod(f"pod-{first.uid}", first.namespace, first.name)
        try:
            return [views.pending_view(self.allocator, c, self._config(), pod) for c in claims]
        except ParametersError as error:
            raise AssertionError(f"No claim can be made: {error}. Pass parameters.") from None

    def _held_views(self) -> list[Claim]:
        return [views.held_view(self.allocator, claim) for claim in self.held.values()]

    async def _call(self, hook: str, call: Awaitable[T], about: str = "") -> T:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self.allocator.timeout):
                result = await call
        except Exception as error:
            if isinstance(error, Unsuitable) and hook in ("allocate", "unsuitable_nodes"):
                raise
            raise ContractFault(f"{hook}{about} failed: {describe_exception(error)}") from error
        self.seconds[hook] = time.monotonic() - began
        return result
