import asyncio
import subprocess
from pathlib import Path

import pytest

from dra.api import kinds
from dra.api.errors import InputError
from dra.kube import connect
from dra.testing import Cluster, ControlPlane
from dra.testing.waiting import wait_for
from tests.kubelet import sandbox
from tests.kubelet.node import NAME, RUNNING_NODE, Node, health_gate

_MANIFEST = Path(__file__).parents[2] / "driver-example/manifests/driver.yaml"
_LOG_LINES = 25


@pytest.fixture(scope="session", autouse=True)
def _only_in_the_sandbox():
    try:
        sandbox.check_inside()
    except InputError as error:
        pytest.exit(str(error), returncode=2)


@pytest.fixture(scope="session")
def node(pytestconfig, tmp_path_factory):
    version = pytestconfig.getoption("--kubernetes")
    with ControlPlane(version, feature_gates=health_gate(version)) as plane:
        kubectl = [plane.kubectl, f"--kubeconfig={plane.kubeconfig}"]
        subprocess.run([*kubectl, "apply", "-f", _MANIFEST], check=True)
        pytestconfig.stash[RUNNING_NODE] = node = Node(plane, tmp_path_factory.mktemp("node"))
        node.boot()
        node.start_dra("scheduler", "--sole-scheduler")
        node.start_dra("controller", "--allocator=dra_example.fabric:Fabric")
        asyncio.run(_until_ready(node))
        node.start_driver()
        yield node
        node.shut_down()


async def _until_ready(node):
    async def ready():
        found = await client.get(kinds.NODE, "", NAME)
        return found and ("Ready", "True") in [(c.type, c.status) for c in found.status.conditions]

    async with connect(node.plane.kubeconfig) as client:
        await wait_for(ready, 120, "the node to be ready", node.check)


@pytest.fixture
async def cluster(node, dra_version):
    async with Cluster(node.plane) as cluster:
        cluster.check = node.check
        await cluster.wait_for(
            lambda: node.registrations() >= 2, what="the drivers to be registered"
        )
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The logs vanish with the sandbox, so a failure shows how each one ends."""
    report = yield
    if report.failed and (node := item.config.stash.get(RUNNING_NODE, None)):
        for name, log in node.logs().items():
            # Eviction finds no disk under a tmpfs, and says so every ten seconds.
            lines = [line for line in log.splitlines() if "find filesystem info" not in line]
            report.sections.append((f"{name} log", "\n".join(lines[-_LOG_LINES:])))
    return report
