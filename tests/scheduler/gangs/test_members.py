"""Which pods are one gang, and what they ask for."""

import pytest

from dra.api.gangs import GANG_LABEL, PREFER_ANNOTATION, SIZE_ANNOTATION, WITHIN_ANNOTATION
from dra.scheduler.snapshot.placement import PodPlacement
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import node, pod


def member(name, size="2", gang="g", owner="", annotations=(), created=None, **fields):
    metadata = {
        "labels": {GANG_LABEL: gang} if gang else {},
        "annotations": {**({SIZE_ANNOTATION: size} if size else {}), **dict(annotations)},
        "ownerReferences": [{"name": "job", "uid": owner, "controller": True}] if owner else [],
        "creationTimestamp": created,
    }
    return pod(name, metadata=metadata, **fields)


def test_the_owner_names_the_gang_and_its_successor_is_another():
    pods = [member(name, gang="", owner=owner) for name, owner in ["a1", "b1", "c2"]]
    gangs = Snapshot([*pods, lone := pod("lone")]).gangs
    assert gangs.of(pods[0]) is gangs.of(pods[1]) is not gangs.of(pods[2])
    assert (gangs.of(pods[0]).name, gangs.of(lone)) == ("job", None)


def test_values_are_read_as_people_type_them():
    typed = {WITHIN_ANNOTATION: " rack\n", PREFER_ANNOTATION: "zone, block,"}
    spec = Snapshot([a := member("a", " 4 ", annotations=typed)]).gangs.of(a).spec
    assert (spec.minimum, spec.within, spec.prefer) == (4, "rack", ("zone", "block"))
    assert not spec.problem


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (member("b", "3"), 'disagree on its size ("2" and "3")'),
        (member("b", annotations={WITHIN_ANNOTATION: "rack"}), f"disagree on {WITHIN_ANNOTATION}"),
        (member("b", schedulerName="other"), "disagree on spec.schedulerName"),
        (member("b", priority=1), "disagree on spec.priority"),
        (member("b", ""), f"lacks the annotation {SIZE_ANNOTATION}"),
        (member("b", "four"), f'{SIZE_ANNOTATION} is "four"'),
        (member("b", "0"), "from 1 to 10000"),
        (member("b", "9" * 5000), "from 1 to 10000"),
        (member("b", annotations={WITHIN_ANNOTATION: "zone,rack"}), "takes one node label"),
        (member("b", gang=""), "neither the label"),
        (member("b", annotations={f"{GANG_LABEL}-whitin": "rack"}), "gang-whitin"),
        (member("b", "", "", annotations={f"{GANG_LABEL}-sise": "2"}), "gang-sise"),
        (member("b", "", "", annotations={"dra.internal/gnag-size": "2"}), "gnag-size"),
        (member("b", annotations={GANG_LABEL: "g"}), f'the annotation "{GANG_LABEL}"'),
        (pod("b", metadata={"labels": {SIZE_ANNOTATION: "2"}}), f'the label "{SIZE_ANNOTATION}"'),
    ],
)
def test_a_problem_names_its_field(other, named):
    spec = Snapshot([member("a"), other]).gangs.of(other).spec
    assert named in spec.problem
    assert spec.remedy


def test_a_transaction_moves_members_and_puts_them_back():
    snapshot = Snapshot([node("n"), a := member("a"), b := member("b", nodeName="n")])
    gang = snapshot.gangs.of(a)
    with snapshot.transaction():
        snapshot.assume(PodPlacement(a, "n"))
        assert gang.missing() == 0
        snapshot.remove(a)
        assert gang.missing() == 1
        snapshot.remove(b)
    assert snapshot.gangs.of(a) is gang
    assert (list(gang.waiting), list(gang.placed)) == ([a.uid], [b.uid])


def ended(phase, hour):
    ready = {"type": "Ready", "lastTransitionTime": f"2026-01-01T{hour}:00:00Z"}
    return {"phase": phase, "conditions": [ready]}


@pytest.mark.parametrize(
    ("status", "owner", "missing"),
    [
        (ended("Succeeded", 13), "", 1),
        (ended("Succeeded", 11), "", 2),
        (ended("Succeeded", 11), "same", 1),
        (ended("Failed", 13), "same", 2),
    ],
)
def test_members_that_succeeded_count_unless_they_are_of_an_earlier_run(status, owner, missing):
    waiting = member("a", owner=owner, created="2026-01-01T12:00:00Z")
    snapshot = Snapshot([waiting, member("b", owner=owner, nodeName="n", status=status)])
    assert snapshot.gangs.of(waiting).missing() == missing
