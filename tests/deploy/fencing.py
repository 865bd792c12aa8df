"""The chart's fence, put up and taken down under a scheduler that has the chart's account."""

import asyncio
from functools import cache

from tests.deploy.chart import named, render
from tests.deploy.support import GPU, fence_holds

_FENCE = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
_ACCOUNT = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")


@cache
def _rendered(version, namespace):
    return render({"ownedDrivers": [GPU]}, version, namespace)


class Fenced:
    """A cluster with nodes of GPUs, and at first no fence."""

    def __init__(self, cluster):
        self.cluster = cluster

    async def set_up(self, nodes=1, gpus=2):
        cluster = self.cluster
        objects = await asyncio.to_thread(_rendered, cluster.version, cluster.namespace)
        self.policy, self.binding = (named(objects, kind, "dra-fence") for kind in _FENCE)
        made = [await cluster.create(each) for each in objects if each["kind"] in _ACCOUNT]
        [self.role] = (each for each in made if each["kind"] == "ClusterRole")
        plane = cluster.control_plane
        self.kubeconfig = plane.service_account_kubeconfig(cluster.namespace, "dra-scheduler")
        await cluster.add_device_class("gpu", driver=GPU)
        names, devices = [f"n{n + 1}" for n in range(nodes)], [f"gpu-{n}" for n in range(gpus)]
        await asyncio.gather(*map(cluster.add_node, names))
        await asyncio.gather(*(cluster.add_slice(name, GPU, devices) for name in names))
        return self

    async def put_up(self):
        await self.cluster.create(self.policy)
        await self.cluster.create(self.binding)

    async def take_down(self):
        await self.cluster.delete(self.binding)
        await self.cluster.delete(self.policy)

    async def tear_down(self):
        """Or the fence would last into the next test."""
        await self.take_down()
        await fence_holds(self.cluster, GPU, holds=False)

    async def run_scheduler(self, kubeconfig=None, **options):
        return await self.cluster.run_scheduler(
            kubeconfig=kubeconfig or self.kubeconfig, sole_scheduler=False, **options
        )

    async def add_pod(self, name, **options):
        claim = await self.cluster.add_claim(name, "gpu")
        return await self.cluster.add_pod(name, [claim], **options)

    async def device_of(self, name):
        claim = await self.cluster.get("ResourceClaim", name)
        results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
        return next((each["device"] for each in results), None)
