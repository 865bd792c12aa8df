import json
from collections import Counter

import pytest

from dra.api.pods import Pod
from dra.kube import events
from dra.runtime.lifecycle import background

pytestmark = pytest.mark.kubernetes(once=True)


@pytest.fixture
def recorder(client, monkeypatch):
    monkeypatch.setattr(events, "_MOST_WAITING", 6)
    return events.Recorder(client, "test")


@pytest.fixture
def record(cluster, recorder):
    def about_pods(type, reason, pods=1):
        for number in range(pods):
            pod = Pod(metadata={"name": f"p{number}", "namespace": cluster.namespace})
            recorder.record(pod, type, reason, "message")

    return about_pods


async def sent(cluster, recorder, count):
    """The stored events, in the order in which they were sent."""

    async def stored():
        path = f"/api/v1/namespaces/{cluster.namespace}/events"
        items = json.loads(await cluster.client.request("GET", path))["items"]
        assert len(items) == count
        return sorted(items, key=lambda event: int(event["metadata"]["resourceVersion"]))

    async with background() as tasks:
        tasks.start(recorder.run())
        return await cluster.wait_for(stored)


async def test_routine_events_go_last_and_are_dropped_first(cluster, recorder, record):
    record("Normal", "Scheduled", 20)
    record("Normal", "Preempted", 2)
    record("Warning", "AllocatedTwice", 3)
    record("Normal", "Allocated", 20)
    *urgent, _ = (event["reason"] for event in await sent(cluster, recorder, 6))
    assert urgent == ["Preempted"] * 2 + ["AllocatedTwice"] * 3
    assert recorder.dropped == 39


async def test_a_flood_of_one_warning_pushes_out_only_its_own(cluster, recorder, record):
    record("Warning", "AllocatedTwice")
    record("Normal", "Preempted")
    record("Warning", "FailedScheduling", 50)
    reasons = Counter(event["reason"] for event in await sent(cluster, recorder, 6))
    assert reasons == {"AllocatedTwice": 1, "Preempted": 1, "FailedScheduling": 4}


async def test_a_refused_event_is_counted_and_a_lost_answer_is_not(
    cluster, proxy, recorder, record
):
    proxy.fail(403, "POST", "/events")
    proxy.lose_answer("POST", "/events")
    for reason in ("Refused", "Refused", "Unanswered", "Repeated", "Repeated"):
        record("Warning", reason)
    counts = {event["reason"]: event["count"] for event in await sent(cluster, recorder, 2)}
    assert (counts, recorder.dropped) == ({"Unanswered": 1, "Repeated": 2}, 2)
