"""One release's life on a control plane of its own: install, serve, upgrade and uninstall.

The API server's audit log shows which rights the programs used, and whether any was refused.
"""

import asyncio
import json
import subprocess
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from dra.api.claims import driver_finalizer
from dra.doctor import permissions
from dra.kube import connect, installation
from dra.testing import Cluster, ControlPlane
from tests.deploy.chart import CHART, INSTALL_YAML, NAMESPACE, HelmError, helm
from tests.deploy.containers import run_container
from tests.deploy.support import FABRIC, PATIENT, diagnose, fence_holds, run_doctor, subjects

ACCEL = "accel.example.com"
SCHEDULER, CONTROLLER = "dra-scheduler", "dra-controller-fabric"
VALUES = {
    "ownedDrivers": [ACCEL, FABRIC],
    "sampleDriver": {"enabled": True},
    "scheduler": PATIENT,
    "controllers": {
        "fabric": {
            "allocator": "fabric",
            "driver": FABRIC,
            "config": {"allocators": {FABRIC: {"settings": {"accelerators": 3}}}},
            "parameterResources": ["racks.fabric.example.com"],
            **PATIENT,
        }
    },
}
# Used only after a race or a repeat, which the scenario does not force.
SELDOM = {
    SCHEDULER: {
        *(("get", each) for each in ("persistentvolumes", "persistentvolumeclaims")),
        *(("get", each) for each in ("resourceclaims", "podschedulingcontexts")),
        ("patch", "events"),
    },
    CONTROLLER: {
        *(("get", "resourceclaims"), ("get", "nodes")),
        *(("patch", "events"), ("create", "pods/eviction")),
    },
}


@pytest.fixture
async def audited(dra_version, tmp_path):
    rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
    (tmp_path / "policy").write_text(json.dumps(policy))
    flags = [f"--audit-policy-file={tmp_path}/policy", f"--audit-log-path={tmp_path}/audit"]
    gates = {}
    if dra_version == "1.29":
        flags.append("--runtime-config=admissionregistration.k8s.io/v1beta1=true")
        gates["ValidatingAdmissionPolicy"] = True
    with ControlPlane(
        dra_version, crds=False, feature_gates=gates, api_server_flags=flags
    ) as plane:
        async with Cluster(plane) as cluster:
            yield cluster


@pytest.mark.slow
async def test_install_serve_upgrade_and_uninstall(audited, image, tmp_path):
    cluster = audited
    if cluster.minor >= 32:
        assert [check for check, _ in subjects(await diagnose(cluster))] == ["crds", "crds"]
    await release(cluster, "install", "--create-namespace", values=VALUES)
    await fence_holds(cluster, ACCEL)
    await cluster.add_node("n1", {"example.com/rack": "a"})

    async with AsyncExitStack() as pods:
        containers = await start_pods(cluster, image, pods)
        survivor = await use_published(cluster) if cluster.minor >= 31 else None
        if cluster.minor >= 34:
            await use_extended_resource(cluster)
        await use_volumes(cluster)
        await use_quota(cluster)
        holder = await negotiate_and_preempt(cluster)
        healthy = await run_doctor(image / "dra", cluster.kubeconfig, "-o", "json")
        assert (healthy[0], healthy[1]["findings"], healthy[1]["notes"]) == (0, [], [])

        await upgrade(cluster)
        running = [("uninstall", SCHEDULER)]  # Their replacements would wait.
        held = [("uninstall", f"driver {FABRIC}")]
        assert subjects(await diagnose(cluster, uninstall=True)) == held + running
        await cluster.delete_pod(holder)
        await cluster.released("urgent")
        assert subjects(await diagnose(cluster, uninstall=True)) == running
        for container in containers:
            await container.watch.stop()
        await cluster.wait_for(lambda: not any(each.running for each in containers))
        assert not [each.log for each in containers if "Traceback" in each.log]

    await check_rights(cluster, tmp_path / "audit")
    await release(cluster, "uninstall")
    await fence_holds(cluster, ACCEL, holds=False)
    left = await asyncio.gather(
        *(
            cluster.list(kind, namespace=NAMESPACE, labels="app.kubernetes.io/name=dra")
            for kind in ("Deployment", "ServiceAccount", "ClusterRole", "ClusterRoleBinding")
        )
    )
    assert not any(left)
    if survivor:  # Kubernetes releases published devices by itself.
        claim = await cluster.allocated(await cluster.claim_of(survivor))
        await cluster.delete_pod(survivor)
        await cluster.released(claim)
    assert not [c for c in await cluster.list("ResourceClaim") if c["metadata"].get("finalizers")]
    await cluster.delete("DeviceClass" if cluster.minor == 31 else "ResourceClass", "rack-a")
    for name in ("modest", "urgent"):
        await cluster.delete("ResourceClaim", name)
    assert subjects(await diagnose(cluster, later=3600)) == []


async def release(cluster, action, *options, values=None):
    arguments = (action, "dra", *([CHART] if values else []), f"--namespace={NAMESPACE}", *options)
    await asyncio.to_thread(helm, *arguments, values=values, kubeconfig=cluster.kubeconfig)


async def start_pods(cluster, image, pods):
    async def start(kind, name, *arguments):
        workload = await cluster.get(kind, name, namespace=NAMESPACE)
        running = run_container(cluster, image, workload, *arguments, node="n1")
        return await pods.enter_async_context(running)

    servers = [await start("Deployment", name) for name in (SCHEDULER, CONTROLLER)]
    # In place of the host's folders. A socket's path must be short.
    host = pods.enter_context(tempfile.TemporaryDirectory())
    folders = (f"--kubelet-dir={host}", f"--cdi-dir={host}/cdi")
    driver = await start("DaemonSet", "dra-sample-driver", *folders)
    for server in servers:
        await server.probes_pass()
        assert "process_" in await asyncio.to_thread(server.get, "/metrics")
    await cluster.wait_for(lambda: list(Path(host).glob("plugins_registry/*")))
    return [*servers, driver]


async def use_published(cluster):
    await cluster.add_template("accel", ACCEL)
    pod = await cluster.add_pod("published", templates=["accel"])
    assert await cluster.bound(pod) == "n1"
    return pod


async def use_extended_resource(cluster):
    limits = {f"deviceclass.resource.kubernetes.io/{ACCEL}": 1}
    containers = [{"name": "main", "image": "work", "resources": {"limits": limits}}]
    await cluster.bound(pod := await cluster.add_pod("extended", containers=containers))
    name = (await cluster.get(pod))["status"]["extendedResourceClaimStatus"]["resourceClaimName"]
    claim = await cluster.get("ResourceClaim", name)
    # As from a create that lands late. Only the scheduler deletes that while its pod is there.
    marks = {key: claim["metadata"][key] for key in ("annotations", "ownerReferences")}
    late = {"kind": "ResourceClaim", "metadata": {"name": "late", **marks}, "spec": claim["spec"]}
    await cluster.gone(await cluster.create(late))
    await cluster.delete_pod(pod)
    await cluster.gone(claim)


async def use_quota(cluster):
    spec = {"namespaces": [cluster.namespace], "devices": []}
    quota = await cluster.create({"kind": "DeviceQuota", "metadata": {"name": "q"}, "spec": spec})
    await cluster.until(quota, lambda quota: quota["status"]["observedGeneration"])


async def use_volumes(cluster):
    """One that exists, and one that the test provisions once a node is selected."""
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": "late"}
    await cluster.create(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "late"},
            "provisioner": "disks.example.com",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
    )

    async def add_volume(name, storage, **spec):
        spec |= size | {"capacity": {"storage": storage}, "hostPath": {"path": "/none"}}
        await cluster.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})

    async def use(name, storage):
        spec = size | {"resources": {"requests": {"storage": storage}}}
        claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
        claim = await cluster.create(claim)
        volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]
        await cluster.add_pod(name, volumes=volumes)
        return claim

    await add_volume("small", "1Gi")
    large = await use("large", "9Gi")
    await use("small", "1Gi")
    selected = "volume.kubernetes.io/selected-node"
    await cluster.until(large, lambda claim: claim["metadata"]["annotations"][selected])
    await add_volume("large", "9Gi", claimRef={"namespace": cluster.namespace, "name": "large"})
    assert [await cluster.bound(name) for name in ("small", "large")] == ["n1", "n1"]


async def negotiate_and_preempt(cluster):
    """The rack has three accelerators, as the values say. Returns the pod that ends with them."""
    await cluster.add_class("rack-a", FABRIC, parameters={})
    if cluster.minor != 31:
        await give_custom_parameters(cluster)
    await cluster.add_claim("modest", "rack-a")
    await cluster.add_claim("urgent", FABRIC, 3, driver=FABRIC)
    modest = await cluster.add_pod("modest", ["modest"])
    await cluster.bound(modest)
    urgent = await cluster.add_pod("urgent", ["urgent"], priority=10)
    await cluster.until(modest, lambda pod: pod["metadata"]["deletionTimestamp"])
    await cluster.delete_pod(modest)
    await cluster.bound(urgent)
    await cluster.released("modest")
    await cluster.bound(await cluster.add_pod("sharer", ["urgent"]))
    await cluster.delete_pod("sharer")
    return urgent


async def give_custom_parameters(cluster):
    """To the sample's class, in a resource of the kind that the values name."""
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": FABRIC, "scope": "Cluster", "names": {"kind": "Rack", "plural": "racks"}}
    definition = {"metadata": {"name": f"racks.{FABRIC}"}, "spec": spec | {"versions": [version]}}
    await cluster.create({"kind": "CustomResourceDefinition", **definition})
    await cluster.create({"apiVersion": f"{FABRIC}/v1", "kind": "Rack", "metadata": {"name": "a"}})
    reference = {"apiGroup": FABRIC, "kind": "Rack", "name": "a"}
    await cluster.patch(await cluster.get("ResourceClass", FABRIC), {"parametersRef": reference})


async def upgrade(cluster):
    held = await cluster.get("ResourceClaim", "urgent")
    assert driver_finalizer(FABRIC) in held["metadata"]["finalizers"]
    with pytest.raises(HelmError, match=f"still holds the claim {cluster.namespace}/urgent"):
        await release(cluster, "upgrade", values={"ownedDrivers": [ACCEL]})
    more = {"ownedDrivers": [ACCEL, FABRIC, "nic.example.com"], "jaeger": {"enabled": True}}
    await release(cluster, "upgrade", values=VALUES | more)
    await fence_holds(cluster, "nic.example.com")
    assert await cluster.get(held) == held
    assert subjects(await diagnose(cluster)) == []


async def check_rights(cluster, log):
    """Nothing but the tests of the fence was refused, and nothing is granted in vain."""
    events = [json.loads(line) for line in log.read_text().splitlines()]
    refused = [each for each in events if each.get("responseStatus", {}).get("code") == 403]
    assert not [each for each in refused if "dryRun=All" not in each["requestURI"]]
    async with connect(cluster.kubeconfig) as client:
        programs = await installation.programs(client)
    assert {each.name for each in programs} == SELDOM.keys()
    for program in programs:
        used = {
            (each["verb"], "/".join(filter(None, (about["resource"], about.get("subresource")))))
            for each in events
            if each["user"]["username"].endswith(f":{program.account}")
            and (about := each.get("objectRef"))
        }
        needed = {(each.verb, each.resource) for each in permissions.needed(program, client.served)}
        if program.name == CONTROLLER:
            needed |= {(verb, "racks") for verb in ("get", "list", "watch")}
        # 1.31 keeps all parameters in the claim and its class.
        idle = {n for n in needed if n[1] in ("configmaps", "racks") and cluster.minor == 31}
        if program.name == SCHEDULER and cluster.minor < 31:  # No published claim to finalize.
            idle.add(("patch", "resourceclaims"))
        if program.name == SCHEDULER and cluster.minor < 34:  # No extended resources.
            idle |= {("create", "resourceclaims"), ("delete", "resourceclaims")}
        assert used <= needed
        assert needed - used <= SELDOM[program.name] | idle


@pytest.mark.kubernetes(once=True)
async def test_install_yaml_applies_and_meets_the_restricted_pod_standard(cluster):
    """A dry run, in the test's namespace: the API server warns of a pod that it would refuse."""
    strict = {"pod-security.kubernetes.io/warn": "restricted"}
    await cluster.patch(
        await cluster.get("Namespace", cluster.namespace), {"metadata": {"labels": strict}}
    )
    done = subprocess.run(
        [
            *(cluster.control_plane.kubectl, f"--kubeconfig={cluster.kubeconfig}", "--cache-dir="),
            *("apply", "--server-side", "--dry-run=server", "--filename=-"),
        ],
        input=INSTALL_YAML.read_text().replace(NAMESPACE, cluster.namespace),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "deployment.apps/dra-scheduler" in done.stdout
