"""What the annotation of a plan does to the scheduler's choices."""

import pytest

from dra.api.base import format_time
from dra.api.planned_moves import MOVES_ANNOTATION, NodeMoves, replacement_key
from dra.scheduler.snapshot.placement import on_node
from tests.scheduler.support import decision_of, node, pod, profile_for

OWNED = {"ownerReferences": [{"kind": "ReplicaSet", "uid": "web", "controller": True}]}
OLD, NEW = pod("old", metadata=OWNED, nodeName="a"), pod("new", metadata=OWNED)
BIG, OTHER = pod("big"), pod("other", priority=1000)


def annotated(name, text):
    plain = node(name)
    return plain.replace(metadata=plain.metadata.replace(annotations={MOVES_ANNOTATION: text}))


def kept(name, **moves):
    return annotated(name, NodeMoves(run="r", until=format_time(600), **moves).model_dump_json())


def nodes_for(candidate, *objects, now=0.0):
    profile = profile_for([*objects, node("c"), candidate])
    return "".join(
        sorted(profile.snapshot.index.names(decision_of(profile, candidate, now).state.feasible))
    )


@pytest.mark.parametrize(
    ("candidate", "present", "now", "nodes"),
    [
        (BIG, [OLD], 0, ""),
        (BIG, [], 0, "a"),
        (NEW, [OLD], 0, "b"),
        (OTHER, [OLD], 0, "c"),
        (OTHER, [on_node(NEW, "b")], 0, "bc"),
        (OTHER, [on_node(NEW, "b"), on_node(BIG, "a")], 0, "abc"),
        (OTHER, [OLD], 600, "abc"),
        (BIG, [OLD], 600, "abc"),
    ],
)
def test_each_pod_goes_to_its_place_and_others_wait(candidate, present, now, nodes):
    a = kept("a", leaving=(OLD.uid,), starting=(BIG.uid,))
    b = kept("b", arriving={replacement_key(OLD): 1})
    assert nodes_for(candidate, a, b, *present, now=now) == nodes


def test_a_replacement_on_the_same_node_lets_the_waiting_pod_choose_devices_first():
    a = kept("a", leaving=(OLD.uid,), starting=(BIG.uid,), arriving={replacement_key(OLD): 1})
    assert (nodes_for(NEW, a), nodes_for(NEW, a, on_node(BIG, "a"))) == ("", "a")


@pytest.mark.parametrize("text", ["{", "[]", '{"run": "r", "until": "soon", "starting": ["x"]}'])
def test_an_unreadable_annotation_keeps_nothing(text):
    assert nodes_for(OTHER, annotated("a", text)) == "ac"
