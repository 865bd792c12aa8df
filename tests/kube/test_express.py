"""HTTP itself, against a loopback server that answers from a script."""

import asyncio
import contextlib
import gc
import re
import ssl
import weakref
from dataclasses import replace

import pytest

from dra.kube import express
from dra.kube.credentials import Access, Credentials
from dra.kube.errors import ApiError, NeverSent
from dra.kube.transport import Transport
from dra.testing.processes import free_ports

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
LATE = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate"
HANG_UP = None


class Server:
    def __init__(self):
        # For each request, the parts of its answer. After that, all get OK.
        self.script = []
        self.requests = []
        self.connections = 0
        self.express = express.Express()

    async def serve(self, reader, writer):
        self.connections += 1
        try:
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(re.search(rb"Content-Length: (\d+)", head)[1])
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

    def send(self, guard=lambda: None, **access):
        self.access = replace(self.access, **access) if access else self.access
        return self.express.lane(self.access, "/x").send("PUT", "/x", b"{}", "a/b", guard)


@pytest.fixture
async def server():
    scripted = Server()
    async with await asyncio.start_server(scripted.serve, "127.0.0.1") as listening:
        scripted.port = listening.sockets[0].getsockname()[1]
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        scripted.access = Access(f"http://127.0.0.1:{scripted.port}/k8s", "A", tls, None, None, 0)
        yield scripted
        scripted.express.close()


async def test_a_request_has_the_servers_prefix_and_the_latest_token(server):
    await server.send()
    await server.send(authorization="B")
    assert server.requests[1].decode().split("\r\n") == [
        "PUT /k8s/x HTTP/1.1",
        f"Host: 127.0.0.1:{server.port}",
        "User-Agent: dra",
        "Accept: application/json",
        "Authorization: B",
        "Content-Type: a/b",
        "Content-Length: 2",
        "",
        "{}",
    ]
    assert server.connections == 1


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n"


@pytest.mark.parametrize(
    ("parts", "answer", "connections"),
    [
        ([CHUNKED], (200, b"ab", ""), 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", LATE], (200, b"late", ""), 1),
        ([b"HTTP/1.1 204 No Content\r\n\r\n"], (204, b"", ""), 1),
        ([b"HTTP/1.1 429 No\r\nretry-after: 3\r\nContent-Length: 0\r\n\r\n"], (429, b"", "3"), 1),
        ([LATE.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")], (200, b"late", ""), 2),
        ([b"HTTP/1.0 502 Bad\r\n\r\nto the end", HANG_UP], (502, b"to the end", ""), 2),
        ([OK + LATE[:20]], (200, b"ok", ""), 2),
    ],
)
async def test_an_answer_leaves_nothing_behind_for_the_next(server, parts, answer, connections):
    server.script = [parts]
    assert [await server.send(), await server.send()] == [answer, (200, b"ok", "")]
    assert server.connections == connections


@pytest.mark.parametrize(
    "parts", [[HANG_UP], [LATE[:-1], HANG_UP], [CHUNKED[:-5], HANG_UP], [b"SSH-2.0\r\n"]]
)
async def test_a_broken_answer_leaves_the_outcome_unknown(server, parts):
    server.script = [parts]
    with pytest.raises(OSError):
        await server.send()
    assert (await server.send()).body == b"ok"


async def test_the_answer_to_an_abandoned_request_is_not_taken_for_anothers(server):
    arrived, go_on = asyncio.Event(), asyncio.Event()

    async def hesitate():
        arrived.set()
        await go_on.wait()

    server.script = [[hesitate, LATE]]
    abandoned = asyncio.create_task(server.send())
    await arrived.wait()
    abandoned.cancel()
    await asyncio.wait([abandoned])
    go_on.set()
    assert ((await server.send()).body, server.connections) == (b"ok", 2)


async def test_nothing_is_sent_unless_the_guard_returns(server):
    with pytest.raises(ZeroDivisionError):
        await server.send(lambda: 1 / 0)
    await server.send()
    assert len(server.requests) == 1


async def test_new_certificates_or_a_long_pause_take_a_new_connection(server, monkeypatch):
    await server.send()
    await server.send(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    assert server.connections == 2
    monkeypatch.setattr(express, "_IDLE_SECONDS", -1)
    await server.send()
    assert server.connections == 3


async def test_a_refused_connection_is_known_to_have_had_no_effect(server):
    with pytest.raises(NeverSent, match="cannot connect"):
        await server.send(server=f"http://127.0.0.1:{free_ports(1)[0]}")


@pytest.mark.parametrize(
    ("path", "access"),
    [
        ("/a b", {}),
        ("/a\r\nb", {}),
        ("/é", {}),
        ("/x", {"authorization": "a\r\nb"}),
        ("/x", {"proxy": "http://127.0.0.1:1"}),
        ("/x", {"server": "http://user:secret@127.0.0.1:1"}),
    ],
)
async def test_anything_unusual_is_left_to_the_general_client(server, path, access):
    await server.send()
    assert server.express.lane(replace(server.access, **access), path) is None


async def test_a_lost_connection_is_freed_without_the_collector(server):
    await server.send()
    connection = weakref.ref(server.express.lane(server.access, "/x")._idle[0])
    server.script = [[HANG_UP]]
    gc.disable()
    try:
        with contextlib.suppress(OSError):
            await server.send()
        await server.send()
        assert connection() is None
    finally:
        gc.enable()


async def test_no_lane_opens_after_the_close(server):
    server.express.close()
    assert server.express.lane(server.access, "/x") is None


async def test_a_server_that_is_no_url_is_left_to_the_general_client(server):
    await server.send()
    broken = replace(server.access, server="http://127.0.0.1:port")
    assert [server.express.lane(broken, "/x") for _ in range(2)] == [None, None]


@pytest.mark.parametrize(("first", "maybe_applied"), [([HANG_UP], True), (401, False)])
async def test_a_repeated_write_asks_the_guard_and_remembers_what_may_have_landed(
    server, tmp_path, first, maybe_applied
):
    def refusal(status):
        return [b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status]

    def write_token(token):
        (tmp_path / "config").write_text(
            "current-context: c\n"
            "contexts: [{name: c, context: {cluster: c, user: c}}]\n"
            f"clusters: [{{name: c, cluster: {{server: '{server.access.server}'}}}}]\n"
            f"users: [{{name: c, user: {{token: {token}}}}}]\n"
        )

    server.script = [refusal(401) if first == 401 else first, refusal(409)]
    write_token("old")
    credentials = Credentials(tmp_path / "config", None)
    await credentials.current()
    write_token("new")
    transport = Transport(credentials, timeout=60, attempts=2)
    sent_before_guard = []
    transport.guard = lambda: sent_before_guard.append(len(server.requests))
    with pytest.raises(ApiError) as raised:
        await transport.request("PUT", "/x", {})
    await transport.close()
    assert (raised.value.status, raised.value.maybe_applied) == (409, maybe_applied)
    assert sent_before_guard == [0, 1]
    assert (b"Bearer new" in server.requests[1]) == (first == 401)
