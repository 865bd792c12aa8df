"""Installing the rendered chart on a test's cluster, and writing allocations as somebody else."""

import asyncio
import json

from dra.cli.doctor import state_of
from dra.doctor.report import examine
from dra.kube import ApiError, connect
from tests.deploy.chart import named, render

GPU = "gpu.example.com"
FABRIC = "fabric.example.com"
WITH_FABRIC = {"controllers": {"fabric": {"allocator": "fabric", "driver": FABRIC}}}
# On a starved machine, a leader would rightly give up its Lease.
PATIENT = {"args": ["--lease-duration=300"]}
DENIAL = "only dra allocates the devices of "


async def apply_chart(cluster, values):
    """Into the test's own namespace. Returns the objects once a fence, if any, is in force."""
    objects = await asyncio.to_thread(render, values, cluster.version, cluster.namespace)
    made = [await cluster.create(each) for each in objects]
    for driver in values.get("ownedDrivers", ())[:1]:
        policy = named(made, "ValidatingAdmissionPolicy", "dra-fence")
        cluster._exits.push_async_callback(_lift_fence, cluster, policy, driver)
        await fence_holds(cluster, driver)
    return made


async def _lift_fence(cluster, policy, driver):
    """Or it would last into the next test."""
    await cluster.delete(policy)
    await fence_holds(cluster, driver, holds=False)


def allocation(cluster, driver, *others, device="gpu-0"):
    """A claim's status, in the cluster's own shape."""
    if cluster.minor < 31:
        handles = [{"driverName": each, "data": device} for each in (driver, *others)]
        return {"driverName": driver, "allocation": {"resourceHandles": handles, "shareable": True}}
    results = [
        {"request": "default", "driver": each, "pool": "n1", "device": device}
        for each in (driver, *others)
    ]
    return {"allocation": {"devices": {"results": results}}}


async def refusal(cluster, claim, status, kubeconfig=None, *, dry_run=True):
    """What the API server says against this write; empty if nothing."""
    metadata = claim["metadata"]
    path = f"/apis/{claim['apiVersion']}/namespaces/{metadata['namespace']}/resourceclaims"
    query = {"dryRun": "All"} if dry_run else None
    write = ("PATCH", f"{path}/{metadata['name']}/status", {"status": status}, query)
    try:
        if kubeconfig is None:
            await cluster.client.request(*write, "application/merge-patch+json")
        else:
            async with connect(kubeconfig) as client:
                await client.request(*write, "application/merge-patch+json")
    except ApiError as error:
        return str(error)
    return ""


async def fence_holds(cluster, driver, holds=True):
    """The API server takes up a change of policy about a second later."""
    probe = await cluster.add_claim("fence-probe", "none")

    async def settled():
        answer = await refusal(cluster, probe, allocation(cluster, driver))
        assert DENIAL + driver in answer if holds else not answer, answer
        return True

    await cluster.wait_for(settled)
    await cluster.delete(probe)


async def diagnose(cluster, *, later=0, uninstall=False, kubeconfig=None):
    """The doctor's report, as it would be if nothing changed for `later` seconds."""
    state = await state_of(kubeconfig or cluster.kubeconfig, uninstall=uninstall)
    state.now += later
    return examine(state, uninstall=uninstall)


def subjects(report):
    return [(finding.check, finding.subject) for finding in report.findings]


async def run_doctor(program, kubeconfig, *options):
    """The exit status, and the output, parsed if it is JSON."""
    process = await asyncio.create_subprocess_exec(
        *(program, "doctor", f"--kubeconfig={kubeconfig}", *options),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    return process.returncode, json.loads(output) if "json" in options else output
