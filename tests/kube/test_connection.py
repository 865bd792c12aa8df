import socket

import pytest
import yaml

from dra.api import kinds
from dra.api.errors import InputError
from dra.kube import connect
from dra.kube.credentials import Credentials
from dra.testing import ControlPlane


def config_for(server, **fields):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "hunter2"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    return yaml.safe_dump(config | fields)


async def refusal(*arguments, **options):
    with pytest.raises(InputError) as error:
        async with connect(*arguments, **options):
            pass
    message = str(error.value)
    assert "\n" not in message
    assert "hunter2" not in message
    return message


@pytest.fixture
def closed_port():
    """A port of ours that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved


@pytest.fixture
def server(closed_port):
    return f"https://127.0.0.1:{closed_port.getsockname()[1]}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("token: hunter2\n  : [", "not valid YAML (line 2)"),
        ("- hunter2", "shape of a kubeconfig"),
        ("", "no current-context"),
        ({"current-context": ""}, "no current-context"),
        ({"current-context": "other"}, "other"),
        ({"clusters": []}, "clusters"),
    ],
)
async def test_a_wrong_kubeconfig_is_named_with_the_cause(tmp_path, server, content, cause):
    file = tmp_path / "config"
    file.write_text(content if isinstance(content, str) else config_for(server, **content))
    message = await refusal(file)
    assert str(file) in message
    assert cause in message.replace(str(file), "")


async def test_a_cluster_without_a_server_has_no_default(tmp_path):
    (file := tmp_path / "config").write_text(config_for(""))
    with pytest.raises(InputError, match="has no server"):
        await Credentials(file, None).current()


async def test_a_missing_kubeconfig(tmp_path, monkeypatch):
    assert f"{tmp_path}/none is not a file" in await refusal(tmp_path / "none")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert "No cluster is configured" in await refusal()


async def test_a_server_that_is_down_or_silent(tmp_path, server, closed_port):
    (file := tmp_path / "config").write_text(config_for(server))
    assert f"cannot connect to {server}" in await refusal(file)
    closed_port.listen()
    assert f"{server} did not answer" in await refusal(file, timeout=0.1)


@pytest.mark.kubernetes(once=True)
async def test_an_untrusted_server(control_plane, tmp_path):
    (file := tmp_path / "config").write_text(config_for(control_plane.server))
    message = await refusal(file)
    assert "certificate verify failed" in message
    assert "certificate-authority" in message


@pytest.mark.kubernetes(once=True)
async def test_a_server_that_is_not_kubernetes(proxy):
    proxy.fail(200, path="/version")
    assert "not a Kubernetes API server" in await refusal(proxy.kubeconfig)


@pytest.mark.kubernetes(once=True)
async def test_the_first_of_several_files_chooses_the_context(
    control_plane, server, tmp_path, monkeypatch
):
    (other := tmp_path / "other").write_text(config_for(server))
    monkeypatch.setenv("KUBECONFIG", f"{control_plane.kubeconfig}:{other}")
    async with connect() as client:
        assert client.served.release.startswith(control_plane.version)
    assert f"cannot connect to {server}" in await refusal(context="x")


async def test_a_cluster_without_dra():
    with ControlPlane("1.34", dra=False) as plane:
        async with connect(plane.kubeconfig) as client:
            with pytest.raises(InputError, match=r"does not serve ResourceClaims.*feature gate"):
                await client.list(kinds.CLAIM)


async def test_a_cluster_without_the_crds():
    with ControlPlane("1.34", crds=False) as plane:
        async with connect(plane.kubeconfig) as client:
            assert (await client.list(kinds.CLAIM))[0] == []
            with pytest.raises(InputError, match=r"CRDs are not installed. Apply manifests/"):
                await client.list(kinds.CONTEXT)
