"""A live scheduler and the fields of Kubernetes 1.36 and 1.37.

The server at hand drops those, so the objects that have them are put into the scheduler's snapshot.
"""

import json

import pytest

from dra.api import kinds
from dra.api.slices import Device
from dra.scheduler.plugins import node_declared_features
from tests.scheduler.support import GPU, caught_up
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(since="1.34", once=True)


def declare(scheduler, feature):
    snapshot = scheduler.program.snapshot
    node = snapshot.nodes["n1"].node
    snapshot.put(node.replace(status=node.status.replace(declared_features=(feature,))))


async def with_a_slice(cluster, kubeconfig=None, **spec):
    await cluster.add_node("n1", cpu=8)
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["d"], name="s")
    scheduler = await cluster.run_scheduler(kubeconfig=kubeconfig)
    snapshot = scheduler.program.snapshot
    published = snapshot.objects(kinds.SLICE)["s"]
    snapshot.put(published.replace(spec=published.spec.replace(**spec)))
    return scheduler


async def parked(cluster, scheduler, pod, reason):
    await cluster.unschedulable(pod, reason, timeout=10)
    await caught_up(cluster, scheduler, await cluster.get(pod))


async def test_a_pod_is_woken_when_a_node_declares_its_feature(cluster, monkeypatch):
    monkeypatch.setattr(node_declared_features, "_needed", lambda pod: ("Later",))
    scheduler = await with_a_slice(cluster)
    await parked(cluster, scheduler, await cluster.add_pod("p"), "declare the feature Later")
    declare(scheduler, "Later")
    await cluster.bound("p", timeout=10)


async def test_a_pod_is_woken_when_a_node_can_skip_operations(cluster):
    scheduler = await with_a_slice(cluster, skip_node_operations=("*",))
    pod = await cluster.add_pod("p", [await cluster.add_claim("c", "gpu")])
    await parked(cluster, scheduler, pod, "skipNodeOperations")
    declare(scheduler, "DRAOptionalNodeOperations")
    await cluster.bound(pod, timeout=10)


async def test_a_pod_waits_for_its_devices_cpus_and_records_them_before_it_is_bound(cluster):
    mapping = {"cpu": {"mapping": {"deviceMultiplier": "4"}}}
    device = Device.model_validate({"name": "d", "nodeAllocatableResources": mapping})
    async with FaultProxy(cluster.kubeconfig) as proxy:
        scheduler = await with_a_slice(cluster, proxy.kubeconfig, devices=(device,))
        await cluster.bound(await cluster.add_pod("other", cpu=5))
        pod = await cluster.add_pod("p", [await cluster.add_claim("c", "gpu")])
        await parked(cluster, scheduler, pod, "Insufficient cpu for the pod and its devices")
        await cluster.delete_pod("other")
        await cluster.bound(pod, timeout=10)
        [binding] = proxy.requests("POST", "/pods/p/binding")
        before = [r for r in proxy.requests("PATCH", "/pods/p/status") if r.time < binding.time]
        await scheduler.stop()
    assert json.loads(before[-1].body)["status"]["nodeAllocatableResourceClaimStatuses"] == [
        {
            "resourceClaimName": "c",
            "containers": ["main"],
            "mapping": [{"name": "cpu", "quantity": "4"}],
        }
    ]
