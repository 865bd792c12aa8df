"""Whatever is changed inside a transaction, at any depth, is undone and heard by no listener."""

import random
from contextlib import suppress

import pytest

from dra.scheduler.framework import kinds
from dra.scheduler.snapshot.placement import Nomination
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.snapshot.worlds import CLASS, STORAGE, allocated, observed, random_object
from tests.scheduler.support import begin, claim, decision_of, gpus, node, pod, profile_for

RARER = ["nominate", "evict", "forget", "release"]


def any_object(rng):
    mounting = pod(f"m{rng.randrange(4)}", **shapes.mounting(f"data{rng.randrange(4)}"))
    return rng.choice([mounting, rng.choice(STORAGE), *(random_object(rng) for _ in range(4))])


def change_at_random(rng, snapshot, profile, removed):
    infos = list(snapshot.pods.values())
    placed = [info.pod for info in infos if info.pod.spec.node_name]
    waiting = [info.pod for info in infos if not info.pod.spec.node_name]
    match rng.choice(["put", "put", "delete", "place", "place", "remove", "back", *RARER]):
        case "put":
            snapshot.put(any_object(rng))
        case "delete":
            obj = any_object(rng)
            snapshot.store(kinds.kind_of(obj), obj.key, None)
        case "place" if waiting:
            begin(profile, decision_of(profile, rng.choice(waiting), 0))
        case "remove" if placed:
            removed.append(snapshot.remove(rng.choice(placed)))
        case "back" if removed:
            gone = removed.pop(rng.randrange(len(removed)))
            exist = all(each.claim.key in snapshot.claims.stored for each in gone.placement.claims)
            if exist and gone.info.pod.uid not in snapshot.pods:
                snapshot.put_back(gone)
        case "nominate" if waiting:
            snapshot.nominate(Nomination(rng.choice(waiting), rng.choice(["", "n0", "n1"])))
        case "evict" if placed:
            snapshot.mark_evicted(rng.choice(placed), rng.random() < 0.7)
        case "forget" if placed:
            snapshot.forget_resources(chosen := rng.choice(placed))
            snapshot.forget_node(chosen)
        case "release":
            snapshot.claims.release_unheld()


def nest(rng, snapshot, profile, depth):
    before, removed = copied(observed(snapshot, profile)), []
    nominees = list(snapshot.nominees)
    with suppress(KeyboardInterrupt), snapshot.transaction():
        for _ in range(rng.randrange(1, 25)):
            if depth < 3 and rng.random() < 0.06:
                nest(rng, snapshot, profile, depth + 1)
            else:
                change_at_random(rng, snapshot, profile, removed)
        if rng.random() < 0.3:
            raise KeyboardInterrupt
    assert list(snapshot.nominees) == nominees
    assert observed(snapshot, profile) == before


def copied(parts):
    """Of the containers that the snapshot goes on changing. Models are immutable."""
    if isinstance(parts, dict):
        return {key: copied(value) for key, value in parts.items()}
    if type(parts) in (tuple, list):
        return type(parts)(map(copied, parts))
    return set(parts) if isinstance(parts, set | type({}.keys())) else parts


@pytest.mark.parametrize("seed", range(12))
def test_after_nested_changes_and_a_rollback_the_snapshot_equals_a_fresh_one(seed):
    rng = random.Random(seed)
    objects = [CLASS, claim("probe"), *STORAGE, *(any_object(rng) for _ in range(70))]
    snapshot, heard = Snapshot(objects), []
    profile = profile_for(snapshot)
    snapshot.listen(heard.append)
    for _ in range(6):
        nest(rng, snapshot, profile, 0)
    fresh = Snapshot(objects)
    assert observed(snapshot, profile) == observed(fresh, profile_for(fresh))
    assert heard == []


@pytest.fixture
def one_gpu():
    """`holder` has the node's only device."""
    holder = pod("holder", claims=["held"], nodeName="n1")
    waiting = [pod(name, claims=[name]) for name in "ab"]
    cluster = [node("n1"), gpus("n1", 1), CLASS, allocated("held", "n1", 0, "holder")]
    profile = profile_for([*cluster, holder, claim("a"), claim("b"), *waiting])
    return profile, holder, *waiting


def test_a_trial_frees_the_devices_of_a_removed_pod_and_gives_some_to_an_added_one(one_gpu):
    profile, holder, a, b = one_gpu
    with profile.trial(decision_of(profile, a, 0).state, a) as trial:
        assert trial.rejections(1)
        trial.remove(holder)
        assert not trial.rejections(1)
        trial.add(b.replace(spec=b.spec.replace(node_name="n1")))
        assert trial.rejections(1)
        trial.remove(b)
        assert not trial.rejections(1)
        trial.add(holder)
        assert trial.rejections(1)


def test_a_trial_gives_an_added_pod_its_volume():
    first, second = (pod(f"m{n}", **shapes.mounting(f"data{n}")) for n in (0, 1))
    profile = profile_for([node("n1"), *STORAGE[:-1], first, second])
    with profile.trial(decision_of(profile, first, 0).state, first) as trial:
        assert not trial.rejections(1)
        trial.add(second.replace(spec=second.spec.replace(node_name="n1")))
        assert [status.plugin for _, status in trial.rejections(1)] == ["VolumeBinding"]
    assert decision_of(profile, first, 0).node


def test_a_nominee_that_a_trial_adds_counts_once_and_leaves_no_trace():
    nominee, other = pod("nominee", 2, status={"nominatedNodeName": "n1"}), pod("p", 2)
    profile = profile_for([node("n1", cpu=4), nominee, other])
    with profile.trial(decision_of(profile, other, 0).state, other) as trial:
        trial.add(nominee.replace(spec=nominee.spec.replace(node_name="n1")))
        assert not trial.rejections(1)
    assert (profile.snapshot.nodes["n1"].requested, profile.snapshot.nodes["n1"].pods) == ({}, {})
    assert list(profile.snapshot.nominees) == [nominee.uid]
