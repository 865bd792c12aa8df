"""The choices that are made when no policy has a say."""

import pytest

from tests.support.device_bench import (
    Bench,
    claim,
    device,
    exact,
    gpus,
    holding,
    node_slice,
    shared,
)
from tests.support.hard_claims import partitioned_gpus
from tests.support.random_devices import PCIE_ROOT


def eight_gpu_nodes(count, **rest):
    return Bench.of(*(node_slice(f"n{n}", gpus(8)) for n in range(count)), **rest)


def cards(devices):
    return {name.partition("-")[0] for name in devices}


@pytest.mark.parametrize(("spread", "whole_nodes"), [(False, 15), (True, 0)])
def test_40_small_pods_on_20_nodes_leave_whole_nodes_free(spread, whole_nodes):
    bench = eight_gpu_nodes(20, spread=spread)
    assert all(bench.place(claim(f"small{n}", gpu=1)) for n in range(40))
    assert len(bench.fits(claim(gpu=8))) == whole_nodes


def test_the_fullest_node_is_filled_first():
    held = [holding("a", "n1", "gpu-0"), holding("b", "n2", "gpu-0", "gpu-1")]
    bench = eight_gpu_nodes(3, held=held)
    ranking = [list(bench.nodes.names(mask)) for mask, _ in bench.survey(claim(gpu=1)).scores]
    assert ranking == [["n2"], ["n1"], ["n0"]]


def test_an_earlier_alternative_outweighs_packing():
    bench = eight_gpu_nodes(2, held=[holding("c", "n0", *(f"gpu-{n}" for n in range(7)))])
    assert bench.place(claim(gpu=[2, 1]))[0] == "n1"


@pytest.mark.parametrize(
    ("held", "count", "chosen"),
    [
        ([5], 1, [4]),  # Completes a PCIe root, and leaves a NUMA node whole.
        ([5], 2, [6, 7]),  # One PCIe root, in the NUMA node that is already in use.
        ([5], 4, [0, 1, 2, 3]),
        ([0, 2], 2, [4, 5]),  # Sharing a root counts for more than filling gaps.
        ([0, 4, 5, 6], 3, [1, 2, 3]),
    ],
)
def test_groups_are_shared_and_kept_whole(held, count, chosen):
    bench = eight_gpu_nodes(1, held=[holding("h", "n0", *(f"gpu-{n}" for n in held))])
    assert bench.place(claim(gpu=count))[1] == [f"gpu-{n}" for n in chosen]


def test_the_devices_of_two_drivers_and_claims_share_a_pcie_root():
    nic = device("nic", **{PCIE_ROOT: "pci2"})
    bench = Bench.of(node_slice("n", gpus(8)), node_slice("n", [nic], driver="nic.io"))
    selectors = [{"cel": {"expression": 'device.driver == "nic.io"'}}]
    network = claim("net", r=exact(deviceClassName="any", selectors=selectors))
    assert bench.place(claim(gpu=2), network)[1] == ["gpu-4", "gpu-5", "nic"]


def test_seven_small_partitions_fill_one_gpu():
    bench = Bench.of(partitioned_gpus("n", 3))
    assert len(cards(bench.place(claim(r=exact(7, "compute == 1")))[1])) == 1


@pytest.mark.parametrize(("spread", "used"), [(False, 1), (True, 6)])
def test_partitions_asked_one_by_one_fill_one_gpu_unless_spread(spread, used):
    bench = Bench.of(partitioned_gpus("a", 3), partitioned_gpus("b", 3), spread=spread)
    placed = [bench.place(claim(f"c{n}", r=exact(1, "compute == 1"))) for n in range(7)]
    assert len({(node, *cards(devices)) for node, devices in placed}) == used


@pytest.mark.parametrize("sizes", [(3, 4), (1, 4, 2), (2, 1, 4), (1, 1, 1, 4), (1, 2, 2, 2)])
def test_a_partition_leaves_room_on_its_card_for_larger_ones(sizes):
    bench = Bench.of(partitioned_gpus("n", 1))
    for number, size in enumerate(sizes):
        assert bench.place(claim(f"c{number}", r=exact(1, f"compute == {size}")))


def test_a_partly_used_card_beats_a_fuller_node():
    held = [holding("x", "a", "card0-7g-0", "card1-7g-0"), holding("y", "b", "card2-1g-0")]
    bench = Bench.of(partitioned_gpus("a", 3), partitioned_gpus("b", 3), held=held)
    assert bench.place(claim(r=exact(1, "compute == 1"))) == ("b", ["card2-1g-1"])


def test_shares_fill_one_device_before_the_next():
    bench = Bench.of(node_slice("n", [shared(f"d{n}", memory="8") for n in range(3)]))
    asked = exact(capacity={"requests": {"memory": "3"}})
    placed = [bench.place(claim(f"c{n}", r=asked))[1] for n in range(3)]
    assert placed == [["d0"], ["d0"], ["d1"]]


@pytest.mark.parametrize(
    ("special", "plain"),
    [
        (device("", fast=True), device("", fast=False)),
        (device("", link="x"), device("")),
        (device("", {"memory": "80Gi"}), device("", {"memory": "16Gi"})),
        (device("", spec={"bindingConditions": ["Attached"]}), device("")),
    ],
)
def test_a_scarce_or_slow_device_is_taken_last(special, plain):
    devices = [special | {"name": "special"}, plain | {"name": "a"}, plain | {"name": "b"}]
    bench = Bench.of(node_slice("n", devices))
    assert [bench.place(claim(f"c{n}", r=1))[1] for n in range(3)] == [["a"], ["b"], ["special"]]


def test_a_node_with_a_scarce_model_is_left_to_those_that_need_it():
    def node(name, model):
        return node_slice(name, [device(f"d{n}", model=model) for n in range(2)])

    bench = Bench.of(
        node("a", "rare"), node("b", "usual"), node("c", "usual"), held=[holding("h", "a", "d0")]
    )
    assert [bench.place(claim(f"c{n}", r=1))[0] for n in range(5)] == ["b", "b", "c", "c", "a"]


def test_of_equally_common_models_the_larger_is_left_but_a_used_node_is_filled_first():
    def node(name, memory):
        return node_slice(name, [device(f"d{n}", {"memory": memory}) for n in range(8)])

    bench = Bench.of(node("a", "80Gi"), node("b", "40Gi"))
    assert next(bench.nodes.names(bench.survey(claim(r=1)).scores[0][0])) == "b"
    bench.hold(holding("h", "a", "d0"))
    assert bench.place(claim(r=1))[0] == "a"
