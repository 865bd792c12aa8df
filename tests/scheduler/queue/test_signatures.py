"""The `signature` hook of a user's plugin."""

import functools

import pytest

from dra.scheduler.framework import ClusterEvent, Plugin, Status, kinds
from dra.scheduler.plugins.node_ports import NodePorts
from dra.scheduler.snapshot.changes import ANY
from tests.scheduler.queue.test_equivalence_classes import Stage
from tests.scheduler.support import model


class Teams(Plugin):
    name = "Teams"
    welcome = ()

    def events(self):
        return [ClusterEvent(kinds.NAMESPACE, ANY)]

    def filter(self, state, pod, node):
        return None if pod.labels["team"] in self.welcome else Status.unschedulable("not yet")


class Signed(Teams):
    def signature(self, pod):
        return pod.labels["team"]


def attempts_to_let_the_last_in(plugin):
    stage = Stage(plugin)
    for number, team in enumerate("aaaaaaaaab"):
        stage.add(f"p{number}", cpu=f"{number}m", metadata={"labels": {"team": team}})
    plugin.welcome = ["b"]
    stage.snapshot.put(model("Namespace", "ns"))
    attempts = stage.run()
    assert stage.bound == ["p9"]
    return attempts


def test_pods_with_equal_signatures_wait_as_one_whatever_else_differs():
    assert attempts_to_let_the_last_in(Signed()) == 2
    assert attempts_to_let_the_last_in(Teams()) == 10


def test_so_do_pods_that_a_pre_filter_refuses():
    class Early(Signed):
        def pre_filter(self, state, pod):
            return self.filter(state, pod, None)

    assert attempts_to_let_the_last_in(Early()) == 2


class Incomparable:
    def __hash__(self):
        return 0

    def __eq__(self, other):
        raise RuntimeError


@pytest.mark.parametrize(
    ("answer", "warnings"),
    [(lambda: None, 0), (lambda: 1 / 0, 1), (list, 1), (lambda: ({},), 1), (Incomparable, 0)],
    ids=["none", "raises", "unhashable", "partly unhashable", "incomparable"],
)
def test_a_faulty_signature_only_sets_its_pods_apart(answer, warnings, caplog):
    class Faulty(Teams):
        def signature(self, pod):
            return answer()

    assert attempts_to_let_the_last_in(Faulty()) == 10
    assert caplog.text.count("Teams failed in signature") == warnings


async def fetch(self, pod):
    return "same"


@pytest.mark.parametrize(
    "attribute",
    [
        "v1",
        None,
        property(lambda self: pytest.fail("it was read")),
        functools.cached_property(lambda self: pytest.fail("it was read")),
        lambda self: "same",
        lambda self, payload: "same",
        staticmethod(lambda key, pod: "same"),
        fetch,
    ],
)
def test_another_attribute_of_that_name_is_left_alone(attribute, caplog):
    assert attempts_to_let_the_last_in(type("Old", (Teams,), {"signature": attribute})()) == 10
    assert not caplog.text


def test_the_base_class_hides_no_attribute_of_that_name():
    class Signer:
        signature = "mine"

    class Old(Teams, Signer):
        pass

    assert Old().signature == "mine"


def test_a_subclass_of_a_built_in_plugin_does_not_inherit_its_signature():
    class Stricter(Teams, NodePorts):
        pre_filter, filter_nodes = Plugin.pre_filter, Plugin.filter_nodes

    assert attempts_to_let_the_last_in(Stricter()) == 10


def test_no_signature_is_computed_for_a_pod_that_is_placed_at_once():
    asked = []

    class Counting(Plugin):
        def signature(self, pod):
            asked.append(pod.name)
            return ()

        def post_filter(self, state, pod, rejections):
            return None

    stage = Stage(Counting(), nodes=1, devices=1)
    for name in ("placed", "rejected"):
        stage.add(name)
    assert asked == ["rejected"]
