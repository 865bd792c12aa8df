import base64
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dra.api.base import format_time
from dra.api.errors import InputError
from dra.kube import ApiError, connect, credentials

pytestmark = pytest.mark.kubernetes(once=True)

EXEC_API = "client.authentication.k8s.io/v1"


def token_in(kubeconfig):
    return yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]["token"]


async def whoami(client):
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    review = json.loads(await client.request("POST", path, {"metadata": {}}))
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


@pytest.fixture
async def tokens(cluster):
    plane = cluster.control_plane
    for name in ("first", "second"):
        await cluster.create({"kind": "ServiceAccount", "metadata": {"name": name}})
    return [
        token_in(plane.service_account_kubeconfig(cluster.namespace, name))
        for name in ("first", "second")
    ]


@pytest.fixture
def as_user(proxy, tmp_path):
    def write(user):
        config = yaml.safe_load(proxy.kubeconfig.read_text())
        config["users"][0]["user"] = user
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        return tmp_path / "config"

    return write


@pytest.fixture
def plugin(tmp_path):
    """A credential plugin next to the kubeconfig. Returns what sets its answer."""
    script = tmp_path / "plugin"
    script.write_text(f"#!/bin/sh\ncat {tmp_path}/answer\n")
    script.chmod(0o755)

    def answer(token, seconds):
        status = {"token": token, "expirationTimestamp": format_time(time.time() + seconds)}
        credential = {"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status}
        (tmp_path / "answer").write_text(json.dumps(credential))

    return answer


def running(command):
    return {"exec": {"apiVersion": EXEC_API, "command": str(command)}}


async def test_a_token_file_is_read_again_and_its_loss_is_survived(
    cluster, tokens, as_user, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(credentials, "_REFRESH_SECONDS", 0.1)
    (tmp_path / "token").write_text(tokens[0] + "\n")
    async with connect(as_user({"tokenFile": "token"})) as client:
        assert await whoami(client) == "first"
        (tmp_path / "token").write_text(tokens[1])

        async def rotated():
            return await whoami(client) == "second"

        await cluster.wait_for(rotated)
        (tmp_path / "token").unlink()
        while "Cannot refresh credentials" not in caplog.text:
            assert await rotated()


async def test_a_plugin_runs_again_before_its_token_expires(
    cluster, tokens, as_user, plugin, tmp_path
):
    plugin(tokens[0], seconds=5)
    async with connect(as_user(running(tmp_path / "plugin"))) as client:
        assert await whoami(client) == "first"
        plugin(tokens[1], seconds=3600)

        async def rotated():
            return await whoami(client) == "second"

        await cluster.wait_for(rotated)


async def test_a_refused_token_is_renewed_at_once_and_only_then(tokens, as_user, plugin, proxy):
    plugin(tokens[0], seconds=3600)
    async with connect(as_user(running("./plugin"))) as client:
        plugin(tokens[1], seconds=3600)
        assert await whoami(client) == "first"
        proxy.fail(401)
        assert await whoami(client) == "second"
        refusing = proxy.fail(401, times=None)
        with pytest.raises(ApiError) as error:
            await whoami(client)
        assert (error.value.status, refusing.hits) == (401, 2)


async def test_a_failing_plugin_gives_one_message(as_user, plugin, tmp_path, caplog, capfd):
    with pytest.raises(InputError, match=r"Cannot use kubeconfig .*plugin returned 1"):
        await connect(as_user(running(tmp_path / "plugin"))).__aenter__()
    assert caplog.records == []
    assert "answer" in capfd.readouterr().err


async def test_a_wrong_token_is_named_but_not_shown(as_user):
    with pytest.raises(InputError, match=r"Unauthorized. Renew its credentials") as error:
        await connect(as_user({"token": "hunter2"})).__aenter__()
    assert "hunter2" not in str(error.value)


@pytest.fixture
def amended(control_plane, tmp_path):
    """The administrator's kubeconfig, with more fields."""

    def write(user=(), cluster=()):
        config = yaml.safe_load(control_plane.kubeconfig.read_text())
        config["users"][0]["user"].update(user)
        config["clusters"][0]["cluster"].update(cluster)
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        return tmp_path / "config"

    return write


@pytest.mark.parametrize(
    ("data", "file", "problem"),
    [
        ("", "none", "cannot read certificate-authority .*none: No such file"),
        ("", "empty", "certificate-authority .*empty is not PEM"),
        ("a", "", "certificate-authority-data is not base64"),
        ("YWJj", "", "certificate-authority-data is not PEM"),
    ],
)
async def test_an_unusable_authority_is_named(amended, tmp_path, data, file, problem):
    (tmp_path / "empty").touch()
    cluster = {"certificate-authority-data": data, "certificate-authority": file}
    with pytest.raises(InputError, match=problem):
        await connect(amended(cluster=cluster)).__aenter__()


async def test_a_key_counts_only_with_a_certificate_and_must_not_be_encrypted(amended, tmp_path):
    async with connect(amended({"client-key": "key"})) as client:
        assert await whoami(client)
    key = ec.generate_private_key(ec.SECP256R1())
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = key.private_bytes(*forms, serialization.BestAvailableEncryption(b"secret"))
    (tmp_path / "key").write_bytes(locked)
    (cluster,) = yaml.safe_load(amended().read_text())["clusters"]
    certificate = {"client-certificate-data": cluster["cluster"]["certificate-authority-data"]}
    with pytest.raises(InputError, match="client-key is encrypted"):
        await connect(amended({"client-key": "key", **certificate})).__aenter__()


async def test_the_server_sees_the_impersonated_user(amended):
    extra = {"example.com/a b%": ["x", "y"]}
    user = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    async with connect(amended(user)) as client:
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        review = json.loads(await client.request("POST", path, {"metadata": {}}))
        assert review["status"]["userInfo"] == {
            "username": "zoë",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": extra,
        }
        with pytest.raises(ApiError, match='"zoë" cannot watch'):
            await anext(client.lines("/api/v1/namespaces", {"watch": "1"}, 30))


def test_status_as_nobody_is_refused(amended):
    dra = Path(sys.executable).with_name("dra")
    command = [dra, "status", "--kubeconfig", amended({"as": "nobody"})]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "You may not list nodes" in result.stderr


async def test_the_certificate_is_checked_against_tls_server_name(amended):
    async with connect(amended(cluster={"tls-server-name": "kubernetes.default"})) as client:
        assert await whoami(client)
    with pytest.raises(InputError, match=r"not valid for 'other\.test'"):
        await connect(amended(cluster={"tls-server-name": "other.test"})).__aenter__()


async def test_in_a_pod_its_service_account_is_used(control_plane, tokens, tmp_path, monkeypatch):
    (cluster,) = yaml.safe_load(control_plane.kubeconfig.read_text())["clusters"]
    (tmp_path / "ca.crt").write_bytes(
        base64.b64decode(cluster["cluster"]["certificate-authority-data"])
    )
    (tmp_path / "token").write_text(tokens[0])
    monkeypatch.setattr(credentials, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", control_plane.server.rpartition(":")[2])
    async with connect() as client:
        assert await whoami(client) == "first"
