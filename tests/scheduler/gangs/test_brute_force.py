"""Seeded small clusters, on which every way to place a gang can be tried."""

import copy
import random
from collections import Counter
from itertools import combinations_with_replacement

import pytest

from dra.api import kinds
from dra.api.convert import decode_object
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.gangs.racks import GPU_CLASS, members, nodes_of, planned, racks
from tests.scheduler.support import GPU, claim, gpus, model, node
from tests.support.allocation_checker import Checker
from tests.support.brute_force import first_fit
from tests.support.random_devices import FEATURES_1_34, Generator


def ways(nodes, free, size, gpu, cpu, within, shared):
    """Every placement of identical members. A shared claim takes one device, on their one node."""
    for chosen in combinations_with_replacement(nodes, size):
        counts = Counter(chosen)
        if within and len({nodes[name] for name in counts}) > 1:
            continue
        if shared and len(counts) > 1:
            continue
        if all(n * gpu + shared <= free[k][0] and n * cpu <= free[k][1] for k, n in counts.items()):
            yield chosen


@pytest.mark.parametrize("block", range(4))
def test_gangs_in_turn_are_whole_tight_and_never_missed(block):
    seen = Counter()
    for seed in range(block * 40, block * 40 + 40):
        rng = random.Random(seed)
        nodes = {f"n{n}": rng.choice("abc") for n in range(rng.randint(2, 6))}
        free = {name: [rng.randint(0, 6), rng.randint(1, 8)] for name in nodes}
        snapshot = Snapshot([GPU_CLASS])
        for name, rack in nodes.items():
            snapshot.put(node(name, {"rack": rack}, free[name][1]))
            snapshot.put(gpus(name, free[name][0]))
        planner = Planner(snapshot)
        for gang in "ghi":
            size, gpu, cpu = rng.randint(2, 4), rng.randint(1, 3), rng.randint(1, 3)
            within, prefer = rng.choice([("rack", ""), ("rack", ""), ("", "rack"), ("", "")])
            shared = rng.random() < 0.15
            shares = [f"{gang}-common"] * shared
            objects = members(gang, size, gpu, within, prefer, shares=shares, cpu=cpu)
            for obj in (*objects, *map(claim, shares)):
                snapshot.put(obj)
            outcomes = {o.pod.name: o for o in planner.plan(0.0, objects[::2])}
            chosen = tuple(nodes_of(outcomes, gang))
            possible = list(ways(nodes, free, size, gpu, cpu, within, shared))
            claims = [c for c in snapshot.objects(kinds.CLAIM).values() if c.name[0] == gang]
            assert {bool(c.status.allocation) for c in claims} == {bool(chosen)}, seed
            assert chosen in possible if possible else not chosen, seed
            seen[bool(chosen)] += 1
            room = Counter()
            for name, (devices, cpus) in free.items():
                room[nodes[name]] += min(devices // gpu, cpus // cpu)
            if chosen and within:
                assert room[nodes[chosen[0]]] == min(room[nodes[way[0]]] for way in possible), seed
            if chosen and prefer:
                spread = [len({nodes[name] for name in way}) for way in (chosen, *possible)]
                assert spread[0] == min(spread), seed
            if within and not (chosen or shared):
                assert outcomes[f"{gang}-0"].decision.failure.cause.found == max(room.values())
            for position, name in enumerate(chosen):
                free[name][0] -= gpu + (shared and not position)
                free[name][1] -= cpu
    assert min(seen[True], seen[False]) > 20


def test_unlike_members_are_placed_all_or_none():
    seen = Counter()
    for seed in range(100):
        rng = random.Random(seed)
        size = {f"n{n}": (rng.randint(0, 6), rng.randint(1, 8)) for n in range(4)}
        rack = {name: rng.choice("ab") for name in size}
        cluster = [GPU_CLASS, *(gpus(name, devices) for name, (devices, _) in size.items())]
        cluster += [node(name, {"rack": rack[name]}, cpu) for name, (_, cpu) in size.items()]
        wants = {role: (rng.randint(0, 3), rng.randint(1, 3)) for role in "wxyz"}
        minimum = rng.randint(2, 4)
        gang = [
            members("g", minimum, gpu, "rack", count=1, role=role, cpu=cpu)
            for role, (gpu, cpu) in wants.items()
        ]
        placed = {name[2]: o.node for name, o in planned(cluster, *gang).items() if o.node}
        assert not 0 < len(placed) < minimum, seed
        assert len({rack[name] for name in placed.values()}) <= 1, seed
        for name, limits in size.items():
            there = [wants[role] for role in placed if placed[role] == name]
            assert all(sum(each[n] for each in there) <= limits[n] for n in (0, 1)), seed
        seen[bool(placed)] += 1
    assert min(seen[True], seen[False]) > 10


@pytest.mark.parametrize(
    ("together", "apart"),
    [("rack", ""), ("host", ""), ("", "rack"), ("zone", "rack"), ("zone", "host")],
)
def test_no_placement_is_missed_whatever_the_members_ask_of_each_other(together, apart):
    def rule(level):
        key = "kubernetes.io/hostname" if level == "host" else level
        term = {"topologyKey": key, "labelSelector": {"matchLabels": {}}}
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term] if level else []}

    def fits(chosen):
        places = [{"": "", "zone": name[0], "rack": name[:2], "host": name} for name in chosen]
        return (
            all(count <= free[name] for name, count in Counter(chosen).items())
            and len({each[together] for each in places}) <= 1
            and (not apart or len({each[apart] for each in places}) == len(chosen))
        )

    affinity = {"podAffinity": rule(together), "podAntiAffinity": rule(apart)}
    for seed in range(20):
        rng = random.Random(seed)
        sizes = {r: rng.choices(range(3), k=rng.randint(1, 2)) for r in ("a1", "a2", "b1", "b2")}
        free = {f"{r}-{n}": count for r, each in sizes.items() for n, count in enumerate(each)}
        most = max(n for n in range(5) if any(map(fits, combinations_with_replacement(free, n))))
        chosen = nodes_of(planned(racks(**sizes), members("g", most, 1, affinity=affinity)))
        assert len(chosen) == most and fits(chosen), seed


def test_members_that_share_a_racks_device_need_not_share_a_node():
    def channel(rack):
        term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}
        spec = {
            "driver": GPU,
            "nodeSelector": {"nodeSelectorTerms": [term]},
            "pool": {"name": rack, "resourceSliceCount": 1},
            "devices": [{"name": "channel"}],
        }
        return model("ResourceSlice", rack, spec=spec)

    gang = members("g", 2, 0, shares=["common"], cpu=16)
    cluster = [*racks(r1=[0], r2=[0, 0], r3=[0]), *map(channel, ("r1", "r2", "r3"))]
    assert nodes_of(planned(cluster, gang, [claim("common")])) == ["r2-0", "r2-1"]


def copies(template, count):
    claims = [copy.deepcopy(template) for _ in range(count)]
    for number, each in enumerate(claims):
        each["metadata"] = {"name": f"g-{number}", "namespace": "ns", "uid": f"uid-{number}"}
    return claims


@pytest.mark.slow
def test_no_placement_is_missed_whatever_the_devices():
    """Partitions, shares, alternatives and constraints, with each node's devices its own."""
    sizes = Counter()
    for seed in range(150):
        generator = Generator(seed, FEATURES_1_34 - {"reach", "admin", "taint-rules"}, 5)
        world, wanted = generator.world(), generator.claim()
        checker = Checker(world.nodes, world.slices, world.classes)
        room = dict.fromkeys(world.nodes, 0)
        for name in room:
            while room[name] < 3 and first_fit(checker, copies(wanted, room[name] + 1), [], name):
                room[name] += 1
        if (most := sum(room.values())) < 2:
            continue
        sizes[most] += 1
        cluster = [node(name, labels, cpu=3) for name, labels in world.nodes.items()]
        cluster += map(decode_object, (*world.slices, *world.classes))
        for size in (most, most + 1):
            claims = map(decode_object, copies(wanted, size))
            placed = nodes_of(planned(cluster, members("g", size, 1, cpu=1), claims))
            assert Counter(placed) == (+Counter(room) if size == most else {}), seed
    assert sizes.total() > 20 and len(sizes) > 3
