"""Whole lives of claims on a real cluster, read back from a real Jaeger."""

import asyncio
import os
from pathlib import Path

import pytest
from opentelemetry import trace

from dra.node import NodeServer
from dra.telemetry.ids import trace_id
from dra.testing import Jaeger, Kubelet
from dra_example.driver import FabricDriver
from dra_example.fabric import RACK, Fabric
from tests.telemetry.support import having, metrics_of, trace_with, uid_of

GPU = "gpu.example.com"
tracer = trace.get_tracer(__name__)


class Switched(Fabric):
    async def allocate(self, claims, node):
        with tracer.start_as_current_span("switch"):
            return await super().allocate(claims, node)


class Attaching(FabricDriver):
    async def prepare(self, claim):
        with tracer.start_as_current_span("attach"):
            return await super().prepare(claim)


def check_whole(spans, claim):
    """One root, no orphan, nothing that Jaeger warns of, and the claim named in every span."""
    (root,) = [span for span in spans if not span.parent_id]
    assert root.name == "claim"
    assert {span.parent_id for span in spans} <= {"", *(span.span_id for span in spans)}
    assert [warning for span in spans for warning in span.warnings] == []
    metadata = claim["metadata"]
    for span in spans:
        assert span.tags["k8s.resourceclaim.uid"] == metadata["uid"]
        assert span.tags["k8s.resourceclaim.name"] == metadata["name"]
        assert span.tags["k8s.namespace.name"] == metadata["namespace"]
        assert span.name != "wait" or {"dra.reason", "dra.ended_by"} <= span.tags.keys()


async def test_a_negotiated_claim_has_one_story_across_programs_and_a_restart(cluster, jaeger):
    # Each has a Tracing of its own, as separate processes would.
    scheduler = await cluster.run_scheduler(tracing=jaeger.tracing())
    controller = await cluster.run_controller(Switched(), tracing=jaeger.tracing())
    await cluster.add_node("n1")
    await cluster.add_node("n2", {RACK: "rack-of-n2"})
    await cluster.add_node("n3", taints=[{"key": "kept", "effect": "NoSchedule"}])
    claim = await cluster.add_claim("accel", "fabric", 2, driver=Fabric.driver)
    pod = await cluster.add_pod("job", [claim])
    live = await trace_with(cluster, jaeger, claim, ("schedule", {"reason": "fabric"}), "claim")
    check_whole(live, claim)

    await cluster.add_class("fabric", Fabric.driver)
    assert await cluster.bound(pod) == "n2"
    with Kubelet(cluster.version) as kubelet:
        server = NodeServer(
            [Attaching(kubelet.kubelet_dir / "attached")],
            node="n2",
            kubeconfig=cluster.kubeconfig,
            kubelet_dir=kubelet.kubelet_dir,
            cdi_dir=kubelet.cdi_dir,
            tracing=jaeger.tracing(),
        )
        async with server.serving():
            (prepared,) = await kubelet.prepare(Fabric.driver, claim)
            assert [prepared.error, *await kubelet.unprepare(Fabric.driver, claim)] == ["", ""]
    assert metrics_of(controller)[f"dra_negotiated_devices{{driver={Fabric.driver}}}"] == 2
    await controller.stop()
    await cluster.run_controller(Switched(), tracing=jaeger.tracing())
    await cluster.delete_pod(pod)
    await cluster.released(claim)

    wanted = ("bind", "switch", "attach", "unprepare", "deallocate")
    spans = await trace_with(cluster, jaeger, claim, *wanted)
    check_whole(spans, claim)
    class_added = "DeviceClassAdd" if cluster.minor == 31 else "ResourceClassAdd"
    (wait,) = having(spans, "wait", reason="fabric", ended_by=class_added)
    rounds = having(spans, "negotiate", outcome="", round="1") + having(
        spans, "negotiate", round="2"
    )
    assert [(r.tags["dra.node"], r.tags["dra.outcome"]) for r in rounds] == [
        ("n1", "refused"),
        ("n2", "allocated"),
    ]
    assert f"no label {RACK}" in rounds[0].tags["dra.reason"]
    last = having(spans, "schedule", node="n2")[0].tags
    assert (last["dra.nodes.considered"], last["dra.nodes.feasible"]) == ("3", "1")
    assert last["dra.verdict.TaintToleration"].startswith("1 refused")
    assert Fabric.driver in last["dra.verdict.DynamicResources"]

    one = {span.name: span for span in spans}
    story = ("allocate", "bind", "prepare", "unprepare", "deallocate")
    starts = [wait.start, *(one[name].start for name in story)]
    assert starts == sorted(starts)
    services = ["controller", "scheduler", "node", "node", "controller"]
    assert [one[name].service for name in story] == [f"dra-{each}" for each in services]
    assert one["deallocate"].tags["dra.devices"] == "accel-0, accel-1"
    for child, parent in ((one["switch"], one["allocate"]), (one["attach"], one["prepare"])):
        assert (child.parent_id, child.service) == (parent.span_id, parent.service)

    counted = metrics_of(scheduler)
    assert counted[f"dra_negotiation_rounds_total{{driver={Fabric.driver},outcome=refused}}"] == 1
    assert counted[f"dra_wakeups_total{{event={class_added}}}"] == 1


@pytest.mark.kubernetes(since="1.32", once=True)
async def test_a_preemption_shows_on_both_sides_and_siblings_find_each_other(cluster, jaeger):
    scheduler = await cluster.run_scheduler(tracing=jaeger.tracing())
    await cluster.add_node("n1")
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["gpu-0", "gpu-1"])
    held = await cluster.add_claim("held", "gpu", 2)
    victim = await cluster.add_pod("batch", [held], priority=1, terminationGracePeriodSeconds=0)
    await cluster.bound(victim)
    first, second = [await cluster.add_claim(name, "gpu") for name in ("first", "second")]
    await cluster.bound(await cluster.add_pod("urgent", [first, second], priority=100))

    spans = await trace_with(cluster, jaeger, first, "bind", "allocate", "preempt")
    check_whole(spans, first)
    (preempt,) = having(spans, "preempt", victims=f"{cluster.namespace}/batch", node="n1")
    assert preempt.tags["dra.linked_traces"] == trace_id(uid_of(held))
    (allocate,) = having(spans, "allocate", outcome="allocated")
    result = (await cluster.get(first))["status"]["allocation"]["devices"]["results"][0]
    assert allocate.tags["dra.devices"] == f"{GPU}/n1/{result['device']}"
    (chosen,) = having(spans, "schedule", outcome="selected")
    assert chosen.tags["dra.linked_traces"] == trace_id(uid_of(second))

    await trace_with(cluster, jaeger, second, "bind")
    tags = {"k8s.pod.name": "urgent", "k8s.namespace.name": cluster.namespace}
    found = await asyncio.to_thread(jaeger.search, "dra-scheduler", tags)
    assert {each[0].trace_id for each in found} == {trace_id(uid_of(c)) for c in (first, second)}

    evicted = ("preempted", {"preemptor": f"{cluster.namespace}/urgent"})
    check_whole(await trace_with(cluster, jaeger, held, evicted, "deallocate"), held)
    counted = metrics_of(scheduler)
    assert counted["dra_preemptions_total"] == counted["scheduler_preemption_victims_sum"] == 1
    states = ("free", "allocated", "total")
    assert [counted[f"dra_devices{{driver={GPU},state={s}}}"] for s in states] == [0, 2, 2]


@pytest.mark.kubernetes("1.30")
async def test_under_the_stock_scheduler_the_controller_sends_the_root(cluster, jaeger):
    await cluster.run_kube_scheduler()
    await cluster.run_controller(Fabric(), tracing=jaeger.tracing())
    await cluster.add_node("n1", {RACK: "a"})
    await cluster.add_class("fabric", Fabric.driver)
    claim = await cluster.add_claim("accel", "fabric")
    await cluster.bound(await cluster.add_pod("job", [claim], scheduler="default-scheduler"))
    check_whole(await trace_with(cluster, jaeger, claim, "claim", "negotiate", "allocate"), claim)


def test_jaeger_listens_only_on_loopback_and_leaves_nothing():
    with Jaeger() as jaeger:
        process = Path(f"/proc/{jaeger.pid}")
        folder = (process / "cwd").resolve()
        own = {os.path.realpath(each).rpartition("/")[2] for each in (process / "fd").iterdir()}
        addresses = [
            fields[1].partition(":")[0]
            for table in ("tcp", "tcp6", "udp", "udp6")
            if (path := process / "net" / table).exists()
            for fields in map(str.split, path.read_text().splitlines()[1:])
            if f"socket:[{fields[9]}]" in own
        ]
        assert len(addresses) >= 10
        assert set(addresses) == {"0100007F"}
        assert jaeger.spans("no-such-claim") == []
        assert jaeger.link("u") == f"{jaeger.url}/trace/{trace_id('u')}"
    assert not process.exists()
    assert not folder.exists()
