"""Which pods are moved, and which never are."""

from itertools import count

import pytest

from dra.api import kinds
from dra.api.job_failures import Job
from dra.scheduler.offline.defrag.movable import MoveLimits
from dra.scheduler.offline.defrag.plan import defragment, obstacle
from tests.scheduler.defrag.scenes import Scene
from tests.scheduler.gangs.racks import marks


def blocked_by(**options):
    """Only moving `small` lets `big` start."""
    scene = Scene(a=[], b=[]).running("fixed", "b", 4, owner=None).waiting("big", 8)
    return scene.running("small", "a", 1, **options)


def test_the_node_with_the_fewest_pods_is_emptied():
    plan = Scene(a=[1, 1, 1], b=[2], c=[1, 4]).waiting("big", 8).plan()
    assert [move.pod.name for move in plan.moves] == ["b-0"]
    assert [(pod.name, node) for pod, node in plan.starts] == [("big", "b")]
    assert plan.is_fewest


def test_a_replacement_may_need_a_move_of_its_own():
    scene = Scene(a=[4], b=[2], c=[]).waiting("big", 8)
    scene.running("x", "b", 4, owner=None).running("y", "c", 6, owner=None)
    assert scene.moves() == {"a-0": "b", "b-0": "c"}


def test_two_pods_may_change_places():
    scene = Scene(a=[3], b=[2]).running("x", "a", 4, owner=None).running("y", "b", 5, owner=None)
    assert scene.waiting("new", 2).moves() == {"a-0": "b", "b-0": "a"}


def test_shares_are_gathered_on_one_device_of_their_node():
    shared = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "80Gi"}}}
    scene = Scene().node("a", 2, device=shared).waiting("whole", 1)
    scene.running("x", "a", 1, share=(0, "20Gi")).running("y", "a", 1, None, share=(1, "30Gi"))
    assert scene.moves() == {"x": "a"}


def test_a_pod_without_devices_gives_up_the_cpu_of_a_gpu_node():
    scene = Scene(a=[]).node("plain", 0).running("web", "a", 0, cpu=12).waiting("big", 8, cpu=8)
    assert scene.moves() == {"web": "plain"}


@pytest.mark.parametrize(
    ("options", "moves"),
    [
        ({}, True),
        ({"owner": ("apps/v1", "StatefulSet")}, True),
        ({"owner": ("batch/v1", "Job")}, True),
        ({"priority": -1}, True),
        ({"priority": 1}, False),
        ({"owner": None}, False),
        ({"owner": ("apps/v1", "DaemonSet")}, False),
        ({"owner": ("batch.volcano.sh/v1alpha1", "Job")}, False),
        ({"nodeSelector": {"rack": "a"}}, False),
        ({"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}]}, False),
        ({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}, False),
    ],
)
def test_who_may_be_moved(options, moves):
    plan = blocked_by(**options).plan()
    assert [move.pod.name for move in plan.moves] == ["small"] * moves
    assert [pod.name for pod in plan.waiting] == ["big"] * (not moves)


def test_limits_that_the_snapshot_does_not_show():
    assert blocked_by().moves(limits=MoveLimits(evictions_left={"web": 1}))
    assert not blocked_by().moves(limits=MoveLimits(evictions_left={"web": 0}))
    assert not blocked_by().moves(limits=MoveLimits(lambda pod: pod.name != "small"))
    assert not blocked_by().moves(limits=MoveLimits(lambda pod: pod.name != "big"))


@pytest.mark.parametrize(
    ("spec", "failed", "left"),
    [
        ({}, 2, 4),
        ({"backoffLimit": 0}, 0, 0),
        ({"backoffLimitPerIndex": 1}, 0, None),
        ({"backoffLimit": 99, "backoffLimitPerIndex": 0}, 0, 0),
        ({"backoffLimit": 0, "rules": [("Ignore", "DisruptionTarget")]}, 0, None),
        ({"rules": [("FailJob", "DisruptionTarget")]}, 0, 0),
        ({"rules": [("FailJob", ""), ("Ignore", "DisruptionTarget")]}, 0, 0),
        ({"rules": [("FailJob", "Other")]}, 0, 6),
    ],
)
def test_how_many_evictions_a_job_outlives(spec, failed, left):
    rules = [
        {"action": action, "onPodConditions": [{"type": on}] if on else []}
        for action, on in spec.get("rules", ())
    ]
    spec = spec | {"podFailurePolicy": {"rules": rules}}
    assert Job.model_validate({"spec": spec, "status": {"failed": failed}}).evictions_left() == left


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_a_budget_counts_the_moves_for_all_waiting_pods(allowed):
    scene = Scene(a=[1], b=[1], c=[]).running("fixed", "c", 4, owner=None).budget(allowed)
    plan = scene.waiting("one", 8).waiting("two", 8).plan()
    assert (len(plan.moves), len(plan.starts)) == (allowed, allowed)


def test_a_pod_under_two_budgets_stays_since_no_eviction_of_it_is_accepted():
    scene = Scene(a=[1], b=[1]).waiting("big", 8).budget(5)
    assert len(scene.plan().moves) == 1
    assert not scene.budget(5, "another").plan().moves


@pytest.mark.parametrize(("size", "moved"), [(2, {"m-0", "m-1"}), (1, {"m-0"})])
def test_a_gang_moves_whole_unless_it_can_spare_the_member(size, moved):
    scene = Scene(a=[], b=[]).running("fixed", "b", 4, owner=None).waiting("big", 8)
    for name, node in (("m-0", "a"), ("m-1", "b")):
        scene.running(name, node, 2, metadata=marks("m", size))
    assert scene.moves() == dict.fromkeys(moved, "b")


def test_a_moved_gang_stays_in_one_rack():
    scene = Scene(a1=[], a2=[], b1=[], b2=[]).waiting("big", 8)
    for node, held in (("a2", 6), ("b1", 6), ("b2", 6)):
        scene.running(f"fixed-{node}", node, held, owner=None)
    for name, node in (("m-0", "a1"), ("m-1", "a2")):
        scene.running(name, node, 2, metadata=marks("m", 2, "rack"))
    assert sorted(scene.moves().values()) == ["b1", "b2"]


def test_a_gang_gets_the_rack_that_takes_the_fewest_moves_and_only_its_minimum():
    scene = Scene(a1=[], a2=[1, 1, 1], b1=[1], b2=[2], c1=[4])
    plan = scene.gang("g", 2, 8, "rack", count=3).plan()
    assert {move.pod.name for move in plan.moves} == {"b1-0", "b2-0"}
    assert sorted(node for _, node in plan.starts) == ["b1", "b2"]
    assert [pod.name for pod in plan.waiting] == ["g-2"]


def test_racks_whose_pods_have_no_place_do_not_use_the_budget_up():
    """They look cheapest, but no node has four GPUs free."""
    hard = {f"{rack}{number}": [4, 1] for rack in "abcdefgh" for number in range(3)}
    easy = {f"z{number}": [2, 2, 1] for number in range(3)}
    plan = Scene(**hard, **easy).gang("g", 3, 8, "rack").plan(seconds=400, clock=count().__next__)
    assert (len(plan.moves), len(plan.starts)) == (9, 3)


def test_pods_that_fit_or_only_await_a_terminating_one_need_no_move():
    leaving = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    plan = blocked_by(metadata=leaving).waiting("little", 4).plan()
    assert not plan.moves
    assert {pod.name: node for pod, node in plan.fit_now} == {"big": "a", "little": "b"}


def test_the_snapshot_is_left_as_it_was():
    planner = Scene(a=[1, 1, 1], b=[2], c=[1, 4]).gang("g", 2, 6).planner()
    snapshot = planner.snapshot

    def state():
        pods = {uid: info.pod for uid, info in snapshot.pods.items()}
        return pods, dict(snapshot.claims.current), snapshot.devices.counts()

    before, first = state(), defragment(planner, 0.0)
    assert first.moves
    assert state() == before
    assert defragment(planner, 0.0) == first


def test_out_of_time_it_returns_the_moves_so_far_and_names_the_rest():
    scene = Scene(**{f"n{number}": [1] for number in range(6)})
    for number in range(4):
        scene.waiting(f"big-{number}", 8)
    sizes = set()
    for seconds in range(0, 60, 5):
        plan = scene.plan(seconds=seconds, clock=count().__next__)
        assert len(plan.moves) == len(plan.starts) == 4 - len(plan.undecided)
        sizes.add(len(plan.starts))
    assert len(sizes) > 2


def test_a_plan_is_checked_against_a_later_snapshot():
    plan = blocked_by().plan()

    def after(scene):
        return obstacle(scene.planner(), plan, 0.0, MoveLimits())

    assert not after(blocked_by().running("other", "b", 3))
    assert "no longer fit" in after(blocked_by().running("other", "b", 4))
    assert "no longer fit" in after(blocked_by().running("other", "a", 1))
    assert "no longer all be moved" in after(blocked_by().budget(0))
    planner = blocked_by().planner()
    planner.snapshot.store(kinds.POD, "ns/big", None)
    assert "ns/big has gone" in obstacle(planner, plan, 0.0, MoveLimits())
