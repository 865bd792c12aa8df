import asyncio

import pytest

from dra.api import kinds
from dra.api.errors import InputError
from dra.kube import Informer, connect
from dra.kube.client import MERGE_PATCH

once = pytest.mark.kubernetes(once=True)


def label(value):
    return {"metadata": {"labels": {"step": value}}}


async def test_a_paged_list_is_followed_by_every_change(cluster, proxy, watch):
    nodes = [await cluster.add_node(f"n{number}") for number in range(5)]
    proxy.set_query("GET", "/nodes$", limit=2)
    watching = await watch(kinds.NODE)
    assert watching.changes == [("added", f"n{number}") for number in range(5)]
    assert ["continue" in r.query for r in proxy.requests("GET", "/nodes$")] == [False, True, True]

    await cluster.patch(nodes[0], label("1"))
    await cluster.delete(nodes[1])
    await cluster.add_node("n1")
    await cluster.wait_for(lambda: len(watching.changes) >= 8)
    assert watching.changes[5:] == [("changed", "n0"), ("deleted", "n1"), ("added", "n1")]
    assert watching.objects["n0"].labels["step"] == "1"


@pytest.mark.kubernetes(until="1.33", once=True)  # Later servers keep pages in their own cache.
async def test_a_list_whose_next_page_has_expired_starts_again(cluster, proxy, client):
    nodes = [await cluster.add_node(f"n{number}") for number in range(3)]
    proxy.set_query("GET", "/nodes$", times=1, limit=2)
    second_page = proxy.hold("GET", "/nodes$")
    listing = asyncio.create_task(client.list(kinds.NODE))
    await cluster.wait_for(lambda: second_page.hits)
    await cluster.delete(nodes[0])
    cluster.control_plane.compact()
    second_page.lift()
    assert [node.name for node in (await listing)[0]] == ["n1", "n2"]


@once
async def test_a_bookmark_moves_the_version_that_the_next_watch_starts_from(cluster, proxy, watch):
    # The server sends a bookmark two seconds before a watch ends.
    proxy.set_query("WATCH", timeoutSeconds=3)
    watching = await watch(kinds.NODE, params={"labelSelector": "step=never"})
    unseen = await cluster.add_node("n1")

    def resumed_from():
        return int(proxy.requests("WATCH")[-1].query["resourceVersion"])

    await cluster.wait_for(lambda: resumed_from() >= int(unseen["metadata"]["resourceVersion"]))
    assert (watching.changes, len(proxy.requests("GET", "/nodes$"))) == ([], 1)


@once
async def test_a_broken_watch_resumes_without_loss_or_a_new_list(cluster, proxy, watch):
    watching = await watch(kinds.NODE)
    node = await cluster.add_node("n1")
    await cluster.wait_for(lambda: watching.changes)
    proxy.fail(503, "WATCH")
    resuming = proxy.hold("WATCH")
    proxy.cut_watches()
    await cluster.wait_for(lambda: resuming.hits)
    await cluster.patch(node, label("1"))
    await cluster.delete(node)
    resuming.lift()
    await cluster.wait_for(lambda: not watching.objects)
    assert watching.changes == [("added", "n1"), ("changed", "n1"), ("deleted", "n1")]
    assert len(proxy.requests("GET", "/nodes$")) == 1


@once
async def test_a_relist_after_a_restart_reports_all_that_was_missed(cluster, proxy, watch):
    names = ("same", "changed", "deleted", "replaced")
    nodes = {name: await cluster.add_node(name) for name in names}
    cut_off = proxy.hold("WATCH", times=None)
    watching = await watch(kinds.NODE)
    watching.changes.clear()
    direct = Informer(cluster.client, kinds.NODE)
    running = asyncio.create_task(direct.run())
    await direct.synced.wait()

    await cluster.patch(nodes["changed"], label("1"))
    await cluster.delete(nodes["deleted"])
    await cluster.delete(nodes["replaced"])
    await cluster.add_node("replaced")
    # The new server's history begins after these changes, so it answers the old watch with 410.
    await asyncio.to_thread(cluster.control_plane.restart_api_server)
    cut_off.lift()
    await cluster.wait_for(lambda: len(watching.changes) >= 4)
    assert watching.changes == [
        ("deleted", "deleted"),
        ("changed", "changed"),
        ("deleted", "replaced"),
        ("added", "replaced"),
    ]
    assert len(proxy.requests("GET", "/nodes$")) == 2

    await cluster.add_node("later")
    await cluster.wait_for(lambda: "later" in watching.objects and "later" in direct.objects)
    assert direct.objects == watching.objects
    running.cancel()


@once
async def test_a_late_watch_never_undoes_an_observed_write(cluster, proxy, client, watch):
    await cluster.add_node("n1")
    late = proxy.hold("WATCH")
    watching = await watch(kinds.NODE)
    steps = []
    watching.informer.subscribe(lambda _, new: steps.append(new and new.labels["step"]))
    first = await client.patch(watching.objects["n1"], label("1"))
    second = watching.informer.observe(await client.patch(first, label("2")))
    late.lift()
    await client.delete(second)
    await cluster.wait_for(lambda: not watching.objects)
    watching.informer.observe(second)
    assert (steps, watching.objects) == (["2", None], {})


@once
async def test_an_answer_gives_the_state_that_was_written_whatever_the_watch_has_brought(
    cluster, client, watch
):
    await cluster.add_node("n1")
    watching = await watch(kinds.NODE)
    node = watching.objects["n1"]
    first, second = [await client.send_patch(node, label(n), "", MERGE_PATCH) for n in "12"]
    await cluster.wait_for(lambda: watching.objects["n1"].labels.get("step") == "2")
    assert watching.informer.observe_answer(second) is watching.objects["n1"]
    assert watching.informer.observe_answer(first).labels["step"] == "1"
    assert watching.objects["n1"].labels["step"] == "2"


@once
async def test_a_faulty_handler_stops_neither_the_watch_nor_the_others(cluster, watch, caplog):
    watching = await watch(kinds.NODE)
    names = []
    watching.informer.subscribe(lambda old, new: 1 / 0)
    watching.informer.subscribe(lambda old, new: names.append(new.name))
    await cluster.add_node("n1")
    await cluster.add_node("n2")
    await cluster.wait_for(lambda: names == ["n1", "n2"])
    assert "Failed to handle Node n1" in caplog.text


@once
async def test_an_object_larger_than_any_read_buffer_arrives_whole(cluster, watch):
    watching = await watch(kinds.POD, namespace=cluster.namespace)
    container = {"name": "c", "image": "i", "args": ["é\n" * 250_000]}
    await cluster.add_pod("big", containers=[container], labels={"step": "1"})
    await cluster.wait_for(lambda: watching.changes)
    assert watching.objects[f"{cluster.namespace}/big"].labels == {"step": "1"}


@once
async def test_a_forbidden_list_names_the_missing_rights(cluster):
    await cluster.create({"kind": "ServiceAccount", "metadata": {"name": "nobody"}})
    kubeconfig = cluster.control_plane.service_account_kubeconfig(cluster.namespace, "nobody")
    async with connect(kubeconfig) as client:
        with pytest.raises(InputError, match=r"Cannot list nodes: .*forbidden.*Grant this account"):
            await Informer(client, kinds.NODE).run()
