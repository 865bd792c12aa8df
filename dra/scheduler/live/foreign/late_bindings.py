"""Foreign pods that were bound just as their devices were taken back.

kube-scheduler's binding has no precondition but the pod's UID, so nothing we write can stop one
that it has decided on. The kubelet starts no pod whose claims are not reserved for it, so no
device is used twice; but the pod would wait for ever. Taking devices back leaves a mark on the pod,
by which any later process knows to look.
"""

import logging
import time
from collections.abc import Callable

from dra.api import kinds
from dra.api.base import VERSION_BUMP_ANNOTATION
from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.kube import ApiError
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.claims.ownership import negotiators_of
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import Status
from dra.scheduler.live.foreign.claims import ForeignClaims
from dra.scheduler.live.foreign.executor import ForeignExecutor
from dra.scheduler.live.foreign.selection import needs_us
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.ownership import OWNERSHIP

log = logging.getLogger(__name__)


class LateBindings:
    def __init__(
        self,
        profile: Profile,
        live: ClusterConnection,
        claims: ForeignClaims,
        is_foreign: Callable[[Pod], bool],
    ) -> None:
        self._profile = profile
        self._snapshot = profile.snapshot
        self._live = live
        self._pods = self._live.informer(kinds.POD)
        self._claims = claims
        self._is_foreign = is_foreign
        self._queue = WorkQueue(self._mend, first_backoff=1.0)

    async def run(self) -> None:
        for key in self._pods.objects:
            self._consider(key)
        self._pods.subscribe(lambda old, new: self._consider(new.key) if new else None)
        self._snapshot.listen(self._changed)
        await self._queue.run()

    def _changed(self, change: Change) -> None:
        old, new = change.old, change.new
        if change.kind is kinds.CLAIM and old and new and old.status != new.status:
            for key in self._snapshot.claim_users.get(new.key, ()):
                self._consider(key, change.cause)
        elif change.kind is OWNERSHIP:
            for key in self._pods.objects:
                self._consider(key)

    def _consider(self, key: str, cause: str = "") -> None:
        """Not for what its own try has assumed and forgotten, which would end its back-off."""
        if (pod := self._late_pod(key)) and pod.uid != cause:
            self._queue.add(key)

    def _late_pod(self, key: str) -> Pod | None:
        pod = self._pods.objects.get(key)
        if pod is None or VERSION_BUMP_ANNOTATION not in pod.metadata.annotations or pod.deleting:
            return None
        waits = pod.spec.node_name and pod.status.phase == "Pending"
        return pod if waits and self._is_foreign(pod) else None

    async def _mend(self, key: str) -> None:
        if (pod := self._late_pod(key)) is None:
            return
        try:
            for claim in self._claims.claims_of(pod):
                if self._is_on_another_node(claim, pod.spec.node_name):
                    await self._claims.take_back(claim, pod)
        except ApiError as error:
            log.warning("Cannot move the claims of pod %s yet: %s", key, error)
            raise Retry from error
        # A driver's controller allocates for a bound pod unasked, and goes first.
        claims = filter(None, map(self._snapshot.claims.stored.get, pod.claim_keys()))
        waiting = [claim for claim in claims if claim.status.allocation is None]
        if any(negotiators_of(self._snapshot, claim) for claim in waiting):
            return
        if not needs_us(self._snapshot, waiting):
            return
        if objection := await self._allocate(pod, pod.spec.node_name):
            message = (
                f"It was bound after its devices had been released: {objection.reason.rstrip('.')}."
                " Delete the pod, unless devices are about to become free on its node."
            )
            self._live.events.record(pod, "Warning", "FailedAllocation", message)
            raise Retry
        message = f"Allocated its claims again, on node {pod.spec.node_name}"
        self._live.events.record(pod, "Normal", "Allocated", message)

    async def _allocate(self, pod: Pod, node: str) -> Status | None:
        plan = self._profile.plan_on(pod, node, time.time())
        executor = ForeignExecutor(plan, self._profile, self._live, {}, self._claims)
        executor.begin()
        await executor.finish()
        return executor.plan.decisions[0].failure

    def _is_on_another_node(self, claim: ResourceClaim, node: str) -> bool:
        """Only by name: labels may have changed under a pod that uses the device."""
        reach = claim.status.allocation and claim.status.allocation.node_selector
        by_name = reach and not any(term.match_expressions for term in reach.node_selector_terms)
        return bool(reach and by_name and not reach.matches(node, {}))
