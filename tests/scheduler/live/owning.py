"""What the tests of ownership share: a fence, and another scheduler's moves made by hand."""

import asyncio
import json
import subprocess

from dra.kube import connect
from tests.scheduler.live.test_published import devices_of
from tests.scheduler.support import GPU

NIC = "nic.example.com"
STOCK = "default-scheduler"
# No such scheduler runs, so the test decides what becomes of the pod.
ABSENT = "absent"
ADMISSION = "admissionregistration.k8s.io/v1"


async def add_fence(cluster):
    """Denies kube-scheduler alone: in a test, we are the administrator."""
    rule = {
        "apiGroups": ["resource.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["resourceclaims/status"],
    }
    allowed = (
        "!request.userInfo.username.contains('scheduler') || !has(object.status.allocation)"
        " || has(oldObject.status.allocation)"
        f" || object.status.allocation.devices.results.all(r, r.driver != '{GPU}')"
    )
    metadata = {"name": "fence"}
    await cluster.create(
        {
            "apiVersion": ADMISSION,
            "kind": "ValidatingAdmissionPolicy",
            "metadata": metadata,
            "spec": {
                "matchConstraints": {"resourceRules": [rule]},
                "validations": [{"expression": allowed, "message": "fenced"}],
            },
        }
    )
    await cluster.create(
        {
            "apiVersion": ADMISSION,
            "kind": "ValidatingAdmissionPolicyBinding",
            "metadata": metadata,
            "spec": {"policyName": "fence", "validationActions": ["Deny"]},
        }
    )


async def fence_in_force(cluster):
    """The API server picks a new policy up a moment after storing it."""
    await cluster.add_claim("fence-probe", "gpu")
    result = {"request": "default", "driver": GPU, "pool": "p", "device": "d"}
    patch = json.dumps({"status": {"allocation": {"devices": {"results": [result]}}}})
    command = [
        *(cluster.control_plane.kubectl, "--kubeconfig", cluster.kubeconfig),
        *("--as=system:kube-scheduler", "--as-group=system:masters", "-n", cluster.namespace),
        *("patch", "resourceclaim/fence-probe", "--subresource=status", "--type=merge"),
        *("--dry-run=server", "--cache-dir=", "-p", patch),
    ]

    async def denied():
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        assert "fenced" in done.stderr, done.stderr
        return True

    await cluster.wait_for(denied)
    await cluster.delete("ResourceClaim", "fence-probe")


async def own(cluster, *drivers, kubeconfig=None, plugins=(), **settings):
    config = {"ownership": settings}
    return await cluster.run_scheduler(
        config, own=drivers or [GPU], kubeconfig=kubeconfig, plugins=plugins
    )


async def event(cluster, target, reason, containing=""):
    async def found():
        events = await cluster.events(target)
        matching = (e for e in events if e["reason"] == reason and containing in e["message"])
        return next(matching, None)

    return await cluster.wait_for(found)


async def node_of(cluster, claim):
    [(pool, _)] = await devices_of(cluster, claim)
    return pool


async def is_allocated(cluster, name):
    return "allocation" in (await cluster.get("ResourceClaim", name))["status"]


async def clear(cluster, name):
    """As kube-scheduler does when it refuses the node."""
    claim = await cluster.allocated(name)
    await cluster.patch(claim, {"status": {"allocation": None, "reservedFor": None}}, "status")


async def bind(cluster, pod, node):
    body = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": node}}
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/{pod['metadata']['name']}/binding"
    async with connect(cluster.kubeconfig) as client:
        await client.request("POST", path, body)
