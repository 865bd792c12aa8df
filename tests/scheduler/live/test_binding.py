"""The extension points that commit, and what users see on the pod."""

import asyncio

import pytest

from dra.scheduler.framework import Action, ClusterEvent, Plugin, Status, kinds
from dra.scheduler.live.executor import LiveExecutor
from tests.scheduler.support import Attempts, caught_up
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.kubernetes(once=True)


class Journal(Plugin):
    """Notes each hook. `faults` maps a pod's name to the hook that fails for it, once."""

    def __init__(self, name, notes, faults=None):
        self.name, self.notes, self.faults = name, notes, dict(faults or {})

    def _note(self, hook, state, pod):
        assert state[str] == pod.name, "the cycle state lives through the binding"
        self.notes.setdefault(pod.name, []).append(f"{self.name}.{hook}")
        if self.faults.get(pod.name) == hook:
            del self.faults[pod.name]
            raise RuntimeError("planted")

    def pre_filter(self, state, pod):
        state.put(pod.name)

    def reserve(self, state, pod, node_name):
        self._note("reserve", state, pod)

    def permit(self, state, pod, node_name):
        self._note("permit", state, pod)

    async def pre_bind(self, state, pod, node_name):
        self._note("pre_bind", state, pod)

    async def bind(self, state, pod, node_name):
        self._note("bind", state, pod)
        return Status.skip()

    async def post_bind(self, state, pod, node_name):
        self._note("post_bind", state, pod)

    async def unreserve(self, state, pod, node_name):
        self._note("unreserve", state, pod)
        raise RuntimeError("must not stop the others")


async def test_after_any_failure_every_unreserve_runs_once_in_reverse(cluster):
    hooks = ["reserve", "permit", "pre_bind", "bind"]
    names = {hook.replace("_", "-"): hook for hook in hooks}
    notes = {}
    plugins = [Journal("a", notes), Journal("b", notes, names), Journal("c", notes)]
    await cluster.run_scheduler(plugins=plugins)
    await cluster.add_node("n1", cpu=4)
    await asyncio.gather(*(cluster.add_pod(name, cpu=1) for name in names))
    whole = [f"{plugin}.{hook}" for hook in [*hooks, "post_bind"] for plugin in "abc"]
    for name, hook in names.items():
        await cluster.bound(name)
        await cluster.wait_for(lambda name=name: notes[name][-1] == "c.post_bind")
        failed = whole[: whole.index(f"b.{hook}") + 1]
        assert notes[name] == [*failed, "c.unreserve", "b.unreserve", "a.unreserve", *whole]


class Gang(Plugin):
    """Holds pods until two of a label `gang` are there."""

    def __init__(self, timeout):
        self.timeout, self.unreserved = timeout, []

    def permit(self, state, pod, node_name):
        if "gang" not in pod.labels:
            return None
        mates = [held for held in self.handle.waiting.values() if held.pod.labels == pod.labels]
        for mate in mates:
            mate.allow(self.name)
        return None if mates else Status.wait(self.timeout)

    async def unreserve(self, state, pod, node_name):
        self.unreserved.append(pod.name)


async def test_a_pod_in_permit_keeps_its_room_and_holds_up_nobody(cluster):
    gang = Gang(timeout=100)
    await cluster.run_scheduler(plugins=[gang])
    await cluster.add_node("n1", cpu=3)
    await cluster.add_pod("first", cpu=1, labels={"gang": "a"})
    await cluster.add_pod("alone", cpu=2, labels={"gang": "b"})
    await cluster.wait_for(lambda: len(gang.handle.waiting) == 2)
    await cluster.bound(await cluster.add_pod("small"))
    await cluster.unschedulable(await cluster.add_pod("second", cpu=1, labels={"gang": "a"}), "cpu")

    await cluster.delete_pod("alone")
    assert [await cluster.bound("first"), await cluster.bound("second")] == ["n1", "n1"]
    assert gang.unreserved == ["alone"]


async def test_permit_times_out(cluster):
    gang = Gang(timeout=0.05)
    await cluster.run_scheduler(plugins=[gang])
    await cluster.add_node("n1")
    pod = await cluster.add_pod("p", labels={"gang": "a"})
    await cluster.unschedulable(pod, "Gang did not permit the pod within 0.05 s")
    assert gang.unreserved == ["p"]


async def test_the_event_that_would_help_arrives_during_the_attempt(cluster):
    class NeedsTwoNodes(Plugin):
        def events(self):
            return [ClusterEvent(kinds.NODE, Action.ADD)]

        async def pre_bind(self, state, pod, node_name):
            nodes = self.handle.snapshot.nodes
            if len(nodes) == 1:
                await cluster.add_node("n2")
                await cluster.wait_for(lambda: "n2" in nodes)
                return Status.unschedulable("only one node")
            return None

    await cluster.add_node("n1")
    await cluster.run_scheduler(plugins=[NeedsTwoNodes()])
    assert await cluster.bound(await cluster.add_pod("p"))


async def test_conditions_and_events_and_no_write_without_a_change(cluster):
    attempts = Attempts()
    async with FaultProxy(cluster.kubeconfig) as proxy:
        await cluster.add_node("n1", {"zone": "a"})
        scheduler = await cluster.run_scheduler(plugins=[attempts], kubeconfig=proxy.kubeconfig)
        pod = await cluster.add_pod("p", nodeSelector={"zone": "b"})
        message = await cluster.unschedulable(pod)
        assert message.startswith("0/1 nodes are available: 1 node(s) didn't match Pod's node")
        [condition] = (await cluster.get(pod))["status"]["conditions"]
        assert (condition["type"], condition["reason"]) == ("PodScheduled", "Unschedulable")

        await caught_up(
            cluster, scheduler, await cluster.patch(pod, {"metadata": {"labels": {"a": "b"}}})
        )
        await cluster.patch(
            {"kind": "Node", "metadata": {"name": "n1"}}, {"metadata": {"labels": {"zone": "b"}}}
        )
        await cluster.bound(pod)
        assert attempts.of["p"] == 3
        assert len(proxy.requests("PATCH", "/pods/p/status")) == 1

        async def story():
            events = await cluster.events(pod)
            told = {(e["type"], e["reason"], e["message"], e["count"]) for e in events}
            assert told == {
                ("Warning", "FailedScheduling", message, 2),
                ("Normal", "Scheduled", f"Successfully assigned {cluster.namespace}/p to n1", 1),
            }
            return True

        await cluster.wait_for(story)
        await scheduler.stop()


async def test_profiles_share_their_watches_and_leave_other_pods_alone(cluster):
    no_taints = {"name": "TaintToleration", "enabled": False}
    config = {"profiles": [{}, {"schedulerName": "reckless", "plugins": [no_taints]}]}
    await cluster.add_node("n1", taints=[{"key": "k", "effect": "NoSchedule"}])
    async with FaultProxy(cluster.kubeconfig) as proxy:
        scheduler = await cluster.run_scheduler(config, kubeconfig=proxy.kubeconfig)
        foreign = await cluster.add_pod(
            "foreign", scheduler="other", tolerations=[{"operator": "Exists"}]
        )
        await cluster.unschedulable(await cluster.add_pod("careful"), "untolerated taint")
        await cluster.bound(await cluster.add_pod("reckless", scheduler="reckless"))
        assert await cluster.get(foreign) == foreign
        watched = [request.path.rpartition("/")[2] for request in proxy.requests("WATCH")]
        assert len(watched) == len(set(watched))
        assert {"pods", "nodes", "resourceclaims"} <= set(watched)
        assert "resourceclaimtemplates" not in watched
        await scheduler.stop()


async def test_a_gated_pod_is_not_tried(cluster):
    attempts = Attempts()
    scheduler = await cluster.run_scheduler(plugins=[attempts])
    pod = await cluster.add_pod("p", schedulingGates=[{"name": "example.com/quota"}])
    await caught_up(cluster, scheduler, pod, await cluster.add_node("n1"))
    assert not attempts.of
    assert (await cluster.get(pod))["status"]["conditions"][0]["reason"] == "SchedulingGated"
    await cluster.patch(pod, {"spec": {"schedulingGates": None}})
    assert await cluster.bound(pod) == "n1"


@pytest.mark.parametrize("step", ["_permit", "_prepare", "_bind"])
async def test_an_exception_of_our_own_after_reserve_still_unreserves(cluster, monkeypatch, step):
    real, notes = getattr(LiveExecutor, step), {}

    def fail_once(*arguments):
        monkeypatch.setattr(LiveExecutor, step, real)
        raise RuntimeError("planted")

    monkeypatch.setattr(LiveExecutor, step, fail_once)
    await cluster.run_scheduler(plugins=[Journal("a", notes)])
    await cluster.add_node("n1", cpu=1)
    await cluster.bound(await cluster.add_pod("p", cpu=1))
    pairs = [note for note in notes["p"] if note.endswith("reserve")]
    assert pairs == ["a.reserve", "a.unreserve", "a.reserve"]


async def test_a_gated_pod_that_gets_a_nomination_gives_the_room_back(cluster):
    class Gate(Plugin):
        def pre_enqueue(self, pod):
            return Status.unresolvable("not yet") if pod.name == "gated" else None

    scheduler = await cluster.run_scheduler(plugins=[Gate()])
    await cluster.add_node("n1", cpu=1)
    await caught_up(cluster, scheduler, gated := await cluster.add_pod("gated", cpu=1))
    nomination = {"status": {"nominatedNodeName": "n1"}}
    gated = await cluster.patch(gated, nomination, subresource="status")
    await caught_up(cluster, scheduler, gated)
    await cluster.bound(await cluster.add_pod("other", cpu=1))

    async def withdrawn():
        return "nominatedNodeName" not in (await cluster.get("Pod", "gated"))["status"]

    await cluster.wait_for(withdrawn)
