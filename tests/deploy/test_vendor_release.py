"""A release that has only a controller, beside another that has the scheduler and the fence."""

import asyncio

import pytest

from dra.testing import Cluster, ControlPlane
from tests.deploy.chart import CHART, helm
from tests.deploy.containers import run_container
from tests.deploy.support import FABRIC, PATIENT, diagnose, fence_holds

CONTROLLER = {"allocator": "fabric", "driver": FABRIC, "serviceAccount": {"name": "fabric"}}
VENDOR = {"scheduler": {"enabled": False}, "controllers": {"fabric": CONTROLLER | PATIENT}}
PLATFORM = {
    "scheduler": PATIENT,
    "ownedDrivers": [FABRIC],
    "externalControllers": {FABRIC: "vendor/fabric"},
}


async def install(cluster, release, values, program):
    arguments = ("install", release, CHART, f"--namespace={release}", "--create-namespace")
    await asyncio.to_thread(helm, *arguments, values=values, kubeconfig=cluster.kubeconfig)
    return await cluster.get("Deployment", f"{release}-{program}", namespace=release)


@pytest.mark.slow
@pytest.mark.kubernetes(since="1.32", once=True)
async def test_a_controller_alone_passes_the_doctor_and_another_releases_fence(dra_version, image):
    with ControlPlane(dra_version, crds=False) as plane:
        async with Cluster(plane) as cluster:
            deployment = await install(cluster, "vendor", VENDOR, "controller-fabric")
            async with run_container(cluster, image, deployment) as controller:
                await controller.probes_pass()

                async def only_the_scheduler_is_missed():
                    report = await diagnose(cluster)
                    assert not report.findings, report
                    return report.notes

                [note] = await cluster.wait_for(only_the_scheduler_is_missed)
                assert "install dra's scheduler too" in note

                deployment = await install(cluster, "platform", PLATFORM, "scheduler")
                await fence_holds(cluster, FABRIC)
                async with run_container(cluster, image, deployment):
                    await cluster.add_node("n1", {"example.com/rack": "a"})
                    await cluster.add_class("fabric", FABRIC)
                    claim = await cluster.add_claim("c", "fabric")
                    await cluster.bound(await cluster.add_pod("p", [claim]))
                    report = await diagnose(cluster)
                    assert not (report.findings or report.notes), report
