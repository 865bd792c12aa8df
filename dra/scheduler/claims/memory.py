"""What the plugin remembers of a pod between attempts. Losing it costs time, not correctness."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field

from dra.api.claims import ResourceClaim
from dra.api.pods import Pod
from dra.runtime.workqueue import backoff
from dra.scheduler.snapshot.snapshot import Snapshot

_FREE_ROLLBACKS = 2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
# Only by allocating can a gang learn that a driver has too little for it, and that may last.
LONGEST_GANG_PAUSE = 60.0


@dataclass(frozen=True)
class Refusal:
    """A driver's refusal of a node."""

    driver: str
    reason: str
    # The node's at the time. With other labels, it is worth asking again.
    labels: Mapping[str, str]


@dataclass(frozen=True)
class NomineeClaims:
    """A nominee's claims as they would be allocated, and all that this depends on."""

    given: object
    claims: list[ResourceClaim]


@dataclass
class ClaimMemory:
    # It was last refused for lack of devices, so that more of them would help.
    short_of_devices: bool = False
    # Even with every device free, no node would do.
    beyond_releases: bool = False
    # A policy has refused a node in its last cycle, perhaps for this pod alone.
    refused_by_policy: bool = False
    # How often the solver's budget has been raised for it.
    effort: int = 0
    # A policy has failed on the node that was chosen for it.
    policy_failed: bool = False
    # Dropped when the pod is placed, or it would keep its pools' past alive while it runs.
    plan: NomineeClaims | None = None
    rollbacks: int = 0
    not_before: float = 0.0
    # The refused nodes that no longer fit in the context's list; since when, and under which
    # of the drivers' epochs.
    refused: dict[str, Refusal] = field(default_factory=dict)
    refused_since: float = 0.0
    epochs: dict[str, str] = field(default_factory=dict)

    def note_rollback(self, pod: Pod, now: float, longest: float = _LONGEST_PAUSE) -> None:
        """Two pods that each got half of what both need must not try again in step."""
        self.rollbacks += 1
        if self.rollbacks > _FREE_ROLLBACKS:
            jitter = random.Random(f"{pod.uid}{self.rollbacks}").uniform(0.5, 1.0)
            self.not_before = now + jitter * backoff(
                self.rollbacks - _FREE_ROLLBACKS, _FIRST_PAUSE, longest
            )


def memory_of(snapshot: Snapshot, pod: Pod) -> ClaimMemory:
    info = snapshot.pods.get(pod.uid)
    if info is None:
        return ClaimMemory()
    return info.memory.get(ClaimMemory) or info.memory.put(ClaimMemory())
