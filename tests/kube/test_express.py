"""HTTP itself, against a loopback server that answers from a script."""

import asyncio
import re
import ssl
from dataclasses import replace

import pytest

from dra.kube import express
from dra.kube.credentials import Access
from dra.kube.errors import NeverSent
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
