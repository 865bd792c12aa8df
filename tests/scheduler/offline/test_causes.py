"""What is done about a refusal follows from its cause, whatever its words are."""

import ast
from pathlib import Path

import pytest

import dra.scheduler
from dra import DevicePolicy
from dra.api.contexts import Advice, advice_annotation
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import Plugin, Status
from dra.scheduler.offline.explanation import explain
from dra.scheduler.offline.planner import Planner, Verdict
from dra.scheduler.offline.simulation import snapshot_of
from tests.scheduler.offline.test_planner import FABRIC, OURS, negotiated, one_node
from tests.scheduler.plugins.preemption.scenes import uid
from tests.support.device_bench import NOW, model
from tests.support.documents import document, owned_by
from tests.support.random_devices import GPU

# The words of built-in refusals, as an extension might happen to use them.
BORROWED = [
    "selector",
    "class x does not exist",
    "claim x is being deleted",
    "policy X failed in choose",
    "node(s) undecided, as the search for devices ran out of budget",
    "node(s) that the drivers have not answered for",
]


def explained(scene, name="p", plugin=None, policies=()):
    snapshot = snapshot_of([model(raw) for raw in scene.objects])
    entries = [{"name": f"{__name__}:{plugin.__name__}"}] if plugin else []
    planner = Planner(snapshot, SchedulerConfig(profiles=[{"plugins": entries}]), policies=policies)
    return explain(planner, snapshot.pods[uid(name)].pod, NOW, live=False)


@pytest.mark.parametrize("words", BORROWED)
def test_a_drivers_words_select_no_remedy(words):
    scene = negotiated("n1")
    scene.pod("p", 0, claims=["c"])
    advice = {advice_annotation(FABRIC): Advice(reasons={words: ["n1"]}).encode()}
    metadata = {"namespace": "default", "annotations": advice} | owned_by("Pod", "p", uid=uid("p"))
    answers = {"resourceClaims": [{"name": "c", "unsuitableNodes": ["n1"]}]}
    asked = {"potentialNodes": ["n1"]}
    scene.add(document("PodSchedulingContext", "p", metadata, spec=asked, status=answers) | OURS)
    found = explained(scene)
    assert words in found.blockers[0].reason
    assert found.remedies == [f"Free or add capacity of driver {FABRIC}, or ask it for less."]


@pytest.mark.parametrize("words", BORROWED)
def test_a_policys_words_select_no_remedy(words):
    class Broken(DevicePolicy):
        driver = GPU

        def choose(self, request, free):
            raise RuntimeError(words)

    scene = one_node()
    scene.wanting("p", 0, 1)
    found = explained(scene, policies=[Broken()])
    assert found.remedies == ["Fix the policy Broken, or run without it."]


class Solitary(Plugin):
    """Refuses a node that has a pod, in the words of the pod's annotations."""

    def filter(self, state, pod, node):
        said = pod.metadata.annotations
        remedy = {"remedy": said["remedy"]} if "remedy" in said else {}
        return Status.unschedulable(said["reason"], **remedy) if node.pods else None


def crowded(priority, **annotations):
    scene = one_node()
    scene.pod("first", 0, "n1")
    scene.pod("second", 0, "n1")
    scene.pod("p", priority, metadata={"annotations": annotations})
    return scene


@pytest.mark.parametrize("words", BORROWED)
def test_a_plugins_words_change_neither_preemption_nor_the_verdict(words):
    urgent = explained(crowded(9, reason=words), plugin=Solitary).outcome
    assert sorted(pod.name for pod in urgent.evicts) == ["first", "second"]
    equal = explained(crowded(0, reason=words), plugin=Solitary)
    assert (equal.state, equal.remedies) == (Verdict.DOES_NOT_FIT, [])


def test_a_plugin_may_give_a_remedy():
    found = explained(crowded(0, reason="node(s) had a pod", remedy="Drain one."), plugin=Solitary)
    assert [(each.plugin, each.reason) for each in found.blockers] == [
        ("Solitary", "node(s) had a pod")
    ]
    assert found.remedies == ["Drain one."]


class Muddled(Plugin):
    def pre_filter(self, state, pod):
        return Status.unresolvable("no", ["Drain one."])


def test_a_remedy_that_is_no_text_fails_only_its_plugin():
    found = explained(crowded(0), plugin=Muddled)
    assert found.state is Verdict.ERROR
    assert "a remedy must be a string, not list" in found.outcome.reason


def test_statuses_are_equal_by_value():
    assert len({Status.unschedulable("no", remedy) for remedy in ("", "a", "a", "b")}) == 3


def test_every_built_in_refusal_is_given_a_remedy():
    position = {"Status.unschedulable": 1, "Status.unresolvable": 1, "Status.pending": 2}
    root = Path(dra.scheduler.__file__).parent
    # Preemption refuses no node. Its statuses are remarks on others' refusals.
    files = {*root.glob("claims/*.py"), *root.glob("plugins/**/*.py")}
    files -= {*root.glob("plugins/preemption/*.py")}
    given = {
        f"{file.relative_to(root)}:{call.lineno}": len(call.args) > position[name]
        or any(keyword.arg == "remedy" for keyword in call.keywords)
        for file in files
        for call in ast.walk(ast.parse(file.read_text()))
        if isinstance(call, ast.Call) and (name := ast.unparse(call.func)) in position
    }
    assert len(given) > 30
    assert [place for place, has_remedy in given.items() if not has_remedy] == []
