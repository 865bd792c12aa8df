"""When a pod leaves a node on which `allocate` fails, and when it comes back."""

import pytest

from dra.controller.failing_nodes import FailingNodes

NODES = ["n1", "n2", "n3"]


def having_left_n1():
    failing = FailingNodes()
    for _ in range(3):
        failing.note("n1", "down", 0)
    return failing


@pytest.mark.parametrize(("took", "tries"), [(0, 3), (2, 3), (3, 2), (60, 2)])
def test_a_node_is_left_after_a_few_failures_but_never_after_one(took, tries):
    failing = FailingNodes()
    for _ in range(tries):
        assert failing.avoided(NODES, "n1", 0) == {}
        failing.note("n1", "down", took)
    assert failing.avoided(NODES, "n1", 0) == {"n1": "down"}


def test_further_nodes_get_one_try_each_at_once_and_then_all_are_open_again():
    failing = having_left_n1()
    assert [failing.starts_afresh(node) for node in ("n1", "n2", "n2")] == [False, True, False]
    failing.note("n2", "down", 0)
    assert set(failing.avoided(NODES, "n2", 1)) == {"n1", "n2"}
    assert failing.starts_afresh("n3")
    failing.note("n3", "down", 0)
    assert failing.avoided(NODES, "n3", 2) == {}
    assert not any(map(failing.starts_afresh, NODES))


def test_the_only_suitable_node_is_not_left_unless_the_scheduler_may_have_more():
    assert having_left_n1().avoided(["n1"], "n1", 0) == {}
    assert having_left_n1().avoided(["n1"], "n1", 0, more_nodes=True) == {"n1": "down"}


def test_a_pod_comes_back_only_if_the_scheduler_selects_no_other_node():
    failing = having_left_n1()
    assert failing.avoided(NODES, "n1", 0)
    assert failing.avoided(NODES, "n2", 1)
    assert failing.avoided(NODES, "n2", 1000)
    assert failing.avoided(NODES, "", 1001)
    assert failing.avoided(NODES, "", failing.due) == {}


def test_when_every_node_fails_the_back_off_is_not_cut_short_for_ever():
    failing, fresh = having_left_n1(), 0
    for node in map(str, range(1000)):
        fresh += failing.starts_afresh(node)
        failing.note(node, "401", 0)
    assert fresh == 16
