"""Under kube-scheduler, on the versions that have the protocol built in."""

import asyncio

import pytest

from tests.controller.support import Seats

OTHER = "other.example.com"
STOCK = {"scheduler": "default-scheduler"}


@pytest.mark.kubernetes(until="1.31")
@pytest.mark.slow
async def test_kube_scheduler_binds_shares_and_rolls_back(cluster, stage):
    class RefusesOnce(Seats):
        async def allocate(self, claims, node):
            self.refuses = self.refuses or {node.name}
            return await super().allocate(claims, node)

    seats, others = Seats(bars={"spare"}), RefusesOnce(driver=OTHER)
    await cluster.add_class("others", OTHER)
    await asyncio.gather(cluster.run_kube_scheduler(), cluster.run_controller(seats, others))

    async def from_a_template():
        await cluster.add_template("template", "seats", count=2)
        pod = await cluster.add_pod("generated", templates=["template"], **STOCK)
        assert await cluster.bound(pod, timeout=120) in ("n1", "n2")
        claim = await cluster.claim_of(pod)
        await cluster.finish_pod(pod)
        await cluster.gone(claim)

    async def shared():
        await cluster.add_claim("shared", "seats")
        node = await cluster.bound(await cluster.add_pod("first", ["shared"], **STOCK), timeout=120)
        assert await cluster.bound(await cluster.add_pod("second", ["shared"], **STOCK)) == node
        await asyncio.gather(cluster.delete_pod("first"), cluster.delete_pod("second"))
        await cluster.released("shared")
        assert seats.history("shared") == ["allocate", "deallocate"]

    async def rolled_back():
        await asyncio.gather(cluster.add_claim("x", "seats"), cluster.add_claim("y", "others"))
        node = await cluster.bound(await cluster.add_pod("two", ["x", "y"], **STOCK), timeout=180)
        assert {node, *others.refuses} == {"n1", "n2"}
        assert seats.history("x") == ["allocate", "deallocate", "allocate"]
        await cluster.delete_pod("two")
        await asyncio.gather(cluster.released("x"), cluster.released("y"))

    await asyncio.gather(from_a_template(), shared(), rolled_back())
    assert seats.ledger == others.ledger == {}
