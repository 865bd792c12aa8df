"""What is remembered of the devices that are in the way."""

from dra.devices.explain import shortfalls
from tests.support.device_bench import Bench, claim, device, holding, node_slice


def test_the_larger_a_pool_the_fewer_of_its_states_are_remembered(monkeypatch):
    monkeypatch.setattr(shortfalls, "_MOST_DEVICES", 500)
    names = [f"d{number}" for number in range(100)]
    bench = Bench.of(node_slice("n", [device(name) for name in names]))

    def found_with(free):
        bench.hold(holding("most", "n", *names[:free], *names[free + 1 :]))
        [(_, found)] = bench.placer.shortfalls(bench.demand(claim(r=3)), bench.nodes.all)
        return found

    first = found_with(0)
    assert first[0].releases == 2
    assert found_with(0) is first
    for free in range(1, 10):
        found_with(free)
    assert found_with(0) == first and found_with(0) is not first
