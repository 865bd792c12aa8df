import asyncio
import io

import pytest
from rich.console import Console
from rich.text import Text

from dra.api.claims import negotiation_envelope
from dra.cli.status_map import print_map
from dra.scheduler.offline.occupancy import occupancy
from dra.scheduler.snapshot.snapshot import Snapshot
from dra_example.fabric import RACK, Fabric
from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.commands import CLUSTER, ODD_TEXT, dra, limited_user, write
from tests.support.device_bench import (
    counter_set,
    device,
    gpus,
    holding,
    model,
    node_slice,
    partition,
    shared,
)
from tests.support.random_devices import GPU


def drawn(scene, **options):
    """On a terminal of 80 columns."""
    console = Console(file=io.StringIO(), width=80, force_terminal=True, color_system="standard")
    print_map(console, occupancy(Snapshot(map(model, scene.objects))), **options)
    assert "\x1b[" in console.file.getvalue()
    lines = Text.from_ansi(console.file.getvalue()).plain.splitlines()
    assert max(map(len, lines)) <= 80
    return lines


def fleet(nodes, prefix="n"):
    """Node k has its first k % 9 devices held, each by a pod of its own."""
    scene = Scene()
    for k in range(nodes):
        scene.node(f"{prefix}{k}", gpus(8))
        for n in range(k % 9):
            scene.held(f"job-{k}-{n}", f"{prefix}{k}", [n], [f"job-{k}-{n}"], f"team-{n}")
    return scene


def varied():
    scene = Scene()
    broken = device("broken", spec={"taints": [{"key": "hot", "effect": "NoSchedule"}]})
    parts = [partition(name, "card", memory=4) for name in ("left", "overlap")]
    devices = [broken, device("free"), *parts, shared("nic", bandwidth="10")]
    scene.node("n1", devices, sharedCounters=[counter_set("card", memory=4)])
    scene.node("n2")
    scene.add(holding("a", "n1", "left", pod="a"))
    scene.add(holding("b", "n1", "nic", pod="b", shareID="1", consumedCapacity={"bandwidth": "2"}))
    scene.add(node_slice("rack", gpus(2), "far.example.com", nodeName="", allNodes=True))
    seat = scene.add(holding("seat", "negotiated", "seat-1", pod="c", driver="seats.example.com"))
    envelope = negotiation_envelope("seats.example.com", None, shareable=True).wire()
    seat["status"]["allocation"]["devices"]["config"] = [envelope]
    return scene


def test_json_tells_holders_and_fragmentation():
    result = dra("status", "-f", CLUSTER, "-o", "json")
    [driver] = result.json["drivers"]
    assert (result.code, driver["total"], driver["free"], driver["held"]) == (0, 8, 6, 2)
    assert driver["fragmentation"] == {
        "idleNodes": 1,
        "partlyUsedNodes": 1,
        "scattered": 2,
        "mostOnOneNode": 4,
        "mostOnOneNuma": 2,
    }
    holder = {"namespace": "research", "claim": "notebook-gpus", "pods": ["notebook"]}
    devices = result.json["nodes"][0]["devices"]
    assert [each["holders"] for each in devices] == [[], [holder], [holder], []]


def test_every_state_has_a_mark_of_its_own(tmp_path):
    shown = "\n".join(drawn(varied()))
    assert "n1  1 free  !.A~  A default/a  ~ default/b" in shown
    assert "! tainted with hot: n1/broken" in shown
    assert "rack  2 free  ..  (from 2 nodes)" in shown
    assert "default/c: seat-1 (on every node)" in shown
    found = dra("status", "-o", "json", "-f", write(tmp_path, *varied().objects)).json
    states = [each["state"] for each in found["nodes"][0]["devices"]]
    assert states == ["unusable", "free", "held", "shared", "overlapped"]
    assert [(each["pool"], each["reachingNodes"]) for each in found["networkPools"]] == [
        ("rack", 2)
    ]
    assert [(each["claim"], each["devices"]) for each in found["negotiated"]] == [
        ("seat", ["seat-1"])
    ]


@pytest.mark.parametrize("prefix", ["n", "ip-192-168-153-160.eu-central-1.compute.internal-"])
def test_at_eight_nodes_every_holder_is_named(prefix):
    lines = drawn(fleet(8, prefix))
    assert any(f"{prefix}5  3 free  ABCD E..." in line for line in lines)
    assert sum(line.count(" team-") for line in lines) == sum(range(8))


def test_five_hundred_nodes_fit_on_a_screen():
    lines = drawn(fleet(500))
    grid = "".join("".join(line.split()[1:]) for line in lines if line.startswith("  n"))
    assert grid == (".7654321#" * 56)[:500]
    assert len(lines) <= 24


def test_a_large_cluster_can_be_shown_in_full_or_by_node(tmp_path):
    path = write(tmp_path, *fleet(50).objects)
    assert "team-0/job-47-0" not in dra("status", "-f", path).out
    assert "team-0/job-47-0" in dra("status", "-f", path, "--all").out
    one = dra("status", "-f", path, "--node", "n47").out
    assert one.count("/job-47-") == one.count("/job-") == 2
    assert dra("status", "-f", path, "--node", "n50").code == 2


def test_a_node_with_many_devices_wraps_and_loses_none():
    scene = Scene()
    scene.node("n1", [device(f"gpu-{n}") for n in range(128)])
    for n in range(30):
        scene.held(f"c{n}", "n1", [n])
    lines = drawn(scene)
    assert "".join(lines[2:4]).replace(" ", "") == "ABCDEFGHIJKLMNOPQRSTUVWXYZ####" + "." * 98
    assert "# claim default/c29" in "".join(lines)


def test_problems_are_listed_and_users_text_stays_text():
    scene = Scene()
    scene.node("n1", gpus(1))
    scene.held("a", "n1", [0], [ODD_TEXT])
    scene.held("b", "n1", [0, 7])
    shown = " ".join(" ".join(drawn(scene)).split())
    assert "device gpu-0 is overbooked by default/[red]x[/red]\\x1b[2J" in shown
    assert "device gpu-7 is held but not published" in shown


async def status(kubeconfig, *words):
    return await asyncio.to_thread(dra, "status", "--kubeconfig", kubeconfig, *words)


async def test_a_live_cluster_shows_negotiated_allocations(cluster):
    await cluster.add_node("n1", {RACK: "a"})
    await cluster.add_class("fabric", Fabric.driver)
    await cluster.run_scheduler()
    await cluster.run_controller(Fabric())
    await cluster.bound(await cluster.add_pod("p", [await cluster.add_claim("c", "fabric")]))
    result = await status(cluster.kubeconfig, "-o", "json")
    [held] = result.json["negotiated"]
    assert (held["driver"], held["pods"], held["nodes"]) == (Fabric.driver, ["p"], ["n1"])
    assert (result.code, result.err) == (0, "")


@pytest.mark.kubernetes(since="1.31", once=True)
async def test_devices_are_not_called_free_when_claims_are_hidden(cluster):
    await cluster.add_node("n1")
    await cluster.add_slice("n1", GPU, ["gpu-0", "gpu-1"])
    assert "n1  2 free  .." in (await status(cluster.kubeconfig)).out
    user = await limited_user(cluster, everywhere=["resourceslices"])

    async def authorized():
        result = await status(user)
        assert "resourceslices" not in result.err
        return result

    result = await cluster.wait_for(authorized)
    assert result.code == 0
    assert "you may not list nodes, resourceclaims" in result.err
    assert "n1  ? free  ??\n" in result.out
    assert "Fragmentation" not in result.out
