"""Pods that are rejected after Reserve has counted them on a node, in virtual time."""

import pytest

from dra.api.convert import decode_object
from dra.scheduler.config import QueueConfig
from dra.scheduler.framework import Code, Plugin, Status, kinds
from dra.scheduler.framework.events import ClusterEvent
from dra.scheduler.queue.queue import Queue
from dra.scheduler.snapshot.changes import ANY
from dra.scheduler.snapshot.placement import PodPlacement, on_node
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.support import begin, decision_of, node, pod, profile_for


class Doorman(Plugin):
    answer = Status.unschedulable("no")

    def events(self):
        return [ClusterEvent(kinds.POD, ANY), ClusterEvent(kinds.VOLUME_CLAIM, ANY)]

    def reserve(self, state, pod, node_name):
        return self.answer


class Door:
    def __init__(self):
        self.now = 0.0
        self.doorman = Doorman()
        self.snapshot = Snapshot([node("n")])
        self.profile = profile_for(self.snapshot, self.doorman)
        profiles = {"dra-scheduler": self.profile}
        self.queue = Queue(profiles, QueueConfig(), lambda: self.now, print, lambda: None)
        self.snapshot.listen(self.queue.notify)

    def arrive(self, names):
        for each in map(pod, names):
            self.snapshot.put(each)
            self.queue.put(each)

    def knock(self, at_once=1):
        """The pods that are tried while the clock stands still."""
        tried = ""
        while popped := list(filter(None, (self.queue.pop() for _ in range(at_once)))):
            decisions = [decision_of(self.profile, queued.pod, self.now) for queued in popped]
            executors = [begin(self.profile, decision) for decision in decisions]
            for queued, made, executor in zip(popped, decisions, executors, strict=True):
                tried += queued.pod.name
                executor.complete()
                self.queue.failed(queued, made.code, made.rejected_by, made.retry_after, True)
            assert len(tried) < 50, "they wake each other without end"
        return tried


@pytest.fixture
def door():
    return Door()


@pytest.mark.parametrize("at_once", [1, 2])
@pytest.mark.parametrize("code", [Code.UNSCHEDULABLE, Code.PENDING])
def test_they_wake_each_other_only_after_a_growing_back_off(door, code, at_once):
    door.doorman.answer = Status(code, "no")
    door.arrive("abc")
    tried = door.knock(at_once)
    assert len(tried) <= 6
    while door.now < 100:
        door.now = door.queue.next_due()
        tried += door.knock(at_once)
    assert all(10 <= tried.count(name) <= 16 for name in "abc")


def test_a_newcomer_and_a_real_change_wake_them_at_once(door):
    door.arrive("ab")
    door.knock()
    door.arrive("c")
    assert set(door.knock()) == set("abc")
    door.snapshot.put(pod("placed", nodeName="n"))
    assert set(door.knock()) == set("abc")


def test_the_back_off_is_no_longer_than_the_retry_that_the_plugin_asked_for(door):
    door.doorman.answer = Status.pending("no", 0.05)
    door.arrive("ab")
    door.knock()
    assert max(queued.quiet_until for queued in door.queue.pods.values()) == 0.05


def test_a_pod_that_gets_in_after_all_wakes_the_others_at_once(door):
    door.arrive("ab")
    door.knock()
    door.now = door.queue.next_due()
    queued = door.queue.pop()
    door.snapshot.assume(PodPlacement(queued.pod, "n"))
    assert door.queue.pop() is None
    door.snapshot.put(on_node(queued.pod, "n"))
    door.queue.remove(queued.pod.key)
    assert door.queue.pop()


def test_a_pod_that_was_last_refused_by_a_filter_is_woken_without_delay(door):
    for name in "ab":
        door.snapshot.put(large := pod(name, cpu=3))
        door.queue.put(large)
    door.knock()
    door.arrive("c")
    door.snapshot.assume(PodPlacement(pod("c"), "n"))
    door.queue.remove("ns/c")
    first, second = door.queue.pop(), door.queue.pop()
    door.snapshot.assume(PodPlacement(first.pod, "n"))
    refusal = decision_of(door.profile, second.pod, door.now)
    door.queue.failed(second, refusal.code, refusal.rejected_by, refusal.retry_after)
    door.snapshot.forget_node(first.pod)
    assert door.queue.pop() is second


def test_a_pod_is_not_woken_by_the_volume_that_was_assumed_for_it(door):
    door.snapshot.put(decode_object(shapes.storage_class("disk", shapes.DRIVER)))
    door.snapshot.put(decode_object(shapes.claim("data", "disk", metadata={"namespace": "ns"})))
    door.snapshot.put(mounting := pod("a", **shapes.mounting("data")))
    door.queue.put(mounting)
    assert door.knock() == "a"


def test_nothing_is_kept_of_a_pod_that_has_gone(door):
    door.arrive("ab")
    door.knock()
    for name in "ab":
        door.queue.remove(f"ns/{name}")
    assert (door.queue.next_due(), door.queue._times_unreserved) == (None, {})
