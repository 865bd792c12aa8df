"""On small clusters, the search against plain arithmetic over every set of pods."""

import random
from collections import Counter
from itertools import combinations
from typing import NamedTuple

import pytest

from tests.scheduler.defrag.scenes import REPLICA_SET, Scene
from tests.scheduler.gangs.racks import marks

GPUS, CPUS = 8, 16


class Job(NamedTuple):
    name: str
    gpus: int
    cpus: int
    node: str = ""
    priority: int = 0
    replaced: bool = True
    guarded: bool = False


class Case(NamedTuple):
    nodes: list[str]
    running: list[Job]
    waiting: list[Job]
    in_one_rack: bool
    budget: int


def random_case(seed):
    rng = random.Random(seed)
    nodes = ["a1", "a2", "b1", "b2", "b3"][: rng.choice([3, 4, 4, 5])]
    running = []
    for node in nodes:
        gpus, cpus = rng.randint(3, 7), CPUS
        while gpus > 0 and len(running) < 13:
            size, cpu = min(rng.choice([1, 2, 2, 3, 4, 5]), gpus), min(rng.choice([1, 2, 7]), cpus)
            traits = rng.choice([0, 0, 0, 0, 0, -1, -1, 1]), rng.random() < 0.9, rng.random() < 0.3
            running.append(Job(f"p{len(running)}", size, cpu, node, *traits))
            gpus, cpus = gpus - size, cpus - cpu
    members, size = rng.choice([(1, 8), (1, 7), (1, 6), (2, 6), (2, 5), (2, 4), (3, 3)])
    cpu = rng.choice([1, 8])
    waiting = [Job(f"g-{number}", size, cpu) for number in range(members)]
    return Case(nodes, running, waiting, members > 1 and rng.random() < 0.6, rng.randint(0, 2))


def scene_of(case, as_gang):
    scene = Scene().budget(case.budget, guarded="yes")
    for node in case.nodes:
        scene.node(node, GPUS, CPUS)
    for job in case.running:
        owner = REPLICA_SET if job.replaced else None
        labels = {"labels": {"guarded": "yes" if job.guarded else "no"}}
        scene.running(
            job.name, job.node, job.gpus, owner, labels, cpu=job.cpus, priority=job.priority
        )
    for job in case.waiting:
        gang = marks("g", len(case.waiting), "rack" * case.in_one_rack) if as_gang else None
        scene.waiting(job.name, job.gpus, gang, cpu=job.cpus)
    return scene


def room_without(case, moved):
    room = dict.fromkeys(case.nodes, (GPUS, CPUS))
    for job in set(case.running) - set(moved):
        room[job.node] = room[job.node][0] - job.gpus, room[job.node][1] - job.cpus
    return room


def can_pack(jobs, room, rack):
    if not jobs:
        return True
    job, *rest = jobs
    return any(
        can_pack(rest, room | {node: (gpus - job.gpus, cpus - job.cpus)}, rack)
        for node, (gpus, cpus) in room.items()
        if gpus >= job.gpus and cpus >= job.cpus and (job.node or node.startswith(rack))
    )


def may_move(case, moved):
    allowed = all(job.replaced and job.priority <= 0 for job in moved)
    return allowed and sum(job.guarded for job in moved) <= case.budget


def priorities(moved):
    return sorted((job.priority for job in moved), reverse=True)


def cheapest(case):
    """The moved pods' priorities, or None if no moves will do."""
    if sum(job.gpus for job in (*case.running, *case.waiting)) > GPUS * len(case.nodes):
        return None
    for size in range(len(case.running) + 1):
        for moved in sorted(combinations(case.running, size), key=priorities):
            jobs = [*case.waiting, *sorted(moved, key=lambda job: -job.gpus)]
            if may_move(case, moved) and any(
                can_pack(jobs, room_without(case, moved), rack)
                for rack in ("ab" if case.in_one_rack else [""])
            ):
                return priorities(moved)
    return None


def check(seed, as_gang):
    """Returns how many moves it took."""
    case = random_case(seed)
    plan = scene_of(case, as_gang).plan()
    if not as_gang:  # Those that fit already are the scheduler's to place, and then they stay.
        now = {start.pod.name: start.node for start in plan.fit_now}
        placed = [
            j._replace(node=now[j.name], replaced=False) for j in case.waiting if j.name in now
        ]
        waiting = [job for job in case.waiting if job.name not in now]
        case = case._replace(running=case.running + placed, waiting=waiting, in_one_rack=False)
    expected = cheapest(case)
    if expected is None:
        assert plan.waiting or plan.undecided, seed
        assert not (as_gang and plan.moves), seed
        return None
    jobs = {job.name: job for job in (*case.running, *case.waiting)}
    moved = [jobs[move.pod.name] for move in plan.moves]
    assert not (plan.waiting or plan.undecided), seed
    assert priorities(moved) == expected, seed
    assert may_move(case, moved), seed
    room, starts = room_without(case, moved), [*plan.starts, *plan.fit_now * as_gang]
    for pod, node in (*plan.moves, *starts):
        room[node] = room[node][0] - jobs[pod.name].gpus, room[node][1] - jobs[pod.name].cpus
    assert min(min(each) for each in room.values()) >= 0, seed
    assert len(starts) == len(case.waiting), seed
    assert not case.in_one_rack or len({node[0] for _, node in starts}) == 1, seed
    return len(moved)


def test_a_few_clusters():
    assert max(check(seed, as_gang=True) or 0 for seed in range(12)) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("as_gang", [True, False])
def test_as_few_and_as_cheap_as_brute_force(as_gang):
    sizes = Counter(check(seed, as_gang) for seed in range(100, 250))
    assert sizes[None] and sizes[1] and sizes[2] and sizes[3]
