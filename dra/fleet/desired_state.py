"""What a choice looks like once it is stored: bindings, and a status made from them. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any

from dra.api.base import GROUP_VERSION, ObjectMeta, OwnerReference, format_time
from dra.api.text import printable
from dra.fleet.choice import OUTSCORED, Candidate
from dra.fleet.fit import DOES_NOT_FIT
from dra.fleet.resources import (
    PLACEMENT,
    PLACEMENT_LABEL,
    BindingSpec,
    BindingStatus,
    ClusterDecision,
    Placement,
    PlacementBinding,
    PlacementCondition,
    PlacementStatus,
    digest,
)
from dra.scheduler.framework import Code

MOST_SELECTED = 200
MOST_UNSELECTED = 20

_MOST_BYTES = 1000
_CONDITION = "Placed"
_OBSOLETE = "kept from before the Placement changed"


def owned_by(placement: Placement, name: str, labels: Mapping[str, str] = {}) -> ObjectMeta:
    owner = OwnerReference(
        api_version=GROUP_VERSION,
        kind=PLACEMENT.name,
        name=placement.name,
        uid=placement.uid,
        controller=True,
    )
    return ObjectMeta(
        name=name,
        namespace=placement.namespace,
        labels={PLACEMENT_LABEL: placement.name, **labels},
        owner_references=(owner,),
    )


def binding_for(placement: Placement, chosen: Candidate, sequence: int) -> PlacementBinding:
    """As it should be. A cluster that could not be asked changes nothing in it.

    Only a new promise takes `sequence`.
    """
    spec, fit, old = placement.spec, chosen.fit, chosen.binding
    reason = printable(fit.status.reason, _MOST_BYTES)
    status = BindingStatus(in_use=fit.running, score=fit.score, reason=reason)
    if old and chosen.promised(spec):
        asked = chosen.fits or chosen.refused
        status = status.replace(score=old.status.score) if asked else old.status
        sequence = old.spec.sequence
    elif old and not chosen.fits:
        return old
    # A repeated create then finds the first, and a Placement made anew does not.
    suffix = digest(f"{placement.uid}/{chosen.name}")
    name = f"{placement.name}-{chosen.name[:100].rstrip('.-')}-{suffix}"
    return PlacementBinding(
        metadata=old.metadata if old else owned_by(placement, name),
        spec=BindingSpec(
            cluster=chosen.name,
            workload=spec.workload,
            policy_hash=spec.policy_hash,
            sequence=sequence,
        ),
        status=status,
    )


def status_of(
    placement: Placement,
    bindings: Sequence[PlacementBinding],
    candidates: Sequence[Candidate],
    notes: Sequence[str],
    now: float,
    failure: str = "",
) -> PlacementStatus:
    """Equal to the stored one if nothing has changed. `failure` is that of a binding's write."""
    current = [each for each in bindings if each.spec.workload == placement.spec.workload]
    doubtful = [each.spec.cluster for each in current if each.status.reason]
    policy = placement.spec.policy
    message = f"{len(current)} selected"
    message += "" if policy.type == "PickAll" else f" of {policy.wanted} wanted"
    if failure:
        state = "False", "WriteFailed"
        message += f"; a binding could not be written: {failure}"
    elif len(current) < policy.wanted:
        state = "False", "TooFewClusters"
    elif doubtful:
        state = "Unknown", "Unconfirmed"
        message += f"; the fit is not sure on {', '.join(sorted(doubtful))}"
    else:
        state = "True", "Selected"
    decisions = _decisions(placement, bindings, candidates)
    condition = _condition(placement, *state, "; ".join((message, *notes)), now)
    return PlacementStatus(decisions=decisions, conditions=(condition,))


def invalid_status(
    placement: Placement, bindings: Sequence[PlacementBinding], problem: str, now: float
) -> PlacementStatus:
    condition = _condition(placement, "False", "InvalidWorkload", problem, now)
    return PlacementStatus(decisions=_decisions(placement, bindings, ()), conditions=(condition,))


def in_full(model: BindingStatus | PlacementStatus) -> dict[str, Any]:
    """With its defaults, which a merge patch needs to undo earlier values."""
    return model.model_dump(mode="json", by_alias=True)


def _decisions(
    placement: Placement, bindings: Sequence[PlacementBinding], candidates: Sequence[Candidate]
) -> tuple[ClusterDecision, ...]:
    """Selected clusters, then those that the policy admits, then the rest; each by name."""
    selected = {
        b.spec.cluster: b.status.reason if b.spec.workload == placement.spec.workload else _OBSOLETE
        for b in bindings
    }
    up_to_date = any(
        each.observed_generation == placement.metadata.generation
        for each in placement.status.conditions
    )
    earlier = {d.cluster: d.reason for d in placement.status.decisions if up_to_date}
    refusals = {
        each.name: _refusal(each, earlier.get(each.name, ""))
        for each in candidates
        if each.name not in selected
    }
    excluded = {each.name for each in candidates if each.excluded}
    shown = sorted(refusals, key=lambda name: (name in excluded, name))
    return tuple(
        ClusterDecision(cluster=name, selected=name in selected, reason=(selected | refusals)[name])
        for name in (*sorted(selected)[:MOST_SELECTED], *shown[:MOST_UNSELECTED])
    )


def _refusal(candidate: Candidate, earlier: str) -> str:
    """A cluster that was not asked this time keeps the answer that it gave last."""
    code = candidate.fit.status.code
    answered = earlier.startswith((DOES_NOT_FIT, OUTSCORED))
    if (code is Code.SKIP and answered) or (code is Code.PENDING and earlier):
        return earlier
    return printable(candidate.refusal, _MOST_BYTES)


def _condition(
    placement: Placement, status: str, reason: str, message: str, now: float
) -> PlacementCondition:
    same = (c for c in placement.status.conditions if (c.type, c.status) == (_CONDITION, status))
    return PlacementCondition(
        type=_CONDITION,
        status=status,
        reason=reason,
        message=printable(message, _MOST_BYTES),
        last_transition_time=next((c.last_transition_time for c in same), format_time(now)),
        observed_generation=placement.metadata.generation,
    )
