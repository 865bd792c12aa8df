"""The extension points that decide."""

import random

import pytest

from dra.scheduler.cycle.scoring import Scorers
from dra.scheduler.framework import Code, CycleState, Plugin, PostFilterResult, Status
from tests.scheduler.support import decision_of, node, pod, profile_for

NODES = [node("n1"), node("n2"), node("n3")]


def plugin(name="Custom", weight=1, **hooks):
    methods = {hook: staticmethod(call) for hook, call in hooks.items()}
    return type(name, (Plugin,), {"weight": weight, **methods})()


def decide(*plugins, objects=NODES, candidate=None, config=None):
    candidate = candidate or pod("p")
    return decision_of(profile_for([*objects, candidate], *plugins, config=config), candidate, 0)


def scores(name, weight=1, **by_node):
    return plugin(name, weight, score=lambda state, p, info: by_node.get(info.name, 0))


def only(name):
    return lambda state, p, info: None if info.name == name else Status.unschedulable("not here")


def test_a_later_filter_sees_only_the_nodes_that_are_left():
    seen = []
    decision = decide(
        plugin("First", filter=only("n2")),
        plugin("Second", filter=lambda state, p, info: seen.append(info.name)),
    )
    assert (decision.node, seen) == ("n2", ["n2"])


def test_the_message_counts_nodes_by_reason_and_names_the_rejectors():
    decision = decide(
        plugin("First", filter=only("n2")),
        plugin("Second", filter_nodes=lambda state, p, nodes: [(-1, Status.unresolvable("no"))]),
    )
    assert decision.message("ns").startswith("0/3 nodes are available: 2 not here, 1 no.")
    assert {"First", "Second"} <= decision.rejected_by


@pytest.mark.parametrize(("weight", "winner"), [(1, "n2"), (2, "n3")])
def test_scores_are_weighted(weight, winner):
    assert decide(scores("A", n2=90), scores("B", weight, n3=50)).node == winner


def test_the_config_overrides_a_weight():
    objects = [node("n1", taints=[{"key": "k", "effect": "PreferNoSchedule"}]), node("n2")]
    config = {"profiles": [{"plugins": [{"name": "TaintToleration", "weight": 0}]}]}
    assert decide(objects=objects).node == "n2"
    assert decide(objects=objects, config=config).node == "n1"


def test_normalize_runs_before_the_range_is_checked():
    raw = {"score": lambda state, p, info: {"n3": 5000}.get(info.name, 0)}
    halved = {"normalize": lambda state, p, found: [(m, s // 50) for m, s in found]}
    assert decide(plugin(**raw, **halved)).node == "n3"
    assert "the score 5000 is not a whole number from 0 to 100" in decide(plugin(**raw)).message("")


def test_skip_leaves_out_that_plugins_filter_and_score():
    skipper = plugin(
        pre_filter=lambda *_: Status.skip(),
        filter=only("none"),
        pre_score=lambda *_: Status.skip(),
        score=lambda state, p, info: 100 * (info.name == "n3"),
    )
    assert decide(skipper, scores("Other", n2=10)).node == "n2"


@pytest.mark.parametrize("hook", ["pre_filter", "filter", "pre_score", "score", "normalize"])
@pytest.mark.parametrize(
    "fault", [lambda *_: 1 / 0, lambda *_: "junk", lambda *_: Status.wait(1), lambda *_: exit(3)]
)
def test_a_faulty_hook_is_an_error_that_names_its_plugin(hook, fault):
    decision = decide(plugin("Broken", **{"score": lambda *_: 0, hook: fault}))
    assert (decision.code, decision.node) == (Code.ERROR, "")
    assert decision.message("ns").startswith("plugin Broken failed in ")


@pytest.mark.parametrize(
    ("early", "runs"),
    [(Status.unschedulable("x"), 1), (Status.unresolvable("x"), 1), (Status.pending("x"), 0)],
)
def test_post_filter_gets_each_nodes_status_unless_the_pod_is_pending(early, runs):
    got = []
    decide(plugin(pre_filter=lambda *_: early, post_filter=lambda s, p, found: got.append(found)))
    assert got == [[(0b111, early.by("Custom"))]] * runs


def test_the_first_post_filter_to_succeed_is_the_last_to_run():
    room = PostFilterResult(Status.success(), "n2")
    decision = decide(
        plugin("First", filter=only("none"), post_filter=lambda *_: room),
        plugin("Second", post_filter=lambda *_: 1 / 0),
    )
    assert decision.room is room


def test_the_nominated_node_is_chosen_if_it_is_feasible():
    nominee = pod("p", status={"nominatedNodeName": "n3"})
    assert decide(scores("A", n1=100), candidate=nominee).node == "n3"
    assert decide(plugin(filter=only("n2")), candidate=nominee).node == "n2"


@pytest.mark.parametrize(("priority", "fits"), [(4, False), (5, False), (6, True)])
def test_a_nominee_keeps_its_room_from_pods_that_are_no_more_urgent(priority, fits):
    nominee = pod("nominee", 3, priority=5, status={"nominatedNodeName": "n1"})
    decision = decide(objects=[node("n1"), nominee], candidate=pod("p", 2, priority=priority))
    assert bool(decision.node) == fits


def test_a_trial_tells_plugins_and_is_undone():
    class Count:
        def __init__(self, pods):
            self.pods = pods

        def clone(self):
            return Count(self.pods)

    def adjust(by):
        return lambda state, p, other: setattr(state[Count], "pods", state[Count].pods + by)

    holder, candidate = pod("holder", 4, nodeName="n1"), pod("p", 1)
    follower = plugin(
        pre_filter=lambda state, p: state.put(Count(1)) and None,
        add_pod=adjust(+1),
        remove_pod=adjust(-1),
    )
    profile = profile_for([node("n1"), holder, candidate], follower)
    state = decision_of(profile, candidate, 0).state
    with follower.handle.trial(state, candidate) as trial:
        trial.remove(holder)
        assert (trial.rejections(1), trial.state[Count].pods) == ([], 0)
        trial.add(holder)
        assert trial.rejections(1)
        trial.remove(holder)
    assert state[Count].pods == 1
    assert not decision_of(profile, candidate, 0).node


def test_cycle_state_is_keyed_by_class():
    state = CycleState(0)
    state.put("text")
    assert (state[str], state.get(int)) == ("text", None)


def test_a_field_from_a_newer_kubernetes_keeps_the_pod_pending_until_it_is_waved_through():
    candidate = pod("p", affinity={"nodeAffinity": {"someDay": {"a": 1}}}, dnsPolicy="Default")
    field = "spec.affinity.nodeAffinity.someDay"
    assert f"sets {field}, which" in decide(candidate=candidate).message("ns")
    config = {"profiles": [{"plugins": [{"name": "KnownFields", "settings": {"ignore": [field]}}]}]}
    assert decide(candidate=candidate, config=config).node


@pytest.mark.parametrize("seed", range(30))
def test_totals_agree_with_plain_addition(seed):
    rng = random.Random(seed)
    plugins, plain = [], [0] * 40
    for _ in range(rng.randrange(6)):
        weight, points = rng.randrange(1, 101), [rng.choice([0, 1, 37, 100]) for _ in plain]
        each = [(1 << at, score) for at, score in enumerate(points)]
        plugins.append(plugin(weight=weight, score_nodes=lambda *_, each=each: each))
        plugins[-1].name = "Custom"
        plain = [total + weight * score for total, score in zip(plain, points, strict=True)]
    among = rng.sample(range(40), 15)
    highest = max(plain[at] for at in among)
    expected = sum(1 << at for at in among if plain[at] == highest)
    assert Scorers(plugins).best(CycleState(0), pod("p"), sum(1 << at for at in among)) == expected


def test_without_nodes_a_post_filter_is_no_rejector_so_that_the_first_node_wakes_the_pod():
    helpless = plugin(post_filter=lambda *_: PostFilterResult(Status.unschedulable("no quota")))
    decision = decide(helpless, objects=[])
    assert "no quota" in decision.message(None)
    assert decision.rejected_by == set()
