"""The election against a real API server. Where a term has to end, the test moves the clock."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from dra.api.errors import InputError
from dra.cli.election import candidacy
from dra.controller.server import Controller
from dra.kube import connect
from dra.runtime.election import Election, uptime
from tests.controller.support import Seats
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(once=True)
DURATION = 3
LEASES = "/leases"


class Candidate:
    """Its clock stands still, so that a slow machine ends no term."""

    def __init__(self, cluster, client, proxy, names, own):
        self.client, self.proxy = client, proxy
        self.now = uptime()
        self.lost = []
        self.looks = 0
        leases = [(cluster.namespace, name) for name in names]
        self.election = Election(client, leases, DURATION, self._on_lost, lambda: self.now, own)
        client.guard_with(self.election.check)
        self._cluster = cluster
        self.task = asyncio.create_task(self._run())

    async def leads(self):
        await self._cluster.wait_for(lambda: self.election.leading)
        return self

    async def stands_by(self):
        before = self.looks
        await self._cluster.wait_for(lambda: self.looks > before + 1)
        assert not self.election.leading
        return self

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self):
        await self.election.win(self._on_standby)
        await self.election.keep()

    def _on_standby(self):
        self.looks += 1

    def _on_lost(self, why):
        self.lost.append(why)
        raise asyncio.CancelledError


@pytest.fixture
async def candidate(cluster):
    async with AsyncExitStack() as exits:

        async def make(*names, own=None, prepare=lambda proxy: None):
            proxy = await exits.enter_async_context(FaultProxy(cluster.kubeconfig))
            client = await exits.enter_async_context(connect(proxy.kubeconfig))
            prepare(proxy)
            made = Candidate(cluster, client, proxy, names or ["lease"], own)
            exits.push_async_callback(made.stop)
            return made

        yield make


async def holder(cluster, name="lease"):
    return (await cluster.get("Lease", name))["spec"]["holderIdentity"]


async def test_a_standby_waits_out_a_silent_leader_and_not_one_that_resigns(cluster, candidate):
    first = await (await candidate()).leads()
    await first.stop()
    second = await (await candidate()).stands_by()
    second.now += DURATION - 0.01
    await second.stands_by()
    second.now += 0.02
    await second.leads()

    third = await (await candidate()).stands_by()
    await second.stop()
    await second.election.resign()
    await third.leads()
    spec = (await cluster.get("Lease", "lease"))["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (third.election.identity, 2)


async def test_candidates_that_overlap_in_one_lease_hold_all_of_theirs_or_none(cluster, candidate):
    first = await (await candidate("b", "c")).leads()
    second = await (await candidate("a", "b")).stands_by()
    assert not await cluster.exists("Lease", "a")
    await first.stop()
    await first.election.resign()
    await second.leads()
    ours = second.election.identity
    assert [await holder(cluster, name) for name in "abc"] == [ours, ours, ""]


async def test_who_is_outrun_for_one_lease_gives_the_others_back(cluster, candidate):
    rules = []

    def hold_the_second(proxy):
        proxy.set_query("POST", LEASES, times=1)
        rules.append(proxy.hold("POST", LEASES))

    slow = await candidate("a", "b", prepare=hold_the_second)
    await cluster.wait_for(lambda: rules[0].hits)
    await (await candidate("b")).leads()
    rules[0].lift()
    await slow.stands_by()
    assert await holder(cluster, "a") == ""


@pytest.mark.slow
async def test_a_leader_whose_renewals_hang_stops(cluster, candidate):
    leader = await (await candidate()).leads()
    hung = leader.proxy.hold("PUT", LEASES, times=None)
    await cluster.wait_for(lambda: hung.hits)
    leader.now += DURATION * 2 / 3 + 0.01
    await cluster.wait_for(leader.task.done)
    assert "was not renewed within 2 s" in leader.lost[0]


async def test_lost_answers_and_errors_do_not_end_a_term(cluster, candidate):
    leader = await candidate(prepare=lambda proxy: proxy.lose_answer("POST", LEASES))
    await leader.leads()
    leader.proxy.lose_answer("PUT", LEASES)
    failed = leader.proxy.fail(500, "PUT", LEASES)
    await cluster.wait_for(lambda: failed.hits)
    leader.now += 1
    await cluster.wait_for(lambda: leader.election.seconds_left() > 1.5)
    assert not leader.lost


async def test_renewals_do_not_queue_behind_other_requests(cluster, candidate):
    leader = await (await candidate()).leads()
    hung = leader.proxy.hold("GET", "/version", times=None)
    burst = asyncio.gather(*(leader.client.request("GET", "/version") for _ in range(100)))
    await cluster.wait_for(lambda: hung.hits >= 64)
    leader.now += 1
    await cluster.wait_for(lambda: leader.election.seconds_left() > 1.5, 20)
    assert hung.hits == 64
    hung.lift()
    await burst


async def test_a_deleted_lease_stops_its_holder_and_is_waited_out(cluster, candidate):
    leader = await (await candidate()).leads()
    standby = await (await candidate()).stands_by()
    await cluster.delete("Lease", "lease")
    await cluster.wait_for(lambda: leader.lost)
    assert "was deleted, or taken from us" in leader.lost[0]
    await standby.stands_by()
    standby.now += DURATION + 0.01
    await standby.leads()


async def test_a_write_is_not_retried_once_the_term_has_ended(cluster, candidate):
    leader = await (await candidate()).leads()
    await leader.stop()
    path = f"/api/v1/namespaces/{cluster.namespace}/configmaps"
    failing = leader.proxy.fail(429, "POST", path, retry_after=1)
    write = asyncio.create_task(leader.client.request("POST", path, {"metadata": {"name": "x"}}))
    await cluster.wait_for(lambda: failing.hits)
    leader.now += DURATION
    await asyncio.wait([write])
    assert (len(leader.lost), len(leader.proxy.requests("POST", path))) == (1, 1)


async def test_no_hook_is_called_once_the_term_has_ended(cluster, candidate):
    leader = await (await candidate()).leads()
    await leader.stop()
    seats = Seats()
    await cluster.add_class("seats", seats.driver)
    await cluster.add_node("n1")
    await cluster.run("controller", lambda _: Controller(leader.client, [seats]))
    leader.now += DURATION
    await cluster.add_pod("p", [await cluster.add_claim("c", "seats")], nodeName="n1")
    await cluster.wait_for(lambda: leader.lost or seats.calls)
    assert not seats.calls


async def held_by_the_release(cluster, namespace):
    metadata = {"name": "lease", "namespace": namespace}
    spec = {"holderIdentity": "release-0.1", "leaseDurationSeconds": DURATION}
    return await cluster.create({"kind": "Lease", "metadata": metadata, "spec": spec})


@pytest.mark.parametrize("own", ["default", "kube-public", "absent"])
async def test_a_leader_of_the_release_is_waited_for_and_then_kept_out(cluster, candidate, own):
    old = await held_by_the_release(cluster, "default")
    new = await (await candidate(own=own)).stands_by()
    new.now += DURATION + 0.01
    await new.leads()
    assert (await cluster.get(old))["spec"]["holderIdentity"] == new.election.identity
    await cluster.delete("Lease", "lease", namespace="kube-public")


async def test_a_younger_lease_counts_only_in_the_candidates_own_namespace(cluster, candidate):
    main = await cluster.create({"kind": "Lease", "metadata": {"name": "lease"}})

    async def younger():
        await cluster.delete("Lease", "lease", namespace="default")
        made = await held_by_the_release(cluster, "default")
        return made["metadata"]["creationTimestamp"] > main["metadata"]["creationTimestamp"]

    await cluster.wait_for(younger)
    await (await candidate(own="default")).stands_by()
    await (await candidate(own="absent")).leads()


async def test_a_refusal_names_the_lease_and_the_remedy(candidate):
    refused = await candidate(prepare=lambda proxy: proxy.fail(403, "GET", LEASES))
    with pytest.raises(InputError, match=r"/lease: injected\. Grant this account get, list and"):
        await refused.task


async def test_a_refusal_just_after_an_outage_is_final_only_if_it_lasts(cluster, candidate):
    await (await candidate()).leads()
    standby = await (await candidate()).stands_by()
    standby.proxy.fail(503, "GET", LEASES, times=1)
    refusals = standby.proxy.fail(403, "GET", LEASES, times=None)
    await cluster.wait_for(lambda: refusals.hits > 1 or standby.task.done())
    assert not standby.task.done()
    standby.now += 60
    with pytest.raises(InputError, match="Grant this account"):
        await standby.task


@pytest.mark.parametrize(
    ("elect", "lease", "duration"),
    [(False, "x", None), (False, None, 5)]
    + [(True, name, None) for name in ("", "/x", "x/", "a/b/c", "a.b/c", "X", "..")],
)
def test_bad_options_are_refused(elect, lease, duration):
    with pytest.raises(InputError, match="--lease"):
        candidacy(elect, lease, duration, ["default"])
