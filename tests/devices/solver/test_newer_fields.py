"""Fields of Kubernetes 1.37, in objects that are written from its types."""

import pytest

from dra.devices.explain.reasons import Check
from dra.devices.placement.placer import DemandError
from tests.support.device_bench import (
    Bench,
    claim,
    counter_set,
    device,
    exact,
    holding,
    node_slice,
    partition,
)
from tests.support.random_devices import GPU, NIC

NUMA = "derived/numa"


def grouped(name, *groups, card="card"):
    made = partition(name, card, slots=1)
    made["consumesCounters"][0]["compatibilityGroups"] = list(groups)
    made["attributes"]["mode"] = {"string": name.partition("-")[0]}
    return made


def cards(*devices, held=(), names=("card",)):
    counters = [counter_set(name, slots=8) for name in names]
    return Bench.of(node_slice("n", list(devices), sharedCounters=counters), held=held)


@pytest.mark.parametrize(
    ("groups", "fits"),
    [
        (["a", "a"], True),
        (["", ""], True),
        (["ab", "bc", "b"], True),
        (["a", "b"], False),
        (["a", ""], False),
        (["ab", "bc", "ca"], False),  # Each two have one in common, but not all three.
    ],
)
@pytest.mark.parametrize("held", [0, 1])
def test_the_devices_of_a_counter_set_need_one_group_in_common(groups, fits, held):
    devices = [grouped(f"d{n}", *own) for n, own in enumerate(groups)]
    bench = cards(*devices, held=[holding("h", "n", "d0")] * held)
    assert bool(bench.fits(claim(r=len(groups) - held))) == fits


def test_an_incompatible_partition_is_blamed_on_the_holder():
    bench = cards(grouped("mig", "mig"), grouped("mps", "mps"), held=[holding("h", "n", "mig")])
    reason = bench.explain(claim(r=exact(where="mode == 'mps'")))
    assert reason.resolvable
    assert "overlapped by partitions held by claim default/h" in reason.describe(None)
    assert "compatibility group" in bench.inventory.pools()[0].devices[1].obstacle
    bench.hold(holding("too", "n", "mps"))
    assert [len(each.holders) for each in bench.inventory.overbooked()] == [2]


def test_two_modes_go_to_different_cards_of_many():
    names = [f"c{n}" for n in range(8)]
    modes = [(mode, n, card) for card in names for mode in ("mig", "mps") for n in range(4)]
    bench = cards(*(grouped(f"{m}-{n}-{c}", m, card=c) for m, n, c in modes), names=names)
    wanted = claim(a=exact(14, "mode == 'mig'"), b=exact(14, "mode == 'mps'"))
    _, placed = bench.place(wanted)
    assert len({(name[:3], name[-2:]) for name in placed}) == len({name[-2:] for name in placed})


def deriving(expression, **fields):
    return exact(derivedAttributes=[{"name": NUMA, "expression": expression}], **fields)


def own(name, driver=GPU):
    return f'device.attributes["{driver}"].{name}'


def test_devices_of_two_drivers_are_matched_by_what_each_request_derives():
    gpus = [device("gpu-0", numa=0), device("gpu-1", numa=1)]
    nics = [device("nic", place="socket0-numa1")]
    bench = Bench.of(node_slice("n", gpus), node_slice("n", nics, driver=NIC))
    of_nic = [{"cel": {"expression": f'device.driver == "{NIC}"'}}]
    nic = deriving(f'int({own("place", NIC)}.split("numa")[1])', deviceClassName="any")
    wanted = claim(match=NUMA, gpu=deriving(own("numa")), nic=nic | {"selectors": of_nic})
    assert bench.place(wanted) == ("n", ["gpu-1", "nic"])


@pytest.mark.parametrize(
    ("one", "other", "fits"),
    [
        ("semver('1.2.3')", "[semver('1.2.3')]", True),
        ("['a', 'b']", "'b'", True),
        ("false", "false", True),
        ("1", "true", False),
        ("1", "'1'", False),
        ("[]", "[]", False),
    ],
)
def test_derived_values_are_compared_like_published_ones(one, other, fits):
    bench = Bench.of(node_slice("n", [device("a"), device("b")]))
    assert bool(bench.fits(claim(match=NUMA, a=deriving(one), b=deriving(other)))) == fits


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 +", "is invalid: the expression does not compile"),
        ("1.5", "is invalid: the expression must give a string"),
        ("[dyn(1), dyn('a')]", "failed on device .* must give a string"),
        ("dyn({'a': 1})", "failed on device .* must give a string"),
        (own("nuna"), "failed on device .* no attribute"),
    ],
)
def test_a_faulty_derived_attribute_is_named(expression, message):
    bench = Bench.of(node_slice("n", [device("a", numa=0)]))
    with pytest.raises(DemandError, match=rf"request r: derivedAttributes\[0\] {message}"):
        bench.survey(claim(match=NUMA, r=deriving(expression)))


def test_skipping_node_operations_takes_a_node_that_declares_it():
    bench = Bench.of(*(node_slice(n, [device("d")], skipNodeOperations=["*"]) for n in "ab"))
    reason = bench.explain(claim(r=1))
    assert (reason.test, reason.resolvable) == (Check.UNDECLARED, False)
    assert "DRAOptionalNodeOperations" in reason.summary
    bench.nodes.declare("b", ["DRAOptionalNodeOperations"])
    assert bench.fits(claim(r=1)) == {"b"}
    bench.nodes.remove("b")
    bench.nodes.set("b", {})
    assert not bench.fits(claim(r=1))
