"""Selectors that name their devices take an index, which must change no answer."""

import random

import pytest

from dra.devices.cel.selector import compile_selector
from dra.devices.placement.placer import DemandError
from dra.devices.solver.demand import DeviceMatcher
from tests.support.device_bench import Bench, claim, device, exact, model, node_slice
from tests.support.random_devices import GPU, api_object, cel

UUID = f'device.attributes["{GPU}"].uuid'
NUMA = f'device.attributes["{GPU}"].numa'


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        (f'{UUID} == "a"', "a"),
        (f'"a" == {UUID}', "a"),
        (f'{UUID} in ["a", "b"]', "ab"),
        (f'{UUID} == "a" || {UUID} == "b"', "ab"),
        (f'{NUMA} > 0 && {UUID} == "a"', "a"),
        (f'{UUID} != "a"', None),
        (f'!({UUID} == "a")', None),
        (f'{UUID} == "a" || {NUMA} == 0', None),
        (f'{UUID} == "a" || {NUMA} == "b"', None),
        (f'{UUID} in ["a", device.driver]', None),
        (f"{UUID} == 1", None),
    ],
)
def test_which_selectors_name_values(expression, values):
    expected = values and (f"{GPU}/uuid", set(values))
    assert compile_selector(expression).named == expected


def gpu_slice(rng, number, odd):
    """An `odd` share of the attributes is missing or of another type."""
    devices = []
    for index in range(2):
        attributes = {"uuid": f"u{rng.randrange(60)}", "numa": index}
        if rng.random() < odd:
            attributes |= {"uuid": 7}
        kept = {name: value for name, value in attributes.items() if rng.random() >= odd}
        devices.append(device(f"d{index}", **kept))
    pool = {"name": f"n{number}", "resourceSliceCount": 1 + (rng.random() < odd)}
    return node_slice(f"n{number}", devices, pool=pool)


def answers(seed, disguise):
    rng = random.Random(seed)
    odd = rng.choice((0, 0.05))
    picky = api_object("DeviceClass", "picky", {"selectors": [cel(f"{NUMA} == 0")]})
    bench = Bench.of(*(gpu_slice(rng, n, odd) for n in range(50)), classes=[picky])

    def request(count):
        test = f"{UUID} in {[f'u{rng.randrange(60)}' for _ in range(2)]}"
        selectors = [cel(disguise.format(test))]
        return exact(count, selectors=selectors, deviceClassName=rng.choice(("gpu", "picky")))

    for turn in range(12):
        bench.inventory.set_slice(model(gpu_slice(rng, rng.randrange(50), odd)))
        asked = rng.choice((request(1), request("all"), [request(2), request(1)]))
        wish = claim(f"c{turn}", gpu=asked)
        try:
            survey = bench.survey(wish)
            yield survey.fits, bool(survey.warnings), bench.demand(wish).matching()
            yield bench.place(wish) or bench.explain(wish).describe(None)
        except DemandError as error:
            yield str(error)


@pytest.mark.parametrize("seed", range(6))
def test_the_answers_are_those_of_a_selector_that_names_nothing(seed):
    assert list(answers(seed, "{}")) == list(answers(seed, "({}) == true"))


def test_only_the_named_devices_node_is_matched(monkeypatch):
    bench = Bench.of(*(node_slice(f"n{n}", [device("d", uuid=f"only-{n}")]) for n in range(100)))
    matched, match = [], DeviceMatcher._match
    monkeypatch.setattr(DeviceMatcher, "_match", lambda *both: matched.append(1) or match(*both))
    assert bench.place(claim(gpu=exact(1, 'uuid == "only-70"'))) == ("n70", ["d"])
    assert len(matched) == 1
