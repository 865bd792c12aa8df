"""A failure on some devices or nodes does not stop a plan, which reports it."""

import pytest

from dra import DevicePolicy
from tests.support.commands import dra, write
from tests.support.device_bench import claim, device, exact, gpus, node_slice
from tests.support.documents import pod
from tests.support.random_devices import GPU, api_object


class Chooses(DevicePolicy):
    driver = GPU

    def choose(self, request, free):
        yield sorted(free, key=lambda own: own.attributes["index"])[: request.count]


class Configures(DevicePolicy):
    driver = GPU

    def configure(self, request, chosen):
        return {"first": chosen[0].attributes["index"]}


def plan(tmp_path, request, *options):
    """The node `odd` would be filled up, so it is preferred. Its device has no index."""
    path = write(
        tmp_path,
        api_object("DeviceClass", "gpu", {}),
        node_slice("good", [own | {"attributes": {"index": {"int": 0}}} for own in gpus(4)]),
        node_slice("odd", [device("gpu-0")]),
        claim(r=request),
        pod(resourceClaims=[{"name": "c", "resourceClaimName": "c"}]),
    )
    text, data = (dra("plan", "-f", path, *options, *form) for form in ([], ["-o", "json"]))
    assert (text.code, data.code) == (0, 0)
    [placed] = data.json["pods"]
    [warning] = placed["warnings"]
    assert f"warning: {warning}" in " ".join(text.out.split())
    return placed["node"], warning


@pytest.mark.parametrize(("policy", "hook"), [(Chooses, "choose"), (Configures, "configure")])
def test_a_policy_that_fails_on_one_node(tmp_path, policy, hook):
    assert plan(tmp_path, 1, "--policy", f"{__name__}:{policy.__name__}") == (
        "good",
        f"policy {policy.__name__} failed in {hook} on node odd: KeyError: 'index'",
    )


def test_a_selector_that_fails_on_one_device(tmp_path):
    node, warning = plan(tmp_path, exact(1, "index == 0"))
    assert node == "good"
    assert f"selectors[0] failed on device {GPU}/odd/gpu-0" in warning
