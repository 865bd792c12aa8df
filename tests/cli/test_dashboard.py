"""The dashboard's server. tests/browser has the page."""

import random
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest

from dra.cli.dashboard import server
from dra.cli.dashboard.documents import Documents
from dra.cli.dashboard.kept_snapshot import KeptSnapshot
from dra.cli.dashboard.server import is_own_host, serving
from dra.cli.dashboard.sources import FileSource
from dra.cli.inquiry import SchedulerOptions
from dra.cli.reading import CommandInput, read_files
from dra.scheduler.config import SchedulerConfig
from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.commands import CLUSTER, TRAINING, dra, write
from tests.support.team_cluster import A100, H100, cards, partitioned, running, team_cluster


@asynccontextmanager
async def served(*files, listen="127.0.0.1:0"):
    source = FileSource([*map(str, files)])
    async with (
        serving(source, SchedulerOptions(SchedulerConfig(), (), ""), listen) as site,
        aiohttp.ClientSession(site.url) as session,
    ):
        yield session


async def document(session, path):
    return await (await session.get(f"/api/{path}")).json()


@pytest.mark.parametrize(
    ("header", "listening_on", "accepted"),
    [
        ("127.0.0.1:8642", "127.0.0.1", True),
        ("LocalHost:9", "127.0.0.1", True),
        ("[::1]:8642", "::1", True),
        ("other.example:8642", "127.0.0.1", False),
        ("localhost.other.example", "127.0.0.1", False),
        ("other.example@localhost", "127.0.0.1", False),
        ("192.0.2.1", "127.0.0.1", False),
        ("", "127.0.0.1", False),
        ("[", "127.0.0.1", False),
        ("192.0.2.1:8642", None, True),
        ("other.example", None, False),
        ("gpus.example:80", "gpus.example", True),
    ],
)
def test_only_its_own_names_are_accepted(header, listening_on, accepted):
    assert is_own_host(header, listening_on) is accepted


async def test_it_only_reads_and_serves_only_its_own():
    async with served(CLUSTER) as session:
        for path in ("/", "/api/status", "/api/devices"):
            assert (await session.get(path, headers={"Host": "other.example"})).status == 403
            assert (await session.post(path)).status == 405
            answer = await session.get(path)
            assert answer.status == 200
            assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
        for path in ("/server.py", "/..%2Fserver.py", "/api/reading"):
            assert (await session.get(path)).status == 404
        for kind in ("node", "pool", "pod", "claim"):
            assert await document(session, f"{kind}?name=absent") is None


async def test_it_says_what_explain_says():
    explained = dra("explain", "train-2", "-f", CLUSTER, TRAINING, "-o", "json").json
    async with served(CLUSTER, TRAINING) as session:
        groups = (await document(session, "waiting"))["groups"]
        assert [group["kind"] for group in groups] == ["constraint", "fits"]
        assert (await document(session, "pod?name=default/train-2")).items() >= explained.items()
        # The plans have left no mark on the map.
        [driver] = (await document(session, "devices"))["drivers"]
        assert [card["state"] for row in driver["nodes"] for card in row["cards"]].count(
            "free"
        ) == 6


async def test_free_cards_are_told_apart_by_model_and_by_whether_they_can_be_used(tmp_path):
    scene = Scene()
    for name in ("idle", "partly", "no-cpu", "cordoned"):
        scene.node(name, cards(H100, 4), cpu=9)
    scene.objects[-2]["spec"] = {"unschedulable": True}
    running(scene, "a", "small", "partly", "gpu-0", cpu=2)
    running(scene, "a", "greedy", "no-cpu", "gpu-0", "gpu-1", cpu=8)
    devices, sets = partitioned(1)
    scene.node("split", devices, sharedCounters=sets)
    running(scene, "b", "part", "split", "gpu-0-quarter-0", cpu=2)
    async with served(write(tmp_path, *scene.objects)) as session:
        found = await document(session, "teams")
    fields = ("model", "total", "held", "idle", "scattered", "stranded")
    assert [[each[field] for field in fields] for each in found["models"]] == [
        [A100, 1, 1, 0, 0, 0],
        [H100, 16, 3, 4, 3, 6],
    ]
    assert found["namespaces"] == {"a": {H100: 3}, "b": {A100: 0.25}}


def test_the_kept_snapshot_gives_the_answers_of_a_new_one(tmp_path):
    everything = read_files([str(write(tmp_path, *team_cluster().objects))]).objects
    kept, chance = KeptSnapshot(), random.Random(1)
    for _ in range(12):
        # Some go, some come back, and some have a new version.
        objects = [obj for obj in everything if chance.random() < 0.9]
        objects = [obj.replace() if chance.random() < 0.1 else obj for obj in objects]
        reading = CommandInput(objects, [])
        old, new = (Documents(reading, None, None, each) for each in (kept, KeptSnapshot()))
        assert (old.devices(), old.teams()) == (new.devices(), new.teams())


async def test_a_taken_default_port_is_no_obstacle(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(server, "_DEFAULT_ADDRESS", f"127.0.0.1:{taken.getsockname()[1]}")
        async with served(CLUSTER, listen=None) as session:
            answer = await session.get("/")
    assert (answer.status, answer.url.host) == (200, "127.0.0.1")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-f", "absent.yaml"], "absent.yaml"),
        (["-f", CLUSTER, "--listen", "8080"], "HOST:PORT"),
        (["-f", CLUSTER, "--context", "c"], "--context"),
        (["-f", CLUSTER, "--policy", "absent"], "absent"),
        (["--kubeconfig", "absent"], "absent"),
    ],
)
def test_bad_input_exits_with_2(words, cause, monkeypatch):
    monkeypatch.setattr("dra.cli.garbage.collect_seldom", lambda: None)
    result = dra("dashboard", *words)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
