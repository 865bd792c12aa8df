"""Creating the claim for a pod's extended resources, naming it in the pod, and taking both back.

A create cannot be fenced, so one may land at any time. That is harmless: a new claim holds no
device, and its allocation is a write to a version that we have seen.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from dra.api import kinds
from dra.api.claims import PUBLISHED_FINALIZER, ResourceClaim
from dra.api.convert import V1
from dra.api.extended_resources import extended_owner
from dra.api.pods import ExtendedClaimStatus, Pod
from dra.kube import ApiError, Conflict, NotFound
from dra.kube.claims import ClaimWriter
from dra.kube.conflicts import retry_on_conflict
from dra.kube.transport import pause
from dra.scheduler.cluster.connection import ClusterConnection

log = logging.getLogger(__name__)

_GATE_REMEDY = (
    "Turn on the feature gate DRAExtendedResource (Kubernetes 1.34 or later), or ask for the "
    "class in a ResourceClaimTemplate."
)
_CREATE_REMEDY = (
    "Raise the namespace's ResourceQuota, or remove whatever else the refusal names. The "
    "scheduler's account needs create and delete on resourceclaims."
)
# For the watch to show a deletion.
_WATCH_SECONDS = 5.0


class ClaimRefused(Exception):
    """The cluster will not have the claim, on any node."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


class ExtendedClaimWrites:
    def __init__(self, live: ClusterConnection) -> None:
        self._live = live
        self._claims = live.informer(kinds.CLAIM)
        self._pods = live.informer(kinds.POD)
        self._writer = ClaimWriter(live.client, self._claims)

    async def create(self, claim: ResourceClaim, *, dry_run: bool = False) -> ResourceClaim | None:
        """None if a different claim has its name. Raises ClaimRefused and ApiError."""
        client = self._live.client
        if client.served.api_version(kinds.CLAIM) != V1:
            raise _not_served()
        body = claim.replace(metadata=claim.metadata.replace(uid="")).wire()
        stored: ResourceClaim | None
        try:
            stored = await client.create(kinds.CLAIM, body, dry_run=dry_run)
        except ApiError as error:
            if error.transient:
                raise
            # An earlier try of this very request may have landed, and used up the quota.
            again = isinstance(error, Conflict) or error.maybe_applied
            stored = await client.get(kinds.CLAIM, claim.namespace, claim.name) if again else None
            if stored is None and not isinstance(error, Conflict):
                raise ClaimRefused(str(error), _CREATE_REMEDY) from error
            if stored is None or stored.spec != claim.spec:
                return None
        if not dry_run:
            self._claims.observe(stored)
        return stored if extended_owner(stored) == extended_owner(claim) else None

    def names_a_claim(self, pod: Pod) -> bool:
        known = self._pods.objects.get(pod.key)
        return bool(known and known.status.extended_resource_claim_status)

    async def name_in_pod(self, pod: Pod, status: ExtendedClaimStatus | None) -> None:
        """With None, the pod names no claim. Raises ClaimRefused and ApiError."""

        async def write(current: Pod | None) -> None:
            if current is None or current.status.extended_resource_claim_status == status:
                return
            if status and current.spec.node_name:  # By somebody else, so our binding will fail.
                return
            fields = {"extendedResourceClaimStatus": status and status.wire()}
            written = await self._live.pods.patch_status(current, fields)
            if status and written.status.extended_resource_claim_status is None:
                raise _not_served()

        known = self._pods.objects.get(pod.key)
        current: Pod | None = known if known and known.uid == pod.uid else None
        await retry_on_conflict(write, current, partial(self._pods.reread, pod))

    async def delete(self, claim: ResourceClaim) -> None:
        """Its own pod must not be using it. Raises ApiError."""
        owner = extended_owner(claim)

        async def write(current: ResourceClaim | None) -> None:
            if current is None:
                return
            consumers = current.status.reserved_for
            if others := [each for each in consumers if not (owner and each.uid == owner.uid)]:
                # Somebody has named it in another pod. Kubernetes frees it when that has gone.
                current = await self._writer.reserve(current, others)
            else:
                # In this order, so that after a crash no device is held without the finalizer.
                if current.status.allocation:
                    current = await self._writer.clear(current)
                current = await self._writer.remove_finalizer(current, PUBLISHED_FINALIZER)
            await self._live.client.delete(current, if_unchanged=True)

        def gone() -> bool:
            known = self._claims.objects.get(claim.key)
            return known is None or known.uid != claim.uid or known.deleting

        first: ResourceClaim | None = claim
        with suppress(NotFound):
            await retry_on_conflict(write, first, partial(self._claims.reread, claim))
        await self._live.until(gone, [(kinds.CLAIM, claim.key)], _WATCH_SECONDS)

    async def undo(self, claim: ResourceClaim, pod: Pod, *, named: bool) -> None:
        """Returns only when the claim holds no device, and no allocation can still land.

        `named`: a write of the pod's status was sent.
        """
        failures = 0
        while True:
            try:
                if named:
                    # Or that write could land under a later attempt, on a node that needs no claim.
                    await self._live.pods.bump_version(pod)
                    await self.name_in_pod(pod, None)
                stored = await self._live.client.get(kinds.CLAIM, claim.namespace, claim.name)
                if stored and extended_owner(stored) == extended_owner(claim):
                    await self.delete(self._claims.observe(stored))
                return
            except ApiError as error:
                failures += 1
                log.warning("Cannot delete claim %s yet: %s", claim.key, error)
                await asyncio.sleep(pause(failures))


def _not_served() -> ClaimRefused:
    return ClaimRefused("the feature gate DRAExtendedResource is off", _GATE_REMEDY)
