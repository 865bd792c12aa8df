"""What `dra place`, `dra fleet` and the chart say before any cluster is asked."""

import json

import pytest

from tests.deploy.chart import HelmError, named, render
from tests.fleet.support import lone_pod
from tests.support.commands import ODD_TEXT, dra, write


@pytest.mark.parametrize(
    ("contexts", "words", "cause"),
    [
        (["a"], ["--pick", "0"], "--pick '0'"),
        (["a"], ["--context", "b"], "no context 'b'"),
        (["a"], ["-f", "absent.yaml"], "absent.yaml"),
        ([], [], "has no contexts"),
        ([None], [], "Cannot use kubeconfig"),
    ],
)
def test_bad_input_for_place(tmp_path, contexts, words, cause):
    config = {"contexts": [name and {"name": name, "context": {}} for name in contexts]}
    (kubeconfig := tmp_path / "config").write_text(json.dumps(config))
    result = dra("place", "-f", write(tmp_path, *lone_pod(1)), "--kubeconfig", kubeconfig, *words)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_a_context_without_a_cluster_is_unknown_and_its_name_stays_text(tmp_path):
    config = {"contexts": [{"name": ODD_TEXT, "context": {"cluster": "absent"}}]}
    (kubeconfig := tmp_path / "config").write_text(json.dumps(config))
    result = dra("place", "-f", write(tmp_path, *lone_pod(1)), "--kubeconfig", kubeconfig)
    assert (result.code, "No cluster could be read" in result.err) == (2, True)
    assert result.out.startswith("[red]x[/red]\\x1b[2J\u00e9: not selected\n  unknown: Cannot use")


@pytest.mark.parametrize("inventory", ["a/b", "a.b", "Clusters"])
def test_an_inventory_that_is_no_namespace(tmp_path, inventory):
    result = dra("fleet", "--inventory", inventory, "--kubeconfig", tmp_path / "absent")
    assert (result.code, "names no namespace" in result.err) == (2, True)


def test_the_chart_has_a_fleet_only_when_asked():
    assert not [each for each in render() if "fleet" in each["metadata"]["name"]]
    with pytest.raises(HelmError, match=r"fleet\.membersSecret must name a Secret"):
        render({"fleet": {"enabled": True}})
    objects = render({"fleet": {"enabled": True, "membersSecret": "members", "replicas": 3}})
    spec = named(objects, "Deployment", "dra-fleet")["spec"]
    pod = spec["template"]["spec"]
    assert spec["replicas"] == 3
    assert {"name": "dra-members", "secret": {"secretName": "members"}} in pod["volumes"]
    [mount] = (m for m in pod["containers"][0]["volumeMounts"] if m["name"] == "dra-members")
    assert f"--members={mount['mountPath']}/kubeconfig" in pod["containers"][0]["args"]
