"""The DRA gRPC service: one answer for every claim of a request, in the kubelet's layout."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from dra.api.text import printable
from dra.node import wire
from dra.node.driver import ClaimError
from dra.node.preparer import ClaimRef, Preparer, PrepareResult
from dra.runtime.extensions import describe_exception
from dra.telemetry.logs import about

log = logging.getLogger(__name__)

# Kubelets give up after 45 s. Answering before that keeps a slow claim from failing the others.
_LONGEST_WAIT = 40
_LONGEST_ERROR = 1000

Entry = dict[str, Any]


class DraService:
    def __init__(
        self, preparer: Preparer, kubelet_version: Callable[[], Awaitable[tuple[int, int]]]
    ) -> None:
        self._preparer = preparer
        self._kubelet_version = kubelet_version

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        prepares = {
            wire.V1: self._prepare,
            wire.V1BETA1: self._prepare,
            wire.V1ALPHA3: self._prepare_v1alpha3,
        }
        return [
            wire.handler(name, NodePrepareResources=each, NodeUnprepareResources=self._unprepare)
            for name, each in prepares.items()
        ]

    async def _prepare(self, request: Any, context: Any) -> Any:
        async def prepare(ref: ClaimRef) -> Entry:
            return {"devices": _devices(await self._preparer.prepare(ref))}

        return wire.PrepareReply(claims=await self._each("prepare", prepare, request))

    async def _prepare_v1alpha3(self, request: Any, context: Any) -> Any:
        # Nothing in the request says which of the two layouts its sender expects.
        try:
            version = await self._kubelet_version()
        except Exception as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, _describe(error))
        if version > wire.LAST_FLAT_KUBELET:
            return await self._prepare(request, context)

        async def prepare(ref: ClaimRef) -> Entry:
            return {"cdi_device_ids": (await self._preparer.prepare(ref)).cdi_names.values()}

        return wire.FlatPrepareReply(claims=await self._each("prepare", prepare, request))

    async def _unprepare(self, request: Any, context: Any) -> Any:
        async def unprepare(ref: ClaimRef) -> Entry:
            await self._preparer.unprepare(ref)
            return {}

        return wire.UnprepareReply(claims=await self._each("unprepare", unprepare, request))

    async def _each(
        self, verb: str, work: Callable[[ClaimRef], Awaitable[Entry]], request: Any
    ) -> dict[str, Entry]:
        async def answer(ref: ClaimRef) -> Entry:
            try:
                async with asyncio.timeout(_LONGEST_WAIT) as waiting:
                    return await work(ref)
            except Exception as error:
                slow = waiting.expired()
                cause = f"still at work after {_LONGEST_WAIT} s" if slow else _describe(error)
                message = printable(
                    f"cannot {verb} claim {ref.namespace}/{ref.name}: {cause}", _LONGEST_ERROR
                )
                is_bug = not slow and not isinstance(error, ClaimError)
                with about([ref]):
                    log.error("%s: %s", self._preparer.driver.name, message, exc_info=is_bug)
                return {"error": message}

        refs = {each.uid: ClaimRef(each.namespace, each.name, each.uid) for each in request.claims}
        return dict(zip(refs, await asyncio.gather(*map(answer, refs.values())), strict=True))


def _devices(prepared: PrepareResult) -> list[Entry]:
    entries = []
    for request in prepared.claim.requests:
        # A container gets whole requests, so a request's first device can carry all its edits.
        unsent = [name] if (name := prepared.cdi_names.get(request.name)) else []
        for device in request.devices:
            entries.append(
                {
                    "request_names": [request.name],
                    "pool_name": device.pool,
                    "device_name": device.name,
                    "cdi_device_ids": unsent,
                }
            )
            unsent = []
    return entries


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, ClaimError) else describe_exception(error)
