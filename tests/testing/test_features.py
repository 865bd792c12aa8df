"""The flags for versions that cannot be installed, given a program that prints such a help."""

import re
import subprocess

import pytest

from dra.testing import ControlPlane, features
from dra.testing.binaries import kubernetes_binaries, minor, program

GATES_OF_1_36 = [
    "DRADeviceTaintRules",
    "DRADeviceTaints",
    "DRANodeAllocatableResources",
    "DRAWorkloadResourceClaims",
    "GenericWorkload",
    "NodeDeclaredFeatures",
]


@pytest.fixture
def api_server(tmp_path):
    path = tmp_path / "kube-apiserver"
    lines = (f"echo 'kube:{gate}=true|false (BETA - default=false)'" for gate in GATES_OF_1_36)
    path.write_text("\n".join(["#!/bin/sh", *lines]))
    path.chmod(0o755)
    return path


def test_no_gate_is_turned_on_without_those_that_it_needs(api_server):
    gates = features.feature_gates(api_server, 36, dra=True, chosen={})
    assert gates["DRADeviceTaintRules"]
    assert gates.keys() == set(GATES_OF_1_36) - {"DRAWorkloadResourceClaims", "GenericWorkload"}
    gates = features.feature_gates(api_server, 36, dra=True, chosen={"DRADeviceTaints": False})
    assert (gates["DRADeviceTaints"], gates["DRADeviceTaintRules"]) == (False, False)


def test_the_locked_gate_is_left_alone(api_server):
    assert features.feature_gates(api_server, 35, dra=False, chosen={}) == {}
    assert features.feature_gates(api_server, 34, dra=False, chosen={}) == {
        "DynamicResourceAllocation": False
    }


def test_taint_rules_are_served_in_the_version_that_each_release_uses():
    assert "resource.k8s.io/v1alpha3" in features.resource_apis(35)
    assert features.resource_apis(36)[:2] == ["resource.k8s.io/v1", "resource.k8s.io/v1beta2"]


@pytest.mark.slow
@pytest.mark.kubernetes("1.34")
@pytest.mark.parametrize("dra", [True, False])
def test_the_newest_server_at_hand_starts_with_the_flags_of_1_36(dra_version, dra):
    plane = ControlPlane(dra_version, dra=dra)
    plane.minor = 36
    with plane:
        assert plane._status("GET", "/apis/resource.k8s.io/v1beta2") == (200 if dra else 404)


def test_every_dra_gate_of_an_installed_version_is_on(dra_version):
    api_server = program(kubernetes_binaries(dra_version), "kube-apiserver")
    usage = subprocess.run([api_server, "--help"], capture_output=True, text=True).stdout
    gates = features.feature_gates(api_server, minor(dra_version), dra=True, chosen={})
    assert all(gates.values())
    assert set(re.findall(r"\b(DRA\w+|DynamicResourceAllocation)=true", usage)) <= gates.keys()
