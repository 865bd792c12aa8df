"""`dra defrag` on files, `dra plan --add-nodes` and `--live`, and the advice of `dra explain`."""

import asyncio

import pytest

from dra.testing import shapes
from tests.scheduler.defrag.scenes import Scene
from tests.scheduler.support import GPU
from tests.support.commands import EXAMPLES, dra, limited_user, write
from tests.support.documents import document
from tests.test_manual import blocks

MOVE = {"namespace": "ns", "name": "b-0", "from": "b", "to": "a"}


@pytest.fixture
def run(tmp_path):
    return lambda scene, *words: dra(*words, "-f", write(tmp_path, *scene.documents))


def scattered():
    return Scene(a=[2, 2], b=[3]).waiting("big", 8)


def test_defrag_prints_the_moves_and_who_starts(run):
    result = run(scattered(), "defrag", "-o", "json")
    starts = [{"namespace": "ns", "name": "big", "node": "b"}]
    assert (result.code, result.json) == (0, {"moves": [MOVE], "starts": starts})
    assert run(scattered(), "defrag").out.splitlines() == [
        "move ns/b-0: b -> a",
        "start ns/big on b",
        "After 1 move, 1 of 1 waiting pod can start.",
    ]


def test_defrag_for_one_pod_leaves_the_others_waiting(run):
    scene = scattered().waiting("later", 8)
    everyone, one = run(scene, "defrag"), run(scene, "defrag", "later", "-ojson")
    assert (everyone.code, "No moves help: ns/later" in everyone.out) == (1, True)
    assert (one.code, [start["name"] for start in one.json["starts"]]) == (0, ["later"])


def test_defrag_says_that_a_named_pod_already_runs(run):
    result = run(scattered(), "defrag", "b-0")
    assert (result.code, result.out.strip()) == (0, "No pod to make room for.")
    assert "pod ns/b-0 is already on node b" in result.err


@pytest.mark.parametrize("uid", [{"uid": "web"}, {}], ids=["dump", "manifest"])
@pytest.mark.parametrize(("limit", "moves"), [(0, []), (1, [MOVE])])
def test_no_move_makes_a_job_fail(run, limit, moves, uid):
    scene = Scene(a=[], b=[]).running("fixed", "a", 4, owner=None).waiting("big", 8)
    scene.running("b-0", "b", 3, owner=("batch/v1", "Job"))
    spec = {"backoffLimit": limit, "template": {"spec": {"containers": [{}]}}}
    scene.documents.append(document("Job", "web", {"namespace": "ns", **uid}, spec=spec))
    assert run(scene, "defrag", "-ojson").json["moves"] == moves


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("defrag --apply", "--apply acts on a cluster"),
        ("defrag -n ns", "no POD is given"),
        ("defrag bigg", "Did you mean ns/big?"),
        ("plan --add-nodes a", "takes NODE=N"),
        ("plan --add-nodes a=-1", "takes NODE=N"),
        ("plan --add-nodes z=1", "There is no node z"),
        ("plan --add-nodes a=9000 --add-nodes b=9000", "over the limit of 10,000"),
        ("plan --context other", "Without --live"),
    ],
)
def test_bad_arguments(run, words, error):
    result = run(scattered(), *words.split())
    assert (result.code, error in result.err) == (2, True)


def test_added_nodes_are_empty_and_have_devices_of_their_own(run):
    gone = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    scene = Scene().node("a", unschedulable=True, taints=[gone]).running("old", "a", 8)
    scene.gang("g", 3, 8, "rack")
    assert run(scene, "plan", "--add-nodes", "a=2").code == 1
    pods = run(scene, "plan", "--add-nodes", "a=3", "-ojson").json["pods"]
    pools = {(pod["node"], each["pool"]) for pod in pods for each in pod["claims"][pod["name"]]}
    assert pools == {(f"a-new-{number}",) * 2 for number in (1, 2, 3)}


def test_added_nodes_bring_no_copy_of_a_pool_that_others_reach_too(run):
    scene = Scene(a=[], b=[]).waiting("one", 8).waiting("two", 8)
    scene.documents = [each for each in scene.documents if each["kind"] != "ResourceSlice"]
    devices = [{"name": f"gpu-{number}"} for number in range(8)]
    pool = {"name": "fabric", "resourceSliceCount": 1}
    spec = {"driver": GPU, "allNodes": True, "pool": pool, "devices": devices}
    scene.documents.append(document("ResourceSlice", "fabric", spec=spec))
    assert "1 of 2 pods placed" in run(scene, "plan", "--add-nodes", "a=1").out


def test_explain_gives_moves_and_nodes(run):
    answer = run(scattered(), "explain", "big", "-ojson").json
    assert (answer["moves"], answer["addNodes"]) == ([MOVE], {"like": "a", "count": 1})
    text = run(scattered(), "explain", "big").out
    assert "ns/b-0: b -> a" in text
    assert "Add 1 node like a" in text


@pytest.mark.parametrize(
    ("scene", "pod", "like", "count"),
    [
        # Rack b has one of the three nodes already.
        (Scene(a1=[8], a2=[8], b1=[], b2=[8]).gang("g", 3, 8, "rack"), "g-1", "b1", 2),
        # Two pods are ahead of it.
        (Scene(a=[8]).waiting("x", 8).waiting("y", 8).waiting("z", 8), "z", "a", 3),
        (Scene().node("a", 4).node("b", 8).running("x", "b", 8).gang("g", 6, 4), "g-0", "b", 3),
    ],
)
def test_the_advised_nodes_suffice_and_fewer_do_not(run, scene, pod, like, count):
    answer = run(scene, "explain", pod, "-ojson").json
    assert (answer["addNodes"], "moves" in answer) == ({"like": like, "count": count}, False)
    assert run(scene, "plan", f"--add-nodes={like}={count}").code == 0
    assert run(scene, "plan", f"--add-nodes={like}={count - 1}").code == 1


def test_explain_advises_nothing_that_would_not_help(run):
    answer = run(Scene(a=[2], b=[3]).waiting("huge", 9), "explain", "huge", "-ojson").json
    assert not answer.keys() & {"moves", "addNodes"}


@pytest.mark.kubernetes(once=True)
async def test_a_live_plan_starts_from_the_cluster(cluster, tmp_path):
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_node("n1")
    await cluster.add_slice("n1", GPU, ["gpu-0", "gpu-1"])
    await cluster.add_slice("removed", GPU, ["gpu-0"])
    await cluster.add_template("gpu", "gpu")
    scheduler = await cluster.run_scheduler()
    running = await cluster.add_pod("running", templates=["gpu"])
    await cluster.bound(running)
    await scheduler.stop()
    spec = shapes.pod_spec(cluster.minor, (), ["gpu"], {})
    here = {"namespace": cluster.namespace}
    files = write(
        tmp_path,
        document("Pod", "running", here, spec=spec),
        document("Deployment", "web", here, spec={"replicas": 2, "template": {"spec": spec}}),
    )

    async def plan(*words, kubeconfig=cluster.kubeconfig):
        return await asyncio.to_thread(dra, "plan", "--live", "--kubeconfig", kubeconfig, *words)

    async def nodes(*words):
        return {pod["name"]: pod["node"] for pod in (await plan("-ojson", *words)).json["pods"]}

    assert await nodes() == {}
    assert await nodes("-f", files) == {"web-0": "n1", "web-1": None}
    assert all((await nodes("-f", files, "--add-nodes", "n1=1")).values())
    await cluster.add_pod("pending", templates=["gpu"])
    assert await nodes("-f", files) == {"pending": "n1", "web-0": None, "web-1": None}
    partly = await plan(kubeconfig=await limited_user(cluster, everywhere=["nodes"]))
    assert (partly.code, "Ask for the right" in partly.err) == (2, True)


def test_the_manuals_examples_print_what_it_shows(monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    examples = blocks("docs/making-room.md", "console")
    assert len(examples) == 2
    for example in examples:
        command, _, shown = example.removeprefix("$ dra ").partition("\n")
        assert dra(*command.split()).out == shown
