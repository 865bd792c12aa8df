"""The manual's install, upgrade and uninstall: the built image, in pods, under a real kubelet."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from dra.testing import Cluster, ControlPlane
from tests.deploy.chart import CHART, NAMESPACE, helm
from tests.deploy.support import PATIENT, run_doctor
from tests.kubelet import images
from tests.kubelet.node import HARDWARE, RUNNING_NODE, Node, health_gate
from tests.kubelet.workloads import ACCEL, FABRIC, accel_view, container, fabric_view, seen_by

FIRST, SECOND = "localhost/dra-controller:1", "localhost/our-dra:2"
DRA = Path(sys.executable).with_name("dra")
# By service account: how many pods, and their user.
PROGRAMS = {
    "dra-scheduler": (2, 65532),
    "dra-controller-fabric": (2, 65532),
    "dra-sample-driver": (1, 0),
}
VALUES = {
    "image": FIRST,
    "ownedDrivers": [ACCEL, FABRIC],
    "sampleDriver": {"enabled": True, "args": [f"--simulate={HARDWARE.count}"]},
    "scheduler": PATIENT,
    "controllers": {"fabric": {"allocator": "fabric", "driver": FABRIC, **PATIENT}},
}
EXTENDED = {
    "Dockerfile": f"FROM {FIRST}\nCOPY latency.py /opt/extensions/\n",
    "latency.py": f"""
from dra import DevicePolicy

class Latency(DevicePolicy):
    driver = "{ACCEL}"

    def configure(self, request, chosen):
        return {{"mode": "latency"}}
""",
}


@pytest.fixture(scope="module")
def node(pytestconfig, tmp_path_factory):
    version = pytestconfig.getoption("--kubernetes")
    builder = images.ImageBuilder(tmp_path_factory.mktemp("images"))
    builder.build_dra(FIRST)
    builder.build(SECOND, EXTENDED)
    with ControlPlane(
        version,
        crds=False,
        feature_gates=health_gate(version),
        api_server_flags=["--enable-admission-plugins=ServiceAccount"],
    ) as plane:
        pytestconfig.stash[RUNNING_NODE] = node = Node(plane, tmp_path_factory.mktemp("node"))
        node.boot(images.buildah_folder() / "lib/cni")
        node.start_cluster_services()
        plane.start_kube_scheduler()
        for image in (FIRST, SECOND):
            builder.load(image)
        yield node
        node.shut_down()


@pytest.fixture
async def cluster(node):
    async with Cluster(node.plane) as cluster:
        cluster.check = node.check
        yield cluster


@pytest.mark.kubernetes(since="1.34")
@pytest.mark.timeout(900)
async def test_a_pod_gets_its_devices_and_keeps_them_through_an_upgrade(cluster, node):
    await release(cluster, "install", "--create-namespace", values=VALUES)
    await check_programs(cluster, node, FIRST)
    await cluster.add_template("accel", ACCEL)
    await cluster.add_template("fabric", FABRIC)
    old = await start_pod(cluster, "old")
    old_device = await check_devices(cluster, node, old, "throughput")
    before = await holdings(cluster, old)

    config = {"config": {"policies": [{"name": "latency:Latency"}]}}
    await release(
        cluster, "upgrade", values=VALUES | {"image": SECOND, "scheduler": PATIENT | config}
    )
    await check_programs(cluster, node, SECOND)
    new = await start_pod(cluster, "new")
    assert await check_devices(cluster, node, new, "latency") != old_device
    assert await holdings(cluster, old) == before

    assert (await run_doctor(DRA, cluster.kubeconfig, "--uninstall"))[0] == 1
    # The new driver unprepares what the old one prepared.
    for pod in (old, new):
        await cluster.delete(pod, grace=1)
    await cluster.wait_for(lambda: is_empty(cluster, "ResourceClaim"), 150)
    assert node.leftovers() == []
    assert (await run_doctor(DRA, cluster.kubeconfig, "--uninstall"))[0] == 0
    await release(cluster, "uninstall")
    await cluster.wait_for(lambda: is_empty(cluster, "Pod", namespace=NAMESPACE), 150)


async def release(cluster, action, *options, values=None):
    arguments = (action, "dra", *([CHART] if values else []), f"--namespace={NAMESPACE}", *options)
    await asyncio.to_thread(helm, *arguments, values=values, kubeconfig=cluster.kubeconfig)


async def is_empty(cluster, kind, **where):
    return not await cluster.list(kind, **where)


async def check_programs(cluster, node, image):
    async def rolled_out():
        pods = await cluster.list("Pod", namespace=NAMESPACE)
        for pod in pods:
            [status] = pod["status"].get("containerStatuses", [{}])
            if status.get("restartCount"):
                pytest.fail(f"{pod['metadata']['name']} was restarted: {status}")
            assert status.get("ready"), pod["status"]
            assert pod["spec"]["containers"][0]["image"] == image
        accounts = sorted(pod["spec"]["serviceAccountName"] for pod in pods)
        assert accounts == sorted(name for name, (n, _) in PROGRAMS.items() for _ in range(n))
        return pods

    async def healthy():
        _, report = await run_doctor(DRA, cluster.kubeconfig, "-o", "json")
        assert (report["findings"], report["notes"]) == ([], [])
        return True

    for pod in await cluster.wait_for(rolled_out, 300, what=f"the pods of {image}"):
        assert {"readinessProbe", "livenessProbe"} <= pod["spec"]["containers"][0].keys()
        process = process_of(pod)
        status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())
        assert int(status["Uid"].split()[0]) == PROGRAMS[pod["spec"]["serviceAccountName"]][1]
        assert (int(status["CapEff"], 16), status["NoNewPrivs"]) == (0, "1")
        mounts = (line.split() for line in (process / "mountinfo").read_text().splitlines())
        assert [fields[5].split(",")[0] for fields in mounts if fields[4] == "/"] == ["ro"]
    await cluster.wait_for(healthy)
    assert not [name for name, log in node.logs().items() if "Traceback" in log]


def process_of(pod):
    """The /proc folder of its only container."""
    [status] = pod["status"]["containerStatuses"]
    tasks = subprocess.check_output(["ctr", "-n=k8s.io", "tasks", "list"], text=True)
    pids = dict(line.split()[:2] for line in tasks.splitlines())
    return Path("/proc", pids[status["containerID"].removeprefix("containerd://")])


async def start_pod(cluster, name):
    await cluster.wait_for(lambda: cluster.exists("ServiceAccount", "default"))
    containers = [container("main", {"name": "accel"}, {"name": "fabric"})]
    return await cluster.add_pod(name, templates=["accel", "fabric"], containers=containers)


async def check_devices(cluster, node, pod, mode):
    """Returns the name of its published device."""
    seen = await seen_by(cluster, node, pod)
    claim = await cluster.allocated(await cluster.claim_of(pod, "accel"))
    [result] = claim["status"]["allocation"]["devices"]["results"]
    assert seen == accel_view(result["device"], mode) | await fabric_view(cluster, pod)
    return result["device"]


async def holdings(cluster, pod):
    """Its process, the devices that this sees now, and its claims."""
    pod = await cluster.until(pod, lambda pod: pod["status"]["containerStatuses"][0]["ready"])
    process = process_of(pod)
    [device] = (process / "root/dev").glob("accel-*")
    claims = [await cluster.claim_of(pod, entry) for entry in ("accel", "fabric")]
    return process, device, [(await cluster.allocated(claim))["status"] for claim in claims]
