"""GKE admits pods of the critical priority classes only where a ResourceQuota covers them."""

import asyncio
import json

import pytest

from dra.kube import ApiError
from dra.testing import Cluster, ControlPlane
from tests.deploy.chart import render

CRITICAL = ["system-node-critical", "system-cluster-critical"]
LIMITED = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [
        {
            "resource": "pods",
            "matchScopes": [{"scopeName": "PriorityClass", "operator": "In", "values": CRITICAL}],
        }
    ],
}
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [{"name": "ResourceQuota", "configuration": LIMITED}],
}


@pytest.mark.slow
@pytest.mark.kubernetes(once=True)
async def test_the_charts_pods_are_admitted_where_critical_pods_need_a_quota(dra_version, tmp_path):
    (config := tmp_path / "admission.json").write_text(json.dumps(ADMISSION))
    flags = [f"--admission-control-config-file={config}"]
    with ControlPlane(dra_version, api_server_flags=flags) as plane:
        async with Cluster(plane) as cluster:
            values = {"sampleDriver": {"enabled": True}}
            objects = await asyncio.to_thread(render, values, cluster.version, cluster.namespace)
            pods = [
                {"kind": "Pod", "metadata": each["metadata"], "spec": template["spec"]}
                for each in objects
                if (template := each.get("spec", {}).get("template"))
            ]
            assert {pod["spec"]["priorityClassName"] for pod in pods} == set(CRITICAL)
            for pod in pods:
                with pytest.raises(ApiError, match="insufficient quota to match these scopes"):
                    await cluster.create(pod)

            [quota] = (each for each in objects if each["kind"] == "ResourceQuota")
            # As the quota controller would, which does not run here.
            status = {"hard": quota["spec"]["hard"], "used": {"pods": "0"}}
            await cluster.patch(await cluster.create(quota), {"status": status}, "status")
            for pod in pods:
                await cluster.wait_for(lambda pod=pod: cluster.create(pod))
            assert (await cluster.get(quota))["status"]["used"] == {"pods": str(len(pods))}
