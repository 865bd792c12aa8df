"""Pods with claims on a real server, and what became of them."""

from tests.support.device_bench import gpus
from tests.support.random_devices import GPU


class Stage:
    """With no kubelet, a pod with a grace period stays terminating until the test removes it."""

    def __init__(self, cluster):
        self.cluster = cluster

    async def gpu_node(self, name="n", count=8, **node):
        await self.cluster.add_node(name, **node)
        await self.cluster.add_slice(name, GPU, gpus(count))
        if not await self.cluster.exists("DeviceClass", "gpu"):
            await self.cluster.add_device_class("gpu", driver=GPU)

    async def pod(self, name, priority, count=0, grace=0, **spec):
        templates = [await self.cluster.add_template(name, "gpu", count)] if count else []
        return await self.cluster.add_pod(
            name,
            templates=templates,
            priority=priority,
            terminationGracePeriodSeconds=grace,
            **spec,
        )

    async def running(self, name, *arguments, **spec):
        await self.cluster.bound(await self.pod(name, *arguments, **spec))

    async def devices(self, pod):
        claim = await self.cluster.allocated(await self.cluster.claim_of(pod))
        return {each["device"] for each in claim["status"]["allocation"]["devices"]["results"]}

    async def names(self, condition):
        return {pod["metadata"]["name"] for pod in await self.cluster.list("Pod") if condition(pod)}

    async def terminating(self):
        return await self.names(lambda pod: "deletionTimestamp" in pod["metadata"])

    async def staying(self):
        """Bound, and not terminating."""
        return await self.names(
            lambda pod: "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        )

    async def evicted(self, count):
        async def enough():
            return len(names := await self.terminating()) >= count and names

        return await self.cluster.wait_for(enough)

    async def nomination(self, name):
        return (await self.cluster.get("Pod", name))["status"].get("nominatedNodeName")

    async def preempted_event(self, pod):
        async def found():
            events = await self.cluster.events(pod)
            return next((e["message"] for e in events if e["reason"] == "Preempted"), None)

        return await self.cluster.wait_for(found)
