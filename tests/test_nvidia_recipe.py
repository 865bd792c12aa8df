"""The objects in docs/nvidia.md do what it says, on devices in the shape of the vendors'."""

import json

import pytest
import yaml

from tests.deploy.chart import render
from tests.support.commands import dra
from tests.support.documents import document
from tests.test_manual import blocks

VALUES, NICS, MIG, DRAIN = blocks("docs/nvidia.md", "yaml")
GPU, DOMAIN = "gpu.nvidia.com", "compute-domain.nvidia.com"
CHANNEL = "compute-domain-default-channel.nvidia.com"
ROOT = "resource.kubernetes.io/pcieRoot"


def published(driver, devices):
    def typed(value):
        return {"bool" if isinstance(value, bool) else "string": value}

    listed = [
        {"name": name, "attributes": {key: typed(value) for key, value in attributes.items()}}
        for name, attributes in devices.items()
    ]
    pool = {"name": "n1", "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": "n1", "pool": pool, "devices": listed}
    return document("ResourceSlice", driver, spec=spec)


def device_class(name, driver, type, **spec):
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{type}'"
    selectors = [{"cel": {"expression": expression}}]
    return document("DeviceClass", name, spec={"selectors": selectors, **spec})


def pod(name, *templates, limits=None):
    claims = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    containers = [{"name": "main", "resources": {"limits": limits or {}}}]
    return document("Pod", name, spec={"containers": containers, "resourceClaims": claims})


CLUSTER = [
    device_class(GPU, GPU, "gpu", extendedResourceName="nvidia.com/gpu"),
    device_class(CHANNEL, DOMAIN, "channel"),
    published(
        GPU,
        {f"gpu-{n}": {"type": "gpu", ROOT: root} for n, root in enumerate("abb")}
        | {f"mig-{n}g": {"type": "mig", "profile": f"{n}g.{5 * n}gb"} for n in (2, 1)},
    ),
    published("dra.net", {"eth": {ROOT: "a"}, "efa": {ROOT: "b", "rdma": True}}),
    published(DOMAIN, {"channel-0": {"type": "channel"}}),
]


@pytest.fixture
def plan(tmp_path):
    def run(recipe, *objects):
        (files := tmp_path / "all.yaml").write_text(
            "\n---\n".join([recipe, *map(json.dumps, (*CLUSTER, *objects))])
        )
        (config := tmp_path / "config").write_text(
            json.dumps(yaml.safe_load(VALUES)["scheduler"]["config"])
        )
        return dra("plan", "-f", str(files), f"--config={config}", "-ojson").json["pods"]

    return run


def devices(pods):
    return [sorted(d["device"] for own in p["claims"].values() for d in own) for p in pods]


def test_the_chart_takes_the_values():
    kinds = [each["kind"] for each in render(yaml.safe_load(VALUES), "1.36")]
    assert "MutatingAdmissionPolicy" in kinds


def test_an_extended_resource_follows_the_policy(plan):
    assert devices(plan("", pod("p", limits={"nvidia.com/gpu": 2}))) == [["gpu-1", "gpu-2"]]


def test_a_gpu_comes_with_an_rdma_nic_of_its_root(plan):
    pods = plan(NICS, pod("a", "gpu-and-nic"), pod("b", "gpu-and-nic"))
    assert devices(pods) == [["efa", "gpu-1"], []]


def test_a_mig_profile_answers_to_the_device_plugins_name(plan):
    pods = plan(MIG, *(pod(name, limits={"nvidia.com/mig-1g.5gb": 1}) for name in "ab"))
    assert devices(pods) == [["mig-1g"], []]


def test_a_channel_comes_with_gpus_once_its_template_is_made(plan):
    workers = [pod(name, "channel", limits={"nvidia.com/gpu": 1}) for name in "ab"]
    assert "to be made from the template channel" in plan("", *workers)[0]["reason"]
    requests = [{"name": "channel", "exactly": {"deviceClassName": CHANNEL}}]
    spec = {"spec": {"devices": {"requests": requests}}}
    template = document("ResourceClaimTemplate", "channel", spec=spec)
    assert devices(plan("", template, *workers)) == [["channel-0", "gpu-0"], []]


def test_a_compute_domain_stands_for_the_template_that_its_controller_makes(plan):
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": "channel"}}}
    domain = document("ComputeDomain", "d", spec=spec, apiVersion="resource.nvidia.com/v1beta1")
    workers = [pod(name, "channel") for name in "ab"]
    assert devices(plan("", domain, *workers)) == [["channel-0"], []]
    # The template itself counts, if it is there.
    requests = [{"name": "r", "exactly": {"deviceClassName": GPU}}]
    spec = {"spec": {"devices": {"requests": requests}}}
    made = document("ResourceClaimTemplate", "channel", spec=spec)
    assert devices(plan("", made, domain, workers[0])) == [["gpu-0"]]


def test_a_drained_gpu_goes_to_nobody(plan):
    pods = plan(DRAIN, *(pod(name, limits={"nvidia.com/gpu": 1}) for name in "abc"))
    assert devices(pods) == [["gpu-1"], ["gpu-2"], []]
