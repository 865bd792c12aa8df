"""A group in, a plan out, and what the executor does with it."""

import pytest

from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import Code, Plugin, Status, kinds
from dra.scheduler.offline.executor import OfflineExecutor
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.snapshot.worlds import CLASS, STORAGE, allocated
from tests.scheduler.support import carry_out, claim, decision_of, gpus, node, pod, profile_for

NOMINATED = {"nominatedNodeName": "n1"}


class RefusesToReserve(Plugin):
    def reserve(self, state, candidate, node_name):
        return Status.unschedulable("no") if candidate.name == "refused" else None


class Gate(Plugin):
    def pre_enqueue(self, candidate):
        return Status.pending("not yet") if candidate.name == "gated" else None


def with_gpus(names, devices, *plugins):
    group = [pod(name, claims=[name]) for name in names]
    cluster = [node("n1"), gpus("n1", devices), CLASS, *map(claim, names)]
    return profile_for([*cluster, *group], *plugins), group


def held(snapshot):
    return set(snapshot.devices.ledger.claims), set(snapshot.nodes["n1"].pods)


def test_the_members_of_a_group_get_different_devices_and_planning_holds_none():
    profile, group = with_gpus("abc", 3)
    plan = profile.plan(group, 0)
    results = [each.claims[0].allocation.devices.results for each in plan.placements]
    assert sorted(result.device for [result] in results) == ["gpu-0", "gpu-1", "gpu-2"]
    assert held(profile.snapshot) == (set(), set())
    OfflineExecutor(plan, profile).run()
    assert [profile.snapshot.objects(kinds.POD)[p.key].spec.node_name for p in group] == ["n1"] * 3
    assert profile.snapshot.devices.overbooked() == []


def test_a_group_that_does_not_fit_whole_gets_nothing_and_evicts_nobody():
    group = [pod(name, 2, priority=9) for name in "abc"]
    profile = profile_for([node("n1", cpu=6), pod("low", 2, nodeName="n1"), *group])
    plan = profile.plan(group, 0)
    assert (plan.placements, plan.evictions) == ((), ())
    [decision] = plan.decisions
    assert decision.pod.name == "c" and "Insufficient cpu" in decision.message("ns")


def test_one_refusal_in_reserve_undoes_the_whole_group():
    profile, group = with_gpus(["a", "refused", "c"], 3, RefusesToReserve())
    OfflineExecutor(plan := profile.plan(group, 0), profile).run()
    assert [each.code for each in plan.decisions] == [Code.UNSCHEDULABLE] * 3
    assert held(profile.snapshot) == (set(), set())


def test_a_plan_gives_the_volume_of_a_refused_pod_to_the_next():
    pods = [pod(name, **shapes.mounting(f"data{n}")) for n, name in enumerate(["refused", "next"])]
    snapshot = Snapshot([node("n1"), *STORAGE[:-1], *pods])
    config = SchedulerConfig(profiles=[{"plugins": [{"name": f"{__name__}:RefusesToReserve"}]}])
    outcomes = Planner(snapshot, config).plan(0)
    assert [(each.pod.name, each.node) for each in outcomes] == [("refused", ""), ("next", "n1")]


def test_a_pod_with_scheduling_gates_holds_no_room_until_they_go():
    gated = pod("gated", 4, status=NOMINATED, schedulingGates=[{"name": "g"}])
    profile = profile_for([node("n1"), gated, other := pod("other", 1)])
    assert decision_of(profile, other, 0).node
    profile.snapshot.put(pod("gated", 4, status=NOMINATED))
    assert not decision_of(profile, other, 0).node


@pytest.mark.parametrize("holds", ["nomination", "claim"])
def test_a_pod_that_a_plugin_gates_is_tried_only_to_let_go(holds):
    reserved = allocated("own", "n1", 0, "gated") if holds == "claim" else claim("own")
    gated = pod("gated", 4, ["own"], status=NOMINATED if holds == "nomination" else None)
    profile = profile_for([node("n1"), gpus("n1", 1), CLASS, reserved, gated], Gate())
    assert profile.gate(gated) is None
    decision = decision_of(profile, gated, 0)
    assert (decision.node, decision.rejected_by) == ("", {"Gate"})
    assert decision.commits == (holds == "claim")
    carry_out(profile, decision)
    assert not profile.snapshot.nominees
