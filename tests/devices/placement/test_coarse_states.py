"""A coarse survey of shared devices answers as the exact one does."""

import random

import pytest

from dra.devices.placement.placer import _nearness
from dra.devices.placement.solver_cache import SearchBudget
from tests.support.device_bench import Bench, claim, exact, holding, model, node_slice, shared


def request(rng, count):
    asked = {"memory": str(rng.randrange(1, 10)), "compute": str(rng.randrange(1, 10))}
    return exact(count, capacity={"requests": asked})


def answers(survey):
    return survey.fits, survey.preferences, set(survey.refusals), survey.undecided


@pytest.mark.parametrize("seed", range(4))
def test_the_same_nodes_fit_and_the_same_miss_is_nearest_as_shares_come_and_go(seed):
    rng, held, refused = random.Random(seed), [], 0
    devices = [shared(f"d{n}", memory="10", compute="10") for n in range(3)]
    unlike = [*devices[:2], shared("d2", memory="6", compute="10")]
    slices = (node_slice(f"n{n}", devices if n else unlike) for n in range(6))
    bench = Bench.of(*slices, held=[holding("whole", "n1", "d1")])
    again = [request(rng, count) for count in (1, 1, 2, 3)]
    for number in range(60):
        wanted = claim(f"c{number}", r=rng.choice([*again, request(rng, 1)]))
        demand, nodes = bench.demand(wanted), rng.randrange(1, 64)
        coarse = bench.placer.survey(demand, nodes, coarse=True)
        assert coarse.coarse
        assert answers(coarse) == answers(bench.placer.survey(demand, nodes))
        if missed := nodes & ~coarse.fits:
            refused += 1
            outcomes = bench.placer._outcomes(
                demand, bench.placer._groups(demand, missed), SearchBudget(0)
            )
            distances = {
                n: _nearness(miss) for mask, miss in outcomes for n in bench.nodes.names(mask)
            }
            assert distances[bench.placer.explain(demand, missed).node] == min(distances.values())
        if bench.place(wanted):
            held.append(bench.placed[0])
        if held and rng.random() < 0.3:
            bench.inventory.release(model(held.pop(rng.randrange(len(held)))).uid)
    assert refused > 20
