"""From runs to the figures that have a target, and from a scale to sizes."""

import pytest

from benchmarks import loads, report
from benchmarks.__main__ import measurements
from benchmarks.throughput import CEILING, OURS, STOCK, TRACED


def runs(figure, *values):
    return [{figure: value} for value in values]


@pytest.mark.parametrize(
    ("results", "row"),
    [
        (
            {"two": {OURS: runs(report.CPU, 4, 2, 90)}, "large": {OURS: runs(report.CPU, 6)}},
            "| CPU a pod, 5,000 nodes over 500 | 1.50 | at most 2 |",
        ),
        (
            {"two": {OURS: runs(report.CPU, 2)}, "large": {OURS: runs(report.CPU, 5)}},
            "| CPU a pod, 5,000 nodes over 500 | 2.50 | at most 2, missed |",
        ),
        (
            {"large": {OURS: runs(report.MEMORY, 500), STOCK: runs(report.MEMORY, 400)}},
            "| Peak memory at 5,000 nodes, over kube-scheduler's | 1.25 | under 1, missed |",
        ),
        (
            {"tracing": {OURS: runs(report.RATE, 200), TRACED: runs(report.RATE, 180)}},
            "| Throughput lost to tracing | 10.0% | under 15% |",
        ),
        (
            {"tracing": {OURS: runs(report.RATE, 200), TRACED: runs(report.RATE, 160)}},
            "| Throughput lost to tracing | 20.0% | under 15%, missed |",
        ),
    ],
)
def test_a_comparison_is_of_medians_and_says_when_it_misses(results, row):
    assert list(report.comparisons(results))[2:] == [row]


def test_half_a_comparison_is_left_out():
    assert not list(report.comparisons({"two": {OURS: runs(report.CPU, 4)}}))[2:]


def test_the_pods_fit_at_every_scale():
    for thousandths in range(1, 1001):
        load = measurements(thousandths / 1000)["two"][CEILING].args[0]
        large_nodes = sum(number % 4 != 3 for number in range(load.nodes))
        assert 2 * load.pods <= large_nodes * loads.DEVICES_PER_NODE, thousandths
