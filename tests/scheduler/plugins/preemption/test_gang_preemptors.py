"""Evicting for a gang."""

from collections import Counter

import pytest

from dra.scheduler.offline.executor import OfflineExecutor
from dra.scheduler.offline.planner import Planner
from dra.scheduler.plugins.preemption import gang_search
from tests.scheduler.plugins.preemption.gang_scenes import URGENT, Racks, RandomRacks, member_of
from tests.scheduler.plugins.preemption.scenes import uid
from tests.support.device_bench import NOW

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def plan_for(profile, name="urgent-0", now=NOW):
    plan = profile.plan(profile.group_of(profile.snapshot.pods[uid(name)].pod), now)
    assert plan.decisions[0].code.name != "ERROR", plan.decisions[0].message(None)
    return plan


def outcome(scene):
    """The victims' names, and the nominated nodes."""
    plan = plan_for(scene.profile()[1])
    assert not plan.placements
    victims = sorted(each.victim.name for each in plan.evictions)
    return victims, sorted(each.node for each in plan.nominations if each.node)


def full(priorities):
    """Racks of nodes that one pod each fills. It has its node's name."""
    scene = Racks(**{rack: len(each) for rack, each in priorities.items()})
    for rack, each in priorities.items():
        for n, priority in enumerate(each):
            if priority is not None:
                scene.run(f"{rack}{n}", f"{rack}{n}", 8, priority)
    return scene


@pytest.mark.parametrize(
    ("priorities", "victims", "rack"),
    [
        ({"a": [1, 1, 1, 9], "b": [1, 1, 9, 9]}, [], None),
        ({"a": [1, 1, 1, 9], "b": [2, 2, 2, 2]}, ["b0", "b1", "b2", "b3"], "b"),
        ({"a": [1, 1, 1, 1], "b": [None, None, None, 1]}, ["b3"], "b"),
        ({"a": [1, 1, 1, 1], "b": [None, None, None, 2]}, ["a0", "a1", "a2", "a3"], "a"),
        ({"a": [3, 1, None, 2, 1]}, ["a1", "a3", "a4"], "a"),
    ],
)
def test_the_cheapest_domain_is_cleared_if_all_of_the_gang_then_fits(priorities, victims, rack):
    scene = full(priorities)
    scene.wait_gang("urgent", [8] * 4)
    evicted, nodes = outcome(scene)
    assert evicted == victims
    assert [node[0] for node in set(nodes)] == ([rack] * 4 if rack else [])


def test_two_victims_go_where_ten_would_also_do():
    scene = Racks(a=2)
    for node in scene.rack:
        for n, count in enumerate([1, 1, 4, 1, 1]):
            scene.run(f"{node}-{n}", node, count)
    scene.wait_gang("urgent", [4, 4])
    assert outcome(scene)[0] == ["a0-2", "a1-2"]


def test_early_victims_are_spared_if_a_later_gang_frees_enough():
    scene = Racks(a=5)
    scene.run("lone-0", "a0", 8)
    scene.run("lone-1", "a1", 8)
    scene.run_gang("job", ["a2", "a3", "a4"], 8)
    scene.wait_gang("urgent", [8] * 3)
    assert outcome(scene) == (["job-0", "job-1", "job-2"], ["a2", "a3", "a4"])


def test_a_budget_counts_the_victims_of_all_members():
    scene = Racks(a=3)
    for node in ("a0", "a1"):
        scene.run(node, node, 8, metadata={"labels": {"app": "x"}})
    scene.run("dearer", "a2", 8, priority=2)
    scene.budget("x", {"app": "x"}, allowed=1)
    scene.wait_gang("urgent", [8, 8])
    assert outcome(scene)[0] == ["a0", "dearer"]


def test_nobody_is_evicted_for_workers_whose_launcher_fits_nowhere():
    scene = full({"a": [1, 1]})
    for n in range(2):
        scene.wanting(f"urgent-{n}", URGENT, 8, metadata=member_of("urgent", 3))
    scene.pod("launcher", URGENT, cpu=65, metadata=member_of("urgent", 3))
    assert outcome(scene) == ([], [])


def test_room_is_made_for_the_minimum_only():
    scene = full({"a": [1, 1, 1]})
    for n in range(3):
        scene.wanting(f"urgent-{n}", URGENT, 8, metadata=member_of("urgent", 2))
    assert [len(each) for each in outcome(scene)] == [2, 2]


def test_a_gang_that_never_preempts_waits():
    scene = full({"a": [1, 1]})
    scene.wait_gang("urgent", [8, 8], preemptionPolicy="Never")
    assert outcome(scene) == ([], [])


def test_room_that_is_being_freed_is_awaited():
    scene = full({"a": [None, None], "b": [1, 1]})
    for node in ("a0", "a1"):
        scene.run(node, node, 8, metadata=LEAVING)
    scene.wait_gang("urgent", [8, 8])
    assert outcome(scene) == ([], ["a0", "a1"])


def test_the_free_nodes_of_a_gang_are_held_while_its_victims_end():
    scene = full({"a": [None, 1]})
    scene.wait_gang("urgent", [8, 8])
    scene.wanting("other", URGENT, 1)
    _, profile = scene.profile()
    OfflineExecutor(plan_for(profile), profile).begin()
    other = plan_for(profile, "other")
    assert not (other.placements or other.evictions)


def test_domains_that_counting_rules_out_cost_no_turn(monkeypatch):
    monkeypatch.setattr(gang_search, "TURNS_TO_FIND", 1)
    scene = full({**{rack: [1, 1, 9] for rack in "abcdef"}, "g": [2, 2, 2]})
    scene.wait_gang("urgent", [8] * 3)
    assert outcome(scene)[1] == ["g0", "g1", "g2"]


def check(scene, seen):
    rand = scene.random
    within, cpu = rand.choice(["rack", "rack", ""]), rand.choice([0, 0, 2, 5])
    counts = [rand.choice([1, 2, 3, 4, 4])] * rand.choice([2, 2, 3])
    if not (alike := rand.random() < 0.7):
        counts[0] = rand.choice([0, 1, 4])
    wanted = [(count, cpu) for count in counts]
    if scene.fits(wanted, within):
        return
    scene.wait_gang("urgent", counts, within=within, cpu=cpu)
    _, profile = scene.profile()
    plan = plan_for(profile)
    gone = {each.victim.name for each in plan.evictions}
    if not gone:
        assert not (alike and scene.fits(wanted, within, scene.evictable())), "missed"
        assert not any(each.node for each in plan.nominations)
        seen["hopeless"] += 1
        return
    assert gone <= scene.evictable() and not scene.breaks_a_gang(gone)
    nodes = [each.node for each in sorted(plan.nominations, key=lambda each: each.pod.name)]
    assert scene.holds(wanted, nodes, gone)
    assert not within or len({scene.rack[node] for node in nodes}) == 1
    for fewer in scene.allowed_sets(gone) if alike else ():
        assert fewer == gone or not scene.fits(wanted, within, fewer), f"{fewer} would do"

    # As the scheduler goes on: no second round follows, and then all of it starts.
    (executor := OfflineExecutor(plan, profile)).begin()
    again = plan_for(profile)
    assert not again.evictions and sum(bool(each.node) for each in again.nominations) == len(counts)
    executor.complete()
    assert len(plan_for(profile).placements) == len(counts)

    seen["alike" if alike else "unlike"] += 1
    for gang in {scene.running[name].gang for name in gone} - {""}:
        seen["spare" if scene.left_of(gang, gone) else "whole"] += 1


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.slow)])
def test_no_eviction_is_in_vain_and_no_part_of_a_gang_is_evicted(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            check(RandomRacks(seed), seen)
        except AssertionError as failure:
            pytest.fail(f"seed {seed}: {failure}")
    assert seen.keys() == {"hopeless", "alike", "unlike", "spare", "whole"}


def test_a_plan_waits_for_the_pods_that_leave_all_of_a_gang_s_nodes():
    scene = Racks(a=16)
    for node in scene.rack:
        scene.run(node, node, 8, metadata=LEAVING)
    for n in range(17):
        scene.wanting(f"urgent-{n}", URGENT, 8, metadata=member_of("urgent", 16))
    outcomes = Planner(scene.profile()[0]).plan(NOW)
    assert sum(bool(each.node) for each in outcomes) == 16
    assert sum(len(each.awaits) for each in outcomes) == 16
