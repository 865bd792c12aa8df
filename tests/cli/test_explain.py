import asyncio

import pytest

from dra import Allocation, Allocator, DevicePolicy
from tests.support.commands import CLUSTER, ODD_TEXT, TRAINING, URGENT, dra, limited_user, write
from tests.support.device_bench import claim, exact
from tests.support.documents import document, pod

GPU = "gpu.example.com"
USES_C = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TERM = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "a"}}}
HOST_PORT = {"containers": [{"ports": [{"containerPort": 80, "hostPort": 80}]}]}
VOLUME = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}


def node(name="n1", **spec):
    metadata = {"labels": {"kubernetes.io/hostname": name}}
    return document("Node", name, metadata, spec=spec, status={"allocatable": {"cpu": 4}})


def cpu(amount):
    return {"containers": [{"resources": {"requests": {"cpu": amount}}}]}


def running(**spec):
    return pod("other", {"labels": {"app": "a"}}, nodeName="n1", **spec)


def tainted(key):
    return node(taints=[{"key": key, "effect": "NoSchedule"}])


def spread_by(key):
    constraint = TERM | {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint]}


# By a part of the remedy.
CAUSES = {
    "Add a node": [pod()],
    "spec.schedulingGates": [node(), pod(schedulingGates=[{"name": "quota"}])],
    "kubectl uncordon": [node(unschedulable=True), pod()],
    "toleration for gpu": [tainted("gpu"), pod()],
    "nodeSelector": [node(), pod(nodeSelector={"a": "b"})],
    "Request less cpu": [node(), running(**cpu(3)), pod(**cpu(2))],
    "Even empty, these nodes have too little cpu": [node(), pod(**cpu(5))],
    "another hostPort": [node(), running(**HOST_PORT), pod(**HOST_PORT)],
    "Start a pod": [node(), pod(affinity={"podAffinity": {REQUIRED: [TERM]}})],
    "another domain": [node(), running(), pod(affinity={"podAntiAffinity": {REQUIRED: [TERM]}})],
    "this pod's labels": [
        node(),
        running(affinity={"podAntiAffinity": {REQUIRED: [TERM]}}),
        pod(metadata={"labels": {"app": "a"}}),
    ],
    "topologyKey": [node(), pod(**spread_by("zone"))],
    "PersistentVolumeClaim data": [node(), pod(**VOLUME)],
    "provisioner": [node(), document("PersistentVolumeClaim", "data"), pod(**VOLUME)],
    "ResourceClaim c": [node(), pod(**USES_C)],
    "ResourceClaimTemplate t": [
        node(),
        pod(resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}]),
    ],
    "DeviceClass or ResourceClass gpu": [node(), claim("c", gpu=1), pod(**USES_C)],
}


@pytest.mark.parametrize("remedy", CAUSES)
def test_each_common_cause_has_its_remedy(remedy, tmp_path):
    result = dra("explain", "p", "-f", write(tmp_path, *CAUSES[remedy]), "-o", "json")
    assert (result.code, result.json["state"]) == (1, "does-not-fit")
    [given] = result.json["remedies"]
    assert remedy in given


def test_a_selector_that_fails_is_named(tmp_path):
    path = write(tmp_path, claim("c", gpu=exact(1, "absent == 1")), pod(**USES_C))
    result = dra("explain", "p", "-f", CLUSTER, path)
    assert "has no attribute gpu.example.com/absent" in result.out
    assert "Correct the selector" in result.out


class Broken(DevicePolicy):
    driver = GPU

    def choose(self, request, free):
        raise KeyError("selector")


def test_a_policy_that_fails_has_a_remedy(tmp_path):
    path = write(tmp_path, claim("c", gpu=1), pod(**USES_C))
    result = dra(
        "explain", "p", "-o", "json", "-f", CLUSTER, path, "--policy", f"{__name__}:Broken"
    )
    assert result.json["remedies"] == ["Fix the policy Broken, or run without it."]


def test_blockers_are_counted_by_node_the_largest_first(tmp_path):
    nodes = [tainted(ODD_TEXT), node("n2"), node("n3")]
    path = write(tmp_path, *nodes, pod(**cpu(5)))
    blockers = dra("explain", "p", "-f", path, "-o", "json").json["blockers"]
    assert [(each["plugin"], each["nodes"]) for each in blockers] == [
        ("NodeResourcesFit", ["n2", "n3"]),
        ("TaintToleration", ["n1"]),
    ]
    shown = dra("explain", "p", "-f", path).out
    assert "2 of 3 Insufficient cpu: n2, n3" in shown
    assert "[red]x[/red]\\x1b[2J" in shown
    assert "\x1b" not in shown


def test_in_files_it_agrees_with_the_plan():
    planned = dra("plan", "-f", CLUSTER, TRAINING, URGENT, "-o", "json").json["pods"]
    assert {bool(each["node"]) for each in planned} == {True, False}
    for each in planned:
        result = dra("explain", "-o", "json", "-f", CLUSTER, TRAINING, URGENT, each["name"])
        assert each.items() <= result.json.items()
        assert result.code == (each["node"] is None)


def test_it_names_who_would_be_evicted():
    result = dra("explain", "serve-1", "-f", CLUSTER, URGENT)
    assert "would fit on n1 once room is made" in result.out
    assert "evicts research/notebook" in result.out


@pytest.mark.parametrize(
    "words", [["research/notebook"], ["-n", "research", "notebook"], ["notebook"], ["pod/notebook"]]
)
def test_a_bound_pod_shows_its_node_and_devices(words):
    result = dra("explain", *words, "-f", CLUSTER)
    assert result.code == 0
    assert "is bound to n1" in result.out
    assert "gpu-1, gpu-2" in result.out


@pytest.mark.parametrize(
    ("subject", "state", "code"),
    [
        (pod(nodeName="n2", **USES_C), "stuck", 1),
        (pod(status={"phase": "Failed"}), "finished", 0),
        (pod(metadata={"deletionTimestamp": "2025-01-01T00:00:00Z"}), "deleting", 0),
    ],
)
def test_pods_that_no_scheduler_would_try(subject, state, code, tmp_path):
    path = write(tmp_path, claim("c", gpu=1), subject)
    result = dra("explain", "p", "-f", CLUSTER, path, "-o", "json")
    assert (result.json["state"], result.code) == (state, code)
    assert dra("explain", "p", "-f", CLUSTER, path).out.startswith("default/p ")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["notebok", "-f", CLUSTER], "Did you mean research/notebook?"),
        (["default/notebook", "-f", CLUSTER], "no pod default/notebook"),
        (["a/notebook", "-n", "b", "-f", CLUSTER], "different namespaces"),
        (["a/b/c", "-f", CLUSTER], "does not name a pod"),
        (["notebook", "-f", CLUSTER, "--context", "c"], "--context"),
        (["notebook", "--kubeconfig", "absent"], "absent"),
    ],
)
def test_bad_input_exits_with_2(words, cause):
    result = dra("explain", *words)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


class Full(Allocator):
    driver = "full.example.com"

    async def unsuitable_nodes(self, claims, nodes):
        return {each.name: "the rack is full" for each in nodes}

    async def allocate(self, claims, node):
        return [Allocation(devices={"default": ["seat"]}) for _ in claims]

    async def deallocate(self, claim):
        pass


async def explain(cluster, name, *words):
    words = words or ("--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace)
    return await asyncio.to_thread(dra, "explain", name, *words)


@pytest.mark.slow
async def test_a_live_pod_waits_for_a_scheduler_then_for_a_driver_then_for_room(cluster):
    await cluster.add_node("n1")
    await cluster.add_class("seat", Full.driver)
    await cluster.add_pod("p", [await cluster.add_claim("c", "seat")])
    result = await explain(cluster, "p")
    assert result.code == 0
    assert "would go to n1" in result.out
    assert "one serves its schedulerName, dra-scheduler" in result.out

    await cluster.run_scheduler()
    await cluster.wait_for(lambda: cluster.exists("PodSchedulingContext", "p"))
    result = await explain(cluster, "p")
    assert f"Driver {Full.driver} has not answered" in result.out
    assert "schedulerName" not in result.out

    await cluster.run_controller(Full())
    await cluster.unschedulable("p", "the rack is full")
    result = await explain(cluster, "p")
    assert result.code == 1
    assert f"{Full.driver} refuses n1: the rack is full" in result.out
    assert (await explain(cluster, "absent")).code == 2


@pytest.mark.kubernetes(since="1.31", once=True)
async def test_a_claim_that_a_quota_refuses_is_not_blamed_on_its_template(cluster):
    await cluster.add_node("n1")
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    none = {"count/resourceclaims.resource.k8s.io": "0"}
    quota = await cluster.create(document("ResourceQuota", "claims", spec={"hard": none}))
    await cluster.patch(quota, {"status": {"hard": none, "used": none}}, "status")
    await cluster.add_template("first", "gpu")
    late = [{"name": n, "resourceClaimTemplateName": n} for n in ("first", "second")]
    await cluster.add_pod("p", resourceClaims=late[:1])
    await cluster.add_pod("two", resourceClaims=late)

    async def refused():
        result = await explain(cluster, "p")
        assert "exceeded quota: claims" in " ".join(result.out.split())
        return result.out

    said = await cluster.wait_for(refused, 20)
    assert "Raise the ResourceQuota" in said
    assert "Create the" not in said
    assert "Create the ResourceClaimTemplate second" in (await explain(cluster, "two")).out

    await cluster.delete(quota)
    await cluster.patch(await cluster.get("Pod", "p"), {"metadata": {"labels": {"again": "now"}}})
    await cluster.claim_of("p")
    result = await explain(cluster, "p")
    assert (result.code, "quota" in result.out) == (0, False)


@pytest.mark.kubernetes(since="1.31", once=True)
@pytest.mark.parametrize("everywhere", [[], ["nodes", "deviceclasses", "resourceslices"]])
async def test_what_a_user_may_not_see_is_said_and_not_guessed(cluster, everywhere):
    elsewhere = f"{cluster.namespace}-other"
    await cluster.create({"kind": "Namespace", "metadata": {"name": elsewhere}})
    await cluster.add_node("n1")
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    await cluster.run_scheduler()
    await cluster.create(claim("c", namespace=elsewhere, gpu=1))
    spec = {"schedulerName": "dra-scheduler", "containers": [{"name": "c", "image": "i"}]}
    await cluster.bound(
        await cluster.create(pod("secret", {"namespace": elsewhere}, **spec, **USES_C))
    )
    await cluster.unschedulable(await cluster.add_pod("p", [await cluster.add_claim("c", "gpu")]))
    assert f"held by {elsewhere}/secret" in (await explain(cluster, "p")).out

    own = ["pods", "resourceclaims"]
    user = "--kubeconfig", await limited_user(cluster, own_namespace=own, everywhere=everywhere)

    async def authorized():
        result = await explain(cluster, "p", *user)
        assert "pods, resourceclaims outside" in result.err
        assert ("not list nodes" in result.err) != bool(everywhere)
        return result

    result = await cluster.wait_for(authorized)
    assert result.code == 1
    assert "that you may not list" in result.out
    assert "a claim in another namespace" in result.out
    assert not any(text in result.out for text in ("would fit", "does not exist", "secret"))
    refused = await explain(cluster, f"{elsewhere}/secret", *user)
    assert refused.code == 2
    assert "forbidden" in refused.err
