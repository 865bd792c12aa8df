"""All of a gang's minimum or nothing, in the tightest domain."""

import pytest

from dra.api import kinds
from dra.scheduler.framework import Plugin, Status
from dra.scheduler.framework.gang_causes import GangIncomplete, GangShortage
from dra.scheduler.offline.planner import Planner
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.gangs.racks import marks, members, nodes_of, planned, racks, racks_of
from tests.scheduler.support import GPU, claim, model, node, pod, profile_for


def held(name, node_name, *devices, users=()):
    """A claim that we have allocated."""
    results = [{"request": "gpu", "driver": GPU, "pool": node_name, "device": d} for d in devices]
    field = {"key": "metadata.name", "operator": "In", "values": [node_name]}
    allocation = {
        "devices": {"results": results},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]},
    }
    reserved = [{"resource": "pods", "name": user, "uid": f"Pod-{user}"} for user in users]
    status = {"allocation": allocation, "reservedFor": reserved}
    finalizers = {"finalizers": ["resource.kubernetes.io/delete-protection"]}
    return claim(name, len(devices), finalizers, status)


@pytest.mark.parametrize(
    ("free", "size", "devices", "rack"),
    [
        ({"r1": [8] * 3, "r2": [8] * 8, "r3": [8] * 5}, 4, 8, "r3"),
        ({"r1": [7] * 8, "r2": [8] * 8}, 4, 8, "r2"),
        ({"r1": [8], "r2": [2, 2, 1, 1, 1, 1, 1, 1, 1, 3], "r3": [4]}, 3, 2, "r2"),
        ({"r1": [8], "r2": [5]}, 4, 1, "r2"),
    ],
)
def test_the_tightest_rack_is_judged_by_devices(free, size, devices, rack):
    assert racks_of(planned(racks(**free), members("g", size, devices, "rack"))) == [rack] * size


def test_two_gangs_do_not_split_the_nodes():
    a, b = members("a", 4), members("b", 4)
    interleaved = [obj for pair in zip(a, b, strict=True) for obj in pair]
    outcomes = planned(racks(r1=[8] * 6), interleaved)
    assert (len(nodes_of(outcomes, "a")), nodes_of(outcomes, "b")) == (4, [])
    assert outcomes["b-3"].reason.startswith("gang b needs 4 nodes; the cluster has 2.")


def test_a_gang_that_does_not_fit_says_why_and_leaves_its_room_to_others():
    lone = [pod("lone", claims=["lone"]), claim("lone", 8)]
    outcomes = planned(racks(r1=[4, 4], r2=[8] * 3), members("g", 4, 8, "rack"), lone)
    assert (nodes_of(outcomes), outcomes["lone"].node) == ([], "r2-0")
    assert "gang g needs 4 nodes in one rack; the best, r2, has 2." in outcomes["g-1"].reason
    assert outcomes["g-1"].decision.failure.cause == GangShortage("g", 4, 2, "rack", "r2", True)


@pytest.mark.parametrize(
    ("gang", "reason"),
    [
        (members("g", 9, 2, "rack"), "room for 9 pods in one rack; the best, r1, has room for 8"),
        (members("g", 2, 9, "rack"), "none has room for any"),
        (members("g", 2, 1, "row"), "in one row; no node has that label"),
        (members("g", 3, 1, count=2), "has only 2 of the 3 members"),
        (members("g", 2, 1)[:-1], "waits for members that cannot be tried yet"),
        (members("g", 2, 1, count=1) + members("g", 2, 9, count=1, role="x"), "g-x0 found no node"),
    ],
)
def test_reasons(gang, reason):
    outcomes = planned(racks(r1=[8, 8]), gang)
    assert reason in outcomes["g-0"].reason
    assert not nodes_of(outcomes)


def test_an_incomplete_gang_is_data_too():
    outcome = planned(racks(r1=[8]), members("g", 3, 1, count=2))["g-0"]
    assert outcome.gate.cause == GangIncomplete("g", 3, 2)


@pytest.mark.parametrize(
    ("free", "within", "prefer", "expected"),
    [
        ({"a1": [8] * 3, "a2": [8] * 6, "a3": [8] * 4}, "", "rack", "a3 a3 a3 a3"),
        ({"a1": [8], "a2": [8] * 3, "a3": [8] * 2}, "", "rack", "a1 a2 a2 a2"),
        ({"a1": [8] * 3, "a2": [8], "b1": [8] * 2}, "", "zone,rack", "a1 a1 a1 a2"),
        ({"a1": [8] * 2, "a2": [8] * 2, "b1": [8] * 7}, "", "zone,rack", "b1 b1 b1 b1"),
        ({"a1": [8] * 2, "a2": [8] * 2, "b1": [8] * 7}, "zone", "rack", "b1 b1 b1 b1"),
        ({"a1": [8] * 3, "a2": [8] * 4}, "", "row,rack", "a2 a2 a2 a2"),
    ],
)
def test_as_few_values_as_possible_widest_first(free, within, prefer, expected):
    assert racks_of(planned(racks(**free), members("g", 4, 8, within, prefer))) == expected.split()


def test_a_preference_never_keeps_a_gang_out():
    outcomes = planned(racks(r1=[0]), [node("bare", cpu=16)], members("g", 2, 0, "", "rack", cpu=9))
    assert nodes_of(outcomes) == ["bare", "r1-0"]


def test_a_launcher_leaves_the_workers_their_nodes():
    launcher = members("g", 3, 0, "rack", count=1, role="launcher", cpu=8)
    workers = members("g", 3, 8, "rack", count=2, cpu=12)
    outcomes = planned(racks(r1=[8, 8], r2=[8, 8, 0]), launcher, workers)
    assert (nodes_of(outcomes), outcomes["g-launcher0"].node) == (["r2-0", "r2-1", "r2-2"], "r2-2")


def test_members_that_share_a_claim_go_where_all_of_them_fit():
    gang = members("g", 3, 1, shares=["common"])
    outcomes = planned(racks(r1=[2, 3, 3, 4]), gang, [claim("common")])
    assert nodes_of(outcomes) == ["r1-3"] * 3


def test_members_that_keep_apart():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    outcomes = planned(racks(r1=[2, 2], r2=[8] * 3), members("g", 3, 1, "rack", affinity=apart))
    assert nodes_of(outcomes) == ["r2-0", "r2-1", "r2-2"]


def test_a_plugin_may_tell_alike_members_apart():
    class ByRank(Plugin):
        def filter(self, state, pod, node):
            return None if node.name[-1] == pod.name[-1] else Status.unresolvable("another rank's")

    gang = members("g", 2, 8, "rack")
    profile = profile_for([*racks(r1=[8, 0, 8], r2=[8] * 3), *gang], ByRank())
    plan = profile.plan(profile.group_of(gang[0]), 0.0)
    assert [placement.node for placement in plan.placements] == ["r2-0", "r2-1"]


@pytest.mark.parametrize(
    ("free", "expected"),
    [({"r1": [8] * 2, "r2": [8] * 4}, ["r2"] * 4), ({"r1": [8] * 2, "r2": [8] * 3}, ["r2"] * 3)],
)
def test_members_beyond_the_minimum_join_in_a_domain_with_room_for_them(free, expected):
    assert racks_of(planned(racks(**free), members("g", 2, 8, "rack", count=4))) == expected


@pytest.mark.parametrize(("within", "prefer"), [("rack", ""), ("", "rack")])
def test_a_replacement_joins_the_others(within, prefer):
    running = members("g", 3, 0, within, prefer, count=1, role="old", nodeName="r2-0")
    outcomes = planned(racks(r1=[1], r2=[8, 8]), running, members("g", 3, 1, within, prefer, 1))
    assert racks_of(outcomes) == ["r2"]


def test_finished_members_count():
    done = pod("g-done", metadata=marks("g", 3), nodeName="r1-0", status={"phase": "Succeeded"})
    running = members("g", 3, 0, count=1, role="old", nodeName="r1-0")
    assert nodes_of(planned(racks(r1=[8]), [done], running, members("g", 3, count=2))) == ["r1-0"]


def allocated(snapshot):
    return sorted(c.name for c in snapshot.objects(kinds.CLAIM).values() if c.status.allocation)


@pytest.mark.parametrize("users", [(), ("g-0",)])
@pytest.mark.parametrize(("others", "count", "holders"), [([], 2, 0), ([1, 1], 2, 2), ([1], 1, 0)])
def test_what_an_earlier_process_allocated_is_completed_or_given_back(
    users, others, count, holders
):
    gang = members("g", 2, 1, "rack", count=count)
    snapshot = Snapshot(
        [*racks(r1=[1], r2=others), *gang, held("g-0", "r1-0", "gpu-0", users=users)]
    )
    Planner(snapshot).plan(0.0)
    assert len(allocated(snapshot)) == holders


@pytest.mark.parametrize(("size", "holders"), [(2, ["g-0", "g-1"]), (3, ["idle"])])
def test_an_idle_claim_makes_way_only_if_the_gang_then_fits(size, holders):
    snapshot = Snapshot([*racks(r1=[2]), held("idle", "r1-0", "gpu-0"), *members("g", size, 1)])
    Planner(snapshot).plan(0.0)
    assert allocated(snapshot) == holders


def test_a_member_leaves_the_next_the_devices_that_it_needs():
    """Each needs a device of the kind b and any other. Alone, the first would take two b's."""
    kinds_of = "bbbaaa"
    devices = [
        {"name": f"d{n}", "attributes": {"kind": {"string": kind}}}
        for n, kind in enumerate(kinds_of)
    ]
    pool = {"name": "n", "resourceSliceCount": 1}
    spec = {"driver": GPU, "nodeName": "n", "pool": pool, "devices": devices}

    def request(name, allowed):
        cel = {"expression": f"device.attributes['{GPU}'].kind in {list(allowed)}"}
        return {"name": name, "exactly": {"deviceClassName": "gpu", "selectors": [{"cel": cel}]}}

    wanted = {"devices": {"requests": [request("x", "ab"), request("y", "b")]}}
    claims = [model("ResourceClaim", f"g-{n}", {"namespace": "ns"}, spec=wanted) for n in range(3)]
    objects = [*racks(), node("n"), model("ResourceSlice", "n", spec=spec)]
    assert nodes_of(planned(objects, members("g", 3, 1), claims)) == ["n"] * 3


def test_a_plugins_own_methods_are_not_taken_for_internal_hooks():
    class Doorman(Plugin):
        def let_go(self):
            raise AssertionError

    gang = members("g", 2)
    profile = profile_for([*racks(r1=[8]), *gang], Doorman())
    assert profile.plan(profile.group_of(gang[0]), 0.0).decisions[0].failure.cause.found == 1
