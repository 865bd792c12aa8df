"""Who is evicted, and what is held meanwhile, decided on a snapshot."""

import pytest

from dra.devices.placement import solver_cache
from dra.scheduler.framework import Plugin, Status
from dra.scheduler.plugins.preemption import candidates, search
from tests.scheduler.plugins.preemption.scenes import Counting, Scene, uid
from tests.scheduler.support import decision_of
from tests.support.device_bench import NOW, claim, gpus, node_slice

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
NOMINATED = {"nominatedNodeName": "n"}


def labelled(**labels):
    return {"labels": labels}


@pytest.fixture
def scene():
    """One node with eight GPUs, four to a NUMA node."""
    made = Scene()
    made.node("n", gpus(8), cpu=8)
    return made


def fill(scene, priorities, node="n", **rest):
    for number, priority in enumerate(priorities):
        scene.holder(f"{node}{number}", priority, node, number, **rest)


def network_pool(scene, count):
    raw = scene.add(node_slice("far", gpus(count), allNodes=True))
    del raw["spec"]["nodeName"]


@pytest.mark.parametrize("big", ["a", "z"])
@pytest.mark.parametrize("bystanders", [0, 60])
def test_one_big_pod_goes_rather_than_four_small(scene, big, bystanders):
    fill(scene, [1] * 4, cpu=1)
    scene.holder(big, 1, "n", 4, 5, 6, 7, cpu=4)
    for number in range(bystanders):
        scene.pod(f"idle{number}", 1, "n")
    scene.wanting("urgent", 9, 4, cpu=1)
    assert scene.outcome("urgent") == ("n", [big])


def test_lower_priorities_count_before_fewer_pods(scene):
    fill(scene, [1] * 4)
    scene.holder("big", 2, "n", 4, 5, 6, 7)
    scene.wanting("urgent", 9, 4)
    assert scene.outcome("urgent") == ("n", ["n0", "n1", "n2", "n3"])


@pytest.mark.parametrize(
    ("budget", "victim"),
    [
        ({}, "dear"),
        ({"allowed": 1}, "guarded"),
        ({"namespace": "other"}, "guarded"),
        ({"disruptedPods": {"guarded": "2026-01-01T00:00:00Z"}}, "guarded"),
    ],
)
def test_budgets_count_before_priorities(scene, budget, victim):
    scene.pod("guarded", 1, "n", cpu=4, metadata=labelled(app="a"))
    scene.pod("dear", 5, "n", cpu=4)
    scene.budget("b", {"app": "a"}, **budget)
    scene.pod("urgent", 9, cpu=4)
    assert scene.outcome("urgent") == ("n", [victim])


def test_a_budget_is_broken_if_nothing_else_helps(scene):
    scene.pod("guarded", 1, "n", cpu=8)
    scene.budget("all", {})
    scene.pod("urgent", 9, cpu=4)
    assert scene.outcome("urgent") == ("n", ["guarded"])


def test_an_eviction_that_is_only_decided_has_spent_its_budget(scene):
    for name in "ab":
        scene.pod(name, 1, "n", cpu=2, metadata=labelled(app="a"))
    scene.pod("dear", 5, "n", cpu=4)
    scene.budget("b", {"app": "a"}, allowed=1)
    scene.pod("urgent", 9, cpu=4)
    snapshot, profile = scene.profile()
    snapshot.mark_evicted(snapshot.pods[uid("a")].pod)
    room = decision_of(profile, snapshot.pods[uid("urgent")].pod, NOW).room
    assert [victim.name for victim in room.victims] == ["dear"]


def test_among_equals_the_youngest_goes(scene):
    for name, day in [("a", 1), ("b", 3), ("c", 2)]:
        scene.pod(name, 1, "n", cpu=2, status={"startTime": f"2026-01-0{day}T00:00:00Z"})
    scene.pod("urgent", 9, cpu=4)
    assert scene.outcome("urgent") == ("n", ["b"])


@pytest.mark.parametrize(
    ("priorities", "expected"),
    [([1, 1, 9, 9, 1, 1, 9, 9], None), ([1, 1, 1, 9, 1, 2, 2, 2], ("n", ["n4", "n5", "n6", "n7"]))],
)
def test_gpus_on_the_wrong_numa_node_are_no_help(scene, priorities, expected):
    fill(scene, priorities)
    scene.wanting("urgent", 9, 4, match="numa")
    assert scene.outcome("urgent") == expected


@pytest.mark.parametrize(("second", "expected"), [(2, ("n", ["a", "b"])), (9, None)])
def test_a_shared_claim_is_freed_only_by_all_its_pods(scene, second, expected):
    scene.held("shared", "n", range(8), ["a", "b"])
    scene.pod("a", 1, "n", ["shared"])
    scene.pod("b", second, "n", ["shared"])
    scene.wanting("urgent", 9, 1)
    assert scene.outcome("urgent") == expected


def test_a_claim_allocated_by_hand_is_never_freed(scene):
    scene.held("manual", "n", range(8), ["a"])["metadata"]["finalizers"] = []
    scene.pod("a", 1, "n", ["manual"])
    scene.wanting("urgent", 9, 1)
    assert scene.outcome("urgent") is None


def test_the_holder_of_a_network_device_may_be_on_another_node():
    scene = Scene()
    scene.node("n", labels={"zone": "a"})
    scene.node("elsewhere")
    network_pool(scene, 1)
    scene.holder("remote", 1, "elsewhere", 0, pool="far")
    scene.wanting("urgent", 9, 1, nodeSelector={"zone": "a"})
    assert scene.outcome("urgent") == ("n", ["remote"])


def test_idle_claims_go_before_any_pod(scene):
    fill(scene, [1] * 4)
    scene.held("idle", "n", [4, 5])
    scene.held("spared", "n", [6])
    scene.wanting("urgent", 9, 3)
    room = scene.decide("urgent").room
    assert ([each.name for each in room.released], room.victims) == (["idle"], ())
    scene.wanting("greedy", 9, 5)
    assert scene.outcome("greedy") == ("n", ["n0"])


@pytest.mark.parametrize(
    "urgent",
    [{"preemptionPolicy": "Never"}, {"nodeSelector": {"no": "such"}}, {"cpu": 9}, {"priority": 1}],
)
def test_nobody_is_evicted_for(scene, urgent):
    scene.pod("low", 1, "n", cpu=8)
    scene.pod("urgent", **{"priority": 9, "cpu": 1} | urgent)
    assert scene.outcome("urgent") is None


def test_a_static_pod_is_no_victim(scene):
    scene.pod(
        "static", 1, "n", cpu=8, metadata={"annotations": {"kubernetes.io/config.mirror": ""}}
    )
    scene.pod("urgent", 9, cpu=1)
    assert scene.outcome("urgent") is None


@pytest.mark.parametrize("priority", [1, 20])
def test_a_leaving_pod_costs_nothing_and_is_not_evicted_again(scene, priority):
    fill(scene, [1] * 4)
    scene.holder("leaving", priority, "n", 4, 5, 6, 7, metadata=LEAVING)
    scene.wanting("urgent", 9, 4)
    assert scene.outcome("urgent") == ("n", [])
    scene.wanting("greedy", 9, 5)
    assert scene.outcome("greedy") == ("n", ["n0"])


def test_a_nomination_lasts_while_a_vanished_victim_keeps_its_claim(scene):
    scene.held("orphan", "n", range(8), ["gone"])
    scene.wanting("urgent", 9, 8, status=NOMINATED)
    assert scene.outcome("urgent") == ("n", [])


def test_lower_nominees_of_the_node_are_displaced(scene):
    scene.node("other", cpu=1)
    scene.pod("victim", 1, "n", cpu=8)
    scene.pod("lower", 5, cpu=4, status=NOMINATED)
    scene.pod("peer", 9, cpu=1, status=NOMINATED)
    scene.pod("away", 5, cpu=1, status={"nominatedNodeName": "other"})
    scene.pod("urgent", 9, cpu=6)
    assert [pod.name for pod in scene.decide("urgent").room.displaced] == ["lower"]


@pytest.mark.parametrize(("priority", "placed"), [(1, False), (9, False), (10, True)])
@pytest.mark.parametrize("network", [False, True])
def test_freed_devices_are_held_against_all_but_higher_priorities(priority, placed, network):
    scene = Scene()
    scene.node("n", () if network else gpus(4))
    scene.node("other")
    if network:
        network_pool(scene, 4)
    scene.held("going", "far" if network else "n", [0, 1], ["gone"])
    scene.wanting("urgent", 9, 4, status=NOMINATED)
    scene.wanting("rival", priority, 1)
    assert bool(scene.decide("rival").node) == placed


def test_only_what_the_nominee_needs_is_held(scene):
    scene.wanting("urgent", 9, 4, match="numa", status=NOMINATED)
    scene.wanting("modest", 1, 4)
    scene.wanting("greedy", 1, 5)
    assert (scene.decide("modest").node, scene.decide("greedy").node) == ("n", "")


def test_a_second_preemptor_does_not_count_on_the_room_of_the_first(scene):
    scene.holder("first-victim", 1, "n", 0, 1, 2, 3, metadata=LEAVING)
    scene.holder("low", 1, "n", 4, 5, 6, 7)
    scene.wanting("first", 9, 4, status=NOMINATED)
    scene.wanting("second", 9, 4)
    assert scene.outcome("second") == ("n", ["low"])
    assert scene.outcome("first") == ("n", [])


@pytest.mark.parametrize(("count", "node"), [(4, "n"), (5, "")])
def test_a_successor_cannot_join_a_claim_whose_release_is_awaited(scene, count, node):
    scene.held("shared", "n", range(4), ["victim"])
    scene.pod("victim", 1, "n", ["shared"], metadata=LEAVING)
    scene.wanting("urgent", 9, count, status=NOMINATED)
    scene.pod("successor", 1, claims=["shared"])
    assert scene.decide("successor").node == node


@pytest.mark.parametrize("users", [[], ["leaving"]], ids=["idle", "being-freed"])
def test_nobody_counts_on_the_allocated_claim_of_a_nominee(scene, users):
    scene.held("shared", "n", range(8), users)
    scene.pod("leaving", 1, "n", ["shared"] if users else [], cpu=2, metadata=LEAVING)
    scene.pod("low", 1, "n", cpu=4)
    scene.pod("urgent", 9, claims=["shared"], cpu=4, status=NOMINATED)
    scene.wanting("rival", 5, 1, cpu=2)
    assert scene.outcome("rival") is None


def test_a_nominee_whose_claim_has_gone_is_tried_and_so_loses_its_nomination(scene):
    scene.pod("urgent", 9, claims=["gone"], status=NOMINATED)
    snapshot, profile = scene.profile()
    assert profile.gate(snapshot.pods[uid("urgent")].pod) is None
    assert scene.outcome("urgent") is None


def test_the_message_names_nothing_of_another_namespace(scene):
    scene.holder("secret", 1, "n", *range(8), metadata={"namespace": "hidden"})
    scene.wanting("urgent", 9, 1)
    message = scene.decide("urgent").message("default")
    assert "evicting 1 pod(s) to make room on node n" in message
    assert "secret" not in message and "hidden" not in message


def beside(kind):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "a"}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_a_pod_is_evicted_for_an_anti_affinity(scene):
    scene.pod("foe", 2, "n", metadata=labelled(app="a"))
    scene.pod("bystander", 1, "n")
    scene.pod("urgent", 9, affinity=beside("podAntiAffinity"))
    assert scene.outcome("urgent") == ("n", ["foe"])


@pytest.mark.parametrize(("cpu", "expected"), [(4, ("n", ["other"])), (8, None)])
def test_the_pod_that_satisfies_an_affinity_stays(scene, cpu, expected):
    scene.pod("friend", 1, "n", cpu=4, metadata=labelled(app="a"))
    scene.pod("other", 2, "n", cpu=4)
    scene.pod("urgent", 9, cpu=cpu, affinity=beside("podAffinity"))
    assert scene.outcome("urgent") == expected


def test_nobody_is_evicted_for_a_refusal_that_no_trial_can_repeat(scene):
    class Closed(Plugin):
        def pre_filter(self, state, pod):
            return Status.unschedulable("closed")

    scene.pod("low", 1, "n", cpu=8)
    scene.pod("urgent", 9, cpu=1)
    assert scene.outcome("urgent", plugins=[Closed()]) is None


def test_an_undecided_search_evicts_nobody_and_is_retried_up_to_a_cap(scene, monkeypatch):
    monkeypatch.setattr(solver_cache, "_NODE_STEPS", 0)
    fill(scene, [1] * 8)
    scene.add(claim("c", "numa", a=2, b=2))
    scene.pod("urgent", 9, claims=["c"])
    snapshot, profile = scene.profile()
    decisions = [decision_of(profile, snapshot.pods[uid("urgent")].pod, NOW) for _ in range(4)]
    assert [decision.room for decision in decisions] == [None] * 4
    assert (decisions[0].retry_after, decisions[-1].retry_after) == (0, None)
    assert "ran out of budget" in decisions[-1].message(None)


def test_no_trial_runs_when_nobody_has_a_lower_priority(scene):
    fill(scene, [9] * 8)
    scene.wanting("peer", 9, 1)
    assert scene.outcome("peer", plugins=[counting := Counting()]) is None
    assert counting.trials == 0


def test_work_is_bounded_and_the_victims_are_still_minimal():
    scene = Scene()
    for name in "abcde":
        scene.node(name, gpus(24))
        fill(scene, [1] * 24, name)
    scene.wanting("urgent", 9, 12)
    _, victims = scene.outcome("urgent", plugins=[counting := Counting()])
    assert len(victims) == 12
    assert counting.trials < search.WORK_PER_PASS / 10


def test_samples_of_a_big_cluster_reach_every_node(monkeypatch):
    """No floor shows that all the nodes but one have a foe that cannot be evicted."""
    monkeypatch.setattr(candidates, "MOST_NODES", 2)
    scene = Scene()
    for number in range(8):
        scene.node(f"n{number}")
        scene.pod(f"low{number}", 1, f"n{number}")
        scene.pod(f"foe{number}", 1 if number == 5 else 9, f"n{number}", metadata=labelled(app="a"))
    scene.pod("urgent", 9, affinity=beside("podAntiAffinity"))
    decisions = [scene.decide("urgent", NOW + 10 * turn) for turn in range(20)]
    assert {d.room.nominated_node if d.room else d.retry_after for d in decisions} == {"n5", 10}


def test_the_one_node_that_counting_allows_is_found_without_a_sample(monkeypatch):
    monkeypatch.setattr(candidates, "MOST_NODES", 2)
    scene = Scene()
    for number in range(8):
        scene.node(f"n{number}", cpu=2)
        scene.pod(f"low{number}", 1, f"n{number}", cpu=1)
        scene.pod(f"other{number}", 1 if number == 5 else 9, f"n{number}", cpu=1)
    scene.pod("urgent", 9, cpu=2)
    assert scene.outcome("urgent") == ("n5", ["low5", "other5"])
