"""The rules of the API, case by case, and the budget."""

import pytest

from dra.devices.placement.placer import MOST_EFFORT, DemandError
from dra.devices.placement.solver_cache import node_steps
from tests.support.allocation_checker import Checker, results
from tests.support.device_bench import (
    Bench,
    claim,
    counter_set,
    device,
    exact,
    gpus,
    holding,
    model,
    node_slice,
    partition,
    shared,
)
from tests.support.hard_claims import HARD, bin_packing, crowded_node
from tests.support.random_devices import GPU, api_object, cel


def names(allocated):
    return [result["device"] for own in allocated for result in results(own)]


@pytest.mark.parametrize("name", HARD)
def test_hard_claims_take_few_steps(name):
    resource_slice, claims, fits = HARD[name]
    bench = Bench.of(resource_slice)
    survey = bench.survey(*claims)
    assert (bool(survey.fits), survey.undecided) == (fits, 0)
    assert survey.steps < (50 if list(HARD).index(name) < 4 else node_steps(0))
    if fits:
        world = bench.world
        checker = Checker(world.nodes, world.slices, world.classes)
        assert checker.problems(bench.allocate("n", *claims), node="n") == []


def test_a_burst_gives_each_device_one_owner():
    bench = Bench.of(*(node_slice(f"n{n}", gpus(8)) for n in range(4)))
    placed = [bench.place(claim(f"c{n}", gpu=1)) for n in range(33)]
    assert placed.pop() is None
    assert len({(node, *devices) for node, devices in placed}) == 32


def test_list_attributes_match_where_all_intersect():
    numa = [[1, 2], [1], [2], [2]]
    bench = Bench.of(node_slice("n", [device(f"d{n}", numa=own) for n, own in enumerate(numa)]))
    assert names(bench.allocate("n", claim(match="numa", r=3))) == ["d0", "d2", "d3"]


def test_running_out_of_budget_is_undecided_until_more_effort_settles_it():
    bench, hard = Bench.of(crowded_node("n", 4)), bin_packing(4)
    survey = bench.survey(hard)
    assert (survey.undecided, survey.fits, survey.refusals) == (1, 0, [])
    assert bench.allocate("n", hard).undecided
    assert bench.explain(hard).undecided
    assert bench.survey(hard).steps == 0
    assert bench.survey(hard, effort=MOST_EFFORT).undecided == 0


def test_effort_has_a_cap():
    assert node_steps(0) < node_steps(1) < node_steps(MOST_EFFORT) == node_steps(MOST_EFFORT + 9)


def test_a_survey_of_many_hard_nodes_is_bounded_and_still_finds_an_easy_one():
    crowded = [crowded_node(f"n{n}", 5, skew=n) for n in range(40)]
    bench = Bench.of(*crowded, node_slice("roomy", [shared("d", memory="1M")]))
    hard = bin_packing(5)
    surveys = [bench.survey(hard) for _ in range(6)]
    assert max(survey.steps for survey in surveys) < 4 * node_steps(0)
    assert "roomy" in bench.nodes.names(surveys[-1].fits)


def test_a_survey_solves_each_distinct_state_once():
    def steps(nodes):
        slices = [
            node_slice(
                f"n{n}",
                [device(f"d{d}", uuid=f"{n}-{d}", parent=f"{n}-{d // 2}") for d in range(4)],
            )
            for n in range(nodes)
        ]
        bench = Bench.of(
            *slices, held=[holding(f"c{n}", f"n{n}", "d0") for n in range(0, nodes, 2)]
        )
        return bench.survey(claim(match="parent", r=2)).steps

    assert 0 < steps(2) == steps(200)


def test_the_first_requests_alternative_counts_first():
    bench = Bench.of(node_slice("n", gpus(4)))
    [allocated] = bench.allocate("n", claim(a=[3, 1], b=[3, 2, 1]))
    assert [result["request"] for result in results(allocated)] == ["a/s0"] * 3 + ["b/s2"]


def test_an_alternative_too_large_for_an_allocation_is_passed_over():
    bench = Bench.of(node_slice("n", gpus(40)))
    assert len(names(bench.allocate("n", claim(a=20, b=[13, 12])))) == 32
    assert len(names(bench.allocate("n", claim("c", a=20), claim("d", a=20)))) == 40
    for large in (claim(a=33), claim(a="all"), claim(a=20, b=13)):
        assert bench.allocate("n", large).test == "limit"


def test_an_allocation_holds_at_most_64_configs():
    config = [{"opaque": {"driver": GPU, "parameters": {"n": n}}} for n in range(32)]
    classes = [api_object("DeviceClass", name, {"config": config}) for name in "ab"]
    bench = Bench.of(node_slice("n", gpus(2)), classes=classes)
    a, b = exact(deviceClassName="a"), exact(deviceClassName="b")
    [allocated] = bench.allocate("n", claim(x=a, y=[b, a], config=config))
    written = allocated["status"]["allocation"]["devices"]["config"]
    assert [c.get("requests") for c in written] == [["x", "y/s1"]] * 32 + [None] * 32
    assert "96 config entries" in bench.explain(claim(x=a, y=b, config=config)).describe(None)


def test_admin_access_ignores_holds_and_takes_none():
    bench = Bench.of(node_slice("n", gpus(2)), held=[holding("c", "n", "gpu-0")])
    assert bench.place(claim("admin", r=exact("all", adminAccess=True))) == (
        "n",
        ["gpu-0", "gpu-1"],
    )
    assert bench.place(claim("user", r=1)) == ("n", ["gpu-1"])


def test_all_needs_a_device_and_every_pool_of_the_node_complete():
    partial = {"name": "b", "generation": 1, "resourceSliceCount": 2}
    bench = Bench.of(
        node_slice("a", gpus(2)),
        node_slice("b", gpus(2)),
        node_slice("b", [], driver="other.example.com", pool=partial),
        node_slice("c", []),
    )
    assert bench.fits(claim(r="all")) == {"a"}
    assert bench.fits(claim(r=1)) == {"a", "b"}


def test_all_waits_for_a_shared_device_that_is_used_up():
    devices = [shared("full", memory="16"), shared("idle", memory="16"), shared("tiny", memory="2")]
    held = holding("old", "n", "full", pod="old", shareID="s", consumedCapacity={"memory": "14"})
    bench = Bench.of(node_slice("n", devices), held=[held])
    wanted = claim(r=exact("all", capacity={"requests": {"memory": "4"}}))
    reason = bench.allocate("n", wanted)
    assert (reason.test, reason.needed, reason.free, reason.resolvable) == ("capacity", 2, 1, True)
    assert [holder.name for holder in reason.holders] == ["old"]
    bench.inventory.release(model(held).uid)
    # A request for capacity is also a filter, which the tiny device never passes.
    assert bench.place(wanted) == ("n", ["full", "idle"])


def test_all_waits_for_an_incomplete_pool_of_a_driver_that_is_not_owned():
    partial = {"name": "n", "generation": 1, "resourceSliceCount": 2}
    slices = node_slice("n", gpus(2)), node_slice("n", [], driver="other.io", pool=partial)
    bench = Bench.of(*slices, only=lambda: frozenset({GPU}))
    assert bench.explain(claim(r=exact("all", deviceClassName="any"))).test == "pool"
    assert bench.fits(claim(r=exact(deviceClassName="any"))) == {"n"}


@pytest.mark.parametrize(
    ("policy", "asked", "granted"),
    [
        (None, None, "10"),
        (None, "1500m", "1500m"),
        (None, "11", None),
        ({"default": "2", "validValues": ["2", "4"]}, None, "2"),
        ({"default": "2", "validValues": ["2", "4"]}, "3", "4"),
        ({"default": "2", "validValues": ["2", "4"]}, "5", None),
        ({"default": "2", "validRange": {"min": "2", "step": "3", "max": "8"}}, "1", "2"),
        ({"default": "2", "validRange": {"min": "2", "step": "3", "max": "8"}}, "6", "8"),
        ({"default": "2", "validRange": {"min": "2", "step": "3", "max": "8"}}, "9", None),
    ],
)
def test_request_policies_round_up(policy, asked, granted):
    own = shared("d", memory="10")
    own["capacity"]["memory"]["requestPolicy"] = policy
    wanted = claim(r=exact(capacity={"requests": {f"{GPU}/memory": asked}}))
    bench = Bench.of(node_slice("n", [own]))
    found = bench.place(wanted) and results(bench.placed[0])[0]["consumedCapacity"]["memory"]
    assert found == granted


def test_counters_are_shared_between_the_nodes_of_a_pool():
    parts = [partition(f"d{node}", "link", lanes=3) | {"nodeName": node} for node in "ab"]
    pool = node_slice(
        "far",
        parts,
        sharedCounters=[counter_set("link", lanes=4)],
        nodeName=None,
        perDeviceNodeSelection=True,
    )
    bench = Bench.of(pool, node_slice("a", []), node_slice("b", []))
    assert bench.fits(claim(r=1)) == {"a", "b"}
    assert bench.place(claim("first", r=1)) == ("a", ["da"])
    assert bench.fits(claim(r=1)) == set()


def test_what_the_kubelet_needs_is_copied_into_the_result():
    binding = {"bindingConditions": ["Ready"], "bindingFailureConditions": ["Broken"]}
    devices = [device("plain", slow=False), device("slow", spec=binding, slow=True)]
    bench = Bench.of(node_slice("n", devices, skipNodeOperations=["*"]))
    bench.nodes.declare("n", ["DRAOptionalNodeOperations"])
    [plain] = bench.allocate("n", claim(r=1))
    [slow] = bench.allocate("n", claim(r=exact(1, "slow", tolerations=[{"operator": "Exists"}])))
    assert "allocationTimestamp" not in plain["status"]["allocation"]
    assert slow["status"]["allocation"]["allocationTimestamp"] == "2023-11-14T22:13:20Z"
    assert results(slow) == [
        {"request": "r", "driver": GPU, "pool": "n", "device": "slow", "skipNodeOperations": ["*"]}
        | binding
        | {"tolerations": [{"operator": "Exists"}]}
    ]


def test_a_claim_without_requests_fits_anywhere():
    bench = Bench.of(node_slice("n", []))
    assert bench.allocate("n", claim())[0]["status"] == {"allocation": {}}
    assert bench.allocate("gone", claim()).test == "no-node"


def test_a_demand_knows_the_drivers_that_match_it():
    bench = Bench.of(node_slice("a", gpus(1)), node_slice("b", gpus(1), driver="other.io"))
    anything = bench.demand(claim(r=exact(deviceClassName="any")))
    assert anything.drivers(bench.nodes.all) == {GPU, "other.io"}
    assert anything.drivers(bench.nodes.bit("b")) == {"other.io"}
    assert bench.demand(claim(r=1)).drivers(bench.nodes.all) == {GPU}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (exact(allocationMode="Most"), "allocationMode Most"),
        (exact(selectors=[cel("device.")]), r"selectors\[0\] is invalid"),
        (exact(selectors=[{}]), "no cel expression"),
        (exact(deviceClassName="broken"), r"selectors\[0\] of class broken is invalid"),
        (exact(deviceClassName="missing"), "class missing does not exist"),
        (exact(-1), "must not be negative"),
        (exact(capacity={"requests": {"memory": "-1"}}), "must not be negative"),
        ([], "set exactly or firstAvailable"),
    ],
)
def test_a_malformed_request_ends_the_attempt(request_, message):
    bench = Bench.of(classes=[api_object("DeviceClass", "broken", {"selectors": [cel("1 +")]})])
    with pytest.raises(DemandError, match=f"claim c, request r: .*{message}"):
        bench.demand(claim(r=request_))
