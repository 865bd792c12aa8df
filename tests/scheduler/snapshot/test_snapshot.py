"""Assumed state, and that churn leaves nothing behind."""

import random

import pytest

from dra.scheduler.framework import kinds
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.snapshot.worlds import CLASS, allocated, observed, random_object
from tests.scheduler.support import (
    begin,
    claim,
    decision_of,
    gpus,
    node,
    pod,
    profile_for,
)


def reserve(profile, candidate):
    decision = decision_of(profile, candidate, 0)
    if decision.node:
        begin(profile, decision)
    return decision.node


@pytest.fixture
def world():
    pods = [pod("a", claims=["shared"]), pod("b", claims=["shared"]), pod("c", claims=["own"])]
    snapshot = Snapshot([node("n1"), gpus("n1", 1), CLASS, claim("shared"), claim("own"), *pods])
    return snapshot, profile_for(snapshot), *pods


def test_an_assumed_allocation_lasts_until_its_last_pod_is_forgotten(world):
    snapshot, profile, a, b, c = world
    assert [reserve(profile, each) for each in (a, b, c)] == ["n1", "n1", ""]
    snapshot.put(claim("shared", metadata={"labels": {"touched": "yes"}}))
    snapshot.forget_resources(a)
    assert not reserve(profile, c)
    snapshot.forget_resources(b)
    assert reserve(profile, c)


def test_a_stored_allocation_ends_the_assumed_one_for_good(world):
    snapshot, profile, a, _, c = world
    reserve(profile, a)
    snapshot.put(allocated("shared", "elsewhere", 0, "x"))
    assert reserve(profile, c)
    snapshot.put(claim("shared"))
    assert snapshot.claims.current["ns/shared"].status.allocation is None


def test_an_update_to_an_assumed_pod_keeps_it_on_its_node():
    snapshot = Snapshot([node("n1"), pod("p", 3)])
    snapshot.assume(PodPlacement(pod("p"), "n1"))
    snapshot.put(pod("p", 3, metadata={"labels": {"a": "b"}}))
    assert snapshot.nodes["n1"].requested == {"cpu": 3000, "pods": 1}
    snapshot.put(pod("p", 3, nodeName="n1"))
    snapshot.forget_node(pod("p"))
    assert snapshot.nodes["n1"].requested == {"cpu": 3000, "pods": 1}


def test_a_heartbeat_is_no_event():
    snapshot, heard = Snapshot([node("n1")]), []
    snapshot.listen(heard.append)
    status = node("n1").status.replace(conditions=({"type": "Ready"},))
    snapshot.put(node("n1").replace(status=status))
    assert heard == []
    snapshot.put(node("n1", {"a": "b"}))
    assert [str(change) for change in heard] == ["NodeUpdate"]


@pytest.mark.parametrize("seed", range(6))
def test_after_long_churn_the_state_equals_that_of_a_fresh_start(seed):
    rng = random.Random(seed)
    fixed = [CLASS, claim("probe")]
    snapshot, stored = Snapshot(fixed), {}
    profile = profile_for(snapshot)
    for step in range(600):
        obj = random_object(rng)
        place = (kinds.kind_of(obj), obj.key)
        if rng.random() < 0.25:
            stored.pop(place, None)
            snapshot.store(*place, None)
        else:
            stored[place] = obj
            snapshot.put(obj)
        waiting = [info.pod for info in snapshot.pods.values() if not info.pod.spec.node_name]
        if waiting and reserve(profile, tried := rng.choice(waiting)):
            snapshot.forget_resources(tried)
            snapshot.forget_node(tried)
        if step % 100 == 99:
            fresh = Snapshot([*fixed, *stored.values()])
            assert observed(snapshot, profile) == observed(fresh, profile_for(fresh))
