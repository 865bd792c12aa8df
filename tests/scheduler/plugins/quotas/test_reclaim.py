"""Who goes first, and who is evicted for whom."""

import pytest

from dra.scheduler.config import QueueConfig
from dra.scheduler.queue.queue import Queue
from dra.testing import shapes
from tests.scheduler.plugins.quotas.teams import (
    CRITICAL,
    KUEUE,
    Teams,
    ask,
    devices,
    entry,
    evicted,
    first_of,
    quota,
    share,
    shared,
    whole,
)
from tests.scheduler.support import begin, carry_out, decision_of, profile_for


def guaranteeing(nodes, **teams):
    return Teams(*(quota(team, entry(guaranteed=n)) for team, n in teams.items()), **nodes)


def by_planner(teams, pods):
    return [each.pod for each in teams.plan(*pods) if each.node]


def by_queue(teams, pods):
    profile = profile_for(teams.snapshot)
    queue = Queue({profile.name: profile}, QueueConfig(), lambda: 0, lambda *_: None, lambda: None)
    for each in pods:
        queue.put(each)
    placed = []
    while queued := queue.pop():
        if (decision := decision_of(profile, queued.pod, 0)).node:
            carry_out(profile, decision)
            placed.append(queued.pod)
    return placed


@pytest.mark.parametrize("place", [by_planner, by_queue])
def test_idle_devices_go_to_the_team_furthest_below_its_guarantee(place):
    teams = guaranteeing({"n": whole(8)}, a=1, b=4)
    # Without the right to evict, only the order decides.
    pods = [
        teams.add(team, ask(), preemptionPolicy="Never") for team in "c" * 8 + "a" * 8 + "b" * 8
    ]
    assert sorted(each.namespace for each in place(teams, pods)) == [*"aabbbbbc"]


@pytest.mark.parametrize("place", [by_planner, by_queue])
def test_priority_comes_before_that_and_another_models_guarantee_does_not_count(place):
    quotas = quota("a", entry("a100", guaranteed=9)), quota("b", entry("h100", guaranteed=1))
    teams = Teams(*quotas, n1=whole(2), n2=whole(9, "a100"))
    wishes = [("a", 0), ("b", 0), ("c", 1)]
    pods = [teams.add(t, ask(1, "h100"), priority=p, preemptionPolicy="Never") for t, p in wishes]
    assert sorted(each.namespace for each in place(teams, pods)) == ["b", "c"]


def test_a_pod_within_its_guarantee_evicts_borrowers_of_any_priority_and_no_further_one_does():
    teams = guaranteeing({"n": whole(4)}, a=2, b=1)
    teams.run("b", 4, priority=1000)
    assert [evicted(teams.attempt("a", ask())) for _ in range(3)] == [["b"], ["b"], []]
    assert not teams.attempt("b", ask(), priority=1000).node
    assert (teams.used("a"), teams.used("b")) == ({"gpu": 2}, {"gpu": 2})


def test_a_pod_that_would_pass_its_guarantee_or_still_not_fit_evicts_nobody():
    teams = guaranteeing({"n": whole(4)}, a=2)
    teams.run("b", 4)
    for refused in (teams.attempt("a", ask(3)), teams.attempt("a", ask(), cpu=100)):
        assert (refused.node, refused.evicts) == ("", [])


def test_the_largest_borrowers_cheapest_pod_goes_first():
    teams = guaranteeing({"n1": whole(5), "n2": whole(5)}, a=2, b=4, c=0)
    teams.run("a", priority=-5)
    teams.run("b", 5, priority=1)
    teams.run("c", 3, priority=9)
    [cheapest] = teams.run("c", priority=8)
    assert [each.name for each in teams.attempt("a", ask()).evicts] == [cheapest.name]


def test_several_borrowers_go_if_the_largest_is_not_enough():
    teams = guaranteeing({"n": whole(4)}, a=4)
    for team in "bbcd":
        teams.run(team)
    assert evicted(teams.attempt("a", ask(4))) == [*"bbcd"]


@pytest.mark.parametrize(
    ("priority", "count", "victims"), [(9, 1, "b"), (9, 2, ""), (CRITICAL, 4, "bbbb")]
)
def test_only_a_critical_pod_takes_another_team_below_its_guarantee(priority, count, victims):
    teams = guaranteeing({"n": whole(4)}, b=3)
    teams.run("b", 4)
    assert evicted(teams.attempt("a", ask(count), priority=priority)) == [*victims]


def test_a_guarantee_protects_against_a_pod_that_only_wants_cpu_but_not_within_the_team():
    teams = Teams(quota("b", entry(guaranteed=1)), cpu=1, n=whole(1))
    teams.run("b", cpu=1)
    assert not teams.attempt("a", cpu=1, priority=9).node
    assert evicted(teams.attempt("b", cpu=1, priority=9)) == ["b"]


def test_a_pod_that_is_partly_guaranteed_stays():
    teams = guaranteeing({"n": whole(4)}, a=2, b=2)
    teams.run("b", 1, ask(4))
    assert not teams.attempt("a", ask()).node


@pytest.mark.parametrize("spec", [{"priority": CRITICAL}, {"labels": KUEUE}])
def test_critical_pods_and_kueues_are_not_reclaimed(spec):
    teams = guaranteeing({"n": whole(1)}, a=1)
    teams.run("b", **spec)
    assert not teams.attempt("a", ask()).node


@pytest.mark.parametrize("spec", [{"preemptionPolicy": "Never"}, {"labels": KUEUE}])
def test_these_reclaim_nothing(spec):
    teams = guaranteeing({"n": whole(1)}, a=1)
    teams.run("b")
    assert not teams.attempt("a", ask(), **spec).node


@pytest.mark.parametrize(
    "fields",
    [
        {"deviceClassName": "gone"},
        {"selectors": shapes.selectors('device.attributes["x"].y == 1')},
    ],
)
def test_a_broken_entry_reclaims_nothing(fields):
    teams = Teams(quota("a", entry(guaranteed=1, **fields)), n=whole(1))
    teams.run("b")
    assert not teams.attempt("a", ask()).node


@pytest.mark.parametrize(
    "nodes", [{"n": whole(1) + whole(1, "a100")}, {"n1": whole(1), "n2": whole(1, "a100")}]
)
def test_only_the_guaranteed_model_is_reclaimed(nodes):
    teams = Teams(quota("a", entry("a100", guaranteed=1)), **nodes)
    teams.run("b", 2)
    assert not teams.attempt("a", ask(1, "h100")).node
    assert devices(teams.attempt("a", first_of(ask(1, "h100"), ask(1, "a100")))) == ["a100-0"]


def test_shares_are_reclaimed_by_their_fractions():
    teams = guaranteeing({"n": shared(1)}, a=0.5, b=0.5)
    teams.run("b", 4, share(20))
    assert not teams.attempt("a", share(41)).node
    assert evicted(teams.attempt("a", share(40))) == ["b", "b"]


def test_a_shared_claim_is_reclaimed_with_all_its_pods():
    teams = guaranteeing({"n": whole(2)}, a=1, b=1)
    for name in "xy":
        claim = teams.claim("b", name, ask())
        teams.plan(teams.add("b", claims=[claim]), teams.add("b", claims=[claim]))
    assert evicted(teams.attempt("a", ask())) == ["b", "b"]
    assert teams.used("b") == {"gpu": 1}


@pytest.mark.parametrize("restart", [False, True])
def test_the_victims_successor_cannot_take_the_reclaimed_room(restart):
    teams = guaranteeing({"n": whole(2)}, a=1)
    teams.run("b", 2, priority=1000)
    profile, first, second = (
        profile_for(teams.snapshot),
        teams.add("a", ask()),
        teams.add("a", ask()),
    )
    executor = begin(profile, decision_of(profile, first, 0))
    assert len(executor.plan.evictions) == 1
    # The nominee has used the guarantee up.
    assert not decision_of(profile, second, 0).room
    executor.complete()
    if restart:
        teams.snapshot.quotas.reclaimers.clear()
        profile = profile_for(teams.snapshot)
    assert not decision_of(profile, teams.add("b", ask(), priority=1000), 0).node
    assert decision_of(profile, first, 0).node == "n"


def test_victims_that_are_still_leaving_no_longer_count_as_borrowed():
    teams = guaranteeing({"n": whole(3)}, a=3, b=2)
    teams.run("b", 3)
    profile = profile_for(teams.snapshot)
    plans = [begin(profile, decision_of(profile, teams.add("a", ask()), 0)).plan for _ in range(2)]
    assert [len(plan.evictions) for plan in plans] == [1, 0]


@pytest.mark.parametrize(("size", "takes_it"), [(1, True), (2, True), (3, False)])
def test_room_that_is_held_for_a_borrower_goes_to_a_team_within_its_guarantee(size, takes_it):
    teams = guaranteeing({"n": whole(4)}, a=2)
    teams.run("c", 1, ask(4))
    profile = profile_for(teams.snapshot)
    carry_out(profile, decision_of(profile, teams.add("b", ask(4), priority=9), 0))
    pods = teams.gang("a", size, ask()) if size > 1 else [teams.add("a", ask())]
    assert bool(profile.plan(profile.group_of(pods[0]), 0).placements) == takes_it


def test_but_not_to_a_lesser_pod_of_the_borrowers_own_team():
    teams = guaranteeing({"n": whole(4)}, a=2)
    teams.run("a")
    profile = profile_for(teams.snapshot)
    carry_out(profile, decision_of(profile, teams.add("a", ask(4), priority=9), 0))
    assert not decision_of(profile, teams.add("a", ask()), 0).node


@pytest.mark.parametrize(("size", "victims"), [(2, 2), (3, 0)])
def test_a_gang_reclaims_only_if_all_of_it_stays_within_the_guarantee(size, victims):
    teams = guaranteeing({"n1": whole(2), "n2": whole(2)}, a=2)
    teams.run("b", 4, priority=9)
    outcomes = teams.plan(*teams.gang("a", size, ask()))
    assert sum(len(each.evicts) for each in outcomes) == victims
    assert teams.used("a") == {"gpu": victims}


@pytest.mark.parametrize(("guaranteed", "victims"), [(2, "bb"), (3, "")])
def test_a_borrowing_gang_goes_whole_unless_that_breaks_its_guarantee(guaranteed, victims):
    teams = guaranteeing({"n": whole(4)}, a=1, b=guaranteed)
    teams.plan(*teams.gang("b", 2, ask()), *teams.gang("b", 2, ask()))
    assert evicted(teams.attempt("a", ask())) == [*victims]


def test_a_critical_pod_within_its_guarantee_evicts_no_other_critical_pod():
    teams = guaranteeing({"n": whole(4)}, a=1)
    port = {"containers": [{"ports": [{"hostPort": 80, "containerPort": 80}]}]}
    teams.run("b", priority=CRITICAL, **port)
    teams.run("b")
    assert evicted(teams.attempt("a", ask(), priority=CRITICAL, **port)) == []


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("models", [("h100", "a100"), ("a100", "h100")])
def test_a_reclaimer_takes_the_guaranteed_model_of_those_that_its_victim_frees(models, size):
    """On the other one it would be a borrower, which the victim's successor could evict."""
    cards = whole(size, models[0]) + whole(size, models[1])
    teams = Teams(quota("a", entry("a100", guaranteed=size)), n=cards)
    teams.run("b", 1, ask(2 * size), priority=5)
    wish = first_of(ask(of="h100"), ask(of="a100"))
    teams.plan(*(teams.gang("a", size, wish) if size > 1 else [teams.add("a", wish)]))
    assert teams.used("a") == {"a100": size}
    assert evicted(teams.attempt("b", ask(2 * size), priority=5)) == []


def test_a_gang_that_has_some_free_nodes_reclaims_without_a_plugin_failing(caplog):
    teams = guaranteeing({name: whole(1) for name in "klm"}, a=3)
    teams.run("b")
    assert all(each.node for each in teams.plan(*teams.gang("a", 3, ask())))
    assert not caplog.text
