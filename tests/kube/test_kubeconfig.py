"""What each field of a kubeconfig comes to. Nothing here makes a connection."""

import asyncio
import json
import os
import pty
import sys

import pytest

from dra.api.errors import InputError
from dra.kube import credentials
from dra.kube.credentials import Credentials, context_namespaces
from tests.kube.support import write_kubeconfig

SERVER = "https://api.cluster.test:6443"
PROXY = "http://proxy.test:3128"
EXEC_API = "client.authentication.k8s.io/v1"
ANSWER = json.dumps({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": {"token": "got"}})


@pytest.fixture
def configured(tmp_path, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)

    def write(user=None, cluster=None):
        cluster = {"server": SERVER} | (cluster or {})
        return Credentials(write_kubeconfig(tmp_path / "config", cluster, user), None)

    return write


async def authorization(loaded):
    return dict((await loaded.current()).headers).get("Authorization")


def plugin(script="", answer=ANSWER, **fields):
    arguments = ["-c", f"{script}\necho '{answer}'"]
    return {"exec": {"apiVersion": EXEC_API, "command": "sh", "args": arguments} | fields}


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (None, None),
        ({"token": "inline", "tokenFile": "token"}, "Bearer filed"),
        ({"token": "inline", "tokenFile": "missing"}, "Bearer inline"),
        ({"token": "", "tokenFile": "token"}, "Bearer filed"),
        ({"token": "inline"} | plugin("exit 1"), "Bearer inline"),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        (plugin(env=None), "Bearer got"),
    ],
)
async def test_which_credential_counts(configured, tmp_path, user, expected):
    (tmp_path / "token").write_text("filed\n")
    assert await authorization(configured(user)) == expected


async def test_no_secret_is_sent_in_the_clear_to_another_host(configured):
    loaded = configured({"token": "t"}, {"server": "http://api.cluster.test"})
    assert await authorization(loaded) is None


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        (
            {"auth-provider": {"name": "azure"}},
            {},
            "auth-provider azure is not supported",
        ),
        ({"as-groups": ["a"]}, {}, "need `as`"),
        ({"as": "a", "as-groups": "hunter2"}, {}, "as-groups: Input should be"),
        ({"token": "hunter2\nmore"}, {}, "Authorization header has a control character"),
        ({"token": "hunter2", "username": "a"}, {}, "both a token and a username"),
        ({"tokenFile": "missing"}, {}, "cannot read tokenFile"),
        ({"client-certificate": "c"}, {}, "no client-key"),
        ({}, {"proxy-url": "socks5://a:hunter2@proxy.test"}, "proxy-url names a SOCKS proxy"),
        ({}, {"proxy-url": "a:hunter2@proxy.test"}, "proxy-url is not a URL"),
        ({}, {"server": "api.cluster.test:6443"}, "server is not a URL"),
        ({}, {"insecure-skip-tls-verify": True, "certificate-authority": "a"}, "both insecure"),
        (plugin(apiVersion="client.authentication.k8s.io/v1alpha1"), {}, "exec.apiVersion"),
        (plugin(command="./none", installHint="Get it\nfrom IT."), {}, "Get it from IT."),
        (plugin(interactiveMode="Always"), {}, "stdin is not a terminal"),
        (plugin(answer="hunter2"), {}, "did not print an ExecCredential"),
        (plugin(answer=ANSWER.replace("v1", "v1beta1")), {}, f"did not answer in {EXEC_API}"),
        (plugin(answer=ANSWER.replace("got", "")), {}, "neither a token nor a certificate"),
        (plugin(answer=ANSWER.replace("token", "clientKeyData")), {}, "only one of"),
    ],
)
async def test_what_cannot_be_used_is_refused_by_name(configured, user, cluster, cause):
    with pytest.raises(InputError) as raised:
        await configured(user, cluster).current()
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


async def test_several_files_merge_and_each_path_starts_from_its_own(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/token").write_text("second")
    (empty := tmp_path / "empty").write_text("# Nothing yet.\n")
    (first := tmp_path / "first").write_text(
        "contexts: [{name: x, context: {cluster: c, user: u, namespace: ours}}]", "utf-16"
    )
    second = write_kubeconfig(tmp_path / "sub/config", {"server": SERVER}, {"tokenFile": "token"})
    third = write_kubeconfig(tmp_path / "third", {"server": "https://other.test"}, {"token": "t"})
    monkeypatch.setenv("KUBECONFIG", f"{empty}:{first}::{tmp_path}/none:{second}:{third}")
    loaded = Credentials(None, None)
    assert (await loaded.current()).server == SERVER
    assert await authorization(loaded) == "Bearer second"
    assert context_namespaces(None) == {"x": loaded.namespace()} == {"x": "ours"}


async def test_a_plugins_prompt_is_shown_while_it_waits(configured, tmp_path, capfd):
    script = f"echo 'Enter ABCD' >&2; until [ -e {tmp_path}/done ]; do sleep 0.02; done"
    loading = asyncio.create_task(authorization(configured(plugin(script))))
    try:
        async with asyncio.timeout(30):
            while "Enter ABCD" not in capfd.readouterr().err:
                await asyncio.sleep(0.02)
    finally:
        (tmp_path / "done").touch()
    assert await loading == "Bearer got"


@pytest.mark.parametrize(
    ("mode", "read"), [("IfAvailable", True), ("Always", True), ("Never", False)]
)
async def test_a_plugin_gets_the_terminal_if_it_may(configured, tmp_path, mode, read):
    script = f'read code; echo "$code $KUBERNETES_EXEC_INFO" > {tmp_path}/seen'
    stdin, (keyboard, terminal) = os.dup(0), pty.openpty()
    os.write(keyboard, b"1234\n")
    os.dup2(terminal, 0)
    try:
        await configured(plugin(script, interactiveMode=mode)).current()
    finally:
        os.dup2(stdin, 0)
        for descriptor in (stdin, keyboard, terminal):
            os.close(descriptor)
    code, _, request = (tmp_path / "seen").read_text().partition(" ")
    assert (code == "1234", json.loads(request)["spec"]) == (read, {"interactive": read})


async def test_a_plugin_is_told_of_the_cluster_if_it_asks(configured, tmp_path):
    told = {"server": SERVER, "tls-server-name": "api", "proxy-url": PROXY}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    user = plugin(
        'echo "$KUBERNETES_EXEC_INFO" > $SEEN',
        provideClusterInfo=True,
        env=[{"name": "SEEN", "value": f"{tmp_path}/seen"}],
    )
    await configured(user, told | {"extensions": extensions}).current()
    spec = json.loads((tmp_path / "seen").read_text())["spec"]
    assert spec["cluster"] == told | {"config": {"audience": "a"}}


async def test_a_login_without_an_expiry_lasts_until_it_is_refused(
    configured, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "_REFRESH_SECONDS", 0)
    loaded = configured(plugin(f"echo run >> {tmp_path}/runs"))
    await loaded.current()
    access = await loaded.current()
    assert (tmp_path / "runs").read_text().count("run") == 1
    loaded.refused(access)
    await loaded.current()
    assert (tmp_path / "runs").read_text().count("run") == 2


async def test_a_plugin_that_hangs_is_given_up(configured, monkeypatch):
    monkeypatch.setattr(credentials, "_LOGIN_TIMEOUT", 0.05)
    user = plugin(command=sys.executable, args=["-c", "import time; time.sleep(60)"])
    with pytest.raises(InputError, match="did not finish"):
        await configured(user).current()


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("192.0.2.7", "", True),
        ("192.0.2.7", "a.test, 192.0.2.0/24", False),
        ("192.0.2.7", "192.0.2.128/25,2001:db8::/32", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", False),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
        ("api.cluster.test", "Cluster.test", False),
        ("api.cluster.test", "*.cluster.test", False),
        ("api.cluster.test", "uster.test,api.cluster.test:1", True),
        ("api.cluster.test", "api.cluster.test:443", False),
        ("cluster.test", ".cluster.test", True),
        ("cluster.test", "a.test,*", False),
        ("127.0.0.1", "", False),
    ],
)
async def test_no_proxy_is_read_as_go_reads_it(configured, monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    monkeypatch.setenv("https_proxy", "http://second.test")
    monkeypatch.setenv("no_proxy", no_proxy)
    access = await configured(cluster={"server": f"https://{server}"}).current()
    assert str(access.proxy) == (PROXY if proxied else "None")


async def test_proxy_url_goes_before_the_environment(configured, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5h://proxy.test")
    with pytest.raises(InputError, match="HTTPS_PROXY names a SOCKS proxy"):
        await configured().current()
    monkeypatch.setenv("NO_PROXY", "*")
    assert str((await configured(cluster={"proxy-url": PROXY}).current()).proxy) == PROXY
