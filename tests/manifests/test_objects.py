"""Finding, checking and completing the objects that documents spell out."""

import copy
import random
import re

import pytest

from dra.api.claims import ResourceClaim
from dra.api.cluster import Namespace, Node
from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.api.storage import PersistentVolumeClaim
from tests.support.documents import document, loaded, of, owned_by, pod

EXACT = {"name": "gpu", "exactly": {"deviceClassName": "gpu"}}
SPEC = {"devices": {"requests": [EXACT]}}
TEMPLATE = document(
    "ResourceClaimTemplate", "t", spec={"metadata": {"labels": {"a": "b"}}, "spec": SPEC}
)
FROM_TEMPLATE = [{"name": "gpu", "resourceClaimTemplateName": "t"}]
BY_NAME = [{"name": "gpu", "resourceClaimName": "c"}]
ALLOCATION = {
    "devices": {"results": [{"request": "gpu", "driver": "d", "pool": "n1", "device": "g0"}]}
}
EPHEMERAL = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}


def claim(*requests, name="c", metadata=None, **fields):
    spec = {"devices": {"requests": list(requests or [EXACT])}}
    return document("ResourceClaim", name, metadata, spec=spec, **fields)


def held(*consumers):
    reserved = [{"resource": "pods", **consumer} for consumer in consumers]
    return claim(status={"allocation": ALLOCATION, "reservedFor": reserved})


def resource_slice(name="s", **spec):
    pool = {"name": name, "resourceSliceCount": 1}
    return document("ResourceSlice", name, spec={"driver": "d", "pool": pool, **spec})


def container(**resources):
    return {"resources": resources}


def requests(resources):
    return {name: str(amount) for name, amount in resources.requests.items()}


def test_lists_are_opened_in_order():
    untyped = {"metadata": {"name": "b"}, "spec": {}}
    typed = {"apiVersion": "v1", "kind": "PodList", "items": [untyped]}
    result = loaded(
        {"apiVersion": "v1", "kind": "List", "items": [pod("a"), typed]},
        None,
        {"apiVersion": "v1", "kind": "List", "items": None},
        [pod("c", {"namespace": "team"})],
    )
    assert [p.key for p in of(Pod, result).values()] == ["default/a", "default/b", "team/c"]
    assert of(Namespace, result)["team"].labels == {"kubernetes.io/metadata.name": "team"}
    assert result.notes == []


def test_versions_may_be_mixed_and_zeros_get_defaults():
    flat = {"name": "gpu", "deviceClassName": "gpu", "count": 0, "allocationMode": ""}
    old = claim(flat, name="old", apiVersion="resource.k8s.io/v1beta1")
    claims = of(ResourceClaim, loaded(old, claim()))
    assert claims["old"].spec.wire() == claims["c"].spec.wire() == SPEC


def test_other_kinds_and_versions_are_skipped_with_one_note_each():
    result = loaded(
        *(document("ConfigMap", f"m{index}") for index in range(5)),
        document("Job", "\x1b[2J", apiVersion="batch.example.com/v1"),
        document("ResourceClaim", "c", apiVersion="resource.k8s.io/v9"),
    )
    assert result.objects == []
    [maps], [job, newer] = result.notes, result.unplanned
    assert re.fullmatch(r"f.yaml: skipped ConfigMap \(v1\).*: m0, m1, m2 and 2 more", maps)
    assert job.isprintable()
    assert "a version that dra does not read" in newer


def test_a_repeated_object_replaces_the_first_but_frees_nothing():
    two = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": 2}}
    result = loaded(held(), pod(nodeName="n1"), claim(two), pod())
    assert [obj.name for obj in result.objects] == ["c", "p", "default"]
    kept, running, _ = result.objects
    assert kept.spec.devices.requests[0].exactly.count == 2
    assert kept.status.allocation.wire() == ALLOCATION
    assert running.spec.node_name == "n1"
    assert result.notes[0].endswith("ResourceClaim default/c, Pod default/p")


def test_generated_names_and_copied_uids_are_made_distinct():
    nameless = pod("", {"generateName": "job-", "uid": "copied"})
    pods = of(Pod, loaded(nameless, copy.deepcopy(nameless)))
    assert len(pods) == len({each.uid for each in pods.values()}) == 2


def test_each_pod_gets_its_own_claim_from_a_template():
    documents = [pod(name, resourceClaims=FROM_TEMPLATE) for name in "ab"]
    documents += [TEMPLATE, claim(name="b-gpu")]
    result = loaded(*documents)
    pods, claims = of(Pod, result), of(ResourceClaim, result)
    for owner, name in (("a", "a-gpu"), ("b", "b-gpu-2")):
        assert pods[owner].claim_keys() == [f"default/{name}"]
        assert claims[name].controlled_by(pods[owner])
        assert (claims[name].labels, claims[name].spec.wire()) == ({"a": "b"}, SPEC)
    assert len({obj.uid for obj in result.objects} - {""}) == len(result.objects)
    assert result == loaded(*documents)


@pytest.mark.parametrize("found_by", ["status", "owner"])
def test_a_generated_claim_in_the_input_is_used(found_by):
    annotations = {"resource.kubernetes.io/pod-claim-name": "gpu"}
    metadata = {"annotations": annotations, **owned_by("Pod", "p")} if found_by == "owner" else {}
    status = {"resourceClaimStatuses": BY_NAME} if found_by == "status" else None
    user = pod(status=status, resourceClaims=FROM_TEMPLATE)
    result = loaded(TEMPLATE, user, claim(metadata=metadata))
    (only,), user = of(ResourceClaim, result).values(), of(Pod, result)["p"]
    assert user.claim_keys() == [only.key]
    assert only.controlled_by(user)


@pytest.mark.parametrize(
    ("documents", "note"),
    [
        ([pod(resourceClaims=FROM_TEMPLATE)], "ResourceClaimTemplate default/t is not in"),
        ([TEMPLATE, pod(resourceClaims=FROM_TEMPLATE, nodeName="n1")], "count as free"),
        ([pod(priorityClassName="high")], "PriorityClass high is not in the input"),
    ],
)
def test_what_the_input_lacks_is_noted(documents, note):
    result = loaded(*documents)
    assert not of(ResourceClaim, result)
    assert [note in text for text in result.notes] == [True]


@pytest.mark.parametrize(
    ("pod_uid", "reserved_uid", "same"),
    [(None, None, True), ("u1", None, True), (None, "u1", True), ("u1", "u2", False)],
)
def test_a_reservation_finds_its_pod_without_uids(pod_uid, reserved_uid, same):
    user = pod(metadata={"uid": pod_uid}, resourceClaims=BY_NAME)
    result = loaded(held({"name": "p", "uid": reserved_uid}), user)
    assert of(ResourceClaim, result)["c"].is_reserved_for(of(Pod, result)["p"]) is same


def test_a_running_pod_holds_its_claim_and_a_finished_one_does_not():
    done = pod("done", status={"phase": "Succeeded"}, nodeName="n1", resourceClaims=BY_NAME)
    result = loaded(held(), pod(nodeName="n1", resourceClaims=BY_NAME), done)
    assert [each.name for each in of(ResourceClaim, result)["c"].status.reserved_for] == ["p"]


def test_nodes_known_only_from_slices_have_room():
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n3"]}]}
    result = loaded(
        document("Node", "real", status={"capacity": {"cpu": 2, "memory": "1Gi", "pods": 3}}),
        resource_slice("a", nodeName="real"),
        resource_slice("b", nodeName="n1"),
        resource_slice("c", perDeviceNodeSelection=True, devices=[{"name": "g", "nodeName": "n2"}]),
        resource_slice("d", nodeSelector={"nodeSelectorTerms": [named]}),
        document("DeviceClass", "gpu", spec={"extendedResourceName": "example.com/gpu"}),
        pod(containers=[container(limits={"hugepages-1Gi": "4Gi", "example.com/gpu": 1})]),
    )
    nodes = of(Node, result)
    assert result.assumed_nodes == ["n1", "n2", "n3"]
    assert [note.endswith("n1, n2, n3") for note in result.notes] == [True]
    assert nodes["n1"].labels == {"kubernetes.io/hostname": "n1"}
    room = nodes["n1"].status.allocatable
    assert room.keys() == {"cpu", "memory", "pods", "ephemeral-storage", "hugepages-1Gi"}
    assert nodes["real"].status.allocatable["cpu"].value == 2


def test_a_node_has_room_for_what_it_does_not_state():
    result = loaded(document("Node", "n1", status={"allocatable": {"cpu": 0.5}}))
    room = of(Node, result)["n1"].status.allocatable
    assert (room["cpu"].millis, room["pods"].value) == (500, 10**6)
    assert result.notes == ["nodes that state no memory or pods have ample room: n1"]


def test_priorities_are_resolved():
    result = loaded(
        pod("plain"),
        pod("named", priorityClassName="high"),
        pod("system", priorityClassName="system-node-critical"),
        pod("stored", priorityClassName="high", priority=0),
        document("PriorityClass", "high", value=100, preemptionPolicy="Never"),
        document("PriorityClass", "usual", value=5, globalDefault=True),
    )
    specs = [each.spec for each in of(Pod, result).values()]
    assert [spec.priority for spec in specs] == [5, 100, 2_000_001_000, 0]
    assert [spec.preemption_policy == "Never" for spec in specs] == [False, True, False, False]


def test_a_new_pod_is_filled_in_and_a_stored_one_is_not():
    term = {"labelSelector": {}, "mismatchLabelKeys": ["team", "absent"], "topologyKey": "zone"}
    spec = {
        "hostNetwork": True,
        "runtimeClassName": "vm",
        "containers": [container(limits={"cpu": 2}) | {"ports": [{"containerPort": 80}]}],
        "initContainers": [container(limits={"cpu": 2}, requests={"cpu": 1})],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    }
    limit = {"type": "Container", "default": {"cpu": 9, "memory": "1Gi"}}
    result = loaded(
        pod("new", {"labels": {"team": "a"}}, **spec),
        pod("stored", {"resourceVersion": "7"}, **spec),
        document("LimitRange", "l", spec={"limits": [limit]}),
        document(
            "RuntimeClass",
            "vm",
            overhead={"podFixed": {"cpu": 1}},
            scheduling={"nodeSelector": {"vm": "yes"}},
        ),
    )
    new, stored = (each.spec for each in of(Pod, result).values())
    assert requests(new.containers[0].resources) == {"cpu": "2", "memory": "1Gi"}
    assert requests(new.init_containers[0].resources) == {"cpu": "1", "memory": "1Gi"}
    assert new.containers[0].ports[0].host_port == 80
    assert (new.overhead["cpu"].value, new.node_selector) == (1, {"vm": "yes"})
    others = new.affinity.pod_anti_affinity.required[0].label_selector
    assert [others.matches({"team": team}) for team in "ab"] == [False, True]
    assert (requests(stored.containers[0].resources), stored.overhead) == ({"cpu": "2"}, {})


def test_a_pods_own_limit_stands_in_where_no_container_asks():
    spec = {"resources": {"limits": {"cpu": 4, "memory": "8Gi"}}}
    result = loaded(pod(containers=[container(requests={"cpu": 1})], **spec))
    assert requests(of(Pod, result)["p"].spec.resources) == {"memory": "8Gi"}


def test_an_ephemeral_volume_gets_a_claim_of_the_default_class():
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    result = loaded(
        pod(volumes=[EPHEMERAL]),
        document("PersistentVolumeClaim", "classless", spec={"storageClassName": ""}),
        document("StorageClass", "fast", default),
    )
    claims = of(PersistentVolumeClaim, result)
    assert claims["p-scratch"].controlled_by(of(Pod, result)["p"])
    assert [each.spec.storage_class_name for each in claims.values()] == ["fast", ""]


def exactly(**fields):
    return claim({"name": "gpu", "exactly": {"deviceClassName": "gpu", **fields}})


def with_attribute(value):
    return resource_slice(nodeName="n1", devices=[{"name": "g", "attributes": {"a": value}}])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("NAME READY", "document 2: this is text"),
        ([{"name": "gpu-0"}], "document 2, item 1: kind: missing"),
        ({"kind": "List", "items": 1}, "document 2: items: must be a list"),
        (document("pod", "p"), "(p): kind: write Pod"),
        (document("Pod ", "p"), "write Pod, not 'Pod '"),
        (document("Deployment", "d", apiVersion="v1"), "v1 has no Deployment. Try apps/v1"),
        (pod(None), "document 2 (Pod): metadata.name: missing"),
        (pod(12), "metadata.name: must be a string"),
        (pod("a/b"), "'a/b' is not a valid name"),
        (pod(metadata={"namepsace": "a"}), "Pod default/p: metadata.namepsace: no such field"),
        (pod() | {"resourceClaims": []}, "Pod default/p: resourceClaims: no such field"),
        (pod(nodeSelector={"gpu": True}), "spec.nodeSelector.gpu: must be a string (quote"),
        (pod(containers={}), "spec.containers: must be a list"),
        (pod(containers=[container(limits={"memory": "1GB"})]), "limits.memory: must be a quant"),
        (pod(containers=[container(limits={"cpu": -1})]), "cpu must not be negative"),
        (pod(containers=[container(request={})]), "containers[0].resources.request: no such"),
        (pod(containers=[container(claims=[{"name": "x"}])]), "resourceClaims has no x"),
        (pod(resourceClaims=[{"name": "x"}]), "spec.resourceClaims[0]: set one of"),
        (pod(resourceClaims=BY_NAME * 2), "the name gpu is repeated"),
        (pod(volumes=[{"ephemeral": {}}]), "volumes[0].ephemeral.volumeClaimTemplate: missing"),
        (claim({"name": "gpu", "deviceClassName": "gpu"}), "requests[0]: set one of exactly"),
        (claim({"name": "gpu"}, apiVersion="resource.k8s.io/v1beta1"), "[0].deviceClassName: miss"),
        (exactly(count=-1), "ResourceClaim default/c: spec.devices.requests[0].exactly.count:"),
        (exactly(count=True), "exactly.count: must be a valid integer"),
        (exactly(count=2, allocationMode="All"), "leave it out"),
        (document("ResourceClaimTemplate", "t", spec=SPEC), "spec.devices: no such field"),
        (resource_slice(), "ResourceSlice s: spec: set one of nodeName"),
        (with_attribute({"version": 1.5}), "attributes.a.version: must be a string"),
        (with_attribute({}), "spec.devices[0].attributes.a: set one of"),
        (document("Job", "j", spec={}), "Job default/j: spec.template: missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_object_is_named_by_file_object_and_field(bad, message):
    with pytest.raises(InputError, match=rf"^f\.yaml: .*{re.escape(message)}"):
        loaded(pod("good"), bad)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_a_wrong_value_anywhere_is_accepted_or_explained():
    template = {"spec": pod(resourceClaims=FROM_TEMPLATE, volumes=[EPHEMERAL])["spec"]}
    volumes = [{"metadata": {"name": "data"}}]
    good = [
        TEMPLATE,
        held({"name": "p"}),
        held({"name": "p"}),
        claim({"name": "a", "deviceClassName": "b"}, apiVersion="resource.k8s.io/v1beta1"),
        with_attribute({"int": 1}),
        pod(metadata=owned_by("Job", "j"), containers=[container(claims=[{"name": "gpu"}])]),
        document("StatefulSet", "w", spec={"template": template, "volumeClaimTemplates": volumes}),
    ]
    good[5]["spec"]["resourceClaims"] = BY_NAME
    wrong = [None, 0, -1, 1.5, True, "", "x", [], [None], [[]], {}, {"a": None}]
    rng, refused = random.Random(1), 0
    for _ in range(500):
        documents = copy.deepcopy(good)
        parent, key = rng.choice(list(places(documents)))
        parent[key] = rng.choice(wrong)
        try:
            loaded(*documents)
        except InputError as error:
            assert str(error).startswith("f.yaml: ")
            refused += 1
    assert 100 < refused < 500
