"""Extended resources that stand for devices, in the cycle and in plans."""

import random

import pytest

from dra.api import kinds
from dra.api.extended_resources import extended_claim
from dra.scheduler.offline.planner import Planner, Verdict
from dra.scheduler.snapshot.requests import pod_requests
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import GPU, begin, claim, decision_of, gpus, model, pod, profile_for

RESOURCE = "example.com/gpu"
IMPLICIT = "deviceclass.resource.kubernetes.io/gpu"


def device_class(name="gpu", resource=RESOURCE, created=None, **spec):
    selectors = [{"cel": {"expression": f'device.driver == "{GPU}"'}}]
    spec = {"selectors": selectors, "extendedResourceName": resource, **spec}
    return model("DeviceClass", name, {"creationTimestamp": created}, spec=spec)


def node(name, resources=None, kubelet=""):
    allocatable = {"cpu": 4, "pods": 110, **(resources or {})}
    status = {"allocatable": allocatable, "nodeInfo": {"kubeletVersion": kubelet}}
    return model("Node", name, status=status)


def container(name, count, resource=RESOURCE):
    more = {"restartPolicy": "Always"} if name.startswith("side") else {}
    return {"name": name, "resources": {"requests": {resource: count}}, **more}


def asking(name, count=1, resource=RESOURCE, **spec):
    return pod(name, containers=[container("main", count, resource)], **spec)


def plan(*objects):
    snapshot = objects[0] if isinstance(objects[0], Snapshot) else Snapshot(objects)
    return {outcome.pod.name: outcome for outcome in Planner(snapshot).plan(0)}


def devices(outcome):
    return [result.device for results in outcome.claims.values() for result in results]


def held(snapshot):
    views = (device for pool in snapshot.devices.pools() for device in pool.devices)
    return {device.name: len(device.holders) for device in views if device.holders}


@pytest.mark.parametrize("one_mapping", [False, True])
def test_each_container_has_enough_and_none_shares_with_one_that_runs_beside_it(one_mapping):
    for seed in range(300):
        rng = random.Random(seed)
        first = [f"{rng.choice(('side', 'init'))}{n}" for n in range(rng.randrange(5))]
        wanted = {name: rng.randrange(4) for name in (*first, "main", "other")}
        specs = [container(*each) for each in wanted.items()]
        subject = pod("p", initContainers=specs[:-2], containers=specs[-2:])
        made, status = extended_claim(subject, {RESOURCE: "gpu"}, one_mapping=one_mapping)
        counts = {each.name: each.exactly.count for each in made.spec.devices.requests}
        sources = {name: [] for name in wanted}
        for mapping in status.request_mappings:
            sources[mapping.container_name].append(mapping.request_name)
        lasting = set()
        for name, count in wanted.items():
            gets = sum(counts[each] for each in sources[name])
            assert gets >= count if name.startswith("init") and count else gets == count, seed
            assert lasting.isdisjoint(sources[name]), seed
            lasting.update(() if name.startswith("init") else sources[name])
        if one_mapping:
            assert max(map(len, sources.values())) <= 1, seed
        else:
            assert sum(counts.values()) == pod_requests(subject).get(RESOURCE, 0), seed


@pytest.mark.parametrize(("kubelet", "count"), [("", 3), ("v1.35.0", 3), ("v1.34.3-eks-1", 4)])
def test_an_init_container_joins_several_requests_where_the_cluster_allows(kubelet, count):
    first = [container("init", 1), container("side", 1), container("init2", 2)]
    cluster = node("n1", kubelet=kubelet), gpus("n1", 4), device_class()
    assert len(devices(plan(*cluster, asking("p", initContainers=first))["p"])) == count


def test_the_longest_pod_name_leaves_a_valid_claim_name():
    made, _ = extended_claim(
        asking("a" * 227 + "." + "b" * 25), {RESOURCE: "gpu"}, one_mapping=True
    )
    assert len(made.name) <= 253
    assert ".-" not in made.name


def test_the_newest_class_has_a_name_and_then_the_first():
    old, new = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"
    classes = [device_class(n, created=t) for n, t in (("a", old), ("c", new), ("b", new))]
    snapshot, found = Snapshot(classes), []
    for _ in range(4):
        found.append(name := snapshot.extended_resources.class_for(RESOURCE))
        snapshot.store(kinds.DEVICE_CLASS, name, None)
    assert found == ["b", "c", "a", ""]


def test_pods_fill_both_kinds_of_node_before_anyone_is_evicted():
    cluster = node("dra"), gpus("dra", 1), node("old", {RESOURCE: 2}), gpus("old", 2)
    busy = asking("busy", nodeName="old")
    urgent = [asking(name, priority=10) for name in "abcd"]
    outcomes = plan(*cluster, device_class(), busy, *urgent).values()
    assert [(each.node, devices(each), [v.name for v in each.evicts]) for each in outcomes] == [
        ("dra", ["gpu-0"], []),
        ("old", [], []),
        ("old", [], ["busy"]),
        ("", [], []),
    ]


def test_one_resource_is_counted_while_another_is_claimed():
    requests = {RESOURCE: 1, "example.com/other": 2}
    subject = pod("p", containers=[{"resources": {"requests": requests}}])
    classes = device_class(), device_class("other", "example.com/other")
    nodes = node("a"), gpus("a", 2), node("b", {"example.com/other": 2}), gpus("b", 1)
    outcome = plan(*classes, *nodes, subject)["p"]
    assert (outcome.node, devices(outcome)) == ("b", ["gpu-0"])


def test_its_own_claim_and_its_extended_resource_are_solved_together():
    cluster = node("a"), gpus("a", 1), node("b"), gpus("b", 2), device_class(), claim("c")
    outcome = plan(*cluster, asking("p", claims=["c"]))["p"]
    assert (outcome.node, sorted(devices(outcome))) == ("b", ["gpu-0", "gpu-1"])


@pytest.mark.parametrize(
    ("kubelet", "listed", "resource", "complaint"),
    [
        ("v1.34.3", {}, IMPLICIT, "would start the pod without"),
        ("v1.34.3", {RESOURCE: 0}, RESOURCE, "would reject the pod"),
        ("v1.34.3", {}, RESOURCE, ""),
        ("v1.35.0", {}, IMPLICIT, ""),
        ("v1.35.0", {RESOURCE: 0}, RESOURCE, ""),
    ],
)
def test_what_an_old_kubelet_mishandles_is_refused(kubelet, listed, resource, complaint):
    cluster = node("n1", listed, kubelet), gpus("n1", 1), device_class()
    outcome = plan(*cluster, asking("p", 1, resource))["p"]
    assert complaint in outcome.reason
    assert outcome.node == ("" if complaint else "n1")
    assert plan(*cluster, node("n2"), gpus("n2", 1), asking("p", 1, resource))["p"].node


def test_a_class_that_cannot_be_used_leaves_the_device_plugins_nodes():
    cluster = node("dra"), gpus("dra", 1), node("old", {RESOURCE: 1})
    outcomes = plan(*cluster, device_class(aNewField=1), asking("a"), asking("b"))
    assert outcomes["a"].node == "old"
    assert "class gpu sets spec.aNewField" in outcomes["b"].reason


def test_a_request_for_more_than_a_claim_can_hold_is_refused():
    outcome = plan(node("n1"), gpus("n1", 40), device_class(), asking("p", 33))["p"]
    assert outcome.verdict is Verdict.DOES_NOT_FIT
    assert "32" in outcome.reason


@pytest.mark.parametrize("victim_has_claim", [False, True])
@pytest.mark.parametrize("preemptor_has_claim", [False, True])
def test_it_preempts_and_is_preempted(victim_has_claim, preemptor_has_claim):
    def one(name, has_claim, **spec):
        return (
            [claim(name), pod(name, claims=[name], **spec)] if has_claim else [asking(name, **spec)]
        )

    snapshot = Snapshot([node("n1"), gpus("n1", 1), device_class(), *one("low", victim_has_claim)])
    plan(snapshot)
    for each in one("high", preemptor_has_claim, priority=10):
        snapshot.put(each)
    outcome = plan(snapshot)["high"]
    assert (devices(outcome), [each.name for each in outcome.evicts]) == (["gpu-0"], ["low"])
    assert not snapshot.claims.extended_claims("Pod-low")


def test_a_nominee_keeps_its_device_from_a_lesser_pod():
    nominee = asking("nominee", priority=10, status={"nominatedNodeName": "n1"})
    other = pod("other", claims=["c"])
    profile = profile_for([node("n1"), gpus("n1", 1), device_class(), claim("c"), nominee, other])
    assert not decision_of(profile, other, 0).node
    assert decision_of(profile, nominee, 0).node == "n1"
    assert (held(profile.snapshot), list(profile.snapshot.claims.current)) == ({}, ["ns/c"])


def test_a_device_is_held_once_from_its_choice_until_the_attempt_is_undone():
    subject = asking("p")
    profile = profile_for([node("n1"), gpus("n1", 1), device_class(), subject])
    snapshot, decision = profile.snapshot, decision_of(profile, subject, 0)
    assert held(snapshot) == {}
    begin(profile, decision)
    seen = [held(snapshot)]
    with snapshot.transaction():
        removed = snapshot.remove(subject)
        assert held(snapshot) == {}
        snapshot.put_back(removed)
        seen.append(held(snapshot))
    snapshot.listen(lambda change: seen.append(held(snapshot)))
    [(draft, _)] = decision.placement.claims
    snapshot.put(draft.replace(metadata=draft.metadata.replace(uid="real")))
    assert seen == [{"gpu-0": 1}] * 3
    assert list(snapshot.claims.by_uid) == ["real"]
    snapshot.forget_resources(subject)
    assert held(snapshot) == {}


def test_a_claim_that_an_earlier_attempt_left_is_replaced():
    subject = asking("p")
    left, _ = extended_claim(subject, {RESOURCE: "gone"}, one_mapping=True)
    left = left.replace(metadata=left.metadata.replace(name="p-extended-resources-x", uid="left"))
    snapshot = Snapshot([node("n1"), gpus("n1", 1), device_class(), subject, left])
    assert devices(plan(snapshot)["p"]) == ["gpu-0"]
    assert "left" not in snapshot.claims.by_uid
