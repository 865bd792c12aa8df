"""The contract of DevicePolicy, and the tutorial's example."""

import re
from asyncio import CancelledError
from dataclasses import replace
from itertools import combinations, repeat
from pathlib import Path

import pytest
from pydantic import BaseModel

from dra import DevicePolicy, Unsuitable
from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.devices.placement.placer import DemandError
from dra.devices.placement.solver_cache import node_steps
from tests.support.allocation_checker import results
from tests.support.device_bench import Bench, claim, device, exact, gpus, holding, model, node_slice
from tests.support.random_devices import GPU, cel


def policy(driver=GPU, **members):
    hooks = {name: staticmethod(m) if name.islower() else m for name, m in members.items()}
    return type("Mine", (DevicePolicy,), {"driver": driver} | hooks)()


def bench_with(own, nodes=1, **rest):
    slices = [node_slice(f"n{n}", gpus(8)) for n in range(nodes)]
    return Bench.of(*slices, node_slice("n0", [device("nic")], "nic.io"), policies=[own], **rest)


def named(free, *numbers):
    return [next(d for d in free if d.name == f"gpu-{n}") for n in numbers]


def configs(allocated):
    return allocated["status"]["allocation"]["devices"].get("config", [])


NIC_REQUEST = exact(deviceClassName="any", selectors=[cel('device.driver == "nic.io"')])


def test_the_first_yield_that_meets_the_claim_is_taken():
    def choose(request, free):
        return (named(free, *numbers) for numbers in [(1,), (3, 4), (7, 5), (0, 1)])

    assert bench_with(policy(choose=choose)).place(claim(match="numa", r=2))[1] == [
        "gpu-5",
        "gpu-7",
    ]


def test_a_yield_that_starves_a_later_request_is_passed_over():
    bench = bench_with(policy(choose=lambda request, free: combinations(free, request.count)))
    assert bench.place(claim(a=1, b=exact(1, "index == 0")))[1] == ["gpu-1", "gpu-0"]


def test_a_refused_alternative_gives_way_to_the_next():
    bench = bench_with(policy(choose=lambda request, _: [request.default] * (request.count < 3)))
    bench.place(claim(r=[4, 2]))
    assert [result["request"] for result in results(bench.placed[0])] == ["r/s1"] * 2


def test_a_policy_can_turn_down_another_drivers_default_choice():
    def choose(request, free):
        return [free] * (request.earlier[0].devices[0].attributes["index"] == 5)

    bench = bench_with(policy("nic.io", choose=choose))
    assert bench.place(claim(gpu=1, nic=NIC_REQUEST))[1] == ["gpu-5", "nic"]


def test_answers_are_not_shared_between_nodes():
    bench = bench_with(policy(choose=lambda r, _: [r.default] * (r.node.name == "n1")), nodes=3)
    assert bench.fits(claim(r=1)) == {"n1"}
    assert bench.allocate("n2", claim(r=1)).describe(None) == (
        "request r needs 1 device; the best node, n2, has 8 free, "
        "but policy Mine offered no usable choice"
    )
    assert bench.fits(claim(r=exact("all", adminAccess=True))) == {"n0", "n1", "n2"}


def test_what_a_policy_sees():
    class Parameters(BaseModel, extra="forbid"):
        lanes: int

    calls = []

    def choose(request, free):
        calls.append((request, free))
        yield free[:1]

    own = policy(choose=choose, configure=lambda r, _: {"for": r.name}, Parameters=Parameters)
    held = holding("old", "n0", "gpu-7", namespace="other")
    opaque = {"opaque": {"driver": GPU, "parameters": {"kind": "Config", "lanes": "4"}}}
    held["status"]["allocation"]["devices"]["config"] = [opaque]
    bench = bench_with(own, held=[held])
    pending = model(claim(a=1, b=exact(1, "index > 3"), config=[opaque]))
    pod = Pod.model_validate({"metadata": {"name": "p"}})
    bench.placer.survey(bench.placer.demand([(pending, bench.classes)], pod), bench.nodes.all)
    request, free = calls[-1]
    assert (request.name, request.count, request.node.name) == ("b", 1, "n0")
    assert (request.claim.pod.name, request.claim.parameters) == ("p", Parameters(lanes=4))
    [earlier], [allocation] = request.earlier, request.allocations
    assert (earlier.request, earlier.devices[0].name, earlier.config[-1]) == (
        "a",
        "gpu-6",
        {"for": "a"},
    )
    assert (allocation.claim, allocation.devices[0].name) == ("old", "gpu-7")
    assert allocation.config == [opaque["opaque"]["parameters"]]
    assert [d.name for d in free] == ["gpu-4", "gpu-5"]
    assert free[0].attributes == {"index": 4, "numa": 1, "resource.kubernetes.io/pcieRoot": "pci2"}
    with pytest.raises(DemandError, match=r"claim c: policy Mine refuses .* lanes: Field required"):
        bench.survey(claim(a=1))


def test_configure_alone_keeps_the_default_choice_and_adds_config():
    bench = bench_with(policy(configure=lambda _, chosen: {"ring": [d.name for d in chosen]}))
    assert bench.place(claim(r=2, nic=NIC_REQUEST))[1] == ["gpu-0", "gpu-1", "nic"]
    opaque = {"driver": GPU, "parameters": {"ring": ["gpu-0", "gpu-1"]}}
    assert configs(bench.placed[0]) == [
        {"source": "FromClaim", "requests": ["r"], "opaque": opaque}
    ]


def cancel(*_):
    raise CancelledError


def leave(*_):
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("hook", "fault", "message"),
    [
        ("choose", lambda *_: 1 / 0, "ZeroDivisionError"),
        ("choose", lambda *_: (1 / 0 for _ in "x"), "ZeroDivisionError"),
        ("choose", leave, "SystemExit"),
        ("choose", cancel, "CancelledError"),
        ("choose", lambda *_: None, "not iterable"),
        ("choose", lambda *_: [None], "must yield lists"),
        ("choose", lambda *_: [["gpu-0", "gpu-1"]], "must yield lists"),
        ("choose", lambda _, free: free, "must yield lists"),
        ("choose", lambda _, free: [repeat(free[0])], "must yield lists"),
        ("choose", lambda _, free: [[free[0], replace(free[1], name="gpu-7")]], "must yield lists"),
        ("choose", lambda _, free: [[free[0], free[0]]], "one device twice"),
        ("score", lambda *_: 1 / 0, "ZeroDivisionError"),
        ("score", lambda *_: 101, "a number from 0 to 100"),
        ("score", lambda *_: -1, "a number from 0 to 100"),
        ("score", lambda *_: float("nan"), "a number from 0 to 100"),
        ("score", lambda *_: None, "a number from 0 to 100"),
        ("configure", lambda *_: 1 / 0, "ZeroDivisionError"),
        ("configure", lambda *_: "text", "must return a mapping"),
        ("configure", lambda *_: {"x": object()}, "not JSON serializable"),
        ("configure", lambda *_: {"x": float("nan")}, "not JSON compliant"),
        ("configure", lambda *_: {"x": "y" * 11_000}, "longer than 10240 bytes"),
    ],
)
def test_a_faulty_policy_fails_only_its_pod_and_is_named(hook, fault, message):
    bench = bench_with(policy(**{hook: fault}), held=[holding("h", "n0", "gpu-7")])
    described = bench.allocate("n0", claim(r=2)).describe(None)
    assert re.search(f"policy Mine failed in {hook} on node n0: .*{message}", described)
    assert bench.place(claim(r=2)) is None
    assert bench.place(claim(r=NIC_REQUEST)) == ("n0", ["nic"])


@pytest.mark.parametrize("read", [lambda config: int(config["pin"]), Pod.model_validate])
def test_a_policys_exception_does_not_quote_another_claims_config(read):
    held = holding("old", "n0", "gpu-7", namespace="other")
    parameters = {"pin": "hunter2", "spec": "hunter2"}
    opaque = {"opaque": {"driver": GPU, "parameters": parameters}}
    held["status"]["allocation"]["devices"]["config"] = [opaque]
    own = policy(configure=lambda request, _: read(request.allocations[0].config[0]))
    described = bench_with(own, held=[held]).allocate("n0", claim(r=1)).describe(None)
    assert "failed in configure on node n0: Val" in described
    assert "hunter2" not in described


def fail_on_n0(hook):
    def call(request, _):
        return {"n1": {"choose": [request.default], "score": 1, "configure": {}}}[
            request.node.name
        ][hook]

    return policy(**{hook: call})


@pytest.mark.parametrize("hook", ["choose", "score"])
def test_an_error_on_one_node_refuses_that_node_only_and_names_it(hook):
    bench = bench_with(fail_on_n0(hook), nodes=2)
    expected = f"policy Mine failed in {hook} on node n0: KeyError: 'n0'"
    assert bench.survey(claim(r=1)).warnings == {"PolicyFailed": expected}
    assert bench.place(claim(r=8))[0] == "n1"
    assert expected in bench.explain(claim(r=8)).describe(None)


def test_once_configure_has_failed_its_node_is_refused_in_advance():
    bench = bench_with(fail_on_n0("configure"), nodes=2)
    assert bench.allocate("n0", claim(r=1)).test == "policy-error"
    assert bench.fits(claim(r=1)) == {"n1"}


@pytest.mark.parametrize("lazily", [False, True])
def test_unsuitable_refuses_a_node_in_the_policys_own_words(lazily):
    def choose(request, free):
        if request.count > 2:
            raise Unsuitable("no {whole} ring\x1b of 4 is free")
        return [request.default]

    def choose_lazily(request, free):
        yield from choose(request, free)

    bench = bench_with(policy(choose=choose_lazily if lazily else choose))
    reason = bench.explain(claim(r=4))
    assert reason.test == "policy"
    for text in (reason.summary, reason.describe(None)):
        assert re.search(r"policy Mine .*no \{whole\} ring[^\x1b]* of 4 is free", text)
    assert bench.survey(claim(r=4)).warnings == {}
    assert len(bench.place(claim(r=[4, 2]))[1]) == 2


@pytest.mark.parametrize("choose", [{}, {"choose": lambda request, _: [request.default]}])
def test_a_score_outranks_the_default_packing_and_equal_scores_leave_it(choose):
    own = policy(score=lambda request, _: 50.5 if request.node.name != "n0" else 50, **choose)
    held = [holding("a", "n0", "gpu-0", "gpu-1", "gpu-2"), holding("b", "n2", "gpu-0")]
    bench = bench_with(own, nodes=3, held=held)
    ranking = [list(bench.nodes.names(mask)) for mask, _ in bench.survey(claim(r=1)).scores]
    assert ranking == [["n2"], ["n1"], ["n0"]]


def test_a_score_does_not_outrank_an_earlier_alternative():
    own = policy(score=lambda request, chosen: 100 // len(chosen))
    bench = bench_with(own, nodes=2, held=[holding("a", "n0", "gpu-0")])
    assert bench.place(claim(r=[8, 1]))[0] == "n1"


def test_a_policy_that_yields_for_ever_is_cut_off():
    bench = bench_with(policy(choose=lambda _, free: repeat(named(free, 0, 7))), nodes=100)
    survey = bench.survey(claim(match="numa", r=2))
    assert not survey.fits
    assert survey.steps < 4 * node_steps(0)
    assert "policy Mine" in bench.explain(claim(match="numa", r=2)).summary


def test_a_policy_cannot_change_the_inventory():
    def choose(request, free):
        for own in free:
            own.attributes["numa"] = 0
        yield named(free, 0, 7)

    bench = bench_with(policy(choose=choose))
    assert bench.fits(claim(match="numa", r=2)) == set()
    assert bench.inventory.pools()[0].devices[7].attributes[f"{GPU}/numa"] == 1


def test_each_policy_needs_a_driver_of_its_own():
    with pytest.raises(InputError, match="Mine names no driver"):
        Bench.of(policies=[policy("")])
    with pytest.raises(InputError, match=f"both for the driver {GPU}"):
        Bench.of(policies=[policy(), policy()])


def test_the_tutorials_policy_does_what_it_says():
    text = (Path(__file__).parents[3] / "docs/policies.md").read_text()
    example = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], example)
    bench = bench_with(example["Cabling"](), held=[holding("h", "n0", "gpu-1", "gpu-4")])
    assert bench.place(claim("three", r=3))[1] == ["gpu-5", "gpu-6", "gpu-7"]
    assert configs(bench.placed[0])[0]["opaque"]["parameters"] == {"chain": [5, 6, 7]}
    assert bench.explain(claim(r=3)).test == "policy"
