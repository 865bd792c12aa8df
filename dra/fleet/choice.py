"""Choosing among clusters, given how each fits and what was chosen before. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dra.fleet.fit import Fit
from dra.fleet.resources import BindingStatus, PlacementBinding, PlacementSpec, Policy
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.status import PlainCause

OUTSCORED = "outscored: it fits, but other clusters rank higher"
NOT_TRIED = Fit(Status(Code.SKIP, "not tried: enough clusters are selected"))
_EXCLUDED = PlainCause("Change the Placement's policy, or the cluster's labels.")


@dataclass
class Candidate:
    """A cluster that one Placement may select, with its fit and its binding, if any."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    fit: Fit = NOT_TRIED
    binding: PlacementBinding | None = None

    @property
    def fits(self) -> bool:
        return self.fit.status.code is Code.SUCCESS

    @property
    def refused(self) -> bool:
        return self.fit.status.code in (Code.UNSCHEDULABLE, Code.UNRESOLVABLE)

    @property
    def excluded(self) -> bool:
        """Whether the policy does not allow it at all."""
        return self.fit.status.cause is _EXCLUDED

    @property
    def refusal(self) -> str:
        """Why it is not selected, if it is not."""
        return OUTSCORED if self.fits else self.fit.status.reason

    def promised(self, spec: PlacementSpec) -> bool:
        """Whether this very workload has its room there, so that how it fits now is no matter."""
        return self.binding is not None and self.binding.spec.workload == spec.workload

    def current(self, spec: PlacementSpec) -> bool:
        """Whether it has a binding that is not obsolete."""
        same_policy = self.binding and self.binding.spec.policy_hash == spec.policy_hash
        return bool(same_policy) and self.promised(spec)


def _excluded(why: str) -> Status:
    return Status(Code.UNRESOLVABLE, f"excluded: {why}", cause=_EXCLUDED)


def admit(policy: Policy, name: str, labels: Mapping[str, str]) -> Status:
    """Whether the policy allows a cluster at all."""
    if policy.type == "PickFixed" and name not in policy.cluster_names:
        return _excluded("it is not in clusterNames")
    if not policy.cluster_selector.matches(labels):
        return _excluded("it does not match clusterSelector")
    if policy.spread_by and policy.spread_by not in labels:
        return _excluded(f"it has no label {policy.spread_by} to spread by")
    return Status.success()


def to_assess(spec: PlacementSpec, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Promises are watched until they are in use. The rest matter only while some are missing."""
    missing = _most(spec.policy, candidates) > sum(each.current(spec) for each in candidates)
    return [c for c in candidates if (not _record(c).in_use if c.promised(spec) else missing)]


def choose(spec: PlacementSpec, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that are to have a binding, out of the clusters that the policy admits."""
    most, spread_by = _most(spec.policy, candidates), spec.policy.spread_by
    chosen = sorted((each for each in candidates if each.current(spec)), key=_rank)[:most]
    others = sorted((each for each in candidates if not each.current(spec)), key=_rank)
    # An obsolete binding is not lost merely because its cluster cannot be asked.
    able = [c for c in others if c.fits or c.promised(spec) or (c.binding and not c.refused)]
    # Nor is what runs given up for a changed workload that has nowhere else to go.
    outgrown = [c for c in others if c.refused and _record(c).in_use and not c.promised(spec)]
    crowd = Counter(each.labels.get(spread_by) for each in chosen)
    for pool in (able, outgrown):
        while pool and len(chosen) < most:
            best = min(pool, key=lambda each: crowd[each.labels.get(spread_by)])
            pool.remove(best)
            chosen.append(best)
            crowd[best.labels.get(spread_by)] += 1
    return chosen


def _most(policy: Policy, candidates: Sequence[Candidate]) -> int:
    return policy.wanted if policy.type == "PickN" else len(candidates)


def _record(candidate: Candidate) -> BindingStatus:
    return candidate.binding.status if candidate.binding else BindingStatus()


def _rank(candidate: Candidate) -> tuple[bool, bool, bool, int, str]:
    """Best first. A binding keeps the score that it was chosen with."""
    fit, binding = candidate.fit, candidate.binding
    in_use = fit.running or _record(candidate).in_use
    if binding:
        return False, not in_use, False, -binding.status.score, candidate.name
    return True, not in_use, bool(fit.status.reason), -fit.score, candidate.name
