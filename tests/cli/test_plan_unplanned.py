"""Exit 0 means that everything in the files fits."""

import pytest

from tests.support.commands import CLUSTER, URGENT, dra, write
from tests.support.documents import document, owned_by, pod

TEMPLATE = {"template": {"spec": {"containers": [{"name": "c"}]}}}


def other(version, kind, metadata=None, **spec):
    return document(kind, "x", metadata, apiVersion=version, spec=spec)


def asking(resource, amount=1, name="p", **spec):
    return pod(name, containers=[{"resources": {"limits": {resource: amount}}}], **spec)


UNPLANNED = {
    "DaemonSet": other("apps/v1", "DaemonSet", **TEMPLATE),
    "CronJob": other("batch/v1", "CronJob", jobTemplate={"spec": TEMPLATE}),
    "ReplicationController": other("v1", "ReplicationController", **TEMPLATE),
    "RayService": other("ray.io/v1", "RayService", workerGroupSpecs=[TEMPLATE]),
    "ray.io/v1alpha1": other("ray.io/v1alpha1", "RayCluster", workerGroupSpecs=[TEMPLATE]),
    "spec.scheduling": other("batch/v1", "Job", scheduling={"policy": {}}, **TEMPLATE),
    "Template": document("Template", "x", apiVersion="template.openshift.io/v1", objects=[pod()]),
    "TrainJob": other("trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "torch"}),
    "Prometheus": other("monitoring.coreos.com/v1", "Prometheus", replicas=2),
    "Write Deployment": other("apps/v1", "Deploymnet", **TEMPLATE),
    "Write DeviceTaintRule": other("resource.k8s.io/v1alpha3", "DeviceTaintRules"),
    "apps/v1beta2": other("apps/v1beta2", "Deployment", **TEMPLATE),
    "resource.k8s.io/v9": other("resource.k8s.io/v9", "DeviceTaintRule"),
    "suspended": other("batch/v1", "Job", suspend=True, **TEMPLATE),
    "paused": other("apps/v1", "Deployment", paused=True, **TEMPLATE),
}


@pytest.mark.parametrize("named", UNPLANNED)
def test_what_is_not_planned_is_named_and_the_rest_is_planned(named, tmp_path):
    files = "-f", CLUSTER, write(tmp_path, pod(), UNPLANNED[named])
    for command in (["plan"], ["explain", "p"]):
        text, data = dra(*command, *files), dra(*command, "-o", "json", *files)
        assert (text.code, data.code) == (1, 1)
        [line] = data.json["unplanned"]
        assert named in line
        assert line in text.out
    assert dra("plan", "-o", "json", *files).json["pods"][0]["node"]
    assert dra("explain", "notebook", *files).code == 0


@pytest.mark.parametrize(
    "objects",
    [
        [document("Service", "x"), document("ConfigMap", "x", data={"image": "i"})],
        [document("PodTemplate", "x", **TEMPLATE)],
        [other("rbac.authorization.k8s.io/v1", "Role")],
        [other("monitoring.coreos.com/v1", "ServiceMonitor", endpoints=[{"port": "web"}])],
        [other("kyverno.io/v1", "ClusterPolicy", rules=[{"pattern": TEMPLATE}])],
        [other("longhorn.io/v1beta2", "Node")],
        [other("batch/v1", "Job", {"resourceVersion": "7"}, suspend=True, **TEMPLATE)],
        [
            other("apps/v1", "DaemonSet", {"uid": "u"}, **TEMPLATE),
            pod("agent", owned_by("DaemonSet", "x", uid="u"), nodeName="n1"),
        ],
    ],
    ids=lambda objects: objects[0]["kind"],
)
def test_what_makes_no_more_pods_is_only_a_note(objects, tmp_path):
    result = dra("plan", "-o", "json", "-f", CLUSTER, write(tmp_path, pod(), *objects))
    assert (result.code, list(result.json)) == (0, ["pods"])
    assert objects[0]["kind"] in result.err


@pytest.mark.parametrize(
    ("mistyped", "cause"),
    [
        *(
            ({"kind": kind, "items": [pod()]}, f"is a List, not '{kind}'")
            for kind in ("LIST", "list", "Lsit", "List ", "Podlist")
        ),
        ({"kind": "List", "Items": [pod()]}, "Items: no such field"),
        (other("resource.k8.io/v1", "DeviceTaintRule"), "Try resource.k8s.io/v1"),
    ],
)
def test_a_mistyped_list_or_group_is_refused(mistyped, cause, tmp_path):
    result = dra("plan", "-f", CLUSTER, write(tmp_path, {"apiVersion": "v1"} | mistyped))
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_an_empty_file_fails_only_if_nothing_else_is_planned(tmp_path):
    (empty := tmp_path / "rendered.yaml").touch()
    result = dra("plan", "-f", CLUSTER, empty)
    assert result.code == 1
    assert "rendered.yaml" in result.out
    assert dra("plan", "-f", CLUSTER, empty, write(tmp_path, pod())).code == 0


@pytest.mark.parametrize(
    ("resource", "code"), [("vendor.example.com/gpu", 1), ("gpu", 1), ("cpu", 0)]
)
def test_a_node_known_only_from_a_slice_has_no_extended_resources(resource, code, tmp_path):
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "d.example.com", "nodeName": "n", "pool": pool}
    path = write(tmp_path, document("ResourceSlice", "s", spec=spec), asking(resource))
    for command in (["plan"], ["explain", "p"]):
        result = dra(*command, "-f", path)
        assert (result.code, f"Insufficient {resource}" in result.out) == (code, bool(code))


@pytest.mark.parametrize(
    ("plugin", "status", "code"),
    [(0, {"extendedResourceClaimStatus": {"resourceClaimName": "c"}}, 1), (0, {}, 1), (2, {}, 0)],
)
def test_a_device_that_is_held_by_no_claim_is_not_promised(plugin, status, code, tmp_path):
    gpu = "example.com/gpu"
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "d.example.com", "nodeName": "n", "pool": pool, "devices": [{"name": "d"}]}
    cluster = (
        document("Node", "n", status={"allocatable": {gpu: plugin}}),
        document("ResourceSlice", "s", spec=spec),
        document("DeviceClass", "gpu", spec={"extendedResourceName": gpu}),
        asking(gpu, name="running", nodeName="n", status={"phase": "Running"} | status),
    )
    result = dra("plan", "-ojson", "-f", write(tmp_path, *cluster, asking(gpu)))
    assert (result.code, "default/running" in str(result.json.get("unplanned"))) == (
        code,
        bool(code),
    )


@pytest.mark.parametrize(("cpus", "code"), [(2, 0), (3, 1)])
def test_pods_that_name_their_node_must_have_room_there(cpus, code, tmp_path):
    node = document("Node", "n", status={"allocatable": {"cpu": 4}})
    pods = (asking("cpu", cpus, name, nodeName="n") for name in "ab")
    result = dra("plan", "-f", write(tmp_path, node, *pods))
    assert (result.code, "default/a, default/b" in result.out) == (code, bool(code))


def test_a_verdict_depends_on_the_wasm_plugins_of_the_pods_profile(tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        "profiles: [{plugins: [{wasm: racks.wasm}, {wasm: off.wasm, enabled: false}]},"
        " {schedulerName: plain}]"
    )
    pods = write(tmp_path, pod("p"), pod("q", schedulerName="plain"))
    words = "-f", CLUSTER, pods, "--config", config
    result = dra("plan", "-o", "json", *words)
    guarded, plain = result.json["pods"]
    assert (result.code, guarded["pluginsNotRun"]) == (0, ["racks"])
    assert guarded["reason"] == "depends on the WebAssembly plugin racks"
    assert (plain["reason"], "pluginsNotRun" in plain) == ("", False)
    assert "2 of 2 pods placed, 1 depending on a plugin" in dra("plan", *words).out
    assert dra("explain", "p", "-o", "json", *words).json["state"] == "depends-on-plugin"
    assert guarded["reason"] in dra("explain", "p", *words).out


def test_a_number_in_quotes_is_named_as_that(tmp_path):
    job = other("batch/v1", "Job", parallelism="2", **TEMPLATE)
    result = dra("plan", "-f", write(tmp_path, job))
    assert "spec.parallelism: must be a whole number, without quotes" in result.err


def test_devices_are_not_planned_as_free_for_want_of_a_running_pods_claim(tmp_path):
    uses = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "absent"}]}
    path = write(tmp_path, pod("old", status={"phase": "Running"}, nodeName="n2", **uses))
    result = dra("plan", "-o", "json", "-f", CLUSTER, path, URGENT)
    assert all(each["node"] for each in result.json["pods"])
    assert result.code == 1
    assert "default/old" in result.json["unplanned"][0]
    assert dra("plan", "-f", CLUSTER, path).code == 0
