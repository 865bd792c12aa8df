"""A gang as the victim of a lone pod."""

from collections import Counter

import pytest

from dra.scheduler.plugins.preemption import candidates
from tests.scheduler.plugins.preemption.gang_scenes import URGENT, Racks, RandomRacks, member_of
from tests.scheduler.plugins.preemption.scenes import Counting
from tests.support.pod_groups import VOLCANO, naming, pod_group


def test_two_notebooks_go_rather_than_one_rank_of_a_large_job():
    scene = Racks(a=8)
    scene.run_gang("job", [f"a{n}" for n in range(7)], 8)
    for n in range(8):
        scene.run(f"notebook-{n}", "a7", 1)
    scene.wanting("urgent", URGENT, 2)
    node, victims = scene.outcome("urgent")
    assert (node, [name[:8] for name in victims]) == ("a7", ["notebook"] * 2)


@pytest.mark.parametrize(("each", "evicted"), [(8, "small"), (1, "job")])
def test_a_gang_costs_the_devices_that_it_holds(each, evicted):
    scene = Racks(a=3)
    scene.run_gang("job", ["a0", "a1"], each)
    for n in range(4):
        scene.run(f"small-{n}", "a2", 2)
    scene.wanting("urgent", URGENT, 8)
    assert {name.split("-")[0] for name in scene.outcome("urgent")[1]} == {evicted}


def test_a_gang_costs_the_devices_of_a_device_plugin_too():
    scene = Racks(a=3, cpu=4)
    for n in range(2):
        member = scene.pod(f"job-{n}", 1, f"a{n}", cpu=4, metadata=member_of("job", 2))
        member["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"] = "8"
    for n in range(4):
        scene.pod(f"small-{n}", 1, "a2", cpu=1)
    scene.pod("urgent", URGENT, cpu=4)
    assert scene.outcome("urgent")[0] == "a2"


@pytest.mark.parametrize(
    ("minimum", "wanted", "evicted"), [(4, 1, 4), (3, 4, 1), (3, 8, 4), (2, 8, 2), (1, 8, 2)]
)
def test_a_gang_loses_only_what_it_can_spare_or_else_goes_whole(minimum, wanted, evicted):
    scene = Racks(a=2)
    scene.run_gang("job", ["a0", "a0", "a1", "a1"], 4, minimum=minimum)
    scene.wanting("urgent", URGENT, wanted)
    assert len(scene.outcome("urgent")[1]) == evicted


def test_members_that_have_succeeded_count_towards_the_minimum():
    scene = Racks(a=3)
    scene.run_gang("job", ["a0", "a1", "a2"], 8)
    scene.pod("done", 1, "a0", metadata=member_of("job", 3), status={"phase": "Succeeded"})
    scene.wanting("urgent", URGENT, 8)
    assert len(scene.outcome("urgent")[1]) == 1


def test_a_gang_stays_if_one_member_may_not_be_evicted():
    scene = Racks(a=2)
    scene.run("low", "a0", 8, 1, metadata=member_of("job", 2))
    scene.run("high", "a1", 8, 9, metadata=member_of("job", 2))
    scene.wanting("urgent", URGENT, 8)
    assert scene.outcome("urgent") is None


def test_every_member_counts_against_a_budget():
    scene = Racks(a=3)
    scene.run_gang("job", ["a0", "a1"], 8)
    scene.budget("job", member_of("job", 2)["labels"], allowed=1)
    scene.run("dearer", "a2", 8, priority=2)
    scene.wanting("urgent", URGENT, 8)
    assert scene.outcome("urgent") == ("a2", ["dearer"])


def test_the_cheap_node_is_found_among_more_gangs_than_are_examined(monkeypatch):
    monkeypatch.setattr(candidates, "MOST_NODES", 2)
    scene = Racks(a=40, b=1)
    for n in range(0, 40, 2):
        scene.run_gang(f"job{n}", [f"a{n}", f"a{n + 1}"], 8)
    for n in range(8):
        scene.run(f"notebook-{n}", "b0", 1)
    scene.wanting("urgent", URGENT, 2)
    assert scene.outcome("urgent", plugins=[counting := Counting()])[0] == "b0"
    assert counting.trials < 10


def test_the_victims_cost_least_and_break_no_gang():
    seen = Counter()
    for seed in range(120):
        scene = RandomRacks(seed)
        count, cpu = scene.random.choice([2, 3, 4, 4]), scene.random.choice([0, 4, 7])
        if scene.fits([(count, cpu)], False):
            continue
        scene.wanting("urgent", URGENT, count, cpu=cpu)
        sets = sorted(scene.allowed_sets(scene.evictable()), key=scene.cost)
        best = next((each for each in sets if scene.fits([(count, cpu)], False, each)), None)
        outcome = scene.outcome("urgent")
        assert (outcome is None) == (best is None), seed
        if outcome:
            node, gone = outcome
            assert scene.holds([(count, cpu)], [node], gone), seed
            assert not scene.breaks_a_gang(gone), seed
            assert scene.cost(gone) == scene.cost(best), seed
            for gang in {scene.running[name].gang for name in gone} - {""}:
                seen["spare" if scene.left_of(gang, gone) else "whole"] += 1
    assert seen["spare"] > 5 < seen["whole"]


@pytest.mark.parametrize(("servers", "evicted"), [(1, 1), (2, 3)])
def test_a_member_is_spare_only_if_its_task_keeps_its_minimum(servers, evicted):
    scene = Racks(a=3)
    scene.add(pod_group(VOLCANO, 2, "g", {"namespace": "default"}, minTaskMember={"ps": servers}))
    for n, task in enumerate(("ps", "ps", "worker")):
        metadata, _ = naming(VOLCANO, **{"volcano.sh/task-spec": task})
        scene.run(f"g-{n}", f"a{n}", 8, metadata=metadata)
    scene.wanting("urgent", URGENT, 8, nodeSelector={"kubernetes.io/hostname": "a0"})
    assert len(scene.outcome("urgent")[1]) == evicted
