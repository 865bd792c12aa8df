"""Each of the doctor's findings, planted in a real cluster. test_lifecycle.py has a healthy one."""

import asyncio
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dra.api import kinds
from dra.api.claims import PUBLISHED_FINALIZER, driver_finalizer
from dra.api.errors import InputError
from dra.cli.doctor import state_of
from dra.doctor.report import examine
from dra.scheduler.live import unknown_drivers
from dra.testing import ControlPlane
from dra.testing.processes import free_ports
from dra_example.fabric import Fabric
from tests.deploy.chart import named
from tests.deploy.support import (
    FABRIC,
    GPU,
    WITH_FABRIC,
    allocation,
    apply_chart,
    diagnose,
    run_doctor,
    subjects,
)

DRA = Path(sys.executable).with_name("dra")
HOUR = 3600
published = pytest.mark.kubernetes(since="1.31")
once = pytest.mark.kubernetes(once=True)


async def finds(cluster, check, subject, problem, remedy, **options):
    """Waits for this to be the only finding: the authorizer, for one, learns a moment late."""

    async def found():
        report = await diagnose(cluster, **options)
        assert subjects(report) == [(check, subject)], report
        assert problem in report.findings[0].problem, report
        assert remedy in report.findings[0].remedy, report
        return True

    await cluster.wait_for(found, 30)


async def finds_nothing(cluster, **options):
    async def clean():
        report = await diagnose(cluster, **options)
        assert not report.findings, report
        return report

    return await cluster.wait_for(clean, 30)


async def hold_lease(cluster, name):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "a-replica", "leaseDurationSeconds": 600, "renewTime": now}
    return await cluster.create({"kind": "Lease", "metadata": {"name": name}, "spec": spec})


async def install(cluster, values):
    await hold_lease(cluster, "dra-scheduler")
    return await apply_chart(cluster, values)


async def give_away(cluster, name, device, scheduler):
    claim = await cluster.add_claim(name, "gpu")
    pod = await cluster.add_pod(name, [claim], scheduler=scheduler, nodeName="n1")
    status = allocation(cluster, GPU, device=device)
    status["reservedFor"] = [{"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}]
    await cluster.patch(claim, {"status": status}, "status")


@once
@pytest.mark.slow
async def test_the_command_exits_1_with_findings_and_2_without_a_cluster(dra_version, tmp_path):
    with ControlPlane(dra_version, dra=False, crds=False) as plane:
        nowhere = tmp_path / "kubeconfig"
        closed = f"https://127.0.0.1:{free_ports(1)[0]}"
        nowhere.write_text(plane.kubeconfig.read_text().replace(plane.server, closed))
        text, (status, report), unreachable = await asyncio.gather(
            run_doctor(DRA, plane.kubeconfig),
            run_doctor(DRA, plane.kubeconfig, "-o", "json"),
            run_doctor(DRA, nowhere),
        )
    [finding] = report["findings"]
    assert (status, finding["check"]) == (1, "versions")
    assert finding["subject"] == f"Kubernetes {report['kubernetes']}"
    assert "DynamicResourceAllocation" in finding["remedy"]
    assert text[0] == 1
    assert f"  {finding['problem']}\n  Remedy: {finding['remedy']}\n" in text[1]
    assert unreachable[0] == 2
    assert unreachable[1].startswith("dra: Cannot use the cluster")


@pytest.mark.kubernetes("1.30")
async def test_a_class_with_structured_parameters(cluster):
    fields = {"driverName": GPU, "structuredParameters": True}
    await cluster.create({"kind": "ResourceClass", "metadata": {"name": "new"}, **fields})
    await finds(cluster, "versions", "ResourceClass new", "structuredParameters", "1.31")


@pytest.mark.kubernetes(since="1.32")
async def test_a_crd_of_another_release(cluster):
    crd = await cluster.get("CustomResourceDefinition", "resourceclasses.dra.internal")
    path = "/spec/versions/0/schema/openAPIV3Schema/properties/old"
    await finds_nothing(cluster)
    await cluster.patch(crd, [{"op": "add", "path": path, "value": {"type": "string"}}])
    try:
        await finds(cluster, "crds", "CRD resourceclasses.dra.internal", "differs", "kubectl apply")
    finally:
        await cluster.patch(crd, [{"op": "remove", "path": path}])


@once
async def test_a_program_without_a_leader_and_pods_without_a_scheduler(cluster):
    await cluster.add_pod("lost")
    await finds_nothing(cluster)
    lost = f"{cluster.namespace}/lost"
    await finds(cluster, "programs", "dra-scheduler", lost, "dra scheduler", later=HOUR)
    await finds(cluster, "uninstall", "dra-scheduler", lost, "schedulerName", uninstall=True)
    await cluster.delete_pod("lost")
    await install(cluster, {})
    await finds_nothing(cluster)
    subject = f"Deployment {cluster.namespace}/dra-scheduler"
    await finds(cluster, "programs", subject, "Lease dra-scheduler", "image", later=HOUR)


@pytest.mark.slow
@once
async def test_no_uninstall_while_a_running_pod_or_a_template_names_a_profile(cluster):
    profiles = [{}, {"schedulerName": "spread"}]
    await install(cluster, {"scheduler": {"config": {"profiles": profiles}}})
    await cluster.add_pod("theirs", scheduler="default-scheduler", nodeName="n1")
    for name in ("dra-scheduler", "spread"):
        await cluster.add_pod("p", scheduler=name, nodeName="n1")
        await finds(cluster, "uninstall", name, "/p would keep running", "delete", uninstall=True)
        await cluster.delete_pod("p")

    containers = [{"name": "c", "image": "none"}]
    pod = {"schedulerName": "spread", "restartPolicy": "Never", "containers": containers}
    job = {"spec": {"template": {"spec": pod}}}
    named_n = {"apiVersion": "batch/v1", "metadata": {"name": "n"}}
    for kind, fields in {
        "CronJob": {"spec": {"schedule": "@daily", "jobTemplate": job}},
        "Job": job,
    }.items():
        workload = await cluster.create(named_n | fields | {"kind": kind})
        problem = f"{kind} {cluster.namespace}/n"
        await finds(cluster, "uninstall", "spread", problem, "templates", uninstall=True)
        await cluster.delete(workload)
    await finds_nothing(cluster, uninstall=True)


@published
@pytest.mark.slow
@once
async def test_a_misspelt_owned_driver_is_named_with_the_nearest_real_one(cluster):
    await install(cluster, {"ownedDrivers": [GPU, "dranet"]})
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    [note] = (await finds_nothing(cluster)).notes
    assert "dranet is in no ResourceSlice" in note
    await cluster.add_slice("n1", "dra.net", ["eth1"])
    await finds(cluster, "fence", "driver dranet", "nearest name is dra.net", "ownedDrivers")


@published
@once
async def test_the_scheduler_logs_a_misspelt_owned_driver_once(cluster, caplog, monkeypatch):
    def warnings():
        return [each.message for each in caplog.records if each.name == unknown_drivers.__name__]

    monkeypatch.setattr(unknown_drivers, "_INTERVAL_SECONDS", 0.01)
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    await cluster.run_scheduler(own=[GPU, "dranet"])
    await cluster.wait_for(warnings)
    await cluster.add_slice("n1", "dra.net", ["eth1"])
    await cluster.wait_for(lambda: "nearest name is dra.net" in warnings()[-1])
    assert ["driver dranet" in each for each in warnings()] == [True, True]


@once
async def test_a_right_too_few_and_a_right_too_many(cluster):
    await hold_lease(cluster, f"dra-controller-{FABRIC}")
    role = named(await install(cluster, WITH_FABRIC), "ClusterRole", "dra-controller-fabric")
    subject = f"ServiceAccount {cluster.namespace}/dra-controller-fabric"
    fewer = [rule for rule in role["rules"] if rule["resources"] != ["resourceclaims/status"]]
    await cluster.patch(role, {"rules": fewer})
    problem = "may not patch resourceclaims.resource.k8s.io/status."
    await finds(cluster, "permissions", subject, problem, "helm upgrade")
    secrets = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}
    await cluster.patch(role, {"rules": [*role["rules"], secrets]})
    await finds(cluster, "permissions", subject, "may get secrets.", "Remove the binding")


@pytest.mark.kubernetes(since="1.30")
@once
async def test_an_owner_without_a_fence_and_a_fence_without_an_owner(cluster):
    objects = await install(cluster, {"ownedDrivers": [GPU]})
    await finds_nothing(cluster)
    binding = named(objects, "ValidatingAdmissionPolicyBinding", "dra-fence")
    await cluster.patch(binding, {"spec": {"validationActions": ["Warn"]}})
    await finds(cluster, "fence", f"driver {GPU}", "no binding that denies", "ownedDrivers")
    await cluster.patch(binding, {"spec": {"validationActions": ["Deny"]}})
    await cluster.delete(named(objects, "Deployment", "dra-scheduler"))
    await finds(cluster, "fence", f"driver {GPU}", "no scheduler of the chart", "ownedDrivers")


@published
@once
@pytest.mark.parametrize("sole", [False, True])
async def test_a_published_driver_needs_a_fence_or_a_sole_scheduler(cluster, sole):
    await install(cluster, {"soleScheduler": sole})
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    if sole:
        await finds_nothing(cluster)
    else:
        await finds(cluster, "fence", f"driver {GPU}", "stay pending", "soleScheduler")


@published
async def test_two_schedulers_on_one_driver_and_then_a_device_given_twice(cluster):
    await cluster.add_slice("n1", GPU, ["gpu-0", "gpu-1"])
    await give_away(cluster, "a", "gpu-0", "dra-scheduler")
    assert any(f"{GPU} has no fence" in note for note in (await finds_nothing(cluster)).notes)
    await give_away(cluster, "b", "gpu-1", "default-scheduler")
    await finds(cluster, "fence", f"driver {GPU}", "default-scheduler, dra-scheduler", "owned")
    await cluster.delete_pod("b")
    await give_away(cluster, "c", "gpu-0", "dra-scheduler")
    claims = f"claims {cluster.namespace}/a, {cluster.namespace}/c"
    await finds(cluster, "allocations", f"device gpu-0 in pool n1 of {GPU}", claims, "all but one")


@published
async def test_classes_that_match_no_device_or_fail(cluster):
    await cluster.add_device_class("gpu", driver=GPU)
    await finds(cluster, "classes", "DeviceClass gpu", "no slices", "its driver runs")
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    await finds_nothing(cluster)
    typo = await cluster.add_device_class("typo", driver="gpus.example.com")
    await finds(cluster, "classes", "DeviceClass typo", f"slices of {GPU}", "its selectors")
    await cluster.delete(typo)
    await cluster.add_device_class("big", f'device.attributes["{GPU}"].size > 1')
    await finds(cluster, "classes", "DeviceClass big", f"no attribute {GPU}/size", "selector")


@pytest.mark.kubernetes(since="1.34")
async def test_a_fenced_extended_resource_and_a_shadowed_class(cluster):
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    await cluster.add_device_class("gpu", driver=GPU, extendedResourceName="example.com/gpu")
    await finds_nothing(cluster)
    await install(cluster, {"ownedDrivers": [GPU]})
    await finds(cluster, "extended-resources", "DeviceClass gpu", "example.com/gpu", "Mutating")
    await cluster.patch(
        await cluster.get("DeviceClass", "gpu"), {"spec": {"extendedResourceName": None}}
    )
    await hold_lease(cluster, f"dra-controller-{FABRIC}")
    await cluster.add_class("gpu", FABRIC)
    await finds(cluster, "classes", "DeviceClass gpu", "same name", "Rename")


async def test_a_negotiated_class_that_nobody_answers_for(cluster):
    subject = f"driver {FABRIC}"
    await cluster.add_class("fabric", FABRIC)
    await cluster.add_claim("c", "fabric")
    await finds(cluster, "negotiation", subject, "class fabric", "`controllers`")
    lease = await hold_lease(cluster, f"dra-controller-{FABRIC}")
    await cluster.add_node("n1", {"example.com/rack": "a"})
    await cluster.run_scheduler()
    pod = await cluster.add_pod("p", ["c"])
    await cluster.wait_for(lambda: cluster.exists("PodSchedulingContext", "p"))
    await finds_nothing(cluster)
    await finds(cluster, "negotiation", subject, f"{cluster.namespace}/p", "log", later=120)
    await cluster.delete(lease)
    await cluster.run_controller(Fabric())
    await cluster.bound(pod)
    assert any("no Lease" in note for note in (await finds_nothing(cluster, later=HOUR)).notes)


@pytest.mark.parametrize(
    ("finalizer", "remedy"),
    [
        (driver_finalizer(FABRIC), f"Run the controller of {FABRIC}"),
        ("example.com/backup", "not dra's"),
    ],
)
@once
async def test_a_claim_that_is_stuck_on_a_finalizer(cluster, finalizer, remedy):
    claim = await cluster.add_claim("c", "none")
    await cluster.patch(claim, {"metadata": {"finalizers": [finalizer]}})
    await finds_nothing(cluster, later=HOUR)
    await cluster.delete(claim)
    await finds_nothing(cluster)
    stuck = f"{cluster.namespace}/c"
    await finds(cluster, "finalizers", f"finalizer {finalizer}", stuck, remedy, later=HOUR)
    if finalizer == driver_finalizer(FABRIC):  # The remedy, as after too early an uninstall.
        await cluster.run_controller(Fabric())
        await cluster.gone(claim)


@published
async def test_a_deleted_claim_is_stuck_only_once_its_pod_is_gone(cluster):
    await give_away(cluster, "a", "gpu-0", "default-scheduler")
    claim = await cluster.get("ResourceClaim", "a")
    await cluster.patch(claim, {"metadata": {"finalizers": [PUBLISHED_FINALIZER]}})
    await cluster.delete(claim)
    await finds_nothing(cluster, later=HOUR)
    # The controller manager would release it at once, so the pod goes only from the state.
    state = await state_of(cluster.kubeconfig)
    state.now += HOUR
    del state.objects[kinds.POD]
    [finding] = examine(state).findings
    assert "kube-controller-manager" in finding.remedy


@once
async def test_a_user_without_rights_is_told_what_was_left_out(cluster):
    await cluster.add_class("fabric", FABRIC)
    await cluster.create({"kind": "ServiceAccount", "metadata": {"name": "nobody"}})
    kubeconfig = cluster.control_plane.service_account_kubeconfig(cluster.namespace, "nobody")
    notes = "\n".join((await finds_nothing(cluster, kubeconfig=kubeconfig)).notes)
    for kind in ("pods", "resourceclaims", "deployments", "leases", "validatingadmissionpolicies"):
        assert f"You may not list {kind}" in notes
    with pytest.raises(InputError, match="all pods and claims"):
        await diagnose(cluster, kubeconfig=kubeconfig, uninstall=True)
