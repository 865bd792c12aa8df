import random

import pytest

from dra.node import Device, Partition
from dra.node.slices import CounterLayout, SliceFeatures, contents, slice_name


def random_device(rng, name):
    counters = {f"c{index}": 1 for index in range(rng.choice([1, 4, 16]))}
    count = rng.choice([0, 0, 0, 3, 40])
    partitions = [Partition(f"{name}-{index}", uses=counters) for index in range(count)]
    return Device(name, {}, {}, counters, partitions, problem=rng.choice(["hot", *[""] * 9]))


@pytest.mark.parametrize("layout", CounterLayout)
@pytest.mark.parametrize("taints", [True, False])
def test_every_device_lands_once_in_slices_within_the_limits(layout, taints):
    rng = random.Random(5)
    devices = [random_device(rng, f"dev-{index}") for index in range(150)]
    slices = contents("d", devices, SliceFeatures(taints, layout))

    whole_only = layout is CounterLayout.UNSUPPORTED
    offered = [device for device in devices if taints or not device.problem]
    names = [name for device in offered for name in ([device.name] if whole_only else device.names)]
    assert [device.name for each in slices for device in each.devices] == names
    everywhere = [counter_set.name for each in slices for counter_set in each.counter_sets]
    assert len(set(everywhere)) == len(everywhere)
    for each in slices:
        uses = [use for device in each.devices for use in device.consumes_counters]
        advanced = uses or any(device.taints for device in each.devices)
        assert len(each.devices) <= (64 if advanced else 128)
        assert len(each.counter_sets) <= 8
        assert sum(len(counter_set.counters) for counter_set in each.counter_sets) <= 32
        assert sum(len(use.counters) for use in uses) <= 1024
        used = {use.counter_set for use in uses}
        if layout is CounterLayout.IN_OWN_SLICES:
            assert not (each.devices and each.counter_sets)
            assert used <= set(everywhere)
        else:
            assert used == {counter_set.name for counter_set in each.counter_sets}


def test_slice_names_are_short_enough_and_differ_between_pools():
    stem = "n" * 149 + "." + "m" * 100
    pairs = [("c", "a-b"), ("b-c", "a"), ("d" * 63, f"{stem}1"), ("d" * 63, f"{stem}2")]
    names = {slice_name(driver, node, 9999) for driver, node in pairs}
    assert len(names) == len(pairs)
    assert all(len(name) <= 253 and ".-" not in name for name in names)
