"""What a team is charged, and how its limit steers the choice of devices."""

import itertools
import random
from collections import Counter

import pytest

from dra import DevicePolicy
from dra.api import kinds
from dra.api.contexts import ContextSpec, PodSchedulingContext
from dra.scheduler.claims.quota_causes import over_limit
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.quotas.teams import (
    KUEUE,
    Teams,
    ask,
    device_class,
    devices,
    entry,
    evicted,
    first_of,
    quota,
    resource_slice,
    share,
    shared,
    whole,
)
from tests.scheduler.support import GPU, begin, decision_of, model, profile_for

ALL = {"deviceClassName": "gpu", "allocationMode": "All"}
EXTENDED = {"containers": [{"name": "c", "resources": {"requests": {"example.com/gpu": 4}}}]}


def is_over_limit(outcome):
    assert not outcome.node
    return over_limit(outcome.decision.rejections) is not None


@pytest.mark.parametrize(
    ("requests", "spec"),
    [
        ([ask(4)], {}),
        ([ask(2), ask(2)], {}),
        ([ask(4, deviceClassName="anything")], {}),
        ([first_of(ask(1, "b200"), ask(4))], {}),
        ([ALL], {}),
        ([], EXTENDED),
    ],
)
def test_devices_are_charged_and_limited_whichever_way_they_were_asked_for(requests, spec):
    teams = Teams(quota("a", entry("h100", limit=7)), n1=whole(4), n2=whole(4))
    teams.put(device_class("anything", "true"))
    assert teams.attempt("a", *requests, **spec).node
    assert teams.used("a") == {"h100": 4}
    refused = teams.attempt("a", *requests, **spec)
    assert is_over_limit(refused)
    assert "a uses 4 of its limit of 7 h100" in refused.reason
    assert teams.attempt("no-quota", *requests, **spec).node


def test_a_share_costs_the_largest_of_its_fractions():
    teams = Teams(quota("a", entry(limit=1)), n=shared(2))
    teams.run("a", 1, share(20))
    teams.run("a", 1, share(8, cores="50"))
    assert teams.used("a") == {"gpu": 0.75}
    assert is_over_limit(teams.attempt("a", share(21)))
    teams.run("a", 1, share(20))


def test_partitions_add_up_to_exactly_their_card():
    def card(name):
        uses = [{"counterSet": name, "counters": {"sm": {"value": 1}, "gb": {"value": 10}}}]
        return [{"name": f"{name}-{n}", "consumesCounters": uses} for n in range(7)]

    counters = [{"name": n, "counters": {"sm": {"value": 7}, "gb": {"value": 80}}} for n in "xy"]
    teams = Teams(quota("a", entry(guaranteed=3, limit=3)), n=[])
    teams.put(resource_slice("n", card("x") + card("y"), sharedCounters=counters))
    assert teams.problems() == [("a", "GuaranteesExceedDevices")]
    teams.put(quota("a", entry(limit=1)))
    teams.run("a", 7)
    assert teams.used("a") == {"gpu": 1}
    assert is_over_limit(teams.attempt("a", ask()))


@pytest.mark.parametrize(
    ("places", "costs"),
    [([[0], [2, 3], [0, 1, 2, 3]], [0.25, 0.75]), ([[0], [1], [2], [3]], [1, 2])],
)
def test_numbered_counters_are_places_on_one_card_if_a_device_spans_them(places, costs):
    def slices(numbers):
        return {f"slice-{n}": {"value": 1} for n in numbers}

    parts = [
        {"name": f"d{n}", "consumesCounters": [{"counterSet": "x", "counters": slices(own)}]}
        for n, own in enumerate(places)
    ]
    teams = Teams(quota("a", entry(limit=costs[-1])), n=[])
    counters = [{"name": "x", "counters": slices(range(4))}]
    teams.put(resource_slice("n", parts, sharedCounters=counters))
    for cost in costs:
        teams.run("a")
        assert teams.used("a") == {"gpu": cost}
    assert not teams.attempt("a", ask()).node


def test_a_shared_claim_counts_once_and_admin_access_not_at_all():
    teams = Teams(quota("a", entry(limit=2)), n=whole(4))
    claim = teams.claim("a", "both", ask(2))
    assert teams.attempt("a", claims=[claim]).node
    assert teams.attempt("a", claims=[claim]).node
    assert teams.attempt("a", ask(4, adminAccess=True)).node
    assert teams.used("a") == {"gpu": 2}


def test_the_namespaces_of_a_team_share_its_limit():
    teams = Teams(quota("a", entry(limit=2), namespaces=["x", "y"]), n=whole(4))
    teams.run("x")
    teams.run("y")
    assert is_over_limit(teams.attempt("x", ask()))


def test_writes_in_flight_count_and_transactions_leave_no_trace():
    teams = Teams(quota("a", entry(limit=1)), n=whole(4))
    profile = profile_for(teams.snapshot)
    first, second = teams.add("a", ask()), teams.add("a", ask())
    decision = decision_of(profile, first, 0)
    assert teams.used("a") == {"gpu": 0}
    begin(profile, decision)
    assert not decision_of(profile, second, 0).node
    with teams.snapshot.transaction():
        teams.snapshot.remove(first)
        assert teams.used("a") == {"gpu": 0}
    assert teams.used("a") == {"gpu": 1}
    teams.snapshot.forget_resources(first)
    assert decision_of(profile, second, 0).node


def test_a_restart_finds_the_same_charges_in_any_order_of_objects():
    teams = Teams(quota("a", entry("h100"), entry()), n1=shared(1), n2=whole(2, "a100"))
    teams.run("a", 1, share(20))
    teams.run("a", 1, ask(2))
    objects = [each for kind in kinds.ALL for each in teams.snapshot.objects(kind).values()]
    for seed in range(20):
        random.Random(seed).shuffle(objects)
        teams.snapshot = Snapshot()
        for each in objects:
            teams.put(each)
            teams.snapshot.quotas.settle()
        assert teams.used("a") == {"h100": 0.25, "gpu": 2.25}


def test_devices_still_count_while_their_driver_publishes_nothing():
    nic = device_class("nic", 'device.driver == "nic"')
    entries = entry("h100", limit=2), entry("nic", deviceClassName="nic")
    teams = Teams(quota("a", *entries), nic, n1=whole(2), n2=whole(2))
    teams.run("a", 2, nodeSelector={"name": "n1"})
    teams.remove("ResourceSlice", f"n1-{GPU}")
    assert teams.used("a") == {"h100": 2, "nic": 0}
    assert is_over_limit(teams.attempt("a", ask()))


@pytest.mark.parametrize("wish", [first_of(ask(1, "h100"), ask(1, "a100")), ask()])
@pytest.mark.parametrize(
    "nodes", [{"n": whole(4) + whole(2, "a100")}, {"n1": whole(4), "n2": whole(2, "a100")}]
)
def test_a_team_at_one_limit_gets_the_other_model(nodes, wish):
    teams = Teams(quota("a", entry("h100", limit=1)), **nodes)
    teams.run("a", 1, ask(1, "h100"))
    assert [devices(teams.attempt("a", wish)) for _ in range(2)] == [["a100-0"], ["a100-1"]]
    # A further node with an A100 would help.
    assert not is_over_limit(teams.attempt("a", wish))


def test_a_limit_spans_local_and_network_attached_devices():
    teams = Teams(quota("a", entry(limit=3)), n=whole(2))
    teams.put(resource_slice("", whole(2, "a100")))
    assert is_over_limit(teams.attempt("a", ask(4)))
    assert len(devices(teams.attempt("a", ask(3)))) == 3


def test_a_policy_cannot_choose_past_a_limit():
    class Greedy(DevicePolicy):
        driver = GPU

        def choose(self, request, free):
            best = sorted(free, key=lambda device: device.name, reverse=True)
            yield from itertools.combinations(best, request.count)

    teams = Teams(quota("a", entry("h100", limit=1)), n=whole(2) + whole(2, "a100"))
    teams.add("a", ask(2))
    [outcome] = Planner(teams.snapshot, policies=[Greedy()]).plan(0)
    assert devices(outcome) == ["a100-1", "h100-1"]


@pytest.mark.parametrize("seed", range(150))
def test_a_pod_fits_exactly_when_some_choice_is_within_all_limits(seed):
    chance = random.Random(seed)
    cards = [
        {"name": f"d{n}", "attributes": {"model": of, "numa": chance.randrange(2)}}
        for n, of in enumerate(chance.choices(["h100", "a100"], k=6))
    ]
    facts = {each["name"]: each["attributes"] for each in cards}
    limits = {
        "h100": chance.randint(0, 3),
        "a100": chance.randint(0, 3),
        "gpu": chance.randint(2, 5),
    }
    wishes = [(chance.randint(1, 2), chance.choice([None, None, "h100"])) for _ in range(2)]
    aligned = chance.random() < 0.5

    def allowed(names):
        counts = Counter(facts[name]["model"] for name in names) + Counter(gpu=len(names))
        apart = aligned and len({facts[name]["numa"] for name in names}) > 1
        return not apart and all(counts[name] <= limit for name, limit in limits.items())

    choices = itertools.product(
        *(
            itertools.combinations([n for n in facts if of in (None, facts[n]["model"])], count)
            for count, of in wishes
        )
    )
    possible = any(allowed(one + other) for one, other in choices if not {*one} & {*other})
    teams = Teams(quota("a", *(entry(name, limit=n) for name, n in limits.items())), n=cards)
    constraints = [{"matchAttribute": f"{GPU}/numa"}] * aligned
    claim = teams.claim("a", "c", *itertools.starmap(ask, wishes), constraints=constraints)
    outcome = teams.attempt("a", claims=[claim])
    assert bool(outcome.node) == possible
    assert allowed(devices(outcome))


def test_a_full_cluster_does_not_hide_the_limit_and_a_limit_does_not_hide_a_full_cluster():
    teams = Teams(
        quota("a", entry(limit=2)), quota("b", entry(limit=2)), cpu=2, n=whole(2), bare=[]
    )
    teams.run("a", 2, cpu=1)
    refused = teams.attempt("a", ask(), cpu=3)
    assert is_over_limit(refused)
    assert refused.reason.startswith("0/2 nodes are available: 2 node(s) ruled out, as a uses 2 of")
    assert not is_over_limit(teams.attempt("b", ask()))
    assert (
        "the pod alone needs more"
        in Teams(quota("b", entry(limit=1)), n=whole(2)).attempt("b", ask(2)).reason
    )


def test_only_the_nodes_that_a_pod_may_use_say_whether_it_is_over_its_limit():
    teams = Teams(quota("a", entry("h100", limit=0)), n1=whole(1), n2=whole(1, "a100"))
    assert is_over_limit(teams.attempt("a", ask(), nodeSelector={"name": "n1"}))


def test_at_its_limit_a_pod_evicts_its_own_teams_lesser_pod_wherever_that_is():
    teams = Teams(quota("a", entry(limit=1)), n1=whole(2), n2=whole(2))
    teams.run("a", nodeSelector={"name": "n1"})
    teams.run("other", nodeSelector={"name": "n2"})
    outcome = teams.attempt("a", ask(), priority=5, nodeSelector={"name": "n2"})
    assert (outcome.node, evicted(outcome), teams.used("a")) == ("n2", ["a"], {"gpu": 1})


def test_an_idle_claim_of_the_team_is_released_to_stay_within_the_limit():
    teams = Teams(quota("a", entry(limit=1)), n=whole(4))
    [first] = teams.run("a")
    idle = teams.snapshot.claims.current[first.key]
    teams.remove("Pod", first.key)
    teams.put(idle.replace(status=idle.status.replace(reserved_for=())))
    outcome = teams.attempt("a", ask())
    assert (outcome.node, [each.name for each in outcome.releases]) == ("n", [first.name])


def negotiating(limit):
    teams = Teams(quota("a", entry("port", deviceClassName="port", limit=limit)), n=[])
    for name in ("port", "fast-port"):
        head = {"apiVersion": "dra.internal/v1alpha1", "kind": "ResourceClass"}
        teams.put(head | {"metadata": {"name": name}, "driverName": "fabric"})
    return teams


def test_negotiated_devices_count_from_the_moment_that_their_pod_has_a_node():
    teams = negotiating(3)
    teams.run("a", 1, ask(2, deviceClassName="port"))
    assert teams.used("a") == {"port": 2}
    assert is_over_limit(teams.attempt("a", ask(2, deviceClassName="fast-port")))
    teams.run("a", 1, ask(1, deviceClassName="fast-port"))


def test_a_node_that_an_earlier_scheduler_selected_counts_but_not_against_its_own_pod():
    teams = negotiating(1)
    asked, other = (teams.add("a", ask(deviceClassName="port")) for _ in range(2))
    owner = {"ownerReferences": [{"uid": asked.uid, "controller": True}], "namespace": "a"}
    metadata = model("Pod", asked.name, owner).metadata
    teams.put(PodSchedulingContext(metadata=metadata, spec=ContextSpec(selected_node="n")))
    assert [each.node for each in teams.plan(other, asked)] == ["", "n"]


def test_pods_that_kueue_admitted_are_neither_charged_nor_limited():
    teams = Teams(quota("a", entry(limit=1)), n=whole(4))
    gated = teams.attempt(
        "a", ask(), labels=KUEUE, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]
    )
    assert gated.gate
    teams.run("a", 2, labels=KUEUE)
    assert teams.used("a") == {"gpu": 0}
    teams.run("a")
    teams.run("a", labels=KUEUE)


def test_lowering_a_limit_evicts_nobody():
    teams = Teams(quota("a", entry(guaranteed=3)), n=whole(4))
    teams.run("a", 3)
    teams.put(quota("a", entry(limit=1)))
    refused = teams.attempt("a", ask())
    assert is_over_limit(refused)
    assert (refused.evicts, teams.used("a")) == ([], {"gpu": 3})
    teams.remove("DeviceQuota", "a")
    teams.run("a")


@pytest.mark.parametrize("nodes", [{"n": whole(2)}, {"n1": whole(4), "n2": whole(4)}])
def test_a_gang_past_the_limit_holds_nothing_and_says_so_even_if_room_is_short_too(nodes):
    teams = Teams(quota("a", entry(limit=4)), **nodes)
    teams.run("a")
    outcomes = teams.plan(*teams.gang("a", 4, ask()))
    assert all(map(is_over_limit, outcomes))
    assert "cannot start: a uses 1 of its limit of 4 gpu, which leaves too" in outcomes[-1].reason
    assert teams.used("a") == {"gpu": 1}


def test_a_gang_spreads_over_the_models_that_its_limits_leave():
    teams = Teams(
        quota("a", entry("h100", limit=1), entry("a100", limit=2)), n1=whole(4), n2=whole(4, "a100")
    )
    assert all(each.node for each in teams.plan(*teams.gang("a", 3, ask())))
    assert teams.used("a") == {"h100": 1, "a100": 2}


def test_a_selected_node_counts_even_if_its_pod_is_seen_last():
    teams = negotiating(1)
    asked = teams.add("a", ask(deviceClassName="port"))
    teams.remove("Pod", asked.key)
    owner = {"ownerReferences": [{"uid": asked.uid, "controller": True}], "namespace": "a"}
    metadata = model("Pod", asked.name, owner).metadata
    teams.put(PodSchedulingContext(metadata=metadata, spec=ContextSpec(selected_node="n")))
    assert teams.used("a") == {"port": 0}
    teams.put(asked)
    assert teams.used("a") == {"port": 1}
