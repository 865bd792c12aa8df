"""HTTP itself, against a loopback server that answers from a script."""

import asyncio
import json
import re
import ssl
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dra.kube.credentials import Credentials
from dra.kube.errors import ApiError, NeverSent
from dra.kube.transport import Transport
from dra.testing.processes import free_ports
from tests.kube.support import write_kubeconfig

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
LATE = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate"
HANG_UP = None


class Server:
    def __init__(self):
        # For each request, the parts of its answer. After that, all get OK.
        self.script = []
        self.requests = []
        self.connections = 0

    async def serve(self, reader, writer):
        self.connections += 1
        try:
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                length = int((re.search(rb"Content-Length: (\d+)", head) or [0, 0])[1])
                self.requests.append(head + await reader.readexactly(length))
                for part in self.script.pop(0) if self.script else [OK]:
                    if isinstance(part, bytes):
                        writer.write(part)
                    elif part is HANG_UP:
                        writer.close()
                    else:
                        await part()
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


@pytest.fixture
async def server():
    scripted = Server()
    async with await asyncio.start_server(scripted.serve, "127.0.0.1") as listening:
        scripted.url = f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        yield scripted


@pytest.fixture
def configure(server, tmp_path):
    def write(user=None, **cluster):
        cluster = {"server": f"{server.url}/k8s"} | cluster
        return write_kubeconfig(tmp_path / "config", cluster, user or {"token": "old"})

    return write


@pytest.fixture
async def transport(configure):
    made = Transport(Credentials(configure(), None), timeout=60, attempts=1)
    yield made
    await made.close()


def refusal(status):
    return [b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status]


async def test_every_kind_of_request_has_the_prefix_and_the_kubeconfigs_headers(
    server, transport, configure
):
    configure({"token": "t", "as": "nobody"}, **{"disable-compression": True})
    await transport.request("GET", "/x")
    await transport.request("POST", "/x", {})
    await transport.urgent_request("PUT", "/x", {}, 60)
    assert [line async for line in transport.lines("/x", {}, 60)] == []
    assert [chunk async for chunk in transport.chunks("/x", {}, 60, "a/b")] == [b"ok"]
    expected = {
        b"Authorization: Bearer t",
        b"Impersonate-User: nobody",
        b"Accept-Encoding: identity",
    }
    assert len(server.requests) == 5
    for request in server.requests:
        assert request.split()[1] == b"/k8s/x"
        assert expected <= set(request.split(b"\r\n"))


@pytest.mark.parametrize("parts", [[HANG_UP], [LATE[:-1], HANG_UP], [b"SSH-2.0\r\n\r\n"]])
async def test_a_broken_answer_leaves_the_outcome_unknown(server, transport, parts):
    server.script = [[OK], parts]
    await transport.request("PUT", "/x", {})
    with pytest.raises(ApiError) as raised:
        await transport.request("PUT", "/x", {})
    assert (raised.value.maybe_applied, len(server.requests)) == (True, 2)


async def test_the_guard_is_asked_after_connecting_and_only_for_ordinary_writes(server, transport):
    def guard():
        raise ZeroDivisionError

    transport.guard = guard
    with pytest.raises(ZeroDivisionError):
        await transport.request("POST", "/x", {})
    await transport.request("GET", "/x")
    await transport.urgent_request("PUT", "/x", {}, 60)
    assert [request.split()[0] for request in server.requests] == [b"GET", b"PUT"]
    assert server.connections == 2


async def test_a_refused_connection_is_known_to_have_had_no_effect(transport, configure):
    configure(server=f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(NeverSent, match="cannot connect") as raised:
        await transport.request("PUT", "/x", {})
    assert not raised.value.maybe_applied


async def test_a_proxy_that_refuses_is_named_without_its_password(server, transport, configure):
    proxy = server.url.replace("//", "//user:hunter2@")
    configure(server=server.url.replace("http", "https"), **{"proxy-url": proxy})
    server.script = [refusal(407)]
    with pytest.raises(NeverSent, match=f"through the proxy {server.url}: HTTP 407$"):
        await transport.request("GET", "/x")
    assert server.requests[0].startswith(b"CONNECT")
    assert b"Proxy-Authorization: Basic" in server.requests[0]
    assert b"Bearer" not in server.requests[0]


@pytest.mark.parametrize(("first", "maybe_applied"), [([HANG_UP], True), (401, False)])
async def test_a_repeated_write_asks_the_guard_and_remembers_what_may_have_landed(
    server, configure, first, maybe_applied
):
    server.script = [refusal(401) if first == 401 else first, refusal(409)]
    credentials = Credentials(configure(), None)
    await credentials.current()
    configure({"token": "new"})
    transport = Transport(credentials, timeout=60, attempts=2)
    sent_before_guard = []
    transport.guard = lambda: sent_before_guard.append(len(server.requests))
    with pytest.raises(ApiError) as raised:
        await transport.request("PUT", "/x", {})
    await transport.close()
    assert (raised.value.status, raised.value.maybe_applied) == (409, maybe_applied)
    assert sent_before_guard == [0, 1]
    assert (b"Bearer new" in server.requests[1]) == (first == 401)


def self_signed():
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=me")
    valid = datetime(2020, 1, 1), datetime(2100, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    pem = serialization.Encoding.PEM
    return (
        certificate.sign(key, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


@pytest.mark.parametrize("source", ["files", "plugin"])
async def test_a_client_certificate_is_presented(transport, configure, tmp_path, source):
    certificate, key = self_signed()
    (both := tmp_path / "both.pem").write_bytes(certificate + key)
    api = {"apiVersion": "client.authentication.k8s.io/v1"}
    status = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
    (answer := tmp_path / "answer").write_text(json.dumps(api | {"status": status}))
    users = {
        "files": {"client-certificate": "both.pem", "client-key": "both.pem"},
        "plugin": {"exec": api | {"command": "cat", "args": [str(answer)]}},
    }
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=both)
    tls.load_cert_chain(both)
    tls.verify_mode = ssl.CERT_REQUIRED
    async with await asyncio.start_server(Server().serve, "127.0.0.1", ssl=tls) as listening:
        url = f"https://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        configure(users[source], server=url, **{"insecure-skip-tls-verify": True})
        assert await transport.request("GET", "/x") == b"ok"
        await transport.close()
