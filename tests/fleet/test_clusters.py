"""`dra place` and `dra fleet` on two real control planes. The hub is also a member."""

import asyncio
import json
import signal
import subprocess
from functools import partial

import pytest
import yaml

from dra.api.errors import InputError
from dra.fleet.fit import Assessor
from dra.fleet.hub import Hub
from dra.fleet.members import NOT_READ
from dra.fleet.resources import BindingSpec, Placement, PlacementBinding
from dra.fleet.server import Fleet
from dra.kube import ApiError
from dra.scheduler.config import SchedulerConfig
from dra.testing import Cluster, ControlPlane
from tests.deploy import chart
from tests.fleet.support import add_gpus, lone_pod, merged_kubeconfig, placement
from tests.support.commands import EXAMPLES, dra, limited_user, write
from tests.support.proxy import FaultProxy
from tests.support.replica import Replica
from tests.support.stored import SAMPLES, content

# With the fixture, the tests that need only the hub run next to the others, and share it.
pytestmark = [
    pytest.mark.kubernetes(since="1.34", once=True),
    pytest.mark.usefixtures("control_plane"),
]

INVENTORY = "multicluster.x-k8s.io"
WRITES = ("POST", "PATCH", "PUT", "DELETE")
TEXT = {"type": "string"}


def record(*required, **properties):
    return {"type": "object", "required": required, "properties": properties}


def inventory_crd(kind, schema):
    plural = f"{kind.lower()}s"
    version = {"name": "v1alpha1", "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{INVENTORY}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": INVENTORY,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
PROFILES = inventory_crd("ClusterProfile", record("spec", spec=ANYTHING, status=ANYTHING))
CHOICE = record("clusterProfileRef", clusterProfileRef=record("name", name=TEXT, namespace=TEXT))
CHOICE["properties"]["reason"] = TEXT
DECISIONS = inventory_crd(
    "PlacementDecision",
    record(
        "decisions",
        decisions={"type": "array", "maxItems": 100, "items": CHOICE},
        schedulerName=TEXT,
    ),
)


@pytest.fixture(scope="module")
def hub_plane():
    """With what the chart installs for the fleet, and ClusterProfiles."""
    rendered = chart.render({"fleet": {"enabled": True, "membersSecret": "m"}}, namespace="default")
    ours = [o for o in rendered if o["metadata"]["name"].startswith(("dra-fleet", "placement"))]
    with ControlPlane() as plane:
        kubectl = [plane.kubectl, f"--kubeconfig={plane.kubeconfig}"]
        subprocess.run(
            [*kubectl, "create", "-f-"], input=yaml.safe_dump_all([*ours, PROFILES]), text=True
        ).check_returncode()
        subprocess.run(
            [*kubectl, "wait", "--for=condition=Established", "crd", "--all"], check=True
        )
        yield plane


@pytest.fixture
async def hub(hub_plane):
    async with Cluster(hub_plane) as hub:
        yield hub


async def join(hub, name, status=None, **labels):
    manifest = {"apiVersion": f"{INVENTORY}/v1alpha1", "kind": "ClusterProfile"}
    manifest |= {"spec": {"clusterManager": {"name": "test"}}, "status": status or {}}
    return await hub.create(manifest | {"metadata": {"name": name, "labels": labels}})


async def run_fleet(hub, members, kubeconfig=None, *, wait_for=(), **options):
    options = {"assessor": Assessor(SchedulerConfig()), "interval": 0.5, **options}
    build = partial(Fleet, members=members, inventory=hub.namespace, timeout=600, **options)
    running = await hub.run("fleet", build, kubeconfig=kubeconfig)
    known = running.program.members.by_name
    await hub.wait_for(lambda: all(known[name].view is not NOT_READ for name in wait_for))
    return running


async def bindings(hub, placed):
    labels = f"dra.internal/placement={placed['metadata']['name']}"
    return {b["spec"]["cluster"]: b for b in await hub.list("PlacementBinding", labels=labels)}


async def settled(hub, placed, *clusters, reason="Selected", **refusals):
    """Wait for exactly these bindings, and for a status that tells of them."""

    async def check():
        now, found = await hub.get(placed), await bindings(hub, placed)
        [condition] = now["status"]["conditions"]
        decisions = {each["cluster"]: each for each in now["status"]["decisions"]}
        assert condition["observedGeneration"] == now["metadata"]["generation"]
        assert condition["reason"] == reason
        assert (
            found.keys() == {n for n, each in decisions.items() if each["selected"]} == {*clusters}
        )
        assert all(decisions[name]["reason"].startswith(why) for name, why in refusals.items())
        return [found]

    return (await hub.wait_for(check))[0]


async def change(hub, placed, **policy):
    await hub.patch(placed, {"spec": {"policy": policy}})


async def test_place(hub, cluster, tmp_path):
    await add_gpus(hub, 8)
    await add_gpus(cluster, 4, 4)
    limited = await limited_user(hub, everywhere=["pods", "nodes"])
    role = await cluster.create(
        yaml.safe_load((chart.CHART.parent / "fleet-reader.yaml").read_text())
    )
    reader = await limited_user(cluster)
    granted = await cluster.get("ClusterRole", cluster.namespace)
    await cluster.patch(granted, {"rules": role["rules"]})

    async with FaultProxy(hub.kubeconfig) as seen, FaultProxy(hub.kubeconfig) as hanging:
        hanging.hold(times=None)
        config = merged_kubeconfig(
            tmp_path / "config",
            split=reader,
            whole=seen.kubeconfig,
            twin=hub.kubeconfig,
            limited=limited,
            hanging=hanging.kubeconfig,
        )

        async def place(file, contexts, *words):
            named = (f"--context={name}" for name in contexts.split())
            words = ("place", "-f", file, "--kubeconfig", config, "--timeout=60", *named, *words)
            return await asyncio.to_thread(dra, *words)

        big = write(tmp_path, *lone_pod(8))
        result = await place(big, "split whole twin limited", "--pick=1", "-ojson")
        split, whole, twin, limited = result.json["decisions"]
        assert (result.code, twin) == (0, {"cluster": "twin", "selected": True, "reason": ""})
        assert not any(each["selected"] for each in (split, whole, limited))
        assert "request gpu needs 8" in split["reason"]
        assert whole["reason"].startswith("outscored")
        assert limited["reason"].startswith("unknown: You may not list")

        result = await place(big, "split whole", "--pick=2")
        assert result.code == 1
        assert result.out.endswith("whole: selected\n1 of 2 clusters selected, of 2 wanted.\n")
        result = await place(big, "hanging", "--timeout=1")
        assert (result.code, "did not answer within 1 s" in result.out) == (2, True)
        assert {request.method for request in seen.requests()} == {"GET"}


async def test_a_placement_through_its_life(hub, cluster, tmp_path):
    await add_gpus(hub, 8)
    await add_gpus(cluster, 4, 4)
    account = hub.control_plane.service_account_kubeconfig("default", "dra-fleet")
    async with FaultProxy(account) as to_hub, FaultProxy(hub.kubeconfig) as to_whole:
        members = merged_kubeconfig(
            tmp_path / "members", whole=to_whole.kubeconfig, split=cluster.kubeconfig
        )
        await join(hub, "whole", tier="training", region="eu")
        split = await join(hub, "split", tier="training", region="us")
        fleet = await run_fleet(hub, members, to_hub.kubeconfig, wait_for=["whole", "split"])
        example = yaml.safe_load((EXAMPLES / "placement.yaml").read_text())
        train = await hub.create(example)
        first = await settled(hub, train, "whole", reason="TooFewClusters", split="does not fit")

        # The workload arrives, and fills the cluster.
        scheduler = await hub.run_scheduler()
        for manifest in yaml.safe_load_all(example["spec"]["workload"]):
            await hub.create(manifest)
        await hub.until(first["whole"], lambda binding: binding["status"]["inUse"])
        await scheduler.stop()

        # Room appears on the other, and the standard API on the hub.
        await cluster.add_node("big")
        await cluster.add_slice("big", "gpu.example.com", [f"gpu-{n}" for n in range(8)])
        await hub.create(DECISIONS)
        both = await settled(hub, train, "whole", "split")

        async def published(*names):
            [decision] = await hub.list("PlacementDecision")
            references = [each["clusterProfileRef"] for each in decision["decisions"]]
            return references == [{"name": n, "namespace": hub.namespace} for n in names]

        await hub.wait_for(partial(published, "split", "whole"))

        # N goes down, against another writer, and up.
        conflict = to_hub.fail(409, "DELETE", "/placementbindings/")
        await change(hub, train, numberOfClusters=1)
        await settled(hub, train, "whole")
        await hub.wait_for(partial(published, "whole"))
        assert conflict.hits == 1
        await change(hub, train, numberOfClusters=2)
        await settled(hub, train, "whole", "split")

        # A withdrawn binding that a delivery tool still holds is waited for.
        await hub.patch(both["split"], {"metadata": {"finalizers": ["example.com/delivery"]}})
        await change(hub, train, numberOfClusters=1)
        await hub.until(both["split"], lambda binding: binding["metadata"]["deletionTimestamp"])
        await change(hub, train, numberOfClusters=2)
        await hub.until(train, lambda now: "waiting: its withdrawn" in str(now["status"]))
        await hub.patch(both["split"], {"metadata": {"finalizers": None}})
        await settled(hub, train, "whole", "split")

        # One member is out of reach while the policy changes. The other leaves, and comes back.
        outage = to_whole.drop(times=None)
        await hub.wait_for(
            lambda: not isinstance(fleet.program.members.by_name["whole"].view, list)
        )
        await hub.patch(first["whole"], {"metadata": {"annotations": {"by": "another"}}})
        await change(hub, train, spreadBy=None)
        await hub.delete(split)
        revived = (await settled(hub, train, "whole", reason="TooFewClusters"))["whole"]
        assert revived["metadata"]["uid"] == first["whole"]["metadata"]["uid"]
        assert revived["metadata"]["annotations"] == {"by": "another"}
        assert revived["spec"]["policyHash"] != first["whole"]["spec"]["policyHash"]
        outage.lift()
        await join(hub, "split", tier="training")
        await settled(hub, train, "whole", "split")
        await hub.wait_for(partial(published, "split", "whole"))

        # A restart changes nothing but the version of each binding.
        await fleet.stop()
        before = [len(to_hub.requests(method)) for method in WRITES]
        before[WRITES.index("PATCH")] += 2
        fleet = await run_fleet(hub, members, to_hub.kubeconfig, wait_for=["whole", "split"])
        cycles = partial(to_hub.requests, "GET", "/placementdecisions$")
        so_far = len(cycles())
        await hub.wait_for(lambda: len(cycles()) >= so_far + 3)
        assert [len(to_hub.requests(method)) for method in WRITES] == before
        await fleet.stop()

    # More clusters than one PlacementDecision holds, and then none.
    owner = Placement.model_validate(await hub.get(train))
    specs = (BindingSpec(cluster=f"c{n}", workload="", policy_hash="") for n in range(101))
    many = [PlacementBinding(spec=spec) for spec in specs]
    for chosen, sizes in ((many, [100, 1]), ([], [0])):
        await Hub(hub.client, hub.namespace).publish(owner, chosen)
        assert [len(each["decisions"]) for each in await hub.list("PlacementDecision")] == sizes


async def test_two_placements_are_not_promised_the_same_devices(hub, cluster, tmp_path):
    await add_gpus(cluster, 8)
    async with FaultProxy(hub.kubeconfig) as to_hub, FaultProxy(hub.kubeconfig) as hanging:
        hanging.hold(times=None)
        members = merged_kubeconfig(
            tmp_path / "members", only=cluster.kubeconfig, hanging=hanging.kubeconfig
        )
        await join(hub, "only")
        await join(hub, "hanging")
        rivals = [await hub.create(placement(name, lone_pod(8))) for name in "ab"]
        # Both plan at once, and the winner's write stays in doubt until the loser has given up.
        late = to_hub.hold("PATCH", "/placementbindings/[ab]-", times=None, hang_up=True)
        fleet = await run_fleet(hub, members, to_hub.kubeconfig)

        async def refused():
            return [
                p for p in await hub.list("Placement") if "does not fit" in str(p.get("status"))
            ]

        [loser] = await hub.wait_for(refused)
        [winner] = (p for p in rivals if p["metadata"]["uid"] != loser["metadata"]["uid"])
        late.lift()
        await settled(hub, winner, "only", hanging="unknown")

        await fleet.stop()
        await run_fleet(hub, members)
        third = await hub.create(
            placement("c", lone_pod(1), type="PickFixed", clusterNames=["only"])
        )
        await settled(hub, third, reason="TooFewClusters", only="does not fit", hanging="excluded")
        await hub.delete(third)

        # A workload that no longer parses keeps what it was promised.
        await hub.patch(winner, {"spec": {"workload": "kind: ["}})
        await settled(hub, winner, "only", reason="InvalidWorkload")
        assert not await bindings(hub, loser)
        await hub.delete(winner)
        await settled(hub, loser, "only")


async def test_promises_are_kept_in_the_order_in_which_they_were_made(hub, tmp_path):
    """Three, two and two fill these nodes. Two, two and three would leave three devices free."""
    await add_gpus(hub, 4, 3)
    members = merged_kubeconfig(tmp_path / "members", only=hub.kubeconfig)
    await join(hub, "only")
    fleet = await run_fleet(hub, members, wait_for=["only"])
    placed = {}
    for name, gpus in (("a", 1), ("b", 1), ("z", 3), ("a", 2), ("b", 2)):
        manifest = placement(name, lone_pod(gpus, name))
        if name in placed:
            await hub.patch(placed[name], {"spec": manifest["spec"]})
        else:
            placed[name] = await hub.create(manifest)
        await settled(hub, placed[name], "only")
    await fleet.stop()

    await run_fleet(hub, members, wait_for=["only"])
    one_more = await hub.create(placement("more", lone_pod(1)))
    await settled(hub, one_more, reason="TooFewClusters", only="does not fit")
    await settled(hub, placed["z"], "only")


@pytest.mark.parametrize(
    ("method", "gpus_before"), [("POST", 0), ("PATCH", 0), ("PATCH", 1)], ids=str
)
async def test_a_write_that_lands_after_its_process_promises_nothing(
    hub, tmp_path, method, gpus_before
):
    await add_gpus(hub, 8)
    members = merged_kubeconfig(tmp_path / "members", x=hub.kubeconfig)
    await join(hub, "x")

    def wanting(name, gpus):
        return placement(name, lone_pod(gpus, name), type="PickFixed", clusterNames=["x"])

    async def promised():
        return {b["spec"]["workload"] for b in await hub.list("PlacementBinding")} - {""}

    async with FaultProxy(hub.kubeconfig) as to_hub:
        fleet = await run_fleet(hub, members, to_hub.kubeconfig, wait_for=["x"])
        if gpus_before:
            await settled(hub, first := await hub.create(wanting("a", gpus_before)), "x")
        late = to_hub.hold(method, "/placementbindings")
        if gpus_before:
            await hub.patch(first, {"spec": wanting("a", 8)["spec"]})
        else:
            first = await hub.create(wanting("a", 8))
        await hub.wait_for(lambda: late.hits)
        await fleet.stop()

        # An invalid workload keeps the next process from writing that binding itself.
        await hub.patch(first, {"spec": {"workload": "kind: ["}})
        fleet = await run_fleet(hub, members, wait_for=["x"])
        second = await hub.create(wanting("b", 7))
        await settled(hub, second, "x")
        await fleet.stop()
        before = await promised()
        late.lift()
        await hub.wait_for(lambda: late.answered)
        assert await promised() == before

    await hub.patch(first, {"spec": wanting("a", 8)["spec"]})
    await run_fleet(hub, members, wait_for=["x"])
    await settled(hub, first, reason="TooFewClusters", x="does not fit")
    await settled(hub, second, "x")

    async def only_one_is_left():
        return len(await hub.list("PlacementBinding")) == 1

    await hub.wait_for(only_one_is_left)


async def test_a_refused_binding_shows_in_the_condition_and_withdraws_none(hub, tmp_path):
    await add_gpus(hub, 8)
    members = merged_kubeconfig(tmp_path / "members", x=hub.kubeconfig, y=hub.kubeconfig)
    for name in "xy":
        await join(hub, name)
    async with FaultProxy(hub.kubeconfig) as to_hub:
        fleet = await run_fleet(hub, members, to_hub.kubeconfig, wait_for="xy")
        refusal = to_hub.fail(403, "POST", "/placementbindings$", times=None)
        placed = await hub.create(placement("p", lone_pod(8), type="PickFixed", clusterNames=["x"]))
        await settled(hub, placed, reason="WriteFailed", x="unknown: it fits, but its binding")
        assert "injected" in (await hub.get(placed))["status"]["conditions"][0]["message"]
        refusal.lift()
        await settled(hub, placed, "x")

        refusal = to_hub.fail(403, "POST", "/placementbindings$", times=None)
        await change(hub, placed, clusterNames=["y"])
        await settled(hub, placed, "x", reason="WriteFailed", y="unknown")
        refusal.lift()
        await settled(hub, placed, "y")

        refusal = to_hub.fail(403, "DELETE", times=None)
        await change(hub, placed, clusterNames=["x"])
        await settled(hub, placed, "x", "y", reason="WriteFailed")
        refusal.lift()
        await settled(hub, placed, "x")
        await fleet.stop()


async def test_the_work_for_a_burst_of_placements_grows_with_their_number(hub, tmp_path):
    class Counting(Assessor):
        plans = 0

        async def assess(self, *arguments):
            self.plans += 1
            return await super().assess(*arguments)

    await add_gpus(hub, 12)
    await join(hub, "only")
    members = merged_kubeconfig(tmp_path / "members", only=hub.kubeconfig)
    burst = [await hub.create(placement(f"p{n}", lone_pod(1, f"p{n}"))) for n in range(12)]
    async with FaultProxy(hub.kubeconfig) as to_hub:
        assessor = Counting(SchedulerConfig())
        fleet = await run_fleet(hub, members, to_hub.kubeconfig, assessor=assessor, interval=600)
        for placed in burst:
            await settled(hub, placed, "only")
        await fleet.program.drain()
        # One more each if the member's first reading was slow.
        assert len(to_hub.requests("GET", "/placementdecisions$")) <= 2 * len(burst)
        assert assessor.plans <= 2 * len(burst)


async def test_an_empty_inventory_is_named(hub):
    await run_fleet(hub, hub.kubeconfig)
    placed = await hub.create(placement("p", lone_pod(1)))
    await settled(hub, placed, reason="TooFewClusters")
    [condition] = (await hub.get(placed))["status"]["conditions"]
    assert f"no ClusterProfile in the namespace {hub.namespace}" in condition["message"]


async def test_the_crds_keep_all_that_a_release_has_stored(hub):
    for name in ("class", "context", "placement", "fixed-placement", "binding"):
        sample = SAMPLES[name]
        stored = await hub.create(sample | {"metadata": {"name": name}})
        if "status" in sample and "status" not in stored:
            stored = await hub.patch(stored, {"status": sample["status"]}, "status")
        assert content(stored) == content(sample)


async def test_the_command_and_what_it_refuses(hub, cluster, tmp_path):
    for policy, cause in [
        ({"type": "PickN"}, "PickN needs numberOfClusters"),
        ({"numberOfClusters": 1}, "no other type takes it"),
        ({"type": "PickFixed"}, "PickFixed needs clusterNames"),
        ({"spreadBy": "region"}, "only PickN takes spreadBy"),
        (
            {"clusterSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
            "need values",
        ),
    ]:
        with pytest.raises(ApiError, match=cause):
            await hub.create(placement("bad", lone_pod(1), **policy))
    members = merged_kubeconfig(tmp_path / "members", **dict.fromkeys("ab", cluster.kubeconfig))
    with pytest.raises(InputError, match="The hub does not serve Placement"):
        await run_fleet(cluster, members)

    await add_gpus(cluster, 8)
    await join(hub, "a")
    await join(hub, "b", {"conditions": [{"type": "ControlPlaneHealthy", "status": "False"}]})
    async with FaultProxy(cluster.kubeconfig) as offered:
        await join(hub, "c", {"accessProviders": [{"cluster": {"server": offered.server}}]})
        account = hub.control_plane.service_account_kubeconfig("default", "dra-fleet")
        words = ["fleet", f"--members={members}", f"--inventory={hub.namespace}"]
        words += ["--lease-duration=60"]
        replica = Replica(hub.control_plane, words, account, tmp_path / "log")
        try:
            placed = await hub.create(placement("p", json.dumps(lone_pod(8))))
            await settled(
                hub, placed, "a", b="unknown: its Cluster", c="unknown: it cannot be read"
            )
            assert not offered.requests()
            assert await replica.get("/readyz") == (200, "ok\n")
            replica.signal(signal.SIGTERM)
            await hub.wait_for(lambda: replica.status is not None)
            assert (replica.status, "Cannot read the member c" in replica.log) == (0, True)
        finally:
            print(replica.log)
            replica.kill()
