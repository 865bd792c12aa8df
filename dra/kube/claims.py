"""Every write to a claim. Each holds only if the claim is still as the caller saw it."""

import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from dra.api import kinds
from dra.api.base import VERSION_BUMP_ANNOTATION, format_time
from dra.api.claims import AllocationResult, Consumer, ResourceClaim
from dra.api.convert import V1, allocation_status
from dra.kube.client import JSON_PATCH, MERGE_PATCH, Client
from dra.kube.informer import Informer


class ClaimWriter:
    """Each method returns the new state, which the informer has by then too.

    They raise Conflict if the claim has changed, and NotFound if it has gone.
    """

    def __init__(self, client: Client, claims: Informer[ResourceClaim]) -> None:
        self._client = client
        self._claims = claims
        self._api_version = client.served.api_version(kinds.CLAIM)

    async def add_finalizer(self, claim: ResourceClaim, finalizer: str) -> ResourceClaim:
        if finalizer in claim.metadata.finalizers:
            return claim
        return await self._metadata(claim, {"finalizers": [*claim.metadata.finalizers, finalizer]})

    async def remove_finalizer(self, claim: ResourceClaim, finalizer: str) -> ResourceClaim:
        if finalizer not in claim.metadata.finalizers:
            return claim
        rest = [other for other in claim.metadata.finalizers if other != finalizer]
        return await self._metadata(claim, {"finalizers": rest})

    async def annotate(
        self, claim: ResourceClaim, annotations: Mapping[str, str | None]
    ) -> ResourceClaim:
        """A value of None removes the annotation."""
        return await self._metadata(claim, {"annotations": dict(annotations)})

    async def bump_version(self, claim: ResourceClaim) -> ResourceClaim:
        """Change its version, so that no write based on an earlier one can still land."""
        return await self._metadata(
            claim, {"annotations": {VERSION_BUMP_ANNOTATION: uuid.uuid4().hex}}
        )

    async def allocate(
        self, claim: ResourceClaim, allocation: AllocationResult, consumers: Iterable[Consumer] = ()
    ) -> ResourceClaim:
        if self._api_version == V1 and not allocation.allocation_timestamp:
            # Or kube-scheduler adds one when it reserves the claim, which the API server refuses.
            allocation = allocation.replace(allocation_timestamp=format_time(time.time()))
        fields = allocation_status(self._api_version, allocation)
        return await self._status(claim, fields | _reserved_for(consumers))

    async def reserve(self, claim: ResourceClaim, consumers: Iterable[Consumer]) -> ResourceClaim:
        """Replace `reservedFor`."""
        return await self._status(claim, _reserved_for(consumers))

    async def clear(self, claim: ResourceClaim) -> ResourceClaim:
        """Remove the allocation, and with it the reservations."""
        return await self._status(claim, allocation_status(self._api_version, None))

    async def release(self, claim: ResourceClaim) -> ResourceClaim:
        """Take an allocation back, so that nobody can reserve it and its driver undoes it."""
        allocation = claim.status.allocation
        if self._client.served.negotiation_built_in and allocation and allocation.negotiated_by:
            return await self._status(claim, {"reservedFor": None, "deallocationRequested": True})
        return await self.clear(claim)

    async def _metadata(self, claim: ResourceClaim, fields: Mapping[str, Any]) -> ResourceClaim:
        body = {"metadata": {**fields, "resourceVersion": claim.metadata.resource_version}}
        written = await self._client.send_patch(claim, body, "", MERGE_PATCH)
        return self._claims.observe_answer(written)

    async def _status(self, claim: ResourceClaim, fields: Mapping[str, Any]) -> ResourceClaim:
        # Not a merge patch, which would drop the nulls inside opaque parameters.
        values = {f"/status/{name}": value for name, value in fields.items()}
        values["/metadata/resourceVersion"] = claim.metadata.resource_version
        steps = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        written = await self._client.send_patch(claim, steps, "status", JSON_PATCH)
        return self._claims.observe_answer(written)


def _reserved_for(consumers: Iterable[Consumer]) -> dict[str, Any]:
    return {"reservedFor": [consumer.wire() for consumer in consumers]}
