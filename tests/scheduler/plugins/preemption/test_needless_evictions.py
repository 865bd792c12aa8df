"""Ways in which a pod was evicted although the room could have been had without that."""

from dra.scheduler.offline import simulation
from tests.scheduler.plugins.preemption.scenes import Scene, uid
from tests.scheduler.support import begin, decision_of
from tests.support.device_bench import NOW, gpus

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


class Cycles:
    def __init__(self, scene):
        self.snapshot, self.profile = scene.profile()
        for info in self.snapshot.pods.values():
            if not info.pod.spec.node_name:
                assert not self.profile.gate(info.pod)

    def of(self, name):
        """Its node, its nominated node and its victims. They stay until `end`."""
        decision = decision_of(self.profile, self.snapshot.pods[uid(name)].pod, NOW)
        evictions = begin(self.profile, decision).plan.evictions
        return decision.node, decision.nominated_node, [each.victim.name for each in evictions]

    def end(self, name):
        simulation.delete(self.snapshot, self.snapshot.pods[uid(name)].pod)


def test_a_pod_that_fits_elsewhere_leaves_a_lesser_nominee_its_room():
    scene = Scene()
    for node in "ab":
        scene.node(node, gpus(4))
    scene.holder("victim", 1, "a", 0, 1, 2)
    scene.holder("peer", 9, "b", 0)
    scene.wanting("middle", 5, 4)
    scene.wanting("urgent", 9, 1)
    cycles = Cycles(scene)
    assert cycles.of("middle") == ("", "a", ["victim"])
    assert cycles.of("urgent") == ("b", "", [])
    assert cycles.of("middle") == ("", "a", [])


def test_of_the_room_that_is_being_freed_a_pod_takes_what_nobody_waits_for():
    scene = Scene()
    for node in "abc":
        scene.node(node, gpus(2))
    scene.holder("victim", 1, "a", 0, 1, metadata=LEAVING)
    scene.holder("ending", 1, "b", 0, 1, metadata=LEAVING)
    scene.holder("bystander", 1, "c", 0, 1)
    scene.wanting("middle", 5, 2)
    scene.wanting("urgent", 9, 2)
    cycles = Cycles(scene)
    assert cycles.of("middle") == ("", "a", [])
    assert cycles.of("urgent") == ("", "b", [])
    assert cycles.of("middle") == ("", "a", [])


def test_a_lesser_nominee_keeps_its_room_if_there_is_enough_for_both():
    scene = Scene()
    scene.node("n", gpus(4))
    scene.holder("large", 1, "n", 0, 1, metadata=LEAVING)
    scene.holder("small", 1, "n", 2, 3, metadata=LEAVING)
    scene.wanting("middle", 5, 3)
    scene.wanting("urgent", 9, 1)
    scene.wanting("lesser", 0, 1)
    cycles = Cycles(scene)
    assert cycles.of("middle") == ("", "n", [])
    assert cycles.of("urgent") == ("", "n", [])
    cycles.end("large")
    # Before `middle` is tried again. Bound here, it would be that pod's next victim.
    assert cycles.of("lesser")[0] == ""
    assert cycles.of("middle") == ("", "n", [])


def test_room_that_peers_are_freeing_is_held_though_no_running_pod_could_be_evicted():
    scene = Scene()
    scene.node("n", gpus(2))
    scene.holder("peer", 9, "n", 0, metadata=LEAVING)
    scene.wanting("urgent", 9, 2)
    scene.wanting("lesser", 1, 1)
    cycles = Cycles(scene)
    assert cycles.of("urgent") == ("", "n", [])
    assert cycles.of("lesser") == ("", "", [])
    cycles.end("peer")
    assert cycles.of("urgent") == ("n", "", [])
