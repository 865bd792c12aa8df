"""Which pods have to go together.

A gang can spare as many members as it has beyond its minimum, whichever they are. If it loses one
more, the rest cannot work, so they all go.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from dra.api.pods import Pod
from dra.scheduler.framework.eviction import EvictionPolicy, GangVictim, Victim
from dra.scheduler.plugins.preemption.costs import VictimPods, WholeGang, pods_of
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.requests import extended_devices
from dra.scheduler.snapshot.snapshot import Snapshot

# Deleting a static pod's mirror stops nothing.
_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


class _PlacedGang(NamedTuple):
    # Empty if it may not be evicted.
    whole: VictimPods
    # How many members may go without the rest: in all (None), and of each role that has a minimum.
    spare: Mapping[str | None, int]


class Victims:
    """For one preemptor and attempt. Ask about a pod before a trial removes any of its gang."""

    def __init__(self, snapshot: Snapshot, policy: EvictionPolicy, preemptor: Pod) -> None:
        self._snapshot = snapshot
        self._policy = policy
        self._preemptor = preemptor
        self._of: dict[PodInfo, VictimPods] = {}
        self._gangs: dict[Gang, _PlacedGang] = {}
        # The members of gangs that can spare some.
        self._elastic: dict[PodInfo, Gang] = {}

    def of(self, info: PodInfo) -> VictimPods:
        """The least that goes with the pod. Empty if it may not be evicted."""
        if info not in self._of:
            self._of[info] = self._find(info) if info.pod.spec.node_name else ()
        return self._of[info]

    def completed(self, victims: Collection[VictimPods]) -> Collection[VictimPods]:
        """With each gang that loses more than it can spare. Empty if one of those may not go."""
        if not self._elastic:
            return victims
        losses = Counter(
            (gang, role)
            for info in pods_of(victims)
            if (gang := self._elastic.get(info))
            for role in (None, gang.form.role(info.pod))
        )
        broken = (g for (g, role), n in losses.items() if n > self._gangs[g].spare.get(role, n))
        wholes = [self._gangs[gang].whole for gang in dict.fromkeys(broken)]
        return [*victims, *wholes] if all(wholes) else ()

    def _find(self, info: PodInfo) -> VictimPods:
        if info.leaving:
            return ()
        if gang := self._snapshot.gangs.of(info.pod):
            if gang is self._snapshot.gangs.of(self._preemptor):
                return ()
            if gang not in self._gangs:
                self._gangs[gang] = self._placed(gang)
            whole, spare = self._gangs[gang]
            if min(spare[None], spare.get(gang.form.role(info.pod), 1)) <= 0:
                return whole
            self._elastic[info] = gang
        members = (self._snapshot.pods.get(pod.uid) for pod in self._policy.victim_of(info.pod))
        placed = (m for m in members if m and m.pod.spec.node_name and not m.leaving)
        victim = tuple(sorted(placed, key=lambda member: member.pod.key))
        return victim if self._may_go(tuple([member.pod for member in victim])) else ()

    def _placed(self, gang: Gang) -> _PlacedGang:
        spec, members = gang.spec, sorted(gang.staying(), key=lambda member: member.pod.key)
        if len(members) == 1 or not spec.evicted_whole:
            return _PlacedGang((), {None: len(members)})
        whole = WholeGang(members)
        whole.victim = GangVictim(member.pod for member in members)
        whole.victim.devices = self._devices_of(members)
        roles = Counter(gang.form.role(member.pod) for member in members)
        spare: dict[str | None, int] = {role: roles[role] - n for role, n in spec.role_minimums}
        spare[None] = 0 if gang.starting else len(members) + gang.finished() - spec.minimum
        return _PlacedGang(whole if self._may_go(whole.victim) else (), spare)

    def _may_go(self, victim: Victim) -> bool:
        static = any(_MIRROR_ANNOTATION in pod.metadata.annotations for pod in victim)
        return not static and self._policy.may_evict(self._preemptor, victim)

    def _devices_of(self, members: Collection[PodInfo]) -> int:
        """Those of claims, or of device plugins if these are more: a claim may stand for them."""
        reserved = (self._snapshot.claims.reserved_for(member.pod.uid) for member in members)
        claimed = {
            (claim.uid if allocation.negotiated_by else "", each.driver, each.pool, each.device)
            for claims in reserved
            for claim in claims
            if (allocation := claim.status.allocation)
            for each in allocation.devices.results
            if not each.admin_access
        }
        return max(len(claimed), sum(extended_devices(member.requests) for member in members))
