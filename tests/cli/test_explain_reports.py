"""Live `dra explain` does not contradict the scheduler without saying so."""

import pytest

from dra.scheduler.framework import Plugin, Status
from tests.cli.test_explain import explain

pytestmark = pytest.mark.kubernetes(since="1.32", once=True)


class Quorum(Plugin):
    def permit(self, state, pod, node_name):
        return Status.wait(600)


class Freeze(Plugin):
    def filter(self, state, pod, node):
        return Status.unschedulable("changes are frozen")


async def explained(cluster, name="p"):
    words = "--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace
    return await explain(cluster, name), (await explain(cluster, name, *words, "-ojson")).json


@pytest.mark.parametrize(
    ("plugin", "report"), [(Quorum, "waiting for Quorum to permit"), (Freeze, "changes are frozen")]
)
async def test_a_pod_that_a_plugin_holds_back_is_not_said_to_fit(cluster, plugin, report):
    await cluster.add_node("n1")
    await cluster.run_scheduler(plugins=[plugin()])
    pod = await cluster.add_pod("p")
    await cluster.until(pod, lambda pod: report in str(pod["status"].get("conditions")), timeout=10)
    result, data = await explained(cluster)
    assert (result.code, data["state"]) == (1, "held")
    assert report in result.out
    assert "would fit" not in result.out


async def test_the_schedulers_reason_is_shown_only_if_it_is_another(cluster):
    await cluster.add_node("n1", cpu=1)
    await cluster.run_scheduler()
    await cluster.unschedulable(await cluster.add_pod("p", cpu=2))
    assert "last reported" not in (await explain(cluster, "p")).out

    pod = await cluster.add_pod("q", cpu=2, scheduler="another")
    condition = {"type": "PodScheduled", "status": "False", "message": "the queue is closed"}
    await cluster.patch(pod, {"status": {"conditions": [condition]}}, "status")
    shown = (await explain(cluster, "q")).out
    assert all(text in shown for text in ("Insufficient cpu", "differs", "the queue is closed"))


async def test_a_warning_counts_until_its_component_says_otherwise(cluster):
    await cluster.add_node("n1")
    pod = await cluster.add_pod("p", scheduler="another")

    async def record(second, type, reason):
        about = {"kind": "Pod", "namespace": cluster.namespace, "uid": pod["metadata"]["uid"]}
        await cluster.create(
            {"apiVersion": "v1", "kind": "Event", "metadata": {"name": f"p.{9 - second}"}}
            | {"involvedObject": about, "type": type, "reason": reason, "message": "no NIC"}
            | {"lastTimestamp": f"2026-01-01T00:00:0{second}Z"}
        )

    await record(1, "Warning", "FailedAllocation")
    result, data = await explained(cluster)
    assert (result.code, data["state"], data["events"]) == (1, "held", ["FailedAllocation: no NIC"])
    assert "no NIC" in result.out
    await record(2, "Normal", "Allocated")
    result, data = await explained(cluster)
    assert (result.code, data["state"], data["events"]) == (0, "fits", [])
