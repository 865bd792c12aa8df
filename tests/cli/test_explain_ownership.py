"""Live `dra explain` learns from the cluster which drivers the scheduler may allocate."""

import pytest

from tests.cli.test_explain import GPU, explain
from tests.cli.test_explain_reports import explained
from tests.deploy.support import apply_chart

pytestmark = pytest.mark.kubernetes(since="1.32", once=True)

NIC = "nic.example.com"


async def add_pods(cluster, **pods):
    """Each with its scheduler, and the classes that it claims."""
    await cluster.add_node("n1")
    for name, driver in (("gpu", GPU), ("nic", NIC)):
        await cluster.add_device_class(name, driver=driver)
        await cluster.add_slice("n1", driver, [name])
    for name, (scheduler, *classes) in pods.items():
        claims = [await cluster.add_claim(f"{name}-{each}", each) for each in classes]
        await cluster.add_pod(name, claims, scheduler=scheduler)


async def test_a_driver_that_is_not_owned_blocks_the_pods_that_dra_serves(cluster):
    await apply_chart(cluster, {"ownedDrivers": [GPU]})
    ours, stock = "dra-scheduler", "default-scheduler"
    await add_pods(
        cluster, a=(ours, "gpu", "nic"), b=(stock, "gpu", "nic"), c=(ours, "gpu"), d=(stock, "nic")
    )
    for name in "ab":
        result = await explain(cluster, name)
        assert result.code == 1
        assert f"add --own {NIC}" in result.out
    for name in "cd":
        assert "would fit on n1" in (await explain(cluster, name)).out


@pytest.mark.parametrize(("sole", "state"), [(False, "does-not-fit"), (True, "fits")])
async def test_the_charts_scheduler_needs_a_fence_unless_it_is_the_sole_one(cluster, sole, state):
    await apply_chart(cluster, {"soleScheduler": sole})
    await add_pods(cluster, p=("dra-scheduler", "gpu"))
    result, data = await explained(cluster)
    assert (result.code, data["state"]) == (int(not sole), state)
    assert ("no fence in force" in result.out) != sole


@pytest.mark.parametrize(
    ("options", "report"),
    [({"sole_scheduler": False}, "no fence in force"), ({"own": [GPU]}, f"--own {NIC}")],
)
async def test_a_scheduler_that_is_run_by_hand_is_quoted(cluster, options, report):
    await add_pods(cluster, p=("dra-scheduler", "gpu", "nic"))
    await cluster.run_scheduler(**options)
    await cluster.unschedulable("p", report)
    result, data = await explained(cluster)
    assert (result.code, data["state"]) == (1, "held")
    assert report in result.out
