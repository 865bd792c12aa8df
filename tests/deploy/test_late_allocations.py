"""What is taken back after a fence has gone, and above all what is not."""

import pytest

from dra.api.claims import PUBLISHED_FINALIZER
from tests.deploy.fencing import Fenced
from tests.deploy.support import GPU, allocation, refusal
from tests.scheduler.live.owning import bind, event

pytestmark = [pytest.mark.slow, pytest.mark.kubernetes(since="1.31", once=True)]

EARLIER, LATER = "2026-01-01T00:00:00Z", "2026-01-01T00:00:09Z"


class Gap(Fenced):
    """A scheduler has given gpu-0 to the pod `ours`, and then its fence has gone."""

    async def open(self):
        await self.set_up()
        await self.put_up()
        self.scheduler = await self.run_scheduler()
        self.ours = await self.add_pod("ours")
        await self.cluster.bound(self.ours)
        await self.tear_down()
        await self.cluster.wait_for(lambda: not self.snapshot.claims.ownership.allocatable)
        return self

    @property
    def snapshot(self):
        return self.scheduler.program.snapshot

    async def start(self, pod, at):
        await self.cluster.patch(pod, {"status": {"phase": "Running", "startTime": at}}, "status")

    async def allocate(self, name, device, started=None, **spec):
        """As another scheduler does."""
        cluster = self.cluster
        pod = await self.add_pod(name, scheduler="another", **spec)
        if started:
            await self.start(pod, started)
        await cluster.wait_for(lambda: pod["metadata"]["uid"] in self.snapshot.pods)
        claim = await cluster.get("ResourceClaim", name)
        await cluster.patch(claim, {"metadata": {"finalizers": [PUBLISHED_FINALIZER]}})
        user = {"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}
        status = allocation(cluster, GPU, device=device) | {"reservedFor": [user]}
        await cluster.patch(claim, {"status": status}, "status")
        return pod, claim

    async def staying(self):
        pods = [each["metadata"] for each in await self.cluster.list("Pod")]
        return {each["name"] for each in pods if "deletionTimestamp" not in each}


@pytest.fixture
async def gap(cluster):
    gap = Gap(cluster)
    yield await gap.open()
    await gap.tear_down()


async def test_a_late_allocation_of_a_taken_device_is_cleared_or_its_pod_evicted(cluster, gap):
    await gap.allocate("free", "gpu-1")
    pod, _ = await gap.allocate("late", "gpu-0")
    await event(cluster, pod, "AllocationCleared")
    bound, _ = await gap.allocate("bound", "gpu-0", nodeName="n1")
    await event(cluster, bound, "Evicted")
    assert await gap.staying() == {"ours", "free", "late"}
    held = [await gap.device_of(name) for name in ("ours", "free", "late")]
    assert held == ["gpu-0", "gpu-1", None]

    # Its scheduler binds it all the same. It gets a device once there is a fence again.
    await bind(cluster, pod, "n1")
    await cluster.add_slice("n1", GPU, ["gpu-2"], pool="more")
    await gap.put_up()
    await cluster.allocated("late")


async def test_a_pod_that_was_given_a_free_device_in_the_gap_keeps_it(cluster, gap):
    _, claim = await gap.allocate("first", "gpu-1", nodeName="n1")
    second = await cluster.add_claim("second", "gpu")
    await gap.put_up()
    await cluster.wait_for(lambda: gap.snapshot.claims.ownership.allocatable)
    status = allocation(cluster, GPU, device="gpu-1")
    assert await refusal(cluster, second, status, gap.kubeconfig, dry_run=False) == ""
    await event(cluster, claim, "AllocatedTwice")
    assert await gap.staying() == {"ours", "first"}


async def test_of_two_running_pods_only_the_one_that_started_later_is_evicted(cluster, gap):
    """After a break in the watch, allocations are not seen in the order of their writing."""
    await gap.start(gap.ours, LATER)
    _, claim = await gap.allocate("older", "gpu-0", EARLIER, nodeName="n1")
    await event(cluster, claim, "AllocatedTwice")
    assert await gap.staying() == {"ours", "older"}
    younger, _ = await gap.allocate("younger", "gpu-0", LATER, nodeName="n1")
    await event(cluster, younger, "Evicted")
    assert await gap.staying() == {"ours", "older"}
