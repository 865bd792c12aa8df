"""NodeResourcesFit scores all nodes at once, and each as if it were worked out alone."""

import random

import pytest

from dra.scheduler.framework import CycleState
from tests.scheduler.plugins.rules.bench import Bench, gone, model
from tests.support.documents import document

SCORED = ("cpu", "memory", "pods")


def share_left(requests, node):
    total = 0
    for name in SCORED:
        if size := node.allocatable.get(name, 0):
            left = size - node.requested.get(name, 0) - requests.get(name, 0)
            total += max(left, 0) * 100 // size
    return total // len(SCORED)


@pytest.mark.parametrize("seed", range(12))
def test_every_node_gets_the_mean_share_that_it_has_left(seed):
    rand = random.Random(seed)
    # Round amounts put shares exactly on whole numbers, and odd ones next to them.
    odd = seed % 2

    def amounts(most):
        cpu, memory = rand.randint(0, most) * 1000, rand.randint(0, most) << 30
        found = {"cpu": f"{cpu + odd * rand.randint(0, 2)}m", "memory": str(memory + odd * seed)}
        return {name: amount for name, amount in found.items() if rand.random() < 0.9}

    def node(name):
        room = amounts(100) | {"pods": str(rand.choice([2, 10, 110]))}
        return document("Node", name, {}, status={"allocatable": room})

    def pod(name, on=""):
        containers = [{"name": "c", "resources": {"requests": amounts(30)}}]
        return document("Pod", name, {}, spec={"nodeName": on, "containers": containers})

    names = [f"n{number}" for number in range(40)]
    bench = Bench(nodes=[node(name) for name in names])
    snapshot = bench.snapshot
    [plugin] = [each for each in bench.profile.plugins if each.name == "NodeResourcesFit"]
    for turn in range(15):
        for number in range(5):
            bench.apply(pod(f"running-{turn}-{number}", rand.choice(names)))
        bench.apply(gone(node(rand.choice(names))))
        bench.apply(node(rand.choice(names)))
        bench.apply(pending := pod(f"pending-{turn}"))
        info = snapshot.pods[model(pending).uid]
        asked = [name for name in snapshot.nodes if rand.random() < 0.8]
        scores = plugin.score_nodes(CycleState(0), info.pod, snapshot.index.mask(asked))
        found = [(name, score) for mask, score in scores for name in snapshot.index.names(mask)]
        expected = [(name, share_left(info.requests, snapshot.nodes[name])) for name in asked]
        assert sorted(found) == sorted(expected)
