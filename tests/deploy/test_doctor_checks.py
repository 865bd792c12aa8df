"""The doctor's checks that need no cluster to tell their cases apart."""

import pytest

from dra.api import kinds
from dra.doctor.classes import check_negotiated_classes
from dra.doctor.cluster_state import ClusterState
from dra.doctor.extended_resources import check_extended_resources
from dra.doctor.mixed_drivers import check_mixed_drivers
from dra.doctor.uninstall import check_scheduler_is_unused
from dra.kube.driver_names import unknown_drivers
from dra.kube.fence import Fences
from dra.kube.installation import ChartDeployment, ListedLease
from dra.kube.pod_routing import PodRouting
from dra.kube.served import Served
from dra.kube.workloads import TemplateOwner
from tests.scheduler.support import claim, model, pod

DRIVER = "fabric.example.com"
CLASS = kinds.RESOURCE_CLASS.model.model_validate({"metadata": {"name": "c"}, "driverName": DRIVER})
HELD = ListedLease.model_validate(
    {
        "metadata": {"name": f"dra-controller-{DRIVER}"},
        "spec": {"holderIdentity": "a-replica", "renewTime": "2030-01-01T00:00:00Z"},
    }
)
CONTROLLER = ChartDeployment.model_validate(
    {
        "metadata": {"name": "controller", "annotations": {"dra.internal/driver": DRIVER}},
        "spec": {"template": {"spec": {"containers": [{"command": ["dra", "controller"]}]}}},
    }
)


@pytest.mark.parametrize(
    ("fenced", "programs", "checks"),
    [
        ({DRIVER}, [], ["fence"]),
        ({DRIVER}, [CONTROLLER], []),
        ({DRIVER}, None, []),
        (set(), [], []),
        (None, [], []),
    ],
)
def test_a_fenced_driver_needs_its_controller_in_the_chart(fenced, programs, checks):
    objects = {kinds.RESOURCE_CLASS: {"c": CLASS}}
    fences = None if fenced is None else Fences(frozenset(fenced))
    state = ClusterState(
        Served("1.34.0", {}), 0, objects, programs=programs, leases=[HELD], fences=fences
    )
    assert [finding.check for finding in check_negotiated_classes(state)] == checks


def running_with(*drivers, pool="n1"):
    results = [{"request": "r", "driver": each, "pool": pool, "device": "d"} for each in drivers]
    allocated = {"allocation": {"devices": {"results": results}}}
    return [claim("c", status=allocated), pod("p", claims=["c"], nodeName="n1")]


def waiting_for(*alternatives):
    options = [{"name": name, "deviceClassName": name} for name in alternatives]
    spec = {"devices": {"requests": [{"name": "r", "firstAvailable": options}]}}
    containers = [{"resources": {"requests": {"example.com/gpu": 1}}}]
    wanted = model("ResourceClaim", "c", {"namespace": "ns"}, spec=spec)
    return [wanted, pod("p", claims=["c"], containers=containers)]


@pytest.mark.parametrize(
    ("objects", "fenced", "expected"),
    [
        (running_with("gpu", "nic"), {"gpu"}, ["driver nic"]),
        (running_with("gpu", "nic"), set(), ["note"]),
        (running_with("gpu", "nic"), {"gpu", "nic"}, []),
        (running_with("gpu", "gpu"), set(), []),
        (running_with("gpu", "nic", pool="negotiated"), {"gpu"}, []),
        (waiting_for("nic"), {"gpu"}, ["driver nic"]),
        (waiting_for("nic"), {"nic"}, ["driver gpu"]),
        (waiting_for("nic", "gpu"), {"gpu"}, []),
    ],
)
def test_drivers_that_one_pod_needs_are_fenced_together(objects, fenced, expected):
    state = ClusterState(Served("1.34.0", {}), 0, fences=Fences(frozenset(fenced)))
    for driver in ("gpu", "nic"):
        selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
        spec = {"selectors": selectors, "extendedResourceName": f"example.com/{driver}"}
        pool = {"name": "n1", "generation": 1, "resourceSliceCount": 1}
        published = {"driver": driver, "nodeName": "n1", "pool": pool, "devices": [{"name": "d"}]}
        objects = [*objects, model("DeviceClass", driver, spec=spec)]
        objects.append(model("ResourceSlice", driver, spec=published))
    for each in objects:
        state.objects.setdefault(kinds.kind_of(each), {})[each.key] = each
    assert [getattr(each, "subject", "note") for each in check_mixed_drivers(state)] == expected


def class_of(driver):
    selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
    spec = {"selectors": selectors, "extendedResourceName": "example.com/gpu"}
    return model("DeviceClass", "gpu", spec=spec)


@pytest.mark.parametrize(
    ("node", "status", "noted"),
    [("n1", {}, 1), ("n2", {}, 0), ("n1", {"extendedResourceClaimStatus": {}}, 0)],
)
def test_a_pod_that_has_a_published_device_from_a_device_plugin_is_noted(node, status, noted):
    containers = [{"resources": {"requests": {"example.com/gpu": 1}}}]
    pool = {"name": "n1", "generation": 1, "resourceSliceCount": 1}
    published = {"driver": "gpu", "nodeName": "n1", "pool": pool, "devices": [{"name": "d"}]}
    running = model("Pod", "p", spec={"nodeName": node, "containers": containers}, status=status)
    objects = class_of("gpu"), model("ResourceSlice", "s", spec=published), running
    state = ClusterState(Served("1.34.0", {}), 0, {kinds.kind_of(o): {o.key: o} for o in objects})
    assert (
        sum(f"pods {running.key} ask" in each for each in check_extended_resources(state)) == noted
    )


@pytest.mark.parametrize(
    ("owned", "unknown"),
    [
        (["dra.net", "scaled.to.zero"], {}),
        (["dranet"], {"dranet": "dra.net"}),
        (["DRA.NET", "nvidia"], {"DRA.NET": "dra.net", "nvidia": "gpu.nvidia.com"}),
        (["dranet", "dra.net"], {"dranet": ""}),
        (["fpga.example.org"], {"fpga.example.org": ""}),
    ],
)
def test_an_unknown_driver_is_matched_with_one_that_is_not_owned(owned, unknown):
    classes = [class_of("scaled.to.zero"), model("DeviceClass", "any")]
    found = unknown_drivers(owned, {"dra.net", "gpu.nvidia.com"}, classes)
    assert {each.name: each.nearest for each in found} == unknown


@pytest.mark.parametrize(
    ("resource", "owner", "routing", "expected"),
    [
        ("example.com/gpu", "ReplicaSet", True, "note"),
        ("example.com/gpu", "ReplicaSet", False, "dra-scheduler"),
        ("example.com/gpu", "RayCluster", True, "dra-scheduler"),
        ("cpu", "ReplicaSet", True, "dra-scheduler"),
    ],
)
def test_a_running_pod_stops_an_uninstall_unless_it_was_routed(resource, owner, routing, expected):
    containers = [{"resources": {"requests": {resource: 1}}}]
    spec = {"schedulerName": "dra-scheduler", "nodeName": "n1", "containers": containers}
    owners = {"ownerReferences": [{"kind": owner, "controller": True}]}
    objects = {
        kinds.POD: {"p": model("Pod", "p", owners, spec=spec)},
        kinds.DEVICE_CLASS: {"gpu": class_of("gpu")},
    }
    state = ClusterState(Served("1.34.0", {}), 0, objects, fences=Fences(frozenset({"gpu"})))
    state.routing = PodRouting(possible=routing)
    [result] = check_scheduler_is_unused(state)
    assert getattr(result, "subject", "note") == expected


@pytest.mark.parametrize(("reached", "name"), [("Suspended", "ours"), ("Complete", "")])
def test_a_finished_job_makes_no_more_pods(reached, name):
    job = {
        "spec": {"template": {"spec": {"schedulerName": "ours"}}},
        "status": {"conditions": [{"type": reached, "status": "True"}]},
    }
    assert TemplateOwner.model_validate(job).scheduler_name == name
