"""What a claim's trace says of a slow allocator, and an extension's own metrics."""

import asyncio

import pytest
from opentelemetry import trace
from prometheus_client import REGISTRY
from prometheus_client.registry import Collector

from dra.api.allocator_reports import AllocatorActivity
from dra.runtime.health import Health
from tests.controller.support import Seats, uid
from tests.telemetry.support import Receiver

once = pytest.mark.kubernetes(once=True)
ERROR = 2


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


async def span(cluster, receiver, name, claim):
    return (await cluster.wait_for(lambda: receiver.named(name, claim)))[0]


@once
async def test_the_wait_for_a_slot_is_one_span(receiver, cluster, stage):
    seats, go = Seats(), asyncio.Event()
    seats.before["allocate", "a"] = go.wait
    await cluster.run_controller(seats, tracing=receiver.tracing())
    await stage.pod("a", select="n1")
    await cluster.wait_for(lambda: seats.count("allocate"))
    await stage.pod("b", select="n2")
    await stage.reported("b", AllocatorActivity, state="Queued")
    go.set()
    call = await span(cluster, receiver, "allocate", "b")
    (wait,) = receiver.named("queue", "b")
    assert (wait.tags["dra.outcome"], wait.tags["dra.node"]) == ("started", "n2")
    assert wait.raw.start_time_unix_nano + 0.5e9 <= wait.raw.end_time_unix_nano
    assert wait.raw.end_time_unix_nano <= call.raw.start_time_unix_nano

    seats.report_failure(uid(await cluster.allocated("b")), "link down")
    warning = await span(cluster, receiver, "warning", "b")
    assert warning.tags["dra.outcome"] == "DeviceFailed"
    assert "link down" in warning.raw.status.message


@once
async def test_a_time_out_makes_errors_of_the_spans_that_it_cuts_off(receiver, cluster, stage):
    async def hang():
        tracer = trace.get_tracer("vendor")
        with tracer.start_as_current_span("log in"):
            pass
        with tracer.start_as_current_span("attach"):
            await asyncio.Event().wait()

    seats = Seats()
    seats.timeout, seats.before["allocate", "a"] = 0.5, hang
    await cluster.run_controller(seats, tracing=receiver.tracing())
    await stage.pod("a", select="n1")
    spans = [await span(cluster, receiver, name, "a") for name in ("allocate", "attach", "log in")]
    assert [each.raw.status.code == ERROR for each in spans] == [True, True, False]
    assert spans[0].tags["dra.node"] == "n1"
    assert spans[1].raw.status.message == "timed out after 0.5 s"


@once
async def test_a_round_that_no_controller_answers_in_time_is_an_error(receiver, cluster, stage):
    plugin = {"name": "DynamicResources", "settings": {"negotiationHoldSeconds": 0.1}}
    await cluster.run_scheduler({"profiles": [{"plugins": [plugin]}]}, tracing=receiver.tracing())
    await cluster.add_pod("a", [await cluster.add_claim("a", "seats")])
    asked = await span(cluster, receiver, "negotiate", "a")
    assert (asked.tags["dra.outcome"], asked.raw.status.code) == ("unanswered", ERROR)


@once
async def test_rounds_that_say_the_same_are_folded(receiver, cluster, stage):
    seats, tracing = Seats(bars=["n1"]), receiver.tracing()
    await cluster.run_controller(seats, tracing=tracing, config={"recheckSeconds": 0.01})
    await stage.pod("a")
    await cluster.wait_for(lambda: seats.count("unsuitable_nodes") >= 20)
    seats.bars.add("n2")
    await stage.answered("a", ["n1", "n2"])
    await tracing.flush(60)
    rounds = receiver.named("negotiate", "a")
    assert [each.tags.get("dra.skipped", 0) for each in rounds[:5]] == [0, 0, 1, 3, 7]
    assert rounds[-1].tags["dra.nodes.unsuitable"] == 2


def test_a_broken_collector_of_an_extension_leaves_the_other_metrics():
    class Broken(Collector):
        def describe(self):
            return []

        def collect(self):
            raise OSError

    assert Health().render_metrics().count(b"# TYPE process_open_fds") == 1
    REGISTRY.register(broken := Broken())
    try:
        assert b"process_open_fds" in Health().render_metrics()
    finally:
        REGISTRY.unregister(broken)
