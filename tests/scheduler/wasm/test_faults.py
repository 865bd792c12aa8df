import pytest

from tests.scheduler.support import GPU
from tests.scheduler.wasm.support import (
    ERROR,
    POD,
    announcing,
    has,
    say,
    status,
    succeed,
    when,
    wide,
)

pytestmark = pytest.mark.kubernetes(once=True)

TWO = ("n1", "n2")
GROW = "(loop (br_if 0 (i32.ge_s (memory.grow (i32.const 1)) (i32.const 0)))) unreachable"
# (export, what it does for the faulty pod, what is told, whether the instance is replaced)
FAULTS = [
    ("prefilter", status(ERROR, "out of cheese"), "out of cheese", False),
    ("filter", status(ERROR), "it returned an error status", False),
    ("filter", status(77), "unknown status 77", False),
    ("filter", "unreachable", "unreachable", True),
    ("filter", "(loop (br 0)) unreachable", "did not return within 0.2 s", True),
    ("filter", "(call $recurse)", "stack exhausted", True),
    ("filter", GROW, "memory limit of 2 MiB", True),
    ("filter", "(i32.load (i32.const -4))", "out of bounds", True),
    ("filter", "(call $currentPod (i32.const 65530) (i32.const -1))", "bad pointer", True),
    ("prescore", "(call $say (i32.const -1) (i32.const 2)) (i32.const 0)", "bad pointer", True),
    ("prescore", "(call $handle.eventrecorder.eventf @'{') (i32.const 0)", "malformed", True),
    ("prescore", "(call $proc_exit (i32.const 3)) (i32.const 0)", "exited with code 3", True),
    ("score", wide(101), "the score 101 is not from 0 to 100", False),
    ("score", wide(0, ERROR), "error status", False),
    ("normalizescore", "(call $result.normalized_score_list @'[1]')" + status(), "JSON", False),
    (
        "normalizescore",
        """(call $result.normalized_score_list @'{"n1":1}')""" + status(),
        "not for the nodes",
        False,
    ),
    ("reserve", status(ERROR, "no seat"), "no seat", False),
    ("reserve", "unreachable", "unreachable", True),
    ("permit", wide(ERROR), "error status", False),
    ("prebind", "unreachable", "unreachable", True),
    ("bind", status(ERROR, "no way"), "no way", False),
]


def faulty(*cases):
    """A pod called `faulty-N.` meets the Nth case."""
    bodies = {}
    for number, (export, body, *_) in reversed(list(enumerate(cases))):
        rest = bodies.get(export, succeed(export))
        bodies[export] = when(has(POD, f"faulty-{number}."), body) + rest
    return bodies


async def test_each_fault_fails_one_attempt_and_the_scheduler_goes_on(stage, cluster, caplog):
    await stage.run(faulty(*FAULTS), TWO, {"callSeconds": 0.2, "memoryMiB": 2, "instances": 1})
    for number, (_, _, problem, replaced) in enumerate(FAULTS):
        (before,) = stage.pool.idle
        pod = await cluster.add_pod(f"faulty-{number}.x")
        message = await cluster.unschedulable(pod, problem)
        assert message.startswith("plugin probe failed in ")
        assert any(line.endswith(message) for line in caplog.messages)
        await cluster.delete_pod(pod)
        await stage.place(f"sound-{number}")
        await stage.settles()
        assert (stage.pool.idle != [before]) == replaced, problem
    assert not any(record.exc_info for record in caplog.records)


@pytest.mark.kubernetes(since="1.32")
@pytest.mark.parametrize(
    ("body", "told"), [(status(ERROR), ["unreserve"]), ("unreachable", [])], ids=["error", "trap"]
)
async def test_the_device_is_free_again(stage, cluster, body, told):
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["only"])
    await stage.run(faulty(("prebind", body)) | announcing("unreserve"))
    pod = await cluster.add_pod("faulty-0.x", claims=[await cluster.add_claim("a", "gpu")])
    await cluster.unschedulable(pod, "plugin probe failed in pre_bind")
    assert await stage.place("p", claims=[await cluster.add_claim("b", "gpu")]) == "n1"
    assert stage.said[:1] == told


async def test_faults_in_the_last_calls_are_logged(stage, cluster, caplog):
    bodies = faulty(("reserve", status(ERROR))) | dict.fromkeys(
        ("postbind", "unreserve"), "unreachable"
    )
    await stage.run(bodies)
    await stage.place("p")
    await cluster.add_pod("faulty-0.x")
    for export in ("postbind", "unreserve"):
        await cluster.wait_for(lambda e=export: f"plugin probe failed in {e}" in caplog.text)


async def test_faults_in_making_room_evict_nobody(stage, cluster):
    nowhere = "(call $result.nominated_node_name @'nowhere')" + wide(1)
    bodies = faulty(("postfilter", nowhere), ("removepod", "unreachable"))
    await cluster.add_pod("victim", nodeName="n1", cpu=64)
    await stage.run(bodies)
    for number, problem in enumerate(["post_filter: it nominated a node", "remove_pod: wasm trap"]):
        pod = await cluster.add_pod(f"faulty-{number}.x", cpu=1, priority=5)
        await cluster.unschedulable(pod, f"plugin probe failed in {problem}")
    assert "deletionTimestamp" not in (await cluster.get("Pod", "victim"))["metadata"]


async def test_many_calls_share_the_attempts_time(stage, cluster):
    await stage.run({"filter": status()}, TWO, {"attemptSeconds": 1e-9})
    await cluster.unschedulable(await cluster.add_pod("p"), "took over 1e-09 s in one attempt")


async def test_a_guest_has_no_files_environment_sockets_or_sleep(stage):
    zeros = "(i32.const 0) (i32.const 4)"
    start = f"""
        (drop (call $environ_sizes_get {zeros})) (call $digit (i32.load (i32.const 0)))
        (drop (call $args_sizes_get {zeros})) (call $digit (i32.load (i32.const 0)))
        (call $digit (call $fd_prestat_get (i32.const 3) (i32.const 0)))
        (call $digit (i32.eqz (call $sock_accept (i32.const 3) {zeros})))
        (call $digit (i32.eq (call $poll_oneoff {zeros} {zeros}) (i32.const 58)))
        (call $proc_exit (i32.const 0))"""
    await stage.run({"_start": start, "filter": status()}, settings={"args": ["one"]})
    assert await stage.place("p") == "n1"
    assert stage.said == ["0", "2", "8", "0", "1"]  # 8 is "bad descriptor".


async def test_what_it_printed_is_logged_and_a_flood_is_cut(stage, cluster, caplog):
    filter_ = f"""
        (loop {say("again")} (call $count (i32.const 1))
          (br_if 0 (i32.lt_u (global.get $n) (i32.const 500))))
        (i32.store (i32.const 0) (i32.const 8192))
        (i32.store (i32.const 4) (call $get_config $BUF))
        (drop (call $fd_write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)))
        unreachable"""
    await stage.run({"filter": filter_}, settings={"config": "panic: secret"})
    assert "secret" not in await cluster.unschedulable(await cluster.add_pod("p"), "unreachable")
    printed = caplog.messages.index("Plugin probe printed: panic: secret")
    assert caplog.messages[:printed].count("Plugin probe: again") == 100
