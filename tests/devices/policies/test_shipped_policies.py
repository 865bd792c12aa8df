import random
import tomllib
from importlib import import_module
from itertools import combinations
from pathlib import Path

import pytest

from dra.api.errors import InputError
from dra.devices.policies.cpusets import Cpusets, format_cpuset, parse_cpuset
from dra.devices.policies.topology import TightestSet
from dra.runtime.extensions import apply_settings
from tests.support.device_bench import (
    Bench,
    claim,
    device,
    exact,
    holding,
    model,
    node_slice,
    shared,
)
from tests.support.random_devices import GPU


def configured(policy, **settings):
    apply_settings(policy, settings, "config.yaml")
    return [policy]


def switched(held=(), **settings):
    """Sixteen devices: two to a link, four to a switch, eight to a socket."""
    devices = [
        device(f"{n}", link=n // 2, switch=n // 4, socket=n // 8, odd=n % 2) for n in range(16)
    ]
    attributes = ["link", f"{GPU}/switch", "socket"]
    policies = configured(TightestSet(), driver=GPU, attributes=attributes, **settings)
    return Bench.of(
        node_slice("n", devices), held=[holding("h", "n", *map(str, held))], policies=policies
    )


def spans(devices):
    return [len({int(n) // size for n in devices}) for size in (8, 4, 2)]


def test_the_entry_points_name_the_policies():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    targets = [target.split(":") for target in project["entry-points"]["dra.policies"].values()]
    assert {getattr(import_module(module), name) for module, name in targets} == {
        Cpusets,
        TightestSet,
    }


def test_no_set_is_tighter_than_the_one_chosen():
    for seed in range(60):
        rand = random.Random(seed)
        held, count = rand.sample(range(16), rand.randint(4, 9)), rand.randint(1, 6)
        best = min(map(spans, combinations(set(range(16)) - set(held), count)))
        assert spans(switched(held).place(claim(r=count))[1]) == best, seed


def test_of_equally_tight_sets_the_one_in_the_smallest_gap_is_chosen():
    assert switched(held=[12, 13]).place(claim(r=2))[1] == ["14", "15"]


def test_the_claims_constraints_still_hold():
    assert len({int(n) % 2 for n in switched().place(claim(match="odd", r=3))[1]}) == 1


def test_within_refuses_a_loose_set():
    bench = switched(held=[0, 4, 8, 12], within="switch")
    assert bench.fits(claim(r=3)) == {"n"}
    assert "policy TightestSet" in bench.explain(claim(r=4)).summary


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        (TightestSet, {"attributes": ["numa"]}, "driver: Field required"),
        (Cpusets, {"reservedCpus": "3-1"}, "reservedCpus: must be a list of CPUs"),
    ],
)
def test_bad_settings_are_named(policy, settings, message):
    with pytest.raises(InputError, match=message):
        configured(policy(), **settings)


def machine(held=(), name="cpudevmachine"):
    """CPUs 1 to 8."""
    cpus = node_slice("n", [shared(name, **{"dra.cpu/cpu": "8"})], "dra.cpu")
    return Bench.of(cpus, held=held, policies=configured(Cpusets(), reservedCpus="0"))


def cpus(count):
    return exact(deviceClassName="any", capacity={"requests": {"dra.cpu/cpu": str(count)}})


def cpusets(bench, *claims):
    if not bench.place(*claims):
        return None
    written = [
        c for own in bench.placed for c in own["status"]["allocation"]["devices"].get("config", ())
    ]
    return [config["opaque"]["parameters"]["cpuConfig"]["cpuset"] for config in written]


def test_the_cpuset_is_written_as_the_driver_reads_it():
    [allocated] = machine().allocate("n", claim(r=cpus(4)))
    parameters = {"apiVersion": "v1alpha1", "cpuConfig": {"cpuset": "1-4"}}
    assert allocated["status"]["allocation"]["devices"]["config"] == [
        {
            "source": "FromClaim",
            "requests": ["r"],
            "opaque": {"driver": "dra.cpu", "parameters": parameters},
        }
    ]


def test_cpusets_do_not_overlap_within_a_pod_in_a_burst_or_after_a_restart():
    bench = machine()
    assert cpusets(bench, claim("a", x=cpus(1), y=cpus(2)), claim("b", x=cpus(1))) == [
        "1",
        "2-3",
        "4",
    ]
    first, second = bench.placed
    assert cpusets(bench, claim("c", x=cpus(2))) == ["5-6"]
    restarted = machine(held=[first, second, *bench.placed])
    restarted.inventory.release(model(first).uid)
    assert cpusets(restarted, claim("d", x=cpus(4))) == ["1-3,7"]
    assert cpusets(restarted, claim("e", x=cpus(2))) is None


def test_a_claims_own_cpuset_is_kept_if_it_is_free_and_of_the_right_size():
    def pinned(name, cpuset):
        opaque = {"driver": "dra.cpu", "parameters": {"cpuConfig": {"cpuset": cpuset}}}
        return claim(name, r=cpus(2), config=[{"opaque": opaque}])

    bench = machine()
    assert cpusets(bench, pinned("a", "2-3")) == ["2-3"]
    assert cpusets(bench, claim("b", r=cpus(2))) == ["4-5"]
    for cpuset in ("3,6", "0-1", "6-8", "8-9", "x", 7, "0-99999999"):
        assert cpusets(bench, pinned("c", cpuset)) is None


def test_part_of_a_cpu_is_refused_and_other_modes_are_left_to_the_driver():
    assert cpusets(machine(), claim(r=cpus("1500m"))) is None
    assert cpusets(machine(name="cpudevnuma000"), claim(r=cpus(2))) == []


def test_cpusets_are_read_as_written():
    assert format_cpuset(parse_cpuset("9,0,4-6,3")) == "0,3-6,9"


def wired(node, rand):
    """No claim reads `link`, so nodes look alike to the solver however they are wired."""
    return node_slice(node, [device(f"{n}", link=rand.randrange(3), odd=n % 2) for n in range(6)])


def test_remembered_answers_are_those_that_asking_again_gives():
    # Under the same name, which refusals give.
    asked_again = type("TightestSet", (TightestSet,), {})
    rand = random.Random(0)
    slices = [wired(node, rand) for node in "abcd"]
    settings = {"driver": GPU, "attributes": ["link"], "within": "link"}
    benches = [
        Bench.of(*slices, policies=configured(policy(), **settings))
        for policy in (TightestSet, asked_again)
    ]
    refused = 0
    for _ in range(150):
        node, name = rand.choice("abcd"), str(rand.randrange(6))
        held, rewired, change = holding(node + name, node, name), wired(node, rand), rand.random()
        wanted = claim(match=rand.choice([None, "odd"]), r=rand.randint(2, 3))
        for bench in benches:
            if change < 0.2:
                bench.inventory.set_slice(model(rewired))
            elif change < 0.4:
                bench.hold(held)
            else:
                bench.inventory.release(model(held).uid)
        ours, theirs = (bench.survey(wanted) for bench in benches)
        assert (ours.scores, set(ours.refusals)) == (theirs.scores, set(theirs.refusals))
        refused += any("policy" in reason.summary for _, reason in ours.refusals)
    assert refused > 20


@pytest.mark.parametrize(("subclass", "again"), [(False, ["b"]), (True, ["a", "b", "c"])])
def test_each_node_is_asked_once_and_again_when_it_changes(monkeypatch, subclass, again):
    asked, choose = [], TightestSet.choose

    def noting(self, request, free):
        asked.append(request.node.name)
        return choose(self, request, free)

    monkeypatch.setattr(TightestSet, "choose", noting)
    policy = type("Own", (TightestSet,), {})() if subclass else TightestSet()
    slices = [wired(node, random.Random(0)) for node in "abc"]
    bench = Bench.of(*slices, policies=configured(policy, driver=GPU, attributes=["link"]))
    bench.survey(claim("first", r=2))
    assert sorted(asked) == ["a", "b", "c"]
    asked.clear()
    bench.hold(holding("h", "b", "0"))
    bench.survey(claim("second", r=2))
    assert sorted(asked) == again


def test_tightest_set_prefers_a_whole_ring_on_an_empty_node_to_scattered_devices():
    devices = [device(f"gpu-{n}", ring=n // 4) for n in range(8)]
    own = TightestSet()
    own.settings = TightestSet.Settings(driver=GPU, attributes=["ring"])
    held = [holding("h", "busy", "gpu-0", "gpu-1", "gpu-4", "gpu-5")]
    slices = node_slice("busy", devices), node_slice("empty", devices)
    bench = Bench.of(*slices, held=held, policies=[own])
    assert bench.place(claim("pair", r=2))[0] == "busy"
    bench = Bench.of(*slices, held=held, policies=[own])
    assert bench.place(claim("ring", r=4)) == ("empty", [f"gpu-{n}" for n in range(4)])
