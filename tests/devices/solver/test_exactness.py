"""Seeded comparisons with brute force, and of every allocation with the independent checker."""

from collections import Counter
from itertools import combinations

import pytest

from dra import DevicePolicy
from dra.devices.explain.reasons import Reason
from dra.devices.placement.placer import DemandError
from dra.devices.solver.problem import union
from tests.support.allocation_checker import Checker, options, results
from tests.support.brute_force import first_fit
from tests.support.device_bench import Bench, model
from tests.support.random_devices import ALL_FEATURES, DOMAIN, FEATURES_1_37, GPU, Generator


class AnySet(DevicePolicy):
    """Accepts everything, so it must not change what fits."""

    driver = GPU

    def choose(self, request, free):
        return combinations(free[::-1], request.count)


def compare(seed, features=ALL_FEATURES, most_devices=5, one_driver=False, crowd=False, **placer):
    """Place several pods in turn. Returns how often each outcome occurred."""
    generator = Generator(seed, features, most_devices)
    world = generator.world()
    if one_driver:
        world.slices = [s for s in world.slices if s["spec"]["driver"] == GPU]
    opening = generator.crowding_claims(world) if crowd else []
    bench, held, seen = Bench(world, **placer), [], Counter()
    for turn in range(5):
        if turn == 3 and generator.random.random() < 0.3:
            vanish_a_device(generator, bench)
        checker = Checker(world.nodes, world.slices, world.classes, world.rules)
        claims = opening[turn : turn + 1] or generator.pod_claims()
        if has_typo(checker, claims):
            with pytest.raises(DemandError, match="tier"):
                bench.survey(*claims)
            seen["typo"] += 1
            continue
        survey = bench.survey(*claims, effort=1)
        seen["warned"] += bool(survey.fits and survey.warnings)
        masks = [mask for mask, _ in (*survey.scores, *survey.refusals)]
        assert sum(masks) == union(masks) == bench.nodes.all, seed
        fitting = {}
        for node in world.nodes:
            expected = first_fit(checker, claims, held, node)
            allocated = bench.allocate(node, *claims, effort=1)
            bit = bench.nodes.bit(node)
            assert bool(survey.fits & bit) == (expected is not None), (seed, turn, node)
            if expected is None:
                assert isinstance(allocated, Reason), (seed, turn, node)
                assert allocated.resolvable or not any(
                    first_fit(checker, claims, kept, node) for kept in ([], held[:1], held[1:])
                ), (seed, turn, node)
                assert node in allocated.describe(None), (seed, turn, node)
                seen[allocated.test] += 1
                continue
            assert checker.problems(allocated, held, node) == [], (seed, turn, node)
            names = [name for c in allocated for name in {r["request"]: 0 for r in results(c)}]
            assert names == expected, (seed, turn, node)
            score = next(score for mask, score in survey.scores if mask & bit)
            fitting[node] = expected, score, allocated
            seen["later" if any(name.endswith(("s1", "s2")) for name in names) else "fit"] += 1
        for (first, high, _), (second, low, _) in combinations(
            sorted(fitting.values(), key=lambda f: f[0]), 2
        ):
            assert first == second or high > low, (seed, turn)
        if fitting:
            allocated = fitting[generator.random.choice(sorted(fitting))][2]
            held += allocated
            bench.hold(*allocated)
            assert bench.inventory.overbooked() == [], (seed, turn)
    return seen


def has_typo(checker, claims):
    """Whether some selector reads `tier`, and none of the devices of its class has that."""
    requests = (request for claim in claims for request in claim["spec"]["devices"]["requests"])
    for _, option in (each for request in requests for each in options(request)):
        if ".tier" in str(option.get("selectors")):
            of_class = {"deviceClassName": option["deviceClassName"]}
            tried = [
                device.values(f"{DOMAIN}/tier")
                for device in checker.devices.values()
                if checker.matches(of_class, device)
            ]
            if tried and not any(tried):
                return True
    return False


def vanish_a_device(generator, bench):
    chosen = generator.random.choice([s for s in bench.world.slices if "devices" in s["spec"]])
    chosen["spec"]["devices"] = chosen["spec"]["devices"][1:]
    bench.inventory.set_slice(model(chosen))


def test_every_feature_agrees_with_brute_force():
    seen = sum((compare(seed, spread=seed % 5 == 0) for seed in range(150)), Counter())
    assert seen["fit"] > 200
    assert seen["later"] > 20
    assert set(seen) >= {"free", "match", "distinct", "counters", "together", "taint", "pool"}


@pytest.mark.parametrize(
    "features",
    [
        {"counters", "match", "alternatives"},
        {"shares", "counters", "distinct", "admin"},
        {"match", "distinct", "lists"},
    ],
    ids=lambda features: "+".join(sorted(features)),
)
def test_larger_nodes_agree_with_brute_force(features):
    seen = sum((compare(seed, features, most_devices=6) for seed in range(25)), Counter())
    assert min(seen["fit"], seen.total() - seen["fit"]) > 25


@pytest.mark.parametrize(
    ("features", "refusal"),
    [
        ({"counters", "groups", "shares", "admin", "reach"}, "compatibility"),
        ({"derived", "match", "distinct", "alternatives", "lists"}, "match"),
        (FEATURES_1_37, "free"),
    ],
    ids=["groups", "derived", "all"],
)
def test_the_fields_of_1_37_agree_with_brute_force(features, refusal):
    seen = sum((compare(seed, features, most_devices=4) for seed in range(60)), Counter())
    assert seen["fit"] > 50
    assert seen[refusal] >= 5


def test_all_beside_a_used_up_shared_device_agrees_with_brute_force():
    seen = sum((compare(seed, {"shares", "all"}, crowd=True) for seed in range(15)), Counter())
    assert min(seen["fit"], seen["capacity"]) >= 10


def test_selectors_that_fail_on_some_devices_agree_with_brute_force():
    features = {"unguarded", "alternatives", "admin", "match"}
    seen = sum((compare(seed, features, most_devices=4) for seed in range(60)), Counter())
    assert seen["warned"] >= 10
    assert seen["typo"] > 0


def test_a_policy_that_accepts_anything_fits_exactly_the_same():
    # Admin access is left out: such a request gets the default choice, and no policy is asked.
    features = ALL_FEATURES - {"admin"}
    seen = Counter()
    for seed in range(40):
        seen += compare(seed, features, one_driver=True, policies=[AnySet()])
    assert seen["fit"] > 50
