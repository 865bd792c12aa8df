import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from dra.api import kinds
from dra.kube import connect
from dra.scheduler.wasm import messages, protobuf_informer
from dra.scheduler.wasm.protobuf_cache import ProtobufCache
from dra.scheduler.wasm.protobuf_informer import ProtobufInformer
from tests.scheduler.wasm.support import NODE, POD, UNSCHEDULABLE, has, say, status, when

once = pytest.mark.kubernetes(once=True)


def test_the_descriptor_set_is_compiled_from_the_proto(tmp_path):
    protos, compiled = Path(messages.__file__).with_name("protos"), tmp_path / "compiled.binpb"
    arguments = [f"--proto_path={protos}", f"--descriptor_set_out={compiled}", "objects.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], check=True)
    assert messages.COMPILED.FromString(compiled.read_bytes()) == messages.COMPILED


async def test_the_informer_has_what_the_server_serves(cluster, monkeypatch):
    monkeypatch.setattr(protobuf_informer, "PAGE_SIZE", 1)
    first, second = await cluster.add_node("n1"), await cluster.add_node("n2")
    async with connect(cluster.kubeconfig) as client:

        async def served():
            found = {}
            for node in await cluster.list("Node"):
                path = client.path(kinds.NODE, name=node["metadata"]["name"])
                chunks = client.chunks(path, {}, 60, "application/vnd.kubernetes.protobuf")
                envelope = b"".join([chunk async for chunk in chunks])
                found[node["metadata"]["name"]] = messages.Envelope.FromString(envelope[4:]).content
            return found == {key: each.data for key, each in informer.objects.items()}

        informer = ProtobufInformer(client, kinds.NODE, lambda key: None)
        # As after an outage: a version of which the server has no history.
        informer._version = "not a version"
        task = asyncio.create_task(informer.run())
        await cluster.wait_for(served)
        await cluster.patch(first, {"metadata": {"annotations": {"big": "x" * 200_000}}})
        await cluster.delete(second)
        await cluster.add_node("n3")
        await cluster.wait_for(served)
        task.cancel()


async def test_guests_see_fields_that_dra_does_not_model(stage, cluster):
    node = await cluster.add_node("n1")
    await cluster.patch(node, {"status": {"nodeInfo": {"bootID": "boot-mark"}}}, "status")
    both = f"(i32.and {has(POD, 'env-mark')} {has(NODE, 'boot-mark')})"
    await stage.run({"filter": when(both, status()) + status(UNSCHEDULABLE)}, ["n0"])
    container = {"name": "c", "image": "i", "env": [{"name": "A", "value": "env-mark"}]}
    assert await stage.place("p", containers=[container]) == "n1"


@once
async def test_node_lists_and_images_follow_the_cluster(stage, cluster):
    async def has_images(name, *images):
        listed = [{"names": [image], "sizeBytes": 3_000_000_000} for image in images]
        await cluster.patch(
            await cluster.get("Node", name), {"status": {"images": listed}}, "status"
        )

    prefilter = (
        "(call $echo (call $nodeImageStates @'n1' $BUF))"
        f"(call $digit {has('(call $nodeList $BUF)', 'second')})"
        "(call $digit (call $node @'absent' $BUF))" + status()
    )
    await stage.run({"prefilter": prefilter}, ["n1", "second"])
    await has_images("n1", "a")
    await has_images("second", "a", "b")
    nodes = stage.scheduler.program.snapshot.nodes
    version = (await cluster.get("Node", "second"))["metadata"]["resourceVersion"]
    await cluster.wait_for(lambda: nodes["second"].node.metadata.resource_version == version)
    await stage.place("p")
    await cluster.delete("Node", "second")
    await cluster.wait_for(lambda: "second" not in nodes)
    await stage.place("q")
    assert list(map(json.loads, stage.said)) == [
        *({"a": {"Size": 3_000_000_000, "NumNodes": 2}}, 1, 0),
        *({"a": {"Size": 3_000_000_000, "NumNodes": 1}}, 0, 0),
    ]


@pytest.fixture
def flowing(monkeypatch):
    """While it is clear, the protobuf watches lag behind the informers."""
    flowing = asyncio.Event()
    flowing.set()
    read = ProtobufInformer._read

    class Lagging:
        def __init__(self, *arguments):
            self._real = read(*arguments)

        async def __aenter__(self):
            return self._delayed(await self._real.__aenter__())

        async def __aexit__(self, *error):
            await self._real.__aexit__(*error)

        async def _delayed(self, chunks):
            async for chunk in chunks:
                await flowing.wait()
                yield chunk

    monkeypatch.setattr(ProtobufInformer, "_read", lambda *arguments: Lagging(*arguments))
    return flowing


@once
@pytest.mark.parametrize("getter", [POD, NODE], ids=["pod", "node"])
async def test_a_pod_is_not_judged_on_stale_bytes(stage, cluster, flowing, getter):
    pod = await cluster.add_pod("p")
    await stage.run({"filter": when(has(getter, "fresh"), status()) + say("no") + status(2)})
    await cluster.unschedulable(pod, "refused by probe")
    flowing.clear()
    changed = pod if getter == POD else await cluster.get("Node", "n1")
    await cluster.patch(changed, {"metadata": {"labels": {"is": "fresh"}}})
    await cluster.unschedulable(pod, "waiting for the API server to send what plugin probe reads")
    flowing.set()
    await cluster.bound(pod)
    assert stage.said == ["no"]


@once
async def test_nobody_is_evicted_on_stale_bytes(stage, cluster, flowing):
    await stage.run(
        {"removepod": f"(call $digit {has('(call $targetPod $BUF)', 'victim')})" + status()}
    )
    flowing.clear()
    victim = await cluster.add_pod("victim", nodeName="n1", cpu=64)
    urgent = await cluster.add_pod("urgent", cpu=1, priority=5)
    await cluster.unschedulable(urgent, "waiting for the API server")
    assert (stage.said, stage.pool.lent) == ([], {})
    flowing.set()
    await cluster.until(victim, lambda pod: pod["metadata"]["deletionTimestamp"])
    assert set(stage.said) == {"1"}


@once
async def test_only_what_a_guest_imports_is_watched(stage, cluster):
    await cluster.add_pod("placed", nodeName="n1")
    await stage.run({"filter": f"(drop {POD})" + status(UNSCHEDULABLE)})
    await cluster.unschedulable(await cluster.add_pod("p"), "refused by probe")
    protobufs = stage.scheduler.program._live.services[ProtobufCache]
    assert (list(protobufs.pods.objects), protobufs.node("n1")) == ([f"{cluster.namespace}/p"], b"")
