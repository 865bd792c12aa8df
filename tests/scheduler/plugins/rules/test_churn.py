"""Random changes to random clusters: the rules' indexes and hints must keep up."""

import pytest

from dra.scheduler.framework.status import union
from tests.scheduler.plugins.rules.bench import Bench, gone
from tests.scheduler.plugins.rules.worlds import SHARED, World


def identity(manifest):
    return manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"]


def everything(world):
    manifests = [*SHARED, *world.objects, *world.placed]
    return {identity(each): each for each in manifests if each["kind"] != "RuntimeClass"}


def probes(world, count):
    pods = [world.probe(number)[0] for number in range(count)]
    return [pod | {"spec": pod["spec"] | {"schedulerName": "dra-scheduler"}} for pod in pods]


@pytest.mark.parametrize("seed", range(3))
def test_after_any_change_verdicts_are_as_from_scratch_and_no_pod_that_fits_is_parked(seed):
    world = World("w", seed)
    current, others = everything(world), everything(World("w", f"{seed} changed"))
    pods = probes(world, 50)
    bench = Bench(*current.values(), nodes=[])
    waiting, helped = {}, 0
    for _ in range(40):
        for position, pod in enumerate(pods):
            decision = bench.decide(pod)
            was_parked = position in waiting and bench.parked(waiting[position])
            assert not (decision.node and was_parked), pod
            if decision.node:
                helped += waiting.pop(position, None) is not None
            elif not was_parked:
                bench.park(decision)
                waiting[position] = decision.pod
        for key in world.random.sample(list(current), 3) + world.random.sample(list(others), 3):
            # What the server holds immutable changes by being deleted and made again.
            old = current.pop(key, None)
            if old and (key[0] not in ("Node", "Namespace", "CSINode") or world.chance(0.3)):
                bench.apply(gone(old))
                old = None
            if key in others and (old or world.chance(0.8)):
                current[key], others[key] = others[key], old or others[key]
                bench.apply(current[key])
            elif old:
                current[key] = old
    fresh = Bench(*current.values(), nodes=[])
    assert [bench.allowed(pod) for pod in pods] == [fresh.allowed(pod) for pod in pods]
    assert helped >= 5


@pytest.mark.parametrize("seed", range(3))
def test_a_trial_foretells_what_evicting_does_and_leaves_no_trace(seed):
    world = World("w", seed)
    victims = world.placed[::2]
    objects = list(everything(world).values())
    bench = Bench(*objects, nodes=[])
    without = Bench(*(each for each in objects if each not in victims), nodes=[])
    doomed = [i.pod for i in bench.snapshot.pods.values() if i.pod.uid not in without.snapshot.pods]
    opened = 0
    for pod in probes(world, 100):
        decision = bench.decide(pod)
        if decision.failure:
            continue
        nodes = bench.snapshot.index.all
        with bench.profile.trial(decision.state, decision.pod) as trial:
            for victim in doomed:
                trial.remove(victim)
            foretold = nodes & ~union(trial.rejections(nodes))
        assert bench.names(foretold) == without.allowed(pod)
        assert bench.decide(pod).state.feasible == decision.state.feasible
        opened += bool(foretold & ~decision.state.feasible)
    assert opened >= 5
