"""With the chart's default values, no scheduler gives an unshareable claim to a second pod."""

import pytest

from dra import Allocation
from tests.controller.support import Seats
from tests.deploy.support import apply_chart, refusal

pytestmark = pytest.mark.kubernetes(since="1.31", once=True)
DENIAL = "cannot be shared"


class OnlyOneIsExclusive(Seats):
    def allocation(self, claim):
        return Allocation(super().allocation(claim).devices, shareable=claim.name != "exclusive")


async def test_kube_scheduler_gives_an_unshareable_claim_to_no_second_pod(cluster):
    await apply_chart(cluster, {})
    await cluster.add_node("n1")
    await cluster.add_class("seats", Seats.driver)
    await cluster.run_controller(OnlyOneIsExclusive())
    await cluster.run_scheduler()
    claims = {name: await cluster.add_claim(name, "seats") for name in ("exclusive", "shared")}
    await cluster.bound(await cluster.add_pod("first", list(claims)))

    async def in_force():
        two = [{"resource": "pods", "name": name, "uid": name} for name in "ab"]
        return DENIAL in await refusal(cluster, claims["exclusive"], {"reservedFor": two})

    await cluster.wait_for(in_force, 20)
    await cluster.run_kube_scheduler()
    await cluster.bound(await cluster.add_pod("sharer", ["shared"], scheduler="default-scheduler"))
    second = await cluster.add_pod("second", ["exclusive"], scheduler="default-scheduler")

    async def refused():
        return DENIAL in str((await cluster.get(second))["status"])

    await cluster.wait_for(refused)
    assert "nodeName" not in (await cluster.get(second))["spec"]
    await cluster.delete_pod("first")
    await cluster.delete_pod(second)
    await cluster.released(claims["exclusive"])
