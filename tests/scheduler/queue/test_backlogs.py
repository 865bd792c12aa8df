"""What a freed device costs while many pods wait that it cannot help, counted in attempts."""

import pytest

from dra import DevicePolicy
from dra.scheduler.framework import Action, ClusterEvent, Plugin, Status, kinds
from dra.scheduler.queue.queue import FEW_PODS
from dra.scheduler.queue.ready import PATIENCE
from tests.scheduler.queue.test_equivalence_classes import Stage
from tests.scheduler.support import GPU, gpus, model, node

WAITING = 2 * FEW_PODS


def occupied(*plugins, cpu=1, **more):
    """Each of three nodes keeps one device taken, and n0 has more pods that can end."""
    stage = Stage(*plugins, **more)
    for name in ("n0", "n1", "n2"):
        stage.add(f"stays-{name}", cpu=cpu, priority=9, nodeSelector={"name": name})
    for name in ("ends0", "ends1", "low"):
        stage.add(name, nodeSelector={"name": "n0"})
    stage.bound.clear()
    return stage


def urgent_and_different(stage, name, number):
    stage.create(name, 4, cpu=f"{1000 + 35 * number}m", priority=5)


def of_another_scheduler(stage, name, number):
    stage.create(name, 4, cpu=1, schedulerName="other")


def matching_nothing(stage, name, number):
    selectors = [{"cel": {"expression": f'device.driver == "d{number}"'}}]
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "selectors": selectors}}]
    spec = {"devices": {"requests": requests}}
    stage.snapshot.put(model("ResourceClaim", name, {"namespace": "ns"}, spec=spec))
    stage.create(name, cpu=2, priority=5)


class Lowest(DevicePolicy):
    driver = GPU

    def choose(self, request, free):
        yield free[: request.count]


@pytest.mark.parametrize("cluster", ["plain", "short of CPU", "cordoned", "with a policy"])
@pytest.mark.parametrize("create", [urgent_and_different, of_another_scheduler, matching_nothing])
def test_a_freed_device_costs_a_few_attempts(create, cluster):
    policies = [Lowest()] * (cluster == "with a policy")
    stage = occupied(cpu=7.5 if cluster == "short of CPU" else 1, policies=policies)
    if cluster == "cordoned":
        stage.snapshot.put(node("off", unschedulable=True))
        stage.snapshot.put(gpus("off", 4))
    for number in range(WAITING):
        create(stage, f"p{number}", number)
    assert stage.run() == WAITING
    for name in ("ends0", "ends1"):
        stage.delete(name)
        assert stage.run() <= 1
    assert (stage.add("small"), stage.bound) == (1, ["small"])


def test_pods_whose_selectors_matched_nothing_wake_for_a_device_that_matches():
    stage = occupied()
    for number in range(3):
        matching_nothing(stage, f"p{number}", number)
    stage.run()
    pool = {"name": "new", "resourceSliceCount": 1}
    spec = {"driver": "d2", "nodeName": "n1", "pool": pool, "devices": [{"name": "one"}]}
    stage.snapshot.put(model("ResourceSlice", "new", spec=spec))
    stage.run()
    assert stage.bound == ["p2"]


class Refusing(Plugin):
    """It has no signature, and any pod that ends wakes all that it has refused."""

    def setup(self):
        self.spared = set()

    def events(self):
        return [ClusterEvent(kinds.POD, Action.DELETE)]

    def filter(self, state, pod, node):
        refused = pod.name.startswith("p") and pod.name not in self.spared
        return Status.unresolvable("not this one") if refused else None


def all_different(priority):
    stage = occupied(refusing := Refusing())
    for number in range(WAITING):
        stage.create(f"p{number}", priority=priority, nodeSelector={"name": "n0"})
    stage.run()
    return stage, refusing


@pytest.mark.parametrize("priority", [0, 5])
def test_a_new_pod_does_not_wait_for_a_backlog_of_retries(priority):
    stage, _ = all_different(priority)
    stage.delete("ends0")
    stage.create("new")
    stage.run(PATIENCE + 3)
    assert stage.bound == ["new"]


@pytest.mark.parametrize("elsewhere", [True, False], ids=["fits elsewhere", "fits only there"])
def test_the_last_urgent_pod_of_a_backlog_gets_the_room_that_it_was_woken_for(elsewhere):
    stage, refusing = all_different(5)
    refusing.spared.add(last := f"p{WAITING - 1}")
    stage.delete("ends0")
    stage.create("new", nodeSelector={} if elsewhere else {"name": "n0"})
    stage.run()
    assert stage.bound == ["new"] * elsewhere + [last]


@pytest.mark.parametrize("fitting", ["new", "earlier", f"p{WAITING - 1}"])
def test_pods_that_end_faster_than_the_backlog_is_retried_starve_nobody(fitting):
    stage, refusing = all_different(5)
    refusing.spared.add(fitting)
    if fitting == "earlier":
        stage.add(fitting, nodeSelector={"name": "n0"}, preemptionPolicy="Never")
    stage.delete("ends0")
    if fitting == "new":
        stage.create(fitting, nodeSelector={"name": "n0"})
    # At worst it yields once, and each time it waits for the backlog at every third turn.
    for _ in range(7 * WAITING // 20):
        stage.create("brief", 0, nodeName="n0")
        stage.delete("brief")
        stage.run(20)
    assert stage.bound == [fitting]
