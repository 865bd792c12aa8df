"""The queue, in virtual time."""

import random
import weakref

import pytest

from dra.scheduler.config import QueueConfig
from dra.scheduler.framework import Action, ClusterEvent, Code, Status, kinds
from dra.scheduler.queue.queue import Place, Queue
from dra.scheduler.queue.ready import PATIENCE
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import node, pod

NODE_ADDED = Change(kinds.NODE, None, node("n"))
CLASS_ADDED = Change(kinds.DEVICE_CLASS, None, object())


class Bench:
    def __init__(self, **events):
        self.now = 0.0
        self.snapshot = Snapshot()
        self.gated = set()
        self.reported = []
        self.events = events or {
            "Nodes": [ClusterEvent(kinds.NODE, Action.ADD)],
            "Classes": [ClusterEvent(kinds.DEVICE_CLASS, Action.ADD)],
        }
        self.queue = Queue(
            {"dra-scheduler": self},
            QueueConfig(),
            lambda: self.now,
            lambda gated, status: self.reported.append(gated.name),
            lambda: None,
        )

    def sort_key(self, candidate):
        return (-candidate.spec.priority,)

    def gate(self, candidate):
        return Status.unresolvable("gated").by("Classes") if candidate.name in self.gated else None

    def pop(self):
        self.queued = self.queue.pop()
        return self.queued and self.queued.pod.name

    def reject(self, *plugins, code=Code.UNSCHEDULABLE, retry_after=None):
        self.queue.failed(self.queued, code, plugins, retry_after)

    def refuse(self, name, *plugins, code=Code.UNSCHEDULABLE, retry_after=None, **spec):
        self.queue.put(pod(name, **spec))
        assert self.pop() == name
        self.reject(*plugins, code=code, retry_after=retry_after)


@pytest.fixture
def bench():
    return Bench()


def test_pods_come_by_priority_then_arrival(bench):
    for name, priority in [("a", 0), ("b", 5), ("c", 0), ("d", 5)]:
        bench.queue.put(pod(name, priority=priority))
    assert [bench.pop() for _ in range(5)] == ["b", "d", "a", "c", None]


def test_a_rejected_pod_waits_for_the_sweep_and_no_other_timer(bench):
    bench.refuse("p", "Classes")
    assert bench.queue.next_due() == 300
    bench.now = 299.9
    assert bench.pop() is None
    bench.now = 300
    assert bench.pop() == "p"


def test_only_a_rejecting_plugin_wakes_a_pod(bench):
    bench.refuse("p", "Classes")
    bench.queue.notify(NODE_ADDED)
    bench.queue.notify(Change(kinds.DEVICE_CLASS, object(), object()))
    assert bench.pop() is None
    bench.queue.notify(CLASS_ADDED)
    assert bench.pop() == "p"
    assert bench.queued.woken_by == "DeviceClassAdd"


def test_a_pod_that_met_no_node_wakes_for_the_first(bench):
    bench.refuse("p")
    bench.queue.notify(NODE_ADDED)
    assert bench.pop() == "p"


@pytest.mark.parametrize(
    ("hint", "affects", "woken"),
    [
        (lambda candidate, old, new: candidate.name == "b", None, ["b"]),
        (lambda *_: 1 / 0, None, ["a", "b"]),
        (None, lambda old, new: ["ns/a", "ns/absent"], ["a"]),
        (None, lambda old, new: (), []),
        (None, lambda old, new: 1 / 0, ["a", "b"]),
    ],
)
def test_hints_choose_who_wakes_and_a_broken_one_says_yes(hint, affects, woken):
    bench = Bench(Nodes=[ClusterEvent(kinds.NODE, Action.ADD, hint, affects)])
    bench.refuse("a", "Nodes")
    bench.refuse("b", "Nodes")
    bench.queue.notify(NODE_ADDED)
    assert list(iter(bench.pop, None)) == woken


def test_a_woken_pod_backs_off_only_while_others_wait(bench):
    bench.refuse("woken", "Nodes")
    bench.queue.notify(NODE_ADDED)
    bench.queue.put(pod("new"))
    assert [bench.pop(), bench.pop()] == ["new", "woken"]
    bench.reject("Nodes")
    bench.queue.notify(NODE_ADDED)
    bench.now = 2.0
    bench.queue.put(pod("newer"))
    assert bench.pop() == "woken"


def test_an_urgent_woken_pod_goes_first_but_starves_nobody(bench):
    bench.refuse("urgent", "Nodes", priority=9)
    bench.queue.put(pod("plain"))
    tried = []
    while "plain" not in tried and len(tried) < 100:
        bench.queue.notify(NODE_ADDED)
        tried.append(bench.pop())
        bench.reject("Nodes")
    assert PATIENCE <= tried.index("plain") <= PATIENCE + 2


def test_a_pending_pod_is_woken_without_back_off(bench):
    bench.refuse("p", "Nodes", code=Code.PENDING)
    bench.queue.put(pod("new"))
    bench.queue.notify(NODE_ADDED)
    assert bench.pop() == "p"


def test_errors_are_retried_by_time_alone_with_growing_back_off(bench):
    bench.refuse("p", "Nodes", code=Code.ERROR)
    delays = []
    for _ in range(9):
        bench.queue.notify(NODE_ADDED)
        assert bench.pop() is None
        delays.append(round(bench.queue.next_due() - bench.now, 3))
        bench.now = bench.queue.next_due()
        assert bench.pop() == "p"
        bench.reject("Nodes", code=Code.ERROR)
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]


@pytest.mark.parametrize(("rejector", "tried_again"), [("Nodes", "p"), ("Classes", None)])
def test_an_event_during_the_attempt_is_not_lost(bench, rejector, tried_again):
    bench.queue.put(pod("p"))
    bench.pop()
    bench.queue.notify(NODE_ADDED)
    bench.reject(rejector)
    assert bench.pop() == tried_again


def test_events_from_before_the_attempt_or_from_the_pod_itself_do_not_wake_it(bench):
    bench.queue.put(pod("other"))
    bench.pop()
    bench.queue.notify(NODE_ADDED)
    bench.queue.put(pod("p"))
    bench.pop()
    bench.queue.notify(Change(kinds.NODE, None, node("n"), cause="Pod-p"))
    bench.reject("Nodes")
    assert bench.pop() is None


def test_a_change_is_kept_only_while_a_pod_that_missed_it_is_in_flight(bench):
    for name in ("early", "late"):
        bench.queue.put(pod(name))
    early = bench.queue.pop()
    added = weakref.ref(outdated := node("outdated"))
    bench.queue.notify(Change(kinds.NODE, None, outdated))
    del outdated
    assert bench.pop() == "late"
    bench.queue.notify(CLASS_ADDED)
    assert added()

    bench.queue.remove(early.pod.key)
    assert added() is None
    bench.reject("Classes")
    assert bench.pop() == "late"


def test_a_pod_in_flight_for_longer_than_the_log_is_tried_again(bench):
    bench.queue.put(pod("p"))
    bench.pop()
    bench.queue.notify(CLASS_ADDED)
    for _ in range(10_000):
        bench.queue.notify(NODE_ADDED)
    bench.reject("Classes")
    assert bench.pop() == "p"


def test_a_change_to_the_pod_wakes_it_but_its_condition_does_not(bench):
    bench.refuse("p", "Nodes")
    bench.queue.put(pod("p", status={"conditions": [{"type": "PodScheduled"}]}))
    assert bench.pop() is None
    bench.queue.put(pod("p", tolerations=[{"operator": "Exists"}]))
    assert bench.pop() == "p"
    bench.queue.put(pod("p"))
    bench.reject("Nodes")
    assert bench.pop() == "p"


def test_a_gated_pod_is_never_popped(bench):
    bench.gated.add("p")
    bench.queue.put(pod("p"))
    bench.queue.notify(CLASS_ADDED)
    bench.now = 301
    assert bench.pop() is None
    assert bench.reported == ["p"] * 3
    bench.gated.clear()
    bench.queue.notify(CLASS_ADDED)
    assert bench.pop() == "p"


def test_a_plugin_can_ask_for_a_retry(bench):
    bench.refuse("p", "Nodes", retry_after=7)
    assert bench.queue.next_due() == 7


def test_a_late_failure_does_not_touch_a_successor_of_the_same_name(bench):
    bench.queue.put(pod("p"))
    bench.pop()
    bench.queue.put(pod("p", metadata={"uid": "second"}))
    bench.reject("Nodes")
    assert bench.pop() == "p"
    assert bench.queued.pod.uid == "second"


@pytest.mark.parametrize("seed", range(5))
def test_no_pod_is_lost_or_popped_twice(bench, seed):
    rng = random.Random(seed)
    known, flying = set(), {}
    for _ in range(3000):
        name = f"p{rng.randrange(12)}"
        match rng.randrange(6):
            case 0:
                known.add(name)
                bench.queue.put(pod(name, priority=int(name[1:]) % 3))
            case 1:
                known.discard(name)
                flying.pop(name, None)
                bench.queue.remove(f"ns/{name}")
            case 2 if popped := bench.pop():
                assert popped in known - flying.keys()
                flying[popped] = bench.queued
            case 3 if name in flying:
                code = rng.choice([Code.ERROR, Code.PENDING, Code.UNSCHEDULABLE])
                bench.queue.failed(flying.pop(name), code, ["Nodes"], rng.choice([None, 0, 3]))
            case 4:
                bench.queue.notify(NODE_ADDED)
            case 5:
                bench.now += rng.random()
    bench.now += 300
    assert set(iter(bench.pop, None)) == known - flying.keys()
    assert {queued.place for queued in bench.queue.pods.values()} == {Place.IN_FLIGHT}
