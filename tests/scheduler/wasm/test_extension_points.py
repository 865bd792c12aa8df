import json
import logging

import pytest

from tests.scheduler.support import GPU, caught_up
from tests.scheduler.wasm.support import (
    ERROR,
    NODE,
    NODE_NAME,
    POD,
    SKIP,
    UNRESOLVABLE,
    UNSCHEDULABLE,
    WAIT,
    announcing,
    has,
    say,
    status,
    when,
    wide,
)

pytestmark = pytest.mark.kubernetes(once=True)

TWO = ("n1", "n2")
ONLY_NODE_LABELS = "(call $result.cluster_events @'\1\0\0\0\x08\0\0\0')"


async def test_every_function_runs_in_order(stage):
    order = ["_start", "enqueue", "prefilter", "filter", "filter", "prescore", "score", "score"]
    order += ["normalizescore", "reserve", "permit", "prebind", "bind", "postbind"]
    await stage.run(announcing(*order, "postfilter", "unreserve"), TWO)
    assert await stage.place("p") == "n1"
    await stage.settles()
    assert stage.said == order


async def test_prefilter_narrows_skips_and_rejects(stage, cluster):
    prefilter = (
        when(has(POD, "skipper"), status(SKIP))
        + when(has(POD, "hopeless"), status(UNRESOLVABLE, "never \x1b[31m"))
        + "(call $result.node_names @'n2\0gone\0')"
        + status()
    )
    filter_ = f"(call $echo {NODE_NAME})" + status()
    await stage.run({"prefilter": prefilter, "filter": filter_}, TWO)
    assert [await stage.place("skipper"), await stage.place("p")] == ["n1", "n2"]
    await cluster.unschedulable(await cluster.add_pod("hopeless"), r"never \x1b[31m")
    assert stage.said == ["n2"]


async def test_a_negative_score_is_normalized_and_weighed(stage):
    bodies = {
        "prescore": when(has(POD, "skipper"), status(SKIP))
        + "(call $echo (call $filteredNodeList $BUF))"
        + status(),
        "score": when(has(NODE_NAME, "n2"), wide(-5)) + wide(700),
        "normalizescore": "(call $echo (call $nodeScoreList $BUF))"
        + """(call $result.normalized_score_list @'{"n1":0,"n2":100}')"""
        + status(),
    }
    await stage.run(bodies, TWO, entry={"weight": 50})
    assert [await stage.place("skipper"), await stage.place("p")] == ["n1", "n2"]
    assert list(map(json.loads, stage.said)) == [["n1", "n2"], {"n1": 700, "n2": -5}]


@pytest.mark.parametrize("also", [{}, {"reserve": status()}], ids=["scorer", "stateful"])
async def test_only_a_mere_scorer_is_reset_when_its_sdk_loses_a_node(stage, cluster, also):
    lost = f"(drop {status(0, 'failed to get node')}) {wide(0, ERROR)}"
    bodies = {
        "prefilter": "(global.set $n (i32.const 0))" + status(),
        "score": when("(global.get $n)", lost)
        + "(call $count (call $nodeList $BUF))"
        + when(has(NODE_NAME, "n2"), wide(100))
        + wide(),
    }
    await stage.run(bodies | also, TWO)
    if also:
        await cluster.unschedulable(await cluster.add_pod("p"), "failed to get node")
    else:
        assert await stage.place("p") == "n2"


async def test_postfilter_sees_the_codes_and_nominates(stage, cluster):
    bodies = {
        "filter": when(has(NODE_NAME, "n1"), status(UNRESOLVABLE)) + status(UNSCHEDULABLE),
        "postfilter": when(has(POD, "hopeless"), f"(drop {status(0, 'alas')}) {wide(0, 2)}")
        + "(call $echo (call $nodeToStatusMap $BUF)) (call $result.nominated_node_name @'n2')"
        + wide(1),
    }
    await stage.run(bodies, TWO)
    message = await cluster.unschedulable(await cluster.add_pod("hopeless"), "alas")
    assert "2 refused by probe" in message
    pod = await cluster.add_pod("p")
    await cluster.until(pod, lambda pod: pod["status"]["nominatedNodeName"] == "n2")
    assert json.loads(stage.said[0]) == {"n1": 3, "n2": 2}


async def test_prefilter_runs_before_postfilter_even_after_an_early_rejection(stage, cluster):
    await stage.run(announcing("prefilter", "postfilter"))
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]
    await cluster.unschedulable(await cluster.add_pod("p", volumes=volumes), "absent")
    assert stage.said[:2] == ["prefilter", "postfilter"]


async def test_preemption_follows_the_guest_and_leaves_its_state_as_it_was(stage, cluster):
    """The guest refuses the node while the pod `rival` is on it."""
    rival = has("(call $targetPod $BUF)", "rival")
    bodies = {
        "prefilter": "(global.set $n (i32.const 1))" + status(),
        "removepod": f"(call $count (i32.sub (i32.const 0) {rival}))" + status(),
        "addpod": f"(call $count {rival})" + status(),
        "filter": when("(global.get $n)", status(UNSCHEDULABLE)) + status(),
        "postfilter": wide(),
    }
    for name in ("rival", "bystander"):
        await cluster.add_pod(name, nodeName="n1")
    await stage.run(bodies)
    await cluster.add_pod("urgent", priority=10)
    await cluster.until(
        await cluster.get("Pod", "rival"), lambda p: p["metadata"]["deletionTimestamp"]
    )
    assert "deletionTimestamp" not in (await cluster.get("Pod", "bystander"))["metadata"]


async def test_a_nominee_is_added_for_a_trial_and_taken_off_again(stage, cluster):
    bodies = {
        "filter": when(has(POD, "nominee"), status(UNRESOLVABLE))
        + "(call $digit (global.get $n))"
        + status(),
        "postfilter": "(call $result.nominated_node_name @'n1')" + wide(1),
        "addpod": "(call $count (i32.const 1))" + status(),
        "removepod": "(call $count (i32.const -1))" + status(),
        "reserve": "(call $digit (global.get $n))" + status(),
    }
    await stage.run(bodies)
    await cluster.unschedulable(await cluster.add_pod("nominee"))
    await stage.place("p")
    assert stage.said == ["0", "1", "0"]


@pytest.mark.parametrize("export", ["reserve", "permit", "prebind", "bind"])
async def test_a_late_rejection_is_unreserved(stage, cluster, export):
    refusal = f"(drop {status(0, 'not today')})" + (
        wide(UNSCHEDULABLE) if export == "permit" else f"(i32.const {UNSCHEDULABLE})"
    )
    await stage.run({export: refusal, "unreserve": f"(call $echo {NODE_NAME})"})
    await cluster.unschedulable(await cluster.add_pod("p"), "not today")
    await stage.settles()
    assert stage.said[0] == "n1"


async def test_pods_that_are_turned_back_do_not_wake_each_other(stage, cluster):
    await stage.run({"reserve": say("reserve") + status(UNSCHEDULABLE)}, backoff=10)
    pods = [await cluster.add_pod(name) for name in "abc"]
    for pod in pods:
        await cluster.unschedulable(pod)
    await caught_up(cluster, stage.scheduler, *pods)
    assert len(stage.said) < 12


async def test_a_wait_in_permit_times_out(stage, cluster):
    await stage.run({"permit": wide(WAIT, 20), **announcing("unreserve")})
    await cluster.unschedulable(await cluster.add_pod("p"), "did not permit the pod within 0.02 s")
    assert "unreserve" in stage.said


async def test_a_guest_reads_and_rejects_a_waiting_pod(stage, cluster):
    held = await cluster.add_pod("held")
    uid = f"@'{held['metadata']['uid']}'"
    first_byte = "(call $digit (i32.load8_u (i32.const 8192)))"
    permit = (
        when(has(POD, "held"), say("holding") + wide(WAIT, 600_000))
        + f"(call $handle.get_waiting_pod {uid} $BUF)"
        + f"(call $digit {has('(i32.const 4096)', 'held')})"
        + f"(call $handle.reject_waiting_pod {uid} $BUF) {first_byte}"
        + f"(call $handle.reject_waiting_pod @'nobody' $BUF) {first_byte}"
        + f"{say('none')} (call $handle.get_waiting_pod @'nobody' $BUF) {first_byte}"
        + wide()
    )
    await stage.run({"permit": permit, "enqueue": ONLY_NODE_LABELS})
    await stage.hears("holding")
    await stage.place("p")
    assert stage.said[:6] == ["holding", "1", "1", "0", "none", "0"]
    await cluster.unschedulable(held, "probe rejected the pod while it waited")


async def test_only_the_events_of_enqueue_wake_a_pod(stage, cluster):
    bodies = {
        "enqueue": ONLY_NODE_LABELS,
        "filter": say("filter") + when(has(NODE, "blessed"), status()) + status(UNSCHEDULABLE),
    }
    await stage.run(bodies)
    pod = await cluster.add_pod("p")
    await cluster.unschedulable(pod)
    node = await cluster.get("Node", "n1")
    annotated = await cluster.patch(node, {"metadata": {"annotations": {"a": "b"}}})
    await caught_up(cluster, stage.scheduler, annotated, await cluster.add_node("n2"))
    assert stage.said == ["filter"]
    await cluster.patch(node, {"metadata": {"labels": {"is": "blessed"}}})
    assert await cluster.bound(pod) == "n1"


async def test_without_enqueue_even_a_nodes_condition_wakes_a_pod(stage, cluster):
    await stage.run({"filter": when(has(NODE, "Cooled"), status()) + status(UNSCHEDULABLE)})
    pod = await cluster.add_pod("p")
    await cluster.unschedulable(pod)
    cooled = {"status": {"conditions": [{"type": "Cooled", "status": "True"}]}}
    await cluster.patch(await cluster.get("Node", "n1"), cooled, "status")
    assert await cluster.bound(pod) == "n1"


async def test_config_logs_and_events(stage, cluster, caplog):
    pod = await cluster.add_pod("p")
    about = {"Kind": "Pod", "Namespace": cluster.namespace, "Name": "p"}
    about["UID"] = pod["metadata"]["uid"]
    event = {"RegardingReference": about, "Eventtype": "Warning", "Reason": "Odd", "Note": "hm"}
    bodies = {
        "_start": "(call $echo (call $get_config $BUF)) (call $digit (call $severity))"
        # A value that does not fit is measured, and not written.
        "(call $digit (call $get_config (i32.const 0) (i32.const 7)))"
        "(call $digit (i32.load8_u (i32.const 0)))",
        "reserve": "(call $logs (i32.const 2) @'two\nlines' @'key\0value\0')"
        f"(call $handle.eventrecorder.eventf @'{json.dumps(event)}')" + status(),
    }
    await stage.run(bodies, settings={"config": {"a": 1}})
    await cluster.bound(pod)
    assert stage.said == ['{"a": 1}', "0", "8", "0", r"two\nlines key=value"]
    assert [r.levelno for r in caplog.records if "key=value" in r.message] == [logging.ERROR]

    async def recorded():
        events = await cluster.events(pod)
        return ("Warning", "Odd", "hm") in [(e["type"], e["reason"], e["message"]) for e in events]

    await cluster.wait_for(recorded)


@pytest.mark.kubernetes(since="1.32")
async def test_a_guest_filters_for_the_pods_of_other_schedulers_too(stage, cluster):
    await cluster.add_device_class("gpu", driver=GPU)
    for node in TWO:
        await cluster.add_slice(node, GPU, ["gpu-0"])
    bodies = {"filter": when(has(NODE, "n1"), status(UNRESOLVABLE)) + status()}
    await stage.run(bodies | announcing("reserve"), TWO, own=[GPU])
    claim = await cluster.add_claim("c", "gpu")
    await cluster.add_pod("p", claims=[claim], scheduler="another")
    allocation = (await cluster.allocated(claim))["status"]["allocation"]
    assert allocation["devices"]["results"][0]["pool"] == "n2"
    await stage.settles()
    assert stage.said == []
