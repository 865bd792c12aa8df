"""What each way of declaring a gang comes to."""

import pytest

from dra.api.extension_views import PodGang, gang_of
from dra.api.gang_forms import membership_of
from dra.api.gangs import GangSpec
from dra.api.pods import Pod
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.support.documents import loaded, owned_by, pod
from tests.support.pod_groups import (
    COSCHEDULING,
    KUEUE,
    UPSTREAM_136,
    UPSTREAM_137,
    VOLCANO,
    naming,
    pod_group,
)

VERSIONS = [COSCHEDULING, VOLCANO, UPSTREAM_136, UPSTREAM_137]
SIZE, WITHIN = "dra.internal/gang-size", "dra.internal/gang-within"


def member(version, annotations=None, **spec):
    metadata, named = naming(version, **(annotations or {}))
    return pod("p", metadata, **named, **spec)


def spec_of(*documents):
    """None if the pod is in no gang."""
    objects = loaded(*documents).objects
    snapshot = Snapshot(each for each in objects if not isinstance(each, Pod))
    [one] = (each for each in objects if isinstance(each, Pod))
    if (membership := membership_of(one)) is None:
        return None
    gang = Gang(one.namespace, membership, snapshot.objects, lambda pod: True)
    gang.note(PodInfo(one, {}), membership.spec, +1)
    size = gang.spec.minimum
    assert gang_of(one, snapshot.objects) == (PodGang(gang.name, size) if size else None)
    return gang.spec


def kueue(labels=None, **annotations):
    labels = {f"{KUEUE}pod-group-name": "g", **(labels or {})}
    annotations = {KUEUE + key.replace("_", "-"): value for key, value in annotations.items()}
    return pod("p", {"labels": labels, "annotations": annotations})


@pytest.mark.parametrize("version", VERSIONS)
def test_a_pod_group_gives_the_size_and_our_annotations_the_topology(version):
    annotations = {WITHIN: "rack", "dra.internal/gang-prefer": "block,rack"}
    spec = spec_of(pod_group(version, 3), member(version, annotations))
    assert (spec.minimum, spec.within, spec.prefer) == (3, "rack", ("block", "rack"))
    assert not spec.problem


@pytest.mark.parametrize("version", VERSIONS)
def test_only_a_group_of_its_own_kind_and_namespace_counts(version):
    group = version.partition("/")[0]
    others = [pod_group(each) for each in VERSIONS[:3] if not each.startswith(group)]
    elsewhere = pod_group(version, metadata={"namespace": "other"})
    spec = spec_of(*others, elsewhere, member(version))
    assert spec.problem == f"its PodGroup ({group}) does not exist"


TOPOLOGY = {"topology": [{"key": "rack"}]}


@pytest.mark.parametrize(
    ("version", "fields", "named"),
    [
        *((version, {"later": 1}, "spec.later") for version in VERSIONS),
        *((version, {"size": 10_001}, "over the limit") for version in VERSIONS),
        (VOLCANO, {"queue": "research"}, "spec.queue"),
        (VOLCANO, {"networkTopology": {"highestTierAllowed": 1}}, "spec.networkTopology"),
        (VOLCANO, {"subGroupPolicy": [{"subGroupSize": 2}]}, "spec.subGroupPolicy"),
        (VOLCANO, {"priorityClassName": "high"}, "spec.priorityClassName"),
        (UPSTREAM_136, {"priority": 5}, "spec.priority"),
        (UPSTREAM_136, {"priorityClassName": "high"}, "spec.priorityClassName"),
        (UPSTREAM_136, {"disruptionMode": "Half"}, "spec.disruptionMode"),
        (UPSTREAM_137, {"disruptionMode": {"all": {}, "single": {}}}, "spec.disruptionMode"),
        (UPSTREAM_137, {"preemptionPolicy": "Never"}, "spec.preemptionPolicy"),
        (UPSTREAM_137, {"parentCompositePodGroupName": "c"}, "spec.parentCompositePodGroupName"),
        (UPSTREAM_137, {"schedulingPolicy": {}}, "spec.schedulingPolicy"),
        (UPSTREAM_137, {"schedulingConstraints": {"topology": [{"key": "a"}] * 2}}, "topology[1]"),
    ],
)
def test_a_field_that_is_not_honoured_is_named(version, fields, named):
    spec = spec_of(pod_group(version, **fields), member(version))
    assert named in spec.problem
    assert spec.remedy


@pytest.mark.parametrize(
    ("version", "fields", "expected"),
    [
        (COSCHEDULING, {"minResources": {"cpu": 2}, "scheduleTimeoutSeconds": 60}, {}),
        (VOLCANO, {"minResources": {"cpu": 2}, "queue": "default"}, {}),
        (VOLCANO, {"networkTopology": {"mode": "soft"}, "priorityClassName": "high"}, {}),
        (VOLCANO, {"minTaskMember": {"ps": 1, "w": 0}}, {"role_minimums": (("ps", 1),)}),
        (VOLCANO, {"minTaskMember": {"ps": 1, "w": 4}}, {}),
        (UPSTREAM_136, {"disruptionMode": "PodGroup", "podGroupTemplateRef": {"a": "b"}}, {}),
        (UPSTREAM_137, {"disruptionMode": {"all": {}}, "priority": 7}, {}),
        (UPSTREAM_136, {"disruptionMode": "Pod"}, {"evicted_whole": False}),
        (
            UPSTREAM_137,
            {"schedulingConstraints": TOPOLOGY},
            {"evicted_whole": False, "within": "rack"},
        ),
        (UPSTREAM_137, {"schedulingPolicy": {"basic": {}}}, {"evicted_whole": False, "minimum": 0}),
    ],
)
def test_what_operators_write_is_accepted(version, fields, expected):
    one = member(version, priorityClassName="high", priority=7)
    assert spec_of(pod_group(version, **fields), one) == GangSpec(**{"minimum": 2} | expected)


def test_our_annotations_must_not_contradict_the_group():
    assert not spec_of(pod_group(VOLCANO), member(VOLCANO, {SIZE: "2"})).problem
    spec = spec_of(pod_group(VOLCANO), member(VOLCANO, {SIZE: "3"}))
    assert spec.problem == f"{SIZE} is 3, but spec.minMember is 2"
    group = pod_group(UPSTREAM_137, schedulingConstraints=TOPOLOGY)
    assert WITHIN in spec_of(group, member(UPSTREAM_137, {WITHIN: "zone"})).problem


def test_kueues_plain_pod_group():
    assert spec_of(kueue(pod_group_total_count="3")) == GangSpec(3)
    by_annotation = kueue(pod_group_name="g", pod_group_total_count="3")
    del by_annotation["metadata"]["labels"]
    assert spec_of(by_annotation) == GangSpec(3)
    for broken in (kueue(), kueue(pod_group_total_count="many")):
        assert "pod-group-total-count" in spec_of(broken).problem


def test_kueues_topology_is_left_to_kueue_where_it_manages_the_pods():
    said = {"pod_group_total_count": "2", "podset_required_topology": "rack"}
    assert spec_of(kueue(**said, podset_preferred_topology="a")) == GangSpec(2, "rack", ("a",))
    said["podset_slice_required_topology"] = "host"
    assert "podset-slice-required-topology" in spec_of(kueue(**said)).problem
    assert spec_of(kueue({f"{KUEUE}managed": "true"}, **said)) == GangSpec(2)


def test_a_kueue_group_whose_pods_come_one_by_one_is_no_gang():
    assert spec_of(kueue(pod_group_total_count="2", pod_group_fast_admission="true")) is None
    labels = {"leaderworkerset.sigs.k8s.io/name": "serve"}
    assert spec_of(kueue(labels, pod_group_total_count="2")) is None


def test_each_replica_of_a_leader_worker_set_is_a_gang():
    def identity(owner, replica):
        labels = {"name": "serve", "group-index": replica}
        labels = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in labels.items()}
        metadata = {"labels": labels, "annotations": {SIZE: "2"}} | owned_by("StatefulSet", owner)
        return membership_of(loaded(pod("p", metadata)).objects[0])

    assert identity("serve", "0") == identity("serve-0", "0") != identity("serve", "1")
