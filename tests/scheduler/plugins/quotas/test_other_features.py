"""Kept room and moves heed quotas too."""

import pytest

from dra.api.base import format_time
from dra.scheduler.offline.defrag.plan import defragment
from dra.scheduler.offline.planner import Planner
from tests.scheduler.plugins.quotas.teams import Teams, ask, entry, first_of, quota, whole
from tests.scheduler.support import pod
from tests.support.device_bench import NOW

REPLICA_SET = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "o", "uid": "o"}
OWNERS = pod("x", metadata={"ownerReferences": [REPLICA_SET | {"controller": True}]})


def changed(teams, pods, **metadata):
    for each in [teams.snapshot.pods[each.uid].pod for each in pods]:
        teams.put(each.replace(metadata=each.metadata.replace(**metadata)))
    return [teams.snapshot.pods[each.uid].pod for each in pods]


def kept_for(teams, *pods):
    Planner(teams.snapshot).plan(NOW, changed(teams, pods, creation_timestamp=format_time(1)))
    return sorted({info.nominated_node for info in teams.snapshot.nominees.values()})


@pytest.mark.parametrize("as_gang", [False, True])
def test_a_job_at_its_limit_keeps_no_idle_devices_from_other_teams(as_gang):
    teams = Teams(quota("a", entry(limit=2)), n=whole(8))
    teams.run("a", 2)
    job = teams.gang("a", 2, ask()) if as_gang else [teams.add("a", ask(2))]
    assert kept_for(teams, *job) == []
    teams.run("b", 6)


def test_nor_does_a_gang_whose_members_pass_the_limit_only_together():
    teams = Teams(quota("a", entry(limit=4)), n=whole(8))
    teams.run("a", 2)
    gang = {"labels": {"dra.internal/gang": "g"}, "annotations": {"dra.internal/gang-size": "2"}}
    assert kept_for(teams, *(teams.add("a", ask(n), **gang) for n in (1, 2))) == []


def test_room_is_kept_on_the_model_that_the_limits_leave():
    teams = Teams(quota("a", entry("h100", limit=2)), h=whole(4), m=whole(2, "a100"))
    teams.run("a", 1, ask(of="h100"))
    teams.run("b", 2, ask(of="a100"))
    assert kept_for(teams, teams.add("a", ask(2))) == ["m"]


@pytest.mark.parametrize(("priority", "kept"), [(0, []), (5, ["n"])])
def test_room_is_given_up_at_the_limit_unless_the_job_could_evict_its_way_back(priority, kept):
    teams = Teams(quota("a", entry(limit=5)), n=whole(4))
    teams.run("a")
    teams.run("b", priority=5)
    job = teams.add("a", ask(4), priority=priority)
    assert kept_for(teams, job) == ["n"]
    teams.put(quota("a", entry(limit=4)))
    assert kept_for(teams, job) == kept


@pytest.mark.parametrize(
    ("guaranteed", "waiting", "moves"), [(0, "b", ["m"]), (1, "b", []), (1, "a", ["m"])]
)
def test_no_move_takes_a_team_below_its_guarantee(guaranteed, waiting, moves):
    teams = Teams(quota("a", entry("h100", guaranteed=guaranteed)), n=whole(1), m=whole(1, "a100"))
    running = teams.run("a", 1, first_of(ask(of="h100"), ask(of="a100")))
    changed(teams, running, owner_references=OWNERS.metadata.owner_references)
    teams.add(waiting, ask(of="h100"))
    assert [move.to for move in defragment(Planner(teams.snapshot), NOW).moves] == moves


@pytest.mark.parametrize("guaranteed", "ab")
def test_the_borrower_is_moved_instead(guaranteed):
    teams = Teams(quota(guaranteed, entry("h100", guaranteed=1)), n=whole(2), m=whole(1, "a100"))
    for team in "ab":
        running = teams.run(team, 1, first_of(ask(of="h100"), ask(of="a100")))
        changed(teams, running, owner_references=OWNERS.metadata.owner_references)
    teams.add("c", ask(of="h100"))
    [move] = defragment(Planner(teams.snapshot), NOW).moves
    assert move.pod.namespace != guaranteed
