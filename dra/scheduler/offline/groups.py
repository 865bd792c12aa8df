"""The waiting pods that start together, and where they fit with nobody evicted."""

from collections import Counter
from collections.abc import Sequence

from dra.api.pods import Pod
from dra.scheduler.cycle.gangs.search import GangSearch
from dra.scheduler.cycle.profile import Profile
from dra.scheduler.framework import CycleState
from dra.scheduler.snapshot.placement import PodPlacement


def placements_for(profile: Profile, group: Sequence[Pod], now: float) -> list[PodPlacement]:
    """`group` is from `Profile.group_of`. Empty if it does not fit. Changes nothing."""
    gang = profile.snapshot.gangs.of(group[0])
    if gang and profile.gang_gate.goes_together(gang):
        decisions = GangSearch(profile, gang, group, now).run().decisions
    else:
        decisions = [profile.decide(group[0], CycleState(now), ())]
    return [decision.placement for decision in decisions if decision.placement]


def needed_members(profile: Profile, group: Sequence[Pod]) -> list[Pod]:
    """The oldest that make up a gang's minimum, and those of its roles."""
    gang = profile.snapshot.gangs.of(group[0])
    if not gang or len(group) <= max(gang.needed(), 1):
        return list(group)
    lacking = Counter(dict(gang.spec.role_minimums))
    lacking.subtract(gang.form.role(info.pod) for info in gang.staying())
    first, others = list[Pod](), list[Pod]()
    for pod in group:
        role = gang.form.role(pod)
        (first if lacking[role] > 0 else others).append(pod)
        lacking[role] -= 1
    return [*first, *others][: max(gang.needed(), len(first), 1)]
