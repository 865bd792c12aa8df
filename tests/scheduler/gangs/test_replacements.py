"""A running gang that lacks members: who joins it, and when it is given up. In virtual time."""

import pytest

from dra.api.base import format_time
from dra.api.convert import decode_object
from dra.scheduler.cycle.gangs.failures import note_failure
from dra.scheduler.offline import simulation
from tests.scheduler.gangs.racks import marks, members, nodes_of, planned, racks
from tests.scheduler.gangs.test_placing import held
from tests.scheduler.gangs.test_queue import Loop
from tests.scheduler.support import claim, gpus, node, pod, profile_for
from tests.support.pod_groups import COSCHEDULING, UPSTREAM_137, naming, pod_group


def running(size):
    return members("g", size, 0, count=1, role="old", nodeName="r1-0")


def test_a_replacement_takes_its_room_before_another_pod_can():
    loop = Loop([*racks(r1=[0, 0]), *running(3)])
    loop.add(*members("g", 3, count=2))
    loop.add(gpus("r1-0", 8))
    loop.add(claim("lone", 1), pod("lone", claims=["lone"]))
    assert loop.bound() == ["g-0", "g-old0"]
    loop.add(gpus("r1-1", 8))
    assert loop.bound() == ["g-0", "g-1", "g-old0"]


@pytest.mark.parametrize("free", range(5))
def test_as_many_replacements_join_as_fit(free):
    outcomes = planned(racks(r1=[free]), running(5), members("g", 5, 1, count=4))
    assert (len(outcomes), len(nodes_of(outcomes))) == (4, free)


def test_a_replacement_does_not_wait_for_anothers_claim():
    loop = Loop([*racks(r1=[8, 8]), *running(3)])
    first, its_claim, second, _ = members("g", 3, count=2)
    loop.add(second, its_claim, first)
    assert loop.bound() == ["g-0", "g-old0"]


def test_nobody_is_evicted_for_one_of_two_replacements():
    old = members("g", 3, 0, count=1, role="old", nodeName="r1-0", priority=5)
    low = [pod("low", claims=["low"], nodeName="r1-0"), held("low", "r1-0", "gpu-0", users=["low"])]
    new = members("g", 3, 1, count=2, priority=5)
    profile = profile_for([*racks(r1=[1]), *old, *low, *new])
    plan = profile.plan(new[::2], 0.0)
    assert (plan.placements, plan.evictions) == ((), ())


def evictions(profile, waiting, *times):
    return [len(profile.plan([waiting], now).evictions) for now in times]


@pytest.mark.parametrize(("gang", "evicted"), [("g", [0, 0, 0, 1]), ("other", [0, 1, 1, 1])])
def test_a_gang_is_not_short_while_the_replaced_member_saves_its_work(gang, evicted):
    metadata = marks(gang, 2) | {"deletionTimestamp": format_time(300)}
    leaving = pod("leaving", 16, metadata=metadata, nodeName="r1-0")
    [new] = members("g", 2, 0, count=1, cpu=16)
    profile = profile_for([*racks(r1=[0]), *running(2), leaving, new])
    assert evictions(profile, new, 0, 61, 359, 361) == evicted


def test_one_failed_binding_after_a_long_wait_for_victims_does_not_end_the_gang():
    old = members("g", 2, 0, count=1, role="old", nodeName="r1-0", priority=5)
    [new] = members("g", 2, 0, count=1, cpu=16, priority=5)
    profile = profile_for([*racks(r1=[0]), *old, low := pod("low", 16, nodeName="r1-0"), new])
    for now in (0, 100):
        assert [each.victim for each in profile.plan([new], now).evictions] == [low]
    profile.snapshot.remove(low)
    note_failure(profile.snapshot, new)
    assert evictions(profile, new, 170, 229, 231) == [0, 0, 1]


def member(form, name, created="10:00", **spec):
    metadata, own = naming(form)
    metadata = metadata | {"creationTimestamp": f"2026-01-01T{created}:00Z"}
    return pod(name, 1, metadata=metadata, **own, **spec)


def group(form, size, generation=1, **spec):
    metadata = {"namespace": "ns", "generation": generation}
    return decode_object(pod_group(form, size, metadata=metadata, **spec))


@pytest.mark.parametrize(("mode", "evicted"), [("single", 0), ("all", 1)])
def test_a_pod_group_that_can_lose_single_pods_runs_on(mode, evicted):
    old, new = member(UPSTREAM_137, "a", nodeName="n"), member(UPSTREAM_137, "b", "11:00")
    declared = group(UPSTREAM_137, 2, disruptionMode={mode: {}})
    profile = profile_for([node("n", cpu=1), declared, old, new])
    assert evictions(profile, new, 0, 3600) == [0, evicted]


def test_a_scale_up_starts_whole_and_its_replacements_come_one_by_one():
    a, b = (member(COSCHEDULING, name, nodeName="n") for name in "ab")
    c, d, e = (member(COSCHEDULING, name, "11:00") for name in "cde")
    loop = Loop([node("n"), group(COSCHEDULING, 2), a, b])
    loop.add(group(COSCHEDULING, 4, generation=2), c)
    assert loop.bound() == ["a", "b"]
    loop.add(d)
    assert loop.bound() == ["a", "b", "c", "d"]
    for lost in (a, b):
        simulation.delete(loop.snapshot, loop.snapshot.pods[lost.uid].pod)
    loop.add(e)
    assert loop.bound() == ["c", "d", "e"]


def test_a_pod_group_whose_status_counts_as_an_edit_still_takes_replacements():
    old = [member(COSCHEDULING, name, nodeName=node) for name, node in ("an", "bn", "cm")]
    loop = Loop([node("n", cpu=2), group(COSCHEDULING, 3, generation=7), *old])
    for lost in old[1:]:
        simulation.delete(loop.snapshot, lost)
    loop.add(*(member(COSCHEDULING, name, "11:00") for name in "de"))
    assert loop.bound() == ["a", "d"]


@pytest.mark.parametrize(("owned", "evicted"), [("gpu.example.com", 1), ("other.example.com", 0)])
def test_a_member_that_another_scheduler_has_placed_by_itself_starts_no_gang(owned, evicted):
    launcher = pod("g-l", claims=["l"], metadata=marks("g", 2), nodeName="r1-0")
    new = members("g", 2, count=1)
    profile = profile_for(
        [*racks(r1=[1]), launcher, held("l", "r1-0", "gpu-0", users=["g-l"]), *new]
    )
    profile.snapshot.gangs.of(launcher).is_foreign = True
    profile.snapshot.claims.own([owned])
    assert evictions(profile, new[0], 0, 3600) == [0, evicted]
