"""Unchanged pods that ask for a vendor's extended resource, under the chart."""

import asyncio

import pytest

from dra.testing import Cluster, ControlPlane, control_plane
from tests.deploy.chart import NAMESPACE, HelmError, named, render
from tests.deploy.containers import run_container
from tests.deploy.support import PATIENT, diagnose, fence_holds, subjects
from tests.deploy.test_lifecycle import release

pytestmark = pytest.mark.kubernetes(since="1.34")

DRIVER, RESOURCE = "gpu.nvidia.com", "nvidia.com/gpu"
OURS, STOCK = "dra-scheduler", "default-scheduler"
POLICY = "dra-extended-resources"
VALUES = {"ownedDrivers": [DRIVER], "scheduler": PATIENT}


@pytest.fixture
async def mutating(dra_version, monkeypatch):
    """A cluster with the policy's API, and with the controllers of a Deployment."""
    more = ("deployment-controller", "replicaset-controller")
    monkeypatch.setattr(control_plane, "_CONTROLLERS", (*control_plane._CONTROLLERS, *more))
    with ControlPlane(
        dra_version,
        crds=False,
        feature_gates={"MutatingAdmissionPolicy": True},
        api_server_flags=["--runtime-config=admissionregistration.k8s.io/v1beta1=true"],
    ) as plane:
        async with Cluster(plane) as cluster:
            yield cluster


async def add_class(cluster, name, expression, resource=None):
    spec = {"selectors": [{"cel": {"expression": expression}}], "extendedResourceName": resource}
    return await cluster.create({"kind": "DeviceClass", "metadata": {"name": name}, "spec": spec})


async def add_vendor(cluster):
    await cluster.add_node("n1")
    gpus = {f"gpu-{n}": {"type": "gpu"} for n in range(4)}
    await cluster.add_slice("n1", DRIVER, [device(name, **each) for name, each in gpus.items()])
    whole = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    await add_class(cluster, DRIVER, whole, RESOURCE)


def device(name, **attributes):
    return {"name": name, "attributes": {key: {"string": v} for key, v in attributes.items()}}


def asking(resource=RESOURCE, count=1, name="main", field="limits"):
    return [{"name": name, "image": "work", "resources": {field: {resource: count}}}]


async def scheduler_for(cluster, **spec):
    pod = {"metadata": {"name": "probe"}, "spec": {"containers": asking("cpu"), **spec}}
    path = f"/api/v1/namespaces/{cluster.namespace}/pods?dryRun=All"
    return (await cluster._call("POST", path, pod))["spec"]["schedulerName"]


async def goes_to(cluster, scheduler, **spec):
    """The API server takes up a change of policy or of class a moment later."""

    async def settled():
        return await scheduler_for(cluster, **spec) == scheduler

    await cluster.wait_for(settled, 20)


async def findings(cluster):
    return [f for f in (await diagnose(cluster)).findings if f.check == "extended-resources"]


@pytest.mark.slow
async def test_an_unchanged_deployment_gets_its_gpus_and_gives_them_back(mutating, image):
    cluster = mutating
    await add_vendor(cluster)
    await release(cluster, "install", "--create-namespace", values=VALUES)
    await fence_holds(cluster, DRIVER)
    await goes_to(cluster, OURS, containers=asking())
    await cluster.run_kube_scheduler()
    assert not await findings(cluster)

    async def held_by(count):
        pods = [p for p in await cluster.list("Pod") if "deletionTimestamp" not in p["metadata"]]
        assert [p["spec"].get("nodeName") for p in pods] == ["n1"] * count
        claims = await cluster.list("ResourceClaim")
        statuses = [pod["status"]["extendedResourceClaimStatus"] for pod in pods]
        names = [each["resourceClaimName"] for each in statuses]
        assert sorted(names) == sorted(claim["metadata"]["name"] for claim in claims)
        results = [r for c in claims for r in c["status"]["allocation"]["devices"]["results"]]
        assert len({each["device"] for each in results}) == len(results) == 2 * count
        return True

    async def scale(count):
        await cluster.patch(deployment, {"spec": {"replicas": count}})

        async def settled():
            for pod in await cluster.list("Pod"):  # In place of the kubelet.
                if "deletionTimestamp" in pod["metadata"]:
                    await cluster.delete_pod(pod)
            return await held_by(count)

        await cluster.wait_for(settled)

    labels = {"app": "train"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": asking(count=2)}}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    workload = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "train"}}
    deployment = await cluster.create(workload | {"spec": spec})
    scheduler = await cluster.get("Deployment", "dra-scheduler", namespace=NAMESPACE)
    async with run_container(cluster, image, scheduler):
        for count in (2, 1, 2, 0):
            await scale(count)

    # As the manual says: a pod that comes in between is kube-scheduler's, and only waits.
    binding = ("MutatingAdmissionPolicyBinding", POLICY)
    assert ("uninstall", " ".join(binding)) in subjects(await diagnose(cluster, uninstall=True))
    await cluster.delete(*binding)
    await goes_to(cluster, STOCK, containers=asking())
    assert not subjects(await diagnose(cluster, uninstall=True))
    between = await cluster.add_pod("between", scheduler=STOCK, containers=asking())
    await cluster.unschedulable(between, "only dra allocates")
    await release(cluster, "uninstall")
    assert await cluster.bound(between) == "n1"
    assert not await cluster.list("MutatingAdmissionPolicy")


@pytest.mark.slow
async def test_only_pods_that_the_fence_would_stop_are_given_to_us(mutating):
    cluster = mutating
    await add_vendor(cluster)
    waiting = await cluster.add_pod("waiting", scheduler=STOCK, containers=asking())
    await cluster.add_pod("running", scheduler=STOCK, containers=asking(), nodeName="n1")
    name = f"{cluster.namespace}/waiting"
    assert any(f"pods {name} wait" in note for note in (await diagnose(cluster)).notes)
    with pytest.raises(HelmError, match=rf"1 pod\(s\) .*: {name}\. "):
        await release(cluster, "install", "--create-namespace", values=VALUES)
    assert not await cluster.list("ValidatingAdmissionPolicy")
    await release(
        cluster, "install", "--create-namespace", values=VALUES | {"allowStrandedPods": True}
    )
    await release(cluster, "upgrade", values=VALUES)  # The fence is there, so it strands no more.
    [finding] = await findings(cluster)
    assert name in finding.problem
    await cluster.delete_pod(waiting)

    await cluster.add_slice("n1", "nic.example.com", ["nic"])
    await add_class(cluster, "nic", 'device.driver == "nic.example.com"', "example.com/nic")
    await add_class(cluster, "similar", f'device.driver == "v{DRIVER}"', "example.com/similar")
    await add_class(cluster, "later", f'device.driver == "{DRIVER}"')
    implicit = asking("deviceclass.resource.kubernetes.io/later", field="requests")
    await goes_to(cluster, OURS, containers=implicit)
    expected = [
        (OURS, {"containers": asking()}),
        (OURS, {"initContainers": asking(name="first")}),
        (OURS, {"containers": [{"name": "bare", "image": "work"}, *asking()]}),
        # Its scheduler cannot be changed once its gates have gone.
        (OURS, {"containers": asking(), "schedulingGates": [{"name": "example.com/queue"}]}),
        (STOCK, {}),
        (STOCK, {"containers": asking(count=0)}),
        (STOCK, {"containers": asking("example.com/nic")}),
        (STOCK, {"containers": asking("example.com/similar")}),
        (STOCK, {"containers": asking("example.com/plugin")}),
        (STOCK, {"containers": asking(), "nodeName": "n1"}),
        ("other", {"containers": asking(), "schedulerName": "other"}),
    ]
    assert [(await scheduler_for(cluster, **spec), spec) for _, spec in expected] == expected
    assert not await findings(cluster)

    await add_class(cluster, "vague", "device.driver.endsWith('nvidia.com')", "example.com/vague")
    await add_class(cluster, "wrong", f"device.driver != '{DRIVER}'", "example.com/wrong")
    vague, wrong = await findings(cluster)
    assert f'device.driver == "{DRIVER}"' in vague.remedy
    assert "nic.example.com, which is not owned" in wrong.problem
    await cluster.delete("MutatingAdmissionPolicyBinding", POLICY)
    assert "policy that gives them to dra is missing" in (await findings(cluster))[0].problem


async def test_without_the_api_the_doctor_warns_and_the_install_refuses(cluster):
    await add_vendor(cluster)
    [note] = (note for note in (await diagnose(cluster)).notes if RESOURCE in note)
    assert f"Before you add {DRIVER}" in note and "no MutatingAdmissionPolicy" in note
    install = ("install", "--dry-run=server", "--skip-crds")
    with pytest.raises(HelmError, match=f"Pods that ask for {RESOURCE} .* would stay pending"):
        await release(cluster, *install, values=VALUES)
    await asyncio.gather(
        release(cluster, *install, values=VALUES | {"allowStrandedPods": True}),
        release(cluster, *install, values={"ownedDrivers": ["nic.example.com"]}),
    )


@pytest.mark.kubernetes(once=True)
def test_from_1_36_the_policy_is_stable_and_names_the_first_profile():
    values = {
        "ownedDrivers": [DRIVER],
        "scheduler": {"config": {"profiles": [{"schedulerName": "x"}]}},
    }
    policy = named(render(values, "1.36"), "MutatingAdmissionPolicy", POLICY)
    assert policy["apiVersion"] == "admissionregistration.k8s.io/v1"
    assert 'value: "x"' in policy["spec"]["mutations"][0]["jsonPatch"]["expression"]
    for objects in (render(values, "1.35"), render({}, "1.36")):
        assert not [each for each in objects if each["kind"].startswith("Mutating")]
