"""Fields of Kubernetes 1.36 and 1.37, in objects that are written from its types."""

import pytest

from dra.api.convert import decode_object
from dra.api.pods import NodeResourceClaimStatus
from dra.scheduler.offline.occupancy import occupancy
from dra.scheduler.offline.planner import Planner
from dra.scheduler.offline.simulation import snapshot_of
from dra.scheduler.snapshot.requests import pod_requests
from tests.scheduler.support import decision_of, profile_for
from tests.support.device_bench import NOW, claim, device, exact, holding, node_slice
from tests.support.documents import document, loaded, pod

CLASS = document("DeviceClass", "gpu", spec={})
RESTARTS = {"restartPolicyRules": [{"action": "RestartAllContainers"}]}
MOUNTS = {"volumeMounts": [{"name": "v", "bindMountOptions": ["noexec"]}]}
INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}
PER_CORE = {
    "1.36": {
        "nodeAllocatableResourceMappings": {
            "cpu": {"capacityKey": "cores", "allocationMultiplier": "2"}
        }
    },
    "1.37": {
        "nodeAllocatableResources": {
            "cpu": {"mapping": {"capacityKey": "cores", "capacityMultiplier": "2"}}
        }
    },
}
FOUR_CPUS = {"nodeAllocatableResources": {"cpu": {"mapping": {"deviceMultiplier": "4"}}}}
OVERHEAD = {"nodeAllocatableResources": {"cpu": {"overhead": {"perPod": "1", "perContainer": "1"}}}}


def node(name="n", cpu=8, features=()):
    status = {"allocatable": {"cpu": cpu, "pods": 110}, "declaredFeatures": list(features)}
    return document("Node", name, status=status)


def asking(name, cpu=0, uses="", containers=1, status=None, **spec):
    claims = [{"name": "entry"}] * bool(uses)
    first = {"name": "c0", "resources": {"requests": {"cpu": cpu}, "claims": claims}}
    others = [{"name": f"c{n}", "resources": {"claims": claims}} for n in range(1, containers)]
    entries = [{"name": "entry", "resourceClaimName": uses}] * bool(uses)
    spec |= {"containers": [first, *others], "resourceClaims": entries}
    return pod(name, {"uid": name}, status, **spec)


def with_claim(name, request=1, **options):
    return claim(name, r=request), asking(name, uses=name, **options)


def cores(count):
    return exact(capacity={"requests": {"cores": count}})


def socket(version):
    spec = PER_CORE[version] | {"allowMultipleAllocations": True}
    return node_slice("n", [device("socket", {"cores": "16"}, spec)])


def devices(count, spec, name="n"):
    return node_slice(name, [device(f"d{n}", spec=spec) for n in range(count)])


def plan(*documents):
    planner = Planner(snapshot_of(loaded(CLASS, *documents).objects))
    return {each.pod.name: each for each in planner.plan(NOW)}, planner.snapshot


def placed(*documents):
    return {name: each.node for name, each in plan(*documents)[0].items()}


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        ({"containers": [RESTARTS]}, "RestartAllContainersOnContainerExits"),
        ({"initContainers": [RESTARTS]}, "RestartAllContainersOnContainerExits"),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
        ({"containers": [MOUNTS]}, "VolumeBindMountOptions"),
    ],
)
def test_a_pod_needs_a_node_that_declares_what_it_uses(spec, feature):
    assert feature in plan(node("a", features=["Other"]), pod(**spec))[0]["p"].reason
    assert placed(node("a"), node("b", features=[feature]), pod(**spec)) == {"p": "b"}


@pytest.mark.parametrize(
    "spec",
    [
        {"hostNetwork": True},
        {"hostUsers": False},
        {"containers": [{"restartPolicyRules": [{"action": "Restart"}]}]},
    ],
)
def test_what_only_resembles_a_feature_needs_none(spec):
    assert placed(node(), pod(**spec)) == {"p": "n"}


@pytest.mark.parametrize("allocated", [False, True])
def test_a_device_that_skips_node_operations_needs_a_node_that_declares_that(allocated):
    far = node_slice("", [device("d")], name="far", allNodes=True, skipNodeOperations=["*"])
    far["spec"]["pool"]["name"] = "far"
    wanted = holding("c", "far", "d", skipNodeOperations=["*"]) if allocated else claim("c", r=1)
    objects = far, wanted, asking("p", uses="c"), node("a")
    assert "DRAOptionalNodeOperations" in plan(*objects)[0]["p"].reason
    assert placed(*objects, node("b", features=["DRAOptionalNodeOperations"])) == {"p": "b"}


@pytest.mark.parametrize(
    ("asked", "in_force", "admitted", "more", "counted"),
    [
        (2, 7, 7, {}, 7),
        (2, 2, 5, {}, 5),
        (6, 2, 2, {}, 6),
        (100, 2, 3, INFEASIBLE, 3),
    ],
)
def test_a_pod_level_resize_counts_the_most_that_it_has_or_may_get(
    asked, in_force, admitted, more, counted
):
    status = {"resources": {"requests": {"cpu": in_force}}, "allocatedResources": {"cpu": admitted}}
    big = asking(
        "big", 1, status=status | more, nodeName="n", resources={"requests": {"cpu": asked}}
    )
    assert pod_requests(decode_object(big))["cpu"] == counted * 1000
    assert placed(node(), big, asking("p", 8 - counted)) == {"p": "n"}
    assert placed(node(), big, asking("p", 9 - counted)) == {"p": ""}


@pytest.mark.parametrize(
    ("version", "recorded"),
    [
        ("1.36", {"resources": {"cpu": "6"}}),
        ("1.37", {"mapping": [{"name": "cpu", "quantity": "6"}]}),
    ],
)
def test_a_device_takes_the_cpus_that_it_stands_for(version, recorded):
    pods = [*with_claim("p", cores(3), cpu=1), *with_claim("q", cores(1)), asking("r", 2)]
    outcomes, snapshot = plan(node(), socket(version), *pods, asking("s", 1))
    assert {name for name, each in outcomes.items() if each.node} == {"p", "s"}
    assert "Insufficient cpu for the pod and its devices" in outcomes["q"].reason
    [status] = snapshot.pods["p"].pod.status.node_resource_claims
    assert status.wire() == {"resourceClaimName": "p", "containers": ["c0"]} | recorded


@pytest.mark.parametrize(
    "recorded",
    [
        {"resources": {"cpu": 5}},
        {"mapping": [{"name": "cpu", "quantity": 5}]},
        {"containers": ["a", "b"], "overhead": [{"name": "cpu", "perPod": 1, "perContainer": 2}]},
    ],
)
def test_the_status_of_a_pod_counts_once_it_is_on_a_node(recorded):
    status = {"nodeAllocatableResourceClaimStatuses": [{"resourceClaimName": "c"} | recorded]}
    other = asking("other", 1, status=status, nodeName="n")
    assert placed(node(), other, asking("big", 3), asking("small", 2)) == {"big": "", "small": "n"}
    assert placed(node(), asking("left-over", 1, status=status), asking("p", 7))["p"] == "n"


def test_a_running_pod_without_that_status_is_counted_by_its_claim():
    running = holding("c", "n", "d0", pod="other"), asking("other", uses="c", nodeName="n")
    assert placed(node(), devices(1, FOUR_CPUS), *running, asking("p", 5)) == {"p": ""}


def test_each_pod_of_a_shared_claim_pays_its_overhead():
    pods = asking("p", uses="c", containers=3), *(asking(name, uses="c") for name in "qrs")
    found = placed(node(), devices(1, OVERHEAD), claim("c", r=1), *pods)
    assert found == {"p": "n", "q": "n", "r": "n", "s": ""}


def test_a_claim_that_stands_for_cpus_serves_one_pod():
    outcomes, _ = plan(node(), devices(1, FOUR_CPUS), *with_claim("p"), asking("q", uses="p"))
    assert outcomes["p"].node
    assert "claim p stands for node resources, and is in use" in outcomes["q"].reason


@pytest.mark.parametrize(("budget", "fits"), [(5, True), (4, False)])
def test_pod_level_requests_must_cover_the_devices_and_then_count_alone(budget, fits):
    pods = with_claim("p", cpu=1, resources={"requests": {"cpu": budget}})
    outcomes, snapshot = plan(node(), devices(1, FOUR_CPUS), *pods)
    assert ("spec.resources" not in outcomes["p"].reason) == fits
    assert snapshot.nodes["n"].requested.get("cpu", 0) == 5000 * fits


def test_the_device_of_an_extended_resource_counts_too():
    container = {
        "name": "c",
        "resources": {"limits": {"deviceclass.resource.kubernetes.io/gpu": 1}},
    }
    pods = [pod(name, {"uid": name}, containers=[container]) for name in "pq"]
    outcomes, snapshot = plan(node(cpu=3), devices(2, OVERHEAD), *pods)
    assert [each.node for each in outcomes.values()] == ["n", ""]
    assert snapshot.nodes["n"].requested["cpu"] == 2000


def running(name, device_name):
    held = holding(name, "n", device_name, pod=name)
    held["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
    return held, asking(name, uses=name, nodeName="n")


@pytest.mark.parametrize(
    ("others", "urgent", "victims"),
    [
        ([asking("plain", 6, nodeName="n")], with_claim("p", priority=9), ["plain"]),
        ([*running("a", "d0"), asking("b", 1, nodeName="n")], [asking("p", 7, priority=9)], ["a"]),
        # It lacks a device at first, and then the CPUs that both devices stand for.
        (
            [*running("a", "d0"), asking("b", 1, nodeName="n")],
            with_claim("p", 2, priority=9),
            ["a", "b"],
        ),
    ],
)
def test_preemption_frees_the_cpus_of_devices_and_for_them(others, urgent, victims):
    outcome = plan(node(), devices(2, FOUR_CPUS), *others, *urgent)[0]["p"]
    assert (outcome.node, sorted(victim.name for victim in outcome.evicts)) == ("n", victims)


@pytest.mark.parametrize(("cpu", "fits"), [(4, True), (5, False)])
def test_a_nominee_holds_the_cpus_of_its_devices(cpu, fits):
    nominee = with_claim("urgent", priority=9, status={"nominatedNodeName": "n"})
    objects = loaded(CLASS, node(), devices(1, FOUR_CPUS), *nominee, asking("p", cpu)).objects
    profile = profile_for(objects)
    snapshot = profile.snapshot
    assert bool(decision_of(profile, snapshot.pods["p"].pod, NOW).node) == fits
    assert snapshot.nodes["n"].requested == {}
    assert snapshot.pods["urgent"].requests == {"pods": 1}


def test_an_assumed_pod_keeps_its_devices_cpus_until_it_is_forgotten():
    profile = profile_for(loaded(CLASS, node(), devices(1, FOUR_CPUS), *with_claim("p")).objects)
    snapshot = profile.snapshot
    stored = snapshot.pods["p"].pod
    snapshot.assume(decision_of(profile, stored, NOW).placement)
    stale = NodeResourceClaimStatus(resource_claim_name="p", resources={"cpu": 1})
    snapshot.put(stored.replace(status=stored.status.replace(node_resource_claims=(stale,))))
    assert snapshot.nodes["n"].requested["cpu"] == 4000
    snapshot.forget_node(stored)
    assert (snapshot.nodes["n"].requested, snapshot.pods["p"].requests) == ({}, {"pods": 1})


@pytest.mark.parametrize(
    ("resource", "named"),
    [
        ({"mapping": {"capacityKey": "absent"}}, "capacityKey for cpu is absent"),
        ({"mapping": {"later": 1}}, "nodeAllocatableResources[cpu].mapping.later"),
    ],
)
def test_a_mapping_that_cannot_be_followed_keeps_the_device_out_of_use(resource, named):
    odd = devices(1, {"nodeAllocatableResources": {"cpu": resource}})
    assert named in plan(node(), odd, *with_claim("p"))[0]["p"].reason


def test_status_puts_a_device_with_a_list_of_numa_nodes_on_the_first():
    listed = [device("a", numaNode=[1, 0]), device("b", numaNode=1)]
    [driver] = occupancy(plan(node(), node_slice("n", listed))[1]).drivers
    assert [entry.numa for entry in driver.entries] == ["1", "1"]


@pytest.mark.parametrize("version", ["v1alpha3", "v1beta2", "v1"])
@pytest.mark.parametrize(("effect", "fits"), [("NoSchedule", False), ("None", True), ("New", True)])
def test_a_taint_rule_of_any_version_blocks_only_with_a_known_effect(version, effect, fits):
    spec = {"deviceSelector": {"pool": "n"}, "taint": {"key": "worn", "effect": effect}}
    rule = document("DeviceTaintRule", "r", spec=spec, apiVersion=f"resource.k8s.io/{version}")
    assert bool(placed(node(), devices(1, {}), rule, *with_claim("p"))["p"]) == fits


@pytest.mark.parametrize(
    ("operator", "value", "fits"),
    [
        ("Gt", "900", True),
        ("Gt", "950", False),
        ("Lt", "990", True),
        ("Lt", "900", False),
        ("Gt", "0900", False),
        ("Gt", "+900", False),
    ],
)
def test_a_toleration_compares_the_taints_number_with_its_own(operator, value, fits):
    tainted = node() | {
        "spec": {"taints": [{"key": "sla", "value": "950", "effect": "NoSchedule"}]}
    }
    tolerations = [{"key": "sla", "operator": operator, "value": value}]
    assert bool(placed(tainted, pod(tolerations=tolerations))["p"]) == fits
