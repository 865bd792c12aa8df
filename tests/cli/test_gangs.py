"""Gangs in `plan`, `explain` and `status`, in each form."""

import asyncio

import pytest

from dra.api import kinds
from dra.api.errors import InputError
from dra.fleet.members import WANTED, read_member
from tests.fleet.support import pod_spec, template
from tests.support.commands import ODD_TEXT, dra, limited_user, write
from tests.support.device_bench import gpus, node_slice
from tests.support.documents import document
from tests.support.pod_groups import (
    COSCHEDULING,
    KUEUE,
    UPSTREAM_136,
    UPSTREAM_137,
    VOLCANO,
    definition,
    naming,
    pod_group,
)

SIZE, WITHIN = "dra.internal/gang-size", "dra.internal/gang-within"
SHORT = "needs 4 nodes in one rack; the best, r2, has 3"


def racks(**nodes):
    objects = [document("DeviceClass", "gpu", spec={}), template(2)]
    for rack, count in nodes.items():
        for name in (f"{rack}-{number}" for number in range(count)):
            objects += [
                document("Node", name, {"labels": {"rack": rack}}),
                node_slice(name, gpus(2)),
            ]
    return objects


def job(metadata, pods, name="g", **spec):
    member = {"metadata": metadata, "spec": pod_spec(**spec)}
    return document("Job", name, spec={"parallelism": pods, "template": member})


def gang(form, size=4, pods=4):
    if form == "annotations":
        return [job({"annotations": {SIZE: str(size), WITHIN: "rack"}}, pods)]
    if form == "kueue":
        said = {"pod-group-total-count": str(size), "podset-required-topology": "rack"}
        annotations = {KUEUE + key: value for key, value in said.items()}
        return [job({"labels": {f"{KUEUE}pod-group-name": "g"}, "annotations": annotations}, pods)]
    if form == UPSTREAM_137:
        (metadata, spec), constraints = naming(form), {"topology": [{"key": "rack"}]}
        return [
            job(metadata, pods, **spec),
            pod_group(form, size, schedulingConstraints=constraints),
        ]
    metadata, spec = naming(form, **{WITHIN: "rack"})
    return [job(metadata, pods, **spec), pod_group(form, size)]


def planned(tmp_path, *objects):
    return dra("plan", "-o", "json", "-f", write(tmp_path, *objects)).json["pods"]


@pytest.mark.parametrize(
    "form", ["annotations", "kueue", COSCHEDULING, VOLCANO, UPSTREAM_136, UPSTREAM_137]
)
def test_each_form_is_planned_whole_or_not_at_all(form, tmp_path):
    fitting = planned(tmp_path, *racks(r1=3, r2=4), *gang(form))
    assert [(each["gang"], each["node"][:2]) for each in fitting] == [("g", "r2")] * 4
    refused = planned(tmp_path, *racks(r1=2, r2=3), *gang(form))
    assert [(each["gang"], each["node"]) for each in refused] == [("g", None)] * 4
    assert all(SHORT in each["reason"] for each in refused)


def test_a_plan_sums_a_gang_up(tmp_path):
    result = dra("plan", "-f", write(tmp_path, *racks(r1=2), *gang("annotations", 2, 3)))
    assert "Gang default/g, of 2: 2 placed on r1-0, r1-1 (rack r1), 1 waiting." in result.out
    assert result.code == 1


def test_a_basic_pod_group_is_no_gang_but_keeps_to_one_domain(tmp_path):
    pods, group = gang(UPSTREAM_137, pods=3)
    group["spec"]["schedulingPolicy"] = {"basic": {}}
    found = planned(tmp_path, *racks(r1=2, r2=2), pods, group)
    assert not any("gang" in each for each in found)
    first, second, third = (each["node"] for each in found)
    assert (first[:2], third) == (second[:2], None)


def test_explain_and_status_say_what_a_gang_needs(tmp_path):
    files = "-f", write(tmp_path, *racks(r1=2, r2=3), *gang("annotations"))
    text, data = dra("explain", "g-2", *files), dra("explain", "g-2", "-o", "json", *files).json
    assert (text.code, data["gang"]) == (1, "g")
    assert SHORT in text.out
    assert "default/g, of 4: 4 waiting" in text.out
    assert data["remedies"][0].startswith("Free or add room for 1 more of its pods in one rack")
    assert SHORT in dra("status", *files).out
    [shown] = dra("status", "-o", "json", *files).json["gangs"]
    assert (shown["name"], shown["size"], shown["placed"], shown["waiting"]) == ("g", 4, 0, 4)


def test_explain_names_the_field_that_is_not_honoured(tmp_path):
    pods, group = gang(VOLCANO)
    group["spec"]["queue"] = "research"
    result = dra("explain", "g-0", "-f", write(tmp_path, *racks(r1=4), pods, group))
    assert result.code == 1
    assert "its PodGroup sets spec.queue" in result.out
    assert "Remove spec.queue from the PodGroup." in result.out


def test_a_gangs_name_stays_text(tmp_path):
    files = "-f", write(tmp_path, *racks(r1=1), job(naming(VOLCANO, ODD_TEXT)[0], 1))
    for command in (["plan"], ["status"], ["explain", "g-0"]):
        out = dra(*command, *files).out
        assert "[red]x[/red]" in out
        assert "\x1b" not in out


@pytest.mark.parametrize(
    ("servers", "nodes", "placed"),
    [
        (1, 3, ["ps-0", "worker-0", "worker-1"]),
        (1, 4, ["ps-0", "worker-0", "worker-1", "worker-2"]),
        (1, 2, []),
        (0, 4, []),
    ],
)
def test_each_of_volcanos_tasks_gets_its_minimum(servers, nodes, placed, tmp_path):
    tasks = [
        job(naming(VOLCANO, **{"volcano.sh/task-spec": task})[0], pods, name)
        for task, pods, name in (("worker", 4, "worker"), ("ps", servers, "ps"))
    ]
    # By age and name, the workers would fill the minimum.
    tasks[1]["metadata"]["name"] = "the-parameter-ps"
    group = pod_group(VOLCANO, 3, minTaskMember={"ps": 1, "worker": 2})
    found = planned(tmp_path, *racks(r1=nodes), *tasks, group)
    names = (each["name"].removeprefix("the-parameter-") for each in found if each["node"])
    assert sorted(names) == placed
    assert servers or "task ps" in found[0]["reason"]


@pytest.mark.parametrize("size", [2, 256])
def test_the_members_of_a_pod_group_share_its_claim(size, tmp_path):
    metadata, spec = naming(UPSTREAM_137)
    group = pod_group(UPSTREAM_137, size, resourceClaims=pod_spec()["resourceClaims"])
    found = planned(tmp_path, *racks(r1=1), job(metadata, size, **spec), group)
    assert [(each["node"], *each["claims"]) for each in found] == [("r1-0", "g-gpus")] * size


@pytest.mark.parametrize(("minimum", "placed"), [(2, 256), (257, 0)])
def test_a_pod_groups_claim_is_reserved_for_at_most_256_pods(minimum, placed, tmp_path):
    metadata, spec = naming(UPSTREAM_137)
    group = pod_group(UPSTREAM_137, minimum, resourceClaims=pod_spec()["resourceClaims"])
    found = planned(tmp_path, *racks(r1=1), job(metadata, 257, **spec), group)
    assert sum(bool(each["node"]) for each in found) == placed
    assert any("limit of 256 pods" in each["reason"] for each in found if not each["node"])


@pytest.mark.kubernetes(once=True)
async def test_in_a_cluster_finished_members_count_and_hidden_ones_are_noted(cluster):
    await cluster.add_node("n1")
    marks = {"labels": {"dra.internal/gang": "g"}, "annotations": {SIZE: "3"}}
    await cluster.add_pod("running", nodeName="n1", **marks)
    await cluster.finish_pod(await cluster.add_pod("done", nodeName="n1", **marks))
    await cluster.add_pod("again", **marks)

    async def run(kubeconfig, *words):
        return await asyncio.to_thread(dra, *words, "-o", "json", "--kubeconfig", kubeconfig)

    name = f"{cluster.namespace}/again"
    explained = (await run(cluster.kubeconfig, "explain", name)).json
    assert (explained["node"], explained["gang"]) == ("n1", "g")
    [shown] = (await run(cluster.kubeconfig, "status")).json["gangs"]
    assert (shown["placed"], shown["finished"], shown["waiting"]) == (1, 1, 1)
    status = await run(await limited_user(cluster, everywhere=["nodes"]), "status")
    assert (status.json["gangs"], "gangs may be missing" in status.err) == ([], True)


@pytest.mark.kubernetes(once=True)
@pytest.mark.slow
async def test_a_hidden_pod_group_is_not_taken_for_a_missing_one(cluster):
    await cluster.create(definition(COSCHEDULING))
    await cluster.create(pod_group(COSCHEDULING, 1))
    await cluster.add_node("n1")
    rights = [kind.plural for kind in (*WANTED, *kinds.ALL) if kind not in kinds.POD_GROUPS]
    kubeconfig = await limited_user(cluster, everywhere=rights)
    assert await read_member(kubeconfig, None, 20)
    await cluster.add_pod("p", **naming(COSCHEDULING)[0])
    with pytest.raises(InputError, match="may not list podgroups"):
        await read_member(kubeconfig, None, 20)
    words = "-o", "json", "--kubeconfig", kubeconfig
    explained = (await asyncio.to_thread(dra, "explain", "p", *words)).json
    assert (explained["state"], explained["hidden"]) == ("unknown", ["podgroups"])
    assert (await asyncio.to_thread(dra, "status", *words)).json["gangs"] == []
