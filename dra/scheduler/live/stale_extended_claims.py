"""Deletes the claims for extended resources that their pods will never use, or use again.

Kubernetes deletes such a claim with its pod, but 1.34 leaves a finished pod its devices. And a
create that we had given up on may land after the pod was bound to a node with a device plugin.
"""

import logging
from collections.abc import Collection

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.api.extended_resources import extended_owner
from dra.api.pods import Pod
from dra.kube import ApiError
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.claims.extended_writes import ExtendedClaimWrites
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# The garbage collector usually deletes the claim of a deleted pod well within this.
_HEAD_START_SECONDS = 1.0


class StaleExtendedClaims:
    def __init__(
        self, snapshot: Snapshot, live: ClusterConnection, scheduler_names: Collection[str]
    ) -> None:
        self._snapshot = snapshot
        self._live = live
        self._scheduler_names = scheduler_names
        self._claims = live.informer(kinds.CLAIM)
        self._pods = live.informer(kinds.POD)
        self._writes = ExtendedClaimWrites(live)
        self._queue = WorkQueue(self._tidy)

    async def run(self) -> None:
        self._claims.subscribe(self._claim_changed)
        self._pods.subscribe(self._pod_changed)
        for claim in self._claims.objects.values():
            self._claim_changed(None, claim)
        await self._queue.run()

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new and self._looks_stale(new):
            self._queue.add_after(new.key, _HEAD_START_SECONDS)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for claim in self._snapshot.claims.extended_claims(old.uid) if old else ():
            self._claim_changed(None, claim)

    def _looks_stale(self, claim: ResourceClaim) -> bool:
        """The watch leaves finished pods out, and may be behind."""
        if not (owner := extended_owner(claim)):
            return False
        pod = self._pods.objects.get(f"{claim.namespace}/{owner.name}")
        return pod is None or pod.uid != owner.uid or _has_no_use_for(pod, claim)

    async def _tidy(self, key: str) -> None:
        claim = self._claims.objects.get(key)
        if not (claim and (owner := extended_owner(claim)) and self._looks_stale(claim)):
            return
        try:
            pod = await self._live.client.get(kinds.POD, claim.namespace, owner.name)
            if (
                pod
                and pod.uid == owner.uid
                and pod.spec.scheduler_name in self._scheduler_names
                and _has_no_use_for(pod, claim)
                and (not claim.deleting or claim.is_reserved_for(pod))
            ):
                await self._writes.delete(claim)
        except ApiError as error:
            log.warning("Cannot delete claim %s yet: %s", key, error)
            raise Retry from error


def _has_no_use_for(pod: Pod, claim: ResourceClaim) -> bool:
    return pod.finished or bool(pod.spec.node_name and claim.key not in pod.claim_keys())
