import pytest

from dra.devices.explain.reasons import Check, Reason
from dra.devices.inventory.ledger import Holder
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


@pytest.fixture
def fragmented():
    devices = [device(f"d{n}", numa=n // 5) for n in range(10)]
    held = [
        holding("x", "n7", "d0", "d1", namespace="team-a", pod="train-0"),
        holding("y", "n7", "d5", "d6", "d7"),
        holding("z", "n1", *(f"d{n}" for n in range(8))),
    ]
    return Bench.of(
        node_slice("n0", []), node_slice("n1", devices), node_slice("n7", devices), held=held
    )


def test_the_nearest_miss_is_explained_with_its_holders(fragmented):
    reason = fragmented.explain(claim(match="numa", gpu=4))
    assert (
        reason.describe(None)
        == reason.describe("team-a")
        == (
            "request gpu needs 4 with the same numa; the best node, n7, has 3 free; "
            "2 more are held by team-a/train-0"
        )
    )
    assert (reason.claim, reason.request, reason.needed, reason.free) == ("c", "gpu", 4, 3)
    assert reason.holders == (Holder("team-a", "x", "team-a-x", ("train-0",)),)
    assert "same numa" in reason.remedy


def test_another_namespace_is_not_named(fragmented):
    text = fragmented.explain(claim(match="numa", gpu=4)).describe("team-b")
    assert text.endswith("2 more are held by a claim in another namespace")
    assert "team-a" not in text


def test_a_survey_says_where_releasing_claims_could_help(fragmented):
    def refusals(count):
        found = fragmented.survey(claim(match="numa", gpu=count)).refusals
        return {
            n: (r.summary, r.resolvable) for mask, r in found for n in fragmented.nodes.names(mask)
        }

    apart = "too few free devices with the same numa for request gpu"
    absent = "too few devices match request gpu", False
    assert refusals(4) == {"n0": absent, "n1": (apart, True), "n7": (apart, True)}
    assert refusals(6) == {"n0": absent, "n1": (apart, False), "n7": (apart, False)}


@pytest.mark.parametrize(
    ("claims", "text"),
    [
        (
            [claim(r=5)],
            "request r needs 5 devices; the best node, n, "
            "has 4 matching its class, selectors and capacity",
        ),
        (
            [claim(r=4)],
            "request r needs 4 devices; the best node, n, "
            "has 3 free; 1 more is held by claim default/h",
        ),
        (
            [claim(a=2, b=2)],
            "requests a and b need 4 devices; the best node, n, "
            "has 3 free; 1 more is held by claim default/h",
        ),
        (
            [claim(distinct="numa", r=2)],
            "request r needs 2 with distinct numa; the best node, n, has 1 free",
        ),
        (
            [claim(match="absent", r=1)],
            "request r needs 1 device; the best node, n, "
            "has 0 with the attribute gpu.example.com/absent, which a constraint compares",
        ),
        (
            [claim(r=[exact(1, "index > 9"), 4])],
            "request r/s1 needs 4 devices; the best node, n, "
            "has 3 free; 1 more is held by claim default/h",
        ),
        (
            [claim(a=exact(1, "index == 1"), b=1, c=exact(1, "index == 1"))],
            "requests a and c need 2 devices; the best node, n, has 1 free",
        ),
        ([claim(r=33)], "request r needs 33 devices, and an allocation holds at most 32"),
    ],
)
def test_wording(claims, text):
    bench = Bench.of(node_slice("n", gpus(4)), held=[holding("h", "n", "gpu-0")])
    assert bench.explain(*claims).describe("default") == text


def test_nobody_is_told_to_free_devices_that_would_not_be_enough():
    bench = Bench.of(node_slice("n", gpus(8)), held=[holding("h", "n", "gpu-0", "gpu-4")])
    too_many = bench.explain(claim(match="numa", r=5))
    assert too_many.describe(None).endswith("claim default/h; freeing them would not be enough")
    assert too_many.remedy.startswith("Ask for less")
    absent = bench.explain(claim(a=exact(1, "index == 0"), b=exact(1, "index == 9")))
    assert (absent.test, absent.request, absent.holders) == (Check.SELECTORS, "b", ())


def test_a_taint_is_named():
    tainted = device("d", spec={"taints": [{"key": "example.com/hot", "effect": "NoExecute"}]})
    reason = Bench.of(node_slice("n", [tainted])).explain(claim(r=1))
    assert reason.describe(None).endswith("has 0 without the taint example.com/hot")
    assert not reason.resolvable


def test_those_who_hold_a_cards_counters_or_a_devices_capacity_are_named():
    bench = Bench.of(partitioned_gpus("n", 1), held=[holding("small", "n", "card0-1g-0")])
    assert [holder.name for holder in bench.explain(claim(r=exact(1, "compute == 7"))).holders] == [
        "small"
    ]
    mixed = claim(a=exact(1, "compute == 3"), b=exact(2, "compute == 2"))
    assert (bench.explain(mixed).test, bench.explain(mixed).holders[0].name) == (
        "counters",
        "small",
    )
    share = holding("share", "n", "d", shareID="s", consumedCapacity={"memory": "1"})
    bench = Bench.of(node_slice("n", [shared("d", memory="8")]), held=[share])
    assert bench.explain(claim(r=1)).describe(None).endswith("held by claim default/share")


@pytest.mark.parametrize("test", Check)
def test_every_reason_is_bounded_plain_text(test):
    holders = tuple(Holder(f"ns{n}", "c" * 250, str(n)) for n in range(500))
    requests = tuple(f"r{n}" for n in range(32))
    reason = Reason(test, "c", requests, 3, 1, "\x1b[31m{x}" * 900, node="n7", holders=holders)
    for text in (reason.describe(None), reason.describe("ns0"), reason.summary, reason.remedy):
        assert 0 < len(text) <= 700
        assert text.isprintable()
    assert "n7" not in reason.summary
    assert "ns1" not in reason.describe("ns0")
