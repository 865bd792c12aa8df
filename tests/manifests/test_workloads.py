import pytest

from dra.api.claims import ResourceClaim
from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.api.storage import PersistentVolumeClaim
from dra.manifests import workloads
from tests.support.documents import document, loaded, of, owned_by, pod

APP = {"app": "web"}


def workload(kind, name="web", metadata=None, status=None, pod_spec=None, **spec):
    template = {"metadata": {"labels": APP}, "spec": pod_spec or {"containers": [{}]}}
    spec |= {"selector": {"matchLabels": APP}, "template": template}
    return document(kind, name, metadata, spec=spec, status=status)


def existing(name, kind, owner, phase="Running", **metadata):
    return pod(name, owned_by(kind, owner) | metadata, {"phase": phase}, nodeName="n1")


def new_pods(*documents):
    pods = of(Pod, loaded(*documents))
    return [name for name, each in pods.items() if not each.spec.node_name]


def test_replicas_take_the_workloads_place_and_each_gets_a_claim():
    pod_spec = {
        "containers": [{"resources": {"limits": {"cpu": 1}}}],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}],
    }
    team = {"namespace": "team"}
    result = loaded(
        pod("before"),
        workload("Deployment", metadata=team, replicas=2, pod_spec=pod_spec),
        pod("web-0", team),
        document("ResourceClaimTemplate", "t", team, spec={"spec": {}}),
    )
    pods = of(Pod, result)
    assert list(pods) == ["before", "web-1", "web-2", "web-0"]
    assert list(of(ResourceClaim, result)) == ["web-1-gpu", "web-2-gpu"]
    assert (pods["web-2"].labels, pods["web-2"].claim_keys()) == (APP, ["team/web-2-gpu"])
    assert pods["web-2"].spec.containers[0].resources.requests["cpu"].value == 1


@pytest.mark.parametrize("with_replica_set", [False, True])
def test_a_deployment_counts_its_live_pods(with_replica_set):
    documents = [
        workload("Deployment", replicas=4),
        existing("a", "ReplicaSet", "web-5d8"),
        existing("failed", "ReplicaSet", "web-5d8", "Failed"),
        existing("leaving", "ReplicaSet", "web-5d8", deletionTimestamp="2025-01-01T00:00:00Z"),
        existing("foreign", "ReplicaSet", "web-api-77c", labels=APP),
        pod("trimmed", {"labels": APP | {"pod-template-hash": "5d8"}}, nodeName="n1"),
        pod("bare", {"labels": APP}, nodeName="n1"),
    ]
    if with_replica_set:
        documents += [workload("ReplicaSet", "web-5d8", owned_by("Deployment", "web"), replicas=4)]
    assert new_pods(*documents) == ["web-0", "web-1"]


def test_a_replica_set_adopts_a_bare_pod():
    bare = pod("bare", {"labels": APP}, nodeName="n1")
    assert new_pods(workload("ReplicaSet", replicas=2), bare) == ["web-0"]


def test_a_stateful_set_fills_its_gaps_and_reuses_volume_claims():
    result = loaded(
        workload("Deployment", replicas=2),
        workload(
            "StatefulSet",
            replicas=3,
            ordinals={"start": 1},
            volumeClaimTemplates=[
                {"metadata": {"name": "data"}, "spec": {"storageClassName": "a"}}
            ],
        ),
        existing("web-2", "StatefulSet", "web"),
        document("PersistentVolumeClaim", "data-web-1", spec={"volumeName": "kept"}),
    )
    pods, claims = of(Pod, result), of(PersistentVolumeClaim, result)
    assert list(pods) == ["web-r0", "web-r1", "web-1", "web-3", "web-2"]
    assert pods["web-3"].spec.volumes[0].persistent_volume_claim.claim_name == "data-web-3"
    assert pods["web-3"].labels["apps.kubernetes.io/pod-index"] == "3"
    assert {name: each.spec.volume_name for name, each in claims.items()} == {
        "data-web-3": "",
        "data-web-1": "kept",
    }


@pytest.mark.parametrize(
    ("spec", "status", "phases", "expected"),
    [
        ({}, {}, [], 1),
        ({"parallelism": 4}, {}, ["Running", "Failed"], 3),
        ({"parallelism": 4}, {}, ["Succeeded"], 0),
        ({"parallelism": 4, "completions": 2}, {}, [], 2),
        ({"parallelism": 4, "completions": 9}, {"succeeded": 7}, ["Running"], 1),
        ({"parallelism": 4, "suspend": True}, {}, [], 0),
        ({}, {"conditions": [{"type": "Failed", "status": "True"}]}, [], 0),
    ],
)
def test_a_job_runs_what_is_left(spec, status, phases, expected):
    pods = [existing(f"old-{index}", "Job", "web", phase) for index, phase in enumerate(phases)]
    assert len(new_pods(workload("Job", status=status, **spec), *pods)) == expected


@pytest.mark.parametrize("spec", [{"replicas": 0}, {"paused": True}])
def test_an_idle_deployment_makes_no_pods(spec):
    assert new_pods(workload("Deployment", **spec)) == []


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        ("Deployment", {"replicas": 10**9}, "spec.replicas: over the limit of 10,000"),
        ("Job", {"parallelism": 10**9}, "spec.parallelism: over the limit of 10,000"),
        ("Deployment", {"replicas": -1}, "spec.replicas: must be greater"),
        ("Deployment", {"replica": 3}, "spec.replica: no such field"),
        ("Job", {"resourceClaims": []}, "spec.resourceClaims: belongs in spec.template.spec"),
        (
            "StatefulSet",
            {"replicas": 10_000, "volumeClaimTemplates": [{"metadata": {"name": "a"}}] * 30},
            "the input makes more than the limit of 200,000 objects",
        ),
    ],
)
def test_refusals(kind, spec, message):
    with pytest.raises(InputError, match=f"f.yaml: {kind} default/web: {message}"):
        loaded(workload(kind, **spec))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(("number", "claims"), [(21, 0), (11, 1), (1, 20)])
def test_too_many_are_refused_before_any_pod_is_made(monkeypatch, kind, number, claims):
    monkeypatch.setattr(workloads, "_named", lambda *_: pytest.fail("a pod was made"))
    entries = [{"name": f"c{n}", "resourceClaimTemplateName": "t"} for n in range(claims)]
    pod_spec = {"containers": [{}], "resourceClaims": entries}
    many = [workload(kind, f"w{n}", replicas=10_000, pod_spec=pod_spec) for n in range(number)]
    with pytest.raises(InputError, match="more than the limit of 200,000 objects"):
        loaded(document("ResourceClaimTemplate", "t", spec={"spec": {}}), *many)
