"""The fence on a real API server, and both schedulers behind it."""

import asyncio
from collections import Counter

import pytest

from dra_example.fabric import Fabric
from tests.deploy.chart import CHART, HelmError, helm, named
from tests.deploy.containers import run_container
from tests.deploy.support import (
    DENIAL,
    FABRIC,
    GPU,
    PATIENT,
    WITH_FABRIC,
    allocation,
    apply_chart,
    refusal,
)

OTHER = "other.example.com"


# The shared 1.29 has no admission policies. test_lifecycle.py starts one that has.
@pytest.mark.kubernetes(since="1.30")
async def test_only_our_accounts_allocate_and_others_still_reserve_and_release(cluster):
    await apply_chart(cluster, WITH_FABRIC | {"ownedDrivers": [GPU, FABRIC]})
    scheduler, controller = (
        cluster.control_plane.service_account_kubeconfig(cluster.namespace, name)
        for name in ("dra-scheduler", "dra-controller-fabric")
    )
    claim = await cluster.add_claim("c", "any")

    async def says(kubeconfig, *drivers):
        return await refusal(cluster, claim, allocation(cluster, *drivers), kubeconfig)

    # The cluster's own account is an administrator's.
    assert DENIAL + FABRIC in await says(None, FABRIC)
    assert DENIAL + GPU in await says(None, OTHER, GPU)
    assert DENIAL + GPU in await says(controller, GPU)
    assert await says(None, OTHER) == ""
    assert await says(controller, FABRIC) == ""
    # By this, the scheduler knows that the fence is in force. Its real write follows below.
    assert DENIAL + GPU in await says(scheduler, GPU)
    if cluster.minor <= 31:
        bare = {"driverName": GPU, "allocation": {"shareable": True}}
        bare = bare if cluster.minor < 31 else {"allocation": {"controller": GPU}}
        assert DENIAL + GPU in await refusal(cluster, claim, bare)

    assert await refusal(cluster, claim, allocation(cluster, GPU), scheduler, dry_run=False) == ""
    pod = await cluster.add_pod("p", [claim], scheduler="another")
    consumer = {"resource": "pods", "name": "p", "uid": pod["metadata"]["uid"]}
    assert await refusal(cluster, claim, {"reservedFor": [consumer]}) == ""
    assert await refusal(cluster, claim, dict.fromkeys(allocation(cluster, GPU))) == ""
    assert await refusal(cluster, claim, allocation(cluster, GPU, device="gpu-1"))
    if cluster.minor <= 31:
        assert await refusal(cluster, claim, {"deallocationRequested": True}) == ""
    if cluster.minor == 33:
        older = claim | {"apiVersion": "resource.k8s.io/v1beta1"}
        assert await refusal(cluster, older, {"reservedFor": [consumer]}) == ""
        await cluster.patch(claim, {"status": {"allocation": None}}, "status")
        assert DENIAL in await refusal(cluster, older, allocation(cluster, GPU))


@pytest.mark.kubernetes("1.29")
async def test_a_cluster_without_admission_policies_is_told_how_to_get_them(cluster):
    install = ("install", "dra", CHART, "--dry-run=server")
    with pytest.raises(HelmError, match="feature gate ValidatingAdmissionPolicy"):
        helm(*install, values={"ownedDrivers": [GPU]}, kubeconfig=cluster.kubeconfig)


@pytest.mark.kubernetes("1.30", "1.31")
async def test_kube_scheduler_still_negotiates_and_shares_a_fenced_claim(cluster):
    await apply_chart(cluster, WITH_FABRIC | {"ownedDrivers": [FABRIC]})
    account = (cluster.namespace, "dra-controller-fabric")
    kubeconfig = cluster.control_plane.service_account_kubeconfig(*account)
    await cluster.add_node("n1", {"example.com/rack": "a"})
    await cluster.add_class("fabric", FABRIC)
    claim = await cluster.add_claim("c", "fabric")
    await cluster.run_controller(Fabric(), kubeconfig=kubeconfig)
    await cluster.run_kube_scheduler()
    for name in ("first", "second"):
        await cluster.bound(await cluster.add_pod(name, [claim], scheduler="default-scheduler"))
    for name in ("first", "second"):
        await cluster.delete_pod(name)
    await cluster.released(claim)


@pytest.mark.kubernetes(since="1.31", once=True)
@pytest.mark.slow
async def test_200_pods_of_two_schedulers_fill_200_devices_none_twice(cluster, image):
    objects = await apply_chart(cluster, {"ownedDrivers": [GPU], "scheduler": PATIENT})
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_template("gpu", "gpu")
    nodes, gpus = [f"n{n}" for n in range(25)], [f"gpu-{n}" for n in range(8)]
    await asyncio.gather(*map(cluster.add_node, nodes))
    await asyncio.gather(*(cluster.add_slice(node, GPU, gpus) for node in nodes))
    deployment = named(objects, "Deployment", "dra-scheduler")
    async with run_container(cluster, image, deployment) as scheduler:
        await asyncio.gather(scheduler.probes_pass(), cluster.run_kube_scheduler())
        names = ("dra-scheduler", "default-scheduler")
        await asyncio.gather(
            *(cluster.add_pod(f"p{n}", (), ["gpu"], scheduler=names[n % 2]) for n in range(200))
        )

        async def all_bound():
            return not await cluster.list("Pod", fields="spec.nodeName=")

        await cluster.wait_for(all_bound, 150)
        assert "Allocated twice" not in scheduler.log
        assert "no fence" not in scheduler.log

    node_of = {p["metadata"]["name"]: p["spec"]["nodeName"] for p in await cluster.list("Pod")}
    given = Counter()
    for claim in await cluster.list("ResourceClaim"):
        [result] = claim["status"]["allocation"]["devices"]["results"]
        [consumer] = claim["status"]["reservedFor"]
        assert node_of.pop(consumer["name"]) == result["pool"]
        given[result["pool"], result["device"]] += 1
    assert not node_of
    assert given == Counter((node, gpu) for node in nodes for gpu in gpus)
