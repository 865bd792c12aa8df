"""A pod whose claim for extended resources the cluster has refused, as a quota does.

Until a dry run of the create passes, the pod takes no device and nobody is evicted for one.
"""

from dataclasses import dataclass

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.runtime.workqueue import backoff
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.status import PlainCause
from dra.scheduler.snapshot.snapshot import Snapshot

_DRY_RUN_BACKOFF = (1.0, 30.0)


@dataclass
class RefusedClaim:
    # None unless a refusal stands.
    claim: ResourceClaim | None = None
    reason: str = ""
    remedy: str = ""
    count: int = 0
    next_dry_run: float = 0.0

    @staticmethod
    def of(snapshot: Snapshot, pod: Pod) -> "RefusedClaim":
        info = snapshot.pods.get(pod.uid)
        if info is None:
            return RefusedClaim()
        return info.memory.get(RefusedClaim) or info.memory.put(RefusedClaim())

    def note(self, claim: ResourceClaim, reason: str, remedy: str, now: float) -> None:
        self.claim, self.reason, self.remedy = claim, reason, remedy
        self.count += 1
        self.next_dry_run = now + backoff(self.count, *_DRY_RUN_BACKOFF)

    def status(self, now: float) -> Status:
        wait = self.next_dry_run - now
        return Status(
            Code.UNRESOLVABLE,
            f"the claim for its extended resources was refused: {self.reason}",
            wait if wait > 0 else backoff(self.count + 1, *_DRY_RUN_BACKOFF),
            PlainCause(self.remedy),
        )
