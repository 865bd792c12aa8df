"""Waking and volume binding on a real server. The tests play the provisioner."""

import pytest

from dra.api.storage import SELECTED_NODE
from dra.scheduler.framework import Plugin, Status
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.plugins.rules.shapes import DRIVER, HOST, mounting, only_on, term

pytestmark = pytest.mark.kubernetes(once=True)

WEB = {"app": "web"}


async def start(cluster, *manifests, config=None):
    made = [await cluster.create(manifest) for manifest in manifests]
    for name in ("n1", "n2"):
        await cluster.add_node(name)
    await cluster.run_scheduler(config)
    return made


async def selected_node(cluster, claim):
    chosen = await cluster.until(claim, lambda c: c["metadata"]["annotations"][SELECTED_NODE])
    return chosen["metadata"]["annotations"][SELECTED_NODE]


async def provision(cluster, claim, node_name):
    reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    await cluster.create(
        shapes.volume("made", "s", on=only_on(HOST, node_name), claimRef=reference)
    )


@pytest.mark.parametrize(
    ("held", "wanted", "reason"),
    [
        (shapes.listening(shapes.port(80)), shapes.listening(shapes.port(80)), "host port"),
        (shapes.apart(term("web")), {}, "another pod's anti-affinity"),
        ({}, shapes.spread("web", minDomains=3), "maxSkew"),
    ],
)
async def test_another_schedulers_pods_count_until_they_go(cluster, held, wanted, reason):
    for name in ("n1", "n2"):
        await cluster.add_pod(name, scheduler="another", labels=WEB, nodeName=name, **held)
    await start(cluster)
    pod = await cluster.add_pod("p", labels=WEB, **wanted)
    await cluster.unschedulable(pod, reason)
    await cluster.delete_pod("n2")
    assert await cluster.bound(pod) == "n2"


async def test_a_pod_follows_the_one_it_wants_to_be_near(cluster):
    await start(cluster)
    pod = await cluster.add_pod("p", **shapes.near(term("web")))
    await cluster.unschedulable(pod, "affinity to other pods")
    await cluster.add_pod("web", labels=WEB, nodeSelector={HOST: "n2"})
    assert await cluster.bound(pod) == "n2"


async def test_each_volume_goes_to_one_pod_and_a_new_one_wakes_the_next(cluster):
    claims = [shapes.claim(name, "s") for name in "ab"]
    await start(cluster, shapes.storage_class("s"), *claims)
    for name in "ab":
        await cluster.unschedulable(await cluster.add_pod(name, **mounting(name)), "no volume")

    async def placed(count):
        pods = await cluster.list("Pod")
        found = {
            p["metadata"]["name"]: p["spec"]["nodeName"] for p in pods if "nodeName" in p["spec"]
        }
        return len(found) == count and found

    for count, name in enumerate(("n2", "n1"), 1):
        await cluster.create(shapes.volume(name, "s", on=only_on(HOST, name)))
        nodes = await cluster.wait_for(lambda count=count: placed(count))
    claims = await cluster.list("PersistentVolumeClaim")
    assert {c["metadata"]["name"]: c["spec"]["volumeName"] for c in claims} == nodes
    assert sorted(nodes.values()) == ["n1", "n2"]


async def test_an_ephemeral_volume_is_provisioned_before_its_pod_is_bound(cluster):
    await start(cluster, shapes.storage_class("s", DRIVER))
    template = {"volumeClaimTemplate": {"spec": shapes.claim_spec("s")}}
    pod = await cluster.add_pod("p", **mounting({"ephemeral": template}))
    claim = await cluster.wait_for(lambda: cluster.get("PersistentVolumeClaim", "p-v0"))
    chosen = await selected_node(cluster, claim)
    assert "nodeName" not in (await cluster.get(pod))["spec"]
    await provision(cluster, claim, chosen)
    assert await cluster.bound(pod) == chosen


async def test_a_provisioner_that_gives_up_lets_the_pod_go_elsewhere(cluster):
    _, claim = await start(cluster, shapes.storage_class("s", DRIVER), shapes.claim("c", "s"))
    pod = await cluster.add_pod("p", **mounting("c"))
    first = await selected_node(cluster, claim)
    await cluster.patch(await cluster.get("Node", first), {"spec": {"unschedulable": True}})
    await cluster.patch(claim, {"metadata": {"annotations": {SELECTED_NODE: None}}})
    second = await selected_node(cluster, claim)
    assert second != first
    await provision(cluster, claim, second)
    assert await cluster.bound(pod) == second


async def test_a_pod_goes_where_its_volume_turned_out_to_be(cluster):
    _, claim = await start(cluster, shapes.storage_class("s", DRIVER), shapes.claim("c", "s"))
    pod = await cluster.add_pod("p", **mounting("c"))
    (other,) = {"n1", "n2"} - {await selected_node(cluster, claim)}
    await provision(cluster, claim, other)
    assert await cluster.bound(pod) == other


async def test_waiting_for_a_volume_times_out_and_starts_again(cluster):
    plugin = {"name": "VolumeBinding", "settings": {"bindTimeoutSeconds": 0.1}}
    manifests = shapes.storage_class("s", DRIVER), shapes.claim("c", "s")
    _, claim = await start(cluster, *manifests, config={"profiles": [{"plugins": [plugin]}]})
    pod = await cluster.add_pod("p", **mounting("c"))
    await cluster.unschedulable(pod, "volume claim c was not bound within 0.1 s")
    chosen = await selected_node(cluster, claim)
    await provision(cluster, claim, chosen)
    assert await cluster.bound(pod) == chosen


async def test_a_volume_is_free_again_if_the_pod_that_reserved_it_is_turned_away(cluster):
    class Doorman(Plugin):
        def permit(self, state, pod, node_name):
            return Status.unresolvable("not this one") if pod.name == "a" else None

    for manifest in shapes.storage_class("s"), shapes.volume("v", "s"):
        await cluster.create(manifest)
    await cluster.add_node("n1")
    await cluster.run_scheduler(plugins=[Doorman()])
    for name in "ab":
        await cluster.create(shapes.claim(name, "s"))
    await cluster.unschedulable(await cluster.add_pod("a", **mounting("a")), "not this one")
    assert await cluster.bound(await cluster.add_pod("b", **mounting("b"))) == "n1"
    assert (await cluster.get("PersistentVolume", "v"))["spec"]["claimRef"]["name"] == "b"
