"""Which clusters get a binding, and what is stored about them."""

import pytest

from dra.api.base import ObjectMeta
from dra.fleet import desired_state
from dra.fleet.choice import NOT_TRIED, Candidate, admit, choose, to_assess
from dra.fleet.fit import Fit
from dra.fleet.members import NOT_READ
from dra.fleet.resources import (
    BindingSpec,
    BindingStatus,
    Placement,
    PlacementBinding,
    PlacementSpec,
    Policy,
)
from dra.scheduler.framework import Code, Status

FULL = Fit(Status.unschedulable("does not fit: full"))
AWAY = Fit.unknown("away")


def roomy(score=0, doubt=""):
    return Fit(Status(Code.SUCCESS, doubt), score)


def pick(number, **policy):
    policy = Policy(type="PickN", number_of_clusters=number, **policy)
    return PlacementSpec(workload="now", policy=policy)


def bound(name, fit=NOT_TRIED, workload="now", policy=None, labels=None, **status):
    policy = policy or pick(1).policy_hash
    spec = BindingSpec(cluster=name, workload=workload, policy_hash=policy)
    binding = PlacementBinding(spec=spec, status=BindingStatus(**status))
    return Candidate(name, labels or {}, fit, binding)


def names(candidates):
    return "".join(sorted(each.name for each in candidates))


def stored(spec):
    return Placement(metadata=ObjectMeta(name="p", uid="u", generation=1), spec=spec)


def test_sure_fits_come_first_and_then_the_roomiest():
    fits = {"a": roomy(9, "not sure"), "b": roomy(1), "c": roomy(2), "d": FULL, "e": AWAY}
    candidates = [Candidate(name, fit=fit) for name, fit in fits.items()]
    assert [names(choose(pick(n), candidates)) for n in range(5)] == ["", "c", "bc", "abc", "abc"]
    assert names(choose(PlacementSpec(workload="now"), candidates)) == "abc"


def test_spreading_counts_the_clusters_that_are_bound():
    spec = pick(3, spread_by="region")
    candidates = [
        bound("a", policy=spec.policy_hash, labels={"region": "eu"}),
        *(
            Candidate(name, {"region": region}, roomy(score))
            for name, region, score in (("b", "eu", 9), ("c", "us", 5), ("d", "us", 4))
        ),
        Candidate("e", {"region": "asia"}, roomy(0)),
    ]
    assert names(choose(spec, candidates)) == "ace"
    assert "no label region" in admit(spec.policy, "f", {}).reason


def test_lowering_n_withdraws_obsolete_then_unused_then_lowest_scored():
    candidates = [
        bound("o", policy="earlier", in_use=True, score=99),
        bound("u", score=50),
        bound("l", in_use=True, score=1),
        bound("h", in_use=True, score=2),
    ]
    kept = [names(choose(pick(n), candidates)) for n in (4, 3, 2, 1)]
    assert kept == ["hlou", "hlu", "hl", "h"]


@pytest.mark.parametrize(
    ("incumbent", "with_rival", "alone"),
    [
        (bound("a", FULL), "a", "a"),
        (bound("a", AWAY), "a", "a"),
        (bound("a", FULL, policy="earlier"), "a", "a"),
        (bound("a", roomy(), "earlier"), "a", "a"),
        (bound("a", AWAY, "earlier"), "a", "a"),
        (bound("a", FULL, "earlier", in_use=True), "b", "a"),
        (bound("a", FULL, "earlier"), "b", ""),
    ],
)
def test_when_a_binding_stays(incumbent, with_rival, alone):
    assert names(choose(pick(1), [incumbent, Candidate("b", fit=roomy(99))])) == with_rival
    assert names(choose(pick(1), [incumbent])) == alone


def test_only_what_is_missing_or_not_yet_in_use_is_planned():
    candidates = [bound("a", in_use=True), bound("b"), Candidate("c")]
    assert [names(to_assess(pick(n), candidates)) for n in (2, 3)] == ["b", "bc"]


def test_the_hash_that_bindings_store_never_changes():
    assert pick(1).policy_hash == pick(7).policy_hash == "a6097c1204"
    assert pick(1, spread_by="region").policy_hash != pick(1).policy_hash


@pytest.mark.parametrize("candidate", [bound("a", AWAY, score=3), bound("a", FULL, "earlier")])
def test_a_binding_is_left_alone_without_news(candidate):
    assert desired_state.binding_for(stored(pick(1)), candidate, 7) == candidate.binding


def test_a_new_workload_is_not_in_use_yet():
    revived = desired_state.binding_for(
        stored(pick(1)), bound("a", roomy(4), "earlier", in_use=True), 7
    )
    assert (revived.spec.workload, revived.status) == ("now", BindingStatus(score=4))


@pytest.mark.parametrize(
    ("candidate", "sequence"),
    [
        (Candidate("a", fit=roomy()), 7),
        (bound("a", roomy(), "earlier"), 7),
        (bound("a", roomy(), policy="earlier"), 0),
    ],
)
def test_only_a_new_promise_goes_to_the_back(candidate, sequence):
    assert desired_state.binding_for(stored(pick(1)), candidate, 7).spec.sequence == sequence


@pytest.mark.parametrize(
    ("candidate", "state"),
    [
        (bound("a"), ("True", "Selected")),
        (bound("a", reason="not sure"), ("Unknown", "Unconfirmed")),
        (bound("a", workload="earlier"), ("False", "TooFewClusters")),
    ],
)
def test_the_condition(candidate, state):
    [condition] = desired_state.status_of(
        stored(pick(1)), [candidate.binding], [], (), 0
    ).conditions
    assert (condition.status, condition.reason) == state


def test_the_status_is_bounded_and_survives_cycles_that_ask_nobody():
    placement = stored(pick(300))
    bindings = [bound(f"b{n}").binding for n in range(300)]
    first = desired_state.status_of(
        placement, bindings, [Candidate(f"c{n}", fit=FULL) for n in range(50)], (), 0
    )
    assert [each.selected for each in first.decisions] == [True] * 200 + [False] * 20
    for fit in (NOT_TRIED, NOT_READ):
        silent = [Candidate(f"c{n}", fit=fit) for n in reversed(range(50))]
        assert (
            desired_state.status_of(placement.replace(status=first), bindings, silent, (), 99)
            == first
        )
