import pytest

from dra.api.contexts import Advice, advice_annotation
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import Code, Plugin, Status
from dra.scheduler.offline.planner import Planner, Verdict
from dra.scheduler.offline.simulation import snapshot_of
from tests.scheduler.plugins.preemption.scenes import Scene, uid
from tests.support.device_bench import NOW, claim, gpus, model
from tests.support.documents import document, owned_by
from tests.support.hard_claims import bin_packing, crowded_node

FABRIC = "fabric.example.com"
OURS = {"apiVersion": "dra.internal/v1alpha1"}
TERMINATING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}


def plan(scene, *plugins):
    snapshot = snapshot_of([model(raw) for raw in scene.objects])
    entries = [{"name": f"{__name__}:{plugin.__name__}"} for plugin in plugins]
    outcomes = Planner(snapshot, SchedulerConfig(profiles=[{"plugins": entries}])).plan(NOW)
    assert snapshot.devices.overbooked() == []
    return {outcome.pod.name: outcome for outcome in outcomes}


def nodes(outcomes):
    return [(name, outcome.node) for name, outcome in outcomes.items()]


def names(objects):
    return [obj.name for obj in objects]


def one_node(devices=4, **options):
    scene = Scene()
    scene.node("n1", gpus(devices), **options)
    return scene


def negotiated(*node_names, **metadata):
    """With a claim `c`, whose class belongs to a driver."""
    scene = Scene(document("ResourceClass", "gpu", driverName=FABRIC) | OURS)
    for name in node_names:
        scene.node(name, cpu=4)
    raw = scene.add(claim("c", gpu=1))
    raw["metadata"] |= metadata
    return scene


def beside(label):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": label}}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_pods_go_by_priority_then_file_order_whatever_their_scheduler():
    scene = one_node(2)
    for name, priority in {"z": 0, "a": 0, "urgent": 5}.items():
        scene.wanting(name, priority, 1, schedulerName=f"{name}-scheduler")
    outcomes = plan(scene)
    assert nodes(outcomes) == [("urgent", "n1"), ("z", "n1"), ("a", "")]
    assert "held by default/urgent and default/z" in outcomes["a"].reason
    assert outcomes["z"].evicts == outcomes["urgent"].evicts == []


def test_bound_finished_and_deleted_pods_are_not_planned():
    scene = one_node()
    scene.pod("bound", 0, "n1")
    scene.pod("done", 0, status={"phase": "Succeeded"})
    scene.pod("deleted", 0, metadata=TERMINATING)
    assert plan(scene) == {}


def test_a_gated_pod_takes_nothing():
    scene = one_node(1)
    scene.wanting("gated", 9, 1, schedulingGates=[{"name": "quota"}])
    scene.wanting("other", 0, 1)
    outcomes = plan(scene)
    assert nodes(outcomes) == [("gated", ""), ("other", "n1")]
    assert "quota" in outcomes["gated"].reason


def test_pods_that_share_a_claim_get_the_same_device():
    scene = one_node()
    scene.node("n2", gpus(4))
    scene.wanting("a", 0, 1)
    scene.pod("b", 0, claims=["a"])
    a, b = plan(scene).values()
    assert (a.node, a.claims) == (b.node, b.claims)
    assert len(a.claims["a"]) == 1


def test_a_chain_of_pod_affinities_is_placed_in_any_file_order():
    scene = one_node()
    scene.pod("c", 0, affinity=beside({"app": "b"}))
    scene.pod("b", 0, metadata={"labels": {"app": "b"}}, affinity=beside({"app": "a"}))
    scene.pod("a", 0, metadata={"labels": {"app": "a"}})
    assert nodes(plan(scene)) == [("c", "n1"), ("b", "n1"), ("a", "n1")]


def test_a_second_chance_takes_the_place_of_a_planned_pod_without_evicting_it():
    scene = one_node(1)
    scene.wanting("urgent", 9, 1, affinity=beside({"app": "cache"}))
    scene.wanting("low", 1, 1)
    scene.pod("cache", 0, metadata={"labels": {"app": "cache"}})
    outcomes = plan(scene)
    assert nodes(outcomes) == [("urgent", "n1"), ("low", ""), ("cache", "n1")]
    assert outcomes["urgent"].evicts == []
    assert "held by default/urgent" in outcomes["low"].reason


def test_a_victim_frees_all_that_it_held_for_later_pods_too():
    scene = one_node()
    scene.holder("victim", 1, "n1", 0, 1, 2, 3)
    scene.wanting("urgent", 9, 2)
    scene.wanting("low", 0, 2)
    urgent, low = plan(scene).values()
    assert (urgent.verdict, urgent.node, names(urgent.evicts)) == (Verdict.FITS, "n1", ["victim"])
    assert (low.node, low.evicts) == ("n1", [])


def test_one_plans_evictions_draw_on_the_same_disruption_budget():
    scene = one_node(3)
    scene.budget("web", {"app": "web"}, allowed=1)
    for number in range(2):
        scene.holder(f"web-{number}", 0, "n1", number, metadata={"labels": {"app": "web"}})
        scene.wanting(f"urgent-{number}", 9, 1)
    scene.holder("dearer", 1, "n1", 2)
    assert [names(outcome.evicts) for outcome in plan(scene).values()] == [["web-0"], ["dearer"]]


def test_a_shared_claim_stays_allocated_while_one_of_its_pods_stays():
    scene = one_node(1, cpu=4)
    scene.held("shared", "n1", [0], ["big", "small"])
    scene.pod("big", 0, "n1", ["shared"], cpu=4)
    scene.pod("small", 5, "n1", ["shared"])
    scene.pod("urgent", 9, cpu=4)
    scene.wanting("late", 1, 1)
    urgent, late = plan(scene).values()
    assert names(urgent.evicts) == ["big"]
    assert (late.node, late.evicts) == ("", [])
    assert "held by default/small" in late.reason


def test_a_nominated_pod_awaits_its_terminating_victim_and_keeps_the_room():
    scene = one_node(1)
    scene.holder("victim", 0, "n1", 0, metadata=TERMINATING)
    scene.wanting("rival", 9, 1)
    scene.wanting("nominee", 9, 1, status={"nominatedNodeName": "n1"})
    rival, nominee = plan(scene).values()
    assert (nominee.node, nominee.evicts, names(nominee.awaits)) == ("n1", [], ["victim"])
    assert not rival.node


def test_an_idle_claim_is_released():
    scene = one_node(1)
    scene.held("idle", "n1", [0])
    scene.wanting("p", 0, 1)
    outcome = plan(scene)["p"]
    assert (outcome.node, names(outcome.releases)) == ("n1", ["idle"])


def test_the_claim_of_a_pod_that_the_input_lacks_stays_held():
    scene = one_node(1)
    scene.held("theirs", "n1", [0], ["absent"])
    scene.pod("bystander", 0, "n1")
    scene.wanting("urgent", 9, 1)
    [outcome] = plan(scene).values()
    assert (outcome.node, outcome.evicts, outcome.releases) == ("", [], [])
    assert "held by default/absent" in outcome.reason


@pytest.mark.parametrize(("devices", "undecided"), [(4, False), (8, True)])
def test_a_hard_search_gets_more_budget_and_is_undecided_only_at_the_cap(devices, undecided):
    scene = Scene(crowded_node("n1", devices), bin_packing(devices))
    scene.node("n1")
    scene.pod("p", 0, claims=["c"])
    outcome = plan(scene)["p"]
    assert (outcome.verdict is Verdict.UNDECIDED) == undecided
    assert outcome.reason.startswith("undecided") == undecided


@pytest.mark.parametrize("annotations", [{}, {"dra.internal/allocation-mode": "Immediate"}])
def test_a_negotiated_claim_depends_on_its_driver_and_keeps_its_pods_together(annotations):
    scene = negotiated("n1", "n2", annotations=annotations)
    scene.pod("first", 0, claims=["c"], nodeSelector={"kubernetes.io/hostname": "n2"})
    scene.pod("second", 0, claims=["c"])
    for outcome in plan(scene).values():
        assert (outcome.verdict, outcome.node) == (Verdict.DEPENDS, "n2")
        assert (outcome.claims, outcome.negotiated) == ({"c": ()}, {"c": FABRIC})


def test_a_pod_with_a_negotiated_claim_can_evict_for_cpu():
    scene = negotiated("n1")
    scene.pod("victim", 0, "n1", cpu=4)
    scene.pod("urgent", 9, claims=["c"], cpu=4)
    outcome = plan(scene)["urgent"]
    assert (outcome.verdict, names(outcome.evicts)) == (Verdict.DEPENDS, ["victim"])


@pytest.mark.parametrize("advised", [True, False])
def test_a_drivers_refusal_stands_unless_it_says_whose_release_would_help(advised):
    scene = negotiated("n1")
    scene.holder("victim", 0, "n1", 0)
    scene.pod("urgent", 9, claims=["c"])
    advice = Advice(reasons={"rack is full": ["n1"]}, room={"n1": [uid("victim")] * advised})
    metadata = {"namespace": "default", "annotations": {advice_annotation(FABRIC): advice.encode()}}
    metadata |= owned_by("Pod", "urgent", uid=uid("urgent"))
    answers = {"resourceClaims": [{"name": "c", "unsuitableNodes": ["n1"]}]}
    asked = {"potentialNodes": ["n1"]}
    scene.add(
        document("PodSchedulingContext", "urgent", metadata, spec=asked, status=answers) | OURS
    )
    outcome = plan(scene)["urgent"]
    assert (outcome.node, names(outcome.evicts)) == (("n1", ["victim"]) if advised else ("", []))
    assert ("rack is full" in outcome.reason) != advised


class Grudging(Plugin):
    def pre_filter(self, state, pod):
        if pod.name == "restless":
            return Status(Code.UNRESOLVABLE, "ask again", seconds=0)
        return None

    def permit(self, state, pod, node_name):
        raise AssertionError("a plan runs no hook after Reserve")

    def reserve(self, state, pod, node_name):
        if pod.name == "unlucky":
            raise RuntimeError("boom")


def test_a_faulty_plugin_costs_only_its_pod():
    scene = one_node(1, cpu=1)
    for name in ("restless", "unlucky", "fine"):
        scene.wanting(name, 0, 1, cpu=1)
    restless, unlucky, fine = plan(scene, Grudging).values()
    assert (restless.node, unlucky.verdict, fine.node) == ("", Verdict.ERROR, "n1")
    assert "Grudging" in unlucky.reason
