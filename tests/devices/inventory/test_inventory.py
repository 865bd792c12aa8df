import random

import pytest

from dra.api.claims import negotiation_envelope
from dra.devices.explain.reasons import Reason
from tests.support.allocation_checker import Checker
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
from tests.support.random_devices import GPU, NIC, Generator, api_object, cel

TAINT = {"key": "hot", "effect": "NoSchedule"}


def taint_rule(name="rule", taint=TAINT, **spec):
    return api_object("DeviceTaintRule", name, {"taint": taint} | spec)


def halves(*names):
    parts = [partition(name, "card", cores=1) for name in names]
    return node_slice("n", [*parts, device("plain")], sharedCounters=[counter_set("card", cores=2)])


def allocatable(bench):
    return [d.name for pool in bench.inventory.pools() for d in pool.devices if d.allocatable]


def answers(bench, probes):
    """All that can be asked, by node name rather than by bit."""
    inventory, found = bench.inventory, []
    for claims in probes:
        survey = bench.survey(*claims)
        for masks in (survey.scores, survey.refusals):
            found.append({node: value for mask, value in masks for node in bench.nodes.names(mask)})
        found += [bench.allocate(node, *claims) for node in sorted(bench.world.nodes)]
    return found, inventory.pools(), inventory.counts(), inventory.overbooked()


class Churn:
    """Makes each change in a live inventory, and in the objects that a fresh one starts from."""

    def __init__(self, seed):
        self.generator, self.random = Generator(seed), random.Random(seed)
        self.world = self.generator.world(3)
        self.bench, self.held = Bench(self.world), []

    def change_node(self):
        name = f"n{self.random.randrange(4)}"
        if self.random.random() < 0.4:
            self.world.nodes.pop(name, None)
            self.bench.nodes.remove(name)
        else:
            self.world.nodes[name] = {"rack": self.random.choice("ab")}
            self.bench.nodes.set(name, self.world.nodes[name])

    def publish(self):
        node = f"n{self.random.randrange(4)}"
        reach = self.random.choice([{"nodeName": node}] * 3 + [{"allNodes": True}])
        for made in self.generator.pool(self.random.choice([GPU, GPU, NIC]), node, reach):
            self.world.slices = [s for s in self.world.slices if s["metadata"] != made["metadata"]]
            self.world.slices.append(made)
            self.bench.inventory.set_slice(model(made))

    def unpublish(self):
        if self.world.slices:
            gone = self.world.slices.pop(self.random.randrange(len(self.world.slices)))
            self.bench.inventory.remove_slice(gone["metadata"]["name"])

    def change_rule(self):
        self.world.rules = [self.generator.taint_rule("rule", ["n0", "n1"])][
            : self.random.randrange(2)
        ]
        self.bench.inventory.remove_taint_rule("rule")
        for rule in self.world.rules:
            self.bench.inventory.set_taint_rule(model(rule))

    def allocate(self):
        allocated = self.bench.allocate(f"n{self.random.randrange(4)}", self.generator.claim())
        if not isinstance(allocated, Reason):
            self.held += allocated
            self.bench.hold(*allocated)

    def release(self):
        if self.held:
            self.bench.inventory.release(
                model(self.held.pop(self.random.randrange(len(self.held)))).uid
            )


@pytest.mark.parametrize("seed", range(12))
def test_after_churn_the_answers_are_those_of_a_fresh_start(seed):
    churn = Churn(seed)
    probes = [[claim(r=1)], churn.generator.pod_claims(), churn.generator.pod_claims()]
    changes = [churn.change_node, churn.publish, churn.unpublish, churn.change_rule, churn.release]
    for _ in range(12):
        for change in churn.random.choices(
            changes + [churn.allocate] * 5, k=churn.random.randint(1, 9)
        ):
            change()
        world = churn.world
        assert answers(churn.bench, probes) == answers(Bench(world, churn.held[::-1]), probes)
        checker = Checker(world.nodes, world.slices, world.classes)
        assert bool(churn.bench.inventory.overbooked()) <= bool(checker.overbooked(churn.held))


def test_a_hold_may_come_before_its_slice_and_the_slice_before_its_node():
    bench = Bench.of(held=[holding("c", "n", "gpu-0")])
    bench.inventory.set_slice(model(node_slice("n", gpus(2))))
    assert bench.fits(claim(r=1)) == set()
    bench.nodes.set("n", {})
    assert bench.place(claim("next", r=1)) == ("n", ["gpu-1"])


def test_a_device_held_twice_is_reported_and_free_only_when_both_are_gone():
    held = [holding(name, "n", "gpu-0") for name in "ab"]
    bench = Bench.of(node_slice("n", gpus(1)), held=held)
    [found] = bench.inventory.overbooked()
    assert (found.pool, found.what, [h.name for h in found.holders]) == (
        "n",
        "device gpu-0",
        ["a", "b"],
    )
    bench.inventory.release(model(held[0]).uid)
    assert (bench.inventory.overbooked(), bench.fits(claim(r=1))) == ([], set())
    bench.hold(claim("b"))  # It has no allocation any more.
    assert bench.fits(claim(r=1)) == {"n"}


def test_overdrawn_counters_and_capacity_are_reported():
    share = {"consumedCapacity": {"memory": "5"}}
    held = [holding(name, "m", "d", shareID=name, **share) for name in "ab"]
    held.append(holding("c", "n", "x", "y", "z"))
    bench = Bench.of(node_slice("m", [shared("d", memory="8")]), halves("x", "y", "z"), held=held)
    assert [(found.what, len(found.holders)) for found in bench.inventory.overbooked()] == [
        (f"capacity {GPU}/memory of device d", 2),
        ("counter cores of set card", 1),
    ]


def test_a_negotiated_allocation_holds_nothing():
    held = holding("c", "n", "gpu-0")
    envelope = negotiation_envelope(GPU, None, shareable=True).wire()
    held["status"]["allocation"]["devices"]["config"] = [envelope]
    assert Bench.of(node_slice("n", gpus(1)), held=[held]).fits(claim(r=1)) == {"n"}


def test_counters_are_not_handed_out_while_a_vanished_device_is_held():
    held = holding("old", "n", "x")
    bench = Bench.of(halves("x", "y"), held=[held])
    assert allocatable(bench) == ["y", "plain"]
    bench.inventory.set_slice(model(halves("y", "z")))
    assert allocatable(bench) == ["plain"]
    assert bench.inventory.pools()[0].problems == ("device x is held but not published",)
    reason = bench.explain(claim(r=2))
    assert (reason.test, reason.resolvable, reason.holders[0].name) == ("vanished", True, "old")
    bench.inventory.release(model(held).uid)
    assert bench.fits(claim(r=3)) == {"n"}


@pytest.mark.parametrize(("was_shared", "is_shared"), [(True, False), (False, True)])
def test_a_hold_outlasts_a_change_in_whether_the_device_is_shared(was_shared, is_shared):
    own = device("d", spec={"allowMultipleAllocations": is_shared})
    held = holding("c", "n", "d", shareID="s" if was_shared else None)
    assert Bench.of(node_slice("n", [own]), held=[held]).fits(claim(r=1)) == set()


def test_only_a_complete_newest_generation_is_used():
    def part(name, generation, count):
        pool = {"name": "n", "generation": generation, "resourceSliceCount": count}
        return node_slice("n", [device(name)], name=name, pool=pool)

    bench = Bench.of(part("old", 1, 1), part("a", 2, 2))
    assert f"pool {GPU}/n is incomplete: it has 1 of 2" in bench.explain(claim(r=1)).describe("x")
    bench.inventory.set_slice(model(part("b", 2, 2)))
    assert bench.place(claim(r="all")) == ("n", ["a", "b"])
    bench.inventory.set_slice(model(part("c", 2, 2)))
    assert "3 slices, but resourceSliceCount is 2" in bench.explain(claim(r=1)).describe("x")


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"devices": [device("d"), device("d")]}, "it lists device d twice"),
        (
            {"devices": [partition("d", "card", cores=1)]},
            "counter cores of set card, which does not",
        ),
        ({"sharedCounters": [counter_set("card")] * 2}, "it lists counter set card twice"),
        ({"lease": "x"}, "the slice sets spec.lease, which dra does not implement"),
        ({"devices": [device("d", spec={"lease": "x"})]}, "the device sets lease, which"),
        (
            {"devices": [device("d", spec={"attributes": {"a": {"float": 1}}})]},
            "attributes[a].float",
        ),
        (
            {"devices": [device("d", spec={"attributes": {"a": {"version": "1"}}})]},
            "a is not a semantic",
        ),
        ({"devices": [device("d", spec={"taints": [{"until": "x"}]})]}, "sets taints[0].until"),
    ],
)
def test_what_is_invalid_or_not_understood_is_unused_and_named(spec, problem):
    bad = node_slice("bad", [device("d")])
    bad["spec"] |= spec
    bench = Bench.of(bad, node_slice("good", gpus(1)))
    assert bench.fits(claim(r=1)) == {"good"}
    assert problem in bench.allocate("bad", claim(r=1)).describe("default")
    assert problem in bench.inventory.pools()[0].problems[0]


def test_an_unknown_field_beside_the_counters_stops_the_devices_that_draw_on_them():
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 2}
    sets = [counter_set("card", cores=1) | {"exclusive": True}]
    bench = Bench.of(
        node_slice("n", [partition("part", "card", cores=1), device("plain")], pool=pool),
        node_slice("n", [], name="counters", pool=pool, sharedCounters=sets),
    )
    assert allocatable(bench) == ["plain"]
    assert "spec.sharedCounters[0].exclusive" in bench.explain(claim(r=2)).summary


@pytest.mark.parametrize(
    ("spec", "usable"),
    [
        ({}, ["gpu-0", "gpu-1"]),
        ({"deviceSelector": {}}, []),
        ({"deviceSelector": {}, "taint": TAINT | {"effect": "None"}}, ["gpu-0", "gpu-1"]),
        ({"deviceSelector": {"driver": "other.io"}}, ["gpu-0", "gpu-1"]),
        ({"deviceSelector": {"pool": "n", "device": "gpu-0"}}, ["gpu-1"]),
        (
            {"deviceSelector": {"selectors": [cel(f'device.attributes["{GPU}"].index == 1')]}},
            ["gpu-0"],
        ),
        ({"deviceSelector": {"selectors": [cel(f'device.attributes["{GPU}"].missing')]}}, []),
    ],
)
def test_taint_rules_select_devices(spec, usable):
    bench = Bench.of(node_slice("n", gpus(2)), rules=[taint_rule(**spec)])
    assert allocatable(bench) == usable
    assert bench.fits(claim(r=exact(2, tolerations=[{"operator": "Exists"}]))) == {"n"}


def test_a_taint_rule_follows_its_class():
    rule = taint_rule(deviceSelector={"deviceClassName": "late"})
    bench = Bench.of(node_slice("n", gpus(1)), rules=[rule])
    assert bench.fits(claim(r=1)) == {"n"}
    bench.inventory.set_class(model(api_object("DeviceClass", "late", {})))
    assert bench.fits(claim(r=1)) == set()
    bench.inventory.remove_class("late")
    assert bench.fits(claim(r=1)) == {"n"}


def test_a_taint_rule_that_is_not_understood_cannot_be_tolerated():
    rule = taint_rule(deviceSelector={"pool": "n", "firmware": "old"})
    bench = Bench.of(node_slice("n", gpus(1)), rules=[rule])
    reason = bench.explain(claim(r=exact(tolerations=[{"operator": "Exists"}])))
    assert "taint rule rule sets spec.deviceSelector.firmware" in reason.describe(None)


def test_views_show_holders_shares_and_counts():
    devices = [*gpus(2), shared("nic", lanes="4"), device("hot", spec={"taints": [TAINT]})]
    held = [
        holding("a", "n", "gpu-0", pod="train-0"),
        holding("b", "n", "nic", shareID="s", consumedCapacity={"lanes": "3"}),
    ]
    bench = Bench.of(node_slice("n", devices), held=held)
    whole, free, nic, hot = bench.inventory.pools()[0].devices
    assert (whole.node, whole.holders[0].pods, whole.obstacle) == ("n", ("train-0",), "held")
    assert (free.attributes[f"{GPU}/index"], free.holders, free.allocatable) == (1, (), True)
    assert (nic.shares[0].holder.name, str(nic.shares[0].consumed["lanes"])) == ("b", "3")
    assert hot.obstacle == "tainted with hot"
    assert bench.inventory.counts() == {GPU: (4, 2, 2)}
    bench.hold(holding("c", "n", "nic", shareID="t", consumedCapacity={"lanes": "1"}))
    assert bench.inventory.counts() == {GPU: (4, 1, 2)}
