"""The packing benchmark's own arithmetic and checks."""

import sys
from xml.etree import ElementTree

import pytest

from benchmarks.packing import trace
from benchmarks.packing.__main__ import main
from benchmarks.packing.bound import bounds
from benchmarks.packing.replay import PodPlace, check, replay
from benchmarks.packing.trace import TraceNode, TracePod

NODE = TraceNode(8000, 1024, 2, "T4")
NODES = "sn,cpu_milli,memory_mib,gpu,model\na,8000,1024,2,T4\nb,8000,1024,2,G2\n"
PODS = "cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n1000,1,1,500,T4|G2\n10,1,0,0,\n"


def pod(share, cpu=0, gpus=1, models=()):
    return TracePod(cpu, 0, gpus, share, models)


@pytest.mark.parametrize(
    ("pods", "choosing", "in_turn"),
    [
        ([pod(600)] * 9, 60, 60),
        ([pod(600), pod(300)] * 2, 90, 90),
        ([pod(1000, cpu=8000)] * 2, 50, 50),
        ([pod(1000, models=("G2",)), pod(500)], 25, 25),
        ([pod(1000), pod(600)] * 2, 100, 80),
    ],
)
def test_the_bounds_of_one_node(pods, choosing, in_turn):
    assert bounds([NODE], pods) == pytest.approx((choosing, in_turn), abs=0.01)


def test_a_replay_drops_what_does_not_fit_and_goes_on():
    allocated = replay([NODE], [pod(600), pod(600), pod(1000), pod(400)]).allocated
    assert [allocated[n] for n in (30, 60, 100, 130)] == [30, 60, 60, 80]


@pytest.mark.parametrize(
    ("places", "problem"),
    [
        ([(pod(600), ["gpu-0"])] * 2, "gpu-0 of node-0000 is overbooked by 200"),
        ([(pod(1), ["gpu-2"])], "gpu-2 of node-0000 is overbooked"),
        ([(pod(0, cpu=8001, gpus=0), [])], "cpu of node-0000 is overbooked"),
        ([(pod(1, gpus=2), ["gpu-0", "gpu-0"])], "got"),
        ([(pod(1, models=("G2",)), ["gpu-0"])], "which has T4"),
    ],
)
def test_a_wrong_placement_ends_the_run(places, problem):
    with pytest.raises(ValueError, match=problem):
        check([NODE], [PodPlace(wish, "node-0000", devices) for wish, devices in places])


@pytest.mark.parametrize("count", [1, 500])
def test_pods_are_added_or_dropped_to_ask_for_130_percent(count):
    assert len(trace.arrivals([pod(100)] * count, [NODE], 0)) == 26


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_on(pods):
        (tmp_path / "openb_node_list_gpu_node.csv").write_text(NODES)
        (tmp_path / "openb_pod_list_default.csv").write_text(pods)
        options = ["--mixes", "default", "--seeds", "2", "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", ["packing", str(tmp_path), *options])
        monkeypatch.setattr("benchmarks.packing.__main__.collect_seldom", lambda: None)
        monkeypatch.setattr("gc.collect", lambda: None)
        main()

    return run_on


def test_it_prints_a_table_and_draws_a_chart(run, tmp_path, capsys):
    run(PODS)
    assert "| `dra` | 100.0 / 100.0 |" in capsys.readouterr().out
    assert "default" in "".join(ElementTree.parse(tmp_path / "packing.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("pods", "problem"),
    [
        ("", "no pod asks for a GPU"),
        (PODS.replace("num_gpu", "gpus"), "no column 'num_gpu'"),
        (PODS.replace("500", "-5"), "gpu_milli is not a whole number"),
        (PODS + "1,1\n", "num_gpu is not a whole number"),
    ],
)
def test_a_faulty_file_is_named(run, pods, problem):
    with pytest.raises(SystemExit, match=rf"openb_pod_list_default\.csv: .*{problem}"):
        run(pods)
