import asyncio
from itertools import pairwise

import pytest
import uvloop

from dra.api import kinds
from dra.kube import ApiError, Conflict, connect

pytestmark = pytest.mark.kubernetes(once=True)

LABEL = {"metadata": {"labels": {"ours": "yes"}}}


@pytest.fixture
async def node(cluster):
    await cluster.add_node("n1", podCIDR="10.1.0.0/24")
    return await cluster.client.get(kinds.NODE, "", "n1")


async def test_passing_faults_are_retried_after_growing_pauses(proxy, client, node):
    for status in (429, 500, 503):
        proxy.fail(status, "GET", "/nodes/")
    assert await client.get(kinds.NODE, "", "n1") == node
    times = [request.time for request in proxy.requests("GET", "/nodes/")]
    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, (0.07, 0.14, 0.29), strict=True))


async def test_a_program_may_run_on_uvloop(cluster, node):
    async def label():
        async with connect(cluster.kubeconfig) as client:
            return await client.patch(node, LABEL)

    labelled = await asyncio.to_thread(uvloop.run, label())
    assert labelled.labels["ours"] == "yes"


async def test_retry_after_is_obeyed(proxy, client, node):
    proxy.fail(429, "GET", "/nodes/", retry_after=1)
    await client.get(kinds.NODE, "", "n1")
    first, second = proxy.requests("GET", "/nodes/")
    assert second.time - first.time >= 0.99


@pytest.mark.parametrize(
    ("status", "attempts", "maybe_applied"),
    [(503, 2, True), (429, 2, False), (403, 1, False), (422, 1, False)],
)
async def test_a_failed_write_says_whether_it_may_have_landed(
    proxy, node, status, attempts, maybe_applied
):
    rule = proxy.fail(status, "PATCH", times=None)
    async with connect(proxy.kubeconfig, attempts=2) as client:
        with pytest.raises(ApiError, match="injected") as error:
            await client.patch(node, LABEL)
    assert (error.value.status, error.value.maybe_applied) == (status, maybe_applied)
    assert rule.hits == attempts


async def test_a_write_that_times_out_may_still_land(cluster, proxy, node):
    stuck = proxy.hold("PATCH")
    async with connect(proxy.kubeconfig, timeout=2, attempts=1) as client:
        with pytest.raises(ApiError, match=r"did not answer PATCH .* in time") as error:
            await client.patch(node, LABEL)
    assert (error.value.status, error.value.maybe_applied) == (0, True)
    stuck.lift()
    await cluster.until(await cluster.get("Node", "n1"), lambda n: n["metadata"]["labels"]["ours"])


async def test_a_write_whose_answer_is_lost_conflicts_with_itself_and_says_so(proxy, client, node):
    proxy.lose_answer("PATCH")
    with pytest.raises(Conflict) as error:
        await client.patch(node, LABEL)
    assert error.value.maybe_applied
    assert (await client.get(kinds.NODE, "", "n1")).labels["ours"] == "yes"


async def test_a_stale_write_conflicts_and_a_reread_keeps_both_changes(cluster, client, node):
    theirs = await cluster.get("Node", "n1")
    await cluster.patch(theirs, {"metadata": {"labels": {"theirs": "yes"}}})
    with pytest.raises(Conflict) as error:
        await client.patch(node, LABEL)
    assert not error.value.maybe_applied
    written = await client.patch(await client.get(kinds.NODE, "", "n1"), LABEL)
    assert {"ours", "theirs"} <= written.labels.keys()
    assert (await cluster.get(theirs))["spec"]["podCIDR"] == "10.1.0.0/24"


async def test_a_delete_spares_a_successor_of_the_same_name(cluster, client, node):
    await client.delete(node)
    await client.delete(node)
    successor = await cluster.add_node("n1")
    await client.delete(node)
    assert await cluster.exists(successor)


async def test_a_stuck_request_holds_up_no_other(cluster, proxy, client, node):
    stuck = proxy.hold("PATCH")
    writing = asyncio.create_task(client.patch(node, LABEL))
    await cluster.wait_for(lambda: stuck.hits)
    assert await client.get(kinds.NODE, "", "n1") == node
    stuck.lift()
    assert (await writing).labels["ours"] == "yes"


@pytest.mark.parametrize("name", ["n1/status", "n1?watch=1", "n1#", "..", "../nodes/n1", ""])
async def test_an_odd_name_never_reaches_another_object(client, node, name):
    assert await client.get(kinds.NODE, "", name) is None
