"""The benchmark's figures count only if its check can fail."""

import pytest

from benchmarks import loads
from benchmarks.validity import problems

SMALL_NODE = 3


def placed(number, node, devices, workload=loads.two_devices):
    claim, pod = workload(number, loads.OURS)
    pod["metadata"]["uid"] = f"uid-{number}"
    pod["spec"]["nodeName"] = loads.node_name(node)
    claim["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
    consumers = [{"uid": f"uid-{number}"}]
    claim["status"] = {"allocation": loads.allocation(node, devices), "reservedFor": consumers}
    return pod, claim


def found(*placements, cluster=None):
    return "; ".join(problems(list(cluster or loads.cluster(6)), *zip(*placements, strict=True)))


def test_a_valid_result_passes():
    assert found(placed(0, 0, [0, 1]), placed(1, 0, [2, 3]), placed(2, 1, [4, 7])) == ""


@pytest.mark.parametrize(
    ("node", "devices"),
    [(0, [1, 2]), (0, [3, 4]), (0, [2]), (SMALL_NODE, [0, 1]), (0, [8, 9])],
    ids=["taken twice", "two NUMA nodes", "too few", "too small", "no such devices"],
)
def test_a_wrong_allocation_is_caught(node, devices):
    assert found(placed(0, 0, [0, 1]), placed(1, node, devices))


@pytest.mark.parametrize(
    ("plant", "problem"),
    [
        (lambda pod, claim: pod["spec"].pop("nodeName"), "is not bound"),
        (lambda pod, claim: pod["spec"].pop("nodeName"), "has devices and no pod"),
        (lambda pod, claim: pod["spec"].update(nodeName=loads.node_name(1)), "does not exist"),
        (lambda pod, claim: claim["status"].pop("reservedFor"), "is not reserved"),
        (lambda pod, claim: claim["metadata"].pop("finalizers"), "finalizer"),
        (lambda pod, claim: claim["status"]["allocation"].pop("devices"), "each request"),
        (lambda pod, claim: claim["status"]["allocation"].pop("nodeSelector"), "is available on"),
        (lambda pod, claim: claim["status"].pop("allocation"), "lacks its allocation"),
        (lambda pod, claim: claim["metadata"].update(name="other"), "has no claim p0 of its own"),
        (lambda pod, claim: pod["spec"].update(nodeName="gone"), "node gone does not exist"),
        (
            lambda pod, claim: pod["spec"]["containers"][0]["resources"]["requests"].update(cpu=65),
            "short of cpu",
        ),
    ],
)
def test_a_planted_fault_is_caught(plant, problem):
    plant(*(placement := placed(0, 0, [0, 1])))
    assert problem in found(placement)


@pytest.mark.parametrize(("node", "problem"), [(0, "share a node"), (5, "spread unevenly")])
def test_pods_that_must_keep_apart_are_checked(node, problem):
    first = placed(0, 0, [0], loads.kept_apart)
    assert found(first, placed(50, 1, [1], loads.kept_apart)) == ""
    assert problem in found(first, placed(50, node, [1], loads.kept_apart))


@pytest.mark.parametrize(("quarter", "problem"), [("0-2-1", False), ("0-1-1", True)])
def test_partitions_must_not_overlap(quarter, problem):
    placements = (
        placed(1, 0, ["0-0-2"], loads.partitions),
        placed(0, 0, [quarter], loads.partitions),
    )
    text = found(*placements, cluster=loads.cluster(1, loads.partitionable_gpus))
    assert ("overdrawn" in text, bool(text)) == (problem, problem)


@pytest.mark.parametrize("field", ["nodeSelector", "availableOnNodes"])
def test_a_negotiated_claim_must_be_available_on_its_pods_node_and_have_a_pod(field):
    nodes = [loads.node(0), loads.node(1)]
    pod, claim = placed(0, 0, [])
    claim["status"]["allocation"] = {field: claim["status"]["allocation"]["nodeSelector"]}
    assert found((pod, claim), cluster=nodes) == ""
    pod["spec"]["nodeName"] = loads.node_name(1)
    assert "is not available on node-0001" in found((pod, claim), cluster=nodes)
    assert "has devices and no pod" in "".join(problems(nodes, [], [claim]))


def test_a_pod_without_claims_is_checked_too():
    _, pod = loads.no_claims(0, loads.OURS)
    del pod["spec"]["resourceClaims"]  # As the API server does.
    assert list(problems([loads.node(0)], [pod], [])) == ["pod p0 is not bound"]
    pod["spec"]["nodeName"] = loads.node_name(0)
    assert not list(problems([loads.node(0)], [pod], []))
