"""What keeps `dra scheduler` and `dra controller` from starting is said in one line."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from dra.testing import ControlPlane
from tests.support.commands import dra

DRA = str(Path(sys.executable).with_name("dra"))
SERVERS = [["scheduler"], ["controller", "--allocator", "fabric"]]


def complaint(*arguments):
    done = subprocess.run([DRA, *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("server", SERVERS)
def test_a_wrong_kubeconfig(server, tmp_path):
    (path := tmp_path / "config").write_text("clusters: 3\n")
    assert f"Cannot use kubeconfig {path}" in complaint(*server, "--kubeconfig", path)


def test_extensions_that_do_not_import():
    assert "No module named 'absent'" in complaint("controller", "--allocator", "absent:Class")
    assert "No module named 'absent'" in complaint("scheduler", "--policy", "absent:Class")


def test_the_version_and_the_short_help():
    assert dra("--version").out == f"dra {version('dra-controller')}\n"
    assert "Exit 2: bad input" in dra("-h").out
    assert "<bool>" not in dra("scheduler", "-h").out


def test_an_unknown_version_for_the_demo():
    done = subprocess.run([DRA, "demo", "--kubernetes", "2"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "1.29" in done.stderr


@pytest.mark.kubernetes(since="1.32", once=True)
@pytest.mark.parametrize(
    ("lacking", "message"), [("dra", "does not serve ResourceClaims"), ("crds", "CRDs are not")]
)
@pytest.mark.slow
def test_a_cluster_that_lacks_something(dra_version, lacking, message):
    with ControlPlane(dra_version, **{lacking: False}) as plane:
        for server in SERVERS if lacking == "dra" else SERVERS[1:]:
            assert message in complaint(*server, "--kubeconfig", plane.kubeconfig)
