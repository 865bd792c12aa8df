"""The allocated claims that a pod could have released by preemption."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from dra.api.base import object_key, parse_time
from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.controller.allocator import Allocator, Claim
from dra.controller.cache import ClusterCache, is_live
from dra.controller.claim_lifecycle import ClaimLifecycle
from dra.controller.views import held_view


@dataclass
class _AllocatedClaim:
    allocator: Allocator
    claim: ResourceClaim
    # Of its live pods.
    priorities: list[int]

    @cached_property
    def priority(self) -> float:
        return max(self.priorities, default=-math.inf)

    @cached_property
    def view(self) -> Claim:
        return held_view(self.allocator, self.claim)

    def importance(self) -> tuple[float, int, float, str]:
        """By priority, then by the number of pods, then by age."""
        created = parse_time(self.claim.metadata.creation_timestamp) or 0.0
        return self.priority, len(self.priorities), -created, self.claim.key


class PreemptionCandidates:
    def __init__(
        self, cache: ClusterCache, lifecycle: ClaimLifecycle, allocator: Allocator
    ) -> None:
        self._cache = cache
        self._lifecycle = lifecycle
        self._allocator = allocator
        # All waiting pods are answered in one go, and share this.
        self._ranked: list[_AllocatedClaim] = []
        self._ranked_at = -1

    def for_pod(self, pod: Pod) -> list[Claim]:
        """Least important first."""
        if pod.spec.node_name or pod.spec.preemption_policy == "Never":
            return []
        if self._ranked_at != self._cache.changes:
            self._ranked_at = self._cache.changes
            allocated = filter(None, map(self._candidate, self._lifecycle.held))
            self._ranked = sorted(allocated, key=_AllocatedClaim.importance)
        own = pod.claim_keys()
        lower = takewhile(lambda each: each.priority < pod.spec.priority, self._ranked)
        return [each.view for each in lower if each.claim.key not in own]

    def _candidate(self, uid: str) -> _AllocatedClaim | None:
        claim = self._cache.claims_by_uid.get(uid)
        if claim is None or claim.immediate or not self._lifecycle.is_ours(claim):
            return None
        priorities = []
        for consumer in claim.status.reserved_for:
            if not consumer.is_pod:
                return None
            pod = self._cache.pods.objects.get(object_key(claim.namespace, consumer.name))
            if pod and pod.uid == consumer.uid and is_live(pod):
                priorities.append(pod.spec.priority)
        return _AllocatedClaim(self._allocator, claim, priorities)
