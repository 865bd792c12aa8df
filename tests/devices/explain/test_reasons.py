import pytest

from dra.devices.explain.reasons import Check, Reason, Remedy
from dra.devices.inventory.ledger import Holder
from tests.support.device_bench import (
    Bench,
    claim,
    counter_set,
    device,
    exact,
    gpus,
    holding,
    node_slice,
    partition,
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
            "request r needs 2 with distinct numa; the best node, n, "
            "even with nothing held, has 1 free",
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
            "requests a and c need 2 devices; the best node, n, even with nothing held, has 1 free",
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
    assert too_many.describe(None).endswith("n, even with nothing held, has 4 free")
    assert too_many.remedy == (
        "Add a node with more such devices, ask for fewer, or drop the matchAttribute."
    )
    absent = bench.explain(claim(a=exact(1, "index == 0"), b=exact(1, "index == 9")))
    assert (absent.test, absent.request, absent.holders) == (Check.SELECTORS, "b", ())


@pytest.mark.parametrize(
    ("free", "test", "changes"),
    [
        ([], Check.FREE, ()),
        ([0], Check.MATCH, (Remedy.FEWER,)),
        ([0, 4], Check.MATCH, (Remedy.FEWER, Remedy.DROP_CONSTRAINT)),
    ],
)
def test_a_constraint_is_to_be_dropped_only_where_enough_is_free(free, test, changes):
    held = holding("h", "n", *(f"gpu-{n}" for n in range(8) if n not in free))
    reason = Bench.of(node_slice("n", gpus(8)), held=[held]).explain(claim(match="numa", r=2))
    assert (reason.test, reason.remedies) == (test, (Remedy.RELEASE, Remedy.ADD_NODE, *changes))


def test_the_selectors_are_not_blamed_for_a_count_that_no_node_has():
    reason = Bench.of(node_slice("n", gpus(8))).explain(claim(r=9))
    assert reason.remedy == "Add a node with more such devices, or ask for fewer."


def test_an_alternative_that_no_release_would_meet_is_not_named():
    tainted = device("t", spec={"taints": [{"key": "hot", "effect": "NoExecute"}]}, index=9)
    held = holding("h", "n", "gpu-0", "gpu-1")
    bench = Bench.of(node_slice("n", [tainted, *gpus(2)]), held=[held])
    reason = bench.explain(claim(r=[exact(1, "index == 9"), exact(2, "index < 9")]))
    assert (reason.test, reason.request, reason.held) == (Check.FREE, "r/s1", 2)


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


def share(name, node, device_name, **capacity):
    return holding(name, node, device_name, shareID=name, consumedCapacity=capacity)


def wanting(**capacity):
    return claim(r=exact(1, capacity={"requests": capacity}))


def test_a_full_shared_device_is_told_by_capacity_on_the_node_with_most_left():
    slices = [node_slice(node, [shared("d", memory="16Gi", cores="8")]) for node in ("a", "b")]
    held = [share("x", "a", "d", memory="15Gi"), share("y", "b", "d", memory="10Gi", cores="1")]
    reason = Bench.of(*slices, held=held).explain(wanting(memory="8Gi", cores="2"))
    assert reason.describe(None) == (
        "request r needs 1 device with 8Gi of memory; the best node, b, has 0 with that much "
        "left, and its other devices have at most 6Gi; 1 more is held by claim default/y"
    )
    assert reason.summary == "too little is left of capacity memory on shared devices for request r"
    assert reason.remedy.startswith("Free some memory")


def test_an_amount_that_the_device_rounds_up_is_told_both_ways():
    stepped = shared("d", lanes="8")
    steps = {"default": "2", "validRange": {"min": "2", "step": "2"}}
    stepped["capacity"]["lanes"]["requestPolicy"] = steps
    bench = Bench.of(node_slice("n", [stepped]), held=[share("x", "n", "d", lanes="6")])
    text = bench.explain(wanting(lanes="3")).describe(None)
    assert "with 4 of lanes (rounded up from 3)" in text
    assert "its other devices have at most 2" in text
    assert Remedy.SMALLER_SHARE in bench.explain(wanting(lanes="3")).remedies
    bench.hold(share("y", "n", "d", lanes="1"))  # Less is left than the smallest share.
    assert Remedy.SMALLER_SHARE not in bench.explain(wanting(lanes="3")).remedies


@pytest.mark.parametrize(
    ("where", "text"),
    [
        ("units == 2", "1 more is overlapped by partitions held by claim default/x"),
        ("units > 0", "2 more are held, and 1 more is overlapped, by claim default/x"),
        ("units == 1", "2 more are held by claim default/x"),
    ],
)
def test_a_partition_that_nobody_holds_is_called_overlapped(where, text):
    parts = [partition(name, "card", units=n) for name, n in {"whole": 2, "l": 1, "r": 1}.items()]
    card = node_slice("n", parts, sharedCounters=[counter_set("card", units=2)])
    bench = Bench.of(card, held=[holding("x", "n", "l", "r")])
    assert bench.explain(claim(r=exact(1, where))).describe(None).endswith(f"has 0 free; {text}")


@pytest.mark.parametrize("last", [2, [3, 2]])
@pytest.mark.parametrize(("worse", "better"), [(2, 6), (0, 1), (1, 2), (3, 4), (5, 7)])
def test_the_nearest_miss_counts_all_requests_for_the_same_devices(worse, better, last):
    free = {"a": worse, "b": better}
    held = [holding(n, n, *(f"gpu-{i}" for i in range(8 - count))) for n, count in free.items()]
    bench = Bench.of(*(node_slice(node, gpus(8)) for node in free), held=held)
    reason = bench.explain(claim(p=2, q=2, r=2, s=last))
    assert (reason.node, reason.needed, reason.free, reason.held) == ("b", 8, better, 8 - better)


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
