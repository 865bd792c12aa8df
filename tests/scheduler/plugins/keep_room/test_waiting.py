"""Who keeps which room, and who may still use it. Time is virtual."""

import random

import pytest

from dra.api import kinds
from dra.api.base import format_time
from dra.scheduler.offline import simulation
from dra.scheduler.offline.executor import OfflineExecutor
from dra.scheduler.offline.planner import Planner
from dra.scheduler.plugins.keep_room import plugin
from tests.scheduler.plugins.preemption.gang_scenes import Racks
from tests.scheduler.plugins.preemption.scenes import Scene, uid
from tests.scheduler.plugins.quotas.teams import Teams, ask, entry, quota, whole
from tests.scheduler.support import profile_for
from tests.support.device_bench import NOW, model

EQUAL = 1


def waited(seconds):
    return {"creationTimestamp": format_time(NOW - seconds)}


def ending_in(seconds):
    return {"activeDeadlineSeconds": seconds + 10, "status": {"startTime": format_time(NOW - 10)}}


def owned_by(kind):
    return {"ownerReferences": [{"kind": kind, "name": "o", "uid": "o", "controller": True}]}


def busy(**racks):
    """So many pods of one GPU on each node."""
    scene = Racks(**{rack: len(counts) for rack, counts in racks.items()})
    for rack, counts in racks.items():
        for n, count in enumerate(counts):
            for number in range(count):
                scene.run(f"{rack}{n}-{number}", f"{rack}{n}", 1, EQUAL)
    return scene


class Run:
    def __init__(self, scene, *plugins):
        config = {"profiles": [{"plugins": plugins}]}
        self.profile = profile_for(map(model, scene.objects), config=config)
        self.snapshot, self.now, self._arrivals = self.profile.snapshot, NOW, 0

    def attempt(self, name):
        pod = self.snapshot.pods[uid(name)].pod
        plan = self.profile.plan(self.profile.group_of(pod), self.now)
        assert plan.decisions[0].code.name != "ERROR", plan.decisions[0].message(None)
        OfflineExecutor(plan, self.profile).run()
        return plan

    def kept(self, *names):
        for name in names:
            self.attempt(name)
        return sorted(info.nominated_node for info in self.snapshot.nominees.values())

    def end(self, *names):
        for name in names:
            simulation.delete(self.snapshot, self.snapshot.pods[uid(name)].pod)

    def arrives(self, gpus=1, priority=EQUAL, **spec):
        """Its node. If it has none, it gives up."""
        self._arrivals += 1
        scene, name = Scene(), f"late-{self._arrivals}"
        scene.wanting(name, priority, gpus, **spec) if gpus else scene.pod(name, priority, **spec)
        for raw in scene.objects[1:]:
            self.snapshot.put(model(raw))
        if not (node := self.attempt(name).decisions[0].node):
            self.snapshot.store(kinds.POD, f"default/{name}", None)
        return node


@pytest.mark.parametrize(
    ("seconds", "settings", "kept"),
    [(299, {}, []), (300, {}, ["a1"]), (60, {"waitSeconds": 60}, ["a1"])],
)
def test_a_large_pod_keeps_the_emptiest_node_after_the_wait(seconds, settings, kept):
    scene = busy(a=[8, 5, 7])
    scene.wanting("large", EQUAL, 8, metadata=waited(seconds))
    run = Run(scene, {"name": "KeepRoom", "settings": settings})
    [decision] = run.attempt("large").decisions
    assert run.kept() == kept
    assert decision.retry_after == (None if kept else 1)
    assert [run.arrives(), run.arrives()] == ["a2", "" if kept else "a1"]


def test_a_gang_keeps_only_the_nodes_that_it_needs_in_one_domain():
    scene = busy(a=[0, 8, 8], b=[3, 6, 2], c=[1])
    scene.wait_gang("job", [8, 8], EQUAL, metadata=waited(400))
    run = Run(scene)
    assert run.kept("job-0") == ["b0", "b2"]
    assert {run.arrives() for _ in range(30)} == {"a0", "b1", "c0", ""}
    run.end("b0-0", "b0-1", "b0-2", "b2-0")
    assert (run.kept("job-0"), run.arrives()) == (["b0", "b2"], "")
    run.end("b2-1")
    assert len(run.attempt("job-0").placements) == 2


def test_a_member_that_fits_already_leaves_the_rest_of_its_node_to_others():
    scene = busy(a=[0, 8])
    scene.wait_gang("job", [6, 6], EQUAL, metadata=waited(400))
    run = Run(scene)
    assert run.kept("job-0") == ["a0", "a1"]
    assert [run.arrives() for _ in range(3)] == ["a0", "a0", ""]


def test_a_pod_without_devices_may_use_what_the_job_will_not_need():
    scene = busy(a=[1])
    scene.wanting("large", EQUAL, 8, cpu=60, metadata=waited(400))
    run = Run(scene)
    assert run.kept("large") == ["a0"]
    assert [run.arrives(0, cpu=4), run.arrives(0, cpu=1)] == ["a0", ""]


def test_cpu_is_kept_for_a_pod_that_needs_most_of_a_node():
    scene = Racks(a=1)
    scene.run("running", "a0", 0, EQUAL, cpu=10)
    scene.pod("large", EQUAL, cpu=60, metadata=waited(400))
    run = Run(scene)
    assert (run.kept("large"), run.arrives(0, cpu=1)) == (["a0"], "")


def test_a_small_pod_keeps_nothing():
    scene = busy(a=[8])
    scene.wanting("small", EQUAL, 1, metadata=waited(4000))
    assert Run(scene).kept("small") == []


@pytest.mark.parametrize("order", [["old-0", "young"], ["young", "old-0"]])
def test_only_the_first_that_could_fit_keeps_room(order):
    scene = busy(a=[1, 2], b=[3])
    scene.wait_gang("huge", [8] * 3, EQUAL, metadata=waited(900))
    scene.wait_gang("old", [8] * 2, EQUAL, metadata=waited(800))
    scene.wanting("young", EQUAL, 8, metadata=waited(700))
    run = Run(scene)
    assert run.kept("huge-0", *order, "huge-0", "young") == ["a0", "a1"]
    assert run.snapshot.nominees.keys() == {uid("old-0"), uid("old-1")}


@pytest.mark.parametrize(
    ("owner", "kept"), [("Job", "a0"), ("ReplicaSet", "a1"), ("DaemonSet", "a1")]
)
def test_pods_that_end_are_awaited_rather_than_services(owner, kept):
    scene = busy(a=[0, 7])
    scene.run("one", "a0", 1, EQUAL, metadata=owned_by(owner))
    scene.wanting("large", EQUAL, 8, metadata=waited(400))
    assert Run(scene).kept("large") == [kept]


def test_no_room_is_kept_that_a_daemon_will_never_leave():
    scene = Racks(a=1)
    scene.run("daemon", "a0", 1, EQUAL, metadata=owned_by("DaemonSet"))
    scene.wanting("large", EQUAL, 8, metadata=waited(400))
    assert Run(scene).kept("large") == []


def test_the_kept_room_moves_only_to_a_node_that_is_nearer_to_being_free():
    scene = busy(a=[4, 3])
    scene.wanting("large", EQUAL, 8, metadata=waited(400))
    run = Run(scene)
    assert run.kept("large") == ["a1"]
    run.end("a0-0")
    assert run.kept("large") == ["a1"]
    run.end("a0-1")
    assert run.kept("large") == ["a0"]


def test_pods_that_it_could_evict_use_the_room_until_that_lets_it_start():
    scene = busy(a=[1, 8])
    scene.wait_gang("job", [4, 4], EQUAL, metadata=waited(400))
    run = Run(scene)
    assert run.kept("job-0") == ["a0", "a0"]
    assert [run.arrives(priority=0) for _ in range(7)] == ["a0"] * 7
    assert not run.attempt("job-0").evictions
    assert run.kept() == ["a0", "a0"]
    run.end("a0-0")
    assert len(run.attempt("job-0").evictions) == 7
    assert run.arrives(priority=0) == ""
    assert len(run.attempt("job-0").placements) == 2


@pytest.mark.parametrize(
    ("spec", "plugins"),
    [({"preemptionPolicy": "Never"}, []), ({}, [{"name": "DefaultPreemption", "enabled": False}])],
)
def test_a_job_that_evicts_nobody_keeps_its_room_from_lower_priorities_too(spec, plugins):
    scene = busy(a=[1])
    scene.wanting("large", EQUAL, 8, metadata=waited(400), **spec)
    run = Run(scene, *plugins)
    assert (run.kept("large"), run.arrives(priority=0), run.arrives(priority=2)) == (
        ["a0"],
        "",
        "a0",
    )


@pytest.mark.parametrize(
    ("ends", "deadline", "admitted"),
    [
        ([3600, 60], 3600, True),
        ([3600, 60], 3601, False),
        ([3600, 60], None, False),
        ([60, 60], 100, False),
        ([None, 60], 300, True),
        ([None, 60], 301, False),
        ([None, 3600], 3000, True),
    ],
)
def test_a_pod_whose_deadline_ends_in_time_uses_the_room(ends, deadline, admitted):
    scene = Racks(a=1)
    for n, seconds in enumerate(ends):
        scene.run(f"p{n}", "a0", 1, EQUAL, **(ending_in(seconds) if seconds else {}))
    scene.wanting("large", EQUAL, 8, metadata=waited(400))
    run = Run(scene)
    assert run.kept("large") == ["a0"]
    assert bool(run.arrives(activeDeadlineSeconds=deadline)) == admitted


def test_only_the_pods_that_have_to_end_say_what_is_in_time():
    scene = Racks(a=1)
    scene.run("soon", "a0", 2, EQUAL, **ending_in(600))
    scene.run("late", "a0", 2, EQUAL, **ending_in(9000))
    scene.run("cpu", "a0", 0, EQUAL, cpu=1, **ending_in(500))
    scene.wanting("large", EQUAL, 6, metadata=waited(400))
    run = Run(scene)
    run.attempt("large")
    assert [run.arrives(activeDeadlineSeconds=each) for each in (601, 600)] == ["", "a0"]


def test_no_room_is_kept_where_others_were_evicted_for_another_pod():
    scene = busy(a=[4, 7])
    scene.run("low", "a0", 4, 0)
    scene.wanting("medium", EQUAL, 4)
    scene.wanting("large", EQUAL, 8, metadata=waited(400))
    run = Run(scene)
    assert run.attempt("medium").evictions
    assert run.kept("large") == ["a0", "a1"]
    assert run.attempt("medium").placements


def test_in_a_large_cluster_the_searches_are_spaced(monkeypatch):
    monkeypatch.setattr(plugin, "_PAUSE_FOR_WORK", 1.0)
    scene = busy(a=[4, 3])
    scene.wanting("large", EQUAL, 8, metadata=waited(400))
    run = Run(scene)
    run.attempt("large")
    run.end("a0-0", "a0-1")
    [decision] = run.attempt("large").decisions
    assert run.kept() == ["a1"]
    run.now += decision.retry_after
    assert run.kept("large") == ["a0"]


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_stream_of_small_pods_starves_a_gang_only_without_the_plugin(seed, enabled):
    rand, scene = random.Random(seed), busy(a=[8, 8], b=[8, 8])
    scene.wait_gang("job", rand.choice([[8, 8], [3] * 4, [8, 4]]), EQUAL, metadata=waited(400))
    run = Run(scene, {"name": "KeepRoom", "enabled": enabled})
    running = list(scene.running)
    rand.shuffle(running)
    for _ in range(48):
        run.end(running.pop(0))
        if started := run.attempt("job-0").placements:
            break
        while run.arrives(priority=EQUAL):
            running.append(f"late-{run._arrivals}")
    assert bool(started) == enabled


@pytest.mark.parametrize(("owner", "admitted"), [("default-large", False), ("a-copy", True)])
def test_after_a_restart_the_room_is_kept_before_its_pod_is_tried(owner, admitted):
    scene = busy(a=[1])
    stored = {"annotations": {"dra.internal/nominated-node": f"a0/{owner}/waiting"}}
    scene.wanting("large", EQUAL, 8, metadata=waited(400) | stored)
    assert bool(Run(scene).arrives()) == admitted


def test_a_plan_keeps_the_room_as_the_scheduler_would():
    scene = busy(a=[1])
    scene.wanting("large", EQUAL, 8, metadata=waited(400))
    scene.wanting("small", EQUAL, 1, metadata=waited(5))
    large, small = Planner(scene.profile()[0]).plan(NOW)
    assert "on node a0 is kept for it" in large.reason
    assert "kept for a larger job" in small.reason


@pytest.mark.parametrize(("guaranteed", "admitted"), [(0, True), (8, False)])
def test_a_borrower_keeps_no_room_from_a_team_within_its_guarantee(guaranteed, admitted):
    quotas = quota("a", entry(guaranteed=guaranteed)), quota("b", entry(guaranteed=2))
    teams = Teams(*quotas, n=whole(8))
    teams.run("b")
    large = teams.add("a", ask(8))
    teams.put(large.replace(metadata=large.metadata.replace(creation_timestamp=format_time(1))))
    small = teams.add("b", ask())
    planner = Planner(teams.snapshot)
    assert "kept for it" in planner.plan(NOW, [teams.snapshot.pods[large.uid].pod])[0].reason
    assert bool(planner.plan(NOW, [small])[0].node) == admitted
