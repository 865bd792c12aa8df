"""Quotas on v1alpha2 claims, whose count is a parameter that only the controller reads."""

import pytest

from tests.controller.support import DRIVER, Seats
from tests.scheduler.live.test_quotas import add_pods, add_quota, bound, until_used
from tests.scheduler.plugins.quotas.teams import entry

pytestmark = pytest.mark.kubernetes(until="1.30")


@pytest.fixture
async def team(cluster):
    await cluster.add_node("n")
    await cluster.add_class("seat", DRIVER)
    await cluster.run_controller(Seats())
    return await add_quota(cluster, "team", entry(deviceClassName="seat", limit=3))


async def test_a_burst_of_claims_for_two_stays_within_the_limit(cluster, team):
    await cluster.add_template("two", "seat", 2)
    pods = await add_pods(cluster, "p", 3, "two")
    await cluster.run_scheduler()
    [first] = await cluster.wait_for(lambda: bound(cluster))
    for pod in (each for each in pods if each["metadata"]["name"] != first):
        await cluster.unschedulable(pod, "team uses 2 of its limit of 3")
    await until_used(cluster, team, 2, 2)
    await cluster.delete_pod(first)
    assert len(await cluster.wait_for(lambda: bound(cluster))) == 1


async def test_a_pod_starts_once_its_count_is_lowered(cluster, team):
    await cluster.add_template("many", "seat", 4)
    await cluster.run_scheduler()
    [pod] = await add_pods(cluster, "p", 1, "many")
    await cluster.unschedulable(pod, "the pod alone needs more than that")
    [parameters] = [each for each in await cluster.list("ConfigMap") if "count" in each["data"]]
    await cluster.patch(parameters, {"data": {"count": "3"}})
    await cluster.bound(pod)
    await until_used(cluster, team, 3, 3)
