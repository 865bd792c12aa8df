"""A missing class keeps the pod waiting, and only what can help wakes it."""

import pytest

from dra.scheduler.framework import Action, ClusterEvent, kinds
from dra.scheduler.plugins.dynamic_resources.plugin import DynamicResources
from tests.controller.support import DRIVER, Seats
from tests.scheduler.support import Attempts, caught_up


@pytest.fixture
def attempts():
    return Attempts()


async def start(cluster, attempts):
    await cluster.run_controller(Seats())
    # Were the pod on a back-off timer, it would fire many times during a test.
    config = {"queue": {"initialBackoffSeconds": 0.001, "maxBackoffSeconds": 0.001}}
    return await cluster.run_scheduler(config, plugins=[attempts])


async def test_a_pod_with_a_missing_class_gets_no_attempts_until_that_class_comes(
    cluster, attempts
):
    node = await cluster.add_node("n1")
    scheduler = await start(cluster, attempts)
    pod = await cluster.add_pod("p", [await cluster.add_claim("c", "seats", driver=DRIVER)])
    await cluster.unschedulable(pod, "claim c: class seats does not exist")
    assert (await cluster.get(pod))["status"]["conditions"][0]["reason"] == "Unschedulable"

    noise = [
        await cluster.add_class("other", DRIVER),
        await cluster.add_node("n2"),
        await cluster.patch(node, {"metadata": {"labels": {"a": "b"}}}),
        await cluster.add_claim("unrelated", "other"),
    ]
    await cluster.bound(await cluster.add_pod("q", ["unrelated"]))
    await cluster.delete_pod("q")
    await cluster.released("unrelated")
    await caught_up(cluster, scheduler, *noise)
    assert attempts.of["p"] == 1

    await cluster.add_class("seats", DRIVER)
    assert await cluster.bound(pod)


async def excluded_by_its_class(cluster):
    await cluster.add_node("n1", {"zone": "a"})
    seats = await cluster.add_class("seats", DRIVER, suitable_nodes={"zone": "b"})
    pod = await cluster.add_pod("p", [await cluster.add_claim("c", "seats")])
    await cluster.unschedulable(pod, "1 node(s) excluded by class seats")
    return seats, pod


async def widen(cluster, seats):
    change = {"suitableNodes": None}
    return await cluster.patch(seats, {"spec": change} if "spec" in seats else change)


async def test_an_update_of_the_class_wakes_the_pod(cluster, attempts):
    await start(cluster, attempts)
    seats, pod = await excluded_by_its_class(cluster)
    await widen(cluster, seats)
    assert await cluster.bound(pod) == "n1"


@pytest.mark.kubernetes(once=True)
async def test_it_is_the_update_event_that_does_so(cluster, attempts, monkeypatch):
    registered = DynamicResources.events

    def without_class_updates(self):
        for event in registered(self):
            classes = event.kind in (kinds.RESOURCE_CLASS, kinds.DEVICE_CLASS)
            yield ClusterEvent(event.kind, Action.ADD, event.hint) if classes else event

    monkeypatch.setattr(DynamicResources, "events", without_class_updates)
    scheduler = await start(cluster, attempts)
    seats, pod = await excluded_by_its_class(cluster)
    await caught_up(cluster, scheduler, pod)
    before = attempts.of["p"]
    await caught_up(cluster, scheduler, await widen(cluster, seats))
    assert attempts.of["p"] == before


@pytest.mark.kubernetes(once=True)
@pytest.mark.parametrize("how", ["added", "relabelled"])
async def test_a_node_wakes_the_pod_only_if_it_could_help(cluster, attempts, how):
    scheduler = await start(cluster, attempts)
    _, pod = await excluded_by_its_class(cluster)
    await caught_up(cluster, scheduler, pod)
    before = attempts.of["p"]
    useless = await cluster.add_node("n2", {"zone": "c"})
    beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}
    beaten = await cluster.patch(useless, {"status": {"conditions": [beat]}}, "status")
    await caught_up(cluster, scheduler, beaten)
    assert attempts.of["p"] == before

    if how == "added":
        await cluster.add_node("n3", {"zone": "b"})
    else:
        await cluster.patch(useless, {"metadata": {"labels": {"zone": "b"}}})
    assert await cluster.bound(pod) == {"added": "n3", "relabelled": "n2"}[how]


async def test_a_template_that_comes_long_after_the_pod(cluster, attempts):
    await start(cluster, attempts)
    await cluster.add_node("n1")
    await cluster.add_class("seats", DRIVER)
    pod = await cluster.add_pod("p", templates=["late"])
    await cluster.unschedulable(pod, "from the template late")
    assert not attempts.of
    await cluster.add_template("late", "seats")
    assert await cluster.bound(pod) == "n1"
