import asyncio

import pytest

from dra.scheduler.framework import Plugin, Status
from dra.scheduler.wasm import plugin as wasm_plugin
from tests.scheduler.wasm.support import POD, WAIT, announcing, has, status, wide

pytestmark = pytest.mark.kubernetes(once=True)

HOLD = {"permit": wide(WAIT, 600_000)}


@pytest.fixture(autouse=True)
def no_retry_by_the_clock(monkeypatch):
    monkeypatch.setattr(wasm_plugin, "RETRY_SECONDS", 600.0)


class Usher(Plugin):
    async def admit(self, cluster, pod):
        held = await cluster.wait_for(lambda: self.handle.waiting[pod["metadata"]["uid"]])
        held.allow("probe")
        await cluster.bound(pod)


async def test_overlapping_bindings_keep_their_own_state(stage, cluster):
    remember = " ".join(
        f"(if {has(POD, f'number-{n}')} (then (global.set $n (i32.const {n}))))" for n in (1, 2, 3)
    )
    tell = "(call $digit (global.get $n))"
    bodies = {"prefilter": tell + remember + status(), "postbind": tell, **HOLD}
    await stage.run(bodies, plugins=[usher := Usher()])
    first, second = [await cluster.add_pod(f"number-{n}") for n in (1, 2)]
    await cluster.wait_for(lambda: len(usher.handle.waiting) == 2)
    await usher.admit(cluster, second)
    await stage.hears("2")
    await usher.admit(cluster, first)
    await stage.settles()
    await usher.admit(cluster, await cluster.add_pod("number-3"))
    await stage.settles()
    # Two new instances; each pod's own number; then the instance that was freed last.
    assert stage.said == ["0", "0", "2", "1", "1", "3"]


async def test_pods_wait_for_an_instance_and_the_most_urgent_is_woken(stage, cluster):
    await stage.run(HOLD, settings={"instances": 1}, plugins=[usher := Usher()])
    holder, deleted, plain = [await cluster.add_pod(name) for name in ("a", "b", "c")]
    urgent = await cluster.add_pod("urgent", priority=5)
    await cluster.unschedulable(urgent, "waiting for a free instance of plugin probe")
    await cluster.delete_pod(deleted)
    for pod in (holder, urgent, plain):
        await usher.admit(cluster, pod)
    await stage.settles()
    assert (len(stage.pool.idle), stage.pool.waiting) == (1, {})


async def test_a_turn_passes_on_from_a_pod_that_no_longer_gets_that_far(stage, cluster):
    class Spoiler(Plugin):
        spoiled = ""

        def pre_filter(self, state, pod):
            return Status.unresolvable("spoiled") if pod.name == self.spoiled else None

    usher, spoiler = Usher(), Spoiler()
    await stage.run(HOLD, settings={"instances": 1}, plugins=[usher, spoiler])
    holder, _, last = [await cluster.add_pod(name) for name in "abc"]
    await cluster.wait_for(lambda: len(stage.pool.waiting) == 2)
    spoiler.spoiled = "b"
    await usher.admit(cluster, holder)
    await usher.admit(cluster, last)


async def test_a_burst_shares_a_small_pool(stage, cluster):
    await stage.run(
        {"prefilter": f"(drop {POD})" + status(), "postbind": ""}, settings={"instances": 2}
    )
    await asyncio.gather(*(stage.place(f"p{number}") for number in range(12)))
    await stage.settles()
    assert len(stage.pool.idle) <= 2
    reasons = {event["reason"] for event in await cluster.list("Event")}
    assert "FailedScheduling" not in reasons


class Saboteur(Plugin):
    """Ends a pod's attempt in the hook that the pod is named after."""

    def filter(self, state, pod, node):
        if pod.name == "filter":
            raise RuntimeError("sabotage")
        return Status.unresolvable("sabotage") if pod.name == "rejected" else None

    def reserve(self, state, pod, node_name):
        return Status.unschedulable("sabotage") if pod.name == "reserve" else None

    def permit(self, state, pod, node_name):
        return Status.wait(600) if pod.name == "deleted" else None

    async def pre_bind(self, state, pod, node_name):
        return Status.error("sabotage") if pod.name == "prebind" else None


async def test_no_end_of_an_attempt_leaks_the_instance(stage, cluster):
    bodies = announcing("prefilter", "unreserve")
    await stage.run(bodies, settings={"instances": 1}, plugins=[saboteur := Saboteur()])
    (only,) = stage.pool.idle
    for name in ("rejected", "filter", "reserve", "prebind", "deleted"):
        pod = await cluster.add_pod(name)
        if name == "deleted":
            await cluster.wait_for(lambda: saboteur.handle.waiting)
        else:
            await cluster.unschedulable(pod, "sabotage")
        await cluster.delete_pod(pod)
        await stage.place(f"after-{name}")
    await stage.settles()
    assert stage.pool.idle == [only]


async def test_a_guest_with_no_part_in_the_binding_is_free_during_it(stage, cluster):
    await stage.run({"filter": status()}, settings={"instances": 1}, plugins=[held := Saboteur()])
    await cluster.add_pod("deleted")
    await cluster.wait_for(lambda: held.handle.waiting)
    assert await stage.place("p") == "n1"
